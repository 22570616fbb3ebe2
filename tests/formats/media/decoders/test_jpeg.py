"""Tests of the JPEG decoder: corruption is detected, and harmless defects are tolerated."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.media import normalisation
from cliste_cli.formats.media.decoding import read_header, read_picture
from cliste_cli.formats.media.normalisation import DecodeOptions

CAT = np.ascontiguousarray(skimage.data.chelsea()[100:145, 200:267])
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def use_small_strips(monkeypatch):
    monkeypatch.setattr(normalisation, "STRIP_PIXEL_COUNT", 1000)


def decode_file(path, **options):
    return read_picture(Path(path), "name", DecodeOptions(**options))


def encode_jpeg(quality):
    Image.fromarray(skimage.data.chelsea()).save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def erase_spectral_selection(data):
    """Return `data` with the invalid scan header that some phones write."""
    end = data.index(b"\xff\xda") + 14
    return data[: end - 3] + bytes(3) + data[end:]


HARMLESS_DEFECTS = {
    "none": lambda data: data,
    "extra bytes in the header": lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "zeros before EOI": lambda data: data[:-2] + bytes(2000) + data[-2:],
    "extra bytes before EOI": lambda data: data[:-2] + b"junk" * 50 + data[-2:],
    "data after EOI": lambda data: data + bytes(2000) + b"junk",
    "zeroed spectral selection": erase_spectral_selection,
}


@pytest.mark.parametrize("add_defect", HARMLESS_DEFECTS.values(), ids=HARMLESS_DEFECTS)
@pytest.mark.parametrize("quality", [60, 100])
def test_harmless_defect_does_not_change_pixels(tmp_path, add_defect, quality):
    valid, path = encode_jpeg(quality), tmp_path / "a.jpg"
    path.write_bytes(add_defect(valid))
    assert np.array_equal(decode_file(path).pixels, Image.open(io.BytesIO(valid)))


@pytest.mark.parametrize("defect", HARMLESS_DEFECTS)
@pytest.mark.parametrize("quality", [60, 100])
def test_harmless_defect_does_not_mask_corruption(tmp_path, defect, quality):
    valid, path, add_defect = encode_jpeg(quality), tmp_path / "a.jpg", HARMLESS_DEFECTS[defect]
    middle = len(valid) // 2
    zeroed_middle = add_defect(valid[:middle] + bytes(4096) + valid[middle + 4096 :])
    zeroed_end = valid[:middle] + bytes(middle)
    truncated = valid[:middle] + valid[-2:]
    if defect != "zeros before EOI":  # these would decode as the missing blocks
        truncated = add_defect(truncated)
    for data in zeroed_middle, zeroed_end, truncated:
        path.write_bytes(data)
        for downscale_rule in None, lambda *_: 4:
            with pytest.raises(InputError, match="damaged JPEG"):
                decode_file(path, downscale_rule=downscale_rule)


def test_zeroed_sector_is_detected_at_any_offset(tmp_path):
    valid, path = encode_jpeg(90), tmp_path / "a.jpg"
    for offset in range(1024, len(valid) - 1024, 512):
        path.write_bytes(valid[:offset] + bytes(512) + valid[offset + 512 :])
        with pytest.raises(InputError, match="damaged JPEG"):
            decode_file(path)


def test_zeros_that_encode_a_flat_area_are_accepted(tmp_path):
    page = np.pad(CAT, ((500, 500), (200, 200), (0, 0)), constant_values=255)
    Image.fromarray(page).save(path := tmp_path / "a.jpg", optimize=True)
    assert bytes(512) in path.read_bytes()[:-1024]
    assert np.array_equal(decode_file(path).pixels, Image.open(path))


def test_pillow_fallback_can_downscale(tmp_path):
    Image.fromarray(CAT).convert("CMYK").save(path := tmp_path / "a.jpg", quality=100)
    pixels = decode_file(path, downscale_rule=lambda *_: 2).pixels
    assert abs(pixels - np.asarray(Image.fromarray(CAT).reduce(2), int)).mean() < 2


def test_header_above_pillows_raised_pixel_limit_is_read(tmp_path):
    data = bytearray(encode_jpeg(60))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60_000, 60_000)
    (path := tmp_path / "a.jpg").write_bytes(data)
    assert read_header(path, DecodeOptions(max_pixels=10**10)).page_sizes == {0: (60_000, 60_000)}
