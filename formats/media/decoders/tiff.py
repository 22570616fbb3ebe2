"""The TIFF decoder: tifffile, whose raw samples are interpreted here according to the tags."""

import logging
import struct
from copy import copy
from typing import Any, BinaryIO

import numpy as np
from PIL import TiffImagePlugin
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, TiffFile, TiffPage

from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import (
    CHANNEL_COUNTS,
    MAX_UINT16,
    DecodeError,
    PictureFileHeader,
    Raster,
    SampleArray,
)

MODES_BY_PHOTOMETRIC = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.PALETTE: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.YCBCR: "RGB",  # the JPEG decoder converts it
    PHOTOMETRIC.SEPARATED: "CMYK",
}
FAX_COMPRESSIONS = COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4
JPEG_COMPRESSIONS = COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC
CMYK_INK_SET = 1  # the default value of the InkSet tag

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # it warns about unused tags


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the TIFF `file`. Thumbnails and masks do not count as pages."""
    with open_tiff(file) as tiff:
        if tiff.is_dng:
            raise DecodeError("camera raw files are not supported; convert it to TIFF or JPEG")
        pages = [page.aspage() for page in tiff.pages]
        if not pages or not _is_page_chain_complete(tiff):
            raise DecodeError(f"a TIFF that is truncated or damaged after {len(pages)} pages")
        page_sizes = {
            index: (page.imagelength, page.imagewidth)
            for index, page in enumerate(pages)
            if not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK)
        }
        first_page_size = pages[0].imagelength, pages[0].imagewidth
        if (slice_count := _count_contiguous_slices(tiff)) > 1:
            return PictureFileHeader(dict.fromkeys(range(slice_count), first_page_size))
        has_extra_frames = (tiff.imagej_metadata or {}).get("images", 1) > len(pages)
        return PictureFileHeader(page_sizes or {0: first_page_size}, has_extra_frames)


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return page `page_index` of `file`, at full size and at its own bit depth."""
    with open_tiff(file) as tiff:
        page = get_page(tiff, page_index)
        segments = zip(page.dataoffsets, page.databytecounts, strict=False)
        data_end = max((offset + length for offset, length in segments), default=0)
        if data_end > tiff.filehandle.size:
            raise DecodeError(
                f"a truncated TIFF: expected {data_end:,} bytes, got {tiff.filehandle.size:,}"
            )
        profile_value = page.tags.valueof(Base.InterColorProfile)
        profile = profile_value if isinstance(profile_value, bytes) else None
        if _needs_libtiff(page):
            file.seek(0)
            image = TiffImagePlugin.TiffImageFile(file)
            image.seek(page_index)
            image.load()  # also applies the orientation
            return Raster(image, profile)
        orientation, xmp = page.tags.valueof(Base.Orientation), page.tags.valueof(Base.XMLPacket)
        if orientation not in range(1, 9):
            orientation = read_orientation(None, xmp if isinstance(xmp, bytes | str) else None)
        return Raster(_read_samples(page), profile, int(orientation))


def open_tiff(file: BinaryIO) -> TiffFile:
    """Return `file` opened by tifffile, without the ScanImage mode that guesses page offsets."""
    return TiffFile(file, name="picture.tif", is_scanimage=False)


def get_page(tiff: TiffFile, page_index: int) -> TiffPage:
    """Return page `page_index` of `tiff`. Each slice of a contiguous stack counts as a page."""
    if not page_index or _count_contiguous_slices(tiff) == 1:
        return tiff.pages[page_index].aspage()
    page = copy(tiff.pages.first)
    page.dataoffsets = tuple(offset + page_index * page.nbytes for offset in page.dataoffsets)
    return page


def _count_contiguous_slices(tiff: TiffFile) -> int:
    """Return the slice count of a stack with a single IFD, as ImageJ writes above 4 GB, or 1."""
    first_page = tiff.pages.first
    is_stack = first_page.is_imagej or first_page.is_shaped or first_page.is_stk
    if not (is_stack and first_page.is_contiguous and first_page.size) or tiff.pages.is_multipage:
        return 1
    stored_count = (tiff.filehandle.size - first_page.dataoffsets[0]) // first_page.nbytes
    if stored_count < 2:  # such as one slice that was exported with the stack's description
        return 1
    declared_count: int = (tiff.imagej_metadata or {}).get("images") or (
        tiff.series[0].size // first_page.size
    )
    if declared_count > stored_count:
        raise DecodeError(
            f"a TIFF that is truncated after {stored_count} of {declared_count} pages"
        )
    return max(1, declared_count)


def _is_page_chain_complete(tiff: TiffFile) -> bool:
    """Return whether the last page links to no other. tifffile ignores a broken link."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    return len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link) == (0,)


def _needs_libtiff(page: TiffPage) -> bool:
    """Return whether `page` must be decoded by libtiff, through Pillow.

    tifffile does not decode old-style JPEG, and does not convert YCbCr or CIELAB to RGB. It does
    decode fax data, but only libtiff resynchronises after a damaged row of Group 3.
    """
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression not in JPEG_COMPRESSIONS
    return (
        page.compression in (*FAX_COMPRESSIONS, COMPRESSION.OJPEG)
        or page.photometric == PHOTOMETRIC.CIELAB
    )


def _read_samples(page: TiffPage) -> SampleArray:
    photometric = PHOTOMETRIC(page.photometric)
    mode = MODES_BY_PHOTOMETRIC.get(photometric)
    extra_sample_count = page.samplesperpixel - CHANNEL_COUNTS[mode] if mode else -1
    # The default is for OpenCV, which does not declare its alpha channel.
    extra_sample_type = (*page.extrasamples, EXTRASAMPLE.UNASSALPHA)[0]
    is_extra_sample_alpha = extra_sample_type != EXTRASAMPLE.UNSPECIFIED
    ink_set = page.tags.valueof(Base.InkSet, CMYK_INK_SET)
    if not mode or extra_sample_count < 0 or ink_set != CMYK_INK_SET:
        raise DecodeError(
            f"expected a grey, palette, RGB or CMYK TIFF, got {photometric.name} with "
            f"{page.samplesperpixel} channels"
        )
    if page.imagedepth > 1 or (mode == "L" and extra_sample_count > is_extra_sample_alpha):
        raise DecodeError(
            "a TIFF page of several planes or channels is not supported (depth "
            f"{page.imagedepth}, {page.samplesperpixel} channels); split it first"
        )
    if (
        page.dtype is None
        or page.dtype.kind not in "buif"
        or not isinstance(page.bitspersample, int)
    ):
        raise DecodeError(
            "expected integer or floating-point TIFF samples of one bit depth, got "
            f"{page.dtype} with {page.bitspersample} bits"
        )
    plane_count, _, height, width, channel_count = page.shaped
    values: Any = page.asarray(squeeze=False, maxworkers=1)
    values = values.reshape(plane_count, height, width, channel_count)
    values = np.moveaxis(values, 0, -1).reshape(height, width, -1)
    has_alpha = extra_sample_count > 0 and is_extra_sample_alpha
    values = values[..., : CHANNEL_COUNTS[mode] + has_alpha]
    white_level = 1 if page.dtype.kind == "f" else min(2**page.bitspersample - 1, MAX_UINT16)
    if photometric == PHOTOMETRIC.PALETTE:
        return _apply_palette(values, page.colormap, white_level)
    return SampleArray(
        values.astype(np.uint8) if values.dtype == bool else values,
        mode,
        white_level,
        is_inverted=photometric == PHOTOMETRIC.MINISWHITE,
        is_premultiplied=has_alpha and extra_sample_type == EXTRASAMPLE.ASSOCALPHA,
    )


def _apply_palette(values: Any, palette: Any, opaque_level: int) -> SampleArray:
    """Return 8-bit RGB or RGBA for `values`, whose channels are a palette index and any alpha.

    `palette` is (3, colours). It should have 16 bits per sample, but some programs write 8.
    `opaque_level` is the alpha of an opaque pixel in `values`.
    """
    colours = (palette.T >> (8 if palette.max() > 255 else 0)).astype(np.uint8)
    alpha = (values[..., 1:] * np.float32(255 / opaque_level) + 0.5).astype(np.uint8)
    return SampleArray.from_array(np.dstack([colours.take(values[..., 0], axis=0), alpha]), 255)
