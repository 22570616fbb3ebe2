"""The constants and weights of the entropy model of packed percepts, a small integer network.

For each value of a cell, the model predicts a mean, and the row of `cumulative` that holds the
distribution of the residual: the rounded difference from that mean. Its inputs are ten earlier
cells, and the cell's own earlier groups of channels. `tile_coder` runs it, and cliste-stores(5)
specifies the arithmetic.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Shorts = NDArray[np.int16]
type Ints = NDArray[np.int32]

CHANNEL_COUNT = 64
COLOUR_CHANNEL_COUNT = 3  # the first channels, which hold a cell's mean colour
GROUP_BOUNDARIES = (0, 3, 6, 10, 16, 24, 34, 48, 64)  # each group's first channel, then the end
HIDDEN_SIZE = 64
CORNER_CHANNEL_COUNT = 8  # channels of the upper left and upper right cells that predict the means
CONTEXT_SIZE = CHANNEL_COUNT + 2 * CORNER_CHANNEL_COUNT
# A residual has separate weights for its own cell, the cell to its right, the cell below, the two
# cells diagonally below, and more distant cells.
NEIGHBOUR_CLASS_COUNT = 5
# Four log gradient magnitudes of channel 0, the top and left edge flags, and the log step size.
SIDE_FEATURE_COUNT = 7
GATE_COUNT = 3  # weights of the predictions from the left cell, the upper cell and the cell itself
DISTRIBUTION_COUNT = 72  # their scales are a quarter of an octave apart

FRACTION_BITS = 4  # values are fixed-point numbers, in sixteenths of a step
PROBABILITY_BITS = 16
# A residual is coded as a token for a range of magnitudes, then its offset in that range and sign.
LITERAL_TOKEN_COUNT = 8  # smaller magnitudes have a token each; larger ones have two per octave
TOKEN_COUNT = 26
EXTRA_BITS = np.array(  # bits of the offset, by token
    [0] * LITERAL_TOKEN_COUNT
    + [2 + index // 2 for index in range(TOKEN_COUNT - LITERAL_TOKEN_COUNT)]
)
# Each token's smallest magnitude, followed by the end of the last range.
TOKEN_MIN_MAGNITUDES = np.concatenate([[0], np.cumsum(1 << EXTRA_BITS)])
TOKEN_BY_MAGNITUDE = np.repeat(
    np.arange(TOKEN_COUNT, dtype=np.uint8), np.diff(TOKEN_MIN_MAGNITUDES)
)
# ⌊4 log₂(1 + x/16)⌋: the network's input for a magnitude of x sixteenths of a step.
LOG_MAGNITUDE_TABLE = np.array([((16 + x) ** 4).bit_length() - 17 for x in range(4096)], np.uint8)


class EntropyModel(NamedTuple):
    """The model's fixed-point tables, in their stored order. `WEIGHT_LAYOUT` has their shapes."""

    neighbour_weights: Shorts  # the left cell and the upper cell → a prediction from each
    intra_cell_weights: Shorts  # a residual → a prediction of the cell's later groups
    activity_weights: Shorts  # a residual's log magnitude → hidden units, by neighbour class
    side_feature_weights: Shorts  # side features → hidden units
    hidden_bias: Shorts  # by group
    head_weights: Shorts  # hidden units → each channel's log scale, then each group's gates
    head_bias: Ints
    mean_magnitude_weights: Ints  # the log magnitude of a channel's mean → its log scale
    cumulative: Ints  # each distribution's cumulative token frequencies, from 0 to 2¹⁶


HEAD_COUNT = CHANNEL_COUNT + GATE_COUNT * (len(GROUP_BOUNDARIES) - 1)
WEIGHT_LAYOUT = {
    "neighbour_weights": ((2 * CHANNEL_COUNT, CONTEXT_SIZE), np.int16),
    "intra_cell_weights": ((CHANNEL_COUNT, CHANNEL_COUNT), np.int16),
    "activity_weights": ((CHANNEL_COUNT, NEIGHBOUR_CLASS_COUNT * HIDDEN_SIZE), np.int16),
    "side_feature_weights": ((SIDE_FEATURE_COUNT, HIDDEN_SIZE), np.int16),
    "hidden_bias": ((len(GROUP_BOUNDARIES) - 1, HIDDEN_SIZE), np.int16),
    "head_weights": ((HEAD_COUNT, HIDDEN_SIZE), np.int16),
    "head_bias": ((HEAD_COUNT,), np.int32),
    "mean_magnitude_weights": ((CHANNEL_COUNT,), np.int32),
    "cumulative": ((DISTRIBUTION_COUNT, TOKEN_COUNT + 1), np.int32),
}


def flatten_prior(prior: EntropyModel) -> Ints:
    """Return the tables of `prior` as the single flat array that is stored."""
    return np.concatenate([table.ravel() for table in prior], dtype=np.int32)


def unflatten_prior(weights: Ints) -> EntropyModel:
    """Return the model that `flatten_prior` stored as `weights`.

    Raises ValueError if its size or distributions are invalid, since the compiled coder does not
    check bounds.
    """
    ends = np.cumsum([np.prod(shape) for shape, _ in WEIGHT_LAYOUT.values()])
    tables = zip(np.split(weights, ends[:-1]), WEIGHT_LAYOUT.values(), strict=True)
    prior = EntropyModel(*(table.astype(dtype).reshape(shape) for table, (shape, dtype) in tables))
    cumulative, total = prior.cumulative.astype(np.int64), 1 << PROBABILITY_BITS
    is_invalid = (np.diff(cumulative) <= 0).any(1) | (cumulative[:, [0, -1]] != (0, total)).any(1)
    if is_invalid.any():
        raise ValueError(
            f"distribution {is_invalid.argmax()} of the entropy model is invalid: expected "
            f"cumulative frequencies that increase strictly from 0 to {total}"
        )
    return prior
