"""Thread pool functions that preserve order and bound memory use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
from functools import cache, partial
from itertools import chain, islice, repeat, takewhile
from typing import Any

lazy from threadpoolctl import ThreadpoolController

MAX_PIXELS_IN_FLIGHT = 32_000_000
MIN_PIXELS_FOR_THREADING = 200 * 200  # below which two threads decode more slowly than one


def get_thread_count() -> int:
    """Return the thread count that OMP_NUM_THREADS or Slurm sets, else the usable core count."""
    for variable in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        if os.environ.get(variable, "").isdigit():
            return max(1, int(os.environ[variable]))
    return os.process_cpu_count() or 1


def map_parallel[T, U](
    function: Callable[[T], U],
    items: Iterable[T],
    count_pixels: Callable[[T], int] = lambda _: 0,
    is_cheap: Callable[[T], bool] = lambda _: False,
) -> Iterator[U]:
    """Yield `function(item)` for each of `items`, in order, computed on a thread pool.

    It stops reading `items` while more than two per thread are pending, or while their
    `count_pixels` sum to more than `MAX_PIXELS_IN_FLIGHT`. An item that `is_cheap`, or the only
    item of a sized collection, runs on the caller's thread.
    """
    thread_count = get_thread_count()
    if thread_count == 1 or (isinstance(items, Sized) and len(items) == 1):
        yield from map(function, items)
        return
    pending: deque[tuple[Callable[[], U], int]] = deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            get_result = (
                partial(function, item) if is_cheap(item) else pool.submit(function, item).result
            )
            pending.append((get_result, count_pixels(item)))
            del item, get_result
            while (
                len(pending) > 2 * thread_count
                or sum(area for _, area in pending) > MAX_PIXELS_IN_FLIGHT
            ):
                yield pending.popleft()[0]()
        while pending:
            yield pending.popleft()[0]()
    finally:
        pool.shutdown(cancel_futures=True)


def map_parallel_if_large[T, U](
    function: Callable[[T], U], items: Iterable[T], count_pixels: Callable[[T], int]
) -> Iterator[U]:
    """Return `map_parallel` of `function` over `items`, with small pictures run inline.

    Decoding a picture whose `count_pixels` is low mostly holds the GIL, so threads do not help.
    """
    return map_parallel(
        function, items, count_pixels, lambda item: count_pixels(item) < MIN_PIXELS_FOR_THREADING
    )


def prefetch_items[T](items: Iterator[T], buffer_size: int) -> Generator[T]:
    """Yield `items`, while a background thread produces up to `buffer_size` of them in advance."""
    if get_thread_count() == 1 or not buffer_size:
        yield from items
        return
    pool = ThreadPoolExecutor(1)
    try:
        singletons = pool.map(
            lambda _: list(islice(items, 1)), repeat(None), buffersize=buffer_size
        )
        yield from chain.from_iterable(takewhile(bool, singletons))
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def run_in_background[T](function: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Run `function` on a thread during the block. Yield a function that waits for its result.

    If the thread count is 1, `function` runs on the caller's thread before the block instead.
    """
    if get_thread_count() == 1:
        result = function()
        yield lambda: result
        return
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(function).result


def for_each_parallel[T](function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `function` on each of `items` on a thread pool, and wait for all calls to finish."""
    deque(map_parallel(function, items), maxlen=0)


class SharedContext(ContextDecorator):
    """A process-wide setting that the first thread to enter applies and the last to exit reverts.

    `create_context` returns the context manager that applies and reverts the setting.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._lock, self._user_count, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._stack.close()


@cache
def _find_blas_libraries() -> Any:
    return ThreadpoolController().select(threading_layer="pthreads")  # OpenMP is torch's


# NumPy's matrix products here are small, so more BLAS threads would only spin on busy cores.
limit_blas_threads = SharedContext(lambda: _find_blas_libraries().limit(limits=1))


def cache_with_lock[T](factory: Callable[[], T]) -> Callable[[], T]:
    """Return a function that calls `factory` once, even if several threads call it at a time."""
    cached_factory, lock = cache(factory), threading.Lock()

    def get_value() -> T:
        with lock:
            return cached_factory()

    return get_value


def iter_batches[T](
    items: Iterable[T], get_size: Callable[[T], int], target_size: int
) -> Iterator[list[T]]:
    """Yield batches of `items`, each ending once its sum of `get_size` reaches `target_size`."""
    batch: list[T] = []
    batch_size = 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        del item
        if batch_size >= target_size:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch
