"""Tests of the bit stream of packed percepts.

Never change fixtures/packed: existing memories hold such streams.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliste_cli.errors import InputError
from cliste_cli.picture import compute_full_window, compute_region_grid, to_grid
from cliste_cli.vsa.packing import Packing, count_tiles
from cliste_cli.vsa.prior import WEIGHT_LAYOUT, EntropyModel, flatten_prior, unflatten_prior
from cliste_cli.vsa.tile_coder import decode_tile, encode_tile

REPOSITORY_ROOT = Path(__file__).parents[2]
FIXTURE = dict(np.load(REPOSITORY_ROOT / "tests/fixtures/packed/stream.npz"))
PRIOR = unflatten_prior(FIXTURE["prior"])
PACKING = Packing(PRIOR, FIXTURE["rotation"], FIXTURE["scale"], int(FIXTURE["coarseness"]))
PICTURE_SIZE = FIXTURE["size"].tolist()  # height and width, in pixels
TILE_OFFSETS = np.r_[0, FIXTURE["lengths"].cumsum()].astype(np.int64)


def assert_fixture_decodes_exactly():
    """Check that the fixture's words decode to its latents, bit for bit."""
    window = compute_full_window(*PICTURE_SIZE)
    latents = PACKING.unpack(FIXTURE["words"], TILE_OFFSETS, *PICTURE_SIZE, window)
    assert latents[: len(FIXTURE["latents"])].tobytes() == FIXTURE["latents"].tobytes()


@pytest.fixture(scope="module")
def reference_decoder():
    """The function `decode_tile` that specifies the format in cliste-stores(5)."""
    text = (REPOSITORY_ROOT / "man/stores/packed.txt").read_text()
    source = next(block for block in text.split("\n\n") if block.startswith("  import"))
    exec(re.sub(r"(?m)^  ", "", source), namespace := {})
    return namespace["decode_tile"]


def generate_overflowing_prior(rng):
    """Return a prior with valid distributions, and weights from `rng` whose sums overflow."""
    tables = (
        rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype) >> rng.integers(12)
        for shape, dtype in WEIGHT_LAYOUT.values()
    )
    return EntropyModel(*tables)._replace(cumulative=PRIOR.cumulative)


def test_stored_stream_decodes_bit_exactly():
    assert_fixture_decodes_exactly()


def test_stored_stream_decodes_bit_exactly_without_simd(tmp_path):
    simd_extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_LOOP_VECTORIZE": "0",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NPY_DISABLE_CPU_FEATURES": " ".join(simd_extensions),
        "OPENBLAS_CORETYPE": "Prescott" if os.uname().machine == "x86_64" else "ARMV8",
    }
    script = f"import runpy; runpy.run_path({__file__!r})['assert_fixture_decodes_exactly']()"
    subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)


def test_reference_decoder_reads_the_stored_stream(reference_decoder):
    row_count, column_count = len(FIXTURE["latents"]), -(-(PICTURE_SIZE[1] + 4) // 8) - 64
    second_tile = FIXTURE["words"][TILE_OFFSETS[1] :]
    values = reference_decoder(
        FIXTURE["prior"], PACKING.log_step_size, second_tile, row_count, column_count
    )
    latents = (values @ FIXTURE["rotation"].T).astype(np.float32) * (FIXTURE["scale"] / 2**18)
    assert np.array_equal(latents, FIXTURE["latents"][:, 64 : 64 + column_count])


@pytest.mark.parametrize("seed", range(6))
def test_encoder_and_both_decoders_agree_for_any_weights_and_values(reference_decoder, seed):
    rng = np.random.default_rng(seed)
    prior = generate_overflowing_prior(rng) if seed % 2 else PRIOR
    shape = rng.integers(1, 6, 2).tolist()
    targets = rng.standard_cauchy((*shape, 64)).clip(-2047, 2047).astype(np.float32)
    words, values, _ = encode_tile(prior, targets, seed)
    assert np.abs(values / 16 - targets).max() <= 1.5
    assert np.array_equal(decode_tile(prior, words, *shape, seed), values)
    assert np.array_equal(reference_decoder(flatten_prior(prior), seed, words, *shape), values)


@pytest.mark.parametrize("size", [(1, 1), (60, 64), (61, 509), (512, 513), (520, 70)])
def test_unpacked_window_equals_a_crop_of_the_unpacked_picture(size):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((*compute_region_grid(*size), 8, 8, 64), np.float32)
    tiles = PACKING.pack(noise * PACKING.scale * 3, *size)
    assert len(tiles) == count_tiles(*size)
    stream = np.concatenate(tiles), np.cumsum([0, *map(len, tiles)]), *size
    latents = PACKING.unpack(*stream, compute_full_window(*size))
    errors = latents / PACKING.scale - 3 * to_grid(noise.reshape(-1, 8, 8, 64), noise.shape[1])
    assert errors[: -(-size[0] // 8), : -(-size[1] // 8)].std() < 0.4
    for _ in range(8):
        (top, bottom), (left, right) = (
            np.sort(rng.integers(length, size=2)) for length in latents.shape[:2]
        )
        crop = PACKING.unpack(*stream, (range(top, bottom + 1), range(left, right + 1)))
        assert np.array_equal(crop, latents[top : bottom + 1, left : right + 1])


def test_window_decodes_only_the_tiles_that_it_overlaps():
    words = FIXTURE["words"].copy()
    words[: TILE_OFFSETS[1]] = 0xFFFF
    crop = PACKING.unpack(words, TILE_OFFSETS, *PICTURE_SIZE, (range(2), range(64, 66)))
    assert np.array_equal(crop, FIXTURE["latents"][:2, 64:66])
    with pytest.raises(ValueError, match="tile 0"):
        PACKING.unpack(words, TILE_OFFSETS, *PICTURE_SIZE, compute_full_window(*PICTURE_SIZE))


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(0, TILE_OFFSETS[1] - 1), st.integers(0, 40), st.binary(max_size=40))
def test_corrupted_stream_is_rejected(start, deleted_count, inserted_bytes):
    valid_words = FIXTURE["words"][: TILE_OFFSETS[1]]
    inserted_words = np.frombuffer(inserted_bytes[: len(inserted_bytes) // 2 * 2], np.uint16)
    words = np.r_[valid_words[:start], inserted_words, valid_words[start + deleted_count :]]
    values = decode_tile(PRIOR, words, len(FIXTURE["latents"]), 64, PACKING.log_step_size)
    assert (values is not None) == np.array_equal(words, valid_words)


def test_random_words_and_weights_cause_no_out_of_bounds_access(tmp_path):
    """The decoder is compiled with bounds checks here, so that such an access raises."""
    script = f"import runpy; runpy.run_path({__file__!r})['fuzz_decoder'](2000)"
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)


def fuzz_decoder(trial_count):
    """Decode `trial_count` random streams, with valid and overflowing priors."""
    rng = np.random.default_rng(0)
    priors = [PRIOR, *(generate_overflowing_prior(rng) for _ in range(20))]
    for trial in range(trial_count):
        words = rng.integers(2**16, size=rng.choice([0, 1, 3, 30, 3000]), dtype=np.uint16)
        words[rng.random(len(words)) < trial % 3 / 2.1] = rng.choice([0, 0xFFFF])
        shape, log_step_size = rng.integers(1, 5, 2).tolist(), int(rng.integers(-127, 128))
        values = decode_tile(priors[trial % len(priors)], words, *shape, log_step_size)
        assert values is None or values.shape == (*shape, 64)


@pytest.mark.parametrize("index", [0, 5, -1])
def test_prior_with_an_invalid_cumulative_distribution_is_rejected(index):
    cumulative = PRIOR.cumulative.copy()
    cumulative[3, index] = cumulative[3, 4]
    with pytest.raises(ValueError, match=r"distribution 3 .* from 0 to 65536"):
        unflatten_prior(flatten_prior(PRIOR._replace(cumulative=cumulative)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e4])
def test_out_of_range_latents_are_rejected(value):
    with pytest.raises(InputError, match="out of range"), np.errstate(invalid="ignore"):
        PACKING.pack(np.full((1, 1, 8, 8, 64), value, np.float32), 64, 64)
