"""Corruption does not block changes to a memory's other pictures, and the originals repair it."""

import shutil
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

from cliste_cli import api
from cliste_cli.jobs.info import list_pictures, verify_store

SYNC_ARGUMENTS = ["sync", "lib", "--codec", "codec.zarr", "-o", "s.zarr"]
SYNCED_NAMES = ["0.png", "1.png", "3.png", "4.png", "5.png", "two.png"]


def list_sorted_names(memory_path):
    """Return the picture names of `memory_path`, sorted."""
    return sorted(row["name"] for row in list_pictures(memory_path))


def list_reported_pictures(memory_path):
    """Return the picture of each corruption record of `memory_path`: None for a file's record."""
    return [record.picture for record in verify_store(memory_path)]


@pytest.mark.parametrize(
    "pattern",
    [
        "segment-*/percepts/c.*",
        "segment-*/dots/c.*",
        "segment-*/postings/c.*",
        "segment-*/names/c.*",
        "segment-*/contents/zarr.json",
        "segment-*/zarr.json",
        "codec-*/weights/c.*",
        "codec-*/zarr.json",
        "binding-*/slots/c.*",
    ],
)
def test_corrupt_memory_accepts_changes_and_is_repaired_by_append_or_merge(
    run_cliste, small_memory_path, list_initials, flip_bit, pattern
):
    corrupt_path = min(small_memory_path.glob(pattern))
    run_cliste("bind", "e.zarr", "--dtype", "int8", "--append", "-o", small_memory_path)
    flip_bit(corrupt_path)
    assert "--append" in run_cliste("info", small_memory_path, "--verify", status=1).out
    run_cliste("forget", "e.png", "--memory", small_memory_path)
    run_cliste("merge", small_memory_path, "-o", "copy.zarr")
    is_rebuilt_by_merge = "postings" in pattern
    assert bool(verify_store("copy.zarr")) != is_rebuilt_by_merge
    run_cliste("merge", small_memory_path, "abc-m.zarr", "-o", "merged.zarr")
    run_cliste("bind", "abc.zarr", "--dtype", "int4", "--append", "-o", "copy.zarr")
    for repaired_path in ("merged.zarr", "copy.zarr"):
        assert not verify_store(repaired_path)
        assert list_initials(repaired_path) == "abc"


def test_pictures_in_a_corrupt_segment_can_be_forgotten(
    run_cliste, small_memory_path, list_initials, flip_bit
):
    flip_bit(min(small_memory_path.glob("segment-*/percepts/c.*")))
    run_cliste("forget", "a.png", "--memory", small_memory_path)
    assert list_initials(small_memory_path) == "bc"
    assert set(list_reported_pictures(small_memory_path)) == {None, "b.png", "c.png"}
    run_cliste("forget", "*", "--memory", small_memory_path)
    assert not verify_store(small_memory_path)


def test_append_does_not_rewrite_an_intact_codec(run_cliste, small_memory_path):
    inodes = {path: path.stat().st_ino for path in small_memory_path.glob("codec-*/*/c.*")}
    run_cliste("bind", "e.zarr", "--append", "-o", small_memory_path)
    assert inodes and inodes == {path: path.stat().st_ino for path in inodes}


def test_following_the_repair_hint_repairs_a_synced_memory(
    run_cliste, small_memory_path, list_initials, flip_bit
):
    arguments = ["sync", "abc", "--codec", "codec.zarr", "-o", "s.zarr"]
    run_cliste(*arguments)
    flip_bit(min(Path("s.zarr").glob("segment-*/dots/c.*")))
    assert "running sync again" in run_cliste("info", "s.zarr", "--verify", status=1).out
    run_cliste("forget", *filter(None, list_reported_pictures("s.zarr")), "--memory", "s.zarr")
    run_cliste(*arguments)
    assert sorted(list_initials("s.zarr")) == list("abc")
    assert not verify_store("s.zarr")


def test_append_rebuilds_corrupt_root_metadata(
    run_cliste, small_memory_path, list_initials, flip_bit
):
    flip_bit(small_memory_path / "zarr.json")
    assert "--append" in run_cliste("forget", "a.png", "--memory", small_memory_path, status=2).err
    run_cliste("bind", "e.zarr", "--append", "-o", small_memory_path)
    assert list_initials(small_memory_path) == "abce"
    assert not verify_store(small_memory_path)


@pytest.fixture
def synced_memory_path(run_cliste, small_memory_path):
    """s.zarr, synced with lib/ after a rename. older.zarr predates that; backup.zarr is a copy."""
    Path("lib").mkdir()
    for index in range(6):
        Image.fromarray(skimage.data.astronaut()[64 * index :, :64][:64]).save(f"lib/{index}.png")
    run_cliste(*SYNC_ARGUMENTS)
    shutil.copytree("s.zarr", "older.zarr")
    Path("lib/2.png").rename("lib/two.png")
    run_cliste(*SYNC_ARGUMENTS)
    shutil.copytree("s.zarr", "backup.zarr")
    return Path("s.zarr")


@pytest.mark.parametrize(
    ("pattern", "expected_lost_names"),
    [
        # With a corrupt picture table, verification can name only the file.
        ("amendments-*/names/c.0", []),
        ("amendments-*/rows/c.0", []),
        ("amendments-*/zarr.json", []),
        ("segment-*/names/c.0", []),
        ("segment-*/contents/c.0", []),
        ("segment-*/zarr.json", []),
        # Every picture needs this codec, which is not the shipped one.
        ("codec-*/weights/c.0", SYNCED_NAMES),
    ],
)
def test_merge_with_backup_or_sync_of_unchanged_files_repairs_metadata(
    run_cliste, synced_memory_path, flip_bit, pattern, expected_lost_names
):
    flip_bit(min(synced_memory_path.glob(pattern)))
    assert set(list_reported_pictures(synced_memory_path)) == {None, *expected_lost_names}
    run_cliste("merge", synced_memory_path, "backup.zarr", "-o", "with-backup.zarr")
    run_cliste("merge", synced_memory_path, "older.zarr", "-o", "with-older.zarr")
    run_cliste(*SYNC_ARGUMENTS)
    merged_names = list_sorted_names("with-older.zarr")
    assert len(set(merged_names)) == len(merged_names)
    for repaired_path in "with-backup.zarr", synced_memory_path:
        assert list_sorted_names(repaired_path) == SYNCED_NAMES
        assert not verify_store(repaired_path)


def test_sync_names_the_segment_to_forget_if_files_cannot_repair_it(
    run_cliste, synced_memory_path, flip_bit
):
    (segment_path,) = synced_memory_path.glob("segment-*")
    flip_bit(segment_path / "names/c.0")
    Path("lib/0.png").unlink()
    for _ in range(2):
        assert f"forgetting {segment_path.name}" in run_cliste(*SYNC_ARGUMENTS, status=2).err
    run_cliste("forget", segment_path.name, "--memory", synced_memory_path)
    run_cliste(*SYNC_ARGUMENTS)
    assert len(list_sorted_names(synced_memory_path)) == 5
    assert not verify_store(synced_memory_path)


def test_corrupt_copy_of_shipped_codec_loses_no_picture(
    run_cliste, memory_path, photo_directory, flip_bit
):
    flip_bit(min(memory_path.glob("codec-*/weights/c.0")))
    assert list_reported_pictures(memory_path) == [None]
    run_cliste("merge", memory_path, "-o", "merged.zarr")
    api.append(photo_directory / "cat.png", memory_path)
    assert not verify_store("merged.zarr")
    assert not verify_store(memory_path)
