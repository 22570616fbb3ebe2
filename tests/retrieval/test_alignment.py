"""Tests of alignment: from a hypothesis to a homography."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import align_hypothesis, simplify_alignment
from cliste_cli.retrieval.keypoints.hypotheses import AffineHypothesis
from cliste_cli.retrieval.refinement import compute_gauss_newton_step, smooth_plane
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS

CAT = skimage.data.chelsea()
PERSPECTIVE = np.array([[0.9, 0.15, 5], [-0.1, 0.95, 40], [2e-4, -1e-4, 1]])
CENTRE = 220.0, 150.0
POINTS = geometry.get_corners(60, 40, 330, 220)


def align_from_rough_guess(alignment, support=0.5):
    guess = geometry.make_translation(2, -2) @ geometry.approximate_affine(PERSPECTIVE, *CENTRE)
    hypothesis = AffineHypothesis(0, guess, CENTRE, 4, support)
    return align_hypothesis(alignment.cue, alignment.reference_luma, hypothesis, DEFAULT_THRESHOLDS)


@pytest.mark.parametrize(
    "tone_curve", [np.arange(256), np.arange(256)[::-1], 16 * np.arange(256) ** 0.5]
)
def test_rough_hypothesis_converges_to_the_homography_under_any_tone(make_alignment, tone_curve):
    warped = cv2.warpPerspective(CAT, geometry.to_pixel_centres(PERSPECTIVE), (420, 320))
    alignment = align_from_rough_guess(make_alignment(tone_curve.astype(np.uint8)[warped], CAT))
    assert geometry.transform_points(alignment.homography, POINTS) == pytest.approx(
        geometry.transform_points(PERSPECTIVE, POINTS), abs=0.25
    )


def test_hypothesis_in_an_unrelated_picture_is_dropped(make_alignment):
    assert align_from_rough_guess(make_alignment(skimage.data.astronaut(), CAT)) is None


def test_overlap_and_scales_follow_from_the_homography(make_alignment):
    homography = geometry.make_scaling(2, 0.5) @ geometry.make_translation(-100, -40)
    alignment = make_alignment(CAT[:100, :200], CAT, homography)
    assert alignment.box == pytest.approx((100, 40, 100, 200))
    assert alignment.scales == pytest.approx((2, 0.5))
    assert alignment.is_plausible(DEFAULT_THRESHOLDS)
    assert not alignment.is_plausible(replace(DEFAULT_THRESHOLDS, max_anisotropy=3.9))


def test_simplification_rounds_a_nearly_integer_shift_and_keeps_perspective(make_alignment):
    nearly_shift = np.array([[1.0001, 0.0002, -7.03], [0, 0.9999, 3.02], [0, 0, 1]])
    simple = simplify_alignment(make_alignment(CAT, CAT, nearly_shift), POINTS, 4)
    np.testing.assert_array_equal(simple.homography, geometry.make_translation(-7, 3))
    alignment = make_alignment(CAT, CAT, PERSPECTIVE)
    assert simplify_alignment(alignment, POINTS, 4) is alignment


def test_gauss_newton_step_recovers_a_subsample_shift():
    plane = cv2.GaussianBlur(CAT[100:160, 100:160, 1].astype(np.float32), (0, 0), 1.5)
    shifted = cv2.getRectSubPix(plane, (50, 50), (29.2, 29.5))
    step, size, inliers = compute_gauss_newton_step(
        *map(smooth_plane, (shifted, plane[5:55, 5:55]))
    )
    assert geometry.transform_points(step, np.array([[25.0, 25]]))[0] == pytest.approx(
        [25.3, 25], abs=0.04
    )
    assert (size, inliers) == (pytest.approx(0.3, abs=0.04), pytest.approx(1, abs=0.05))
