"""Search for regions that match a hole's surroundings, in exemplars or in the picture itself.

Each region is aligned with the surroundings, and becomes one more layer of source patches for
texture synthesis. Regions are matched by their detail: a contrast-normalised band-pass image.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np

from cliste_cli.atoms.dictionary import Exemplar, Floats, Ints
from cliste_cli.atoms.pyramid import (
    PyramidLevel,
    Rect,
    compute_bounding_box,
    compute_distance_transform,
    downsample_by_factor,
)
from cliste_cli.picture import Mask

MIN_DECAY_LENGTH = 48  # pixels; minimum decay length of the weights around a hole
CONTRAST_FLOOR = 3.0  # 8-bit levels; detail of lower contrast is attenuated
# Thresholds on the correlation of detail, tuned on development clips and training photographs.
MIN_EXEMPLAR_CORRELATION = 0.4  # for an exemplar to supply patches
MIN_GUIDE_CORRELATION = 0.6  # for an exemplar to be assumed to match inside the hole too
MIN_REPEAT_CORRELATION = 0.45  # for shifts of the picture itself to be assumed to match there
MIN_CANDIDATE_RATIO = 0.85  # an exemplar's correlation / the best exemplar's
MIN_PEAK_RATIO = 0.75  # a shift's correlation / the best shift's
MAX_CANDIDATE_COUNT = 5  # exemplars that are aligned and ranked
MIN_REPEAT_COUNT = 3  # matching shifts required for the picture to count as periodic
MAX_UNCOVERED_FRACTION = 0.1  # of the hole, that a shift may map onto hidden pixels
MAX_REGION_COUNT = 2  # regions returned per hole
MIN_AFFINE_GAIN = 1.05  # an affine warp's score / the translation's; with less, it would only blur


@dataclass(frozen=True)
class SourceRegion:
    """A region that matches the surroundings of a hole."""

    aligned_level: PyramidLevel  # its pixels, warped onto the surroundings
    picture_name: str | None  # the exemplar's picture; None for the picture being filled
    warp: Floats  # (2, 3) affine map from (x, y) in the surroundings to (x, y) in the source
    is_confident: bool  # whether it is assumed to match inside the hole too

    def to_source_coordinates(self, x: int, y: int) -> tuple[int, int]:
        """Return the source pixel (x, y) that is aligned with (`x`, `y`) of the surroundings."""
        source_x, source_y = (self.warp @ (x, y, 1)).round().astype(int).tolist()
        return source_x, source_y


class SourceRegionFinder:
    """Finds the regions whose detail correlates best with the visible pixels around a hole."""

    def __init__(self, exemplars: list[Exemplar]) -> None:
        self.exemplars = exemplars
        self._details_by_factor: dict[int, list[Floats]] = {}  # keyed by downsampling factor

    def find_regions(self, colours: Floats, visible_mask: Mask, hole: Mask) -> list[SourceRegion]:
        """Return up to `MAX_REGION_COUNT` regions that match around `hole`.

        They are ordered by descending correlation or, if more than two match, by ascending distance
        from the median of their pixels in the hole.

        `colours` (height, width, channel) are the surroundings, valid under `visible_mask`.
        """
        context = _HoleContext(colours, visible_mask, hole)
        regions = list(self._iter_exemplar_regions(context))
        if not any(region.is_confident for region in regions):
            regions = list(_iter_periodic_regions(context)) or regions
        if len(regions) > 2:  # distance from the median demotes a region with a transient object
            hole_pixels = np.array([region.aligned_level.pixels[hole] for region in regions])
            deviations = np.abs(hole_pixels - np.median(hole_pixels, 0)).mean((1, 2))
            regions = [regions[index] for index in np.argsort(deviations, kind="stable")]
        return regions[:MAX_REGION_COUNT]

    def _iter_exemplar_regions(self, context: _HoleContext) -> Iterator[SourceRegion]:
        """Yield the exemplars that match `context`, aligned with it, by descending correlation."""
        factor, size = context.factor, context.visible_mask.shape[::-1]
        if factor not in self._details_by_factor:
            self._details_by_factor[factor] = [
                _compute_detail(exemplar.greyscale, None, factor) for exemplar in self.exemplars
            ]
        peaks = [  # (correlation, position)
            cv2.minMaxLoc(context.correlate(detail))[1::2]
            for detail in self._details_by_factor[factor]
        ]
        ranked = sorted(zip(peaks, self.exemplars, strict=True), key=lambda match: -match[0][0])
        for (correlation, position), exemplar in ranked[:MAX_CANDIDATE_COUNT]:
            best_correlation = ranked[0][0][0]
            if correlation >= max(MIN_EXEMPLAR_CORRELATION, MIN_CANDIDATE_RATIO * best_correlation):
                warp = context.estimate_warp(exemplar.greyscale, None, np.array(position))
                coverage = cv2.warpAffine(
                    np.ones_like(exemplar.pixels[..., 0]), warp, size, None, cv2.WARP_INVERSE_MAP
                )
                aligned = np.empty_like(context.colours)
                flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LANCZOS4
                aligned[..., :3] = cv2.warpAffine(
                    exemplar.pixels, warp, size, None, flags, cv2.BORDER_REPLICATE
                )
                aligned[..., 3:] = np.median(context.colours[..., 3:][context.visible_mask], 0)
                warp[:, 2] += exemplar.x, exemplar.y
                level = PyramidLevel(aligned * coverage[..., None], coverage > 0)
                yield SourceRegion(level, exemplar.name, warp, correlation >= MIN_GUIDE_CORRELATION)


def _iter_periodic_regions(context: _HoleContext) -> Iterator[SourceRegion]:
    """Yield `MIN_REPEAT_COUNT` shifts of the picture that cover the hole and match, or none."""
    hidden, hole = (
        _crop_and_downsample(mask.astype(np.float32), context.factor)
        for mask in (~context.visible_mask, context.hole)
    )
    correlations = context.correlate(
        _compute_detail(context.greyscale, context.visible_mask, context.factor), 1 - hidden
    )
    if correlations.max() < MIN_REPEAT_CORRELATION:
        return
    uncovered_areas = cv2.matchTemplate(hidden, hole[context.coarse_hole_box.slices], cv2.TM_CCORR)
    correlations[uncovered_areas > MAX_UNCOVERED_FRACTION * hole.sum()] = 0
    threshold = max(MIN_REPEAT_CORRELATION, float(MIN_PEAK_RATIO * correlations.max()))
    suppression_radius = max(2, min(context.coarse_hole_box.shape) // 2)
    positions: list[Ints] = []
    for _ in range(MIN_REPEAT_COUNT):
        _, correlation, _, peak_position = cv2.minMaxLoc(correlations)
        if correlation < threshold:
            return
        positions.append(np.array(peak_position))
        cv2.circle(correlations, peak_position, suppression_radius, 0, -1)
    height, width = context.visible_mask.shape
    for position in positions:
        warp = context.estimate_warp(context.greyscale, context.visible_mask, position)
        x, y = warp[:, 2].round().astype(int).tolist()
        shifted = PyramidLevel(context.colours, context.visible_mask).crop(
            Rect(y, x, y + height, x + width)
        )
        yield SourceRegion(PyramidLevel(shifted.pixels, shifted.visibility > 0), None, warp, True)


class _HoleContext:
    """A template of the visible pixels around a hole, whose weights decay with distance from it."""

    def __init__(self, colours: Floats, visible_mask: Mask, hole: Mask) -> None:
        self.colours, self.visible_mask, self.hole = colours, visible_mask, hole
        self.greyscale = colours[..., :3] @ np.full(3, 1 / 3, np.float32)
        hole_box = compute_bounding_box(hole)
        hole_length = max(hole_box.shape)
        # The downsampling factor of the coarse search.
        self.factor = factor = 4 if hole_length < 256 else 8 if hole_length < 768 else 16
        decay_length = max(MIN_DECAY_LENGTH, min(hole_box.shape) // 4)
        self.template_box = hole_box.expand(3 * decay_length, factor).clip_to_shape(hole.shape)
        slices = self.template_box.slices
        self.weights = (
            np.exp(-compute_distance_transform(hole[slices]) / decay_length) * visible_mask[slices]
        )
        self._coarse_detail = _compute_detail(self.greyscale[slices], visible_mask[slices], factor)
        self._coarse_weights = _crop_and_downsample(self.weights, factor)
        self.coarse_hole_box = Rect(*(edge // factor for edge in hole_box.edges))

    def correlate(self, detail: Floats, visibility: Floats | None = None) -> Floats:
        """Return the normalised correlation with `detail` at each position of the hole's corner.

        `detail` and its optional `visibility` are downsampled by `self.factor`. The result is a
        single 0 if the hole does not fit in `detail`, or if the hole or template is too small.
        """
        template, weights = self._coarse_detail, self._coarse_weights
        coarse_template_box = Rect(*(edge // self.factor for edge in self.template_box.edges))
        hole_box = self.coarse_hole_box.to_relative(coarse_template_box)
        can_fit = 0 < hole_box.shape[0] <= len(detail) and 0 < hole_box.shape[1] <= detail.shape[1]
        if not can_fit or min(self.template_box.shape) < 4 * self.factor:
            return np.zeros((1, 1), np.float32)
        end_padding = np.subtract(template.shape, (hole_box.bottom, hole_box.right))
        padding = (hole_box.top, end_padding[0]), (hole_box.left, end_padding[1])
        padded = np.pad(detail, padding)
        products = cv2.matchTemplate(padded, template * weights, cv2.TM_CCORR)
        energies = cv2.matchTemplate(padded**2, weights, cv2.TM_CCORR)
        floor = 0.01 * weights.sum() + 1e-9  # so that flat surroundings correlate with nothing
        template_energy = (template**2 * weights).sum()
        if visibility is not None:  # discount up to half of the template where it is not compared
            compared_energies = cv2.matchTemplate(
                np.pad(visibility, padding), template**2 * weights, cv2.TM_CCORR
            )
            template_energy = np.maximum(compared_energies, template_energy / 2)
        return np.asarray(
            products / np.sqrt((energies + floor) * (template_energy + floor)), np.float32
        )

    def estimate_warp(self, source: Floats, source_mask: Mask | None, position: Ints) -> Floats:
        """Return the affine map (2, 3) from the surroundings to the greyscale picture `source`.

        It is the best integer translation near `position`, the (x, y) of a peak of `correlate`.
        A source without a `source_mask` of visible pixels may be another shot of the scene, so it
        gets a full affine warp if that matches better.
        """
        factor, box = self.factor, self.template_box
        hole_corner = self.coarse_hole_box.left, self.coarse_hole_box.top
        x, y = ((position - hole_corner) * factor).tolist()
        search_box = Rect(box.top + y, box.left + x, box.bottom + y, box.right + x).expand(factor)
        shift = np.array([[1, 0, search_box.left], [0, 1, search_box.top]], np.float32)
        size, flags = search_box.shape[::-1], cv2.WARP_INVERSE_MAP
        window = np.asarray(
            cv2.warpAffine(source, shift, size, None, flags, cv2.BORDER_REPLICATE), np.float32
        )
        window_mask = None
        if source_mask is not None:
            window_mask = cv2.warpAffine(source_mask.astype(np.uint8), shift, size, None, flags) > 0
        detail = _compute_detail(self.greyscale[box.slices], self.visible_mask[box.slices], 1)
        template = detail * self.weights
        scores = cv2.matchTemplate(_compute_detail(window, window_mask, 1), template, cv2.TM_CCORR)
        warp = np.column_stack([np.eye(2), cv2.minMaxLoc(scores)[3]]).astype(np.float32)
        if source_mask is None:
            warp = self._refine_warp(warp, window, template)
        warp[:, 2] += shift[:, 2] - warp[:, :2] @ (box.left, box.top)
        return warp

    def _refine_warp(self, translation: Floats, window: Floats, template: Floats) -> Floats:
        """Return the ECC affine refinement of `translation` if it scores better, else the input."""
        greyscale = self.greyscale[self.template_box.slices]

        def score_warp(warp: Floats) -> float:
            flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
            warped = cv2.warpAffine(
                window, warp, greyscale.shape[::-1], None, flags, cv2.BORDER_REPLICATE
            )
            return float((_compute_detail(np.asarray(warped), None, 1) * template).sum())

        with suppress(cv2.error):  # raised if ECC does not converge
            # ECC accepts a mask only for its second image, so the inverse warp is estimated.
            mask = cv2.erode(
                self.visible_mask[self.template_box.slices].astype(np.uint8),
                np.ones((7, 7), np.uint8),
            )
            criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4
            inverse = cv2.invertAffineTransform(translation)
            _, inverse = cv2.findTransformECC(
                window, greyscale, inverse, cv2.MOTION_AFFINE, criteria, mask, 5
            )
            affine = np.asarray(cv2.invertAffineTransform(inverse), np.float32)
            if score_warp(affine) > MIN_AFFINE_GAIN * score_warp(translation):
                return affine
        return translation


def _crop_and_downsample(values: Floats, factor: int) -> Floats:
    """Return the means of whole `factor` × `factor` blocks; the first value if there are none."""
    height, width = (side // factor * factor for side in values.shape)
    return (
        downsample_by_factor(values[:height, :width], factor)
        if height and width
        else values[:1, :1]
    )


def _compute_detail(greyscale: Floats, visible_mask: Mask | None, factor: int) -> Floats:
    """Return `greyscale`, downsampled by `factor`, band-pass filtered and contrast-normalised.

    This keeps lighting, or a single strong edge, from dominating a correlation.
    """
    weights = np.ones_like(greyscale) if visible_mask is None else visible_mask.astype(np.float32)
    premultiplied = _crop_and_downsample(greyscale * weights, factor)
    weights = _crop_and_downsample(weights, factor)

    def blur_visible(values: Floats, sigma: float) -> Floats:
        sums, weight_sums = (cv2.GaussianBlur(plane, (0, 0), sigma) for plane in (values, weights))
        return np.asarray(sums / np.maximum(weight_sums, 1e-3), np.float32)

    band_pass = (blur_visible(premultiplied, 0.8) - blur_visible(premultiplied, 2)) * weights
    return np.asarray(band_pass / np.sqrt(blur_visible(band_pass**2, 3) + CONTRAST_FLOOR**2))
