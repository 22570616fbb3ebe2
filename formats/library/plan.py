"""Planning a sync: comparing a memory's pictures with a scan of their directories."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.library.move_detection import find_moved_directories, match_files_by_content
from cliste_cli.formats.library.naming import NameAllocator, strip_page_suffix
from cliste_cli.formats.library.reading import FileReadTask, read_files
from cliste_cli.formats.library.scan import (
    DirectoryScan,
    ScannedFile,
    find_symlink_ancestors,
    has_path_under,
    to_path_prefixes,
)
from cliste_cli.formats.media.decoding import is_picture_file
from cliste_cli.formats.media.listing import (
    PICTURE_SUFFIXES,
    RAW_SUFFIXES,
    format_page_name,
    get_suffix,
)
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.storage.collection import PictureEntry
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.stores.memory.row_overrides import TOMBSTONE, RowOverride
from cliste_cli.formats.stores.memory.source_files import (
    FileStat,
    SourceFileInfo,
    SyncState,
    to_filesystem_path,
)

# If this fraction of a directory's files vanishes at once, a wrong mount is likelier than deletion.
SUSPECTED_UNMOUNT_FRACTION = 0.9
FORCE_DELETE_HINT = "if its pictures have really gone, --delete --force forgets them"
log = logging.getLogger(__name__)


class MissingFilePolicy(Enum):
    """When to suspect that a directory's missing files are unmounted rather than deleted."""

    STRICT = auto()  # --delete: if the directory has no pictures, or has lost nearly all its files
    REPORT = auto()  # without --delete: if the directory has no pictures
    FORCE = auto()  # --delete --force: never


class SyncedPicture(NamedTuple):
    """A stored picture, with the parsed record of its source file."""

    entry: PictureEntry
    origin: SourceFileInfo


@dataclass
class SyncPlan:
    """The changes that synchronise a memory with a scan.

    Attributes:
        row_overrides: Renames, new origins, and deletions of pictures whose files a move has
            overwritten, by the picture's current name.
        read_tasks: The new and changed files to encode.
        replaced_names: By a changed file's path, the names of the pictures that it replaces.
        used_names: The names of stored pictures after the moves, and of the files to encode.
            The page names of a new multi-page file are not known yet.
        moved_count: The number of pictures whose files have moved.
        missing_names: The pictures whose files are confirmed to be missing.
        known_bad_paths: The bad files of earlier runs that are not tried again.
        directories: The new value of `SyncState.folders`.
        emptied_file_counts: The new value of `SyncState.emptied`.
        unmount_warnings: The reasons why some absent files are not in `missing_names`.
        ignored_suffix_counts: The number of files that are not pictures, by suffix.
    """

    row_overrides: dict[str, RowOverride] = field(default_factory=dict)
    read_tasks: list[FileReadTask] = field(default_factory=list)
    replaced_names: dict[str, list[str]] = field(default_factory=dict)
    used_names: set[str] = field(default_factory=set)
    moved_count: int = 0
    missing_names: list[str] = field(default_factory=list)
    known_bad_paths: set[str] = field(default_factory=set)
    directories: set[str] = field(default_factory=set)
    emptied_file_counts: dict[str, int] = field(default_factory=dict)
    unmount_warnings: list[str] = field(default_factory=list)
    ignored_suffix_counts: Counter[str] = field(default_factory=Counter)


def compute_attempt_digest(file_stat: FileStat, decode_options: DecodeOptions) -> str:
    """Return a digest of `file_stat` and `decode_options`, for `SkippedFile.tried`."""
    return compute_digest([file_stat, decode_options.significant_bits, decode_options.max_pixels])


class SyncPlanner:
    """Builds one `SyncPlan` from `scan` and a memory's `entries` and `sync_state`.

    The only pictures that it reads are those that the memory may hold already.
    """

    def __init__(
        self,
        scan: DirectoryScan,
        entries: Iterable[PictureEntry],
        sync_state: SyncState,
        decode_options: DecodeOptions,
    ) -> None:
        self.scan, self.sync_state, self.decode_options = scan, sync_state, decode_options
        # A file has one picture per page.
        self.pictures_by_path: dict[str, list[SyncedPicture]] = {}
        # The pictures that commands other than `sync` added, by name.
        self.unsynced_entries: dict[str, PictureEntry] = {}
        for entry in entries:
            if origin := SourceFileInfo.from_json(entry.origin):
                pages = self.pictures_by_path.setdefault(origin.path, [])
                pages.append(SyncedPicture(entry, origin))
            else:
                self.unsynced_entries[entry.name] = entry
        self.plan = SyncPlan(
            directories={*sync_state.folders, *scan.directories, *scan.mount_points}
        )

    def build_plan(
        self,
        prefix: str,
        is_in_shard: Callable[[str], bool],
        missing_file_policy: MissingFilePolicy = MissingFilePolicy.REPORT,
    ) -> SyncPlan:
        """Return the plan.

        New names begin with `prefix`, and only paths that satisfy `is_in_shard` get read tasks.
        `missing_file_policy` decides which absent files count as missing.
        """
        old_directories = self._plan_directory_moves()
        self.known_paths = list(self.pictures_by_path)
        files = {path: file for path, file in self.scan.files.items() if self._is_picture(path)}
        pending_files = {
            path: file for path, file in files.items() if not self._is_up_to_date(path, file)
        }
        scanned_prefixes = to_path_prefixes([*self.scan.directories, *old_directories])
        # The recorded files that have changed or vanished, and so may have moved.
        unmatched_origins = {
            path: pages[0].origin
            for path, pages in self.pictures_by_path.items()
            if path in pending_files or (path not in files and path.startswith(scanned_prefixes))
        }
        self.plan.known_bad_paths.update(
            path for path in self.sync_state.bad if not path.startswith(scanned_prefixes)
        )
        reusable_origins = {
            path: origin
            for path, origin in unmatched_origins.items()
            if self._is_fully_stored(path)
        }
        old_paths = match_files_by_content(pending_files, reusable_origins)
        name_allocator = self._plan_file_moves(old_paths, pending_files, prefix)
        unmatched_files = {
            path: file for path, file in pending_files.items() if path not in old_paths
        }
        self._plan_reads(unmatched_files, name_allocator, is_in_shard)
        self.plan.used_names = name_allocator.used_names
        absent_paths = unmatched_origins.keys() - old_paths.values() - pending_files.keys()
        self._plan_missing_files(absent_paths, files, missing_file_policy)
        return self.plan

    def _plan_directory_moves(self) -> list[str]:
        """Give the pictures of moved directories their new paths, and return the old directories.

        A directory counts as renamed if at least half of its files keep their `FileStat`. Otherwise
        it is a copy, which may be partial, so the files that it lacks keep their old paths.
        """
        origins = {path: pages[0].origin for path, pages in self.pictures_by_path.items()}
        moves = find_moved_directories(self.scan, self.sync_state.folders, origins)
        for old_prefix, new_prefix in map(to_path_prefixes, moves.items()):
            new_paths = {
                path: new_prefix + path[len(old_prefix) :]
                for path in self.pictures_by_path
                if path.startswith(old_prefix)
            }
            present_files = {
                old_path: file
                for old_path, new_path in new_paths.items()
                if (file := self.scan.files.get(new_path))
            }
            same_stat_count = sum(
                file.file_stat == origins[path].file_stat for path, file in present_files.items()
            )
            is_renamed = 2 * same_stat_count >= len(new_paths)
            for old_path in new_paths if is_renamed else present_files:
                new_path = new_paths[old_path]
                self.pictures_by_path[new_path] = self.pictures_by_path.pop(old_path)
                if old_path not in present_files:  # `_plan_file_moves` updates the others
                    for entry, origin in self.pictures_by_path[new_path]:
                        origin_json = origin._replace(path=new_path).json_text
                        self.plan.row_overrides[entry.name] = RowOverride(entry.name, origin_json)
            mount_points = [path for path in self.plan.directories if path.startswith(old_prefix)]
            self.plan.directories.update(
                new_prefix + path[len(old_prefix) :] for path in mount_points
            )
        return list(moves)

    def _is_picture(self, path: str) -> bool:
        """Return whether the file `path` is a picture. If not, count it as ignored."""
        if (suffix := get_suffix(path)) in PICTURE_SUFFIXES or path in self.pictures_by_path:
            return True
        if suffix not in RAW_SUFFIXES and is_picture_file(to_filesystem_path(path)):
            return True
        self.plan.ignored_suffix_counts[suffix] += 1
        return False

    def _is_up_to_date(self, path: str, file: ScannedFile) -> bool:
        """Return whether `file` needs no read. An unchanged bad file goes in `known_bad_paths`."""
        if skipped_file := self.sync_state.bad.get(path):
            if skipped_file.tried == compute_attempt_digest(file.file_stat, self.decode_options):
                self.plan.known_bad_paths.add(path)
            return path in self.plan.known_bad_paths
        if not (pages := self.pictures_by_path.get(path)):
            return False
        origin = pages[0].origin
        is_unchanged = origin.file_stat == file.file_stat and origin.path == path
        return is_unchanged and self._is_fully_stored(path)

    def _is_fully_stored(self, path: str) -> bool:
        """Return whether `path` was read without errors, and at full size if that is required."""
        if path in self.sync_state.bad:
            return False
        return not self.sync_state.full_size or all(
            page.entry.area == page.origin.height * page.origin.width
            for page in self.pictures_by_path[path]
        )

    def _plan_file_moves(
        self, old_paths: dict[str, str], files: dict[str, ScannedFile], prefix: str
    ) -> NameAllocator:
        """Plan the names and origins of recognised files. Return an allocator of the free names.

        `old_paths` maps a path in `files` to its key in `pictures_by_path`, which may be the same.
        """
        renames = {new: old for new, old in old_paths.items() if new != old}
        source_paths = set(renames.values())
        overwritten_paths = (renames.keys() & self.pictures_by_path.keys()) - source_paths
        for path in overwritten_paths:
            self.plan.row_overrides |= {
                page.entry.name: TOMBSTONE for page in self.pictures_by_path.pop(path)
            }
        moved_pictures = {path: self.pictures_by_path.pop(path) for path in source_paths}
        name_allocator = NameAllocator(prefix, self.unsynced_entries)
        for pages in self.pictures_by_path.values():
            name_allocator.used_names.update(page.entry.name for page in pages)
            name_allocator.used_names.add(
                strip_page_suffix(pages[0].entry.name, pages[0].origin.page_number)
            )
        for new_path, old_path in old_paths.items():
            pages = moved_pictures.get(old_path) or self.pictures_by_path[old_path]
            new_name = new_path in renames and name_allocator.allocate_name(
                files[new_path], (page.origin.page_number for page in pages)
            )
            for entry, origin in pages:
                self.plan.moved_count += origin.path != new_path
                self.plan.row_overrides[entry.name] = RowOverride(
                    format_page_name(new_name, origin.page_number) if new_name else entry.name,
                    origin._replace(path=new_path, file_stat=files[new_path].file_stat).json_text,
                )
        return name_allocator

    def _plan_reads(
        self,
        files: dict[str, ScannedFile],
        name_allocator: NameAllocator,
        is_in_shard: Callable[[str], bool],
    ) -> None:
        """Name the new and changed `files`, and add a read task for each one in this shard."""
        new_files = {path: files[path] for path in files if path not in self.pictures_by_path}
        linked_paths = self._link_unsynced_pictures(new_files, name_allocator)
        for path, file in files.items():
            if pages := self.pictures_by_path.get(path):
                name = strip_page_suffix(pages[0].entry.name, pages[0].origin.page_number)
                self.plan.replaced_names[path] = [page.entry.name for page in pages]
            elif path in linked_paths:
                continue
            else:
                name = name_allocator.allocate_name(file)
            if is_in_shard(path):
                self.plan.read_tasks.append(FileReadTask(path, name, file.file_stat))

    def _link_unsynced_pictures(
        self, files: dict[str, ScannedFile], name_allocator: NameAllocator
    ) -> set[str]:
        """Record `files` as the origins of unsynced pictures, and return the paths recorded.

        Every page of a file must be stored under its default name, with identical pixels.
        """
        tasks = [
            FileReadTask(path, name, file.file_stat)
            for path, file in files.items()
            if (name := name_allocator.get_default_name(file)) in self.unsynced_entries
            or format_page_name(name, 1) in self.unsynced_entries
        ]
        overrides_by_path: dict[str, dict[str, RowOverride]] = defaultdict(dict)
        mismatched_paths: set[str] = set()
        for picture, origin in read_files(
            track_progress(tasks, len(tasks), "file"),
            self.decode_options,
            is_full_size=True,
            on_error=lambda task, _: mismatched_paths.add(task.path),
        ):
            entry = self.unsynced_entries.get(picture.name)
            if entry and entry.content == picture.compute_digest():
                overrides = overrides_by_path[origin.path]
                overrides[entry.name] = RowOverride(entry.name, origin.json_text)
            else:
                mismatched_paths.add(origin.path)
        linked_paths = overrides_by_path.keys() - mismatched_paths
        for path in linked_paths:
            self.plan.row_overrides |= overrides_by_path[path]
        return linked_paths

    def _plan_missing_files(
        self, absent_paths: set[str], present_paths: Collection[str], policy: MissingFilePolicy
    ) -> None:
        """List `absent_paths` as missing, except where unreadable or apparently unmounted."""
        scanned_prefixes = to_path_prefixes(self.scan.directories)
        absent_paths = {path for path in absent_paths if path.startswith(scanned_prefixes)}
        for path, cause in self.scan.unreadable_paths.items():
            if path in absent_paths:
                log.warning("%s; its picture is kept", cause)
            elif path not in self.scan.directories and has_path_under(path, absent_paths):
                self.plan.unmount_warnings.append(cause)
        absent_paths = _exclude_subtrees(self.scan.unreadable_paths, absent_paths)
        possible_mount_points = (
            directory
            for directory in self.plan.directories | find_symlink_ancestors(absent_paths)
            if f"{directory}/".startswith(scanned_prefixes)
        )
        for directory in sorted(possible_mount_points, reverse=True):  # innermost first
            if reason := self._describe_suspected_unmount(
                directory, absent_paths, present_paths, policy
            ):
                self.plan.unmount_warnings.append(
                    f"{directory}: {reason}, as if its drive were unplugged ({FORCE_DELETE_HINT})"
                )
                absent_paths = _exclude_subtrees([directory], absent_paths)
        self.plan.missing_names = [
            page.entry.name
            for path in sorted(absent_paths)
            for page in self.pictures_by_path.get(path, ())
        ]

    def _describe_suspected_unmount(
        self,
        directory: str,
        absent_paths: set[str],
        present_paths: Collection[str],
        policy: MissingFilePolicy,
    ) -> str:
        """Return why `directory` appears to be unmounted, or "" if it does not.

        Its earlier file count is recorded in the plan, so that files that are added while it is
        unmounted do not lower the absent fraction in later runs.
        """
        if policy is MissingFilePolicy.FORCE:
            return ""
        prefix = to_path_prefixes([directory])
        if not (absent_count := sum(path.startswith(prefix) for path in absent_paths)):
            return ""
        earlier_count = self.sync_state.emptied.get(directory) or sum(
            path.startswith(prefix) for path in self.known_paths
        )
        if is_emptied := absent_count >= SUSPECTED_UNMOUNT_FRACTION * earlier_count:
            self.plan.emptied_file_counts[directory] = earlier_count
        if not has_path_under(directory, present_paths):
            return "shows no pictures"
        if is_emptied and policy is MissingFilePolicy.STRICT:
            return "lacks all or nearly all its files"
        return ""


def _exclude_subtrees(roots: Iterable[str], paths: Iterable[str]) -> set[str]:
    """Return the `paths` that neither equal nor lie below any of `roots`."""
    prefixes = to_path_prefixes(roots)
    return {path for path in paths if not f"{path}/".startswith(prefixes)}
