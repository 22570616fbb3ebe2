"""The `bind` job: creates a memory from a latents store, or appends to one."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath
from cliste_cli.formats.storage.collection import PictureRecord, deduplicate_names
from cliste_cli.formats.storage.guards import is_missing_or_empty
from cliste_cli.formats.storage.output import (
    OutputSpec,
    open_staging_area,
    publish_store,
    stage_store,
)
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.formats.stores.latents_store import LatentsReader
from cliste_cli.formats.stores.memory.corruption import open_for_repair
from cliste_cli.formats.stores.memory.packed_percepts import StoredPacking
from cliste_cli.formats.stores.memory.percepts import BindingOptions, StoredBinding, bind_records
from cliste_cli.formats.stores.memory.segments import (
    MemoryCollectionWriter,
    MemoryHeader,
    SegmentHeader,
)
from cliste_cli.formats.stores.memory.transaction import MemoryTransaction, RecordBatch
from cliste_cli.jobs.results import JobResult
from cliste_cli.picture import REGION_SIZE
from cliste_cli.retrieval.thumbnail import make_thumbnail
from cliste_cli.retrieval.window_hashes.keys import compute_postings
from cliste_cli.vsa.binding import EXACT_DIM
from cliste_cli.vsa.codes import PerceptDtype, PerceptDtypeName
from cliste_cli.vsa.quantiser import quantise_percepts

log = logging.getLogger(__name__)


def bind_latents(
    latents: AnyPath,
    out: AnyPath,
    *,
    dim: Annotated[int | None, ranges.VECTOR_DIMENSION] = None,
    dtype: PerceptDtypeName | None = None,
    quality: Annotated[int | None, ranges.QUALITY] = None,
    seed: Annotated[int | None, ranges.NON_NEGATIVE] = None,
    append: bool = False,
    shard: Shard | None = None,
    overwrite: bool = False,
) -> JobResult:
    """Bind the store `latents` into percepts in the memory `out`, and return the memory's path.

    A percept has `dim` complex components of `dtype`, or is entropy-coded at `quality`. `seed`
    draws the keys. With `append`, settings that are None are taken from the existing memory.
    """
    if append and (overwrite or shard):
        raise InputError("--append excludes --overwrite, --shard and --scheduler")
    options = BindingOptions(dim, PerceptDtype(dtype) if dtype else None, quality, seed)
    with LatentsReader(Path(latents)) as latents_reader:
        binding = options.resolve_binding(latents_reader.newest_codec)
        input_shard = latents_reader.store.provenance.shard
        if shard and input_shard:
            raise InputError(f"{latents_reader.store.path}: is a shard already; leave --shard out")
        if shard:
            output_shard: Shard | None = replace(shard, whole=latents_reader.identity)
        else:
            output_shard = None if append else input_shard
        settings = binding.settings | {"seed": seed or 0}
        if binding.stored_packing:  # output staged under another prior cannot be resumed
            settings["packing"] = binding.stored_packing.name
        job_spec = JobSpec.from_inputs(
            "bind",
            settings,
            {"latents": latents_reader, "codec": latents_reader.newest_codec},
            output_shard,
        )
        # The bad files that the latents store lists were accepted by `encode --skip-bad`.
        output = OutputSpec(Path(out), job_spec, overwrite, skip_bad=True)
        if not append:
            with stage_store(output, should_retry=lambda _: False) as staging_area:
                if staging_area:
                    all_names = latents_reader.names
                    names = shard.select_items(all_names) if shard else all_names
                    header = _write_memory(staging_area, latents_reader, names, binding)
                    publish_store(output, staging_area, header)
            return JobResult.from_store(output.path)
        output.check_no_input_overlap([output.path])
        with open_staging_area(output) as staging_area:
            if is_missing_or_empty(output.path):
                header = _write_memory(staging_area, latents_reader, latents_reader.names, binding)
                publish_store(output, staging_area, replace(header, appended=1))
            else:
                store = open_for_repair(output.path, job_spec)
                transaction = MemoryTransaction(store, staging_area)
                binding = options.resolve_binding(
                    latents_reader.newest_codec, transaction.latest_binding
                )
                _append_pictures(transaction, latents_reader, binding)
    return JobResult.from_store(output.path)


def warm_up_jit(quality: int | None = None) -> None:
    """Load the kernels that binding at `quality` needs, while the previous pipe stage runs."""
    if quality is None:
        quantise_percepts(
            np.ones((1, EXACT_DIM), np.complex64), PerceptDtype.int4, np.zeros(1, np.float32)
        )
    else:
        packing = StoredPacking.fit(open_codec(), quality).packing
        single_region_grid = np.zeros((1, 1, 8, 8, 64), np.float32)
        packing.pack(single_region_grid, 1, 1)
    compute_postings(make_thumbnail(np.zeros((REGION_SIZE, REGION_SIZE, 3), np.uint8)))


def _write_memory(
    staging_area: StagingArea,
    latents_reader: LatentsReader,
    names: list[str],
    binding: StoredBinding,
) -> MemoryHeader:
    """Bind the pictures `names` into `staging_area`, resuming it, and return the header."""
    collection_writer = MemoryCollectionWriter(
        staging_area.path, SegmentHeader.from_binding(latents_reader.newest_codec, binding)
    )
    collection_writer.extend(
        _iter_bound_records(latents_reader, names[len(collection_writer.entries) :], binding)
    )
    latents_reader.newest_codec.copy_into(staging_area.path)
    binding.copy_into(staging_area.path)
    _log_summary(len(collection_writer.entries), binding)
    return MemoryHeader.from_segments(
        collection_writer.open_segments(), latents_reader.store.header.skipped
    )


def _append_pictures(
    transaction: MemoryTransaction, latents_reader: LatentsReader, binding: StoredBinding
) -> None:
    """Add the pictures of `latents_reader` that the memory lacks, and replace its corrupt ones."""
    path, header = transaction.store.path, transaction.store.header
    _, new_names = deduplicate_names(
        [(path, transaction.entries), (latents_reader.store.path, latents_reader.entries)]
    )
    corrupt_names = transaction.find_corrupt_pictures(latents_reader.names)
    pending_names = corrupt_names.union(new_names)
    entries = [entry for entry in latents_reader.entries if entry.name in pending_names]
    if entries:
        names, pixel_count = [entry.name for entry in entries], sum(entry.area for entry in entries)
        transaction.remove_pictures(corrupt_names)
        transaction.add_pictures(
            RecordBatch(
                _iter_bound_records(latents_reader, names, binding),
                pixel_count,
                latents_reader.newest_codec,
                binding,
            )
        )
        skipped = header.skipped | latents_reader.store.header.skipped
        skipped = {name: cause for name, cause in skipped.items() if name not in pending_names}
        transaction.commit(appended=(header.appended or 0) + 1, skipped=skipped)
    else:
        transaction.commit()
    _log_summary(len(entries), binding)
    if corrupt_names:
        log.info("repaired %s", format_count(len(corrupt_names)))
    if ignored_count := len(latents_reader.entries) - len(entries):
        log.info("ignored %s that %s holds already", format_count(ignored_count), path)


def _iter_bound_records(
    latents_reader: LatentsReader, names: list[str], binding: StoredBinding
) -> Iterable[PictureRecord]:
    records = bind_records(latents_reader.iter_records(names), latents_reader.newest_codec, binding)
    return track_progress(records, len(names), "picture")


def _log_summary(picture_count: int, binding: StoredBinding) -> None:
    """Log `picture_count` with the settings, since an append inherits them silently."""
    fixed_size_flags = f"--dim {binding.keys.dim} --dtype {binding.dtype}"
    settings = (
        f"--quality {binding.stored_packing.quality}"
        if binding.stored_packing
        else fixed_size_flags
    )
    log.info("stored %s, at %s", format_count(picture_count), settings)
