"""Tests of passing pictures to the API as file objects and as bytes."""

import io
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from cliste_cli import api


@pytest.fixture
def cat_image(photo_directory):
    return Image.open(photo_directory / "cat.png")


def assert_same_pictures(actual, expected):
    assert list(actual) == list(expected)
    assert all(np.array_equal(actual[name], expected[name]) for name in expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "gif", "jp2", "pdf"])
def test_file_object_and_bytes_decode_like_the_file(cat_image, tmp_path, suffix):
    cat_image.save(path := tmp_path / f"cat.{suffix}")
    expected = api.read_pictures(path)
    with path.open("rb") as file:
        file.read(5)
        assert_same_pictures(api.read_pictures({path.name: file}), expected)
    assert_same_pictures(api.read_pictures({path.name: path.read_bytes()}), expected)


def test_every_page_of_a_file_object_is_read(cat_image):
    cat_image.save(
        file := io.BytesIO(), "TIFF", save_all=True, append_images=[cat_image.rotate(180)]
    )
    expected = {"scan#1.tif": cat_image, "scan#2.tif": cat_image.rotate(180)}
    assert_same_pictures(api.read_pictures({"scan.tif": file}), expected)


@pytest.mark.parametrize("mode", ["r:", "r|"])
def test_tar_members_are_read_before_the_archive_advances(photo_directory, tmp_path, mode):
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        archive.add(photo_directory, "")
    with tarfile.open(tmp_path / "shard.tar", mode) as archive:
        actual = api.read_pictures(archive.extractfile(info) for info in archive if info.isfile())
    expected = api.read_pictures(photo_directory).values()
    assert all(map(np.array_equal, actual.values(), expected, strict=True))


def test_zip_members_are_stored_and_searched(photo_directory, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.write(photo_directory / "cat.png", "cat.png")
        archive.write(photo_directory / "coffee.jpg", "coffee.jpg")
    with zipfile.ZipFile(tmp_path / "photos.zip") as archive:
        files = {name: archive.open(name) for name in archive.namelist()}
        memory = api.create(files, tmp_path / "memory.zarr")
        (answer,) = api.search(archive.open("coffee.jpg"), memory)
    assert (answer.verdict, answer.hits[0].name) == ("match", "coffee.jpg")


def test_complete_keeps_the_metadata_of_a_file_object(cat_image, tmp_path):
    exif = Image.Exif()
    exif[0x013B] = "An artist"
    cat_image.save(file := io.BytesIO(), "PNG", exif=exif)
    hole = np.zeros((cat_image.height, cat_image.width), bool)
    hole[50:52, 60:90] = True
    Image.fromarray(hole).save(mask_file := io.BytesIO(), "PNG")
    api.complete(file, tmp_path / "out.png", mask=mask_file)
    completed = Image.open(tmp_path / "out.png")
    assert completed.getexif()[0x013B] == "An artist"
    assert np.array_equal((np.asarray(completed) != cat_image).any(2) & ~hole, np.zeros_like(hole))


def test_undecodable_file_object_is_a_bad_file(photo_directory, tmp_path):
    content = (photo_directory / "cat.png").read_bytes()
    files = {"valid.png": io.BytesIO(content), "truncated.png": io.BytesIO(content[:999])}
    result = api.create(files, tmp_path / "memory.zarr", reading=api.PictureOptions(skip_bad=True))
    assert list(result.skipped) == ["truncated.png"]
    assert [row["name"] for row in api.list_pictures(result)] == ["valid.png"]


def test_zip_member_with_a_wrong_checksum_is_a_bad_file(photo_directory, tmp_path):
    content = (photo_directory / "cat.png").read_bytes()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("corrupt.png", content)
        archive.writestr("whole.png", content)
    buffer.getbuffer()[999] ^= 1
    with zipfile.ZipFile(buffer) as archive:
        files = {name: archive.open(name) for name in archive.namelist()}
        result = api.encode(files, tmp_path / "l.zarr", reading=api.PictureOptions(skip_bad=True))
    assert "Bad CRC-32" in result.skipped["corrupt.png"]
    assert [row["name"] for row in api.list_pictures(result)] == ["whole.png"]


def test_text_and_closed_file_objects_are_rejected(photo_directory):
    with (photo_directory / "cat.png").open() as text_file:
        for file in (text_file, io.StringIO("cat.png")):
            with pytest.raises(api.InputError, match="expected an open binary file object"):
                api.read_pictures(file)
    with pytest.raises(api.InputError, match="closed file"):
        api.read_pictures(text_file.buffer)


def test_file_object_is_rejected_where_only_paths_are_accepted():
    with pytest.raises(api.InputError, match="expected a path, got BytesIO"):
        api.find_events(io.BytesIO(b"video"))
