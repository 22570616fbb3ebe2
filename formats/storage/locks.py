"""File locks on outputs.

A writer holds the write lock, which is a file in the output's work directory. Readers hold a
shared `flock` on the store's own directory, which a writer takes exclusively to wait for them.
"""

import fcntl
import gc
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_directory, path_exists
from cliste_cli.formats.storage.files import UNSUPPORTED_ERRNOS, list_directory
from cliste_cli.formats.storage.permissions import copy_permissions

LOCK_FILENAME = "cliste.lock"
FALLBACK_LOCK_FILENAME = "cliste.busy"  # created exclusively, on mounts without `flock`
RELEASE_TIMEOUT_SECONDS = 1.0  # for NFS and FUSE to drop a deleted file after it is closed
log = logging.getLogger(__name__)
# This process's shared locks: descriptor → thread ID, and the store's device and inode.
_reader_keys: dict[int, tuple[int, int, int]] = {}
_lock_descriptors: set[int] = set()


@contextmanager
def _open_descriptor(path: Path, flags: int) -> Iterator[int]:
    """Yield a descriptor of `path` whose `flock` is not inherited by a forked child."""
    descriptor = os.open(path, flags, 0o666)
    _lock_descriptors.add(descriptor)
    try:
        yield descriptor
    finally:
        _lock_descriptors.discard(descriptor)
        os.close(descriptor)


def _drop_inherited_locks() -> None:
    """Point a forked child's lock descriptors at /dev/null, so that only the parent holds them."""
    with Path(os.devnull).open("rb") as null_device:
        for descriptor in _lock_descriptors:
            os.dup2(null_device.fileno(), descriptor, inheritable=False)
    _reader_keys.clear()


os.register_at_fork(after_in_child=_drop_inherited_locks)


@contextmanager
def acquire_write_lock(work_directory: Path, output_path: Path) -> Iterator[None]:
    """Create `work_directory`, wait for its write lock, and hold that for the block.

    The directory is no more accessible than an existing `output_path`. It is removed on exit if
    it is empty.
    """
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, work_directory)
        while not _try_write_lock(work_directory, output_path, stack):
            pass
        yield


def _try_write_lock(work_directory: Path, output_path: Path, stack: ExitStack) -> bool:
    """Take the write lock, and push its release onto `stack`.

    Returns False if the previous holder removed the lock file on exit; the caller must retry.
    """
    lock_path = work_directory / LOCK_FILENAME
    fallback_path = work_directory / FALLBACK_LOCK_FILENAME
    work_directory.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        work_directory.mkdir(0o700 if path_exists(output_path) else 0o777)
    with ExitStack() as attempt:
        try:
            names = list_directory(work_directory)
            if names and names.isdisjoint((LOCK_FILENAME, FALLBACK_LOCK_FILENAME)):
                raise InputError(
                    f"{work_directory}: is needed as the work directory, but holds files that "
                    "cliste did not create; move it or change -o"
                )
            descriptor = attempt.enter_context(
                _open_descriptor(lock_path, os.O_WRONLY | os.O_CREAT)
            )
        except FileNotFoundError:
            if work_directory.is_symlink():
                raise
            return False
        has_flock = _wait_for_flock(descriptor, work_directory)
        try:
            if not os.path.samestat(os.fstat(descriptor), lock_path.stat()):
                return False
            if not has_flock:
                fallback_path.touch(exist_ok=False)
        except FileExistsError:
            raise InputError(
                f"{output_path}: another command is writing it, and this mount has no locks to "
                f"wait on; if none is running, delete {fallback_path}"
            ) from None
        except OSError:  # the lock file was removed, or its NFS handle is stale
            if has_flock or not path_exists(work_directory):
                return False
            raise
        stack.push(attempt.pop_all())
    stack.callback(_remove_lock_files, work_directory)
    if is_directory(output_path):
        copy_permissions(work_directory, output_path)
    if path_exists(output_path):
        with suppress(OSError):
            inherited_mode = work_directory.stat().st_mode if is_directory(output_path) else 0
            work_directory.chmod(0o700 | inherited_mode)
    return True


def _wait_for_flock(descriptor: int, work_directory: Path) -> bool:
    """Lock `descriptor` exclusively. Returns False if the mount does not support `flock`."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        log.info("waiting for another command that is writing in %s", work_directory)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS:
            raise
        return False
    return True


def _remove_lock_files(work_directory: Path) -> None:
    """Remove the lock files. The main one stays beside saved work, to mark that as cliste's."""
    with suppress(FileNotFoundError):
        if list_directory(work_directory) <= {LOCK_FILENAME, FALLBACK_LOCK_FILENAME}:
            (work_directory / LOCK_FILENAME).unlink()
    (work_directory / FALLBACK_LOCK_FILENAME).unlink(missing_ok=True)


def _remove_if_empty(directory: Path) -> None:
    """Remove `directory` if it is empty, after waiting for NFS or FUSE to drop deleted files."""
    deadline = time.monotonic() + RELEASE_TIMEOUT_SECONDS
    with suppress(OSError):  # it is not empty, or the next writer has removed it
        while (
            os.listdir(directory) and not list_directory(directory) and time.monotonic() < deadline
        ):
            time.sleep(0.01)
        directory.rmdir()


@contextmanager
def acquire_flock(path: Path, operation: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Yield a descriptor of `path`, locked with the `flock` flags `operation`.

    On a mount without `flock` it is not locked. A reader may then fail, but never gets wrong data.
    """
    with _open_descriptor(path, os.O_RDONLY) as descriptor:
        try:
            fcntl.flock(descriptor, operation)
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                raise
        yield descriptor


@contextmanager
def acquire_shared_lock(store_path: Path) -> Iterator[None]:
    """Hold a reader's lock on `store_path`, so that writers remove none of its files."""
    if not is_directory(store_path):  # `open_store` reports the error
        yield
        return
    with acquire_flock(store_path, fcntl.LOCK_SH) as descriptor:
        _reader_keys[descriptor] = _make_reader_key(os.fstat(descriptor))
        try:
            yield
        finally:
            _reader_keys.pop(descriptor, None)


def has_readers(store_path: Path) -> bool:
    """Return whether a reader has locked `store_path`.

    If not, orphaned nodes are safe to remove, since any later reader opens the current root. On a
    mount without `flock`, only this thread's readers are detected.
    """
    if _is_locked_by_thread(store_path):
        return True
    try:
        with acquire_flock(store_path, fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


def check_not_locked_by_thread(store_path: Path) -> None:
    """Raise `InputError` if this thread is reading `store_path`, since waiting would deadlock."""
    if _is_locked_by_thread(store_path):
        raise InputError(f"{store_path}: this program still has it open; close it first")


def _is_locked_by_thread(store_path: Path) -> bool:
    """Return whether this thread holds a shared lock, after collecting unreachable readers."""
    reader_key = _make_reader_key(store_path.stat())
    if reader_key in list(_reader_keys.values()):
        gc.collect()
    return reader_key in list(_reader_keys.values())


def _make_reader_key(store_stat: os.stat_result) -> tuple[int, int, int]:
    return threading.get_ident(), store_stat.st_dev, store_stat.st_ino


@contextmanager
def acquire_exclusive_lock(store_path: Path) -> Iterator[None]:
    """Wait for the readers of `store_path` to finish, and block new ones until exit."""
    if has_readers(store_path):
        check_not_locked_by_thread(store_path)
        log.warning("waiting for the programs that are reading %s to finish", store_path)
    with acquire_flock(store_path):
        yield
