"""Image pyramids of partly hidden pictures, and the rectangles that bound the work on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.atoms.dictionary import Floats, Ints
from cliste_cli.picture import Mask

MAX_SECTION_SIZE = 320  # pixels along a side of a section: a box that is processed at once
MAX_RUN_GAP = 96  # pixels; holes that are further apart are processed separately
_NEIGHBOURHOOD_KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Rect:
    """A rectangle of array indices, which excludes `bottom` and `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices."""
        return np.s_[self.top : self.bottom, self.left : self.right]

    @property
    def edges(self) -> tuple[int, int, int, int]:
        """The tuple (top, left, bottom, right)."""
        return self.top, self.left, self.bottom, self.right

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width."""
        return self.bottom - self.top, self.right - self.left

    def clip_to_shape(self, shape: tuple[int, ...]) -> Rect:
        """Return the intersection with the bounds of an array of `shape`."""
        ends = min(self.bottom, shape[0]), min(self.right, shape[1])
        return Rect(max(self.top, 0), max(self.left, 0), *ends)

    def expand(self, margin: int, multiple: int = 1) -> Rect:
        """Return the rectangle with each edge moved out by `margin`, then out to a `multiple`."""
        top, left = ((edge - margin) // multiple * multiple for edge in (self.top, self.left))
        ends = (-((edge + margin) // -multiple) * multiple for edge in (self.bottom, self.right))
        return Rect(top, left, *ends)

    def to_relative(self, outer: Rect) -> Rect:
        """Return the rectangle relative to the top left corner of `outer`."""
        y, x = outer.top, outer.left
        return Rect(self.top - y, self.left - x, self.bottom - y, self.right - x)

    def to_relative_slices(self, outer: Rect) -> tuple[slice, slice]:
        """Return the slices that select this rectangle from a crop of `outer`."""
        return self.to_relative(outer).slices


def compute_bounding_box(mask: Mask) -> Rect:
    """Return the bounding box of the true pixels of `mask`, which must have at least one."""
    rows, columns = (np.flatnonzero(mask.any(axis)).tolist() for axis in (1, 0))
    return Rect(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)


def crop_with_padding(array: NDArray[Any], box: Rect, repeat_edge: bool = False) -> Floats:
    """Return `box` of `array` as float32, padded with zeros, or edge values if `repeat_edge`.

    `box` must overlap `array`.
    """
    height, width = array.shape[:2]
    cropped = array[max(box.top, 0) : box.bottom, max(box.left, 0) : box.right].astype(np.float32)
    padding = np.maximum([-box.top, box.bottom - height, -box.left, box.right - width], 0)
    top, bottom, left, right = padding.tolist()
    border = cv2.BORDER_REPLICATE if repeat_edge else cv2.BORDER_CONSTANT
    return np.asarray(cv2.copyMakeBorder(cropped, top, bottom, left, right, border), np.float32)


def upsample_box(coarse: Floats, box: Rect) -> Floats:
    """Return `box` of the 2× cubic upsampling of `coarse`, clamped locally to prevent ringing."""
    even_box = box.expand(4, 2)
    coarse_box = Rect(*(edge // 2 for edge in even_box.edges))
    cropped = crop_with_padding(coarse, coarse_box, repeat_edge=True)
    upsampled = cv2.resize(cropped, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    minima, maxima = (
        cv2.resize(operation(cropped, _NEIGHBOURHOOD_KERNEL), None, fx=2, fy=2)
        for operation in (cv2.erode, cv2.dilate)
    )
    return np.asarray(upsampled.clip(minima, maxima)[box.to_relative_slices(even_box)], np.float32)


def find_runs(indices: Ints) -> list[list[int]]:
    """Return [start, stop) of each run of sorted `indices`, split at gaps over `MAX_RUN_GAP`."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > MAX_RUN_GAP) + 1)
    return [[int(run[0]), int(run[-1]) + 1] for run in runs if len(run)]


def iter_sections(target_mask: Mask, max_size: int = MAX_SECTION_SIZE) -> Iterator[Rect]:
    """Yield disjoint boxes, with sides of at most `max_size`, that cover `target_mask`."""
    for y, x in product(*(range(0, length, max_size) for length in target_mask.shape)):
        tile = target_mask[y : y + max_size, x : x + max_size]
        for top, bottom in find_runs(np.flatnonzero(tile.any(1))):
            for left, right in find_runs(np.flatnonzero(tile[top:bottom].any(0))):
                yield Rect(y + top, x + left, y + bottom, x + right)


def compute_distance_transform(targets: Mask) -> Floats:
    """Return each pixel's approximate Euclidean distance to the nearest pixel of `targets`.

    If `targets` is all false, every distance is larger than the picture.
    """
    distances = cv2.distanceTransform((~targets).astype(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(distances, np.float32)


@dataclass(frozen=True)
class PyramidLevel:
    """A partly hidden picture, in which each pixel is the mean of the visible area it covers."""

    pixels: NDArray[Any]  # (height, width, channel): RGB and any further channels, or features
    visibility: NDArray[Any]  # (height, width) visible fraction of each pixel's area, in 0..1

    def crop(self, box: Rect) -> PyramidLevel:
        """Return `box` of the level as float32, with hidden and out-of-bounds pixels set to 0."""
        visibility = crop_with_padding(self.visibility, box)
        pixels = crop_with_padding(self.pixels, box)
        pixels[visibility == 0] = 0
        return PyramidLevel(pixels, visibility)

    def downsample(self) -> PyramidLevel:
        """Return the level at half the size, rounded up. Sections bound the temporary memory."""
        height, width = (-(-side // 2) for side in self.visibility.shape)
        pixels = np.empty((height, width, self.pixels.shape[2]), np.float32)
        visibility = np.empty((height, width), np.float32)
        for box in iter_sections(np.ones((height, width), bool)):
            source_box = Rect(2 * box.top, 2 * box.left, 2 * box.bottom, 2 * box.right)
            weights = crop_with_padding(self.visibility, source_box, repeat_edge=True)
            premultiplied = downsample_by_factor(
                crop_with_padding(self.pixels, source_box, repeat_edge=True) * weights[..., None], 2
            )
            visibility[box.slices] = downsample_by_factor(weights, 2)
            pixels[box.slices] = (
                premultiplied / np.maximum(visibility[box.slices], 1e-20)[..., None]
            )
        return PyramidLevel(pixels, visibility)


def downsample_by_factor(array: Floats, factor: int) -> Floats:
    """Return the means of `factor` × `factor` blocks of `array`, whose sides `factor` divides."""
    size = array.shape[1] // factor, array.shape[0] // factor
    return np.asarray(cv2.resize(array, size, interpolation=cv2.INTER_AREA), np.float32)


def downsample_by_two(array: Floats) -> Floats:
    """Return the means of 2×2 blocks of `array`, repeating the edge of a side that is odd."""
    padding = 0, len(array) % 2, 0, array.shape[1] % 2
    return downsample_by_factor(
        np.asarray(cv2.copyMakeBorder(array, *padding, cv2.BORDER_REPLICATE), np.float32), 2
    )


def interpolate_push_pull(level: PyramidLevel) -> Floats:
    """Return `level.pixels`, with hidden values interpolated smoothly from coarser levels."""
    values, visibility = level.pixels, level.visibility
    if visibility.min() > 0.99 or visibility.size == 1:
        return values
    coarse_visibility = downsample_by_two(visibility)
    coarse_values = (
        downsample_by_two(values * visibility[..., None])
        / np.maximum(coarse_visibility, 1e-9)[..., None]
    )
    coarse_level = PyramidLevel(coarse_values, np.minimum(2 * coarse_visibility, 1))
    height, width = visibility.shape
    upsampled = cv2.pyrUp(interpolate_push_pull(coarse_level))[:height, :width]
    return np.asarray(upsampled + visibility[..., None] * (values - upsampled), np.float32)
