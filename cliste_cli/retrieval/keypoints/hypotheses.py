"""Affine hypotheses from keypoints: a *seed* correspondence proposes each; inliers score it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cliste_cli.compilation import jit_fastmath, jit_helper
from cliste_cli.picture import Mask
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints import blobs
from cliste_cli.retrieval.keypoints.neighbours import find_nearest_neighbours
from cliste_cli.retrieval.paging import Float64Array, Int64Array
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE

# A row for each pair of keypoints. (x, y) is in the stored picture and (u, v) in the cue.
# The last four columns are the 2×2 linear map from stored pixels to the cue's, row by row.
type Correspondences = Float64Array
COLUMN_PICTURE_ID, COLUMN_WEIGHT, COLUMN_CELL_SIZE = range(3)
COLUMN_X, COLUMN_Y, COLUMN_U, COLUMN_V, COLUMN_MATRIX = range(3, 8)
SCALES_PER_OCTAVE = 3
INLIER_TOLERANCE = 2.5  # samples of reprojection error
INLIER_RELATIVE_TOLERANCE = 0.35  # further error per unit of distance from the seed
MAX_MATRIX_DIFFERENCE = 0.6  # relative to the Frobenius norm of the seed's matrix
MAX_HYPOTHESES_PER_PICTURE = 3
MAX_TRIALS_PER_PICTURE = 64  # correspondences tried as the seed of a hypothesis
COLOCATED_WEIGHT = 0.3  # factor on the weight of an inlier within one sample of the seed


@dataclass(frozen=True)
class ScaleOctave:
    """An octave of scales at which to detect a cue's keypoints."""

    side: float  # the approximate square root of the cue's area in samples, at the coarsest scale
    keypoint_count: int  # the maximum per scale
    aspect_ratio: float = 1.0  # a sample's width over its height
    min_cell_size: float = 0.9  # pixels per sample; finer scales are skipped


@dataclass(frozen=True)
class AffineHypothesis:
    """An approximate transform from a stored picture to the cue, valid near `point`."""

    picture_id: int
    homography: Homography
    point: tuple[float, float]  # in stored pixels
    cell_size: float  # stored pixels per sample of the matched patch
    support: float  # the total weight of the inliers


def _iter_cue_keypoints(
    cue: Cue, octave: ScaleOctave, excluded_mask: Mask | None
) -> Iterator[tuple[blobs.Float32Array, Float64Array]]:
    """Yield patches and (n, 6) frames (u, v, 2×2 patch-to-cue map) per scale and mirroring."""
    relative_size = (cue.size[0] * cue.size[1]) ** 0.5 / octave.side / THUMBNAIL_SCALE
    coarsest = round(SCALES_PER_OCTAVE * np.log2(relative_size))  # level 0 is the thumbnail's scale
    stretch = octave.aspect_ratio ** np.array([0.5, -0.5])
    min_cell_size = max(octave.min_cell_size, 0.9 * cue.reduction_factor)
    for level in range(coarsest, coarsest - SCALES_PER_OCTAVE, -1):
        cell_size = THUMBNAIL_SCALE * 2 ** (level / SCALES_PER_OCTAVE) * stretch
        width, height = (cue.size / cell_size).astype(int).tolist()
        if min(height, width) < blobs.MIN_PLANE_SIDE or cell_size.min() < min_cell_size:
            continue
        plane = cue.integral_image.downsample(cell_size, height, width)
        mask = plane >= 0
        if not mask.all():
            plane[~mask] = plane[mask].mean() if mask.any() else 0
        if excluded_mask is not None:
            rows = np.arange(height) * excluded_mask.shape[0] // height
            mask &= ~excluded_mask[rows][:, np.arange(width) * excluded_mask.shape[1] // width]
        keypoints = blobs.find_keypoints(plane, octave.keypoint_count, mask)
        x, y, angles = keypoints.frames.T
        cos, sin = np.cos(angles), np.sin(angles)
        frames = np.column_stack([x, y, cos, -sin, sin, cos]) * cell_size[[0, 1, 0, 0, 1, 1]]
        yield keypoints.patches, frames
        yield keypoints.patches[:, blobs.MIRRORED_PATCH_ORDER], frames * (1, 1, 1, -1, 1, -1)


def find_correspondences(
    index: SearchIndex,
    cue: Cue,
    octaves: Iterable[ScaleOctave],
    neighbour_count: int,
    excluded_mask: Mask | None = None,
) -> Correspondences:
    """Pair each keypoint of `cue` in `octaves` with up to `neighbour_count` keypoints of `index`.

    `excluded_mask` covers the cue at any resolution, and is true where keypoints are skipped.
    """
    sets = [item for octave in octaves for item in _iter_cue_keypoints(cue, octave, excluded_mask)]
    if not sets:
        return np.empty((0, COLUMN_MATRIX + 4))
    patches, frames = map(np.concatenate, zip(*sets, strict=True))
    neighbours = find_nearest_neighbours(index, patches, neighbour_count)
    query_indices, picture_ids, weights, points, cell_sizes, angles = neighbours
    frames, cos, sin = frames[query_indices], np.cos(angles), np.sin(angles)
    stored_to_patch = (np.array([cos, sin, -sin, cos]) / cell_sizes).T.reshape(-1, 2, 2)
    matrices = (frames[:, 2:].reshape(-1, 2, 2) @ stored_to_patch).reshape(-1, 4)
    return np.column_stack([picture_ids, weights, cell_sizes, points, frames[:, :2], matrices])


def generate_hypotheses(correspondences: Correspondences) -> Iterator[AffineHypothesis]:
    """Yield hypotheses seeded by `correspondences`, in descending order of support."""
    order = np.lexsort((-correspondences[:, COLUMN_WEIGHT], correspondences[:, COLUMN_PICTURE_ID]))
    pairs = correspondences[order]
    edges = np.flatnonzero(np.diff(pairs[:, COLUMN_PICTURE_ID], prepend=-1, append=-1))
    support, seeds = np.zeros(len(pairs)), np.full(len(pairs), -1)
    _select_seeds(support, seeds, pairs, edges)
    for seed in np.argsort(-support, kind="stable")[: np.count_nonzero(support)]:
        picture_id, _, cell_size, x, y, u, v = pairs[seed, :COLUMN_MATRIX].tolist()
        (a, b), (c, d) = _fit_linear_map(pairs[seed], pairs[seeds == seed]).tolist()
        affine = np.array([[a, b, u - a * x - b * y], [c, d, v - c * x - d * y], [0, 0, 1]])
        yield AffineHypothesis(int(picture_id), affine, (x, y), cell_size, float(support[seed]))


def _fit_linear_map(seed: Correspondences, inliers: Correspondences) -> Float64Array:
    """Return the least-squares 2×2 map about `seed`, regularised by the matrices of `inliers`."""
    offsets = inliers[:, COLUMN_X:COLUMN_MATRIX] - seed[COLUMN_X:COLUMN_MATRIX]
    priors = (3 * inliers[:, COLUMN_CELL_SIZE]) ** 2  # a matrix counts as an offset of 3 samples
    weights = inliers[:, COLUMN_WEIGHT] / (8 * priors + offsets[:, 0] ** 2 + offsets[:, 1] ** 2)
    matrix_weights, moments = weights * priors, offsets.T * weights @ offsets[:, :2]
    cross_moments = moments[2:] + (matrix_weights @ inliers[:, COLUMN_MATRIX:]).reshape(2, 2)
    return np.asarray(cross_moments @ np.linalg.inv(moments[:2] + matrix_weights.sum() * np.eye(2)))


@jit_helper
def _is_inlier(seed: Correspondences, other: Correspondences) -> bool:
    a, b = seed[COLUMN_MATRIX], seed[COLUMN_MATRIX + 1]
    c, d = seed[COLUMN_MATRIX + 2], seed[COLUMN_MATRIX + 3]
    squared_norm, squared_difference = a * a + b * b + c * c + d * d, 0.0
    for i in range(COLUMN_MATRIX, COLUMN_MATRIX + 4):
        squared_difference += (seed[i] - other[i]) ** 2
    if squared_difference > MAX_MATRIX_DIFFERENCE**2 * squared_norm:
        return False
    x, y = other[COLUMN_X] - seed[COLUMN_X], other[COLUMN_Y] - seed[COLUMN_Y]
    u, v = other[COLUMN_U] - seed[COLUMN_U], other[COLUMN_V] - seed[COLUMN_V]
    squared_error = (u - a * x - b * y) ** 2 + (v - c * x - d * y) ** 2
    cell_size = max(seed[COLUMN_CELL_SIZE], other[COLUMN_CELL_SIZE])
    tolerance = INLIER_TOLERANCE * cell_size + INLIER_RELATIVE_TOLERANCE * (x * x + y * y) ** 0.5
    return bool(squared_error < tolerance * tolerance * squared_norm / 2)


@jit_fastmath
def _select_seeds(
    support: Float64Array, seeds: Int64Array, pairs: Correspondences, edges: Int64Array
) -> None:
    """Select seeds greedily. Set `support` at each seed, and `seeds` at its inliers to its index.

    Each picture's `pairs` lie between two consecutive `edges`, in descending order of weight.
    """
    for group in range(len(edges) - 1):
        start, stop = edges[group], edges[group + 1]
        for _ in range(MAX_HYPOTHESES_PER_PICTURE):
            best, best_support = -1, 0.0
            for i in range(start, min(stop, start + MAX_TRIALS_PER_PICTURE)):
                total = 0.0
                for j in range(start, stop if seeds[i] < 0 else start):
                    if seeds[j] < 0 and _is_inlier(pairs[i], pairs[j]):
                        distance = abs(pairs[i, COLUMN_X] - pairs[j, COLUMN_X])
                        distance += abs(pairs[i, COLUMN_Y] - pairs[j, COLUMN_Y])
                        is_distinct = j == i or distance > pairs[i, COLUMN_CELL_SIZE]
                        factor = 1.0 if is_distinct else COLOCATED_WEIGHT
                        total += factor * pairs[j, COLUMN_WEIGHT]
                if total > best_support:
                    best, best_support = i, total
            if best < 0:
                break
            support[best] = best_support
            for j in range(start, stop):
                if seeds[j] < 0 and _is_inlier(pairs[best], pairs[j]):
                    seeds[j] = best
