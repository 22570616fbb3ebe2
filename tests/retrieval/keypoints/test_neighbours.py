"""Tests of nearest-neighbour search, on hash tables of codes at known distances from a query."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cliste_cli.picture import Picture
from cliste_cli.retrieval.index import IndexSegment, KeypointHashTable, SearchIndex
from cliste_cli.retrieval.keypoints.blobs import PATCH_OFFSETS
from cliste_cli.retrieval.keypoints.descriptors import compute_descriptors, to_codes
from cliste_cli.retrieval.keypoints.neighbours import (
    MAX_BIT_CONFIDENCE,
    MAX_CODE_DISTANCE,
    TIE_MARGIN,
    find_nearest_neighbours,
)

RNG = np.random.default_rng(0)
PATCHES = RNG.standard_normal((1, len(PATCH_OFFSETS)), np.float32)
VALUES = compute_descriptors(PATCHES)[0]
CODE = int(to_codes(VALUES[None])[0])
BIT_WEIGHTS = np.round(7 * np.minimum(abs(VALUES) / MAX_BIT_CONFIDENCE, 1))
CONFIDENT_BITS = 16 + np.argsort(-abs(VALUES[16:]))  # none of these is in a bucket's prefix
RANDOM_CODES = RNG.integers(2**64, size=24 << 8, dtype=np.uint64)  # enough for 8-bit prefixes
SIDE = 100  # of a thumbnail


def flip_bits(columns):
    return CODE ^ sum(1 << 63 - int(column) for column in columns)


def pack_frame(picture_row=0, x=0, y=0, octave=0, angle_bin=0):
    return ((picture_row * SIDE + y) * SIDE + x) << 16 | octave << 8 | angle_bin


def build_index(*keypoints_by_segment):
    """Return an index with two pictures per segment, and these (code, frame) among random codes."""
    blank = IndexSegment.from_pictures([Picture("", np.zeros((4 * SIDE, 4 * SIDE, 3), "u1"))] * 2)
    segments = []
    for keypoints in keypoints_by_segment:
        codes, frames = np.array(keypoints, np.uint64).T
        keypoint_sets = [(codes, frames), (RANDOM_CODES, 0 * RANDOM_CODES)]
        table = KeypointHashTable.from_keypoints(keypoint_sets)
        segments.append(replace(blank, load_keypoints=lambda table=table: table))
    return SearchIndex(segments)


def test_neighbour_reports_picture_point_cell_size_and_angle():
    index = build_index([(flip_bits(range(64)), 0)], [(CODE, pack_frame(1, 7, 30, 2, 16))])
    neighbours = find_nearest_neighbours(index, np.concatenate([-PATCHES, PATCHES]), 3)
    assert neighbours.query_indices.tolist() == [1]
    assert neighbours.picture_ids.tolist() == [3]
    assert neighbours.points.tolist() == [[30, 122]]
    assert neighbours.cell_sizes.tolist() == [16]
    assert_allclose(neighbours.angles, [np.pi / 2])
    assert_allclose(neighbours.weights, [1])


def test_neighbours_are_sorted_across_segments_and_weighted_by_margin():
    keypoints = [(flip_bits(CONFIDENT_BITS[:i]), pack_frame(x=20 * i)) for i in range(4)]
    neighbours = find_nearest_neighbours(build_index(keypoints[3:0:-2], keypoints[::2]), PATCHES, 2)
    assert neighbours.picture_ids.tolist() == [2, 0]
    assert neighbours.points[:, 0].tolist() == [2, 82]
    distances = np.append(0, BIT_WEIGHTS[CONFIDENT_BITS[:2]].cumsum()) / BIT_WEIGHTS.sum()
    margins = distances[2] + TIE_MARGIN - distances[:2]
    assert_allclose(neighbours.weights, (margins / MAX_CODE_DISTANCE) ** 2, rtol=1e-5)


def test_distance_limit_counts_confidence_of_bits_not_their_number():
    weights = BIT_WEIGHTS[CONFIDENT_BITS].cumsum() / BIT_WEIGHTS.sum()
    bit_count = weights.searchsorted(MAX_CODE_DISTANCE) + 1
    too_far = flip_bits(CONFIDENT_BITS[:bit_count])
    near = flip_bits(CONFIDENT_BITS[-bit_count - 2 :])
    index = build_index([(too_far, pack_frame(0)), (near, pack_frame(1))])
    assert find_nearest_neighbours(index, PATCHES, 2).picture_ids.tolist() == [1]


def test_probing_finds_code_whose_two_least_confident_prefix_bits_differ():
    index = build_index([(flip_bits(np.argsort(abs(VALUES[:8]))[:2]), pack_frame(1))])
    assert index.segments[0].load_keypoints().prefix_bit_count == 8
    assert find_nearest_neighbours(index, PATCHES, 1).picture_ids.tolist() == [1]


@pytest.mark.parametrize(("spacing", "margin"), [(20, TIE_MARGIN), (1, 0.8 * MAX_CODE_DISTANCE)])
def test_tied_neighbours_keep_their_weight_only_if_at_one_position(spacing, margin):
    index = build_index([(CODE, pack_frame(i % 2, x=spacing * i)) for i in range(5)])
    weights = find_nearest_neighbours(index, PATCHES, 4).weights
    assert_allclose(weights, [(margin / MAX_CODE_DISTANCE) ** 2] * 4, rtol=1e-5)
