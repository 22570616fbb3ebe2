"""Shared code of the benchmarks: timing of commands, Markdown tables and a temporary workspace."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

BENCH_DIRECTORY = Path(__file__).resolve().parent


@dataclass(frozen=True)
class CommandMeasurement:
    """The resource use and the output of a command line."""

    wall_seconds: float
    cpu_seconds: float  # of all threads and processes; steadier than wall time on a shared machine
    peak_megabytes: float  # the resident size of the largest process
    stdout: str

    def __str__(self) -> str:
        """Return wall time, CPU time and peak memory as three cells of a Markdown table."""
        return (
            f"{self.wall_seconds:.2f} s | {self.cpu_seconds:.2f} s | {self.peak_megabytes:.0f} MB"
        )


def run_command(
    command_line: str, allowed_exit_codes: tuple[int, ...] = (0,)
) -> CommandMeasurement:
    """Run `command_line` in bash under GNU time, and return its measurement.

    This environment's programs come first on PATH. Exits with the command's standard error if its
    status is not in `allowed_exit_codes`.
    """
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        tempfile.TemporaryFile("w+") as stdout_file,
        tempfile.NamedTemporaryFile("r") as usage_file,
    ):
        time_arguments = ["/usr/bin/time", "-qo", usage_file.name, "-f", "%U %S %M"]
        start_time = time.perf_counter()
        process = subprocess.run(
            [*time_arguments, "bash", "-o", "pipefail", "-c", command_line],
            env={**os.environ, "PATH": search_path},
            stdout=stdout_file,
            stderr=subprocess.PIPE,
            text=True,
        )
        wall_seconds = time.perf_counter() - start_time
        if process.returncode not in allowed_exit_codes:
            expected = " or ".join(map(str, allowed_exit_codes))
            sys.exit(
                f"{command_line}: exit status {process.returncode}, expected {expected}\n"
                f"{process.stderr}"
            )
        user_seconds, system_seconds, peak_kilobytes = map(float, usage_file.read().split()[-3:])
        stdout_file.seek(0)
        return CommandMeasurement(
            wall_seconds, user_seconds + system_seconds, peak_kilobytes / 1000, stdout_file.read()
        )


def score_round_trip(pictures: str, encode_flags: str = "") -> dict[str, float]:
    """Return the mean scores of the readback of `pictures`, encoded with `encode_flags`.

    Overwrites the latents l.zarr and the memory m.zarr in the working directory.
    """
    command_line = (
        f"cliste encode {pictures} {encode_flags} --overwrite -o l.zarr"
        f" | cliste bind --overwrite -o m.zarr | cliste score {pictures} --json"
    )
    return dict(json.loads(run_command(command_line).stdout.splitlines()[-1]))


def print_row(*cells: object) -> None:
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_table_header(*titles: str) -> None:
    """Print a blank line, and the header of a Markdown table with the column `titles`."""
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def measure_disk_usage(directory: Path) -> int:
    """Return the total size of the files under `directory`, in bytes."""
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@contextmanager
def enter_workspace(parser: ArgumentParser) -> Iterator[Namespace]:
    """Add the argument `data` to `parser`, and yield the parsed arguments in a temporary directory.

    That is the working directory until the context ends. Its link `data` leads to the argument.
    """
    parser.add_argument("data", type=Path, help="the data directory")
    arguments = parser.parse_args()
    data_directory = arguments.data.resolve()
    with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
        Path("data").symlink_to(data_directory)
        yield arguments
