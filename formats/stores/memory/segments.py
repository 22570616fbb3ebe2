"""A memory's headers and segments. A segment holds percepts and their part of the search index."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.storage.arrays import make_corruption_error
from cliste_cli.formats.storage.collection import ColumnLayout, PictureRecord, Segment
from cliste_cli.formats.storage.collection_writer import CollectionWriter, SegmentWriter
from cliste_cli.formats.storage.group import Group, open_group
from cliste_cli.formats.storage.header import to_attributes
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.encoded import EncodedHeader
from cliste_cli.formats.stores.memory.index import INDEX_COLUMNS, KEYS_VERSION, IndexWriter
from cliste_cli.formats.stores.memory.percepts import PERCEPT_COLUMNS, StoredBinding
from cliste_cli.formats.stores.memory.row_overrides import (
    TOMBSTONE,
    RowOverride,
    read_row_overrides,
)
from cliste_cli.formats.stores.memory.source_files import SyncState


@dataclass(frozen=True)
class SegmentHeader:
    """A memory segment's attributes. Field names are part of the file format.

    Segments with equal headers can be concatenated.
    """

    codec: str  # name of the codec that encoded the pictures
    binding: str  # name of the binding of their percepts
    keys_version: int = 1  # format of the search index: a key of `INDEX_COLUMNS`
    percepts_version: int = 1  # 1 for components of a fixed size, 2 for packed percepts

    @classmethod
    def from_binding(cls, codec: StoredCodec, binding: StoredBinding) -> SegmentHeader:
        """Return the header of a new segment that uses `codec` and `binding`."""
        return cls(codec.name, binding.name, KEYS_VERSION, binding.percepts_version)

    @property
    def upgraded_header(self) -> SegmentHeader:
        """This header with the newest `keys_version`, which a rewritten segment gets."""
        return replace(self, keys_version=KEYS_VERSION)

    @property
    def dependencies(self) -> list[str]:
        """The names of the root's members that are needed to decode the segment."""
        return [f"codec-{self.codec}", f"binding-{self.binding}"]

    @property
    def percept_columns(self) -> ColumnLayout:
        """The columns that hold the percepts."""
        return PERCEPT_COLUMNS[self.percepts_version]

    @property
    def layout(self) -> ColumnLayout:
        """All columns: the percepts and the thumbnails."""
        return {**self.percept_columns, **INDEX_COLUMNS[self.keys_version]}


class MemorySegment(Segment):
    """The segment in `group`, with the row overrides in `overrides_group` applied to its table."""

    def __init__(self, group: Group, overrides_group: Group | None = None) -> None:
        self.overrides_group = overrides_group
        self.header = header = group.parse_attributes(SegmentHeader)
        if (
            header.keys_version not in INDEX_COLUMNS
            or header.percepts_version not in PERCEPT_COLUMNS
        ):
            raise InputError(
                f"{group.path}: expected keys_version up to {max(INDEX_COLUMNS)} and "
                f"percepts_version up to {max(PERCEPT_COLUMNS)}, got {header.keys_version} and "
                f"{header.percepts_version}; upgrade cliste to read it"
            )
        super().__init__(group, header.layout)

    @cached_property
    def row_overrides(self) -> dict[int, RowOverride]:
        """The overrides, by row."""
        if not self.overrides_group:
            return {}
        return read_row_overrides(self.overrides_group, self.table_row_count)

    @cached_property
    def deleted_rows(self) -> frozenset[int]:
        """The rows that have a tombstone, because their pictures were replaced."""
        return frozenset(
            row for row, override in self.row_overrides.items() if override == TOMBSTONE
        )

    @cached_property
    def live_rows(self) -> Sequence[int]:
        """The table row of each item of `entries`: every row that is not deleted."""
        rows, deleted_rows = range(self.table_row_count), self.deleted_rows
        return [row for row in rows if row not in deleted_rows] if deleted_rows else rows

    def read_table_strings(self, array_name: str) -> list[str]:
        """Return the table's array `array_name`, deleted rows included, with overrides applied."""
        values = super().read_table_strings(array_name)
        if array_name in ("names", "origins"):
            for row, override in self.row_overrides.items():
                values[row] = override.name if array_name == "names" else override.origin
        return values


@dataclass(frozen=True, kw_only=True)
class MemoryHeader(EncodedHeader):
    """The root attributes of a memory. Field names are part of the file format."""

    kind = "memory"
    default_repair_hint = (
        "appending the original pictures (bind --append) or merging with a backup repairs it"
    )
    bindings: list[str]  # names of the embedded bindings (groups binding-NAME)
    # The number of appends; at least 1 after `sync`. --overwrite does not replace such a memory.
    appended: int | None = None
    # A digest of the last `forget`'s patterns and remaining pictures, to recognise a repeated call.
    last_forgotten: str | None = None
    # Segment name → name of the group that holds its row overrides.
    amendments: dict[str, str] = field(default_factory=dict)
    library: SyncState | None = None  # set only if `sync` maintains the memory
    # Digest of each directory scan that leaves `sync` nothing to do → the number of stored
    # pictures whose files are missing from that scan.
    in_step: dict[str, int] = field(default_factory=dict)

    @property
    def repair_hint(self) -> str:
        """The remedy that a corruption error suggests.

        Appending the originals cannot repair a synced memory: `sync` downscales large pictures,
        so their originals have other digests.
        """
        sync_hint = (
            "merging it with a backup repairs it, as does running sync again after forgetting "
            "any pictures that info --verify lists"
        )
        return sync_hint if self.library else self.default_repair_hint

    @property
    def member_names(self) -> list[str]:
        """The names of the root's child groups: segments, codecs, bindings and row overrides."""
        codec_groups = [f"codec-{name}" for name in self.codecs]
        binding_groups = [f"binding-{name}" for name in self.bindings]
        return [*self.segments, *codec_groups, *binding_groups, *self.amendments.values()]

    def open_segment(self, group: Group) -> MemorySegment:
        """Return the segment in `group`, with the row overrides that this header lists for it."""
        if not (overrides_name := self.amendments.get(group.path.name)):
            return MemorySegment(group)
        try:
            overrides_group = open_group(group.path.with_name(overrides_name))
            return MemorySegment(group, replace(overrides_group, repair_hint=group.repair_hint))
        except FileNotFoundError as error:
            raise make_corruption_error(Path(error.filename), "missing", self.repair_hint) from None

    @classmethod
    def from_segments(
        cls, segments: Sequence[MemorySegment], skipped: dict[str, str]
    ) -> MemoryHeader:
        """Return the header of a memory that consists of `segments`.

        `skipped` maps the name of each skipped input file to its error message.
        """
        return cls(
            segments=[segment.group.path.name for segment in segments],
            pictures=sum(len(segment.live_rows) for segment in segments),
            codecs=list(dict.fromkeys(segment.header.codec for segment in segments)),
            bindings=list(dict.fromkeys(segment.header.binding for segment in segments)),
            amendments={
                segment.group.path.name: segment.overrides_group.path.name
                for segment in segments
                if segment.overrides_group
            },
            skipped=skipped,
        )


class IndexedSegmentWriter(SegmentWriter):
    """Writes one memory segment with the attributes `header`, and builds its search index."""

    def __init__(self, directory: Path, layout: ColumnLayout, header: SegmentHeader) -> None:
        super().__init__(directory, layout)
        self.attrs = to_attributes(header)
        self.index_writer = IndexWriter(self.path)

    def add(self, record: PictureRecord) -> None:
        """Append `record` to the columns and to the search index."""
        super().add(self.index_writer.add(record))

    def finish_arrays(self) -> None:
        """Finish the columns and the picture table, then write the search index."""
        super().finish_arrays()
        self.index_writer.close()


class MemoryCollectionWriter(CollectionWriter):
    """Writes the records of `bind_records` into `directory`, as segments with one `header`."""

    def __init__(self, directory: Path, header: SegmentHeader) -> None:
        super().__init__(directory, header.layout, partial(IndexedSegmentWriter, header=header))

    def open_segments(self) -> list[MemorySegment]:
        """Open and return the segments that have been finished."""
        return [MemorySegment(open_group(self.directory / name)) for name in self.segment_names]
