"""Expansion of VIDEO arguments into a list of videos, and selection of one shard of them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.listing import ListedFile, get_suffix, list_files
from cliste_cli.formats.media.normalisation import DecodeOptions
from cliste_cli.formats.media.video.reader import (
    FrameSize,
    VideoReader,
    get_display_name,
    is_live_stream,
)
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.store import is_store

VIDEO_SUFFIXES = {
    *(".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".dav", ".dv", ".flv", ".h264", ".h265"),
    *(".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mod", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
}
# A camera may save this many pictures per video. A directory with more is read as frames.
MAX_STILLS_PER_VIDEO = 4
log = logging.getLogger(__name__)


class VideoCollection:
    """The videos that `input_paths` name, with a `VideoReader` for each one in `shard`.

    An input is a video file, a directory of videos, a directory or store of frames, or a stream,
    which must be the only input. Files at or below `excluded_paths` are skipped when a directory
    is listed. `size` and `frame_rate` are passed to each reader.
    """

    decode_options = DecodeOptions()  # for the videos' masks

    def __init__(
        self,
        input_paths: Sequence[Path],
        input_errors: InputErrorCollector,
        size: FrameSize | None = None,
        frame_rate: float | None = None,
        shard: Shard | None = None,
        excluded_paths: Sequence[Path] = (),
    ) -> None:
        self.input_errors = input_errors
        self._excluded_paths = {path.resolve() for path in excluded_paths}
        paths = [path for input_path in input_paths for path in self._list_videos(input_path)]
        self.paths = [*{path.resolve(): path for path in paths}.values()]  # of all shards
        if not self.paths:
            raise InputError("expected at least one video, got none")
        # In a batch, a bad video is recorded and the others are still processed.
        self.is_batch = len(self.paths) > 1 or shard is not None
        if self.is_batch and any(map(is_live_stream, self.paths)):
            raise InputError("a stream must be the only input; omit other videos and --shard")
        file_stats = [
            (str(path), ListedFile("", str(path), True).read_size_and_mtime())
            for path in self.paths
            if shard
        ]
        self.shard = shard and replace(shard, whole=compute_digest(file_stats))
        self.readers: list[VideoReader] = []
        for path in shard.select_items(self.paths) if shard else self.paths:
            with self.record_input_errors(get_display_name(path)):
                self.readers.append(VideoReader(path, input_errors, size, frame_rate))

    @property
    def input_names(self) -> list[str]:
        """The names of the videos of all shards."""
        return [*map(get_display_name, self.paths)]

    @cached_property
    def content_digest(self) -> str:
        """A digest of the names and contents of this shard's videos, and the bad files' names."""
        video_digests = [(reader.name, reader.compute_digest()) for reader in self.readers]
        return compute_digest([video_digests, sorted(self.input_errors.messages)])

    @contextmanager
    def record_input_errors(self, name: str) -> Iterator[None]:
        """Record an `InputError` in the block as the bad file `name`; outside a batch, raise it."""
        try:
            yield
        except InputError as error:
            if not self.is_batch:
                raise
            self.input_errors.add(name, error)

    def _list_videos(self, path: Path) -> list[Path]:
        """Return the video files in the directory `path`, or `path` itself if it is one video."""
        if is_live_stream(path) or not path.is_dir() or is_store(path):
            return [path]
        files = [
            file
            for file in list_files(path, PurePosixPath(), self.input_errors)
            if self._is_included(file)
        ]
        video_paths = [file.path for file in files if get_suffix(file.name) in VIDEO_SUFFIXES]
        still_count = sum(file.is_presumed_picture for file in files)
        if video_paths and still_count <= MAX_STILLS_PER_VIDEO * len(video_paths):
            return video_paths
        if video_paths:
            log.warning(
                "%s: read as %d frames; to process its %s, give their paths",
                path,
                still_count,
                format_count(len(video_paths), "video"),
            )
        return [path]

    def _is_included(self, file: ListedFile) -> bool:
        path = file.path.resolve() if self._excluded_paths else file.path
        return self._excluded_paths.isdisjoint([path, *path.parents])
