"""Nuisances: changes to a frame that are not objects, which the detector must learn to ignore.

Each `make_*_effect` function samples its parameters once per clip, and returns an `Effect`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sprites import FloatImage, sample_log_uniform

# Maps a picture (height, width, 3) in levels from 0 to 255, and the time in seconds, to a picture.
type Effect = Callable[[FloatImage, float], FloatImage]
# The pattern excludes the "Display" fonts, which have no digits.
FONT_PATHS = sorted(Path(matplotlib.get_data_path(), "fonts/ttf").glob("DejaVuS*[!y].ttf"))


@dataclass
class NuisanceContext:
    """The properties of a clip that its nuisances share."""

    rng: np.random.Generator
    width: int  # of the rendered frame, in pixels
    height: int
    pixel_scale: float  # rendered pixels per pixel of the network's input
    onset: float  # the time at which most nuisances begin, in seconds

    def make_ramp(self) -> Callable[[float], float]:
        """Return a function of time that goes linearly from 0 to 1, or from 1 to 0, at `onset`."""
        duration, is_falling = self.rng.choice([0.01, 0.01, 0.4, 2]), self.rng.random() < 0.3
        return lambda time: abs(is_falling - float(np.clip((time - self.onset) / duration, 0, 1)))

    def sample_smooth_noise(self, cell_size: float, channel_count: int = 1) -> FloatImage:
        """Return a frame of Gaussian noise, interpolated from cells of `cell_size` input pixels.

        The shape is (height, width, `channel_count`), or (height, width) for one channel.
        """
        shape = (int(side / cell_size / self.pixel_scale) + 2 for side in (self.height, self.width))
        coarse_noise = self.rng.standard_normal((*shape, channel_count), np.float32)
        return cv2.resize(coarse_noise, (self.width, self.height), interpolation=cv2.INTER_CUBIC)

    def sample_distance_field(self) -> FloatImage:
        """Return a map of the approximate distance to a random region's edge, in input pixels.

        It is positive inside the region: a half plane, an ellipse, a box or an irregular patch.
        """
        rng = self.rng
        y, x = np.indices((self.height, self.width), np.float32) / self.pixel_scale
        x, y = x - rng.uniform(0, x.max()), y - rng.uniform(0, y.max())
        angle = rng.uniform(0, 7)
        radius = sample_log_uniform(rng, 18, 90)
        anisotropy = sample_log_uniform(rng, 0.6, 1.6)
        distance: FloatImage
        match rng.integers(4):
            case 0:
                distance = x * float(np.cos(angle)) + y * float(np.sin(angle))
            case 1:
                distance = radius - np.hypot(x * anisotropy, y / anisotropy)
            case 2:
                distance = radius - np.maximum(abs(x * anisotropy), abs(y / anisotropy))
            case _:
                distance = 25 * self.sample_smooth_noise(sample_log_uniform(rng, 40, 100))
        return distance


def make_foliage_effect(context: NuisanceContext) -> Effect:
    """Return wind: it displaces a region of the background, or a layer of leaves in front of it.

    The displacement is a sum of oscillating modes, which may also modulate the brightness.
    """
    rng, shape = context.rng, (context.height, context.width)
    region = np.clip(context.sample_distance_field() / sample_log_uniform(rng, 1, 12) + 0.5, 0, 1)
    texture = context.sample_smooth_noise(sample_log_uniform(rng, 1.3, 5)).clip(-1.5, 1.5)
    texture_gain = cv2.merge([1 + float(rng.choice([0, 0.2, 0.35, 0.5])) * region * texture] * 3)
    has_leaf_layer = rng.random() < 0.3
    leaf_mask = np.clip(3 * context.sample_smooth_noise(sample_log_uniform(rng, 2, 6)), 0, 1)
    leaf_colour = rng.uniform(10, 150) * rng.uniform((0.4, 0.8, 0.3), (1.1, 1.3, 0.9))
    leaf_layer = np.dstack([texture_gain * leaf_colour, leaf_mask * region]).astype(np.float32)
    cell_sizes = [
        sample_log_uniform(rng, low, high) for low, high in [(15, 90), (8, 25), (4, 8), (3, 8)]
    ]
    mode_count = len(cell_sizes)
    displacement_modes = np.stack(
        [context.sample_smooth_noise(size, 2) * rng.uniform(0.3, 1.2) for size in cell_sizes]
    )
    displacement_scale = context.pixel_scale * sample_log_uniform(rng, 0.3, 1.6)
    displacement_modes *= displacement_scale * (1 if has_leaf_layer else region[..., None])
    brightness_modes = np.stack(
        [region * context.sample_smooth_noise(sample_log_uniform(rng, 1.5, 5)) for _ in cell_sizes]
    )
    brightness_modes *= sample_log_uniform(rng, 0.03, 0.2) * (rng.random() < 0.3)
    angular_frequencies = rng.uniform(1.8, 13, mode_count) * (1 if rng.random() < 0.8 else 37)
    phases = rng.uniform(0, 7, mode_count) * rng.integers(2)
    min_strength = rng.choice([0, 0.3, 1, 1])
    coordinates, ramp = np.dstack([*np.indices(shape, np.float32)[::-1]]), context.make_ramp()

    def apply_wind(picture: FloatImage, time: float) -> FloatImage:
        strength = min_strength + (1 - min_strength) * ramp(time)
        amplitudes = (strength * np.sin(angular_frequencies * time + phases)).astype(np.float32)
        displaced = coordinates + np.tensordot(amplitudes, displacement_modes, 1)
        source = leaf_layer if has_leaf_layer else picture * texture_gain
        warped = cv2.remap(source, displaced, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        if has_leaf_layer:
            opacity, colours = warped[..., 3].copy(), cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)
            warped = cv2.blendLinear(picture, colours, 1 - opacity, opacity)
        return warped * cv2.merge([1 + np.tensordot(amplitudes, brightness_modes, 1)] * 3)

    return apply_wind


def make_cloud_effect(context: NuisanceContext) -> Effect:
    """Return a shadow or a beam of light with a soft, moving edge."""
    rng, distance = context.rng, context.sample_distance_field()
    edge_width = sample_log_uniform(rng, 5, 40)
    speed = rng.choice([-1, 1]) * sample_log_uniform(rng, 5, 90)
    amplitude = rng.uniform(0.08, 0.3)

    def apply_cloud(picture: FloatImage, time: float) -> FloatImage:
        edge = np.tanh((distance + float(speed * (time - context.onset))) / edge_width)
        return picture * cv2.merge([1 - amplitude + amplitude * edge] * 3)

    return apply_cloud


def make_lamp_effect(context: NuisanceContext) -> Effect:
    """Return a tinted lamp that lights one region, and switches on or off at the onset."""
    rng, ramp = context.rng, context.make_ramp()
    region = 0.5 + 0.5 * np.tanh(context.sample_distance_field() / sample_log_uniform(rng, 2.5, 25))
    lamp_gain = region[..., None] * sample_log_uniform(rng, 0.2, 1.3) * rng.normal(1, 0.15, 3)
    lamp_gain = lamp_gain.astype(np.float32)
    ambient_gain, haze = rng.uniform(0.35, 0.9), rng.uniform(0, 70) * (rng.random() < 0.3)
    return lambda picture, time: picture * ambient_gain + ramp(time) * lamp_gain * (picture + haze)


def make_exposure_effect(context: NuisanceContext) -> Effect:
    """Return a change of gain, white balance, gamma and black level at the onset."""
    rng, ramp = context.rng, context.make_ramp()
    gains = np.exp(rng.uniform(-0.9, 0.9) + rng.normal(0, 0.12, 3) * rng.integers(2))
    gamma, offset = np.exp(rng.normal(0, 0.2)), rng.normal(0, 25) * (rng.random() < 0.4)

    def apply_exposure(picture: FloatImage, time: float) -> FloatImage:
        strength = ramp(time)
        gamma_adjusted = cv2.pow(picture.clip(1e-3) / 255, gamma**strength)
        matrix = np.c_[np.diag(255 * gains**strength), [offset * strength] * 3]
        return np.asarray(cv2.transform(gamma_adjusted, matrix))

    return apply_exposure


def make_flicker_effect(context: NuisanceContext) -> Effect:
    """Return a periodic change of brightness, in horizontal bands as with a rolling shutter."""
    rng = context.rng
    row_phases = np.linspace(0, sample_log_uniform(rng, 0.1, 25), context.height, dtype=np.float32)
    amplitude, angular_frequency = rng.uniform(0.02, 0.1), rng.uniform(3, 60)

    def apply_flicker(picture: FloatImage, time: float) -> FloatImage:
        phases = row_phases[:, None, None] + angular_frequency * time
        return picture * (1 + amplitude * np.sin(phases))

    return apply_flicker


def make_infrared_effect(context: NuisanceContext) -> Effect:
    """Return a switch to or from infrared at the onset.

    The infrared picture is grey, with its own channel weights. It is brightest at the centre, and
    its exposure error decays after the switch.
    """
    rng = context.rng
    colour_matrix = np.tile(rng.dirichlet([1, 1, 1]) * 1.6 - 0.2, (3, 1))
    if rng.random() < 0.3:
        colour_matrix = np.tile([0.3, 0.55, 0.15], (3, 1))
    y, x = np.mgrid[-1 : 1 : context.height * 1j, -1 : 1 : context.width * 1j]
    vignette = rng.uniform(0.7, 1.3) * (1 - rng.uniform(0, 0.4) * (x**2 + y**2))
    vignette = cv2.merge([vignette.astype(np.float32)] * 3)
    daylight_gain, exposure_error = rng.uniform(0.35, 1), rng.uniform(-0.3, 0.9)
    starts_in_infrared = rng.random() < 0.35

    def apply_infrared(picture: FloatImage, time: float) -> FloatImage:
        if (time >= context.onset) == starts_in_infrared:
            return picture * daylight_gain
        gain = 1 + exposure_error * np.exp(-3 * abs(time - context.onset))
        return np.asarray(cv2.transform(picture, colour_matrix * gain) * vignette)

    return apply_infrared


def make_defocus_effect(context: NuisanceContext) -> Effect:
    """Return a blur that begins or ends at the onset."""
    ramp, max_sigma = context.make_ramp(), context.pixel_scale * context.rng.uniform(0.4, 1.5)
    return lambda picture, time: cv2.GaussianBlur(picture, (0, 0), 0.1 + max_sigma * ramp(time))


def make_rain_effect(context: NuisanceContext) -> Effect:
    """Return bright parallel streaks, at new positions in each frame."""
    rng = context.rng
    streak_count, colour = int(sample_log_uniform(rng, 15, 200)), (rng.uniform(15, 70),) * 3
    streak_length = context.pixel_scale * sample_log_uniform(rng, 1, 12)
    streak_vector = streak_length * np.array([rng.normal(0, 0.3), 1])

    def draw_rain(picture: FloatImage, time: float) -> FloatImage:
        starts = rng.uniform(0, (context.width, context.height), (streak_count, 2))
        lines = np.stack([starts, starts + streak_vector], 1).astype(np.int32)
        overlay = np.zeros(picture.shape, np.uint8)
        return picture + cv2.polylines(overlay, list(lines), False, colour, 1, cv2.LINE_AA)

    return draw_rain


def make_shake_effect(context: NuisanceContext) -> Effect:
    """Return camera shake with motion blur, either throughout or for 2 seconds from the onset."""
    rng, size = context.rng, (context.width, context.height)
    amplitude = context.pixel_scale * sample_log_uniform(rng, 0.3, 4)
    is_continuous = rng.choice([False, False, True])
    second_exposure_scale = rng.choice([1, 0.8, 0.5])  # 1 gives no motion blur
    degrees_per_pixel = rng.choice([0, 0.2]) / context.pixel_scale

    def warp_picture(picture: FloatImage, x: float, y: float, roll: float) -> FloatImage:
        centre = size[0] / 2, size[1] / 2
        matrix: FloatImage = cv2.getRotationMatrix2D(centre, degrees_per_pixel * roll, 1)
        matrix[:, 2] += x, y
        return cv2.warpAffine(picture, matrix, size, borderMode=cv2.BORDER_REFLECT)

    def apply_shake(picture: FloatImage, time: float) -> FloatImage:
        if not time or not (is_continuous or 0 <= time - context.onset < 2):
            return picture
        motion = amplitude * rng.uniform(-1, 1, 3)
        first_exposure = warp_picture(picture, *motion)
        second_exposure = warp_picture(picture, *second_exposure_scale * motion)
        return np.asarray((first_exposure + second_exposure) / 2)

    return apply_shake


def make_timestamp_effect(context: NuisanceContext) -> Effect:
    """Return a running clock, drawn in a random font, colour and position."""
    rng, size = context.rng, (context.width, context.height)
    text_height = context.pixel_scale * sample_log_uniform(rng, 3.5, 13)
    font = ImageFont.truetype(FONT_PATHS[rng.integers(len(FONT_PATHS))], 1.3 * text_height)
    prefix = rng.choice(["", "", "CAM 2 ", "07-14 ", "2031/05/28 ", "12.09.2024 Mon "])
    start_seconds, decimal_count = rng.uniform(0, 86400), rng.choice([0, 0, 0, 1, 2, 3])
    if rng.random() < 0.4:  # several digits roll over together at the onset
        start_seconds += 600 - start_seconds % 600 - context.onset
    colours = [[255] * 3] * 5 + [[0] * 3, [255, 240, 0], [60, 255, 60]]
    colour = rng.choice(colours).astype(np.float32)
    backdrop = rng.choice(["none", "outline", "outline", "box"])
    uses_hershey_font = rng.random() < 0.4
    relative_x = rng.choice([0.02, 0.98, rng.random()])
    relative_y = rng.choice([0.02, 0.98, 0.95, rng.random()])
    thickness, box_opacity = max(1, round(text_height / rng.uniform(7, 14))), rng.choice([0.5, 1])

    @cache
    def render_text_mask(text: str) -> FloatImage:
        mask_size = int(1.1 * text_height * len(text)) + 8, int(1.6 * text_height) + 4
        image = Image.new("L", mask_size)
        if uses_hershey_font:
            origin, font_scale = (2, int(1.3 * text_height) + 1), text_height / 22
            style = cv2.FONT_HERSHEY_SIMPLEX, font_scale, 255, thickness, cv2.LINE_AA
            return cv2.putText(np.array(image), text, origin, *style).astype(np.float32) / 255
        ImageDraw.Draw(image).text((2, 1), text, 255, font)
        return np.asarray(image, np.float32) / 255

    def format_timestamp(time: float) -> str:
        minutes, seconds = divmod(start_seconds + time, 60)
        text = f"{prefix}{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
        return text[: len(text) - 3 + decimal_count].rstrip(".")

    last_text_column = np.flatnonzero(render_text_mask(format_timestamp(0)).any(0))[-1]
    text_width = min(last_text_column + 5, size[0])

    def draw_timestamp(picture: FloatImage, time: float) -> FloatImage:
        mask = render_text_mask(format_timestamp(time))[:, :text_width]
        left, top = (np.subtract(size, mask.shape[::-1]) * (relative_x, relative_y)).astype(int)
        picture = picture.copy()
        region = picture[top : top + len(mask), left : left + mask.shape[1]]
        if backdrop != "none":
            outline_opacity = cv2.dilate(mask, np.ones((3, 3)))[..., None]
            backdrop_level = 0 if colour.any() else 255
            opacity = box_opacity if backdrop == "box" else outline_opacity
            region += opacity * (backdrop_level - region)
        region += mask[..., None] * (colour - region)
        return picture

    return draw_timestamp
