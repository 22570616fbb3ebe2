"""Copying a memory's pictures into new segments, column by column, without decoding them."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from cliste_cli.errors import DamageError
from cliste_cli.formats.batch.file_types import is_directory, path_exists
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.collection import ColumnLayout, PictureRecord, deduplicate_names
from cliste_cli.formats.storage.collection_writer import CollectionWriter, SegmentWriter
from cliste_cli.formats.storage.files import copy_tree, move_path, remove_path
from cliste_cli.formats.storage.group import open_group
from cliste_cli.formats.storage.header import to_attributes
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.memory.corruption import (
    UnreadableSegment,
    build_memory_header,
    find_corrupt_pictures,
    find_replacement_codec,
    partition_segments,
    recover_segment,
)
from cliste_cli.formats.stores.memory.index import iter_records_with_keypoints
from cliste_cli.formats.stores.memory.segments import (
    IndexedSegmentWriter,
    MemoryHeader,
    MemorySegment,
    SegmentHeader,
)
from cliste_cli.formats.stores.memory.source_files import SyncState

type SegmentSelection = tuple[MemorySegment, list[int]]  # a segment, and indices in its `entries`
log = logging.getLogger(__name__)


def write_segments(
    directory: Path,
    header: SegmentHeader,
    records: Iterable[PictureRecord],
    missing_columns: Sequence[str] = (),
) -> list[MemorySegment]:
    """Write `records` as segments with `header` into the staging `directory`, and return them.

    `missing_columns` are not written but are still listed as members, so they read as corrupt.
    The search index is rebuilt, in the newest version, unless a thumbnail column is missing.
    """
    can_build_index = set(missing_columns) <= set(header.percept_columns)
    header = header.upgraded_header if can_build_index else header

    def create_segment_writer(parent_directory: Path, layout: ColumnLayout) -> SegmentWriter:
        writer = (
            IndexedSegmentWriter(parent_directory, layout, header)
            if can_build_index
            else SegmentWriter(parent_directory, layout)
        )
        writer.attrs, writer.expected_members = to_attributes(header), missing_columns
        return writer

    temporary_path = directory / ".unfinished"
    remove_path(temporary_path)
    temporary_path.mkdir()
    columns = {name: spec for name, spec in header.layout.items() if name not in missing_columns}
    collection = CollectionWriter(temporary_path, columns, create_segment_writer)
    collection.extend(records, is_resumable=False)
    for name in collection.segment_names:
        move_path(temporary_path / name, directory / name)
    remove_path(temporary_path)
    return [MemorySegment(open_group(directory / name)) for name in collection.segment_names]


def rewrite_segments(
    directory: Path, selections: Iterable[SegmentSelection]
) -> list[MemorySegment]:
    """Copy the pictures in `selections` into new segments in `directory`, and return those.

    Consecutive selections whose segments have equal headers, apart from `keys_version`, are
    concatenated.
    """
    new_segments = []
    for header, run in groupby(selections, lambda selection: selection[0].header.upgraded_header):
        non_empty = [(segment, indices) for segment, indices in run if indices]
        records = (
            record
            for segment, indices in non_empty
            for record in iter_records_with_keypoints(segment, indices)
        )
        try:
            new_segments += write_segments(directory, header, records)
        except DamageError:
            for segment, indices in non_empty:
                new_segments += _rewrite_corrupt_segment(directory, segment, indices)
    return new_segments


def _rewrite_corrupt_segment(
    directory: Path, segment: MemorySegment, indices: list[int]
) -> list[MemorySegment]:
    """Copy the pictures at `indices`, some of which may be corrupt, and return the new segments.

    A corrupt picture keeps its valid columns, in a separate segment that lacks the others.
    """
    errors_by_index = segment.find_corrupt_columns(indices)
    new_segments = []
    for corrupt_columns, run in groupby(
        indices, lambda index: list(errors_by_index.get(index, ()))
    ):
        valid_columns = [name for name in segment.layout if name not in corrupt_columns]
        records = segment.iter_records(valid_columns, list(run))
        new_segments += write_segments(directory, segment.header, records, corrupt_columns)
    if errors_by_index:
        first_error = next(
            error for errors in errors_by_index.values() for error in errors.values()
        )
        log.warning("%s kept although corrupt: %s", format_count(len(errors_by_index)), first_error)
    return new_segments


def merge_memories(
    directory: Path, stores: Sequence[Store[MemoryHeader]], skipped: dict[str, str]
) -> MemoryHeader:
    """Write the union of `stores`, in order, into the staging `directory` and return its header.

    Of several copies of a picture, the first valid one is kept. Data of which no store has a
    valid copy is carried over as corrupt. `skipped` maps the name of each skipped input file to
    its error message; names that one of the stores holds are dropped from it.
    """
    sources, unreadable_segments = _list_segments(stores)
    # Called only for its check that no name has two different contents.
    deduplicate_names((store.path, segment.entries) for store, segment in sources)
    # For each picture that is not selected yet, the number of its copies still to be visited.
    remaining_copies = Counter(entry.name for _, segment in sources for entry in segment.entries)
    skipped = {name: message for name, message in skipped.items() if name not in remaining_copies}
    selections: list[SegmentSelection] = []
    for store, segment in sources:
        selected_names = {entry.name for entry in segment.entries if entry.name in remaining_copies}
        remaining_copies.subtract(selected_names)
        names_with_later_copy = {name for name in selected_names if remaining_copies[name]}
        selected_names -= set(find_corrupt_pictures(store, [segment], names_with_later_copy))
        for name in selected_names:
            del remaining_copies[name]
        indices = [
            index for index, entry in enumerate(segment.entries) if entry.name in selected_names
        ]
        selections.append((segment, indices))
    new_segments = rewrite_segments(directory, selections)
    header = build_memory_header(new_segments, unreadable_segments, skipped)
    for name in header.member_names:
        if not path_exists(directory / name):
            _copy_member(name, [store for store in stores if name in store.member_names], directory)
    if sync_states := [store.header.library for store in stores if store.header.library]:
        header = replace(header, library=SyncState.from_parts(sync_states))
    return header


def _list_segments(
    stores: Sequence[Store[MemoryHeader]],
) -> tuple[list[tuple[Store[MemoryHeader], MemorySegment]], list[UnreadableSegment]]:
    """Return each readable segment with its store, and the segments that no store can recover."""
    sources, unrecovered_segments = [], []
    for store in stores:
        segments, unreadable_segments = partition_segments(store)
        for unreadable_segment in unreadable_segments:
            if segment := recover_segment(unreadable_segment, stores):
                segments.append(segment)
            else:
                unrecovered_segments.append(unreadable_segment)
        segments.sort(key=lambda segment: store.header.segments.index(segment.group.path.name))
        sources += [(store, segment) for segment in segments]
    return sources, unrecovered_segments


def _copy_member(name: str, stores: list[Store[MemoryHeader]], directory: Path) -> None:
    """Copy the member `name` into `directory`, from a source where it is valid if there is one."""
    source = next(
        (store for store in stores if not any(store.iter_corruption_errors([name]))), None
    )
    if source is None and (replacement_codec := find_replacement_codec(name)):
        replacement_codec.copy_into(directory)
        return
    if source is None:
        source = stores[0]
        log.warning("kept although corrupt: %s", next(source.iter_corruption_errors([name])))
    if is_directory(source.path / name):
        copy_tree(source.path / name, directory / name)
    try:
        source.open_subgroup(name)
    except DamageError:  # if kept, the corrupt metadata would be valid under the new root
        remove_path(directory / name / METADATA_FILENAME)
