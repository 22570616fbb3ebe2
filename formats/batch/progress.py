"""Progress bars, shown only on a terminal and never with --quiet."""

import logging
import sys
from collections.abc import Iterable

lazy from tqdm import tqdm


def track_progress[T](items: Iterable[T], total: int | None, unit: str) -> Iterable[T]:
    """Return `items`, wrapped in a progress bar that counts up to `total` of `unit`."""
    if not sys.stderr.isatty() or not logging.getLogger(__name__).isEnabledFor(logging.INFO):
        return items
    progress_bar: Iterable[T] = tqdm(items, total=total, unit=unit, leave=False, delay=0.5)
    return progress_bar
