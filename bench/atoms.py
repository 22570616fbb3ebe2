"""Benchmarks of relations, the smooth fill, filling from a memory, and the RAM that learning takes.

Usage: python bench/atoms.py DATA [worlds] [photographs] [memory] [streaming]
"""

import argparse
import shlex
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import cv2
import numpy as np
from harness import CommandMeasurement, run_command
from inputs.holes import (
    MaskGenerator,
    compute_hole_mse,
    generate_half_mask,
    generate_scratch_mask,
    generate_text_mask,
    make_square_mask_generator,
)
from peers.inpainting import inpaint_fsr, inpaint_telea

from cliste_cli.atoms import grid
from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.dictionary import AtomDictionary, Floats
from cliste_cli.atoms.learning import learn_dictionary
from cliste_cli.atoms.relations import RelationTable
from cliste_cli.formats.batch.rows import Row, print_rows
from cliste_cli.formats.library.source_retrieval import SourceRetriever
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.saving import save_picture
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.jobs.complete import HoleFiller
from cliste_cli.picture import Mask, Picture, Pixels
from cliste_cli.synth.worlds import FaceScene, FaceWorld

CROP_SIZE = 320  # pixels along the side of the crop that is taken from each photograph
type Inpainter = Callable[[Pixels, Mask], Pixels]

MASK_GENERATORS: dict[str, MaskGenerator] = {
    "16 px": make_square_mask_generator(16, 3),
    "48 px": make_square_mask_generator(48, 2),
    "scratches": generate_scratch_mask,
    "text": generate_text_mask,
    "half": generate_half_mask,
}


def sample_crops(directory: Path, count: int) -> list[Pixels]:
    """Return a random square crop from up to `count` evenly spaced pictures in `directory`."""
    rng, crops = np.random.default_rng(0), []
    sources = PictureSources([directory])
    stride = max(1, len(sources) // count)
    for picture in sources.read_pictures(sources.items[::stride][:count]):
        side = min(CROP_SIZE, *picture.pixels.shape[:2])
        y, x = (rng.integers(length - side + 1) for length in picture.pixels.shape[:2])
        crops.append(picture.pixels[y : y + side, x : x + side].copy())
    return crops


def compare_inpainters(
    inpainters: Mapping[str, Inpainter], pictures: list[Pixels], generate_mask: MaskGenerator
) -> dict[str, tuple[float, float]]:
    """Return the hole MSE relative to Telea's, and CPU ms per picture, of each of `inpainters`.

    All of them fill the same masks from `generate_mask` in `pictures`.
    """
    rng, inpainters = np.random.default_rng(1), {"telea": inpaint_telea, **inpainters}
    totals = {name: np.zeros(2) for name in inpainters}
    for truth in pictures:
        hidden = generate_mask(rng, len(truth))
        masked = truth * ~hidden[..., None]
        for name, inpaint in inpainters.items():
            start = time.process_time()
            filled = inpaint(masked, hidden)
            seconds = time.process_time() - start
            totals[name] += compute_hole_mse(filled, truth, hidden), seconds
    return {
        name: (float(mse / totals["telea"][0]), float(1000 * seconds / len(pictures)))
        for name, (mse, seconds) in totals.items()
    }


def measure_photographs(data_directory: Path) -> Iterator[Row]:
    """Yield the error and time of the smooth fill and of FSR, by data set and kind of hole."""
    inpainters = {"cliste": Completer(fill="smooth").fill, "fsr": inpaint_fsr}
    for dataset_name, count in (("kodak", 24), ("cid22", 50)):
        crops = sample_crops(data_directory / dataset_name, count)
        for mask_name, generate_mask in MASK_GENERATORS.items():
            pictures = crops if mask_name.endswith("px") else crops[:: count // 8]
            results = compare_inpainters(inpainters, pictures, generate_mask)
            (cliste_mse, cliste_ms), (fsr_mse, fsr_ms) = results["cliste"], results["fsr"]
            yield {
                "set": dataset_name,
                "holes": mask_name,
                "pictures": len(pictures),
                "mse_of_telea": cliste_mse,
                "fsr_of_telea": fsr_mse,
                "ms": cliste_ms,
                "times_as_fast": fsr_ms / cliste_ms,
            }


class PublishedRelations(RelationTable):
    """Relations with the prototype's score: log lift × (1 − e^(−support / 30)), if support ≥ 8."""

    def _score_relations(self, table: Floats) -> tuple[Floats, Floats]:
        support = table.sum(-1)
        posteriors = (table + self.atom_frequencies) / (support[..., None] + 1)
        lift = np.log(posteriors / self.atom_frequencies).max(-1)
        return posteriors, lift * (1 - np.exp(-support / 30)) * (support >= 8)

    def score_atoms(self, relation_index: int) -> Floats:
        """Return each atom's lift under relation `relation_index`."""
        lifts: Floats = self.posteriors[relation_index] / self.atom_frequencies
        return lifts


def compute_accuracy(
    dictionary: AtomDictionary, relations: RelationTable, scenes: list[FaceScene]
) -> float:
    """Return the fraction of `scenes` whose hidden mouth is restored to within the noise."""
    errors = []
    for scene in scenes:
        filled = grid.fill_hole(dictionary, relations, scene.pixels, scene.mouth_mask)
        errors.append(compute_hole_mse(filled, scene.pixels, scene.mouth_mask))
    return float(np.mean(np.array(errors) < (4 / 255) ** 2))


def measure_worlds(_: Path) -> Iterator[Row]:
    """Yield each relation score's accuracy over ten seeds of each world, on 100 unseen scenes."""
    table_classes = {"cliste": RelationTable, "published": PublishedRelations}
    for scene_count in (60, 360):
        runs: dict[tuple[str, int], list[float]] = {}
        for seed, world_index in np.ndindex(10, 2):
            world, rng = FaceWorld(bool(world_index)), np.random.default_rng([seed, world_index])
            test_scenes = [world.generate_scene(rng) for _ in range(100)]
            dictionary = AtomDictionary.create_empty(16, 1, 24)
            learn_dictionary(
                dictionary, (world.generate_scene(rng).pixels for _ in range(scene_count))
            )
            for name, table_class in table_classes.items():
                for context_count in (2, 1):
                    relations = table_class(dictionary.counts, context_count)
                    accuracy = compute_accuracy(dictionary, relations, test_scenes)
                    runs.setdefault((name, context_count), []).append(accuracy)
        for (name, context_count), accuracies in runs.items():
            yield {
                "scenes": scene_count,
                "score": name,
                "context": context_count,
                "mean": float(np.mean(accuracies)),
                "worst": min(accuracies),
                "best": max(accuracies),
            }


def run_cliste(*arguments: str | Path) -> CommandMeasurement:
    """Run `cliste` with `arguments`, and return its time and peak RAM."""
    return run_command(shlex.join(["cliste", *map(str, arguments)]))


def measure_memory_fill(data_directory: Path) -> Iterator[Row]:
    """Yield the recall and error of filling from a memory that holds half of each data set.

    Crops of both halves are completed, and the error is measured on the stored half.
    """
    completer = Completer(fill="smooth")
    for dataset_name in ("kodak", "cid22", "microscopy"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            workspace = Path(temporary_directory)
            paths = PictureSources([data_directory / dataset_name]).paths[:48]
            stored_paths = paths[::2]
            run_cliste("encode", *stored_paths, "-o", workspace / "latents.zarr")
            run_cliste("bind", workspace / "latents.zarr", "-o", workspace / "memory.zarr")
            retriever = SourceRetriever(workspace / "memory.zarr")
            crops = sample_crops(data_directory / dataset_name, 1 << 30)
            for mask_name in ("16 px", "48 px", "half"):
                rng, cases = np.random.default_rng(1), {}
                for path, truth in zip(paths, crops, strict=False):
                    hidden = MASK_GENERATORS[mask_name](rng, len(truth))
                    cases[f"{path.stem}.png"] = truth, hidden, path
                    save_picture(Picture("", truth).hide(hidden), workspace / f"{path.stem}.png")
                sources = PictureSources(
                    [workspace / name for name in cases],
                    DecodeOptions(should_hide_transparent=True),
                )
                filler = HoleFiller(sources, completer, source_retriever=retriever)
                errors, correct_count, wrong_count = np.zeros(2), 0, 0
                for picture in filler.iter_completed_pictures(sources.names):
                    truth, hidden, path = cases[picture.name]
                    source_name = filler.source_names.get(picture.name)
                    correct_count += source_name == path.name
                    wrong_count += source_name not in (None, path.name)
                    if path in stored_paths:
                        fills = (
                            picture.to_picture().pixels,
                            inpaint_telea(truth * ~hidden[..., None], hidden),
                        )
                        errors += [compute_hole_mse(filled, truth, hidden) for filled in fills]
                yield {
                    "set": dataset_name,
                    "holes": mask_name,
                    "remembered": len(stored_paths),
                    "recalled": correct_count,
                    "unrelated": len(paths[1::2]),
                    "wrong_source": wrong_count,
                    "mse_of_telea": float(errors[0] / errors[1]),
                }


def measure_streaming(data_directory: Path) -> Iterator[Row]:
    """Yield the peak RAM and CPU time of `atoms-learn` on 10, 100 and 1,000 pictures."""
    paths = PictureSources([data_directory / "train" / "flickr"]).paths
    for count in (10, 100, 1000):
        with tempfile.TemporaryDirectory() as directory:
            for path in paths[:count]:
                Path(directory, path.name).symlink_to(path)
            measurement = run_cliste(
                "atoms-learn", directory, "--material=0", "-o", Path(directory, "atoms.zarr")
            )
        yield {
            "pictures": count,
            "peak_megabytes": measurement.peak_megabytes,
            "cpu_seconds": measurement.cpu_seconds,
        }


BENCHMARKS: dict[str, Callable[[Path], Iterator[Row]]] = {  # by command-line name
    "worlds": measure_worlds,
    "photographs": measure_photographs,
    "memory": measure_memory_fill,
    "streaming": measure_streaming,
}


def main() -> None:
    """Print a table for each benchmark named on the command line, or for all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=BENCHMARKS, metavar="PART")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for name in arguments.parts or BENCHMARKS:
        print_rows(BENCHMARKS[name](arguments.data.resolve()), as_json=False)
        print()


if __name__ == "__main__":
    main()
