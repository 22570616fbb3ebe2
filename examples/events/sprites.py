"""Synthetic objects for the detector's training clips: their shapes, textures and trajectories.

Lengths are pixels of the rendered frame, and `pixel_scale` of those make one pixel of the network's
input. Points are complex numbers x + iy. Colours are levels from 0 to 255.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Pixels

type FloatImage = NDArray[Any]  # float32, (height, width) or (height, width, channel)
type Similarity = tuple[complex, complex]  # rotation with scale, and shift: z → rotation·z + shift

BEHAVIOUR_WEIGHTS = {  # relative frequencies
    "cross": 4,  # moves throughout
    "creep": 4,  # moves slowly throughout
    "stop": 2,  # moves, then stands still
    "leave": 2,  # stands still, then moves
    "pause": 1,  # stands still between two movements
    "appear": 4,  # appears suddenly, and stands still
    "fidget": 0.7,  # swings its limbs without travelling
}
TRAJECTORY_HALF_DURATION = 100.0  # seconds; longer than any clip


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a number from `low` to `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_crop(
    rng: np.random.Generator, photographs: Sequence[Pixels], width: int, height: int
) -> FloatImage:
    """Return a random region of one of `photographs`, resized to (`height`, `width`, 3)."""
    photograph = photographs[int(rng.integers(len(photographs)))]
    max_scale = min(len(photograph) / height, photograph.shape[1] / width)
    scale = min(max_scale, sample_log_uniform(rng, 0.7, 4))
    crop_width, crop_height = max(1, int(width * scale)), max(1, int(height * scale))
    top, left = rng.integers(np.subtract(photograph.shape[:2], (crop_height, crop_width)) + 1)
    crop = photograph[top : top + crop_height, left : left + crop_width]
    interpolation = cv2.INTER_AREA if scale > 1 else cv2.INTER_CUBIC
    return cv2.resize(crop, (width, height), interpolation=interpolation).astype(np.float32)


@dataclass
class SpritePart:
    """A rigid part of an object, such as its body or a limb."""

    sprite: FloatImage  # (height, width, 4): RGB, and opacity from 0 to 1
    joint: complex  # the point of attachment, relative to the object's centre
    pivot: complex  # the same point, in the sprite's coordinates
    angle: float  # radians, at rest
    swing_amplitude: float  # radians


class SpriteObject:
    """An object with a random behaviour, size and appearance, for a clip of `duration` seconds.

    It is textured from `photographs`, and its colour is usually chosen relative to `background`.
    It sometimes appears near `onset`, the time in seconds at which the nuisances begin.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        photographs: Sequence[Pixels],
        background: FloatImage,
        pixel_scale: float,
        duration: float,
        onset: float,
    ) -> None:
        self.rng, self.photographs = rng, photographs
        probabilities = np.divide([*BEHAVIOUR_WEIGHTS.values()], sum(BEHAVIOUR_WEIGHTS.values()))
        self.behaviour = str(rng.choice(list(BEHAVIOUR_WEIGHTS), p=probabilities))
        min_height = {"fidget": 35, "appear": 6, "creep": 5}.get(self.behaviour, 4)
        max_height = 140 if rng.random() < 0.25 else 55
        self.height = pixel_scale * sample_log_uniform(rng, min_height, max_height)
        min_width = pixel_scale * min(min_height, 5) * 0.8
        self.width = max(self.height * sample_log_uniform(rng, 0.3, 2.2), min_width)
        origin = complex(*rng.uniform(0.05, 0.95, 2) * background.shape[1::-1])
        self._init_trajectory(origin, pixel_scale, duration, onset)
        # The change of the log scale per pixel travelled.
        self.growth_rate = rng.normal(0, 0.005) / pixel_scale * (rng.random() < 0.3)
        self.shadow_opacity = rng.uniform(0.1, 0.5) * (rng.random() < 0.2)
        self.shadow_offset = complex(*rng.normal((0, 0.3), 0.2)) * self.height
        size = round(self.width) + 1, round(self.height) + 1
        local_background = cv2.getRectSubPix(background, size, (origin.real, origin.imag))
        self._init_appearance(local_background.mean((0, 1)))

    def compute_transforms(self, time: float) -> list[Similarity] | None:
        """Return each part's map from its sprite to the frame at `time` seconds.

        Returns None before the object appears.
        """
        if time < self.appearance_time:
            return None
        distance = float(np.interp(time, self.waypoint_times, self.waypoint_distances))
        centre = self.origin + self.heading * distance * np.exp(1j * self.curvature * distance)
        scale = float(np.exp(np.clip(self.growth_rate * distance, -0.7, 0.5)))
        phase = 3 * time if self.behaviour == "fidget" else 5 * distance / self.height
        rotations = [
            scale * np.exp(1j * (part.angle + part.swing_amplitude * np.sin(phase)))
            for part in self.parts
        ]
        return [
            (rotation, centre + scale * part.joint - rotation * part.pivot)
            for part, rotation in zip(self.parts, rotations, strict=True)
        ]

    def draw(self, canvas: FloatImage, time: float, coverage: FloatImage | None) -> None:
        """Blend the object at `time` seconds into `canvas` (height, width, 3).

        If `coverage` (height, width) is given, the object's opacity is written to it.
        """
        transforms = self.compute_transforms(time) or ()
        for part, (rotation, shift) in zip(self.parts, transforms, strict=False):
            if self.shadow_opacity and part is self.parts[0]:
                shadow_shift = shift + self.shadow_offset
                slices, shadow = _warp_sprite(part.sprite, rotation, shadow_shift, canvas)
                if shadow.size:
                    blurred_opacity = cv2.blur(shadow[..., 3], (5, 5))[..., None]
                    canvas[slices] *= 1 - self.shadow_opacity * blurred_opacity
            slices, sprite = _warp_sprite(part.sprite, rotation, shift, canvas)
            if sprite.size:
                opacity = sprite[..., 3].copy()
                colours = cv2.cvtColor(sprite, cv2.COLOR_RGBA2RGB)
                canvas[slices] = cv2.blendLinear(canvas[slices], colours, 1 - opacity, opacity)
                if coverage is not None:
                    coverage[slices] = np.maximum(coverage[slices], opacity)

    def _init_trajectory(
        self, origin: complex, pixel_scale: float, duration: float, onset: float
    ) -> None:
        """Sample a curved path that reaches `origin` during the clip, and the progress along it."""
        rng = self.rng
        self.origin, self.appearance_time = origin, -1.0
        angle = rng.normal(0, 0.3) if rng.random() < 0.6 else rng.uniform(-2, 2)
        self.heading = rng.choice([-1, 1]) * np.exp(1j * angle)
        speed_range = (0.6, 4) if self.behaviour == "creep" else (4, 250)
        speed = pixel_scale * sample_log_uniform(rng, *speed_range)
        self.curvature = rng.normal(0, 0.002) / pixel_scale
        origin_time = rng.uniform(0.1, 0.85) * duration
        self.waypoint_times = origin_time + np.array(
            [-TRAJECTORY_HALF_DURATION, 0, rng.uniform(0.5, 3), TRAJECTORY_HALF_DURATION]
        )
        is_moving = {  # in each of the three intervals between the waypoints
            "stop": (1, 0, 0),
            "leave": (0, 1, 1),
            "pause": (1, 0, 1),
            "appear": (0, 0, 0),
            "fidget": (0, 0, 0),
        }.get(self.behaviour, (1, 1, 1))
        if self.behaviour == "appear":
            self.appearance_time = (
                max(0.3, onset + rng.normal(0, 0.5)) if rng.random() < 0.3 else origin_time
            )
        distances = np.r_[0, np.cumsum(speed * np.diff(self.waypoint_times) * is_moving)]
        self.waypoint_distances = distances - distances[1]

    def _init_appearance(self, background_colour: FloatImage) -> None:
        """Sample the object's colour and texture contrast, and build its parts."""
        rng, width, height = self.rng, self.width, self.height
        contrast = sample_log_uniform(rng, 12, 130)
        brightness = background_colour.mean()
        unclipped_signs = [sign for sign in (-1, 1) if 0 < brightness + sign * contrast < 255]
        direction = rng.choice(unclipped_signs or [1])
        tint = rng.normal(0, rng.choice([0.05, 0.3, 0.5]), 3)
        colour = background_colour + contrast * (direction + tint)
        self.colour = colour if rng.random() < 0.8 else rng.uniform(0, 255) + rng.normal(0, 25, 3)
        self.texture_contrast = sample_log_uniform(rng, 1, 45)
        self.colour_variation = rng.choice([0, 15, 50])  # between parts
        kinds = ["simple", "composite", "pedestrian"]
        kind = "pedestrian" if self.behaviour == "fidget" else rng.choice(kinds)
        if kind == "pedestrian":
            torso = self._sample_part(width, 0.55 * height, -0.12j * height)
            head = self._sample_part(0.5 * width, 0.2 * height, -0.42j * height)
            self.parts = [torso, head]
            limb_joints = [(0.2, 0.05), (-0.2, 0.05), (0.45, -0.3), (-0.45, -0.3)]  # legs, arms
            for x, y in limb_joints[: rng.choice([2, 4])]:
                joint = complex(x * width, y * height)
                amplitude = np.sign(x * y) * rng.uniform(0.2, 0.7)
                self.parts.append(self._sample_part(0.3 * width, 0.48 * height, joint, amplitude))
            return
        self.parts = [self._sample_part(width, height, 0j)]
        for _ in range(rng.integers(1, 4) * (kind == "composite")):
            joint = complex(*rng.uniform(-0.45, 0.45, 2) * (width, height))
            part_width, part_height = rng.uniform(0.2, 0.7, 2) * (width, height)
            self.parts.append(self._sample_part(part_width, part_height, joint))

    def _sample_part(
        self, width: float, height: float, joint: complex, swing_amplitude: float = 0
    ) -> SpritePart:
        """Return a textured superellipse. It pivots at its top if it swings, else at its centre."""
        rng, column_count, row_count = self.rng, int(width) + 3, int(height) + 3
        y, x = abs(np.mgrid[-1 : 1 : row_count * 1j, -1 : 1 : column_count * 1j])
        exponent = rng.choice([1.5, 2, 2, 4, 8, 40])
        depth = 1 - (x**exponent + y**exponent) ** (1 / exponent)  # positive inside the outline
        opacity = np.clip(depth * min(column_count, row_count) / rng.choice([2, 2, 2, 4]), 0, 1)
        texture = sample_crop(rng, self.photographs, column_count, row_count)
        if rng.random() < 0.15:
            noise_shape = row_count // rng.integers(2, 8) + 1, column_count // 4 + 1, 3
            texture = cv2.resize(rng.normal(0, 40, noise_shape), (column_count, row_count))
        texture -= texture.mean((0, 1))
        texture *= self.texture_contrast / (texture.std() + 3)
        colour_offset = self.colour_variation * (rng.normal() + rng.normal(0, 0.3, 3))
        colours = texture + self.colour + colour_offset
        sprite = np.dstack([colours.clip(0, 255), opacity]).astype(np.float32)
        pivot = complex(column_count / 2, 0 if swing_amplitude else row_count / 2)
        angle = rng.normal(0, 0.4) * (rng.random() < 0.3)
        return SpritePart(sprite, joint, pivot, angle, swing_amplitude)


def _warp_sprite(
    sprite: FloatImage, rotation: complex, shift: complex, canvas: FloatImage
) -> tuple[tuple[slice, slice], FloatImage]:
    """Return the slices of `canvas` that the transformed `sprite` covers, and its pixels there.

    The pixels are an empty array if the sprite lies outside the canvas.
    """
    height, width = sprite.shape[:2]
    corners = rotation * np.array([0, width, 1j * height, width + 1j * height]) + shift
    (left, right), (top, bottom) = (
        (min(max(int(coordinates.min()), 0), side), min(max(int(coordinates.max()) + 1, 0), side))
        for coordinates, side in zip((corners.real, corners.imag), canvas.shape[1::-1], strict=True)
    )
    slices = np.s_[top:bottom, left:right]
    if left == right or top == bottom:
        return slices, sprite[:0]
    matrix = [
        [rotation.real, -rotation.imag, shift.real - left],
        [rotation.imag, rotation.real, shift.imag - top],
    ]
    return slices, cv2.warpAffine(sprite, np.array(matrix), (right - left, bottom - top))
