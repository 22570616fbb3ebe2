"""The interface of a decoder, and its results: a file's header and its pixels as stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_UINT16 = 65535  # the white level of a 16-bit file, whose samples may use fewer bits
MIN_16_BIT_PEAK = 4096  # a 16-bit file whose samples are all lower uses at most 12 bits
CHANNEL_COUNTS = {"L": 1, "RGB": 3, "CMYK": 4}  # colour channels by mode


class DecodeError(Exception):
    """A picture cannot be decoded correctly. The caller prefixes the message with its source."""


@dataclass(frozen=True)
class PictureFileHeader:
    """The properties of a picture file that are known without decoding its pixels."""

    page_sizes: dict[int, tuple[int, int]]  # by page index: both sides in pixels, in either order
    has_extra_frames: bool = False  # frames after the first, which are ignored
    capture_time: str = ""  # as `read_capture_time` returns it; only for JPEG and HEIC


@dataclass(frozen=True)
class SampleArray:
    """Pixels of any bit depth, including those that Pillow would truncate or misread."""

    values: NDArray[Any]  # (height, width, channels), with any alpha last
    mode: str  # a key of CHANNEL_COUNTS
    white_level: float  # the full-scale sample value, such as 255, 65535, or 1 for floats
    is_inverted: bool = False  # zero is white
    is_premultiplied: bool = False  # the colours are multiplied by alpha

    @classmethod
    def from_array(
        cls, values: NDArray[Any], white_level: float, is_premultiplied: bool = False
    ) -> SampleArray:
        """Return `values` (height, width[, channels]) as grey, grey with alpha, RGB or RGBA."""
        values = np.atleast_3d(values)
        return cls(
            values, "L" if values.shape[2] < 3 else "RGB", white_level, False, is_premultiplied
        )

    @property
    def colour(self) -> NDArray[Any]:
        """A view of the colour channels, (height, width, channels)."""
        return self.values[..., : CHANNEL_COUNTS[self.mode]]

    @property
    def alpha(self) -> NDArray[Any] | None:
        """A view of the alpha channel, (height, width), if there is one."""
        return self.values[..., -1] if self.values.shape[2] > CHANNEL_COUNTS[self.mode] else None

    @property
    def is_standard_8_bit(self) -> bool:
        """Whether the values are uint8 in 0..255, neither inverted nor premultiplied."""
        is_8_bit = self.values.dtype == np.uint8 and self.white_level == 255
        return is_8_bit and not (self.is_inverted or self.is_premultiplied)

    def resolve_white_level(self, significant_bits: int | None) -> float:
        """Return the white level, which `significant_bits` (--bits) overrides for 16-bit samples.

        Raises `DecodeError` if scaling to 8 bits would wrap, clip or erase the samples.
        """
        if self.is_standard_8_bit:
            return self.white_level
        minimum, maximum = self.colour.min(), self.colour.max()
        value_range = f"values {minimum}..{maximum}"
        if self.values.dtype.kind == "f" and not 0 <= minimum <= maximum <= 1:
            raise DecodeError(f"floating-point {value_range} lie outside 0..1; scale them first")
        if minimum < 0:
            raise DecodeError(f"signed {value_range} have no defined black level; shift them first")
        white_level = (
            2**significant_bits - 1
            if significant_bits and self.white_level == MAX_UINT16
            else self.white_level
        )
        bit_depth = 8 * self.values.itemsize
        if maximum > MAX_UINT16:
            raise DecodeError(f"{bit_depth}-bit {value_range} exceed 16 bits; scale them first")
        if maximum > white_level:
            raise DecodeError(f"{value_range} do not fit --bits {int(white_level).bit_length()}")
        if (
            self.white_level == MAX_UINT16
            and significant_bits is None
            and 0 < maximum < MIN_16_BIT_PEAK
        ):
            raise DecodeError(
                f"a {bit_depth}-bit file with {value_range} uses at most 12 bits and would be "
                f"nearly {'white' if self.is_inverted else 'black'}; "
                "give the true depth with --bits, such as --bits 12"
            )
        return white_level

    def convert_rows_to_8_bit(
        self, rows: slice, white_level: float
    ) -> tuple[Image.Image, Image.Image | None]:
        """Return the colour and alpha (if any) of `rows`, with `white_level` scaled to 255."""
        colour, alpha = self.colour[rows], None if self.alpha is None else self.alpha[rows]
        if not self.is_standard_8_bit:
            scale: Any = np.float32(255 / white_level)
            if alpha is not None:
                # Alpha may use the file's whole range even if the colours do not.
                opacity = alpha / np.float32(
                    self.white_level if self._max_alpha > white_level else white_level
                )
                alpha = (opacity * 255 + 0.5).clip(0, 255).astype(np.uint8)
                if self.is_premultiplied:
                    scale = scale / np.maximum(opacity, 1e-6)[..., None]
            colour = (colour * scale + 0.5).clip(0, 255).astype(np.uint8)
            colour = ~colour if self.is_inverted else colour
        image = Image.frombytes(self.mode, colour.shape[1::-1], colour.tobytes())
        return image, None if alpha is None else Image.fromarray(alpha)

    @cached_property
    def _max_alpha(self) -> float:
        return float(self.values[..., -1].max())


@dataclass(frozen=True)
class Raster:
    """A decoded page, with the colour profile and orientation that are still to be applied."""

    content: Image.Image | SampleArray
    profile: bytes | None = None  # ICC profile
    orientation: int = 1  # EXIF orientation, 1-8
    full_size: tuple[int, int] | None = None  # height and width before the decoder's downscaling


class FormatDecoder(Protocol):
    """The functions of a decoder module. Each gets a `file` that is positioned at offset 0."""

    def read_header(self, file: BinaryIO) -> PictureFileHeader:
        """Return the header of `file`, without decoding any pixels."""

    def decode_page(self, file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
        """Return page `page_index` of `file`. A format without pages ignores `page_index`.

        The decoder may downscale by any factor up to `max_downscale`, if that saves time.
        """
