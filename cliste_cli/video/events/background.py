"""The background model, and the features that describe how a frame differs from it.

The model is two running averages of the stabilised frames. The difference from the slow average
shows a whole object, even one that moves slowly. The difference from the fast average shows an
object only while it moves. Detections do not feed back into the averages, so errors cannot persist.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from cliste_cli.picture import Mask, Pixels
from cliste_cli.video.events.illumination import compute_compensated_difference
from cliste_cli.video.events.log_frame import LogFrame, compute_channel_mean
from cliste_cli.video.events.stabilisation import estimate_camera_motion, is_scene_change
from cliste_cli.video.planes import Plane

AVERAGE_TIME_CONSTANTS = 3.0, 0.3  # seconds, of the slow and the fast average
ACTIVITY_TIME_CONSTANT = 4.0  # seconds
SOFTSIGN_SCALE = 0.2  # the log difference that the softsign maps to 0.5
FEATURE_COUNT = 12
MAX_DRIFT_FRACTION = 0.06  # of the frame's width; a larger camera shift resets the background
MIN_CUT_RMS = 0.05  # RMS difference between consecutive frames, in 0..1
MIN_CUT_RMS_RATIO = 1.5  # to the previous RMS difference, which excludes a moving camera


class FrameFeatures(NamedTuple):
    """A frame and its differences from the background.

    `network_input` has the shape (FEATURE_COUNT, height, width) and values in about −1..1:

        0-2    the frame's log colours
        3      the slow average's log brightness
        4-6    the softsign of the difference from the slow average
        7-9    the softsign of the difference from the fast average
        10-11  the activity: the running mean magnitude of each of those two softsigns
    """

    pixels: Pixels  # the stabilised frame
    network_input: Plane
    contrast: Plane  # (height, width): the absolute difference from the slow average, in levels

    @property
    def brightness_pair(self) -> tuple[Plane, Plane]:
        """The log brightness of the frame and of the slow average."""
        return compute_channel_mean(self.network_input[:3]), self.network_input[3]

    def swap_with_background(self) -> FrameFeatures:
        """Return the features with the frame and the slow average exchanged.

        An object that has been removed then looks like one that has appeared.
        """
        colours, _, slow, fast, activity = np.split(self.network_input, [3, 4, 7, 10])
        background = colours - SOFTSIGN_SCALE * slow / (1 - abs(slow))
        parts = [background, compute_channel_mean(colours)[None], -slow, -fast, activity]
        return self._replace(network_input=np.concatenate(parts))


class BackgroundReset(NamedTuple):
    """The result for a frame that restarts the averages, after a cut or a large camera shift."""

    cut_rms: float  # the RMS difference across the cut, in 0..1; 0 for a camera shift


class BackgroundModel:
    """Running averages of frames of one size, starting with `first_frame` at `time` seconds.

    Changes outside `visible_mask` do not count towards a cut.
    """

    averages: list[LogFrame]  # slow and fast
    activity: Plane  # (2, height, width); see `FrameFeatures`

    def __init__(self, first_frame: Pixels, time: float, visible_mask: Mask) -> None:
        self.time, self.visible_mask = time, visible_mask.view(np.uint8)
        self.last_rms_difference = 0.0  # between the last two frames
        self._reset(first_frame)

    def update(self, frame: Pixels, time: float) -> FrameFeatures | BackgroundReset:
        """Add `frame`, shown at `time` seconds, and return its features or the reset it caused."""
        elapsed, self.time = max(time - self.time, 0), time
        pixels, log_frame, has_drifted = self._stabilise_frame(frame)
        if (cut_rms := self._detect_cut(pixels, log_frame)) or has_drifted:
            self._reset(frame)
            return BackgroundReset(cut_rms)
        self.pixels, self.log_frame = pixels, log_frame
        slow_difference, fast_difference = (
            compute_compensated_difference(log_frame, average) for average in self.averages
        )
        softsigns = [
            difference / (abs(difference) + SOFTSIGN_SCALE)
            for difference in (slow_difference, fast_difference)
        ]
        parts = log_frame.channels, self.averages[0].brightness[None], *softsigns, self.activity
        contrast = cv2.blur(log_frame.convert_to_levels(slow_difference), (3, 3))
        features = FrameFeatures(pixels, np.concatenate(parts), contrast)
        self._update_averages(log_frame, softsigns, elapsed)
        return features

    def _update_averages(
        self, log_frame: LogFrame, softsigns: Sequence[Plane], elapsed: float
    ) -> None:
        rate = _compute_rate(elapsed, ACTIVITY_TIME_CONSTANT, self.frame_count)
        for activity, softsign in zip(self.activity, softsigns, strict=True):
            cv2.accumulateWeighted(compute_channel_mean(abs(softsign)), activity, rate)
        self.frame_count += 1
        self.averages = [
            average.interpolate(log_frame, _compute_rate(elapsed, time_constant, self.frame_count))
            for average, time_constant in zip(self.averages, AVERAGE_TIME_CONSTANTS, strict=True)
        ]

    def _reset(self, pixels: Pixels) -> None:
        self.pixels, self.log_frame, self.frame_count = pixels, LogFrame.from_pixels(pixels), 1
        self.averages = [self.log_frame] * len(AVERAGE_TIME_CONSTANTS)
        self.activity = np.zeros((len(AVERAGE_TIME_CONSTANTS), *pixels.shape[:2]), np.float32)

    def _stabilise_frame(self, frame: Pixels) -> tuple[Pixels, LogFrame, bool]:
        """Return `frame` aligned with the slow average, its logarithm, and whether it has drifted.

        Pixels that the frame no longer covers keep their previous values. It has drifted if the
        shift exceeds MAX_DRIFT_FRACTION.
        """
        log_frame, size = LogFrame.from_pixels(frame), frame.shape[1::-1]
        motion = estimate_camera_motion(self.averages[0], log_frame)
        if motion is None:
            return frame, log_frame, False
        flags, pixels = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, self.pixels.copy()
        cv2.warpAffine(frame, motion, size, pixels, flags, cv2.BORDER_TRANSPARENT)
        has_drifted = bool(abs(motion[:, 2]).max() > MAX_DRIFT_FRACTION * size[0])
        return pixels, LogFrame.from_pixels(pixels), has_drifted

    def _detect_cut(self, pixels: Pixels, log_frame: LogFrame) -> float:
        """Record the RMS difference from the previous frame, and return it at a cut, or else 0."""
        previous_rms = self.last_rms_difference
        distance = cv2.norm(self.pixels, pixels, cv2.NORM_L2, self.visible_mask)
        rms = self.last_rms_difference = distance / math.sqrt(pixels.size) / 255
        is_abrupt = rms > max(MIN_CUT_RMS, MIN_CUT_RMS_RATIO * previous_rms)
        return rms if is_abrupt and is_scene_change(self.log_frame, log_frame) else 0


def _compute_rate(elapsed: float, time_constant: float, item_count: int) -> float:
    """Return the newest item's weight in an exponential average that starts as a plain mean."""
    return max(1 - math.exp(-elapsed / time_constant), 1 / item_count)
