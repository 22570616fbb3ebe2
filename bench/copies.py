"""Benchmarks copies on micrographs, on generated copies beside PDQ and SIFT, and at scale."""

import json
import shutil
import time
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from harness import CommandMeasurement, enter_workspace, print_row, print_table_header, run_command
from peers.copies import MAX_PDQ_DISTANCE, Pdq
from PIL import Image
lazy import faiss

from cliste_cli.api import read_pictures
from cliste_cli.synth.edits import EDITS, EditedPicture

# The relation that each edit makes. Where it adds surroundings, the source is the part.
EDITS_BY_RELATION = {
    "identical": "duplicate",
    "copy": "resave thumbnail turn squash",
    "part": "crop enlarge spot straighten rotate perspective letterbox screenshot paste",
    "edited": "blur sharpen noise grey tone scribble meme",
    "overlap": "overlap",
}
PICTURE_COUNT, SYNTHETIC_COPY_COUNT = 1000, 300
MIN_INLIERS = 12
type LabelledPairs = dict[frozenset[str], str]  # two names → their relation, or the edit


def list_picture_paths(*dataset_names: str) -> list[Path]:
    """Return the picture files of the data sets `dataset_names`."""
    paths = (path for name in dataset_names for path in sorted(Path("data", name).iterdir()))
    return [path for path in paths if path.suffix in (".jpg", ".png", ".webp")]


def generate_dataset(seed: int) -> LabelledPairs:
    """Write pictures and copies edited by `seed` in `planted/`, and return each pair's edit.

    The sources are test pictures. Training pictures are distractors and backgrounds.
    """
    sources, rng = (
        list_picture_paths("cid22", "kodak", "clothing", "screens"),
        np.random.default_rng(seed),
    )
    filler_paths = list_picture_paths("flowers", "train/flickr")
    Path("planted").mkdir()
    for path in [*sources, *filler_paths][:PICTURE_COUNT]:
        shutil.copy(path, f"planted/{path.parent.name}-{path.name}")
    edits, expected_pairs = cycle(" ".join(EDITS_BY_RELATION.values()).split()), {}
    for number, source_index in enumerate(rng.permutation(len(sources))[:SYNTHETIC_COPY_COUNT]):
        edit, path = next(edits), sources[source_index]
        name, source = f"{edit}-{number}.jpg", f"{path.parent.name}-{path.name}"
        if edit == "duplicate":
            shutil.copy(path, f"planted/{name}")
        else:
            pixels, background = read_pictures([path, filler_paths[-1 - number]]).values()
            copy = EditedPicture(pixels, np.eye(3), background)
            pixels = pixels if edit == "resave" else EDITS[edit](copy, rng).pixels
            Image.fromarray(pixels).save(f"planted/{name}", quality=int(rng.integers(50, 91)))
        expected_pairs[frozenset((name, source))] = edit
    return expected_pairs


def find_pairs_with_cliste(
    directory: str,
) -> tuple[LabelledPairs, CommandMeasurement, CommandMeasurement]:
    """Return the pairs in `directory`, and the costs of `sync` and of `copies`."""
    memory = f"{Path(directory).name}.zarr"
    sync_cost = run_command(f"cliste sync {directory} -o {memory}")
    copies_cost = run_command(f"cliste copies {memory} --json")
    rows = map(json.loads, copies_cost.stdout.splitlines())
    return (
        {frozenset((row["first"], row["second"])): row["relation"] for row in rows},
        sync_cost,
        copies_cost,
    )


def find_pairs_with_pdq(paths: Sequence[Path]) -> LabelledPairs:
    """Return the pairs of `paths` whose PDQ hashes are near."""
    pictures = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    similar = np.argwhere(
        np.array([*map(Pdq(pictures).compute_distances, pictures)]) <= MAX_PDQ_DISTANCE
    )
    return {frozenset((paths[a].name, paths[b].name)): "" for a, b in similar if a != b}


def find_pairs_with_sift(paths: Sequence[Path]) -> LabelledPairs:
    """Return the pairs of `paths` that RootSIFT verifies, among each picture's five best."""

    def extract_features(luma: Any) -> tuple[Any, Any]:
        points, vectors = cv2.SIFT.create(1000).detectAndCompute(luma, None)
        vectors = np.empty((0, 128), np.float32) if vectors is None else vectors
        positions = np.array([point.pt for point in points], np.float32).reshape(-1, 2)
        return positions, np.sqrt(vectors / (vectors.sum(axis=1, keepdims=True) + 1e-6))

    lumas = [np.asarray(Image.open(path).convert("L")) for path in paths]
    features = list(map(extract_features, lumas))
    positions, descriptors = map(np.concatenate, zip(*features, strict=True))
    picture_ids = np.repeat(np.arange(len(paths)), [len(points) for points, _ in features])
    index = faiss.index_factory(128, "IVF1024,SQ8")
    index.train(descriptors[:: len(descriptors) // 40_000 + 1])
    index.add(descriptors)
    faiss.extract_index_ivf(index).nprobe = 2
    pairs = {}
    for number, mirrored in product(range(len(paths)), (False, True)):
        query_positions, queries = (
            extract_features(lumas[number][:, ::-1].copy()) if mirrored else features[number]
        )
        distances, rows = index.search(queries, 5)
        query, rank = np.nonzero(
            (distances < 0.64 * distances[:, -1:]) & (picture_ids[rows] != number)
        )
        votes = np.bincount(voted := picture_ids[rows[query, rank]], minlength=len(paths))
        for other in np.argsort(-votes)[:5]:
            if votes[other] >= MIN_INLIERS:
                point_sets = (
                    query_positions[query[voted == other]],
                    positions[rows[query, rank][voted == other]],
                )
                inlier_mask = cv2.findHomography(*point_sets, cv2.RANSAC, 5)[1].ravel() > 0
                if (
                    min(len(np.unique(points[inlier_mask], axis=0)) for points in point_sets)
                    >= MIN_INLIERS
                ):
                    pairs[frozenset((paths[number].name, paths[other].name))] = ""
    return pairs


def measure_accuracy(seed: int, should_run_baselines: bool) -> None:
    """Print the accuracy on the data set of `seed`; of PDQ and SIFT if `should_run_baselines`."""
    expected_pairs = generate_dataset(seed)
    expected_relations = {
        edit: relation for relation, edits in EDITS_BY_RELATION.items() for edit in edits.split()
    }
    pairs_found, sync_cost, copies_cost = find_pairs_with_cliste("planted")
    results = {
        "cliste": (pairs_found, f"{sync_cost.cpu_seconds:.0f} s + {copies_cost.cpu_seconds:.0f} s")
    }
    for baseline in (find_pairs_with_pdq, find_pairs_with_sift) if should_run_baselines else ():
        start = time.process_time()
        pairs = baseline(sorted(Path("planted").iterdir()))
        results[baseline.__name__.removeprefix("find_pairs_with_")] = (
            pairs,
            f"{time.process_time() - start:.0f} s",
        )
    print_table_header("", "found", "relation right", "other pairs", "CPU")
    for name, (pairs, cost) in results.items():
        accuracy = (
            sum(
                pairs.get(pair) == expected_relations[edit] for pair, edit in expected_pairs.items()
            )
            / SYNTHETIC_COPY_COUNT
        )
        recall, other_count = (
            len(pairs.keys() & expected_pairs) / SYNTHETIC_COPY_COUNT,
            len(pairs.keys() - expected_pairs),
        )
        print_row(name, f"{recall:.1%}", f"{accuracy:.1%}" if accuracy else "", other_count, cost)
    mistakes = defaultdict(list)
    for pair, edit in expected_pairs.items():
        if pairs_found.get(pair) != expected_relations[edit]:
            mistakes[edit].append(pairs_found.get(pair, "missed"))
    print_table_header("edit", "cliste's mistakes")
    for edit, relations in mistakes.items():
        print_row(edit, ", ".join(relations))
    print_pairs(
        "pairs that were not planted",
        {pair: pairs_found[pair] for pair in pairs_found.keys() - expected_pairs},
    )


def print_pairs(title: str, pairs: LabelledPairs) -> None:
    """Print `pairs` as a table under `title`."""
    print_table_header(title, "", "")
    for pair, relation in pairs.items():
        print_row(*sorted(pair), relation)


def measure_scaling(tile_count: int, tile_side: int = 112) -> None:
    """Print the cost on `tile_count` tiles of `tile_side` pixels, and on a tenth as many.

    Every tenth tile is stored again at a lower quality.
    """
    images = (
        Image.open(path).convert("RGB")
        for path in list_picture_paths(
            "train/flickr", "cid22", "flowers", "train/clic", "train/gb82", "kodak"
        )
    )
    tiles = [
        image.crop((x, y, x + tile_side, y + tile_side))
        for image in images
        for x, y in product(*(range(0, side - tile_side + 1, tile_side) for side in image.size))
    ]
    print_table_header("pictures", "pairs", "wall", "CPU", "peak")
    for size in (tile_count // 10, tile_count):
        (directory := Path(f"tiles{size}")).mkdir()
        order = np.random.default_rng(0).permutation(len(tiles))
        for number, source_index in enumerate(islice(order, size)):
            tiles[source_index].save(directory / f"{number}.jpg", quality=92)
            if number % 10 == 0:
                tiles[source_index].save(directory / f"{number}-again.jpg", quality=60)
        pairs, _, copies_cost = find_pairs_with_cliste(directory.name)
        print_row(len(list(directory.iterdir())), len(pairs), copies_cost)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--tiles", type=int, default=10_000)
    with enter_workspace(parser) as arguments:
        print_pairs("micrographs", find_pairs_with_cliste("data/microscopy")[0])
        measure_accuracy(arguments.seed, not arguments.no_peers)
        if arguments.tiles:
            measure_scaling(arguments.tiles)
