"""Expanding the paths of a PICTURES argument to files and picture names, without opening them."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path, PurePosixPath

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_directory, is_file
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.storage.locks import LOCK_FILENAME
from cliste_cli.formats.storage.store import is_store

PICTURE_SUFFIXES = {
    *(".apng", ".avif", ".avifs", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jp2"),
    *(".jpe", ".jpeg", ".jpg", ".jxl", ".pbm", ".pdf", ".pgm", ".png", ".pnm", ".ppm", ".qoi"),
    *(".tif", ".tiff", ".webp"),
}
# Camera raw files have a TIFF signature, but would decode to a preview or to the sensor's mosaic.
RAW_SUFFIXES = {".arw", ".cr2", ".dng", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".srw"}
PICTURE_AND_RAW_SUFFIXES = PICTURE_SUFFIXES | RAW_SUFFIXES
NOTES_FILE_NAME = "cliste-notes.json"  # the ground truth in a directory of generated cues
IGNORED_NAMES = {"@eaDir", "__MACOSX", NOTES_FILE_NAME}
MAX_SUMMARY_SUFFIXES = 5  # in the summary of ignored files


@dataclass(frozen=True)
class ListedFile:
    """A file that may contain a picture."""

    name: str  # the picture's name
    path_string: str  # creating a `Path` for every file would dominate the time of listing
    is_presumed_picture: bool  # if false, the file is ignored unless it has a picture's signature

    @cached_property
    def path(self) -> Path:
        """The file's path."""
        return Path(self.path_string)

    def read_size_and_mtime(self) -> list[int]:
        """Return the size in bytes and the modification time in ns, or [] if `stat` fails."""
        try:
            status = os.stat(self.path_string)  # noqa: PTH116
        except OSError:
            return []
        return [status.st_size, status.st_mtime_ns]


def list_files(
    path: Path, prefix: PurePosixPath, input_errors: InputErrorCollector
) -> Iterator[ListedFile]:
    """Yield the file `path`, or every file below the directory `path`, named under `prefix`.

    A file below a directory is named by its path relative to that. A single file is named by
    `path`, or by its basename if `path` is absolute or contains "..". Unreadable directories go to
    `input_errors`.
    """
    if path.is_dir():
        name_prefix = f"{prefix}/" if prefix.parts else ""
        for name, path_string in walk_directory(path, input_errors, name_prefix):
            yield ListedFile(name, path_string, get_suffix(name) in PICTURE_AND_RAW_SUFFIXES)
    else:
        should_use_basename = path.is_absolute() or ".." in path.parts
        name = decode_file_name(str(prefix / (path.name if should_use_basename else path)))
        yield ListedFile(name, str(path), True)


def decode_file_name(name: str) -> str:
    """Return `name` decoded as UTF-8, in case the locale could not decode it, as under cron."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def get_suffix(name: str) -> str:
    """Return the suffix of `name` in lower case, including its dot."""
    return os.path.splitext(name)[1].lower()  # noqa: PTH122


def format_page_name(file_name: str, page_number: int) -> str:
    """Return `file_name` with "#`page_number`" before its suffix.

    Pages are numbered from 1. The number 0 denotes a single-page file, whose name is unchanged.
    """
    stem, suffix = os.path.splitext(file_name)  # noqa: PTH122
    return f"{stem}#{page_number}{suffix}" if page_number else file_name


def validate_prefix(prefix: str) -> None:
    """Raise `InputError` if `prefix` is absolute or has a ".." component."""
    if prefix.startswith("/") or ".." in PurePosixPath(prefix).parts:
        raise InputError(f"--prefix {prefix}: must be a relative directory name without '..'")


def validate_input_file(path: Path) -> None:
    """Raise `InputError` unless `path` is a regular file."""
    try:
        if not is_file(path):
            raise InputError(f"{path}: {_describe_invalid_path(path)}")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def validate_file_name(path: Path, picture_name: str) -> None:
    """Raise `InputError` if `path` has a raw file's suffix, or `picture_name` is not UTF-8."""
    if path.suffix.lower() in RAW_SUFFIXES:
        raise InputError(f"{path}: camera raw files are not supported; convert it to TIFF or JPEG")
    if any("\ud800" <= character <= "\udfff" for character in picture_name):  # surrogate escapes
        printable_path = os.fsencode(path).decode(errors="backslashreplace")
        raise InputError(f"{printable_path}: the name is not valid UTF-8; rename the file")


def summarise_ignored_files(suffix_counts: Counter[str]) -> str:
    """Return a text such as "3 other files (2 .txt, 1 .log)" for the `suffix_counts`."""
    descriptions = [
        f"{count} {suffix or 'with no suffix'}"
        for suffix, count in suffix_counts.most_common(MAX_SUMMARY_SUFFIXES)
    ]
    if len(suffix_counts) > MAX_SUMMARY_SUFFIXES:
        descriptions.append("…")
    return f"{format_count(suffix_counts.total(), 'other file')} ({', '.join(descriptions)})"


def _describe_invalid_path(path: Path) -> str:
    """Return why `path` is not a regular file. A path from a list may be padded or quoted."""
    text = str(path)
    if path.exists():
        return "not a regular file"
    if text != text.strip():
        verb = "ends" if text != text.rstrip() else "begins"
        return f"no such file; the path {verb} with a space or tab, which counts as part of it"
    if text[0] == text[-1] in "'\"":
        return "no such file; the quotes count as part of the path"
    return "no such file or directory"


def walk_directory(
    directory: Path,
    input_errors: InputErrorCollector,
    name_prefix: str = "",
    ancestor_paths: frozenset[Path] = frozenset(),
) -> Iterator[tuple[str, str]]:
    """Yield the name and path of each file below `directory`, sorted by name at each level.

    Follows symbolic links, except those that form a cycle. Skips names that start with a dot,
    `IGNORED_NAMES`, stores and staging directories.

    Args:
        input_errors: Collects the entries that cannot be read.
        name_prefix: Precedes the path relative to `directory` in each name.
        ancestor_paths: The resolved directories that the recursion has passed through.
    """
    resolved_path = directory.resolve()
    if resolved_path in ancestor_paths or any(
        resolved_path in path.parents for path in ancestor_paths
    ):
        return
    try:
        os.stat(f"{directory}/.")  # noqa: PTH116  # fails if it can be listed, but not entered
        entries = sorted(os.scandir(directory), key=attrgetter("name"))
    except OSError as error:
        input_errors.add(str(directory), InputError(f"{directory}: {error.strerror}"))
        return
    for entry in entries:
        name = decode_file_name(name_prefix + entry.name)
        if entry.name[0] == "." or entry.name in IGNORED_NAMES:
            continue
        try:
            is_subdirectory = is_directory(Path(entry)) if entry.is_symlink() else entry.is_dir()
        except OSError as error:
            input_errors.add(entry.path, InputError(f"{entry.path}: {error.strerror}"))
            continue
        if not is_subdirectory:
            yield name, entry.path
        elif not (is_store(path := Path(entry)) or os.path.lexists(path / LOCK_FILENAME)):
            yield from walk_directory(
                path, input_errors, f"{name}/", ancestor_paths | {resolved_path}
            )
