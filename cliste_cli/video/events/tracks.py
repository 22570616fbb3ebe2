"""Tracks: the detections of one blob over time, and a score for whether it is an object.

The score integrates the blob's log odds over time. A frame without a detection lowers it, and so
does change without displacement; consecutive steps in one direction raise it. A track is confirmed
once its score reaches CONFIRMATION_SCORE, which takes longer for a faint object than a clear one.

A step is a displacement of at least MIN_STEP_LENGTH. It is aligned if it was predicted and keeps
the previous step's direction, and a track has travelled after two consecutive aligned steps. A
track's keyframe is the frame that shows its object best, not a keyframe of the video codec.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cliste_cli.picture import Pixels
from cliste_cli.video.events.blobs import Blob
from cliste_cli.video.events.bounding_box import BoundingBox

# Scoring. The score is in log odds × seconds.
MIN_LOG_ODDS = -1.5  # lower values are clipped; also the value of a frame without a detection
MAX_LOG_ODDS = 3.0  # higher values are clipped
WEAK_LOG_ODDS = -0.7  # of a blob that may be an object
STRONG_LOG_ODDS = 2.0  # of a blob that is almost certainly an object
CONFIRMATION_SCORE = 1.1
SCORE_PER_STEP = 0.3  # each step adds this times the number of consecutive aligned steps
MAX_SCORED_STEPS = 4  # the limit on that number
STATIONARY_MOTION_PENALTY = 0.5  # log odds subtracted for lasting change without displacement
MAX_FRAME_SECONDS = 0.2  # the most that one frame counts for, at a low frame rate
SLOW_MOTION_WINDOW_SECONDS = 2.5  # over which slow movement is detected
MIN_SLOW_MOTION_CORRELATION = 0.85  # of position with time
SLOW_MOTION_BONUS = 2.0  # log odds added for slow, steady movement

# Motion.
MIN_MOVING_FRACTION = 0.4  # of a blob's pixels, for the blob to count as moving
MIN_STATIONARY_LOG_ODDS = 1.0  # for motion without displacement to be an object's, not foliage
MAX_RESIDUAL_CONTRAST_RATIO = 0.2  # of an object's contrast, which compression may leave behind it
MIN_STEP_LENGTH = 1.5  # pixels of displacement that make one step
RELATIVE_STEP_TOLERANCE = 0.35  # allowed error of the predicted displacement, relative to it
ABSOLUTE_STEP_TOLERANCE = 1.5  # pixels added to that allowance
MAX_HEADING_CHANGE = 0.9  # approximate radians between two aligned steps
MIN_MOTION_SECONDS = 1.5  # for a stationary track to count as moving; a lighting change is shorter
VELOCITY_UPDATE_RATE = 0.4  # the latest displacement's weight in the velocity
INITIAL_VELOCITY_DETECTIONS = 4  # the number over which a track's initial velocity is measured

# Association.
ASSOCIATION_RADIUS = 3.0  # pixels between an object's fragments, or from its predicted box
MAX_INITIAL_SPEED = 1.5  # frame widths per second, assumed until the velocity is known
MAX_AREA_RATIO = 4.0  # between consecutive detections of one object
MAX_COLOUR_DISTANCE = 30.0  # levels between consecutive detections, in addition to the contrast
TRAIL_SECONDS = 5.0  # for which the background's averages show where an object has been
MAX_TRACK_GAP_SECONDS = 1.0  # between the end of a track and the start of the object's next one

# Expiry, in seconds.
STATIONARY_TIMEOUT = 30.0  # without motion
OCCLUSION_TIMEOUT = 2.5  # without a detection, for a moving object inside the frame
LOST_TIMEOUT = 0.55  # without a detection, at the frame's edge or for an unconfirmed track
MAX_TRACK_SECONDS = 600.0  # bounds the delay of later events, which are reported in order of start


class FrameContext(NamedTuple):
    """The frame that is being processed."""

    frame_index: int
    time: float  # seconds
    elapsed: float  # seconds since the previous processed frame
    pixels: Pixels  # at the input size, for thumbnails
    frame_box: BoundingBox  # the whole frame, at the working size


class Detection(NamedTuple):
    """A blob in one frame. `time` is the first field, so that detections sort and bisect by it."""

    time: float
    frame_index: int
    blob: Blob

    @property
    def box(self) -> BoundingBox:
        """The blob's box."""
        return self.blob.box


def score_keyframe(keyframe: tuple[Blob, FrameContext]) -> float:
    """Return how well `keyframe` shows its object: higher if it is large, clear and uncropped."""
    blob, context = keyframe
    is_uncropped = blob.box.expand(1).is_within(context.frame_box)
    return (
        math.sqrt(blob.area) * blob.contrast * (1 + is_uncropped) / (1 + math.exp(-blob.log_odds))
    )


class Track:
    """The detections of one possible object, starting with `blob` in the frame of `context`."""

    def __init__(self, blob: Blob, context: FrameContext) -> None:
        self.detections: list[Detection] = []
        self.velocity = 0j  # pixels per second
        self.score = 0.0
        self.is_confirmed = False
        self.peak_contrast = 0.0
        self.last_motion_time = context.time
        self.motion_duration = 0.0  # seconds for which the blob has been moving without a pause
        self.anchor_box = blob.box  # the box after the last step
        self.heading = 0j  # the last step's direction, as a unit vector
        self.aligned_step_count = 0  # consecutive steps in about the same direction
        self.has_travelled = False  # whether that count has ever reached 2
        self.creation_time = context.time
        self.frame_box = context.frame_box
        self.largest_blob = blob  # among those with positive log odds, if there are any
        self.keyframe = blob, context
        self.add_detection(blob, context)

    @property
    def start_time(self) -> float:
        """The time of the first retained detection."""
        return self.detections[0].time

    @property
    def last_detection(self) -> Detection:
        """The most recent detection."""
        return self.detections[-1]

    @property
    def is_stationary(self) -> bool:
        """Whether the last detection is more than MAX_TRACK_GAP_SECONDS after the last motion."""
        return self.last_detection.time - self.last_motion_time > MAX_TRACK_GAP_SECONDS

    def is_active(self, time: float) -> bool:
        """Return whether the last detection is at most LOST_TIMEOUT before `time`."""
        return time - self.last_detection.time <= LOST_TIMEOUT

    def predict_box(self, time: float) -> BoundingBox:
        """Return the box at `time`, extrapolated at constant velocity unless it is stationary."""
        return self.last_detection.box.translate(
            0 if self.is_stationary else self.velocity * (time - self.last_detection.time)
        )

    def iter_matches(
        self, blobs: Sequence[Blob], context: FrameContext
    ) -> Iterator[tuple[float, Blob]]:
        """Yield (match score, blob) for each of `blobs` in `context` that may be this object."""
        last_blob, predicted_box = self.last_detection.blob, self.predict_box(context.time)
        unknown_speed = (len(self.detections) == 1) * MAX_INITIAL_SPEED * self.frame_box.right
        elapsed = min(context.time - self.last_detection.time, max(LOST_TIMEOUT, context.elapsed))
        max_gap = ASSOCIATION_RADIUS + elapsed * (unknown_speed + abs(self.velocity) / 2)
        for blob in blobs:
            gap, overlap = predicted_box.compute_gap(blob.box), predicted_box.compute_iou(blob.box)
            overlap = max(overlap, last_blob.box.compute_iou(blob.box) / 2)
            log_area_ratio = abs(math.log(blob.area / last_blob.area))
            colour_distance = math.dist(blob.colour, last_blob.colour)
            is_similar = (
                log_area_ratio < math.log(MAX_AREA_RATIO)
                and colour_distance < MAX_COLOUR_DISTANCE + last_blob.contrast
            )
            is_oversized = (
                blob.area > MAX_AREA_RATIO * self.largest_blob.area
                and blob.log_odds < STRONG_LOG_ODDS
            )
            if (overlap and not is_oversized) or (gap <= max_gap and is_similar):
                cost = max(gap, 0) / max_gap + log_area_ratio / 3 + colour_distance / 100
                yield overlap + min(blob.log_odds, MAX_LOG_ODDS) / 5 - cost, blob

    def add_detection(self, blob: Blob, context: FrameContext) -> None:
        """Append `blob` from the frame of `context`, and update the motion state and the score."""
        self.peak_contrast = max(self.peak_contrast, blob.contrast)
        previous_motion_time = self.last_motion_time
        if self.detections and context.time > self.last_detection.time:
            self._update_motion(blob, context.time)
        if blob.contrast < MAX_RESIDUAL_CONTRAST_RATIO * self.peak_contrast and blob.log_odds < 0:
            self.last_motion_time = previous_motion_time  # a compression residue is not motion
        self.detections.append(Detection(context.time, context.frame_index, blob))
        self.largest_blob = max(
            self.largest_blob, blob, key=lambda blob: blob.area * (blob.log_odds > 0)
        )
        self.keyframe = max(self.keyframe, (blob, context), key=score_keyframe)
        is_changing_only = (
            blob.moving_fraction > MIN_MOVING_FRACTION
            and not self.aligned_step_count
            and context.time - self.creation_time > MAX_TRACK_GAP_SECONDS
        )
        is_slow = not self.is_confirmed and self._is_moving_slowly()
        bonus = SLOW_MOTION_BONUS if is_slow else -STATIONARY_MOTION_PENALTY * is_changing_only
        self.update_score(blob.log_odds + bonus, context)
        if is_slow:
            self.last_motion_time = context.time
        if not (self.is_confirmed or self.score):
            # Nothing so far indicates an object, so old detections must not start a later event.
            window_start = context.time - SLOW_MOTION_WINDOW_SECONDS
            del self.detections[: bisect_left(self.detections, (window_start,))]
            self.last_motion_time = context.time
            self.largest_blob, self.keyframe = blob, (blob, context)

    def update_score(self, log_odds: float, context: FrameContext) -> None:
        """Add `log_odds` × `context.elapsed`, each clipped, to the score, which stays at least 0.

        Confirms the track, permanently, if the score reaches CONFIRMATION_SCORE.
        """
        clipped_log_odds = min(max(log_odds, MIN_LOG_ODDS), MAX_LOG_ODDS)
        self.score = max(0, self.score + min(context.elapsed, MAX_FRAME_SECONDS) * clipped_log_odds)
        self.is_confirmed |= self.score >= CONFIRMATION_SCORE

    def _update_motion(self, blob: Blob, time: float) -> None:
        """Update the velocity, the step count and `last_motion_time` for `blob` at `time`."""
        displacement = blob.box.centre - self.last_detection.box.centre
        elapsed = time - self.last_detection.time
        is_as_predicted = (
            abs(displacement - self.velocity * elapsed)
            < RELATIVE_STEP_TOLERANCE * abs(displacement) + ABSOLUTE_STEP_TOLERANCE
        )
        rate = max(VELOCITY_UPDATE_RATE, 1 / len(self.detections))
        self.velocity += rate * (displacement / elapsed - self.velocity)
        min_log_odds = WEAK_LOG_ODDS if self.aligned_step_count else MIN_STATIONARY_LOG_ODDS
        is_moving = blob.moving_fraction > MIN_MOVING_FRACTION and blob.log_odds > min_log_odds
        self.motion_duration = (self.motion_duration + elapsed) * is_moving
        step = blob.box.compute_shift_from(self.anchor_box)
        if abs(step) >= MIN_STEP_LENGTH:
            heading = step / abs(step)
            is_aligned = is_as_predicted and abs(heading - self.heading) < MAX_HEADING_CHANGE
            self.aligned_step_count = (self.aligned_step_count + 1) * is_aligned
            self.anchor_box, self.heading = blob.box, heading
            self.score += SCORE_PER_STEP * min(self.aligned_step_count, MAX_SCORED_STEPS)
            self.has_travelled |= self.aligned_step_count > 1
            if is_aligned or self.motion_duration:
                self.last_motion_time = time
        elif self.motion_duration > (MIN_MOTION_SECONDS if self.is_stationary else 0):
            self.last_motion_time = time

    def _is_moving_slowly(self) -> bool:
        """Return whether the recent positions correlate with time and span at least one step."""
        if self.last_detection.time - self.start_time < SLOW_MOTION_WINDOW_SECONDS / 2:
            return False
        window_start = self.last_detection.time - SLOW_MOTION_WINDOW_SECONDS
        recent = self.detections[bisect_left(self.detections, (window_start,)) :]
        times, centres = np.array(
            [(detection.time, detection.box.centre) for detection in recent]
        ).T
        times, centres = times - times.mean(), centres - centres.mean()
        threshold = MIN_SLOW_MOTION_CORRELATION * np.linalg.norm(times) * np.linalg.norm(centres)
        return bool(
            abs(times @ centres) > threshold
            and abs(self.last_detection.box.compute_shift_from(recent[0].box)) >= MIN_STEP_LENGTH
        )

    def has_expired(self, time: float) -> bool:
        """Return whether one of the track's timeouts has passed at `time`."""
        if (
            time - self.last_motion_time > STATIONARY_TIMEOUT
            or time - self.start_time > MAX_TRACK_SECONDS
        ):
            return True
        if self.is_confirmed and self.is_stationary:
            return False
        may_be_occluded = self.is_confirmed and not self.is_leaving_frame()
        timeout = OCCLUSION_TIMEOUT if may_be_occluded else LOST_TIMEOUT
        return time - self.last_detection.time > timeout

    @cached_property
    def trajectory(self) -> list[Detection]:
        """The detections up to the last motion. Cached: read it only after the track has ended."""
        return [
            detection for detection in self.detections if detection.time <= self.last_motion_time
        ]

    def is_same_object(self, other: Track) -> bool:
        """Return whether this track and `other`, which have both ended, show one object."""
        return self._is_alongside(other) or any(
            first._is_continuation_of(second) or first._is_in_trail_of(second)
            for first, second in ((self, other), (other, self))
        )

    def is_ghost_of(self, ended_track: Track) -> bool:
        """Return whether this track only marks where the object of `ended_track` used to be."""
        if not (self.is_confirmed and self.is_stationary):
            return False
        has_left = (
            ended_track.is_leaving_frame()
            and ended_track.last_detection.box.compute_gap(ended_track.detections[0].box) > 0
        )
        return has_left and (
            self._is_in_trail_of(ended_track)
            or self._is_alongside(ended_track)
            or ended_track._has_split_from(self)
        )

    def _is_alongside(self, other: Track) -> bool:
        """Return whether `other` was near for most of their common time, and not passing by."""
        other_detections, last_index = other.detections, len(other.detections) - 1

        def find_other_box(time: float) -> BoundingBox:
            return other_detections[min(bisect_left(other_detections, (time,)), last_index)].box

        box_pairs = [
            (blob.box, find_other_box(time))
            for time, _, blob in self.detections
            if other.start_time - LOST_TIMEOUT <= time <= other.last_detection.time + LOST_TIMEOUT
        ]
        min_passing_distance = max(
            4 * ASSOCIATION_RADIUS,
            math.sqrt(min(track.largest_blob.box.area for track in (self, other))) / 2,
        )
        for box, other_box in box_pairs:
            shift = box.centre - box_pairs[0][0].centre
            other_shift = other_box.centre - box_pairs[0][1].centre
            is_opposite = (shift * other_shift.conjugate()).real < 0
            if min(abs(shift), abs(other_shift)) > min_passing_distance and is_opposite:
                return False
        return 2 * sum(box.is_near(other_box) for box, other_box in box_pairs) > len(box_pairs)

    def _has_split_from(self, other: Track) -> bool:
        """Return whether the first box overlaps an earlier box of `other`."""
        earlier_boxes = (
            detection.box for detection in other.detections if detection.time <= self.start_time
        )
        return any(box.compute_gap(self.detections[0].box) < 0 for box in earlier_boxes)

    def _is_continuation_of(self, earlier: Track) -> bool:
        """Return whether this track starts when and where `earlier` was lost or stopped."""
        if (
            not earlier.last_motion_time - 2 * LOST_TIMEOUT
            <= self.start_time
            <= earlier.last_detection.time + OCCLUSION_TIMEOUT
        ):
            return False
        predicted_box = earlier.predict_box(
            min(self.start_time, earlier.last_detection.time + MAX_TRACK_GAP_SECONDS)
        )
        end_box = earlier.trajectory[-1].box.union(predicted_box)
        max_gap = ASSOCIATION_RADIUS + math.sqrt(earlier.last_detection.box.area) / 2
        log_area_ratio = abs(math.log(self.largest_blob.area / earlier.largest_blob.area))
        should_extrapolate = log_area_ratio < math.log(MAX_AREA_RATIO) and self.has_travelled
        start_box = self._extrapolate_start_box() if should_extrapolate else self.detections[0].box
        return not earlier.is_leaving_frame() and start_box.compute_gap(end_box) < max_gap

    def _extrapolate_start_box(self) -> BoundingBox:
        """Return the first box, extended MAX_TRACK_GAP_SECONDS back at the initial velocity."""
        first, later = self.detections[0], self.detections[:INITIAL_VELOCITY_DETECTIONS][-1]
        velocity = (later.box.centre - first.box.centre) / max(later.time - first.time, 1e-3)
        return first.box.union(first.box.translate(-MAX_TRACK_GAP_SECONDS * velocity))

    def _is_in_trail_of(self, other: Track) -> bool:
        """Return whether only `other` travelled, and this track starts where it recently was."""
        first = self.detections[0]
        trail = [
            detection.box
            for detection in other.trajectory
            if -LOST_TIMEOUT < first.time - detection.time < TRAIL_SECONDS
        ]
        if trail:  # `other` may have been detected late, so extend the trail backwards
            trail.append(trail[0].union(trail[0].translate(-LOST_TIMEOUT * other.velocity)))
        return other.has_travelled > self.has_travelled and any(
            box.compute_gap(first.box) < 0 for box in trail
        )

    def is_leaving_frame(self) -> bool:
        """Return whether the last box is at the frame's edge, or is about to reach it."""
        swept_box = self.last_detection.box.union(
            self.predict_box(self.last_detection.time + LOST_TIMEOUT / 2)
        )
        return not swept_box.expand(ASSOCIATION_RADIUS / 2).is_within(self.frame_box)
