"""Printing results as rows on standard output: tab-separated with a header, or JSON Lines."""

import json
import math
import select
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TextIO

from cliste_cli.errors import STDOUT_NAME, InputError, attach_filename_to_errors

type Row = Mapping[str, object]
MAX_QUEUED_BYTES = 1 << 28  # above this, `print_rows` blocks on a full pipe
_ESCAPES = {
    **{code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]},
    **{code: f"\\u{code:04x}" for code in (0x2028, 0x2029)},
    **str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"}),
}


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that it cannot split a line or a cell."""
    return text.translate(_ESCAPES)


def format_count(count: int, noun: str = "picture") -> str:
    """Return `count` followed by `noun`, which gets an "s" unless `count` is 1."""
    return f"{count} {noun}{'s' * (count != 1)}"


def format_cell(value: object) -> str:
    """Return `value` as the text of one cell in a tab-separated row."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1000 else f"{value:.3f}"
    if isinstance(value, str):
        text = escape_control_characters(value.replace("\\", "\\\\"))
        # A spreadsheet reads these prefixes as a formula or a quotation. "./" prevents that, and
        # leaves the meaning of a path unchanged.
        return f"./{text}" if text.lstrip().startswith(("=", "+", "-", "@", '"')) else text
    return json.dumps(value, ensure_ascii=False)


def _replace_non_finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_lines(rows: Iterable[Row], as_json: bool) -> Iterator[str]:
    for index, row in enumerate(rows):
        if as_json:
            yield json.dumps({key: _replace_non_finite(value) for key, value in row.items()})
            continue
        if index == 0:
            yield "\t".join(row)
        yield "\t".join(map(format_cell, row.values()))


def print_rows(rows: Iterable[Row], as_json: bool) -> None:
    """Print `rows` as they arrive: as JSON Lines if `as_json`, or else under the first row's keys.

    Rows are queued while the pipe is full. Blocking could deadlock: the next stage may be a loop
    around `forget`, which waits for this command to close the memory that the rows come from.
    """
    queued_bytes, encoding = bytearray(), _get_stdout().encoding
    try:
        for line in _format_lines(rows, as_json):
            queued_bytes += f"{line}\n".encode(encoding, "backslashreplace")
            while queued_bytes and (len(queued_bytes) > MAX_QUEUED_BYTES or _is_stdout_ready()):
                chunk = bytes(queued_bytes[: select.PIPE_BUF])
                del queued_bytes[: select.PIPE_BUF]
                print_bytes(chunk)
    except KeyboardInterrupt:
        queued_bytes.clear()
        raise
    finally:
        if queued_bytes:
            print_bytes(bytes(queued_bytes))


def print_bytes(data: bytes) -> None:
    """Write `data` to standard output, and flush it."""
    with attach_filename_to_errors(STDOUT_NAME):
        _get_stdout().buffer.write(data)
        _get_stdout().flush()


def _get_stdout() -> TextIO:
    if sys.stdout is None:
        raise InputError(f"{STDOUT_NAME}: is closed")
    return sys.stdout


def _is_stdout_ready() -> bool:
    """Return whether `PIPE_BUF` bytes can be written without blocking."""
    return _get_stdout().seekable() or bool(select.select([], [_get_stdout()], [], 0)[1])
