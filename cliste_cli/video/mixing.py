"""Per-pixel weighted mixing of pictures, with weight maps of a lower resolution."""

from collections.abc import Iterable

import cv2
import numpy as np

from cliste_cli.compilation import jit_fastmath
from cliste_cli.video.planes import Plane


def accumulate_mixture(
    accumulator: Plane, base: Plane, pictures: Iterable[Plane], weight_maps: Iterable[Plane]
) -> Plane:
    """Add Σ weight · (picture − `base`) to `accumulator` in place, and return it.

    Each of `pictures` (height, width, 3) has one of `weight_maps`, which is resized bilinearly.
    `accumulator` must be C-contiguous.
    """
    width = base.shape[1]
    for picture, weight_map in zip(pictures, weight_maps, strict=True):
        weights = cv2.cvtColor(cv2.resize(weight_map, (width, len(weight_map))), cv2.COLOR_GRAY2RGB)
        _add_weighted_difference(
            *(array.reshape(-1, 3 * width) for array in (accumulator, base, picture, weights))
        )
    return accumulator


@jit_fastmath
def _add_weighted_difference(total: Plane, base: Plane, picture: Plane, weights: Plane) -> None:
    """Add `weights` · (`picture` − `base`) to `total`, interpolating `weights` between its rows."""
    height, row_length = total.shape
    for y in range(height):
        row = max(0.0, (y + 0.5) * len(weights) / height - 0.5)
        above, below, fraction = int(row), min(int(row) + 1, len(weights) - 1), np.float32(row % 1)
        for x in range(row_length):
            weight = weights[above, x] + fraction * (weights[below, x] - weights[above, x])
            total[y, x] += weight * (picture[y, x] - base[y, x])
