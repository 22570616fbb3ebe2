"""The in-memory picture type, and its division into cells and regions."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cliste_cli.errors import InputError

type Pixels = NDArray[np.uint8]  # (height, width, 3), sRGB
type Mask = NDArray[np.bool_]  # (height, width); in a `Picture`, true where hidden
type Box = tuple[int, int, int, int]  # left, top, width and height, in pixels
type Window = tuple[range, range]  # rows and columns of cells

CELL_SIZE = 8  # pixels along the side of a cell, which has one vector of latents
REGION_SIZE = 64  # pixels along the side of a region, which has one percept


@dataclass(frozen=True)
class Picture:
    """A named, upright picture. Hidden pixels are set to zero, so their values cannot leak."""

    name: str
    pixels: Pixels
    hidden: Mask | None = None
    icc_profile: bytes | None = None  # set only if the pixels were not converted to sRGB
    is_grey: bool = False  # the file was 8-bit grey, and the three channels are equal
    full_size: tuple[int, int] | None = None  # upright height and width, if it was downscaled
    alpha_digest: str = ""  # a digest of the file's alpha, unless that is opaque throughout

    @property
    def area(self) -> int:
        """The number of pixels."""
        return self.pixels.size // 3

    def compute_digest(self) -> str:
        """Return 16 hex digits of a SHA-256 of the size and the pixels."""
        height, width = self.pixels.shape[:2]
        hasher = hashlib.sha256(f"{height} {width}".encode())
        hasher.update(np.ascontiguousarray(self.pixels).data)
        return hasher.hexdigest()[:16]

    def composite_over_white(self) -> Picture:
        """Return the picture with its hidden pixels white and no mask, as a memory stores it."""
        if self.hidden is None:
            return self
        return replace(
            self, pixels=self.pixels | self.hidden[..., None] * np.uint8(255), hidden=None
        )

    def hide(self, mask: Mask) -> Picture:
        """Return the picture with the pixels in `mask` (height, width) hidden as well.

        The shapes must be equal: compiled kernels neither broadcast nor check bounds.
        """
        if mask.shape != self.pixels.shape[:2]:
            raise InputError(
                f"{self.name}: expected a mask with shape {self.pixels.shape[:2]}, got {mask.shape}"
            )
        mask = mask if self.hidden is None else mask | self.hidden
        pixels = self.pixels * ~mask[..., None]
        return replace(self, pixels=pixels, hidden=mask)


class OriginalInfo(NamedTuple):
    """The size of the source of a stored picture, which may have been downscaled for storage."""

    width: int
    height: int
    path: str | None = None  # of the source file, if it is known and still exists


def compute_region_grid(height: int, width: int) -> tuple[int, int]:
    """Return the row and column counts of the regions that cover `height` × `width` pixels."""
    return -(-height // REGION_SIZE), -(-width // REGION_SIZE)


def count_regions(height: int, width: int) -> int:
    """Return the number of regions that cover `height` × `width` pixels."""
    rows, columns = compute_region_grid(height, width)
    return rows * columns


def compute_full_window(height: int, width: int) -> Window:
    """Return the cell rows and columns of the regions that cover `height` × `width` pixels."""
    rows, columns = (
        range(count * REGION_SIZE // CELL_SIZE) for count in compute_region_grid(height, width)
    )
    return rows, columns


def to_regions(grid: NDArray[Any]) -> NDArray[Any]:
    """Return `grid` (8 × rows, 8 × columns, channels) as (regions, 8, 8, channels), row-major."""
    side, channel_count = REGION_SIZE // CELL_SIZE, grid.shape[2]
    blocks = grid.reshape(-1, side, grid.shape[1] // side, side, channel_count).swapaxes(1, 2)
    return blocks.reshape(-1, side, side, channel_count)


def to_grid(regions: NDArray[Any], column_count: int) -> NDArray[Any]:
    """Return `regions` as a grid that is `column_count` regions wide; inverts `to_regions`."""
    side, channel_count = regions.shape[2:]
    blocks = regions.reshape(-1, column_count, side, side, channel_count).swapaxes(1, 2)
    return blocks.reshape(-1, column_count * side, channel_count)
