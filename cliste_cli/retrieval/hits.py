"""The result types of a search. Their fields are JSON keys."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

from cliste_cli.picture import OriginalInfo
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Box, Homography, Points


class Verdict(StrEnum):
    match = "match"  # the first hit is the source
    ambiguous = "ambiguous"  # the cue is blank, or fits different pictures or positions equally
    none = "none"  # nothing fits


@dataclass(frozen=True)
class Hit:
    """Where a cue lies in the upright pixels of the user's picture. The box bounds the corners."""

    name: str
    x: int
    y: int
    width: int
    height: int
    score: float = 1.0  # at most 1
    mirrored: bool = False
    match: bool = False
    corners: tuple[tuple[float, float], ...] | None = None  # the cue's, clockwise from its top left
    cue_box: tuple[int, int, int, int] | None = None  # the part of the cue that matched
    changed: float | None = None  # the fraction of the common detail that differs
    path: str | None = None  # the source file, if it is known and still there

    @classmethod
    def from_homography(
        cls, name: str, homography: Homography, cue_size: tuple[int, int], matched_box: Box
    ) -> Self:
        """Return the hit in the picture `name`, which `homography` maps to a cue of `cue_size`
        (width, height). `matched_box` is in the cue's pixels."""
        inverse, corners = np.linalg.inv(homography), geometry.get_corners(0, 0, *cue_size)
        x, y = geometry.get_corners(*matched_box).mean(axis=0)
        depths = (corners @ inverse[2, :2] + inverse[2, 2]) / (inverse[2] @ (x, y, 1))
        affine = geometry.approximate_affine(inverse, x, y)  # for corners beyond the horizon
        corners = geometry.transform_points(inverse if depths.min() > 0.1 else affine, corners)
        return cls(
            name,
            *_round_box(geometry.get_bounding_box(corners)),
            mirrored=bool(affine[0, 0] * affine[1, 1] < affine[0, 1] * affine[1, 0]),
            corners=tuple(map(tuple, (corners.round(2) + 0.0).tolist())),
            cue_box=_round_box(matched_box),
        )

    def to_original_coordinates(self, original: OriginalInfo, stored_size: tuple[int, int]) -> Self:
        """Return this hit in the pixels of `original`, which was stored at `stored_size`."""
        if original[:2] == stored_size:
            return replace(self, path=original.path)
        box = geometry.get_corners(self.x, self.y, self.width, self.height)
        points = np.divide(original[:2], stored_size) * (self.corners or box)
        x, y, width, height = _round_box(geometry.get_bounding_box(points))
        corners = self.corners and tuple(map(tuple, points.round(2).tolist()))
        hit = replace(self, x=x, y=y, width=width, height=height)
        return replace(hit, corners=corners, path=original.path)

    def compute_cue_to_picture(self, cue_size: tuple[int, int]) -> Homography:
        """Return the homography from a cue of `cue_size` (width, height) to the picture."""
        box = geometry.get_corners(self.x, self.y, self.width, self.height)
        corners = np.array(self.corners or (box[[1, 0, 3, 2]] if self.mirrored else box))
        return geometry.fit_homography(geometry.get_corners(0, 0, *cue_size), corners)

    def compute_matched_polygon(
        self, cue_size: tuple[int, int], stored_size: tuple[int, int]
    ) -> Points:
        """Return the part of a cue of `cue_size` that matched a picture of `stored_size`."""
        box, homography = self.cue_box or (0, 0, *cue_size), self.compute_cue_to_picture(cue_size)
        depth = homography[2] @ (box[0] + box[2] / 2, box[1] + box[3] / 2, 1)
        return geometry.compute_overlap(np.sign(depth) * homography, box, stored_size)


def _round_box(box: Box) -> tuple[int, int, int, int]:
    left, top = round(box[0]), round(box[1])
    return left, top, round(box[0] + box[2]) - left, round(box[1] + box[3]) - top


@dataclass(frozen=True)
class CandidateReport:
    """One position in a stored picture that a search verified or rejected."""

    name: str
    match: bool
    score: float
    box: tuple[int, int, int, int]  # x, y, width and height, as a hit's
    stage: str  # the name of the stage that found it
    reason: str | None  # for its rejection, as "rule: details"; None for a match


@dataclass(frozen=True)
class Answer:
    cue: str
    verdict: Verdict
    hits: list[Hit]  # best first, one for each picture
    candidates: list[CandidateReport] | None = None  # only if `explain` was requested

    def get_hit_verdict(self, hit: Hit | CandidateReport) -> Verdict:
        """Return the verdict in the row of `hit`: `none` for a non-match of a matched cue."""
        return Verdict.none if self.verdict is Verdict.match and not hit.match else self.verdict
