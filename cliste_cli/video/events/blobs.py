"""Segmentation of a frame into blobs by a small network that reads the `FrameFeatures`.

The network was trained on synthetic video (examples/events) to mark objects that have recently
moved or appeared, and to ignore lighting, foliage, camera shake, rain, timestamps and ghosts.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from cliste_cli.picture import Mask
from cliste_cli.video.events.background import FrameFeatures
from cliste_cli.video.events.bounding_box import BoundingBox
from cliste_cli.video.network import load_shipped_network, run_network
from cliste_cli.video.planes import Plane, resize_plane

NETWORK_STRIDE = 16  # the input's height and width must be multiples of this
MIN_BLOB_LOG_ODDS = -1.5
# A blob's contour lies at this fraction of the range from MIN_BLOB_LOG_ODDS to the local maximum.
CONTOUR_LEVEL_FRACTION = 0.27
LOCAL_MAX_KERNEL = np.ones((15, 15), np.uint8)
MIN_BLOB_AREA = 6  # pixels
# Levels by which a change of compression may alter the whole frame. A blob's minimum contrast is
# this times the square root of the fraction of the frame that its box covers.
MAX_REQUANTISATION_ERROR = 32.0
MAX_BLOB_COUNT = 32
SATURATION_LEVEL = 248  # a channel at or above this level counts as clipped
GRADIENT_NOISE_FLOOR = 0.02  # the gradient of log brightness that noise alone causes
GRADIENT_KERNEL = np.ones((3, 3), np.uint8)
# The coefficients of a linear correction to a blob's mean log odds. The last three multiply
# logarithms.
LOG_ODDS_BIAS = 0.5
SATURATION_WEIGHT = -2.2  # clipped highlights resemble a uniform object
CONTOUR_COUNT_WEIGHT = -0.3  # false positives tend to occur in large numbers
EDGE_RATIO_WEIGHT = 0.8  # an object has edges that the background lacks
AREA_WEIGHT = -0.15  # a small blob is mostly border, where the log odds are low


class Blob(NamedTuple):
    """A connected region that may be an object."""

    box: BoundingBox
    area: int  # pixels
    log_odds: float  # that it is an object
    moving_fraction: float  # the fraction of its pixels that the network marks as moving
    contrast: float  # the maximum difference from the background, in levels
    colour: tuple[float, ...]  # mean RGB, in levels


class BlobDetector:
    """Finds the blobs inside `visible_mask` whose contrast is at least `min_contrast` levels."""

    def __init__(self, visible_mask: Mask, min_contrast: float) -> None:
        self.visible_mask, self.min_contrast = visible_mask, min_contrast
        self.network = load_shipped_network("event_detector")

    def detect(self, features: FrameFeatures) -> list[Blob]:
        """Return up to MAX_BLOB_COUNT blobs for the frame's `features`, longest contour first."""
        if features.contrast.max(initial=0, where=self.visible_mask) < self.min_contrast:
            return []
        object_log_odds, motion_log_odds = (
            resize_plane(log_odds, self.visible_mask.shape)
            for log_odds in self.predict_log_odds(features.network_input)
        )
        threshold = MIN_BLOB_LOG_ODDS + CONTOUR_LEVEL_FRACTION * (
            cv2.dilate(object_log_odds, LOCAL_MAX_KERNEL) - MIN_BLOB_LOG_ODDS
        )
        foreground = ((object_log_odds > threshold) & self.visible_mask).view(np.uint8)
        contours = cv2.findContours(foreground, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        gradients = [
            cv2.morphologyEx(brightness, cv2.MORPH_GRADIENT, GRADIENT_KERNEL)
            for brightness in features.brightness_pair
        ]
        blobs = []
        for contour in sorted(contours, key=len, reverse=True)[:MAX_BLOB_COUNT]:
            x, y, width, height = cv2.boundingRect(contour)
            box = BoundingBox.from_xywh(x, y, width, height)
            slices = box.slices
            interior = np.zeros((height, width), np.uint8)
            cv2.fillPoly(interior, [contour], (1,), offset=(-x, -y))
            mask = (interior & foreground[slices]) > 0
            area, contrast = int(mask.sum()), float(features.contrast[slices][mask].max())
            min_contrast = max(
                self.min_contrast,
                MAX_REQUANTISATION_ERROR * (box.area / self.visible_mask.size) ** 0.5,
            )
            if area < MIN_BLOB_AREA or contrast < min_contrast:
                continue
            pixels = features.pixels[slices][mask]
            columns, rows = contour.reshape(-1, 2).T.astype(int)
            frame_gradient, background_gradient = (
                gradient[rows, columns].mean() + GRADIENT_NOISE_FLOOR for gradient in gradients
            )
            corrected_log_odds = (
                float(object_log_odds[slices][mask].mean())
                + LOG_ODDS_BIAS
                + SATURATION_WEIGHT * float((pixels >= SATURATION_LEVEL).any(1).mean())
                + CONTOUR_COUNT_WEIGHT * math.log(len(contours))
                + EDGE_RATIO_WEIGHT * math.log(frame_gradient / background_gradient)
                + AREA_WEIGHT * math.log(area)
            )
            moving_fraction = float((motion_log_odds[slices][mask] > 0).mean())
            colour = tuple(pixels.mean(0).tolist())
            blobs.append(Blob(box, area, corrected_log_odds, moving_fraction, contrast, colour))
        return blobs

    def predict_log_odds(self, network_input: Plane) -> Plane:
        """Return the log odds of an object and of motion, (2, height / 2, width / 2).

        `network_input` has the shape (FEATURE_COUNT, height, width).
        """
        return run_network(self.network, network_input)
