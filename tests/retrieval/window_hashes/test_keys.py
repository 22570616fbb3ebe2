"""Tests of window keys against their definition, which is part of the index format."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from cliste_cli.retrieval.thumbnail import Thumbnail
from cliste_cli.retrieval.window_hashes import keys

LUMA = np.random.default_rng(0).integers(100, size=(21, 26), dtype=np.uint8)


def compute_expected_signs(windows, bit_count):
    """Return the packed signs of the `bit_count` lowest AC terms of each of `windows`."""
    side = windows.shape[-1]
    basis = np.rint(16 * np.cos(np.pi / side * np.outer(range(side), np.arange(side) + 0.5)))
    coefficients = basis @ windows @ basis.T
    signs = np.zeros(windows.shape[:2], np.int64)
    frequencies = sorted((v * v + u * u, v, u) for v in range(side) for u in range(side))
    for _, v, u in frequencies[1 : bit_count + 1]:
        signs = signs << 1 | (coefficients[..., v, u] > 0)
    return signs


def get_windows(side, dilation, stride):
    span = dilation * (side - 1) + 1
    return sliding_window_view(LUMA, (span, span))[::stride, ::stride, ::dilation, ::dilation]


@pytest.mark.parametrize(("dilation", "stride"), [(1, 1), (1, 4), (2, 3)])
def test_shape_key_is_signs_of_31_lowest_dct_terms(dilation, stride):
    expected = compute_expected_signs(get_windows(8, dilation, stride), 31)
    assert_array_equal(keys.compute_shape_keys(LUMA, dilation, stride), expected)


@pytest.mark.parametrize(("dilation", "stride"), [(1, 4), (4, 1)])
def test_tile_key_packs_flag_mean_colour_and_15_signs(dilation, stride):
    windows = get_windows(4, dilation, stride)
    chroma = np.broadcast_to(np.array([127, 141], np.uint8), (*windows.shape[:2], 2))
    actual = keys.compute_tile_keys(LUMA, chroma, dilation, stride)
    assert_array_equal(actual >> 24, 128 + windows.mean(axis=(2, 3)) // 2)
    assert_array_equal(actual >> 19 & 31, 64 % 32)
    assert_array_equal(actual >> 15 & 15, 71 % 16)
    assert_array_equal(actual & 0x7FFF, compute_expected_signs(windows, 15))


def test_shape_keys_are_invariant_to_gain_and_offset():
    assert_array_equal(keys.compute_shape_keys(2 * LUMA + 30), keys.compute_shape_keys(LUMA))


def test_flat_window_has_zero_shape_key():
    assert keys.compute_shape_keys(np.full((8, 8), 255, np.uint8)).tolist() == [[0]]


def test_postings_pair_each_key_with_top_left_tile_of_its_window():
    chroma = np.full((5, 6, 2), 128, np.uint8)
    shape_keys = keys.compute_shape_keys(LUMA, stride=4)
    tile_keys = keys.compute_tile_keys(LUMA, chroma, stride=4)
    expected = [
        int(key) << 32 | 6 * row + column
        for key_grid in (shape_keys, tile_keys)
        for (row, column), key in np.ndenumerate(key_grid)
    ]
    assert len(expected) == 4 * 5 + 5 * 6
    assert keys.compute_postings(Thumbnail(LUMA, chroma)).tolist() == expected


@pytest.mark.parametrize(("height", "expected_count"), [(3, 0), (7, 6)])
def test_thumbnail_smaller_than_window_has_no_postings_of_that_kind(height, expected_count):
    thumbnail = Thumbnail(LUMA[:height], np.zeros((height // 4, 6, 2), np.uint8))
    assert len(keys.compute_postings(thumbnail)) == expected_count


@pytest.mark.parametrize("bits", [0, 1, 1 << 63, 2**64 - 1, 0x0123456789ABCDEF])
def test_count_bits_equals_population_count(bits):
    with np.errstate(over="ignore"):  # the final multiplication wraps by design
        assert keys.count_bits(np.uint64(bits)) == bits.bit_count()
