"""Tests that Pillow's process-wide pixel limit does not affect decoding."""

import pytest
from PIL import Image

from cliste_cli import api


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["avif", "webp", "gif", "png", "jpg", "tif", "bmp", "jp2"])
def test_pillow_pixel_limit_is_neither_applied_nor_changed(tmp_path, monkeypatch, suffix):
    Image.linear_gradient("L").convert("RGB").save(path := tmp_path / f"large.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert api.read_pictures(path)[path.name].shape == (256, 256, 3)
    assert Image.MAX_IMAGE_PIXELS == 1000
