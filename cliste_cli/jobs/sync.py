"""The `sync` job: scan directories, plan the changes to their memory, and execute the plan.

torch is imported only if a picture has to be encoded.
"""

import logging
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.library.plan import MissingFilePolicy, SyncPlan, SyncPlanner
from cliste_cli.formats.library.scan import DirectoryScan
from cliste_cli.formats.library.update import SyncExecutor
from cliste_cli.formats.media.input_types import AnyPath, PathInput, to_path_list
from cliste_cli.formats.media.listing import summarise_ignored_files, validate_prefix
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.files import update_mtime
from cliste_cli.formats.storage.guards import is_missing_or_empty
from cliste_cli.formats.storage.output import (
    OutputSpec,
    open_staging_area,
    publish_store,
    remove_stale_data,
)
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.publishing import read_root_metadata, remove_orphaned_nodes
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores.codec_store import StoredCodec, open_codec
from cliste_cli.formats.stores.memory.corruption import (
    find_newest_codec,
    has_valid_metadata,
    open_for_repair,
    partition_segments,
)
from cliste_cli.formats.stores.memory.percepts import BindingOptions
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.formats.stores.memory.source_files import SyncState, to_filesystem_path
from cliste_cli.formats.stores.memory.transaction import MemoryTransaction
from cliste_cli.jobs.results import JobResult

DEFAULT_QUALITY = 75  # of packed percepts, unless the caller or the memory specifies one
# The number of up-to-date scans that a memory records, so that alternating syncs of different
# directories each skip planning.
MAX_SCAN_DIGESTS = 8
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SyncResult(JobResult):
    """Counts of pictures. `skipped` has all the bad files, including those of earlier runs."""

    added: int = 0
    changed: int = 0
    moved: int = 0
    gone: int = 0  # pictures whose files are missing; with `delete`, they have been forgotten


@dataclass(frozen=True)
class _SyncOptions:
    """The arguments of `sync_directories`, validated and resolved."""

    should_delete: bool
    missing_file_policy: MissingFilePolicy
    quality: int | None
    full_size: bool | None
    codec: StoredCodec | None
    prefix: str
    decode_options: DecodeOptions
    shard: Shard | None
    device: str


def sync_directories(
    folders: PathInput,
    out: AnyPath,
    *,
    delete: bool = False,
    force: bool = False,
    quality: Annotated[int | None, ranges.QUALITY] = None,
    full_size: bool | None = None,
    codec: AnyPath | None = None,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    shard: Shard | None = None,
    device: str = "auto",
) -> SyncResult:
    """Create or update the memory `out` of the pictures in `folders`, and return the counts.

    A directory that is missing, unreadable or newly empty raises `InputError` after the others
    are synchronised. With `delete`, so does one that has lost nearly all its files.

    Args:
        delete: Forget the pictures whose files are missing.
        force: With `delete`, accept that a readable directory has lost all or most of its files.
        quality: Of new packed percepts. By default the memory's latest, or else 75.
        full_size: Do not downscale large pictures. By default the memory's last setting.
        codec: The codec store to encode with. By default the memory's newest.
        reading: The name prefix and the limits on decoding.
        shard: Encode only the files whose paths hash to this shard.
        device: The torch device to encode on.
    """
    directories = to_path_list(folders)
    if not directories:
        raise InputError("no directory is given; expected at least one")
    if force and not delete:
        raise InputError("--force is for --delete; give both, or neither")
    if force:
        missing_file_policy = MissingFilePolicy.FORCE
    else:
        missing_file_policy = MissingFilePolicy.STRICT if delete else MissingFilePolicy.REPORT
    validate_prefix(reading.prefix)
    options = _SyncOptions(
        should_delete=delete,
        missing_file_policy=missing_file_policy,
        quality=quality,
        full_size=full_size,
        codec=open_codec(codec) if codec else None,
        prefix=reading.prefix,
        decode_options=DecodeOptions(reading.bits, reading.max_pixels),
        shard=shard,
        device=device,
    )
    output = OutputSpec(Path(out), _build_job_spec(directories, options))
    output.check_no_input_overlap([output.path])
    if output.path.resolve() in [directory.resolve() for directory in directories]:
        raise InputError(f"{out}: is an input directory; choose another -o")
    with open_staging_area(output) as staging_area:
        scan = DirectoryScan.from_directories(directories)
        result, directory_errors = _sync_memory(scan, output, staging_area, options)
    if delete:
        remove_stale_data(output)
    log.info(
        "%d added, %d changed, %d moved, %d %s, %d bad",
        result.added,
        result.changed,
        result.moved,
        result.gone,
        "gone and forgotten" if delete and result.gone else "gone",
        len(result.skipped),
    )
    if result.skipped and not (
        shard or directory_errors or open_store(output.path, MemoryHeader).header.pictures
    ):
        raise InputError(f"no readable pictures; {next(iter(result.skipped.values()))}")
    if directory_errors:
        raise InputError(f"{'; '.join(directory_errors)}. Nothing from there has been forgotten")
    return result


def _build_job_spec(directories: list[Path], options: _SyncOptions) -> JobSpec:
    shard = options.shard and replace(
        options.shard, whole=compute_digest([str(directory.resolve()) for directory in directories])
    )
    recorded_options = {
        "quality": options.quality,
        "full_size": options.full_size,
        "prefix": options.prefix,
    }
    job_spec = JobSpec.from_inputs("sync", recorded_options, {"codec": options.codec}, shard)
    return replace(job_spec, input_directories=directories)


def _sync_memory(
    scan: DirectoryScan, output: OutputSpec, staging_area: StagingArea, options: _SyncOptions
) -> tuple[SyncResult, list[str]]:
    """Synchronise the memory with `scan`, and return the result and the directories' errors."""
    directory_errors = [
        scan.unreadable_paths[path] for path in scan.directories if path in scan.unreadable_paths
    ]
    scan_digest = _compute_scan_digest(scan, options)
    if is_missing_or_empty(output.path):
        _create_empty_memory(scan, output, staging_area, directory_errors)
    store = open_for_repair(output.path, output.job_spec)
    header = store.header
    if scan_digest in header.in_step and has_valid_metadata(store):
        remove_orphaned_nodes(output.path)
        update_mtime(output.path)
        missing_count = header.in_step[scan_digest]
        return SyncResult(output.path, header.skipped, gone=missing_count), directory_errors
    sync_state = header.library or SyncState()
    if options.full_size is not None:
        sync_state = replace(sync_state, full_size=options.full_size)
    transaction = _begin_transaction(store, staging_area, options.codec)

    plan = _plan_sync(scan, transaction.entries, sync_state, options)
    directory_errors += plan.unmount_warnings
    executor = SyncExecutor(transaction, plan, sync_state, options.decode_options)
    _execute_plan(executor, options, scan_digest, header.in_step)

    store = open_store(output.path, MemoryHeader)
    if not has_valid_metadata(store):
        raise DamageError("; ".join([*directory_errors, _describe_remaining_corruption(store)]))
    result = SyncResult(
        output.path,
        store.header.skipped,
        added=executor.added_count,
        changed=executor.changed_count,
        moved=plan.moved_count,
        gone=len(plan.missing_names),
    )
    return result, directory_errors


def _compute_scan_digest(scan: DirectoryScan, options: _SyncOptions) -> str:
    """Return a digest of `scan` and of the options that decide whether it needs any work."""
    return scan.compute_digest(
        options.should_delete,
        options.full_size,
        options.decode_options.significant_bits,
        options.decode_options.max_pixels,
        str(options.shard),
    )


def _create_empty_memory(
    scan: DirectoryScan, output: OutputSpec, staging_area: StagingArea, directory_errors: list[str]
) -> None:
    """Publish an empty memory, or raise `InputError` if `scan` has no pictures."""
    plan = SyncPlanner(scan, [], SyncState(), DecodeOptions()).build_plan("", lambda _: True)
    if not plan.read_tasks:
        message = f"{', '.join(scan.directories)}: no pictures"
        if plan.ignored_suffix_counts:
            message += f", only {summarise_ignored_files(plan.ignored_suffix_counts)}"
        raise InputError("; ".join(directory_errors) or message)
    # The pictures are listed as inputs, so that the memory inherits their access restrictions.
    picture_paths = [to_filesystem_path(task.path) for task in plan.read_tasks]
    job_spec = replace(
        output.job_spec,
        paths=[*output.job_spec.paths, *picture_paths],
        input_directories=[*map(to_filesystem_path, scan.directories)],
    )
    header = replace(MemoryHeader.from_segments([], {}), appended=1, library=SyncState())
    staging_area.clear()
    publish_store(replace(output, job_spec=job_spec), staging_area, header)
    staging_area.base_metadata = read_root_metadata(output.path)


def _begin_transaction(
    store: Store[MemoryHeader], staging_area: StagingArea, codec: StoredCodec | None
) -> MemoryTransaction:
    """Return a transaction, after repairing the store's copies of `codec` and the shipped codec."""
    transaction = MemoryTransaction(store, staging_area)
    if transaction.repair_codecs(codec):
        transaction.commit()
        transaction = MemoryTransaction(open_store(store.path, MemoryHeader), staging_area)
        log.info("repaired the memory's copy of its codec")
    return transaction


def _plan_sync(
    scan: DirectoryScan,
    entries: Iterable[PictureEntry],
    sync_state: SyncState,
    options: _SyncOptions,
) -> SyncPlan:
    """Return the changes that synchronise a memory's `entries` with `scan`. Writes nothing."""
    planner = SyncPlanner(scan, entries, sync_state, options.decode_options)
    plan = planner.build_plan(
        options.prefix, lambda path: _is_in_shard(path, options.shard), options.missing_file_policy
    )
    if plan.ignored_suffix_counts:
        log.info("ignored %s", summarise_ignored_files(plan.ignored_suffix_counts))
    return plan


def _is_in_shard(path: str, shard: Shard | None) -> bool:
    """Return whether `path` belongs to `shard`, or True if there is no shard.

    Only `path` is hashed, so a file that is added between two shards' runs reassigns no other.
    """
    return not shard or zlib.crc32(path.encode(errors="replace")) % shard.count == shard.index


def _execute_plan(
    executor: SyncExecutor,
    options: _SyncOptions,
    scan_digest: str,
    earlier_scans: Mapping[str, int],
) -> None:
    """Encode, delete and commit as `executor.plan` specifies.

    The last commit records the scans for which a later sync has nothing to do, each as its digest
    and its count of missing pictures. `earlier_scans` stay valid only if no picture changes.
    """
    plan = executor.plan
    if plan.read_tasks:
        _encode_files(executor, options)
    if options.should_delete:
        executor.transaction.remove_pictures(plan.missing_names)
    has_changes = (
        plan.read_tasks or plan.row_overrides or (options.should_delete and plan.missing_names)
    )
    synced_scans = {} if has_changes else dict(list(earlier_scans.items())[1 - MAX_SCAN_DIGESTS :])
    has_files_to_retry = not all(file.tried for file, _ in executor.bad_files.values())
    if not plan.unmount_warnings and not has_files_to_retry:
        synced_scans[scan_digest] = 0 if options.should_delete else len(plan.missing_names)
    executor.finish(in_step=synced_scans)


def _encode_files(executor: SyncExecutor, options: _SyncOptions) -> None:
    """Encode the plan's files, by default with the memory's newest codec and latest quality.

    New percepts are always packed: at `DEFAULT_QUALITY` if the latest ones are not.
    """
    store, latest_binding = executor.transaction.store, executor.transaction.latest_binding
    codec, quality = options.codec or find_newest_codec(store), options.quality
    if quality is None and not (latest_binding and latest_binding.stored_packing):
        quality = DEFAULT_QUALITY
    binding = BindingOptions(quality=quality).resolve_binding(codec, latest_binding)
    executor.encode_files(codec, binding, options.device)


def _describe_remaining_corruption(store: Store[MemoryHeader]) -> str:
    """Return the first corruption that the sync did not repair, and the ways to repair it."""
    _, unreadable_segments = partition_segments(store)
    if unreadable_segments:
        error, repair_hint = unreadable_segments[0].error, unreadable_segments[0].repair_hint
    else:
        shared_members = set(store.member_names) - set(store.header.segments)
        error = next(store.iter_corruption_errors(shared_members))
        repair_hint = "forgetting the pictures that info --verify lists lets sync add them again"
    return (
        f"{str(error).removesuffix(f'; {store.repair_hint}')}; the files do not repair it. "
        f"Merging it with a backup does, or {repair_hint}"
    )
