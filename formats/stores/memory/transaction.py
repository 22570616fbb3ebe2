"""Atomic changes to a memory. Segments are immutable: one write of the root commits a new list."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.collection import PictureEntry, PictureRecord
from cliste_cli.formats.storage.collection_writer import MAX_SEGMENT_PIXELS
from cliste_cli.formats.storage.files import remove_children_except
from cliste_cli.formats.storage.group import write_group_metadata
from cliste_cli.formats.storage.guards import check_writable
from cliste_cli.formats.storage.header import build_root_attributes
from cliste_cli.formats.storage.output import commit_store
from cliste_cli.formats.storage.publishing import read_root_metadata
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.memory.compaction import rewrite_segments, write_segments
from cliste_cli.formats.stores.memory.corruption import (
    build_memory_header,
    find_corrupt_pictures,
    find_replacement_codec,
    partition_segments,
)
from cliste_cli.formats.stores.memory.index import iter_records_with_keypoints
from cliste_cli.formats.stores.memory.percepts import StoredBinding
from cliste_cli.formats.stores.memory.row_overrides import RowOverride, write_row_overrides
from cliste_cli.formats.stores.memory.segments import MemoryHeader, MemorySegment, SegmentHeader

# A segment is compacted once its deleted pictures make up this fraction of its pixels.
MAX_TOMBSTONE_FRACTION = 0.25
# The fields of `MemoryHeader` that are computed from the list of segments.
SEGMENT_DERIVED_FIELDS = ("segments", "pictures", "codecs", "bindings", "amendments")


@dataclass(frozen=True)
class RecordBatch:
    """Pictures to add to a memory, with the codec and binding that produced their percepts."""

    records: Iterable[PictureRecord]  # from `bind_records`
    pixel_count: int  # the total area of the pictures
    codec: StoredCodec
    binding: StoredBinding


class MemoryTransaction:
    """Stages changes to `store` in `staging_area`. The caller must hold the write lock.

    Call any of `repair_codecs`, `apply_overrides`, `remove_pictures` and `add_pictures`, then
    `commit` once: `store` is not refreshed, so further changes need a new transaction. Corrupt
    pictures do not block changes to others, and stay until they are replaced or forgotten.
    """

    def __init__(self, store: Store[MemoryHeader], staging_area: StagingArea) -> None:
        check_writable(store.path)
        staging_area.clear()
        self.store = store
        self.staging_area = staging_area
        self.segments, self.unreadable_segments = partition_segments(store)

    @property
    def entries(self) -> list[PictureEntry]:
        """The pictures in the readable segments, with the staged changes applied."""
        return [entry for segment in self.segments for entry in segment.entries]

    @property
    def latest_binding(self) -> StoredBinding | None:
        """The most recently used binding that is not corrupt, or None."""
        for name in dict.fromkeys(segment.header.binding for segment in reversed(self.segments)):
            try:
                return StoredBinding.from_group(self.store.open_subgroup(f"binding-{name}"))
            except DamageError:
                continue
        return None

    def find_corrupt_pictures(self, names: Collection[str]) -> set[str]:
        """Return the `names` whose percepts, index, codec or binding are corrupt.

        Call this before any change.
        """
        return set(find_corrupt_pictures(self.store, self.segments, set(names)))

    def repair_codecs(self, codec: StoredCodec | None) -> bool:
        """Stage a replacement for each corrupt copy of `codec` or of the shipped codec.

        Returns whether any was replaced.
        """
        member_names = (f"codec-{name}" for name in self.store.header.codecs)
        replacements = [
            find_replacement_codec(member_name, codec)
            for member_name in member_names
            if any(self.store.iter_corruption_errors([member_name]))
        ]
        for replacement in filter(None, replacements):
            replacement.copy_into(self.staging_area.path)
        return any(replacements)

    def apply_overrides(self, overrides: Mapping[str, RowOverride]) -> None:
        """Rename or delete pictures, given `overrides` by current name.

        The cost does not depend on the pictures' sizes, unless a segment needs compaction.
        """
        new_segments = []
        for segment in self.segments:
            rows = zip(segment.live_rows, segment.entries, strict=True) if overrides else ()
            changes = {row: overrides[entry.name] for row, entry in rows if entry.name in overrides}
            if changes:
                overrides_group = write_row_overrides(
                    self.staging_area.path, segment.group.path.name, segment.row_overrides | changes
                )
                new_segments += self._compact_segment(MemorySegment(segment.group, overrides_group))
            else:
                new_segments.append(segment)
        self.segments = new_segments

    def _compact_segment(self, segment: MemorySegment) -> list[MemorySegment]:
        """Return `segment` unchanged, or rewritten if it has reached `MAX_TOMBSTONE_FRACTION`."""
        areas = segment.sizes.prod(axis=1)
        if areas[list(segment.deleted_rows)].sum() < MAX_TOMBSTONE_FRACTION * areas.sum():
            return [segment]
        all_indices = list(range(len(segment.live_rows)))
        return rewrite_segments(self.staging_area.path, [(segment, all_indices)])

    def remove_pictures(self, names: Collection[str]) -> None:
        """Rewrite the segments without the pictures in `names`.

        Unless `names` is empty, every segment with a tombstone is rewritten too, since such a row
        may be an earlier version of these pictures. An unreadable segment can only be removed
        whole, for example by its own name; raises `InputError` if `names` has only a part of one.
        """
        removed_names = set(names)
        entries = self.entries
        self.unreadable_segments = [
            unreadable
            for unreadable in self.unreadable_segments
            if not unreadable.is_redundant(entries, removed_names)
        ]
        for unreadable in self.unreadable_segments:
            if unreadable.contains_any(entries, removed_names):
                raise InputError(f"{unreadable.error}; {unreadable.repair_hint}")
        new_segments = []
        for segment in self.segments:
            kept_indices = [
                index
                for index, entry in enumerate(segment.entries)
                if entry.name not in removed_names
            ]
            if len(kept_indices) == segment.table_row_count or not removed_names:
                new_segments.append(segment)
            else:
                new_segments += rewrite_segments(self.staging_area.path, [(segment, kept_indices)])
        self.segments = new_segments

    def add_pictures(self, batch: RecordBatch) -> None:
        """Append `batch` in new segments, which absorb small compatible segments at the tail."""
        header = SegmentHeader.from_binding(batch.codec, batch.binding)
        kept_segments, tail_segments = _split_mergeable_tail(
            self.segments, header, batch.pixel_count
        )
        tail_records = (
            record
            for segment in tail_segments
            for record in iter_records_with_keypoints(segment, range(len(segment.live_rows)))
        )
        self.segments = kept_segments + write_segments(
            self.staging_area.path, header, chain(tail_records, batch.records)
        )
        copy_functions = batch.codec.copy_into, batch.binding.copy_into
        for member_name, copy_into in zip(header.dependencies, copy_functions, strict=True):
            if any(self.store.iter_corruption_errors([member_name])):  # corrupt or absent
                copy_into(self.staging_area.path)

    def commit(self, **fields: Any) -> None:
        """Switch the memory to the staged state atomically, and set these `fields` of its header.

        `in_step`, the digests of the directory scans that the memory matches, is cleared unless it
        is among `fields`. `SEGMENT_DERIVED_FIELDS` are always computed from the segments.
        """
        old_header = self.store.header
        header = replace(replace(old_header, in_step={}), **fields)
        derived = build_memory_header(self.segments, self.unreadable_segments, header.skipped)
        header = replace(
            header, **{name: getattr(derived, name) for name in SEGMENT_DERIVED_FIELDS}
        )
        provenance = self.store.provenance
        if header.appended != old_header.appended:  # it is no longer one shard of its first job
            provenance = replace(provenance, shard=None)
        remove_children_except(self.staging_area.path, header.member_names)
        attrs = build_root_attributes(header, provenance)
        write_group_metadata(
            self.staging_area.path, attrs, header.member_names, self.store.attrs["members"]
        )
        commit_store(self.staging_area, self.store.path)
        # The next transaction on this staging area starts from the new root.
        self.staging_area.base_metadata = read_root_metadata(self.store.path)


def _split_mergeable_tail(
    segments: list[MemorySegment], header: SegmentHeader, pixel_count: int
) -> tuple[list[MemorySegment], list[MemorySegment]]:
    """Return the segments to keep, and the trailing ones to merge with `pixel_count` new pixels.

    A valid segment with the same `header` is merged if it is at most twice as large as all that
    follows it, and the sum is within `MAX_SEGMENT_PIXELS`. So n appends leave about log n segments.
    """
    kept_count = len(segments)
    while kept_count:
        segment = segments[kept_count - 1]
        segment_pixels = int(segment.sizes[segment.live_rows].prod(axis=1).sum())
        if (
            segment.header != header
            or segment_pixels > 2 * pixel_count
            or segment_pixels + pixel_count > MAX_SEGMENT_PIXELS
        ):
            break
        if any(segment.group.iter_corruption_errors()):
            break
        kept_count -= 1
        pixel_count += segment_pixels
    return segments[:kept_count], segments[kept_count:]
