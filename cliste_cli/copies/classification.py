"""Classifies the relation of a stored picture to each picture that aligns with it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial

import cv2
import numpy as np

from cliste_cli.copies.gallery import Gallery
from cliste_cli.copies.pairs import CopyEdge, CopyPair, CopyRelation
from cliste_cli.copies.proposals import CopyProposal, make_unit_homography, propose_copies
from cliste_cli.copies.redundancy import find_original
from cliste_cli.picture import Box
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Points
from cliste_cli.retrieval.matching.alignment_score import AlignmentScore
from cliste_cli.retrieval.matching.block_statistics import BLOCK_SIZE, MIN_VISIBLE_ENERGY
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS, Thresholds
from cliste_cli.retrieval.verification import check_template

UNIT_CORNERS = geometry.get_corners(0, 0, 1, 1)
INVERSE_ORIENTATIONS = 0, 1, 2, 3, 4, 6, 5, 7


class PairClassifier:
    """Finds the edges among the pictures of `gallery`, under `thresholds`."""

    def __init__(self, gallery: Gallery, thresholds: Thresholds = DEFAULT_THRESHOLDS) -> None:
        self.gallery, self.thresholds = gallery, thresholds
        # Each pair is usually found from both of its pictures.
        self._find_original = lru_cache(4096)(partial(find_original, gallery, thresholds))

    def find_edges(self, picture_id: int) -> Iterator[CopyEdge]:
        """Yield the edges of the picture `picture_id`. They depend on no other picture's edges."""
        gallery, is_redundant = self.gallery, False
        if picture_id in gallery.identical_to:
            ids = [gallery.identical_to[picture_id], picture_id]
            yield self._make_edge(ids, CopyRelation.identical)
            return
        for proposal in propose_copies(gallery, picture_id, self.thresholds):
            ids, original_id = [proposal.candidate.picture_id, picture_id], None
            if (orientation := self._find_orientation(picture_id, proposal)) is not None:
                if is_redundant:
                    continue  # its better copy represents it
                if gallery.ranks[ids[0]] > gallery.ranks[ids[1]]:
                    ids, orientation = ids[::-1], INVERSE_ORIENTATIONS[orientation]
                original_id = self._find_original(*ids, orientation)
            if original_id is not None:
                is_redundant = original_id != picture_id
                ids = ids if original_id == ids[0] else ids[::-1]
                yield self._make_edge(ids, CopyRelation.copy)
            elif edge := self._classify_overlap(picture_id, proposal, orientation is not None):
                yield edge

    def _find_orientation(self, picture_id: int, proposal: CopyProposal) -> int | None:
        """Return the orientation in which the proposed picture has the same frame, if any."""
        index, thresholds = self.gallery.index, self.thresholds
        size, other_size = map(index.get_size, (picture_id, proposal.candidate.picture_id))
        corners = geometry.get_corners(0, 0, *other_size)
        corners = geometry.transform_points(proposal.homography, corners) / size
        tolerance = thresholds.corner_tolerance / min(*size, *other_size)
        for orientation in range(8):
            expected = geometry.transform_points(make_unit_homography(orientation), UNIT_CORNERS)
            if abs(expected - corners).max() < tolerance + thresholds.relative_corner_tolerance:
                return orientation
        return None

    def _classify_overlap(
        self, picture_id: int, proposal: CopyProposal, is_same_frame: bool
    ) -> CopyEdge | None:
        """Return the edge between two pictures that are not copies, if they share enough."""
        (candidate, homography), gallery, thresholds = proposal, self.gallery, self.thresholds
        if candidate.rejection or check_template(candidate, thresholds):
            return None
        other_id, metrics = candidate.picture_id, candidate.metrics
        sizes = {n: gallery.index.get_size(n) for n in (picture_id, other_id)}
        common = geometry.compute_overlap(homography, (0, 0, *sizes[other_id]), sizes[picture_id])
        min_area = thresholds.min_unpasted_fraction * geometry.compute_area(common)
        if is_pasted := geometry.compute_area(metrics.matched_polygon) < min_area:
            common = metrics.matched_polygon
        if not (common_area := geometry.compute_area(common)):
            return None
        polygons = {other_id: common, picture_id: geometry.transform_points(homography, common)}
        coverage = {n: geometry.compute_area(polygons[n]) / np.prod(sizes[n]) for n in sizes}
        matched = _measure_inlier_area(metrics) / common_area * max(coverage.values())
        changed = candidate.changed_fraction
        is_contained = max(coverage.values()) > thresholds.min_contained_fraction
        is_faithful = max(changed, _measure_uncorrelated(metrics)) < thresholds.max_minor_change
        if is_faithful and not is_pasted:
            is_related = is_contained or matched > thresholds.min_overlap_fraction
        else:
            is_related = matched >= thresholds.max_logo_fraction
        if not is_related or changed > thresholds.max_changed_fraction:
            return None
        ids, relation = sorted(sizes, key=gallery.ranks.__getitem__), CopyRelation.overlap
        if is_same_frame or min(coverage.values()) > thresholds.min_contained_fraction:
            relation = CopyRelation.edited
            ids.sort(key=lambda n: gallery.entries[n].edit_sort_key)
        elif is_contained:
            is_edited = changed > thresholds.min_edited_fraction
            relation = CopyRelation.edited if is_edited else CopyRelation.part
            ids = sorted(sizes, key=coverage.__getitem__)
        return self._make_edge(ids, relation, polygons, changed, float(coverage[ids[0]]))

    def _make_edge(
        self,
        ids: Sequence[int],
        relation: CopyRelation,
        polygons: Mapping[int, Points] | None = None,
        changed_fraction: float = 0.0,
        shared_fraction: float = 1.0,
    ) -> CopyEdge:
        def compute_box(picture_id: int) -> Box:
            size = self.gallery.entries[picture_id].original[:2]
            if polygons is None:
                return 0, 0, *size
            points = polygons[picture_id] * size / self.gallery.index.get_size(picture_id)
            left, top, width, height = geometry.get_bounding_box(points.clip(0, size).round())
            return int(left), int(top), int(width), int(height)

        first, second = (self.gallery.entries[picture_id] for picture_id in ids)
        pair = CopyPair(
            first=first.name,
            second=second.name,
            relation=relation,
            first_box=compute_box(ids[0]),
            second_box=compute_box(ids[1]),
            changed=round(changed_fraction, 4),
            first_path=first.original.path,
            second_path=second.original.path,
        )
        ranks = self.gallery.ranks[ids[0]], self.gallery.ranks[ids[1]]
        return CopyEdge(pair, ranks, shared_fraction)


def _measure_inlier_area(metrics: AlignmentScore) -> float:
    """Return the reference pixels in the inlier blocks and in the small gaps among them."""
    inliers = np.pad(metrics.blocks.inlier_mask, 1).view(np.uint8)
    closed = cv2.morphologyEx(inliers, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))[1:-1, 1:-1]
    return float(closed.sum() * (BLOCK_SIZE * metrics.grid.step) ** 2)


def _measure_uncorrelated(metrics: AlignmentScore) -> float:
    """Return the fraction of either picture's detail that is uncorrelated, even if it is noise."""
    blocks = metrics.blocks
    detail = np.log(np.maximum(blocks.energy / MIN_VISIBLE_ENERGY, 1)) * blocks.valid_mask
    return float(detail[blocks.correlation < 0.5].sum() / (detail.sum() + 1e-9))
