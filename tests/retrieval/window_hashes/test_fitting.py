"""Tests of cue crops and of their registration against a thumbnail."""

import numpy as np
import pytest
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.thumbnail import make_thumbnail
from cliste_cli.retrieval.verification import check_crop, is_better_fit
from cliste_cli.retrieval.window_hashes.fitting import OCCLUSION_COST, CropFit, CueCrop, fit_crop

CAT = skimage.data.chelsea()
THUMBNAIL = make_thumbnail(CAT)
X, Y, SIDE = 144, 96, 64  # a box that is aligned with the thumbnail's tiles
STORED_LUMA = THUMBNAIL.luma[24:40, 36:52].astype(int)  # of that box


def make_crop(pixels=CAT, x=X, y=Y, hidden_mask=None):
    picture = Picture("", pixels) if hidden_mask is None else Picture("", pixels).hide(hidden_mask)
    return CueCrop.from_picture(picture, (slice(y, y + SIDE), slice(x, x + SIDE)))


def make_crop_with_hole():
    """Return the crop with rows 19 to 30 and columns 39 to 50 hidden."""
    hidden_mask = np.zeros(CAT.shape[:2], bool)
    hidden_mask[Y + 19 : Y + 31, X + 39 : X + 51] = True
    return make_crop(hidden_mask=hidden_mask)


def fit_to_cat(crop, x=X, y=Y):
    return fit_crop(crop, THUMBNAIL.luma, THUMBNAIL.chroma, x, y)


def compute_coding_cost(differences):
    return np.log1p(np.abs(differences)).sum()


def make_fit(evidence, fine_evidence, occluded_fraction=0.0):
    """Return a fit whose explained fractions are `evidence` / 500 and `fine_evidence` / 200."""
    return CropFit(evidence, 499, 499, fine_evidence, 199, 199, occluded_fraction)


def test_block_means_are_rounded_means_at_every_offset():
    crop = make_crop()
    luma_blocks = sliding_window_view(crop.ycbcr[..., 0], (4, 4))
    chroma_blocks = sliding_window_view(crop.ycbcr[..., 1:], (16, 16), axis=(0, 1))
    assert_array_equal(crop.luma_means, np.floor(luma_blocks.mean(axis=(2, 3)) + 0.5))
    assert_array_equal(crop.chroma_means, np.floor(chroma_blocks.mean(axis=(3, 4)) + 0.5))
    assert_array_equal(crop.luma_means[::4, ::4], STORED_LUMA)


def test_block_that_overlaps_interior_of_hole_is_unknown():
    expected = np.zeros((61, 61), bool)
    expected[20 - 3 : 30, 40 - 3 : 50] = True  # the hole's outermost pixels are interpolated
    assert_array_equal(make_crop_with_hole().luma_means < 0, expected)


@pytest.mark.parametrize(
    "transform_crop",
    [
        lambda crop: crop.apply_orientation(5),
        lambda crop: crop.resize(1.5),
        lambda crop: crop.warp(geometry.make_translation(-7, -3), (50, 40)),
    ],
)
def test_transformed_crop_tracks_position_of_pixels_and_hole(transform_crop):
    crop = transform_crop(make_crop_with_hole())
    hole_centre = np.argwhere(crop.unknown_mask).mean(axis=0)[::-1] + 0.5
    assert_allclose(crop.cue_to_crop @ (X + 45, Y + 25, 1), (*hole_centre, 1), atol=0.5)
    x, y, _ = (crop.cue_to_crop @ (X + 12.5, Y + 8.5, 1)).astype(int)
    assert_allclose(crop.ycbcr[y, x], make_crop().ycbcr[8, 12], atol=6)


def test_warp_marks_pixels_outside_crop_as_unknown():
    warped = make_crop().warp(geometry.make_translation(5, 0), (SIDE, SIDE))
    assert_array_equal(warped.unknown_mask > 0, np.indices((SIDE, SIDE))[1] < 5)


def test_exact_crop_saves_whole_coding_cost_of_its_differences():
    vertical, horizontal = np.diff(STORED_LUMA, axis=0), np.diff(STORED_LUMA, axis=1)
    cost = compute_coding_cost([vertical[:, :-1], horizontal[:-1]])
    fine_cost = compute_coding_cost(np.diff(vertical, axis=1))
    x, y, fit = fit_to_cat(crop := make_crop())
    assert (x, y) == (X, Y)
    assert fit == pytest.approx((cost, cost, cost, fine_cost, fine_cost, fine_cost, 0), rel=1e-5)
    assert fit.score == pytest.approx(1)
    assert crop.fine_detail == pytest.approx(fine_cost, rel=1e-5)


@pytest.mark.parametrize(("dx", "dy"), [(1, 0), (-2, 1), (2, -2)])
def test_fit_converges_from_nearby_position(dx, dy):
    x, y, fit = fit_to_cat(make_crop(x=133, y=91), 133 + dx, 91 + dy)
    assert (x, y, fit.score) == (133, 91, pytest.approx(1))


def test_brightness_offset_costs_twice_its_coding_cost():
    brighter = CueCrop(make_crop().ycbcr + np.uint8([10, 0, 0]), None, np.eye(3))
    _, _, fit = fit_to_cat(brighter)
    assert fit.max_evidence - fit.evidence == pytest.approx(2 * np.log1p(10), abs=0.01)


def test_brightness_gain_is_compensated():
    x, y, fit = fit_to_cat(make_crop((0.7 * CAT).astype(np.uint8)))
    assert (x, y, fit.occluded_fraction) == (X, Y, 0)
    assert fit.explained_fraction > 0.7


def test_chroma_error_costs_its_coding_cost_over_root_of_tile_count():
    _, _, fit = fit_crop(make_crop(), THUMBNAIL.luma, THUMBNAIL.chroma + np.uint8([3, 0]), X, Y)
    assert fit.max_evidence - fit.evidence == pytest.approx(16 * np.log1p(3) / 4, abs=0.01)


def test_overwritten_samples_count_as_occluded_and_cost_a_constant():
    thumbnail_luma = THUMBNAIL.luma.copy()
    thumbnail_luma[24:28, 36:52] ^= 128  # the top quarter of the box
    _, _, fit = fit_crop(make_crop(), thumbnail_luma, THUMBNAIL.chroma, X, Y)
    assert fit.occluded_fraction == 0.25
    expected = fit.max_unoccluded_evidence - 64 * OCCLUSION_COST
    assert fit.evidence == pytest.approx(expected, abs=0.01)


def test_hidden_samples_do_not_count_as_occluded():
    _, _, fit = fit_to_cat(make_crop_with_hole())
    assert fit.occluded_fraction == 0
    assert fit.fine_evidence == pytest.approx(fit.max_fine_evidence, rel=0.05)


def test_only_true_position_passes_thresholds():
    assert check_crop(fit_to_cat(make_crop())[2], 1, DEFAULT_THRESHOLDS) is None
    assert check_crop(fit_to_cat(make_crop(), 250, 180)[2], 1, DEFAULT_THRESHOLDS) is not None


@pytest.mark.parametrize(
    ("fit", "runner_up_score", "expected"),
    [
        (make_fit(110, 55), 1, True),  # by fine detail, whatever the runner-up
        (make_fit(110, 50), 0, False),  # 50 nats × 0.25 is too little fine evidence
        (make_fit(90, 55), 0, False),
        (make_fit(110, 55, 0.5), 0, False),
        (make_fit(200, 0), 0.2, True),  # by coarse detail and a margin
        (make_fit(200, 0), 0.3, False),
        (make_fit(170, 0), 0, False),
        (make_fit(200, -30), 0, False),
        (make_fit(200, 0, 0.4), 0, False),
    ],
)
def test_fit_passes_by_fine_detail_or_by_margin_in_coarse_detail(fit, runner_up_score, expected):
    assert (check_crop(fit, fit.score - runner_up_score, DEFAULT_THRESHOLDS) is None) is expected


def test_required_margin_grows_with_unexplained_evidence():
    assert is_better_fit(make_fit(499, 0), make_fit(489, 0), DEFAULT_THRESHOLDS)
    assert not is_better_fit(make_fit(499, 0), make_fit(492, 0), DEFAULT_THRESHOLDS)
    assert not is_better_fit(make_fit(299, 0), make_fit(274, 0), DEFAULT_THRESHOLDS)
    assert is_better_fit(make_fit(299, 0), make_fit(269, 0), DEFAULT_THRESHOLDS)
