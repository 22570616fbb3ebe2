"""Searches a gallery with one of its own pictures as the cue."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cliste_cli.copies.gallery import Gallery
from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.candidate_list import verify_hypotheses
from cliste_cli.retrieval.candidates.keypoints import propose_by_keypoints
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.keypoints.hypotheses import ScaleOctave
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE
from cliste_cli.retrieval.verification import Candidate, verify_alignment

MAX_FULL_RESOLUTION_AREA = 256**2  # pixels up to which the cue is decoded, not a thumbnail
OCTAVES = [ScaleOctave(side, keypoint_count=n) for side, n in ((18, 32), (36, 32), (72, 64))]
NEIGHBOUR_COUNT = 5  # of each keypoint, of which one may be itself
MAX_KEYPOINT_CANDIDATES = 6
MAX_HASH_CANDIDATES = 2


class CopyProposal(NamedTuple):
    candidate: Candidate
    homography: Homography  # from its stored pixels to those of the picture that was searched for


def propose_copies(gallery: Gallery, picture_id: int, thresholds: Thresholds) -> list[CopyProposal]:
    """Return the pictures of `gallery` that align with `picture_id`, the likeliest original first.
    Those from the global hash may be unverified, since a smooth picture has little evidence."""
    index, size = gallery.index, gallery.index.get_size(picture_id)
    if picture_id not in gallery.signatures:
        return []
    if size[0] * size[1] <= MAX_FULL_RESOLUTION_AREA:
        cue, scale = Cue(Picture("", gallery.get_pixels(picture_id))), 1
    else:
        cue, scale = Cue.from_thumbnail(np.array(index.get_luma(picture_id))), THUMBNAIL_SCALE
    hypotheses = propose_by_keypoints(
        gallery.keypoint_index, cue, OCTAVES, NEIGHBOUR_COUNT, None, picture_id
    )
    limits = replace(thresholds, max_consecutive_failures=thresholds.max_copy_failures)
    found = verify_hypotheses(index, cue, hypotheses, limits, (), MAX_KEYPOINT_CANDIDATES, True)
    candidates = {match.picture_id: match for match in reversed(found) if match.is_verified}
    signature, to_stored = gallery.signatures[picture_id], geometry.make_scaling(scale, scale)
    similar = gallery.hash_index.propose(signature, picture_id, MAX_HASH_CANDIDATES, thresholds)
    for other_id, orientation in similar.items():
        oriented = make_unit_homography(orientation)
        to_other = geometry.make_scaling(*index.get_size(other_id)) @ oriented
        homography = geometry.make_scaling(*np.divide(size, scale)) @ np.linalg.inv(to_other)
        is_plausible = np.linalg.cond(homography[:2, :2]) <= thresholds.max_copy_anisotropy
        if other_id not in candidates and is_plausible:
            alignment = Alignment(cue, index.get_luma(other_id), homography)
            candidates[other_id] = verify_alignment(other_id, alignment, thresholds)
    ranked = sorted(candidates.values(), key=lambda match: gallery.ranks[match.picture_id])
    return [CopyProposal(match, to_stored @ match.alignment.homography) for match in ranked]


def make_unit_homography(orientation: int) -> Homography:
    """Return the homography of `orientation` (0–7) on the unit square."""
    return geometry.apply_orientation(np.empty((1, 1)), orientation)[1]
