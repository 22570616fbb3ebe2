"""Tests of binding, quantisation, erasure recovery and role superposition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliste_cli.errors import InputError
from cliste_cli.vsa.binding import Binding
from cliste_cli.vsa.codes import QUANTISATION_NOISE, PerceptDtype, dequantise_percepts
from cliste_cli.vsa.erasures import restore_percepts
from cliste_cli.vsa.quantiser import compute_shaping_filter, quantise_percepts
from cliste_cli.vsa.roles import RoleBinding

# A power law over the complex channels, with a geometric mean of 1.
SENSITIVITY = np.float32(1 / np.arange(1, 33) ** 2.5)
SENSITIVITY /= np.exp(np.log(SENSITIVITY).mean())


def generate_latents(region_count=6, seed=0):
    """Return standard normal latents (`region_count`, 8, 8, 64), drawn from `seed`."""
    return np.random.default_rng(seed).standard_normal((region_count, 8, 8, 64))


def compute_snr(actual, expected, weights=1.0):
    """Return the SNR of `actual` against `expected`, in dB, with squared errors × `weights`."""
    return -10 * np.log10((weights * (actual - expected) ** 2).mean() / (expected**2).mean())


@pytest.mark.parametrize("dim", [2048, 2560, 8192])
def test_percept_is_the_sum_of_features_bound_to_unit_keys(dim):
    binding, latents = Binding.from_seed(dim), generate_latents(1)
    channel_keys, position_keys = binding.compute_channel_keys(), binding.compute_position_keys()
    z = (latents[0, ..., 0::2] + 1j * latents[0, ..., 1::2]).reshape(64, 32)
    expected = sum(z[p, c] * channel_keys[c] * position_keys[p] for p, c in np.ndindex(64, 32))
    assert np.allclose(abs(channel_keys), 1) and np.allclose(abs(position_keys), 1)
    assert np.allclose(binding.bind(latents)[0], expected / dim**0.5, atol=1e-9)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(4, 300), st.integers(0, 1000))
def test_unbinding_is_exact_for_every_channel_that_has_a_key(slot_count, seed):
    binding, latents = Binding.from_seed(64 * slot_count, seed), generate_latents(2, seed)
    latents[..., 2 * slot_count :] = 0
    assert abs(binding.unbind(binding.bind(latents)) - latents).max() < 1e-12


def test_dimension_that_is_not_a_multiple_of_64_is_rejected():
    with pytest.raises(InputError, match="multiple of 64"):
        Binding.from_seed(2000)


@pytest.mark.parametrize(
    ("dtype_name", "byte_count", "min_snr"), [("int4", 2048, 17.5), ("int8", 4096, 39)]
)
def test_noise_shaping_raises_the_sensitivity_weighted_snr(dtype_name, byte_count, min_snr):
    binding, latents, dtype = Binding.from_seed(), generate_latents(70), PerceptDtype(dtype_name)

    def measure_round_trip_snr(taps):
        codes, gains = quantise_percepts(binding.bind(latents), dtype, taps)
        assert codes[0].nbytes == byte_count
        decoded = binding.unbind(dequantise_percepts(codes, gains, dtype))
        return compute_snr(decoded, latents, np.repeat(SENSITIVITY, 2))

    assert measure_round_trip_snr(compute_shaping_filter(binding, SENSITIVITY)) > min_snr
    assert measure_round_trip_snr(np.zeros(1, np.float32)) < min_snr - 8


def test_zero_and_constant_regions_are_quantised_accurately():
    binding, latents = Binding.from_seed(), np.zeros((2, 8, 8, 64))
    latents[1] = generate_latents(1)[0, 0, 0]  # the same at every position
    codes, gains = quantise_percepts(
        binding.bind(latents), PerceptDtype.int4, compute_shaping_filter(binding, SENSITIVITY)
    )
    decoded = binding.unbind(dequantise_percepts(codes, gains, PerceptDtype.int4))
    assert abs(decoded[0]).max() < 1e-9
    assert compute_snr(decoded[1], latents[1], np.repeat(SENSITIVITY, 2)) > 12


def test_erased_components_are_recovered_without_being_read():
    binding, latents = Binding.from_seed(8192), generate_latents().astype(np.float32)
    percepts = binding.bind(latents)
    erased = np.random.default_rng(0).random(percepts.shape) < 0.5
    restored = restore_percepts(
        binding,
        np.where(erased, np.nan, percepts),
        erased,
        QUANTISATION_NOISE[PerceptDtype.complex64],
    )
    assert compute_snr(binding.unbind(restored), latents) > 55
    assert compute_snr(binding.unbind(percepts * ~erased), latents) < 7


def test_orthogonal_roles_are_exact_at_full_capacity():
    role_latents = [generate_latents(3, seed) for seed in range(4)]
    roles = RoleBinding.from_seed(4, 8192, True, SENSITIVITY, 0)
    vectors = roles.bundle_latents(role_latents, 3)
    for role_index, expected in enumerate(role_latents):
        assert compute_snr(roles.extract_latents(vectors, role_index), expected) > 100


def test_orthogonal_roles_beyond_capacity_are_rejected():
    with pytest.raises(InputError, match="--dim 10240, got 8192"):
        RoleBinding.from_seed(5, 8192, True, SENSITIVITY, 0)


@pytest.mark.parametrize("role_count", [2, 5, 9])
def test_random_roles_have_the_theoretical_snr(role_count):
    role_latents = [generate_latents(3, seed) for seed in range(role_count)]
    roles = RoleBinding.from_seed(role_count, 16384, False, np.ones(32, np.float32), 0)
    extracted = roles.extract_latents(roles.bundle_latents(role_latents, 3), 0)
    expected_snr = 10 * np.log10(8 / (role_count - 1))
    assert compute_snr(extracted, role_latents[0]) == pytest.approx(expected_snr, abs=0.3)
