"""Benchmarks of filling large holes: against other tools, in a large picture, with a dictionary.

Usage: python bench/filling.py DATA [peers] [scale] [dictionary] [--every N N] [--sheets DIRECTORY]

It needs the extra bench-fill, and downloads facebook/dinov2-small.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from inputs.holes import (
    compute_hole_mse,
    compute_hole_tokens,
    compute_token_distance,
    generate_silhouette_mask,
)
from peers.inpainting import inpaint_gmic_matchpatch, inpaint_pypatchmatch, inpaint_shift_map
from PIL import Image

from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.dictionary import AtomDictionary
from cliste_cli.atoms.learning import learn_dictionary
from cliste_cli.formats.batch.rows import Row, print_rows
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.picture import Mask, Pixels

type Inpainter = Callable[[Pixels, Mask], Pixels]
CROP_SIZE_BY_HOLE_SIZE = {100: 320, 300: 512}  # pixels


def time_inpainter(inpaint: Inpainter, truth: Pixels, hidden: Mask) -> tuple[Pixels, float]:
    """Erase the `hidden` pixels of `truth`; return the fill by `inpaint`, and its CPU seconds."""
    masked, start = truth * ~hidden[..., None], time.process_time()
    return inpaint(masked, hidden), time.process_time() - start


def measure_peers(arguments: argparse.Namespace) -> Iterator[Row]:
    """Yield each method's mean errors and time, and ratios to PyPatchMatch's, by hole size."""
    kodak, cid22 = (PictureSources([arguments.data / name]) for name in ("kodak", "cid22"))
    pictures = [*kodak, *cid22.read_pictures(cid22.items[7::9][:26])]
    main_methods = {"PyPatchMatch": inpaint_pypatchmatch, "cliste": Completer().fill}
    slow_methods = {
        "G'MIC": inpaint_gmic_matchpatch,
        "shift-map": inpaint_shift_map,
        "smooth": Completer(fill="smooth").fill,
    }
    for (hole_size, crop_size), slow_stride in zip(
        CROP_SIZE_BY_HOLE_SIZE.items(), arguments.every, strict=True
    ):
        rng = np.random.default_rng([1, hole_size])
        # Method name → picture index → (token distance, MSE, seconds).
        results: dict[str, dict[int, tuple[float, ...]]] = {}
        for index, picture in enumerate(pictures):
            y, x = (rng.integers(length - crop_size + 1) for length in picture.pixels.shape[:2])
            truth = picture.pixels[y : y + crop_size, x : x + crop_size].copy()
            hidden = generate_silhouette_mask(rng, truth.shape, hole_size)
            true_tokens = compute_hole_tokens(truth, hidden)
            panels = [np.where(hidden[..., None], truth // 3, truth)]
            methods = main_methods if index % slow_stride else main_methods | slow_methods
            for name, inpaint in methods.items():
                if not index:  # an untimed warm-up call
                    inpaint(truth[:128, :128].copy(), generate_silhouette_mask(rng, (128, 128), 40))
                filled, seconds = time_inpainter(inpaint, truth, hidden)
                distance = compute_token_distance(true_tokens, compute_hole_tokens(filled, hidden))
                mse = compute_hole_mse(filled, truth, hidden)
                results.setdefault(name, {})[index] = distance, mse, seconds
                panels.append(filled)
            if arguments.sheets:
                Image.fromarray(np.hstack(panels)).save(
                    arguments.sheets / f"{hole_size}-{index:02}.png"
                )
        for name, method_results in results.items():
            metrics = np.array(list(method_results.values()))
            baseline = np.array([results["PyPatchMatch"][index] for index in method_results])
            means, ratios = metrics.mean(0).tolist(), (metrics.mean(0) / baseline.mean(0)).tolist()
            yield {
                "hole": hole_size,
                "method": name,
                "pictures": len(method_results),
                **dict(zip(("distance", "mse", "seconds"), means, strict=True)),
                **dict(zip(("distance_share", "mse_share", "time_share"), ratios, strict=True)),
                "nearer_than_peer": int((metrics[:, 0] < baseline[:, 0]).sum()),
            }


def measure_large_picture(arguments: argparse.Namespace) -> Iterator[Row]:
    """Yield the time and peak RAM for a 500 px hole in a 24-megapixel mosaic, and in a crop."""
    kodak = PictureSources([arguments.data / "kodak"])
    tiles = [picture.pixels for picture in kodak if len(picture.pixels) == 512]
    mosaic = np.vstack(
        [np.hstack([tiles[(8 * y + x) % len(tiles)] for x in range(8)]) for y in range(8)]
    )
    truth, hidden = mosaic[:4000, :6000].copy(), np.zeros((4000, 6000), bool)
    hidden[1730:2270, 2730:3270] = generate_silhouette_mask(
        np.random.default_rng(1), (540, 540), 500
    )
    crop, inpaint = np.s_[1250:2750, 2250:3750], Completer().fill
    for pixels, hole in ((truth[crop].copy(), hidden[crop].copy()), (truth, hidden)):
        tracemalloc.start()
        inpaint(pixels, hole)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        seconds = time_inpainter(inpaint, pixels, hole)[1]
        yield {"megapixels": hole.size / 1e6, "seconds": seconds, "megabytes": peak_bytes / 1e6}


def measure_dictionary(arguments: argparse.Namespace) -> Iterator[Row]:
    """Yield each clip's errors and time with a dictionary, as ratios to those without.

    The dictionary is learned from eight early frames, and fills holes in eight later ones.
    """
    for path in sorted((arguments.data / arguments.clips).iterdir()):
        with av.open(path) as clip:
            codec_context = clip.streams.video[0].cctx
            width = min(640, codec_context.width)
            height = codec_context.height * width // codec_context.width
            frames = [
                np.asarray(frame.to_ndarray(width=width, height=height, format="rgb24"), np.uint8)
                for frame in islice(clip.decode(video=0), 0, 300, 3)
            ]
        train_indices, test_indices = np.split(np.linspace(0, len(frames) - 1, 16, dtype=int), 2)
        dictionary = learn_dictionary(
            AtomDictionary.create_empty(8, 3, 32),
            (frames[index] for index in train_indices),
            max_exemplar_pixels=32_000_000,
        )
        rng, totals = np.random.default_rng(0), np.zeros((2, 3))
        inpainters = Completer().fill, Completer(dictionary).fill
        for truth in (frames[index] for index in test_indices):
            hidden = generate_silhouette_mask(rng, truth.shape, 100)
            true_tokens = compute_hole_tokens(truth, hidden)
            for total, inpaint in zip(totals, inpainters, strict=True):
                filled, seconds = time_inpainter(inpaint, truth, hidden)
                distance = compute_token_distance(true_tokens, compute_hole_tokens(filled, hidden))
                total += distance, compute_hole_mse(filled, truth, hidden), seconds
        ratios = (totals[1] / totals[0]).tolist()
        columns = "distance_share", "mse_share", "time_share"
        yield {"clip": path.stem, **dict(zip(columns, ratios, strict=True))}


BENCHMARKS = {  # by command-line name
    "peers": measure_peers,
    "scale": measure_large_picture,
    "dictionary": measure_dictionary,
}


def main() -> None:
    """Print a table for each benchmark named on the command line, or for all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=BENCHMARKS, metavar="PART")
    parser.add_argument(
        "--every",
        type=int,
        nargs=2,
        default=[1, 1],
        help="run the slow methods on only every Nth picture; one N for each hole size",
    )
    parser.add_argument("--clips", default="video", help="the directory of clips in DATA")
    parser.add_argument("--sheets", type=Path, help="a directory for side-by-side images of fills")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    for name in arguments.parts or BENCHMARKS:
        print_rows(BENCHMARKS[name](arguments), as_json=False)
        print()


if __name__ == "__main__":
    main()
