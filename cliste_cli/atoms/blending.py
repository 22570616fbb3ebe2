"""Seamless blending of an aligned source picture into a hole."""

import numpy as np

from cliste_cli.atoms.dictionary import Floats
from cliste_cli.atoms.pyramid import PyramidLevel, Rect, iter_sections, upsample_box
from cliste_cli.picture import Mask, Pixels

BLEND_MARGIN = 64  # pixels around a hole whose mismatch with the source is interpolated into it
COLOUR_SAMPLE_COUNT = 100_000  # approximate number of pixels that the colour correction is fit to
RIDGE_PENALTY = 25.0  # colour variance at which the correction's linear term is shrunk by half


def _fit_colour_correction(source_pixels: Pixels, pixels: Pixels, overlap_mask: Mask) -> Floats:
    """Return the affine map (4, 3) from a source colour to `pixels` − `source_pixels`."""
    stride = max(1, round((np.count_nonzero(overlap_mask) / COLOUR_SAMPLE_COUNT) ** 0.5))
    strided = np.s_[::stride, ::stride]
    sample_mask = overlap_mask[strided]
    design = np.column_stack([source_pixels[strided][sample_mask], np.ones(sample_mask.sum())])
    differences = pixels[strided][sample_mask] - design[:, :3]
    ridge = np.diag([RIDGE_PENALTY * len(design)] * 3 + [0]) + np.eye(4)
    return np.linalg.solve(design.T @ design + ridge, design.T @ differences).astype(np.float32)


def _interpolate_cubic_push_pull(level: PyramidLevel) -> Floats:
    """Interpolate the hidden pixels of `level` by push-pull with cubic upsampling.

    This is slower than `pyramid.interpolate_push_pull`, but follows lighting gradients better.
    """
    if level.visibility.min() > 0.99 or level.visibility.size == 1:
        return level.pixels
    coarse = upsample_box(
        _interpolate_cubic_push_pull(level.downsample()), Rect(0, 0, *level.visibility.shape)
    )
    weights = np.minimum(2 * level.visibility, 1)[..., None]
    interpolated: Floats = weights * level.pixels + (1 - weights) * coarse
    return interpolated


def blend_source_into_hole(
    pixels: Pixels, hidden: Mask, source_pixels: Pixels, source_mask: Mask
) -> Pixels:
    """Return a copy of `pixels` whose `hidden` pixels are taken from `source_pixels`.

    Both pictures are (height, width, 3), and must be aligned. The source's colour and lighting are
    corrected to match the visible pixels. Hidden pixels outside `source_mask` are left unchanged.
    """
    overlap_mask, target_mask, blended = source_mask & ~hidden, source_mask & hidden, pixels.copy()
    correction = _fit_colour_correction(source_pixels, pixels, overlap_mask)
    for box in iter_sections(target_mask):
        context_box = box.expand(BLEND_MARGIN, BLEND_MARGIN)
        target = PyramidLevel(pixels, overlap_mask).crop(context_box)
        source = PyramidLevel(source_pixels, source_mask).crop(context_box).pixels
        source += source @ correction[:3] + correction[3]
        # Starting at half resolution keeps the source's noise out of the mismatch.
        mismatch = _interpolate_cubic_push_pull(
            PyramidLevel(target.pixels - source, target.visibility).downsample()
        )
        source += upsample_box(mismatch, Rect(0, 0, *target.visibility.shape))
        section = source[box.to_relative_slices(context_box)].round().clip(0, 255)
        np.copyto(blended[box.slices], section, "unsafe", target_mask[box.slices][..., None])
    return blended
