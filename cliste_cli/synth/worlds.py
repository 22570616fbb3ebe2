"""Two distributions ("worlds") of synthetic faces that differ only by a three-way XOR rule.

A face has two eyes, each of two kinds, and a mouth of two kinds. In world A it smiles if its eyes
are equal, and in world B if they differ. Any one or two parts have the same distribution in both.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from cliste_cli.picture import Mask, Pixels

GRID_SIZE = 6  # patches per side of a scene
PATCH_SIZE = 16  # pixels per side of a patch
BACKGROUND_COLOUR = (24, 28, 40)
# Indices in the result of `render_face_glyphs`.
BLANK_GLYPH = 0
FIRST_EYE_GLYPH = 1
FIRST_MOUTH_GLYPH = 3
FIRST_DISTRACTOR_GLYPH = 5


@cache
def render_face_glyphs() -> Pixels:
    """Return (11, 16, 16, 3): a blank, two eyes, a smile, a frown and six distractors."""
    painters: list[Callable[[ImageDraw.ImageDraw], None]] = [
        lambda draw: None,
        lambda draw: draw.ellipse((8, 8, 55, 55), "#1c4fa0", "#f0f4ff", 13),
        lambda draw: draw.rounded_rectangle((4, 24, 59, 39), 8, "#f0f4ff"),
        lambda draw: draw.chord((2, -14, 61, 54), 0, 180, "#ff7a6b"),
        lambda draw: draw.arc((2, 12, 61, 84), 180, 360, "#ff7a6b", 13),
        lambda draw: draw.regular_polygon((32, 37, 28), 3, fill="#58c470"),
        lambda draw: draw.regular_polygon((32, 32, 26), 4, 45, fill="#e8c04a"),
        lambda draw: draw.rectangle((12, 12, 51, 51), None, "#a87be8", 10),
        lambda draw: draw.line((10, 54, 54, 10), "#4cc8d8", 14),
        lambda draw: draw.rectangle((24, 6, 39, 57), "#f0963c"),
        lambda draw: draw.regular_polygon((32, 32, 22), 6, fill="#7888a8"),
    ]
    glyphs = []
    for paint in painters:
        canvas = Image.new("RGB", (4 * PATCH_SIZE, 4 * PATCH_SIZE), BACKGROUND_COLOUR)
        paint(ImageDraw.Draw(canvas))
        glyphs.append(np.asarray(canvas.reduce(4)))
    return np.stack(glyphs)


@dataclass(frozen=True)
class FaceScene:
    """A picture of one face among distractors."""

    pixels: Pixels
    mouth_mask: Mask

    @property
    def lower_half_mask(self) -> Mask:
        """A mask that is true in the lower half of the picture."""
        mask = np.zeros_like(self.mouth_mask)
        mask[len(mask) // 2 :] = True
        return mask


@dataclass(frozen=True)
class FaceWorld:
    """A distribution of face scenes."""

    should_smile_if_eyes_match: bool  # true in world A
    eye_offsets: tuple[tuple[int, int], ...] = ((-1, -1), (-1, 1))  # (dy, dx) patches from mouth
    glyphs: Pixels = field(default_factory=render_face_glyphs)
    distractor_count: int = 8
    noise_amplitude: int = 2  # levels of uniform noise, in either direction

    def generate_scene(self, rng: np.random.Generator) -> FaceScene:
        """Return one face at any position where it fits, with distractors on other patches."""
        offsets = np.array([(0, 0), *self.eye_offsets])
        rows, columns = (offsets + rng.integers(-offsets.min(0), GRID_SIZE - offsets.max(0))).T
        eye_kinds = rng.integers(2, size=2)
        is_frowning = (eye_kinds[0] == eye_kinds[1]) != self.should_smile_if_eyes_match
        grid = np.full((GRID_SIZE, GRID_SIZE), BLANK_GLYPH)
        grid[rows, columns] = FIRST_MOUTH_GLYPH + is_frowning, *(FIRST_EYE_GLYPH + eye_kinds)
        count, side = self.distractor_count, GRID_SIZE * PATCH_SIZE
        free_indices = rng.choice(np.flatnonzero(grid == BLANK_GLYPH), count, replace=False)
        grid.flat[free_indices] = rng.integers(FIRST_DISTRACTOR_GLYPH, len(self.glyphs), count)
        clean = self.glyphs[grid].swapaxes(1, 2).reshape(side, side, 3)
        noisy = clean + rng.integers(-self.noise_amplitude, self.noise_amplitude + 1, clean.shape)
        is_mouth = np.isin(grid, (FIRST_MOUTH_GLYPH, FIRST_MOUTH_GLYPH + 1))
        mouth_mask = is_mouth.repeat(PATCH_SIZE, 0).repeat(PATCH_SIZE, 1)
        return FaceScene(noisy.clip(0, 255).astype(np.uint8), mouth_mask)
