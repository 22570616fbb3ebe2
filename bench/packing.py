"""Packed percepts compared with JPEG, WebP and AVIF: bytes on disk at equal PSNR, and CPU time."""

import io
import json
import shlex
import time
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
from harness import BENCH_DIRECTORY, enter_workspace, print_row, print_table_header, run_command
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.encode import encode_to_latents
from cliste_cli.jobs.info import describe_store
from cliste_cli.metrics import compute_mse, compute_psnr, compute_ssim
from cliste_cli.picture import Pixels
from cliste_cli.vsa.prior import GROUP_BOUNDARIES
from cliste_cli.vsa.tile_coder import decode_tile, encode_tile

# (qualities, 3): the bits per pixel, mean PSNR and mean SSIM at each quality
type RateDistortionCurve = NDArray[np.float64]
# `make bench` creates this environment.
CONSTRICTION_PYTHON = BENCH_DIRECTORY.parent / "build/constriction/bin/python"
PEER_SCRIPT = BENCH_DIRECTORY / "peers/range_coder.py"
QUALITIES = 5, 15, 30, 50, 65, 75, 85, 90, 95, 98
SAVE_OPTIONS_BY_FORMAT: dict[str, dict[str, Any]] = {
    "JPEG": {"format": "JPEG", "optimize": True},
    "JPEG 4:4:4": {"format": "JPEG", "optimize": True, "subsampling": 0},
    "WebP": {"format": "WEBP"},
    "AVIF": {"format": "AVIF", "subsampling": "4:4:4", "speed": 6, "advanced": {"tune": "psnr"}},
}
TARGET_PSNRS_BY_DIRECTORY = {  # dB
    "data/kodak": (34, 37, 40),
    "data/screens": (34, 37, 40),
    "text": (28, 31, 34),
    "smears": (40, 43, 46),
}


def compute_curve_point(
    originals: list[Pixels], total_bytes: int, results: Iterable[Pixels]
) -> list[float]:
    """Return the bits per pixel of `total_bytes`, and the mean PSNR and SSIM of `results`."""
    scores = [
        (compute_psnr(compute_mse(original, result)), compute_ssim(original, result))
        for original, result in zip(originals, results, strict=True)
    ]
    return [24 * total_bytes / sum(pixels.size for pixels in originals), *np.mean(scores, axis=0)]


def iter_packed_points(directory: str, originals: list[Pixels]) -> Iterator[list[float]]:
    """Yield a curve point per quality for packed percepts of `originals`, read from `directory`."""
    encode_to_latents([directory], "l.zarr", overwrite=True)
    for quality in QUALITIES:
        bind_latents("l.zarr", "m.zarr", quality=quality, overwrite=True)
        with MemoryReader("m.zarr") as memory:
            total_bytes = describe_store("m.zarr")["bytes_of"]["percepts"]
            results = (picture.pixels for picture in memory.decode_pictures())
            yield compute_curve_point(originals, total_bytes, results)


def iter_pillow_points(
    save_options: dict[str, Any], originals: list[Pixels]
) -> Iterator[list[float]]:
    """Yield a curve point per quality for `originals` saved by Pillow with `save_options`."""
    for quality in QUALITIES:
        buffers = [io.BytesIO() for _ in originals]
        for pixels, buffer in zip(originals, buffers, strict=True):
            Image.fromarray(pixels).save(buffer, quality=quality, **save_options)
        total_bytes = sum(buffer.getbuffer().nbytes for buffer in buffers)
        results = (np.asarray(Image.open(buffer).convert("RGB")) for buffer in buffers)
        yield compute_curve_point(originals, total_bytes, results)


def interpolate_curve(curve: RateDistortionCurve, psnr: float) -> tuple[float, float]:
    """Return the bits per pixel and SSIM where `curve` first reaches `psnr`; NaN out of range."""
    monotonic = curve[curve[:, 1] >= np.maximum.accumulate(curve[:, 1])]
    log_bits, ssim = (
        np.interp(psnr, monotonic[:, 1], values, np.nan, np.nan)
        for values in (np.log(monotonic[:, 0]), monotonic[:, 2])
    )
    return float(np.exp(log_bits)), float(ssim)


def measure_sizes(plot_path: Path | None) -> None:
    """Print sizes at equal PSNR and PSNR at equal quality. Plot the curves to `plot_path`."""
    run_command("cliste synth text --count 12 --size 512 --seed 1000 -o text")
    run_command("mkdir smears && ls data/microscopy/*.jpg | sed -n 1~6p | xargs cp -t smears")
    ratio_titles = (f"× {name}" for name in SAVE_OPTIONS_BY_FORMAT)
    print_table_header("pictures", "dB", "bits a pixel", *ratio_titles, "SSIM", "JPEG's", "AVIF's")
    figure = Figure((10, 7), layout="constrained")
    psnr_gains_by_dataset = {}
    for axes, (directory, psnrs) in zip(
        figure.subplots(2, 2).flat, TARGET_PSNRS_BY_DIRECTORY.items(), strict=True
    ):
        dataset = Path(directory).name
        originals = [picture.pixels for picture in PictureSources([Path(directory)])]
        curves = {"cliste": np.array(list(iter_packed_points(directory, originals)))}
        curves |= {
            name: np.array(list(iter_pillow_points(save_options, originals)))
            for name, save_options in SAVE_OPTIONS_BY_FORMAT.items()
        }
        for psnr in psnrs:
            points = {name: interpolate_curve(curve, psnr) for name, curve in curves.items()}
            bits_per_pixel = points["cliste"][0]
            ratios = (f"{bits_per_pixel / points[name][0]:.3f}" for name in SAVE_OPTIONS_BY_FORMAT)
            ssims = (f"{points[name][1]:.3f}" for name in ("cliste", "JPEG", "AVIF"))
            print_row(dataset, psnr, f"{bits_per_pixel:.3f}", *ratios, *ssims)
        for name, curve in curves.items():
            axes.plot(*curve.T[:2], ".-", label=name, linewidth=2.5 if name == "cliste" else 1)
        axes.set(title=dataset, xlabel="bits a pixel", ylabel="PSNR, dB")
        axes.set(xlim=(0, 1.2 * curves["cliste"][-1, 0]), ylim=(psnrs[0] - 6, psnrs[-1] + 6))
        axes.grid(alpha=0.3)
        psnr_gains_by_dataset[dataset] = curves["cliste"][:, 1] - curves["JPEG"][:, 1]
    print_table_header("dB above JPEG at quality", *map(str, QUALITIES))
    for dataset, gains in psnr_gains_by_dataset.items():
        print_row(dataset, *(f"{gain:+.1f}" for gain in gains))
    figure.axes[0].legend()
    if plot_path:
        figure.savefig(plot_path, dpi=90)


def measure_times() -> None:
    """Print CPU seconds with fixed-size and packed percepts: the best of two interleaved runs."""
    run_command("mkdir hundred && ls data/cid22/*.jpg | sed -n 1,100p | xargs cp -t hundred")
    print_table_header("CPU s, 100 photographs", "fixed", "quality 85", "ratio")
    for label, template in {
        "`encode \\| bind`": "encode hundred -o l.zarr | cliste bind {flags} -o {kind}.zarr",
        "`readback` to PNG": "readback {kind}.zarr -o back",
        "`readback` to a store": "readback {kind}.zarr -o back.zarr",
    }.items():
        outputs = "l.zarr {kind}.zarr" if template.startswith("encode") else "back back.zarr"
        commands = [
            f"rm -rf {outputs} && cliste {template}".format(kind=kind, flags=flags)
            for kind, flags in (("fixed", ""), ("packed", "--quality 85"))
        ]
        fixed_seconds, packed_seconds = np.min(
            [[run_command(command).cpu_seconds for command in commands] for _ in range(2)], axis=0
        )
        ratio = packed_seconds / fixed_seconds
        print_row(label, f"{fixed_seconds:.1f}", f"{packed_seconds:.1f}", f"{ratio:.2f}")


def measure_coders() -> None:
    """Print the CPU time to decode one tile with cliste's range coder and with constriction's.

    constriction is given the distributions. It cannot call the entropy model, so it has to return
    to its caller after each group of channels.
    """
    latents = encode_to_latents([min(Path("data/cid22").glob("*.jpg"))], "one.zarr")
    bind_latents(latents.path, "q.zarr", quality=85)
    with MemoryReader("q.zarr") as memory:
        binding = memory.latest_binding
        grid = next(memory.iter_latents()).latents
    assert binding and binding.stored_packing
    packing = binding.stored_packing.packing
    words, _, residuals = encode_tile(
        packing.prior, packing.compute_targets(grid), packing.log_step_size
    )
    symbols = residuals.astype(np.int32).ravel()
    cell_offsets = np.arange(0, len(symbols), GROUP_BOUNDARIES[-1])
    group_offsets = (cell_offsets[:, None] + GROUP_BOUNDARIES[1:]).ravel()[:-1]
    np.savez("symbols.npz", symbols=symbols, group_offsets=group_offsets)
    print_table_header("decoding a 512×512 tile", "CPU ms")
    decode = partial(decode_tile, packing.prior, words, 64, 64, packing.log_step_size)
    decode()  # compiles the decoder before it is timed
    seconds = timeit(decode, timer=time.process_time, number=10) / 10
    print_row("cliste, its model included", f"{1000 * seconds:.1f}")
    peer = run_command(shlex.join(map(str, [CONSTRICTION_PYTHON, PEER_SCRIPT, "symbols.npz"])))
    for label, milliseconds in json.loads(peer.stdout).items():
        print_row(f"constriction, {label}", f"{milliseconds:.1f}")


def main() -> None:
    """Print the tables of the selected parts."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=lambda path: Path(path).resolve(), help="a PNG file to draw")
    parser.add_argument("--parts", nargs="+", choices=("sizes", "times", "coders"))
    with enter_workspace(parser) as arguments:
        parts = {
            "sizes": lambda: measure_sizes(arguments.plot),
            "times": measure_times,
            "coders": measure_coders,
        }
        for name in arguments.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
