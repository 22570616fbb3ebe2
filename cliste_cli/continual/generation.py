"""The stored percepts of one codec, as a source of latent crops and surrogates for replay."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.network import Codec
from cliste_cli.codec.tiling import GridArray
from cliste_cli.codec.training import CROP_SIZE
from cliste_cli.continual.measurement import CodecLineage, compute_reconstruction_errors
from cliste_cli.continual.percept_formats import PerceptFormat
from cliste_cli.continual.windows import MemoryWindow
from cliste_cli.picture import CELL_SIZE, REGION_SIZE, Pixels

CROP_CELLS = CROP_SIZE // CELL_SIZE
SAMPLE_PICTURE_COUNT = 32  # windows from which `baseline_mse` is estimated
SAMPLE_WINDOW_SIZE = 256  # pixels along the side of each
SAMPLE_CROP_COUNT = 128  # surrogates on which `surrogate_mse` is measured
MIN_MSE = 1e-6  # the floor of `baseline_mse` and `surrogate_mse`, by which losses are divided
MAX_RENDERED_PIXELS = 16_000_000  # approximate area of the readbacks that are made into surrogates
DOWNSCALE_FACTORS = 0.4, 0.5  # of a readback's sides
MAX_CONTRAST_GAIN = 1.6  # of a surrogate


@dataclass(frozen=True)
class CodecGeneration:
    """The training windows of a memory that share one encoding codec."""

    lineage: CodecLineage
    memory_windows: Sequence[MemoryWindow]

    @property
    def codec_name(self) -> str:
        """Return the name of the encoding codec."""
        return self.memory_windows[0].encoding_codec_name

    @property
    def encoding_codec(self) -> Codec:
        """Return the codec that encoded the windows."""
        return self.lineage.encoding_codecs[self.codec_name]

    @property
    def percept_format(self) -> PerceptFormat:
        """Return the format in which the first window is stored."""
        return self.memory_windows[0].percept_format

    @cached_property
    def baseline_mse(self) -> float:
        """Return the encoding codec's MSE on the originals, estimated without them."""
        sample = [
            window.crop_centre(SAMPLE_WINDOW_SIZE)
            for window in self.memory_windows[:SAMPLE_PICTURE_COUNT]
        ]
        return max(MIN_MSE, float(self.lineage.estimate_errors(sample).mean()))

    @cached_property
    def surrogate_mse(self) -> float:
        """Return the encoding codec's MSE on surrogates."""
        surrogates = self.sample_surrogates(SAMPLE_CROP_COUNT, np.random.default_rng(0))
        regions = list(surrogates[:, :REGION_SIZE, :REGION_SIZE])
        errors = compute_reconstruction_errors(self.encoding_codec, regions, self.percept_format)
        return max(MIN_MSE, float(errors.mean()))

    @cached_property
    def downscaled_fraction(self) -> float:
        """Return the fraction of the area in windows that are large enough to be downscaled.

        Surrogates of smaller windows lack the fine detail that the encoding codec discarded.
        """
        downscaled_area = sum(
            window.height * window.width
            for window in self.memory_windows
            if _is_downscalable(window.height, window.width)
        )
        return downscaled_area / int(self._cumulative_areas[-1])

    def sample_latent_crops(self, count: int, rng: np.random.Generator) -> GridArray:
        """Return crops (`count`, 10, 10, 64) of stored latents, weighting windows by area."""
        crops = []
        area_offsets = rng.integers(self._cumulative_areas[-1], size=count)
        for index in np.searchsorted(self._cumulative_areas, area_offsets, "right"):
            window = self.memory_windows[index]
            max_offsets = [
                max(0, -(-side // CELL_SIZE) - CROP_CELLS) for side in (window.height, window.width)
            ]
            top, left = rng.integers(np.add(max_offsets, 1))
            crop = window.latents[top : top + CROP_CELLS, left : left + CROP_CELLS]
            if crop.shape[:2] != (CROP_CELLS, CROP_CELLS):
                crop = np.pad(
                    crop, [(0, CROP_CELLS - side) for side in crop.shape[:2]] + [(0, 0)], "edge"
                )
            crops.append(crop)
        return np.stack(crops, dtype=np.float32)

    def sample_surrogates(self, count: int, rng: np.random.Generator) -> Pixels:
        """Return crops (`count`, 80, 80, 3) of readbacks, downscaled to restore fine detail.

        Their contrast is raised, and half have their colour channels permuted, because a decoder
        drifts most on strong coloured edges, which are rare in plain crops.
        """
        crops = self._surrogate_sampler.sample_crops(count, rng).astype(np.float32)
        for crop in crops[::2]:
            crop[...] = crop[..., rng.permutation(3)]
        means = crops.mean((1, 2, 3), keepdims=True)
        gains = MAX_CONTRAST_GAIN ** rng.random(means.shape, np.float32)
        surrogates: Pixels = (means + gains * (crops - means)).round().clip(0, 255).astype(np.uint8)
        return surrogates

    @cached_property
    def _cumulative_areas(self) -> NDArray[np.int64]:
        return np.cumsum([window.height * window.width for window in self.memory_windows])

    @cached_property
    def _surrogate_sampler(self) -> CropSampler:
        """Return a sampler of the first windows' readbacks, at each of `DOWNSCALE_FACTORS`.

        A readback that is too small to be downscaled keeps its size.
        """
        window_count = 1 + bisect_right(self._cumulative_areas, MAX_RENDERED_PIXELS)
        readbacks = self.lineage.decode_windows(self.memory_windows[:window_count])
        pictures = []
        for image, factor in product(map(Image.fromarray, readbacks), DOWNSCALE_FACTORS):
            width, height = (
                int(side * factor) if _is_downscalable(*image.size) else side for side in image.size
            )
            pictures.append(np.asarray(image.resize((width, height), Image.Resampling.LANCZOS)))
        return CropSampler(pictures, MAX_RENDERED_PIXELS, CROP_SIZE, 0)


def _is_downscalable(*sides: int) -> bool:
    """Return whether a training crop fits in `sides` at every one of `DOWNSCALE_FACTORS`."""
    return min(sides) * min(DOWNSCALE_FACTORS) >= CROP_SIZE
