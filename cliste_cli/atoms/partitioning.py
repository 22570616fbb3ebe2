"""Partitioning of a mask into parts that are filled separately, so cost follows the hole's size.

A pixel's depth is its distance from the nearest pixel outside the hole. A hole's depth is that of
its deepest pixel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from math import ceil

import cv2
import numpy as np

from cliste_cli.atoms.pyramid import Rect, compute_distance_transform, find_runs, iter_sections
from cliste_cli.picture import Mask

MAX_THIN_DEPTH = 10  # pixels; any deeper, and the smooth fill is visibly blurred
MAX_CORE_DISTANCE = 48  # pixels from a thick core within which connected thin parts count as thick
MAX_PART_LENGTH = 1024  # pixels; a longer part is split, unless it is also deep
MAX_LENGTH_TO_DEPTH_RATIO = 8  # a deep part is split only if its length / depth exceeds this


@dataclass(frozen=True)
class HolePart:
    """A part of a hole that is filled in one pass."""

    box: Rect
    depth: float  # approximate depth, in pixels, of the hole that it belongs to


def find_thick_regions(hidden: Mask) -> Mask:
    """Return the pixels of `hidden` that are deeper than `MAX_THIN_DEPTH`, or adjoin such a core.

    A pixel adjoins a core if it is connected to it and within `MAX_CORE_DISTANCE` of it.
    """
    thick_mask = np.zeros(hidden.shape, bool)
    for box in iter_sections(hidden):
        context_box = box.expand(MAX_CORE_DISTANCE + MAX_THIN_DEPTH + 2).clip_to_shape(hidden.shape)
        hole = hidden[context_box.slices]
        if (cores := compute_distance_transform(~hole) > MAX_THIN_DEPTH).any():
            thick_mask[box.slices] = _expand_cores(cores, hole)[box.to_relative_slices(context_box)]
    return thick_mask


def _expand_cores(cores: Mask, hole: Mask) -> Mask:
    """Return the pixels of `hole` that are connected to `cores` within `MAX_CORE_DISTANCE`."""
    _, labels = cv2.connectedComponents(
        (hole & (compute_distance_transform(cores) <= MAX_CORE_DISTANCE)).astype(np.uint8)
    )
    return np.isin(labels, np.unique(labels[cores]))


def partition_mask(target_mask: Mask) -> Iterator[HolePart]:
    """Yield parts whose boxes cover `target_mask` without overlap."""
    for cluster in list(_iter_cluster_boxes(target_mask, Rect(0, 0, *target_mask.shape))):
        stride = ceil(max(cluster.shape) / MAX_PART_LENGTH)
        context_box = cluster.expand(stride).clip_to_shape(target_mask.shape)
        subsampled = target_mask[context_box.slices][::stride, ::stride]
        depth = min(
            stride * float(compute_distance_transform(~subsampled).max()), max(cluster.shape)
        )
        max_length = max(MAX_PART_LENGTH, MAX_LENGTH_TO_DEPTH_RATIO * depth)
        part_counts = [ceil(side / max_length) for side in cluster.shape]
        y_edges = np.linspace(cluster.top, cluster.bottom, part_counts[0] + 1, dtype=int).tolist()
        x_edges = np.linspace(cluster.left, cluster.right, part_counts[1] + 1, dtype=int).tolist()
        for (top, bottom), (left, right) in product(pairwise(y_edges), pairwise(x_edges)):
            for box in list(_iter_cluster_boxes(target_mask, Rect(top, left, bottom, right))):
                yield HolePart(box, max(depth, 1))


def _iter_cluster_boxes(target_mask: Mask, box: Rect) -> Iterator[Rect]:
    """Yield bounding boxes of `target_mask` inside `box`, split recursively at wide empty gaps."""
    for top, bottom in find_runs(np.flatnonzero(target_mask[box.slices].any(1)) + box.top):
        strip = target_mask[top:bottom, box.left : box.right]
        for left, right in find_runs(np.flatnonzero(strip.any(0)) + box.left):
            cluster = Rect(top, left, bottom, right)
            yield from [cluster] if cluster == box else _iter_cluster_boxes(target_mask, cluster)
