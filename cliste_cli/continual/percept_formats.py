"""Simulated storage of latents in the two percept formats, fixed-size and packed.

Each format has `simulate_storage` for measurement, and `distort` for training.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from cliste_cli.codec.network import LATENT_CHANNEL_COUNT, Codec
from cliste_cli.codec.tiling import GridArray
from cliste_cli.codec.training import add_codec_noise
from cliste_cli.picture import (
    CELL_SIZE,
    REGION_SIZE,
    compute_full_window,
    compute_region_grid,
    to_grid,
    to_regions,
)
from cliste_cli.vsa.binding import Binding
from cliste_cli.vsa.codes import PerceptDtype, dequantise_percepts
from cliste_cli.vsa.packing import EDGE_MARGIN, Floats, Packing
from cliste_cli.vsa.prior import EntropyModel
from cliste_cli.vsa.quantiser import compute_shaping_filter, quantise_percepts

QUALITY_DELTA = 5  # the interval of quality over which the slope of bytes against error is measured


@dataclass(frozen=True, eq=False)
class FixedPerceptFormat:
    """Quantised percepts, whose bytes per region do not depend on the codec or the content."""

    binding: Binding
    dtype: PerceptDtype
    distort = staticmethod(add_codec_noise)
    _shaping_filter_cache: dict[bytes, Floats] = field(default_factory=dict, init=False)

    def simulate_storage(
        self, codec: Codec, grid: GridArray, height: int, width: int
    ) -> tuple[GridArray, int]:
        """Return the latents `grid` as they would be read back, and the bytes of their codes.

        `codec` encoded `grid` from a picture of `height` × `width` pixels.
        """
        sensitivity = codec.sensitivity.detach().cpu().numpy()
        if (key := sensitivity.tobytes()) not in self._shaping_filter_cache:
            self._shaping_filter_cache[key] = compute_shaping_filter(self.binding, sensitivity)
        codes, gains = quantise_percepts(
            self.binding.bind(to_regions(grid)), self.dtype, self._shaping_filter_cache[key]
        )
        regions = self.binding.unbind(dequantise_percepts(codes, gains, self.dtype))
        return to_grid(regions, compute_region_grid(height, width)[1]), codes.nbytes


@dataclass(frozen=True, eq=False)
class PackedPerceptFormat:
    """Percepts that are quantised with one step size and entropy-coded, as by `bind --quality`."""

    prior: EntropyModel
    prior_patterns: Floats  # (64, 192) the pixel pattern of each of the prior's channels
    quality: int
    _packing_cache: dict[bytes, Packing] = field(default_factory=dict, init=False)

    def with_adjacent_quality(self) -> PackedPerceptFormat:
        """Return a copy with the quality lowered by `QUALITY_DELTA` if above 50, else raised."""
        delta = -QUALITY_DELTA if self.quality > 50 else QUALITY_DELTA
        return replace(self, quality=self.quality + delta)

    def simulate_storage(
        self, codec: Codec, grid: GridArray, height: int, width: int
    ) -> tuple[GridArray, int]:
        """Return the latents `grid` as they would be read back, and their stored size in bytes.

        `codec` encoded `grid` from a picture of `height` × `width` pixels.
        """
        packing = self._fit_packing(codec)
        regions = to_regions(grid)
        region_grid = regions.reshape(*compute_region_grid(height, width), *regions.shape[1:])
        tiles = packing.pack(region_grid, height, width)
        words = np.concatenate(tiles)
        tile_offsets = np.cumsum([0, *map(len, tiles)])
        window = compute_full_window(height, width)
        return packing.unpack(words, tile_offsets, height, width, window), words.nbytes

    def distort(self, codec: Codec, latents: Tensor, noise: Tensor) -> Tensor:
        """Return `latents` (n, side, side, 64) of `codec` after packing and unpacking.

        `noise` is unused, since this runs the real coder. No gradient reaches the encoder.
        """
        side = latents.shape[1]
        padding = -side % (REGION_SIZE // CELL_SIZE)
        grids = np.pad(latents.numpy(force=True), [(0, 0), (0, padding), (0, padding), (0, 0)])
        # The picture size for which exactly `side` × `side` cells are coded.
        size = (side * CELL_SIZE - EDGE_MARGIN,) * 2
        stored = [self.simulate_storage(codec, grid, *size)[0][:side, :side] for grid in grids]
        return torch.from_numpy(np.stack(stored)).to(latents)

    @torch.no_grad()
    def _fit_packing(self, codec: Codec) -> Packing:
        """Return the packing that maps the channels of `codec` to the prior's. It is cached."""
        norms = codec.spread[:LATENT_CHANNEL_COUNT] / codec.log_gain.exp()
        patterns = (codec.basis[:LATENT_CHANNEL_COUNT] * norms[:, None]).cpu().numpy()
        if (key := patterns.tobytes()) not in self._packing_cache:
            self._packing_cache[key] = Packing.fit(
                self.prior, self.prior_patterns, patterns, self.quality
            )
        return self._packing_cache[key]


type PerceptFormat = FixedPerceptFormat | PackedPerceptFormat
