"""A synthetic video of a room: static, with moving lights, panning, or with an added object."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray

from cliste_cli import ranges
from cliste_cli.picture import Pixels

RoomSceneName = Literal["still", "moving", "pan", "object"]
type Float64Array = NDArray[np.float64]

# Lengths are fractions of the frame's side, and colours are RGB from 0 to 1.
# Each rectangle is (left, top, right, bottom) and a colour. Later ones are drawn in front.
STATIC_RECTANGLES = [
    ((-9.0, 0.72, 9.0, 9.0), (0.42, 0.31, 0.22)),  # floor
    ((0.10, 0.14, 0.42, 0.48), (0.84, 0.82, 0.76)),  # window frame
    ((0.13, 0.17, 0.245, 0.45), (0.50, 0.68, 0.86)),  # panes
    ((0.275, 0.17, 0.39, 0.45), (0.50, 0.68, 0.86)),
    ((0.76, 0.22, 0.95, 0.72), (0.30, 0.22, 0.18)),  # door
    ((0.52, 0.20, 0.68, 0.36), (0.22, 0.45, 0.36)),  # painting
    ((0.14, 0.62, 0.50, 0.67), (0.66, 0.46, 0.24)),  # table
    ((0.17, 0.67, 0.21, 0.86), (0.56, 0.38, 0.20)),
    ((0.43, 0.67, 0.47, 0.86), (0.56, 0.38, 0.20)),
]
WALL_COLOUR = 0.60, 0.57, 0.52
BALL_COLOUR = 0.85, 0.25, 0.20
NEW_OBJECT_COLOUR = 0.15, 0.30, 0.85
LIGHT_COLOURS = (1.0, 0.9, 0.1), (0.1, 0.9, 1.0), (1.0, 0.1, 0.8)
LIGHT_SIGMA = 0.09  # of each Gaussian spot of light
NEW_OBJECT_BOX = (0.5, 0.5, 0.75, 0.75)
LENS_BLUR_FRACTION = 0.012  # the width of an edge's transition


@dataclass(frozen=True)
class Room:
    """The parameters of a room video.

    Attributes:
        scene: What changes: nothing, three lights, the camera and a ball, or one added object.
        frames: The number of frames.
        size: The side of a frame, in pixels.
        noise: The σ of the sensor noise, as a fraction of the full range.
        speed: At 1, objects move by 1% to 2% of the frame's side per frame.
        seed: The seed of the noise, which also sets the phase of the motion.
    """

    scene: RoomSceneName = "still"
    frames: Annotated[int, ranges.FRAME_COUNT] = 120
    size: Annotated[int, ranges.PICTURE_SIZE] = 64
    noise: Annotated[float, ranges.FRACTION] = 0.03
    speed: Annotated[float, ranges.SCENE_SPEED] = 1.0
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0

    @property
    def first_object_frame(self) -> int:
        """The index of the first frame that shows the added object, in the scene "object"."""
        return self.frames // 2

    def render_ground_truth(self, frame_index: int) -> Float64Array:
        """Return frame `frame_index` without noise: (size, size, 3) values from 0 to 1."""
        y, x = (np.indices((self.size, self.size)) + 0.5) / self.size
        time = frame_index * self.speed + 40 * self.seed
        if self.scene == "pan":
            x, y = x + 0.3 * np.sin(0.03 * time), y + 0.1 * np.sin(0.02 * time)
        shading = 1.1 - 0.3 * y + 0.04 * np.sin(40 * x)
        frame: Float64Array = np.multiply.outer(shading, WALL_COLOUR)
        has_object = self.scene == "object" and frame_index >= self.first_object_frame
        rectangles = STATIC_RECTANGLES + [(NEW_OBJECT_BOX, NEW_OBJECT_COLOUR)] * has_object
        for (left, top, right, bottom), colour in rectangles:
            _paint_shape(frame, np.min([x - left, right - x, y - top, bottom - y], 0), colour)
        if self.scene == "pan":
            centre = 0.5 + 0.3 * np.sin(0.04 * time + 2.5), 0.55 + 0.2 * np.sin(0.05 * time)
            _paint_shape(frame, 0.11 - np.hypot(x - centre[0], y - centre[1]), BALL_COLOUR)
        if self.scene == "moving":
            for light_index, colour in enumerate(LIGHT_COLOURS):
                angle = 0.06 * time + 2 * np.pi * light_index / len(LIGHT_COLOURS)
                dx, dy = x - 0.5 - 0.3 * np.cos(angle), y - 0.5 - 0.3 * np.sin(angle)
                opacity = np.exp(-(dx**2 + dy**2) / (2 * LIGHT_SIGMA**2))
                frame += opacity[..., None] * (np.array(colour) - frame)
        return frame

    def render_frame(self, frame_index: int) -> Pixels:
        """Return frame `frame_index` in 8 bits, with sensor noise."""
        truth = self.render_ground_truth(frame_index)
        noise = np.random.default_rng([self.seed, frame_index]).normal(0, self.noise, truth.shape)
        return np.asarray(np.clip(truth + noise, 0, 1) * 255 + 0.5, np.uint8)


def _paint_shape(
    frame: Float64Array, signed_distance: Float64Array, colour: tuple[float, float, float]
) -> None:
    """Blend `colour` into `frame` where `signed_distance` from a shape's edge is positive."""
    opacity = 0.5 + 0.5 * np.tanh(signed_distance / LENS_BLUR_FRACTION)
    frame += opacity[..., None] * (np.array(colour) - frame)
