"""Synthetic training clips: layers cut from photographs, moved to imitate real footage.

Times are in frames and lengths in pixels. Colours are from 0 to 1. Layers are RGBA with
premultiplied alpha.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.picture import Pixels

type FloatArray = NDArray[Any]  # an image is float32
type TimeFunction = Callable[[float], FloatArray]

HEIGHT = 112
WIDTH = 144
FRAME_COUNT = 20
PIXEL_COORDINATES = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
CENTRE = np.array([WIDTH, HEIGHT]) / 2


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a number from `low` to `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_trajectory(
    rng: np.random.Generator, speed: float, dimension_count: int = 2, drift: float = 1.0
) -> TimeFunction:
    """Return a function from time to a point (`dimension_count`,) that moves at about `speed`.

    The velocity is a constant, weighted by `drift`, plus smooth noise and sometimes an oscillation.
    The position sometimes has jitter, and is zero near the middle of the clip.
    """
    times = np.arange(-2, 2 * FRAME_COUNT + 2)
    shape = len(times), dimension_count
    velocities = np.tile(drift * rng.normal(size=dimension_count), (len(times), 1))
    noise = rng.normal(size=shape)
    smooth_noise = cv2.GaussianBlur(noise, (1, 0), 0, sigmaY=sample_log_uniform(rng, 0.6, 6))
    velocities += sample_log_uniform(rng, 0.05, 1.2) * smooth_noise / smooth_noise.std()
    if rng.random() < 0.4:
        period = sample_log_uniform(rng, 6, 40)
        phases = 2 * np.pi * times[:, None] / period + rng.uniform(0, 7, dimension_count)
        velocities += rng.random(dimension_count) * np.sin(phases)
    if rng.random() < 0.2:  # the motion starts or stops during the clip
        signed_times = rng.choice([-1, 1]) * (times - rng.uniform(0, FRAME_COUNT))
        velocities *= (1 + np.tanh(signed_times / sample_log_uniform(rng, 0.5, 4)))[:, None] / 2
    positions = velocities.cumsum(0) / np.sqrt(np.square(velocities).mean() + 0.1)
    jitter_sigma = (rng.random() < 0.25) * sample_log_uniform(rng, 0.02, 0.5)
    positions += jitter_sigma * rng.normal(size=shape)
    positions = speed * (positions - positions[FRAME_COUNT // 2 + 3])
    return lambda time: np.array([np.interp(time, times, values) for values in positions.T])


def sample_deformation(
    rng: np.random.Generator, speed: float, cell_size: float, is_sparse: bool
) -> TimeFunction:
    """Return a function from time to a smooth displacement field (HEIGHT, WIDTH, 2).

    It imitates cloth, faces, leaves and water. Its control points are about `cell_size` apart, and
    move at up to about `speed`. If `is_sparse`, most of them hardly move.
    """
    grid_shape = int(HEIGHT / cell_size) + 2, int(WIDTH / cell_size) + 2, 2
    trajectory = sample_trajectory(rng, speed, int(np.prod(grid_shape)), drift=0.3)
    strengths = rng.random((*grid_shape[:2], 1)) ** (6 if is_sparse else 1)
    max_shift = cell_size / 2

    def compute_displacement(time: float) -> FloatArray:
        shifts = max_shift * np.tanh(trajectory(time).reshape(grid_shape) * strengths / max_shift)
        return cv2.resize(shifts.astype(np.float32), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)

    return compute_displacement


def remap_picture(picture: FloatArray, coordinates: FloatArray) -> FloatArray:
    """Return `picture` sampled bicubically at `coordinates` (height, width, 2), as x and y."""
    return cv2.remap(picture, coordinates, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def sample_texture(
    rng: np.random.Generator, photographs: Sequence[Pixels], min_scale: float = 0.35
) -> FloatArray:
    """Return one of `photographs`, scaled by a factor from `min_scale` to 1.5."""
    photograph = photographs[int(rng.integers(len(photographs)))]
    scale = sample_log_uniform(rng, min_scale, 1.5)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    resized = cv2.resize(photograph, None, fx=scale, fy=scale, interpolation=interpolation)
    return resized / np.float32(255)


def make_similarity(shift: FloatArray, angle: float, log_scale: float = 0.0) -> FloatArray:
    """Return a 3×3 matrix: scale by exp(`log_scale`), rotate by `angle` radians, add `shift`."""
    cosine, sine = np.exp(log_scale) * np.cos(angle), np.exp(log_scale) * np.sin(angle)
    return np.array([[cosine, -sine, shift[0]], [sine, cosine, shift[1]], [0, 0, 1]])


def sample_sprite(
    rng: np.random.Generator, photographs: Sequence[Pixels], width: float, height: float
) -> FloatArray:
    """Return a layer with a polygon of about `width` × `height`, cut from one of `photographs`."""
    width, height = max(2, round(width)), max(2, round(height))
    texture = sample_texture(rng, photographs)
    centre = rng.uniform(0.3, 0.7, 2) * texture.shape[1::-1]
    texture = cv2.getRectSubPix(texture, (width + 4, height + 4), tuple(centre))
    mean_colour = texture.mean((0, 1))
    brightness, contrast = rng.choice([0.25, 0.6, 1, 1]), rng.uniform(0.25, 1.1)
    texture = mean_colour * brightness + (texture - mean_colour) * contrast
    vertex_count = rng.choice([4, 6, 9, 16])
    angles = 2 * np.pi * (np.arange(vertex_count) + 0.5) / vertex_count
    radii = rng.uniform(0.7, 1, (vertex_count, 1))
    vertices = np.stack([np.cos(angles), np.sin(angles)], 1) * radii
    # The mask is drawn at four times the size, for antialiasing.
    vertices = 4 * (2 + (vertices + 1) * (width / 2, height / 2))
    mask = np.zeros((4 * height + 16, 4 * width + 16), np.uint8)
    cv2.fillPoly(mask, [vertices.astype(np.int32)], 255)
    opacity = cv2.resize(mask, texture.shape[1::-1], interpolation=cv2.INTER_AREA)[..., None] / 255
    sprite = np.dstack([texture.clip(0, 1) * opacity, opacity]).astype(np.float32)
    return cv2.GaussianBlur(sprite, (0, 0), sample_log_uniform(rng, 0.3, 0.9))


def blend_layer(background: FloatArray, layer: FloatArray) -> FloatArray:
    """Return `layer` composited over `background`. Both have the shape (height, width, 4)."""
    return layer + background * cv2.merge([1 - layer[..., 3]] * 4)


@dataclass
class ObjectPart:
    """A rigid sprite that is attached to an object at its top centre, and may swing about it."""

    sprite: FloatArray  # (height, width, 4)
    joint: FloatArray  # x and y of the point of attachment, relative to the object's centre
    swing_amplitude: float = 0  # radians
    period: float = 1  # frames
    phase: float = 0  # radians

    def compute_transform(self, time: float) -> FloatArray:
        """Return the 3×3 matrix from the sprite's coordinates to the object's at `time`."""
        angle = self.swing_amplitude * np.sin(2 * np.pi * time / self.period + self.phase)
        pivot = np.array([self.sprite.shape[1] / 2, 2])
        return make_similarity(self.joint, angle) @ make_similarity(-pivot, 0)


class ArticulatedObject:
    """A body that translates at about `base_speed`, rotates and changes scale.

    It may have swinging limbs, a shadow and a non-rigid deformation.
    """

    def __init__(
        self, rng: np.random.Generator, photographs: Sequence[Pixels], base_speed: float
    ) -> None:
        is_pedestrian = rng.random() < 0.4
        if is_pedestrian:
            height = sample_log_uniform(rng, 10, 60)
            width = height * rng.uniform(0.4, 0.7)
        else:
            height = sample_log_uniform(rng, 14, 150)
            width = height * sample_log_uniform(rng, 0.3, 1.6)
        body = sample_sprite(rng, photographs, width, height)
        self.parts = [ObjectPart(body, np.array([0, -height / 2]))]
        period = sample_log_uniform(rng, 8, 36)
        limb_count = rng.integers(2, 5) if is_pedestrian else rng.choice([0, 0, 1])
        for index in range(limb_count):  # two legs, then two arms
            limb = sample_sprite(rng, photographs, width * 0.45, height * rng.uniform(0.6, 1))
            joint = height * np.array([rng.normal(0, 0.1), 0.3 if index < 2 else -0.3])
            amplitude = rng.uniform(0.15, 0.6)
            self.parts.append(ObjectPart(limb, joint, amplitude, period, np.pi * index))
        if rng.random() < 0.3:
            shadow = cv2.GaussianBlur(np.pad(body, ((6, 6), (6, 6), (0, 0))), (0, 0), 2.5)
            shadow = shadow * np.array([0, 0, 0, rng.uniform(0.1, 0.5)], np.float32)
            self.parts.insert(0, ObjectPart(shadow, rng.normal(0, height / 3, 2)))
        speed = base_speed * sample_log_uniform(rng, 0.4, 2)
        self.origin = rng.uniform(-0.8, 0.8, 2) * CENTRE
        self.initial_angle = rng.choice([0, rng.uniform(0, 7)])
        self.trajectory = sample_trajectory(rng, speed, drift=float(rng.choice([0.2, 1, 2])))
        angular_speed = min(0.05, sample_log_uniform(rng, 0.03, 1) * speed / height)
        self.rotation_and_zoom = sample_trajectory(rng, angular_speed)
        self.deformation: TimeFunction | None = None
        if rng.random() < 0.6:
            self.deformation = sample_deformation(
                rng, speed * sample_log_uniform(rng, 0.15, 1.5), 4 + height / 4, rng.random() < 0.4
            )

    def render_layer(self, time: float, camera_transform: FloatArray) -> FloatArray:
        """Return the object at `time` as a layer (HEIGHT, WIDTH, 4).

        `camera_transform` is the 3×3 matrix from the scene's coordinates to the frame's.
        """
        angle, zoom = self.rotation_and_zoom(time)
        object_transform = camera_transform @ make_similarity(
            self.origin + self.trajectory(time), self.initial_angle + angle, zoom / 2
        )
        layer: FloatArray = np.zeros((HEIGHT, WIDTH, 4), np.float32)
        for part in self.parts:
            transform = object_transform @ part.compute_transform(time)
            layer = blend_layer(layer, cv2.warpAffine(part.sprite, transform[:2], (WIDTH, HEIGHT)))
        if self.deformation:
            coordinates = PIXEL_COORDINATES + self.deformation(time)
            layer = cv2.remap(layer, coordinates, None, cv2.INTER_LINEAR)
        return layer


class ForecasterTrainingScene:
    """A background from `photographs` and moving objects, with camera motion and changing light."""

    def __init__(self, rng: np.random.Generator, photographs: Sequence[Pixels]) -> None:
        base_speed = sample_log_uniform(rng, 0.3, 8)
        self.background = cv2.cvtColor(sample_texture(rng, photographs, 0.5), cv2.COLOR_RGB2RGBA)
        background_offset = rng.uniform(0.35, 0.65, 2) * self.background.shape[1::-1]
        self.background_offset = background_offset.astype(np.float32)
        slow_speed = sample_log_uniform(rng, 0.05, 0.5)
        fast_speed = base_speed * sample_log_uniform(rng, 0.3, 2)
        camera_speed = float(rng.choice([0, 0, slow_speed, fast_speed]))
        self.pan = sample_trajectory(rng, camera_speed, drift=float(rng.choice([0, 1, 2])))
        angular_speed = camera_speed * sample_log_uniform(rng, 0.0003, 0.008)
        self.roll_and_zoom = sample_trajectory(rng, angular_speed)
        depth = cv2.resize(rng.normal(size=(3, 3)), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        self.parallax = (depth[..., None] * rng.choice([0, 0.1])).astype(np.float32)
        self.deformation: TimeFunction | None = None
        if rng.random() < 0.25:
            speed, cell_size = sample_log_uniform(rng, 0.1, 1.5), sample_log_uniform(rng, 5, 40)
            self.deformation = sample_deformation(rng, speed, cell_size, rng.random() < 0.6)
        object_count = int(rng.choice([0, 1, 2, 3, 3, 4, 5]))
        if not object_count and not camera_speed and not self.deformation:
            object_count = 1
        self.objects = [
            ArticulatedObject(rng, photographs, base_speed) for _ in range(object_count)
        ]
        if rng.random() < 0.2:  # a static occluder, in front of the other objects
            self.objects.append(ArticulatedObject(rng, photographs, 0))
            del self.objects[-1].parts[1:]
        illumination_speed = (rng.random() < 0.35) * sample_log_uniform(rng, 0.001, 0.02)
        self.illumination = sample_trajectory(rng, illumination_speed, 4)  # one per corner

    def render_frame(self, time: float) -> FloatArray:
        """Return the picture (HEIGHT, WIDTH, 3) at `time`."""
        shift = self.pan(time)
        camera_transform = make_similarity(CENTRE + shift, *self.roll_and_zoom(time))
        scene_coordinates = cv2.transform(PIXEL_COORDINATES, np.linalg.inv(camera_transform)[:2])
        coordinates = scene_coordinates + self.background_offset
        coordinates += self.parallax * shift.astype(np.float32)
        if self.deformation:
            coordinates += self.deformation(time)
        picture = remap_picture(self.background, coordinates)
        for scene_object in self.objects:
            picture = blend_layer(picture, scene_object.render_layer(time, camera_transform))
        log_gains = self.illumination(time)
        corner_gains = np.exp(log_gains[0] + log_gains.reshape(2, 2) / 2).astype(np.float32)
        gain = cv2.resize(corner_gains, (WIDTH, HEIGHT))
        return np.asarray(cv2.cvtColor(picture * cv2.merge([gain] * 4), cv2.COLOR_RGBA2RGB))


def compress_with_h264(frames: Sequence[Pixels], crf: int, b_frame_count: int) -> list[Pixels]:
    """Return `frames` after a round trip through H.264 at the quality `crf`.

    `b_frame_count` is the maximum number of consecutive B-frames.
    """
    buffer = io.BytesIO()
    with av.open(buffer, "w", "h264") as writer:
        options = {"crf": str(crf), "bf": str(b_frame_count), "preset": "veryfast", "threads": "1"}
        stream = writer.add_stream("libx264", 25, options)
        stream.cctx.width, stream.cctx.height = WIDTH, HEIGHT
        for pixels in frames:
            writer.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        writer.mux(stream.encode())
    with av.open(io.BytesIO(buffer.getvalue()), "r", "h264") as reader:
        return [
            np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)
            for frame in reader.decode(video=0)
        ]


def generate_clip(rng: np.random.Generator, photographs: Sequence[Pixels]) -> list[Pixels]:
    """Return FRAME_COUNT frames of a random scene made from `photographs`.

    The frames have a camera's defects: irregular timing, blur, noise and compression.
    """
    scene, frame_intervals = ForecasterTrainingScene(rng, photographs), np.ones(FRAME_COUNT)
    if rng.random() < 0.1:  # frames dropped by a frame rate conversion
        frame_intervals[:: rng.choice([2, 3, 4, 5])] = 2
    elif rng.random() < 0.1:
        frame_intervals += rng.normal(0, sample_log_uniform(rng, 0.05, 0.4), FRAME_COUNT)
    # Turbulence is displacement that is independent in each frame, as of leaves, water or hot air.
    turbulence_strength = sample_log_uniform(rng, 0.1, 0.8) * (rng.random() < 0.1)
    turbulence = turbulence_strength * (rng.random((4, 4, 1)) ** 2)
    exposure_offsets = np.zeros(1)
    if rng.random() < 0.25:  # motion blur
        exposure_offsets = rng.uniform(0.3, 0.8) * np.array([-1, 0, 1]) / 3
    noise_range = (0.008, 0.05) if rng.random() < 0.15 else (0.0005, 0.006)
    noise_sigma = sample_log_uniform(rng, *noise_range)
    sharpening, gain = rng.uniform(-0.7, 0.7), rng.uniform(0.5, 1.1)
    frames = []
    for time in frame_intervals.cumsum():
        picture = np.mean([scene.render_frame(time + offset) for offset in exposure_offsets], 0)
        if turbulence.any():
            shifts = cv2.resize(rng.normal(size=(HEIGHT // 3, WIDTH // 3, 2)), (WIDTH, HEIGHT))
            shifts = shifts * (3 * cv2.resize(turbulence, (WIDTH, HEIGHT))[..., None])
            picture = remap_picture(picture, PIXEL_COORDINATES + shifts.astype(np.float32))
        picture += sharpening * (picture - cv2.GaussianBlur(picture, (5, 5), 0.9))
        picture = gain * picture + noise_sigma * rng.standard_normal(picture.shape, np.float32)
        frames.append((255 * picture + 0.5).clip(0, 255).astype(np.uint8))
    if rng.random() < 0.65:
        return compress_with_h264(frames, int(rng.integers(12, 30)), int(rng.choice([0, 3])))
    return frames
