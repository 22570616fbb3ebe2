"""Selection of the training crops that a dictionary keeps as exemplars."""

from collections.abc import Iterator
from itertools import product
from math import ceil

import numpy as np

from cliste_cli.atoms.dictionary import AtomDictionary, Exemplar
from cliste_cli.picture import Picture

MAX_EXEMPLAR_SIZE = 2048  # pixels along a side; a larger picture is split into overlapping crops
EXEMPLAR_OVERLAP = 512  # pixels shared by adjacent crops
MIN_EXEMPLAR_SIZE = 32  # pixels along the shorter side
MAX_EXEMPLAR_COUNT = 256  # per dictionary
DUPLICATE_KEY_DISTANCE = 0.25  # largest mean squared key distance, in levels², of a duplicate crop


def add_exemplars(dictionary: AtomDictionary, picture: Picture, max_pixel_count: int) -> None:
    """Add the crops of `picture` to the exemplars of `dictionary`, skipping duplicates.

    A crop below `MIN_EXEMPLAR_SIZE` or above `max_pixel_count` pixels is skipped too. While the
    exemplars exceed `max_pixel_count` pixels in total or `MAX_EXEMPLAR_COUNT`, the newer of the two
    most similar is evicted.
    """
    exemplars = dictionary.exemplars
    for rows, columns in product(*map(_iter_crop_slices, picture.pixels.shape[:2])):
        pixels = picture.pixels[rows, columns]
        if min(pixels.shape[:2]) >= MIN_EXEMPLAR_SIZE and pixels.size // 3 <= max_pixel_count:
            candidate = Exemplar(picture.name, columns.start, rows.start, pixels.copy())
            if all(
                np.square(candidate.key - exemplar.key).mean() > DUPLICATE_KEY_DISTANCE
                for exemplar in exemplars
            ):
                exemplars.append(candidate)
        while (
            len(exemplars) > MAX_EXEMPLAR_COUNT
            or sum(exemplar.pixels.size // 3 for exemplar in exemplars) > max_pixel_count
        ):
            keys = np.array([exemplar.key for exemplar in exemplars], np.float64)
            squared_norms = np.square(keys).sum(1)
            distances = squared_norms[:, None] + squared_norms - 2 * keys @ keys.T
            distances[np.triu_indices(len(exemplars))] = np.inf
            del exemplars[int(distances.min(1).argmin())]


def _iter_crop_slices(length: int) -> Iterator[slice]:
    """Yield equally long, overlapping slices that cover an axis of `length` pixels."""
    crop_count = max(1, ceil((length - EXEMPLAR_OVERLAP) / (MAX_EXEMPLAR_SIZE - EXEMPLAR_OVERLAP)))
    crop_length = ceil((length + (crop_count - 1) * EXEMPLAR_OVERLAP) / crop_count)
    starts = np.linspace(0, length - crop_length, crop_count, dtype=int).tolist()
    return (slice(start, start + crop_length) for start in starts)
