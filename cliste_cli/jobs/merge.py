"""The `merge` job: joins stores of one kind, without encoding their pictures again."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cliste_cli.copies.grouping import group_edges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath, PathInput, to_path_list
from cliste_cli.formats.storage.collection import deduplicate_names, open_segments
from cliste_cli.formats.storage.collection_writer import CollectionWriter
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.locks import acquire_shared_lock
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores import forecast_store, hits_store, latents_store, pictures_store
from cliste_cli.formats.stores.copies_store import CopiesHeader, read_edges, write_edges
from cliste_cli.formats.stores.forecast_store import ForecastHeader
from cliste_cli.formats.stores.hits_store import HitsHeader
from cliste_cli.formats.stores.latents_store import LatentsHeader, LatentsReader
from cliste_cli.formats.stores.memory.compaction import merge_memories
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.formats.stores.memory_reference import (
    compute_relative_memory_path,
    resolve_memory_path,
)
from cliste_cli.formats.stores.pictures_store import PicturesHeader
from cliste_cli.jobs.results import JobResult

# The inputs of which each shard has a different part.
SHARDED_INPUT_ROLES = "pictures", "cues", "latents", "videos"


def merge_stores(parts: PathInput, out: AnyPath, *, overwrite: bool = False) -> JobResult:
    """Merge the stores `parts` into `out`, and return its path.

    They are all memories, latents, pictures, hits or forecasts, or the shards of one `copies`.
    """
    paths = to_path_list(parts)
    if not paths:
        raise InputError("there is nothing to merge: expected at least one store")
    with ExitStack() as locks:
        for path in paths:
            locks.enter_context(acquire_shared_lock(path))
        header_types = PicturesHeader, HitsHeader, CopiesHeader, LatentsHeader, MemoryHeader
        first = open_store(paths[0], *header_types, ForecastHeader)
        stores = validate_and_sort_shards([open_store(path, type(first.header)) for path in paths])
        job_spec = JobSpec.from_inputs(
            "merge", {}, {str(index): store for index, store in enumerate(stores)}
        )
        output = OutputSpec(Path(out), job_spec, overwrite, skip_bad=True)
        with stage_store(output, should_retry=lambda _: False) as staging_area:
            if staging_area:
                staging_area.clear()
                header = _write_merged_store(staging_area.path, stores, output.path)
                publish_store(output, staging_area, header)
    return JobResult.from_store(output.path)


def validate_and_sort_shards(stores: list[Store[Any]]) -> list[Store[Any]]:
    """Return `stores` sorted by shard index, or unchanged if none is a shard.

    Raise `InputError` unless the shards are all those of one job, once each.
    """
    shards = [(store.provenance.shard, store) for store in stores if store.provenance.shard]
    if not shards:
        return stores
    first_shard, first = shards[0]
    for store in stores:
        if not (shard := store.provenance.shard):
            raise InputError(f"{store.path}: is not a shard, as {first.path} is; merge those first")
        header = store.header
        if isinstance(header, MemoryHeader) and header.library and not header.library.finished:
            raise InputError(f"{store.path}: its sync has not finished; run that again")
        settings = _get_shared_settings(shard, store)
        for mismatch, expected in _get_shared_settings(first_shard, first).items():
            if settings[mismatch] != expected:
                raise InputError(
                    f"{store.path}: made with {mismatch} than {first.path}; make both alike"
                )
    shard_count, occurrences = first_shard.count, Counter(shard.index for shard, _ in shards)
    for index in range(min(shard_count, len(stores) + 1)):
        if occurrences[index] != 1:
            cause = "is given twice" if occurrences[index] else "is missing"
            raise InputError(f"shard {index}/{shard_count} {cause}; merge needs each exactly once")
    return [store for _, store in sorted(shards, key=lambda pair: pair[0].index)]


def _get_shared_settings(shard: Shard, store: Store[Header]) -> dict[str, object]:
    """Return the values that all shards of a job share, keyed by the text for a mismatch."""
    inputs = store.provenance.inputs
    shared_inputs = {role: inputs[role] for role in inputs if role not in SHARDED_INPUT_ROLES}
    return {
        "another N": shard.count,
        "another input list": shard.whole,
        "other options": (store.provenance.options, shared_inputs),
    }


def _merge_mappings[T](mappings: Iterable[Mapping[str, T] | None]) -> dict[str, T]:
    return {key: value for mapping in mappings for key, value in (mapping or {}).items()}


def _write_merged_store(directory: Path, stores: Sequence[Store[Any]], output_path: Path) -> Header:
    """Write the arrays of `stores` into the staging `directory`, and return the merged header."""
    first, headers = stores[0], [store.header for store in stores]
    skipped = _merge_mappings(header.skipped for header in headers)
    if isinstance(first.header, MemoryHeader):
        return merge_memories(directory, stores, skipped)
    if isinstance(first.header, CopiesHeader):
        if not first.provenance.shard:
            raise InputError(f"{first.path}: is not a shard; merge the memories, then run copies")
        edges = group_edges(edge for store in stores for edge in read_edges(store))
        memory = compute_relative_memory_path(resolve_memory_path(first), output_path)
        return write_edges(directory, edges, memory)
    if isinstance(first.header, ForecastHeader):
        return forecast_store.merge_forecasts(directory, stores, skipped)
    if isinstance(first.header, LatentsHeader):
        if any(header.codecs != first.header.codecs for header in headers):
            raise InputError(f"{first.path}: other parts have another codec; bind each, then merge")
        writer = _copy_pictures(stores, CollectionWriter(directory, latents_store.LAYOUT))
        LatentsReader(first.path).newest_codec.copy_into(directory)
        return writer.build_header(LatentsHeader, codecs=first.header.codecs, skipped=skipped)
    writer = _copy_pictures(stores, CollectionWriter(directory, pictures_store.LAYOUT))
    truth = _merge_mappings(header.truth for header in headers)
    if isinstance(first.header, HitsHeader):
        answers = {
            answer.cue: answer
            for store in reversed(stores)
            for answer in hits_store.read_answers(store)
        }
        hits_store.write_answers(directory, [answers[entry.name] for entry in writer.entries])
        memory = compute_relative_memory_path(resolve_memory_path(first), output_path)
        return writer.build_header(HitsHeader, memory=memory, truth=truth, skipped=skipped)
    return writer.build_header(
        PicturesHeader,
        truth=truth or None,
        readers=_merge_mappings(header.readers for header in headers) or None,
        recalled=_merge_mappings(header.recalled for header in headers) or None,
        skipped=skipped,
    )


def _copy_pictures(stores: Sequence[Store[Any]], writer: CollectionWriter) -> CollectionWriter:
    """Copy each picture of `stores` once into `writer`, and return `writer`."""
    segments = [segment for store in stores for segment in open_segments(store)]
    new_names = deduplicate_names(
        (segment.group.path.parent, segment.entries) for segment in segments
    )
    records = (
        record
        for segment, names in zip(segments, map(set, new_names), strict=True)
        for record in segment.iter_records(segment.layout)
        if record.entry.name in names
    )
    writer.extend(records, is_resumable=False)
    return writer
