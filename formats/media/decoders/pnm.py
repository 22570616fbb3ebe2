"""The decoder of PBM, PGM, PPM and PFM.

Integer samples of more than 8 bits are parsed here, because Pillow would rescale them before
`SampleArray.resolve_white_level` could check their range. Pillow decodes all other files.
"""

import re
from typing import BinaryIO

import numpy as np
from PIL import PpmImagePlugin

from cliste_cli.formats.media.decoders.raster import (
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

COMMENT_PATTERN = rb"#[^\r\n]*"
# The groups are the magic number's digit, the width, the height and the maximum value.
HEADER_PATTERN = re.compile(rb"P([2356])" + (rb"(?:\s|%b)++(\d+)" % COMMENT_PATTERN) * 3 + rb"\s")


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the PNM `file`."""
    return PictureFileHeader({0: PpmImagePlugin.PpmImageFile(file).size})


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the picture in `file`, at full size and at its own bit depth."""
    data = file.read()
    header = HEADER_PATTERN.match(data)
    if not header or int(header[4]) <= 255:
        file.seek(0)
        image = PpmImagePlugin.PpmImageFile(file)
        image.load()
        return Raster(SampleArray.from_array(np.asarray(image), 1) if image.mode == "F" else image)
    magic_digit, width, height, white_level = map(int, header.groups())
    sample_count = height * width * (3 if magic_digit in (3, 6) else 1)  # P3 and P6 are RGB
    body = memoryview(data)[header.end() :]
    if magic_digit in (2, 3):  # decimal text
        values = np.array(re.sub(COMMENT_PATTERN, b"", body).split()[:sample_count], np.uint16)
    else:
        values = np.frombuffer(body, ">u2", min(sample_count, len(body) // 2))
    if len(values) < sample_count:
        raise DecodeError(
            f"a truncated PNM file: expected {sample_count:,} samples, got {len(values):,}"
        )
    return Raster(SampleArray.from_array(values.reshape(height, width, -1), white_level))
