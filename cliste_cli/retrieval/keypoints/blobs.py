"""Single-scale blob detection (determinant of the Hessian), with an oriented patch per blob.

A stored picture contributes nearly all of its blobs, at one scale per octave of its thumbnail.
A cue contributes its strongest at several scales per octave, so that one of them always matches.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit_fastmath, jit_helper
from cliste_cli.picture import Mask

type Plane = NDArray[np.float32]  # (height, width) grey levels; an element is a *sample*
type Float32Array = NDArray[np.float32]

# Gaussian blurs, in samples, for the patches, the detector and the orientation.
PATCH_SIGMA = 0.8
BLOB_SIGMA = 1.2
GRADIENT_SIGMA = 2.8
MIN_HESSIAN_RESPONSE = 0.004  # rounding noise alone seldom reaches it
BORDER_WIDTH = 3  # samples
MIN_PLANE_SIDE = 12  # samples; in a smaller plane a patch would be mostly border
PATCH_OFFSETS = np.array(
    [(x, y) for y in range(-6, 7) for x in range(-6, 7) if x * x + y * y <= 6.5**2], np.float32
)
MIRRORED_PATCH_ORDER = np.lexsort((PATCH_OFFSETS[:, 0], -PATCH_OFFSETS[:, 1]))  # flips y


@dataclass(frozen=True)
class Keypoints:
    frames: Float32Array  # (n, 3) x and y in samples, and the angle in radians
    patches: Float32Array  # (n, len(PATCH_OFFSETS)) of mean 0 and variance 1; negated if dark


def find_keypoints(plane: Plane, max_count: int, mask: Mask | None = None) -> Keypoints:
    """Return up to `max_count` blobs of `plane` where `mask` is true, spread evenly over it."""
    patch_plane, blob_plane, gradient_plane = (
        np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE), "f4")
        for sigma in (PATCH_SIGMA, BLOB_SIGMA, GRADIENT_SIGMA)
    )
    peaks = np.empty((plane.size // 4 + 1, 3), np.float32)
    peaks = peaks[: _find_peaks(peaks, np.zeros_like(blob_plane), blob_plane)]
    if mask is not None:
        peaks = peaks[mask[peaks[:, 1].astype(int), peaks[:, 0].astype(int)]]
    if len(peaks) > max_count:  # take the strongest of each grid cell, round-robin
        cell_size = 2 * (plane.size / max_count) ** 0.5
        cells = peaks[:, 1] // cell_size * plane.shape[1] + peaks[:, 0] // cell_size
        order = np.lexsort((-abs(peaks[:, 2]), cells))
        ranks_in_cell = np.arange(len(order)) - cells[order].searchsorted(cells[order])
        peaks = peaks[order[np.lexsort((-abs(peaks[order, 2]), ranks_in_cell))[:max_count]]]
    frames, patches = peaks.copy(), np.empty((len(peaks), len(PATCH_OFFSETS)), np.float32)
    _extract_patches(frames, patches, patch_plane, gradient_plane, PATCH_OFFSETS)
    return Keypoints(frames, patches)


@jit_fastmath
def _find_peaks(peaks: Float32Array, response: Plane, plane: Plane) -> int:
    """Fill `peaks` with x, y and response (negated for a dark blob), and return their count."""
    height, width = plane.shape
    for y in range(1, height - 1):  # fill `response` with the determinant of the Hessian
        above, row, below, out = plane[y - 1], plane[y], plane[y + 1], response[y]
        for x in range(width - 2):
            twice = row[x + 1] + row[x + 1]
            dxy = (below[x + 2] - below[x] - above[x + 2] + above[x]) * np.float32(0.25)
            dxx_dyy = (row[x] + row[x + 2] - twice) * (above[x + 1] + below[x + 1] - twice)
            out[x + 1] = dxx_dyy - dxy * dxy
    count = 0
    for y in range(BORDER_WIDTH, height - BORDER_WIDTH):
        above, row, below = response[y - 1], response[y], response[y + 1]
        for x in range(BORDER_WIDTH, width - BORDER_WIDTH):
            peak = row[x]
            earlier = max(max(above[x - 1], above[x]), max(above[x + 1], row[x - 1]))
            later = max(max(below[x - 1], below[x]), max(below[x + 1], row[x + 1]))
            if (peak > MIN_HESSIAN_RESPONSE) & (peak > earlier) & (peak >= later):
                left, right, up, down = row[x - 1], row[x + 1], above[x], below[x]
                peaks[count, 0] = x + 0.5 + 0.5 * (right - left) / (2 * peak - left - right)
                peaks[count, 1] = y + 0.5 + 0.5 * (down - up) / (2 * peak - up - down)
                is_bright = 2 * plane[y, x] > plane[y, x - 1] + plane[y, x + 1]
                peaks[count, 2] = peak if is_bright else -peak
                count += 1
    return count


@jit_helper
def _read_bilinear(plane: Plane, x: np.float32, y: np.float32) -> np.float32:
    half, zero = np.float32(0.5), np.float32(0)
    x = min(max(x - half, zero), np.float32(plane.shape[1] - 1.01))
    y = min(max(y - half, zero), np.float32(plane.shape[0] - 1.01))
    column, row, one = np.uint32(x), np.uint32(y), np.uint32(1)
    dx, dy = x - np.float32(column), y - np.float32(row)
    upper = plane[row, column] + dx * (plane[row, column + one] - plane[row, column])
    row += one
    lower = plane[row, column] + dx * (plane[row, column + one] - plane[row, column])
    level: np.float32 = upper + dy * (lower - upper)
    return level


@jit_fastmath
def _extract_patches(
    frames: Float32Array, patches: Float32Array, plane: Plane, blurred: Plane, offsets: Float32Array
) -> None:
    """Fill `patches` from `plane`, and replace each response in `frames` by the patch's angle.

    The angle is that of the gradient of `blurred`, reversed for a dark blob so negatives match.
    """
    one = np.float32(1)
    for i in range(len(frames)):
        x, y, sign = frames[i, 0], frames[i, 1], one if frames[i, 2] > 0 else -one
        gradient_y = _read_bilinear(blurred, x, y + one) - _read_bilinear(blurred, x, y - one)
        gradient_x = _read_bilinear(blurred, x + one, y) - _read_bilinear(blurred, x - one, y)
        frames[i, 2] = angle = np.arctan2(sign * gradient_y, sign * gradient_x)
        cos, sin, patch = np.cos(angle), np.sin(angle), patches[i]
        total = energy = np.float32(0)
        for j in range(len(offsets)):
            u, v = offsets[j, 0], offsets[j, 1]
            patch[j] = _read_bilinear(plane, x + cos * u - sin * v, y + sin * u + cos * v)
            total += patch[j]
        mean = total / np.float32(len(offsets))
        for j in range(len(offsets)):
            patch[j] -= mean
            energy += patch[j] * patch[j]
        gain = sign / np.float32(np.sqrt(energy / len(offsets)) + 1e-3)
        for j in range(len(offsets)):
            patch[j] *= gain
