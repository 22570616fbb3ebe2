"""Reading a collection: a store of many pictures, kept as a list of immutable segments.

A segment has a picture table, with one row per picture, and columns: ragged arrays in which each
picture has a range of rows. Pictures, latents and memory stores differ in their `ColumnLayout`.
A table row is live unless it was deleted, which happens only in a memory.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.arrays import CHUNK_BYTES, Array, ArrayReader, ArrayWriter
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.pages import PageWriter
from cliste_cli.formats.storage.store import Store

READ_AHEAD_BYTES = 1 << 23
MAX_SIDE_PIXELS = 1 << 24
PICTURE_TABLE_ARRAYS = {"names", "sizes", "contents", "origins"}


@dataclass(frozen=True)
class PictureEntry:
    """One row of a segment's picture table."""

    name: str
    height: int
    width: int
    content: str  # digest of the source's pixels
    origin: str = ""  # JSON that describes the source file, if `sync` tracks it

    @property
    def area(self) -> int:
        """The number of pixels."""
        return self.height * self.width


@dataclass(frozen=True)
class PictureRecord:
    """A picture's entry, with its rows of each column."""

    entry: PictureEntry
    arrays: Mapping[str, Array]  # by column name

    def replace_array(self, old_name: str, **new_arrays: Array) -> PictureRecord:
        """Return a record that has `new_arrays` instead of the array `old_name`."""
        kept_arrays = {name: array for name, array in self.arrays.items() if name != old_name}
        return PictureRecord(self.entry, kept_arrays | new_arrays)


@dataclass(frozen=True)
class ColumnSpec:
    """The storage format of a column."""

    dimensions: tuple[str, ...]  # the names of the axes
    # Maps a picture's height and width to its row count. If None, NAME_counts stores the counts.
    count_rows: Callable[[int, int], int] | None
    compress: bool = False
    chunk_bytes: int = CHUNK_BYTES
    is_paged: bool = False  # written by `PageWriter`, which ignores `compress` and `chunk_bytes`
    is_delta_encoded: bool = False  # applies only if `is_paged`

    def create_writer(self, path: Path) -> ArrayWriter | PageWriter:
        """Return a writer of a new column at `path`."""
        if self.is_paged:
            return PageWriter(path, self.dimensions, self.is_delta_encoded)
        return ArrayWriter(path, self.dimensions, self.compress, self.chunk_bytes)


type ColumnLayout = Mapping[str, ColumnSpec]
type CorruptionHandler = Callable[[PictureEntry, DamageError], None]


class Segment:
    """Reads one segment. Parameters named `indices` are indices into `entries`."""

    def __init__(self, group: Group, layout: ColumnLayout) -> None:
        self.group, self.layout = group, layout
        self._open_columns: dict[str, tuple[ArrayReader, list[int]]] = {}

    @property
    def table_row_count(self) -> int:
        """The number of rows in the picture table, including those that are not live."""
        return int(self.group.attrs["pictures"])

    @cached_property
    def sizes(self) -> Array:
        """The height and width in each row of the picture table, shape (table_row_count, 2)."""
        sizes = self.group.read_array("sizes")
        path, expected_shape = self.group.path / "sizes", (self.table_row_count, 2)
        if sizes.shape != expected_shape:
            raise DamageError(f"{path}: expected shape {expected_shape}, got {sizes.shape}")
        if not (is_valid := (sizes > 0) & (sizes <= MAX_SIDE_PIXELS)).all():
            raise DamageError(
                f"{path}: expected picture sizes from 1 to {MAX_SIDE_PIXELS} pixels, "
                f"got {sizes[~is_valid][0]}"
            )
        return sizes

    @property
    def live_rows(self) -> Sequence[int]:
        """The row in the picture table of each of `entries`."""
        return range(self.table_row_count)

    @cached_property
    def entries(self) -> list[PictureEntry]:
        """The entries of the live rows."""
        names, contents, origins = map(self.read_table_strings, ("names", "contents", "origins"))
        heights, widths = self.sizes.T.tolist()
        table = list(map(PictureEntry, names, heights, widths, contents, origins, strict=True))
        return [table[row] for row in self.live_rows]

    def read_table_strings(self, array_name: str) -> list[str]:
        """Return `array_name` ("names", "contents" or "origins") for every row, live or not."""
        if array_name == "origins" and array_name not in self.group.member_names:
            return [""] * self.table_row_count
        if len(strings := self.group.read_array(array_name)) != self.table_row_count:
            raise DamageError(
                f"{self.group.path / array_name}: expected {self.table_row_count} rows, "
                f"got {len(strings)}"
            )
        return list(strings.tolist())

    def open_column(self, column_name: str) -> tuple[ArrayReader, list[int]]:
        """Return a reader of the column `column_name`, and its `table_row_count + 1` row offsets.

        The picture in table row `n` has the rows `offsets[n]:offsets[n + 1]`.
        """
        if column_name not in self._open_columns:
            array = self.group.open_array(column_name)
            offsets = [0, *accumulate(self._get_row_counts(column_name))]
            if offsets[-1] != len(array):
                raise DamageError(
                    f"{array.path}: its length does not fit the pictures' sizes: "
                    f"expected {offsets[-1]} rows, got {len(array)}"
                )
            self._open_columns[column_name] = array, offsets
        return self._open_columns[column_name]

    def _get_row_counts(self, column_name: str) -> list[int]:
        """Return each picture's row count in the column `column_name`."""
        if count_rows := self.layout[column_name].count_rows:
            return [count_rows(height, width) for height, width in self.sizes.tolist()]
        array_name = f"{column_name}_counts"
        row_counts = self.group.read_array(array_name)
        expected_shape = (self.table_row_count,)
        if row_counts.shape != expected_shape or row_counts.dtype != np.uint32:
            raise DamageError(
                f"{self.group.path / array_name}: expected uint32 with shape {expected_shape}, "
                f"got {row_counts.dtype} with shape {row_counts.shape}"
            )
        return list(row_counts.tolist())

    def iter_records(
        self,
        column_names: Iterable[str],
        indices: Sequence[int] | None = None,
        on_corruption: CorruptionHandler | None = None,
    ) -> Iterator[PictureRecord]:
        """Yield the records at `indices` (default: all), with the arrays `column_names`.

        A corrupt picture is passed to `on_corruption`, or raises `DamageError` if that is None.
        A column that cannot be opened raises `DamageError` in either case.
        """
        return chain.from_iterable(self.iter_record_batches(column_names, indices, on_corruption))

    def iter_record_batches(
        self,
        column_names: Iterable[str],
        indices: Sequence[int] | None = None,
        on_corruption: CorruptionHandler | None = None,
    ) -> Iterator[list[PictureRecord]]:
        """Yield lists of adjacent records that were read together.

        `column_names`, `indices` and `on_corruption` are as in `iter_records`.
        """
        column_names = list(column_names)
        indices = range(len(self.entries)) if indices is None else indices
        for batch_indices in self._split_into_batches(column_names, indices):
            try:
                yield self._read_batch(column_names, batch_indices)
            except DamageError:
                if on_corruption is None:
                    raise
                for index in batch_indices:
                    try:
                        yield self._read_batch(column_names, [index])
                    except DamageError as error:
                        on_corruption(self.entries[index], error)

    def find_corrupt_columns(self, indices: Sequence[int]) -> dict[int, dict[str, DamageError]]:
        """Return the read errors of the corrupt pictures among `indices`, by index and column."""
        errors: dict[int, dict[str, DamageError]] = {}
        for column_name in self.layout:
            try:
                batches = list(self._split_into_batches([column_name], indices))
            except DamageError:
                batches = [list(indices)]
            for batch_indices in filter(partial(self._find_read_error, column_name), batches):
                for index in batch_indices:
                    if error := self._find_read_error(column_name, [index]):
                        errors.setdefault(index, {})[column_name] = error
        return errors

    def find_corrupt_pictures(
        self, indices: Sequence[int], shared_error: DamageError | None = None
    ) -> dict[str, DamageError]:
        """Return the first error of each corrupt picture among `indices`, by picture name.

        `shared_error` is corruption outside the segment, in data that all its pictures need. It
        applies to every picture, as does corruption of a member that is not a column.
        """
        shared_error = shared_error or next(
            self.group.iter_corruption_errors(set(self.group.member_names) - set(self.layout)), None
        )
        if shared_error:
            return {self.entries[index].name: shared_error for index in indices}
        return {
            self.entries[index].name: next(iter(errors_by_column.values()))
            for index, errors_by_column in sorted(self.find_corrupt_columns(indices).items())
        }

    def _find_read_error(self, column_name: str, indices: list[int]) -> DamageError | None:
        try:
            self._read_batch([column_name], indices)
        except DamageError as error:
            return error
        return None

    def _split_into_batches(
        self, column_names: list[str], indices: Iterable[int]
    ) -> Iterator[list[int]]:
        """Yield runs of `indices` in consecutive table rows.

        A run exceeds `READ_AHEAD_BYTES` only if it is a single picture.
        """
        columns = [
            (array.bytes_per_row, offsets) for array, offsets in map(self.open_column, column_names)
        ]
        batch_indices: list[int] = []
        batch_bytes = 0
        for index in indices:
            row = self.live_rows[index]
            picture_bytes = sum(
                bytes_per_row * (offsets[row + 1] - offsets[row])
                for bytes_per_row, offsets in columns
            )
            if batch_indices and (
                row != self.live_rows[batch_indices[-1]] + 1
                or batch_bytes + picture_bytes > READ_AHEAD_BYTES
            ):
                yield batch_indices
                batch_indices, batch_bytes = [], 0
            batch_indices.append(index)
            batch_bytes += picture_bytes
        if batch_indices:
            yield batch_indices

    def _read_batch(self, column_names: list[str], indices: list[int]) -> list[PictureRecord]:
        """Return the records at `indices`, which must be in consecutive table rows."""
        picture_arrays = {}
        for name in column_names:
            array, offsets = self.open_column(name)
            first_row, last_row = self.live_rows[indices[0]], self.live_rows[indices[-1]]
            start, *boundaries, stop = offsets[first_row : last_row + 2]
            picture_arrays[name] = np.split(
                array.read(start, stop), [boundary - start for boundary in boundaries]
            )
        return [
            PictureRecord(
                self.entries[index], {name: picture_arrays[name][position] for name in column_names}
            )
            for position, index in enumerate(indices)
        ]


@dataclass(frozen=True, kw_only=True)
class CollectionHeader(Header):
    """The header fields that every kind of collection has."""

    segments: list[str]  # member names, in order
    pictures: int  # the number of live rows in all segments

    def open_segment(self, group: Group) -> Segment:
        """Return a reader of the segment `group`. Each subclass supplies its column layout."""
        raise NotImplementedError


def open_segments(store: Store[CollectionHeader]) -> list[Segment]:
    """Return the segments of `store`, in order."""
    return [store.header.open_segment(store.open_subgroup(name)) for name in store.header.segments]


def deduplicate_names(parts: Iterable[tuple[Path, Sequence[PictureEntry]]]) -> list[list[str]]:
    """Return, for each store path and its entries in `parts`, the names that no earlier part has.

    Raises `InputError` if one name occurs with two different contents.
    """
    first_occurrences: dict[str, tuple[str, Path]] = {}
    new_names = []
    for path, entries in parts:
        new_names.append([entry.name for entry in entries if entry.name not in first_occurrences])
        for entry in entries:
            content, first_path = first_occurrences.setdefault(entry.name, (entry.content, path))
            if content != entry.content:
                raise InputError(
                    f"{entry.name}: {first_path} holds another picture under this name; "
                    "encode this one with --prefix, or forget the other"
                )
    return new_names
