"""Passing paths through pipes: arguments from standard input, and the printed output path."""

import codecs
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from cliste_cli.errors import InputError, attach_filename_to_errors
from cliste_cli.formats.batch.rows import print_bytes

STDIN_ARGUMENT = Path("-")


def check_single_stdin_argument(*arguments: Path | None) -> None:
    """Raise `InputError` if more than one of `arguments` is "-"."""
    if (stdin_count := arguments.count(STDIN_ARGUMENT)) > 1:
        raise InputError(f"only one argument may be read from standard input, got {stdin_count}")


def _read_stdin() -> bytes:
    with attach_filename_to_errors("standard input"):
        return sys.stdin.buffer.read() if sys.stdin else b""


def _read_stdin_entries(is_null_separated: bool) -> list[str]:
    """Return the non-blank lines, or NUL-separated entries, of standard input: at least one."""
    text = os.fsdecode(_read_stdin().removeprefix(codecs.BOM_UTF8))
    if "\0" in text and not is_null_separated:
        raise InputError("standard input contains NUL bytes; use -0, or save the list as UTF-8")
    if is_null_separated:
        entries = text.split("\0")
    else:
        entries = [line.removesuffix("\r") for line in text.split("\n")]
    if not (entries := [entry for entry in entries if entry.strip()]):
        raise InputError("standard input is empty: the stage before this one failed")
    return entries


def _read_stdin_paths(is_null_separated: bool = False) -> list[Path]:
    """Return the paths on standard input. Rejects one that exists only when unquoted or trimmed."""
    entries = _read_stdin_entries(is_null_separated)
    for entry in entries:
        stripped = entry.strip().strip("\"'")
        if stripped != entry and not os.path.lexists(entry) and os.path.lexists(stripped):
            padding = "spaces" if stripped == entry.strip() else "quotes"
            raise InputError(
                f"standard input: no file is named {entry!r}; "
                f"remove the {padding} around {stripped}"
            )
    return list(map(Path, entries))


def expand_names(arguments: Sequence[str], is_null_separated: bool = False) -> list[str]:
    """Return `arguments`, with "-" removed and the picture names on standard input appended.

    Unless `is_null_separated`, the input may also be the table that `info --list` prints.
    """
    if "-" not in arguments:
        return list(arguments)
    names = _read_stdin_entries(is_null_separated)
    if not is_null_separated:
        names = [line.partition("\t")[0] for line in names]
        names = names[1:] if names[0] == "name" else names
    return [*(argument for argument in arguments if argument != "-"), *names]


def read_lines(argument: Path) -> list[bytes]:
    """Return the lines of the file `argument`, or of standard input if it is "-"."""
    return (_read_stdin() if argument == STDIN_ARGUMENT else argument.read_bytes()).splitlines()


def resolve_store_path(argument: Path | None) -> Path:
    """Return the store path `argument`, or the one on standard input if it is "-" or None."""
    if argument is None and sys.stdin and sys.stdin.isatty():
        raise InputError("no store given: pass its path as an argument, or through a pipe")
    if argument not in (None, STDIN_ARGUMENT):
        return Path(str(argument))
    paths = _read_stdin_paths()
    if len(paths) > 1:
        raise InputError(f"standard input: expected the path of one store, got {len(paths)} paths")
    return paths[0]


def resolve_optional_store_path(argument: Path | None) -> Path | None:
    """Return `argument`, which may be None, or the store path on standard input if it is "-"."""
    return None if argument is None else resolve_store_path(argument)


def expand_paths(arguments: Sequence[Path], is_null_separated: bool = False) -> list[Path]:
    """Return `arguments`, with "-" replaced by the paths on standard input.

    Those paths end in NUL if `is_null_separated`, and otherwise in a newline.
    """
    check_single_stdin_argument(*arguments)
    return [
        path
        for argument in arguments
        for path in (
            _read_stdin_paths(is_null_separated) if argument == STDIN_ARGUMENT else [argument]
        )
    ]


def print_output_path(path: os.PathLike[str]) -> None:
    """Print the `path` of a published output, for the next command in a pipeline."""
    print_bytes(os.fsencode(path) + b"\n")
