"""The `copies` job: the pairs of a memory's pictures that are copies, parts or edits."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from cliste_cli.copies.classification import PairClassifier
from cliste_cli.copies.gallery import Gallery, GalleryEntry
from cliste_cli.copies.grouping import group_edges
from cliste_cli.copies.pairs import CopyEdge, CopyPair, CopyRelation
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_file, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.copies_store import read_edges, write_edges
from cliste_cli.formats.stores.memory.gallery_entries import build_gallery_entries
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.memory_reference import compute_relative_memory_path
from cliste_cli.jobs.cluster import run_shards
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Pixels
lazy from cliste_cli.formats.sheets.copies_html import write_html_report

log = logging.getLogger(__name__)


def find_copies(
    memory: AnyPath,
    out: AnyPath | None = None,
    *,
    html: AnyPath | None = None,
    shard: Shard | None = None,
    scheduler: str = "",
    overwrite: bool = False,
) -> list[CopyPair]:
    """Return the pairs of related pictures in `memory`, by groups.

    They are also written to the copies store `out` and to the page `html`, if given. `shard` limits
    the search to a part of the pictures, and `scheduler` runs all shards on that Dask cluster.
    """
    if shard and scheduler:
        raise InputError("--scheduler makes its own shards; leave --shard out")
    if out and html and Path(html).resolve().is_relative_to(Path(out).resolve()):
        raise InputError(f"{html}: --html must lie outside -o {out}; choose another path")
    with MemoryReader(Path(memory)) as reader, ExitStack() as stack:
        entries = build_gallery_entries(reader)
        digest = compute_digest([(entry.name, entry.original.path) for entry in entries.values()])
        job_spec = JobSpec.from_inputs(
            "copies", {"files": digest}, {"memory": reader}, shard and replace(shard, whole=digest)
        )
        html_output = OutputSpec(Path(html), job_spec, overwrite) if html else None
        html_file = stack.enter_context(stage_file(html_output)) if html_output else None

        def find_edges() -> list[CopyEdge]:
            if not scheduler:
                return _find_edges(reader, entries, shard)
            job = partial(_find_shard_edges, reader.store.path.absolute(), reader.identity, entries)
            return [edge for shard_edges in run_shards(scheduler, job) for edge in shard_edges]

        if out is None:
            edges = find_edges()
        else:
            edges = _write_store(find_edges, reader, OutputSpec(Path(out), job_spec, overwrite))
        pairs = [edge.pair for edge in (edges if out and not shard else group_edges(edges))]
        if html_file:
            write_html_report(html_file, reader, pairs)
    log.info("%s among %s", _describe_pairs(pairs), format_count(len(entries)))
    return pairs


def _describe_pairs(pairs: list[CopyPair]) -> str:
    counts = Counter(pair.relation for pair in pairs)
    groups = format_count(len({pair.group for pair in pairs}), "group")
    totals = ", ".join(f"{counts[name]} {name}" for name in CopyRelation if counts[name])
    return f"{format_count(len(pairs), 'pair')} in {groups} ({totals})" if pairs else "no copies"


def _write_store(
    find_edges: Callable[[], list[CopyEdge]], memory: MemoryReader, output: OutputSpec
) -> list[CopyEdge]:
    """Return the edges in `output`, after writing it unless it is up to date.

    A shard stores all its edges, since only all shards together show which are implied by others.
    """
    with stage_store(output) as staging:
        if staging:
            staging.clear()
            edges = find_edges() if output.job_spec.shard else group_edges(find_edges())
            memory_path = compute_relative_memory_path(memory.store.path, output.path)
            publish_store(output, staging, write_edges(staging.path, edges, memory_path))
    return read_edges(open_store(output.path))


def _find_edges(
    memory: MemoryReader, entries: Mapping[int, GalleryEntry], shard: Shard | None
) -> list[CopyEdge]:
    if not entries:
        return []
    index = memory.index

    def render_picture(picture_id: int) -> Pixels:
        return memory.decode_preview(picture_id, (0, 0, *index.get_size(picture_id)))

    classifier = PairClassifier(Gallery(index, entries, render_picture))
    picture_ids = shard.select_items(list(entries)) if shard else list(entries)
    results = map_parallel(
        lambda picture_id: list(classifier.find_edges(picture_id)),
        picture_ids,
        lambda picture_id: int(index.sizes[picture_id].prod()),
    )
    progress = track_progress(results, len(picture_ids), "picture")
    return [edge for edges in progress for edge in edges]


def _find_shard_edges(
    memory_path: Path, identity: str, entries: Mapping[int, GalleryEntry], shard: Shard
) -> list[CopyEdge]:
    with MemoryReader(memory_path) as memory:
        if memory.identity != identity:
            raise InputError(f"{memory_path}: changed during this command; run it again")
        return _find_edges(memory, entries, shard)
