"""The `forget` job: removes pictures from a memory, and erases their data."""

import logging
from collections.abc import Iterable
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.name_patterns import match_name_patterns
from cliste_cli.formats.batch.rows import format_cell, format_count
from cliste_cli.formats.media.input_types import AnyPath
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.locks import check_not_locked_by_thread
from cliste_cli.formats.storage.output import OutputSpec, open_staging_area, remove_stale_data
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.publishing import list_orphaned_nodes, remove_orphaned_nodes
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.memory.segments import MemoryHeader
from cliste_cli.formats.stores.memory.transaction import MemoryTransaction
from cliste_cli.jobs.results import JobResult

log = logging.getLogger(__name__)


def forget_pictures(names: str | Iterable[str], memory: AnyPath) -> JobResult:
    """Erase the pictures that match `names` (names or globs) from `memory`, and return its path."""
    patterns = sorted({names} if isinstance(names, str) else set(names))
    path = Path(memory)
    open_store(path, MemoryHeader)  # rejects a mistyped path before creating a work directory
    check_not_locked_by_thread(path)
    output = OutputSpec(path, JobSpec.from_inputs("forget", {}, {}))
    try:
        with open_staging_area(output) as staging_area:
            transaction = MemoryTransaction(open_store(path, MemoryHeader), staging_area)
            previous_count = transaction.store.header.pictures
            remove_orphaned_nodes(path)
            # A repeated call, as after a kill, must succeed, and not match its names as globs.
            last_call_digest = transaction.store.header.last_forgotten
            if last_call_digest != _compute_call_digest(transaction, patterns):
                transaction.remove_pictures(matched_names := _select_names(transaction, patterns))
                skipped = {
                    name: cause
                    for name, cause in transaction.store.header.skipped.items()
                    if name not in matched_names
                }
                transaction.commit(
                    last_forgotten=_compute_call_digest(transaction, patterns), skipped=skipped
                )
            remaining_count = open_store(path, MemoryHeader).header.pictures
        remove_stale_data(output)
    except KeyboardInterrupt:
        if list_orphaned_nodes(path):
            log.warning("%s: the bytes of the forgotten pictures are still on the disk", path)
        raise
    log.info(
        "forgot %s, leaving %d; separate copies, such as latents and hits, are not touched",
        format_count(previous_count - remaining_count),
        remaining_count,
    )
    return JobResult.from_store(path)


def _compute_call_digest(transaction: MemoryTransaction, patterns: list[str]) -> str:
    """Return a digest of `patterns` and of the pictures that the memory currently holds."""
    return compute_digest(
        [
            patterns,
            [entry.name for entry in transaction.entries],
            len(transaction.unreadable_segments),
        ]
    )


def _select_names(transaction: MemoryTransaction, patterns: list[str]) -> set[str]:
    """Return the names of the pictures and unreadable segments that `patterns` match."""
    names = [entry.name for entry in transaction.entries]
    names += [
        name
        for segment in transaction.unreadable_segments
        for name, _ in segment.recovered_rows
        if name
    ]
    unreadable_segment_names = {segment.path.name for segment in transaction.unreadable_segments}
    segment_names = unreadable_segment_names.intersection(patterns)
    names_by_pattern = match_name_patterns(names, set(patterns) - segment_names)
    for pattern, matched_names in sorted(names_by_pattern.items()):
        # Brackets are common in names: repeating a[1].png must not remove a1.png.
        if len(matched_names) == 1 and _is_bracket_match(pattern, *matched_names):
            matched_names.clear()
        if not matched_names:
            if transaction.unreadable_segments:
                raise InputError(f"{pattern}: may be in {transaction.unreadable_segments[0].error}")
            raise InputError(f"{transaction.store.path}: holds no picture named {pattern}")
    return segment_names.union(*names_by_pattern.values())


def _is_bracket_match(pattern: str, name: str) -> bool:
    """Return whether `pattern`, known to match `name`, has brackets as its only wildcard."""
    return "*" not in pattern and "?" not in pattern and pattern not in (name, format_cell(name))
