"""Synthetic fixed-camera videos with ground truth, for testing event detection.

Objects move over a photograph according to a scenario. Nuisances are changes that are not events.

    frame = clock(noise(lighting(shake(objects over foliage(background)))))

Scenarios:
    nothing: There is no object.
    cross, pause: An object crosses the frame, or does so with a stop on the way.
    creep: An object moves by 4% to 12% of the width during the whole video.
    stop, leave: An object enters and stays, or is there from the start and exits.
    drop: An object appears, and never moves.
    follow, meet: Two objects cross, in the same direction or in opposite directions.

Nuisances:
    cloud, lamp: A shadow's edge moves across the frame, or a spot of light switches on or off.
    exposure, flicker: The gain and gamma change, or bands of brightness oscillate.
    infrared: The camera switches between dim colour and monochrome.
    noise: The frame is dimmer, with stronger sensor noise.
    shake, clock, leaves: Camera shake, a timestamp overlay, and foliage in wind.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Pixels

Scenario = Literal["nothing", "cross", "creep", "stop", "pause", "leave", "drop", "follow", "meet"]
Nuisance = Literal[
    "none", "cloud", "lamp", "exposure", "flicker", "infrared", "shake", "noise", "clock", "leaves"
]
SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
NUISANCES: tuple[Nuisance, ...] = get_args(Nuisance)
type FloatArray = NDArray[Any]  # an image is float32, in levels from 0 to 255
DURATION_SECONDS = 8.0
SHAKE_MARGIN = 16  # pixels rendered around the frame, which camera shake brings into view


@dataclass(frozen=True)
class SceneObject:
    """A sprite that moves linearly between waypoints, and is absent before the first."""

    sprite: FloatArray  # (height, width, 3)
    opacity: FloatArray  # (height, width) from 0 to 1
    waypoints: FloatArray  # (n, 3) seconds, and x and y of the centre in pixels
    stride_fraction: float = 0.0  # the largest gap between the feet over the width; 0 for no legs

    def compute_top_left(self, time: float) -> FloatArray:
        """Return x and y of the sprite's top left corner at `time` seconds."""
        centre = [np.interp(time, self.waypoints[:, 0], self.waypoints[:, axis]) for axis in (1, 2)]
        return np.asarray(np.subtract(centre, np.array(self.opacity.shape[::-1]) / 2))

    def _compute_opacity(self, left: float) -> FloatArray:
        """Return the opacity at x = `left`. A pedestrian's legs open and close with distance."""
        if not self.stride_fraction:
            return self.opacity
        height, width = self.opacity.shape
        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        leg_offset = self.stride_fraction * y * abs(np.sin(4 * left / height))
        legs = np.clip((0.3 - abs(abs(x) - leg_offset)) * width / 2, 0, 1)
        return np.where(y > 0, legs, self.opacity).astype(np.float32)

    def draw(self, canvas: FloatArray, time: float) -> None:
        """Blend the object at `time` seconds into `canvas`, which includes the shake margin."""
        if time < self.waypoints[0, 0]:
            return
        top_left = self.compute_top_left(time)
        integer_part, fractional_part = np.divmod(top_left + SHAKE_MARGIN, 1)
        left, top = integer_part.astype(int)
        height, width = self.opacity.shape
        region = canvas[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        if region.size:
            translation = np.c_[np.eye(2), fractional_part + np.minimum([left, top], 0)]
            sprite, opacity = (
                cv2.warpAffine(layer, translation, region.shape[1::-1])
                for layer in (self.sprite, self._compute_opacity(top_left[0]))
            )
            region += opacity[..., None] * (sprite - region)


@dataclass(frozen=True)
class GroundTruthEvent:
    """The interval from an object's first to its last visible change, and its bounding box."""

    start: float  # seconds
    end: float
    box: tuple[float, ...]  # left, top, right and bottom in pixels, over all visible frames


class SyntheticScene:
    """An eight-second video of `size` (width, height), at `frame_rate` frames per second.

    `photographs[0]` is the background, and the objects are textured from `photographs[1]`.
    """

    def __init__(
        self,
        photographs: Sequence[Pixels],
        scenario: Scenario = "nothing",
        nuisances: Sequence[Nuisance] = (),
        size: tuple[int, int] = (320, 240),
        frame_rate: int = 10,
        seed: int = 0,
    ) -> None:
        self.size, self.nuisances, self.seed = np.array(size), nuisances, seed
        self.frame_times = np.arange(round(DURATION_SECONDS * frame_rate)) / frame_rate
        self.rng = rng = np.random.default_rng(seed)
        self.background = _resize_to_cover(photographs[0], self.size + 2 * SHAKE_MARGIN)
        self.object_texture = _resize_to_cover(photographs[1], self.size)
        # When the nuisances begin, and how long they take to reach full strength, in seconds.
        self.onset_time, self.ramp_duration = rng.uniform(2, 4.5), rng.choice([0.01, 0.4, 2])
        self.objects = self._generate_objects(scenario)

    def compute_ground_truth(self) -> list[GroundTruthEvent]:
        """Return the event of each object."""
        events = []
        for scene_object in self.objects:
            corners = np.array([*map(scene_object.compute_top_left, self.frame_times)])
            boxes = np.c_[corners, corners + scene_object.opacity.shape[::-1]]
            boxes = boxes.clip(0, np.tile(self.size, 2))
            has_appeared = self.frame_times >= scene_object.waypoints[0, 0]
            is_visible = (boxes[:, 2:] - boxes[:, :2] > 3).all(1) & has_appeared
            states = np.c_[corners, is_visible]
            has_changed = np.diff(states, axis=0, prepend=states[:1]).any(1)
            times = self.frame_times[is_visible & has_changed].tolist()
            box = *boxes[is_visible, :2].min(0).tolist(), *boxes[is_visible, 2:].max(0).tolist()
            events.append(GroundTruthEvent(times[0], times[-1], box))
        return events

    def iter_frames(self) -> Iterator[Pixels]:
        """Yield the frame at each of `frame_times`. Every call yields the same frames."""
        rng = np.random.default_rng([self.seed, 1])
        backgrounds = self._iter_foliage_backgrounds(rng) if "leaves" in self.nuisances else None
        lighting_effects = [self._make_lighting(nuisance, rng) for nuisance in self.nuisances]
        shake_transforms, draw_clock = self._iter_shake_transforms(rng), self._make_clock(rng)
        noise_sigma = rng.uniform(6, 14) if "noise" in self.nuisances else rng.uniform(1, 3)
        width, height = size = self.size.tolist()
        noise = noise_sigma * rng.standard_normal((2 * height, 2 * width, 3), np.float32)
        for time in self.frame_times:
            canvas = next(backgrounds) if backgrounds else self.background.copy()
            for scene_object in self.objects:
                scene_object.draw(canvas, time)
            frame = canvas[SHAKE_MARGIN:-SHAKE_MARGIN, SHAKE_MARGIN:-SHAKE_MARGIN]
            if "shake" in self.nuisances:  # the mean of two exposures simulates motion blur
                matrices = next(shake_transforms)
                first, second = (cv2.warpAffine(canvas, matrix, size) for matrix in matrices)
                frame = (first + second) / 2
            for apply_lighting in lighting_effects:
                frame = apply_lighting(frame, time)
            top, left = rng.integers((height, width))
            frame = frame + noise[top : top + height, left : left + width]
            pixels = np.asarray(frame.clip(0, 255) + 0.5, np.uint8)
            if "clock" in self.nuisances:
                draw_clock(pixels, time)
            yield pixels

    def _generate_objects(self, scenario: Scenario) -> list[SceneObject]:
        rng, (width, height) = self.rng, self.size
        object_height = height * np.exp(rng.uniform(np.log(0.05), np.log(0.45)))
        object_size = np.array([max(object_height * rng.uniform(0.4, 1.8), 10), object_height])
        if scenario in ("follow", "meet"):
            object_size = np.minimum(object_size, self.size / 4)
        ys = rng.uniform(0.2, 0.8, 3) * height
        entry, exit_ = [-object_size[0] / 2, ys[0]], [width + object_size[0] / 2, ys[1]]
        if rng.random() < 0.5:
            entry, exit_ = exit_, entry
        rest = [rng.uniform(0.25, 0.75) * width, ys[2]]  # where a stationary object is
        start, cross_duration = rng.uniform(1, 3), np.exp(rng.uniform(np.log(0.7), np.log(14)))
        duration = rng.uniform(1.2, 2.5)  # of a crossing in the other scenarios
        crossing = np.array([[start, *entry], [start + duration, *exit_]])
        arrival = [[start, *entry], [start + duration / 2, *rest]]
        creep_end = np.add(rest, [rng.choice([-1, 1]) * rng.uniform(0.04, 0.12) * width, 0])
        pause_end = start + duration / 2 + rng.uniform(1, 3)
        routes: dict[Scenario, list[Any]] = {
            "nothing": [],
            "cross": [[[start, *entry], [start + cross_duration, *exit_]]],
            "creep": [[[0, *rest], [DURATION_SECONDS, *creep_end]]],
            "stop": [arrival],
            "pause": [[*arrival, [pause_end, *rest], [7.8, *exit_]]],
            "leave": [[[0, *rest], [start, *rest], [start + duration, *exit_]]],
            "drop": [[[start + 1, *rest]]],
            "follow": [crossing, np.add(crossing, [duration + rng.uniform(-0.4, 1), 0, 0])],
            "meet": [crossing, [[start + 0.2, *exit_], [start + 0.2 + duration, entry[0], ys[2]]]],
        }
        return [self._generate_object(object_size, np.array(route)) for route in routes[scenario]]

    def _generate_object(self, size: FloatArray, waypoints: FloatArray) -> SceneObject:
        """Return an object of about `size` (width, height) pixels that follows `waypoints`.

        Its colour differs by about 15 to 120 levels from the background at their mean position.
        """
        rng, (width, height) = self.rng, size.astype(int) + 2
        y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
        exponent = rng.choice([2, 2, 8])  # an ellipse, or a rounded rectangle
        signed_distance = 1 - (abs(x) ** exponent + abs(y) ** exponent) ** (1 / exponent)
        opacity = np.clip(signed_distance * min(width, height) / 2, 0, 1).astype(np.float32)
        top, left = rng.integers(np.subtract(self.object_texture.shape[:2], (height, width)) + 1)
        patch = self.object_texture[top : top + height, left : left + width]
        texture = patch - patch.mean((0, 1))
        texture *= rng.uniform(3, 30) / (texture.std() + 3)
        centre = (waypoints[:, 1:].mean(0) + SHAKE_MARGIN).tolist()
        background_colour = cv2.getRectSubPix(self.background, (width, height), centre).mean((0, 1))
        contrast = np.exp(rng.uniform(np.log(15), np.log(120)))
        signs = [sign for sign in (-1, 1) if 0 < background_colour.mean() + sign * contrast < 255]
        colour = background_colour + contrast * (rng.choice(signs) + rng.normal(0, 0.3, 3))
        stride_fraction = 0.7 * (height > width and rng.random() < 0.7)
        if stride_fraction:  # a pedestrian's legs have a different brightness
            texture[height // 2 :] += rng.normal(0, 40)
        sprite = (texture + colour).clip(0, 255).astype(np.float32)
        return SceneObject(sprite, opacity, waypoints, stride_fraction)

    def _compute_ramp(self, time: float) -> float:
        """Return the progress of the lamp, exposure and wind at `time` seconds, from 0 to 1."""
        return float(np.clip((time - self.onset_time) / self.ramp_duration, 0, 1))

    def _make_lighting(
        self, nuisance: Nuisance, rng: np.random.Generator
    ) -> Callable[[FloatArray, float], FloatArray]:
        """Return a function that applies the lighting of `nuisance` to a frame at a given time."""
        width, height = self.size.tolist()
        y, x = np.indices((height, width), np.float32)[..., None] / width
        gain = float(np.exp(rng.choice([-1, 1]) * rng.uniform(0.2, 0.8)))
        gamma = rng.normal(1, 0.15)
        lows, highs = [0, 0, 0.15, 0.02], [1, 0.6, 0.5, 0.1]
        lamp_x, lamp_y, radius, softness = rng.uniform(lows, highs).tolist()
        slope, cloud_speed = lamp_y, radius  # the other nuisances reuse these random values
        lamp_mask = 0.5 + 0.5 * np.tanh((radius - np.hypot(x - lamp_x, y - lamp_y)) / softness)
        tint = rng.normal(1, 0.15, 3).astype(np.float32)
        # In infrared each colour has a different brightness, and the centre is lit most.
        infrared_response = np.tile(rng.dirichlet([1, 1, 1]) * 1.6 - 0.2, (3, 1))
        vignette = 1.2 - 2 * ((x - 0.5) ** 2 + (y - 0.3) ** 2)
        is_reversed = rng.random() < 0.3  # the lamp or the infrared mode switches off, not on

        def apply_lighting(frame: FloatArray, time: float) -> Any:
            ramp = self._compute_ramp(time)
            match nuisance:
                case "cloud":
                    edge_distance = float(time - self.onset_time) * cloud_speed - x - slope * y
                    return frame * (0.78 - 0.22 * np.tanh(edge_distance / (2 * softness)))
                case "lamp":
                    return frame * (0.6 + (1 - ramp if is_reversed else ramp) * lamp_mask * tint)
                case "exposure":
                    return 255 * gain**ramp * cv2.pow(frame.clip(0) / 255, gamma**ramp)
                case "flicker":
                    return frame * (1 + 0.06 * np.sin(float(23 * time) + 9 * slope * y))
                case "infrared" if (time >= self.onset_time) != is_reversed:
                    overexposure = 1 + 0.6 * float(np.exp(-3 * abs(time - self.onset_time)))
                    return cv2.transform(frame, infrared_response) * (vignette * overexposure)
                case "infrared" | "noise":
                    return frame * 0.6
            return frame

        return apply_lighting

    def _iter_foliage_backgrounds(self, rng: np.random.Generator) -> Iterator[FloatArray]:
        """Yield each frame's background, with parts textured and displaced like leaves in wind."""
        height, width = self.background.shape[:2]

        def generate_field(cell_size: float, channel_count: int) -> FloatArray:
            shape = int(height / cell_size) + 2, int(width / cell_size) + 2, channel_count
            coarse = rng.standard_normal(shape).astype(np.float32)
            return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

        foliage_mask = np.clip(3 * generate_field(width / 2, 1) + 0.5, 0, 1)[..., None]
        gains = 1 + 0.35 * foliage_mask * generate_field(width / 80, 1)[..., None].clip(-1.5, 1.5)
        textured, amplitude = self.background * gains, rng.uniform(0.002, 0.006) * width
        modes = [foliage_mask * generate_field(width / count, 2) for count in (6, 12, 30, 30)]
        frequencies, initial_strength = rng.uniform(2, 12, len(modes)), rng.choice([0, 0.3, 1])
        grid = np.dstack(list(np.indices((height, width), np.float32)[::-1]))
        for time in self.frame_times:
            strength = initial_strength + (1 - initial_strength) * self._compute_ramp(time)
            weights = amplitude * strength * np.sin(frequencies * time)
            x, y = cv2.split(grid + sum(map(np.multiply, modes, weights.tolist(), strict=True)))
            yield cv2.remap(textured, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)

    def _iter_shake_transforms(self, rng: np.random.Generator) -> Iterator[list[FloatArray]]:
        """Yield, for each frame, the 2×3 maps from the canvas to its two exposures."""
        amplitude = rng.uniform(0.002, 0.015) * self.size[0]
        duration = rng.choice([2, 2, DURATION_SECONDS])
        for time in self.frame_times:
            is_shaking = duration == DURATION_SECONDS or 0 <= time - self.onset_time < duration
            displacement = is_shaking * amplitude * rng.uniform(-1, 1, 3)
            matrices = []
            for x, y, roll in (displacement, 0.8 * displacement):
                rotation = cv2.getRotationMatrix2D((self.size / 2).tolist(), 0.1 * roll, 1)
                translation = [[0, 0, x - SHAKE_MARGIN], [0, 0, y - SHAKE_MARGIN]]
                matrices.append(np.add(rotation, translation))
            yield matrices

    def _make_clock(self, rng: np.random.Generator) -> Callable[[Pixels, float], None]:
        """Return a function that draws the timestamp for a given time on a frame."""
        width, height = self.size.tolist()
        scale, start_seconds = rng.uniform(0.03, 0.09) * height / 22, rng.integers(40, 60)
        x, y = round(0.02 * width), round(rng.choice([0.1, 0.96]) * height)
        font, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(1, round(2 * scale))
        has_outline, has_decimals = rng.random(2) < (0.6, 0.25)

        def draw_clock(pixels: Pixels, time: float) -> None:
            minutes, seconds = divmod(start_seconds + time, 60)
            text = f"07-14 23:{9 + minutes:02.0f}:{seconds:05.2f}"[: None if has_decimals else -3]
            for dx, dy in [(-1, -1), (-1, 1), (1, -1), (1, 1)] if has_outline else []:
                origin = x + dx, y + dy
                cv2.putText(pixels, text, origin, font, scale, (0, 0, 0), thickness, cv2.LINE_AA)
            cv2.putText(pixels, text, (x, y), font, scale, (255, 255, 255), thickness, cv2.LINE_AA)

        return draw_clock


def _resize_to_cover(photograph: Pixels, size: FloatArray) -> FloatArray:
    """Return the central crop of `photograph` that fills `size` (width, height) when scaled."""
    scale = max(size / photograph.shape[1::-1])
    width, height = np.minimum(np.round(size / scale), photograph.shape[1::-1]).astype(int)
    top, left = (len(photograph) - height) // 2, (photograph.shape[1] - width) // 2
    crop = photograph[top : top + height, left : left + width]
    return cv2.resize(crop, size.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)
