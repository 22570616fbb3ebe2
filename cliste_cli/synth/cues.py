"""Synthetic cues with their ground truth: damaged random crops, and edited whole copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cliste_cli import ranges
from cliste_cli.picture import Mask, Picture, Pixels
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.hits import Hit
from cliste_cli.synth.edits import EDITS, EditedPicture, compress_as_jpeg


@dataclass(frozen=True)
class Damage:
    """The size of a cropped cue, and the degradations that are applied to it.

    Attributes:
        size: The side of the crop, in the source's pixels.
        hide: The kind of occlusion. "scattered" and "block" are marked in the cue's hidden mask;
            "box" and "caption" are painted over its pixels.
        share: The occluded fraction of the cue's area.
        resize: The cue is scaled by a log-uniform factor from 1 / `resize` to `resize`.
        brightness: The cue is multiplied by a uniform gain within 1 ± `brightness`.
        mirror: Whether a cue is mirrored, with probability one half.
        jpeg: The JPEG quality at which the cue is compressed, if any.
    """

    size: Annotated[int, ranges.CROP_SIZE] = 80
    hide: Literal["scattered", "block", "box", "caption"] = "scattered"
    share: Annotated[float, ranges.HIDDEN_FRACTION] = 0.2
    resize: Annotated[float, ranges.RESIZE_FACTOR] = 1.0
    brightness: Annotated[float, ranges.FRACTION] = 0.0
    mirror: bool = False
    jpeg: Annotated[int | None, ranges.QUALITY] = None


def generate_cropped_cue(
    source: Picture, cue_name: str, damage: Damage, rng: np.random.Generator
) -> tuple[Picture, Hit]:
    """Return a uniformly random crop of `source` with `damage`, named `cue_name`, and its true hit.

    Both sides of `source` must be at least `damage.size` pixels.
    """
    size = damage.size
    y, x = (int(rng.integers(length - size + 1)) for length in source.pixels.shape[:2])
    side = round(size * damage.resize ** rng.uniform(-1, 1))
    is_mirrored = damage.mirror and bool(rng.integers(2))
    crop = source.pixels[y : y + size, x : x + size][:, :: -1 if is_mirrored else 1]
    resized = np.asarray(Image.fromarray(crop).resize((side, side), Image.Resampling.BICUBIC))
    gain = 1 + damage.brightness * rng.uniform(-1, 1)
    pixels = (resized * gain).round().clip(0, 255).astype(np.uint8)
    mask = _generate_occlusion_mask(side, damage, rng)
    if damage.hide in ("box", "caption"):
        pixels = _paint_occlusion(pixels, mask, has_caption=damage.hide == "caption")
    if damage.jpeg:
        pixels = compress_as_jpeg(pixels, damage.jpeg)
    cue = Picture(cue_name, pixels)
    if damage.hide in ("scattered", "block") and mask.any():
        cue = cue.hide(mask)
    return cue, Hit(source.name, x, y, size, size, 1.0, is_mirrored)


def generate_edited_cue(
    source: Picture,
    cue_name: str,
    edit_names: Sequence[str],
    background: Pixels,
    rng: np.random.Generator,
) -> tuple[Picture, Hit]:
    """Return `source` after the edits `edit_names` in order, named `cue_name`, and its true hit.

    `background` is the unrelated picture that some edits paste the source on.
    """
    edited = EditedPicture(source.pixels, np.eye(3), background)
    for edit_name in edit_names:
        edited = EDITS[edit_name](edited, rng)
    height, width = source.pixels.shape[:2]
    visible = geometry.compute_overlap(edited.homography, (0, 0, width, height), edited.size)
    box = geometry.get_bounding_box(geometry.transform_points(edited.homography, visible))
    truth = Hit.from_homography(source.name, edited.homography, edited.size, box)
    return Picture(cue_name, edited.pixels), truth


def _generate_occlusion_mask(side: int, damage: Damage, rng: np.random.Generator) -> Mask:
    mask = np.zeros((side, side), bool)
    if damage.hide == "scattered":
        mask.flat[rng.permutation(side * side)[: round(damage.share * side * side)]] = True
        return mask
    width = side if damage.hide == "caption" else round(side * damage.share**0.5)
    height = round(side * damage.share) if damage.hide == "caption" else width
    top, left = rng.integers(side - height + 1), rng.integers(side - width + 1)
    mask[top : top + height, left : left + width] = True
    return mask


def _paint_occlusion(pixels: Pixels, mask: Mask, has_caption: bool) -> Pixels:
    """Return `pixels` with `mask` painted black, and white text on it if `has_caption`."""
    image = Image.fromarray(pixels * ~mask[..., None])
    rows = np.flatnonzero(mask.any(axis=1))
    if has_caption and len(rows) > 4:
        font = ImageFont.load_default(0.8 * len(rows))
        ImageDraw.Draw(image).text((2, int(rows[0])), "Last summer, by the sea", "white", font)
    return np.asarray(image)
