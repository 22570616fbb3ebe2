"""The PNG encoder. A PNG source keeps its palette and its ancillary chunks."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from cliste_cli.formats.media.retouching.editable import EditablePicture
from cliste_cli.formats.media.retouching.encoders.generic import compute_palette_indices
from cliste_cli.formats.media.retouching.metadata import (
    INCHES_PER_METRE,
    PNG_LAYOUT_CHUNKS,
    PNG_RAW_PROFILE_PREFIX,
    PNG_XMP_KEYWORD,
)
from cliste_cli.formats.media.saving import encode_png
lazy from cliste_cli.formats.media.decoders.png import IEND_CHUNK, SIGNATURE


def encode_picture(picture: EditablePicture) -> bytes:
    """Return `picture` as a PNG file."""
    metadata, values = picture.metadata, picture.samples.values
    chunks = dict(metadata.png_chunks)
    if metadata.palette is not None and picture.format_name == "PNG":
        header = chunks.pop(b"IHDR")[:12] + b"\0"  # the last byte turns off interlacing
        bit_depth = metadata.png_chunks[b"IHDR"][8]
        rows = compute_palette_indices(picture, metadata.palette)
        if bit_depth < 8:
            bits = np.unpackbits(rows[..., None], axis=2)[..., -bit_depth:]
            rows = np.packbits(bits.reshape(len(rows), -1), axis=1)
        rows = np.pad(rows, ((0, 0), (1, 0)))  # each row starts with filter type 0
        pixel_chunks = _encode_chunk(b"IDAT", zlib.compress(rows.tobytes())) + IEND_CHUNK
    else:
        stream = encode_png(values[..., 0] if values.shape[2] == 1 else values)
        # The data of IHDR, which ends at byte 33 with its CRC, and all from the first IDAT on.
        header, pixel_chunks = stream[16:29], stream[stream.index(b"IDAT", 33) - 4 :]
        if chunks.pop(b"IHDR", b"")[8:10] != header[8:10]:  # the bit depth and colour type
            chunks = {
                chunk_type: data
                for chunk_type, data in chunks.items()
                if chunk_type not in PNG_LAYOUT_CHUNKS
            }
    if picture.profile and not chunks.keys() & {b"iCCP", b"cICP"}:
        chunks = {b"iCCP": b"ICC profile\0\0" + zlib.compress(picture.profile)} | chunks
    if metadata.dpi:
        pixels_per_metre = (round(dpi * INCHES_PER_METRE) for dpi in metadata.dpi)
        chunks.setdefault(b"pHYs", struct.pack(">IIB", *pixels_per_metre, 1))
    leading_chunks = [(b"IHDR", header), *chunks.items(), *_iter_metadata_chunks(picture)]
    return b"".join([SIGNATURE, *(_encode_chunk(*chunk) for chunk in leading_chunks), pixel_chunks])


def _iter_metadata_chunks(picture: EditablePicture) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of the chunks for EXIF, XMP, Photoshop resources and texts."""
    metadata, texts = picture.metadata, dict(picture.metadata.texts)
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:  # five zero bytes end the keyword, and declare no compression or language
        yield b"iTXt", PNG_XMP_KEYWORD.encode() + bytes(5) + metadata.xmp
    if resources := b"".join(metadata.photoshop_resources.values()):
        lines = resources.hex("\n", -36)  # the format that ImageMagick and ExifTool read
        texts[PNG_RAW_PROFILE_PREFIX + "iptc"] = f"\nIPTC profile\n{len(resources):8}\n{lines}\n"
    for keyword, text in texts.items():
        chunk_type, separator_length = (b"tEXt", 1) if text.isascii() else (b"iTXt", 5)
        yield chunk_type, keyword.encode("latin-1") + bytes(separator_length) + text.encode()


def _encode_chunk(chunk_type: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(chunk_type))
    return len(data).to_bytes(4) + chunk_type + data + checksum.to_bytes(4)
