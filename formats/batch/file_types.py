"""File type checks that raise an `OSError` when the answer is unknown.

`Path.exists`, `is_file` and `is_dir` return False on any error, so they cannot distinguish a
missing file from a denied permission or a failing drive.
"""

import errno
import stat
from pathlib import Path

_MISSING_ERRORS = errno.ENOENT, errno.ENOTDIR, errno.ELOOP


def path_exists(path: Path) -> bool:
    """Return whether `path` resolves to a file of any type."""
    return _get_mode(path) != 0


def is_file(path: Path) -> bool:
    """Return whether `path` resolves to a regular file."""
    return stat.S_ISREG(_get_mode(path))


def is_directory(path: Path) -> bool:
    """Return whether `path` resolves to a directory."""
    return stat.S_ISDIR(_get_mode(path))


def _get_mode(path: Path) -> int:
    """Return the `st_mode` of `path`, or 0 if it does not exist."""
    try:
        return path.stat().st_mode
    except OSError as error:
        if error.errno not in _MISSING_ERRORS:
            raise
        return 0
