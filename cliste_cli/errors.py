"""The exceptions for errors that the user can correct."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike, fspath

STDOUT_NAME = "standard output"


class InputError(Exception):
    """An invalid argument or input. The message names the file, the cause and the remedy."""


class DamageError(InputError):
    """A store is corrupt: its bytes differ from those that were written."""


@contextmanager
def attach_filename_to_errors(filename: PathLike[str] | str) -> Iterator[None]:
    """Add `filename` to an `OSError` that has none, such as one from `read` or `write`."""
    try:
        yield
    except OSError as error:
        if error.filename or isinstance(error, BrokenPipeError):
            raise
        cause = error.strerror or str(error)
        raise OSError(error.errno or errno.EIO, cause, fspath(filename)) from error
