"""The `info` job: describes a store, lists its pictures, or verifies its checksums."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.batch.file_types import is_file
from cliste_cli.formats.batch.rows import Row
from cliste_cli.formats.media.input_types import AnyPath
from cliste_cli.formats.storage.collection import (
    PICTURE_TABLE_ARRAYS,
    CollectionHeader,
    PictureEntry,
    Segment,
)
from cliste_cli.formats.storage.header import Attributes, Header
from cliste_cli.formats.storage.locks import acquire_shared_lock
from cliste_cli.formats.storage.publishing import report_orphaned_nodes
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores.encoded import EncodedHeader
from cliste_cli.formats.stores.kinds import open_typed_store
from cliste_cli.formats.stores.memory.corruption import find_replacement_codec
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory.segments import MemoryHeader, MemorySegment
from cliste_cli.formats.stores.memory.source_files import resolve_original
from cliste_cli.picture import count_regions
lazy from cliste_cli.formats.stores.forecast_store import ForecastHeader, read_events

INTERNAL_ATTRIBUTES = {  # the root attributes that `describe_store` omits
    *("amendments", "call", "checksum", "in_step", "last_forgotten"),
    *("members", "segments", "tensors", "truth"),
}


def describe_store(store: AnyPath) -> Attributes:
    """Return the kind, the size on disk and the root attributes of the store at `store`."""
    with acquire_shared_lock(Path(store)):
        root = open_typed_store(Path(store))
        report_orphaned_nodes(root.path)
        file_sizes = {path: path.stat().st_size for path in root.path.rglob("*") if is_file(path)}
        description: Attributes = {"kind": root.kind, "identity": root.identity}
        description |= {"bytes": sum(file_sizes.values()), "files": len(file_sizes)}
        if isinstance(root.header, EncodedHeader):
            entries = (entry for segment in _iter_segments(root) for entry in segment.entries)
            description["regions"] = sum(
                count_regions(entry.height, entry.width) for entry in entries
            )
        if isinstance(root.header, MemoryHeader):
            with MemoryReader(root.path) as memory:
                description["bytes_of"] = _sum_bytes_by_category(memory, file_sizes)
                for name, binding in memory.bindings.items():
                    description[f"binding {name}"] = binding.settings
    return description | {
        key: value
        for key, value in root.attrs.items()
        if key not in INTERNAL_ATTRIBUTES and value not in (None, {})
    }


def _sum_bytes_by_category(memory: MemoryReader, file_sizes: dict[Path, int]) -> dict[str, int]:
    """Return the bytes of percepts, index, codecs (with bindings) and all other files."""
    root_path, header = memory.store.path, memory.store.header
    categories = {root_path / f"codec-{name}": "codecs" for name in header.codecs}
    categories |= {root_path / f"binding-{name}": "codecs" for name in header.bindings}
    for segment in memory.segments:
        for name in set(segment.group.member_names) - PICTURE_TABLE_ARRAYS:
            is_percept_array = name.removesuffix("_counts") in segment.header.percept_columns
            categories[segment.group.path / name] = "percepts" if is_percept_array else "index"
    totals = dict.fromkeys(("percepts", "index", "codecs", "other"), 0)
    for path, size in file_sizes.items():
        totals[next(filter(None, map(categories.get, path.parents)), "other")] += size
    return totals


def list_pictures(store: AnyPath) -> list[Row]:
    """Return a row for each picture in the store at `store`, or for each event of a forecast.

    A row has the name, the size before any downscaling, and the pixels' digest. In a memory it also
    has the codec and binding, and in one that `sync` maintains, the stored size and source path.
    """
    rows: list[Row] = []
    with acquire_shared_lock(Path(store)):
        root = open_typed_store(Path(store))
        report_orphaned_nodes(root.path)
        if root.kind == "forecast":
            return [event.to_row() for event in read_events(open_store(root.path, ForecastHeader))]
        is_synced = isinstance(root.header, MemoryHeader) and bool(root.header.library)
        for segment in _iter_segments(root):
            encoding = {}
            if isinstance(segment, MemorySegment):
                encoding = {"codec": segment.header.codec, "binding": segment.header.binding}
            rows += [_build_row(entry, encoding, is_synced) for entry in segment.entries]
    return rows


def _build_row(entry: PictureEntry, encoding: dict[str, str], is_synced: bool) -> Row:
    width, height, path = resolve_original(entry.origin, entry.height, entry.width)
    sync_columns = {"stored_height": entry.height, "stored_width": entry.width, "path": path}
    row = {"name": entry.name, "height": height, "width": width, "content": entry.content}
    return {**row, **encoding, **(sync_columns if is_synced else {})}


def _iter_segments(store: Store[Header]) -> Iterator[Segment]:
    if not isinstance(store.header, CollectionHeader):
        raise InputError(f"{store.path}: a {store.kind} store has no pictures to list")
    return map(store.header.open_segment, map(store.open_subgroup, store.header.segments))


@dataclass(frozen=True)
class CorruptionRecord:
    """A row of `info --verify`."""

    picture: str | None  # a picture that cannot be read; None in the row for the file itself
    damage: str  # the error message, which names the corrupt file


def verify_store(store: AnyPath) -> list[CorruptionRecord]:
    """Return a record for each corrupt file in `store`, and each picture that depends on one."""
    with acquire_shared_lock(Path(store)):
        try:
            root = open_typed_store(Path(store))
        except DamageError as error:
            return [CorruptionRecord(None, str(error))]
        report_orphaned_nodes(root.path)
        errors = {name: list(root.iter_corruption_errors([name])) for name in root.member_names}
        records = [CorruptionRecord(None, str(error)) for name in errors for error in errors[name]]
        if not records or not isinstance(header := root.header, CollectionHeader):
            return records
        codec_names = [name for name in errors if name.startswith("codec-")]
        if isinstance(header, MemoryHeader):  # the built-in codec replaces a corrupt copy of itself
            errors |= {name: [] for name in codec_names if find_replacement_codec(name)}
        for name in header.segments:
            try:
                segment = header.open_segment(root.open_subgroup(name))
                dependencies = (
                    segment.header.dependencies
                    if isinstance(segment, MemorySegment)
                    else codec_names
                )
                shared_error = next(
                    (error for member in dependencies for error in errors[member]), None
                )
                if shared_error or errors[name]:
                    indices = range(len(segment.live_rows))
                    errors_by_picture = segment.find_corrupt_pictures(indices, shared_error)
                    records += [
                        CorruptionRecord(picture, str(error))
                        for picture, error in errors_by_picture.items()
                    ]
            except DamageError:
                continue  # the picture names are unreadable too; the file already has a record
        return records
