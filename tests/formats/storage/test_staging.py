"""Failed jobs keep staged work, corrupt staged work is redone, and skipped inputs are retried."""

import os
from pathlib import Path

import pytest
import torch

from cliste_cli.formats.stores.tensors import iter_checkpointed_steps
from cliste_cli.jobs.info import verify_store
from cliste_cli.jobs.readback import read_back_pictures

ENCODE_COMMAND = "encode abc --codec codec.zarr -o l.zarr"


def test_failed_job_keeps_the_staged_work_of_other_jobs(run_cliste, small_memory_path):
    Path("abc/empty.jpg").touch()
    run_cliste(*ENCODE_COMMAND.split(), status=2)
    run_cliste(*ENCODE_COMMAND.split(), "--prefix", "other", status=2)
    run_cliste(*ENCODE_COMMAND.split(), "--skip-bad", "--device", "tpu", status=2)
    assert "3 of them in an earlier run" in run_cliste(*ENCODE_COMMAND.split(), "--skip-bad").err
    assert not Path("l.zarr.partial").exists()


@pytest.mark.parametrize(
    ("command", "staged_pattern"),
    [
        (ENCODE_COMMAND, "segment-*/latents/c.*"),
        (ENCODE_COMMAND, "segment-*/names/zarr.json"),
        (ENCODE_COMMAND, "zarr.json"),
        ("atoms-learn abc -o l.zarr", "*/c.*"),
    ],
)
def test_corrupt_staged_store_is_rebuilt(
    run_cliste, small_memory_path, flip_bit, command, staged_pattern
):
    truncated_data = Path("abc/a.png").read_bytes()[:2000]
    Path("abc/truncated.png").write_bytes(truncated_data)
    run_cliste(*command.split(), status=2)
    flip_bit(min(Path("l.zarr.partial/draft").glob(staged_pattern)))
    run_cliste(*command.split(), "--skip-bad")
    assert not verify_store("l.zarr")


def test_corrupt_staged_file_is_rewritten(small_memory_path, fault_injector, flip_bit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # faults are injected only in the main thread
    read_back_pictures(small_memory_path, "expected")
    for step in range(10, 100, 3):
        with fault_injector.inject_fault("kill", step, should_count_from_commit=False):
            read_back_pictures(small_memory_path, "out")
        if Path("out.partial/draft/b.png").exists():
            break
    flip_bit(Path("out.partial/draft/a.png"))
    read_back_pictures(small_memory_path, "out")
    assert Path("out/a.png").read_bytes() == Path("expected/a.png").read_bytes()
    assert sorted(os.listdir("out")) == ["a.png", "b.png", "c.png"]


def test_training_does_not_resume_from_a_corrupt_checkpoint(tmp_path, flip_bit):
    state = {"weights": torch.ones(500)}
    assert list(iter_checkpointed_steps(tmp_path, 2, lambda: state, {})) == [0, 1]
    assert list(iter_checkpointed_steps(tmp_path, 2, lambda: state, {})) == []
    flip_bit(next(tmp_path.glob("step-*/weights/c.*")))
    assert list(iter_checkpointed_steps(tmp_path, 2, lambda: state, {})) == [0, 1]


@pytest.mark.parametrize(
    "command",
    [
        "readback m.zarr",
        "encode p.zarr --codec codec.zarr",
        "cue-retrieve p.zarr --memory m.zarr",
        "atoms-learn p.zarr",
        "train p.zarr --steps 0 --width 8",
    ],
)
def test_skipped_input_is_retried_once_it_is_readable(
    run_cliste, small_memory_path, flip_bit, command
):
    run_cliste("readback", "ef.zarr", "-o", "ef-p.zarr")
    if command.startswith("readback"):
        run_cliste("bind", "e.zarr", "--dtype", "int8", "--append", "-o", small_memory_path)
        corrupt_path = min(small_memory_path.glob("segment-*/percepts/c.*"))
    else:
        run_cliste("readback", "abc.zarr", "-o", "p.zarr")
        corrupt_path = min(Path().glob("ef-p.zarr/*/pixels/c.*"))
        command += " ef-p.zarr"
    arguments = [*command.split(), "--skip-bad", "-o", "out.zarr"]
    original_data = flip_bit(corrupt_path)
    run_cliste(*arguments)
    assert "skipped" in run_cliste("info", "out.zarr").out
    assert "up to date" in run_cliste(*arguments).err
    corrupt_path.write_bytes(original_data)
    assert "up to date" not in run_cliste(*arguments).err
    assert "skipped" not in run_cliste("info", "out.zarr").out
