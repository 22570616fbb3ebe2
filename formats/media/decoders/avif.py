"""The AVIF decoder: libavif through Pillow.

Pillow ignores the clean aperture (`clap`) and the CICP codes (`colr`), so they are parsed here.
"""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from PIL import AvifImagePlugin, Image

from cliste_cli.formats.media.decoders import cicp
from cliste_cli.formats.media.decoders.boxes import find_box, iter_boxes
from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import PictureFileHeader, Raster


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the AVIF `file`, with the size before any clean aperture crop."""
    image, _ = _open_without_exif(file)
    return PictureFileHeader({0: image.size}, image.is_animated)


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the first frame of `file` at full size, cropped to its clean aperture."""
    avif_image, meta_box = _open_without_exif(file)
    avif_image.load()
    image: Image.Image = avif_image
    profile = avif_image.info.get("icc_profile")
    for box_type, content in _iter_primary_properties(meta_box):
        if box_type == b"colr" and bytes(content[:4]) == b"nclx" and not profile:
            profile = cicp.build_icc_profile(*struct.unpack(">HH", content[4:8]))
        elif box_type == b"clap":
            width, height, x_offset, y_offset = (
                numerator / denominator
                for numerator, denominator in struct.iter_unpack(">iI", content)
            )
            left = int((image.width - width) / 2 + x_offset)
            top = int((image.height - height) / 2 + y_offset)
            image = image.crop((left, top, left + width, top + height))
    return Raster(image, profile, read_orientation(avif_image.info.get("exif")))


def _open_without_exif(file: BinaryIO) -> tuple[AvifImagePlugin.AvifImageFile, memoryview]:
    """Return the image in `file` and the content of its `meta` box.

    The EXIF item is disabled, because damaged EXIF would fail the whole file. Pillow still reports
    the container's rotation and mirroring, as an EXIF orientation. `Image.open` is not used
    because it would replace libavif's error message by "cannot identify image file".
    """
    data = bytearray(file.read())
    meta_box = find_box(memoryview(data), b"meta")[4:]  # after the version and flags
    item_info_box = find_box(meta_box, b"iinf")
    item_info_box[:] = bytes(item_info_box).replace(b"Exif", b"none")
    return AvifImagePlugin.AvifImageFile(io.BytesIO(data)), meta_box


def _iter_primary_properties(meta_box: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each property of the primary item (ISO/IEC 23008-12, 9.3).

    Thumbnails and gain maps are other items, with properties of their own.
    """
    primary_item_id = int.from_bytes(find_box(meta_box, b"pitm")[4:])
    properties_box = find_box(meta_box, b"iprp")
    properties = list(iter_boxes(find_box(properties_box, b"ipco")))
    for box_type, associations in iter_boxes(properties_box):
        if box_type != b"ipma":
            continue
        id_bytes = 4 if associations[0] else 2  # depends on the box's version
        index_bytes = 1 + associations[3] % 2  # depends on its lowest flag
        associations = associations[8:]  # after the version, flags and entry count
        while associations:
            item_id = int.from_bytes(associations[:id_bytes])
            end = id_bytes + 1 + index_bytes * associations[id_bytes]
            for offset in range(id_bytes + 1, end, index_bytes):
                field = int.from_bytes(associations[offset : offset + index_bytes])
                # The highest bit is the "essential" flag. Numbers start at 1, and 0 means none.
                property_number = field % (1 << 8 * index_bytes - 1)
                if item_id == primary_item_id and property_number:
                    yield properties[property_number - 1]
            associations = associations[end:]
