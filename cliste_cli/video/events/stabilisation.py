"""Estimation of the camera's motion between two frames, and detection of scene changes."""

import cv2
import numpy as np

from cliste_cli.video.events.log_frame import LogFrame
from cliste_cli.video.planes import Plane, resize_plane

TRACKING_WINDOW_SIZE = 13  # pixels along the side of the Lucas-Kanade window
MIN_CONTRAST_CHANGE = 8  # in `LogFrame.local_contrast`, for a pixel to count as changed
MIN_CHANGED_FRACTION = 0.01  # of the pixels; below it the camera is assumed to be static
POINT_SPACING = 24  # approximate pixels between the tracked points
MIN_POINT_COUNT = 6
MIN_INLIER_FRACTION = 0.35  # of the tracked points
MIN_INLIER_SPREAD = 0.4  # of each side of the frame; more compact inliers are a moving object
MIN_SHIFT = 0.1  # pixels; a smaller shift is not worth a warp
MIN_SAME_SCENE_CORRELATION = 0.9  # of the cell means; above it the scene is the same, despite shake
BLOCK_SIZE = 12  # approximate pixels along the side of a block that is correlated
MIN_BLOCK_CORRELATION = 0.5  # in magnitude, of a correlated block
MIN_BLOCK_CONTRAST = 5.0  # the RMS local contrast of a textured block
MIN_TEXTURED_FRACTION = 0.1  # of the blocks; below it no scene change is reported
MIN_CORRELATED_FRACTION = 0.15  # of the textured blocks, within one scene


def estimate_camera_motion(background: LogFrame, frame: LogFrame) -> Plane | None:
    """Return the similarity transform (2, 3) from pixels of `background` to pixels of `frame`.

    Returns None if the camera is static, or if no global motion is found.
    """
    before, after = background.local_contrast, frame.local_contrast
    size = np.array(before.shape[::-1])
    if (
        size.min() < 2 * TRACKING_WINDOW_SIZE
        or (cv2.absdiff(before, after) > MIN_CONTRAST_CHANGE).mean() < MIN_CHANGED_FRACTION
    ):
        return None
    margin = TRACKING_WINDOW_SIZE / 2
    x, y = (np.linspace(margin, side - margin, 2 + side // POINT_SPACING) for side in size)
    points: Plane = np.dstack(np.meshgrid(x, y)).reshape(-1, 2).astype(np.float32)
    tracked, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        before,
        after,
        points,
        None,
        winSize=(TRACKING_WINDOW_SIZE, TRACKING_WINDOW_SIZE),
        maxLevel=2,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
        minEigThreshold=1e-3,
    )
    points, tracked = (positions[is_tracked.ravel() > 0] for positions in (points, tracked))
    if len(points) < MIN_POINT_COUNT or np.median(np.hypot(*(tracked - points).T)) < MIN_SHIFT:
        return None
    matrix, is_inlier = cv2.estimateAffinePartial2D(points, tracked, ransacReprojThreshold=0.5)
    if matrix is None or is_inlier.sum() < max(MIN_POINT_COUNT, MIN_INLIER_FRACTION * len(points)):
        return None
    spread = np.ptp(points[is_inlier.ravel() > 0], axis=0) / size
    return matrix if spread.min() >= MIN_INLIER_SPREAD else None


def is_scene_change(before: LogFrame, after: LogFrame) -> bool:
    """Return whether `before` and `after` are both textured, but correlate in very few blocks.

    The sign of a block's correlation is ignored, because infrared mode inverts some contrasts.
    """
    thumbnails = cv2.merge([*before.cell_means]), cv2.merge([*after.cell_means])
    if cv2.matchTemplate(*thumbnails, cv2.TM_CCOEFF_NORMED).item() > MIN_SAME_SCENE_CORRELATION:
        return False
    first, second = (frame.local_contrast.astype(np.float32) - 128 for frame in (before, after))
    grid_shape = tuple(max(1, side // BLOCK_SIZE) for side in first.shape)
    powers = [resize_plane(contrast * contrast, grid_shape) for contrast in (first, second)]
    is_textured = np.minimum(*powers) > MIN_BLOCK_CONTRAST**2
    covariance = resize_plane(first * second, grid_shape)
    is_correlated = covariance**2 > MIN_BLOCK_CORRELATION**2 * powers[0] * powers[1]
    return bool(
        is_textured.mean() > MIN_TEXTURED_FRACTION
        and is_correlated[is_textured].mean() < MIN_CORRELATED_FRACTION
    )
