"""An output and its work directory are no more accessible than its inputs or what it replaces."""

import os
from pathlib import Path

import pytest
from PIL import Image

from cliste_cli import api
from cliste_cli.jobs.readback import read_back_pictures


@pytest.fixture(autouse=True)
def default_umask():
    """Set the umask to 022 during the test."""
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    """Return the permission bits of `path`."""
    return Path(path).stat().st_mode & 0o777


@pytest.mark.parametrize(
    ("private_path", "command"),
    [
        ("abc", "encode abc --codec codec.zarr -o out.zarr"),
        ("abc/b.png", "encode abc --codec codec.zarr -o out.zarr"),
        ("abc/inner", "encode abc --codec codec.zarr -o out.zarr"),
        ("abc", "sync abc --codec codec.zarr -o out.zarr"),
        ("abc/inner", "sync abc --codec codec.zarr -o out.zarr"),
        ("abc", "predict-video abc --no-predict -o out.zarr"),
        ("abc", "sheet abc -o out.png"),
        ("abc.zarr", "bind abc.zarr -o out.zarr"),
        ("abc.zarr", "bind abc.zarr --append -o out.zarr"),
        ("m.zarr", "readback m.zarr -o out"),
        ("m.zarr", "readback m.zarr --shard 0/2 -o out"),
        ("m.zarr", "readback m.zarr --name a.png -o out.png"),
        ("m.zarr", "sheet m.zarr -o out.png"),
        ("m.zarr", "cue-retrieve abc/a.png --memory m.zarr -o out.zarr"),
    ],
)
def test_output_is_private_if_any_input_is(run_cliste, small_memory_path, private_path, command):
    Path("e").rename("abc/inner")
    Path(private_path).chmod(0o700)
    run_cliste(*command.split())
    assert get_mode(command.split()[-1]) & 0o077 == 0


def test_public_inputs_give_default_mode_even_below_a_private_directory(
    run_cliste, small_memory_path
):
    Path("home").mkdir(0o700)
    for directory in (Path("abc").rename("home/abc"), small_memory_path):
        for path in (directory, *directory.rglob("*")):
            path.chmod(0o755)
    run_cliste("encode", "home/abc", "-o", "l.zarr")
    run_cliste("readback", small_memory_path, "--name", "a.png", "-o", "a.png")
    assert (get_mode("l.zarr"), get_mode("a.png")) == (0o755, 0o644)


def test_existing_directory_keeps_its_mode_and_gets_private_files(run_cliste, small_memory_path):
    small_memory_path.chmod(0o750)
    Path("out").mkdir()
    Path("out/a.png").touch()
    run_cliste("readback", small_memory_path, "--overwrite", "-o", "out")
    assert [get_mode(path) for path in ("out", "out/a.png", "out/b.png")] == [0o755, 0o640, 0o640]


def test_append_keeps_the_mode_of_a_memory_that_its_owner_made_public(small_memory_path):
    for directory in ("abc", "e"):
        Path(directory).chmod(0o700)
    api.create("abc", "out.zarr", codec="codec.zarr")
    assert get_mode("out.zarr") == 0o700
    Path("out.zarr").chmod(0o755)
    api.append("e", "out.zarr")
    assert get_mode("out.zarr") == 0o755


def test_work_directory_is_private_if_an_input_is(run_cliste, small_memory_path):
    Path("abc").chmod(0o700)
    Path("abc/empty.jpg").touch()
    run_cliste("encode", "abc", "--codec", "codec.zarr", "-o", "l.zarr", status=2)
    assert get_mode("l.zarr.partial") == 0o700


@pytest.mark.parametrize(
    "command",
    [
        "bind cd.zarr --overwrite -o m.zarr",
        "bind cd.zarr --append -o m.zarr",
        "forget a.png --memory m.zarr",
        "train abc --steps 0 --width 8 --overwrite -o m.zarr",
    ],
)
def test_private_store_stays_private_when_changed(run_cliste, small_memory_path, command):
    small_memory_path.chmod(0o700)
    run_cliste(*command.split())
    assert get_mode(small_memory_path) == 0o700


def test_work_directory_of_a_private_output_directory_is_private(run_cliste, small_memory_path):
    Path("private").mkdir(0o700)
    Path("abc/empty.jpg").touch()
    run_cliste("encode", "abc", "--codec", "codec.zarr", "-o", "private", status=2)
    assert os.listdir("private.partial/draft")
    assert get_mode("private.partial") == 0o700


def test_private_output_file_stays_private_during_and_after_overwrite(
    small_memory_path, fault_injector
):
    Path("one.png").touch(0o600)
    with fault_injector.inject_fault("kill", 6, should_count_from_commit=False):
        read_back_pictures(small_memory_path, "one.png", names=["a.png"], overwrite=True)
    assert get_mode("one.png.partial") == 0o700
    read_back_pictures(small_memory_path, "one.png", names=["a.png"], overwrite=True)
    assert get_mode("one.png") == 0o600
    assert Image.open("one.png").size == (64, 48)


@pytest.mark.parametrize(("mode", "output_exists"), [(0o700, False), (0o750, False), (0o700, True)])
def test_merge_gets_the_most_restrictive_mode_of_its_inputs(
    run_cliste, small_memory_path, mode, output_exists
):
    small_memory_path.chmod(mode)
    if output_exists:
        Path("out.zarr").mkdir()
    run_cliste("merge", "abc-m.zarr", small_memory_path, "-o", "out.zarr")
    assert get_mode("out.zarr") == mode & get_mode("abc-m.zarr")
