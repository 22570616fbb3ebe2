"""Measures where two aligned pictures differ. Every test for "the same pixels" is made here.

Resizing and compression leave errors that are small, and equal wherever the contrast is equal. A
changed digit or a moved hand leaves an error that is an outlier among the blocks of its contrast.
"""

from typing import NamedTuple

import cv2
import numpy as np

from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.thresholds import Thresholds

PIXEL_SIGMA = 1.2  # of the blur under which pixels are compared
THUMBNAIL_SIGMA = 0.6  # and thumbnails, whose pixels are means already
BLOCK_SIDE = 8  # samples
CONTRAST_BIN_EDGES = 4, 8, 16, 32, 64, 128  # grey levels


class Difference(NamedTuple):
    excess: Plane  # for each block, the grey levels of error that resampling does not explain
    shift: float  # samples by which the two planes are misaligned

    def has_same_pixels(self, tolerance: float) -> bool:
        """Return whether the excess of every block is below `tolerance`, in grey levels."""
        return bool((self.excess < tolerance).all())


def compute_difference(
    first: Plane, second: Plane, sigma: float, thresholds: Thresholds
) -> Difference:
    """Return the difference of the aligned luma planes `first` and `second` (rows, columns), after
    a Gaussian blur of `sigma` samples. A sample that is −1 in either is unknown, and is skipped."""
    valid_mask = (first >= 0) & (second >= 0)
    second = np.maximum(second, 0)
    first = np.where(valid_mask, first, second)
    first, second = blur_plane(first, sigma), blur_plane(second, sigma)
    residual, shift = _subtract_resampling(second - first, (first + second) / 2, thresholds)
    errors = _pool_maximum(abs(residual) * valid_mask)
    contrast = _pool_maximum(cv2.morphologyEx(first, cv2.MORPH_GRADIENT, np.ones((5, 5), "u1")))
    bins = (np.digitize(contrast, CONTRAST_BIN_EDGES) + 1) * _pool_maximum(valid_mask.view("u1"))
    baseline = np.empty_like(errors)
    for contrast_bin in np.unique(bins):  # bin 0 holds the unknown blocks
        baseline[bins == contrast_bin] = np.quantile(errors[bins == contrast_bin], 0.75)
    limit = thresholds.max_baseline_error + thresholds.max_baseline_error_slope * contrast
    excess = errors - thresholds.outlier_factor * np.minimum(baseline, limit)
    return Difference(excess.astype(np.float32), shift)


def compute_colour_excess(first: Plane, second: Plane, thresholds: Thresholds) -> float:
    """Return the largest error, in levels, between the aligned chroma planes `first` and `second`
    (rows, columns, 2) that compression does not explain."""
    errors = _pool_maximum(abs(blur_plane(first - second, 4.0)).max(axis=2))
    baseline = min(float(np.quantile(errors, 0.75)), thresholds.copy_tolerance)
    return float(errors.max()) - thresholds.outlier_factor * baseline


def match_tone(source: Plane, target: Plane) -> Plane:
    """Return `source` under the 32-point tone curve that best maps it to `target`, which has the
    same shape. Unknown samples are −1, and stay so."""
    valid_mask = (source >= 0) & (target >= 0)
    if not valid_mask.any():
        return source
    _, bins, counts = np.unique(source[valid_mask] // 8, return_inverse=True, return_counts=True)
    x, y = (np.bincount(bins, plane[valid_mask]) / counts for plane in (source, target))
    return np.where(source >= 0, np.interp(source, x, y), -1).astype(np.float32)


def blur_plane(plane: Plane, sigma: float) -> Plane:
    """Return `plane` under a Gaussian blur of `sigma` samples."""
    return np.asarray(cv2.GaussianBlur(np.ascontiguousarray(plane), (0, 0), sigma), np.float32)


def _pool_maximum(plane: cv2.typing.MatLike) -> Plane:
    maxima = cv2.dilate(plane, np.ones((BLOCK_SIDE, BLOCK_SIDE), np.uint8), anchor=(0, 0))
    return np.asarray(maxima[::BLOCK_SIDE, ::BLOCK_SIDE], np.float32)


def _subtract_resampling(error: Plane, mean: Plane, thresholds: Thresholds) -> tuple[Plane, float]:
    """Return `error` less a fitted shift, stretch and blur of `mean`; and that shift in samples."""
    height, width = mean.shape
    dx, dy, dxx, dyy = (
        np.asarray(cv2.Sobel(mean, cv2.CV_32F, x, y, ksize=1, scale=(x + y) / 2), np.float32)
        for x, y in ((1, 0), (0, 1), (2, 0), (0, 2))
    )
    ramp_x, ramp_y = (np.linspace(0, 1, count, dtype=np.float32) for count in (width, height))
    ramp_y = ramp_y[:, None]
    terms = dx * ramp_x, dx * (1 - ramp_x), dy * ramp_y, dy * (1 - ramp_y), dxx, dyy
    stride = 1 + int((height * width) ** 0.5) // 200
    design = np.column_stack([term[::stride, ::stride].ravel() for term in terms])
    design, ridge = design.astype(float), 30 * np.eye(6)  # else noise in a flat plane is a shift
    targets = error[::stride, ::stride].ravel()
    weights = np.linalg.solve(design.T @ design + ridge, design.T @ targets)
    limits = np.repeat([thresholds.max_shift, thresholds.max_blur], [4, 2])
    for weight, term in zip(weights.clip(-limits, limits).tolist(), terms, strict=True):
        error = error - weight * term
    return error, float(abs(weights[:4].reshape(2, 2).mean(axis=1)).max())
