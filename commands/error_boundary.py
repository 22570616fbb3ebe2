"""The wrapper of every command: shared flags, process settings, and errors as exit statuses."""

import atexit
import ctypes
import functools
import gc
import inspect
import logging
import math
import os
import resource
import shlex
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FrameType
from typing import Any

import typer

from cliste_cli.commands import options
from cliste_cli.errors import STDOUT_NAME, InputError
from cliste_cli.formats.batch.rows import escape_control_characters
lazy from cliste_cli.formats.storage.provenance import record_command_line
lazy from cliste_cli.parallel import get_thread_count

log = logging.getLogger("cliste_cli")
# Parameter numbers of mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
THREAD_COUNT_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
SHARED_PARAMETERS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, annotation, default in [
        ("device", options.Device, "auto"),
        ("threads", options.Threads, None),
        ("quiet", options.Quiet, False),
        ("debug", options.Debug, False),
    ]
]


class SigtermInterrupt(KeyboardInterrupt):
    """Raised on SIGTERM, so that it stops a command as Ctrl-C does."""


class _SingleLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Return the message of `record`, with newlines and other control characters escaped."""
        return escape_control_characters(super().format(record))


def _handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
    raise SigtermInterrupt


def _set_malloc_thresholds() -> None:
    """Make glibc keep freed memory. Otherwise each new tile or frame causes slow page faults."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 1 << 25)
        mallopt(M_TRIM_THRESHOLD, 1 << 29)


def _set_gc_threshold() -> None:
    """Run the cycle collector rarely. It is slow on the many objects of torch and numba."""
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Freeze all objects, unless triton is loaded: it reports its uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _configure_process(command_name: str, thread_count: int | None, is_quiet: bool) -> None:
    """Set up logging, signals, resource limits, memory management and thread counts."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter(f"cliste {command_name}: %(message)s"))
    log.handlers = [handler]
    log.setLevel(logging.WARNING if is_quiet else logging.INFO)
    signal.signal(signal.SIGTERM, _handle_sigterm)
    with suppress(ValueError, OSError):  # merge keeps every input store open
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    _set_malloc_thresholds()
    _set_gc_threshold()
    # The libraries read these when they are imported, which is later, inside the command.
    os.environ.update(
        dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count or get_thread_count()))
    )
    # NumPy's matrix products are small, so more threads would only busy-wait.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # By default torch's idle threads busy-wait for long, which wastes cores that are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def _reject_non_finite_numbers(arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` for NaN or infinity in `arguments`. typer's range checks accept NaN."""
    for name, value in arguments.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"--{name.replace('_', '-')} {value}: must be a finite number")


def _describe_error(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        paths = " -> ".join(os.fsdecode(path) for path in (error.filename, error.filename2) if path)
        return ": ".join(filter(None, [paths, error.strerror or str(error)]))
    if isinstance(error, MemoryError):
        return "out of memory; try a lower --threads"
    return f"unexpected {type(error).__name__}: {error}; --debug shows the traceback"


def _discard_stdout() -> None:
    """Redirect standard output to the null device, so that Python's flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def wrap_in_error_boundary(command_name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with the shared flags added, and its exceptions turned into exit statuses.

    An error logs one line, prefixed with `command_name`, and exits with 2. A signal or a closed
    pipe exits with 128 plus the signal's number.
    """
    command_parameters = inspect.signature(command).parameters

    @functools.wraps(command)
    def run_command(*, threads: int | None, quiet: bool, debug: bool, **arguments: Any) -> None:
        _configure_process(command_name, threads, quiet)
        try:
            _reject_non_finite_numbers(arguments)
            with record_command_line(shlex.join(["cliste", *sys.argv[1:]])):
                command(**{name: arguments[name] for name in command_parameters})
        except typer.Exit:
            raise
        except BrokenPipeError:
            _discard_stdout()
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except KeyboardInterrupt as interrupt:
            log.error("stopped; run the same command to finish")
            is_sigterm = isinstance(interrupt, SigtermInterrupt)
            raise typer.Exit(128 + (signal.SIGTERM if is_sigterm else signal.SIGINT)) from None
        except Exception as error:
            log.error("%s", _describe_error(error))
            if isinstance(error, OSError) and error.filename == STDOUT_NAME:
                _discard_stdout()
            if debug:
                sys.excepthook(type(error), error, error.__traceback__)
            raise typer.Exit(2) from None

    shared_flags = [flag for flag in SHARED_PARAMETERS if flag.name not in command_parameters]
    parameters = [*command_parameters.values(), *shared_flags]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
