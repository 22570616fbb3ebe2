"""The PDF decoder: PDFium, which renders a page as a viewer does, including its form fields."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import BinaryIO

import pypdfium2

from cliste_cli.formats.media.decoders.raster import (
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

# 150 dpi, as in pdftoppm. Sizes are rounded up, so the epsilon keeps an integer size unchanged.
PIXELS_PER_POINT = 150 / 72 - 1e-6
EOF_SEARCH_BYTES = 4096
PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even on different files


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the PDF `file`, with each page's size at 150 dpi."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - EOF_SEARCH_BYTES))
    if b"%%EOF" not in file.read():  # PDFium would repair the file, with blank pages
        raise DecodeError(f"a truncated PDF: found no %%EOF in its last {EOF_SEARCH_BYTES} bytes")
    with _open_document(file) as document:
        return PictureFileHeader(
            {index: _compute_page_shape(document, index) for index in range(len(document))}
        )


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return page `page_index` of `file`, rendered at 150 / `max_downscale` dpi."""
    with _open_document(file) as document:
        document.init_forms()
        with (
            closing(document[page_index]) as page,
            closing(page.render(PIXELS_PER_POINT / max_downscale, rev_byteorder=True)) as bitmap,
        ):
            pixels = bitmap.to_numpy()[..., :3].copy()
        return Raster(
            SampleArray.from_array(pixels, 255), full_size=_compute_page_shape(document, page_index)
        )


@contextmanager
def _open_document(file: BinaryIO) -> Iterator[pypdfium2.PdfDocument]:
    with PDFIUM_LOCK, pypdfium2.PdfDocument(file) as document:
        yield document


def _compute_page_shape(document: pypdfium2.PdfDocument, page_index: int) -> tuple[int, int]:
    """Return a page's height and width in pixels."""
    width, height = document.get_page_size(page_index)
    return math.ceil(height * PIXELS_PER_POINT), math.ceil(width * PIXELS_PER_POINT)
