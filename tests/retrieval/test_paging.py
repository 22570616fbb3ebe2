"""Tests of demand-paged arrays and sorted tables."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cliste_cli.retrieval.paging import PagedArray, SortedTable

VALUES = np.arange(1, 96, dtype=np.uint64)


def make_paged_array(values, page_size=10):
    """Return a paged view of `values`, and the list to which it appends each loaded page index."""
    loaded_pages, padded = [], np.pad(values, (0, page_size))

    def load_pages(page_indices):
        loaded_pages.extend(page_indices)
        return [padded[index * page_size :][:page_size] for index in page_indices]

    return PagedArray(len(values), np.uint64, page_size, load_pages), loaded_pages


def test_read_range_loads_only_overlapping_pages_once():
    array, loaded_pages = make_paged_array(VALUES)
    assert_array_equal(array.read_range(15, 30), VALUES[15:30])
    assert loaded_pages == [1, 2]
    assert_array_equal(array.read_range(25, 31), VALUES[25:31])
    assert loaded_pages == [1, 2, 3]
    assert np.flatnonzero(array.values).tolist() == list(range(10, 40))


def test_take_keeps_shape_of_indices_and_truncates_last_page():
    array, loaded_pages = make_paged_array(VALUES)
    indices = np.array([[94, 0], [9, 50]])
    assert_array_equal(array.take(indices), VALUES[indices])
    assert loaded_pages == [0, 5, 9]


def test_load_ranges_clips_ranges_to_bounds():
    array, loaded_pages = make_paged_array(VALUES)
    array.load_ranges(np.array([-50, 92, 300]), np.array([3, 200, 400]))
    assert loaded_pages == [0, 9]


def test_concurrent_readers_load_each_page_once():
    array, loaded_pages = make_paged_array(VALUES)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda start: array.read_range(start, 95).sum(), range(90, -1, -1)))
    assert totals == [VALUES[start:].sum() for start in range(90, -1, -1)]
    assert sorted(loaded_pages) == list(range(10))


def test_page_is_requested_again_after_loader_fails():
    results = iter([[], [VALUES[:10]]])  # the first call returns too few pages
    array = PagedArray(10, np.uint64, 10, lambda _: next(results))
    with pytest.raises(ValueError, match="shorter"):
        array.read_range(0, 1)
    assert_array_equal(array.read_range(0, 10), VALUES[:10])


@pytest.mark.parametrize("page_size", [1, 7, 16])
@pytest.mark.parametrize("length", [0, 1, 16, 17, 200])
def test_search_equals_searchsorted_with_duplicates_across_pages(length, page_size):
    values = np.sort(np.random.default_rng(0).integers(5, 25, length, np.uint64)) << 59
    keys = np.arange(32, dtype=np.uint64) << 59  # half of them have the highest bit set
    table = SortedTable(make_paged_array(values, page_size)[0], values[::page_size].copy())
    assert_array_equal(table.search(keys), values.searchsorted(keys))
    assert_array_equal(SortedTable.from_array(values).search(keys), values.searchsorted(keys))


def test_search_loads_one_page_per_key():
    rows, loaded_pages = make_paged_array(VALUES)
    table = SortedTable(rows, VALUES[::10].copy())
    assert table.search(np.array([45], np.uint64)).tolist() == [44]
    assert loaded_pages == [4]
