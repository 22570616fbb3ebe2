"""The smooth fill: kriging at a scale where the hole is shallow, refined at each finer scale.

A hidden pixel's depth is its distance, in pixels of its level, from the nearest visible pixel.
"""

from collections.abc import Iterator
from math import ceil, lcm, log2

import numpy as np

from cliste_cli.atoms.dictionary import KEY_CELLS, SPECTRUM_SIZE, Floats
from cliste_cli.atoms.kriging import TILE_STRIDE, SpectrumFunction, interpolate_by_kriging
from cliste_cli.atoms.partitioning import HolePart
from cliste_cli.atoms.pyramid import (
    PyramidLevel,
    Rect,
    compute_distance_transform,
    iter_sections,
    upsample_box,
)
from cliste_cli.atoms.relations import FillProvenance
from cliste_cli.atoms.residuals import assign_atoms
from cliste_cli.atoms.spectrum_estimation import (
    SpectrumEstimator,
    estimate_local_spectra,
    infer_relations,
)
from cliste_cli.picture import Mask

MAX_SINGLE_SCALE_DEPTH = 9  # a deeper hole is first filled at a coarser scale
MAX_RESIDUAL_DEPTH = 14  # depth at which a level's correction to the coarser estimate reaches zero
FADE_WIDTH = 5  # pixels of depth over which that correction fades out


def _compute_section_context(box: Rect, patch_size: int) -> Rect:
    """Return `box` with the margin that kriging needs, aligned to the tile and patch grids."""
    margin = max(SPECTRUM_SIZE // 2 + 2 * TILE_STRIDE, 2 * patch_size)
    return box.expand(margin, lcm(TILE_STRIDE, patch_size))


def _has_deep_hole(level: PyramidLevel) -> bool:
    for box in iter_sections(level.visibility == 0):
        context_box = box.expand(MAX_RESIDUAL_DEPTH)
        depths = compute_distance_transform(level.crop(context_box).visibility > 0)
        if depths[box.to_relative_slices(context_box)].max() > MAX_SINGLE_SCALE_DEPTH:
            return True
    return False


def _build_pyramid(pixels: Floats, hidden: Mask) -> list[PyramidLevel]:
    """Return the levels, finest first, down to the first that has no deep hole."""
    levels = [PyramidLevel(pixels, ~hidden)]
    while _has_deep_hole(levels[-1]):
        levels.append(levels[-1].downsample())
    return levels


def _refine_section(
    estimate_spectra: SpectrumFunction,
    patch_size: int,
    level: PyramidLevel,
    coarse: Floats | None,
    box: Rect,
) -> Floats:
    """Return the estimate for `box` of `level`; `coarse` is the filled level of half the size."""
    context_box = _compute_section_context(box, patch_size)
    context = level.crop(context_box)
    depths = compute_distance_transform(context.visibility > 0)
    # Include every tile in the picture that overlaps the box, so that sections join without seams.
    tiles_box = box.expand(TILE_STRIDE // 2, TILE_STRIDE).clip_to_shape(level.visibility.shape)
    tile_slices = tiles_box.to_relative_slices(context_box)
    box_slices = box.to_relative_slices(context_box)
    shallow_mask = (context.visibility < 1) & (depths < MAX_RESIDUAL_DEPTH)
    target_mask = np.zeros(depths.shape, bool)
    target_mask[tile_slices] = shallow_mask[tile_slices]
    if coarse is None:
        return interpolate_by_kriging(context, target_mask, None, estimate_spectra)[box_slices]
    estimate = upsample_box(coarse, context_box)
    if target_mask.any():
        weights = ((MAX_RESIDUAL_DEPTH - depths) / FADE_WIDTH).clip(0, 1)[..., None]
        refined = interpolate_by_kriging(context, target_mask, estimate, estimate_spectra)
        estimate += weights * (refined - estimate)
    return estimate[box_slices]


def compute_context_box(part: HolePart, patch_size: int = TILE_STRIDE) -> Rect:
    """Return the region that the fill of `part` depends on, which may exceed the picture.

    It is aligned to the grids of tiles and of `patch_size` at every scale that `part` needs.
    """
    factor = 1 << max(0, ceil(log2(part.depth / MAX_SINGLE_SCALE_DEPTH)))
    return part.box.expand(
        factor * (SPECTRUM_SIZE // 2 + TILE_STRIDE), factor * lcm(TILE_STRIDE, patch_size)
    )


def fill_hole(
    estimator: SpectrumEstimator | None, colours: Floats, hidden: Mask, target_mask: Mask
) -> Floats:
    """Return estimates (pixel, channel) of `colours` under `target_mask`, a subset of `hidden`.

    `colours` is (height, width, channel), and at least one pixel must be visible. If `estimator` is
    None, only local spectra are used.
    """
    estimate_spectra = estimator.estimate_spectra if estimator else estimate_local_spectra
    patch_size = estimator.dictionary.patch_size if estimator else TILE_STRIDE
    coarse, levels = None, _build_pyramid(colours, hidden)
    for level in reversed(levels):
        filled = level.pixels.copy()
        hole = target_mask if level is levels[0] else level.visibility < 1
        for box in iter_sections(hole):
            estimate = _refine_section(estimate_spectra, patch_size, level, coarse, box)
            np.copyto(filled[box.slices], estimate.clip(0, 255), where=hole[box.slices][..., None])
        coarse = filled
    return filled[target_mask]


def iter_provenance(
    estimator: SpectrumEstimator, pixels: Floats, hidden: Mask
) -> Iterator[FillProvenance]:
    """Yield the relation that `estimator` infers for each patch of `pixels` that meets `hidden`.

    Patches lie on the unshifted grid of each scale, coarsest first. A patch without a relation is
    listed only at the coarsest scale.
    """
    patch_size, relations = estimator.dictionary.patch_size, estimator.relations
    levels = _build_pyramid(pixels, hidden)
    for level_index, level in reversed(list(enumerate(levels))):
        hidden_patches = level.visibility < 1
        for axis in (0, 1):
            starts = np.arange(0, hidden_patches.shape[axis], patch_size)
            hidden_patches = np.logical_or.reduceat(hidden_patches, starts, axis)
        for section in iter_sections(hidden_patches, SPECTRUM_SIZE // 2):
            pixel_box = Rect(*(edge * patch_size for edge in section.edges))
            sites = assign_atoms(estimator.dictionary, level.crop(pixel_box.expand(patch_size)))
            rows, columns = np.nonzero(hidden_patches[section.slices])
            relation_indices = infer_relations(
                relations, sites, (rows + 1) * KEY_CELLS, (columns + 1) * KEY_CELLS
            )
            size = patch_size << level_index
            for row, column, relation_index in zip(
                rows.tolist(), columns.tolist(), relation_indices, strict=True
            ):
                relation = relations.get_relation(relation_index)
                if relation or level is levels[-1]:
                    x, y = (section.left + column) * size, (section.top + row) * size
                    yield FillProvenance(x, y, size, relation)
