"""Flat and underexposed pictures, in which small coding errors are visible."""

import numpy as np
from PIL import Image, ImageDraw

from cliste_cli.picture import Pixels


def generate_flat_picture(side_length: int, rng: np.random.Generator) -> Pixels:
    """Return a square of `side_length` pixels: a few solid shapes on a colour or a gradient."""
    corner_colours = rng.integers(256, size=3) + rng.normal(0, rng.choice([0, 8, 50]), (2, 2, 3))
    background = Image.fromarray(corner_colours.clip(0, 255).astype(np.uint8))
    canvas = background.resize((2 * side_length, 2 * side_length), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(12)):
        box = np.sort(rng.integers(2 * side_length, size=(2, 2)), axis=0).ravel().tolist()
        colour = tuple(rng.integers(-80, 336, size=3).clip(0, 255).tolist())
        (draw.rectangle, draw.ellipse, draw.line)[rng.integers(3)](box, colour)
    return np.asarray(canvas.reduce(2))


def simulate_underexposure(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `pixels` scaled by 1/4 to 1/32, with sensor noise whose σ is at most 1.5 levels."""
    noise = rng.normal(0, rng.choice([0, 0.5, 1.5]), (*pixels.shape[:2], 1))
    dark: Pixels = (pixels * 2 ** -rng.uniform(2, 5) + noise).round().clip(0, 255).astype(np.uint8)
    return dark
