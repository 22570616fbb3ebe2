"""Tests of blob detection and patch extraction."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cliste_cli.retrieval.keypoints.blobs import (
    MIRRORED_PATCH_ORDER,
    PATCH_OFFSETS,
    PATCH_SIGMA,
    find_keypoints,
)

NOISE = np.random.default_rng(0).uniform(0, 255, (60, 60)).astype(np.float32)


def draw_blobs(blobs, gradient_angle=0.0, slope=0.0):
    """Return a 64×64 linear ramp with a Gaussian blob for each (x, y, amplitude) of `blobs`."""
    y, x = np.indices((64, 64)) + 0.5
    plane = 128 + slope * ((x - 32) * np.cos(gradient_angle) + (y - 32) * np.sin(gradient_angle))
    for centre_x, centre_y, amplitude in blobs:
        plane += amplitude * np.exp(-((x - centre_x) ** 2 + (y - centre_y) ** 2) / 4)
    return plane.astype(np.float32)


def test_bright_and_dark_blobs_are_located_to_a_tenth_of_a_sample():
    blobs = [(20.3, 15.5, 60), (41.0, 44.8, -60)]
    keypoints = find_keypoints(draw_blobs(blobs), 100)
    assert_allclose(keypoints.frames[:, :2], [blob[:2] for blob in blobs], atol=0.1)


@pytest.mark.parametrize("slope", [0, 2])
def test_plane_without_curvature_has_no_keypoints(slope):
    keypoints = find_keypoints(draw_blobs([], slope=slope), 100)
    assert keypoints.patches.shape == (0, len(PATCH_OFFSETS))


@pytest.mark.parametrize("angle", [0.0, 1.0, -2.5])
@pytest.mark.parametrize("sign", [1, -1])
def test_angle_follows_gradient_and_is_reversed_for_dark_blob(angle, sign):
    ((*_, actual),) = find_keypoints(draw_blobs([(32.5, 32.5, 60 * sign)], angle, 1), 1).frames
    assert_allclose(np.exp(1j * actual), sign * np.exp(1j * angle), atol=0.01)


def test_patch_is_standardised_resampling_of_blurred_plane():
    keypoints = find_keypoints(NOISE, 1000)
    blurred = cv2.GaussianBlur(NOISE, (0, 0), PATCH_SIGMA)
    is_interior = (abs(keypoints.frames[:, :2] - 30) < 20).all(axis=1)
    assert is_interior.sum() > 20
    frames, patches = keypoints.frames[is_interior], keypoints.patches[is_interior]
    x, y, angles = frames.T[..., None]
    points = x + 1j * y + np.exp(1j * angles) * (PATCH_OFFSETS @ (1, 1j)) - (0.5 + 0.5j)
    maps = (coordinates.astype(np.float32) for coordinates in (points.real, points.imag))
    expected = cv2.remap(blurred, *maps, cv2.INTER_LINEAR)
    expected = (expected - expected.mean(1, keepdims=True)) / expected.std(1, keepdims=True)
    assert_allclose(patches * np.sign((patches * expected).sum(1))[:, None], expected, atol=0.1)


@pytest.mark.parametrize(("gain", "offset"), [(0.5, 40), (-1, 255)])
def test_keypoints_are_invariant_to_contrast_and_negation(gain, offset):
    expected, actual = find_keypoints(NOISE, 40), find_keypoints(gain * NOISE + offset, 40)
    assert_allclose(actual.frames, expected.frames, atol=1e-2)
    assert_allclose(actual.patches, expected.patches, atol=1e-2)


def test_patches_of_mirrored_plane_are_permuted_by_mirrored_patch_order():
    original, mirrored = find_keypoints(NOISE, 1000), find_keypoints(NOISE[:, ::-1].copy(), 1000)
    order, mirrored_order = original.frames[:, 1].argsort(), mirrored.frames[:, 1].argsort()
    assert_allclose(mirrored.frames[mirrored_order, 0], 60 - original.frames[order, 0], atol=1e-3)
    expected = original.patches[order][:, MIRRORED_PATCH_ORDER]
    assert_allclose(mirrored.patches[mirrored_order], expected, atol=0.1)


def test_mask_keeps_exactly_the_keypoints_inside_it():
    mask = np.zeros(NOISE.shape, bool)
    mask[:, :25] = True
    frames = find_keypoints(NOISE, 1000).frames
    assert_array_equal(find_keypoints(NOISE, 1000, mask).frames, frames[frames[:, 0] < 25])


def test_limit_prefers_weak_isolated_blob_to_second_blob_of_a_cluster():
    cluster = [(x, y, 40 + x + 2 * y) for x in (8, 18, 28) for y in (8, 18, 28)]
    keypoints = find_keypoints(draw_blobs([*cluster, (55, 55, 10)]), 8)  # cells of 45 samples
    assert len(keypoints.frames) == 8
    assert_allclose(keypoints.frames[:3, :2], [(28, 28), (55, 55), (18, 28)], atol=0.1)
