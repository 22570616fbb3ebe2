"""The TIFF encoder, for any bit depth and with EXIF."""

import io
import struct

from PIL.ExifTags import Base
lazy import tifffile

from cliste_cli.formats.media.decoders.ifd import (
    ENTRY_BYTES,
    EXIF_PREFIX,
    TIFF_HEADER_BYTES,
    IfdReader,
)
from cliste_cli.formats.media.retouching import exif
from cliste_cli.formats.media.retouching.editable import EditablePicture

DEFLATE_COMPRESSION = 8
PREDICTOR_COMPRESSIONS = {5, DEFLATE_COMPRESSION, 32946}  # LZW, and both codes of Deflate
# The lossless compressions that tifffile writes. The others are none, PackBits, LZMA and Zstandard.
LOSSLESS_COMPRESSIONS = PREDICTOR_COMPRESSIONS | {1, 32773, 34925, 50000}
BYTE_TYPE = 1
UNDEFINED_TYPE = 7


def encode_picture(picture: EditablePicture) -> bytes:
    """Return `picture` as a little-endian TIFF file with lossless compression, or none."""
    samples, metadata = picture.samples, picture.metadata
    values, bit_depth = samples.values, int(samples.white_level).bit_length()
    compression = metadata.tiff_compression
    if compression not in LOSSLESS_COMPRESSIONS:
        metadata.losses.append("its compression method, which is replaced by Deflate")
        compression = DEFLATE_COMPRESSION
    is_unsigned = values.dtype.kind == "u"
    is_packed = is_unsigned and bit_depth not in (1, 8, 16, 8 * values.itemsize)
    if bit_depth == 1 and values.dtype.kind != "f":
        values = values.astype(bool)
    resources = dict(metadata.photoshop_resources)
    iptc_block = resources.pop(exif.IPTC_RESOURCE_ID, None)
    iptc = exif.get_resource_payload(iptc_block) if iptc_block else b""
    binary_tags = [
        (Base.XMLPacket, BYTE_TYPE, metadata.xmp),
        (Base.IPTCNAA, UNDEFINED_TYPE, iptc),
        (Base.ImageResources, BYTE_TYPE, b"".join(resources.values())),
    ]
    grey_photometric = "miniswhite" if samples.is_inverted else "minisblack"
    alpha_type = "assocalpha" if samples.is_premultiplied else "unassalpha"
    tifffile.imwrite(
        file := io.BytesIO(),
        values[..., 0] if values.shape[2] == 1 else values,
        byteorder="<",
        bigtiff=False,
        photometric={"L": grey_photometric, "RGB": "rgb", "CMYK": "separated"}[samples.mode],
        planarconfig="contig" if values.shape[2] > 1 else None,
        extrasamples=None if samples.alpha is None else [alpha_type],
        bitspersample=bit_depth if is_packed else None,
        compression=None if is_packed else compression,
        predictor=(
            compression in PREDICTOR_COMPRESSIONS and values.dtype.kind == "u" and not is_packed
        ),
        resolution=metadata.dpi,
        iccprofile=picture.profile,
        extratags=[
            (tag, field_type, len(data), data, True)
            for tag, field_type, data in binary_tags
            if data
        ],
        metadata=None,
        software=False,
        maxworkers=1,
    )
    try:
        return _append_exif(file.getvalue(), picture, metadata.exif)
    except ValueError, TypeError, SyntaxError, struct.error:
        metadata.losses.append("damaged EXIF")
        return _append_exif(file.getvalue(), picture, b"")


def _append_exif(data: bytes, picture: EditablePicture, exif_data: bytes) -> bytes:
    """Return the TIFF `data` with the tags of `exif_data` and the comment of `picture` added.

    tifffile cannot write EXIF. Pillow therefore serialises the tags after the end of the file, and
    a new first IFD lists the entries of both. For a tag in both, the EXIF entry is used.
    """
    tags = exif.select_descriptive_tags(exif.parse_exif(exif_data))
    if comment := picture.metadata.texts.get("Comment"):
        tags.setdefault(Base.ImageDescription, comment.encode())
    if picture.format_name != "TIFF" and picture.metadata.dpi:
        # The source container's resolution, which tifffile wrote, takes precedence over EXIF's.
        for tag in (Base.XResolution, Base.YResolution, Base.ResolutionUnit):
            tags.pop(tag, None)
    data += bytes(len(data) % 2)  # an IFD starts at an even offset
    exif_ifd_offset = len(data)
    data += tags.tobytes(exif_ifd_offset)[len(EXIF_PREFIX) + TIFF_HEADER_BYTES :]
    data += bytes(len(data) % 2)
    reader = IfdReader(data)
    entries_by_tag = {
        entry.tag: data[entry.offset : entry.offset + ENTRY_BYTES]
        for ifd_offset in (reader.read_first_ifd_offset(), exif_ifd_offset)
        for entry in reader.iter_entries(ifd_offset)
    }
    merged_ifd = [
        struct.pack("<H", len(entries_by_tag)),
        *(entries_by_tag[tag] for tag in sorted(entries_by_tag)),
        bytes(4),  # no next IFD
    ]
    header = data[:4] + struct.pack("<I", len(data))
    return b"".join([header, memoryview(data)[TIFF_HEADER_BYTES:], *merged_ifd])
