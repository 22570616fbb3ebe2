"""Raises Pillow's process-wide pixel limit while cliste decodes, since `--max-pixels` applies."""

from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from cliste_cli.parallel import SharedContext

# Covers the largest AVIF and WebP pictures. Pillow passes half of its limit to libavif.
MAX_IMAGE_PIXELS = 2 * 16384**2


@contextmanager
def _raise_limit() -> Iterator[None]:
    previous_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = previous_limit and max(previous_limit, MAX_IMAGE_PIXELS)
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit


raised_pillow_limit = SharedContext(_raise_limit)
