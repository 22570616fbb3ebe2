"""Choosing the factor by which `sync` downscales a large picture before storing it.

The factor depends only on the shorter side, so panoramas and long screenshots keep their detail.
"""

import cv2
import numpy as np

from cliste_cli.picture import Pixels

CAMERA_FORMATS = {"JPEG", "HEIC", "AVIF"}
MIN_PHOTOGRAPH_SIDE = 750  # a downscaled photograph keeps at least this shorter side, in pixels
MAX_TEXT_PICTURE_SIDE = 2160  # pixels on the shorter side: a 4K screenshot is not downscaled
HISTOGRAM_BIN_WIDTH = 8  # 8-bit levels
MIN_BACKGROUND_FRACTION = 0.4  # of a screenshot's or scan's pixels, in the two fullest bins
MIN_STROKE_CONTRAST = 32  # 8-bit levels between a thin stroke and the background
MIN_STROKE_FRACTION = 0.001  # of the pixels: one or two lines of text


def choose_text_downscale_factor(longer_side: int, shorter_side: int, file_format: str) -> int:
    """Return the smallest factor that reduces `shorter_side` to `MAX_TEXT_PICTURE_SIDE` or less.

    `longer_side` and `file_format` are unused, but a `DecodeOptions.downscale_rule` takes them.
    """
    return -(-shorter_side // MAX_TEXT_PICTURE_SIDE)


def choose_downscale_factor(longer_side: int, shorter_side: int, file_format: str) -> int:
    """Return the factor for a picture of `longer_side` × `shorter_side` pixels, before decoding.

    A `file_format` that cameras write is assumed to hold a photograph, which is reduced further.
    `is_text_like` can check that assumption on the decoded pixels.
    """
    text_factor = choose_text_downscale_factor(longer_side, shorter_side, file_format)
    photograph_factor = max(text_factor, shorter_side // MIN_PHOTOGRAPH_SIDE)
    return photograph_factor if file_format in CAMERA_FORMATS else text_factor


def is_text_like(pixels: Pixels) -> bool:
    """Return whether `pixels`, (height, width, 3), show thin strokes on a large flat background."""
    green = np.ascontiguousarray(pixels[..., 1])
    histogram = np.bincount(
        green[::4, ::4].ravel() // HISTOGRAM_BIN_WIDTH, minlength=256 // HISTOGRAM_BIN_WIDTH
    )
    is_background_bin = histogram >= np.sort(histogram)[-2]
    if histogram[is_background_bin].sum() < MIN_BACKGROUND_FRACTION * histogram.sum():
        return False
    stroke_pixel_count = 0
    for operation in (cv2.MORPH_CLOSE, cv2.MORPH_OPEN):  # erases dark strokes, then light ones
        erased = np.asarray(cv2.morphologyEx(green, operation, np.ones((3, 3), np.uint8)), np.uint8)
        is_stroke = cv2.absdiff(green, erased) > MIN_STROKE_CONTRAST
        stroke_pixel_count += int(is_background_bin[erased[is_stroke] // HISTOGRAM_BIN_WIDTH].sum())
    return stroke_pixel_count > MIN_STROKE_FRACTION * green.size
