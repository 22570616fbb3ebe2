"""Checks that stop an output from replacing inputs, users' files, or data without --overwrite.

Each `check_` function raises `InputError` if its check fails.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_directory, is_file, path_exists
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.publishing import list_orphaned_nodes
from cliste_cli.formats.storage.store import Store, open_store

# Operating systems create these in a drive's root directory.
SYSTEM_DIRECTORIES = {"lost+found", "System Volume Information", "$RECYCLE.BIN"}


def check_no_input_overlap(target_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Check that none of `target_paths` is, contains or lies inside one of `input_paths`.

    Inodes are compared, since one file's paths may differ by case, link or mount.
    """

    @cache
    def get_file_id(path: Path) -> object:
        try:
            stat_result = path.stat()
        except OSError:
            return path
        return (stat_result.st_dev, stat_result.st_ino) if stat_result.st_ino else path

    resolved_inputs = {path.resolve() for path in input_paths}
    input_ids = set(map(get_file_id, resolved_inputs))
    input_ancestors = {parent for path in resolved_inputs for parent in path.parents}
    ancestor_ids = set(map(get_file_id, input_ancestors))
    for target in target_paths:
        path = target.resolve()
        contains_input = get_file_id(path) in ancestor_ids
        if contains_input or not input_ids.isdisjoint(map(get_file_id, (path, *path.parents))):
            raise InputError(f"{target}: writing here would change an input; choose another -o")


def _list_visible_names(directory: Path) -> set[str]:
    """Return the names in `directory`, except hidden and system files, which outputs ignore."""
    return {name for name in os.listdir(directory) if name[0] != "."} - SYSTEM_DIRECTORIES


def is_missing_or_empty(path: Path) -> bool:
    """Return whether `path` does not exist, or is a directory of only hidden and system files."""
    return not path_exists(path) or (is_directory(path) and not _list_visible_names(path))


def check_writable(directory: Path) -> None:
    """Check that `directory`, if it exists, allows this user to create files."""
    if path_exists(directory) and not os.access(directory, os.W_OK | os.X_OK):
        raise InputError(f"{directory}: cannot be written to; allow that, or write elsewhere")


def open_existing_store(path: Path) -> Store[Header] | None:
    """Return the store at the output path `path`, or None if that is missing or empty.

    Raises `InputError` if anything else is there.
    """
    if is_missing_or_empty(path):
        return None
    try:
        return open_store(path)
    except InputError as error:
        raise InputError(f"{error}; it will not be replaced, so choose another -o") from error


def check_replaceable(store: Store[Header]) -> None:
    """Check that `store` was never appended to, and has no visible files besides its own."""
    if store.attrs.get("appended"):
        raise InputError(
            f"{store.path}: was appended to, so is never replaced; use --append or another -o"
        )
    store_names = {
        METADATA_FILENAME,
        *store.member_names,
        *(path.name for path in list_orphaned_nodes(store.path)),
    }
    if foreign_names := _list_visible_names(store.path) - store_names:
        raise InputError(
            f"{store.path / min(foreign_names)}: is not part of the store; "
            "move it or choose another -o"
        )


def check_file_targets(target_paths: Sequence[Path], overwrite: bool) -> None:
    """Check that files can be written at `target_paths`.

    An existing target must be a regular file, and needs `overwrite`.
    """
    for target in target_paths:
        if path_exists(target) and not is_file(target):
            file_type = "a directory" if is_directory(target) else "not a regular file"
            raise InputError(f"{target}: is {file_type}; choose another -o")
        if path_exists(target) and not overwrite:
            raise InputError(f"{target}: exists; --overwrite replaces it")
    for directory in {target.parent for target in target_paths}:
        ancestor = next(filter(path_exists, (directory, *directory.absolute().parents)))
        if not is_directory(ancestor):
            raise InputError(
                f"{ancestor}: is a file, where a directory is needed; choose another -o"
            )
        check_writable(ancestor)
