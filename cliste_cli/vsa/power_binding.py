"""Keys that are powers of base vectors, so that binding translates a region's contents.

    percept = Σ z[c, y, x] · C^c ⊙ X^x ⊙ Y^y / √2048

Component (v, u, k) of a vector has the index 256 v + 32 u + k. There X is e^(2πi u/8), Y is
e^(2πi v/8) and C is e^(2πi k/32), so the sum is a three-dimensional FFT. X⁸ = Y⁸ = 1, so
translations wrap around.

Percepts are never stored under these keys. A smooth region's energy is concentrated in the few
components with u = v = 0, which overloads 4-bit codes; the random phases of `Binding` spread it.
"""

import numpy as np
from numpy.typing import NDArray

from cliste_cli.vsa.binding import (
    COMPLEX_CHANNEL_COUNT,
    EXACT_DIM,
    POSITION_COUNT,
    RegionLatents,
    Vectors,
)

REGION_CELLS = 8  # cells along a region's side
FEATURE_SHAPE = (REGION_CELLS, REGION_CELLS, COMPLEX_CHANNEL_COUNT)  # of z, as (y, x, c)
FFT_AXES = (1, 2, 3)  # all but the region axis


class PowerBinding:
    """The power keys, with the methods of `Binding`."""

    dim = EXACT_DIM

    def compute_axis_keys(self) -> tuple[Vectors, Vectors]:
        """Return X and Y, each as (dim,)."""
        position_keys = self.compute_position_keys()
        return position_keys[1], position_keys[REGION_CELLS]

    def compute_channel_keys(self) -> Vectors:
        """Return C^c, as (32, dim)."""
        return self._compute_keys(np.arange(COMPLEX_CHANNEL_COUNT))

    def compute_position_keys(self) -> Vectors:
        """Return X^x ⊙ Y^y, as (64, dim), with the region's cells in row-major order."""
        return self._compute_keys(COMPLEX_CHANNEL_COUNT * np.arange(POSITION_COUNT))

    def _compute_keys(self, feature_indices: NDArray[np.int64]) -> Vectors:
        """Return C^c ⊙ X^x ⊙ Y^y for each flat index into `FEATURE_SHAPE`."""
        exponents = np.stack(np.unravel_index(feature_indices, FEATURE_SHAPE), axis=1)
        components = np.indices(FEATURE_SHAPE).reshape(len(FEATURE_SHAPE), -1)
        cycles = (exponents / FEATURE_SHAPE) @ components
        keys: Vectors = np.exp(2j * np.pi * cycles).astype(np.complex64)
        return keys

    def bind(self, latents: RegionLatents) -> Vectors:
        """Return the percepts (regions, dim) of `latents` (regions, 8, 8, 64)."""
        features = latents[..., 0::2] + np.complex64(1j) * latents[..., 1::2]
        return np.fft.ifftn(features, axes=FFT_AXES, norm="ortho").reshape(-1, self.dim)

    def unbind(self, percepts: Vectors) -> RegionLatents:
        """Return the latents (regions, 8, 8, 64) of `percepts` (regions, dim)."""
        features = np.fft.fftn(percepts.reshape(-1, *FEATURE_SHAPE), axes=FFT_AXES, norm="ortho")
        return np.ascontiguousarray(features).view(features.real.dtype)
