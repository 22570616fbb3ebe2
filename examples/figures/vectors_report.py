"""Plot the measured and theoretical SNR of bundled percepts and of percepts with erasures.

Usage: vectors_report.py LATENTS OUTPUT_DIRECTORY
"""

import sys
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from cliste_cli.formats.stores.latents_store import LatentsReader
from cliste_cli.picture import to_regions
from cliste_cli.vsa.binding import EXACT_DIM, Binding
from cliste_cli.vsa.erasures import restore_percepts
from cliste_cli.vsa.roles import RoleBinding

type Array = NDArray[Any]
DIMS = (4096, 8192, 16384)
BUNDLE_SIZES = np.array([2, 3, 4, 6, 8, 12, 16])  # pictures per bundle
ERASED_FRACTIONS = np.linspace(0, 0.95, 20)
NOISE_POWER = 1e-3  # added to every component, as a fraction of its power
REGIONS_PER_PICTURE = 4


def compute_snr(actual: Array, expected: Array) -> float:
    """Return the signal-to-noise ratio of `actual` relative to `expected`, in dB."""
    return float(10 * np.log10((expected**2).mean() / ((actual - expected) ** 2).mean()))


def measure_bundle_snr(pictures: Array, count: int, dim: int, is_orthogonal: bool) -> float:
    """Return the SNR in dB of the first `count` `pictures`, bundled in `dim` and extracted again.

    `pictures` are latents (n, regions, 8, 8, 64). `is_orthogonal` selects orthogonal role keys.
    """
    roles = RoleBinding.from_seed(count, dim, is_orthogonal, np.ones(32, np.float32), 0)
    vectors = roles.bundle_latents(list(pictures[:count]), REGIONS_PER_PICTURE)
    extracted = np.stack([roles.extract_latents(vectors, index) for index in range(count)])
    return compute_snr(extracted, pictures[:count])


def measure_erasure_snr(regions: Array, erased_fraction: float, dim: int) -> tuple[float, float]:
    """Return the SNR in dB with `erased_fraction` of components restored, and with them zeroed.

    `regions` are latents (n, 8, 8, 64), which are bound into percepts of `dim` components.
    """
    rng = np.random.default_rng(0)
    binding = Binding.from_seed(dim)
    percepts = binding.bind(regions)
    noise = rng.standard_normal((len(percepts), 2 * dim), np.float32).view(np.complex64)
    percepts = percepts + noise * np.float32(NOISE_POWER * EXACT_DIM / dim) ** 0.5
    erased_mask = rng.random(percepts.shape) < erased_fraction
    restored = restore_percepts(binding, percepts, erased_mask, NOISE_POWER)
    zeroed = percepts * ~erased_mask
    return (
        compute_snr(binding.unbind(restored), regions),
        compute_snr(binding.unbind(zeroed), regions),
    )


def predict_erasure_snr(dim: int) -> Array:
    """Return the theoretical SNR in dB at each of `ERASED_FRACTIONS`, for `dim` components.

    It is that of the minimum mean squared error e, for randomly oriented keys and large `dim`. With
    a fraction u of the spectrum used, a fraction k of components kept, and
    s = 1 / (u × NOISE_POWER), free probability gives

        u (1 + s) e² + (1 − 2u + s (k − u)) e − (1 − u) = 0.
    """
    u = EXACT_DIM / dim
    k = 1 - ERASED_FRACTIONS
    s = 1 / (u * NOISE_POWER)
    a, b = u * (1 + s), 1 - 2 * u + s * (k - u)
    return np.asarray(-10 * np.log10((np.sqrt(b**2 + 4 * a * (1 - u)) - b) / (2 * a)))


def main() -> None:
    """Write bundles.png and erasures.png."""
    grids = (picture.latents for picture in LatentsReader(sys.argv[1]).iter_latents())
    regions = np.concatenate(
        [to_regions(grid)[:REGIONS_PER_PICTURE] for grid in islice(grids, BUNDLE_SIZES[-1])]
    )
    region_count = BUNDLE_SIZES[-1] * REGIONS_PER_PICTURE
    regions = np.resize(regions, (region_count, 8, 8, 64)).astype(np.float32)
    regions /= np.sqrt((regions**2).mean(axis=(1, 2, 3), keepdims=True))
    pictures = regions.reshape(-1, REGIONS_PER_PICTURE, 8, 8, 64)
    bundle_figure, erasure_figure = (Figure((9, 4.5), layout="constrained") for _ in range(2))
    bundle_axes = bundle_figure.subplots()
    erasure_axes = erasure_figure.subplots()
    for dim, colour in zip(DIMS, ("C0", "C1", "C2"), strict=True):
        measured = [measure_bundle_snr(pictures, count, dim, False) for count in BUNDLE_SIZES]
        predicted = 10 * np.log10(dim / EXACT_DIM / (BUNDLE_SIZES - 1))
        bundle_axes.plot(BUNDLE_SIZES, measured, "o", color=colour, label=f"dim {dim}")
        bundle_axes.plot(BUNDLE_SIZES, predicted, color=colour)
        snr_pairs = (
            measure_erasure_snr(pictures[:, 0][:6], fraction, dim) for fraction in ERASED_FRACTIONS
        )
        restored, zeroed = zip(*snr_pairs, strict=True)
        erasure_axes.plot(
            ERASED_FRACTIONS, restored, "o", color=colour, label=f"dim {dim}, solved for"
        )
        erasure_axes.plot(ERASED_FRACTIONS, predict_erasure_snr(dim), color=colour)
        erasure_axes.plot(
            ERASED_FRACTIONS, zeroed, "x", color=colour, label=f"dim {dim}, left as zeros"
        )
    orthogonal_snr = min(measure_bundle_snr(pictures, dim // EXACT_DIM, dim, True) for dim in DIMS)
    bundle_axes.set(
        xlabel="pictures bundled",
        title=f"Random roles, and theory. Full orthogonal roles: {orthogonal_snr:.0f} dB",
    )
    erasure_axes.set(
        xlabel="fraction of components erased", title="Erasures, under noise of −30 dB, and theory"
    )
    for figure, axes, name in (
        (bundle_figure, bundle_axes, "bundles"),
        (erasure_figure, erasure_axes, "erasures"),
    ):
        axes.set_ylabel("signal to noise in the latents, dB")
        figure.legend(loc="outside right upper")
        figure.savefig(Path(sys.argv[2], f"{name}.png"))


if __name__ == "__main__":
    main()
