"""Tests of writing 8-bit pictures in every output format."""

import imagecodecs
import numpy as np
import pytest

from cliste_cli.errors import InputError
from cliste_cli.formats.media.decoding import detect_format, read_picture
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.saving import FORMATS_BY_SUFFIX, save_picture
from cliste_cli.picture import Picture

PIXELS = np.full((50, 75, 3), (150, 90, 60), np.uint8)
HOLE = np.tile(np.arange(75) < 16, (50, 1))


def save_and_read(picture, directory, suffix):
    save_picture(picture, path := directory / f"a{suffix.upper()}")
    return read_picture(path, "a", DecodeOptions(should_hide_transparent=True))


@pytest.mark.parametrize("suffix", FORMATS_BY_SUFFIX)
def test_round_trip_preserves_profiled_colour_and_grey(tmp_path, suffix):
    adobe_rgb = Picture("a", PIXELS, icc_profile=imagecodecs.cms_profile("adobergb"))
    assert abs(save_and_read(adobe_rgb, tmp_path, suffix).pixels - [169, 90, 56]).max() <= 3
    grey = Picture("a", np.full_like(PIXELS, 99), is_grey=True)
    assert abs(save_and_read(grey, tmp_path, suffix).pixels - 99.0).max() <= 2


@pytest.mark.parametrize("suffix", FORMATS_BY_SUFFIX)
def test_hidden_pixels_round_trip_or_are_rejected(tmp_path, suffix):
    picture = Picture("a", PIXELS).hide(HOLE)
    if FORMATS_BY_SUFFIX[suffix].supports_alpha:
        assert (save_and_read(picture, tmp_path, suffix).hidden == HOLE).all()
    else:
        with pytest.raises(InputError, match="cannot hold transparency"):
            save_and_read(picture, tmp_path, suffix)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.jxl", "not written"), ("a.webp", "cannot be saved as WEBP")]
)
def test_unsupported_format_or_size_is_rejected_and_writes_no_file(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        save_picture(Picture("a", np.zeros((1, 20_000, 3), np.uint8)), tmp_path / name)
    assert not (tmp_path / name).exists()


def test_output_suffix_selects_the_format(run_cliste, memory_path):
    run_cliste("readback", memory_path, "--name", "cat.png", "-o", "cat.heic")
    assert detect_format((memory_path.parent / "cat.heic").read_bytes()) == "HEIC"
