"""Tests of pairwise comparison and the selection of matches."""

from functools import partial

import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment
from cliste_cli.retrieval.candidate_list import merge_candidates
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.matching.pairwise import PairwiseResult, compare_candidates
from cliste_cli.retrieval.reranking import select_matches
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.retrieval.verification import verify_alignment
from cliste_cli.synth.edits import compress_as_jpeg

CAT, GRAVEL = skimage.data.chelsea(), skimage.data.gravel()


def fill_template(number):
    """Return the cat with one of several textures in a box on the right."""
    pixels = CAT.copy()
    pixels[120:184, 340:404] = GRAVEL[64 * number :, :64, None][:64]
    return pixels


def verify_all(index, cue_pixels, homography=None):
    cue, homography = Cue(Picture("", cue_pixels)), np.eye(3) if homography is None else homography
    return [
        verify_alignment(n, Alignment(cue, index.get_luma(n), homography), DEFAULT_THRESHOLDS)
        for n in range(len(index.sizes))
    ]


def rerank_candidates(index, candidates):
    compare = partial(compare_candidates, index, DEFAULT_THRESHOLDS)
    return select_matches(index, candidates, compare, DEFAULT_THRESHOLDS)


@pytest.fixture(scope="module")
def template_index(build_index):
    return build_index(a=fill_template(0), b=fill_template(1))


@pytest.mark.parametrize(
    ("cue_pixels", "expected"),
    [
        (fill_template(0), PairwiseResult.FIRST),
        (fill_template(1), PairwiseResult.SECOND),
        (fill_template(2), PairwiseResult.NEITHER),
        (CAT[:, :300], PairwiseResult.TIE),
    ],
)
def test_pair_is_decided_where_its_pictures_differ(template_index, cue_pixels, expected):
    candidates = verify_all(template_index, cue_pixels)
    assert compare_candidates(template_index, DEFAULT_THRESHOLDS, *candidates) is expected


def test_better_picture_matches_though_it_is_listed_second(template_index):
    first, second = candidates = verify_all(template_index, fill_template(1))
    decision = rerank_candidates(template_index, candidates)
    assert (decision.matches, decision.is_tied) == ([second], False)
    assert decision.rejections == {first: "outranked: b fits better"}


def test_shared_part_is_a_tie_and_other_content_is_a_template(template_index):
    tie, other = (
        rerank_candidates(template_index, verify_all(template_index, pixels))
        for pixels in (CAT[:, :300], fill_template(2))
    )
    assert (tie.matches, tie.is_tied, len(tie.mismatches)) == ([], True, 0)
    assert (other.matches, other.is_tied, len(other.mismatches)) == ([], False, 1)
    assert [reason.split(":")[0] for reason in tie.rejections.values()] == ["tie"] * 2
    assert [reason.split(":")[0] for reason in other.rejections.values()] == ["other_content"] * 2


def test_duplicates_all_match_with_the_nearest_colours_first(build_index):
    grey = np.dstack([(CAT @ [0.299, 0.587, 0.114]).round().astype(np.uint8)] * 3)
    index = build_index(grey=grey, compressed=compress_as_jpeg(CAT, 70))
    assert [
        match.picture_id for match in rerank_candidates(index, verify_all(index, CAT)).matches
    ] == [1, 0]


def test_cue_that_fits_twice_in_one_picture_is_a_tie(build_index):
    tile = CAT[50:250, 100:300]
    index, shift = build_index(twice=np.hstack([tile, tile])), geometry.make_translation(-200, 0)
    (left,) = verify_all(index, tile)
    cue = left.alignment.cue
    right = verify_alignment(0, Alignment(cue, index.get_luma(0), shift), DEFAULT_THRESHOLDS)
    decision = rerank_candidates(index, [left, right])
    assert (decision.matches, decision.is_tied) == ([], True)
    assert decision.rejections[left].startswith("repeated:")


def test_merging_keeps_the_best_candidate_at_each_position(build_index):
    index = build_index(cat=CAT)
    exact, near, far = (
        verify_all(index, CAT, geometry.make_translation(x, 0))[0] for x in (0, 1.5, 40)
    )
    known = [far, near]
    assert merge_candidates(known, [exact], DEFAULT_THRESHOLDS) == [exact, far]
    assert merge_candidates([exact], known, DEFAULT_THRESHOLDS) == [exact, far]
    assert known == [far, near]
