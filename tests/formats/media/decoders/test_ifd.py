"""Tests of the IFD parser, and of the limitations of Pillow's `Image.Exif` that justify it.

If an assertion about Pillow fails after an upgrade, reconsider that use of `decoders.ifd`.
"""

import struct

import pillow_heif
import pytest
from PIL import Image
from PIL.ExifTags import IFD, Base

from cliste_cli.formats.media.decoders.ifd import IfdReader, strip_exif_prefix
from cliste_cli.formats.media.decoders.metadata import read_capture_time, read_orientation
from cliste_cli.formats.media.retouching.exif import (
    parse_exif,
    reset_exif_orientation,
    sanitise_exif,
)

pytestmark = pytest.mark.filterwarnings("error")
TIFF_HEADER = b"II*\0\x08\0\0\0"
ORIENTATION_6_ENTRY = Base.Orientation, 3, 1, 6


def build_ifd(*entries):
    """Return a little-endian IFD. An entry is a tag, a type, a count and a value or offset."""
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return struct.pack("<H", len(entries)) + table + bytes(4)


def rewrite_with_pillow(exif):
    return strip_exif_prefix(parse_exif(exif).tobytes())


def read_exif_ifd_field_types(exif):
    reader = IfdReader(exif)
    return {
        entry.tag: entry.field_type for entry in reader.iter_entries(parse_exif(exif)[IFD.Exif])
    }


@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_reader_returns_inline_and_offset_values(byte_order):
    tags = Image.Exif()
    tags.endian = byte_order
    tags.update({258: (8, 9, 10), 271: "abc", 272: "a longer text", 274: 6})
    reader = IfdReader(strip_exif_prefix(tags.tobytes()))
    bit_depths, make, model, orientation = reader.iter_entries(reader.read_first_ifd_offset())
    assert reader.read_integers(bit_depths) == (8, 9, 10)
    assert (reader.read_text(make), reader.read_text(model)) == ("abc", "a longer text")
    assert reader.read_integers(orientation) == (6,)
    assert reader.read_inline_integer(orientation) == 6


def test_editing_keeps_non_ascii_text_that_pillow_replaces():
    tags = Image.Exif()
    tags.update({Base.Orientation: 6, Base.Artist: "José".encode()})
    edited = reset_exif_orientation(sanitise_exif(tags.tobytes()))
    assert read_orientation(edited) == 1
    assert "José".encode() in edited
    assert b"Jos??" in rewrite_with_pillow(edited)


def test_editing_keeps_the_maker_note_offset_that_pillow_changes():
    maker_note, maker_note_offset = b"has absolute offsets", 200
    first_ifd = build_ifd(ORIENTATION_6_ENTRY, (IFD.Exif, 4, 1, 38))
    exif_ifd = build_ifd((Base.MakerNote, 7, len(maker_note), maker_note_offset))
    exif = (TIFF_HEADER + first_ifd + exif_ifd).ljust(maker_note_offset, b"\0") + maker_note
    assert reset_exif_orientation(sanitise_exif(exif)).index(maker_note) == maker_note_offset
    assert rewrite_with_pillow(exif).index(maker_note) != maker_note_offset


def test_editing_keeps_a_cameras_field_types_that_pillow_changes(data_directory):
    heif = pillow_heif.open_heif(data_directory / "cameras/IMG_2682.heic")
    exif = strip_exif_prefix(heif.info["exif"])
    assert reset_exif_orientation(sanitise_exif(exif)) == exif
    assert read_exif_ifd_field_types(rewrite_with_pillow(exif)) != read_exif_ifd_field_types(exif)
    assert read_capture_time(exif) == "2019:03:21 11:04:22.348"


def test_truncated_ifd_is_read_silently_where_pillow_warns_and_discards_it():
    exif = (TIFF_HEADER + build_ifd(ORIENTATION_6_ENTRY, (Base.ResolutionUnit, 3, 1, 2)))[:-10]
    assert read_orientation(exif) == 6
    with pytest.warns(UserWarning, match="Corrupt EXIF"):
        assert Base.Orientation not in parse_exif(exif)
