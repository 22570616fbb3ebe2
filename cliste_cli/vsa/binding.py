"""Binding of a region's latents into one percept, and unbinding, by FFT.

    percept = Σ z[c, p] · K[c] ⊙ P[p] / √dim

z holds a region's 64 real channels, in adjacent pairs, as 32 complex ones, at its 64 positions. K
and P are the channel and position keys. Every key is a vector of unit phasors: a Fourier basis
vector times one random phase. The product K[c] ⊙ P[p] is another such vector, with a distinct
frequency, so the sum is one unitary transform. The random phases spread even a flat region's energy
over all components, which the quantiser requires.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliste_cli.errors import InputError

COMPLEX_CHANNEL_COUNT = 32
POSITION_COUNT = 64  # cells in a region
EXACT_DIM = COMPLEX_CHANNEL_COUNT * POSITION_COUNT  # the smallest lossless dimension
MAX_DIM = 65536
type Vectors = NDArray[np.complexfloating[Any, Any]]  # (regions, dim)
type RegionLatents = NDArray[np.floating[Any]]  # (regions, 8, 8, 64)


@dataclass(frozen=True)
class Binding:
    """The channel and position keys, by their frequencies and phases.

    Each channel occupies a slot: a band of 64 frequencies, one for each position. Below
    `EXACT_DIM`, the last channels have no slot and are dropped.
    """

    dim: int
    slots: NDArray[np.int64]  # (channels,) each channel's centre frequency, in units of 64
    channel_phases: NDArray[np.float64]  # (channels,) radians
    position_phases: NDArray[np.float64]  # (64,) radians

    @classmethod
    def from_seed(cls, dim: int = EXACT_DIM, seed: int = 0) -> Binding:
        """Return a binding of dimension `dim`, with slots and phases drawn from `seed`.

        Channels alternate outwards from frequency zero, strongest first. So their sensitivity is a
        smooth function of frequency, and a short filter can shape noise to it. Unused slots are
        scattered among the channels, which makes erasures recoverable.

        Raises InputError unless `dim` is a multiple of 64 from 256 to `MAX_DIM`.
        """
        if dim % POSITION_COUNT or not POSITION_COUNT * 4 <= dim <= MAX_DIM:
            raise InputError(f"--dim {dim}: must be a multiple of 64, from 256 to {MAX_DIM}")
        rng = np.random.default_rng(seed)
        position_phases = rng.uniform(0, 2 * np.pi, POSITION_COUNT)
        slot_count = dim // POSITION_COUNT
        channels = np.arange(min(slot_count, COMPLEX_CHANNEL_COUNT))
        bands = (channels + 1) // 2 * np.where(channels % 2, 1, -1)  # 0, 1, −1, 2, −2, ...
        starts = bands * slot_count // len(channels)
        stops = (bands + 1) * slot_count // len(channels)
        slots = (rng.integers(starts, stops) - (stops[0] - 1) // 2) * (channels > 0) % slot_count
        return cls(dim, slots, rng.uniform(0, 2 * np.pi, len(channels)), position_phases)

    @cached_property
    def frequencies(self) -> NDArray[np.int64]:
        """The frequency of K[c] ⊙ P[p], as (64, channels)."""
        return (_compute_position_frequencies()[:, None] + POSITION_COUNT * self.slots) % self.dim

    @cached_property
    def _phasors(self) -> Vectors:
        """The phase factor of K[c] ⊙ P[p], in the order of `frequencies.ravel()`."""
        phases = self.position_phases[:, None] + self.channel_phases
        phasors: Vectors = np.exp(1j * phases).ravel()
        return phasors

    @cached_property
    def _spectrum_layout(self) -> tuple[NDArray[np.int64], Vectors]:
        """Each frequency's index into the flattened z, and its phasor, which is 0 if unused."""
        feature_indices, phasors = np.zeros(self.dim, np.int64), np.zeros(self.dim, complex)
        feature_indices[self.frequencies.ravel()] = np.arange(self.frequencies.size)
        phasors[self.frequencies.ravel()] = self._phasors
        return feature_indices, phasors

    def compute_channel_keys(self) -> Vectors:
        """Return K, as (channels, dim)."""
        return self._compute_keys(POSITION_COUNT * self.slots, self.channel_phases)

    def compute_position_keys(self) -> Vectors:
        """Return P, as (64, dim), with the region's cells in row-major order."""
        return self._compute_keys(_compute_position_frequencies(), self.position_phases)

    def _compute_keys(self, frequencies: NDArray[np.int64], phases: NDArray[np.float64]) -> Vectors:
        cycles = np.outer(frequencies, np.arange(self.dim)) / self.dim
        keys: Vectors = np.exp(1j * (phases[:, None] + 2 * np.pi * cycles))
        return keys

    def bind(self, latents: RegionLatents) -> Vectors:
        """Return the percepts (regions, dim) of `latents` (regions, 8, 8, 64).

        They have double precision if `latents` do, and otherwise single precision.
        """
        real = np.ascontiguousarray(latents, np.promote_types(latents.dtype, np.float32))
        features = real.view(np.promote_types(real.dtype, np.complex64))[..., : len(self.slots)]
        feature_indices, phasors = self._spectrum_layout
        spectrum = features.reshape(len(real), -1).take(feature_indices, axis=1)
        spectrum *= phasors.astype(spectrum.dtype)
        return np.fft.ifft(spectrum, norm="ortho", out=spectrum)

    def unbind(self, percepts: Vectors) -> RegionLatents:
        """Return the latents (regions, 8, 8, 64) of `percepts` (regions, dim).

        z[c, p] = ⟨percept, K[c] ⊙ P[p]⟩ / √dim, or 0 for a channel that has no slot.
        """
        coefficients = np.fft.fft(percepts, norm="ortho").take(self.frequencies.ravel(), axis=1)
        coefficients *= self._phasors.conj().astype(coefficients.dtype)
        features = np.zeros((len(percepts), 8, 8, COMPLEX_CHANNEL_COUNT), coefficients.dtype)
        features[..., : len(self.slots)] = coefficients.reshape(len(percepts), 8, 8, -1)
        return features.view(features.real.dtype)


def _compute_position_frequencies() -> NDArray[np.int64]:
    return np.arange(POSITION_COUNT) - POSITION_COUNT // 2
