"""Box-filtered resampling of luma under a homography. An unknown sample has the value −1."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from cliste_cli.compilation import jit_fastmath, jit_helper
from cliste_cli.picture import Mask
from cliste_cli.retrieval.geometry import Box, Homography, make_scaling
from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.paging import Float64Array
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, UInt8Array

type SummedAreaTable = Float64Array  # (height + 1, width + 1)
MAX_UNKNOWN_FRACTION = 0.01  # of a cell's pixels; with more, or out of bounds, it is unknown


class SampleGrid(NamedTuple):
    """Square cells of `step` pixels in a stored picture, aligned with its thumbnail's pixels."""

    left: int
    top: int
    step: int
    row_count: int
    column_count: int

    @classmethod
    def from_box(cls, box: Box, step: int) -> SampleGrid:
        """Return the grid of whole `step`-pixel cells inside `box`, with 0.1 pixel of tolerance."""
        (x, y, width, height), scale = box, THUMBNAIL_SCALE
        left, top = (int(max(0, edge + scale - 0.1)) // scale * scale for edge in (x, y))
        extents = y + height - top, x + width - left
        return cls(left, top, step, *(int(max(0, extent + 0.1)) // step for extent in extents))

    @property
    def to_picture(self) -> Homography:
        """The transform from grid coordinates to the picture's pixels."""
        return np.array([[self.step, 0, self.left], [0, self.step, self.top], [0, 0, 1]], float)

    @property
    def from_picture(self) -> Homography:
        """The inverse of `to_picture`."""
        scale = 1 / self.step
        return np.array([[scale, 0, -self.left * scale], [0, scale, -self.top * scale], [0, 0, 1]])

    def sample_thumbnail(self, luma: UInt8Array) -> Plane:
        """Return the cell means of the thumbnail `luma`. THUMBNAIL_SCALE must divide `step`."""
        left, top, step = (value // THUMBNAIL_SCALE for value in self[:3])
        region = luma[top : top + self.row_count * step, left : left + self.column_count * step]
        plane = region.astype(np.float32)
        if step == 1:
            return plane
        size = self.column_count, self.row_count
        return np.asarray(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), np.float32)


@dataclass(frozen=True)
class IntegralImage:
    """A luma plane as summed-area tables, which give the mean of any box in constant time."""

    sums: SummedAreaTable
    unknown_sums: SummedAreaTable  # of the unknown pixels' mask; empty if there is none
    from_picture: Homography  # from the full-size picture's pixels to the plane's

    @classmethod
    def from_luma(
        cls, luma: UInt8Array, from_picture: Homography, unknown_mask: Mask | None = None
    ) -> IntegralImage:
        """Integrate `luma` and its `unknown_mask`. `from_picture` maps picture pixels to theirs."""
        unknown = np.empty((0, 0)) if unknown_mask is None else _make_table(unknown_mask.view("u1"))
        return cls(_make_table(luma), unknown, from_picture)

    @classmethod
    def from_thumbnail(cls, luma: UInt8Array) -> IntegralImage:
        """Integrate the thumbnail `luma`, to be sampled in its picture's pixel coordinates."""
        return cls.from_luma(luma, make_scaling(1 / THUMBNAIL_SCALE, 1 / THUMBNAIL_SCALE))

    def sample(self, grid_to_picture: Homography, row_count: int, column_count: int) -> Plane:
        """Return (`row_count`, `column_count`) means of the unit cells under `grid_to_picture`."""
        means = np.empty((row_count, column_count), np.float32)
        _sample_warped(means, self.sums, self.unknown_sums, self.from_picture @ grid_to_picture)
        return means

    def downsample(self, cell_size: Float64Array, row_count: int, column_count: int) -> Plane:
        """Return the means of cells of `cell_size` (width, height), which must all be in bounds."""
        cell_width, cell_height = (cell_size * self.from_picture.diagonal()[:2]).tolist()
        means, unknown = np.empty((2, row_count, column_count), np.float32)
        _sample_scaled(means, self.sums, cell_width, cell_height, np.zeros(column_count))
        if len(self.unknown_sums):
            sums = self.unknown_sums
            _sample_scaled(unknown, sums, cell_width, cell_height, np.zeros(column_count))
            means[unknown > MAX_UNKNOWN_FRACTION] = -1
        return means

    def sample_grid(self, grid: SampleGrid, homography: Homography) -> Plane:
        """Return the cell means of `grid`. `homography` maps the grid's picture to this one."""
        return self.sample(homography @ grid.to_picture, grid.row_count, grid.column_count)


def _make_table(plane: UInt8Array) -> SummedAreaTable:
    return np.asarray(cv2.integral(plane, sdepth=cv2.CV_64F), float)


@jit_helper
def _read_bilinear(sums: SummedAreaTable, x: float, y: float) -> float:
    column, row, one = np.uint32(x), np.uint32(y), np.uint32(1)
    dx, dy = x - column, y - row
    upper = sums[row, column] + dx * (sums[row, column + one] - sums[row, column])
    row += one
    lower = sums[row, column] + dx * (sums[row, column + one] - sums[row, column])
    total: float = upper + dy * (lower - upper)
    return total


@jit_helper
def _sum_box(sums: SummedAreaTable, left: float, top: float, right: float, bottom: float) -> float:
    above = _read_bilinear(sums, right, top) - _read_bilinear(sums, left, top)
    return _read_bilinear(sums, right, bottom) - _read_bilinear(sums, left, bottom) - above


@jit_fastmath
def _sample_warped(
    means: Plane, sums: SummedAreaTable, unknown: SummedAreaTable, h: Homography
) -> None:
    """Fill `means`, averaging each cell under `h` as an upright box of ≥ 1 pixel per side."""
    height, width = sums.shape[0] - 1.000001, sums.shape[1] - 1.000001
    for row in range(means.shape[0]):
        for column in range(means.shape[1]):
            means[row, column] = -1
            u, v = column + 0.5, row + 0.5
            depth = h[2, 0] * u + h[2, 1] * v + h[2, 2]
            if depth < 1e-6:
                continue
            scale = 1 / depth
            x = (h[0, 0] * u + h[0, 1] * v + h[0, 2]) * scale
            y = (h[1, 0] * u + h[1, 1] * v + h[1, 2]) * scale
            spread_x = (h[0, 0] - x * h[2, 0]) ** 2 + (h[0, 1] - x * h[2, 1]) ** 2
            spread_y = (h[1, 0] - y * h[2, 0]) ** 2 + (h[1, 1] - y * h[2, 1]) ** 2
            dx, dy = max(1.0, spread_x**0.5 * scale) / 2, max(1.0, spread_y**0.5 * scale) / 2
            if not (0.8 * dx <= x <= width - 0.8 * dx and 0.8 * dy <= y <= height - 0.8 * dy):
                continue  # over a tenth of the box's width or height is out of bounds
            left, right = max(0.0, x - dx), min(width, x + dx)
            top, bottom = max(0.0, y - dy), min(height, y + dy)
            area = (right - left) * (bottom - top)
            limit = MAX_UNKNOWN_FRACTION * area
            if not len(unknown) or _sum_box(unknown, left, top, right, bottom) < limit:
                means[row, column] = max(0.0, _sum_box(sums, left, top, right, bottom) / area)


@jit_fastmath
def _sample_scaled(
    means: Plane, sums: SummedAreaTable, dx: float, dy: float, column_sums: Float64Array
) -> None:
    """Fill `means` for cells of `dx` × `dy`. `column_sums` is scratch space, initially zero."""
    height, width = sums.shape[0] - 1.000001, sums.shape[1] - 1.000001
    for row in range(means.shape[0]):
        y, previous = min(height, (row + 1) * dy), 0.0
        for column in range(means.shape[1]):
            corner = _read_bilinear(sums, min(width, (column + 1) * dx), y)
            means[row, column] = max(0.0, (corner - previous - column_sums[column]) / (dx * dy))
            column_sums[column], previous = corner - previous, corner
