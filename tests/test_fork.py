"""A program may fork after it has used the API, as multiprocessing pools and data loaders do."""

import subprocess
import sys

PRELUDE = """
import multiprocessing, sys, torch
from cliste_cli import api
from cliste_cli.formats.storage.locks import acquire_write_lock, has_readers
from pathlib import Path

context, memory = multiprocessing.get_context("fork"), Path(sys.argv[1])

def start_child(target):
    child = context.Process(target=target, daemon=True)
    child.start()
    return child

def start_idle_child():
    is_started = context.Event()
    start_child(lambda: (is_started.set(), context.Event().wait()))
    is_started.wait()
"""
TIMEOUT_SECONDS = 120  # only a deadlock takes this long


def run_program(source, memory):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + source, memory]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)


def test_child_decodes_and_searches_after_the_parent_used_its_thread_pools(memory_path):
    source = """
def read_and_search():
    with api.open_memory(memory, "cpu") as opened:
        (answer,) = opened.search(opened.readback("cat.png"))
    assert answer.hits[0].name == "cat.png"

torch.set_num_threads(2)
read_and_search()
child = start_child(read_and_search)
child.join(60)
assert child.exitcode == 0
"""
    run_program(source, memory_path)


def test_child_does_not_keep_the_locks_that_the_parent_released(memory_path):
    source = """
work_directory = memory.with_name("memory.zarr.partial")
with api.open_memory(memory), acquire_write_lock(work_directory, memory):
    (work_directory / "checkpoint").touch()
    start_idle_child()
assert not has_readers(memory)
api.forget("cat.png", memory)
"""
    run_program(source, memory_path)


def test_child_that_closes_an_inherited_memory_leaves_the_parent_lock(memory_path):
    source = """
with api.open_memory(memory) as opened:
    start_child(opened.close).join()
    child = start_child(lambda: sys.exit(0 if has_readers(memory) else 1))
    child.join()
assert child.exitcode == 0
"""
    run_program(source, memory_path)
