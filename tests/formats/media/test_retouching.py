"""Tests that `complete` changes only the hole, and preserves a file's encoding and metadata."""

import base64
import io
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageCms, ImageOps, IptcImagePlugin, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from cliste_cli import api

CAT = skimage.data.chelsea()[60:156, 120:248]
CAT_16_BIT = CAT * np.uint16(256) + np.random.default_rng(0).integers(
    256, size=CAT.shape, dtype=np.uint16
)
HOLE = np.zeros(CAT.shape[:2], bool)
HOLE[34:62, 50:78] = HOLE[10:12, 10:30] = True
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def run_complete(run_cliste):
    """A function that runs `complete` with `hole` as its mask, and returns its stderr."""

    def run_with_mask(input_name, output_name, *flags, hole=HOLE):
        Image.fromarray(hole).save("mask.png")
        return run_cliste(
            "complete", input_name, "--mask", "mask.png", *flags, "-o", output_name
        ).err

    return run_with_mask


def encode_preview():
    Image.fromarray(CAT[::4, ::4]).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def build_camera_exif(orientation=1):
    """Return EXIF that has one preview in its maker note and another in IFD1."""
    exif, preview = Image.Exif(), encode_preview()
    exif.endian = "<"
    exif.update(
        {Base.Make: "ExampleCam", Base.Orientation: orientation, Base.Copyright: "A. Person"}
    )
    exif[IFD.Exif] = {
        Base.DateTimeOriginal: "2020:01:02 03:04:05",
        Base.MakerNote: b"Maker\0" + preview + b"lens",
    }
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N"}
    data = bytearray(exif.tobytes()[6:])
    struct.pack_into("<I", data, 10 + 12 * data[8], len(data))  # link IFD0 to IFD1
    ifd1 = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, len(data) + 30, 514, 4, 1, len(preview), 0)
    return b"Exif\0\0" + data + ifd1 + preview


def build_resource_block(resource_id, data):
    return b"8BIM" + struct.pack(">HHI", resource_id, 0, len(data)) + data + bytes(len(data) % 2)


def write_camera_jpeg(name, orientation=1, **options):
    """Write a JPEG with all kinds of metadata, and previews in its EXIF, XMP and resources."""
    preview = encode_preview()
    resources = (
        b"Photoshop 3.0\0"
        + build_resource_block(0x404, b"\x1c\x02\x78\0\x05A cat")
        + build_resource_block(0x40C, preview)
    )
    app13_segment = b"\xff\xed" + (len(resources) + 2).to_bytes(2) + resources
    xmp = b"<x><dc:title>Tabby</dc:title><g:image>%b</g:image></x>" % base64.b64encode(preview)
    exif = build_camera_exif(orientation)
    metadata = {"exif": exif, "xmp": xmp, "extra": app13_segment, "comment": "Hello"}
    Image.fromarray(CAT).save(name, icc_profile=SRGB_PROFILE, dpi=(300, 300), **metadata, **options)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_round_trip_keeps_metadata_and_removes_previews(run_complete, suffix):
    write_camera_jpeg("in.jpg")
    stderr = run_complete("in.jpg", f"out.{suffix}")
    run_complete(f"out.{suffix}", "back.jpg")
    for name in (f"out.{suffix}", "back.jpg"):
        image, data = Image.open(name), Path(name).read_bytes()
        exif = image.getexif()
        assert (exif[Base.Make], exif[Base.Copyright]) == ("ExampleCam", "A. Person")
        assert exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"
        assert exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] == "2020:01:02 03:04:05"
        assert exif.get_ifd(IFD.Exif)[Base.MakerNote].endswith(b"\0lens")
        assert image.info["icc_profile"] == SRGB_PROFILE
        assert b"Tabby" in image.info["xmp"]
        assert encode_preview()[-60:] not in data
        assert base64.b64encode(encode_preview())[-60:] not in data
    if suffix in ("webp", "avif"):
        assert "IPTC; the resolution; the comment" in stderr
    else:
        assert "not kept" not in stderr
        assert image.info["dpi"] == (300, 300)
        assert IptcImagePlugin.getiptcinfo(image)[2, 120] == b"A cat"


@pytest.mark.parametrize(("quality", "subsampling"), [(60, 2), (95, 2), (90, 1), (95, 0)])
def test_jpeg_keeps_its_encoding_and_almost_all_pixel_values(run_complete, quality, subsampling):
    write_camera_jpeg("in.jpg", quality=quality, subsampling=subsampling, progressive=quality == 90)
    run_complete("in.jpg", "out.jpg")
    before, after = Image.open("in.jpg"), Image.open("out.jpg")
    assert after.quantization == before.quantization
    assert JpegImagePlugin.get_sampling(after) == subsampling
    assert ("progressive" in after.info) == (quality == 90)
    assert np.abs(np.asarray(after) - np.asarray(before, int))[:, 82:].mean() < 0.1


def test_jpeg_saved_as_png_is_exact_outside_the_hole(run_complete):
    write_camera_jpeg("in.jpg", quality=98)
    run_complete("in.jpg", "out.png")
    before, after = (np.asarray(Image.open(name))[:, 82:] for name in ("in.jpg", "out.png"))
    assert np.array_equal(before, after)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("output_name", ["out.jpg", "out.png"])
def test_mask_and_result_use_upright_coordinates(run_complete, orientation, output_name):
    write_camera_jpeg("in.jpg", orientation, quality=100, subsampling=0)
    before = np.asarray(ImageOps.exif_transpose(Image.open("in.jpg")), int)
    hole = np.zeros(before.shape[:2], bool)
    hole[8:24, 40:56] = True
    run_complete("in.jpg", output_name, hole=hole)
    after = np.asarray(ImageOps.exif_transpose(Image.open(output_name)))
    differences = np.abs(after - before).max(2)
    assert differences[~hole].max() <= 4 < differences[hole].max()
    expected_orientation = orientation if output_name == "out.jpg" else 1
    assert Image.open(output_name).getexif()[Base.Orientation] == expected_orientation


# The samples, and the options for `tifffile.imwrite`.
TIFF_VARIANTS = {
    "16-bit": (CAT_16_BIT, {"compression": "lzw"}),
    "float": (CAT / np.float32(255), {"photometric": "rgb"}),
    "white is zero": (~CAT_16_BIT[..., 0], {"photometric": "miniswhite"}),
    "big-endian": (CAT_16_BIT, {"byteorder": ">"}),
    "CMYK": (np.dstack([~CAT, ~CAT[..., 0] // 2]), {"photometric": "separated"}),
    "premultiplied": (
        np.dstack([CAT_16_BIT // 2, CAT_16_BIT[..., 0] * 0 + 32768]),
        {"extrasamples": [1]},
    ),
    "bilevel": (CAT[..., 0] > 140, {}),
}


@pytest.mark.parametrize("variant", TIFF_VARIANTS)
def test_tiff_keeps_its_sample_format_and_tags(run_complete, variant):
    values, options = TIFF_VARIANTS[variant]
    tifffile.imwrite("in.tif", values, extratags=[(33550, "d", 3, (1.5, 2.5, 0))], **options)
    assert "not kept" not in run_complete("in.tif", "out.tif")
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        for attribute in ("photometric", "bitspersample", "compression", "extrasamples"):
            assert getattr(before.pages[0], attribute) == getattr(after.pages[0], attribute)
        assert after.pages[0].tags[33550].value == (1.5, 2.5, 0)
        result = after.asarray()
    assert np.array_equal(result[~HOLE], values[~HOLE])
    fill_errors = np.abs(result - values.astype(float))[HOLE]
    assert 0 < fill_errors.mean() < (0.5 if variant == "bilevel" else 0.25) * values.max()


@pytest.mark.parametrize("suffix", ["png", "jp2"])
def test_16_bit_picture_is_filled_at_16_bits(run_complete, suffix):
    imagecodecs.imwrite("in.png", CAT_16_BIT)
    run_complete("in.png", f"out.{suffix}")
    result = imagecodecs.imread(f"out.{suffix}")
    assert np.array_equal(result[~HOLE], CAT_16_BIT[~HOLE])
    assert len(np.unique(result[HOLE])) > 1000


def test_12_bit_picture_is_filled_within_12_bits(run_complete):
    imagecodecs.imwrite("in.png", CAT_16_BIT >> 4)
    run_complete("in.png", "out.png", "--bits", 12)
    result = imagecodecs.imread("out.png")
    assert np.array_equal(result[~HOLE], CAT_16_BIT[~HOLE] >> 4)
    assert 512 < result[HOLE].mean() < result.max() < 4096


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("P", "a.png"),
        ("1", "a.png"),
        ("LA", "a.png"),
        ("P", "a.gif"),
        ("P", "a.bmp"),
        ("1", "a.pbm"),
    ],
)
def test_palette_bilevel_and_grey_modes_are_kept(run_complete, mode, name):
    Image.fromarray(CAT).convert(mode).save(name)
    run_complete(name, f"out-{name}")
    before, after = Image.open(name), Image.open(f"out-{name}")
    assert after.mode == before.mode
    assert np.array_equal(*(np.asarray(image.convert("RGBA"))[~HOLE] for image in (before, after)))


def test_png_keeps_texts_and_reports_a_dropped_unknown_chunk(run_complete):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Title", "Chat tigré ☺", zip=True)
    png_info.add(b"prVw", encode_preview())
    Image.fromarray(CAT).save("in.png", pnginfo=png_info)
    assert "the chunk prVw" in run_complete("in.png", "out.png")
    assert Image.open("out.png").text == {"Title": "Chat tigré ☺"}


def test_alpha_edge_is_continued_through_a_masked_hole(run_complete):
    alpha = np.tile(np.clip((np.arange(128) - 62) * 85, 0, 255).astype(np.uint8), (96, 1))
    rgba = np.dstack([np.where(alpha[..., None], CAT, np.uint8([0, 255, 0])), alpha])
    Image.fromarray(rgba).save("in.png")
    run_complete("in.png", "out.png")
    result = np.asarray(Image.open("out.png"))
    assert np.array_equal(result[~HOLE], rgba[~HOLE])
    assert np.abs(result[..., 3] - alpha.astype(int))[HOLE].mean() < 5
    red, green = result[HOLE & (result[..., 3] > 60)][:, :2].T.astype(int)
    assert (green < red + 30).all()  # the green of transparent pixels must not enter the fill
    assert "transparency" in run_complete("in.png", "out.jpg")


def test_without_a_mask_alpha_zero_is_filled_and_partial_alpha_is_kept(run_cliste):
    alpha = np.where(HOLE, 0, 255).astype(np.uint8)
    alpha[80:] = 100
    Image.fromarray(np.dstack([CAT, alpha])).save("in.png")
    run_cliste("complete", "in.png", "-o", "out.png")
    assert np.array_equal(Image.open("out.png").getchannel("A"), np.where(HOLE, 255, alpha))


def test_transparent_area_inside_the_mask_becomes_opaque(run_complete):
    Image.fromarray(np.dstack([CAT, ~HOLE * np.uint8(255)])).save("in.png")
    run_complete("in.png", "out.png")
    assert Image.open("out.png").getchannel("A").getextrema() == (255, 255)


@pytest.mark.parametrize(
    ("variant", "output_name", "loss"),
    [("16-bit", "a.jpg", "8 bits"), ("16-bit", "a.zarr", "8 bits"), ("CMYK", "a.png", "CMYK")],
)
def test_conversion_loss_is_reported(run_complete, variant, output_name, loss):
    values, options = TIFF_VARIANTS[variant]
    tifffile.imwrite("in.tif", values, **options)
    assert loss in run_complete("in.tif", output_name)
    (before,), (after,) = (api.read_pictures(name).values() for name in ("in.tif", output_name))
    assert np.abs(after - before.astype(int))[~HOLE].mean() < 3


def test_array_input_keeps_its_bit_depth_and_is_not_modified(tmp_path):
    array = CAT_16_BIT.copy()
    api.complete(array, tmp_path / "out.tif", mask=HOLE)
    assert np.array_equal(array, CAT_16_BIT)
    assert np.array_equal(tifffile.imread(tmp_path / "out.tif")[~HOLE], CAT_16_BIT[~HOLE])


@pytest.mark.parametrize("name", ["fax.tif", "grey.tif", "truncated-exif.jpg"])
def test_orientation_is_applied_exactly_once(run_complete, name):
    tags = Image.Exif()
    tags[Base.Orientation] = 6
    exif = tags.tobytes()[:-4] if name.endswith("jpg") else tags
    image = Image.fromarray(CAT).convert("1" if name == "fax.tif" else "L")
    image.save(name, exif=exif, **{"compression": "group4"} if name == "fax.tif" else {})
    run_complete(name, f"out-{name}", hole=HOLE.T)
    (before,), (after,) = (api.read_pictures(path).values() for path in (name, f"out-{name}"))
    assert np.abs(after - before.astype(int))[~HOLE.T].mean() < 2
