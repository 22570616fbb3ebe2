"""Writing a memory's search index: thumbnails, and each segment's postings and keypoints.

A posting is the key of a thumbnail window, with that window's position. Such a key is a hash,
unrelated to a binding's keys. A keypoint has a code, its binary descriptor, and a frame, which
packs its position, octave and angle. See man/stores/index.txt for the format.

The compiled kernels are imported lazily, so opening a memory does not load numba.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage.arrays import Array
from cliste_cli.formats.storage.collection import ColumnLayout, ColumnSpec, PictureRecord, Segment
from cliste_cli.formats.storage.pages import PAGE_BYTES, write_paged_array
from cliste_cli.picture import Pixels
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE, Thumbnail, make_thumbnail
lazy from cliste_cli.retrieval.index import KeypointHashTable, build_sorted_postings

# Latents stores have these columns too, since a thumbnail is computed from the original pixels.
THUMBNAIL_COLUMNS = {
    "luma": ColumnSpec(
        ("dot",), lambda height, width: (height // THUMBNAIL_SCALE) * (width // THUMBNAIL_SCALE)
    ),
    "chroma": ColumnSpec(
        ("tile", "cbcr"), lambda height, width: (height // TILE_SIZE) * (width // TILE_SIZE)
    ),
}
INDEX_COLUMNS: dict[int, ColumnLayout] = {  # by a segment's `keys_version`
    1: THUMBNAIL_COLUMNS,
    2: {  # `dots` holds the same values as `luma`, one for each thumbnail pixel
        "dots": replace(THUMBNAIL_COLUMNS["luma"], is_paged=True, is_delta_encoded=True),
        "chroma": replace(THUMBNAIL_COLUMNS["chroma"], is_paged=True),
    },
}
KEYS_VERSION = 2  # the `keys_version` of new segments


def compute_thumbnail_columns(pixels: Pixels) -> dict[str, Array]:
    """Return the columns `luma` (thumbnail pixels,) and `chroma` (tiles, 2) for `pixels`."""
    thumbnail = make_thumbnail(pixels)
    return {"luma": thumbnail.luma.ravel(), "chroma": thumbnail.chroma.reshape(-1, 2)}


def iter_records_with_keypoints(
    segment: Segment, indices: Sequence[int]
) -> Iterator[PictureRecord]:
    """Yield the records at `indices` of `segment`, with every column and with their keypoints.

    The extra arrays `codes` and `frames` save `IndexWriter` from detecting the keypoints again.
    The positions in `frames` are relative to the picture's thumbnail, not to the segment.
    They are left out if they are corrupt, or if the segment's `keys_version` is 1 and has none.
    """
    records = segment.iter_records(segment.layout, indices)
    try:
        codes, frames = map(segment.group.read_array, ("codes", "frames"))
        _, luma_offsets = segment.open_column("dots")
    except DamageError:
        yield from records
        return
    # Above its low 16 bits, a frame holds the keypoint's offset in the segment's `dots`.
    keypoint_rows = np.searchsorted(luma_offsets, (frames >> 16).astype(np.int64), "right") - 1
    order = keypoint_rows.argsort(kind="stable")
    row_starts = keypoint_rows[order].searchsorted(np.arange(len(luma_offsets)))
    for index, record in zip(indices, records, strict=True):
        row = segment.live_rows[index]
        selected = order[row_starts[row] : row_starts[row + 1]]
        keypoints = {
            "codes": codes[selected],
            "frames": frames[selected] - (luma_offsets[row] << 16),
        }
        yield PictureRecord(record.entry, {**record.arrays, **keypoints})


class IndexWriter:
    """Collects one segment's thumbnails, then writes postings and keypoints into `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.thumbnails: list[Thumbnail] = []
        self.cached_keypoints: dict[int, tuple[Array, Array]] = {}  # row → (codes, frames)

    def add(self, record: PictureRecord) -> PictureRecord:
        """Collect the thumbnail of `record`, and return it with the newest version's columns."""
        if "luma" in record.arrays:
            record = record.replace_array("luma", dots=record.arrays["luma"])
        height, width = record.entry.height, record.entry.width
        luma = record.arrays["dots"].reshape(height // THUMBNAIL_SCALE, width // THUMBNAIL_SCALE)
        chroma = record.arrays["chroma"].reshape(height // TILE_SIZE, width // TILE_SIZE, 2)
        if "codes" in record.arrays:
            row = len(self.thumbnails)
            self.cached_keypoints[row] = record.arrays["codes"], record.arrays["frames"]
        self.thumbnails.append(Thumbnail(luma.copy(), chroma.copy()))
        return record

    def close(self) -> None:
        """Compute and write the window postings and the keypoint hash table."""
        postings = build_sorted_postings(self.thumbnails)
        write_paged_array(self.directory / "postings", postings, "posting")
        postings_per_page = PAGE_BYTES // postings.itemsize
        write_paged_array(self.directory / "firsts", postings[::postings_per_page], "page")
        del postings
        keypoints = KeypointHashTable.from_thumbnails(
            [thumbnail.luma for thumbnail in self.thumbnails], self.cached_keypoints
        )
        write_paged_array(self.directory / "codes", keypoints.codes.values, "keypoint")
        write_paged_array(self.directory / "frames", keypoints.frames.values, "keypoint")
        bucket_sizes = np.diff(keypoints.bucket_starts).astype(np.uint32)
        write_paged_array(self.directory / "buckets", bucket_sizes, "prefix")
        self.thumbnails, self.cached_keypoints = [], {}
