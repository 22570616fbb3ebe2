"""Benchmarks cue-retrieve on small crops, beside SIFT with faiss, in CPU time."""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import cv2
import faiss
import numpy as np
from harness import enter_workspace, print_row, print_table_header, run_command
from peers.crops import Sift

from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.picture import Picture
from cliste_cli.retrieval.evaluation import evaluate_answers
from cliste_cli.retrieval.hits import Answer, Hit, Verdict
from cliste_cli.retrieval.pipeline import retrieve_cue
from cliste_cli.synth.cues import Damage, generate_cropped_cue

type LabelledCues = Sequence[tuple[Picture, Hit]]
DAMAGES = {
    "nothing hidden": Damage(share=0),
    "20% scattered": Damage(),
    "20% block, marked": Damage(hide="block"),
    "20% block, unmarked": Damage(hide="box"),
    "160 px, resized 0.5–2×, JPEG 75": Damage(160, share=0, resize=2, jpeg=75),
    "48 px": Damage(48, share=0),
    "caption, ±20% light, mirror, JPEG 75": Damage(80, "caption", 0.2, 1, 0.2, True, 75),
}


def open_datasets(*dataset_names: str) -> PictureSources:
    """Return the pictures of the data sets `dataset_names`."""
    return PictureSources([Path("data", name) for name in dataset_names])


def cut_cues(
    pictures: Sequence[Picture], damage: Damage, cue_count: int, seed: int
) -> LabelledCues:
    """Return `cue_count` crops of random `pictures` with `damage`, and their ground truths."""
    rng = np.random.default_rng(seed)
    indices = rng.integers(len(pictures), size=cue_count)
    return [
        generate_cropped_cue(pictures[index], str(n), damage, rng)
        for n, index in enumerate(indices)
    ]


def build_searcher(memory_path: str, *dataset_names: str) -> Callable[[Picture], Answer]:
    """Store `dataset_names` at `memory_path`, and return a function that searches it."""
    directories = " ".join(f"data/{name}" for name in dataset_names)
    run_command(f"cliste encode {directories} --overwrite -o l.zarr | cliste bind -o {memory_path}")
    with MemoryReader(memory_path) as memory:
        index = memory.index
    for damage in DAMAGES.values():  # loads the compiled loops and the index
        for cue, _ in cut_cues(list(islice(open_datasets("flowers"), 3)), damage, 3, 0):
            retrieve_cue(index, cue)
    return lambda cue: retrieve_cue(index, cue)


def is_blank(cue: Picture) -> bool:
    """Return whether `cue` has one colour, so that any flat area of that colour fits it."""
    visible = cue.pixels.reshape(-1, 3) if cue.hidden is None else cue.pixels[~cue.hidden]
    return not np.ptp(visible, axis=0).any()


def evaluate_cliste(search_cue: Callable[[Picture], Answer], cues: LabelledCues) -> list[str]:
    """Return the table cells for the accuracy and time of `search_cue` on `cues`."""
    start = time.process_time()
    answers = [search_cue(cue) for cue, _ in cues]
    seconds = (time.process_time() - start) / len(cues)
    truths = {cue.name: truth for cue, truth in cues}
    sizes = {cue.name: (cue.pixels.shape[1], len(cue.pixels)) for cue, _ in cues}
    result = evaluate_answers(answers, truths, sizes)
    nonblank_answers = [
        answer for answer, (cue, _) in zip(answers, cues, strict=True) if not is_blank(cue)
    ]
    nonblank_top1 = evaluate_answers(nonblank_answers, truths, sizes).top1
    fractions = (
        result.top1,
        nonblank_top1,
        result.within_1px,
        result.right_match,
        result.wrong_match,
    )
    return [*(f"{fraction:.1%}" for fraction in fractions), f"{1000 * seconds:.1f}"]


def evaluate_sift(
    sift: Sift, damage: Damage, picture_names: list[str], cues: LabelledCues
) -> list[str]:
    """Return the table cells for `sift` on `cues` with `damage`, among `picture_names`."""
    start = time.process_time()
    correct_count = sum(
        sift.find(cue.pixels, cue.hidden, damage.resize > 1) == picture_names.index(truth.name)
        for cue, truth in cues
    )
    return [
        f"{correct_count / len(cues):.1%}",
        f"{1000 * (time.process_time() - start) / len(cues):.1f}",
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cues", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-peers", action="store_true")
    cv2.setNumThreads(1)
    faiss.omp_set_num_threads(1)
    with enter_workspace(parser) as arguments:
        dataset_names = "cid22", "kodak", "train/flickr"
        stored, pictures = open_datasets(*dataset_names), list(open_datasets("cid22", "kodak"))
        search_cue, sift = (
            build_searcher("bank.zarr", *dataset_names),
            None if arguments.no_peers else Sift(stored.paths),
        )
        megapixels = sum(item.area for item in stored.items) / 1e6
        print(f"{len(stored)} pictures, {megapixels:.0f} megapixels")
        titles = "top-1", "without blank cues", "within 1 px", "right match", "wrong match", "ms"
        print_table_header("cue", *titles, "SIFT top-1", "SIFT ms")
        for label, damage in DAMAGES.items():
            cues = cut_cues(pictures, damage, arguments.cues, arguments.seed)
            print_row(
                label,
                *evaluate_cliste(search_cue, cues),
                *(evaluate_sift(sift, damage, stored.names, cues) if sift else ""),
            )

        hard_datasets = {name: list(open_datasets(name)) for name in ("clothing", "microscopy")}
        unrelated = [
            *hard_datasets["clothing"],
            *open_datasets("flowers", "train/clic", "train/gb82"),
        ]
        large = [picture for picture in unrelated if min(picture.pixels.shape[:2]) >= 160]
        cues = [
            labelled_cue
            for damage in DAMAGES.values()
            for labelled_cue in cut_cues(large, damage, arguments.cues // 5, arguments.seed)
        ]
        start = time.process_time()
        verdicts = [search_cue(cue).verdict for cue, _ in cues]
        print_table_header("unrelated cues", *Verdict, "ms")
        print_row(
            len(cues),
            *map(verdicts.count, Verdict),
            f"{1000 * (time.process_time() - start) / len(cues):.0f}",
        )

        print_table_header("hard set, its own memory", "cue", *titles)
        for name, dataset_pictures in hard_datasets.items():
            search_cue = build_searcher(f"{name}.zarr", name)
            for label in list(DAMAGES)[:4]:
                print_row(
                    name,
                    label,
                    *evaluate_cliste(
                        search_cue,
                        cut_cues(dataset_pictures, DAMAGES[label], arguments.cues, arguments.seed),
                    ),
                )


if __name__ == "__main__":
    main()
