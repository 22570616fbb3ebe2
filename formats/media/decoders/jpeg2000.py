"""The JPEG 2000 decoder: OpenJPEG, which also applies a palette, sYCC and an ICC profile."""

import struct
from typing import BinaryIO

import imagecodecs
import numpy as np

from cliste_cli.formats.media.decoders.boxes import find_box
from cliste_cli.formats.media.decoders.raster import (
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

# The start marker, then that of the SIZ segment, whose fields this module reads at fixed offsets.
CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"
SUPPORTED_COLOUR_SPACES = 16, 17, 18  # the enumerated colour spaces sRGB, grey and sYCC


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the JPEG 2000 `file`."""
    _, codestream = _split_container(file.read())
    right, bottom, left, top = struct.unpack_from(">4I", codestream, 8)
    return PictureFileHeader({0: (right - left, bottom - top)})


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the picture in `file`, at full size and at its own bit depth."""
    data = file.read()
    header_box, codestream = _split_container(data)
    (channel_count,) = struct.unpack_from(">H", codestream, 40)
    # A depth code is the bit depth minus 1, plus 128 if the samples are signed.
    depth_codes = set(
        find_box(header_box, b"pclr")[3:4] or codestream[42 : 42 + 3 * channel_count : 3]
    )
    colour_box = bytes(find_box(header_box, b"colr"))
    is_enumerated = colour_box[:1] == b"\1"
    if channel_count > 4 or len(depth_codes) > 1:
        raise DecodeError(
            "expected a JPEG 2000 with up to 4 channels of one bit depth, got "
            f"{channel_count} channels with {len(depth_codes)} distinct bit depths"
        )
    if is_enumerated and colour_box[6] not in SUPPORTED_COLOUR_SPACES:
        raise DecodeError(
            f"expected a JPEG 2000 in sRGB, grey or sYCC, got colour space {colour_box[6]}"
        )
    values = np.asarray(imagecodecs.jpeg2k_decode(data, applyicc=True))
    return Raster(SampleArray.from_array(values, 2 ** (depth_codes.pop() % 128 + 1) - 1))


def _split_container(data: bytes) -> tuple[memoryview, memoryview]:
    """Return the header box (empty for a bare codestream) and the codestream of `data`."""
    view = memoryview(data)
    if data.startswith(CODESTREAM_SIGNATURE):
        return view[:0], view
    return find_box(view, b"jp2h"), find_box(view, b"jp2c")
