"""Decoding the files of a sync into pictures, each with a record of its source file."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from cliste_cli.errors import InputError
from cliste_cli.formats.library import downscaling
from cliste_cli.formats.library.move_detection import compute_short_file_digest
from cliste_cli.formats.media.decoding import read_header, read_picture
from cliste_cli.formats.media.input_types import FileContent
from cliste_cli.formats.media.listing import (
    format_page_name,
    validate_file_name,
    validate_input_file,
)
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.stores.memory.source_files import (
    FileStat,
    SourceFileInfo,
    to_filesystem_path,
)
from cliste_cli.parallel import map_parallel, map_parallel_if_large
from cliste_cli.picture import Picture

MIN_BYTES_FOR_THREADING = 100_000  # hashing a smaller file is faster than passing it to a thread
log = logging.getLogger(__name__)


class FileReadTask(NamedTuple):
    """A file to decode."""

    path: str
    picture_name: str  # each page of a multi-page file adds its number to this
    file_stat: FileStat  # taken before the read, so that the next sync detects a concurrent edit


class _PageReadTask(NamedTuple):
    file_task: FileReadTask
    page_index: int  # from 0
    origin: SourceFileInfo  # height and width may be swapped until the page is decoded


type ReadErrorHandler = Callable[[FileReadTask, InputError], None]


def read_files(
    tasks: Iterable[FileReadTask],
    decode_options: DecodeOptions,
    is_full_size: bool,
    on_error: ReadErrorHandler,
) -> Iterator[tuple[Picture, SourceFileInfo]]:
    """Yield the picture and origin of each page of `tasks`, in order, using `decode_options`.

    Large pictures are downscaled unless `is_full_size`. An unreadable file or page is passed to
    `on_error`, possibly on a worker thread, and skipped.
    """

    def try_list_pages(task: FileReadTask) -> list[_PageReadTask]:
        try:
            return _list_pages(task, decode_options)
        except InputError as error:
            on_error(task, error)
            return []

    def try_decode_page(page: _PageReadTask) -> tuple[Picture, SourceFileInfo] | None:
        try:
            picture = _decode_page(page, decode_options, is_full_size)
        except InputError as error:
            on_error(page.file_task, error)
            return None
        height, width = picture.full_size or picture.pixels.shape[:2]
        origin = page.origin._replace(height=height, width=width, alpha_digest=picture.alpha_digest)
        return picture, origin

    page_lists = map_parallel(
        try_list_pages, tasks, is_cheap=lambda task: task.file_stat.size < MIN_BYTES_FOR_THREADING
    )
    pages = chain.from_iterable(page_lists)
    results = map_parallel_if_large(
        try_decode_page, pages, lambda page: page.origin.height * page.origin.width
    )
    return filter(None, results)


def _list_pages(task: FileReadTask, decode_options: DecodeOptions) -> list[_PageReadTask]:
    """Read the file's header and compute its digest, and return a task for each page."""
    validate_input_file(path := to_filesystem_path(task.path))
    validate_file_name(path, task.picture_name)
    header = read_header(path, decode_options)
    try:
        digest = compute_short_file_digest(task.path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if header.has_extra_frames:
        log.info("%s: has several frames; taking the first", path)
    is_multi_page = len(header.page_sizes) > 1
    pages = []
    for page_index, size in header.page_sizes.items():
        page_number = page_index + 1 if is_multi_page else 0
        origin = SourceFileInfo(
            task.path,
            task.file_stat,
            digest,
            *size,
            page_number,
            header.has_extra_frames,
            header.capture_time,
        )
        pages.append(_PageReadTask(task, page_index, origin))
    return pages


def _decode_page(page: _PageReadTask, decode_options: DecodeOptions, is_full_size: bool) -> Picture:
    name = format_page_name(page.file_task.picture_name, page.origin.page_number)
    size = page.origin.height, page.origin.width
    read_page = read_picture if is_full_size else read_downscaled_picture
    return read_page(page.origin.filesystem_path, name, decode_options, page.page_index, size)


def read_downscaled_picture(
    path: Path | FileContent,
    name: str,
    decode_options: DecodeOptions,
    page_index: int,
    size: tuple[int, int],
) -> Picture:
    """Return page `page_index` of `path` as the picture `name`, downscaled as `sync` stores it.

    `size` is the page's two sides in pixels, from its header. A presumed photograph that turns out
    to be text is decoded again at a higher resolution. `decode_options.downscale_rule` is ignored.
    """

    def read_with_rule(rule: Callable[[int, int, str], float]) -> Picture:
        return read_picture(
            path, name, replace(decode_options, downscale_rule=rule), page_index, size
        )

    picture = read_with_rule(downscaling.choose_downscale_factor)
    legible_side = min(size) // downscaling.choose_text_downscale_factor(max(size), min(size), "")
    if min(picture.pixels.shape[:2]) < legible_side and downscaling.is_text_like(picture.pixels):
        return read_with_rule(downscaling.choose_text_downscale_factor)
    return picture
