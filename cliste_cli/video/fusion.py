"""Denoising by a Kalman update of each DCT coefficient of each 8×8 block, and noise estimation.

Spectra are the blocks' DCTs, of shape (channel, vertical frequency, horizontal frequency, block).
The innovation is the frame minus the prior. An uncertainty is a variance divided by the noise's.
"""

import cv2
import numpy as np

from cliste_cli.compilation import jit_fastmath
from cliste_cli.parallel import for_each_parallel
from cliste_cli.video.blocks import (
    BLOCK_SIZE,
    RGB_TO_OPPONENT,
    accumulate_blocks,
    compute_block_indices,
    extract_blocks,
    transform_blocks,
)
from cliste_cli.video.model import Belief
from cliste_cli.video.planes import INTENSITY_STEP, Plane, resize_plane
from cliste_cli.video.regression import IndexArray

BLOCKS_PER_STRIP = 300  # processed at a time, so that they stay in the CPU cache
MAX_MEASURED_BLOCKS = 1200  # approximate limit on the blocks examined for the noise estimate
LOW_POWER_FRACTION = 0.15  # of those blocks, from which the noise is estimated
MIN_LOW_POWER_BLOCKS = 24
MAX_UNCLIPPED_DEVIATION = 0.43  # of a block's mean colour from 0.5
# Power above this multiple of the median over the frequencies is scene change, not noise.
MAX_NOISE_PEAK_RATIO = 8.0
MIN_NOISE_VARIANCE = (0.02 * INTENSITY_STEP) ** 2
MIN_DENOISE_VARIANCE = (0.5 * INTENSITY_STEP) ** 2  # below it, 8-bit rounding hides the benefit
MIN_TWO_GRID_VARIANCE = INTENSITY_STEP**2  # below it, one grid leaves no visible block edges
MIN_THREE_GRID_VARIANCE = (4 * INTENSITY_STEP) ** 2  # above it, a third grid is worth its time
INITIAL_UNCERTAINTY = 1e4  # of an uninformative prior
# The innovation's power counts as scene change once it exceeds its expectation by this fraction.
_CHANGE_MARGIN = np.float32(0.25)
_SHRINKAGE_STRENGTH = np.float32(1.6)  # multiplies the residual noise in the spatial shrinkage
_ONE = np.float32(1)  # a literal 1 would promote the kernels to double precision


def _build_smoothing_matrix(sigma: float) -> Plane:
    """Return the 8×8 matrix of a Gaussian blur over `sigma` frequency bins."""
    distances = np.subtract.outer(range(BLOCK_SIZE), range(BLOCK_SIZE))
    kernel = np.exp(-(distances**2) / (2 * sigma**2))
    return np.asarray(kernel / kernel.sum(1, keepdims=True), np.float32)


INVERSE_DCT = cv2.dct(np.eye(BLOCK_SIZE, dtype=np.float32), flags=cv2.DCT_ROWS)
FORWARD_DCT = INVERSE_DCT.T.copy()
WIDE_SMOOTHING = _build_smoothing_matrix(2.0)
NARROW_SMOOTHING = _build_smoothing_matrix(0.8)


def _compute_spectra(picture: Plane, rows: IndexArray, columns: IndexArray) -> Plane:
    return transform_blocks(FORWARD_DCT, extract_blocks(picture, rows, columns))


def _average_weakest_blocks(spectra: Plane, usable_mask: Plane) -> Plane:
    """Return the smoothed mean power spectrum of the lowest-power blocks in `usable_mask`."""
    power, indices = spectra * spectra, np.flatnonzero(usable_mask)
    order = indices[np.argsort(power.sum((0, 1, 2))[indices], kind="stable")]
    block_count = max(MIN_LOW_POWER_BLOCKS, int(LOW_POWER_FRACTION * len(order)))
    weakest = power.take(order[:block_count], 3)
    return transform_blocks(NARROW_SMOOTHING, weakest.mean(3, keepdims=True))[..., 0]


def estimate_noise_spectrum(frame: Plane, innovation: Plane | None) -> Plane:
    """Return the power spectrum (3, 8, 8) of the noise in `frame`.

    The noise is bounded by the texture of the flattest blocks, and by the `innovation`, if any, of
    the blocks that change least. Blocks with a channel near 0 or 1 have clipped noise, and are
    excluded unless fewer than a tenth of the blocks would remain.
    """
    rows, columns = (
        compute_block_indices(length, 0)[: max(1, length // BLOCK_SIZE)]
        for length in frame.shape[:2]
    )
    rows = rows[:: 1 + len(rows) * len(columns) // MAX_MEASURED_BLOCKS]
    texture = _compute_spectra(frame, rows, columns)
    mean_colours = RGB_TO_OPPONENT.T @ texture[:, 0, 0] / BLOCK_SIZE
    usable_mask = (abs(mean_colours - 0.5) < MAX_UNCLIPPED_DEVIATION).all(0)
    usable_mask |= usable_mask.mean() < 0.1
    texture[:, 0, 0] = 0
    noise = _average_weakest_blocks(texture, usable_mask)
    noise[:, 0, 0] = noise[:, 1, 1]
    if innovation is not None:
        innovation_spectra = _compute_spectra(innovation, rows, columns)
        noise = np.minimum(noise, _average_weakest_blocks(innovation_spectra, usable_mask))
    max_power = float(np.median(noise[0])) * (1 if innovation is None else MAX_NOISE_PEAK_RATIO)
    return noise.clip(MIN_NOISE_VARIANCE, max(max_power, MIN_NOISE_VARIANCE))


def _choose_grid_shifts(noise_variance: float) -> tuple[int, ...]:
    """Return the offsets in pixels of the block grids whose results are averaged."""
    if noise_variance < MIN_TWO_GRID_VARIANCE:
        return (0,)
    return (0, 4) if noise_variance < MIN_THREE_GRID_VARIANCE else (0, 3, 6)


def fuse_with_prior(
    frame: Plane, prior: Plane | None, uncertainty: Plane, grid_offset: int
) -> tuple[Belief, Plane]:
    """Return the belief that combines `frame` with `prior`, and the belief's uncertainty.

    `uncertainty` is the prior's, as a map of any resolution; without a `prior` it must be
    INITIAL_UNCERTAINTY. Up to three shifted block grids are averaged. `grid_offset` shifts them
    all; vary it per frame, so that block edges do not build up.
    """
    innovation = frame if prior is None else frame - prior
    noise_spectrum = estimate_noise_spectrum(frame, None if prior is None else innovation)
    noise_variance = float(noise_spectrum.mean())
    if noise_variance < MIN_DENOISE_VARIANCE:
        return Belief(frame, 1.0, noise_variance), np.ones_like(uncertainty)
    picture = np.zeros(frame.shape, np.float32)
    shifts = _choose_grid_shifts(noise_variance)

    def filter_grid(shift: int) -> Plane:
        """Add one grid's result to `picture`, and return the map of its blocks' mean gains."""
        top, left = (grid_offset + shift) % BLOCK_SIZE, (3 * grid_offset + shift) % BLOCK_SIZE
        rows = compute_block_indices(frame.shape[0], top)
        columns = compute_block_indices(frame.shape[1], left)
        # Each strip replaces its prior uncertainty with the posterior, which equals the gain.
        block_uncertainty = resize_plane(uncertainty, (len(rows), len(columns))).copy()
        strip_height = 1 + BLOCKS_PER_STRIP // len(columns)

        def filter_strip(first_row: int) -> None:
            strip = slice(first_row, first_row + strip_height)
            spectra, innovation_spectra = (
                _compute_spectra(source, rows[strip], columns) for source in (frame, innovation)
            )
            # The innovation's power, which the Kalman update overwrites with the gains.
            gains = transform_blocks(WIDE_SMOOTHING, innovation_spectra * innovation_spectra)
            _apply_kalman_update(
                spectra, innovation_spectra, gains, block_uncertainty[strip].ravel(), noise_spectrum
            )
            power = transform_blocks(NARROW_SMOOTHING, spectra * spectra)
            _shrink_coefficients(spectra, power, gains, noise_spectrum)
            block_uncertainty[strip] = gains.reshape(noise_spectrum.size, -1, len(columns)).mean(0)
            blocks = transform_blocks(INVERSE_DCT, spectra)
            accumulate_blocks(picture, blocks, BLOCK_SIZE * first_row - top, -left, 1 / len(shifts))

        for_each_parallel(filter_strip, range(0, len(rows), strip_height))
        return resize_plane(block_uncertainty, uncertainty.shape)

    gain = np.mean([*map(filter_grid, shifts)], 0)
    return Belief(picture, float(gain.mean()), noise_variance), gain


@jit_fastmath
def _apply_kalman_update(
    spectra: Plane, innovation: Plane, power: Plane, uncertainty: Plane, noise: Plane
) -> None:
    """Overwrite the frame's `spectra` with prior + K · `innovation`, and its `power` with K.

    `power` is the innovation's. In units of `noise`, the prior's variance is the block's
    `uncertainty` plus the power that neither that nor the noise explains, beyond _CHANGE_MARGIN.
    The gain is K = variance / (variance + 1).
    """
    for channel, u, v in np.ndindex(noise.shape):
        for block in range(len(uncertainty)):
            expected = _ONE + uncertainty[block]
            observed = (
                power[channel, u, v, block] / noise[channel, u, v] - _CHANGE_MARGIN * expected
            )
            prior_weight = _ONE / max(observed, expected)
            spectra[channel, u, v, block] -= prior_weight * innovation[channel, u, v, block]
            power[channel, u, v, block] = _ONE - prior_weight


@jit_fastmath
def _shrink_coefficients(spectra: Plane, power: Plane, gains: Plane, noise: Plane) -> None:
    """Attenuate `spectra` in place where their `power` is near the residual `gains` · `noise`.

    The DC coefficient is skipped, so that each block keeps its mean colour.
    """
    for channel, u, v in np.ndindex(noise.shape):
        for block in range(spectra.shape[3] if u or v else 0):
            residual = _SHRINKAGE_STRENGTH * gains[channel, u, v, block] * noise[channel, u, v]
            squared_power = power[channel, u, v, block] * power[channel, u, v, block]
            spectra[channel, u, v, block] *= squared_power / (squared_power + residual * residual)
