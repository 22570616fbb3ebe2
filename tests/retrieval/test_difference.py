"""Tests of the difference: where two aligned pictures differ."""

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.retrieval.cue import convert_to_luma
from cliste_cli.retrieval.difference import (
    PIXEL_SIGMA,
    compute_colour_excess,
    compute_difference,
    match_tone,
)
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.synth.edits import compress_as_jpeg

CAT = skimage.data.chelsea()[:296, :448]
LUMA = convert_to_luma(CAT).astype(np.float32)
TOLERANCE = DEFAULT_THRESHOLDS.copy_tolerance


def compare_with_cat(plane):
    return compute_difference(plane, LUMA, PIXEL_SIGMA, DEFAULT_THRESHOLDS)


def test_compression_leaves_the_same_pixels():
    compressed = convert_to_luma(compress_as_jpeg(CAT, 50)).astype(np.float32)
    assert compare_with_cat(compressed).has_same_pixels(TOLERANCE)


def test_only_the_block_of_a_small_mark_differs():
    marked = LUMA.copy()
    marked[83:85, 163:165] += 60
    difference = compare_with_cat(marked)
    assert difference.excess.shape == (37, 56)
    assert np.argwhere(difference.excess > TOLERANCE).tolist() == [[10, 20]]
    assert not difference.has_same_pixels(TOLERANCE)


def test_unknown_samples_are_skipped_and_hide_no_other_change():
    plane = LUMA.copy()
    plane[:, :300] = -1
    assert compare_with_cat(plane).has_same_pixels(TOLERANCE)
    plane[100:104, 400:404] += 60
    assert not compare_with_cat(plane).has_same_pixels(TOLERANCE)


def test_subpixel_shift_is_measured_and_is_no_change():
    difference = compare_with_cat(cv2.getRectSubPix(LUMA, (448, 296), (224, 147.5)))
    assert difference.shift == pytest.approx(0.5, abs=0.03)
    assert difference.has_same_pixels(TOLERANCE)


def test_tone_curve_is_a_change_until_it_is_matched():
    brighter = 255 * (LUMA / 255) ** 0.5
    assert not compare_with_cat(brighter).has_same_pixels(TOLERANCE)
    assert abs(match_tone(brighter, LUMA) - LUMA).mean() < 0.2


def test_colour_excess_is_the_height_of_a_local_tint():
    chroma = np.full((96, 96, 2), 128, np.float32)
    tinted = chroma.copy()
    tinted[:24, :24, 1] += 10
    assert compute_colour_excess(chroma, tinted, DEFAULT_THRESHOLDS) == pytest.approx(10, abs=0.1)
    assert compute_colour_excess(chroma, chroma + 1, DEFAULT_THRESHOLDS) == pytest.approx(-1.5)
