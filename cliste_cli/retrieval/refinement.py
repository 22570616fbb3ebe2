"""One Gauss–Newton step toward the homography that aligns two planes.

Each block has its own gain and offset, so any tone curve fits. A block is weighted by how well it
fits, so captions and surroundings do not bias the result.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit_fastmath
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.keypoints.blobs import Plane

type Matrix = NDArray[np.float64]
FIT_BLOCK_SIZE = 5  # samples along a side
DAMPING = np.diag([20.0, 20, 5, 20, 20, 5, 200, 200])  # of the 8 free entries, row by row
AFFINE_DAMPING = DAMPING * (1, 1, 1, 1, 1, 1, 1e6, 1e6)  # fixes the two perspective terms
MAX_AFFINE_RADIUS = 11  # samples; a window this small does not constrain perspective


def compute_gauss_newton_step(query: Plane, reference: Plane) -> tuple[Homography, float, float]:
    """Return a step that maps unsmoothed `reference` samples to `query`'s, its size in samples, and
    the inlier fraction. Both planes come from `smooth_plane`; only `query` may contain −1."""
    x, y = (reference.shape[1] + 1) / 2, (reference.shape[0] + 1) / 2
    radius = max(x, y)
    hessian = (AFFINE_DAMPING if radius <= MAX_AFFINE_RADIUS else DAMPING).copy()
    gradient, jacobian = np.zeros(8), np.zeros((2, 8))
    inlier_fraction = _accumulate_blocks(hessian, gradient, jacobian, query, reference, radius)
    terms = cv2.solve(hessian, gradient[:, None], flags=cv2.DECOMP_CHOLESKY)[1].ravel().tolist()
    a, b, c, d, e, f, g, h = (-term / radius for term in terms)
    # The terms are about the centre, in units of the radius. The step's origin is the corner.
    g, h = g / radius, h / radius
    depth = 1 - x * g - y * h
    step = [
        [1 + a + x * g, b + x * h, radius * c - x * (1 + a) - y * b + x * depth],
        [d + y * g, 1 + e + y * h, radius * f - x * d - y * (1 + e) + y * depth],
        [g, h, depth],
    ]
    return np.array(step), max(map(abs, terms)), inlier_fraction


def smooth_plane(plane: Plane) -> Plane:
    """Return the (rows − 1, columns − 1) means of each 2×2 samples of `plane`, or −1 where one is
    unknown. Smoothing widens the basin of convergence."""
    means = np.empty((plane.shape[0] - 1, plane.shape[1] - 1), np.float32)
    _average_neighbours(means, plane)
    return means


@jit_fastmath
def _average_neighbours(means: Plane, plane: Plane) -> None:
    for y in range(means.shape[0]):
        for x in range(means.shape[1]):
            a, b, c, d = plane[y, x], plane[y, x + 1], plane[y + 1, x], plane[y + 1, x + 1]
            is_unknown = (a < 0) | (b < 0) | (c < 0) | (d < 0)
            means[y, x] = np.float32(-1) if is_unknown else (a + b + c + d) * np.float32(0.25)


@jit_fastmath
def _accumulate_blocks(
    hessian: Matrix, gradient: Matrix, jacobian: Matrix, query: Plane, image: Plane, radius: float
) -> float:
    """Add each block to the normal equations, and return the textured blocks' mean fit, 0 to 1.

    The model is query ≈ gain × (image + ∇image · shift) + offset, with shift = jacobian @ terms.
    A sum is named by its factors: a is `query`, b is the reference `image`, x and y are ∇image.
    """
    height, width = image.shape
    row_count, column_count = (height - 2) // FIT_BLOCK_SIZE, (width - 2) // FIT_BLOCK_SIZE
    inlier_count = block_count = 0.0
    for row in range(row_count):
        top = 1 + row * (height - 2) // row_count
        bottom = 1 + (row + 1) * (height - 2) // row_count
        for column in range(column_count):
            left = 1 + column * (width - 2) // column_count
            right = 1 + (column + 1) * (width - 2) // column_count
            n = sa = sb = sx = sy = aa = ab = ax = ay = bb = bx = by = xx = xy = yy = 0.0
            for j in range(top, bottom):
                for i in range(left, right):
                    if query[j, i] >= 0:
                        a, b = np.float64(query[j, i]), np.float64(image[j, i])
                        x = 0.5 * (image[j, i + 1] - image[j, i - 1])
                        y = 0.5 * (image[j + 1, i] - image[j - 1, i])
                        n, sa, sb, sx, sy = n + 1, sa + a, sb + b, sx + x, sy + y
                        aa, ab, ax, ay = aa + a * a, ab + a * b, ax + a * x, ay + a * y
                        bb, bx, by = bb + b * b, bx + b * x, by + b * y
                        xx, xy, yy = xx + x * x, xy + x * y, yy + y * y
            if n < 0.6 * FIT_BLOCK_SIZE * FIT_BLOCK_SIZE:  # too many samples are unknown
                continue
            # Eliminate the offset, and then the gain.
            aa, ab, bb = aa - sa * sa / n, ab - sa * sb / n, bb - sb * sb / n
            if bb < 0.1 * n:  # the reference is flat
                continue
            block_count += 1
            ax, ay, bx, by = ax - sa * sx / n, ay - sa * sy / n, bx - sb * sx / n, by - sb * sy / n
            gain = ab / bb
            xx, yy = xx - sx * sx / n - bx * bx / bb, yy - sy * sy / n - by * by / bb
            xy, ax, ay = xy - sx * sy / n - bx * by / bb, ax - gain * bx, ay - gain * by
            if gain * ab <= 0.25 * aa + 1e-6:  # the absolute correlation is at most 0.5
                continue
            ridge = 0.02 * (xx + yy) + 1e-3 * n
            det = (xx + ridge) * (yy + ridge) - xy * xy
            explained = (ax * ax * (yy + ridge) - 2 * ax * ay * xy + ay * ay * (xx + ridge)) / det
            residual = max(0.0, aa - gain * ab - explained)
            fit = max(0.0, 1 - residual / (0.35 * aa))
            inlier_count += fit
            # A block has little weight if it needs a large shift, or fits badly after it.
            variance = (residual + 0.5 * explained) / gain**2 + 0.01 * (xx + yy + bb) + 0.05 * n
            # So does a straight edge, on which a change of gain is indistinguishable from a shift.
            isotropy = 4 * max(0.0, xx * yy - xy * xy) / (xx + yy + 1e-6) ** 2
            weight = fit * fit * (0.05 + isotropy) * n / variance
            u, v = (left + right - width) / 2 / radius, (top + bottom - height) / 2 / radius
            for axis, position in enumerate((u, v)):
                jacobian[axis, 3 * axis], jacobian[axis, 3 * axis + 1] = u, v
                jacobian[axis, 3 * axis + 2] = 1
                jacobian[axis, 6], jacobian[axis, 7] = -position * u, -position * v
            for p in range(8):
                term_x = weight * (jacobian[0, p] * xx + jacobian[1, p] * xy)
                term_y = weight * (jacobian[0, p] * xy + jacobian[1, p] * yy)
                gradient[p] += weight * (jacobian[0, p] * ax + jacobian[1, p] * ay) / gain
                for q in range(8):
                    hessian[p, q] += term_x * jacobian[0, q] + term_y * jacobian[1, q]
    return inlier_count / max(block_count, 1.0)
