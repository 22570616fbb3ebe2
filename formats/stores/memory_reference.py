"""The reference from a hits or copies store to the memory that was searched.

It is a relative path in the root attribute `memory`, so the two stores can be moved together.
"""

import os
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import path_exists
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.stores.memory.reader import MemoryReader


def compute_relative_memory_path(memory_path: Path, store_path: Path) -> str:
    """Return `memory_path` relative to the parent directory of `store_path`."""
    return os.path.relpath(memory_path.resolve(), store_path.resolve().parent)


def resolve_memory_path(store: Group) -> Path:
    """Return the absolute path of the memory that `store` refers to."""
    return store.path.resolve().parent / str(store.attrs["memory"])


def open_referenced_memory(store: Group, override_path: Path | None) -> MemoryReader:
    """Open and return the memory at `override_path`, or else the one that `store` refers to."""
    if not path_exists(path := override_path or resolve_memory_path(store)):
        raise InputError(
            f"{path}: the memory that was searched does not exist at this path; "
            "give its current path with --memory"
        )
    return MemoryReader(path)
