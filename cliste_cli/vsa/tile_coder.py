"""The coder between one tile of cells and 16-bit words: prediction, rounding and range coding.

Every value's distribution depends on the values before it, so the range coder runs inside the
entropy model's loop. Encoding and decoding share that loop, and decoding uses only integers.
Its shifts rescale fixed-point products, and are part of the format that cliste-stores(5) specifies.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit, jit_helper
from cliste_cli.vsa.prior import (
    CHANNEL_COUNT,
    COLOUR_CHANNEL_COUNT,
    CONTEXT_SIZE,
    CORNER_CHANNEL_COUNT,
    DISTRIBUTION_COUNT,
    EXTRA_BITS,
    FRACTION_BITS,
    GATE_COUNT,
    GROUP_BOUNDARIES,
    HIDDEN_SIZE,
    LOG_MAGNITUDE_TABLE,
    NEIGHBOUR_CLASS_COUNT,
    PROBABILITY_BITS,
    SIDE_FEATURE_COUNT,
    TOKEN_BY_MAGNITUDE,
    TOKEN_COUNT,
    TOKEN_MIN_MAGNITUDES,
    EntropyModel,
    Ints,
    Shorts,
)

type Words = NDArray[np.uint16]
type Floats = NDArray[np.float32]

# The squared error, in steps², that rounding accepts to save one bit, by channel group. An error in
# an early group also degrades the neighbours' predictions. Tuned on the training pictures.
RATE_WEIGHTS = 0.03, 0.06, 0.08, 0.1, 0.1, 0.1, 0.11, 0.11
WORD_BITS = 16
STATE_WORD_COUNT = 3  # words in the range coder's state
FULL_RANGE = 1 << WORD_BITS * STATE_WORD_COUNT
MIN_RANGE = FULL_RANGE >> WORD_BITS  # a narrower range is renormalised by one word
MAX_VALUE = (1 << 15) - 1  # values are clamped to ± this, to fit in int16
# numba omits its negative-index check for unsigned indices.
UNSIGNED_GROUP_BOUNDARIES = np.array(GROUP_BOUNDARIES, np.uint64)
_HALF_STEP = np.float32(0.5)
_STEPS_PER_UNIT = np.float32(2**-FRACTION_BITS)  # converts a fixed-point value to steps


def encode_tile(
    prior: EntropyModel, targets: Floats, log_step_size: int
) -> tuple[Words, Shorts, Shorts]:
    """Code `targets` (rows, columns, 64), in steps, with `prior` at `log_step_size`.

    Rounding is optimised for rate and distortion together. Returns the words, the values that they
    decode to, in sixteenths of a step, and the residuals, in steps.
    """
    rate_costs = _compute_rate_costs(prior.cumulative.astype(np.int32).tobytes())
    words = np.empty(2 * targets.size + STATE_WORD_COUNT, np.uint16)
    values, residuals = np.empty((2, *targets.shape), np.int16)
    targets = np.ascontiguousarray(targets)
    word_count, _ = _run_coder(prior, log_step_size, targets, rate_costs, words, values, residuals)
    return words[:word_count].copy(), values, residuals


@lru_cache(1)
def _compute_rate_costs(cumulative: bytes) -> Floats:
    """Return each token's bits × `RATE_WEIGHTS`, as (group, flat index into `cumulative`).

    It is cached because it takes longer than coding a small tile.
    """
    frequencies = np.diff(
        np.frombuffer(cumulative, np.int32).reshape(DISTRIBUTION_COUNT, TOKEN_COUNT + 1)
    )
    bits = PROBABILITY_BITS - np.log2(frequencies) + EXTRA_BITS + (TOKEN_MIN_MAGNITUDES[:-1] > 0)
    return np.outer(RATE_WEIGHTS, np.pad(bits, ((0, 0), (0, 1)))).astype(np.float32)


def decode_tile(
    prior: EntropyModel,
    words: Words,
    row_count: int,
    column_count: int,
    log_step_size: int,
    is_complete: bool = True,
) -> Shorts | None:
    """Return the values (`row_count`, `column_count`, 64) in `words`, or None if those are invalid.

    Values are in sixteenths of a step. `prior` and `log_step_size` must be the encoder's. Unless
    `is_complete`, the rows are only the tile's first, so words may remain unread.
    """
    values, residuals = np.empty((2, row_count, column_count, CHANNEL_COUNT), np.int16)
    word_count, offset = _run_coder(
        prior, log_step_size, None, None, words.copy(), values, residuals
    )
    is_valid = (
        (word_count, offset) == (len(words), 0) if is_complete else 0 <= word_count <= len(words)
    )
    return values if is_valid else None


@jit_helper
def _get_log_magnitude(sixteenths: int) -> int:
    return int(LOG_MAGNITUDE_TABLE[min(abs(sixteenths), len(LOG_MAGNITUDE_TABLE) - 1)])


@jit_helper
def _gather_context(
    values: Shorts, y: int, x: int, colours: Ints, context: Shorts, side_features: Shorts
) -> None:
    """Fill `colours`, `context` and `side_features` from the four coded neighbours of (`y`, `x`).

    `colours` is the mean colour of the left and upper cells. `context[0]` is the left cell and
    `context[1]` the upper one, each followed by the two upper corners, all relative to `colours`.
    A cell outside the tile counts as flat, in a neighbour's colour.
    """
    has_upper_right = y > 0 and x + 1 < values.shape[1]
    for c in range(CHANNEL_COUNT):
        context[0, c] = values[y, x - 1, c] if x > 0 else 0
    for c in range(CHANNEL_COUNT):
        context[1, c] = values[y - 1, x, c] if y > 0 else 0
    for c in range(CORNER_CHANNEL_COUNT):
        context[0, CHANNEL_COUNT + c] = values[y - 1, x - 1, c] if y > 0 and x > 0 else 0
        context[0, CHANNEL_COUNT + CORNER_CHANNEL_COUNT + c] = (
            values[y - 1, x + 1, c] if has_upper_right else 0
        )
    for c in range(COLOUR_CHANNEL_COUNT):
        left = context[0, c] if x > 0 else context[1, c]
        upper = context[1, c] if y > 0 else left
        upper_left = context[0, CHANNEL_COUNT + c] if y > 0 and x > 0 else upper
        upper_right = (
            context[0, CHANNEL_COUNT + CORNER_CHANNEL_COUNT + c] if has_upper_right else upper
        )
        colours[c] = colour = (left + upper) >> 1
        context[0, c], context[1, c] = left - colour, upper - colour
        context[0, CHANNEL_COUNT + c] = upper_left - colour
        context[0, CHANNEL_COUNT + CORNER_CHANNEL_COUNT + c] = upper_right - colour
        if c == 0:
            side_features[0] = _get_log_magnitude(left - upper)
            side_features[1] = _get_log_magnitude(left - upper_left)
            side_features[2] = _get_log_magnitude(upper - upper_left)
            side_features[3] = _get_log_magnitude(upper - upper_right)
    for c in range(CHANNEL_COUNT, CONTEXT_SIZE):
        context[1, c] = context[0, c]
    side_features[4], side_features[5] = 4 * (y == 0), 4 * (x == 0)


@jit_helper
def _compute_dot(weights: Shorts, row: int, inputs: Shorts, length: int) -> int:
    """Return the int32 dot product of `inputs` with `row` of the flattened matrix `weights`."""
    total = np.int32(0)
    for i in range(length):
        total = np.int32(total + weights[np.uint64(row * length + i)] * inputs[i])
    return int(total)


@jit
def _run_coder(
    prior: EntropyModel,
    log_step_size: int,
    targets: Floats | None,
    rate_costs: Floats | None,
    words: Words,
    values: Shorts,
    residuals: Shorts,
) -> tuple[int, int]:
    """Encode `targets` into `words`, or decode `words` if `targets` is None.

    Both directions fill `values` and `residuals`. Returns the number of words written or read, or
    −1 if they are invalid, and the decoder's remaining offset, which is 0 at the end of a valid
    stream. The index c is a channel.
    """
    intra_cell_weights, activity_weights = prior.intra_cell_weights, prior.activity_weights
    side_feature_weights, hidden_bias = prior.side_feature_weights, prior.hidden_bias
    head_bias, mean_magnitude_weights = prior.head_bias, prior.mean_magnitude_weights
    neighbour_weights, head_weights = prior.neighbour_weights.ravel(), prior.head_weights.ravel()
    cumulative = prior.cumulative.ravel()
    row_count, column_count, _ = values.shape
    # What each cell's residuals add to the hidden units of each neighbour class: a ring buffer of
    # three rows, with two cells of padding at each end.
    activity = np.zeros((3, column_count + 4, NEIGHBOUR_CLASS_COUNT * HIDDEN_SIZE), np.int16)
    context = np.empty((2, CONTEXT_SIZE), np.int16)
    side_features = np.empty(SIDE_FEATURE_COUNT, np.int16)
    hidden, activations = np.empty(HIDDEN_SIZE, np.int16), np.empty(HIDDEN_SIZE, np.int16)
    colours = np.zeros(CHANNEL_COUNT, np.int32)
    intra_predictions = np.empty(CHANNEL_COUNT, np.int32)
    neighbour_predictions = np.empty(2 * CHANNEL_COUNT, np.int32)  # from the left, then from above
    means = np.empty(CHANNEL_COUNT, np.int32)
    cdf_offsets = np.empty(CHANNEL_COUNT, np.uint16)  # of each channel's row in `cumulative`
    side_features[SIDE_FEATURE_COUNT - 1] = log_step_size
    residuals[:] = 0

    # In the encoder, `low` is the start of the range. In the decoder, it is the stream's offset
    # from that start.
    low, width, word_index, is_decoding = 0, FULL_RANGE, 0, targets is None
    if is_decoding:
        for word_index in range(1, STATE_WORD_COUNT + 1):
            low = _shift_state(words, word_index - 1, low, True)

    for y in range(row_count):
        current, above, two_above = activity[y % 3], activity[(y + 2) % 3], activity[(y + 1) % 3]
        current[:] = 0
        for x in range(column_count):
            # Evaluate the terms that depend only on earlier cells.
            _gather_context(values, y, x, colours, context, side_features)
            for c in range(CHANNEL_COUNT):
                neighbour_predictions[c] = (
                    _compute_dot(neighbour_weights, c, context[0], CONTEXT_SIZE) >> 8
                )
            for c in range(CHANNEL_COUNT, 2 * CHANNEL_COUNT):
                neighbour_predictions[c] = (
                    _compute_dot(neighbour_weights, c, context[1], CONTEXT_SIZE) >> 8
                )
            for i in range(HIDDEN_SIZE):
                far = i + 4 * HIDDEN_SIZE  # unit i of the most distant neighbour class
                hidden[i] = (
                    current[x + 1, i + HIDDEN_SIZE]
                    + above[x + 2, i + 2 * HIDDEN_SIZE]
                    + (above[x + 1, i + 3 * HIDDEN_SIZE] + above[x + 3, i + 3 * HIDDEN_SIZE])
                    + (current[x, far] + above[x, far] + above[x + 4, far])
                    + (two_above[x + 1, far] + two_above[x + 2, far] + two_above[x + 3, far])
                )
            for feature_index in range(SIDE_FEATURE_COUNT):
                feature = side_features[feature_index]
                for i in range(HIDDEN_SIZE):
                    hidden[i] += feature * side_feature_weights[feature_index, i]
            intra_predictions[:] = 0

            for group in range(len(UNSIGNED_GROUP_BOUNDARIES) - 1):
                # Predict the mean and the distribution of each channel in the group.
                group_start = UNSIGNED_GROUP_BOUNDARIES[group]
                group_stop = UNSIGNED_GROUP_BOUNDARIES[group + 1]
                for i in range(HIDDEN_SIZE):
                    total: Any = np.int16(hidden[i] + current[x + 2, i] + hidden_bias[group, i])
                    activations[i] = max(total, 0)
                head = CHANNEL_COUNT + GATE_COUNT * group
                left_gate = (
                    _compute_dot(head_weights, head, activations, HIDDEN_SIZE) + head_bias[head]
                ) >> 11
                upper_gate = (
                    _compute_dot(head_weights, head + 1, activations, HIDDEN_SIZE)
                    + head_bias[head + 1]
                ) >> 11
                intra_gate = (
                    _compute_dot(head_weights, head + 2, activations, HIDDEN_SIZE)
                    + head_bias[head + 2]
                ) >> 11
                for c in range(group_start, group_stop):
                    mean = (
                        left_gate * neighbour_predictions[c]
                        + upper_gate * neighbour_predictions[np.uint64(CHANNEL_COUNT + c)]
                    )
                    mean = (mean + intra_gate * (intra_predictions[c] >> 4) + (1 << 11)) >> 12
                    log_scale = (
                        _compute_dot(head_weights, c, activations, HIDDEN_SIZE)
                        + head_bias[c]
                        + mean_magnitude_weights[c] * _get_log_magnitude(mean)
                    )
                    distribution = min(max(log_scale >> 17, 0), DISTRIBUTION_COUNT - 1)
                    cdf_offsets[c] = distribution * (TOKEN_COUNT + 1)
                    means[c] = min(max(mean + colours[c], -MAX_VALUE), MAX_VALUE)

                for c in range(group_start, group_stop):
                    # Code the token.
                    cdf_offset, unit = cdf_offsets[c], width >> PROBABILITY_BITS
                    token = suffix = 0
                    if targets is None:
                        while low >= unit * cumulative[np.uint64(cdf_offset + token + 1)]:
                            token += 1
                            if token == TOKEN_COUNT:
                                return -1, 0
                    elif rate_costs is not None:
                        error = targets[y, x, c] - np.float32(means[c]) * _STEPS_PER_UNIT
                        if abs(error) > _HALF_STEP:
                            magnitude = int(
                                min(abs(error) + _HALF_STEP, len(TOKEN_BY_MAGNITUDE) - 1)
                            )
                            # Round towards zero if the rate saved outweighs the added error.
                            nearest = cdf_offset + TOKEN_BY_MAGNITUDE[magnitude]
                            smaller = cdf_offset + TOKEN_BY_MAGNITUDE[magnitude - 1]
                            saving = rate_costs[group, nearest] - rate_costs[group, smaller]
                            magnitude -= saving > 2 * (abs(error) - magnitude) + 1
                            token = TOKEN_BY_MAGNITUDE[magnitude]
                            suffix = 2 * (magnitude - TOKEN_MIN_MAGNITUDES[token]) + (error < 0)
                    token_start = cumulative[np.uint64(cdf_offset + token)]
                    low += -unit * token_start if is_decoding else unit * token_start
                    width = unit * (cumulative[np.uint64(cdf_offset + token + 1)] - token_start)
                    if width < MIN_RANGE:
                        low = _shift_state(words, word_index, low, is_decoding)
                        width, word_index = width << WORD_BITS, word_index + 1
                    if token == 0:
                        values[y, x, c] = means[c]
                        continue

                    # Code the uniform suffix: the magnitude's extra bits, then the sign bit.
                    width >>= EXTRA_BITS[token] + 1
                    if targets is None:
                        suffix = low // width
                        if suffix >> EXTRA_BITS[token] + 1:
                            return -1, 0
                    low += -suffix * width if is_decoding else suffix * width
                    if width < MIN_RANGE:
                        low = _shift_state(words, word_index, low, is_decoding)
                        width, word_index = width << WORD_BITS, word_index + 1

                    # Reconstruct the value, and feed the residual back into the model.
                    magnitude = TOKEN_MIN_MAGNITUDES[token] + (suffix >> 1)
                    residuals[y, x, c] = residual = magnitude * (1 - 2 * (suffix & 1))
                    value = means[c] + (residual << FRACTION_BITS)
                    values[y, x, c] = min(max(value, -MAX_VALUE), MAX_VALUE)
                    feature = _get_log_magnitude(magnitude << FRACTION_BITS)
                    for i in range(NEIGHBOUR_CLASS_COUNT * HIDDEN_SIZE):
                        current[x + 2, i] += feature * activity_weights[c, i]
                    for i in range(CHANNEL_COUNT):
                        intra_predictions[i] += residual * intra_cell_weights[c, i]

    if targets is None:
        return word_index, low
    for flush_index in range(word_index, word_index + STATE_WORD_COUNT):
        low = _shift_state(words, flush_index, low, False)
    return word_index + STATE_WORD_COUNT, 0


@jit_helper
def _shift_state(words: Words, word_index: int, low: int, is_decoding: bool) -> int:
    """Return `low` shifted left by one word, reading or writing `words[word_index]`.

    The decoder shifts that word in. The encoder writes the top word of `low`, and propagates any
    carry into earlier words.
    """
    if is_decoding:
        return low << WORD_BITS | (int(words[word_index]) if word_index < len(words) else 0)
    word = low >> WORD_BITS * (STATE_WORD_COUNT - 1)
    words[word_index] = word
    while word >> WORD_BITS:
        word_index -= 1
        word = words[word_index] + 1
        words[word_index] = word
    return (low & MIN_RANGE - 1) << WORD_BITS
