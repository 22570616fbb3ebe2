"""Reading a picture file's metadata, without previews, and the settings of its encoder."""

import io
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base
lazy import pillow_heif

from cliste_cli.formats.media.decoders import jpeg, pillow_formats
from cliste_cli.formats.media.decoders.ifd import EXIF_PREFIX
from cliste_cli.formats.media.retouching import exif
lazy from cliste_cli.formats.media.decoders import png
lazy from cliste_cli.formats.media.decoders.tiff import get_page, open_tiff

JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
JPEG_RESOURCES_PREFIX = b"Photoshop 3.0\0"
PNG_XMP_KEYWORD = "XML:com.adobe.xmp"
PNG_RAW_PROFILE_PREFIX = "Raw profile type "
PNG_COPIED_CHUNKS = {
    *(b"gAMA", b"cHRM", b"sRGB", b"cICP", b"iCCP"),  # colour space
    *(b"pHYs", b"tIME", b"oFFs", b"sCAL"),
}
# These are valid only for the source's bit depth and colour type.
PNG_LAYOUT_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"sBIT", b"bKGD"}
PNG_PALETTE_COLOUR_TYPE = 3
# The `kind` for `PictureMetadata.add_entry`, by TIFF tag.
TIFF_ENTRY_KINDS = {Base.XMLPacket: "xmp", Base.ImageResources: "8bim", Base.IPTCNAA: "iptc"}
TIFF_LOSSES_BY_TAG = {
    Base.SubIFDs: "reduced copies",
    37724: "Photoshop's layers",
    Base.ColorMap: "the palette",
}
INCHES_PER_METRE = 1 / 0.0254
DPI_LIMIT = 1 << 16  # exclusive, since JPEG stores a resolution in 16 bits


@dataclass
class PictureMetadata:
    """A picture file's metadata, and the encoding settings for rewriting it in the same format."""

    exif: bytes = b""  # starts with its TIFF header
    xmp: bytes = b""
    photoshop_resources: dict[int, bytes] = field(default_factory=dict)  # by ID; IPTC is one
    dpi: tuple[float, float] | None = None  # x and y
    texts: dict[str, str] = field(default_factory=dict)  # by keyword, such as "Comment"
    palette: NDArray[np.uint8] | None = None  # RGBA, (colours, 4); also for 1- to 4-bit grey PNG
    png_chunks: dict[bytes, bytes] = field(default_factory=dict)  # data by chunk type
    jpeg_stream: bytes = b""  # the whole source file, if it is a JPEG
    tiff_compression: int = 1  # the Compression tag's value
    losses: list[str] = field(default_factory=list)  # descriptions of what the output will lack

    @classmethod
    def from_pillow_info(cls, info: Mapping[Any, Any]) -> PictureMetadata:
        """Return the resolution, EXIF, XMP and comment in the `info` of a Pillow image."""
        metadata = cls(dpi=info.get("dpi"))
        metadata.add_entry("exif", info.get("exif"))
        metadata.add_entry("xmp", info.get("xmp"))
        metadata.add_entry("Comment", info.get("comment"))
        return metadata

    def add_entry(self, kind: str, content: bytes | str | None) -> None:
        """Store `content` without its previews, unless it is empty.

        `kind` is "exif" or "APP1", "xmp" or `PNG_XMP_KEYWORD`, "8bim" or "iptc", or else the
        keyword of a text.
        """
        if not content:
            return
        data = content.encode() if isinstance(content, str) else bytes(content)
        if kind in ("exif", "APP1"):
            try:
                self.exif = exif.sanitise_exif(data)
                self.dpi = self.dpi or exif.get_dpi(exif.parse_exif(self.exif))
            except ValueError, SyntaxError, struct.error:
                self.losses.append("damaged EXIF")
        elif kind in ("xmp", PNG_XMP_KEYWORD):
            self.xmp = exif.sanitise_xmp(data)
        elif kind in ("8bim", "iptc"):
            self.photoshop_resources |= exif.sanitise_resources(data)
        else:
            try:
                self.texts[kind] = data.rstrip(b"\0").decode()
            except UnicodeDecodeError:
                self.texts[kind] = exif.erase_embedded_jpegs(data).rstrip(b"\0").decode("latin-1")


def read_metadata(file: BinaryIO, format_name: str, page_index: int) -> PictureMetadata:
    """Return the metadata of page `page_index` of `file`, whose format is `format_name`.

    Damaged metadata is recorded in `losses` and raises no error.
    """
    file.seek(0)
    try:
        metadata = METADATA_READERS.get(format_name, _read_pillow_metadata)(file, page_index)
    except MemoryError:
        raise
    except Exception:  # parsers raise many exception types
        return PictureMetadata(losses=["damaged metadata"])
    if metadata.dpi and not all(0 < dpi < DPI_LIMIT for dpi in metadata.dpi):
        metadata.dpi = None
    return metadata


def _read_jpeg_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    metadata = PictureMetadata(jpeg_stream=file.read())
    image, resources = jpeg.JpegFile(io.BytesIO(metadata.jpeg_stream)), b""
    unit = image.info.get("jfif_unit", 0)  # 1 is inches, 2 centimetres
    if units_per_inch := {1: 1, 2: 2.54}.get(unit):
        x_density, y_density = image.info["jfif_density"]
        metadata.dpi = units_per_inch * x_density, units_per_inch * y_density
    metadata.add_entry("exif", image.info.get("exif"))
    for marker, data in image.applist:
        if data.startswith(JPEG_XMP_PREFIX):
            metadata.add_entry("xmp", data.removeprefix(JPEG_XMP_PREFIX))
        elif data.startswith(JPEG_RESOURCES_PREFIX):
            resources += data.removeprefix(JPEG_RESOURCES_PREFIX)
        elif marker == "COM":
            comment = metadata.texts.get("Comment")
            metadata.add_entry("Comment", comment.encode() + b"\n" + data if comment else data)
        elif data.startswith(b"MPF\0"):
            metadata.losses.append("further pictures in the file, such as a gain map")
        elif not data.startswith((b"JFIF", b"JFXX", EXIF_PREFIX, b"ICC_PROFILE", b"Adobe")):
            metadata.losses.append(f"an {marker} segment that may show the original")
    if not metadata.jpeg_stream.rstrip(b"\0\xff\r\n").endswith(b"\xd9"):  # end of image marker
        metadata.losses.append("data after the picture, such as a video clip")
    metadata.add_entry("8bim", resources)
    return metadata


def _read_png_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    metadata = PictureMetadata()
    for chunk_type, length in png.iter_chunks(file):
        if chunk_type in PNG_COPIED_CHUNKS | PNG_LAYOUT_CHUNKS:
            metadata.png_chunks[chunk_type] = file.read(length)
        elif chunk_type == b"eXIf":
            metadata.add_entry("exif", file.read(length))
        elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
            try:
                keyword, text = png.parse_text_chunk(chunk_type, file.read(length))
                if (kind := keyword.decode("latin-1")).startswith(PNG_RAW_PROFILE_PREFIX):
                    kind = kind.removeprefix(PNG_RAW_PROFILE_PREFIX)
                    text = png.decode_hex_profile(text)
                    if kind not in ("exif", "APP1", "xmp", "8bim", "iptc"):
                        raise ValueError(kind)
                metadata.add_entry(kind, text)
            except ValueError, zlib.error:
                metadata.losses.append("an unreadable text")
        elif chunk_type in (b"acTL", b"fcTL", b"fdAT"):
            metadata.losses.append("the other frames")
        elif chunk_type not in (b"IDAT", b"iDOT", b"hIST"):
            metadata.losses.append(f"the chunk {ascii(chunk_type)[2:-1]}")
    # The last byte of pHYs is 1 if its unit is the metre, and 0 if it has no unit.
    if len(density := metadata.png_chunks.get(b"pHYs", b"")) == 9 and density[8]:
        x_density, y_density = struct.unpack_from(">II", density)
        metadata.dpi = x_density / INCHES_PER_METRE, y_density / INCHES_PER_METRE
    bit_depth, colour_type = metadata.png_chunks[b"IHDR"][8:10]
    if colour_type == PNG_PALETTE_COLOUR_TYPE:
        alphas = metadata.png_chunks.get(b"tRNS", b"")
        metadata.palette = _build_palette(metadata.png_chunks[b"PLTE"], alphas)
    elif bit_depth < 8 and b"tRNS" not in metadata.png_chunks:
        grey_levels = np.linspace(0, 255, 2**bit_depth).astype("B")
        metadata.palette = _build_palette(grey_levels.repeat(3).tobytes(), b"")
    return metadata


def _build_palette(colours: bytes, alphas: bytes) -> NDArray[np.uint8]:
    """Return an RGBA palette, (colours, 4). Entries past the end of `alphas` are opaque."""
    rgb = np.frombuffer(colours, np.uint8).reshape(-1, 3)
    return np.column_stack([rgb, np.frombuffer(alphas.ljust(256, b"\xff"), np.uint8)[: len(rgb)]])


def _read_tiff_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    with open_tiff(file) as tiff:
        page, page_tags = get_page(tiff, page_index), Image.Exif()
        metadata = PictureMetadata(tiff_compression=int(page.compression))
        for code, kind in TIFF_ENTRY_KINDS.items():
            if tag := page.tags.get(code):
                file.seek(tag.valueoffset)
                metadata.add_entry(kind, file.read(tag.valuebytecount))
        metadata.losses += [loss for code, loss in TIFF_LOSSES_BY_TAG.items() if code in page.tags]
        page_tags.endian, page_tags.bigtiff = tiff.byteorder, tiff.is_bigtiff
        page_tags.load_from_fp(file, page.offset)
        descriptive_tags = exif.select_descriptive_tags(page_tags)
        is_stack = len(tiff.pages) > 1 or (tiff.imagej_metadata or {}).get("images", 1) > 1
        if page.is_shaped or (is_stack and (page.is_imagej or page.is_ome)):
            descriptive_tags.pop(Base.ImageDescription, None)  # it gives the shape of the stack
        metadata.add_entry("exif", descriptive_tags.tobytes() if descriptive_tags else None)
        return metadata


def _read_heic_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    heif = pillow_heif.open_heif(file)
    metadata = PictureMetadata.from_pillow_info(heif.info)
    if len(heif) > 1 or heif.info.get("depth_images") or heif.info.get("aux"):
        metadata.losses.append("further pictures in the file, such as a depth map")
    for block in heif.info.get("metadata", []):
        if block["type"] == "iptc":
            metadata.add_entry("iptc", block["data"])
    return metadata


def _read_avif_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    data = file.read()
    metadata = PictureMetadata.from_pillow_info(Image.open(io.BytesIO(data), formats=["AVIF"]).info)
    if b"av1C" in data and data[data.index(b"av1C") + 6] & 0x40:  # the flag high_bitdepth
        metadata.losses.append("more than 8 bits a sample")
    return metadata


def _read_pillow_metadata(file: BinaryIO, page_index: int) -> PictureMetadata:
    """Return the metadata of a format in `pillow_formats`, or empty metadata for any other."""
    if file.read(2) not in pillow_formats.PLUGINS_BY_SIGNATURE:
        return PictureMetadata()
    file.seek(0)
    image = pillow_formats.open_image(file)
    metadata = PictureMetadata.from_pillow_info(image.info)
    if image.mode == "P":
        alphas = b"\xff" * image.info.get("transparency", 256) + b"\0"
        metadata.palette = _build_palette(bytes(image.getpalette() or ()), alphas)
    if getattr(image, "is_animated", False):
        metadata.losses.append("the other frames")
    return metadata


def _make_loss_reader(loss: str) -> Callable[[BinaryIO, int], PictureMetadata]:
    """Return a reader that parses nothing and reports `loss`."""
    return lambda file, page_index: PictureMetadata(losses=[loss])


METADATA_READERS = {
    "JPEG": _read_jpeg_metadata,
    "PNG": _read_png_metadata,
    "TIFF": _read_tiff_metadata,
    "HEIC": _read_heic_metadata,
    "AVIF": _read_avif_metadata,
    "JPEG 2000": _make_loss_reader("any metadata"),
    "PDF": _make_loss_reader("all but the page's pixels"),
}
