"""Tests of homographies, boxes and polygons."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cliste_cli.retrieval import geometry

PERSPECTIVE = np.array([[1.2, 0.3, 5], [-0.2, 0.9, 7], [1e-3, -2e-3, 1]])


def project_points(homography, points):
    projected = np.column_stack([points, np.ones(len(points))]) @ homography.T
    return projected[:, :2] / projected[:, 2:]


def test_composed_transform_scales_then_rotates_then_translates():
    transform = (
        geometry.make_translation(10, 20)
        @ geometry.make_rotation(np.pi / 2)
        @ geometry.make_scaling(2, 3)
    )
    assert_allclose(geometry.transform_points(transform, np.eye(2)), [[10, 22], [7, 20]])


def test_transform_points_divides_by_depth():
    points = np.random.default_rng(0).uniform(0, 100, (9, 2))
    expected = project_points(PERSPECTIVE, points)
    assert_allclose(geometry.transform_points(PERSPECTIVE, points), expected)


def test_fit_homography_recovers_known_perspective():
    corners = geometry.get_corners(0, 0, 100, 80)
    fitted = geometry.fit_homography(corners, project_points(PERSPECTIVE, corners))
    assert_allclose(fitted, PERSPECTIVE, rtol=1e-4)


def test_pixel_centre_convention_makes_opencv_mirror_exactly():
    image = np.arange(12, dtype=np.float32).reshape(3, 4)
    mirror = geometry.make_translation(4, 0) @ geometry.make_scaling(-1, 1)
    warped = cv2.warpPerspective(image, geometry.to_pixel_centres(mirror), (4, 3))
    assert_array_equal(warped, image[:, ::-1])


@pytest.mark.parametrize("orientation", range(8))
def test_orientation_homography_maps_each_pixel_to_its_new_position(orientation):
    image = np.arange(12).reshape(3, 4)
    expected = np.fliplr(image) if orientation & 1 else image
    expected = np.flipud(expected) if orientation & 2 else expected
    oriented, homography = geometry.apply_orientation(image, orientation)
    assert_array_equal(oriented, expected.T if orientation & 4 else expected)
    centres = np.argwhere(image >= 0)[:, ::-1] + 0.5
    x, y = geometry.transform_points(homography, centres).astype(int).T
    assert_array_equal(oriented[y, x], image.ravel())


def test_corners_run_clockwise_and_bounding_box_inverts_them():
    corners = geometry.get_corners(1, 2, 30, 40)
    assert corners.tolist() == [[1, 2], [31, 2], [31, 42], [1, 42]]
    assert geometry.get_bounding_box(corners[::-1]) == (1, 2, 30, 40)


def test_affine_approximation_has_value_and_derivative_of_homography():
    points = np.array([[40, 30], [40.001, 30], [40, 30.001]])
    affine = geometry.approximate_affine(PERSPECTIVE, 40, 30)
    assert affine[2].tolist() == [0, 0, 1]
    expected = project_points(PERSPECTIVE, points)
    assert_allclose(project_points(affine, points), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("offset", "expected_box"),
    [((5, 5), (0, 0, 40, 30)), ((-10, 40), (10, 0, 30, 10)), ((85, -20), (0, 20, 15, 10))],
)
def test_overlap_of_translated_box_is_intersection_of_rectangles(offset, expected_box):
    translation = geometry.make_translation(*offset)
    polygon = geometry.compute_overlap(translation, (0, 0, 40, 30), (100, 50))
    assert geometry.get_bounding_box(polygon) == pytest.approx(expected_box)
    assert geometry.compute_area(polygon) == pytest.approx(expected_box[2] * expected_box[3])


def test_overlap_of_square_rotated_45_degrees_is_regular_octagon():
    transform = geometry.make_translation(5, 5) @ geometry.make_rotation(np.pi / 4)
    polygon = geometry.compute_overlap(transform, (-5, -5, 10, 10), (10, 10))
    assert len(polygon) == 8
    assert geometry.compute_area(polygon) == pytest.approx(200 * (2**0.5 - 1))


def test_disjoint_boxes_have_empty_overlap():
    polygon = geometry.compute_overlap(geometry.make_translation(60, 0), (0, 0, 9, 9), (50, 50))
    assert polygon.shape == (0, 2)
    assert geometry.compute_area(polygon) == 0
