"""Replacing a store's content with a staged store, and removing the nodes that this orphans.

The store's directory is kept, with its permissions and any files that its user keeps in it.

Content-addressed members can be moved in beside the old ones, so one rename of the root metadata
commits them. Members with fixed names need a root swap: the old root metadata is moved out first,
and the new one is moved in last. If the process is killed in between, a journal file lets the
next process that opens the store finish the swap.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cliste_cli.errors import DamageError
from cliste_cli.formats.batch.file_types import is_directory, is_file, path_exists
from cliste_cli.formats.batch.signals import defer_stop_signals
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.files import (
    fsync_path,
    fsync_tree,
    move_path,
    remove_path,
    update_mtime,
)
from cliste_cli.formats.storage.group import open_group
from cliste_cli.formats.storage.locks import acquire_exclusive_lock, acquire_flock, has_readers

# These two exist in the work directory during a root swap.
SWAP_JOURNAL_FILENAME = "incoming"  # holds the relative path of the staging directory
OLD_ROOT_DIRECTORY = "outgoing"  # holds the old root metadata
CONTENT_ADDRESS_PATTERN = re.compile(r"[a-z]+-[0-9a-f]{16}")
ZARR_FILE_PATTERN = re.compile(r"\.?zarr\.json|c(\.\d+)+")
log = logging.getLogger(__name__)


def read_root_metadata(store_path: Path) -> bytes | None:
    """Return the bytes of the zarr.json in `store_path`, or None if there is none."""
    metadata_path = store_path / METADATA_FILENAME
    return metadata_path.read_bytes() if is_file(metadata_path) else None


def install_store(staging_directory: Path, work_directory: Path, store_path: Path) -> None:
    """Move the complete store in `staging_directory` to `store_path`, and remove orphaned nodes.

    Members that the staged root lists but `staging_directory` lacks must be in the store already.
    The caller must hold the write lock of `work_directory`.
    """
    fsync_tree(staging_directory)
    needs_root_swap = (
        read_root_metadata(store_path) is None
        or _list_fixed_name_members(staging_directory)
        or _list_fixed_name_members(store_path)
    )
    with ExitStack() as exclusive_lock:
        if should_swap_roots := path_exists(store_path) and needs_root_swap:
            exclusive_lock.enter_context(acquire_exclusive_lock(store_path))
        with defer_stop_signals():
            if should_swap_roots:
                _swap_roots(staging_directory, work_directory, store_path)
            elif path_exists(store_path):
                _move_staged_nodes(staging_directory, store_path)
            else:
                staging_directory.rename(store_path)
                fsync_path(store_path.parent)
            exclusive_lock.close()
            remove_orphaned_nodes(store_path)
            update_mtime(store_path)


def _swap_roots(staging_directory: Path, work_directory: Path, store_path: Path) -> None:
    journal_path = work_directory / SWAP_JOURNAL_FILENAME
    old_root_directory = work_directory / OLD_ROOT_DIRECTORY
    with acquire_flock(work_directory):
        journal_path.write_text(str(staging_directory.relative_to(work_directory)))
        fsync_path(journal_path)
        if read_root_metadata(store_path) is not None:
            old_root_directory.mkdir()
            move_path(store_path / METADATA_FILENAME, old_root_directory / METADATA_FILENAME)
    finish_root_swap(work_directory, store_path)


def finish_root_swap(work_directory: Path, store_path: Path) -> None:
    """Complete the swap journalled in `work_directory`, if `store_path` has no root metadata.

    The journal is removed in either case.
    """
    journal_path = work_directory / SWAP_JOURNAL_FILENAME
    old_root_directory = work_directory / OLD_ROOT_DIRECTORY
    with acquire_flock(work_directory):  # readers call this too, without the write lock
        if (
            path_exists(journal_path)
            and is_directory(store_path)
            and read_root_metadata(store_path) is None
        ):
            staging_directory = work_directory / journal_path.read_text()
            if path_exists(staging_directory / METADATA_FILENAME):
                for name in _list_fixed_name_members(old_root_directory):
                    remove_node(store_path / name)
                remove_path(old_root_directory)
                _move_staged_nodes(staging_directory, store_path)
        remove_path(old_root_directory)
        remove_path(journal_path)


def _list_fixed_name_members(store_path: Path) -> list[str]:
    """Return the members that are not content-addressed, or [] if the root is unreadable."""
    with suppress(DamageError, FileNotFoundError):
        return [
            name
            for name in open_group(store_path).member_names
            if not CONTENT_ADDRESS_PATTERN.fullmatch(name)
        ]
    return []


def _move_staged_nodes(staging_directory: Path, store_path: Path) -> None:
    """Move the members into the store, and then the root metadata, which commits them."""
    for name in sorted(set(os.listdir(staging_directory)) - {METADATA_FILENAME}):
        move_path(staging_directory / name, store_path / name)
    fsync_path(store_path)
    move_path(staging_directory / METADATA_FILENAME, store_path / METADATA_FILENAME)
    fsync_path(store_path)


def list_orphaned_nodes(store_path: Path) -> list[Path]:
    """Return the content-addressed nodes in `store_path` that its root metadata does not list.

    They belong to an earlier root or to an interrupted commit.
    """
    node_names = set(filter(CONTENT_ADDRESS_PATTERN.fullmatch, os.listdir(store_path)))
    unlisted_names = node_names - set(open_group(store_path).member_names)
    node_paths = (store_path / name for name in sorted(unlisted_names))
    return [path for path in node_paths if has_zarr_files(path) or _is_empty_tree(path)]


def _is_empty_tree(node_path: Path) -> bool:
    """Return whether `node_path` holds only directories, as after an interrupted removal."""
    return (
        is_directory(node_path)
        and not node_path.is_symlink()
        and not any(filenames for _, _, filenames in os.walk(node_path))
    )


def remove_orphaned_nodes(store_path: Path) -> None:
    """Remove the nodes in `store_path` that its root metadata no longer lists.

    The caller must hold the write lock. Does nothing while a reader holds the shared lock.
    """
    if (orphaned_paths := list_orphaned_nodes(store_path)) and not has_readers(store_path):
        for node_path in orphaned_paths:
            remove_node(node_path)


def has_zarr_files(node_path: Path) -> bool:
    """Return whether `node_path` holds any file that cliste wrote as part of a store's member."""
    return any(_iter_zarr_files(node_path))


def report_orphaned_nodes(store_path: Path) -> None:
    """Log a warning if `store_path` has orphaned nodes, which may hold forgotten pictures."""
    with suppress(FileNotFoundError):  # a writer is removing them concurrently
        if orphaned_paths := list_orphaned_nodes(store_path):
            first_path, *other_paths = orphaned_paths
            log.warning(
                "%s: still holds %s, which may have pictures that were forgotten or replaced; "
                "repeat the last command that wrote the store to delete that data",
                store_path,
                first_path.name + (f" and {len(other_paths)} more" if other_paths else ""),
            )


def _iter_zarr_files(node_path: Path) -> Iterator[Path]:
    """Yield the files that cliste wrote in `node_path`, each node's metadata after its content."""
    if not is_directory(node_path):
        return
    names = sorted(os.listdir(node_path), key=lambda name: name == METADATA_FILENAME)
    try:
        group = open_group(node_path)
    except DamageError, FileNotFoundError:  # an array, or a group without valid metadata
        child_names = [
            name for name in names if name[0] != "." and not (node_path / name).is_symlink()
        ]
    else:
        if "call" in group.attrs:  # a separate store, which the user put here
            return
        child_names = group.member_names
    for name in child_names:
        yield from _iter_zarr_files(node_path / name)
    for name in names:
        if ZARR_FILE_PATTERN.fullmatch(name) and is_file(node_path / name):
            yield node_path / name


def remove_node(node_path: Path) -> None:
    """Remove the files that cliste wrote in `node_path`, and the directories that become empty."""
    for file_path in list(_iter_zarr_files(node_path)):
        file_path.unlink()
    for directory, _, _ in os.walk(node_path, topdown=False):
        if not any(part[0] == "." for part in Path(directory).relative_to(node_path).parts):
            with suppress(OSError):
                Path(directory).rmdir()
