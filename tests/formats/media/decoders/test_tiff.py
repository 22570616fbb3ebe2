"""Tests of the TIFF decoder: sample formats, orientation, pages and damaged files."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageOps

from cliste_cli.errors import InputError
from cliste_cli.formats.media import normalisation
from cliste_cli.formats.media.decoding import read_header, read_picture
from cliste_cli.formats.media.normalisation import DecodeOptions

CAT = np.ascontiguousarray(skimage.data.chelsea()[100:145, 200:267])
GREY = CAT[..., 1]
CAT_16_BIT = CAT.astype(np.uint16) * 257
CAT_12_BIT = np.rint(CAT * (4095 / 255)).astype(np.uint16)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def use_small_strips(monkeypatch):
    monkeypatch.setattr(normalisation, "STRIP_PIXEL_COUNT", 1000)


def apply_orientation(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def decode_file(path, **options):
    return read_picture(Path(path), "name", DecodeOptions(**options))


def compute_mean_error(actual, expected):
    return abs(np.asarray(actual, float) - expected).mean()


@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize(
    ("samples", "pixels"),
    [
        (GREY, GREY),
        (CAT_16_BIT[..., 1], GREY),
        (CAT_16_BIT, CAT),
        (np.dstack([CAT, GREY | 255]), CAT),
    ],
)
def test_orientation_is_applied_to_any_uncompressed_samples(tmp_path, orientation, samples, pixels):
    tifffile.imwrite(path := tmp_path / "a.tif", samples, extratags=[(274, "H", 1, orientation)])
    expected = np.atleast_3d(apply_orientation(pixels, orientation))
    assert compute_mean_error(decode_file(path).pixels, expected) == 0


PALETTE = np.stack([np.arange(256), np.arange(256)[::-1], np.zeros(256)]).astype(np.uint16)
RGB = {"photometric": "rgb"}
HALF_ALPHA = np.full(GREY.shape, 32768, np.uint16)
# The stored samples, the options for `tifffile.imwrite`, and the expected pixels.
TIFF_VARIANTS = {
    "planar": (CAT_16_BIT.transpose(2, 0, 1), RGB | {"planarconfig": "separate"}, CAT),
    "tiled, big-endian": (
        CAT_16_BIT,
        {"tile": (16, 16), "byteorder": ">", "compression": "lzw"},
        CAT,
    ),
    "BigTIFF": (CAT, {"bigtiff": True, "compression": "zstd"}, CAT),
    "float": (np.float32(CAT / 255), RGB, CAT),
    "white is zero": (~GREY, {"photometric": "miniswhite"}, GREY),
    "white is zero, float": (np.float32(1 - GREY / 255), {"photometric": "miniswhite"}, GREY),
    "white is zero, 1 bit": (GREY < 128, {"photometric": "miniswhite"}, (GREY >= 128) * 255),
    "12 bits": (CAT_12_BIT[..., 1], {"bitspersample": 12}, GREY),
    "palette": (GREY, {"colormap": PALETTE * 257}, PALETTE.T[GREY]),
    "JPEG": (CAT, {"compression": "jpeg", "compressionargs": {"level": 100}}, CAT),
    "unspecified sample": (
        np.dstack([CAT_16_BIT, HALF_ALPHA * 0]),
        RGB | {"extrasamples": [0]},
        CAT,
    ),
    "premultiplied": (
        np.dstack([CAT_16_BIT // 2, HALF_ALPHA]),
        RGB | {"extrasamples": [1]},
        CAT / 2 + 127.5,
    ),
}


@pytest.mark.parametrize("variant", TIFF_VARIANTS)
def test_samples_are_interpreted_according_to_the_tags(tmp_path, variant):
    samples, options, expected = TIFF_VARIANTS[variant]
    tifffile.imwrite(path := tmp_path / "a.tif", samples, **options)
    error = compute_mean_error(decode_file(path).pixels, np.atleast_3d(expected))
    assert error < (2 if variant == "JPEG" else 0.6)


@pytest.mark.parametrize("mode", ["YCbCr", "LAB"])
def test_other_colour_space_is_converted_to_srgb(tmp_path, mode):
    Image.fromarray(CAT).convert(mode).save(path := tmp_path / "a.tif", compression="tiff_lzw")
    assert compute_mean_error(decode_file(path).pixels, CAT) < 2


@pytest.mark.parametrize(("extra_sample_type", "value"), [(0, 0), (2, 4095), (2, 65535)])
def test_significant_bits_apply_whatever_the_fourth_channel_holds(
    tmp_path, extra_sample_type, value
):
    samples = np.dstack([CAT_12_BIT, np.full_like(HALF_ALPHA, value)])
    tifffile.imwrite(path := tmp_path / "a.tif", samples, extrasamples=[extra_sample_type], **RGB)
    assert compute_mean_error(decode_file(path, significant_bits=12).pixels, CAT) == 0


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        ((GREY - 128.0).astype(np.int8), {}, "signed values"),
        (np.float32(GREY), {}, "outside 0..1"),
        (np.float32(GREY * np.nan), {}, "outside 0..1"),
        (np.uint32(GREY) << 20, {}, "32-bit values .* exceed"),
        (
            CAT,
            {"photometric": "minisblack", "planarconfig": "contig"},
            "several planes or channels",
        ),
        (np.complex64(GREY), {}, "floating-point TIFF samples .* got complex64"),
    ],
)
def test_ambiguous_samples_are_rejected_with_the_cause(tmp_path, samples, options, cause):
    tifffile.imwrite(path := tmp_path / "a.tif", samples, **options)
    with pytest.raises(InputError, match=rf"a\.tif: .*{cause}"):
        decode_file(path)


def test_damaged_fax_row_does_not_shift_later_rows(tmp_path):
    image = Image.fromarray(CAT).convert("1")
    image.save(path := tmp_path / "a.tif", compression="group3")
    data = bytearray(path.read_bytes())
    data[100] ^= 0x55
    path.write_bytes(data)
    assert np.array_equal(decode_file(path).pixels[10:], np.asarray(image.convert("RGB"))[10:])


def test_file_with_missing_pages_is_rejected(tmp_path):
    pages = [Image.fromarray(GREY)] * 4
    pages[0].save(path := tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    assert len(read_header(path, DecodeOptions()).page_sizes) == 4
    with tifffile.TiffFile(path) as tiff:
        third_page_offset = tiff.pages[2].offset
    path.write_bytes(path.read_bytes()[:third_page_offset])
    with pytest.raises(InputError, match="truncated"):
        read_header(path, DecodeOptions())


@pytest.mark.parametrize("kind", ["imagej", "shaped"])
def test_single_ifd_stack_yields_every_slice_unless_truncated(tmp_path, kind):
    slices = np.stack([GREY, GREY[::-1], ~GREY, GREY // 2, GREY[:, ::-1]])
    samples, path = slices.astype(np.uint16) * 257, tmp_path / "a.tif"
    tifffile.imwrite(path, samples, kind=kind, truncate=True, byteorder=">")
    pages = [
        read_picture(path, "a", DecodeOptions(), page_index)
        for page_index in read_header(path, DecodeOptions()).page_sizes
    ]
    assert np.array_equal([page.pixels[..., 0] for page in pages], slices)
    path.write_bytes(path.read_bytes()[: -GREY.size])
    with pytest.raises(InputError, match="truncated after 4 of 5"):
        decode_file(path)


def test_error_for_a_dark_page_gives_its_number_and_bit_depth(tmp_path):
    for samples in CAT_16_BIT[..., 1], GREY.astype(np.uint32):
        tifffile.imwrite(path := tmp_path / "a.tif", samples, append=True)
    with pytest.raises(InputError, match=r"a\.tif, page 2: a 32-bit file"):
        read_picture(path, "a#2.tif", DecodeOptions(), 1)
