"""Pixel-accurate registration of an unscaled crop against a stored thumbnail.

Such a crop's block means equal the thumbnail almost exactly, even where its contrast is low.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit, jit_helper
from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.cue import fill_hidden_pixels
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE, UInt8Array, to_ycbcr
from cliste_cli.retrieval.window_hashes.evidence import CODING_COST, PRIOR_EVIDENCE, compute_saving

type Int16Array = NDArray[np.int16]
type Histogram = NDArray[np.float64]
HILL_CLIMB_MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)  # dx, dy
MAX_HILL_CLIMB_STEPS = 39  # including the moves that are rejected
OCCLUSION_THRESHOLD = 24  # grey levels of error above which a sample counts as occluded
OCCLUSION_COST = 0.2  # nats per occluded sample


@dataclass(frozen=True)
class CueCrop:
    """A region of a cue, possibly transformed, with its block means at every pixel offset."""

    ycbcr: UInt8Array  # (height, width, 3)
    unknown_mask: UInt8Array | None  # (height, width) nonzero where the pixel is unknown
    cue_to_crop: Homography

    @classmethod
    def from_picture(cls, picture: Picture, window: tuple[slice, slice]) -> CueCrop:
        """Crop `picture` to `window` (rows, columns). A hole's border pixels are interpolated."""
        ycbcr, mask = np.array(to_ycbcr(picture.pixels[window])), None
        if picture.hidden is not None:
            ycbcr, unfilled = fill_hidden_pixels(ycbcr, picture.hidden[window])
            mask = unfilled * np.uint8(255) if unfilled.any() else None
        return cls(ycbcr, mask, geometry.make_translation(-window[1].start, -window[0].start))

    def apply_orientation(self, orientation: int) -> CueCrop:
        """Return the crop in `orientation`, as `geometry.apply_orientation` numbers them."""
        ycbcr, homography = geometry.apply_orientation(self.ycbcr, orientation)
        if (mask := self.unknown_mask) is not None:
            mask, _ = geometry.apply_orientation(mask, orientation)
        return CueCrop(ycbcr, mask, homography @ self.cue_to_crop)

    def resize(self, factor: float) -> CueCrop:
        """Return the crop scaled by `factor`, rounded to whole pixels."""
        height, width = self.ycbcr.shape[:2]
        size = round(width * factor), round(height * factor)
        if (mask := self.unknown_mask) is not None:
            mask = np.asarray(cv2.resize(mask, size), np.uint8)
        cue_to_crop = geometry.make_scaling(size[0] / width, size[1] / height) @ self.cue_to_crop
        return CueCrop(np.asarray(cv2.resize(self.ycbcr, size), np.uint8), mask, cue_to_crop)

    def warp(self, homography: Homography, size: tuple[int, int]) -> CueCrop:
        """Return the crop warped by `homography` to `size` (width, height), unknown outside."""
        matrix, flags = geometry.to_pixel_centres(homography), cv2.INTER_CUBIC
        ycbcr = cv2.warpPerspective(self.ycbcr, matrix, size, None, flags, cv2.BORDER_REPLICATE)
        if (mask := self.unknown_mask) is None:
            mask = np.zeros(self.ycbcr.shape[:2], np.uint8)
        warped_mask = cv2.warpPerspective(mask, matrix, size, None, cv2.INTER_NEAREST, 0, [255])
        cue_to_crop = homography @ self.cue_to_crop
        return CueCrop(np.asarray(ycbcr, np.uint8), np.asarray(warped_mask, np.uint8), cue_to_crop)

    @cached_property
    def luma_means(self) -> Int16Array:
        """The mean luma of the 4×4 block that starts at each pixel, or −1 if any is unknown."""
        return self._compute_means(np.ascontiguousarray(self.ycbcr[..., 0]), THUMBNAIL_SCALE)

    @cached_property
    def chroma_means(self) -> Int16Array:
        """The mean Cb and Cr of the 16×16 block that starts at each pixel, or −1."""
        return np.ascontiguousarray(self._compute_means(self.ycbcr, TILE_SIZE)[..., 1:])

    @cached_property
    def fine_detail(self) -> float:
        """The coding cost of the mixed differences of `luma_means`, in nats."""
        no_luma = np.zeros((0, 0), np.uint8)
        return CropFit(*_measure_fit(self.luma_means, no_luma, 0, 0, 1.0, 0.0)).max_fine_evidence

    def _compute_means(self, planes: UInt8Array, side: int) -> Int16Array:
        def sum_blocks(array: UInt8Array) -> NDArray[np.uint16]:
            sums = cv2.boxFilter(array, cv2.CV_16U, (side, side), anchor=(0, 0), normalize=False)
            return np.asarray(sums[: 1 - side, : 1 - side], np.uint16)

        means = ((sum_blocks(planes) + side * side // 2) // (side * side)).astype(np.int16)
        if self.unknown_mask is not None:
            means[sum_blocks(self.unknown_mask) > 0] = -1
        return means


class CropFit(NamedTuple):
    """How well a thumbnail predicts a crop, in nats. Each maximum is what an exact copy saves."""

    evidence: float  # saved on horizontal and vertical differences, less penalties
    max_evidence: float
    max_unoccluded_evidence: float
    fine_evidence: float  # saved on mixed differences ∂²/∂x∂y: 0 on ramps and axis-aligned edges
    max_unoccluded_fine_evidence: float
    max_fine_evidence: float
    occluded_fraction: float  # of samples that are far from the stored level, or out of bounds

    @property
    def score(self) -> float:
        """The ratio of the evidence to its maximum, both plus PRIOR_EVIDENCE. May be negative."""
        return (self.evidence + PRIOR_EVIDENCE) / (self.max_evidence + PRIOR_EVIDENCE)

    @property
    def explained_fraction(self) -> float:
        """The fraction of the unoccluded detail that the thumbnail explains. May be negative."""
        return self.evidence / (self.max_unoccluded_evidence + 1)

    @property
    def fine_explained_fraction(self) -> float:
        """The fraction of the unoccluded fine detail that is explained. May be negative."""
        return self.fine_evidence / (self.max_unoccluded_fine_evidence + 1)


def fit_crop(
    crop: CueCrop, luma: UInt8Array, chroma: UInt8Array, x: int, y: int
) -> tuple[int, int, CropFit]:
    """Return the best position near (`x`, `y`) for the top left corner of `crop`, and its fit.

    `luma` and `chroma` are the thumbnail. Changes of brightness and colour reduce the evidence.
    """
    x, y = _find_local_maximum(crop.luma_means, luma, x, y)
    gain, offset = _estimate_brightness(crop.luma_means, luma, x, y)
    evidence, *other_fields = _measure_fit(crop.luma_means, luma, x, y, gain, offset)
    brightness_cost = 2 * float(CODING_COST[int(abs(offset) + 128 * abs(gain - 1))])
    chroma_cost = _compute_chroma_cost(crop.chroma_means, chroma, x, y)
    return x, y, CropFit(evidence - brightness_cost - chroma_cost, *other_fields)


def _find_local_maximum(means: Int16Array, luma: UInt8Array, x: int, y: int) -> tuple[int, int]:
    """Return the local maximum of the score that one-pixel steps from (`x`, `y`) reach."""
    brightness = _estimate_brightness(means, luma, x, y)
    best, move, failure_count = CropFit(*_measure_fit(means, luma, x, y, *brightness)).score, 0, 0
    for _ in range(MAX_HILL_CLIMB_STEPS):
        dx, dy = HILL_CLIMB_MOVES[move % 4]
        if (score := CropFit(*_measure_fit(means, luma, x + dx, y + dy, *brightness)).score) > best:
            x, y, best, failure_count = x + dx, y + dy, score, 0
        elif failure_count == 3:
            break
        else:
            move, failure_count = move + 1, failure_count + 1
    return x, y


def _estimate_brightness(means: Int16Array, luma: UInt8Array, x: int, y: int) -> tuple[float, ...]:
    """Return the (gain, offset) from `luma` to `means`. Either gain is 1 or offset is 0."""
    offset, gain = _compute_medians(np.zeros(511), np.zeros(128), means, luma, x, y)
    offset = min(max(offset, -48.0), 48.0)
    if abs(offset) < 2 or not 0.6 < gain < 1.6:
        return 1.0, offset
    models = (1.0, offset), (gain, 0.0)
    return max(models, key=lambda model: _measure_fit(means, luma, x, y, *model)[0])


@jit_helper
def _read_luma(luma: UInt8Array, x: int, y: int) -> int:
    """Return the thumbnail's level at the picture's pixel (`x`, `y`), or −1 out of bounds."""
    row, column = np.uint64(y // THUMBNAIL_SCALE), np.uint64(x // THUMBNAIL_SCALE)
    return int(luma[row, column]) if row < len(luma) and column < luma.shape[1] else -1


@jit_helper
def _predict_level(cue_level: int, stored_level: int, gain: float, offset: float) -> int:
    """Return `stored_level` at the cue's brightness; −1 if it is −1 or far from `cue_level`."""
    level = min(max(int(gain * stored_level + offset + 0.5), 0), 255)
    return level if stored_level >= 0 and abs(cue_level - level) <= OCCLUSION_THRESHOLD else -1


@jit
def _measure_fit(
    means: Int16Array, luma: UInt8Array, x: int, y: int, gain: float, offset: float
) -> tuple[float, ...]:
    """Return the `CropFit` fields. Each 2×2 block is a b / c d in `means`, p q / r s in `luma`."""
    step, known_count, occluded_count = THUMBNAIL_SCALE, 0, 0
    evidence = maximum = unoccluded = fine_evidence = fine_unoccluded = fine_maximum = 0.0
    for v in range(-y % step, means.shape[0], step):
        for u in range(-x % step, means.shape[1], step):
            a = means[v, u]
            if a < 0:
                continue
            p = _predict_level(a, _read_luma(luma, x + u, y + v), gain, offset)
            known_count, occluded_count = known_count + 1, occluded_count + (p < 0)
            if v + step >= means.shape[0] or u + step >= means.shape[1]:
                continue
            b, c, d = means[v, u + step], means[v + step, u], means[v + step, u + step]
            if b | c | d < 0:
                continue
            cost = CODING_COST[abs(b - a)] + CODING_COST[abs(c - a)]
            fine_cost = CODING_COST[abs(d - c - b + a)]
            maximum, fine_maximum = maximum + cost, fine_maximum + fine_cost
            q = _predict_level(b, _read_luma(luma, x + u + step, y + v), gain, offset)
            r = _predict_level(c, _read_luma(luma, x + u, y + v + step), gain, offset)
            s = _predict_level(d, _read_luma(luma, x + u + step, y + v + step), gain, offset)
            if p | q | r | s >= 0:
                unoccluded, fine_unoccluded = unoccluded + cost, fine_unoccluded + fine_cost
                evidence = evidence + compute_saving(b - a, q - p) + compute_saving(c - a, r - p)
                fine_evidence += compute_saving(d - c - b + a, s - r - q + p)
    evidence -= OCCLUSION_COST * occluded_count
    fraction = occluded_count / known_count if known_count else 1.0
    return evidence, maximum, unoccluded, fine_evidence, fine_unoccluded, fine_maximum, fraction


@jit
def _compute_medians(
    differences: Histogram, ratios: Histogram, means: Int16Array, luma: UInt8Array, x: int, y: int
) -> tuple[float, float]:
    """Return the medians of `means` − `luma` and `means` / `luma`, using two zeroed histograms."""
    for v in range(-y % THUMBNAIL_SCALE, means.shape[0], THUMBNAIL_SCALE):
        for u in range(-x % THUMBNAIL_SCALE, means.shape[1], THUMBNAIL_SCALE):
            a, b = means[v, u], _read_luma(luma, x + u, y + v)
            if a | b >= 0:
                differences[a - b + 255] += 1
                weight = b * (a < 250)  # dark levels have noisy ratios, and clipped ones false
                ratios[min(127, int(64 * (a + 0.5) / (b + 0.5) + 0.5))] += weight
    return _find_median_bin(differences) - 255.0, _find_median_bin(ratios) / 64


@jit_helper
def _find_median_bin(counts: Histogram) -> int:
    remaining, index = -counts[0], 0
    for i in range(len(counts)):
        remaining += counts[i] / 2
    while remaining > 0:
        index += 1
        remaining -= counts[index]
    return index


@jit
def _compute_chroma_cost(means: Int16Array, chroma: UInt8Array, x: int, y: int) -> float:
    """Return the coding cost of the chroma errors, divided by the square root of the tile count."""
    cost, count = 0.0, 0
    for v in range(-y % TILE_SIZE, means.shape[0], TILE_SIZE):
        for u in range(-x % TILE_SIZE, means.shape[1], TILE_SIZE):
            row, column = (y + v) // TILE_SIZE, (x + u) // TILE_SIZE
            if 0 <= row < len(chroma) and 0 <= column < chroma.shape[1] and means[v, u, 0] >= 0:
                count += 1
                for i in range(2):
                    cost += CODING_COST[abs(means[v, u, i] - np.int64(chroma[row, column, i]))]
    return cost / count**0.5 if count else 0.0
