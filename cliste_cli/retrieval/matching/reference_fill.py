"""Prepares a stored picture to fill the holes of a damaged copy of it.

The test is stricter than a match: another shot of the scene, or another filled form, fills nothing.
"""

import cv2
import numpy as np

from cliste_cli.picture import Mask, Picture, Pixels
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment, refine_alignment
from cliste_cli.retrieval.cue import Cue, convert_to_luma, get_hidden_mask
from cliste_cli.retrieval.difference import PIXEL_SIGMA, compute_difference, match_tone
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE

REFINEMENT_SAMPLES = 400  # along the side of a square as large as the overlap
HOLE_MARGIN = 2  # pixels around a hole that its cause may have touched


def fit_source(
    picture: Picture, source: Pixels, homography: Homography, thresholds: Thresholds
) -> tuple[Pixels, Mask] | None:
    """Return `source` in the pose and colours of `picture`, and the mask of the pixels that it
    covers; or None if a visible pixel differs. `homography` roughly maps it onto `picture`."""
    size = picture.pixels.shape[1], picture.pixels.shape[0]
    homography = _refine_homography(picture, source, homography, thresholds)
    affine = geometry.approximate_affine(np.linalg.inv(homography), size[0] / 2, size[1] / 2)
    scale = float(abs(np.linalg.det(affine)) ** 0.5)  # source pixels for each of the picture's
    warped, coverage_mask = _warp_source(source, homography, size, scale)
    visible_mask = coverage_mask & ~get_hidden_mask(picture)
    kernel = np.ones((2 * HOLE_MARGIN + 1,) * 2, np.uint8)
    is_compared = cv2.erode(visible_mask.view(np.uint8), kernel) > 0
    target = np.where(is_compared, convert_to_luma(picture.pixels), np.float32(-1))
    luma = match_tone(convert_to_luma(warped).astype(np.float32), target)
    difference = compute_difference(target, luma, PIXEL_SIGMA / min(1, scale), thresholds)
    if not difference.has_same_pixels(thresholds.fill_tolerance):
        return None
    return _match_colours(warped, picture.pixels, visible_mask), coverage_mask


def _refine_homography(
    picture: Picture, source: Pixels, homography: Homography, thresholds: Thresholds
) -> Homography:
    """Refine on the pixels of `source`, since a homography from a thumbnail may be a pixel off."""
    scaling = geometry.make_scaling(THUMBNAIL_SCALE, THUMBNAIL_SCALE)  # `source` acts as thumbnail
    initial = Alignment(Cue(picture), convert_to_luma(source), homography @ np.linalg.inv(scaling))
    if (alignment := refine_alignment(initial, thresholds, REFINEMENT_SAMPLES)) is None:
        return homography
    corners, refined = alignment.polygon / THUMBNAIL_SCALE, alignment.homography @ scaling
    shifts = geometry.transform_points(refined, corners)
    shifts -= geometry.transform_points(homography, corners)
    return refined if abs(shifts).max() > 0.1 else homography  # which may be exact


def _warp_source(
    source: Pixels, homography: Homography, size: tuple[int, int], scale: float
) -> tuple[Pixels, Mask]:
    if scale > 1.4:  # cubic interpolation would alias
        small = np.maximum(1, np.round(np.divide(source.shape[1::-1], scale))).astype(int)
        homography = homography @ geometry.make_scaling(*source.shape[1::-1] / small)
        source = np.asarray(cv2.resize(source, small.tolist(), interpolation=cv2.INTER_AREA), "u1")
    matrix, ones = geometry.to_pixel_centres(homography), np.ones(source.shape[:2], np.uint8)
    pixels = cv2.warpPerspective(source, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    coverage = cv2.warpPerspective(ones, matrix, size, flags=cv2.INTER_NEAREST)
    return np.asarray(pixels, np.uint8), np.asarray(coverage, bool)


def _match_colours(source: Pixels, target: Pixels, mask: Mask) -> Pixels:
    """Return `source` under an affine colour map, if that removes 3/4 of its error in `mask`."""
    indices = np.flatnonzero(mask)
    indices = indices[:: len(indices) // 20_000 + 1]
    inputs, targets = (image.reshape(-1, 3)[indices].astype(float) for image in (source, target))
    design, ridge = np.column_stack([inputs, np.full(len(inputs), 255)]), len(inputs) * np.eye(4)
    matrix = np.linalg.solve(design.T @ design + ridge, design.T @ targets + ridge[:, :3])
    if 4 * np.square(targets - design @ matrix).mean() >= np.square(targets - inputs).mean():
        return source
    return np.asarray(cv2.transform(source, matrix.T * (1, 1, 1, 255)), np.uint8)
