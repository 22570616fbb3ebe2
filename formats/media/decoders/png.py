"""The PNG decoder: libpng. It gets only the pixel chunks, so damaged metadata cannot fail it."""

import io
import logging
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import imagecodecs
import numpy as np

from cliste_cli.formats.media.decoders import cicp
from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import (
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

SIGNATURE = b"\x89PNG\r\n\x1a\n"
PIXEL_CHUNKS = b"IHDR", b"PLTE", b"tRNS", b"IDAT"
METADATA_CHUNKS = b"iCCP", b"cICP", b"eXIf", b"tEXt", b"zTXt", b"iTXt"
IEND_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
CHUNK_OVERHEAD_BYTES = 12  # length, type and CRC
MAX_INFLATED_BYTES = 1 << 24  # the rest of a longer profile or text is ignored
XMP_KEYWORD = b"XML:com.adobe.xmp"
HEX_EXIF_KEYWORD = b"Raw profile type exif"

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # it warns about valid files


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the PNG `file`."""
    size, frame_count = None, 1
    for chunk_type, length in iter_chunks(file):
        if chunk_type == b"IHDR":
            size = struct.unpack(">II", file.read(8))
        elif chunk_type == b"acTL":
            frame_count = int.from_bytes(file.read(min(length, 4)))
        elif chunk_type == b"IDAT" and size:
            return PictureFileHeader({0: size}, frame_count > 1)
    raise DecodeError("a truncated PNG: expected an IHDR chunk and then an IDAT chunk")


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the default image of `file`, at full size and with 8 or 16 bits per sample."""
    chunks, metadata = [SIGNATURE], dict[bytes, bytes]()
    for chunk_type, length in iter_chunks(file):
        if chunk_type in PIXEL_CHUNKS:
            file.seek(-8, io.SEEK_CUR)
            chunk_bytes = length + CHUNK_OVERHEAD_BYTES
            chunks.append(file.read(chunk_bytes))
            if len(chunks[-1]) < chunk_bytes:
                raise DecodeError(
                    f"a truncated PNG: expected {chunk_bytes:,} bytes in chunk "
                    f"{chunk_type.decode()}, got {len(chunks[-1]):,}"
                )
        elif chunk_type in METADATA_CHUNKS:
            with suppress(zlib.error, ValueError):
                data = file.read(min(length, MAX_INFLATED_BYTES))
                metadata.setdefault(*_parse_metadata_chunk(chunk_type, data))
    stream = b"".join([*chunks, IEND_CHUNK])
    del chunks
    values = imagecodecs.png_decode(stream)
    profile = metadata.get(b"iCCP")
    if not profile and len(cicp_codes := metadata.get(b"cICP", b"")) == 4:
        profile = cicp.build_icc_profile(*cicp_codes[:2])
    orientation = read_orientation(metadata.get(b"eXIf"), metadata.get(XMP_KEYWORD))
    return Raster(SampleArray.from_array(values, np.iinfo(values.dtype).max), profile, orientation)


def iter_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and data length in bytes, with `file` positioned at its data."""
    offset = len(SIGNATURE)
    while file.seek(offset) and len(header := file.read(8)) == 8 and header[4:] != b"IEND":
        length = int.from_bytes(header[:4])
        yield header[4:], length
        offset += length + CHUNK_OVERHEAD_BYTES


def _parse_metadata_chunk(chunk_type: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Return a key (a chunk type or `XMP_KEYWORD`) and the content, empty for any other text."""
    if chunk_type in (b"cICP", b"eXIf"):
        return chunk_type, data
    keyword, content = data.split(b"\0", 1)
    if chunk_type == b"iCCP":
        return chunk_type, _decompress_zlib(content[1:])
    if keyword == HEX_EXIF_KEYWORD:
        return b"eXIf", decode_hex_profile(parse_text_chunk(chunk_type, data)[1])
    return parse_text_chunk(chunk_type, data) if keyword == XMP_KEYWORD else (chunk_type, b"")


def parse_text_chunk(chunk_type: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Return the keyword and decompressed text in `data`. `chunk_type` is tEXt, zTXt or iTXt."""
    keyword, content = data.split(b"\0", 1)
    if chunk_type == b"iTXt":
        is_compressed = content[:1] == b"\1"
        _language, _translated_keyword, content = content[2:].split(b"\0", 2)
        return keyword, _decompress_zlib(content) if is_compressed else content
    return keyword, _decompress_zlib(content[1:]) if chunk_type == b"zTXt" else content


def decode_hex_profile(profile: bytes) -> bytes:
    """Return the bytes of an ImageMagick raw `profile`: a name, a length, then lines of hex."""
    _, _, digits = profile.lstrip().split(b"\n", 2)
    return bytes.fromhex(digits.decode())


def _decompress_zlib(data: bytes) -> bytes:
    return zlib.decompressobj().decompress(data, MAX_INFLATED_BYTES)
