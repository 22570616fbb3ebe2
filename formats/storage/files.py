"""Moving, flushing and removing files, also on mounts that lack some system calls."""

import errno
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cliste_cli.formats.batch.file_types import is_directory, path_exists
from cliste_cli.formats.storage.permissions import PUBLIC_ACCESS, AccessPolicy, copy_permissions

# The errors by which file systems report that they do not implement a system call.
UNSUPPORTED_ERRNOS = {errno.EBADF, errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP}


def remove_path(path: Path) -> None:
    """Remove the file, symlink or directory tree at `path`, if it exists."""
    if is_directory(path) and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_children_except(directory: Path, kept_names: Iterable[str]) -> None:
    """Remove everything in `directory` whose name is not in `kept_names`."""
    for name in list_directory(directory).difference(kept_names):
        remove_path(directory / name)


def list_directory(directory: Path) -> set[str]:
    """Return the names in `directory`, except those that NFS and FUSE give deleted open files."""
    return {name for name in os.listdir(directory) if not name.startswith((".nfs", ".fuse_hidden"))}


def fsync_path(path: Path) -> None:
    """Flush `path` to the disk, if the mount supports that. Errors on a directory are ignored."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRNOS and not is_directory(path):
            raise


def fsync_tree(path: Path) -> None:
    """Flush `path` recursively, so that a later rename cannot reach the disk before its data."""
    for descendant in [*path.rglob("*"), path]:
        fsync_path(descendant)


def update_mtime(path: Path) -> None:
    """Set the times of `path` to now, if the mount allows it, so that make sees it as current."""
    with suppress(OSError):
        os.utime(path)


def move_path(source: Path, target: Path, access_policy: AccessPolicy = PUBLIC_ACCESS) -> None:
    """Move the file or tree `source` to `target`, merging it into directories that exist.

    A file inherits the permissions of the file that it replaces, restricted by `access_policy`.
    Each file's move is atomic, except across mounts. A merged source directory remains, empty.
    """
    if is_directory(source) and is_directory(target):
        for name in sorted(os.listdir(source)):
            move_path(source / name, target / name, access_policy)
        return
    if path_exists(target):
        fsync_path(source)
        copy_permissions(source, target)
    access_policy.restrict_mode(source)
    shutil.move(source, target, copy_function=shutil.copyfile)
    access_policy.restrict_mode(target)  # a copy across mounts does not keep its mode


def copy_tree(source: Path, target: Path) -> None:
    """Copy the contents of the directory `source` into `target`, without permissions or times.

    `shutil.copytree` would copy those too, and would hide the cause of an error.
    """
    target.mkdir(parents=True, exist_ok=True)
    for child in source.iterdir():
        (copy_tree if is_directory(child) else shutil.copyfile)(child, target / child.name)


def is_mount_point(directory: Path) -> bool:
    """Return whether a rename between `directory` and its parent would cross mounts.

    A container's volume may have its parent's device number. So this renames a nonexistent file:
    the kernel compares the mounts before it looks the file up.
    """
    nonexistent_name = f".{os.urandom(8).hex()}"
    try:
        (directory / nonexistent_name).rename(directory.parent / nonexistent_name)
    except OSError as error:
        return error.errno == errno.EXDEV or directory.is_mount()
    return False
