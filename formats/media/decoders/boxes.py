"""A parser of the nested boxes of AVIF and JPEG 2000 files (ISO base media file format)."""

from collections.abc import Iterator


def iter_boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each top-level box in `data`."""
    while len(data) >= 8:
        box_bytes, header_bytes = int.from_bytes(data[:4]), 8
        if box_bytes == 1:  # a 64-bit size follows the type
            box_bytes, header_bytes = int.from_bytes(data[8:16]), 16
        box_bytes = max(box_bytes or len(data), header_bytes)  # a box of size 0 extends to the end
        yield bytes(data[4:8]), data[header_bytes:box_bytes]
        data = data[box_bytes:]


def find_box(data: memoryview, box_type: bytes) -> memoryview:
    """Return the content of the first box of `box_type` in `data`, or an empty view."""
    return next(
        (content for found_type, content in iter_boxes(data) if found_type == box_type), data[:0]
    )
