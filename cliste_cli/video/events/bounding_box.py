"""Axis-aligned rectangles. Points, offsets and velocities are complex numbers, x + iy."""

import math
from typing import NamedTuple


class BoundingBox(NamedTuple):
    """A rectangle given by its edges in pixels. `right` and `bottom` are exclusive."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_xywh(cls, x: float, y: float, width: float, height: float) -> BoundingBox:
        """Return the box of `width` × `height` whose top left corner is (`x`, `y`)."""
        return cls(x, y, x + width, y + height)

    @property
    def centre(self) -> complex:
        """The centre, as x + iy."""
        return complex(self.left + self.right, self.top + self.bottom) / 2

    @property
    def area(self) -> float:
        """Width × height."""
        return (self.right - self.left) * (self.bottom - self.top)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row and column slices, rounded to whole pixels and clipped at 0."""
        left, top, right, bottom = (max(0, round(edge)) for edge in self)
        return slice(top, bottom), slice(left, right)

    def expand(self, margin: float) -> BoundingBox:
        """Return this box with `margin` added on each side."""
        return BoundingBox(
            self.left - margin, self.top - margin, self.right + margin, self.bottom + margin
        )

    def translate(self, offset: complex) -> BoundingBox:
        """Return this box moved by `offset`."""
        x, y = offset.real, offset.imag
        return BoundingBox(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def union(self, other: BoundingBox) -> BoundingBox:
        """Return the smallest box that contains this one and `other`."""
        return BoundingBox(
            *map(min, self[:2], other[:2], strict=True),
            *map(max, self[2:], other[2:], strict=True),
        )

    def intersect(self, other: BoundingBox) -> BoundingBox:
        """Return the overlap with `other`. If there is none, a side has a negative length."""
        return BoundingBox(
            *map(max, self[:2], other[:2], strict=True),
            *map(min, self[2:], other[2:], strict=True),
        )

    def is_within(self, other: BoundingBox) -> bool:
        """Return whether `other` contains this box."""
        return self.union(other) == other

    def fit_inside(self, other: BoundingBox) -> BoundingBox:
        """Return this box moved minimally into `other`, and cropped only if it is too large."""
        x = max(other.left - self.left, 0) + min(other.right - self.right, 0)
        y = max(other.top - self.top, 0) + min(other.bottom - self.bottom, 0)
        return self.translate(complex(x, y)).intersect(other)

    def compute_shift_from(self, other: BoundingBox) -> complex:
        """Return the displacement from `other` that opposite edges share, so growth gives 0."""
        left, top, right, bottom = (
            edge - other_edge for edge, other_edge in zip(self, other, strict=True)
        )
        return complex(sorted((left, right, 0))[1], sorted((top, bottom, 0))[1])

    def is_near(self, other: BoundingBox) -> bool:
        """Return whether the gap to `other` is less than half of the larger box's √area."""
        return self.compute_gap(other) < math.sqrt(max(self.area, other.area)) / 2

    def compute_gap(self, other: BoundingBox) -> float:
        """Return the larger of the x and y gaps to `other`; negative if the boxes overlap."""
        x_gap = max(self.left - other.right, other.left - self.right)
        return max(x_gap, self.top - other.bottom, other.top - self.bottom)

    def compute_iou(self, other: BoundingBox) -> float:
        """Return the intersection over union with `other`."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        intersection = max(width, 0) * max(height, 0)
        return intersection / (self.area + other.area - intersection)
