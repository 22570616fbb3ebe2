"""The CPU time that each of the command line's process settings saves, where it saves most."""

import os
import shlex
from argparse import ArgumentParser
from collections.abc import Callable

from harness import enter_workspace, print_row, print_table_header, run_command

from cliste_cli.commands import error_boundary


def make_disabling_statement(function: Callable[[], None]) -> str:
    """Return a Python statement that replaces `function` of `error_boundary` with a no-op.

    It takes the function itself, because assigning to a stale name would silently do nothing.
    """
    return f"error_boundary.{function.__name__} = lambda: None"


SETTINGS = {  # by label: a statement that disables the setting, and the arguments of `cliste`
    "keeping freed memory": (
        make_disabling_statement(error_boundary._set_malloc_thresholds),
        "readback m.zarr -o out",
    ),
    "collecting garbage rarely": (
        make_disabling_statement(error_boundary._set_gc_threshold),
        "cue-retrieve data/kodak/kodim01.webp --memory m.zarr",
    ),
    "short spin-waits, which help only on busy cores": (
        "import os; os.environ['GOMP_SPINCOUNT'] = '300000'",  # libgomp's default
        "train clip --steps 30 --width 48 --blocks 2 --batch 8 --threads 2 -o out.zarr",
    ),
}


def measure_cpu_seconds(patch_statement: str, command_arguments: str) -> float:
    """Return the CPU seconds of `cliste` with `command_arguments`, after `patch_statement`."""
    program = f"from cliste_cli.commands import app, error_boundary; {patch_statement}; app.main()"
    run_command("rm -rf out*")
    return run_command(f"python -c {shlex.quote(program)} {command_arguments}").cpu_seconds


def main() -> None:
    """Print a table with one row per setting."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the fastest counts")
    with enter_workspace(parser) as arguments:
        os.environ.pop("OMP_WAIT_POLICY", None)
        run_command("cliste encode data/kodak -o l.zarr | cliste bind -o m.zarr")
        run_command("cliste synth room --scene pan --size 512 --frames 30 -o clip")
        print_table_header("CPU seconds", "with", "without")
        for label, (disabling_statement, command_arguments) in SETTINGS.items():
            statements = "pass", disabling_statement
            pairs = [
                [measure_cpu_seconds(statement, command_arguments) for statement in statements]
                for _ in range(arguments.repeats)
            ]
            print_row(label, *(f"{min(seconds):.2f}" for seconds in zip(*pairs, strict=True)))


if __name__ == "__main__":
    main()
