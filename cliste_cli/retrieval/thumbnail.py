"""The index's thumbnails. They are made from pixels, so they suit every codec generation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cliste_cli.picture import Pixels

THUMBNAIL_SCALE = 4  # pixels per side of a luma sample
TILE_SIZE = 16  # pixels per side of a chroma sample; indexed windows start on this grid
STRIP_HEIGHT = 512  # rows converted at a time, to bound memory
type UInt8Array = NDArray[np.uint8]


@dataclass(frozen=True)
class Thumbnail:
    """Rounded block means. Incomplete blocks at the right and bottom edges are dropped."""

    luma: UInt8Array  # (height // 4, width // 4)
    chroma: UInt8Array  # (height // 16, width // 16, 2) Cb and Cr


def to_ycbcr(pixels: Pixels) -> Image.Image:
    """Convert the RGB `pixels` to a YCbCr image."""
    return Image.fromarray(pixels).convert("YCbCr")


def make_thumbnail(pixels: Pixels) -> Thumbnail:
    """Return the thumbnail of the RGB `pixels`."""
    height, width = pixels.shape[:2]
    luma, chroma = [], []
    for top in range(0, height, STRIP_HEIGHT):
        strip = to_ycbcr(pixels[top : top + STRIP_HEIGHT])
        luma.append(np.asarray(strip.getchannel(0).reduce(THUMBNAIL_SCALE)))
        chroma.append(np.asarray(strip.reduce(TILE_SIZE))[..., 1:])
    return Thumbnail(
        np.concatenate(luma)[: height // THUMBNAIL_SCALE, : width // THUMBNAIL_SCALE],
        np.concatenate(chroma)[: height // TILE_SIZE, : width // TILE_SIZE],
    )
