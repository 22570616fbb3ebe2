"""The entry point of inpainting, `Completer`.

Thick parts of a hole get texture synthesis (`synthesis`), and the rest gets the smooth fill
(`refinement`). A single-scale dictionary fills the whole hole with atoms instead (`grid`), unless
texture is requested. Provenance is the record of how each square of a hole was filled.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from cliste_cli.atoms import grid, refinement
from cliste_cli.atoms.dictionary import AtomDictionary, Floats
from cliste_cli.atoms.kriging import TILE_STRIDE
from cliste_cli.atoms.partitioning import HolePart, find_thick_regions, partition_mask
from cliste_cli.atoms.pyramid import Rect
from cliste_cli.atoms.relations import FillProvenance, RelationTable
from cliste_cli.atoms.source_regions import SourceRegionFinder
from cliste_cli.atoms.spectrum_estimation import SpectrumEstimator, SpectrumExponents
from cliste_cli.errors import InputError
from cliste_cli.picture import Mask, Pixels
lazy from cliste_cli.atoms.synthesis import synthesise_texture

FillMethod = Literal["auto", "texture", "smooth"]
type Slices = tuple[slice, slice]
MIN_SOURCE_MARGIN = 160  # pixels around a hole that supply patches; twice its depth if that is more
PROVENANCE_GRID_SIZE = 8  # pixels; divides the side of a provenance square that no atom determines


class Canvas(Protocol):
    """A mutable picture: RGB in 0..255, followed by any further channels, such as alpha."""

    def read(self, slices: Slices) -> Floats:
        """Return a copy of the region `slices`, as (height, width, channel)."""

    def write(self, slices: Slices, mask: Mask, colours: Floats) -> None:
        """Set the pixels under `mask` in the region `slices` to `colours` (pixel, channel).

        `colours` has either all channels or only RGB.
        """


@dataclass(frozen=True)
class _ArrayCanvas:
    """A `Canvas` backed by a uint8 RGB array."""

    pixels: Pixels

    def read(self, slices: Slices) -> Floats:
        """Return a float32 copy of the region `slices`."""
        return self.pixels[slices].astype(np.float32)

    def write(self, slices: Slices, mask: Mask, colours: Floats) -> None:
        """Round `colours` and store them under `mask` in the region `slices`."""
        self.pixels[slices][mask] = colours.round().clip(0, 255)


class Completer:
    """Inpaints pictures that have at least one visible pixel. Hidden values are never used.

        completed = Completer().fill(pixels, hidden)

    Args:
        dictionary: Optional atoms, relations and exemplars to fill with.
        max_context_count: The number of neighbours that a relation may read: 0, 1 or 2.
        exponents: How the smooth fill combines local spectra with those of `dictionary`.
        fill: "texture", "smooth", or "auto" for texture only in the thick parts of a hole.
        seed: The seed of texture synthesis.
    """

    def __init__(
        self,
        dictionary: AtomDictionary | None = None,
        max_context_count: int = 2,
        exponents: SpectrumExponents | None = None,
        *,
        fill: FillMethod = "auto",
        seed: int = 0,
    ) -> None:
        self.fill_method, self.seed, self.spectrum_estimator = fill, seed, None
        self.source_finder = SourceRegionFinder(dictionary.exemplars if dictionary else [])
        if dictionary:
            relations = RelationTable(dictionary.counts, max_context_count)
            self.spectrum_estimator = SpectrumEstimator(
                dictionary, relations, exponents or SpectrumExponents()
            )

    def fill(self, pixels: Pixels, hidden: Mask) -> Pixels:
        """Return a copy of `pixels` (height, width, 3) with the `hidden` pixels filled."""
        self.fill_in_place(canvas := _create_canvas(pixels, hidden), hidden)
        return canvas.pixels

    def explain(self, pixels: Pixels, hidden: Mask) -> Iterator[FillProvenance]:
        """Yield the provenance of each square that `fill(pixels, hidden)` fills."""
        return self.iter_provenance(_create_canvas(pixels, hidden), hidden)

    def fill_in_place(self, canvas: Canvas, hidden: Mask) -> None:
        """Fill the `hidden` pixels of `canvas`."""
        if estimator := self._single_scale_estimator:
            slices, pixels = _read_whole_canvas(canvas, hidden)
            filled = grid.fill_hole(estimator.dictionary, estimator.relations, pixels, hidden)
            canvas.write(slices, hidden, filled[hidden].astype(np.float32))
            return
        unfilled = hidden.copy()
        for _ in self._fill_texture_parts(canvas, unfilled):
            pass
        for context_box, colours, hole in self._iter_smooth_parts(canvas, unfilled):
            estimate = refinement.fill_hole(
                self._multiscale_estimator, colours, unfilled[context_box.slices], hole
            )
            canvas.write(context_box.slices, hole, estimate)

    def iter_provenance(self, canvas: Canvas, hidden: Mask) -> Iterator[FillProvenance]:
        """Yield the provenance of each square that `fill_in_place(canvas, hidden)` fills.

        This reruns texture synthesis, which writes to `canvas`.
        """
        if estimator := self._single_scale_estimator:
            _, pixels = _read_whole_canvas(canvas, hidden)
            yield from grid.iter_provenance(
                estimator.dictionary, estimator.relations, pixels, hidden
            )
            return
        unfilled = hidden.copy()
        for part_provenance in self._fill_texture_parts(canvas, unfilled):
            yield from part_provenance
        for context_box, colours, hole in self._iter_smooth_parts(canvas, unfilled):
            if self._multiscale_estimator:
                squares = refinement.iter_provenance(self._multiscale_estimator, colours, hole)
            else:
                corners = np.unique(
                    np.argwhere(hole) // PROVENANCE_GRID_SIZE * PROVENANCE_GRID_SIZE, axis=0
                ).tolist()
                squares = (FillProvenance(x, y, PROVENANCE_GRID_SIZE) for y, x in corners)
            yield from (
                replace(square, x=square.x + context_box.left, y=square.y + context_box.top)
                for square in squares
            )

    @property
    def _multiscale_estimator(self) -> SpectrumEstimator | None:
        """The estimator, if its dictionary has several scales and so assists the smooth fill."""
        estimator = self.spectrum_estimator
        return estimator if estimator and estimator.dictionary.scale_count > 1 else None

    @property
    def _single_scale_estimator(self) -> SpectrumEstimator | None:
        """The estimator, if its dictionary has one scale and texture was not requested."""
        if self._multiscale_estimator or self.fill_method == "texture":
            return None
        return self.spectrum_estimator

    def _fill_texture_parts(
        self, canvas: Canvas, hidden: Mask
    ) -> Iterator[Iterator[FillProvenance]]:
        """Fill each part that gets texture, clear it in `hidden`, and yield its provenance."""
        if self.fill_method == "smooth":
            return
        target_mask = find_thick_regions(hidden) if self.fill_method == "auto" else hidden.copy()
        rng = np.random.default_rng(self.seed)
        for part in partition_mask(target_mask):
            yield self._fill_texture_part(canvas, hidden, target_mask, part, rng)

    def _fill_texture_part(
        self,
        canvas: Canvas,
        hidden: Mask,
        target_mask: Mask,
        part: HolePart,
        rng: np.random.Generator,
    ) -> Iterator[FillProvenance]:
        """Fill `part` at once, and return a lazy iterator over its provenance.

        If no source patch is visible, the part stays in `hidden` for the smooth fill.
        """
        margin = max(MIN_SOURCE_MARGIN, round(2 * part.depth))
        context_box = part.box.expand(margin).clip_to_shape(hidden.shape)
        colours, hole = _read_context(canvas, hidden, target_mask, part.box, context_box)
        visible_mask = ~hidden[context_box.slices]
        regions = (
            self.source_finder.find_regions(colours, visible_mask, hole)
            if visible_mask.any()
            else []
        )
        stack = (
            np.stack([colours, *(region.aligned_level.pixels for region in regions)])
            if regions
            else colours[None]
        )
        stack_visibility = np.stack(
            [visible_mask, *(region.aligned_level.visibility for region in regions)]
        )
        is_guided = bool(regions) and regions[0].is_confident
        texture = synthesise_texture(stack, stack_visibility, hole, is_guided, rng)
        if texture is None:
            return iter(())
        canvas.write(context_box.slices, hole, texture.colours)
        hidden[context_box.slices] &= ~hole

        def iter_squares(size: int) -> Iterator[FillProvenance]:
            left, top = context_box.left, context_box.top
            for corner, offset in texture.iter_dominant_offsets(size):
                (y, x), (layer, dy, dx) = corner.tolist(), offset.tolist()
                region = regions[layer - 1] if layer else None
                exemplar_name = region.picture_name if region else None
                source_x, source_y = (
                    region.to_source_coordinates(x + dx, y + dy) if region else (x + dx, y + dy)
                )
                if exemplar_name is None:  # a position in this picture is relative to context_box
                    source_x, source_y = source_x + left, source_y + top
                yield FillProvenance(
                    x + left, y + top, size, None, "texture", (source_x, source_y), exemplar_name
                )

        size_multiple = max(1, round(part.depth / 3 / PROVENANCE_GRID_SIZE))
        return iter_squares(PROVENANCE_GRID_SIZE * size_multiple)

    def _iter_smooth_parts(
        self, canvas: Canvas, hidden: Mask
    ) -> Iterator[tuple[Rect, Floats, Mask]]:
        """Yield each part's context box, and the colours and hole inside that box."""
        estimator = self._multiscale_estimator
        patch_size = estimator.dictionary.patch_size if estimator else TILE_STRIDE
        for part in partition_mask(hidden):
            unclipped_box = refinement.compute_context_box(part, patch_size)
            context_box = unclipped_box.clip_to_shape(hidden.shape)
            yield context_box, *_read_context(canvas, hidden, hidden, part.box, context_box)


def _read_context(
    canvas: Canvas, hidden: Mask, target_mask: Mask, box: Rect, context_box: Rect
) -> tuple[Floats, Mask]:
    """Return the colours of `context_box`, zero where `hidden`, and a hole mask of the same size.

    The hole is the part of `target_mask` inside `box`.
    """
    colours, hole = canvas.read(context_box.slices), np.zeros(context_box.shape, bool)
    colours[hidden[context_box.slices]] = 0
    hole[box.to_relative_slices(context_box)] = target_mask[box.slices]
    return colours, hole


def _read_whole_canvas(canvas: Canvas, hidden: Mask) -> tuple[Slices, Pixels]:
    """Return the slices that span `canvas`, and its RGB channels as uint8."""
    slices = Rect(0, 0, *hidden.shape).slices
    return slices, canvas.read(slices)[..., :3].round().astype(np.uint8)


def _create_canvas(pixels: Pixels, hidden: Mask) -> _ArrayCanvas:
    """Validate `pixels` and `hidden`, and return a canvas over a copy of `pixels`."""
    if pixels.dtype != np.uint8 or hidden.dtype != bool or pixels.shape != (*hidden.shape, 3):
        raise InputError(
            "expected uint8 pixels (height, width, 3) and a bool mask (height, width), "
            f"got {pixels.dtype} pixels {pixels.shape} and a {hidden.dtype} mask {hidden.shape}"
        )
    if hidden.all():
        raise InputError("every pixel is hidden; at least one must be visible")
    return _ArrayCanvas(pixels.copy())
