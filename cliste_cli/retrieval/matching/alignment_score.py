"""Measurements of how well a cue and a reference agree where they overlap."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cliste_cli.picture import Mask
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.geometry import Box, Points
from cliste_cli.retrieval.matching.block_statistics import (
    BLOCK_SIZE,
    MIN_VISIBLE_ENERGY,
    BlockStatistics,
    compute_quantile,
)
from cliste_cli.retrieval.matching.copy_classifier import predict_copy_log_odds
from cliste_cli.retrieval.sampling import SampleGrid
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE

VERIFICATION_SAMPLES = 144  # along the side of a square as large as the overlap
SUBSAMPLE_SHIFTS = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]]) / 6  # samples


class Coverage(NamedTuple):
    """The fraction of each picture's area that a polygon covers."""

    cue: float
    reference: float


@dataclass(frozen=True)
class AlignmentScore:
    """An alignment, measured on one grid. Boxes and points are in reference pixels."""

    alignment: Alignment
    grid: SampleGrid
    min_untrimmed_coverage: float = 0.0  # of both pictures, from which `matched_box` is the overlap

    @cached_property
    def blocks(self) -> BlockStatistics:
        reference_plane = self.grid.sample_thumbnail(self.alignment.reference_luma)
        return BlockStatistics(self.alignment.sample_query(self.grid), reference_plane)

    @cached_property
    def matched_box(self) -> Box:
        """The part that matches. It is smaller than the overlap if a crop was pasted elsewhere."""
        if min(self._compute_coverage(self.alignment.polygon)) >= self.min_untrimmed_coverage:
            return self.alignment.box
        if not (blocks := self.blocks).inlier_mask.any():
            return self.alignment.box
        gain, (query_levels, reference_levels) = blocks.gain, blocks.mean_levels
        offsets = query_levels - blocks.polarity * gain * reference_levels
        errors = abs(offsets - compute_quantile(offsets[blocks.inlier_mask], 0.5))
        flat_mask = blocks.valid_mask & (blocks.energy < MIN_VISIBLE_ENERGY)
        rows, columns = np.nonzero(blocks.inlier_mask | flat_mask & (errors < 3 * gain))
        top, bottom, left, right = rows.min(), rows.max() + 1, columns.min(), columns.max() + 1
        inside = blocks.changed_mask[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1]
        if inside.sum() == blocks.changed_mask.sum():
            return self.alignment.box
        corners = np.array([[left, top], [right, bottom]]) * BLOCK_SIZE + 0.5
        return geometry.get_bounding_box(geometry.transform_points(self.grid.to_picture, corners))

    @cached_property
    def matched_polygon(self) -> Points:
        """The part of `matched_box` that lies in the cue."""
        alignment = self.alignment
        if self.matched_box == alignment.box:
            return alignment.polygon
        return geometry.compute_overlap(alignment.homography, self.matched_box, alignment.cue.size)

    @cached_property
    def _block_centres(self) -> tuple[Points, Points]:
        """The x of each column of blocks, and the y of each row."""
        y, x = (BLOCK_SIZE * (np.arange(n) + 0.5) + 0.5 for n in self.blocks.valid_mask.shape)
        return x * self.grid.step + self.grid.left, y * self.grid.step + self.grid.top

    def locate_blocks(self, block_mask: Mask) -> Points:
        """Return the (n, 2) centres of the blocks in `block_mask` (rows, columns), as x and y."""
        (x, y), (rows, columns) = self._block_centres, np.nonzero(block_mask)
        return np.column_stack([x[columns], y[rows]])

    def select_blocks(self, box: Box) -> Mask:
        """Return the (rows, columns) mask of the blocks whose centres lie in `box`."""
        (left, top, width, height), (x, y) = box, self._block_centres
        return np.outer((y >= top) & (y <= top + height), (x >= left) & (x <= left + width))

    @cached_property
    def matched_box_mask(self) -> Mask:
        """The blocks in `matched_box`, inliers or not."""
        return self.select_blocks(self.matched_box)

    @cached_property
    def coverage(self) -> Coverage:
        """The coverage of `matched_polygon`."""
        return self._compute_coverage(self.matched_polygon)

    @cached_property
    def evidence(self) -> float:
        """The sum of the inlier blocks' evidence, each at most 3.9. It has no unit."""
        return float(self.blocks.evidence[self.blocks.inlier_mask].sum())

    @cached_property
    def lost_fraction(self) -> float:
        """The fraction of the reference's detail in `matched_box` that the cue lacks."""
        total, lost = self.blocks.total_and_lost_detail[:, self.matched_box_mask].sum(axis=1)
        return float(lost / (total + 1))

    @cached_property
    def changed_fraction(self) -> float:
        """The fraction of either picture's detail in `matched_box` that differs. Text aliases, so
        a block counts only if it also differs after each of `SUBSAMPLE_SHIFTS`."""
        blocks, fractions = self.blocks, self.blocks.changed_fractions
        detail = np.log1p(blocks.energy / (MIN_VISIBLE_ENERGY + blocks.noise_energy))
        detail *= blocks.valid_mask & self.matched_box_mask
        for x, y in SUBSAMPLE_SHIFTS * self.grid.step:
            if (detail * fractions).any():
                homography = self.alignment.homography @ geometry.make_translation(x, y)
                plane = replace(self.alignment, homography=homography).sample_query(self.grid)
                shifted = BlockStatistics(plane, blocks.planes[1])
                tolerance = np.maximum(blocks.tolerance, blocks.residual / 3)
                fractions = fractions * ~(shifted.valid_mask & (shifted.residual < tolerance))
        return float((detail * fractions).sum() / (detail.sum() + 1e-9))

    @cached_property
    def copy_log_odds(self) -> float:
        return predict_copy_log_odds(self.blocks)

    @property
    def is_coarse(self) -> bool:
        """Whether the grid's step is at least twice the default for this alignment."""
        return self.grid.step >= 2 * self.alignment.make_grid(VERIFICATION_SAMPLES).step

    def _compute_coverage(self, polygon: Points) -> Coverage:
        alignment = self.alignment
        if len(polygon) <= 2:
            return Coverage(0.0, 0.0)
        cue_area = geometry.compute_area(geometry.transform_points(alignment.homography, polygon))
        reference_area = THUMBNAIL_SCALE**2 * alignment.reference_luma.size
        cue_fraction = cue_area / alignment.cue.picture.area
        return Coverage(cue_fraction, geometry.compute_area(polygon) / reference_area)
