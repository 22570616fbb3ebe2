"""The compiled kernels of PatchMatch: nearest-neighbour search and voting.

A stack is an array (layer, y, x, channel). Layer 0 is the picture, and the other layers are source
regions aligned with it. A patch's position is its top left corner, and its source is given by an
offset (layer, dy, dx). The guide is layer 1, when it is assumed to show the same scene.
"""

from typing import NamedTuple

import numpy as np

from cliste_cli.atoms.dictionary import Floats, Ints
from cliste_cli.compilation import jit_fastmath, jit_helper
from cliste_cli.picture import Mask

PATCH_SIZE = 5  # pixels along a side
FEATURE_COUNT = 6  # three for colour, two for texture, and one for alpha or CMYK black
LANE_COUNT = 32  # floats in a patch row, padded for SIMD; features have a spare column for this
COLOUR_SHIFT_DISCOUNT = 0.9  # fraction of the cost of a mean colour difference that is ignored
COST_FLOOR = 3.0  # added to each cost, so that much smaller costs count as about equal
LOCAL_SAMPLING_RADIUS = 16  # pixels; half of the random sources are drawn this close to the patch


class PatchMatchProblem(NamedTuple):
    """The patches that overlap a hole at one scale, and their possible sources."""

    features: Floats  # (layer, height, width + 1, FEATURE_COUNT); the hole has the current estimate
    penalties: Floats  # (layer, height, width) factor on each source's cost; 0 if it is invalid
    source_positions: Ints  # (n, 3) layer, y and x of valid sources, for random sampling
    hole: Mask  # (height, width)
    positions: Ints  # (patch, 2) y and x
    neighbour_indices: Ints  # (patch, 4) indices of the adjacent patches, or −1
    distance_penalties: tuple[float, float]  # relative cost per pixel of dy and of dx
    guide_cost_factor: float  # factor on the cost of the offset (1, 0, 0); 1 if there is no guide


class NearestNeighbourField(NamedTuple):
    """The current source of each patch."""

    offsets: Ints  # (patch, 3) layer, dy and dx
    costs: Floats  # (patch,) weighted mean squared distance, less the discount, before penalties
    colour_shifts: Floats  # (patch, 3) added to the source's first three channels


@jit_fastmath
def _compute_patch_distance(
    flat_features: Floats,
    start: int,
    row_stride: int,
    target: Floats,
    weights: Floats,
    difference_sums: Floats,
) -> float:
    """Return the weighted sum of squared differences between `target` and the patch at `start`.

    `difference_sums` receives each lane's weighted sum of signed differences.
    """
    total = np.float32(0)
    for lane in range(LANE_COUNT):
        difference_sums[lane] = 0
    for row in range(PATCH_SIZE):
        row_start = np.uint64(start + row * row_stride)  # unsigned: no negative-index check
        for lane in range(LANE_COUNT):
            difference = target[row, lane] - flat_features[row_start + np.uint64(lane)]
            difference_sums[lane] += weights[row, lane] * difference
            total += weights[row, lane] * difference * difference
    return total  # type: ignore[return-value]


@jit_fastmath
def search_nearest_neighbours(
    problem: PatchMatchProblem,
    field: NearestNeighbourField,
    confidence: Floats,
    order: Ints,
    random_sample_count: int,
    radius: int,
    paste_weight: float,
    rng: np.random.Generator,
) -> None:
    """Run one PatchMatch iteration on `problem`, updating `field` in place.

    Each patch tries its current offset, those of its four neighbours, zero offset in each aligned
    layer, random sources, and a random search of halving radius around the best so far.

    Args:
        confidence: (height, width) weight of each pixel in the patch distance.
        order: The patch indices, in the order to visit them.
        random_sample_count: The number of random sources that each patch tries.
        radius: The initial radius of the random search, in pixels. It must be positive.
        paste_weight: If not 0, each patch's source is at once blended into the hole, whose
            `confidence` rises to this fraction of the patch's mean. So an empty hole is filled
            from its boundary inwards.
    """
    features, penalties, sources, hole, positions, neighbours, _, guide_cost_factor = problem
    dy_penalty, dx_penalty = problem.distance_penalties
    offsets, costs, colour_shifts = field
    (layer_count, height, width), flat_features = penalties.shape, features.ravel()
    row_stride = (width + 1) * FEATURE_COUNT
    target = np.zeros((PATCH_SIZE, LANE_COUNT), np.float32)
    weights = np.zeros((PATCH_SIZE, LANE_COUNT), np.float32)
    difference_sums = np.zeros(LANE_COUNT, np.float32)
    for patch in order:
        y, x, total_weight = positions[patch, 0], positions[patch, 1], 1e-20
        for row in range(PATCH_SIZE):
            for column in range(PATCH_SIZE):
                weight = confidence[y + row, x + column]
                total_weight += weight
                for channel in range(FEATURE_COUNT):
                    lane = column * FEATURE_COUNT + channel
                    target[row, lane] = features[0, y + row, x + column, channel]
                    weights[row, lane] = weight
        best_cost, search_radius, trial = 1e30, radius, -1
        best_offset = offsets[patch, 0], offsets[patch, 1], offsets[patch, 2]
        while search_radius:
            trial += 1
            if trial < 5:  # the patch's own offset, then propagation from its neighbours
                other = neighbours[patch, trial - 1] if trial else patch
                if other < 0:
                    continue
                layer, dy, dx = offsets[other, 0], offsets[other, 1], offsets[other, 2]
            elif trial < 4 + layer_count:  # the same position in each aligned layer
                layer, dy, dx = trial - 4, 0, 0
            elif trial < 4 + layer_count + random_sample_count:
                if rng.random() < 0.5:
                    index = int(rng.random() * len(sources))
                    layer, dy, dx = sources[index, 0], sources[index, 1] - y, sources[index, 2] - x
                else:
                    layer = 0
                    dy = _sample_offset(rng, LOCAL_SAMPLING_RADIUS)
                    dx = _sample_offset(rng, LOCAL_SAMPLING_RADIUS)
            else:
                layer = best_offset[0]
                dy = best_offset[1] + _sample_offset(rng, search_radius)
                dx = best_offset[2] + _sample_offset(rng, search_radius)
                search_radius //= 2
            if not (0 <= y + dy < height and 0 <= x + dx < width):
                continue
            penalty = penalties[layer, y + dy, x + dx]
            is_self_match = layer == 0 and abs(dy) < 2 and abs(dx) < 2
            if penalty == 0 or is_self_match or (trial and (layer, dy, dx) == best_offset):
                continue
            start = (layer * height + y + dy) * row_stride + (x + dx) * FEATURE_COUNT
            distance = _compute_patch_distance(
                flat_features, start, row_stride, target, weights, difference_sums
            )
            cost = distance / total_weight
            sum_0 = sum_1 = sum_2 = 0.0  # weighted differences in the three colour channels
            for lane in range(0, PATCH_SIZE * FEATURE_COUNT, FEATURE_COUNT):
                sum_0 = sum_0 + difference_sums[lane]
                sum_1 = sum_1 + difference_sums[lane + 1]
                sum_2 = sum_2 + difference_sums[lane + 2]
            discount = COLOUR_SHIFT_DISCOUNT * (sum_0**2 + sum_1**2 + sum_2**2) / total_weight**2
            cost = max(cost - discount, 0.0)
            distance_factor = 1 + np.sqrt((dy_penalty * dy) ** 2 + (dx_penalty * dx) ** 2)
            penalised_cost = (cost + COST_FLOOR) * penalty * distance_factor
            penalised_cost *= guide_cost_factor if layer == 1 and dy == 0 and dx == 0 else 1
            if penalised_cost < best_cost:
                best_cost, best_offset, costs[patch] = penalised_cost, (layer, dy, dx), cost
                colour_shifts[patch, 0] = sum_0 / total_weight
                colour_shifts[patch, 1] = sum_1 / total_weight
                colour_shifts[patch, 2] = sum_2 / total_weight
        layer, dy, dx = offsets[patch, 0], offsets[patch, 1], offsets[patch, 2] = best_offset
        paste_confidence = paste_weight * total_weight / PATCH_SIZE**2
        for row in range(y, y + PATCH_SIZE if paste_weight else y):
            for column in range(x, x + PATCH_SIZE):
                if hole[row, column]:
                    opacity = paste_confidence / (paste_confidence + confidence[row, column])
                    confidence[row, column] = max(paste_confidence, confidence[row, column])
                    for channel in range(FEATURE_COUNT):
                        value = features[layer, row + dy, column + dx, channel]
                        value += colour_shifts[patch, channel] if channel < 3 else 0
                        estimate = features[0, row, column, channel]
                        features[0, row, column, channel] = estimate + opacity * (value - estimate)


@jit_helper
def _sample_offset(rng: np.random.Generator, radius: int) -> int:
    """Return a uniform random integer in −`radius`..`radius`."""
    return int(rng.random() * (2 * radius + 1)) - radius


@jit_fastmath
def accumulate_votes(
    stack: Floats,
    positions: Ints,
    field: NearestNeighbourField,
    patch_weights: Floats,
    window: Floats,
    sums: Floats,
    corner: tuple[int, int],
) -> None:
    """Add the colour-shifted source in `stack` that `field` gives each patch to `sums`.

    Args:
        positions: (patch, 2) y and x of each patch.
        patch_weights: (patch,) weight of each patch's vote.
        window: (PATCH_SIZE, PATCH_SIZE) weight of each pixel within a patch.
        sums: (height, width, channel + 1), spanning all patches. The last channel sums the weights.
        corner: The y and x of `sums[0, 0]` in `stack`.
    """
    channel_count, (top, left) = stack.shape[3], corner
    colour_shift = np.zeros(channel_count, np.float32)
    for patch in range(len(positions)):
        y, x = positions[patch, 0], positions[patch, 1]
        layer, dy, dx = field.offsets[patch, 0], field.offsets[patch, 1], field.offsets[patch, 2]
        for channel in range(3):
            colour_shift[channel] = field.colour_shifts[patch, channel]
        for row in range(PATCH_SIZE):
            target_y, source_y = np.uint64(y + row - top), np.uint64(y + row + dy)
            for column in range(PATCH_SIZE):
                target_x, source_x = np.uint64(x + column - left), np.uint64(x + column + dx)
                weight = patch_weights[patch] * window[row, column]
                sums[target_y, target_x, channel_count] += weight
                for channel in range(channel_count):
                    value = stack[layer, source_y, source_x, channel] + colour_shift[channel]
                    sums[target_y, target_x, channel] += weight * value
