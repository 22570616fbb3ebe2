"""Float pictures and maps, and the conversions and filters that the video methods share."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Pixels

# Usually float32: a picture (height, width, 3) in 0..1, a map (height, width), or where documented
# another array, such as a flow or a weight table.
type Plane = NDArray[Any]
type Shape = tuple[int, ...]  # starts with the height and the width
INTENSITY_STEP = 1 / 255  # one level of an 8-bit picture


def to_plane(pixels: Pixels) -> Plane:
    """Return the 8-bit `pixels` as float32 in 0..1."""
    return np.multiply(pixels, np.float32(INTENSITY_STEP))


def to_pixels(plane: Plane) -> Pixels:
    """Return `plane` clipped to 0..1, scaled to 0..255 and rounded to uint8."""
    return np.asarray(cv2.addWeighted(plane, 255, plane, 0, 0, dtype=cv2.CV_8U), np.uint8)


def average_channels(picture: Plane) -> Plane:
    """Return the mean of the channels of `picture`, in a third of the time of `cv2.transform`."""
    red, green, blue = cv2.split(picture)
    return cv2.addWeighted(cv2.addWeighted(red, 0.5, blue, 0.5, 0), 2 / 3, green, 1 / 3, 0)


def to_luma(picture: Plane) -> Plane:
    """Return the BT.601 luma of `picture`. Several times faster than `average_channels`."""
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def compute_squared_error(first: Plane, second: Plane) -> Plane:
    """Return the map of (`first` − `second`)², averaged over the channels."""
    squares = first - second
    squares *= squares
    total: Plane = squares[..., 0] + squares[..., 1] + squares[..., 2]
    return total / 3


def blur_plane(plane: Plane, sigma: float) -> Plane:
    """Return `plane` blurred by a Gaussian of `sigma` pixels.

    A wide Gaussian is approximated by two box blurs, whose cost does not depend on their width.
    """
    if sigma < 2.5:
        side = int(4 * sigma + 1) | 1
        return cv2.GaussianBlur(plane, (side, side), sigma)
    box_size = (int(2.4 * sigma) | 1,) * 2
    return cv2.blur(cv2.blur(plane, box_size), box_size)


def resize_plane(plane: Plane, shape: Shape) -> Plane:
    """Return `plane` resized to `shape`, or `plane` itself if it already has that size.

    Averages over areas if the height shrinks, and otherwise interpolates bilinearly. Keeps the
    dtype, so it also serves for 8-bit pixels.
    """
    if plane.shape[:2] == shape[:2]:
        return plane
    # At exactly half the size, bilinear interpolation equals area averaging and is faster.
    is_halving = plane.shape[:2] == (2 * shape[0], 2 * shape[1])
    method = cv2.INTER_AREA if shape[0] < plane.shape[0] and not is_halving else cv2.INTER_LINEAR
    return cv2.resize(plane, (shape[1], shape[0]), interpolation=method)


def blend_planes(start: Plane, end: Plane, weight: Plane) -> Plane:
    """Return `start` + `weight` · (`end` − `start`), where `weight` is a map (height, width)."""
    return cv2.blendLinear(start, end, 1 - weight, weight)
