"""Reading a picture file of any supported format as upright 8-bit sRGB."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, cast

from PIL.Image import DecompressionBombError

from cliste_cli.errors import InputError
from cliste_cli.formats.media.decoders.pillow_limit import raised_pillow_limit
from cliste_cli.formats.media.decoders.raster import DecodeError, FormatDecoder, PictureFileHeader
from cliste_cli.formats.media.input_types import FileContent
from cliste_cli.formats.media.normalisation import DecodeOptions, convert_to_srgb
from cliste_cli.picture import Picture

DEFAULT_MAX_PIXELS = 250_000_000
SIGNATURE_BYTE_COUNT = 64  # leading bytes that identify a format
# By format name: the module in `decoders`, and a pattern for the leading bytes of a file.
# The patterns are strict, so that no text file or log matches.
FORMAT_DECODERS = {
    "JPEG": ("jpeg", rb"\xff\xd8\xff"),
    "PNG": ("png", rb"\x89PNG\r\n\x1a\n"),
    "TIFF": ("tiff", rb"II[*+]\0|MM\0[*+]"),
    "WebP": ("pillow_formats", rb"RIFF....WEBP"),
    "GIF": ("pillow_formats", rb"GIF8[79]a"),
    "BMP": ("pillow_formats", rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0"),
    "QOI": ("pillow_formats", rb"qoif\0"),
    "PNM": ("pnm", rb"P[1-6f](\s+#|\s+\d+\s+\d+\s)"),
    "AVIF": ("avif", rb"....ftyp(avi[fs]|m[is]f1(....){1,8}?avi[fs])"),
    "HEIC": ("heic", rb"....ftyp(he[iv][cxms]|m[is]f1)"),
    "JPEG 2000": ("jpeg2000", rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  \r\n\x87\n"),
    "PDF": ("pdf", rb"(\xef\xbb\xbf)?\s*%PDF-"),
}


def detect_format(leading_bytes: bytes) -> str | None:
    """Return the name of the format whose signature matches a file's `leading_bytes`, or None."""
    for format_name, (_, signature) in FORMAT_DECODERS.items():
        if re.match(signature, leading_bytes, re.DOTALL):
            return format_name
    return None


def is_picture_file(path: Path) -> bool:
    """Return whether `path` is a readable file with the signature of a supported format."""
    with suppress(OSError):
        if path.is_file():  # opening a pipe would block
            with path.open("rb") as file:
                return detect_format(file.read(SIGNATURE_BYTE_COUNT)) is not None
    return False


def read_header(path: Path | FileContent, decode_options: DecodeOptions) -> PictureFileHeader:
    """Return the header of the file `path`.

    Raises `InputError` if it is unreadable, or a page is empty or exceeds the pixel limit.
    """
    with open_picture_file(path) as (file, _, decoder):
        header = decoder.read_header(file)
        areas = [math.prod(size) for size in header.page_sizes.values()]
        if not areas or not min(areas):
            raise DecodeError("has no pages, or a page of 0 pixels")
        max_pixels = decode_options.max_pixels or DEFAULT_MAX_PIXELS
        if max(areas) > max_pixels:
            raise DecodeError(
                f"{max(areas):,} pixels exceed the limit of {max_pixels:,}; raise --max-pixels"
            )
    return header


def read_picture(
    path: Path | FileContent,
    name: str,
    decode_options: DecodeOptions,
    page_index: int = 0,
    page_size: tuple[int, int] | None = None,
) -> Picture:
    """Return page `page_index` of the file `path` as a picture called `name`.

    A caller that has already called `read_header` passes `page_size` from it, to avoid a second
    read. The pixel limit is then not checked again. Raises `InputError` for a bad file.
    """
    page_size = page_size or read_header(path, decode_options).page_sizes[page_index]
    page_label = format_page_label(name, page_index)
    with open_picture_file(path, page_label) as (file, format_name, decoder):
        downscale_factor = decode_options.compute_downscale_factor(page_size, format_name)
        raster = decoder.decode_page(file, page_index, downscale_factor)
        return convert_to_srgb(raster, name, decode_options, downscale_factor)


def format_page_label(picture_name: str, page_index: int) -> str:
    """Return ", page N" for error messages, or "" unless `picture_name` has that page number."""
    return f", page {page_index + 1}" if f"#{page_index + 1}" in picture_name else ""


@contextmanager
def open_picture_file(
    path: Path | FileContent, page_label: str = ""
) -> Iterator[tuple[BinaryIO, str, FormatDecoder]]:
    """Open `path`, and yield the file, its format's name and its decoder.

    An error inside the context becomes an `InputError` that starts with `path` and `page_label`,
    except for `MemoryError` and `ImportError`.
    """
    format_name = None
    try:
        with path.open("rb") as file, raised_pillow_limit:
            leading_bytes = file.read(SIGNATURE_BYTE_COUNT)
            if not (format_name := detect_format(leading_bytes)):
                raise DecodeError(
                    "not a picture in a supported format" if leading_bytes else "the file is empty"
                )
            file.seek(0)
            module_name, _ = FORMAT_DECODERS[format_name]
            module = import_module(f"cliste_cli.formats.media.decoders.{module_name}")
            yield file, format_name, cast(FormatDecoder, module)
    except (DecodeError, DecompressionBombError) as error:
        raise InputError(f"{path}{page_label}: {error}") from error
    except MemoryError, ImportError:
        raise
    except Exception as error:  # decoders raise many exception types for a damaged file
        cause = f"a damaged or unsupported kind of {format_name} ({str(error).strip()})"
        raise InputError(
            f"{path}{page_label}: {getattr(error, 'strerror', None) or cause}"
        ) from error
