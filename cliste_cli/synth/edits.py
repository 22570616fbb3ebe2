"""Random edits typical of re-shared pictures. Each one tracks the homography from the source.

`EDITS` lists the functions `apply_NAME` by the NAME that `synth cues --edit` takes. Each returns
an edited `copy`, with its parameters drawn from `rng`.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from cliste_cli.picture import Pixels
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Homography

MIN_SIDE = 16  # pixels, of a resized picture or a canvas
MAX_ENLARGED_SIDE = 1600  # pixels
SMALL_CROP_SIZE = 160  # pixels per side of the edit "spot"


@dataclass(frozen=True)
class EditedPicture:
    """The state of a picture during a sequence of edits."""

    pixels: Pixels
    homography: Homography  # from the source's pixels to these
    background: Pixels  # an unrelated picture, for the edits that paste

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def with_pixels(self, pixels: np.ndarray | Image.Image) -> EditedPicture:
        """Return a copy with the same geometry and `pixels`, rounded and clipped to 8 bits."""
        return replace(self, pixels=np.asarray(pixels).round().clip(0, 255).astype(np.uint8))

    def resize(self, width: float, height: float) -> EditedPicture:
        """Return a copy of `width` × `height` pixels, each rounded and at least `MIN_SIDE`."""
        size = max(MIN_SIDE, round(width)), max(MIN_SIDE, round(height))
        image = Image.fromarray(self.pixels).resize(size, Image.Resampling.BICUBIC)
        scaling = geometry.make_scaling(size[0] / self.size[0], size[1] / self.size[1])
        return replace(self, pixels=np.asarray(image), homography=scaling @ self.homography)

    def resize_to_fit(self, longest_side: float) -> EditedPicture:
        """Return a copy with the same aspect ratio whose longer side is `longest_side` pixels."""
        return self.resize(*np.multiply(self.size, longest_side / max(self.size)))

    def warp(self, transform: Homography, canvas: Pixels) -> EditedPicture:
        """Return the picture drawn over `canvas` through `transform`.

        There is no anti-aliasing, so `transform` must roughly keep the scale.
        """
        pixels, size = canvas.copy(), (canvas.shape[1], canvas.shape[0])
        matrix = geometry.to_pixel_centres(transform)
        modes = cv2.INTER_CUBIC, cv2.BORDER_TRANSPARENT
        cv2.warpPerspective(self.pixels, matrix, size, pixels, *modes)
        return replace(self, pixels=pixels, homography=transform @ self.homography)

    def paste_at_random_offset(self, canvas: Pixels, rng: Generator) -> EditedPicture:
        """Return the picture pasted inside a larger `canvas`, or cropped to cover a smaller one."""
        max_offset = np.subtract(canvas.shape[1::-1], self.size)
        return self.warp(geometry.make_translation(*np.round(max_offset * rng.random(2))), canvas)


type Edit = Callable[[EditedPicture, Generator], EditedPicture]


def _make_canvas(width: float, height: float, *, grey_level: int = 255) -> Pixels:
    return np.full(
        (max(MIN_SIDE, round(height)), max(MIN_SIDE, round(width)), 3), grey_level, np.uint8
    )


def generate_random_words(rng: Generator, word_count: int) -> str:
    """Return `word_count` words of 2 to 8 random letters, separated by spaces."""
    letters = list("eeettaaooiinnsshrdlcumwfgyp")
    return " ".join("".join(rng.choice(letters, rng.integers(2, 9))) for _ in range(word_count))


def _draw_text_page(width: float, height: float, paper_level: int, rng: Generator) -> Image.Image:
    image = Image.fromarray(_make_canvas(width, height, grey_level=paper_level))
    line_height = int(rng.integers(16, 30))
    font = ImageFont.load_default(0.7 * line_height)
    text_colour = "black" if paper_level > 128 else "silver"
    for top in range(line_height, image.height - line_height, line_height):
        line = generate_random_words(rng, int(rng.uniform(0.3, 1) * width / line_height / 2))
        ImageDraw.Draw(image).text((line_height, top), line, text_colour, font)
    return image


def generate_background(rng: Generator) -> Pixels:
    """Return 512×512 pixels of overlapping discs, which have the statistics of a photograph."""
    pixels = _make_canvas(512, 512, grey_level=128)
    radii = 90 * np.arange(1, 1500) ** -0.5
    discs = rng.integers([512, 512, 256, 256, 256], size=(len(radii), 5))
    for radius, (x, y, *colour) in zip(radii.tolist(), discs.tolist(), strict=True):
        cv2.circle(pixels, (x, y), round(2 * radius), colour, cv2.FILLED, cv2.LINE_AA)
    return pixels


def _rotate_about_point(
    copy: EditedPicture, angle: float, size: tuple[float, float], pivot: np.ndarray
) -> EditedPicture:
    """Rotate `copy` by `angle` radians, with `pivot` at the centre of a black canvas of `size`."""
    canvas = _make_canvas(*size, grey_level=0)
    to_centre = geometry.make_translation(canvas.shape[1] / 2, canvas.shape[0] / 2)
    transform = to_centre @ geometry.make_rotation(angle) @ geometry.make_translation(*-pivot)
    return copy.warp(transform, canvas)


def apply_thumbnail(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` with its longer side scaled to 120 to 200 pixels."""
    return copy.resize_to_fit(rng.uniform(120, 200))


def apply_crop(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return a crop with 50% to 90% of each side of `copy`."""
    return copy.paste_at_random_offset(_make_canvas(*rng.uniform(0.5, 0.9, 2) * copy.size), rng)


def apply_enlarge(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return a crop with 40% to 70% of each side of `copy`, enlarged 1.5 to 4 times.

    The result's longer side is limited to `MAX_ENLARGED_SIDE`, which can shrink a large crop.
    """
    crop = copy.paste_at_random_offset(_make_canvas(*rng.uniform(0.4, 0.7, 2) * copy.size), rng)
    return crop.resize_to_fit(min(MAX_ENLARGED_SIDE, max(crop.size) * rng.uniform(1.5, 4)))


def apply_spot(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return a small square crop of `copy` at any angle."""
    angle, size = rng.uniform(0, 2 * np.pi), np.array(copy.size)
    margin = np.minimum(size / 2, SMALL_CROP_SIZE / 2 * (abs(np.cos(angle)) + abs(np.sin(angle))))
    centre = margin + rng.random(2) * (size - 2 * margin)
    return _rotate_about_point(copy, angle, (SMALL_CROP_SIZE, SMALL_CROP_SIZE), centre)


def apply_turn(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` in one of the seven other orientations: quarter turns and mirror images."""
    pixels, transform = geometry.apply_orientation(copy.pixels, int(rng.integers(1, 8)))
    return replace(copy, pixels=pixels, homography=transform @ copy.homography)


def apply_rotate(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` rotated by any angle, on a canvas that contains all of it."""
    angle = rng.uniform(0, 2 * np.pi)
    width, height = abs(geometry.make_rotation(angle)[:2, :2]) @ copy.size
    return _rotate_about_point(copy, angle, (width, height), np.divide(copy.size, 2))


def apply_straighten(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` rotated by up to 6° and cropped to 85% of each side."""
    angle, (width, height) = np.radians(rng.uniform(-6, 6)), np.multiply(copy.size, 0.85)
    return _rotate_about_point(copy, angle, (width, height), np.divide(copy.size, 2))


def apply_squash(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` at 224×224 or, if it is about square, at an aspect ratio of 1.25 to 1.8."""
    width, height = copy.size
    if max(width, height) > 1.1 * min(width, height):
        return copy.resize(224, 224)
    stretch = rng.uniform(1.25, 1.8) ** rng.choice([-0.5, 0.5])
    return copy.resize(224 * stretch, 224 / stretch)


def apply_perspective(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` with each corner displaced by up to 15% of its size."""
    corners = geometry.get_corners(0, 0, *copy.size)
    targets = corners + rng.uniform(-0.15, 0.15, (4, 2)) * copy.size
    targets -= targets.min(axis=0)
    canvas = _make_canvas(*targets.max(axis=0), grey_level=90)
    return copy.warp(geometry.fit_homography(corners, targets), canvas)


def apply_blur(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` blurred with a σ of 2 to 5 pixels, or less if a side is below 300 pixels."""
    sigma = rng.uniform(2, 5) * min(1, min(copy.size) / 300)
    return copy.with_pixels(cv2.GaussianBlur(copy.pixels, (0, 0), sigma))


def apply_sharpen(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` after a strong unsharp mask."""
    blurred = cv2.GaussianBlur(copy.pixels, (0, 0), rng.uniform(1, 3))
    amount = rng.uniform(1.5, 4)
    return copy.with_pixels(cv2.addWeighted(copy.pixels, 1 + amount, blurred, -amount, 0))


def apply_noise(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` with Gaussian noise whose σ is 15 to 40 levels."""
    noise = rng.standard_normal(copy.pixels.shape, np.float32)
    return copy.with_pixels(copy.pixels + noise * np.float32(rng.uniform(15, 40)))


def compress_as_jpeg(pixels: Pixels, quality: int) -> Pixels:
    """Return `pixels` after JPEG encoding at `quality` and decoding."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def apply_jpeg(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` compressed at a JPEG quality of 5 to 20."""
    return copy.with_pixels(compress_as_jpeg(copy.pixels, int(rng.integers(5, 21))))


def apply_grey(copy: EditedPicture, _: Generator) -> EditedPicture:
    """Return `copy` in greyscale."""
    return copy.with_pixels(Image.fromarray(copy.pixels).convert("L").convert("RGB"))


def apply_tone(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` with a gamma of 0.4 to 2.5, a change of contrast and a colour cast."""
    gammas = 2.5 ** rng.uniform(-1, 1) * rng.uniform(0.8, 1.2, 3)
    curves = np.linspace(0, 1, 256)[:, None] ** gammas
    curves = 127.5 + 255 * (curves - 0.5) * rng.uniform(0.5, 1.5)
    return copy.with_pixels(cv2.LUT(copy.pixels, curves.clip(0, 255).astype(np.uint8)[None]))


def apply_negative(copy: EditedPicture, _: Generator) -> EditedPicture:
    """Return `copy` with inverted colours."""
    return copy.with_pixels(255 - copy.pixels)


def apply_scribble(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` with three coloured polylines drawn over it."""
    image = Image.fromarray(copy.pixels)
    for _ in range(3):
        points = (rng.random((4, 2)) * copy.size).ravel().tolist()
        colour = tuple(rng.integers(256, size=3).tolist())
        ImageDraw.Draw(image).line(points, colour, max(1, min(copy.size) // 80))
    return copy.with_pixels(image)


def apply_letterbox(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` between two black or white bars, which lengthen one side 1.3 to 2 times."""
    size = np.multiply(copy.size, rng.permutation([1, rng.uniform(1.3, 2)]))
    translation = geometry.make_translation(*(size - copy.size) // 2)
    return copy.warp(translation, _make_canvas(*size, grey_level=int(rng.choice([0, 255]))))


def apply_meme(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` below a white band, with large outlined text on the band and the picture."""
    copy = copy.resize_to_fit(rng.uniform(400, 800))
    width, height = copy.size
    canvas = _make_canvas(width, height + height // 4)
    copy = copy.warp(geometry.make_translation(0, height // 4), canvas)
    image, font = Image.fromarray(copy.pixels), ImageFont.load_default(height / 9)
    draw, outline = ImageDraw.Draw(image), max(1, height // 120)
    for top in (height / 16, height * 1.08):
        caption = generate_random_words(rng, 3).upper()
        draw.text((8, top), caption, "white", font, stroke_width=outline, stroke_fill="black")
    return copy.with_pixels(image)


def apply_screenshot(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return a screen of text and panels, with `copy` at 25% to 50% of the screen's longer side."""
    width, height = ((1280, 800), (1600, 900), (720, 1400))[rng.integers(3)]
    screen = _draw_text_page(width, height, int(rng.choice([30, 245])), rng)
    distractor = Image.fromarray(copy.background).resize((width // 5, width // 5))
    screen.paste(distractor, (width // 2, 60))
    for box in ((0, 0, width, 48), (0, 0, width // 10, height)):
        ImageDraw.Draw(screen).rectangle(box, tuple(rng.integers(256, size=3).tolist()))
    resized = copy.resize_to_fit(rng.uniform(0.25, 0.5) * max(width, height))
    return resized.paste_at_random_offset(np.asarray(screen), rng)


def apply_page(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return a printed page with `copy` as a figure, scanned in greyscale and slightly rotated."""
    page = np.asarray(_draw_text_page(1000, 1400, 250, rng))
    with_figure = copy.resize_to_fit(rng.uniform(350, 800)).paste_at_random_offset(page, rng)
    return apply_grey(apply_straighten(apply_letterbox(with_figure, rng), rng), rng)


def apply_paste(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return the background at 800×700, with `copy` on it at a longer side of 240 to 500 pixels."""
    canvas = np.asarray(Image.fromarray(copy.background).resize((800, 700)))
    return copy.resize_to_fit(rng.uniform(240, 500)).paste_at_random_offset(canvas, rng)


def apply_overlap(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` translated over the background, with a quarter to a half of it in view."""
    canvas = np.asarray(Image.fromarray(copy.background).resize(copy.size))
    offset = rng.uniform(0.3, 0.5, 2) * rng.choice([-1, 1], 2) * copy.size
    return copy.warp(geometry.make_translation(*offset), canvas)


# Size, orientation, colour, composition and degradation.
EDIT_GROUPS: tuple[tuple[Edit, ...], ...] = (
    (apply_thumbnail, apply_crop, apply_enlarge, apply_squash),
    (apply_turn, apply_rotate, apply_straighten, apply_perspective),
    (apply_grey, apply_tone, apply_negative, apply_scribble),
    (apply_screenshot, apply_meme, apply_letterbox, apply_page, apply_paste),
    (apply_blur, apply_sharpen, apply_noise, apply_jpeg),
)


def apply_chain(copy: EditedPicture, rng: Generator) -> EditedPicture:
    """Return `copy` after one edit from each of three random `EDIT_GROUPS`, in their order."""
    for group_index in sorted(rng.choice(len(EDIT_GROUPS), 3, replace=False)):
        group = EDIT_GROUPS[group_index]
        copy = group[rng.integers(len(group))](copy, rng)
    return copy


EDITS = {
    edit.__name__.removeprefix("apply_"): edit
    for edit in chain(*EDIT_GROUPS, (apply_overlap, apply_spot, apply_chain))
}
