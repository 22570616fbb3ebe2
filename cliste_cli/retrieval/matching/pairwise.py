"""Decides between two stored pictures that both fit a cue, by the blocks in which they differ."""

from enum import Enum, auto

import cv2
import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment, align_hypothesis
from cliste_cli.retrieval.cue import Cue, convert_to_luma
from cliste_cli.retrieval.difference import THUMBNAIL_SIGMA, compute_difference, match_tone
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.keypoints.hypotheses import AffineHypothesis
from cliste_cli.retrieval.matching.alignment_score import AlignmentScore
from cliste_cli.retrieval.matching.block_statistics import (
    BLOCK_SIZE,
    MIN_VISIBLE_ENERGY,
    QUANTISATION_ENERGY,
    BlockStatistics,
)
from cliste_cli.retrieval.sampling import IntegralImage, SampleGrid
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE
from cliste_cli.retrieval.verification import Candidate

PAIRWISE_SAMPLES = 900  # along the side of a square as large as the overlap, at most
READBACK_SIDE = 512  # pixels that are decoded where two thumbnails differ most
READBACK_STEP = 2  # pixels


class PairwiseResult(Enum):
    DISJOINT = auto()  # the two fit different parts of the cue
    DUPLICATES = auto()  # the two have the same content
    FIRST = auto()  # the first fits the cue better
    SECOND = auto()
    TIE = auto()  # they differ, but the cue does not show where
    LEANS_SECOND = auto()  # a tie in which the second is the likelier
    NEITHER = auto()  # where they differ, the cue is unlike both


def compare_candidates(
    index: SearchIndex, thresholds: Thresholds, first: Candidate, second: Candidate
) -> PairwiseResult:
    """Return which of the candidates `first` and `second` in `index` fits the cue better."""
    alignment, ids = first.alignment, (first.picture_id, second.picture_id)
    to_second = _estimate_relative_homography(alignment, second.alignment)
    is_identical = index.get_digest(ids[0]) == index.get_digest(ids[1])
    if is_identical and np.allclose(to_second, np.eye(3)):
        return PairwiseResult.DUPLICATES
    step = max(alignment.make_grid(PAIRWISE_SAMPLES).step, _choose_step(to_second, alignment))
    grid = SampleGrid.from_box(alignment.box, step)
    if min(grid.row_count, grid.column_count) <= BLOCK_SIZE:
        return PairwiseResult.DISJOINT
    metrics = first.metrics if grid == first.metrics.grid else AlignmentScore(alignment, grid)
    second_image = IntegralImage.from_thumbnail(second.alignment.reference_luma)
    result = _compare_planes(metrics.blocks, second_image.sample_grid(grid, to_second), thresholds)
    if result not in (PairwiseResult.DUPLICATES, PairwiseResult.TIE):
        return result
    if index.get_size(ids[0]) == index.get_size(ids[1]) and abs(to_second - np.eye(3)).max() < 0.5:
        finer_result = _compare_readbacks(index, first, second, thresholds)
        if finer_result not in (PairwiseResult.DUPLICATES, PairwiseResult.DISJOINT):
            return finer_result
    if result is PairwiseResult.TIE or is_identical:
        return result
    is_same = _has_same_pixels(alignment, second.alignment, to_second, thresholds)
    return PairwiseResult.DUPLICATES if is_same else PairwiseResult.TIE


def _estimate_relative_homography(first: Alignment, second: Alignment) -> Homography:
    """Return the map from the first reference to the second: the identity, if that fits as well."""
    to_second: Homography = np.linalg.solve(second.homography, first.homography)
    corners = geometry.get_corners(*first.box)
    offset = abs(geometry.transform_points(to_second, corners) - corners).max()
    if offset < 0.01:
        return np.eye(3)
    luma = second.reference_luma
    if luma.shape != first.reference_luma.shape or offset >= max(first.box[2:]) / 10 + 4:
        return to_second
    grid = SampleGrid.from_box(first.box, THUMBNAIL_SCALE)
    target = grid.sample_thumbnail(first.reference_luma)
    warped = IntegralImage.from_thumbnail(luma).sample_grid(grid, to_second)
    planes = grid.sample_thumbnail(luma), warped
    unwarped_cost, cost = (np.log1p(abs(plane - target))[warped >= 0].sum() for plane in planes)
    return np.eye(3) if unwarped_cost <= cost else to_second


def _choose_step(to_second: Homography, first: Alignment) -> int:
    """Thumbnails alias, so unless two grids coincide, a sample spans two pixels of the second."""
    affine = geometry.approximate_affine(to_second, *first.centre)[:2] / (1, 1, THUMBNAIL_SCALE)
    if abs(affine - affine.round()).max() < 0.002:
        return THUMBNAIL_SCALE
    return THUMBNAIL_SCALE * max(1, round(1.8 / np.linalg.svd(affine[:, :2], compute_uv=False)[1]))


def _compare_planes(
    first: BlockStatistics, second_plane: Plane, thresholds: Thresholds, min_energy: float = 0
) -> PairwiseResult:
    """Compare the query of `first` with its reference and with `second_plane`, in the blocks where
    those differ by more than `min_energy`. DUPLICATES means that there is none on this grid."""
    query_plane, first_plane = first.planes
    second, inliers = BlockStatistics(query_plane, second_plane), first.evidence * first.inlier_mask
    if inliers[second.correlated_mask].sum() < thresholds.min_shared_evidence * inliers.sum():
        return PairwiseResult.DISJOINT
    pair = BlockStatistics(second_plane, first_plane)
    mask = pair.changed_mask & (pair.residual > min_energy) & first.valid_mask & second.valid_mask
    if not (block_count := np.count_nonzero(mask)):
        return PairwiseResult.DUPLICATES
    a, b = (blocks.residual * blocks.gain**2 + QUANTISATION_ENERGY for blocks in (first, second))
    preferences = (b - a) / (b + a)  # for the first
    preference = float(preferences[mask].mean())
    winner, loser = (first, second) if preference > 0 else (second, first)
    preferences *= np.sign(preference)
    outlier_mask = mask & winner.changed_mask & (preferences < thresholds.min_block_preference)
    # No edit of the winner gives a block the loser's text.
    text_mask = loser.correlation > thresholds.min_text_correlation
    text_mask &= loser.texture > thresholds.min_text_texture
    if (outlier_mask & text_mask & (preferences < -thresholds.min_text_preference)).any():
        return PairwiseResult.NEITHER
    outlier_count, support = outlier_mask.sum(), (mask & loser.changed_mask).sum()
    # A slight misalignment makes thin lines look replaced, so the template gives a chance rate.
    replaced_mask = winner.changed_fractions > thresholds.min_replaced_fraction
    template_mask = winner.valid_mask & ~mask & (winner.reference_energy > MIN_VISIBLE_ENERGY)
    chance_rate = 2 * (replaced_mask & template_mask).sum() / (template_mask.sum() + 1)
    max_replaced_count = thresholds.max_replaced_ratio * support + chance_rate * block_count
    has_other_content = (outlier_mask & replaced_mask).sum() > max_replaced_count
    unique_detail = winner.texture[mask & winner.correlated_mask & ~loser.correlated_mask].sum()
    margin = thresholds.preference_margin / block_count**0.5
    is_edited = unique_detail > thresholds.min_unique_detail  # so its outliers are an overlay
    if (
        abs(preference) > thresholds.min_preference + margin
        and outlier_count < (2 if is_edited else 1) * thresholds.max_outlier_ratio * support
        and (is_edited or not has_other_content)
    ):
        return PairwiseResult.FIRST if preference > 0 else PairwiseResult.SECOND
    if has_other_content or outlier_count > thresholds.max_outlier_ratio * block_count:
        return PairwiseResult.NEITHER
    leans_second = 2 * preference < -thresholds.min_preference
    return PairwiseResult.LEANS_SECOND if leans_second else PairwiseResult.TIE


def _compare_readbacks(
    index: SearchIndex, first: Candidate, second: Candidate, thresholds: Thresholds
) -> PairwiseResult:
    """Compare two pictures of one size by their decoded percepts, if the cue is fine enough."""
    alignment = first.alignment
    is_cue_fine = READBACK_STEP * alignment.scales[1] >= 1.3 * alignment.cue.reduction_factor
    if not (index.render_region and is_cue_fine):
        return PairwiseResult.DUPLICATES
    grid = SampleGrid.from_box(alignment.box, THUMBNAIL_SCALE)
    a, b = map(grid.sample_thumbnail, (alignment.reference_luma, second.alignment.reference_luma))
    errors = cv2.blur(abs(a - b), (3, 3))
    extent, peak = THUMBNAIL_SCALE * np.array([errors.shape[::-1], cv2.minMaxLoc(errors)[3]])
    size = np.minimum(READBACK_SIDE, extent)
    left, top = ((peak - size // 2).clip(0, extent - size) + grid[:2]).tolist()
    (width, height), shape = size.tolist(), (size // READBACK_STEP).tolist()
    planes = []
    for picture_id in (first.picture_id, second.picture_id):
        luma = convert_to_luma(index.render_region(picture_id, (left, top, width, height)))
        plane = cv2.resize(luma.astype(np.float32), shape, interpolation=cv2.INTER_AREA)
        planes.append(np.asarray(plane, np.float32))
    query_plane = alignment.sample_query(SampleGrid(left, top, READBACK_STEP, shape[1], shape[0]))
    blocks = BlockStatistics(query_plane, planes[0])
    return _compare_planes(blocks, planes[1], thresholds, thresholds.min_readback_energy)


def _has_same_pixels(
    first: Alignment, second: Alignment, to_second: Homography, thresholds: Thresholds
) -> bool:
    """Return whether the two references are equal but for tone, in all of their overlap."""
    if second.scales[1] > 1.1 * first.scales[1]:  # resample the finer one
        first, second, to_second = second, first, np.linalg.inv(to_second)
    homography = geometry.make_scaling(1 / THUMBNAIL_SCALE, 1 / THUMBNAIL_SCALE) @ to_second
    pair = Alignment(Cue.from_thumbnail(second.reference_luma), first.reference_luma, homography)
    if (step := _choose_step(to_second, pair)) > THUMBNAIL_SCALE:
        # A homography that was fitted to a small part is inaccurate far from it.
        hypothesis = AffineHypothesis(0, homography, first.centre, step, np.inf)
        pair = align_hypothesis(pair.cue, pair.reference_luma, hypothesis, thresholds) or pair
    side = (pair.box[2] * pair.box[3]) ** 0.5
    step = max(step, THUMBNAIL_SCALE * int(side / PAIRWISE_SAMPLES / THUMBNAIL_SCALE + 1))
    grid = SampleGrid.from_box(pair.box, step)
    if min(grid.row_count, grid.column_count) < BLOCK_SIZE:
        return True
    target = pair.sample_query(grid)
    source = match_tone(grid.sample_thumbnail(pair.reference_luma), target)
    difference = compute_difference(target, source, THUMBNAIL_SIGMA, thresholds)
    return difference.has_same_pixels(thresholds.duplicate_tolerance)
