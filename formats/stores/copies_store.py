"""The copies store: a table with a row for each pair of related pictures.

A shard's store holds every pair that it found, ungrouped. See man/stores/copies.txt.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cliste_cli.copies.pairs import CopyEdge, CopyPair
from cliste_cli.errors import DamageError
from cliste_cli.formats.storage.arrays import to_string_array, write_array
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.header import Header

# Each column name is both an array's name on disk and a field of `CopyPair`.
NUMERIC_COLUMNS = {"group": np.int32, "changed": np.float64}
STRING_COLUMNS = "first", "second", "relation"
BOX_COLUMNS = "first_box", "second_box"
PATH_COLUMNS = "first_path", "second_path"  # JSON-encoded: a path may be null or invalid UTF-8


@dataclass(frozen=True, kw_only=True)
class CopiesHeader(Header):
    """The root attributes of a copies store. Field names are part of the file format."""

    kind = "copies"
    memory: str  # path of the searched memory, relative to this store's parent directory
    pairs: int  # number of rows
    groups: int  # number of groups of related pictures; 0 in a shard


def write_edges(directory: Path, edges: Sequence[CopyEdge], memory_path: str) -> CopiesHeader:
    """Write `edges` as a table into `directory` and return the store's header.

    `memory_path` is the searched memory's path, from `compute_relative_memory_path`.
    """

    def get_column(name: str) -> list[Any]:
        return [getattr(edge.pair, name) for edge in edges]

    for name, dtype in NUMERIC_COLUMNS.items():
        write_array(directory / name, np.array(get_column(name), dtype), ("pair",))
    for name in (*STRING_COLUMNS, *PATH_COLUMNS):
        strings = list(map(json.dumps if name in PATH_COLUMNS else str, get_column(name)))
        write_array(directory / name, to_string_array(strings), ("pair",), compress=True)
    for name in BOX_COLUMNS:
        boxes = np.array(get_column(name), np.int32).reshape(-1, 4)
        write_array(directory / name, boxes, ("pair", "x_y_width_height"))
    ranks = np.array([edge.ranks for edge in edges], np.int64).reshape(-1, 2)
    write_array(directory / "ranks", ranks, ("pair", "picture"))
    shared_fractions = np.array([edge.shared_fraction for edge in edges], float)
    write_array(directory / "share", shared_fractions, ("pair",))
    group_count = max(get_column("group"), default=0)
    return CopiesHeader(memory=memory_path, pairs=len(edges), groups=group_count)


def read_edges(store: Group) -> list[CopyEdge]:
    """Return the edges in the copies store `store`, in stored order."""
    names = *NUMERIC_COLUMNS, *STRING_COLUMNS, *BOX_COLUMNS, *PATH_COLUMNS, "ranks", "share"
    columns = {name: store.read_array(name).tolist() for name in names}
    try:
        columns |= {name: list(map(json.loads, columns[name])) for name in PATH_COLUMNS}
        rows = (
            dict(zip(names, values, strict=True)) for values in zip(*columns.values(), strict=True)
        )
        return [
            CopyEdge(msgspec.convert(row, CopyPair), tuple(row["ranks"]), row["share"])
            for row in rows
        ]
    except ValueError as error:
        raise DamageError(f"{store.path}: invalid table of pairs: {error}") from error
