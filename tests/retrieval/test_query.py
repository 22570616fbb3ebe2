"""Tests of the query and its variants."""

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval.cue import fill_hidden_pixels, find_detailed_windows
from cliste_cli.retrieval.query import (
    Query,
    find_changed_region,
    make_dewarped_variant,
    make_white_variant,
)
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.verification import measure_alignment

CAT = skimage.data.chelsea()
DISC_MASK = np.hypot(*np.ogrid[-50:50, -50:50]) < 40


def draw_disc(background):
    return np.where(DISC_MASK[..., None], CAT[100:200, 100:200], np.uint8(background))


def test_hidden_pixel_is_interpolated_only_beside_a_visible_one():
    pixels = np.tile(np.arange(0, 70, 10, dtype=np.uint8), (7, 1))[..., None]
    hidden_mask = np.zeros((7, 7), bool)
    hidden_mask[1, 1] = hidden_mask[3:6, 3:6] = True
    filled, unknown_mask = fill_hidden_pixels(pixels * ~hidden_mask[..., None], hidden_mask)
    assert (filled[1, 1, 0], filled[4, 4, 0]) == (10, 128)
    assert np.argwhere(unknown_mask).tolist() == [[4, 4]]


def test_most_detailed_visible_window_comes_first():
    pixels = np.full((128, 384, 3), 90, np.uint8)
    pixels[:, 256:] = np.random.default_rng(0).integers(256, size=(128, 128, 3))
    pixels[:, :128] = CAT[100:228, 100:228]
    picture, hidden_mask = Picture("", pixels), np.tile(np.arange(384) >= 256, (128, 1))
    assert find_detailed_windows(picture, 128)[0] == (slice(0, 128), slice(256, 384))
    assert find_detailed_windows(picture.hide(hidden_mask), 128)[0][1] == slice(0, 128)


@pytest.mark.parametrize(
    ("height", "width", "is_small", "is_small_or_narrow"),
    [
        (128, 128, True, True),
        (192, 192, False, True),
        (100, 400, False, True),
        (200, 200, False, False),
    ],
)
def test_query_is_classified_by_its_size(height, width, is_small, is_small_or_narrow):
    query = Query(Picture("", CAT[:height, :width]))
    assert (query.is_small, query.is_small_or_narrow) == (is_small, is_small_or_narrow)


def test_transparent_background_becomes_white():
    cut_out = Picture("", draw_disc(0)).hide(~DISC_MASK)
    variant = make_white_variant(cut_out, None, DEFAULT_THRESHOLDS)
    np.testing.assert_array_equal(variant.picture.pixels, draw_disc(255))


def test_plain_background_becomes_white_only_if_the_reference_has_a_white_one(make_alignment):
    picture = Picture("", draw_disc((0, 0, 255)))
    on_white, on_grey = (make_alignment(picture.pixels, draw_disc(level)) for level in (255, 99))
    variant = make_white_variant(picture, on_white, DEFAULT_THRESHOLDS)
    np.testing.assert_array_equal(variant.picture.pixels, draw_disc(255))
    assert make_white_variant(picture, on_grey, DEFAULT_THRESHOLDS) is None
    assert make_white_variant(Picture("", CAT), on_white, DEFAULT_THRESHOLDS) is None


def test_dewarping_restores_a_wavy_copy_and_skips_a_straight_one(make_alignment):
    y, x = np.indices(CAT.shape[:2], np.float32)
    maps = x + 4 * np.sin(y / 45), y + 4 * np.sin(x / 60)
    wavy = cv2.remap(CAT, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    variant = make_dewarped_variant(make_alignment(wavy, CAT), DEFAULT_THRESHOLDS)
    error, original_error = (
        abs(image - CAT.astype(int)).mean() for image in (variant.picture.pixels, wavy)
    )
    assert error < 0.4 * original_error
    assert variant.dewarped_fraction > 0.3
    assert make_dewarped_variant(make_alignment(CAT, CAT), DEFAULT_THRESHOLDS) is None


def test_changed_region_covers_a_pasted_patch(make_alignment):
    edited = CAT[:256, :256].copy()
    edited[64:128, 128:192] = skimage.data.gravel()[:64, :64, None]
    mask = find_changed_region(measure_alignment(make_alignment(edited, CAT), DEFAULT_THRESHOLDS))
    assert mask[72:120, 136:184].all()
    assert mask.sum() == mask[40:152, 104:216].sum()
