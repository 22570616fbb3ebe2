"""Superposition of several pictures in one set of vectors: bundle = Σ role[r] ⊙ percept[r].

An orthogonal role shifts a percept's spectrum into slots that no other role uses, so dim / 2048
pictures are recovered exactly. A random role spreads each percept over all slots, as noise to the
others: with n pictures of equal power, the signal-to-noise ratio is dim / (2048 (n − 1)).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from cliste_cli.errors import InputError
from cliste_cli.vsa import algebra
from cliste_cli.vsa.binding import (
    COMPLEX_CHANNEL_COUNT,
    EXACT_DIM,
    POSITION_COUNT,
    Binding,
    RegionLatents,
    Vectors,
)


@dataclass(frozen=True)
class RoleBinding:
    """A binding of latents into percepts, with one key for each role in a bundle."""

    binding: Binding
    keys: Vectors  # (roles, dim)
    channel_gains: NDArray[np.float32]  # (64,) factor on each latent channel before binding

    @classmethod
    def from_seed(
        cls,
        role_count: int,
        dim: int,
        is_orthogonal: bool,
        sensitivity: NDArray[np.float32],
        seed: int,
    ) -> RoleBinding:
        """Return `role_count` roles of dimension `dim` from `seed`; random unless `is_orthogonal`.

        The channel gains are the fourth root of `sensitivity` (32,), which minimises the error that
        white crosstalk causes.
        """
        binding, channel_gains = Binding.from_seed(dim, seed), np.repeat(sensitivity**0.25, 2)
        if not is_orthogonal:
            return cls(binding, algebra.random_keys(role_count, dim, seed).numpy(), channel_gains)
        if role_count * EXACT_DIM > dim:
            raise InputError(
                f"{role_count} orthogonal roles need --dim {role_count * EXACT_DIM}, got {dim}; "
                "--roles random fits any number, with crosstalk"
            )
        spaced_binding = replace(
            binding, slots=np.arange(COMPLEX_CHANNEL_COUNT) * (dim // EXACT_DIM)
        )
        cycles = np.outer(POSITION_COUNT * np.arange(role_count), np.arange(dim)) / dim
        return cls(spaced_binding, np.exp(2j * np.pi * cycles).astype(np.complex64), channel_gains)

    def bundle_latents(self, latents: Sequence[RegionLatents], region_count: int) -> Vectors:
        """Return the bundle (`region_count`, dim) of `latents`, which has one array per role.

        A role with fewer regions contributes only to the first vectors.
        """
        total = torch.zeros(region_count, self.binding.dim, dtype=torch.complex64)
        for role_latents, key in zip(latents, torch.tensor(self.keys), strict=True):
            if length := len(role_latents):
                percepts = torch.from_numpy(self.binding.bind(role_latents * self.channel_gains))
                total[:length] = algebra.bundle(total[:length], algebra.bind(percepts, key))
        return total.numpy()

    def extract_latents(self, vectors: Vectors, role_index: int) -> RegionLatents:
        """Return the latents of role `role_index` in the bundle `vectors`, with any crosstalk."""
        percepts = algebra.unbind(torch.tensor(vectors), torch.tensor(self.keys[role_index]))
        return self.binding.unbind(percepts.numpy()) / self.channel_gains
