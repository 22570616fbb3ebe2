"""A denied permission is reported as such, and never as corruption or a missing file."""

import os

import pytest

from cliste_cli import api

# Root ignores file modes unless it drops these capabilities.
AS_USER = "setpriv --bounding-set=-dac_override,-dac_read_search " * (os.geteuid() == 0)


@pytest.mark.parametrize(
    ("denied_pattern", "command"),
    [
        ("memory.zarr", "info - <<< memory.zarr"),
        ("memory.zarr/segment-*", "forget cat.png --memory memory.zarr"),
        ("memory.zarr/segment-*/names", "info memory.zarr --verify"),
        ("memory.zarr/segment-*/sizes", "merge memory.zarr -o merged.zarr"),
        ("memory.zarr/codec-*", "readback memory.zarr -o recalled"),
        ("private", "encode private/cat.png -o latents.zarr"),
        ("private", "encode links -o latents.zarr"),
        ("private", "sync private/album -o library.zarr"),
        ("private", "predict-video private/clip.mp4 --events"),
    ],
)
def test_denied_directory_is_reported_as_permission_error(
    run_shell, memory_path, tmp_path, denied_pattern, command
):
    run_shell("mkdir -p private/album links && touch private/cat.png private/clip.mp4")
    run_shell("ln -s ../private/album links")
    (denied_directory,) = tmp_path.glob(denied_pattern)
    denied_directory.chmod(0)
    try:
        message = run_shell(f"{AS_USER}cliste {command}", status=2).stderr
    finally:
        denied_directory.chmod(0o700)
    assert "Permission denied" in message
    assert "corrupt" not in message and "no such" not in message


@pytest.mark.parametrize(
    ("mode", "command", "status"),
    [
        (0o444, "sync photos", 0),  # can be listed, but not entered
        (0o444, "encode photos --skip-bad", 0),
        (0o444, "encode photos/open/cat.png photos/denied/coffee.jpg --skip-bad", 0),
        (0o000, "encode photos/open photos/denied --skip-bad", 0),
        (0o000, "sync photos/open photos/denied", 2),
        (0o000, "sync photos/open photos/denied/album", 2),
    ],
)
def test_denied_input_is_named_and_the_others_are_stored(
    run_shell, photo_directory, tmp_path, mode, command, status
):
    run_shell(f"mkdir -p photos/open photos/denied/album; cp {photo_directory}/cat.png photos/open")
    run_shell(f"cp {photo_directory}/coffee.jpg photos/denied")
    (tmp_path / "photos/denied").chmod(mode)
    try:
        message = run_shell(f"{AS_USER}cliste {command} -o out.zarr", status=status).stderr
    finally:
        (tmp_path / "photos/denied").chmod(0o700)
    assert "photos/denied" in message and "Permission denied" in message
    (row,) = api.list_pictures(tmp_path / "out.zarr")
    assert row["name"].endswith("cat.png")
