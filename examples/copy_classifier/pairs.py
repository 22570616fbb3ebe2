"""Generates pairs of pictures that agree in part, labelled as copies or as of one template."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import generators
import numpy as np
from generators import PhotoSampler, Size, sample_item
from numpy.random import Generator, default_rng
from PIL import Image, ImageOps

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.matching.alignment_score import (
    VERIFICATION_SAMPLES,
    AlignmentScore,
)
from cliste_cli.retrieval.matching.block_statistics import BlockStatistics
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.thumbnail import make_thumbnail
from cliste_cli.synth import edits


def load_random_photo(paths: Sequence[Path], rng: Generator, size: Size) -> Image.Image:
    """Return one of `paths`, chosen by `rng` and cropped to `size`."""
    with Image.open(sample_item(rng, paths)) as image:
        return ImageOps.fit(image.convert("RGB"), size, Image.Resampling.BILINEAR)


def draw_pair(rng: Generator, is_copy: bool, sample_photo: PhotoSampler) -> list[Image.Image]:
    """Return two random pictures: copies if `is_copy`, and otherwise of one template."""
    side = rng.uniform(220, 800)
    size = int(side), int(side * rng.uniform(0.55, 1.2))
    layout_seed, overlay_seed, *content_seeds = rng.integers(2**32, size=4)
    has_layout = rng.random() < 0.5
    draw_picture = sample_item(
        rng, generators.LAYOUT_GENERATORS if has_layout else generators.PHOTO_GENERATORS
    )
    pair = [
        draw_picture(default_rng(layout_seed), default_rng(seed), size, sample_photo)
        for seed in content_seeds[: 2 - is_copy]
    ]
    if not has_layout and rng.random() < (0.3 if is_copy else 1):
        overlay_functions = [
            sample_item(rng, generators.OVERLAY_GENERATORS) for _ in range(rng.integers(1, 3))
        ]
        for image in pair:
            for number, add_overlay in enumerate(overlay_functions):
                add_overlay(image, default_rng([overlay_seed, number]), sample_photo)
    pair = [pair[0], pair[-1].copy()]
    edit_functions = [*generators.OVERLAY_GENERATORS, generators.replace_region] + [
        generators.replace_background
    ] * 2 * (is_copy and not has_layout)
    for index, probability in ((1, 0.8), (0, 0.1), (1, 0.1)) if is_copy else ((1, 0.2),):
        if rng.random() < probability:
            pair[index] = sample_item(rng, edit_functions)(pair[index], rng, sample_photo)
    return pair[:: 1 if rng.random() < 0.75 else -1]


def add_uneven_lighting(copy: edits.EditedPicture, rng: Generator) -> edits.EditedPicture:
    """Return `copy` with a smooth random gain and offset, as from a vignette or glare."""
    gain, offset = (
        cv2.resize(rng.uniform(low, high, (3, 3)).astype(np.float32), copy.size)[..., None]
        for low, high in ((0.4, 1.1), (0, 80))
    )
    return copy.with_pixels(copy.pixels * gain + offset)


def add_moire(copy: edits.EditedPicture, rng: Generator) -> edits.EditedPicture:
    """Return `copy` with the moiré of a photographed screen."""
    y, x = np.indices(copy.pixels.shape[:2], np.float32)
    phases = rng.uniform(0.2, 0.9) * (x + rng.normal(0, 0.4) * y + x * y / copy.size[0] / 3)
    return copy.with_pixels(copy.pixels * (1 + rng.uniform(0.03, 0.15) * np.sin(phases))[..., None])


def apply_dithering(copy: edits.EditedPicture, rng: Generator) -> edits.EditedPicture:
    """Return `copy` reduced to a random palette of 3 to 16 colours."""
    image = Image.fromarray(copy.pixels)
    palette = image.resize((32, 32)).quantize(int(rng.integers(3, 17)))
    return copy.with_pixels(
        image.quantize(palette=palette, dither=sample_item(rng, list(Image.Dither))).convert("RGB")
    )


def add_residual_warp(copy: edits.EditedPicture, rng: Generator) -> edits.EditedPicture:
    """Return `copy` with a small random warp, such as an alignment leaves."""
    coarse_displacements = rng.normal(0, rng.uniform(0, 1.5), (4, 4, 2)).astype(np.float32)
    flags = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    displacements = cv2.resize(coarse_displacements, copy.size, interpolation=cv2.INTER_CUBIC)
    return copy.with_pixels(
        cv2.remap(copy.pixels, displacements, None, flags, borderMode=cv2.BORDER_REFLECT)
    )


EDIT_PROBABILITIES = {
    edits.apply_crop: 0.2,
    edits.apply_straighten: 0.15,
    edits.apply_thumbnail: 0.15,
    add_residual_warp: 0.15,
    edits.apply_tone: 0.15,
    add_uneven_lighting: 0.1,
    add_moire: 0.04,
    apply_dithering: 0.05,
    edits.apply_scribble: 0.04,
    edits.apply_sharpen: 0.05,
    edits.apply_blur: 0.06,
    edits.apply_noise: 0.06,
}


def generate_example(paths: Sequence[Path], seed: int) -> tuple[BlockStatistics, bool] | None:
    """Return the statistics of the pair of `seed`, with photos from `paths`, and whether they are
    copies; or None if they share too little."""
    rng, is_copy = default_rng(seed), bool(seed % 2)
    reference, pixels = map(np.asarray, draw_pair(rng, is_copy, partial(load_random_photo, paths)))
    copy = edits.EditedPicture(pixels, np.eye(3), pixels)
    if rng.random() < 0.5:
        copy = copy.resize_to_fit(max(copy.size) * rng.uniform(0.4, 1.1))
    for edit, probability in EDIT_PROBABILITIES.items():
        copy = edit(copy, rng) if rng.random() < probability else copy
    cue = Cue(Picture("", edits.compress_as_jpeg(copy.pixels, int(rng.integers(15, 96)))))
    homography = copy.homography @ geometry.make_translation(*rng.normal(0, 0.2, 2))
    alignment = Alignment(cue, make_thumbnail(reference).luma, homography)
    metrics = AlignmentScore(
        alignment, alignment.make_grid(VERIFICATION_SAMPLES * sample_item(rng, [1, 1, 2]))
    )
    return (metrics.blocks, is_copy) if metrics.evidence > DEFAULT_THRESHOLDS.min_evidence else None
