"""Tests of the relations between two pictures, on an index that is in no store."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.copies.classification import PairClassifier
from cliste_cli.copies.gallery import Gallery, GalleryEntry
from cliste_cli.copies.grouping import group_edges
from cliste_cli.copies.redundancy import is_copy, measure_blockiness
from cliste_cli.picture import OriginalInfo, Picture
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.synth.edits import compress_as_jpeg

ASTRONAUT = skimage.data.astronaut()
ORIGINAL = ASTRONAUT[:400, :400]
HALF_SIZE = cv2.resize(ORIGINAL, (200, 200), interpolation=cv2.INTER_AREA)
MARKED = cv2.rectangle(ORIGINAL.copy(), (300, 300), (340, 320), (0, 255, 0), -1)
ENTRY = GalleryEntry("a.png", "", OriginalInfo(100, 100, "a.png"), 500, 10, "", "12:00:00.25")


def find_pairs(first_pixels, second_pixels):
    pictures = [Picture("a", first_pixels.copy()), Picture("b", second_pixels.copy())]
    entries = {
        n: GalleryEntry(
            picture.name, picture.compute_digest(), OriginalInfo(*picture.pixels.shape[1::-1])
        )
        for n, picture in enumerate(pictures)
    }
    index = SearchIndex([IndexSegment.from_pictures(pictures)])
    classifier = PairClassifier(Gallery(index, entries, lambda n: pictures[n].pixels))
    return [
        edge.pair for edge in group_edges([*classifier.find_edges(0), *classifier.find_edges(1)])
    ]


@pytest.mark.parametrize(
    ("pixels", "relation", "expected_box"),
    [
        (ORIGINAL, "identical", (0, 0, 400, 400)),
        (np.rot90(HALF_SIZE), "copy", (0, 0, 400, 400)),
        (MARKED, "edited", (0, 0, 400, 400)),
        (ORIGINAL[40:340, 60:380], "part", (60, 40, 320, 300)),
        (ASTRONAUT[120:, 160:], "overlap", (160, 120, 240, 280)),
    ],
)
def test_relation_and_common_box_are_found(pixels, relation, expected_box):
    (pair,) = find_pairs(ORIGINAL, pixels)
    assert (pair.first, pair.second, pair.relation) == ("a", "b", relation)
    assert pair.first_box == pytest.approx(expected_box, abs=2)


def test_unrelated_pictures_make_no_pair():
    assert find_pairs(ORIGINAL, skimage.data.coffee()) == []


def test_blockier_copy_of_equal_size_comes_second():
    compressed = compress_as_jpeg(ORIGINAL, 50)
    assert measure_blockiness(ORIGINAL) < 0.95 * measure_blockiness(compressed)
    (pair,) = find_pairs(compressed, ORIGINAL)
    assert (pair.first, pair.relation) == ("b", "copy")


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (compress_as_jpeg(ORIGINAL, 60), True),
        (HALF_SIZE, True),
        (MARKED, False),
        (ASTRONAUT[:400, 2:402], False),
        (cv2.add(ORIGINAL, (5, 5, 5, 0)), False),
        (ORIGINAL[..., ::-1].copy(), False),
    ],
)
def test_only_resizing_and_compression_leave_a_copy(pixels, expected):
    assert is_copy(ORIGINAL, pixels, DEFAULT_THRESHOLDS) is expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"capture_time": ""}, False),
        ({"capture_time": "12:00:00"}, False),
        ({"capture_time": "12:00:00.40"}, True),
        ({"extra_content_digest": "frames"}, True),
    ],
)
def test_metadata_conflicts_in_capture_time_or_extra_content(changes, expected):
    assert ENTRY.has_conflicting_metadata(replace(ENTRY, **changes)) is expected


def test_entries_sort_by_presence_then_area_then_file_size():
    missing = replace(ENTRY, original=OriginalInfo(900, 900))
    larger = replace(ENTRY, original=OriginalInfo(200, 200, "b"), file_size=1)
    entries = [larger, replace(ENTRY, file_size=900), ENTRY, missing]
    assert sorted([*entries[2:], *entries[:2]], key=lambda entry: entry.sort_key) == entries
