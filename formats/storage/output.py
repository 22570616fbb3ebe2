"""The interface by which jobs write outputs.

An output is checked by `guards`, built in a directory from `staging`, and moved to its path by
`publishing`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import path_exists
from cliste_cli.formats.storage import guards, staging
from cliste_cli.formats.storage.files import move_path, update_mtime
from cliste_cli.formats.storage.group import list_node_names, write_group_metadata
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.locks import acquire_exclusive_lock, acquire_shared_lock
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.publishing import (
    install_store,
    list_orphaned_nodes,
    read_root_metadata,
    remove_node,
    remove_orphaned_nodes,
)
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.storage.store import Store

# Returns whether any input that the store skipped has become readable.
type RetryPredicate = Callable[[Store[Header]], bool]
LATENTS_SUFFIX = ".latents"  # of the work directory for latents, in a job that encodes and binds
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputSpec:
    """An output's path, the job that writes it, and the user's --overwrite and --skip-bad."""

    path: Path
    job_spec: JobSpec
    overwrite: bool = False
    skip_bad: bool = False

    def check_no_input_overlap(self, target_paths: Iterable[Path]) -> None:
        """Raise `InputError` if writing any of `target_paths` would change an input of the job."""
        guards.check_no_input_overlap(target_paths, self.job_spec.paths)


@contextmanager
def open_staging_area(output: OutputSpec, suffix: str = "") -> Iterator[StagingArea]:
    """Lock the work directory of `output`, named with `suffix`, and yield the job's staging area.

    The directory is removed on success, and on a failure that left nothing to resume from. The
    job's input stores get shared locks, so that none is overwritten while it runs.
    """
    job_spec = output.job_spec
    with ExitStack() as input_locks:
        for store_path in filter(Path.is_dir, dict.fromkeys(job_spec.paths)):
            input_locks.enter_context(acquire_shared_lock(store_path))
        job_id = job_spec.resume_key or job_spec.identity
        with staging.lock_staging_area(output.path, job_id, suffix) as staging_area:
            job_spec.access_policy.restrict_mode(staging_area.work_directory)
            yield staging_area


@contextmanager
def stage_store(
    output: OutputSpec, should_retry: RetryPredicate | None = None
) -> Iterator[StagingArea | None]:
    """Yield a staging area to fill and pass to `publish_store`, or None if `output` is up to date.

    A store that skipped bad files is rebuilt if `should_retry` returns True for it. By default the
    job's batch inputs are tried again; a job without any rebuilds it only with --overwrite.
    """
    if not should_retry and output.job_spec.batch_inputs:
        should_retry = partial(_has_recovered_inputs, output.job_spec)
    output.check_no_input_overlap([output.path])
    with open_staging_area(output) as staging_area:
        if _is_up_to_date(output, should_retry):
            staging_area.should_discard_other_jobs = False
            remove_orphaned_nodes(output.path)
            update_mtime(output.path)
            log.info("%s is up to date", output.path)
            yield None
        else:
            guards.check_writable(output.path)
            yield staging_area


def _has_recovered_inputs(job_spec: JobSpec, store: Store[Header]) -> bool:
    return job_spec.has_recovered_inputs(store.header.skipped)


def _is_up_to_date(output: OutputSpec, should_retry: RetryPredicate | None) -> bool:
    """Return whether the output is an intact result of the same job.

    Raises `InputError` if it exists, is not up to date, and may not be replaced.
    """
    if not (store := guards.open_existing_store(output.path)):
        return False
    reason = "exists, and was made from other inputs or options"
    should_restore_forgotten = output.overwrite and "last_forgotten" in store.attrs
    if store.provenance.call == output.job_spec.identity and not should_restore_forgotten:
        if store.header.skipped and (should_retry(store) if should_retry else output.overwrite):
            guards.check_replaceable(store)
            return False
        if store.header.skipped and not output.skip_bad:
            raise InputError(
                f"{output.path}: was made without some bad files; --skip-bad accepts that"
                + ("" if should_retry else ", and --overwrite tries them again")
            )
        if next(store.iter_corruption_errors(), None) is None:
            return True
        reason = "is corrupt"
    guards.check_replaceable(store)
    if not output.overwrite:
        raise InputError(f"{output.path}: {reason}; --overwrite replaces it")
    return False


def publish_store(output: OutputSpec, staging_area: StagingArea, header: Header) -> None:
    """Write the root metadata with `header` in `staging_area`, and commit the store to `output`.

    The store is no more accessible than the job's inputs.
    """
    write_group_metadata(
        staging_area.path,
        output.job_spec.build_root_attributes(header),
        {*list_node_names(staging_area.path), *header.member_names},
    )
    if staging_area.base_metadata is None and not guards.is_missing_or_empty(output.path):
        raise InputError(f"{output.path}: appeared during this command; move it, and run it again")
    for directory in (staging_area.work_directory, staging_area.path, output.path):
        output.job_spec.access_policy.restrict_mode(directory)
    commit_store(staging_area, output.path)


def commit_store(staging_area: StagingArea, store_path: Path) -> None:
    """Move the complete store in `staging_area` to `store_path`, and remove orphaned nodes.

    Raises `InputError` if the root metadata has changed since staging began, by a manual edit or
    by a writer that the lock does not reach.
    """
    if read_root_metadata(store_path) != staging_area.base_metadata:
        raise InputError(
            f"{store_path}: something else changed it during this command; run it again"
        )
    install_store(staging_area.path, staging_area.work_directory, store_path.resolve())


def remove_stale_data(output: OutputSpec) -> None:
    """Remove the orphaned nodes of `output`, and the latents that an unfinished job saved for it.

    Waits for the store's readers first, without blocking other writers meanwhile.
    """
    if path_exists(staging.get_work_directory(output.path.resolve(), LATENTS_SUFFIX)):
        with open_staging_area(output, LATENTS_SUFFIX):
            pass  # a successful exit removes the work directory
    if orphaned_paths := list_orphaned_nodes(output.path):
        with acquire_exclusive_lock(output.path):
            pass  # every later reader gets a root that lists none of `orphaned_paths`
        with open_staging_area(output) as staging_area:
            staging_area.should_discard_other_jobs = False
            for node_path in set(orphaned_paths).intersection(list_orphaned_nodes(output.path)):
                remove_node(node_path)


def check_output_files(output: OutputSpec, target_paths: Sequence[Path]) -> None:
    """Raise `InputError` unless the job of `output` may write plain files at `target_paths`.

    Inputs and directories are never replaced, and other files only with --overwrite.
    """
    output.check_no_input_overlap(target_paths)
    guards.check_file_targets(target_paths, output.overwrite)


@contextmanager
def stage_file(output: OutputSpec) -> Iterator[Path]:
    """Yield a temporary path with the file name of `output`, and move it there on success."""
    check_output_files(output, [output.path])
    with open_staging_area(output) as staging_area:
        check_output_files(output, [output.path])  # the lock's previous holder may have written it
        staged_path = staging_area.path / output.path.name
        try:
            yield staged_path
            move_path(staged_path, output.path.resolve(), output.job_spec.access_policy)
        finally:
            staged_path.unlink(missing_ok=True)


def publish_files(
    output: OutputSpec,
    staging_directory: Path,
    relative_paths: Iterable[str],
    is_shared: bool = False,
) -> None:
    """Move the files `relative_paths` from `staging_directory` to the directory of `output`.

    If that directory exists, or `is_shared` with other jobs, the files are moved one by one.
    Otherwise `staging_directory` is renamed to it, so it must hold no other files.
    """
    output_directory, access_policy = output.path, output.job_spec.access_policy
    if is_shared or path_exists(output_directory):
        with suppress(FileExistsError):
            output_directory.mkdir()
            access_policy.restrict_mode(output_directory)
        for relative_path in relative_paths:
            target_path = output_directory / relative_path
            target_path.parent.mkdir(parents=True, exist_ok=True)
            move_path(staging_directory / relative_path, target_path, access_policy)
    else:
        access_policy.restrict_mode(staging_directory)
        staging_directory.rename(output_directory.resolve())
    update_mtime(output_directory)
