"""Kriging: the best linear estimate of hidden pixels from visible ones, given a local spectrum.

The hole is covered with overlapping tiles. Each tile is estimated from samples in a window of
`SPECTRUM_SIZE` pixels around it, and the estimates are blended.
"""

from collections.abc import Callable

import cv2
import numpy as np

from cliste_cli.atoms.dictionary import SPECTRUM_SIZE, Floats, Ints
from cliste_cli.atoms.pyramid import PyramidLevel, compute_distance_transform
from cliste_cli.atoms.spectra import CENTRE_DISTANCES, GRADIENT_GAIN, compute_autocorrelations
from cliste_cli.picture import Mask

# Maps a level and the rows and columns of n points to their gradient spectra.
type SpectrumFunction = Callable[[PyramidLevel, Ints, Ints], Floats]
TILE_STRIDE = 8  # pixels; a tile is twice as wide, so four tiles overlap at every pixel
SAMPLE_COUNT = 200  # maximum number of visible pixels that a tile is estimated from
NOISE_VARIANCE_FRACTION = 3e-4  # noise variance of a visible pixel / signal variance
SAMPLING_SIGMA = 10  # pixels; sample density is a Gaussian around the tile's centre
SAMPLING_DISTANCE_EXPONENT = 1.2  # density also falls by this power of the distance from the hole
SQUARED_FREQUENCY_FLOOR = 0.005  # below this squared frequency, power stops growing

_WINDOW_RADIUS = SPECTRUM_SIZE // 2
_TILE_SLICES = (slice(_WINDOW_RADIUS - TILE_STRIDE, _WINDOW_RADIUS + TILE_STRIDE),) * 2
_HANN_WINDOW = (
    np.sin((np.arange(2 * TILE_STRIDE, dtype=np.float32) + 0.5) * (np.pi / 2 / TILE_STRIDE)) ** 2
)
_TILE_WEIGHTS = np.outer(_HANN_WINDOW, _HANN_WINDOW)
# Dither thresholds from the R2 sequence, which spread any fraction of a window's pixels evenly.
_DITHER_THRESHOLDS = (
    np.indices((SPECTRUM_SIZE, SPECTRUM_SIZE)).T @ [0.7548776662, 0.5698402910] % 1 + 0.02
).astype("f")
_SAMPLING_PRIORITIES = np.exp(-((CENTRE_DISTANCES / SAMPLING_SIGMA) ** 2) / 2) / _DITHER_THRESHOLDS
# Flat indices of a window's pixels in a correlation table that is tiled 2×2. The correlation
# between pixels a and b is at _ZERO_LAG_INDEX + _PIXEL_INDICES[a] − _PIXEL_INDICES[b].
_PIXEL_INDICES = (
    np.arange(4 * SPECTRUM_SIZE**2)
    .reshape(2 * SPECTRUM_SIZE, -1)[:SPECTRUM_SIZE, :SPECTRUM_SIZE]
    .copy()
)
_ZERO_LAG_INDEX = 2 * SPECTRUM_SIZE**2 + SPECTRUM_SIZE


def _find_tile_centres(target_mask: Mask) -> tuple[Ints, Ints]:
    """Return the centre rows and columns of the tiles whose central square meets `target_mask`."""
    blocks = target_mask.reshape(len(target_mask) // TILE_STRIDE, TILE_STRIDE, -1, TILE_STRIDE)
    rows, columns = np.nonzero(blocks.any(1).any(-1))
    return rows * TILE_STRIDE + TILE_STRIDE // 2, columns * TILE_STRIDE + TILE_STRIDE // 2


def _predict_targets(
    correlation: Floats,
    sample_indices: Ints,
    sample_values: Floats,
    sample_visibility: Floats,
    target_indices: Ints,
) -> Floats:
    """Return K_ts · K_ss⁻¹ · `sample_values`, for samples s and targets t of one window.

    K is looked up in `correlation`, by indices from `_PIXEL_INDICES`.
    """
    table = np.tile(correlation, (2, 2)).ravel()
    covariance = table.take(sample_indices[:, None] + _ZERO_LAG_INDEX - sample_indices)
    # A partly visible pixel is a noisier measurement, the more so in rough textures.
    roughness = correlation[0, 0] - (correlation[0, 1] + correlation[1, 0]) / 2
    covariance.flat[:: len(sample_indices) + 1] += NOISE_VARIANCE_FRACTION + roughness * (
        1 / np.maximum(sample_visibility, 0.01) - 1
    )
    _, coefficients = cv2.solve(covariance, sample_values, flags=cv2.DECOMP_CHOLESKY)
    cross_covariance = table.take(target_indices[:, None] + _ZERO_LAG_INDEX - sample_indices)
    return np.asarray(cross_covariance @ coefficients, np.float32)


def interpolate_by_kriging(
    level: PyramidLevel,
    target_mask: Mask,
    coarse_estimate: Floats | None,
    estimate_spectra: SpectrumFunction,
) -> Floats:
    """Return an array shaped like `level.pixels`, with estimates under `target_mask`.

    Args:
        level: The visible pixels. `TILE_STRIDE` divides its sides.
        target_mask: The hidden pixels to estimate, which lie at least
            `SPECTRUM_SIZE` / 2 + `TILE_STRIDE` pixels inside `level`.
        coarse_estimate: An estimate of the whole level, whose residual is kriged. If None, the
            mean of each tile's samples is used.
        estimate_spectra: Gives each tile's gradient spectrum, and so its autocorrelation.
    """
    rows, columns = _find_tile_centres(target_mask)
    hidden = level.visibility < 1
    hole_proximity = (level.visibility > 0) / np.maximum(
        compute_distance_transform(hidden), 0.8
    ) ** SAMPLING_DISTANCE_EXPONENT
    power = estimate_spectra(level, rows, columns) / (GRADIENT_GAIN + SQUARED_FREQUENCY_FLOOR)
    sums, weights = np.zeros_like(level.pixels), np.full(hidden.shape, 1e-9, np.float32)
    for y, x, correlation in zip(rows, columns, compute_autocorrelations(power), strict=True):
        window = np.s_[
            y - _WINDOW_RADIUS : y + _WINDOW_RADIUS, x - _WINDOW_RADIUS : x + _WINDOW_RADIUS
        ]
        priorities = (hole_proximity[window] * _SAMPLING_PRIORITIES).ravel()
        top_indices = np.argpartition(priorities, -SAMPLE_COUNT)[-SAMPLE_COUNT:]
        samples = np.divmod(top_indices[priorities[top_indices] > 0], SPECTRUM_SIZE)
        colours, targets = level.pixels[window][samples], hidden[window][_TILE_SLICES]
        if coarse_estimate is None:
            sample_trend = target_trend = colours.mean(0)
            correlation += 1  # a constant covariance term models the unknown mean
        else:
            sample_trend = coarse_estimate[window][samples]
            target_trend = coarse_estimate[window][_TILE_SLICES][targets]
        estimate = target_trend + _predict_targets(
            correlation,
            _PIXEL_INDICES[samples],
            colours - sample_trend,
            level.visibility[window][samples],
            _PIXEL_INDICES[_TILE_SLICES][targets],
        )
        # Clamping to the range of the samples and the trend prevents ringing.
        estimate = estimate.clip(
            np.minimum(colours.min(0), target_trend), np.maximum(colours.max(0), target_trend)
        )
        sums[window][_TILE_SLICES][targets] += estimate * _TILE_WEIGHTS[targets, None]
        weights[window][_TILE_SLICES] += _TILE_WEIGHTS
    estimates: Floats = sums / weights[..., None]
    return estimates
