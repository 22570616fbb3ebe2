"""Demand-paged arrays: each page is loaded when a search first accesses it."""

import mmap
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit
from cliste_cli.picture import Mask

type Int64Array = NDArray[np.int64]
type Float64Array = NDArray[np.float64]
type SortedKeys = NDArray[np.uint64]
type PageLoader = Callable[[list[int]], Iterable[NDArray[Any]]]  # page indices → verified pages


class PagedArray:
    """A flat array whose `values` are zero until `load_ranges` has loaded their page."""

    def __init__(self, length: int, dtype: type, page_size: int, load_pages: PageLoader) -> None:
        # An anonymous map takes no memory until it is written, and requests no huge pages.
        buffer = mmap.mmap(-1, max(1, length * np.dtype(dtype).itemsize), mmap.MAP_PRIVATE)
        self.values: NDArray[Any] = np.frombuffer(buffer, dtype, length)
        self.page_size, self._load_pages = page_size, load_pages
        self._missing = np.ones(-(-length // page_size), bool)
        self._is_loaded, self._lock = not length, threading.Lock()

    @classmethod
    def from_array(cls, values: NDArray[Any], page_size: int = 512) -> PagedArray:
        """Wrap `values` as a fully loaded array with `page_size` elements per page."""
        array = cls(0, values.dtype.type, page_size, lambda _: ())
        array.values = np.require(values, requirements=["C", "W"])
        return array

    def load_ranges(self, starts: Int64Array, stops: Int64Array) -> None:
        """Load the pages of the ranges `starts` to `stops`, which may exceed the bounds."""
        if self._is_loaded:
            return
        requested = np.zeros(len(self._missing), bool)
        if not _mark_pages(requested, self._missing, self.page_size, starts, stops):
            return
        with self._lock:
            page_indices = np.flatnonzero(requested & self._missing).tolist()
            for index, page in zip(page_indices, self._load_pages(page_indices), strict=True):
                target = self.values[index * self.page_size : (index + 1) * self.page_size]
                target[:] = page.reshape(-1)[: len(target)]
                self._missing[index] = False
            self._is_loaded = not self._missing.any()

    def read_range(self, start: int, stop: int) -> NDArray[Any]:
        """Load and return the values from `start` to `stop`, as a view."""
        if not self._is_loaded:
            self.load_ranges(np.array([start]), np.array([stop]))
        return self.values[start:stop]

    def take(self, indices: Int64Array) -> NDArray[Any]:
        """Load and return the values at `indices`, of any shape."""
        self.load_ranges(indices.ravel(), indices.ravel() + 1)
        return self.values[indices]


@dataclass(frozen=True)
class SortedTable:
    """Sorted keys on pages. Each page's first key is in RAM, so a lookup loads one page."""

    rows: PagedArray
    page_first_keys: SortedKeys

    @classmethod
    def from_array(cls, values: SortedKeys) -> SortedTable:
        """Wrap the sorted `values` as a fully loaded table."""
        rows = PagedArray.from_array(values)
        return cls(rows, values[:: rows.page_size].copy())

    def search(self, keys: SortedKeys) -> Int64Array:
        """Return, for each of `keys`, the index of the first row that is not less than it."""
        starts = np.zeros(len(keys), np.int64)
        if not len(self.page_first_keys):
            return starts
        _bisect_batch(self.page_first_keys, keys, starts, len(self.page_first_keys))
        starts = np.maximum(starts - 1, 0) * self.rows.page_size
        self.rows.load_ranges(starts, starts + 1)
        _bisect_batch(self.rows.values, keys, starts, self.rows.page_size)
        return starts


@jit
def _mark_pages(out: Mask, missing: Mask, size: int, starts: Int64Array, stops: Int64Array) -> bool:
    """Set `out` for each `missing` page of `size` in the ranges. Return whether there was one."""
    has_marked = False
    for i in range(len(starts)):
        for page in range(max(0, starts[i] // size), min(len(missing), -(-stops[i] // size))):
            if missing[page]:
                out[page] = has_marked = True
    return has_marked


@jit
def _bisect_batch(values: SortedKeys, keys: SortedKeys, starts: Int64Array, length: int) -> None:
    """Advance each of `starts` to its key's lower bound among the next `length` `values`."""
    last = len(values) - 1
    while length:  # the binary searches run in lockstep, so that their cache misses overlap
        half = (length + 1) // 2
        for i in range(len(keys)):
            middle = starts[i] + half - 1
            is_less = values[np.uint64(min(middle, last))] < keys[i]
            starts[i] += half * (is_less & (middle <= last))
        length -= half
