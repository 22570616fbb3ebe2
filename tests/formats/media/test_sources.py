"""Tests of listing and reading the pictures of a PICTURES argument."""

import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
from PIL import Image
lazy import torch

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.picture import Picture

CAT = np.ascontiguousarray(skimage.data.chelsea()[100:145, 200:267])
HIDE_TRANSPARENT = DecodeOptions(should_hide_transparent=True)


@pytest.fixture
def directory(tmp_path):
    """A directory of four PNG files, one of which has no suffix."""
    for name in ("a.png", "b.png", "c", "d.png"):
        Image.fromarray(CAT).save(tmp_path / name, "PNG")
    return tmp_path


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-99])


def test_non_picture_files_are_counted_and_do_not_change_shards(directory, caplog):
    first = PictureSources(directory, shard=Shard(0, 2))
    for name, text in {"0.out": "", "1.out": "BM is done", "notes": "P1 is the first"}.items():
        (directory / name).write_text(text)
    with caplog.at_level(logging.INFO, "cliste_cli"):
        second = PictureSources(directory, shard=Shard(1, 2))
    assert first.names + second.names == ["a.png", "b.png", "c", "d.png"]
    assert first.shard.whole == second.shard.whole
    assert caplog.messages == ["ignored 3 other files (2 .out, 1 with no suffix)"]


def test_new_picture_with_any_suffix_changes_the_listing_digest(directory):
    initial_digest = PictureSources(directory, shard=Shard(0, 2)).shard.whole
    Image.fromarray(CAT).save(directory / "e.dat", "JPEG")
    assert PictureSources(directory, shard=Shard(0, 2)).shard.whole != initial_digest


def test_paths_include_bad_files_and_other_shards(directory):
    (directory / "a.png").write_bytes(b"")
    truncate_file(directory / "b.png")
    sources = PictureSources(directory, shard=Shard(0, 2))
    assert not list(sources)
    assert sources.skipped_paths == {name: directory / name for name in ("a.png", "b.png")}
    assert sources.paths == sorted(directory.iterdir())


def test_bad_file_raises_only_if_it_is_the_only_input(directory):
    truncate_file(bad_path := directory / "a.png")
    with pytest.raises(InputError, match="truncated"):
        list(PictureSources(bad_path))
    input_errors = InputErrorCollector()
    bad_sources = PictureSources(bad_path, input_errors=input_errors)
    PictureSources(directory / "b.png", input_errors=input_errors)
    assert not list(bad_sources)
    assert list(input_errors.messages) == ["a.png"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [("{} ", "ends with a space"), (" {}", "begins with a space"), ('"{}"', "quotes")],
)
def test_padded_or_quoted_paths_are_rejected_with_the_cause(directory, template, cause):
    with pytest.raises(InputError, match=f"no readable pictures.*{cause}"):
        PictureSources([template.format(path) for path in directory.iterdir()])


def test_names_are_utf_8_in_an_ascii_locale(tmp_path):
    Image.fromarray(CAT).save(tmp_path / "café.png")
    script = (
        "from cliste_cli.formats.media.sources import PictureSources;"
        r"assert [picture.name for picture in PictureSources('.')] == ['caf\xe9.png']"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | locale, check=True
    )


def test_pages_are_numbered_only_in_multi_page_files(tmp_path):
    page = Image.fromarray(CAT)
    for name in ("a.pdf", "b.tif"):
        page.save(tmp_path / name, save_all=True, append_images=[page])
    page.save(tmp_path / "c.pdf")
    assert PictureSources(tmp_path).names == ["a#1.pdf", "a#2.pdf", "b#1.tif", "b#2.tif", "c.pdf"]


def test_in_memory_pictures_decode_like_files(directory):
    rotated = Image.fromarray(np.rot90(CAT))
    rotated.getexif()[0x0112] = 6
    rotated.save(directory / "rotated.png", exif=rotated.getexif())
    tensor = torch.tensor(CAT / 255, requires_grad=True).permute(2, 0, 1)
    unnamed_inputs = [CAT, CAT * np.uint16(257), tensor, Image.open(directory / "rotated.png")]
    inputs = [*unnamed_inputs, Picture("cat", CAT), directory / "a.png"]
    sources = PictureSources(inputs, prefix="new")
    generated_names = [f"new/picture-0000{index}.png" for index in range(4)]
    assert sources.names == [*generated_names, "new/cat", "new/a.png"]
    assert [(picture.pixels == CAT).all() for picture in sources] == [True] * len(inputs)
    assert sources.paths == [directory / "a.png"]


def test_four_axis_array_is_a_batch():
    assert len(PictureSources(CAT)) == 1
    assert len(PictureSources(np.stack([CAT] * 3))) == 3


def test_in_memory_identity_depends_on_name_pixels_and_mask():
    black = Picture("a", CAT * 0)
    inputs = [
        {"a": CAT},
        {"b": CAT},
        black,
        black.hide(CAT[..., 0] > 150),
        Picture("a", CAT.copy()),
    ]
    identities = [PictureSources(pictures, HIDE_TRANSPARENT).identity for pictures in inputs]
    assert len(set(identities)) == 4
    assert identities[0] == identities[-1]


def test_in_memory_transparency_is_hidden_or_composited_over_white():
    hidden = CAT[..., 0] > 150
    for item in (Picture("a", CAT, hidden), np.dstack([CAT, ~hidden * np.uint8(255)])):
        (cue,) = PictureSources(item, HIDE_TRANSPARENT)
        (composited,) = PictureSources(item)
        assert (cue.hidden == hidden).all()
        assert not cue.pixels[hidden].any()
        assert (composited.pixels == np.where(hidden[..., None], 255, CAT)).all()


@pytest.mark.parametrize(
    ("pictures", "cause"),
    [
        (CAT.astype(int), "int64"),
        (CAT.astype(float), "outside 0..1"),
        (np.zeros((9, 9, 9), np.uint8), "shape"),
        (CAT[:0], "shape"),
        ([None], "shape"),
        (Picture("a", CAT[..., 0]), "not uint8"),
        (Picture("a", CAT, np.zeros((3, 3), bool)), "hidden has the shape"),
        ([Picture("a", CAT), Picture("a", ~CAT)], "two pictures are named a"),
        ([], "no readable pictures"),
    ],
)
def test_invalid_in_memory_input_is_rejected_with_the_cause(pictures, cause):
    with pytest.raises(InputError, match=cause):
        PictureSources(pictures)
