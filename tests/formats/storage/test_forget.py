"""`forget` selects the right pictures, and either removes their data or reports that it remains."""

import shutil
import threading
from pathlib import Path

import pytest

from cliste_cli.errors import InputError
from cliste_cli.formats.storage import output
from cliste_cli.formats.storage.locks import acquire_shared_lock
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.forget import forget_pictures

SPECIAL_NAMES = [
    "-1.png",
    "@anna.png",
    "=1+1.png",
    "ta\tb.png",
    "back\\slash.png",
    "café.png",
    "[x].png",
]


def create_named_memory(run_cliste, *names):
    """Return the path of a new memory that holds one picture under each of `names`."""
    Path("in").mkdir()
    for name in names:
        shutil.copy("e/e.png", Path("in", name))
    run_cliste("encode", "in", "--codec", "codec.zarr", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "-o", "named.zarr")
    return "named.zarr"


@pytest.mark.parametrize("input_format", ["arguments", "rows", "column", "null"])
def test_forget_accepts_names_as_info_prints_them(run_cliste, small_memory_path, input_format):
    memory_path = create_named_memory(run_cliste, *SPECIAL_NAMES, "x.png")
    listing = run_cliste("info", memory_path, "--list").out
    rows = [row for row in listing.splitlines() if row[0] != "x"]
    name_column = [row.split("\t")[0] for row in rows]
    arguments, stdin = {
        "arguments": (name_column[1:], ""),
        "rows": (["-"], "\n".join(rows)),
        "column": (["-"], "\n".join(name_column)),
        "null": (["-", "-0"], "\0".join(SPECIAL_NAMES)),
    }[input_format]
    stderr = run_cliste("forget", *arguments, "--memory", memory_path, stdin=stdin.encode()).err
    assert MemoryReader(memory_path).names == ["x.png"]
    assert "forgot 7 pictures" in stderr and "separate copies" in stderr


def test_forget_removes_nothing_unless_every_pattern_matches(
    run_cliste, small_memory_path, list_initials
):
    stderr = run_cliste("forget", "[ab].png", "z*", "--memory", small_memory_path, status=2).err
    assert "z*" in stderr
    assert "stage before" in run_cliste("forget", "-", "--memory", small_memory_path, status=2).err
    assert list_initials(small_memory_path) == "abc"
    run_cliste("forget", "[ab].png", "--memory", small_memory_path)
    assert list_initials(small_memory_path) == "c"


@pytest.mark.parametrize("name", ["p[12].png", "p?.png"])
def test_repeated_forget_does_not_treat_a_name_as_a_pattern(run_cliste, small_memory_path, name):
    memory_path = create_named_memory(run_cliste, name, "p1.png", "p2.png")
    for _ in range(2):
        run_cliste("forget", name, "--memory", memory_path)
    assert MemoryReader(memory_path).names == ["p1.png", "p2.png"]


def test_segment_orphaned_by_a_kill_is_reported_until_removed(
    run_cliste, small_memory_path, list_initials, fault_injector
):
    (old_segment,) = small_memory_path.glob("segment-*")
    step = 0
    while list_initials(small_memory_path) == "abc":
        with fault_injector.inject_fault("kill", step := step + 2):
            forget_pictures("a.png", small_memory_path)
    for flags in ((), ("--list",), ("--verify",)):
        assert old_segment.name in run_cliste("info", small_memory_path, *flags).err
    run_cliste("forget", "a.png", "--memory", small_memory_path)
    assert not old_segment.exists()
    assert not run_cliste("info", small_memory_path).err


def test_ctrl_c_during_commit_still_removes_old_segment(
    small_memory_path, list_initials, fault_injector
):
    (old_segment,) = small_memory_path.glob("segment-*")
    with fault_injector.inject_fault("ctrl-c", 1):
        forget_pictures("a.png", small_memory_path)
    assert fault_injector.has_triggered
    assert list_initials(small_memory_path) == "bc"
    assert not old_segment.exists()


def test_interrupt_while_waiting_for_reader_reports_remaining_data(
    run_cliste, small_memory_path, monkeypatch
):
    lock_acquired, test_finished = threading.Event(), threading.Event()

    def hold_shared_lock():
        with acquire_shared_lock(small_memory_path):
            lock_acquired.set()
            test_finished.wait()

    def raise_interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(output, "acquire_exclusive_lock", raise_interrupt)
    threading.Thread(target=hold_shared_lock).start()
    lock_acquired.wait()
    try:
        stderr = run_cliste("forget", "a.png", "--memory", small_memory_path, status=130).err
    finally:
        test_finished.set()
    assert "still on the disk" in stderr


def test_forget_raises_if_its_own_thread_has_the_memory_open(small_memory_path, list_initials):
    with MemoryReader(small_memory_path), pytest.raises(InputError, match="close it first"):
        forget_pictures("a.png", small_memory_path)
    assert list_initials(small_memory_path) == "abc"
