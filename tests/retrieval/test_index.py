"""Tests of the search index's layout and lookups."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cliste_cli.errors import DamageError
from cliste_cli.picture import Picture
from cliste_cli.retrieval.index import IndexSegment, KeypointHashTable, SearchIndex
from cliste_cli.retrieval.keypoints.descriptors import encode_thumbnail_keypoints
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE, make_thumbnail
from cliste_cli.retrieval.window_hashes.keys import compute_shape_keys


def generate_picture(name, height, width):
    rng = np.random.default_rng(height)
    return Picture(name, rng.integers(256, size=(height, width, 3), dtype=np.uint8))


PICTURES = [
    generate_picture("first", 50, 70),  # 12 × 17 thumbnail pixels, 3 × 4 tiles
    generate_picture("tiny", 9, 9),  # 2 × 2, no tiles
    generate_picture("third", 96, 80),  # 24 × 20, 6 × 5
    generate_picture("copy of first", 50, 70),
]
THUMBNAILS = [make_thumbnail(picture.pixels) for picture in PICTURES]


@pytest.fixture(scope="module")
def segment():
    return IndexSegment.from_pictures(PICTURES)


@pytest.fixture(scope="module")
def index():
    return SearchIndex([IndexSegment.from_pictures(part) for part in (PICTURES[:1], PICTURES[1:])])


def test_picture_ids_run_through_segments(index):
    assert [first_id for first_id, _ in index.enumerate_segments()] == [0, 1]
    for picture_id, picture in enumerate(PICTURES):
        height, width = picture.pixels.shape[:2]
        assert index.get_name(picture_id) == picture.name
        assert index.get_digest(picture_id) == picture.compute_digest()
        assert index.get_size(picture_id) == index.get_original(picture_id)[:2] == (width, height)
        assert_array_equal(index.get_luma(picture_id), THUMBNAILS[picture_id].luma)
        assert_array_equal(index.get_chroma(picture_id), THUMBNAILS[picture_id].chroma)


def test_gather_luma_reads_same_indices_from_each_picture(index):
    picture_ids, flat_indices = np.array([0, 2, 3]), np.array([7, 0, 150])
    expected = [THUMBNAILS[picture_id].luma.flat[flat_indices] for picture_id in picture_ids]
    assert_array_equal(index.gather_luma(picture_ids, flat_indices), expected)


def test_find_identical_needs_equal_pixels_and_skips_deleted_rows(index):
    assert index.find_identical(PICTURES[0]) == [0, 3]
    assert index.find_identical(Picture("", PICTURES[0].pixels ^ 1)) == []
    assert index.find_identical(Picture("", PICTURES[0].pixels[1:])) == []
    first, second = index.segments
    after_deletion = SearchIndex([first, replace(second, deleted_rows=frozenset({2}))])
    assert after_deletion.find_identical(PICTURES[0]) == [0]


def test_layout_has_offsets_and_shape_of_each_thumbnail(segment):
    expected = [[0, 0, 12, 17], [204, 12, 2, 2], [208, 12, 24, 20], [688, 42, 12, 17]]
    assert segment.layout.tolist() == expected


def test_locate_converts_flat_indices_and_skips_pictures_without_tiles(segment):
    tiles = segment.locate(np.array([11, 12, 25]), TILE_SIZE)
    assert np.transpose(tiles).tolist() == [[0, 2, 3], [2, 0, 0], [2, 2, 3]]
    pixels = segment.locate(np.array([207, 208 + 47]), THUMBNAIL_SCALE)
    assert np.transpose(pixels).tolist() == [[1, 1, 1], [2, 2, 7]]


def test_tile_index_past_last_picture_raises_damage_error(segment):
    with pytest.raises(DamageError, match="got cell 54, expected less than 54"):
        segment.locate(np.array([0, 54]), TILE_SIZE)


def test_find_tiles_returns_every_posting_of_each_key(segment):
    unique_key = compute_shape_keys(THUMBNAILS[2].luma)[8, 12]  # tile (2, 3) of "third"
    shared_key = compute_shape_keys(THUMBNAILS[0].luma)[4, 0]  # tile (1, 0) of "first" and its copy
    tiles, key_indices = segment.find_tiles(np.array([shared_key, 0, unique_key], np.uint32))
    assert (tiles.tolist(), key_indices.tolist()) == ([4, 42 + 4, 25], [0, 0, 2])


@pytest.mark.parametrize(("count", "expected_bit_count"), [(0, 1), (191, 2), (192, 3)])
def test_hash_table_sorts_codes_into_buckets_by_prefix(count, expected_bit_count):
    codes = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    frames = np.arange(count, dtype=np.uint64)
    table = KeypointHashTable.from_keypoints([(codes[:9], frames[:9]), (codes[9:], frames[9:])])
    assert table.prefix_bit_count == expected_bit_count
    assert_array_equal(table.codes.values, np.sort(codes))
    assert_array_equal(codes[table.frames.values], table.codes.values)
    prefixes = np.sort(codes) >> 64 - expected_bit_count
    assert_array_equal(table.bucket_starts, prefixes.searchsorted(range(2**expected_bit_count + 1)))


def test_hash_table_offsets_frames_by_picture_and_reuses_precomputed_keypoints():
    lumas = [THUMBNAILS[0].luma, THUMBNAILS[2].luma]
    precomputed = {0: (np.array([7], np.uint64), np.array([5 << 16], np.uint64))}
    table = KeypointHashTable.from_thumbnails(lumas, precomputed)
    codes, frames = encode_thumbnail_keypoints(lumas[1])
    assert len(codes) > 5
    expected = {(7, 5 << 16), *zip(codes, frames + (204 << 16), strict=True)}
    assert set(zip(table.codes.values, table.frames.values, strict=True)) == expected
