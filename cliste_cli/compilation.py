"""numba decorators with a fault-tolerant disk cache, for loops that NumPy cannot vectorise.

Compilation takes about 10 ms a line, and 100 ms for each array type that a kernel allocates. So a
kernel contains only the hot loop, and fills arrays that its caller allocates.

The cache uses numba's private API, so pyproject.toml bounds numba's version.
"""

# mypy: allow-untyped-calls

import logging
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, event, serialize
from numba.core.runtime.nrt import rtsys
from numba.extending import register_jitable

log = logging.getLogger(__name__)


class _CompilationNotice(event.Listener):
    """Logs once, on a terminal, that the first run is compiling."""

    is_logged = False

    def on_start(self, _: event.Event) -> None:
        if not self.is_logged and sys.stderr.isatty():
            log.info("compiling for a few seconds; later runs skip this")
        self.is_logged = True

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


class _ChecksummedCacheImpl(caching.CompileResultCacheImpl):
    """Stores machine code with a CRC-32, so that corrupt code is never run."""

    def reduce(self, result: Any) -> tuple[int, bytes]:
        code = serialize.dumps(super().reduce(result))
        return zlib.crc32(code), code

    def rebuild(self, context: Any, cache_entry: tuple[int, bytes]) -> Any:
        checksum, code = cache_entry
        if zlib.crc32(code) != checksum:
            raise ValueError(f"expected CRC-32 {checksum}, got {zlib.crc32(code)}")
        return super().rebuild(context, pickle.loads(code))


class _FaultTolerantCache(caching.FunctionCache):
    """Treats a full disk or a corrupt entry as a cache miss, where numba's cache raises."""

    _impl_class = _ChecksummedCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code or None, without numba's 0.3 s import of its compiler."""
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:
            return self._remove_index()

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except Exception:
            self._remove_index()

    def _remove_index(self) -> None:
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def jit[F: Callable[..., Any]](function: F, fastmath: bool = False) -> F:
    """Return `function` compiled and cached. It releases the GIL, so threads run in parallel."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    kernel: Any = numba.njit(function, fastmath=fastmath, **options)
    with suppress(RuntimeError):  # no writable cache directory, as in a read-only container
        kernel._cache = _FaultTolerantCache(function)
    return cast(F, kernel)


def jit_fastmath[F: Callable[..., Any]](function: F) -> F:
    """Return `function` compiled with `fastmath`; the last bits then depend on the processor."""
    return jit(function, fastmath=True)


def jit_helper[F: Callable[..., Any]](function: F) -> F:
    """Return `function`, registered to be compiled into the kernels that call it."""
    return register_jitable(function)
