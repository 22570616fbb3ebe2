"""Row overrides, which rename or delete pictures without rewriting their immutable segment.

On disk, a segment's overrides are one group amendments-NAME. See man/stores/synced.txt.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage.arrays import to_string_array, write_array
from cliste_cli.formats.storage.files import move_path, remove_path
from cliste_cli.formats.storage.group import Group, open_group, write_group_metadata


class RowOverride(NamedTuple):
    """The values that replace one row's `name` and `origin` in a segment's picture table."""

    name: str
    origin: str  # a `SourceFileInfo` as JSON


# Marks a row as deleted. Its bytes stay on disk until the segment is rewritten.
TOMBSTONE = RowOverride("", "")


def read_row_overrides(group: Group, row_count: int) -> dict[int, RowOverride]:
    """Return the overrides in `group` by row, for a segment that has `row_count` rows."""
    rows, names, origins = map(group.read_array, ("rows", "names", "origins"))
    if not rows.shape == names.shape == origins.shape:
        raise DamageError(
            f"{group.path}: expected rows, names and origins of equal shape, "
            f"got {rows.shape}, {names.shape} and {origins.shape}"
        )
    if not ((rows >= 0) & (rows < row_count)).all():
        raise DamageError(
            f"{group.path}: expected rows from 0 to {row_count - 1}, "
            f"got rows from {rows.min()} to {rows.max()}"
        )
    overrides = map(RowOverride, names.tolist(), origins.tolist(), strict=True)
    return dict(zip(rows.tolist(), overrides, strict=True))


def write_row_overrides(
    directory: Path, segment_name: str, overrides: Mapping[int, RowOverride]
) -> Group:
    """Write the non-empty `overrides`, by row of `segment_name`, into the staging `directory`.

    Returns the new group, which is named by its checksum.
    """
    temporary_path = directory / ".unfinished"
    remove_path(temporary_path)
    rows = sorted(overrides)
    write_array(temporary_path / "rows", np.array(rows, np.int32), ("amendment",), compress=True)
    names, origins = zip(*(overrides[row] for row in rows), strict=True)
    write_array(temporary_path / "names", to_string_array(names), ("amendment",), compress=True)
    write_array(temporary_path / "origins", to_string_array(origins), ("amendment",), compress=True)
    checksum = write_group_metadata(temporary_path, {"segment": segment_name}).identity
    group_path = directory / f"amendments-{checksum}"
    move_path(temporary_path, group_path)
    return open_group(group_path)
