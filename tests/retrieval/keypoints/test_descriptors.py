"""Tests of keypoint descriptors and their binary codes."""

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal

from cliste_cli.retrieval.keypoints import descriptors
from cliste_cli.retrieval.keypoints.blobs import find_keypoints
from cliste_cli.retrieval.thumbnail import make_thumbnail
from cliste_cli.weights import load_shipped_layers

LUMA = make_thumbnail(skimage.data.astronaut()[:384]).luma  # 96 × 128


def test_descriptors_equal_relu_network_in_any_batch_size(monkeypatch):
    monkeypatch.setattr(descriptors, "PATCH_BATCH_SIZE", 7)
    activations = patches = find_keypoints(LUMA.astype(np.float32), 30).patches
    for layer in load_shipped_layers("descriptor"):
        expected = np.column_stack([activations, np.ones(len(patches))]) @ layer
        activations = expected.clip(0)
    assert expected.shape == (30, 64)
    assert_allclose(descriptors.compute_descriptors(patches), expected, atol=1e-4)


def test_descriptors_of_photograph_have_zero_mean_and_unit_variance():
    values = descriptors.compute_descriptors(find_keypoints(LUMA.astype(np.float32), 400).patches)
    assert values.mean() == pytest.approx(0, abs=0.1)
    assert values.std() == pytest.approx(1, abs=0.15)


def test_code_has_one_bit_per_positive_value_with_first_column_highest():
    values = np.zeros((3, 64))
    values[0, 0], values[1, [55, 63]], values[2] = 0.1, 2, -1
    assert descriptors.to_codes(values).tolist() == [1 << 63, 1 << 8 | 1, 0]


def test_frames_pack_position_octave_and_angle_of_each_keypoint():
    codes, frames = descriptors.encode_thumbnail_keypoints(LUMA)
    octaves = frames >> 8 & 255
    assert np.unique(octaves).tolist() == [0, 1, 2, 3]
    plane = LUMA.reshape(48, 2, 64, 2).mean(axis=(1, 3), dtype=np.float32)
    keypoints = find_keypoints(plane, plane.size // descriptors.SAMPLES_PER_KEYPOINT)
    x, y, angles = keypoints.frames.T
    assert_array_equal(np.divmod(frames[octaves == 1] >> 16, 128), np.floor([2 * y, 2 * x]))
    assert_array_equal(frames[octaves == 1] & 255, np.round(angles * 32 / np.pi) % 64)
    expected_codes = descriptors.to_codes(descriptors.compute_descriptors(keypoints.patches))
    assert np.bitwise_count(codes[octaves == 1] ^ expected_codes).sum() <= 1  # allows for rounding


def test_codes_are_invariant_to_90_degree_rotation():
    codes, _ = descriptors.encode_thumbnail_keypoints(LUMA)
    rotated_codes, _ = descriptors.encode_thumbnail_keypoints(np.rot90(LUMA).copy())
    distances = np.bitwise_count(codes[:, None] ^ rotated_codes)
    assert (distances.min(axis=1) <= 1).mean() > 0.8  # the selection grid does not rotate
    assert np.median(distances) == pytest.approx(32, abs=2)


def test_thumbnail_below_minimum_side_has_no_keypoints():
    codes, frames = descriptors.encode_thumbnail_keypoints(LUMA[:11])
    assert codes.shape == frames.shape == (0,)
