"""Refines a hypothesis to a homography, by Gauss–Newton steps on a growing window."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.geometry import Box, Homography, Points
from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.keypoints.hypotheses import AffineHypothesis
from cliste_cli.retrieval.refinement import FIT_BLOCK_SIZE, compute_gauss_newton_step, smooth_plane
from cliste_cli.retrieval.sampling import SampleGrid
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, UInt8Array

INITIAL_RADIUS = 9  # samples; half the side of the first window
GROWTH_SAMPLES = 56  # along the side of a square as large as a growing window
FINAL_SAMPLES = 104  # along the side of a square as large as the overlap
CONVERGENCE_TOLERANCE = 0.04  # samples by which a step moves the window
SIMPLIFICATION_TOLERANCE = 0.06  # samples of RMS error


@dataclass(frozen=True)
class Alignment:
    """A cue, the thumbnail of a reference picture, and the homography between the two."""

    cue: Cue
    reference_luma: UInt8Array
    homography: Homography  # from the reference's full-size pixels to the cue's

    @cached_property
    def polygon(self) -> Points:
        """The overlap of the two, in reference pixels."""
        height, width = (THUMBNAIL_SCALE * side for side in self.reference_luma.shape)
        return geometry.compute_overlap(self.homography, (0, 0, width, height), self.cue.size)

    @cached_property
    def box(self) -> Box:
        return geometry.get_bounding_box(self.polygon) if len(self.polygon) else (0, 0, 0, 0)

    @property
    def centre(self) -> tuple[float, float]:
        left, top, width, height = self.box
        return left + width / 2, top + height / 2

    @cached_property
    def scales(self) -> tuple[float, float]:
        """The largest and the smallest number of cue pixels per reference pixel, at the centre."""
        affine = geometry.approximate_affine(self.homography, *self.centre)
        (a, b), (c, d) = affine[:2, :2].tolist()
        rotation, reflection = abs(complex(a + d, c - b)) / 2, abs(complex(a - d, c + b)) / 2
        return rotation + reflection, abs(rotation - reflection)

    def is_plausible(self, thresholds: Thresholds) -> bool:
        """Return whether the overlap has some area, and a distortion within `thresholds`."""
        depths = self.polygon @ self.homography[2, :2] + self.homography[2, 2]
        return (
            min(self.box[2:]) >= 3 * THUMBNAIL_SCALE
            and self.scales[0] < thresholds.max_anisotropy * self.scales[1]
            and depths.max() < thresholds.max_depth_ratio * depths.min()
        )

    def make_grid(self, max_samples: float, box: Box | None = None) -> SampleGrid:
        """Return a grid over `box`, by default the overlap's, that is no finer than the cue's
        pixels and has at most about `max_samples`² samples."""
        box = box or self.box
        min_step = 1.3 * self.cue.reduction_factor / self.scales[1]
        step = max(min_step, (box[2] * box[3]) ** 0.5 / max_samples)
        return SampleGrid.from_box(box, THUMBNAIL_SCALE * max(1, int(step / THUMBNAIL_SCALE + 0.8)))

    def sample_query(self, grid: SampleGrid) -> Plane:
        """Return the cue's mean luma in each cell of `grid`, or −1 where it is unknown."""
        return self.cue.integral_image.sample_grid(grid, self.homography)


def align_hypothesis(
    cue: Cue, reference_luma: UInt8Array, hypothesis: AffineHypothesis, thresholds: Thresholds
) -> Alignment | None:
    """Return the alignment of `cue` and the thumbnail `reference_luma` that `hypothesis` converges
    to, or None if the area around its point does not fit."""
    alignment, point = Alignment(cue, reference_luma, hypothesis.homography), hypothesis.point
    height, width = (THUMBNAIL_SCALE * side for side in reference_luma.shape)
    radius, support = INITIAL_RADIUS * hypothesis.cell_size, hypothesis.support
    min_inliers = thresholds.min_inlier_fraction * (support < thresholds.strong_support)
    window = _clip_window(point, radius, (0, 0, width, height))
    grid = SampleGrid.from_box(window, int(hypothesis.cell_size))
    alignment, inliers = _iterate_steps(alignment, grid, 4, thresholds)
    while inliers >= min_inliers and alignment.is_plausible(thresholds):
        if sum(_clip_window(point, radius, alignment.box)[2:]) > 0.9 * sum(alignment.box[2:]):
            return refine_alignment(alignment, thresholds)
        radius, min_inliers = 2.2 * radius, 0.3 * min_inliers
        grid = alignment.make_grid(GROWTH_SAMPLES, _clip_window(point, radius, alignment.box))
        alignment, inliers = _iterate_steps(alignment, grid, 6, thresholds)
    return None


def refine_alignment(
    alignment: Alignment, thresholds: Thresholds, max_samples: int = FINAL_SAMPLES
) -> Alignment | None:
    """Return `alignment` refined on `max_samples`² samples of its overlap; None if implausible."""
    if alignment.is_plausible(thresholds):
        alignment, _ = _iterate_steps(alignment, alignment.make_grid(max_samples), 7, thresholds)
    return alignment if alignment.is_plausible(thresholds) else None


def simplify_alignment(alignment: Alignment, points: Points, grid_step: float) -> Alignment:
    """Return `alignment` with the simplest map (integer, axis-aligned or affine) that moves the
    reference `points` (n, 2) equally, to a fraction of `grid_step`. It extrapolates better."""
    targets = geometry.transform_points(alignment.homography, points)
    centre, target_centre = points.mean(axis=0), targets.mean(axis=0)
    moments = (points - centre).T @ (points - centre) + 1e-6 * np.eye(2)
    affine = (targets - target_centre).T @ (points - centre) @ np.linalg.inv(moments)
    axis_aligned = affine * (abs(affine) > 0.1 * abs(affine).max())
    integer = axis_aligned.round()
    for linear in (integer, axis_aligned, affine):
        homography = np.eye(3)
        homography[:2, :2], homography[:2, 2] = linear, target_centre - linear @ centre
        homography = homography.round() if linear is integer else homography
        errors = np.square(geometry.transform_points(homography, points) - targets).sum(axis=1)
        if errors.mean() ** 0.5 < SIMPLIFICATION_TOLERANCE * grid_step * alignment.scales[1]:
            return replace(alignment, homography=homography)
    return alignment


def _clip_window(centre: tuple[float, float], radius: float, box: Box) -> Box:
    (x, y), (left, top, width, height) = centre, box
    x0, y0 = max(left, x - radius), max(top, y - radius)
    x1, y1 = min(left + width, x + radius), min(top + height, y + radius)
    return x0, y0, max(0.0, x1 - x0), max(0.0, y1 - y0)


def _iterate_steps(
    alignment: Alignment, grid: SampleGrid, limit: int, thresholds: Thresholds
) -> tuple[Alignment, float]:
    """Return `alignment` after at most `limit` steps on `grid`, and its fraction of inliers."""
    row_count, column_count = grid.row_count, grid.column_count
    if min(row_count, column_count) < FIT_BLOCK_SIZE + 3:
        return alignment, 0.0
    reference = smooth_plane(grid.sample_thumbnail(alignment.reference_luma))
    grid_to_cue, inliers = alignment.homography @ grid.to_picture, 0.0
    is_first_window = max(reference.shape) < 2 * INITIAL_RADIUS
    for _ in range(limit):
        query = alignment.cue.integral_image.sample(grid_to_cue, row_count, column_count)
        step, step_size, inliers = compute_gauss_newton_step(smooth_plane(query), reference)
        grid_to_cue = grid_to_cue @ step
        should_abort = is_first_window and inliers < thresholds.abort_inlier_fraction
        if step_size < CONVERGENCE_TOLERANCE or should_abort:
            break
    depth = grid_to_cue[2] @ (column_count / 2, row_count / 2, 1)
    return replace(alignment, homography=grid_to_cue @ grid.from_picture / depth), inliers
