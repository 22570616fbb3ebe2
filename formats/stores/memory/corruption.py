"""Finding corruption in a memory, and recovering what is left.

Corruption can affect single pictures, a segment's picture table (`UnreadableSegment`), or the
root's list of segments (`open_for_repair`).
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import product, zip_longest
from pathlib import Path

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.arrays import ArrayReader
from cliste_cli.formats.storage.collection import PICTURE_TABLE_ARRAYS, PictureEntry
from cliste_cli.formats.storage.group import compute_member_digests, open_group
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.publishing import has_zarr_files, read_root_metadata
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores.codec_store import StoredCodec, open_codec
from cliste_cli.formats.stores.memory.row_overrides import TOMBSTONE
from cliste_cli.formats.stores.memory.segments import MemoryHeader, MemorySegment

type PartialRow = tuple[str | None, str | None]  # name and pixel digest; None where unreadable
log = logging.getLogger(__name__)


def find_corrupt_pictures(
    store: Store[MemoryHeader], segments: Iterable[MemorySegment], names: Collection[str]
) -> dict[str, DamageError]:
    """Return an error, by name, for each corrupt picture in `segments` that is among `names`.

    A picture is corrupt if its own rows are, or its segment's shared arrays, or the codec or
    binding in `store` that it depends on.
    """
    picture_errors: dict[str, DamageError] = {}
    dependency_errors: dict[str, DamageError | None] = {}  # cached, by member name
    for segment in segments:
        if indices := [index for index, entry in enumerate(segment.entries) if entry.name in names]:
            dependencies = segment.header.dependencies
            for name in set(dependencies) - set(dependency_errors):
                dependency_errors[name] = next(store.iter_corruption_errors([name]), None)
            shared_error = next(filter(None, map(dependency_errors.get, dependencies)), None)
            picture_errors |= segment.find_corrupt_pictures(indices, shared_error)
    return picture_errors


def find_replacement_codec(
    member_name: str, codec: StoredCodec | None = None
) -> StoredCodec | None:
    """Return `codec` or the shipped codec if the group `member_name` is its copy, else None."""
    candidates = filter(None, (codec, open_codec()))
    return next(
        (candidate for candidate in candidates if member_name == f"codec-{candidate.name}"), None
    )


def find_newest_codec(store: Store[MemoryHeader]) -> StoredCodec:
    """Return the newest codec of `store`, or the shipped codec if it has none.

    The shipped codec is read from the package, since the memory's copy of it may be corrupt.
    """
    member_names = [f"codec-{name}" for name in reversed(store.header.codecs)]
    codecs = (
        find_replacement_codec(name) or StoredCodec(store.open_subgroup(name))
        for name in member_names
    )
    return max(codecs, key=lambda codec: len(codec.ancestors), default=None) or open_codec()


class UnreadableSegment:
    """The segment `name` of `store`, whose picture table fails to load with `error`.

    Its names or its pixel digests may still be readable, and tell which pictures it holds.
    """

    def __init__(self, store: Store[MemoryHeader], name: str, error: DamageError) -> None:
        self.memory_header = store.header
        self.path = store.path / name
        self.error = error
        self.repair_hint = f"forgetting {name} discards all the pictures in it"
        # This segment's item of the header's `amendments`, if it has one.
        self.override_groups = {
            segment_name: group_name
            for segment_name, group_name in store.header.amendments.items()
            if segment_name == name
        }

    @cached_property
    def recovered_rows(self) -> list[PartialRow]:
        """What can be read of each picture that is not known to be deleted."""
        names = _try_read_strings(self.path / "names")
        digests = _try_read_strings(self.path / "contents")
        rows = list(zip_longest(names, digests))
        for group_name in self.override_groups.values():
            new_names = _recover_overridden_names(self.path.with_name(group_name), len(rows))
            for row, new_name in new_names.items():
                rows[row] = new_name, rows[row][1]
        return [(name, digest) for name, digest in rows if name != TOMBSTONE.name]

    def is_redundant(
        self, readable_entries: Sequence[PictureEntry], forgotten_names: Collection[str]
    ) -> bool:
        """Return whether the segment can be dropped.

        It can if each of its pictures is in `readable_entries` or in `forgotten_names`, or if the
        segment's own name is in `forgotten_names`. Without `recovered_rows`, only that counts.
        """
        known_rows = _list_partial_rows(readable_entries)
        is_covered = (row in known_rows or row[0] in forgotten_names for row in self.recovered_rows)
        return self.path.name in forgotten_names or (bool(self.recovered_rows) and all(is_covered))

    def contains_any(
        self, readable_entries: Sequence[PictureEntry], names: Collection[str]
    ) -> bool:
        """Return whether the segment is known to hold any picture in `names`.

        `readable_entries` supplies the pixel digests that identify rows whose name is unreadable.
        """
        known_rows = _list_partial_rows(entry for entry in readable_entries if entry.name in names)
        return any(row in known_rows or row[0] in names for row in self.recovered_rows)


def _try_read_strings(path: Path) -> list[str]:
    """Return the values of the array at `path` as strings, or an empty list if it is corrupt."""
    try:
        return [str(value) for value in ArrayReader(path).read()]
    except PermissionError:
        raise
    except Exception:  # zarr raises many types of exception for corrupt metadata
        return []


def _recover_overridden_names(path: Path, row_count: int) -> dict[int, str | None]:
    """Return the new name of each row that the override group at `path` changes.

    A name is None if it is unreadable. If the row numbers are unreadable, each of the segment's
    `row_count` rows may have been renamed.
    """
    rows, names, origins = (_try_read_strings(path / name) for name in ("rows", "names", "origins"))
    if not rows:
        return dict.fromkeys(range(row_count))
    # Without the names, a tombstone can still be recognised by its empty origin.
    inferred_names = [None if origin else TOMBSTONE.name for origin in origins or rows]
    new_names: Sequence[str | None] = names or inferred_names
    return {
        int(row): name
        for row, name in zip(rows, new_names, strict=False)
        if 0 <= int(row) < row_count
    }


def has_valid_metadata(store: Store[MemoryHeader]) -> bool:
    """Return whether the picture tables, codecs, bindings and overrides of `store` are valid.

    The percepts and the search index are not checked, since that takes far longer.
    """
    try:
        for segment in map(store.open_subgroup, store.header.segments):
            table_arrays = PICTURE_TABLE_ARRAYS.intersection(segment.member_names)
            if any(segment.iter_corruption_errors(table_arrays)):
                return False
    except DamageError:
        return False
    other_members = set(store.member_names) - set(store.header.segments)
    return not any(store.iter_corruption_errors(other_members))


def partition_segments(
    store: Store[MemoryHeader],
) -> tuple[list[MemorySegment], list[UnreadableSegment]]:
    """Return the segments of `store` whose picture table is readable, and the others."""
    readable_segments, unreadable_segments = [], []
    for name in store.header.segments:
        try:
            segment = store.header.open_segment(store.open_subgroup(name))
            _ = segment.entries  # reads the table
            readable_segments.append(segment)
        except DamageError as error:
            unreadable_segments.append(UnreadableSegment(store, name, error))
    return readable_segments, unreadable_segments


def recover_segment(
    unreadable_segment: UnreadableSegment, backups: Sequence[Store[MemoryHeader]]
) -> MemorySegment | None:
    """Return a readable copy of `unreadable_segment` from `backups`, or None if there is none.

    The segment and its row overrides may come from different backups.
    """
    segment_name = unreadable_segment.path.name
    for segment_store, overrides_store in product(backups, repeat=2):
        with suppress(DamageError):
            override_groups = [
                overrides_store.open_subgroup(group_name)
                for group_name in unreadable_segment.override_groups.values()
            ]
            segment = MemorySegment(segment_store.open_subgroup(segment_name), *override_groups)
            _ = segment.entries  # reads the table
            return segment
    return None


def build_memory_header(
    segments: Sequence[MemorySegment],
    unreadable_segments: Iterable[UnreadableSegment],
    skipped: dict[str, str],
) -> MemoryHeader:
    """Return a header that lists `segments`, then the `unreadable_segments` that are not redundant.

    An unreadable segment is logged, and keeps every codec and binding of its memory, since any of
    them may be its own. `skipped` maps the name of each skipped input file to its error message.
    """
    header = MemoryHeader.from_segments(segments, skipped)
    for unreadable in unreadable_segments:
        entries = [entry for segment in segments for entry in segment.entries]
        if not unreadable.is_redundant(entries, ()) and unreadable.path.name not in header.segments:
            log.warning("%s; %s", unreadable.error, unreadable.repair_hint)
            old_header = unreadable.memory_header
            header = replace(
                header,
                segments=[*header.segments, unreadable.path.name],
                pictures=header.pictures + len(unreadable.recovered_rows),
                codecs=list(dict.fromkeys([*old_header.codecs, *header.codecs])),
                bindings=list(dict.fromkeys([*old_header.bindings, *header.bindings])),
                amendments=header.amendments | unreadable.override_groups,
            )
    return header


def _list_partial_rows(entries: Iterable[PictureEntry]) -> set[PartialRow]:
    """Return every form in which one of `entries` can appear in `recovered_rows`."""
    return {
        row
        for entry in entries
        for row in ((entry.name, entry.content), (entry.name, None), (None, entry.content))
    }


def open_for_repair(path: Path, job_spec: JobSpec) -> Store[MemoryHeader]:
    """Open and return the memory at `path`, even if its root metadata is corrupt.

    In that case the root is rebuilt from the segments on disk, with the provenance of `job_spec`.
    Nothing is written.
    """
    try:
        return open_store(path, MemoryHeader)
    except InputError as error:
        if _has_valid_root(path) or not (segments := _find_segments(path)):
            raise
        log.warning("%s; rebuilding the list of its segments", error)
    # The real count is lost. Any nonzero value keeps --overwrite from replacing the memory.
    header = replace(MemoryHeader.from_segments(segments, {}), appended=1)
    attrs = {"members": compute_member_digests(path, header.member_names)}
    return Store(path, attrs, header, job_spec.provenance)


def _has_valid_root(store_path: Path) -> bool:
    with suppress(DamageError, FileNotFoundError, NotADirectoryError):
        return bool(open_group(store_path))
    return False


def _find_segments(store_path: Path) -> list[MemorySegment]:
    """Return the segments in `store_path`, using what remains of its root to filter and order them.

    The list is empty unless all are valid memory segments and no picture name occurs twice, as it
    would in an orphaned segment and its replacement.
    """
    root_text = (read_root_metadata(store_path) or b"").decode("latin-1")
    segment_paths = sorted(
        filter(has_zarr_files, store_path.glob("segment-*")),
        key=lambda path: path.stat().st_mtime_ns,
    )
    # A root that is not truncated names each segment twice, so one mention survives a local error.
    if root_text.endswith("\n}"):
        segment_paths = [path for path in segment_paths if path.name in root_text]
    # The modulus maps `find`'s -1 to the end, so segments that the root does not name come last.
    segment_paths.sort(key=lambda path: root_text.find(path.name) % (len(root_text) + 1))
    with suppress(DamageError, FileNotFoundError):
        # Of a segment's override groups the last wins: one that the root names, then the newest.
        override_paths = sorted(
            store_path.glob("amendments-*"),
            key=lambda path: (path.name in root_text, path.stat().st_mtime),
        )
        overrides = {group.attrs["segment"]: group for group in map(open_group, override_paths)}
        segments = [
            MemorySegment(open_group(path), overrides.get(path.name)) for path in segment_paths
        ]
        names = [entry.name for segment in segments for entry in segment.entries]
        if len(set(names)) == len(names):
            return segments
    return []
