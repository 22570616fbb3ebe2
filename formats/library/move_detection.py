"""Recognising files and directories that a memory recorded with another path or `FileStat`."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice

from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.library.scan import (
    DirectoryScan,
    ScannedFile,
    has_path_under,
    to_path_prefixes,
)
from cliste_cli.formats.storage.digests import compute_file_digest
from cliste_cli.formats.stores.memory.source_files import SourceFileInfo, to_filesystem_path
from cliste_cli.parallel import map_parallel

MIN_MATCHING_FILE_FRACTION = 0.5  # of a directory's files, for it to count as moved
MAX_SAMPLED_FILES = 16  # per directory, whose digests are computed to confirm a move


def compute_short_file_digest(path: str) -> str:
    """Return the first 16 hex digits of the SHA-256 of the file at the recorded `path`."""
    return compute_file_digest(to_filesystem_path(path))[:16]


def _compute_digest_if_readable(path: str) -> str | None:
    with suppress(OSError):
        return compute_short_file_digest(path) if to_filesystem_path(path).is_file() else None
    return None


def match_files_by_content(
    files: Mapping[str, ScannedFile], unmatched_origins: Mapping[str, SourceFileInfo]
) -> dict[str, str]:
    """Return a one-to-one map from paths in `files` to `unmatched_origins` paths of equal content.

    Only a file whose size equals an origin's is hashed. If its `FileStat` and base name equal an
    origin's too, as after an ancestor directory is renamed, that origin's digest is reused.
    """
    digests_by_stat_and_name = defaultdict(list)
    for path, origin in unmatched_origins.items():
        digests_by_stat_and_name[origin.file_stat, _get_basename(path)].append(origin.digest)
    origin_sizes = {origin.file_stat.size for origin in unmatched_origins.values()}
    digests: dict[str, str | None] = {}
    for path, file in files.items():
        if file.file_stat.size in origin_sizes:
            candidates = set(
                digests_by_stat_and_name.get((file.file_stat, _get_basename(path)), ())
            )
            digests[path] = candidates.pop() if len(candidates) == 1 else None
    paths_to_read = [path for path, digest in digests.items() if not digest]
    computed_digests = track_progress(
        map_parallel(_compute_digest_if_readable, paths_to_read), len(paths_to_read), "file"
    )
    digests.update(zip(paths_to_read, computed_digests, strict=True))
    old_paths: dict[str, str] = {}  # by new path
    matched_old_paths: set[str] = set()
    # Among identical files, prefer the same path, then the same base name, then any.
    for get_key in (str, _get_basename, lambda _: ""):
        available_paths = defaultdict(list)
        for path in reversed(list(unmatched_origins)):
            if path not in matched_old_paths:
                available_paths[unmatched_origins[path].digest, get_key(path)].append(path)
        for path, digest in digests.items():
            if path not in old_paths and (
                matching_paths := available_paths.get((digest or "", get_key(path)))
            ):
                old_paths[path] = matching_paths.pop()
                matched_old_paths.add(old_paths[path])
    return old_paths


def find_moved_directories(
    scan: DirectoryScan, known_directories: Collection[str], origins: Mapping[str, SourceFileInfo]
) -> dict[str, str]:
    """Return a map from vanished `known_directories` to the directories of `scan` they moved to.

    `origins` has the recorded files, by path. A new directory must hold at least half of the old
    one's files under the same relative paths; a sample of them is compared by digest.
    """
    moves: dict[str, str] = {}
    new_directories = [path for path in scan.directories if not has_path_under(path, origins)]
    if not new_directories:
        return moves
    for old_directory in sorted(set(known_directories).difference(scan.directories)):
        (old_prefix,) = to_path_prefixes([old_directory])
        old_files = {
            path[len(old_prefix) :]: origin
            for path, origin in origins.items()
            if path.startswith(old_prefix)
        }
        sampled_origins = _sample_evenly(old_files.values())
        if any(os.path.lexists(origin.filesystem_path) for origin in sampled_origins):
            continue
        for new_directory in new_directories:
            (new_prefix,) = to_path_prefixes([new_directory])
            size_matches = [
                (path, origin)
                for relative_path, origin in old_files.items()
                if (file := scan.files.get(path := new_prefix + relative_path))
                and file.file_stat.size == origin.file_stat.size
            ]
            if old_files and len(size_matches) >= MIN_MATCHING_FILE_FRACTION * len(old_files):
                digest_matches = [
                    _compute_digest_if_readable(path) == origin.digest
                    for path, origin in _sample_evenly(size_matches)
                ]
                if sum(digest_matches) > MIN_MATCHING_FILE_FRACTION * len(digest_matches):
                    moves[old_directory] = new_directory
                    new_directories.remove(new_directory)
                    break
    return moves


def _sample_evenly[T](items: Collection[T]) -> Iterable[T]:
    return islice(items, 0, None, len(items) // MAX_SAMPLED_FILES + 1)


def _get_basename(path: str) -> str:
    return path.rpartition("/")[2]
