"""Listing the files below some directories, with their sizes and times, without opening any."""

import hashlib
import marshal
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_directory, path_exists
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.media.listing import decode_file_name, walk_directory
from cliste_cli.formats.stores.memory.source_files import FileStat, to_filesystem_path


class ScannedFile(NamedTuple):
    """A file that a scan found."""

    root_directory: str  # the one of `DirectoryScan.directories` that contains it
    relative_path: str  # from `root_directory`
    file_stat: FileStat


@dataclass
class DirectoryScan:
    """The result of a scan. Paths are absolute strings, in the form of `SourceFileInfo.path`."""

    directories: list[str]
    files: dict[str, ScannedFile] = field(default_factory=dict)  # by path; not only pictures
    mount_points: set[str] = field(default_factory=set)  # below `directories`
    unreadable_paths: dict[str, str] = field(default_factory=dict)  # path → error message

    @classmethod
    def from_directories(cls, directories: Iterable[Path]) -> DirectoryScan:
        """Return a recursive scan of `directories`. One that is inside another is scanned once."""
        roots = list(dict.fromkeys(directory.resolve() for directory in directories))
        roots = [root for root in roots if set(roots).isdisjoint(root.parents)]
        scan = cls([decode_file_name(str(root)) for root in roots])
        for root in roots:
            try:
                cause = "" if path_exists(root) else "no such directory"
            except OSError as error:
                cause = str(error.strerror)
            if cause:
                scan.unreadable_paths[decode_file_name(str(root))] = f"{root}: {cause}"
            elif is_directory(root):
                scan._scan_directory(root)
            else:
                raise InputError(f"{root}: is not a directory")
        return scan

    def compute_digest(self, *settings: object) -> str:
        """Return a digest of the scanned paths, their `FileStat`s, the errors and `settings`."""
        stats = [tuple(file.file_stat) for file in self.files.values()]
        state = self.directories, list(self.files), stats, self.unreadable_paths, repr(settings)
        # From version 3, marshal's output depends on object identity, and not only on values.
        return hashlib.sha256(marshal.dumps(state, 2)).hexdigest()[:16]

    def _scan_directory(self, root: Path) -> None:
        root_directory = decode_file_name(str(root))
        walk_errors = InputErrorCollector()
        root_device = root.stat().st_dev
        directories_on_other_devices = set()
        for relative_path, filesystem_path in walk_directory(root, walk_errors):
            path = decode_file_name(filesystem_path)
            try:
                stat_result = os.stat(filesystem_path)  # noqa: PTH116
            except OSError as error:  # for example, a symlink to an unmounted drive
                self.unreadable_paths[path] = f"{path}: {error.strerror}"
                continue
            file_stat = FileStat.from_stat(stat_result)
            self.files[path] = ScannedFile(root_directory, relative_path, file_stat)
            if stat_result.st_dev != root_device:
                directories_on_other_devices.add(filesystem_path.rpartition("/")[0])
        self.unreadable_paths |= {
            decode_file_name(path): cause for path, cause in walk_errors.messages.items()
        }
        for directory in map(Path, directories_on_other_devices):
            ancestors = (path for path in (directory, *directory.parents) if root in path.parents)
            self.mount_points.update(
                decode_file_name(str(path)) for path in ancestors if _is_device_root(path)
            )


def _is_device_root(directory: Path) -> bool:
    return directory.stat().st_dev != directory.parent.stat().st_dev


def find_symlink_ancestors(paths: Iterable[str]) -> set[str]:
    """Return the ancestors of `paths` that are symlinks, and so may lead to another drive."""
    parents = map(to_filesystem_path, {path.rpartition("/")[0] for path in paths})
    ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    return {decode_file_name(str(path)) for path in filter(os.path.islink, ancestors)}


def to_path_prefixes(directories: Iterable[str]) -> tuple[str, ...]:
    """Return `directories`, each with one trailing slash, as an argument for `str.startswith`."""
    return tuple(f"{directory.rstrip('/')}/" for directory in directories)


def has_path_under(directory: str, paths: Iterable[str]) -> bool:
    """Return whether any of `paths` lies below `directory`."""
    prefix = to_path_prefixes([directory])
    return any(path.startswith(prefix) for path in paths)
