"""The JPEG decoder: libjpeg-turbo through simplejpeg, with Pillow as the fallback.

For corrupt data, libjpeg only issues a warning and outputs grey or shifted blocks. simplejpeg
raises that warning as an error, whereas Pillow discards it.
"""

import io
import math
import re
import struct
from typing import BinaryIO, cast, override

import simplejpeg
from PIL import Image, JpegImagePlugin

from cliste_cli.formats.media.decoders.metadata import read_capture_time, read_orientation
from cliste_cli.formats.media.decoders.raster import (
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

COLOUR_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}  # simplejpeg's name by Pillow's mode
CORRUPTION_WARNING_PATTERN = re.compile(
    "premature end of data segment|bad Huffman code|bad arithmetic|instead of RST"
)
LENGTH_WARNING_PATTERN = re.compile("extraneous bytes|end of JPEG file")  # may be harmless
MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # excludes the restart markers in a scan
SOF_PATTERN = re.compile(rb"\xff[\xc0-\xc3\xc5-\xc7\xc9-\xcb\xcd-\xcf]")  # start of frame
SEQUENTIAL_SOF_MARKERS = b"\xff\xc0", b"\xff\xc1"
SOS_MARKER = b"\xff\xda"  # start of scan
DHT_MARKER = b"\xff\xc4"  # Huffman tables
APP2_MARKER = b"\xff\xe2"  # ICC profile
EOI_MARKER = b"\xff\xd9"  # end of image
LUMINANCE_AC_TABLE_ID = 0x10
END_OF_BLOCK = 0  # a Huffman symbol
# The required end of a sequential scan's header. Some phones write zeros instead.
FULL_SPECTRAL_SELECTION = b"\x00\x3f\x00"
INITIAL_READ_BYTES = 1 << 16
SECTOR_BYTES = 512  # the smallest unit that a failing disk replaces by zeros


class JpegFile(JpegImagePlugin.JpegImageFile):
    """Pillow's JPEG reader, without its pixel limit and its parsing of EXIF."""

    @override
    def getexif(self) -> Image.Exif:
        """Return empty EXIF. Pillow calls this on opening, and would warn about damaged EXIF."""
        return Image.Exif()

    @override
    def _open(self) -> None:
        """Let Pillow parse a copy of the header that declares 1×1 pixels, then set the true size.

        Pillow checks `Image.MAX_IMAGE_PIXELS` while parsing, and a JPEG may exceed even the limit
        that `raised_pillow_limit` sets.
        """
        file = cast(BinaryIO, self.fp)
        header, size_offset = _read_header_bytes(file)
        height, width = struct.unpack_from(">HH", header, size_offset)
        self.fp = io.BytesIO(
            header[:size_offset] + struct.pack(">HH", 1, 1) + header[size_offset + 4 :]
        )
        try:
            super()._open()
        finally:
            self.fp = file
        self._size = width, height


def _read_header_bytes(file: BinaryIO) -> tuple[bytes, int]:
    """Return at least the bytes before the first scan's data, and the offset of the frame size."""
    data, search_offset, size_offset = b"", 2, 0
    while chunk := file.read(max(INITIAL_READ_BYTES, len(data))):
        data += chunk
        while marker := MARKER_PATTERN.search(data, search_offset):
            length_field = data[marker.end() : marker.end() + 2]
            segment_end = marker.end() + int.from_bytes(length_field)
            if len(length_field) < 2 or segment_end > len(data):
                break
            if marker[0] == SOS_MARKER and size_offset:
                return data, size_offset
            if SOF_PATTERN.match(marker[0]):
                size_offset = marker.end() + 3  # after the segment length and sample precision
            search_offset = segment_end
    raise DecodeError(f"a truncated or damaged JPEG: found no scan in its {len(data):,} bytes")


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the JPEG `file`."""
    image = JpegFile(file)
    return PictureFileHeader(
        {0: image.size}, capture_time=read_capture_time(image.info.get("exif"))
    )


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the picture in `file`, downscaled by 1, 2, 4 or 8, but at most by `max_downscale`."""
    image = JpegFile(file)
    width, height = image.size
    max_factor = min(max_downscale, width, height)
    downscale_factor = max(factor for factor in (1, 2, 4, 8) if factor <= max_factor)
    file.seek(0)
    output_shape = math.ceil(height / downscale_factor), math.ceil(width / downscale_factor)
    if not (samples := _decode_strictly(file.read(), image.mode, output_shape)):
        image.draft(None, (width // downscale_factor, height // downscale_factor))
        image.load()
    orientation = read_orientation(image.info.get("exif"), image.info.get("xmp"))
    return Raster(samples or image, image.info.get("icc_profile"), orientation, (height, width))


def _decode_strictly(data: bytes, mode: str, output_shape: tuple[int, int]) -> SampleArray | None:
    """Return the samples of the JPEG `data`, or raise `DecodeError` if it is corrupt.

    `mode` is Pillow's, and `output_shape` is the height and width after downscaling. Returns None
    if Pillow must decode it: for CMYK, unusual subsampling or a harmless warning.
    """
    segments, scan_offset = _normalise_header(data)
    if (
        data.find(bytes(SECTOR_BYTES), scan_offset) >= 0
        and _is_zero_run_implausible(segments)
        and _has_zeroed_sector(data[scan_offset:])
    ):
        raise DecodeError(f"a damaged JPEG (at least {SECTOR_BYTES} bytes of its scan are zeros)")
    try:
        values = simplejpeg.decode_jpeg(
            b"".join([*segments, memoryview(data)[scan_offset:]]),
            COLOUR_SPACES[mode],
            min_height=output_shape[0],
            min_width=output_shape[1],
        )
    except ValueError as error:
        if CORRUPTION_WARNING_PATTERN.search(str(error)) or (
            LENGTH_WARNING_PATTERN.search(str(error)) and _has_zeroed_sector(data[scan_offset:])
        ):
            raise DecodeError(f"a damaged JPEG ({error})") from None
        return None
    return None if mode == "CMYK" else SampleArray.from_array(values, 255)


def _normalise_header(data: bytes) -> tuple[list[bytes], int]:
    """Return the header's segments without harmless defects, and the offset of the scan data.

    libjpeg reports only its first warning, so one about the header would mask corrupt scan data.
    """
    segments, offset = [data[:2]], 2
    while not segments[-1].startswith(SOS_MARKER) and (
        marker := MARKER_PATTERN.search(data, offset)
    ):
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0] != APP2_MARKER:  # Pillow has already read the profile
            segments.append(data[marker.start() : offset])
    if any(segment.startswith(SEQUENTIAL_SOF_MARKERS) for segment in segments):
        segments[-1] = segments[-1][: -len(FULL_SPECTRAL_SELECTION)] + FULL_SPECTRAL_SELECTION
    return segments, offset


def _is_zero_run_implausible(segments: list[bytes]) -> bool:
    """Return whether zero bytes would decode to blocks that repeat one AC coefficient.

    No real picture has such blocks. But if the all-zero code of the luminance AC table means end
    of block, zero bytes are a valid encoding of a flat area.
    """
    for tables in (segment[4:] for segment in segments if segment.startswith(DHT_MARKER)):
        while len(tables) > 17:  # a table has an ID, 16 code counts by length, and the symbols
            if tables[0] == LUMINANCE_AC_TABLE_ID and tables[17] == END_OF_BLOCK:
                return False
            tables = tables[17 + sum(tables[1:17]) :]
    # The first scan must hold every component, since a later scan of chroma alone may be zeros.
    scan_component_count = segments[-1][4:5]
    return any(
        segment.startswith(SEQUENTIAL_SOF_MARKERS) and segment[9:10] == scan_component_count
        for segment in segments
    )


def _has_zeroed_sector(scan_data: bytes) -> bool:
    """Return whether `scan_data` has a sector of zeros, except a camera's padding before a marker.

    Zeros may decode to more blocks than they replaced, so that libjpeg reports only extra bytes.
    """
    scans, end_marker, _ = scan_data.partition(EOI_MARKER)
    *terminated_parts, last_part = re.split(rb"\xff[\xc0-\xfe]", scans + end_marker)
    unpadded_parts = (part.rstrip(b"\0\xff") for part in terminated_parts)
    return any(bytes(SECTOR_BYTES) in part for part in (last_part, *unpadded_parts))
