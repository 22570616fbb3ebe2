"""The only hand-written parser of image file directories (IFDs), the tables of EXIF and TIFF.

Pillow's `Image.Exif` is used wherever it suffices. As of Pillow 13.1, it cannot do these tasks:

- Edit EXIF without loss. It does not expose the offsets of entries, and `tobytes` rebuilds the
  block. That replaces non-ASCII text by "?", changes field types (an iPhone's EXIF goes from 0 to
  6 warnings of `exiftool -validate`), and closes any gap before the maker note, which invalidates
  the absolute offsets inside it.
- Read damaged EXIF silently. It calls `warnings.warn`, which a decoding thread cannot suppress
  without changing the filters of the whole process, and it discards a truncated IFD entirely.

tests/formats/media/decoders/test_ifd.py fails once Pillow no longer has these limitations.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

EXIF_PREFIX = b"Exif\0\0"  # precedes the TIFF header in a JPEG segment
TIFF_HEADER_PATTERN = re.compile(rb"(?:Exif\0\0)*(II\*\0|MM\0\*)")
TIFF_HEADER_BYTES = 8
ENTRY_BYTES = 12  # tag (2), field type (2), value count (4), and value or its offset (4)
MAX_INLINE_BYTES = 4  # a longer value is stored outside its entry
ASCII_TYPE = 2
SHORT_TYPE = 3
INTEGER_FORMATS_BY_TYPE = {1: "B", SHORT_TYPE: "H", 4: "I", 6: "b", 8: "h", 9: "i"}  # for `struct`


class IfdEntry(NamedTuple):
    """One tag of an IFD."""

    tag: int
    field_type: int
    offset: int  # of the entry itself, in bytes from the TIFF header


def strip_exif_prefix(exif: bytes) -> bytes:
    """Return `exif` from its TIFF header on, or raise `ValueError` if it has no such header."""
    if not (header := TIFF_HEADER_PATTERN.match(exif)):
        raise ValueError(f"expected a TIFF header at the start of EXIF, got {exif[:16]!r}")
    return exif[header.start(1) :]


class IfdReader:
    """Reads the IFDs in `data`, which starts with a TIFF header. BigTIFF is not supported.

    Offsets are in bytes from the start of `data`. Reading past its end raises `struct.error`.
    """

    def __init__(self, data: bytes | bytearray) -> None:
        self._data = data
        self.byte_order = "<" if data[:2] == b"II" else ">"  # as a prefix for `struct`

    def read_first_ifd_offset(self) -> int:
        """Return the offset of IFD0."""
        return self.read_number("I", 4)

    def iter_entries(self, ifd_offset: int) -> Iterator[IfdEntry]:
        """Yield the entries of the IFD at `ifd_offset`, in file order."""
        for offset in range(ifd_offset + 2, self.locate_link(ifd_offset), ENTRY_BYTES):
            yield IfdEntry(self.read_number("H", offset), self.read_number("H", offset + 2), offset)

    def locate_link(self, ifd_offset: int) -> int:
        """Return the offset of the field that links the IFD at `ifd_offset` to the next one."""
        return ifd_offset + 2 + ENTRY_BYTES * self.read_number("H", ifd_offset)

    def read_value_count(self, entry: IfdEntry) -> int:
        """Return the number of values that `entry` declares."""
        return self.read_number("I", entry.offset + 4)

    def read_inline_integer(self, entry: IfdEntry) -> int:
        """Return the first integer stored within `entry`, whatever count it declares."""
        return self.read_number(INTEGER_FORMATS_BY_TYPE[entry.field_type], entry.offset + 8)

    def read_integers(self, entry: IfdEntry) -> tuple[int, ...]:
        """Return all values of `entry`. A field type that is no integer is read as LONG."""
        value_format = INTEGER_FORMATS_BY_TYPE.get(entry.field_type, "I")
        layout = f"{self.byte_order}{self.read_value_count(entry)}{value_format}"
        offset = self._locate_value(entry, struct.calcsize(layout))
        return struct.unpack_from(layout, self._data, offset)

    def read_text(self, entry: IfdEntry) -> str:
        """Return the text of the ASCII `entry`, decoded as Latin-1 and stripped of padding."""
        byte_count = self.read_value_count(entry)
        offset = self._locate_value(entry, byte_count)
        return self._data[offset : offset + byte_count].decode("latin-1").strip("\0 ")

    def read_number(self, value_format: str, offset: int) -> int:
        """Return the integer at `offset`, whose `struct` format character is `value_format`."""
        number: int = struct.unpack_from(self.byte_order + value_format, self._data, offset)[0]
        return number

    def _locate_value(self, entry: IfdEntry, byte_count: int) -> int:
        if byte_count <= MAX_INLINE_BYTES:
            return entry.offset + 8
        return self.read_number("I", entry.offset + 8)
