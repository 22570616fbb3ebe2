"""Tests of each generator of candidates."""

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.candidates import window_hash
from cliste_cli.retrieval.candidates.global_hash import GlobalHashIndex, compute_dct_signature
from cliste_cli.retrieval.candidates.keypoints import propose_by_keypoints
from cliste_cli.retrieval.candidates.same_template import propose_same_template
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.keypoints.hypotheses import ScaleOctave
from cliste_cli.retrieval.query import Query
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.verification import measure_alignment

CAT, COFFEE = skimage.data.chelsea(), skimage.data.coffee()
OCTAVES = [ScaleOctave(36, 32)]


def test_keypoints_propose_the_homography_of_a_rotated_copy(photo_index):
    pixels, expected = geometry.apply_orientation(CAT, 5)
    hypothesis = next(propose_by_keypoints(photo_index, Cue(Picture("", pixels)), OCTAVES, 4))
    point = np.array([hypothesis.point])
    assert hypothesis.picture_id == 1
    assert hypothesis.homography[:2, :2] == pytest.approx(expected[:2, :2], abs=0.1)
    assert geometry.transform_points(hypothesis.homography, point) == pytest.approx(
        geometry.transform_points(expected, point), abs=8
    )


def test_keypoints_come_only_from_the_region_and_skip_the_excluded_picture(photo_index):
    collage = Cue(Picture("", np.hstack([COFFEE[:300, :300], CAT[:, :300]])))
    for region_mask, expected_id in (([[True, False]], 0), ([[False, True]], 1)):
        hypotheses = propose_by_keypoints(photo_index, collage, OCTAVES, 4, np.array(region_mask))
        assert next(hypotheses).picture_id == expected_id
    hypotheses = propose_by_keypoints(photo_index, collage, OCTAVES, 4, excluded_id=1)
    assert {hypothesis.picture_id for hypothesis in hypotheses} == {0}


def test_window_hashes_propose_one_position_in_each_picture_with_the_source_first(photo_index):
    crop = Query(Picture("", CAT[90:170, 140:220])).crop
    best, other = window_hash.propose_nearest(photo_index, crop, 2)
    assert (best.picture_id, best.x, best.y, other.picture_id) == (1, 140, 90, 0)
    homography = window_hash.compute_crop_homography(crop, best.x, best.y)
    np.testing.assert_allclose(homography, geometry.make_translation(-140, -90))


def test_flat_regions_are_ranked_by_the_fraction_of_positions_that_fit(build_index):
    sky, patched = np.full((128, 128, 3), (120, 170, 230), np.uint8), CAT[:128, :128].copy()
    patched[32:96, 48:112] = sky[0, 0]
    index = build_index(patched=patched, cat=CAT, sky=sky)
    matches = window_hash.propose_flat_regions(index, Query(Picture("", sky[:48, :48])).crop, 5)
    assert [tuple(match) for match in matches] == [(36 / 64, 2, 0, 0), (4 / 64, 0, 48, 32)]


def test_same_template_lists_pictures_of_equal_size_with_the_nearest_first(
    build_index, make_alignment
):
    def fill_template(number):
        pixels = CAT.copy()
        pixels[100:180, 100:200] = COFFEE[60 * number :, 200:][:80, :100]
        return pixels

    variants = {str(number): fill_template(number) for number in range(4)}
    index = build_index(**variants, narrower=CAT[:, :400], unrelated=COFFEE[:300, :451])
    metrics = measure_alignment(make_alignment(variants["2"], variants["0"]), DEFAULT_THRESHOLDS)
    picture_ids = propose_same_template(index, 0, metrics)
    assert (picture_ids[0], sorted(picture_ids)) == (2, [1, 2, 3])


def test_dct_signature_has_unit_norm_ignores_tone_and_is_zero_if_flat():
    signature = compute_dct_signature(CAT[..., 1])
    assert (np.linalg.norm(signature), signature[0, 0]) == (pytest.approx(1), 0)
    assert compute_dct_signature(CAT[..., 1] // 2 + 40) == pytest.approx(signature, abs=0.01)
    assert not compute_dct_signature(np.full((40, 40), 77, np.uint8)).any()


@pytest.mark.parametrize("orientation", range(8))
def test_global_hash_finds_a_small_copy_and_its_orientation(orientation):
    copy = geometry.apply_orientation(
        cv2.resize(CAT[..., 1], (90, 60), interpolation=cv2.INTER_AREA), orientation
    )[0]
    signatures = dict(enumerate(map(compute_dct_signature, (CAT[..., 1], COFFEE[..., 1], copy))))
    similar = GlobalHashIndex(signatures).propose(signatures[0], 0, 2, DEFAULT_THRESHOLDS)
    assert similar == {2: orientation}
