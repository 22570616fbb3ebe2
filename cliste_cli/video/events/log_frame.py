"""Frames in log intensity, where a change of illumination is additive instead of multiplicative."""

from functools import cached_property

import cv2
import numpy as np

from cliste_cli.picture import Pixels
from cliste_cli.video.planes import Plane, resize_plane

BLACK_OFFSET = 24  # levels added before the logarithm, so that it does not amplify noise in black
REFERENCE_LEVEL = 128  # the level, including that offset, whose logarithm is 0
CELL_SIZE = 8  # pixels
_LOG_TABLE = np.log((np.arange(256, dtype=np.float32) + BLACK_OFFSET) / REFERENCE_LEVEL)


class LogFrame:
    """A frame or an average of frames, as log intensities `channels` (3, height, width)."""

    def __init__(self, channels: Plane) -> None:
        self.channels = channels

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> LogFrame:
        """Return the log intensities of the 8-bit `pixels` (height, width, 3)."""
        return cls(np.stack([cv2.LUT(channel, _LOG_TABLE) for channel in cv2.split(pixels)]))

    def interpolate(self, other: LogFrame, weight: float) -> LogFrame:
        """Return (1 − `weight`) · this frame + `weight` · `other`."""
        return LogFrame(self.channels + weight * (other.channels - self.channels))

    def convert_to_levels(self, log_difference: Plane) -> Plane:
        """Return the magnitude of `log_difference` in levels, averaged over the channels.

        `log_difference` is this frame minus another, of shape (3, height, width).
        """
        return REFERENCE_LEVEL * compute_channel_mean(
            abs(np.exp(self.channels) - np.exp(self.channels - log_difference))
        )

    @cached_property
    def brightness(self) -> Plane:
        """The mean of the channels, of shape (height, width)."""
        return compute_channel_mean(self.channels)

    @cached_property
    def local_contrast(self) -> Plane:
        """The high-pass brightness as uint8: 128 in flat areas, and invariant to illumination."""
        local_mean = cv2.blur(self.brightness, (9, 9))
        return cv2.addWeighted(self.brightness, 256, local_mean, -256, 128, dtype=cv2.CV_8U)

    @cached_property
    def cell_means(self) -> Plane:
        """The channels' means over squares of CELL_SIZE pixels, of shape (3, rows, columns).

        The frame's height and width must be multiples of CELL_SIZE.
        """
        row_count, column_count = (side // CELL_SIZE for side in self.channels.shape[1:])
        stacked = self.channels.reshape(-1, CELL_SIZE * column_count)
        means = resize_plane(stacked, (3 * row_count, column_count))
        return means.reshape(3, row_count, column_count)


def compute_channel_mean(channels: Plane) -> Plane:
    """Return the mean of `channels` (3, height, width) over the first axis."""
    return np.asarray((channels[0] + channels[1] + channels[2]) / 3)
