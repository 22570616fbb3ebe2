"""Homographies, boxes and polygons. Pixel (x, y) spans x to x + 1 and y to y + 1."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Homography = NDArray[np.floating[Any]]  # (3, 3)
type Points = NDArray[np.float64]  # (n, 2) x and y
type Box = tuple[float, float, float, float]  # left, top, width, height


def make_translation(x: float, y: float) -> Homography:
    """Return the translation by (`x`, `y`)."""
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def make_scaling(x: float, y: float) -> Homography:
    """Return the scaling by the factors `x` and `y` about the origin."""
    return np.array([[x, 0, 0], [0, y, 0], [0, 0, 1]], float)


def make_rotation(angle: float) -> Homography:
    """Return the rotation about the origin by `angle` radians, from the x axis to the y axis."""
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def to_pixel_centres(homography: Homography) -> Homography:
    """Convert `homography` to OpenCV's convention, in which pixel centres are integers."""
    return make_translation(-0.5, -0.5) @ homography @ make_translation(0.5, 0.5)


def fit_homography(source_points: Points, target_points: Points) -> Homography:
    """Return the homography that maps four `source_points` to four `target_points`."""
    source, target = (np.asarray(points, np.float32) for points in (source_points, target_points))
    return np.asarray(cv2.getPerspectiveTransform(source, target), float)


def apply_orientation(array: NDArray[Any], orientation: int) -> tuple[NDArray[Any], Homography]:
    """Return `array` and the map to it after `orientation`: 1 flips x, 2 flips y, 4 transposes."""
    height, width = array.shape[:2]
    dx, dy = 1 - 2 * (orientation & 1), 1 - (orientation & 2)
    homography = np.array([[dx, 0, width * (dx < 0)], [0, dy, height * (dy < 0)], [0, 0, 1]], float)
    array = array[::dy, ::dx]
    if orientation & 4:
        array, homography = array.swapaxes(0, 1), homography[[1, 0, 2]]
    return np.ascontiguousarray(array), homography


def transform_points(homography: Homography, points: Points) -> Points:
    """Return `points` mapped by `homography`."""
    return np.asarray(cv2.perspectiveTransform(points[None], homography)[0], float)


def get_corners(left: float, top: float, width: float, height: float) -> Points:
    """Return the corners of a `width` × `height` box, clockwise from (`left`, `top`)."""
    right, bottom = left + width, top + height
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def get_bounding_box(points: Points) -> Box:
    """Return the smallest axis-aligned box that contains `points`."""
    xs, ys = points.T.tolist()
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def approximate_affine(homography: Homography, x: float, y: float) -> Homography:
    """Return the first-order Taylor approximation of `homography` at (`x`, `y`)."""
    point, affine = homography @ (x, y, 1.0), np.eye(3)
    jacobian = (homography[:2, :2] - np.outer(point[:2] / point[2], homography[2, :2])) / point[2]
    affine[:2, :2], affine[:2, 2] = jacobian, point[:2] / point[2] - jacobian @ (x, y)
    return affine


def compute_overlap(homography: Homography, box: Box, target_size: tuple[int, int]) -> Points:
    """Return the polygon of `box` that `homography` maps into `target_size` (width, height)."""
    polygon: list[list[float]] = get_corners(*box).tolist()
    x, y, w = homography
    # Sutherland–Hodgman clipping, against the half-plane ax + by + c ≥ 0 of each edge.
    for a, b, c in np.array([x, y, target_size[0] * w - x, target_size[1] * w - y]).tolist():
        distances, clipped = [a * px + b * py + c for px, py in polygon], []
        for i, (point, distance) in enumerate(zip(polygon, distances, strict=True)):
            if (distance < 0) != (distances[i - 1] < 0):
                t, previous = distance / (distance - distances[i - 1]), polygon[i - 1]
                clipped.append([p + t * (q - p) for p, q in zip(point, previous, strict=True)])
            if distance >= 0:
                clipped.append(point)
        polygon = clipped
    return np.array(polygon, float).reshape(-1, 2)


def compute_area(polygon: Points) -> float:
    """Return the unsigned area of `polygon`."""
    return float(cv2.contourArea(polygon.astype(np.float32))) if len(polygon) > 2 else 0.0
