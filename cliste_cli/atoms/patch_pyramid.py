"""Construction of the PatchMatch problem at each level of an image pyramid.

Patches are compared by colour and by texture features: the local mean absolute gradient at full
resolution. Layer 0 is the picture to fill, and any other layers are sources aligned with it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np

from cliste_cli.atoms.dictionary import Floats, Ints
from cliste_cli.atoms.patch_match import FEATURE_COUNT, PATCH_SIZE, PatchMatchProblem
from cliste_cli.atoms.pyramid import (
    PyramidLevel,
    Rect,
    compute_bounding_box,
    compute_distance_transform,
    downsample_by_two,
    interpolate_push_pull,
)
from cliste_cli.picture import Mask

# These constants were tuned on holes of 100 and 300 pixels in training photographs.
# COLOUR_MATRIX maps RGB to brightness and two opponent colours.
COLOUR_MATRIX = np.array([[0.52, 0.68, 0.42], [1.47, 0, -1.47], [-0.84, 1.68, -0.84]], np.float32)
TEXTURE_WEIGHT = 2.0  # weight of the texture features, relative to colour
TEXTURE_SIGMA = 1.5  # full-resolution pixels over which gradients are averaged
MAX_COARSEST_DEPTH = 6  # pixels; downsampling stops once the hole is this shallow
MIN_VISIBLE_FRACTION = 0.6  # visibility from which a downsampled pixel counts as visible
MAX_HIDDEN_FRACTION = 0.4  # exclusive limit for a source patch at a downsampled level
HIDDEN_PENALTY = 3.0  # relative cost per unit of that fraction
MIN_SOURCE_FRACTION = 0.1  # a downsampled level needs valid sources at this fraction of its pixels
DISTANCE_PENALTIES = 0.6, 0.3  # relative cost of a dy, and of a dx, equal to the hole's depth
BOUNDARY_CONFIDENCE = 0.05  # of a hidden pixel, extrapolated to depth 0; a visible pixel has 1
CORE_CONFIDENCE = 0.008  # of the deepest hidden pixel
# The tolerance on a patch's mean of a mask: below 1 / PATCH_SIZE², and above rounding error.
MEAN_TOLERANCE = 0.01
# Feature channels. The extra one is alpha, or CMYK's black.
COLOUR_CHANNELS, TEXTURE_CHANNELS, EXTRA_CHANNEL = slice(0, 3), slice(3, 5), 5


@dataclass(frozen=True)
class PatchLevel:
    """One pyramid level's PatchMatch problem, with its pixel and patch weights."""

    problem: PatchMatchProblem
    visible_mask: Mask  # (layer, height, width)
    box: Rect  # bounding box of all patches
    patch_indices: Ints  # shaped like `box`: index of the patch at each position, or −1
    confidence: Floats  # (height, width) weight of each pixel
    patch_confidence: Floats  # (patch,) mean confidence of each patch's pixels

    @property
    def features(self) -> Floats:
        """A view of the problem's features without their SIMD padding column."""
        return self.problem.features[:, :, :-1]


def build_patch_pyramid(stack: Floats, visible_mask: Mask, hole: Mask) -> list[PatchLevel]:
    """Return the levels for filling `hole`, finest first; none if layer 0 has no visible patch.

    `stack` (layer, height, width, channel) is in 0..255, and must be 0 outside `visible_mask`
    (layer, height, width).
    """
    levels: list[PatchLevel] = []
    depths = compute_distance_transform(~hole | visible_mask[0])
    depth, hole_fraction = min(float(depths.max()), max(hole.shape)), hole.astype(np.float32)
    pyramid = zip(*map(_iter_feature_pyramid, stack, visible_mask, strict=True), strict=True)
    for level_index, layers in enumerate(pyramid):
        features, visibility = (np.stack(arrays) for arrays in zip(*layers, strict=True))
        level_mask = visibility >= MIN_VISIBLE_FRACTION
        max_hidden_fraction = MAX_HIDDEN_FRACTION if level_index else 0
        penalties = np.stack(
            [_compute_source_penalties(mask, max_hidden_fraction) for mask in level_mask]
        )
        level_hole = (hole_fraction > 0) & ~level_mask[0]
        min_source_count = MIN_SOURCE_FRACTION * level_hole.size if level_index else 0
        if not level_hole.any() or np.count_nonzero(penalties[0]) <= min_source_count:
            break
        levels.append(
            _build_level(features, level_mask, penalties, level_hole, depth / 2**level_index)
        )
        if depth / 2**level_index <= MAX_COARSEST_DEPTH:
            break
        hole_fraction = downsample_by_two(hole_fraction)
    return levels


def compute_gradients(brightness: Floats, visible_mask: Mask) -> Floats:
    """Return the absolute finite differences of `brightness`, as (height, width, 4).

    Channels 0 and 1 are the vertical and horizontal differences. Channels 2 and 3 are 1 where both
    pixels of the difference are in `visible_mask`; elsewhere they and the difference are 0.
    """
    gradients = np.zeros((*visible_mask.shape, 4), np.float32)
    gradients[1:, :, 2] = visible_mask[1:] & visible_mask[:-1]
    gradients[:, 1:, 3] = visible_mask[:, 1:] & visible_mask[:, :-1]
    gradients[1:, :, 0] = np.abs(brightness[1:] - brightness[:-1]) * gradients[1:, :, 2]
    gradients[:, 1:, 1] = np.abs(brightness[:, 1:] - brightness[:, :-1]) * gradients[:, 1:, 3]
    return gradients


def compute_texture_features(absolute_gradients: Floats, level_index: int = 0) -> Floats:
    """Return the vertical and horizontal texture around each pixel, as (height, width, 2).

    `absolute_gradients` is the result of `compute_gradients`, halved in size `level_index` times.
    """
    blurred = cv2.GaussianBlur(absolute_gradients, (0, 0), max(TEXTURE_SIGMA / 2**level_index, 0.4))
    return np.asarray(
        TEXTURE_WEIGHT * blurred[..., :2] / np.maximum(blurred[..., 2:], 1e-6), np.float32
    )


def _iter_feature_pyramid(layer: Floats, visible_mask: Mask) -> Iterator[tuple[Floats, Floats]]:
    """Yield one layer's features, with their padding column, and visibility at each level."""
    channel_matrix = np.zeros((4, layer.shape[2]), np.float32)
    channel_matrix[:3, :3], channel_matrix[3, 3:] = COLOUR_MATRIX, 1
    premultiplied = np.asarray(cv2.transform(layer, channel_matrix), np.float32)
    visibility = visible_mask.astype(np.float32)
    gradients = compute_gradients(premultiplied[..., 0], visible_mask)
    for level_index in count():
        features = np.zeros((len(visibility), visibility.shape[1] + 1, FEATURE_COUNT), np.float32)
        means = (
            premultiplied / np.maximum(visibility, 1e-6)[..., None]
            if level_index
            else premultiplied
        )
        features[:, :-1, COLOUR_CHANNELS] = means[..., :3]
        features[:, :-1, EXTRA_CHANNEL] = means[..., 3]
        features[:, :-1, TEXTURE_CHANNELS] = compute_texture_features(gradients, level_index)
        if level_index:  # source patches may overlap hidden pixels, so those need values
            level = PyramidLevel(
                features[:, :-1], (visibility >= MIN_VISIBLE_FRACTION).astype(np.float32)
            )
            features[:, :-1] = interpolate_push_pull(level)
        yield features, visibility
        premultiplied = downsample_by_two(premultiplied)
        visibility = downsample_by_two(visibility)
        gradients = downsample_by_two(gradients)


def _compute_patch_means(values: Floats) -> Floats:
    """Return the mean of `values` over the patch whose top left corner is at each pixel."""
    return np.asarray(cv2.blur(values, (PATCH_SIZE, PATCH_SIZE), anchor=(0, 0)), np.float32)


def _compute_source_penalties(visible_mask: Mask, max_hidden_fraction: float) -> Floats:
    """Return each source patch's cost factor: 0 if it is too hidden or crosses the edge."""
    hidden_fraction = _compute_patch_means((~visible_mask).astype(np.float32))
    limit = max(max_hidden_fraction - MEAN_TOLERANCE, MEAN_TOLERANCE)
    penalties: Floats = (1 + HIDDEN_PENALTY * hidden_fraction) * (hidden_fraction < limit)
    penalties[1 - PATCH_SIZE :] = penalties[:, 1 - PATCH_SIZE :] = 0
    return penalties


def _build_level(
    features: Floats, visible_mask: Mask, penalties: Floats, hole: Mask, depth: float
) -> PatchLevel:
    """Return the level of the patches that overlap `hole`, which is `depth` pixels deep."""
    corner_mask = _compute_patch_means(hole.astype(np.float32)) > MEAN_TOLERANCE
    corner_mask[1 - PATCH_SIZE :] = corner_mask[:, 1 - PATCH_SIZE :] = False
    corners = compute_bounding_box(corner_mask)
    box = Rect(
        corners.top, corners.left, corners.bottom + PATCH_SIZE - 1, corners.right + PATCH_SIZE - 1
    )
    rows, columns = np.nonzero(corner_mask[box.slices])
    padded_indices = np.full(np.add(box.shape, 2), -1)
    padded_indices[rows + 1, columns + 1] = np.arange(len(rows))
    neighbours = [
        padded_indices[rows + dy, columns + dx] for dy, dx in ((0, 1), (1, 0), (2, 1), (1, 2))
    ]
    positions = np.column_stack([rows + box.top, columns + box.left])
    confidence = visible_mask[0].astype(np.float32)
    depth_ratios = np.minimum(compute_distance_transform(visible_mask[0])[hole] / depth, 1)
    confidence[hole] = BOUNDARY_CONFIDENCE * (CORE_CONFIDENCE / BOUNDARY_CONFIDENCE) ** depth_ratios
    # Random sampling needs only every second position, unless none of those is valid.
    sources = np.ascontiguousarray(np.argwhere(penalties[:, ::2, ::2]) * (1, 2, 2))
    sources = sources if len(sources) else np.ascontiguousarray(np.argwhere(penalties))
    problem = PatchMatchProblem(
        features,
        penalties,
        sources,
        hole,
        positions,
        neighbour_indices=np.column_stack(neighbours),
        distance_penalties=(DISTANCE_PENALTIES[0] / depth, DISTANCE_PENALTIES[1] / depth),
        guide_cost_factor=1.0,
    )
    patch_confidence = _compute_patch_means(confidence[box.slices])[rows, columns]
    return PatchLevel(
        problem, visible_mask, box, padded_indices[1:-1, 1:-1], confidence, patch_confidence
    )
