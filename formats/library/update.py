"""Executing a `SyncPlan`, in commits that each leave a consistent, searchable memory."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.library.plan import SyncPlan, compute_attempt_digest
from cliste_cli.formats.library.reading import FileReadTask, read_files
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.storage.collection import PictureRecord
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.latents_store import encode_records
from cliste_cli.formats.stores.memory.percepts import StoredBinding, bind_records
from cliste_cli.formats.stores.memory.row_overrides import TOMBSTONE
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.formats.stores.memory.source_files import SkippedFile, SourceFileInfo, SyncState
from cliste_cli.formats.stores.memory.transaction import MemoryTransaction, RecordBatch
from cliste_cli.picture import Picture

INITIAL_COMMIT_INTERVAL = 3.0  # seconds
MAX_COMMIT_INTERVAL = 60.0  # seconds
COMMIT_INTERVAL_GROWTH = 3  # the ratio of each commit interval to the previous one
MAX_UNCOMMITTED_PIXELS = 1 << 29  # bounds the percepts held in RAM
type RecordsByPath = dict[str, list[PictureRecord]]
log = logging.getLogger(__name__)


class SyncExecutor:
    """Applies `plan` to the memory of `transaction`.

    The constructor stages the plan's row overrides. Then call `encode_files` if the plan has read
    tasks, and `finish`.
    """

    def __init__(
        self,
        transaction: MemoryTransaction,
        plan: SyncPlan,
        sync_state: SyncState,
        decode_options: DecodeOptions,
    ) -> None:
        self._transaction: MemoryTransaction | None = transaction
        self.memory_path, self.staging_area = transaction.store.path, transaction.staging_area
        self.plan, self.decode_options = plan, decode_options
        self.sync_state = replace(
            sync_state,
            folders=sorted(plan.directories),
            emptied=plan.emptied_file_counts,
            finished=False,
        )
        self.bad_files: dict[str, tuple[SkippedFile, str]] = {}  # by path, with the error message
        self.added_count = self.changed_count = 0
        transaction.apply_overrides(plan.row_overrides)

    @property
    def transaction(self) -> MemoryTransaction:
        """The open transaction. After a commit, the next access opens a new one."""
        self._transaction = self._transaction or MemoryTransaction(
            open_store(self.memory_path, MemoryHeader), self.staging_area
        )
        return self._transaction

    def encode_files(self, codec: StoredCodec, binding: StoredBinding, device: str) -> None:
        """Encode the plan's files with `codec` and `binding` on `device`, committing periodically.

        The finished files are committed even if an error or a signal stops the loop.
        """
        uncommitted: RecordsByPath = {}
        pixel_count, interval = 0, INITIAL_COMMIT_INTERVAL
        encoded_files = self._iter_encoded_files(codec, binding, device)
        deadline = time.monotonic() + interval
        try:
            for path, records in encoded_files:
                if uncommitted and (
                    time.monotonic() > deadline or pixel_count > MAX_UNCOMMITTED_PIXELS
                ):
                    batch, uncommitted, pixel_count = uncommitted, {}, 0
                    self._commit_files(batch, codec, binding)
                    interval = min(COMMIT_INTERVAL_GROWTH * interval, MAX_COMMIT_INTERVAL)
                    deadline = time.monotonic() + interval
                uncommitted[path] = records
                pixel_count += sum(record.entry.area for record in records)
        finally:
            if uncommitted:
                self._commit_files(uncommitted, codec, binding)

    def finish(self, **header_fields: Any) -> None:
        """Make the last commit, which marks the sync as finished and sets `header_fields`."""
        self.sync_state = replace(self.sync_state, finished=True)
        rechecked_paths = self.sync_state.bad.keys() - self.plan.known_bad_paths
        self._commit(self.bad_files.keys() | rechecked_paths, **header_fields)

    def _iter_encoded_files(
        self, codec: StoredCodec, binding: StoredBinding, device: str
    ) -> Iterator[tuple[str, list[PictureRecord]]]:
        """Yield the path of each readable file, with the records of its pages."""
        pending_origins: dict[str, SourceFileInfo] = {}  # by name, of the pictures being encoded
        tasks = {task.path: task for task in self.plan.read_tasks}

        def iter_pictures() -> Iterator[Picture]:
            for picture, origin in read_files(
                track_progress(tasks.values(), len(tasks), "file"),
                self.decode_options,
                self.sync_state.full_size,
                self._record_bad_file,
            ):
                replaced_names = self.plan.replaced_names.get(origin.path, ())
                if (
                    origin.page_number
                    and picture.name in self.plan.used_names
                    and picture.name not in replaced_names
                ):
                    cause = f"{origin.path}: another picture is named {picture.name}; rename one"
                    self._record_bad_file(tasks[origin.path], InputError(cause))
                else:
                    pending_origins[picture.name] = origin
                    yield picture

        def attach_origin(record: PictureRecord) -> PictureRecord:
            entry = replace(record.entry, origin=pending_origins.pop(record.entry.name).json_text)
            return PictureRecord(entry, record.arrays)

        records = bind_records(encode_records(codec.load(device), iter_pictures()), codec, binding)
        groups = groupby(records, lambda record: pending_origins[record.entry.name].path)
        return ((path, list(map(attach_origin, page_records))) for path, page_records in groups)

    def _record_bad_file(self, task: FileReadTask, error: InputError) -> None:
        """Log and record a file's first error. After an OS error, every later sync retries it."""
        os_errno = getattr(error.__cause__, "errno", None)
        digest = "" if os_errno else compute_attempt_digest(task.file_stat, self.decode_options)
        if task.path not in self.bad_files:
            self.bad_files[task.path] = SkippedFile(task.picture_name, digest), str(error)
            log.warning("%s", error)

    def _commit_files(
        self, files: RecordsByPath, codec: StoredCodec, binding: StoredBinding
    ) -> None:
        """Commit the records of `files`, in place of those files' earlier pictures."""
        replaced_names = [name for path in files for name in self.plan.replaced_names.get(path, ())]
        records = [record for page_records in files.values() for record in page_records]
        self.transaction.apply_overrides(dict.fromkeys(replaced_names, TOMBSTONE))
        self.transaction.add_pictures(
            RecordBatch(records, sum(record.entry.area for record in records), codec, binding)
        )
        self._commit(files)
        changed_count = sum(len(files[path]) for path in files if path in self.plan.replaced_names)
        self.added_count += len(records) - changed_count
        self.changed_count += changed_count

    def _commit(self, checked_paths: Iterable[str], **header_fields: Any) -> None:
        """Commit the transaction, recording for each of `checked_paths` whether it is bad now."""
        bad_files = dict(self.sync_state.bad)
        messages = dict(self.transaction.store.header.skipped)
        checked_paths = list(checked_paths)
        for path in checked_paths:
            if path in bad_files:
                messages.pop(bad_files.pop(path).name, None)
        for path in checked_paths:
            if path in self.bad_files:
                skipped_file, message = self.bad_files[path]
                bad_files[path] = skipped_file
                messages[skipped_file.name] = message
        self.sync_state = replace(self.sync_state, bad=bad_files)
        appended = self.transaction.store.header.appended or 1  # so that --overwrite refuses it
        self.transaction.commit(
            library=self.sync_state, skipped=messages, appended=appended, **header_fields
        )
        self._transaction = None
