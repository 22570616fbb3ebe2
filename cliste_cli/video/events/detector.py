"""The event detector: one event for each object that appears, moves or leaves, and for each cut.

frame → `background` (features) → `blobs` → `association` (tracks) → events, in order of start
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from cliste_cli.picture import Box, Mask, Pixels
from cliste_cli.video.events.association import associate_blobs
from cliste_cli.video.events.background import BackgroundModel, BackgroundReset, FrameFeatures
from cliste_cli.video.events.blobs import NETWORK_STRIDE, Blob, BlobDetector
from cliste_cli.video.events.bounding_box import BoundingBox
from cliste_cli.video.events.tracks import (
    ASSOCIATION_RADIUS,
    MAX_TRACK_GAP_SECONDS,
    FrameContext,
    Track,
    score_keyframe,
)
from cliste_cli.video.planes import Shape, resize_plane

WORKING_PIXELS = 176 * 128  # the approximate area to which a larger video is reduced
MAX_UPSCALE_FACTOR = 1.1  # the network was not trained on the blur and coarse noise of upscaling
MIN_FRAME_INTERVAL = 0.09  # seconds between processed frames; the caller skips the others
MIN_REMOVAL_LOG_ODDS = 1.0  # of a blob that marks a removed object
BACKGROUND_DECAY_SECONDS = 12.0  # until the slow average no longer shows an object that has left


class Event(NamedTuple):
    """An object's appearance, movement or removal, or a cut. The fields are output columns."""

    first_frame: int
    last_frame: int  # inclusive
    start: float  # seconds
    end: float  # seconds
    # The box around the object's whole trajectory, in the video's pixels. A cut's is the frame.
    x: int
    y: int
    width: int
    height: int
    peak: float  # in 0..1: the maximum contrast with the background, or a cut's RMS difference
    kind: Literal["motion", "cut"] = "motion"


class EventWithKeyframe(NamedTuple):
    """An event, the frame that shows it best, and the object's box in that frame's pixels."""

    event: Event
    pixels: Pixels
    box: BoundingBox


def compute_working_shape(shape: Shape) -> tuple[int, int]:
    """Return the height and width at which a video of `shape` is analysed."""
    scale = min(MAX_UPSCALE_FACTOR, math.sqrt(WORKING_PIXELS / (shape[0] * shape[1])))
    height, width = (
        NETWORK_STRIDE * max(1, round(side * scale / NETWORK_STRIDE)) for side in shape[:2]
    )
    return height, width


def compute_input_shape(shape: Shape) -> tuple[int, int]:
    """Return the height and width at which to decode a video of `shape` for `EventDetector`.

    Above WORKING_PIXELS this is twice the working size: enough for thumbnails, and fast to halve.
    A smaller video keeps its size.
    """
    if shape[0] * shape[1] <= WORKING_PIXELS:
        return shape[0], shape[1]
    height, width = compute_working_shape(shape)
    return 2 * height, 2 * width


def _get_start_time(group: Sequence[Track]) -> float:
    return min(track.start_time for track in group)


def _has_left_frame(group: Sequence[Track]) -> bool:
    """Return whether the last track of `group` that travelled ended by leaving the frame."""
    travelled = [track for track in group if track.has_travelled]
    if not travelled:
        return False
    return max(travelled, key=lambda track: track.last_motion_time).is_leaving_frame()


def _is_part_of_group(track: Track, group: Sequence[Track]) -> bool:
    """Return whether `track` shows the same object as the tracks in `group`.

    Once that object has left the frame, a travelling track does not join it by passing its ghost.
    """
    should_ignore_ghosts = track.has_travelled and _has_left_frame(group)
    return any(
        track.is_same_object(member)
        for member in group
        if member.has_travelled or not should_ignore_ghosts
    )


class EventDetector:
    """Detects events in frames of any size that come in order, MIN_FRAME_INTERVAL or more apart.

    Events and `hidden_mask` are in pixels of `video_shape`, the video's own height and width.
    `min_contrast` is in 0..1.
    """

    def __init__(
        self, video_shape: Shape, min_contrast: float, hidden_mask: Mask | None = None
    ) -> None:
        self.video_shape, working_shape = video_shape, compute_working_shape(video_shape)
        self.frame_box = BoundingBox(0, 0, working_shape[1], working_shape[0])
        self.visible_mask = np.ones(working_shape, bool)
        if hidden_mask is not None:
            self.visible_mask = resize_plane(hidden_mask.astype(np.float32), working_shape) == 0
        self.blob_detector = BlobDetector(self.visible_mask, 255 * min_contrast)
        self.background: BackgroundModel | None = None
        self.tracks: list[Track] = []
        # The last time at which an object was at or near each pixel.
        self.last_occupied_times = np.full(working_shape, -np.inf)
        # The ended tracks of each object whose event has not been returned yet.
        self.ended_groups: list[list[Track]] = []

    def process_frame(
        self, pixels: Pixels, frame_index: int, time: float
    ) -> list[EventWithKeyframe]:
        """Process `pixels`, the frame `frame_index` at `time` seconds, and return finished events.

        An event is returned once it has ended and no open track can precede or extend it.
        """
        working_pixels = resize_plane(pixels, self.visible_mask.shape)
        if self.background is None:
            self.background = BackgroundModel(working_pixels, time, self.visible_mask)
            return []
        context = FrameContext(
            frame_index, time, max(time - self.background.time, 0), pixels, self.frame_box
        )
        result = self.background.update(working_pixels, time)
        if isinstance(result, BackgroundReset) and result.cut_rms:
            box = self._scale_box(self.frame_box, self.video_shape)
            cut = Event(frame_index, frame_index, time, time, *box, result.cut_rms, "cut")
            return [*self.flush(), self._attach_keyframe(cut, pixels, self.frame_box)]
        blobs = [] if isinstance(result, BackgroundReset) else self._detect_blobs(result, time)
        self.tracks += associate_blobs(self.tracks, blobs, context)
        self._close_tracks([track for track in self.tracks if track.has_expired(time)])
        ended = [track for group in self.ended_groups for track in group]
        self._close_tracks([track for track in self.tracks if any(map(track.is_ghost_of, ended))])
        return self._pop_events(min([time, *(track.start_time for track in self.tracks)]))

    def flush(self) -> list[EventWithKeyframe]:
        """Close all tracks, and return the remaining events."""
        self._close_tracks(self.tracks)
        return self._pop_events(math.inf)

    def get_object_boxes(self) -> list[Box]:
        """Return the latest box of each confirmed track, in the video's pixels."""
        return [
            self._scale_box(track.last_detection.box, self.video_shape)
            for track in self.tracks
            if track.is_confirmed
        ]

    def _detect_blobs(self, features: FrameFeatures, time: float) -> list[Blob]:
        """Return the frame's blobs.

        While no confirmed track is active, also detect removed objects, except where an object has
        recently been, since those would be its ghosts.
        """
        blobs = self.blob_detector.detect(features)
        active_tracks = [
            track for track in self.tracks if track.is_confirmed and track.is_active(time)
        ]
        for track in active_tracks:
            for detection in (track.detections[0], track.last_detection):
                self.last_occupied_times[detection.box.expand(ASSOCIATION_RADIUS).slices] = time
        if active_tracks:
            return blobs
        object_boxes = [blob.box for blob in blobs if blob.log_odds > 0]
        removals = [
            blob
            for blob in self.blob_detector.detect(features.swap_with_background())
            if blob.log_odds > MIN_REMOVAL_LOG_ODDS
            and time - self.last_occupied_times[blob.box.slices].max() > BACKGROUND_DECAY_SECONDS
            and all(blob.box.compute_gap(box) > ASSOCIATION_RADIUS for box in object_boxes)
        ]
        return removals + [
            blob
            for blob in blobs
            if all(blob.box.compute_gap(removal.box) > 0 for removal in removals)
        ]

    def _close_tracks(self, tracks: Sequence[Track]) -> None:
        """Remove `tracks`, and merge each confirmed one with the ended groups of its object."""
        for track in (track for track in tracks if track.is_confirmed):
            matches = [group for group in self.ended_groups if _is_part_of_group(track, group)]
            if not track.has_travelled and any(map(_has_left_frame, matches)):
                matches = [min(matches, key=_get_start_time)]  # a ghost must not merge two objects
            self.ended_groups = [group for group in self.ended_groups if group not in matches]
            self.ended_groups.append([track, *(member for group in matches for member in group)])
        self.tracks = [track for track in self.tracks if track not in tracks]

    def _pop_events(self, earliest_open_time: float) -> list[EventWithKeyframe]:
        """Remove and return, in order of start, the events that no open track can extend."""
        self.ended_groups.sort(key=_get_start_time)
        events = []
        while (
            self.ended_groups
            and max(track.last_detection.time for track in self.ended_groups[0])
            + MAX_TRACK_GAP_SECONDS
            < earliest_open_time
        ):
            events.append(self._build_event(self.ended_groups.pop(0)))
        return events

    def _build_event(self, group: Sequence[Track]) -> EventWithKeyframe:
        detections = sorted(detection for track in group for detection in track.trajectory)
        moving_tracks = [
            track
            for track in group
            if track.has_travelled or (track.is_leaving_frame() and not track.is_stationary)
        ]
        latest = max(moving_tracks, key=lambda track: track.last_motion_time, default=None)
        if latest and latest.is_leaving_frame():  # later detections show only its ghost
            detections = [
                detection for detection in detections if detection.time <= latest.last_motion_time
            ]
        first, last = detections[0], detections[-1]
        union_box = reduce(BoundingBox.union, (detection.box for detection in detections))
        box = self._scale_box(union_box, self.video_shape)
        peak = min(max(detection.blob.contrast for detection in detections) / 255, 1)
        blob, context = max((track.keyframe for track in group), key=score_keyframe)
        event = Event(first.frame_index, last.frame_index, first.time, last.time, *box, peak)
        return self._attach_keyframe(event, context.pixels, blob.box)

    def _attach_keyframe(self, event: Event, pixels: Pixels, box: BoundingBox) -> EventWithKeyframe:
        return EventWithKeyframe(
            event, pixels, BoundingBox.from_xywh(*self._scale_box(box, pixels.shape))
        )

    def _scale_box(self, box: BoundingBox, shape: Shape) -> Box:
        """Convert `box` from the working size to whole pixels of a frame of `shape`."""
        x_scale, y_scale = shape[1] / self.frame_box.right, shape[0] / self.frame_box.bottom
        x, y = int(box.left * x_scale), int(box.top * y_scale)
        width, height = round(box.right * x_scale) - x, round(box.bottom * y_scale) - y
        return x, y, max(width, 1), max(height, 1)
