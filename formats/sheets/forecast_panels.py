"""Images that `predict-video` draws: the frames of a rendering, and the thumbnails of events.

The panels are "past" (the background), "present" (the belief), "future" (the prediction) and
"surprise". docs/video.md defines these terms.
"""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from cliste_cli.picture import Box, Pixels
from cliste_cli.video.controls import PanelName
from cliste_cli.video.events.bounding_box import BoundingBox
from cliste_cli.video.planes import Shape, resize_plane
from cliste_cli.video.predictor import ATTENTION_SIGMA, Predictor, Step, compute_skill

PANEL_NAMES: tuple[PanelName, ...] = "past", "present", "future", "surprise"
# With four panels, each is enlarged by a whole factor until its longer side reaches the minimum.
# One that is wider than the maximum is downscaled.
MIN_PANEL_LONGER_SIDE = 256  # pixels
MAX_PANEL_WIDTH = 960  # pixels
JPEG_PARAMETERS = cv2.IMWRITE_JPEG_QUALITY, 85
LABEL_HEIGHT = 24  # pixels
METER_LABEL_WIDTH = 110  # pixels for the text, left of the skill meter's bar
METER_SMOOTHING_RATE = 0.15  # weight of the newest frame in an exponential moving average
BACKGROUND_COLOUR = 24, 24, 28
TEXT_COLOUR = 235, 235, 235
POSITIVE_SKILL_COLOUR = 70, 190, 120
NEGATIVE_SKILL_COLOUR = 230, 80, 70
GAZE_COLOUR = 255, 220, 60
BOX_COLOUR = 80, 220, 255


def render_heatmap(surprise: Pixels) -> Pixels:
    """Return `surprise`, uint8 (height, width), as RGB pixels in the inferno colour map."""
    return np.asarray(cv2.applyColorMap(surprise, cv2.COLORMAP_INFERNO)[..., ::-1], np.uint8, "C")


def encode_thumbnail(pixels: Pixels, box: BoundingBox, aspect_ratio: float) -> bytes:
    """Return a JPEG of the frame `pixels` with `box`, in the same pixel coordinates, outlined.

    The width is resized to give `aspect_ratio` (width over height), but at most doubled.
    """
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    left, top, right, bottom = map(round, box.expand(2))
    # A black border keeps the outline visible on any background.
    for colour, thickness in ((0, 0, 0), 4), (BOX_COLOUR[::-1], 2):
        cv2.rectangle(bgr, (left, top), (right, bottom), colour, thickness)
    height = len(bgr)
    width = min(max(1, round(height * aspect_ratio)), 2 * bgr.shape[1])
    _, jpeg = cv2.imencode(".jpg", resize_plane(bgr, (height, width)), JPEG_PARAMETERS)
    return jpeg.tobytes()


class ForecastPanelRenderer:
    """Renders the panel `panel_name` of each frame, without annotations.

    For "all" it renders the four panels in a 2×2 grid, with labels, the gaze, the moving objects'
    boxes and a skill meter.
    """

    def __init__(self, panel_name: PanelName) -> None:
        self.panel_name = panel_name
        self.smoothed_errors = np.zeros(2)  # moving averages of the model error and the copy error

    def render_frame(
        self, predictor: Predictor, step: Step, object_boxes: Iterable[Box], video_shape: Shape
    ) -> Pixels:
        """Return the RGB frame that shows `predictor` after its latest `step`.

        `object_boxes` are (x, y, width, height) in the original video, whose height and width are
        `video_shape`.
        """
        if self.panel_name != "all":
            return _render_panel(self.panel_name, predictor, step)
        height, width = step.error.shape
        scale = min(math.ceil(MIN_PANEL_LONGER_SIDE / max(width, height)), MAX_PANEL_WIDTH / width)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        interpolation = cv2.INTER_NEAREST if scale >= 1 else cv2.INTER_AREA
        panels = [
            cv2.resize(_render_panel(name, predictor, step), size, interpolation=interpolation)
            for name in PANEL_NAMES
        ]
        _, present_panel, _, surprise_panel = panels
        x, y = (round(scale * coordinate) for coordinate in step.gaze)
        gaze_radius = round(ATTENTION_SIGMA * max(size) / 2)
        cv2.circle(present_panel, (x, y), gaze_radius, GAZE_COLOUR, 1, cv2.LINE_AA)
        for object_box in object_boxes:
            box = np.multiply(object_box, 2 * [size[0] / video_shape[1], size[1] / video_shape[0]])
            cv2.rectangle(surprise_panel, box.round().astype(int).tolist(), BOX_COLOUR, 1)
        labels = "past", "present", f"future, +{predictor.controls.horizon}", "surprise"
        labelled_panels = [
            np.vstack([_render_label(size[0], label), panel])
            for label, panel in zip(labels, panels, strict=True)
        ]
        rows = (
            np.hstack(labelled_panels[:2]),
            np.hstack(labelled_panels[2:]),
            self._render_skill_meter(2 * size[0], step),
        )
        return np.vstack(rows).astype(np.uint8, copy=False)

    def _render_skill_meter(self, width: int, step: Step) -> Pixels:
        """Add `step` to the moving averages, and return a bar of their skill from −1 to 1."""
        if not (step.duplicate or step.cut or math.isnan(step.model_error)):
            self.smoothed_errors += METER_SMOOTHING_RATE * (
                (step.model_error, step.copy_error) - self.smoothed_errors
            )
        skill = compute_skill(*self.smoothed_errors)
        meter = _render_label(width, "skill" if math.isnan(skill) else f"skill {skill:+.0%}")
        left, right = min(METER_LABEL_WIDTH, width // 2), width - 8
        centre = (left + right) // 2
        bar_end = centre + round(np.clip(np.nan_to_num(skill), -1, 1) * (right - centre))
        colour = POSITIVE_SKILL_COLOUR if bar_end >= centre else NEGATIVE_SKILL_COLOUR
        cv2.rectangle(meter, (centre, 6), (bar_end, LABEL_HEIGHT - 7), colour, -1)
        cv2.rectangle(meter, (left, 6), (right, LABEL_HEIGHT - 7), TEXT_COLOUR, 1)
        return meter


def _render_panel(name: PanelName, predictor: Predictor, step: Step) -> Pixels:
    if name == "surprise":
        return render_heatmap(step.surprise(predictor.controls.surprise_gain))
    if name == "past":
        return predictor.background
    return predictor.next_prediction if name == "future" else step.belief


def _render_label(width: int, text: str) -> Pixels:
    label = np.full((LABEL_HEIGHT, width, 3), BACKGROUND_COLOUR, np.uint8)
    origin = 6, LABEL_HEIGHT - 7
    cv2.putText(label, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT_COLOUR, 1, cv2.LINE_AA)
    return label
