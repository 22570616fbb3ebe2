"""Tests of reading picture files: orientation, bit depth, colour, metadata and damage."""

import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import skimage.data
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from cliste_cli.errors import InputError
from cliste_cli.formats.media import normalisation
from cliste_cli.formats.media.decoding import read_header, read_picture
from cliste_cli.formats.media.normalisation import DecodeOptions

CAT = np.ascontiguousarray(skimage.data.chelsea()[100:145, 200:267])
GREY = CAT[..., 1]
CAT_12_BIT = np.rint(CAT * (4095 / 255)).astype(np.uint16)
SATURATED_RED = np.full((32, 32, 3), (220, 60, 40), np.uint8)
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def use_small_strips(monkeypatch):
    monkeypatch.setattr(normalisation, "STRIP_PIXEL_COUNT", 1000)


def save_image(image, path, **options):
    """Write `image` in the format of the suffix of `path`, and return `path`."""
    if path.suffix == ".heic":
        pillow_heif.encode(image.mode, image.size, image.tobytes(), path, **options)
    else:
        image.save(path, **options)
    return path


def apply_orientation(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def decode_file(path, **options):
    return read_picture(Path(path), "name", DecodeOptions(**options))


def compute_mean_error(actual, expected):
    return abs(np.asarray(actual, float) - expected).mean()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    image = Image.fromarray(CAT)
    image.getexif()[0x0112] = orientation
    path = save_image(image, tmp_path / f"a.{suffix}", exif=image.getexif().tobytes())
    assert compute_mean_error(decode_file(path).pixels, apply_orientation(CAT, orientation)) < 5


@pytest.mark.parametrize(
    "suffix", ["png", "tif", "pgm", "jp2", "rgb.png", "rgb.tif", "ppm", "rgb.jp2"]
)
def test_16_bit_samples_are_scaled_and_12_bit_samples_require_bits_option(tmp_path, suffix):
    pixels = CAT if "rgb" in suffix or suffix == "ppm" else GREY[..., None]
    path = tmp_path / f"a.{suffix}"

    def write_samples(values):
        if suffix.endswith("jp2"):
            path.write_bytes(imagecodecs.jpeg2k_encode(values, reversible=True))
        else:
            cv2.imwrite(path, values[..., ::-1])

    pixels = np.vstack([pixels, np.full_like(pixels[:1], 255)])  # a saturated sample must not wrap
    write_samples(pixels.astype(np.uint16) * 257)
    assert compute_mean_error(decode_file(path).pixels, pixels) == 0
    write_samples(np.rint(pixels * (4095 / 255)).astype(np.uint16))
    with pytest.raises(InputError, match="--bits"):
        decode_file(path)
    assert compute_mean_error(decode_file(path, significant_bits=12).pixels, pixels) == 0
    assert decode_file(path, significant_bits=16).pixels.max() <= 16


@cache  # a profile contains its creation time
def build_swapped_profile():
    """Return an sRGB profile whose red and blue primaries are exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")


def test_png_icc_profile_is_applied(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(CAT[..., ::-1]).save(path, icc_profile=build_swapped_profile())
    assert compute_mean_error(decode_file(path).pixels, CAT) < 1


def test_jpeg_2000_icc_profile_is_applied(tmp_path):
    data = imagecodecs.jpeg2k_encode(
        CAT[..., ::-1].copy(),
        codecformat="jp2",
        reversible=True,
        iccprofile=build_swapped_profile(),
    )
    (path := tmp_path / "a.jp2").write_bytes(data)
    assert compute_mean_error(decode_file(path).pixels, CAT) < 1


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("CMYK", "a.tif", {}),
        ("CMYK", "a.jpg", {"quality": 100}),
        ("L", "a.png", {}),
        ("1", "a.png", {}),
        ("1", "a.tif", {"compression": "group4"}),
        ("P", "a.gif", {"interlace": True}),
        ("RGB", "a.JPG", {"progressive": True, "quality": 100, "subsampling": 0}),
        ("RGB", "really-png.jpg", {"format": "PNG"}),
    ],
)
def test_every_mode_is_converted_to_rgb(tmp_path, mode, name, options):
    image = Image.fromarray(CAT).convert(mode)
    image.save(path := tmp_path / name, **options)
    assert compute_mean_error(decode_file(path).pixels, np.asarray(image.convert("RGB"))) < 1


def test_transparency_is_composited_over_white_or_hidden(tmp_path):
    alpha = np.full(GREY.shape, 255, np.uint8)
    alpha[:10], alpha[10:20] = 0, 128
    Image.fromarray(np.dstack([CAT, alpha])).save(path := tmp_path / "a.png")
    composited = decode_file(path).pixels
    assert compute_mean_error(composited, 255 + (CAT - 255.0) * alpha[..., None] / 255) < 0.3
    cue = decode_file(path, should_hide_transparent=True)
    assert (cue.hidden == (alpha == 0)).all()
    assert not cue.pixels[:10].any()
    assert (np.where(cue.hidden[..., None], 255, cue.pixels) == composited).all()


def test_max_pixels_is_enforced_from_the_header(tmp_path):
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "BMP")
    data = file.getvalue()[:18] + struct.pack("<ii", 60_000, 60_000) + file.getvalue()[26:]
    (path := tmp_path / "a.bmp").write_bytes(data)
    with pytest.raises(InputError, match="--max-pixels"):
        read_header(path, DecodeOptions())
    assert read_header(path, DecodeOptions(max_pixels=10**10)).page_sizes == {0: (60_000, 60_000)}


@pytest.mark.parametrize(
    "suffix",
    ["png", "jpg", "tif", "webp", "avif", "heic", "gif", "bmp", "jp2", "ppm", "qoi", "pdf"],
)
def test_truncated_file_raises_an_error_with_its_name(tmp_path, suffix):
    image = Image.fromarray(skimage.data.chelsea()[:99])
    path = save_image(image, tmp_path / f"truncated.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=rf"truncated\.{suffix}"):
        decode_file(path)


def test_avif_is_cropped_to_its_clean_aperture(data_directory):
    picture = decode_file(data_directory / "formats/avif/kimono.crop.avif")
    assert picture.pixels.shape == (330, 385, 3)


@pytest.mark.parametrize("magic_number", ["P3", "P6"])
def test_ppm_is_scaled_by_its_declared_maximum(tmp_path, magic_number):
    if magic_number == "P6":
        body = CAT_12_BIT.astype(">u2").tobytes()
    else:
        body = " ".join(map(str, CAT_12_BIT.flat)).encode()
    header = f"{magic_number}\n# 1 2\n67 45\n4095\n".encode()
    (path := tmp_path / "a.ppm").write_bytes(header + body)
    assert compute_mean_error(decode_file(path).pixels, CAT) == 0


def convert_to_display_p3(pixels):
    """Return sRGB `pixels` in Display P3, using the matrix of CSS Color 4."""
    matrix = [[0.8225, 0.1774, 0], [0.0332, 0.9669, 0], [0.0171, 0.0724, 0.9108]]
    encoded = pixels / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    linear = linear @ np.transpose(matrix)
    encoded = np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    return np.rint(encoded * 255).astype(np.uint8)


def encode_png_chunk(chunk_type, data):
    return len(data).to_bytes(4) + chunk_type + data + zlib.crc32(chunk_type + data).to_bytes(4)


def encode_png_with_chunk(chunk, pixels=CAT):
    data = imagecodecs.png_encode(pixels)
    return data[:33] + chunk + data[33:]  # after IHDR


def write_with_cicp(path, pixels, primaries, transfer):
    """Write a file whose colour space is given only by CICP codes."""
    if path.suffix == ".heic":
        codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
        save_image(Image.fromarray(pixels), path, quality=-1, chroma=444, **codes)
    elif path.suffix == ".png":
        chunk = encode_png_chunk(b"cICP", bytes([primaries, transfer, 0, 1]))
        path.write_bytes(encode_png_with_chunk(chunk, pixels))
    else:
        Image.fromarray(pixels).save(path, quality=100, subsampling="4:4:4")
        before, _, after = path.read_bytes().partition(b"nclx")
        path.write_bytes(before + b"nclx" + struct.pack(">HH", primaries, transfer) + after[4:])


@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
def test_cicp_colour_space_is_converted_to_srgb(tmp_path, suffix):
    p3_pixels = convert_to_display_p3(SATURATED_RED)
    write_with_cicp(path := tmp_path / f"a.{suffix}", p3_pixels, primaries=12, transfer=13)
    assert compute_mean_error(p3_pixels, SATURATED_RED) > 10
    assert compute_mean_error(decode_file(path).pixels, SATURATED_RED) < 1.5


@pytest.mark.parametrize("suffix", ["heic", "avif", "png"])
def test_hdr_is_rejected(tmp_path, suffix):
    write_with_cicp(path := tmp_path / f"a.{suffix}", SATURATED_RED, primaries=9, transfer=16)
    with pytest.raises(InputError, match="HDR"):
        decode_file(path)


def build_exif(*entries):
    """Return EXIF with one IFD. An entry is a tag, a field type, a count and up to four bytes."""
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4)


ORIENTATION_6 = 0x0112, 3, 1, b"\6"
# The save options, and the orientation that is expected to be applied.
INVALID_METADATA = {
    "resolution as text": (
        {"exif": build_exif(ORIENTATION_6, (0x11A, 2, 3, b"72"), (0x128, 2, 2, b"x"))},
        6,
    ),
    "offset out of range": ({"exif": build_exif(ORIENTATION_6, (0x8769, 4, 1, b"\xff\xff"))}, 6),
    "orientation as a long": ({"exif": build_exif((0x0112, 4, 1, b"\6"))}, 6),
    "orientation 0": ({"exif": build_exif((0x0112, 3, 1, b"\0"))}, 1),
    "truncated EXIF": ({"exif": build_exif(ORIENTATION_6)[:18]}, 1),
    "invalid EXIF": ({"exif": b"Exif\0\0" + b"junk" * 9}, 1),
    "invalid profile": ({"icc_profile": b"junk" * 99}, 1),
    "truncated profile": ({"icc_profile": build_swapped_profile()[:300]}, 1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("defect", INVALID_METADATA)
def test_invalid_metadata_does_not_prevent_decoding(tmp_path, suffix, defect):
    options, orientation = INVALID_METADATA[defect]
    path = save_image(Image.fromarray(CAT), tmp_path / f"a.{suffix}", quality=98, **options)
    assert compute_mean_error(decode_file(path).pixels, apply_orientation(CAT, orientation)) < 3


@pytest.mark.parametrize("suffix", ["avif", "heic", "tif"])
def test_invalid_exif_in_a_container_is_ignored(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "tif":
        tifffile.imwrite(path, CAT, extratags=[(274, "s", 0, "up"), (34675, "B", 4, b"junk")])
    else:
        save_image(Image.fromarray(CAT), path, quality=90, exif=build_exif((0x010F, 2, 4, b"abc")))
        path.write_bytes(path.read_bytes().replace(b"II*\0", b"junk"))
    assert compute_mean_error(decode_file(path).pixels, CAT) < 3


def test_png_orientation_is_read_from_large_compressed_xmp(tmp_path):
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", " " * 2_000_000 + 'tiff:Orientation="8"', zip=True)
    Image.fromarray(CAT).save(path := tmp_path / "a.png", pnginfo=png_info)
    assert compute_mean_error(decode_file(path).pixels, apply_orientation(CAT, 8)) == 0


def test_png_metadata_chunk_with_a_wrong_checksum_is_ignored(tmp_path):
    chunk = encode_png_chunk(b"iCCP", b"name\0\0junk")[:-4] + b"oops"
    (path := tmp_path / "a.png").write_bytes(encode_png_with_chunk(chunk))
    assert compute_mean_error(decode_file(path).pixels, CAT) == 0


def test_pdf_pages_render_from_concurrent_threads(tmp_path):
    pages = [Image.new("RGB", (300, 150), (40 * index, 90, 200)) for index in range(6)]
    pages[0].save(
        path := tmp_path / "a.pdf", save_all=True, append_images=pages[1:], resolution=150
    )
    with ThreadPoolExecutor(4) as pool:
        pictures = pool.map(lambda index: read_picture(path, "a", DecodeOptions(), index), range(6))
    for picture, page in zip(pictures, pages, strict=True):
        assert compute_mean_error(picture.pixels, np.asarray(page)) < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "pdf"])
@pytest.mark.parametrize("factor", [1, 2, 3, 4, 2.5])
def test_downscaled_picture_records_its_full_upright_size(tmp_path, suffix, factor):
    stored, orientation = skimage.data.chelsea()[:, :450], 1 if suffix == "pdf" else 6
    options = {"exif": build_exif(ORIENTATION_6), "quality": 95, "resolution": 150}
    path = save_image(Image.fromarray(stored), tmp_path / f"a.{suffix}", **options)
    rule_calls = []
    picture = decode_file(
        path, downscale_rule=lambda *arguments: rule_calls.append(arguments) or factor
    )
    upright = apply_orientation(stored, orientation)
    height, width = np.ceil(np.divide(upright.shape[:2], factor)).astype(int)
    assert rule_calls == [(450, 300, {"jpg": "JPEG"}.get(suffix, suffix.upper()))]
    assert picture.full_size == (upright.shape[:2] if factor > 1 else None)
    expected = cv2.resize(upright, (width, height), interpolation=cv2.INTER_AREA)
    assert compute_mean_error(picture.pixels, expected) < 4


def test_reading_and_writing_do_not_change_pillows_global_state(tmp_path):
    script = """
import sys, warnings
from pathlib import Path
import numpy as np
from PIL import Image
def get_pillow_state():
    filters = [entry for entry in warnings.filters if "PIL" in str(entry)]
    return Image.MAX_IMAGE_PIXELS, [*Image.OPEN], [*Image.SAVE], filters
Image.init()
initial_state = get_pillow_state()
from cliste_cli.formats.media.saving import save_picture
from cliste_cli.picture import Picture
save_picture(Picture("a", np.full((64, 64, 3), 99, np.uint8)), Path(sys.argv[1]))
from cliste_cli.formats.media.decoding import DecodeOptions, read_picture
assert read_picture(Path(sys.argv[1]), "a", DecodeOptions()).pixels.mean().round() == 99
assert get_pillow_state() == initial_state
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.heic"], check=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
def test_pillow_pixel_limit_does_not_apply(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1100)
    path = save_image(Image.fromarray(CAT), tmp_path / f"a.{suffix}")
    assert decode_file(path).pixels.shape == CAT.shape
