"""Estimation, projection and application of optical flow on a grid of bounded size.

A flow has the shape (height, width, 2). It points from each pixel to that pixel's position one
frame earlier, as (x, y) in grid pixels.
"""

import math
from typing import Any

import cv2
import numpy as np

from cliste_cli.compilation import jit_fastmath
from cliste_cli.video.planes import Plane, Shape, blur_plane, resize_plane, to_luma, to_pixels

MAX_GRID_PIXELS = 90_000
MIN_GRID_SIDE = 32  # pixels that the flow estimator needs for a pyramid of patches
SMOOTHNESS_WEIGHT = 7  # a third of OpenCV's default, so that small objects keep their own flow
SMOOTHNESS_PER_NOISE_VARIANCE = 16_000  # times the noise variance, is added to that weight
_NO_INITIAL_FLOW: Any = None  # DISOpticalFlow.calc accepts None, but its type stub does not


def compute_grid_shape(shape: Shape) -> tuple[int, int]:
    """Return the flow grid's height and width for frames of `shape`."""
    factor = math.ceil(math.sqrt(shape[0] * shape[1] / MAX_GRID_PIXELS))
    return max(shape[0] // factor, MIN_GRID_SIDE), max(shape[1] // factor, MIN_GRID_SIDE)


def estimate_flow(present: Plane, previous: Plane, noise_variance: float) -> Plane:
    """Return the flow from `present` to `previous`, smoother for a higher `noise_variance`.

    Both are RGB pictures on the grid. Uses dense inverse search. Sparse patches at full resolution
    are more accurate than dense patches at half resolution.
    """
    estimator = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_MEDIUM)
    estimator.setFinestScale(0)
    estimator.setPatchStride(5)
    estimator.setGradientDescentIterations(6)
    estimator.setVariationalRefinementIterations(4)
    estimator.setVariationalRefinementAlpha(
        SMOOTHNESS_WEIGHT + SMOOTHNESS_PER_NOISE_VARIANCE * noise_variance
    )
    return estimator.calc(
        to_pixels(to_luma(present)), to_pixels(to_luma(previous)), _NO_INITIAL_FLOW
    )


def rescale_flow(flow: Plane, shape: Shape) -> Plane:
    """Return `flow` resized to `shape`, with its vectors in pixels of that size."""
    if shape[:2] == flow.shape[:2]:
        return flow
    scale = np.array([shape[1] / flow.shape[1], shape[0] / flow.shape[0]] * flow.shape[1], "f")
    return resize_plane(flow * scale.reshape(-1, 2), shape)


def warp_by_flow(plane: Plane, flow: Plane, bicubic: bool = False) -> Plane:
    """Return `plane`, of any size, moved one frame forward by `flow`; bilinear unless `bicubic`."""
    flags = (cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR) | cv2.WARP_RELATIVE_MAP
    flow = rescale_flow(flow, plane.shape)
    return cv2.remap(plane, flow, None, flags, borderMode=cv2.BORDER_REPLICATE)


def project_flow(flow: Plane, priority: Plane) -> tuple[Plane, Plane]:
    """Return the next frame's flow, if each pixel of `flow` keeps its velocity, and its coverage.

    Velocities that land on the same pixel are averaged with the weights `priority` (height, width).
    The coverage counts them: it is 0 in a disocclusion and 2 in an occlusion.
    """
    *weighted_sums, weight, coverage = cv2.split(blur_plane(_splat_flow(flow, priority), 0.7))
    # Where nothing lands, the result falls back to `flow`.
    components = [
        (weighted_sum + 1e-3 * flow[..., axis]) / (weight + 1e-3)
        for axis, weighted_sum in enumerate(weighted_sums)
    ]
    return cv2.merge(components), coverage


@jit_fastmath
def _splat_flow(flow: Plane, priority: Plane) -> Plane:
    """Forward-warp `flow` by itself, bilinearly.

    Returns (height, width, 4): the weighted sums of x and y, the sum of weights, and the coverage.
    """
    height, width = priority.shape
    sums = np.zeros((height + 1, width + 1, 4), np.float32)
    for y in range(height):
        for x in range(width):
            target_x, target_y = x - flow[y, x, 0], y - flow[y, x, 1]
            if not (0 <= target_x <= width - 1 and 0 <= target_y <= height - 1):
                continue
            for corner in range(4):
                row, column = int(target_y) + corner // 2, int(target_x) + corner % 2
                fraction = np.float32((1 - abs(target_x - column)) * (1 - abs(target_y - row)))
                weight = priority[y, x] * fraction
                sums[row, column, 0] += weight * flow[y, x, 0]
                sums[row, column, 1] += weight * flow[y, x, 1]
                sums[row, column, 2] += weight
                sums[row, column, 3] += fraction
    return sums[:height, :width]
