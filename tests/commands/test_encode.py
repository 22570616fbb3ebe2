"""Tests of `encode`, and of the input and output handling that all commands share."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cliste_cli.formats.media import sources
from cliste_cli.formats.media.destination import assign_file_names
from cliste_cli.formats.storage import collection_writer
from cliste_cli.formats.stores.kinds import open_encoded_store
from cliste_cli.formats.stores.latents_store import LatentsReader

CAT = skimage.data.chelsea()


def write_pictures(*paths, shape=(20, 30)):
    """Write a different crop of `shape` (height, width) to each of `paths`."""
    for index, path in enumerate(paths):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        crop = CAT[7 * index :][: shape[0], : shape[1]]
        Image.fromarray(crop).save(path, None if Path(path).suffix else "PNG")


def read_names(store_path):
    return open_encoded_store(Path(store_path)).names


def test_names_are_relative_to_the_argument_and_prefixed(run_cliste):
    write_pictures("in/b.png", "in/a/z.JPG", "loose/c.png", "d.png")
    result = run_cliste(
        "encode", "in", "loose/c.png", Path("d.png").resolve(), "--prefix", "p", "-o", "l.zarr"
    )
    assert result.out == "l.zarr\n"
    assert read_names("l.zarr") == ["p/a/z.JPG", "p/b.png", "p/loose/c.png", "p/d.png"]


def test_non_pictures_and_symlink_cycles_are_ignored(run_cliste):
    write_pictures("in/a.png", "in/no-suffix")
    for name in ("._a.png", ".DS_Store", "Thumbs.db", "notes.txt"):
        Path("in", name).write_bytes(b"\0\5\26\7 no picture")
    Path("in/loop").symlink_to(".")
    Path("in/up").symlink_to("..")
    Path("in/self").symlink_to("self")
    os.mkfifo("in/pipe")
    run_cliste("encode", "in", "-o", "in/l.zarr")
    assert read_names("in/l.zarr") == ["a.png", "no-suffix"]


def test_every_page_is_encoded_but_only_the_first_frame_of_an_animation(run_cliste):
    pages = [Image.new("RGB", (9, 9), "red"), Image.new("RGB", (10, 9), "blue")]
    pages[0].save("scan.tif", append_images=pages[1:], save_all=True)
    pages[0].save("moving.gif", append_images=[pages[1].resize((9, 9))], save_all=True)
    assert "moving.gif: has several frames" in run_cliste("encode", ".", "-o", "l.zarr").err
    run_cliste("readback", "l.zarr", "-o", "out")
    dominant_channels = {
        path.name: np.argmax(Image.open(path).getpixel((4, 4))) for path in Path("out").iterdir()
    }
    assert dominant_channels == {"moving.png": 0, "scan#1.png": 0, "scan#2.png": 2}


def test_pictures_of_any_size_round_trip(run_cliste):
    sizes = [
        (1, 1),
        (67, 45),
        (20_000, 40),
        (15, 700),
        *np.random.default_rng(0).integers(1, 200, (8, 2)).tolist(),
    ]
    Path("in").mkdir()
    for index, size in enumerate(sizes):
        Image.fromarray(CAT[100:104, 200:204]).resize(size).save(f"in/{index}.png")
    run_cliste(
        "bind", "-o", "m.zarr", stdin=run_cliste("encode", "in", "-o", "l.zarr").out.encode()
    )
    run_cliste("readback", "m.zarr", "-o", "out")
    rows = [json.loads(row) for row in run_cliste("score", "in", "out", "--json").out.splitlines()]
    assert len(rows) == len(sizes) + 1
    assert max(row["mse"] for row in rows) < 3e-4


def test_special_characters_in_names_round_trip_and_are_escaped_in_rows(run_cliste):
    names = ["-a.png", "=1+1.png", 'q"uo te.png', "ta\tb\n.png", "[x].png", "猫.png"]
    write_pictures(*(f"in/{name}" for name in names))
    run_cliste("encode", "in", "-o", "l.zarr")
    rows = run_cliste("info", "l.zarr", "--list").out.splitlines()[1:]
    assert [row.split("\t")[0] for row in rows][:2] == ["./-a.png", "./=1+1.png"]
    assert [len(row.split("\t")) for row in rows] == [4] * 6
    run_cliste("readback", "l.zarr", "-o", "out")
    assert sorted(os.listdir("out")) == sorted(names)
    run_cliste("readback", "l.zarr", "--name", "[x].png", "-o", "one.png")


@pytest.mark.parametrize(
    ("flags", "stdin"),
    [
        ((), b"\xef\xbb\xbfa b.png\r\n\r\nc.png\r\n"),
        ((), b"a b.png\nc.png"),
        (("-0",), b"a b.png\0c.png\0"),
    ],
)
def test_paths_are_read_from_stdin(run_cliste, flags, stdin):
    write_pictures("a b.png", "c.png")
    run_cliste("encode", "-", *flags, "-o", "l.zarr", stdin=stdin)
    assert read_names("l.zarr") == ["a b.png", "c.png"]


def test_name_conflict_is_rejected(run_cliste):
    write_pictures("x/a.png", "y/a.png")
    assert "both be named a.png" in run_cliste("encode", "x", "y", "-o", "l.zarr", status=2).err


@settings(derandomize=True)
@given(st.sets(st.from_regex(r"(d/)?[aA](\.png|\.jpg){0,3}", fullmatch=True), min_size=1))
def test_output_file_names_never_collide(names):
    file_names = assign_file_names(names)
    assert len(set(file_names.values())) == len(names)
    assert all(file_name.endswith(".png") for file_name in file_names.values())


def test_bad_files_block_publishing_until_skip_bad_resumes_the_run(run_cliste):
    write_pictures("in/a.png", "in/truncated.png", "in/z.png", shape=(90, 90))
    Path("in/truncated.png").write_bytes(Path("in/truncated.png").read_bytes()[:4000])
    Path("in/empty.jpg").touch()
    failed = run_cliste("encode", "in", "-o", "l.zarr", status=2)
    assert "truncated.png" in failed.err and "empty.jpg" in failed.err and not failed.out
    assert not Path("l.zarr").exists()
    resumed = run_cliste("encode", "in", "--skip-bad", "-o", "l.zarr")
    assert "2 of them in an earlier run" in resumed.err
    assert set(LatentsReader("l.zarr").store.attrs["skipped"]) == {"truncated.png", "empty.jpg"}
    assert sorted(os.listdir()) == ["in", "l.zarr"]
    run_cliste("encode", "in", "-o", "l.zarr", status=2)


def test_crashed_run_resumes_to_the_same_latents(run_cliste, monkeypatch):
    write_pictures(*(f"in/{index:02d}.png" for index in range(24)))
    run_cliste("encode", "in", "-o", "expected.zarr")
    monkeypatch.setattr(collection_writer, "FIRST_CHECKPOINT_PIXELS", 1)
    monkeypatch.setattr("cliste_cli.codec.tiling.MAX_BATCH_CELLS", 1)
    read_picture = sources.read_picture

    def read_or_crash(path, *arguments):
        if path.stem == "23":
            raise ZeroDivisionError  # stands for any unexpected exception
        return read_picture(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sources, "read_picture", read_or_crash)
        run_cliste("encode", "in", "--threads", 1, "-o", "l.zarr", status=2)
    assert "16 of them in an earlier run" in run_cliste("encode", "in", "-o", "l.zarr").err
    iterators = (LatentsReader(path).iter_latents() for path in ("expected.zarr", "l.zarr"))
    for expected, actual in zip(*iterators, strict=True):
        assert expected.entry == actual.entry
        assert np.allclose(expected.latents, actual.latents, atol=0.02)


def test_sigterm_saves_progress(run_cliste, monkeypatch):
    write_pictures(*(f"in/{index:02d}.png" for index in range(40)))
    monkeypatch.setattr("cliste_cli.codec.tiling.MAX_BATCH_CELLS", 1)
    read_picture = sources.read_picture

    def read_and_send_sigterm(path, *arguments):
        if path.stem == "05":
            signal.raise_signal(signal.SIGTERM)
        return read_picture(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sources, "read_picture", read_and_send_sigterm)
        run_cliste("encode", "in", "--threads", 1, "-o", "l.zarr", status=143)
    assert not Path("l.zarr").exists()
    assert "40 pictures" in (summary := run_cliste("encode", "in", "-o", "l.zarr").err)
    assert "6 of them in an earlier run" in summary


def test_repeated_run_only_updates_the_mtime(run_cliste):
    write_pictures("in/a.png")
    run_cliste("encode", "in", "-o", "l.zarr")
    initial_inode = Path("l.zarr/zarr.json").stat().st_ino
    os.utime("l.zarr", (0, 0))
    Path("in/a.png").touch()
    assert run_cliste("encode", "in", "-o", "l.zarr").out == "l.zarr\n"
    assert Path("l.zarr").stat().st_mtime > 0
    assert Path("l.zarr/zarr.json").stat().st_ino == initial_inode


def test_changed_inputs_require_overwrite(run_cliste):
    write_pictures("in/a.png")
    run_cliste("encode", "in", "-o", "l.zarr")
    write_pictures("in/b.png")
    assert "--overwrite" in run_cliste("encode", "in", "-o", "l.zarr", status=2).err
    run_cliste("encode", "in", "-o", "l.zarr", "--overwrite")
    assert read_names("l.zarr") == ["a.png", "b.png"]


def test_overwrite_never_deletes_inputs_or_unrelated_files(run_cliste, memory_path):
    write_pictures(
        "in/a.png", "mine/keep.png", "x.zarr.partial/keep.png", "out/keep.png", "out/cat.png"
    )
    shutil.copy("in/a.png", memory_path / "keep.png")
    for output_path in ("in", ".", "in/a.png", "mine", "x.zarr", "memory.zarr"):
        run_cliste("encode", "in", "-o", output_path, "--overwrite", status=2)
    run_cliste("readback", memory_path, "-o", memory_path / "inside", "--overwrite", status=2)
    run_cliste("readback", memory_path, "-o", "out", status=2)
    run_cliste("readback", memory_path, "-o", "out", "--overwrite")
    assert len(list(Path().rglob("keep.png"))) == 4
    assert Image.open("in/a.png").size == (30, 20)
    assert Image.open("out/cat.png").size == (267, 201)


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("encode nowhere -o l.zarr", "nowhere: no such file"),
        ("encode empty -o l.zarr", "no readable pictures"),
        ("encode notes.txt -o l.zarr", "not a picture"),
        ("encode - --codec - -o l.zarr", "only one argument"),
        ("encode a.png --device tpu -o l.zarr", "--device tpu"),
        ("encode a.png --shard 2/2 -o l.zarr", "K/N"),
        ("complete a.png --atoms memory.zarr -o b.png", "a store of kind memory"),
        ("encode a.png", "Missing option"),
        ("bind -o m.zarr", "the stage before"),
        ("bind memory.zarr -o m.zarr", "give one of kind latents"),
        ("readback empty -o out", "not a cliste store"),
        ("readback memory.zarr --name dog -o out", "nothing is named dog"),
        ("readback memory.zarr -o one.png", "one file for 3 pictures"),
        ("forget dog cat.png --memory memory.zarr", "no picture named dog"),
        ("forget cat.png --memory typo.zarr", "no such store"),
        ("cue-retrieve tiny.png --memory memory.zarr", "too small"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(
    run_cliste, memory_path, command_line, cause
):
    write_pictures("a.png")
    write_pictures("tiny.png", shape=(8, 8))
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello")
    initial_paths = sorted(Path().rglob("*"))
    failed = run_cliste(*command_line.split(), status=2)
    assert cause in failed.err and failed.err.count("\n") == 1 and not failed.out
    assert sorted(Path().rglob("*")) == initial_paths
