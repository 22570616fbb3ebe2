"""Readback quality of the default percept, compared with PCA and JPEG at equal bytes."""

import io
import json
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean

import numpy as np
from harness import (
    enter_workspace,
    measure_disk_usage,
    print_row,
    print_table_header,
    run_command,
    score_round_trip,
)
from PIL import Image

from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.metrics import compute_mse, compute_psnr
from cliste_cli.picture import Pixels

BYTES_PER_PIXEL = 2048 / 64**2  # a default percept's bytes, per region of 64×64 pixels


def measure_jpeg_psnr(pixels: Pixels) -> float:
    """Return the PSNR in dB of `pixels` as a JPEG of at most `BYTES_PER_PIXEL`.

    It is the better of 4:4:4 and 4:2:0 subsampling, each at the highest quality that fits.
    """
    best_psnr = 0.0
    for subsampling in (0, 2):
        for quality in range(100, 0, -1):
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=subsampling)
            if buffer.tell() <= BYTES_PER_PIXEL * pixels.size / 3:
                psnr = compute_psnr(compute_mse(pixels, np.asarray(Image.open(buffer))))
                best_psnr = max(best_psnr, psnr)
                break
    return best_psnr


def main() -> None:
    """Print a table with one row per dataset."""
    with enter_workspace(ArgumentParser(description=__doc__)):
        run_command("cliste train data/train --steps 0 -o pca.zarr")
        run_command("cliste synth text --count 24 --size 512 --seed 1000 -o text")
        print_table_header("pictures", "PSNR", "SSIM", "PCA", "JPEG", "bytes a region on disk")
        for directory in ("data/kodak", "data/screens", "data/microscopy", "text"):
            pca_scores = score_round_trip(directory, "--codec pca.zarr")
            scores = score_round_trip(directory)  # leaves the memory in m.zarr
            jpeg_psnr = fmean(
                measure_jpeg_psnr(picture.pixels) for picture in PictureSources([Path(directory)])
            )
            info = json.loads(run_command("cliste info m.zarr --json").stdout)
            codec_bytes = measure_disk_usage(Path("m.zarr", f"codec-{info['codecs'][0]}"))
            print_row(
                Path(directory).name,
                f"{scores['psnr']:.2f}",
                f"{scores['ssim']:.4f}",
                f"{pca_scores['psnr']:.2f}",
                f"{jpeg_psnr:.2f}",
                (info["bytes"] - codec_bytes) // info["regions"],
            )


if __name__ == "__main__":
    main()
