"""The operations of Fourier holographic reduced representations, on complex tensors (..., dim)."""

import torch
from torch import Tensor


def random_keys(count: int, dim: int, seed: int = 0) -> Tensor:
    """Return nearly orthogonal keys (`count`, `dim`): unit phasors of uniform phase from `seed`."""
    cycles = torch.rand(count, dim, generator=torch.Generator().manual_seed(seed))
    return torch.polar(torch.ones(count, dim), 2 * torch.pi * cycles)


def bind(vector: Tensor, key: Tensor) -> Tensor:
    """Return the elementwise product `vector` ⊙ `key`, which is dissimilar to both.

    It has the norm of `vector` if the components of `key` have unit magnitude.
    """
    return vector * key


def unbind(vector: Tensor, key: Tensor) -> Tensor:
    """Return `vector` ⊙ conj(`key`), which inverts `bind` if `key` consists of unit phasors."""
    return vector * key.conj()


def bundle(*vectors: Tensor) -> Tensor:
    """Return the sum of `vectors`, which is similar to each of them."""
    return sum(vectors[1:], vectors[0])


def compare(a: Tensor, b: Tensor) -> Tensor:
    """Return the cosine Re⟨`a`, `b`⟩ / (|`a`| |`b`|) along the last axis, broadcasting the rest."""
    norm_product = torch.linalg.vector_norm(a, dim=-1) * torch.linalg.vector_norm(b, dim=-1)
    cosine: Tensor = (a * b.conj()).real.sum(-1) / norm_product.clamp(min=1e-30)
    return cosine
