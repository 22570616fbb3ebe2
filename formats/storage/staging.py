"""The work directory OUT.partial, in which jobs stage an output and keep their checkpoints.

Saved work is removed only by a job that succeeds. The layout is:

    OUT.partial/cliste.lock   the write lock
                call-ID       an empty marker: the ID of the job that owns the files beside it
                draft/        the staging directory; checkpoints are its siblings
                other-ID/     the staging directory and checkpoints of each later unfinished job
"""

import errno
import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cliste_cli.errors import DamageError, InputError, attach_filename_to_errors
from cliste_cli.formats.batch.file_types import is_directory, is_file, path_exists
from cliste_cli.formats.batch.signals import defer_stop_signals
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.digests import compute_file_digest
from cliste_cli.formats.storage.files import is_mount_point, list_directory, remove_path
from cliste_cli.formats.storage.group import Group, open_group
from cliste_cli.formats.storage.locks import (
    FALLBACK_LOCK_FILENAME,
    LOCK_FILENAME,
    acquire_write_lock,
)
from cliste_cli.formats.storage.publishing import (
    SWAP_JOURNAL_FILENAME,
    finish_root_swap,
    read_root_metadata,
)

NO_SPACE_ERRNOS = {errno.EDQUOT, errno.EFBIG, errno.ENOSPC}
log = logging.getLogger(__name__)


@dataclass
class StagingArea:
    """One job's directories, with any files that an interrupted run of that job left in them."""

    scratch_directory: Path  # holds `path` and the checkpoints; emptied on success
    work_directory: Path  # the locked OUT.partial: `scratch_directory` or its parent
    base_metadata: bytes | None  # the output's root metadata, to detect a concurrent change
    should_discard_other_jobs: bool = True  # whether success makes other jobs' work obsolete

    @property
    def path(self) -> Path:
        """The staging directory, whose content becomes the output."""
        return self.scratch_directory / "draft"

    def clear(self) -> None:
        """Empty the staging directory, for a writer that does not resume."""
        remove_path(self.path)
        self.path.mkdir()


class ChecksumManifest:
    """The digests of staged plain files, by which a resumed job recognises its complete files."""

    def __init__(self, staging_area: StagingArea) -> None:
        self.staging_area = staging_area
        self.path = staging_area.scratch_directory / "ledger"
        self.digests: dict[str, str] = {}  # by relative path
        for line in self.path.read_bytes().splitlines() if path_exists(self.path) else ():
            with suppress(ValueError, TypeError):  # an empty, truncated or corrupt line
                self.digests.update([json.loads(line)])

    def record_digest(self, relative_path: str) -> None:
        """Append the digest of the staged file `relative_path` to the manifest file."""
        digest = compute_file_digest(self.staging_area.path / relative_path)
        with self.path.open("a") as manifest_file:
            manifest_file.write(f"\n{json.dumps([relative_path, digest])}")

    def has_matching_digest(self, directory: Path, relative_path: str) -> bool:
        """Return whether `directory / relative_path` has the digest from an earlier run."""
        file_path = directory / relative_path
        return (
            relative_path in self.digests
            and is_file(file_path)
            and compute_file_digest(file_path) == self.digests[relative_path]
        )

    def verify_or_remove_file(self, relative_path: str) -> bool:
        """Return whether the staged file `relative_path` matches its digest; if not, remove it."""
        if not (is_valid := self.has_matching_digest(self.staging_area.path, relative_path)):
            remove_path(self.staging_area.path / relative_path)
        return is_valid


def get_work_directory(target_path: Path, suffix: str = "") -> Path:
    """Return the work directory of the output `target_path`, with `suffix` before ".partial".

    It is a sibling of the output, or a child if the output is a mount point or its parent is not
    writable.
    """
    if is_directory(target_path) and (
        is_mount_point(target_path) or not os.access(target_path.parent, os.W_OK)
    ):
        return target_path / f"{suffix}.partial"
    return target_path.with_name(f"{target_path.name}{suffix}.partial")


def recover_interrupted_swap(store_path: Path) -> None:
    """Finish the root swap of `store_path`, if a killed writer left its journal."""
    resolved_path = store_path.resolve()
    if path_exists(journal_path := get_work_directory(resolved_path) / SWAP_JOURNAL_FILENAME):
        try:
            with defer_stop_signals():
                finish_root_swap(journal_path.parent, resolved_path)
        except OSError as error:
            # If there is root metadata now, the writer was still running and finished the swap.
            if read_root_metadata(resolved_path) is None:
                cause = "the command that is replacing it has not finished"
                raise InputError(f"{store_path}: {cause}; run it again") from error


@contextmanager
def lock_staging_area(output_path: Path, job_id: str, suffix: str = "") -> Iterator[StagingArea]:
    """Lock the work directory of `output_path`, and yield the staging area of the job `job_id`.

    The job's files are removed on success, and on a failure that saved nothing to resume from.
    Success removes other jobs' files too, unless the block clears `should_discard_other_jobs`.
    `suffix` is passed to `get_work_directory`.
    """
    resolved_path = output_path.resolve()
    work_directory = get_work_directory(resolved_path, suffix)
    with attach_filename_to_errors(output_path), acquire_write_lock(work_directory, resolved_path):
        finish_root_swap(work_directory, resolved_path)
        staging_area = StagingArea(
            _choose_scratch_directory(work_directory, job_id),
            work_directory,
            read_root_metadata(resolved_path),
        )
        try:
            staging_area.path.mkdir(parents=True, exist_ok=True)
            yield staging_area
        except BaseException as error:
            if isinstance(error, OSError) and _is_out_of_space_in(work_directory, error):
                # Report the output, since the paths of staged files mean nothing to the user.
                error.filename = os.fspath(output_path)
            if not _has_saved_files(staging_area):
                _discard_work(staging_area, job_id)
            raise
        if staging_area.should_discard_other_jobs:
            for other_job_directory in work_directory.glob("other-*"):
                remove_path(other_job_directory)
            staging_area = StagingArea(work_directory, work_directory, None)
        _discard_work(staging_area, "*")


def _is_out_of_space_in(directory: Path, error: OSError) -> bool:
    return error.errno in NO_SPACE_ERRNOS and directory in Path(str(error.filename)).parents


def _choose_scratch_directory(work_directory: Path, job_id: str) -> Path:
    """Return `work_directory`, marked for `job_id`, or a subdirectory if another job owns it."""
    marker_path = work_directory / f"call-{job_id}"
    subdirectory = work_directory / f"other-{job_id}"
    if path_exists(subdirectory) or set(work_directory.glob("call-*")) - {marker_path}:
        return subdirectory
    if not path_exists(marker_path):
        _discard_work(StagingArea(work_directory, work_directory, None), job_id)
        marker_path.touch()
    return work_directory


def _list_saved_paths(staging_area: StagingArea) -> list[Path]:
    """Return the scratch directory's children, except locks, markers and other jobs' work."""
    directory = staging_area.scratch_directory
    if not path_exists(directory):
        return []
    names = list_directory(directory) - {LOCK_FILENAME, FALLBACK_LOCK_FILENAME}
    return [directory / name for name in names if not name.startswith(("call-", "other-"))]


def _has_saved_files(staging_area: StagingArea) -> bool:
    return any(
        is_file(path)
        for saved_path in _list_saved_paths(staging_area)
        for path in [saved_path, *saved_path.rglob("*")]
    )


def _discard_work(staging_area: StagingArea, job_id_pattern: str) -> None:
    """Remove the markers that match the glob `job_id_pattern`, and the files in `staging_area`.

    The markers go first, so that no job resumes from partly removed work.
    """
    marker_paths = staging_area.scratch_directory.glob(f"call-{job_id_pattern}")
    for path in [*marker_paths, *_list_saved_paths(staging_area)]:
        remove_path(path)
    if staging_area.scratch_directory != staging_area.work_directory:
        remove_path(staging_area.scratch_directory)


def open_verified_group(path: Path) -> Group | None:
    """Return the group that an earlier run staged at `path`, or None if it is missing or corrupt.

    Every byte is verified, and corruption is logged.
    """
    if not path_exists(path / METADATA_FILENAME):
        return None
    try:
        group = open_group(path)
        for error in group.iter_corruption_errors():
            raise error
    except DamageError as error:
        log.warning("%s; doing that work again", error)
        return None
    return group
