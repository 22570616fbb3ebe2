"""Tests of competitive learning, and of the peak memory of dictionary learning."""

import tracemalloc

import numpy as np
import pytest
import skimage.data

from cliste_cli.atoms.dictionary import AtomDictionary
from cliste_cli.atoms.learning import learn_dictionary
from cliste_cli.atoms.residuals import update_winning_atoms


def iter_crops(count):
    """Return a generator of `count` random 64×64 crops of a photograph."""
    photo, rng = skimage.data.astronaut(), np.random.default_rng(0)
    return (photo[y : y + 64, x : x + 64].copy() for y, x in rng.integers(400, size=(count, 2)))


def test_atoms_converge_to_the_basis_of_noisy_residuals_of_either_sign():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(16, 3)))[0].T

    def compute_worst_similarity(plasticity):
        dictionary = AtomDictionary.create_empty(4, 2, 3)
        for _ in range(20):
            residuals = basis[rng.integers(3, size=64)] * rng.choice([-1, 1], (64, 1))
            residuals += rng.normal(0, 0.1, residuals.shape)
            residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
            update_winning_atoms(
                dictionary, residuals.reshape(-1, 4, 4, 1).astype(np.float32), plasticity
            )
        return np.abs(dictionary.atoms.reshape(3, 16) @ basis.T).max(0).min()

    assert compute_worst_similarity(0) < 0.97
    assert compute_worst_similarity(8) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("scale_count", [1, 2])
def test_peak_memory_does_not_grow_with_the_picture_count(scale_count):
    def measure_peak_bytes(picture_count):
        dictionary = AtomDictionary.create_empty(8, scale_count, 8)
        pictures = iter_crops(picture_count)
        tracemalloc.start()
        learn_dictionary(dictionary, pictures, max_exemplar_pixels=4 * 64 * 64)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    # Retaining the 32 additional pictures would take four times this limit.
    assert measure_peak_bytes(40) - measure_peak_bytes(8) < 8 * 64 * 64 * 3
