"""Tests of verification, and of the measurements that it decides by."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.matching.block_statistics import BlockStatistics
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.verification import check_template, verify_alignment

CAT, ASTRONAUT = skimage.data.chelsea(), skimage.data.astronaut()[:300, :451]


@pytest.fixture
def verify_pair(make_alignment):
    def verify_pixels(cue_pixels, reference_pixels=CAT, homography=None, **threshold_values):
        alignment = make_alignment(cue_pixels, reference_pixels, homography)
        return verify_alignment(0, alignment, replace(DEFAULT_THRESHOLDS, **threshold_values))

    return verify_pixels


def test_block_statistics_give_the_gain_and_polarity_of_a_negative():
    plane = np.random.default_rng(0).uniform(0, 255, (33, 33)).astype(np.float32)
    blocks = BlockStatistics(200 - plane / 2, plane)
    assert (blocks.polarity, blocks.gain) == (-1, pytest.approx(0.5))
    assert blocks.correlation == pytest.approx(np.ones((8, 8)))
    assert (blocks.overall_lost_fraction, blocks.changed_mask.sum()) == (0, 0)


def test_faithful_copy_is_verified_with_full_coverage_and_no_change(verify_pair):
    candidate = verify_pair(CAT)
    assert (candidate.rejection, candidate.changed_fraction) == (None, 0)
    assert candidate.score == pytest.approx(1, abs=0.01)
    assert candidate.metrics.coverage == pytest.approx((448 / 451, 1))
    assert check_template(candidate, DEFAULT_THRESHOLDS) is None


def test_unrelated_picture_is_rejected_for_lack_of_evidence(verify_pair):
    candidate = verify_pair(ASTRONAUT)
    assert candidate.rejection.startswith("min_evidence: got ")
    assert candidate.rejection.endswith(", expected above 14")
    assert candidate.score < 0.02


def test_pasted_crop_matches_in_its_box_and_is_rejected_if_as_small_as_a_logo(verify_pair):
    def paste_cat(side):
        pixels = skimage.data.astronaut()  # larger than the cat, so that their frames differ
        pixels[48 : 48 + side, 128 : 128 + side] = CAT[48 : 48 + side, 128 : 128 + side]
        return verify_pair(pixels)

    assert paste_cat(192).is_verified
    assert paste_cat(192).metrics.matched_box == pytest.approx((128, 48, 192, 192), abs=4)
    assert paste_cat(96).rejection.startswith("min_coverage: got 0.0")


def test_thresholds_that_are_passed_in_decide(verify_pair):
    crop, shift = CAT[100:164, 150:214], geometry.make_translation(-150, -100)
    assert verify_pair(crop, CAT, shift).is_verified
    assert verify_pair(crop, CAT, shift, min_evidence=99).rejection.endswith("expected above 99")


def test_blurred_noisy_copy_is_verified_on_a_coarser_grid(verify_pair):
    noise = np.random.default_rng(0).normal(0, 20, CAT.shape[:2])[..., None]
    candidate = verify_pair((cv2.GaussianBlur(CAT, (0, 0), 4) + noise).clip(0, 255).astype("u1"))
    assert (candidate.is_verified, candidate.metrics.is_coarse) == (True, True)


def test_other_picture_in_the_same_frame_is_a_template(verify_pair):
    def add_frame(pixels):
        framed = np.dstack([skimage.data.gravel()[:320, :420]] * 3)
        framed[64:256, 80:340] = pixels[:192, :260]
        return framed

    candidate = verify_pair(add_frame(ASTRONAUT), add_frame(CAT))
    assert candidate.is_verified
    assert check_template(candidate, DEFAULT_THRESHOLDS).startswith("min_copy_log_odds: got -")


def test_threshold_check_names_the_field_and_both_values():
    assert DEFAULT_THRESHOLDS.check("max_lost_fraction", 0.44) is None
    expected = "max_lost_fraction: got 0.667, expected below 0.45"
    assert DEFAULT_THRESHOLDS.check("max_lost_fraction", 2 / 3) == expected


def test_reason_does_not_round_the_value_to_the_limit():
    reason = DEFAULT_THRESHOLDS.check("max_occluded_fraction", 0.5004)
    assert reason == "max_occluded_fraction: got 0.5004, expected below 0.5"
