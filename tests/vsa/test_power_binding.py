"""Tests of binding with keys that are powers of base vectors."""

import numpy as np
import pytest

from cliste_cli.vsa.power_binding import PowerBinding

BINDING = PowerBinding()
X, Y = BINDING.compute_axis_keys()
LATENTS = np.random.default_rng(0).standard_normal((2, 8, 8, 64), np.float32)
C = BINDING.compute_channel_keys()[1]


def test_percept_is_the_sum_of_features_bound_to_powers():
    z = LATENTS[0].view(np.complex64)
    expected = sum(z[y, x, c] * C**c * X**x * Y**y for y, x, c in np.ndindex(z.shape))
    assert np.allclose(BINDING.bind(LATENTS)[0], expected / 2048**0.5, atol=1e-4)


def test_keys_are_powers_of_unit_base_vectors():
    expected_position_keys = [X**x * Y**y for y, x in np.ndindex(8, 8)]
    assert np.allclose(BINDING.compute_position_keys(), expected_position_keys, atol=1e-5)
    assert np.allclose(BINDING.compute_channel_keys(), [C**c for c in range(32)], atol=1e-5)
    assert np.allclose(abs(np.stack([C, X, Y])), 1)


@pytest.mark.parametrize(("dx", "dy"), [(0, 0), (1, 0), (0, 1), (3, -2), (-7, 5), (8, -8)])
def test_binding_with_powers_shifts_the_cells_cyclically(dx, dy):
    shifted = BINDING.unbind(BINDING.bind(LATENTS) * X**dx * Y**dy)
    assert np.allclose(shifted, np.roll(LATENTS, (dy, dx), (1, 2)), atol=1e-4)
