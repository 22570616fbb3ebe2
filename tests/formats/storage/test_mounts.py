"""Writing to mounts with fewer features than a local disk, simulated by patching system calls."""

import errno
import fcntl
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cliste_cli.errors import InputError
from cliste_cli.formats.storage import locks
from cliste_cli.formats.storage.locks import (
    FALLBACK_LOCK_FILENAME,
    LOCK_FILENAME,
    acquire_write_lock,
)
from cliste_cli.jobs.info import verify_store


def make_os_error(code):
    """Return the `OSError` for the errno `code`."""
    return OSError(code, os.strerror(code))


def raise_no_space(*_):
    """Fail as a system call does on a full disk."""
    raise make_os_error(errno.ENOSPC)


def run_each_commit_type(run_cliste, store_path):
    """Create, overwrite, append to and forget from `store_path`, and verify the result."""
    run_cliste("train", "abc", "--steps", 0, "--width", 8, "-o", store_path)
    run_cliste("bind", "abc.zarr", "--overwrite", "-o", store_path)
    run_cliste("bind", "e.zarr", "--append", "-o", store_path)
    run_cliste("forget", "a.png", "--memory", store_path)
    assert not verify_store(store_path)
    assert not list(Path().rglob("*.partial"))


def test_output_that_is_a_mount_point_is_staged_inside_itself(
    run_cliste, small_memory_path, monkeypatch
):
    mounts = [Path(name).resolve() for name in ("volume", "drive")]
    for mount in mounts:
        (mount / "lost+found").mkdir(parents=True)

    def restrict_to_one_mount(rename):
        def rename_within_mount(*paths):
            paths = [Path(path).absolute() for path in paths]
            if any(len({mount in path.parents for path in paths}) > 1 for mount in mounts):
                raise make_os_error(errno.EXDEV)
            if set(paths) & set(mounts):
                raise make_os_error(errno.EBUSY)
            rename(*paths)

        return rename_within_mount

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, restrict_to_one_mount(getattr(os, name)))
    run_each_commit_type(run_cliste, "volume")
    run_cliste("readback", "volume", "-o", "drive")
    assert sorted(os.listdir("drive")) == ["b.png", "c.png", "e.png", "lost+found"]


def test_output_with_read_only_parent_is_staged_inside_itself(
    run_cliste, small_memory_path, monkeypatch
):
    Path("home/user").mkdir(parents=True)
    mkdir, read_only_directory = os.mkdir, Path("home").resolve()

    def make_directory_if_allowed(path, *arguments):
        if Path(path).absolute().parent == read_only_directory and not Path(path).exists():
            raise make_os_error(errno.EACCES)
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", make_directory_if_allowed)
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != read_only_directory)
    run_cliste("readback", small_memory_path, "-o", "home/user")
    assert sorted(os.listdir("home/user")) == ["a.png", "b.png", "c.png"]


@pytest.fixture
def unsupported_flock(monkeypatch):
    """Make `flock` fail as it does on a mount without locks."""

    def raise_unsupported(*_):
        raise make_os_error(errno.ENOSYS)

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)


def test_commits_succeed_without_locks_modes_times_or_directory_fsync(
    run_cliste, small_memory_path, list_initials, unsupported_flock, monkeypatch
):
    def fsync_files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise make_os_error(errno.EINVAL)

    def raise_not_permitted(*_, **__):
        raise make_os_error(errno.EPERM)

    monkeypatch.setattr(os, "fsync", fsync_files_only)
    for name in ("chmod", "chown", "utime"):
        monkeypatch.setattr(os, name, raise_not_permitted)
    run_each_commit_type(run_cliste, "out.zarr")
    assert list_initials("out.zarr") == "bce"


def test_second_writer_is_rejected_without_flock(tmp_path, unsupported_flock):
    work_directory = tmp_path / "out.partial"
    with acquire_write_lock(work_directory, tmp_path / "out"):
        with (
            pytest.raises(InputError, match=FALLBACK_LOCK_FILENAME),
            acquire_write_lock(work_directory, tmp_path / "out"),
        ):
            pass
        assert (work_directory / FALLBACK_LOCK_FILENAME).exists()
    assert not work_directory.exists()


def test_write_lock_is_exclusive_where_nfs_renames_deleted_open_files(tmp_path, monkeypatch):
    work_directory, unlink, lock_holders = tmp_path / "out.partial", os.unlink, []

    def unlink_like_nfs(path, **options):
        if Path(path).name == LOCK_FILENAME:
            return Path(path).rename(work_directory / f".nfs{os.urandom(4).hex()}")
        return unlink(path, **options)

    def count_lock_holders(_):
        with acquire_write_lock(work_directory, tmp_path / "out"):
            lock_holders.append(None)
            os.sched_yield()
            holder_count = len(lock_holders)
            lock_holders.pop()
        return holder_count

    monkeypatch.setattr(os, "unlink", unlink_like_nfs)
    monkeypatch.setattr(locks, "RELEASE_TIMEOUT_SECONDS", 0)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(count_lock_holders, range(100))) == {1}


def test_full_disk_error_names_the_output_and_not_a_staged_file(
    run_cliste, small_memory_path, monkeypatch
):
    monkeypatch.setattr(Path, "write_bytes", raise_no_space)
    stderr = run_cliste("readback", small_memory_path, "-o", "out", status=2).err
    assert stderr == "cliste readback: out: No space left on device\n"


def test_failed_fsync_aborts_the_commit(run_cliste, small_memory_path, list_initials, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_no_space)
    stderr = run_cliste("bind", "e.zarr", "--append", "-o", small_memory_path, status=2).err
    assert "m.zarr: No space left" in stderr
    assert list_initials(small_memory_path) == "abc"
