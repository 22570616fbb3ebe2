"""The texture fill: coarse-to-fine patch synthesis with PatchMatch.

At each level, two steps alternate. Every patch that overlaps the hole finds its most similar source
patch. Then the sources, each shifted to its patch's mean colour, vote on the hole's pixels. Visible
pixels weigh far more than estimated ones, so structure propagates inwards from the boundary.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from cliste_cli.atoms.dictionary import Floats, Ints
from cliste_cli.atoms.patch_match import (
    COST_FLOOR,
    PATCH_SIZE,
    NearestNeighbourField,
    accumulate_votes,
    search_nearest_neighbours,
)
from cliste_cli.atoms.patch_pyramid import (
    COLOUR_MATRIX,
    TEXTURE_CHANNELS,
    PatchLevel,
    build_patch_pyramid,
    compute_gradients,
    compute_texture_features,
)
from cliste_cli.atoms.pyramid import PyramidLevel, interpolate_push_pull
from cliste_cli.picture import Mask

COARSEST_ITERATION_COUNT = 8
ITERATION_COUNT = 6  # at each intermediate level
FINEST_ITERATION_COUNT = 5
INITIAL_SAMPLE_COUNT = 60  # random sources that each patch tries while the hole is empty
COARSEST_SAMPLE_COUNT = 3  # random sources per patch and iteration at the coarsest level
SAMPLE_COUNT = 1  # random sources per patch and iteration at the other levels
COARSEST_SEARCH_RADIUS = 16  # pixels; initial radius of the random search around the best source
SECOND_SEARCH_RADIUS = 32  # pixels, at the second coarsest level
SEARCH_RADIUS = 8  # pixels, at the finer levels
PASTE_WEIGHT = 0.5  # fraction of a patch's confidence that the pixels it initialises receive
GUIDE_COST_FACTOR = 0.2  # factor on the cost of the aligned patch of a confident source region
MAX_SHARPENING_GAIN = 2.0  # limit on the gain that restores the grain that voting averages away
_GAUSSIAN_WINDOW = np.exp(
    -(((np.arange(PATCH_SIZE) - PATCH_SIZE // 2) / (0.4 * PATCH_SIZE)) ** 2) / 2, dtype=np.float32
)
_VOTE_WINDOW = np.outer(_GAUSSIAN_WINDOW, _GAUSSIAN_WINDOW)


@dataclass(frozen=True)
class SynthesisedTexture:
    """The pixels of a filled hole, and the sources of the patches that are centred in it."""

    colours: Floats  # (hole pixel, channel) in row-major order, not clipped to 0..255
    patch_centres: Ints  # (patch, 2) y and x
    offsets: Ints  # (patch, 3) layer, dy and dx of each patch's source

    def iter_dominant_offsets(self, block_size: int) -> Iterator[tuple[Ints, Ints]]:
        """Yield the corner (y, x) and most common offset of each square of `block_size` pixels."""
        rows = np.column_stack([self.patch_centres // block_size * block_size, self.offsets])
        unique_rows, counts = np.unique(rows, axis=0, return_counts=True)
        unique_rows = unique_rows[np.argsort(-counts, kind="stable")]
        _, first_indices = np.unique(unique_rows[:, :2], axis=0, return_index=True)
        return ((row[:2], row[2:]) for row in unique_rows[first_indices])


def synthesise_texture(
    stack: Floats, visible_mask: Mask, hole: Mask, is_guided: bool, rng: np.random.Generator
) -> SynthesisedTexture | None:
    """Return a texture for `hole` in layer 0 of `stack`, or None if it has no visible patch.

    Args:
        stack: (layer, height, width, channel), which is 0 outside `visible_mask`.
        visible_mask: (layer, height, width).
        hole: (height, width).
        is_guided: Whether layer 1 shows the same scene, and so is the initial estimate.
    """
    if not (
        stack.shape[:3] == visible_mask.shape
        and visible_mask.shape[1:] == hole.shape
        and stack.shape[3] >= 3
    ):
        raise ValueError(
            "expected stack (layer, height, width, 3 or more), visible_mask (layer, height, width) "
            f"and hole (height, width), got {stack.shape}, {visible_mask.shape} and {hole.shape}"
        )
    if not (levels := build_patch_pyramid(stack, visible_mask, hole)):
        return None
    if is_guided:
        levels = [
            replace(level, problem=level.problem._replace(guide_cost_factor=GUIDE_COST_FACTOR))
            for level in levels
        ]
    level = levels.pop()
    field = _initialise_field(level, is_guided, rng)
    _optimise_field(
        level, field, COARSEST_ITERATION_COUNT, COARSEST_SAMPLE_COUNT, COARSEST_SEARCH_RADIUS, rng
    )
    radius = SECOND_SEARCH_RADIUS
    while levels:
        coarse_level, level = level, levels.pop()
        field = _upsample_field(coarse_level, field, level, rng)
        iteration_count = ITERATION_COUNT if levels else FINEST_ITERATION_COUNT
        _optimise_field(level, field, iteration_count, SAMPLE_COUNT, radius, rng)
        radius = SEARCH_RADIUS
    centres = level.problem.positions + PATCH_SIZE // 2
    is_in_hole = hole[centres[:, 0], centres[:, 1]]
    return SynthesisedTexture(
        _render_hole(stack, level, field), centres[is_in_hole], field.offsets[is_in_hole]
    )


def _sample_random_offsets(level: PatchLevel, positions: Ints, rng: np.random.Generator) -> Ints:
    """Return the offset (layer, dy, dx) of a random valid source for each of `positions`."""
    offsets: Ints = rng.choice(level.problem.source_positions, len(positions))
    offsets[:, 1:] -= positions
    return offsets


def _initialise_field(
    level: PatchLevel, is_guided: bool, rng: np.random.Generator
) -> NearestNeighbourField:
    """Write a first estimate into the hole of the coarsest `level`, and return its first field."""
    problem, patch_count = level.problem, len(level.patch_confidence)
    offsets = _sample_random_offsets(level, problem.positions, rng)
    field = NearestNeighbourField(
        offsets, np.zeros(patch_count, np.float32), np.zeros((patch_count, 3), np.float32)
    )
    if is_guided:
        target, guide = level.features[:2]
        overlap_mask = level.visible_mask[0] & level.visible_mask[1]
        mismatch = interpolate_push_pull(
            PyramidLevel(target - guide, overlap_mask.astype(np.float32))
        )
        target[problem.hole] = (guide + mismatch)[problem.hole]
        return field
    level.features[0] = interpolate_push_pull(
        PyramidLevel(level.features[0], level.visible_mask[0].astype(np.float32))
    )
    # Patches are visited from the boundary inwards, in a randomly perturbed order.
    order = np.argsort(-level.patch_confidence * np.exp(rng.normal(0, 0.3, patch_count)))
    confidence = np.maximum(level.visible_mask[0], np.float32(1e-4))
    search_nearest_neighbours(
        problem,
        field,
        confidence,
        order,
        INITIAL_SAMPLE_COUNT,
        COARSEST_SEARCH_RADIUS,
        PASTE_WEIGHT,
        rng,
    )
    _update_estimate(level, field)
    return field


def _optimise_field(
    level: PatchLevel,
    field: NearestNeighbourField,
    iteration_count: int,
    random_sample_count: int,
    radius: int,
    rng: np.random.Generator,
) -> None:
    """Alternate search and voting in place, reversing the scan order after each iteration."""
    order = np.arange(len(field.costs))
    for _ in range(iteration_count):
        search_nearest_neighbours(
            level.problem, field, level.confidence, order, random_sample_count, radius, 0.0, rng
        )
        _update_estimate(level, field)
        order = order[::-1].copy()


def _upsample_field(
    coarse_level: PatchLevel,
    field: NearestNeighbourField,
    level: PatchLevel,
    rng: np.random.Generator,
) -> NearestNeighbourField:
    """Return the field of `level` that `field` of `coarse_level` implies, and vote with it.

    Each patch doubles the offset of the coarse patch with the same centre. If that gives no valid
    source, it gets a random one, which does not vote yet.
    """
    problem, corner = level.problem, (coarse_level.box.top, coarse_level.box.left)
    parent_positions = (problem.positions + PATCH_SIZE // 2) // 2 - PATCH_SIZE // 2 - corner
    rows, columns = parent_positions.clip(0, np.subtract(coarse_level.box.shape, PATCH_SIZE)).T
    parents = coarse_level.patch_indices[rows, columns]
    offsets, costs = field.offsets[parents], field.costs[parents]
    colour_shifts = field.colour_shifts[parents]
    max_position = np.subtract(problem.hole.shape, PATCH_SIZE)
    sources = (problem.positions + 2 * offsets[:, 1:]).clip(0, max_position)
    offsets[:, 1:] = sources - problem.positions
    penalties = problem.penalties[offsets[:, 0], sources[:, 0], sources[:, 1]]
    is_invalid = (parents < 0) | (penalties == 0)
    offsets[is_invalid] = _sample_random_offsets(level, problem.positions[is_invalid], rng)
    costs[is_invalid] = np.inf
    # The coarse estimate remains where no source votes, and sources that overlap the hole read it.
    height, width = problem.hole.shape
    upsampled = cv2.resize(coarse_level.features[0], None, fx=2, fy=2)[:height, :width]
    np.copyto(level.features[0], upsampled, where=problem.hole[..., None])
    field = NearestNeighbourField(offsets, costs, colour_shifts)
    _update_estimate(level, field)
    return field


def _average_votes(
    stack: Floats, level: PatchLevel, field: NearestNeighbourField
) -> tuple[Floats, Floats]:
    """Return the weighted mean of the sources' votes in `level.box`, and each pixel's weight."""
    patch_weights: Floats = np.asarray(
        level.patch_confidence / np.sqrt(field.costs + np.float32(COST_FLOOR))
    )
    sums = np.zeros((*level.box.shape, stack.shape[3] + 1), np.float32)
    accumulate_votes(
        stack,
        level.problem.positions,
        field,
        patch_weights,
        _VOTE_WINDOW,
        sums,
        (level.box.top, level.box.left),
    )
    sums[..., :-1] /= np.maximum(sums[..., -1:], 1e-30)
    return sums[..., :-1], sums[..., -1]


def _update_estimate(level: PatchLevel, field: NearestNeighbourField) -> None:
    """Set the features in the hole of `level` to the mean votes of `field`."""
    votes, weights = _average_votes(level.problem.features, level, field)
    voted_mask = level.problem.hole[level.box.slices] & (weights > 0)
    np.copyto(level.features[0][level.box.slices], votes, where=voted_mask[..., None])


def _render_hole(stack: Floats, level: PatchLevel, field: NearestNeighbourField) -> Floats:
    """Return the hole's colours (pixel, channel): the votes, blended at the seam and sharpened."""
    slices = level.box.slices
    hole, visible_mask = level.problem.hole[slices], level.visible_mask[0][slices]
    rgb_shifts = (field.colour_shifts @ np.linalg.inv(COLOUR_MATRIX).T).astype(np.float32)
    colours, weights = _average_votes(stack, level, field._replace(colour_shifts=rgb_shifts))
    dilated_hole = cv2.dilate(hole.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    boundary_mask = visible_mask & dilated_hole & (weights > 0)
    if boundary_mask.any():
        colours += interpolate_push_pull(
            PyramidLevel(stack[0][slices] - colours, boundary_mask.astype(np.float32))
        )
    colours[visible_mask] = stack[0][slices][visible_mask]
    # The voted texture features measure the sources' grain before averaging reduced it.
    rendered_features = compute_texture_features(
        compute_gradients(colours[..., :3] @ COLOUR_MATRIX[0], hole | visible_mask)
    )
    source_grain, rendered_grain = (
        cv2.GaussianBlur(features.sum(2) * hole, (0, 0), 2) + 0.1
        for features in (level.features[0][slices][..., TEXTURE_CHANNELS], rendered_features)
    )
    extra_gain = np.clip(source_grain / rendered_grain, 1, MAX_SHARPENING_GAIN) - 1
    valid_weights = (hole | visible_mask).astype(np.float32)[..., None]
    blurred = cv2.GaussianBlur(
        np.dstack([colours[..., :3] * valid_weights, valid_weights]), (0, 0), 1
    )
    high_pass = colours[..., :3] - blurred[..., :3] / np.maximum(blurred[..., 3:], 1e-6)
    colours[..., :3] += extra_gain[..., None] * high_pass
    return colours[hole]
