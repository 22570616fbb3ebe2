"""A cue's pixels, prepared for sampling: small holes are interpolated and large ones are marked."""

from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np

from cliste_cli.compilation import jit
from cliste_cli.picture import Mask, Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.sampling import IntegralImage
from cliste_cli.retrieval.thumbnail import UInt8Array

MIN_CUE_SIDE = 16  # pixels
CROP_SIDE = 128  # pixels; the longest side of the window that is fitted as a crop
MAX_CUE_AREA = 4_500_000  # pixels; a larger cue is downsampled by an integer factor


def fill_hidden_pixels(pixels: UInt8Array, hidden_mask: Mask) -> tuple[UInt8Array, Mask]:
    """Return `pixels` (height, width, channels) interpolated under `hidden_mask`, and the mask of
    the hidden pixels that have no visible neighbour. Those are set to grey."""
    filled, unknown_mask = np.array(pixels, order="C"), np.zeros(hidden_mask.shape, bool)
    _interpolate_holes(filled, unknown_mask, np.array(hidden_mask, order="C"))
    return filled, unknown_mask


@jit
def _interpolate_holes(pixels: UInt8Array, unknown_mask: Mask, hidden_mask: Mask) -> None:
    height, width, channel_count = pixels.shape
    for y in range(height):
        for x in range(width):
            for channel in range(channel_count * hidden_mask[y, x]):
                weights = total = 0
                for v in range(max(0, y - 1), min(height, y + 2)):
                    for u in range(max(0, x - 1), min(width, x + 2)):
                        weight = (8 if v == y or u == x else 1) * (not hidden_mask[v, u])
                        weights, total = weights + weight, total + weight * pixels[v, u, channel]
                unknown_mask[y, x] = weights == 0
                pixels[y, x, channel] = (total + weights // 2) // weights if weights else 128


def get_hidden_mask(picture: Picture) -> Mask:
    """Return the (height, width) mask of the hidden pixels of `picture`, which may be all false."""
    return np.zeros(picture.pixels.shape[:2], bool) if picture.hidden is None else picture.hidden


def find_detailed_windows(picture: Picture, max_side: int) -> list[tuple[slice, slice]]:
    """Return the rows and columns of up to 64 half-overlapping windows of `picture`, each at most
    `max_side` pixels square, the most detailed first."""
    height, width = picture.pixels.shape[:2]
    corners = list(product(_list_offsets(height, max_side), _list_offsets(width, max_side)))
    rows, columns = min(height, max_side), min(width, max_side)
    if len(corners) > 1:
        stride = max(2, max_side // 32)
        green = picture.pixels[::stride, ::stride, 1].astype(np.float32)
        hidden = get_hidden_mask(picture)[::stride, ::stride]
        detail = 0.1 + np.log1p(abs(np.diff(np.diff(green, axis=0), axis=1)))
        detail *= ~(hidden[1:, 1:] | hidden[:-1, :-1])
        sums = cv2.integral(np.pad(detail, ((1, 0), (1, 0))), sdepth=cv2.CV_64F)
        top, left = np.array(corners).T // stride
        bottom, right = top + rows // stride, left + columns // stride
        totals = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        corners = [corners[i] for i in np.argsort(-totals, kind="stable")[:64]]
    return [(slice(y, y + rows), slice(x, x + columns)) for y, x in corners]


def _list_offsets(length: int, side: int) -> list[int]:
    slack = max(0, length - side)
    step_count = -(-2 * slack // side)
    return [slack * step // max(1, step_count) for step in range(step_count + 1)]


def convert_to_luma(pixels: UInt8Array) -> UInt8Array:
    """Return the (height, width) luma of the RGB `pixels`."""
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)


class Cue:
    """A picture that can be sampled under any homography. `size` is its width and height, and
    `dewarped_fraction` is the fraction of its detail that dewarping has moved, if any. `is_small`
    limits its area to a crop's, and `fits_in_crop` limits both of its sides."""

    def __init__(self, picture: Picture, dewarped_fraction: float = 0.0) -> None:
        self.picture, self.dewarped_fraction = picture, dewarped_fraction
        self.is_small = picture.area <= CROP_SIDE**2
        self.size: tuple[int, int] = picture.pixels.shape[1], picture.pixels.shape[0]
        self.fits_in_crop = max(self.size) <= CROP_SIDE
        self.reduction_factor = int(np.ceil((picture.area / MAX_CUE_AREA) ** 0.5))

    @classmethod
    def from_thumbnail(cls, luma: UInt8Array) -> Self:
        """Return a grey cue with the pixels of `luma` (height, width)."""
        return cls(Picture("", np.asarray(cv2.cvtColor(luma, cv2.COLOR_GRAY2RGB), np.uint8)))

    @cached_property
    def integral_image(self) -> IntegralImage:
        luma, unknown_mask = convert_to_luma(self.picture.pixels), None
        if self.picture.hidden is not None:
            filled, unfilled_mask = fill_hidden_pixels(luma[..., None], self.picture.hidden)
            luma = filled[..., 0]
            if unfilled_mask.any():
                unknown_mask = self._downsample(unfilled_mask * np.uint8(255)) > 0
        scaling = geometry.make_scaling(*[1 / self.reduction_factor] * 2)
        return IntegralImage.from_luma(self._downsample(luma), scaling, unknown_mask)

    def _downsample(self, plane: UInt8Array) -> UInt8Array:
        width, height = (side // self.reduction_factor for side in self.size)
        plane = plane[: height * self.reduction_factor, : width * self.reduction_factor]
        return np.asarray(cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA), "u1")
