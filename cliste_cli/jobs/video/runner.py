"""The main loop of `predict-video`: one pass that writes a store, a rendering, clips and rows."""

import logging
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from typing import Literal

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import is_file, path_exists
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.rows import Row
from cliste_cli.formats.batch.signals import SignalDeferrer
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.video.listing import VideoCollection
from cliste_cli.formats.media.video.reader import TimedFrame, VideoReader
from cliste_cli.formats.media.video.writer import STDOUT, VideoWriter, open_video_writer
from cliste_cli.formats.sheets.forecast_panels import ForecastPanelRenderer
from cliste_cli.formats.storage.arrays import METADATA_FILENAME
from cliste_cli.formats.storage.digests import compute_file_digest
from cliste_cli.formats.storage.files import remove_path, update_mtime
from cliste_cli.formats.storage.group import write_group_metadata
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.staging import StagingArea, open_verified_group
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores.forecast_events import VideoEvent
from cliste_cli.formats.stores.forecast_store import (
    NO_MODEL,
    ForecastHeader,
    ForecastStatistics,
    ForecastWriter,
    VideoSummary,
    build_frame_row,
    read_events,
    read_frame_rows,
    restore_predictor,
)
from cliste_cli.jobs.video.clip_export import ClipExporter
from cliste_cli.jobs.video.detection import DetectionPipeline, FrameDetections
from cliste_cli.picture import Box
from cliste_cli.video.controls import Controls, PanelName
from cliste_cli.video.predictor import Predictor

type ForecastStore = Store[ForecastHeader]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class VideoJobInputs:
    """What a run reads, and its options."""

    videos: VideoCollection
    masks: MaskSet | None
    initial_store: ForecastStore | None  # `--from`: the state from which each video starts
    controls: Controls
    should_predict: bool  # if false, only events are detected


@dataclass(frozen=True)
class VideoJobOutputs:
    """What a run writes and reports."""

    store: OutputSpec | None
    saved_arrays: Sequence[str]  # `--save`: the pictures to store for every frame
    render: OutputSpec | None
    panel: PanelName
    clip_exporter: ClipExporter | None
    row_kind: Literal["frames", "events"] | None
    report_rows: Callable[[Iterable[Row]], object]  # consumes the rows as they are produced


class VideoJobRunner:
    """Processes each video with a new predictor, so that merged shards equal an unsharded run.

    A signal ends a stream normally. For files it leaves a staged store, from which the same job
    resumes.
    """

    def __init__(self, inputs: VideoJobInputs, outputs: VideoJobOutputs) -> None:
        self.inputs, self.outputs, self.videos = inputs, outputs, inputs.videos
        self.is_live = any(reader.is_live for reader in self.videos.readers)
        self.model_name = inputs.controls.model if inputs.should_predict else NO_MODEL
        self.totals = ForecastStatistics()
        self.interruption = SignalDeferrer()
        self.panel_renderer = ForecastPanelRenderer(outputs.panel)
        self.store_writer: ForecastWriter | None = None
        self.video_writer: VideoWriter | None = None
        # Created now, so that an incompatible `initial_store` is rejected before any work.
        self.predictor = self._create_predictor(inputs.initial_store)

    def run(self) -> None:
        """Produce all outputs.

        If the store is up to date, rows and clips come from it, and the videos are processed again
        only if a rendering is requested and differs from the one that the store records.
        """
        store, render = self.outputs.store, self.outputs.render
        with stage_store(store) if store else nullcontext() as staging:
            if staging or not store:
                self._process_videos(staging)
        if store and not staging:
            existing_store = open_store(store.path, ForecastHeader)
            recorded = existing_store.header.render
            if render and not (recorded and recorded == self._describe_rendering()):
                self._process_videos(None)
            else:
                self._report_results(
                    self._read_results(existing_store, read_events(existing_store))
                )
                self.videos.input_errors.raise_unless_skipped()
                if render:
                    update_mtime(render.path)
        if self.interruption.pending_signal == signal.SIGPIPE:
            self.interruption.raise_pending_signal()

    def _describe_rendering(self) -> dict[str, str] | None:
        """Return the header's `render` entry for the rendering on disk, or None without one.

        It includes a digest, because another run may overwrite the file under the same name.
        """
        render = self.outputs.render
        if not render or render.path == STDOUT or not is_file(render.path):
            return None
        digest = compute_file_digest(render.path)
        return {"file": str(render.path), "panel": self.outputs.panel, "sha256": digest}

    @property
    def _is_aborted(self) -> bool:
        """Whether a signal has stopped the processing of files, which leaves the run incomplete."""
        return bool(self.interruption.pending_signal) and not self.is_live

    def _process_videos(self, staging: StagingArea | None) -> None:
        """Process the videos, and publish the rendering and, with `staging`, the store."""
        store, render = self.outputs.store, self.outputs.render
        rendering = open_video_writer(render, self.videos.readers[0]) if render else nullcontext()
        header = None
        try:
            with self.interruption, rendering as self.video_writer:
                resumed_results = self._open_store_writer(staging) if staging else ()
                with closing(self._iter_results()) as results:
                    with self.interruption.defer_broken_pipe():
                        self._report_results(chain(resumed_results, results))
                    deque(results, maxlen=0)  # finish, if reporting stopped early
                if self.videos.readers and not self.videos.shard and not self.totals.frame_count:
                    self.interruption.raise_pending_signal()
                    raise InputError("no video could be read")
                header = self._finalise_store(staging) if staging else None
                if self._is_aborted:
                    self.interruption.raise_pending_signal()
                self.videos.input_errors.raise_unless_skipped()
        except OSError:
            # A stream cannot be read again, so publish the frames that were processed.
            if store and staging and self.is_live and self.totals.frame_count:
                publish_store(store, staging, header or self._finalise_store(staging))
                log.warning("%s contains the first %d frames", store.path, self.totals.frame_count)
            raise
        log.info("%s", self.totals.describe(self.model_name))
        if store and staging and header:
            publish_store(store, staging, replace(header, render=self._describe_rendering()))

    def _finalise_store(self, staging: StagingArea) -> ForecastHeader:
        """Close the staged store and write its metadata, so that it can be published or resumed."""
        assert self.store_writer and self.outputs.store
        input_errors = self.videos.input_errors
        predictor = self.predictor if self.totals.frame_count else None
        header = self.store_writer.close(self.model_name, predictor, input_errors.messages)
        attributes = self.outputs.store.job_spec.build_root_attributes(header)
        write_group_metadata(staging.path, attributes)
        if input_errors.messages and not input_errors.skip_bad:
            log.warning("the %d processed frames are in %s", self.totals.frame_count, staging.path)
        return header

    def _open_store_writer(self, staging: StagingArea) -> Iterable[Row | VideoEvent]:
        """Create `store_writer`, resume from an interrupted run, and return that run's results.

        A run with a rendering does not resume, because it must draw every frame. The interrupted
        video's events are detected again from its start, which is cheap; its predictions are kept.
        """
        previous_path = staging.scratch_directory / "earlier"
        if path_exists(staging.path / METADATA_FILENAME):
            remove_path(previous_path)
            staging.path.rename(previous_path)
            staging.path.mkdir()
        staging.clear()
        self.store_writer = ForecastWriter(staging.path, self.outputs.saved_arrays, self.totals)
        if self.outputs.render or not open_verified_group(previous_path):
            return ()
        previous_store = open_store(previous_path, ForecastHeader)
        if not previous_store.header.frames:
            return ()
        self.store_writer.append_store(previous_store, should_skip_last_video_events=True)
        self.predictor = self._create_predictor(previous_store)
        for name, message in previous_store.header.skipped.items():
            self.videos.input_errors.add(name, InputError(message))
        log.info("resuming after %d frames", self.totals.frame_count)
        events = islice(read_events(previous_store), self.totals.event_count)
        return self._read_results(previous_store, events)

    def _read_results(
        self, store: ForecastStore, events: Iterable[VideoEvent]
    ) -> Iterable[Row | VideoEvent]:
        """Return the frame rows of `store`, if those are reported, followed by `events`."""
        return chain(read_frame_rows(store) if self.outputs.row_kind == "frames" else (), events)

    def _report_results(self, results: Iterable[Row | VideoEvent]) -> None:
        """Consume `results`: report the requested kind of rows, and export the events' clips."""
        outputs, exporter = self.outputs, self.outputs.clip_exporter
        if outputs.row_kind == "frames":
            outputs.report_rows(result for result in results if not isinstance(result, VideoEvent))
            return
        events: Iterable[VideoEvent] = (
            result for result in results if isinstance(result, VideoEvent)
        )
        events = exporter.export_clips(events) if exporter else events
        if outputs.row_kind:
            outputs.report_rows(
                event.to_row(should_include_clip=bool(exporter)) for event in events
            )
        deque(events, maxlen=0)

    def _iter_results(self) -> Generator[Row | VideoEvent]:
        """Process the remaining videos, and yield each frame row and event after recording it."""
        videos: Iterable[VideoReader] = self.videos.readers
        if resumed := self.totals.videos[-1:]:
            videos = dropwhile(lambda video: video.name != resumed[0].name, videos)
        for video in videos:
            with self.videos.record_input_errors(video.name):
                yield from self._iter_video_results(video)
            if self.interruption.pending_signal:
                return

    def _iter_video_results(self, video: VideoReader) -> Iterator[Row | VideoEvent]:
        # The summary exists already if an interrupted run stopped in this video.
        summary = next((last for last in self.totals.videos[-1:] if last.name == video.name), None)
        first_index = (summary.frames if summary else 0) if self.inputs.should_predict else None
        pipeline = DetectionPipeline(video, self.inputs.controls.threshold, self.inputs.masks)
        with closing(pipeline.iter_frames(self.interruption, first_index)) as detections:
            # Reading the first frame makes the video's shape and frame count available.
            frames: Iterable[FrameDetections] = chain([next(detections)], detections)
            if not self.outputs.row_kind:  # printed rows would break up a progress bar
                frames = track_progress(frames, video.frame_count, "frame")
            summary = summary or self._start_video(video)
            for index, (time, frame, events, object_boxes) in enumerate(frames):
                row = self._predict_frame(video, index, frame, object_boxes) if frame else None
                if index >= summary.frames:
                    summary.start = summary.start if index else time
                    summary.frames, summary.end = index + 1, time
                self._record_events(events)
                yield from [row] if row else []
                yield from events
                if self.interruption.pending_signal:
                    break
        summary.cut_off = video.corruption_message
        if not self._is_aborted:
            self._record_events(events := pipeline.flush_events())
            yield from events

    def _start_video(self, video: VideoReader) -> VideoSummary:
        """Reset the predictor if it has been used, and return a new summary for `video`."""
        if self.totals.videos and self.predictor:
            if self.outputs.saved_arrays:
                _check_output_shape(video, self.predictor.recent_frames[-1].shape[:2])
            self.predictor = self._create_predictor(self.inputs.initial_store)
        self.totals.videos.append(VideoSummary(video.name, video.shape[1], video.shape[0]))
        return self.totals.videos[-1]

    def _create_predictor(self, initial_store: ForecastStore | None) -> Predictor | None:
        if not self.inputs.should_predict:
            return None
        predictor = Predictor(self.inputs.controls)
        if initial_store:
            restore_predictor(initial_store, predictor)
        return predictor

    def _predict_frame(
        self, video: VideoReader, index: int, frame: TimedFrame, object_boxes: Sequence[Box]
    ) -> Row:
        """Run the predictor on `frame`, render and record the result, and return its row."""
        assert self.predictor
        step = self.predictor.step(frame.pixels)
        if self.video_writer:
            pixels = self.panel_renderer.render_frame(
                self.predictor, step, object_boxes, video.shape
            )
            with self.interruption.defer_broken_pipe():
                self.video_writer.write(TimedFrame(frame.time, pixels), video.frame_rate)
        row = build_frame_row(video.name, index, frame.time, step)
        self.totals.add_row(row)
        if self.store_writer:
            self.store_writer.add_frame(row, step, self.inputs.controls.surprise_gain)
        return row

    def _record_events(self, events: Sequence[VideoEvent]) -> None:
        self.totals.event_count += len(events)
        if self.store_writer:
            for event in events:
                self.store_writer.event_writer.add(event, len(self.totals.videos) - 1)


def _check_output_shape(video: VideoReader, expected_shape: tuple[int, ...]) -> None:
    """Raise `InputError` unless the frames of `video` fit the saved arrays of `expected_shape`."""
    shape = video.output_shape
    if shape != expected_shape:
        raise InputError(
            f"{video.name}: is {shape[1]}×{shape[0]}, but --save needs the earlier videos' size, "
            f"{expected_shape[1]}×{expected_shape[0]}; use --size WxH to resize all videos"
        )
