"""Tests of box-filtered resampling."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.sampling import IntegralImage, SampleGrid

LUMA = np.random.default_rng(0).integers(256, size=(24, 36), dtype=np.uint8)


def compute_block_means(plane, block_height, block_width):
    blocks = plane.reshape(len(plane) // block_height, block_height, -1, block_width)
    return blocks.mean(axis=(1, 3))


@pytest.mark.parametrize(
    ("box", "expected_grid"),
    [
        ((0, 0, 64, 32), (0, 0, 8, 4, 8)),
        ((5, 9, 40, 30), (8, 12, 8, 3, 4)),
        ((4.05, -7, 15.9, 23), (4, 0, 8, 2, 2)),  # within the tolerance, and clipped at the origin
        ((1, 1, 2, 2), (4, 4, 8, 0, 0)),
    ],
)
def test_grid_has_whole_cells_inside_box_aligned_with_thumbnail(box, expected_grid):
    assert SampleGrid.from_box(box, 8) == expected_grid


def test_grid_transforms_map_cells_to_pixels_and_back():
    grid = SampleGrid(12, 4, 8, 3, 5)
    assert_allclose(grid.to_picture @ (2, 1, 1), (28, 12, 1))
    assert_allclose(grid.from_picture @ grid.to_picture, np.eye(3))


@pytest.mark.parametrize("factor", [1, 3])
def test_thumbnail_and_its_integral_image_give_same_block_means(factor):
    grid = SampleGrid(8, 4, 4 * factor, 4, 5)
    expected = compute_block_means(LUMA[1:, 2:][: 4 * factor, : 5 * factor], factor, factor)
    assert_allclose(grid.sample_thumbnail(LUMA), expected, atol=1e-3)
    integral_image = IntegralImage.from_thumbnail(LUMA)
    assert_allclose(integral_image.sample_grid(grid, np.eye(3)), expected, atol=1e-3)


def test_sample_and_downsample_weight_partial_pixels_by_area():
    expected = compute_block_means(LUMA.repeat(2, axis=1), 4, 3)  # cells of 1.5 × 4 pixels
    integral_image = IntegralImage.from_luma(LUMA, np.eye(3))
    assert_allclose(integral_image.downsample(np.array([1.5, 4]), 6, 24), expected, atol=1e-2)
    sampled = integral_image.sample(geometry.make_scaling(1.5, 4), 6, 24)
    assert_allclose(sampled, expected, atol=1e-2)


def test_sample_of_linear_ramp_under_perspective_equals_ramp_at_cell_centres():
    y, x = np.indices((60, 60))
    integral_image = IntegralImage.from_luma((3 * x + y).astype(np.uint8), np.eye(3))
    homography = np.array([[3, -1, 20], [1, 3, 10], [0.01, 0.005, 1]])
    centres = np.argwhere(np.ones((7, 8)))[:, ::-1] + 0.5
    expected = (geometry.transform_points(homography, centres) - 0.5) @ (3, 1)
    assert_allclose(integral_image.sample(homography, 7, 8).ravel(), expected, atol=0.2)


def test_cells_outside_picture_or_behind_camera_are_unknown():
    integral_image = IntegralImage.from_luma(LUMA, np.eye(3))
    shifted = integral_image.sample(geometry.make_translation(-2, 21), 5, 6)
    assert_allclose(shifted[:3, 2:], LUMA[21:, :4], atol=1e-2)
    assert (shifted[3:] == -1).all()
    assert (shifted[:, :2] == -1).all()
    assert (integral_image.sample(-np.eye(3), 3, 3) == -1).all()


def test_cell_with_one_unknown_pixel_is_unknown():
    unknown_mask = np.zeros(LUMA.shape, bool)
    unknown_mask[9, 14] = True
    integral_image = IntegralImage.from_luma(LUMA, np.eye(3), unknown_mask)
    sampled = integral_image.sample(geometry.make_scaling(4, 4), 6, 9)
    assert np.argwhere(sampled == -1).tolist() == [[2, 3]]
    assert_array_equal(integral_image.downsample(np.array([4.0, 4.0]), 6, 9) == -1, sampled == -1)
