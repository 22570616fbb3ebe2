"""Recovery of percepts from erasures: components that are known to be lost.

A percept has at most 2,048 complex degrees of freedom, whatever its dimension. While more
components than that remain, least squares recovers the rest. The conjugate gradient solver takes
two FFTs an iteration.
"""

import numpy as np
from numpy.typing import NDArray

from cliste_cli.vsa.binding import Binding, Vectors

MAX_ITERATION_COUNT = 60
TOLERANCE = 1e-4  # residual norm / initial residual norm at which the solver stops


def restore_percepts(
    binding: Binding, percepts: Vectors, erased: NDArray[np.bool_], noise_fraction: float
) -> Vectors:
    """Return the most probable percepts under `binding`, given `percepts` where not `erased`.

    `percepts` and the result are (regions, dim), to which `erased` broadcasts. `noise_fraction` is
    the power of the remaining components' rounding error, divided by their own power.
    """
    frequency_mask = np.zeros(binding.dim, bool)
    frequency_mask[binding.frequencies] = True
    is_observed, ridge = ~erased, np.float32(noise_fraction * frequency_mask.mean())

    def project_observed(vectors: Vectors) -> Vectors:
        """Return the spectrum of the observed components, at the frequencies in use."""
        return np.fft.fft(np.where(is_observed, vectors, 0), norm="ortho") * frequency_mask

    def compute_inner_products(a: Vectors, b: Vectors) -> NDArray[np.float32]:
        return np.asarray(np.vecdot(a, b).real[:, None] + 1e-30)

    direction = residual = project_observed(percepts)
    spectrum, initial_energy = np.zeros_like(residual), compute_inner_products(residual, residual)
    energy = initial_energy
    for _ in range(MAX_ITERATION_COUNT):
        product = project_observed(np.fft.ifft(direction, norm="ortho")) + ridge * direction
        step = energy / compute_inner_products(direction, product)
        spectrum, residual = spectrum + step * direction, residual - step * product
        energy, previous_energy = compute_inner_products(residual, residual), energy
        if (energy <= TOLERANCE**2 * initial_energy + 1e-29).all():
            break
        direction = residual + energy / previous_energy * direction
    return np.fft.ifft(spectrum, norm="ortho")
