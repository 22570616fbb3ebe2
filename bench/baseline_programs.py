"""Programs that the speed benchmarks time for comparison: other tools, and lower bounds.

Usage: python bench/baseline_programs.py PROGRAM PATH…

Each uses all cores.
"""

import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, takewhile
from operator import itemgetter
from pathlib import Path

import cv2
import numpy as np
from peers.crops import Array, Sift
from peers.frame_prediction import extrapolate_frame
from peers.inpainting import inpaint_fsr
lazy import faiss
lazy from skimage import metrics


def _for_each_picture(process_picture: Callable[[Path], object], directory: Path) -> None:
    """Call `process_picture` on each JPEG and PNG file in `directory`, discarding the results."""
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        deque(pool.map(process_picture, sorted(directory.glob("*.??g"))), maxlen=0)


def _read_picture(path: Path, flags: int = cv2.IMREAD_COLOR) -> Array:
    return np.asarray(cv2.imread(str(path), flags))


def decode_pictures(input_directory: Path) -> None:
    """Decode each picture in `input_directory`."""
    _for_each_picture(_read_picture, input_directory)


def convert_to_png(input_directory: Path, output_directory: Path) -> None:
    """Save each picture in `input_directory` as a PNG in the new `output_directory`."""

    def convert_picture(path: Path) -> None:
        cv2.imwrite(f"{output_directory / path.stem}.png", _read_picture(path))

    output_directory.mkdir()
    _for_each_picture(convert_picture, input_directory)


def build_sift_index(input_directory: Path) -> None:
    """Write an index of the SIFT features of the JPEGs under `input_directory` to sift.faiss."""
    faiss.write_index(Sift(sorted(input_directory.rglob("*.jpg"))).index, "sift.faiss")


def inpaint_pictures(input_directory: Path, output_directory: Path) -> None:
    """Fill the transparent pixels of each picture in `input_directory` with OpenCV's FSR.

    The results go to the new `output_directory`.
    """

    def inpaint_picture(path: Path) -> None:
        bgra = _read_picture(path, cv2.IMREAD_UNCHANGED)
        filled_rgb = inpaint_fsr(bgra[..., 2::-1], bgra[..., 3] == 0)
        cv2.imwrite(str(output_directory / path.name), filled_rgb[..., ::-1])

    output_directory.mkdir()
    _for_each_picture(inpaint_picture, input_directory)


def compare_pictures(original_directory: Path, result_directory: Path) -> None:
    """Compute scikit-image's MSE and SSIM of each picture in `original_directory`.

    Each is compared with the PNG of the same stem in `result_directory`.
    """

    def score_picture(path: Path) -> None:
        pair = _read_picture(path), _read_picture(result_directory / f"{path.stem}.png")
        metrics.mean_squared_error(*pair)
        metrics.structural_similarity(*pair, channel_axis=2)

    _for_each_picture(score_picture, original_directory)


def extrapolate_video(video_path: Path) -> None:
    """Predict each frame of the video at `video_path` from the two before it, by DIS flow."""
    capture = cv2.VideoCapture(str(video_path))
    successful_reads = takewhile(itemgetter(0), iter(capture.read, None))
    for (_, previous), (_, present) in pairwise(successful_reads):
        extrapolate_frame(previous, present)


PROGRAMS: dict[str, Callable[..., None]] = {  # by command-line name
    "decode_pictures": decode_pictures,
    "convert_to_png": convert_to_png,
    "build_sift_index": build_sift_index,
    "inpaint_pictures": inpaint_pictures,
    "compare_pictures": compare_pictures,
    "extrapolate_video": extrapolate_video,
}


def main() -> None:
    """Run the program that the first argument names, on the paths that follow."""
    name, *paths = sys.argv[1:] or [""]
    if name not in PROGRAMS:
        sys.exit(f"unknown program {name!r}; expected one of {', '.join(PROGRAMS)}")
    PROGRAMS[name](*map(Path, paths))


if __name__ == "__main__":
    main()
