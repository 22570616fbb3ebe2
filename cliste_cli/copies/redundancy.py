"""Decides whether two stored pictures are whole copies, and which is the original."""

import cv2
import numpy as np

from cliste_cli.copies.gallery import Gallery
from cliste_cli.picture import Pixels
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.cue import convert_to_luma
from cliste_cli.retrieval.difference import (
    PIXEL_SIGMA,
    THUMBNAIL_SIGMA,
    compute_colour_excess,
    compute_difference,
)
from cliste_cli.retrieval.thresholds import Thresholds


def find_original(
    gallery: Gallery, thresholds: Thresholds, first_id: int, second_id: int, orientation: int
) -> int | None:
    """Return the id of the better of two pictures if they are copies, and otherwise None.
    `first_id` has the better rank in `gallery`, and `orientation` (0–7) maps it to `second_id`."""
    index, first, second = gallery.index, gallery.entries[first_id], gallery.entries[second_id]
    if first.has_conflicting_metadata(second) or first.is_possible_upscale_of(second):
        return None
    if not orientation and index.get_size(first_id) == index.get_size(second_id):
        # No codec has touched the thumbnails, so fainter changes show in them.
        a, b = (luma.astype(np.float32) for luma in map(index.get_luma, (first_id, second_id)))
        difference = compute_difference(a, b, THUMBNAIL_SIGMA, thresholds)
        if not difference.has_same_pixels(thresholds.thumbnail_tolerance):
            return None
    pixels, other_pixels = gallery.get_pixels(first_id), gallery.get_pixels(second_id)
    if not is_copy(geometry.apply_orientation(pixels, orientation)[0], other_pixels, thresholds):
        return None
    if first.sort_key[:2] == second.sort_key[:2] and first.area > thresholds.min_blockiness_area:
        limit = thresholds.min_blockiness_ratio * measure_blockiness(other_pixels)
        return second_id if measure_blockiness(pixels) > limit else first_id
    return first_id


def is_copy(first: Pixels, second: Pixels, thresholds: Thresholds) -> bool:
    """Return whether `first` and `second` (height, width, 3), of any sizes but one orientation,
    differ in detail, position, tone and colour by no more than resizing and compression explain."""
    size = np.minimum(first.shape[1::-1], second.shape[1::-1]).tolist()
    resized = (cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for pixels in (first, second))
    a, b = (
        np.asarray(cv2.cvtColor(rgb.astype("f4"), cv2.COLOR_RGB2YCrCb), "f4") for rgb in resized
    )
    factor = 1.0 if first.shape == second.shape else thresholds.resized_tolerance_factor
    cast = abs(cv2.resize(a - b, (3, 3), interpolation=cv2.INTER_AREA)).max()
    difference = compute_difference(a[..., 0], b[..., 0], factor * PIXEL_SIGMA, thresholds)
    return bool(
        difference.has_same_pixels(thresholds.copy_tolerance)
        and difference.shift < factor * thresholds.max_shift
        and cast < factor * thresholds.max_colour_cast
        and compute_colour_excess(a[..., 1:], b[..., 1:], thresholds) < thresholds.copy_tolerance
    )


def measure_blockiness(pixels: Pixels) -> float:
    """Return the ratio of the steps in `pixels` across JPEG's 8×8 grid to the mean step."""
    luma = convert_to_luma(pixels).astype(np.float32)
    a, b = (np.minimum(abs(np.diff(plane, axis=0)), 8).mean(axis=1) for plane in (luma, luma.T))
    return float((a[7::8].sum() + b[7::8].sum()) / ((a.sum() + b.sum()) / 8 + 1e-6))
