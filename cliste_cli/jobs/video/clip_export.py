"""`--clips DIR`: a clip and a thumbnail for each event, named after its video and start time."""

import filecmp
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_file
from cliste_cli.formats.media.video.clips import TimeSpan, copy_spans
from cliste_cli.formats.media.video.listing import VideoCollection
from cliste_cli.formats.media.video.reader import VideoReader
from cliste_cli.formats.storage.output import (
    OutputSpec,
    check_output_files,
    open_staging_area,
    publish_files,
)
from cliste_cli.formats.stores.forecast_events import VideoEvent

CLIP_MARGIN_SECONDS = 2.0  # before and after the event


class ClipExporter:
    """Writes clips of `videos`, which must be files, to the directory `output`."""

    def __init__(self, output: OutputSpec, videos: VideoCollection) -> None:
        for video in videos.readers:
            if not video.is_file:
                raise InputError(
                    f"{video.name}: --clips needs a video file, not frames or a stream"
                )
        if any(path.resolve().is_relative_to(output.path.resolve()) for path in videos.paths):
            raise InputError(
                f"{output.path}: contains input videos; give --clips a separate directory"
            )
        # Check a placeholder file, so that an unusable directory is rejected before any work.
        check_output_files(replace(output, overwrite=True), [output.path / "clip"])
        self.output, self.videos = output, videos

    def export_clips(self, events: Iterable[VideoEvent]) -> Iterator[VideoEvent]:
        """Yield `events` with their `clip_path`, each video's once all its files are published.

        A video's events must be consecutive.
        """
        readers = {reader.name: reader for reader in self.videos.readers}
        for video_name, group in groupby(events, lambda event: event.video_name):
            video_events = list(group)
            with self.videos.record_input_errors(video_name):
                video_events = self._write_clips(readers[video_name], video_events)
            yield from video_events

    @cached_property
    def _stems(self) -> dict[Path, str]:
        """Each video's path relative to the videos' common directory.

        The suffix is removed, unless that would make two paths equal.
        """
        paths = {path: Path(os.path.abspath(path)) for path in self.videos.paths}  # noqa: PTH100
        root = os.path.commonpath([path.parent for path in paths.values()])
        stem_counts = Counter(path.with_suffix("") for path in paths.values())
        stems = {}
        for input_path, path in paths.items():
            stem = path if stem_counts[path.with_suffix("")] > 1 else path.with_suffix("")
            stems[input_path] = str(stem.relative_to(root))
        return stems

    def _write_clips(self, video: VideoReader, events: Sequence[VideoEvent]) -> list[VideoEvent]:
        """Publish the new or changed files of `events`, and return copies with `clip_path` set."""
        directory, names = self.output.path, make_clip_names(self._stems[video.path], events)
        with open_staging_area(self.output) as staging:
            staging.clear()
            try:
                spans = {}
                for name, video_event in zip(names, events, strict=True):
                    (staging.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (staging.path / f"{name}.jpg").write_bytes(video_event.thumbnail)
                    event = video_event.event
                    spans[staging.path / name] = TimeSpan(
                        event.start - CLIP_MARGIN_SECONDS, event.end + CLIP_MARGIN_SECONDS
                    )
                clip_names = [
                    str(path.relative_to(staging.path))
                    for path in copy_spans(video, spans).values()
                ]
                file_names = [*clip_names, *(f"{name}.jpg" for name in names)]
                changed_names = [
                    name
                    for name in file_names
                    if not _has_same_content(staging.path / name, directory / name)
                ]
                check_output_files(self.output, [directory / name for name in changed_names])
                publish_files(self.output, staging.path, changed_names, is_shared=True)
            finally:
                staging.clear()
        return [
            replace(event, clip_path=directory / name)
            for event, name in zip(events, clip_names, strict=True)
        ]


def make_clip_names(stem: str, events: Sequence[VideoEvent]) -> list[str]:
    """Return a name without suffix for each of `events`, such as `stem`-00h01m23s.

    Further events that start in the same second get -2, -3 and so on.
    """
    names, counts = [], Counter[int]()
    for second in (max(0, int(video_event.event.start)) for video_event in events):
        counts[second] += 1
        timestamp = f"{second // 3600:02d}h{second // 60 % 60:02d}m{second % 60:02d}s"
        names.append(f"{stem}-{timestamp}" + (f"-{counts[second]}" if counts[second] > 1 else ""))
    return names


def _has_same_content(staged_path: Path, target_path: Path) -> bool:
    return is_file(target_path) and filecmp.cmp(staged_path, target_path, shallow=False)
