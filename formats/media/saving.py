"""Writing an 8-bit picture to a file, in the format that the file's suffix selects."""

import io
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import pillow_heif
lazy from imagecodecs import PNG, png_encode

from cliste_cli.errors import InputError, attach_filename_to_errors
from cliste_cli.formats.media.normalisation import apply_colour_profile
from cliste_cli.picture import Picture


class PictureFileFormat(NamedTuple):
    """An output format."""

    name: str  # Pillow's name for it, or "HEIF"
    save_options: dict[str, Any]  # keyword arguments for the encoder
    supports_alpha: bool = True
    supports_profile: bool = True  # an ICC profile


MAX_LIBPNG_SIDE = 1_000_000  # pixels; libpng rejects a longer side
LOSSY_SAVE_OPTIONS = {"quality": 95}
PDF_SAVE_OPTIONS = LOSSY_SAVE_OPTIONS | {"resolution": 150}  # the dpi at which a PDF is decoded
FORMATS_BY_SUFFIX = {
    suffix: file_format
    for suffixes, file_format in {
        ".png .apng": PictureFileFormat("PNG", {"compress_level": 1}),
        ".jpg .jpeg .jpe .jfif": PictureFileFormat(
            "JPEG", LOSSY_SAVE_OPTIONS, supports_alpha=False
        ),
        ".tif .tiff": PictureFileFormat("TIFF", {}),
        ".webp": PictureFileFormat("WEBP", LOSSY_SAVE_OPTIONS),
        ".avif .avifs": PictureFileFormat("AVIF", LOSSY_SAVE_OPTIONS),
        ".heic .heif .hif": PictureFileFormat("HEIF", LOSSY_SAVE_OPTIONS),
        ".jp2": PictureFileFormat("JPEG2000", {}, supports_profile=False),
        ".qoi": PictureFileFormat("QOI", {}, supports_profile=False),
        ".gif": PictureFileFormat("GIF", {}, supports_profile=False),
        ".bmp": PictureFileFormat("BMP", {}, supports_alpha=False, supports_profile=False),
        ".ppm .pgm .pbm .pnm": PictureFileFormat(
            "PPM", {}, supports_alpha=False, supports_profile=False
        ),
        ".pdf": PictureFileFormat(
            "PDF", PDF_SAVE_OPTIONS, supports_alpha=False, supports_profile=False
        ),
    }.items()
    for suffix in suffixes.split()
}


def require_output_format(path: Path) -> PictureFileFormat:
    """Return the format for the suffix of `path`, or raise `InputError` if none can be written.

    Call this before computing a picture, so that a wrong suffix fails early.
    """
    if file_format := FORMATS_BY_SUFFIX.get(path.suffix.lower()):
        return file_format
    raise InputError(f"{path.name}: pictures are not written in this format; use .png")


def save_picture(picture: Picture, path: Path) -> None:
    """Write `picture` to `path`, with its hidden pixels transparent.

    If the format cannot hold the picture's ICC profile, the colours are converted to sRGB. If it
    cannot hold transparency, hidden pixels raise `InputError`.
    """
    file_format = require_output_format(path)
    picture = picture if file_format.supports_profile else apply_colour_profile(picture)
    is_grey = picture.is_grey and file_format.name != "QOI"  # QOI has no grey mode
    values = picture.pixels[..., 0] if is_grey else picture.pixels
    if picture.hidden is not None and picture.hidden.any():
        if not file_format.supports_alpha:
            raise InputError(f"{path.name}: {file_format.name} cannot hold transparency; use .png")
        values = np.dstack([values, ~picture.hidden * np.uint8(255)])
    with attach_filename_to_errors(path):
        path.write_bytes(_encode_file(values, file_format, picture.icc_profile, path.name))


def encode_png(values: NDArray[Any]) -> bytes:
    """Return `values` (height, width[, channels]), uint8 or uint16, as a PNG file.

    The Paeth filter with run-length coding takes half the time of Pillow's fastest setting, and
    the file is no larger.
    """
    return bytes(png_encode(values, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.PAETH))


def _encode_file(
    values: NDArray[Any], file_format: PictureFileFormat, profile: bytes | None, file_name: str
) -> bytes:
    """Encode in memory, so that an encoder's `OSError` is not mistaken for a disk error."""
    if file_format.name == "PNG" and not profile and max(values.shape) <= MAX_LIBPNG_SIDE:
        return encode_png(values)
    image, buffer = Image.fromarray(values), io.BytesIO()
    options = file_format.save_options | ({"icc_profile": profile} if profile else {})
    try:
        if file_format.name == "HEIF":
            pillow_heif.encode(image.mode, image.size, image.tobytes(), buffer, **options)
        else:
            image.save(buffer, file_format.name, **options)
    except (OSError, ValueError, RuntimeError, struct.error) as error:
        raise InputError(
            f"{file_name}: cannot be saved as {file_format.name} ({error}); use .png"
        ) from error
    return buffer.getvalue()
