"""Quantisation of percepts to 4 or 8 bits, with noise shaping that protects sensitive channels.

Channels are frequency bands of a percept, so feeding each component's rounding error into the next
few, as a sigma-delta converter does, moves noise between channels. The picture's error then follows
the geometric mean of the channels' sensitivities instead of their far larger arithmetic mean.
Dequantisation does not depend on the shaping filter.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit
from cliste_cli.errors import InputError
from cliste_cli.vsa.binding import EXACT_DIM, Binding, Vectors
from cliste_cli.vsa.codes import PerceptDtype

type Floats = NDArray[np.float32]
FILTER_ORDER = 32  # taps up to 2,048 dimensions; twice as many above that
LANE_COUNT = 64  # regions that are quantised together, for SIMD
BLOCK_LENGTH = 64  # values of each region that are transposed at a time, to stay in the cache
OVERLOAD_THRESHOLD = 5.0  # steps; a clipping error this large would make the feedback unstable
OVERLOAD_STEP_FACTOR = 1.15  # factor on the step of a region that overloads, before a retry
# The largest code, and the step in units of the region's RMS value.
QUANTISATION_GRIDS = {PerceptDtype.int4: (15, 0.35), PerceptDtype.int8: (255, 0.028)}


def compute_shaping_filter(binding: Binding, sensitivity: Floats) -> Floats:
    """Return the taps a[1:] of the monic filter A that minimises Σ sensitivity(f) · |A(f)|².

    `sensitivity` is the pixel error per unit of noise power in each complex channel, and `binding`
    maps channels to frequencies f. An unused frequency counts as a quarter of the least sensitive.
    """
    weights = np.full(binding.dim, sensitivity.min() / 4, float)
    weights[binding.frequencies] = sensitivity[: len(binding.slots)]
    correlation = np.fft.fft(weights).real
    lags = np.arange(FILTER_ORDER * min(2, -(-binding.dim // EXACT_DIM)))
    taps = np.linalg.solve(correlation[abs(lags[:, None] - lags)], -correlation[lags + 1])
    return taps.astype(np.float32)


def quantise_percepts(
    percepts: Vectors, dtype: PerceptDtype, taps: Floats
) -> tuple[NDArray[Any], Floats]:
    """Return the codes and gains (regions,) of `percepts` (regions, dim) in the format `dtype`.

    `taps` is from `compute_shaping_filter`, and `dequantise_percepts` reads the result. A gain is a
    region's quantisation step. A complex `dtype` is only a cast, with gains of 1.
    """
    if dtype not in QUANTISATION_GRIDS:
        return percepts.astype(dtype.value, copy=False), np.ones(len(percepts), np.float32)
    max_code, step = QUANTISATION_GRIDS[dtype]
    values = percepts.astype(np.complex64, copy=False).view(np.float32)
    gains = step * np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1]) + 1e-12
    if not np.isfinite(gains).all():
        raise InputError(
            f"the latents are not finite in {np.count_nonzero(~np.isfinite(gains))} of "
            f"{len(gains)} regions; the codec that made them is broken"
        )
    codes, max_errors = _round_with_error_feedback(values, gains, taps, max_code)
    # Regions with a high crest factor need a larger step.
    while len(overloaded := np.flatnonzero(max_errors >= OVERLOAD_THRESHOLD)):
        gains[overloaded] *= OVERLOAD_STEP_FACTOR
        codes[overloaded], max_errors[overloaded] = _round_with_error_feedback(
            values[overloaded], gains[overloaded], taps, max_code
        )
    if dtype is PerceptDtype.int4:
        code_pairs = codes.view("<u2")
        codes = (code_pairs | code_pairs >> 4).astype(np.uint8)
    return codes, gains


@jit
def _round_with_error_feedback(
    values: Floats, gains: Floats, taps: Floats, max_code: int
) -> tuple[NDArray[np.uint8], Floats]:
    """Return codes in 0..`max_code` for `values`, and each region's largest error, in steps.

    `values` (regions, 2 · dim) interleaves real and imaginary parts, which are filtered separately.
    The errors are clamped to `OVERLOAD_THRESHOLD`.
    """
    region_count, value_count = values.shape
    codes = np.empty((region_count, value_count), np.uint8)
    max_errors = np.zeros(region_count, np.float32)
    history_length = 2 * len(taps)
    midpoint, code_limit = np.float32(max_code / 2), np.float32(max_code)
    error_limit = np.float32(OVERLOAD_THRESHOLD)
    for first_region in range(0, region_count, LANE_COUNT):
        lane_count = min(LANE_COUNT, region_count - first_region)
        errors = np.zeros((history_length + BLOCK_LENGTH, lane_count), np.float32)
        block = np.empty((BLOCK_LENGTH, lane_count), np.float32)
        lane_max_errors = max_errors[first_region : first_region + lane_count]
        for start in range(0, value_count, BLOCK_LENGTH):
            for lane in range(lane_count):
                inputs = values[first_region + lane, start:]
                scale = np.float32(1) / gains[first_region + lane]
                for i in range(BLOCK_LENGTH):
                    block[i, lane] = inputs[i] * scale + midpoint
            for i in range(BLOCK_LENGTH):
                targets, new_errors = block[i], errors[history_length + i]
                for lag in range(len(taps)):
                    tap, past_errors = taps[lag], errors[history_length + i - 2 - 2 * lag]
                    for lane in range(lane_count):
                        targets[lane] += tap * past_errors[lane]
                for lane in range(lane_count):
                    code = min(max(np.rint(targets[lane]), np.float32(0)), code_limit)
                    new_errors[lane] = min(max(code - targets[lane], -error_limit), error_limit)
                    lane_max_errors[lane] = max(lane_max_errors[lane], abs(new_errors[lane]))
                    targets[lane] = code
            for lane in range(lane_count):
                outputs = codes[first_region + lane, start:]
                for i in range(BLOCK_LENGTH):
                    outputs[i] = block[i, lane]
            for i in range(history_length):
                for lane in range(lane_count):
                    errors[i, lane] = errors[BLOCK_LENGTH + i, lane]
    return codes, max_errors
