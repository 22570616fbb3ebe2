import threading

import numpy as np  # noqa: F401  (which loads a BLAS)
import pytest
from threadpoolctl import ThreadpoolController

from cliste_cli.parallel import (
    MIN_PIXELS_FOR_THREADING,
    limit_blas_threads,
    map_parallel,
    map_parallel_if_large,
    prefetch_items,
)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


def pair_with_is_main_thread(item):
    return item, threading.current_thread() is threading.main_thread()


def test_small_pictures_stay_on_the_callers_thread_and_in_order():
    areas = [
        1,
        MIN_PIXELS_FOR_THREADING,
        2,
        3,
        MIN_PIXELS_FOR_THREADING + 1,
        4,
        MIN_PIXELS_FOR_THREADING + 2,
    ]
    assert list(map_parallel_if_large(pair_with_is_main_thread, areas, int)) == [
        (area, area < MIN_PIXELS_FOR_THREADING) for area in areas
    ]


def test_a_single_item_starts_no_thread():
    assert list(map_parallel(pair_with_is_main_thread, [1])) == [(1, True)]
    assert list(map_parallel(pair_with_is_main_thread, [1, 2])) == [(1, False), (2, False)]


def test_blas_thread_count_is_restored_when_the_last_caller_exits():
    blas = ThreadpoolController().select(threading_layer="pthreads")
    numpy_libraries = [library for library in blas.lib_controllers if "numpy" in library.filepath]
    if not numpy_libraries:
        pytest.skip("numpy's BLAS has no threads of its own")
    with blas.limit(limits=2):
        with limit_blas_threads:
            with pytest.raises(ZeroDivisionError), limit_blas_threads:
                _ = 1 / 0
            assert numpy_libraries[0].num_threads == 1
        assert numpy_libraries[0].num_threads == 2


@pytest.mark.parametrize("buffer_size", [0, 1, 3, 10])
def test_prefetch_keeps_order_and_falsy_items(buffer_size):
    items = [3, None, 0, [], 7]
    assert list(prefetch_items(iter(items), buffer_size)) == items


def test_prefetch_reads_no_further_than_its_buffer():
    numbers = iter(range(100))
    prefetched = prefetch_items(numbers, 3)
    assert next(prefetched) == 0
    prefetched.close()
    assert next(numbers) <= 4
