"""Editing EXIF, XMP and Photoshop image resources: removing previews and resetting orientation.

A preview would still show the pixels that retouching replaced. EXIF is edited in place, without
moving any byte; `decoders.ifd` gives the reasons.
"""

import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base

from cliste_cli.formats.media.decoders.ifd import SHORT_TYPE, IfdReader, strip_exif_prefix

IPTC_RESOURCE_ID = 0x0404
# Two kinds of thumbnail, and duplicates of the ICC profile, the EXIF and the XMP.
DROPPED_RESOURCE_IDS = {0x0409, 0x040C, 0x040F, 0x0422, 0x0423, 0x0424}
# TIFF tags that describe the pixel layout, hold other images, or are copied separately.
LAYOUT_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 273, 277, 278, 279, 280, 281, 284, 288, 289),
    *(292, 293, 317, 320, 322, 323, 324, 325, 330, 332, 338, 339, 340, 341, 347, *range(512, 522)),
    *(529, 530, 531, 532, 700, 33723, 34377, 34675, 37724, 50838, 50839),
}
# The tags that locate a thumbnail's data: one for the offsets and one for the byte counts.
THUMBNAIL_TAG_PAIRS = (
    (Base.StripOffsets, Base.StripByteCounts),
    (Base.JpegIFOffset, Base.JpegIFByteCount),
)
# This omits the first byte of a JPEG, which some camera makers overwrite.
JPEG_START_PATTERN = re.compile(rb"\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]")
XMP_THUMBNAILS_PATTERN = re.compile(rb"<(\w+:Thumbnails)\b.*?</\1>", re.DOTALL)
BASE64_PATTERN = re.compile(rb"(?:[A-Za-z0-9+/]{60,}+(?:&#xA;|&#10;|\r?\n)?+)++[A-Za-z0-9+/]*=*")
MIN_BASE64_IMAGE_LENGTH = 400  # characters; a shorter run is too small to be an image


def sanitise_exif(exif: bytes) -> bytes:
    """Return `exif` from its TIFF header on, with previews zeroed and their IFD1 unlinked.

    Raises `ValueError` or `struct.error` if it is too damaged to locate the thumbnail.
    """
    data = bytearray(strip_exif_prefix(exif))
    reader = IfdReader(data)
    link_offset = reader.locate_link(reader.read_first_ifd_offset())
    thumbnail_ifd_offset = reader.read_number("I", link_offset)
    data[link_offset : link_offset + 4] = bytes(4)
    if 0 < thumbnail_ifd_offset < len(data):
        values_by_tag = {
            entry.tag: reader.read_integers(entry)
            for entry in reader.iter_entries(thumbnail_ifd_offset)
            if any(entry.tag in pair for pair in THUMBNAIL_TAG_PAIRS)
        }
        for offsets_tag, lengths_tag in THUMBNAIL_TAG_PAIRS:
            offsets = values_by_tag.get(offsets_tag, ())
            lengths = values_by_tag.get(lengths_tag, ())
            for offset, length in zip(offsets, lengths, strict=False):
                data[offset : offset + length] = bytes(len(data[offset : offset + length]))
    return erase_embedded_jpegs(bytes(data))


def erase_embedded_jpegs(data: bytes) -> bytes:
    """Return `data` with each embedded JPEG, such as the preview in a maker note, zeroed."""
    result = bytearray(data)
    for match in JPEG_START_PATTERN.finditer(data):
        offset = match.start() + 1
        while data[offset : offset + 1] == b"\xff" and data[offset + 1 : offset + 2] != b"\xda":
            offset += 2 + int.from_bytes(data[offset + 2 : offset + 4])
        if data[offset : offset + 2] == b"\xff\xda":  # the segments lead to a scan
            end = data.find(b"\xff\xd9", offset) + 2
            end = end if end > offset else len(data)
            result[match.start() : end] = bytes(end - match.start())
    return bytes(result)


def reset_exif_orientation(exif: bytes) -> bytes:
    """Return `exif`, which starts with its TIFF header, with any orientation set to 1."""
    data = bytearray(exif)
    reader = IfdReader(data)
    for entry in reader.iter_entries(reader.read_first_ifd_offset()):
        if entry.tag == Base.Orientation:
            # The field type, a count of 1, the value 1, and padding.
            struct.pack_into(
                reader.byte_order + "HIHH", data, entry.offset + 2, SHORT_TYPE, 1, 1, 0
            )
    return bytes(data)


def reset_xmp_orientation(xmp: bytes) -> bytes:
    """Return `xmp` with any orientation set to 1."""
    return re.sub(rb"""(tiff:Orientation(?:=["']|>))[1-8]""", rb"\g<1>1", xmp)


def sanitise_xmp(xmp: bytes) -> bytes:
    """Return `xmp` without thumbnails, and without Base64 data long enough to be an image."""
    return BASE64_PATTERN.sub(
        lambda match: match[0] if len(match[0]) < MIN_BASE64_IMAGE_LENGTH else b"",
        XMP_THUMBNAILS_PATTERN.sub(b"", xmp),
    )


def sanitise_resources(data: bytes) -> dict[int, bytes]:
    """Return the Photoshop resource blocks in `data` by ID, without previews.

    If `data` is bare IPTC, the result is one block that contains it.
    """
    if data.startswith(b"\x1c"):  # the marker of an IPTC dataset
        block_header = b"8BIM" + struct.pack(">HHI", IPTC_RESOURCE_ID, 0, len(data))
        data = block_header + data + bytes(len(data) % 2)
    blocks, offset = {}, 0
    while data[offset : offset + 4] == b"8BIM" and offset + 12 <= len(data):
        # The payload follows the signature, the ID, a name padded to even length, and the length.
        payload_start = offset + 10 + (data[offset + 6] + 2) // 2 * 2
        payload_length = int.from_bytes(data[payload_start - 4 : payload_start])
        block_end = payload_start + (payload_length + 1) // 2 * 2
        resource_id = int.from_bytes(data[offset + 4 : offset + 6])
        if resource_id not in DROPPED_RESOURCE_IDS:
            block = erase_embedded_jpegs(data[offset:block_end])
            blocks[resource_id] = block + bytes(len(block) % 2)
        offset = block_end
    return blocks


def get_resource_payload(block: bytes) -> bytes:
    """Return the data of the Photoshop resource `block`, without its header and padding."""
    start = 10 + (block[6] + 2) // 2 * 2
    return block[start : start + int.from_bytes(block[start - 4 : start])]


def select_descriptive_tags(exif: Image.Exif) -> Image.Exif:
    """Return a little-endian copy of `exif` and its sub-IFDs, without `LAYOUT_TAGS`."""
    selected = Image.Exif()
    selected.endian = "<"
    for tag in set(exif) - LAYOUT_TAGS:
        selected[tag] = dict(exif.get_ifd(tag)) if tag in (IFD.Exif, IFD.GPSInfo) else exif[tag]
    if IFD.Interop in selected.get(IFD.Exif, ()):
        selected[IFD.Exif][IFD.Interop] = dict(exif.get_ifd(IFD.Interop))
    return selected


def parse_exif(exif: bytes) -> Image.Exif:
    """Return the tags of `exif`, as Pillow parses them."""
    tags = Image.Exif()
    tags.load(exif)
    return tags


def get_dpi(tags: Mapping[int, Any]) -> tuple[float, float] | None:
    """Return the x and y resolution in the EXIF `tags`, in dpi, or None if absent or invalid."""
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        unit = tags.get(Base.ResolutionUnit, 2)  # 2 is inches, 3 centimetres
        units_per_inch = {2: 1, 3: 2.54}[unit]
        x_density, y_density = float(tags[Base.XResolution]), float(tags[Base.YResolution])
        return units_per_inch * x_density, units_per_inch * y_density
    return None
