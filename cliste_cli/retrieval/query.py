"""The query for a cue, and the variants of it that are searched if it does not match."""

from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Mask, Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.cue import CROP_SIDE, Cue, find_detailed_windows
from cliste_cli.retrieval.dewarping import dewarp_query
from cliste_cli.retrieval.matching.alignment_score import VERIFICATION_SAMPLES, AlignmentScore
from cliste_cli.retrieval.matching.block_statistics import BLOCK_SIZE
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.window_hashes.fitting import CueCrop

MIN_KEYPOINT_SIDE = 192  # pixels; a cue within this square may have too few keypoints
MIN_WHITE_LEVEL = 250  # of 255
CHANGE_MASK_SIDE = 256  # cells


class Query(Cue):
    """A cue with its `crop`: the most detailed window, which is looked up by window hashes."""

    @property
    def is_small_or_narrow(self) -> bool:
        """Whether the cue is so small or so narrow that it may have too few keypoints."""
        return max(self.size) <= MIN_KEYPOINT_SIDE or min(self.size) < CROP_SIDE

    @cached_property
    def mirrored_crop(self) -> CueCrop:
        return self.crop.apply_orientation(1)

    @cached_property
    def crop(self) -> CueCrop:
        return CueCrop.from_picture(self.picture, find_detailed_windows(self.picture, CROP_SIDE)[0])


def make_white_variant(
    picture: Picture, nearest: Alignment | None, thresholds: Thresholds
) -> Cue | None:
    """Return `picture` on white, as a memory stores transparency, or None if it is no cut-out.

    A cut-out has a transparent border, or one of one colour where the `nearest` reference is white.
    """

    def is_background(mask: Mask) -> bool:
        return bool(mask.mean() > thresholds.min_background_fraction)

    if picture.hidden is not None and is_background(_get_border(picture.hidden)):
        return Cue(picture.composite_over_white())
    if nearest and is_background(_get_border(nearest.reference_luma) >= MIN_WHITE_LEVEL):
        border, tolerance = _get_border(picture.pixels), thresholds.background_tolerance
        colour = np.median(border, axis=0).astype(np.int16)
        is_plain = is_background(abs(border - colour).max(axis=1) < tolerance)
        if is_plain and colour.min() < MIN_WHITE_LEVEL:
            background_mask = abs(picture.pixels - colour).max(axis=2) < tolerance
            return Cue(picture.hide(background_mask).composite_over_white())
    return None


def _get_border(image: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def make_dewarped_variant(alignment: Alignment, thresholds: Thresholds) -> Cue | None:
    """Return the cue of `alignment`, dewarped against its reference; None if that gains little."""
    before = AlignmentScore(alignment, alignment.make_grid(VERIFICATION_SAMPLES))
    if before.blocks.overall_lost_fraction <= thresholds.min_dewarp_lost_fraction:
        return None
    if (picture := dewarp_query(alignment, before.blocks.polarity)) is None:
        return None
    dewarped = Alignment(Cue(picture), alignment.reference_luma, alignment.homography)
    after = AlignmentScore(dewarped, before.grid)
    if after.evidence <= thresholds.min_dewarp_gain * before.evidence:
        return None
    return Cue(picture, before.blocks.overall_lost_fraction - after.blocks.overall_lost_fraction)


def find_changed_region(metrics: AlignmentScore) -> Mask:
    """Return a 256×256 mask over the cue of `metrics`, true where it differs from the reference."""
    alignment, shape = metrics.alignment, (CHANGE_MASK_SIDE, CHANGE_MASK_SIDE)
    to_mask = geometry.make_scaling(*np.divide(shape, alignment.cue.size)) @ alignment.homography
    to_mask = to_mask @ metrics.grid.to_picture @ geometry.make_scaling(BLOCK_SIZE, BLOCK_SIZE)
    changed = metrics.blocks.changed_mask * np.uint8(255)
    return np.asarray(cv2.warpPerspective(changed, geometry.to_pixel_centres(to_mask), shape)) > 0
