"""How well the detail of two aligned planes correlates, block by block.

Everything is measured on the gradients between neighbouring samples, less each block's mean
gradient, in the reference's grey levels. So lighting, tone curves and inversion have no effect.
The copy classifier is trained on these statistics, so a change of a constant needs new weights.
"""

from functools import cached_property

import cv2
import numpy as np

from cliste_cli.compilation import jit_fastmath, jit_helper
from cliste_cli.picture import Mask
from cliste_cli.retrieval.keypoints.blobs import Plane
from cliste_cli.retrieval.paging import Float64Array

BLOCK_SIZE = 4  # gradients along a side
QUANTISATION_ENERGY = 0.5  # the energy of a flat block
MIN_VISIBLE_ENERGY = 6.0  # of detail, or of a residual that counts as a change
MIN_BLOCK_CORRELATION = 0.75
MIN_BLOCK_EVIDENCE = 0.3  # of an inlier
MIN_INLIER_NEIGHBOURS = 3  # such blocks in its 3×3 neighbourhood
OUTLIER_FACTOR = 8.0  # the ratio of a changed block's residual to the typical one


def compute_quantile(values: Float64Array, fraction: float) -> float:
    """Return the element that `fraction` of the 1-D `values` lie below, or 0 if there is none."""
    index = int(fraction * len(values))
    return float(np.partition(values, index)[index]) if len(values) else 0.0


class BlockStatistics:
    """Compares `query_plane` and `reference_plane` (rows, columns), in which −1 is unknown.

    Every array has one value for each block. An energy is a mean squared gradient. `texture` is 0
    for a flat block or a straight edge, and near 1 for detail in all directions. `polarity` is −1
    if the query is a negative.
    """

    def __init__(self, query_plane: Plane, reference_plane: Plane) -> None:
        self.planes = query_plane, reference_plane
        shape = ((side + BLOCK_SIZE // 2 - 1) // BLOCK_SIZE for side in query_plane.shape)
        moments = np.zeros((8, *shape))
        _compute_moments(moments, query_plane, reference_plane)
        self.valid_mask: Mask = moments[0] > 0
        self.query_energy, self.reference_energy, covariance, correlation = moments[1:5]
        self.texture, self.mean_levels = moments[5], moments[6:]
        correlation.clip(-1, 1, out=correlation)  # rounding can exceed this in a nearly flat block
        self.polarity = 1 if (correlation * correlation**2 * self.texture).sum() >= 0 else -1
        self.covariance, self.correlation = self.polarity * covariance, self.polarity * correlation
        self.correlated_mask: Mask = self.correlation > MIN_BLOCK_CORRELATION

    @cached_property
    def evidence(self) -> Float64Array:
        """−log of the unexplained variance of each correlated block, weighted by its texture."""
        return np.asarray(-np.log(1.02 - self.correlation**2) * self.texture * self.correlated_mask)

    @cached_property
    def inlier_mask(self) -> Mask:
        """The blocks that have evidence and such neighbours, since a lone one may be chance; or, if
        there are none, the correlated blocks."""
        marks = (self.evidence > MIN_BLOCK_EVIDENCE).astype(np.uint8)
        counts = cv2.boxFilter(marks, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
        inlier_mask: Mask = counts * marks >= MIN_INLIER_NEIGHBOURS
        return inlier_mask if inlier_mask.any() else self.correlated_mask

    @cached_property
    def gain(self) -> float:
        """The query's contrast over the reference's: the median of the inliers."""
        mask = self.inlier_mask
        return compute_quantile(self.covariance[mask] / self.reference_energy[mask], 0.5) or 1.0

    @cached_property
    def block_gains(self) -> Float64Array:
        gains = self.covariance / (self.reference_energy + 1e-9)
        return np.asarray(gains.clip(self.gain / 2, self.gain * 2))

    @cached_property
    def residual(self) -> Float64Array:
        """The energy of the query that the reference does not explain."""
        gains = self.block_gains
        explained = gains * (2 * self.covariance - gains * self.reference_energy)
        return np.asarray(np.maximum(self.query_energy - explained, 0) / self.gain**2)

    @cached_property
    def energy(self) -> Float64Array:
        """The larger of the two planes' energies."""
        energy = np.maximum(self.query_energy, self.block_gains**2 * self.reference_energy)
        return np.asarray(energy / self.gain**2)

    @cached_property
    def noise_energy(self) -> float:
        """The typical residual where the reference is flat."""
        energy, residual, valid_mask = self.reference_energy, self.residual, self.valid_mask
        flat_mask = valid_mask & (energy <= compute_quantile(energy[valid_mask], 0.3))
        inlier_residual = compute_quantile(residual[self.inlier_mask], 0.5)
        return min(compute_quantile(residual[flat_mask], 0.4), inlier_residual)

    @cached_property
    def tolerance(self) -> Float64Array:
        """The residual that this pair's noise and resampling explain."""
        energy = self.reference_energy
        mask = self.inlier_mask & (energy >= compute_quantile(energy[self.inlier_mask], 0.5))
        typical_fraction = compute_quantile(self.residual[mask] / self.energy[mask], 0.5)
        resampling = min(0.01 + OUTLIER_FACTOR * typical_fraction, 0.5) * self.energy
        return MIN_VISIBLE_ENERGY + OUTLIER_FACTOR * self.noise_energy + resampling

    @cached_property
    def changed_mask(self) -> Mask:
        return self.valid_mask & (self.residual > self.tolerance)

    @cached_property
    def changed_fractions(self) -> Float64Array:
        """The fraction of each changed block's detail that differs, and 0 elsewhere."""
        fractions = np.minimum(1, self.residual / (self.energy + 1e-9)) ** 0.5
        return np.asarray(fractions * self.changed_mask)

    @cached_property
    def total_and_lost_detail(self) -> Float64Array:
        """(2, rows, columns): the reference's detail, and the part of it that the query lacks."""
        gains = self.covariance / (self.reference_energy + 1e-9)
        gains = self.polarity * np.where(self.correlated_mask, gains, self.gain)
        detail = np.zeros((2, *gains.shape))
        _count_detail(detail, *self.planes, gains, 2 * self.noise_energy + 4 * QUANTISATION_ENERGY)
        return detail

    @cached_property
    def overall_lost_fraction(self) -> float:
        """The fraction of the reference's detail in all blocks that the query lacks."""
        total, lost = self.total_and_lost_detail
        return float(lost.sum() / (total.sum() + 1))


@jit_helper
def _get_gradients(
    query: Plane, reference: Plane, row: int, column: int
) -> tuple[bool, float, float, float, float]:
    """Return whether all samples are known, and the x and y gradients of both planes."""
    y, x, one = np.uint32(row), np.uint32(column), np.uint32(1)  # unsigned indices do not wrap
    a, b, c = query[y, x], query[y, x + one], query[y + one, x]
    d, e, f = reference[y, x], reference[y, x + one], reference[y + one, x]
    is_valid = (a >= 0) & (b >= 0) & (c >= 0) & (d >= 0) & (e >= 0) & (f >= 0)
    return is_valid, b - a, c - a, e - d, f - d


@jit_fastmath
def _compute_moments(moments: Float64Array, query: Plane, reference: Plane) -> None:
    """Fill `moments` with: valid, both energies, covariance, correlation, texture, both means.

    A sum is named by its factors: p and q are the query's gradient, and x and y the reference's.
    The correlation is whitened, so that lines of different text do not correlate.
    """
    for row in range(moments.shape[1]):
        for column in range(moments.shape[2]):
            n = query_sum = reference_sum = sp = sq = sx = sy = 0.0
            pp = pq = qq = xx = xy = yy = px = py = qx = qy = 0.0
            top, left = row * BLOCK_SIZE, column * BLOCK_SIZE
            for j in range(top, min(query.shape[0] - 1, top + BLOCK_SIZE)):
                for i in range(left, min(query.shape[1] - 1, left + BLOCK_SIZE)):
                    is_valid, p, q, x, y = _get_gradients(query, reference, j, i)
                    if is_valid:
                        query_sum += query[j, i]
                        reference_sum += reference[j, i]
                        n, sp, sq, sx, sy = n + 1, sp + p, sq + q, sx + x, sy + y
                        pp, pq, qq = pp + p * p, pq + p * q, qq + q * q
                        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
                        px, py, qx, qy = px + p * x, py + p * y, qx + q * x, qy + q * y
            if n < BLOCK_SIZE * BLOCK_SIZE / 2:
                continue
            sp, sq, sx, sy = sp / n, sq / n, sx / n, sy / n
            pp, pq, qq = pp / n - sp * sp, pq / n - sp * sq, qq / n - sq * sq
            xx, xy, yy = xx / n - sx * sx, xy / n - sx * sy, yy / n - sy * sy
            px, qy, mixed = px / n - sp * sx, qy / n - sq * sy, (py + qx) / n - sp * sy - sq * sx
            ridge = QUANTISATION_ENERGY + 0.06 * (xx + yy)
            u, v = yy + ridge, xx + ridge  # with −xy, the inverse of the reference's covariance
            norms = (u * pp - 2 * xy * pq + v * qq) * (u * xx - 2 * xy * xy + v * yy)
            min_eigenvalue = max(0.0, (xx + yy) / 2 - (((xx - yy) / 2) ** 2 + xy * xy) ** 0.5)
            block = moments[:, row, column]
            block[0], block[1], block[2], block[3] = 1, pp + qq, xx + yy, px + qy
            block[4] = (u * px - xy * mixed + v * qy) / (max(norms, 0.0) + 1e-6) ** 0.5
            block[5] = min_eigenvalue / (min_eigenvalue + ridge) * n / (BLOCK_SIZE * BLOCK_SIZE)
            block[6], block[7] = query_sum / n, reference_sum / n


@jit_fastmath
def _count_detail(
    detail: Float64Array, query: Plane, reference: Plane, gains: Float64Array, noise: float
) -> None:
    """Count single gradients, since a thin line would mark every block that it crosses as lost."""
    for j in range(min(query.shape[0] - 1, BLOCK_SIZE * gains.shape[0])):
        for i in range(min(query.shape[1] - 1, BLOCK_SIZE * gains.shape[1])):
            is_valid, p, q, x, y = _get_gradients(query, reference, j, i)
            if is_valid:
                row, column = j // BLOCK_SIZE, i // BLOCK_SIZE
                energy, gain = x * x + y * y, gains[row, column]
                error = (p / gain - x) ** 2 + (q / gain - y) ** 2
                weight = max(0.0, energy - noise) / (energy + 4 * noise)
                detail[0, row, column] += weight
                detail[1, row, column] += weight * (error > 0.4 * energy + noise)
