"""Kills commands at each step of their commit and at random, and corrupts every file of a store.

Commands run in forks of this process, so that kills interrupt their work and not their imports.
"""

import hashlib
import logging
import os
import shutil
import signal
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from harness import enter_workspace, print_row, print_table_header

from cliste_cli.commands.app import main as run_cliste
from cliste_cli.errors import InputError
from cliste_cli.formats.storage import publishing
from cliste_cli.formats.storage.store import open_store
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.info import list_pictures, verify_store

PRELOADED_MODULES = (
    "jobs.continue_",
    "jobs.bundle",
    "formats.sheets.codec",
    "formats.sheets.forecast",
)
CONTINUE_COMMAND = (
    "continue crops.zarr --memory first.zarr --steps 30 --batch 2 --cues 4 -o out.zarr"
)
OUTPUT_PATH = Path("out.zarr")
KILL_OUTCOMES = ("earlier", "new", "failed")  # the state in which a kill leaves the output
RANDOM_KILL_COUNT = 10  # per command
MUTATION_AUDIT_EVENTS = {"os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.utime"}
INITIAL_STORES_BY_COMMAND = {  # the store that is copied to out.zarr before each command
    "bind b.zarr -o out.zarr": None,
    "bind b.zarr --append -o out.zarr": "first.zarr",
    "forget a/cue-00003.png --memory out.zarr": "first.zarr",
    "bind b.zarr --overwrite -o out.zarr": "first.zarr",
    "bind a.zarr --append -o out.zarr": "damaged.zarr",
    "train crops.zarr --steps 0 --width 12 --blocks 1 --overwrite -o out.zarr": "small.zarr",
}
COMMANDS_BY_STORE_KIND = {  # a command that creates KIND.zarr, and one that reads it
    "pictures": ("synth cues crops.zarr --count 2", "sheet pictures.zarr -o result/a.png"),
    "codec": (
        "train crops.zarr --steps 1 --width 8",
        "readback latents.zarr --codec codec.zarr -o result",
    ),
    "latents": ("encode pictures.zarr --codec codec.zarr", "readback latents.zarr -o result"),
    "memory": ("bind latents.zarr", "readback memory.zarr -o result"),
    "packed": ("bind latents.zarr --quality 75", "readback packed.zarr -o result"),
    "copies": ("copies twice.zarr", "sheet copies.zarr -o result/a.png"),
    "study": (
        CONTINUE_COMMAND.replace("-o out.zarr", "-o continued.zarr --study study.zarr"),
        "sheet study.zarr -o result/a.png",
    ),
    "hits": ("cue-retrieve pictures.zarr --memory first.zarr", "sheet hits.zarr -o result/a.png"),
    "bundle": ("bundle pictures.zarr --codec small.zarr", "readback bundle.zarr -o result"),
    "atoms": (
        "atoms-learn crops.zarr --scales 1",
        "complete pictures.zarr --atoms atoms.zarr -o result",
    ),
    "forecast": ("predict-video crops.zarr --model linear", "sheet forecast.zarr -o result/a.png"),
}


def schedule_kill(step: int) -> None:
    """Make this process kill itself after `step` file system mutations of its commit.

    Counting starts at `fsync_tree`, the first call in `publishing.install_store`.
    """
    steps, fsync_tree = count(), vars(publishing)["fsync_tree"]

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and arguments[2] & os.O_WRONLY
        if (event in MUTATION_AUDIT_EVENTS or is_write) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def start_counting(staging_directory: Path) -> None:
        vars(publishing)["fsync_tree"] = fsync_tree
        sys.addaudithook(handle_audit_event)
        fsync_tree(staging_directory)

    vars(publishing)["fsync_tree"] = start_counting


def start_command(command: str, kill_step: int | None = None) -> int:
    """Run `command` in a fork that is killed at `kill_step`, if given, and return its process ID.

    Its output goes to the files "stdout" and "stderr".
    """
    sys.stdout.flush()
    if process_id := os.fork():
        return process_id
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = ["cliste", *command.split(), "--threads", "1"]
    if kill_step is not None:
        schedule_kill(kill_step)
    try:
        run_cliste()
    except SystemExit as system_exit:
        sys.stdout.flush()
        os._exit(int(system_exit.code or 0))
    os._exit(99)


def run_command(command: str) -> int:
    """Run `command`, and return its exit status."""
    return os.waitstatus_to_exitcode(os.waitpid(start_command(command), 0)[1])


def run_or_exit(command: str) -> None:
    """Run `command`, and end the benchmark with its error message if it fails."""
    if run_command(command):
        sys.exit(f"{command}: {Path('stderr').read_text()}")


def read_output_state() -> object:
    """Return the content of out.zarr and its count of corruption records, as a hashable value."""
    if not OUTPUT_PATH.exists():
        return None
    try:
        store = open_store(OUTPUT_PATH)
    except InputError:
        return "failed"
    content = store.attrs["codec"] if store.kind == "codec" else str(list_pictures(OUTPUT_PATH))
    return content, len(verify_store(OUTPUT_PATH))


class KillTrial:
    """Counts the outcomes of killing `command`.

    If `initial_store` is given, out.zarr starts as a private copy of it that holds a user's file.
    """

    def __init__(self, command: str, initial_store: str | None) -> None:
        self.command, self.initial_store = command, initial_store
        self.outcome_counts: Counter[str] = Counter()
        self._reset_output()
        initial_state, start_time = read_output_state(), time.perf_counter()
        run_or_exit(command)
        self.duration = time.perf_counter() - start_time
        self.outcomes_by_state = {initial_state: "earlier", read_output_state(): "new"}

    def kill_and_rerun(self, step: int | None = None, seconds: float = 0) -> bool:
        """Kill the command at `step`, or else after `seconds`, rerun it, and count the outcome.

        Returns False if the command finished before the kill.
        """
        self._reset_output()
        process_id = start_command(self.command, step)
        if step is None:
            time.sleep(seconds)
            os.kill(process_id, signal.SIGKILL)
        if not os.WIFSIGNALED(os.waitpid(process_id, 0)[1]):
            return False
        outcome = self.outcomes_by_state.get(read_output_state(), "failed")
        has_recovered = (
            run_command(self.command) == 0
            and self.outcomes_by_state.get(read_output_state()) == "new"
        )
        self.outcome_counts[outcome if has_recovered and self._is_clean() else "failed"] += 1
        return True

    def print_counts(self) -> None:
        """Print the command's row of the table."""
        counts = (self.outcome_counts[outcome] for outcome in KILL_OUTCOMES)
        print_row(self.command, self.outcome_counts.total(), *counts)

    def _reset_output(self) -> None:
        shutil.rmtree(OUTPUT_PATH, ignore_errors=True)
        if self.initial_store:
            shutil.copytree(self.initial_store, OUTPUT_PATH).chmod(0o700)
            (OUTPUT_PATH / ".notes").touch()

    def _is_clean(self) -> bool:
        """Return whether out.zarr kept its mode and the user's file, and no stale file remains."""
        user_files = [".notes"] if self.initial_store else []
        expected_names = {"zarr.json", *open_store(OUTPUT_PATH).member_names, *user_files}
        has_expected_mode = not self.initial_store or OUTPUT_PATH.stat().st_mode & 0o777 == 0o700
        return (
            has_expected_mode
            and set(os.listdir(OUTPUT_PATH)) == expected_names
            and not list(Path().glob("*.partial"))
        )


def kill_at_each_step() -> None:
    """Print the outcomes of killing each command before each mutation of its commit."""
    print_table_header("killed at each step", "kills", *KILL_OUTCOMES)
    for command, initial_store in INITIAL_STORES_BY_COMMAND.items():
        trial, steps = KillTrial(command, initial_store), count()
        while trial.kill_and_rerun(next(steps)):
            pass
        trial.print_counts()


def kill_at_random_times() -> None:
    """Print the outcomes of killing four commands at random times."""
    print_table_header("killed at random", "kills", *KILL_OUTCOMES)
    rng = np.random.default_rng(0)
    cases = (*islice(INITIAL_STORES_BY_COMMAND.items(), 3), (CONTINUE_COMMAND, None))
    for command, initial_store in cases:
        trial = KillTrial(command, initial_store)
        while trial.outcome_counts.total() < RANDOM_KILL_COUNT:
            if not trial.kill_and_rerun(seconds=rng.uniform(0, trial.duration)):
                trial.duration *= 0.9
        trial.print_counts()


def generate_corruptions(data: bytes, rng: np.random.Generator) -> Iterator[bytes | None]:
    """Yield None (a deleted file), then `data` truncated and with a bit flipped, using `rng`."""
    yield None
    yield data[: rng.integers(len(data))]
    flipped = bytearray(data)
    flipped[rng.integers(len(data))] ^= 1 << int(rng.integers(8))
    yield bytes(flipped)


def run_and_hash_output(command: str) -> tuple[int, str]:
    """Run `command`, and return its exit status and a digest of its stdout and pictures."""
    shutil.rmtree("result", ignore_errors=True)
    shutil.rmtree("result.partial", ignore_errors=True)
    status = run_command(command)
    paths = [Path("stdout"), *sorted(Path("result").rglob("*.png"))]
    return status, hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def count_corruption_outcomes(
    store_path: Path, read_command: str, rng: np.random.Generator
) -> Counter[str]:
    """Corrupt each file of `store_path` using `rng`, and count the outcomes of `read_command`.

    An outcome is "named" (an error that names the file), "unchanged" or "failed". "verify" counts
    the corruptions that `verify_store` detects.
    """
    counts: Counter[str] = Counter()
    expected = run_and_hash_output(read_command)
    for path in sorted(filter(Path.is_file, store_path.rglob("*"))):
        original_data = path.read_bytes()
        for corrupt_data in generate_corruptions(original_data, rng):
            path.unlink()
            if corrupt_data is not None:
                path.write_bytes(corrupt_data)
            result = run_and_hash_output(read_command)
            message = Path("stderr").read_text()
            is_named = result[0] == 2 and str(path.parent) in message and path.name in message
            counts["named" if is_named else "unchanged" if result == expected else "failed"] += 1
            counts["verify"] += bool(verify_store(store_path))
            path.write_bytes(original_data)
    return counts


def corrupt_each_file() -> None:
    """Print the outcomes of reading each kind of store with each of its files corrupted."""
    print_table_header(
        "damaged", "corruptions", "named", "unchanged", "failed", "found by info --verify"
    )
    rng = np.random.default_rng(0)
    for kind, (command, _) in COMMANDS_BY_STORE_KIND.items():
        run_or_exit(command if " -o " in command else f"{command} -o {kind}.zarr")
    for kind, (_, read_command) in COMMANDS_BY_STORE_KIND.items():
        counts = count_corruption_outcomes(Path(f"{kind}.zarr"), read_command, rng)
        outcome_counts = counts["named"], counts["unchanged"], counts["failed"]
        print_row(kind, sum(outcome_counts), *outcome_counts, counts["verify"])


PARTS = {"steps": kill_at_each_step, "random": kill_at_random_times, "damage": corrupt_each_file}


def prepare_inputs() -> None:
    """Import the modules that the commands need, so that forks inherit them; create the inputs."""
    for name in PRELOADED_MODULES:
        import_module(f"cliste_cli.{name}")
    logging.getLogger("cliste_cli").addHandler(logging.NullHandler())
    run_or_exit("synth cues data/train/gb82 --count 24 --size 128 --share 0 -o crops.zarr")
    run_or_exit("train crops.zarr --steps 0 --width 8 --blocks 1 -o small.zarr")
    for prefix in "ab":
        run_or_exit(f"encode crops.zarr --codec small.zarr --prefix {prefix} -o {prefix}.zarr")
    bind_latents("a.zarr", "first.zarr")
    bind_latents("b.zarr", shutil.copytree("first.zarr", "twice.zarr"), append=True)
    next(shutil.copytree("first.zarr", Path("damaged.zarr")).glob("*/percepts/c.*")).unlink()


def main() -> None:
    """Run the parts that --parts selects."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    with enter_workspace(parser) as arguments:
        prepare_inputs()
        for part in arguments.parts:
            PARTS[part]()


if __name__ == "__main__":
    main()
