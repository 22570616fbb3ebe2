"""Decoding and event detection for one video, pipelined ahead of the consumer of its frames."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from cliste_cli.formats.batch.signals import SignalDeferrer
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.video.reader import TimedFrame, VideoReader
from cliste_cli.formats.sheets.forecast_panels import encode_thumbnail
from cliste_cli.formats.stores.forecast_events import VideoEvent
from cliste_cli.parallel import prefetch_items
from cliste_cli.picture import Box, Pixels
from cliste_cli.video.events.detector import (
    MIN_FRAME_INTERVAL,
    EventDetector,
    EventWithKeyframe,
    compute_input_shape,
)

PREFETCH_FRAME_COUNT = 4


class FrameDetections(NamedTuple):
    """One frame and the detector's results for it."""

    time: float  # seconds
    frame: TimedFrame | None  # None unless its pixels were requested
    events: Sequence[VideoEvent] = ()  # the events that became final at this frame
    object_boxes: Sequence[Box] = ()  # in the video's pixels


class _DecodedFrame(NamedTuple):
    time: float
    frame: TimedFrame | None
    detector_pixels: Pixels | None  # None if the detector skips this frame


@dataclass
class DetectionPipeline:
    """Decodes `video` and detects its events."""

    video: VideoReader
    threshold: float  # the minimum contrast of an event, in 0..1
    masks: MaskSet | None
    detector: EventDetector | None = None  # created at the first frame, when the size is known

    def iter_frames(
        self, interruption: SignalDeferrer, first_frame_index: int | None
    ) -> Generator[FrameDetections]:
        """Yield the results for each frame. A signal in `interruption` ends a stream.

        Pixels are included from `first_frame_index` on, or never if that is None. For a file, a
        background thread decodes, and also detects if the consumer has pixels to process.
        """
        frames = self._decode_frames(interruption, first_frame_index)
        # A signal can interrupt a blocking read only on the main thread.
        buffer_size = 0 if self.video.is_live else PREFETCH_FRAME_COUNT
        if first_frame_index is not None:
            yield from prefetch_items(self._detect_events(frames), buffer_size)
            return
        with closing(prefetch_items(frames, buffer_size)) as prefetched_frames:
            yield from self._detect_events(prefetched_frames)

    def flush_events(self) -> list[VideoEvent]:
        """Return the events that were still open after the last frame."""
        return self._to_video_events(self.detector.flush()) if self.detector else []

    def _decode_frames(
        self, interruption: SignalDeferrer, first_frame_index: int | None
    ) -> Iterator[_DecodedFrame]:
        video, last_detection_time = self.video, -math.inf
        for index, lazy_frame in enumerate(video.iter_lazy_frames(interruption)):
            detector_pixels = None
            if lazy_frame.time - last_detection_time >= MIN_FRAME_INTERVAL:
                detector_pixels = lazy_frame.to_pixels(compute_input_shape(video.shape))
                last_detection_time = lazy_frame.time
            is_requested = first_frame_index is not None and index >= first_frame_index
            frame = video.convert_frame(lazy_frame) if is_requested else None
            yield _DecodedFrame(lazy_frame.time, frame, detector_pixels)

    def _detect_events(self, frames: Iterator[_DecodedFrame]) -> Iterator[FrameDetections]:
        for index, (time, frame, pixels) in enumerate(frames):
            detector = self.detector = self.detector or self._create_detector()
            events = [] if pixels is None else detector.process_frame(pixels, index, time)
            yield FrameDetections(
                time, frame, self._to_video_events(events), detector.get_object_boxes()
            )

    def _create_detector(self) -> EventDetector:
        shape = self.video.shape
        hidden_mask = self.masks.read_mask(self.video.name, shape) if self.masks else None
        return EventDetector(shape, self.threshold, hidden_mask)

    def _to_video_events(self, events: list[EventWithKeyframe]) -> list[VideoEvent]:
        """Return `events` with the video's name, and with each keyframe encoded as a thumbnail."""
        (height, width), name = self.video.shape, self.video.name
        aspect_ratio = float(self.video.pixel_aspect_ratio) * width / height
        return [
            VideoEvent(name, event, encode_thumbnail(pixels, box, aspect_ratio))
            for event, pixels, box in events
        ]
