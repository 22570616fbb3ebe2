"""Reading the orientation and the capture time from EXIF or XMP, which may be damaged."""

import re
import struct
from contextlib import suppress

from PIL.ExifTags import IFD, Base

from cliste_cli.formats.media.decoders.ifd import (
    ASCII_TYPE,
    INTEGER_FORMATS_BY_TYPE,
    IfdReader,
    strip_exif_prefix,
)

MAX_TEXT_BYTES = 32  # no text that this module needs is longer


def read_orientation(exif: bytes | None, xmp: bytes | str | None = None) -> int:
    """Return the orientation (1-8) in `exif`, or else in `xmp`. It is 1 if invalid or absent."""
    xmp_bytes = xmp.encode() if isinstance(xmp, str) else xmp or b""
    xmp_match = re.search(rb"""tiff:Orientation(?:=["']|>)([1-8])""", xmp_bytes)
    value = _read_tags(exif).get(Base.Orientation)
    value = int(xmp_match[1]) if value is None and xmp_match else value
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def read_capture_time(exif: bytes | None) -> str:
    """Return "YYYY:MM:DD HH:MM:SS." plus any subsecond digits, or "" if `exif` has no time."""
    ifd_offset = _read_tags(exif).get(IFD.Exif)
    tags = _read_tags(exif, ifd_offset) if isinstance(ifd_offset, int) else {}
    if not (capture_time := tags.get(Base.DateTimeOriginal)):
        return ""
    return f"{capture_time}.{tags.get(Base.SubsecTimeOriginal, '')}"


def _read_tags(exif: bytes | None, ifd_offset: int | None = None) -> dict[int, int | str]:
    """Return the integers and short texts of an IFD (by default IFD0), up to the first error."""
    tags: dict[int, int | str] = {}
    with suppress(ValueError, struct.error):
        reader = IfdReader(strip_exif_prefix(exif or b""))
        for entry in reader.iter_entries(ifd_offset or reader.read_first_ifd_offset()):
            if entry.field_type in INTEGER_FORMATS_BY_TYPE:
                tags.setdefault(entry.tag, reader.read_inline_integer(entry))
            elif (
                entry.field_type == ASCII_TYPE and reader.read_value_count(entry) <= MAX_TEXT_BYTES
            ):
                tags.setdefault(entry.tag, reader.read_text(entry))
    return tags
