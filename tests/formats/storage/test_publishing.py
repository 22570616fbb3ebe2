"""--overwrite removes only cliste's files, and is safe against interruption and for readers."""

import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.storage.arrays import write_array
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.info import verify_store
from cliste_cli.jobs.readback import read_back_pictures


def create_user_files(*paths):
    """Create a text file at each of `paths`, and return `paths`."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    return paths


def read_tree(directory):
    """Return the bytes of every file below `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


class PlainHeader(Header):
    kind = "plain"


def write_plain_store(path, value):
    """Write a store at `path` whose members have fixed names, as a codec's do, and hold `value`."""
    output = OutputSpec(Path(path), JobSpec("plain", {"value": value}, {}), overwrite=True)
    with stage_store(output) as staging_area:
        if staging_area:
            staging_area.clear()
            for name in ("same", f"only-{value}"):
                write_array(staging_area.path / name, [value], ("row",))
            publish_store(output, staging_area, PlainHeader())


@pytest.mark.parametrize("command", ["bind cd.zarr", "train abc --steps 0 --width 8"])
def test_overwrite_removes_only_files_that_cliste_wrote(run_cliste, small_memory_path, command):
    (segment_path,) = small_memory_path.glob("segment-*")
    user_paths = create_user_files(
        small_memory_path / ".git/HEAD",
        small_memory_path / ".notes",
        segment_path / "notes",
        segment_path / "names/.x/c.0",
    )
    run_cliste(*command.split(), "--overwrite", "-o", small_memory_path)
    store_names = {"zarr.json", *open_store(small_memory_path).member_names}
    remaining_paths = {
        path
        for path in read_tree(small_memory_path)
        if path.relative_to(small_memory_path).parts[0] not in store_names
    }
    assert remaining_paths == set(user_paths)


@pytest.mark.parametrize("name", ["album.zarr", "segment-0123456789abcdef"])
def test_nested_store_is_neither_overwritten_nor_removed_as_an_orphan(
    run_cliste, small_memory_path, name
):
    original_files = read_tree(shutil.copytree("e-m.zarr", small_memory_path / name))
    stderr = run_cliste("bind", "cd.zarr", "--overwrite", "-o", small_memory_path, status=2).err
    assert name in stderr
    run_cliste("forget", "a.png", "--memory", small_memory_path)
    assert read_tree(small_memory_path / name) == original_files


def test_overwrite_refuses_to_replace_a_skipped_or_symlinked_input(run_cliste, small_memory_path):
    Path("p").mkdir()
    Image.new("RGB", (64, 64)).save("p/scan.jpg")
    Image.new("RGB", (200, 200)).save("p/scan.png")
    Image.new("L", (64, 64)).save("mask.png")
    Path("link").symlink_to("p")
    original_files = read_tree("p")
    for output_path in ("p", "link"):
        flags = f"--mask mask.png --max-pixels 10000 --skip-bad --overwrite -o {output_path}"
        assert "change an input" in run_cliste("complete", "p", *flags.split(), status=2).err
    assert read_tree("p") == original_files


@pytest.mark.parametrize("failure_mode", ["kill", "ctrl-c"])
def test_root_swap_interrupted_at_any_step_leaves_the_old_or_the_new_store(
    tmp_path, fault_injector, failure_mode
):
    for step in count():
        write_plain_store(store_path := tmp_path / f"{step}.zarr", 1)
        with fault_injector.inject_fault(failure_mode, step):
            write_plain_store(store_path, 2)
        store = open_store(store_path)
        assert not list(store.iter_corruption_errors())
        assert store.member_names == [f"only-{store.read_array('same')[0]}", "same"]
        if not fault_injector.has_triggered:
            break
        write_plain_store(store_path, 2)
        assert sorted(os.listdir(store_path)) == ["only-2", "same", "zarr.json"]
        assert open_store(store_path).read_array("same") == [2]
        assert not list(tmp_path.glob("*.partial"))
    assert step > 20


def test_rerun_completes_a_directory_that_a_killed_job_partly_published(
    small_memory_path, fault_injector
):
    read_back_pictures(small_memory_path, "expected")
    for step in range(8, 100, 3):
        shutil.rmtree("out", ignore_errors=True)
        create_user_files("out/notes.txt")
        with fault_injector.inject_fault("kill", step, should_count_from_commit=False):
            read_back_pictures(small_memory_path, "out")
        published_count = len(os.listdir("out")) - 1
        if published_count == 3:
            break
        read_back_pictures(small_memory_path, "out")
        for path, data in read_tree("expected").items():
            assert Path("out", path.name).read_bytes() == data
        if published_count:
            return
    pytest.fail("no step killed the job between the publication of two files")


def test_open_reader_keeps_its_data_across_an_overwrite(
    run_cliste, small_memory_path, list_initials
):
    with MemoryReader(small_memory_path) as reader:
        bind_latents("ef.zarr", small_memory_path, overwrite=True)
        assert [grid.entry.name for grid in reader.iter_latents()] == ["a.png", "b.png", "c.png"]
        assert list_initials(small_memory_path) == "ef"
        assert "still holds" in run_cliste("info", small_memory_path).err
    bind_latents("ef.zarr", small_memory_path, overwrite=True)
    assert len(list(small_memory_path.glob("segment-*"))) == 1
    assert not verify_store(small_memory_path)


def test_input_store_is_locked_while_a_job_runs(tmp_path):
    write_plain_store(input_path := tmp_path / "in.zarr", 1)
    with stage_store(OutputSpec(tmp_path / "out.zarr", JobSpec("job", {}, {}, [input_path]))):
        with pytest.raises(InputError, match="still has it open"):
            write_plain_store(input_path, 2)
        assert open_store(input_path).read_array("same") == [1]
