"""Benchmarks cue-retrieve on edited copies and unrelated pictures, beside RootSIFT and PDQ."""

import time
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import faiss
import numpy as np
from harness import enter_workspace, print_row, print_table_header, run_command
from peers.copies import Pdq, RootSift
from PIL import Image

from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.picture import Picture, Pixels
from cliste_cli.retrieval.evaluation import evaluate_answers
from cliste_cli.retrieval.hits import Hit, Verdict
from cliste_cli.retrieval.pipeline import retrieve_cue
from cliste_cli.synth.cues import generate_edited_cue
from cliste_cli.synth.edits import EDITS, MAX_ENLARGED_SIDE, EditedPicture, compress_as_jpeg

MOSAIC_SIZES = [(4000, 3000)] * 3 + [(2400, 1800)] * 5
type Measurements = dict[str, dict[str, list[float]]]  # column → edit → a value for each cue


def list_picture_paths(dataset_name: str) -> list[Path]:
    """Return the picture files of the data set `dataset_name`, sorted."""
    suffixes = ".jpg", ".png", ".webp"
    return sorted(path for path in Path("data", dataset_name).rglob("*") if path.suffix in suffixes)


def load_pixels(path: Path) -> Pixels:
    """Return the (height, width, 3) pixels of the file at `path`."""
    return np.array(Image.open(path).convert("RGB"))


def write_mosaics(output_directory: Path) -> Iterator[Path]:
    """Write large mosaics of 20 flower photographs in `output_directory`; yield their paths."""
    tiles = iter(list_picture_paths("flowers"))
    for number, (width, height) in enumerate(MOSAIC_SIZES):
        mosaic = Image.new("RGB", (width, height))
        for row, column in np.ndindex(4, 5):
            tile = Image.open(next(tiles)).resize((width // 5, height // 4))
            mosaic.paste(tile, (column * tile.width, row * tile.height))
        mosaic.save(path := output_directory / f"mosaic-{number}.jpg", quality=90)
        yield path


def generate_cues(
    source_paths: Sequence[Path], cue_count: int, seed: int
) -> Iterator[tuple[str, Picture, Hit]]:
    """Yield `cue_count` edit names, JPEG 80 cues and ground truths, from `source_paths` by `seed`.

    The edits are taken in turn. All but `spot` start from at most 1,600 px.
    """
    background_paths = list_picture_paths("flowers")[20 * len(MOSAIC_SIZES) :]
    for number in range(cue_count):
        rng, edit_name = np.random.default_rng([seed, number]), list(EDITS)[number % len(EDITS)]
        path = source_paths[int(rng.integers(len(source_paths)))]
        pixels, background = (
            load_pixels(path),
            load_pixels(background_paths[rng.integers(len(background_paths))]),
        )
        source = EditedPicture(pixels, np.eye(3), background)
        source = (
            source
            if edit_name == "spot" or max(source.size) <= MAX_ENLARGED_SIDE
            else source.resize_to_fit(MAX_ENLARGED_SIDE)
        )
        cue, truth = generate_edited_cue(
            Picture(path.name, source.pixels), "", [edit_name], background, rng
        )
        size = cue.pixels.shape[1], len(cue.pixels)
        homography = np.linalg.inv(truth.compute_cue_to_picture(size)) @ source.homography
        truth = Hit.from_homography(path.name, homography, size, truth.cue_box or (0, 0, *size))
        yield edit_name, Picture(str(number), compress_as_jpeg(cue.pixels, 80)), truth


def time_call[T](function: Callable[..., T], *args: Any) -> tuple[T, float]:
    """Return `function(*args)`, and the CPU time that it took in milliseconds."""
    start = time.process_time()
    return function(*args), 1000 * (time.process_time() - start)


def print_report(title: str, measurements: Measurements, edit_names: Sequence[str]) -> None:
    """Print a table of the mean `measurements` for each of `edit_names`, under `title`."""

    def format_cell(column: str, values: list[float]) -> str:
        return f"{np.mean(values):.1f}" if "ms" in column else f"{np.mean(values):.2%}"

    print_table_header(title, *measurements)
    for edit_name in edit_names:
        print_row(
            edit_name,
            *(format_cell(column, by_edit[edit_name]) for column, by_edit in measurements.items()),
        )
    pooled = {
        name: [value for column_values in by_edit.values() for value in column_values]
        for name, by_edit in measurements.items()
    }
    print_row("all", *(format_cell(*item) for item in pooled.items()))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cues", type=int, default=100 * len(EDITS))
    parser.add_argument("--peer-cues", type=int, default=20 * len(EDITS))
    parser.add_argument("--seed", type=int, default=0)
    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    with enter_workspace(parser) as arguments:
        datasets = [list_picture_paths(name) for name in ("cid22", "kodak", "clothing", "screens")]
        unrelated_paths = [path for paths in datasets for path in paths[2::3]]
        source_paths = [path for paths in datasets for path in paths if path not in unrelated_paths]
        source_paths += write_mosaics(Path.cwd())
        stored_paths = [*source_paths, *list_picture_paths("train/flickr")]
        Path("list").write_text("\n".join(map(str, stored_paths)))
        build_cost = run_command("cliste encode - -o l.zarr < list | cliste bind -o bank.zarr")
        (sift, sift_build_ms), pdq = (
            time_call(RootSift, map(load_pixels, stored_paths)),
            Pdq(map(load_pixels, stored_paths)),
        )
        print(f"{len(stored_paths)} pictures; building: {build_cost.cpu_seconds:.0f} s", end=", ")
        print(f"RootSIFT {sift_build_ms / 1000:.0f} s")
        index, names = MemoryReader("bank.zarr").index, [path.name for path in stored_paths]
        for _, cue, _ in generate_cues(unrelated_paths, len(EDITS), arguments.seed + 1):
            retrieve_cue(index, cue)  # loads the compiled loops and the index

        for title, paths in (("edit", source_paths), ("unrelated", unrelated_paths)):
            measurements: Measurements = defaultdict(lambda: defaultdict(list))
            for edit_name, cue, truth in generate_cues(paths, arguments.cues, arguments.seed):
                answer, milliseconds = time_call(retrieve_cue, index, cue)
                size = cue.pixels.shape[1], len(cue.pixels)
                answer.hits[:] = [replace(hit, name=Path(hit.name).name) for hit in answer.hits]
                result = evaluate_answers([answer], {cue.name: truth}, {cue.name: size})
                values = {"right": result.right_match, "wrong": result.wrong_match}
                if result.wrong_match:
                    print(f"{title} {cue.name}, {edit_name} of {truth.name}: {answer.hits[0]}")
                if int(cue.name) < arguments.peer_cues:
                    values["ms"] = milliseconds
                    for label, baseline in (("RootSIFT", sift), ("PDQ", pdq)):
                        found_index, values[f"{label} ms"] = time_call(baseline.find, cue.pixels)
                        is_correct = found_index is not None and names[found_index] == truth.name
                        values[f"{label} right"] = is_correct
                        values[f"{label} wrong"] = found_index is not None and not is_correct
                values["ambiguous"] = answer.verdict is Verdict.ambiguous
                for column, value in values.items():
                    measurements[column][edit_name].append(value)
            print_report(title, measurements, list(EDITS))


if __name__ == "__main__":
    main()
