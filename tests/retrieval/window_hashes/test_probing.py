"""Tests of looking up a crop's windows in the index."""

from dataclasses import replace

import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.paging import PagedArray, SortedTable
from cliste_cli.retrieval.window_hashes.fitting import CueCrop
from cliste_cli.retrieval.window_hashes.probing import (
    POSITION_TOLERANCE,
    SECOND_PASS_RADIUS,
    ProbeOptions,
    probe_index,
)

CAT = skimage.data.chelsea()
PICTURES = [
    Picture("coffee", skimage.data.coffee()),
    Picture("astronaut", skimage.data.astronaut()),
    Picture("cat", CAT),
]


def build_index(*picture_sets):
    return SearchIndex([IndexSegment.from_pictures(pictures) for pictures in picture_sets])


@pytest.fixture(scope="module")
def index():
    return build_index(PICTURES[:1], PICTURES[1:])


def make_crop(x, y, side, pixels=CAT, hidden_mask=None):
    cue = Picture("", pixels[y : y + side, x : x + side])
    cue = cue if hidden_mask is None else cue.hide(hidden_mask)
    return CueCrop.from_picture(cue, (slice(0, side), slice(0, side)))


def find_best_position(index, crop, **options):
    best, *_ = probe_index(index, crop, ProbeOptions(**options), 3)
    return best.picture_id, best.x, best.y


@pytest.mark.parametrize(("x", "y", "side"), [(0, 0, 64), (133, 91, 48), (211, 60, 200)])
@pytest.mark.parametrize("should_use_tile_keys", [False, True])
def test_exact_crop_is_found_at_its_position(index, x, y, side, should_use_tile_keys):
    crop = make_crop(x, y, side)
    assert find_best_position(index, crop, should_use_tile_keys=should_use_tile_keys) == (2, x, y)


def test_evidence_of_exact_crop_is_coding_cost_of_its_differences(index):
    assert SECOND_PASS_RADIUS >= 10  # so that any window's neighbourhood covers the whole crop
    (best,) = probe_index(index, make_crop(144, 96, 40), ProbeOptions(), 1)
    luma = index.get_luma(2)[24:34, 36:46].astype(int)
    differences = np.diff(luma, axis=0)[:, :-1], np.diff(luma, axis=1)[:-1]
    assert best.evidence == pytest.approx(np.log1p(np.abs(differences)).sum(), rel=1e-5)


def test_shape_keys_find_darkened_crop(index):
    crop = make_crop(133, 91, 64, (0.8 * CAT).astype(np.uint8))
    assert find_best_position(index, crop, should_use_tile_keys=False) == (2, 133, 91)


def test_stride_of_two_locates_crop_at_even_offset(index):
    assert find_best_position(index, make_crop(134, 90, 64), stride=2) == (2, 134, 90)


@pytest.mark.parametrize("is_corners_only", [False, True])
def test_tile_keys_find_crop_beside_central_hole(index, is_corners_only):
    crop = make_crop(133, 91, 96, hidden_mask=np.pad(np.ones((40, 40), bool), 28))
    assert find_best_position(index, crop, is_corners_only=is_corners_only) == (2, 133, 91)


@pytest.mark.parametrize(("side", "should_use_tile_keys"), [(15, True), (31, False)])
def test_crop_smaller_than_window_has_no_matches(index, side, should_use_tile_keys):
    options = ProbeOptions(should_use_tile_keys=should_use_tile_keys)
    assert probe_index(index, make_crop(144, 96, side), options, 3) == []


def test_matches_are_sorted_limited_and_distinct(index):
    unrelated_crop = make_crop(133, 91, 64, skimage.data.immunohistochemistry())
    matches = probe_index(index, unrelated_crop, ProbeOptions(max_hamming_distance=8), 5)
    assert len(matches) == 5
    assert matches == sorted(matches, key=lambda match: -match.evidence)
    for i, (_, picture_id, x, y) in enumerate(matches):
        for other in matches[:i]:
            distance = max(abs(other.x - x), abs(other.y - y))
            assert other.picture_id != picture_id or distance > POSITION_TOLERANCE


def test_repeated_content_is_found_at_each_position():
    index = build_index([Picture("twice", np.hstack([CAT[:160, :208]] * 2))])
    matches = probe_index(index, make_crop(133, 91, 48), ProbeOptions(), 2)
    assert {(match.x, match.y) for match in matches} == {(133, 91), (133 + 208, 91)}


def test_demand_paged_index_gives_same_matches_from_few_pages(index):
    def make_unloaded(array):
        def load_pages(indices):
            return [array.values[128 * page :][:128] for page in indices]

        return PagedArray(len(array.values), array.values.dtype.type, 128, load_pages)

    first, second = index.segments
    postings = SortedTable(
        make_unloaded(second.postings.rows), second.postings.rows.values[::128].copy()
    )
    paged = replace(second, luma=make_unloaded(second.luma), postings=postings)
    crop, options = make_crop(133, 91, 48), ProbeOptions(should_use_tile_keys=False)
    expected = probe_index(index, crop, options, 5)
    assert probe_index(SearchIndex([first, paged]), crop, options, 5) == expected
    assert 0 < np.count_nonzero(paged.luma.values) < len(paged.luma.values) / 2
