"""Sampling and augmentation of random training crops, from a cache of bounded size."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from cliste_cli.picture import CELL_SIZE, Pixels

MAX_CACHED_PIXELS = 250_000_000


class CropSampler:
    """A cache of training pictures, from which square crops are sampled."""

    def __init__(
        self, pictures: Iterable[Pixels], total_pixels: int, crop_size: int, seed: int
    ) -> None:
        """Cache `pictures`, whose summed area is `total_pixels`, for crops of `crop_size` pixels.

        Above `MAX_CACHED_PIXELS`, it keeps the same fraction of each picture, as a random window
        that `seed` determines. A window that had to be enlarged to `crop_size` is kept with a
        proportionally lower probability. A picture below `crop_size` is padded with its edges.
        """
        rng = np.random.default_rng(seed)
        fraction = min(1, MAX_CACHED_PIXELS / total_pixels)
        self.crop_size = crop_size
        self.windows: list[Pixels] = []
        for pixels in pictures:
            height, width = (
                min(side, max(crop_size, round(side * fraction**0.5))) for side in pixels.shape[:2]
            )
            if rng.random() * height * width <= fraction * pixels.shape[0] * pixels.shape[1]:
                window = _crop_randomly(pixels, height, width, CELL_SIZE, rng)
                padding = ((0, max(0, crop_size - height)), (0, max(0, crop_size - width)), (0, 0))
                self.windows.append(np.pad(window, padding, mode="edge"))
        self.cumulative_areas = np.cumsum([window.size for window in self.windows])

    def sample_crops(self, count: int, rng: np.random.Generator) -> Pixels:
        """Return augmented crops (`count`, crop_size, crop_size, 3), weighting windows by area."""
        window_indices = np.searchsorted(
            self.cumulative_areas, rng.integers(self.cumulative_areas[-1], size=count), "right"
        )
        # A JPEG's blocks coincide with the cells when it is encoded whole, so some crops do too.
        alignments = rng.choice([1, CELL_SIZE], count)
        crops = (
            _crop_randomly(self.windows[index], self.crop_size, self.crop_size, alignment, rng)
            for index, alignment in zip(window_indices, alignments, strict=True)
        )
        return np.stack([_augment_crop(crop, rng) for crop in crops])


def _crop_randomly(
    pixels: Pixels, height: int, width: int, alignment: int, rng: np.random.Generator
) -> Pixels:
    """Return a random `height` × `width` view whose offsets are multiples of `alignment`."""
    top = rng.integers(pixels.shape[0] - height + 1) // alignment * alignment
    left = rng.integers(pixels.shape[1] - width + 1) // alignment * alignment
    return pixels[top : top + height, left : left + width]


def _augment_crop(crop: Pixels, rng: np.random.Generator) -> Pixels:
    """Return `crop` randomly flipped and transposed: 4% in greyscale, 20% JPEG-compressed."""
    crop = crop[:: rng.choice([1, -1]), :: rng.choice([1, -1])]
    if rng.random() < 0.25:
        crop = crop.transpose(1, 0, 2)
    selector = rng.random()
    if selector < 0.04:
        return np.asarray(Image.fromarray(crop).convert("L").convert("RGB"))
    if selector < 0.24:
        buffer = io.BytesIO()
        Image.fromarray(crop).save(buffer, "JPEG", quality=int(rng.integers(80, 99)))
        return np.asarray(Image.open(buffer))
    return crop
