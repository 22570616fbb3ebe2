"""What a memory records about the files that `sync` read. See man/stores/synced.txt."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.picture import OriginalInfo


class FileStat(NamedTuple):
    """The metadata that detects a change to a file without reading it.

    It is stored by position, so the order of the fields is part of the file format.
    """

    size: int  # in bytes
    mtime_ns: int
    ctime_ns: int  # unlike the mtime, a program cannot set it back

    @classmethod
    def from_stat(cls, stat_result: os.stat_result) -> FileStat:
        """Return the size and times in `stat_result`."""
        return cls(stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ctime_ns)


class SourceFileInfo(NamedTuple):
    """A picture's source file: one row of a segment's array `origins`.

    It is stored as a JSON list, so the order of the fields is part of the file format.
    """

    path: str  # absolute, and independent of the locale; see `to_filesystem_path`
    file_stat: FileStat
    digest: str  # of the file's bytes
    height: int  # of the upright picture before downscaling, in pixels
    width: int
    page_number: int = 0  # from 1; 0 if the file has only one page
    is_animated: bool = False  # whether the file has more frames than were read
    capture_time: str = ""  # from EXIF; empty if unknown
    alpha_digest: str = ""  # of the alpha channel, which the memory does not store; empty if opaque

    @classmethod
    def from_json(cls, text: str) -> SourceFileInfo | None:
        """Parse `text`, ignoring unknown trailing fields. Returns None if it is empty."""
        if not text:
            return None
        try:
            path, stat_fields, *other_fields = json.loads(text)[: len(cls._fields)]
            return cls(path, FileStat(*stat_fields), *other_fields)
        except (ValueError, TypeError) as error:
            raise DamageError(
                f"invalid row of origins: expected a JSON list of {', '.join(cls._fields)}, "
                f"got {text}"
            ) from error

    @property
    def json_text(self) -> str:
        """The stored form, which `from_json` parses."""
        return json.dumps(self, separators=(",", ":"))

    @property
    def filesystem_path(self) -> Path:
        """The recorded `path`, converted for the current locale."""
        return to_filesystem_path(self.path)

    def read_current_stat(self) -> FileStat | None:
        """Return the file's current size and times, or None if it is missing or inaccessible."""
        try:
            return FileStat.from_stat(self.filesystem_path.stat())
        except OSError:
            return None


def to_filesystem_path(recorded_path: str) -> Path:
    """Return the path whose bytes are `recorded_path` in UTF-8, whatever the locale's encoding."""
    return Path(os.fsdecode(recorded_path.encode(errors="surrogateescape")))


def resolve_original(source_json: str, height: int, width: int) -> OriginalInfo:
    """Return a picture's original size, and its file's path if the file still exists.

    `source_json` is the picture's row of `origins`. If that is empty, the size is the stored one:
    `height` by `width` pixels.
    """
    if not (source := SourceFileInfo.from_json(source_json)):
        return OriginalInfo(width, height)
    path = source.path if source.read_current_stat() else None
    return OriginalInfo(source.width, source.height, path)


def compute_downscale_factor(entry: PictureEntry) -> int:
    """Return the integer factor by which `sync` downscaled `entry`, or 1 if it did not."""
    original = SourceFileInfo.from_json(entry.origin) or entry
    return round(max(original.height, original.width) / max(entry.height, entry.width))


@dataclass(frozen=True)
class SkippedFile:
    """A file that `sync` could not read. Field names are part of the file format."""

    name: str  # the key of its error message in the header's `skipped`
    # A digest of its `FileStat` and the decoding options at the failed attempt. The file is retried
    # when that changes, or always if this is empty.
    tried: str


@dataclass(frozen=True)
class SyncState:
    """The state that `sync` keeps between runs, in the root attribute `library`.

    Field names are part of the file format.
    """

    # The synced directories, and the mount points below them.
    folders: list[str] = field(default_factory=list)
    full_size: bool = False  # whether large pictures are stored without downscaling
    bad: dict[str, SkippedFile] = field(default_factory=dict)  # the unreadable files, by path
    finished: bool = False  # whether the last run completed
    # Directory that has lost nearly all its files, as if unmounted → the number that it had.
    emptied: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_parts(cls, parts: Sequence[SyncState]) -> SyncState:
        """Return the state of a merged memory, given the states of its `parts`."""
        directories = sorted({directory for part in parts for directory in part.folders})
        skipped_files = {path: file for part in parts for path, file in part.bad.items()}
        return cls(directories, any(part.full_size for part in parts), skipped_files, finished=True)
