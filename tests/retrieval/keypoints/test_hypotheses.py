"""Tests of keypoint correspondences and the affine hypotheses that they give."""

import cv2
import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.keypoints import hypotheses
from cliste_cli.retrieval.keypoints.hypotheses import ScaleOctave, find_correspondences

AFFINE = np.array([[0.8, -0.5, 30], [0.6, 0.9, -20], [0, 0, 1]])
POINTS = np.array([[10.0, 10], [90, 20], [30, 80], [70, 60]])
SOURCE = skimage.data.astronaut()


@pytest.fixture(scope="module")
def index():
    pictures = Picture("cat", skimage.data.chelsea()), Picture("astronaut", SOURCE)
    return SearchIndex([IndexSegment.from_pictures(pictures)])


def make_correspondences(affine=AFFINE, points=POINTS, weight=1.0, picture_id=0):
    """Return exact correspondences of `points` under `affine`, with a cell size of 4."""
    cue_points = geometry.transform_points(affine, points)
    rows = np.column_stack([points, cue_points])
    return np.array([[picture_id, weight, 4, *row, *affine[:2, :2].flat] for row in rows])


def list_hypotheses(*correspondence_sets):
    correspondences = np.concatenate(correspondence_sets)
    return list(hypotheses.generate_hypotheses(correspondences))


def test_consistent_correspondences_give_one_exact_hypothesis():
    (hypothesis,) = list_hypotheses(make_correspondences(weight=0.5, picture_id=7))
    assert (hypothesis.picture_id, hypothesis.cell_size, hypothesis.support) == (7, 4, 2)
    assert hypothesis.point == (10, 10)
    assert_allclose(hypothesis.homography, AFFINE, atol=1e-9)


@pytest.mark.parametrize("error", [geometry.make_translation(90, 0), geometry.make_rotation(1)])
def test_outlier_in_position_or_matrix_gets_its_own_hypothesis(error):
    outlier = make_correspondences(AFFINE @ error, np.zeros((1, 2)), weight=1.5)
    best, second = list_hypotheses(outlier, make_correspondences())
    assert (best.support, second.support) == (4, 1.5)
    assert_allclose(best.homography, AFFINE, atol=1e-9)
    assert_allclose(second.homography, AFFINE @ error, atol=1e-9)


def test_positions_of_inliers_correct_error_in_their_matrices():
    correspondences = make_correspondences(points=4 * POINTS)
    correspondences[:, hypotheses.COLUMN_MATRIX :] *= 1.15  # an error of up to 0.135
    (hypothesis,) = list_hypotheses(correspondences)
    assert_allclose(hypothesis.homography[:2, :2], AFFINE[:2, :2], atol=0.025)


def test_inlier_at_position_of_seed_has_reduced_weight():
    (hypothesis,) = list_hypotheses(make_correspondences(points=np.array([[9.0, 9], [10, 10]])))
    assert hypothesis.support == pytest.approx(1 + hypotheses.COLOCATED_WEIGHT)


def test_hypotheses_are_sorted_by_support_and_limited_per_picture():
    shifts = [geometry.make_translation(500 * i, 0) for i in range(5)]
    sets = [make_correspondences(shift, weight=i + 1) for i, shift in enumerate(shifts)]
    results = list_hypotheses(*sets, make_correspondences(weight=4.5, picture_id=1))
    expected = [(0, 20), (1, 18), (0, 16), (0, 12)]
    assert [(result.picture_id, result.support) for result in results] == expected


@pytest.mark.parametrize(("angle", "scale_x", "scale_y"), [(0.7, 0.8, 0.8), (-2, -1.2, 1.2)])
def test_best_hypothesis_recovers_rotation_scale_and_mirroring(index, angle, scale_x, scale_y):
    expected = (
        geometry.make_translation(128, 128)
        @ geometry.make_rotation(angle)
        @ geometry.make_scaling(scale_x, scale_y)
        @ geometry.make_translation(-256, -256)
    )
    pixels = cv2.warpPerspective(SOURCE, geometry.to_pixel_centres(expected), (256, 256))
    octaves = [ScaleOctave(50, 100)]
    best, *_ = list_hypotheses(find_correspondences(index, Cue(Picture("", pixels)), octaves, 4))
    assert best.picture_id == 1
    assert_allclose(best.homography[:2, :2], expected[:2, :2], atol=0.05)
    assert_allclose(best.homography @ (*best.point, 1), expected @ (*best.point, 1), atol=5)


def test_excluded_and_hidden_regions_give_no_correspondences(index):
    hidden_mask = np.zeros(SOURCE.shape[:2], bool)
    hidden_mask[256:] = True
    cue, right_half = Cue(Picture("", SOURCE).hide(hidden_mask)), np.array([[False, True]])
    correspondences = find_correspondences(index, cue, [ScaleOctave(100, 100)], 1, right_half)
    cue_points = correspondences[:, [hypotheses.COLUMN_U, hypotheses.COLUMN_V]]
    assert len(cue_points) > 30
    assert_allclose(cue_points.max(axis=0), (250, 250), atol=12)


def test_octave_finer_than_cue_pixels_gives_no_correspondences_or_hypotheses(index):
    cue = Cue(Picture("", SOURCE[:64, :64]))
    correspondences = find_correspondences(index, cue, [ScaleOctave(128, 100)], 4)
    assert correspondences.shape == (0, 11)
    assert list_hypotheses(correspondences) == []
