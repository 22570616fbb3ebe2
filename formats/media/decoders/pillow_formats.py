"""The decoder of WebP, GIF, BMP and QOI: Pillow."""

from collections.abc import Callable
from typing import BinaryIO

from PIL import BmpImagePlugin, GifImagePlugin, ImageFile, QoiImagePlugin, WebPImagePlugin

from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import PictureFileHeader, Raster

# `Image.open` would apply Pillow's pixel limit instead of --max-pixels, and replace a plugin's
# error message by "cannot identify image file".
PLUGINS_BY_SIGNATURE: dict[bytes, Callable[[BinaryIO], ImageFile.ImageFile]] = {
    b"RI": WebPImagePlugin.WebPImageFile,
    b"GI": GifImagePlugin.GifImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"qo": QoiImagePlugin.QoiImageFile,
}


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of `file`."""
    image = open_image(file)
    return PictureFileHeader({0: image.size}, getattr(image, "is_animated", False))


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the first frame of `file`, at full size."""
    image = open_image(file)
    image.load()
    orientation = read_orientation(image.info.get("exif"), image.info.get("xmp"))
    return Raster(image, image.info.get("icc_profile"), orientation)


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Return the image in `file`, which must be at offset 0, without loading its pixels."""
    plugin = PLUGINS_BY_SIGNATURE[file.read(2)]
    file.seek(0)
    return plugin(file)
