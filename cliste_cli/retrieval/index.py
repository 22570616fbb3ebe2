"""The search index of a memory: one `IndexSegment` per segment, loaded on demand.

A *tile* is a TILE_SIZE square of pixels. A *posting* pairs a window's key with its top left tile.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, chain

import numpy as np

from cliste_cli.errors import DamageError
from cliste_cli.parallel import cache_with_lock, map_parallel_if_large
from cliste_cli.picture import OriginalInfo, Picture
from cliste_cli.retrieval.keypoints.descriptors import UInt64Array, encode_thumbnail_keypoints
from cliste_cli.retrieval.paging import Int64Array, PagedArray, SortedTable
from cliste_cli.retrieval.thumbnail import (
    THUMBNAIL_SCALE,
    TILE_SIZE,
    Thumbnail,
    UInt8Array,
    make_thumbnail,
)
from cliste_cli.retrieval.window_hashes.keys import WindowKeys, compute_postings

MIN_MEAN_BUCKET_SIZE = 24  # codes per prefix
type EncodedKeypoints = tuple[UInt64Array, UInt64Array]  # codes and packed frames
# Decodes part of a picture from its percepts: (picture id, (left, top, width, height)) → pixels.
type RegionRenderer = Callable[[int, tuple[int, int, int, int]], UInt8Array]


def build_sorted_postings(thumbnails: Sequence[Thumbnail]) -> UInt64Array:
    """Return the sorted postings of `thumbnails`, with tiles numbered across all of them."""
    offsets = accumulate((thumbnail.chroma.size // 2 for thumbnail in thumbnails), initial=0)
    postings = np.concatenate([compute_postings(item) + next(offsets) for item in thumbnails])
    postings.sort()
    return postings


@dataclass(frozen=True)
class KeypointHashTable:
    """Keypoints sorted by code, and bucketed by the code's leading bits."""

    codes: PagedArray
    frames: PagedArray  # index in the segment's luma << 16 | octave << 8 | angle bin
    bucket_starts: Int64Array  # (2 ** prefix_bit_count + 1,) offsets in `codes`

    @classmethod
    def from_thumbnails(
        cls, lumas: Sequence[UInt8Array], precomputed: Mapping[int, EncodedKeypoints] = {}
    ) -> KeypointHashTable:
        """Return the table of `lumas`, reusing the keypoints in `precomputed`, keyed by row."""
        offsets = accumulate((luma.size for luma in lumas), initial=0)
        encoded = map_parallel_if_large(
            lambda row: precomputed.get(row) or encode_thumbnail_keypoints(lumas[row]),
            range(len(lumas)),
            lambda row: 0 if row in precomputed else lumas[row].size * THUMBNAIL_SCALE**2,
        )
        keypoint_sets = [(codes, frames + (next(offsets) << 16)) for codes, frames in encoded]
        return cls.from_keypoints(keypoint_sets)

    @classmethod
    def from_keypoints(cls, keypoint_sets: Sequence[EncodedKeypoints]) -> KeypointHashTable:
        """Return the table of all `keypoint_sets`, which need not be sorted."""
        codes, frames = map(np.concatenate, zip(*keypoint_sets, strict=True))
        order = codes.argsort(kind="stable")
        bit_count = max(1, (len(codes) // MIN_MEAN_BUCKET_SIZE).bit_length() - 1)
        counts = np.bincount((codes >> 64 - bit_count).astype(np.int64), minlength=1 << bit_count)
        paged_codes, paged_frames = map(PagedArray.from_array, (codes[order], frames[order]))
        return cls(paged_codes, paged_frames, np.append(0, counts.cumsum()))

    @property
    def prefix_bit_count(self) -> int:
        """The number of leading bits that select a code's bucket."""
        return (len(self.bucket_starts) - 1).bit_length() - 1


@dataclass(frozen=True)
class IndexSegment:
    """The index of one segment, with a row per picture. The loaders must cache their results."""

    sizes: Int64Array  # (pictures, 2) height and width
    luma: PagedArray  # all thumbnails, flattened and concatenated
    chroma: PagedArray  # Cb and Cr of every tile
    postings: SortedTable  # window key << 32 | tile index
    load_keypoints: Callable[[], KeypointHashTable]
    load_names: Callable[[], Sequence[str]]
    load_digests: Callable[[], Sequence[str]]  # of the pixels
    get_original: Callable[[int], OriginalInfo]  # by row
    deleted_rows: frozenset[int] = frozenset()  # removed from the memory, but still indexed

    @classmethod
    def from_pictures(cls, pictures: Sequence[Picture]) -> IndexSegment:
        """Index `pictures` in RAM, without a store."""
        thumbnails = [make_thumbnail(picture.pixels) for picture in pictures]
        lumas = [thumbnail.luma for thumbnail in thumbnails]
        return cls(
            np.array([picture.pixels.shape[:2] for picture in pictures]),
            PagedArray.from_array(np.concatenate([luma.ravel() for luma in lumas])),
            PagedArray.from_array(np.concatenate([item.chroma.ravel() for item in thumbnails])),
            SortedTable.from_array(build_sorted_postings(thumbnails)),
            cache_with_lock(lambda: KeypointHashTable.from_thumbnails(lumas)),
            cache(lambda: [picture.name for picture in pictures]),
            cache(lambda: [picture.compute_digest() for picture in pictures]),
            lambda row: OriginalInfo(*pictures[row].pixels.shape[1::-1]),
        )

    @cached_property
    def luma_offsets(self) -> Int64Array:
        """(pictures + 1,) the index of each picture's first thumbnail pixel in `luma`."""
        return np.append(0, (self.sizes // THUMBNAIL_SCALE).prod(axis=1).cumsum())

    @cached_property
    def tile_offsets(self) -> Int64Array:
        """(pictures + 1,) the index of each picture's first tile."""
        return np.append(0, (self.sizes // TILE_SIZE).prod(axis=1).cumsum())

    @cached_property
    def layout(self) -> Int64Array:
        """(pictures, 4) luma offset, tile offset, thumbnail height and thumbnail width."""
        shapes = self.sizes // THUMBNAIL_SCALE
        return np.column_stack([self.luma_offsets[:-1], self.tile_offsets[:-1], shapes])

    def find_tiles(self, keys: WindowKeys) -> tuple[Int64Array, Int64Array]:
        """Return the tile index and key index of each posting of `keys`, by key, then by tile."""
        lows = keys.astype(np.uint64) << 32
        starts, stops = self.postings.search(np.append(lows, lows | 0xFFFFFFFF)).reshape(2, -1)
        self.postings.rows.load_ranges(starts, stops)
        key_ids = np.repeat(np.arange(len(keys)), np.maximum(stops - starts, 0))
        rows = starts[key_ids] + np.arange(len(key_ids)) - key_ids.searchsorted(key_ids)
        return np.asarray(self.postings.rows.values[rows] & 0xFFFFFFFF, np.int64), key_ids

    def find_picture_rows(self, flat_indices: Int64Array, cell_size: int) -> Int64Array:
        """Return the row of the picture that contains each of `flat_indices`.

        They index thumbnail pixels if `cell_size` is THUMBNAIL_SCALE, and tiles if it is TILE_SIZE.
        """
        offsets = self.luma_offsets if cell_size == THUMBNAIL_SCALE else self.tile_offsets
        if (largest := flat_indices.max(initial=-1)) >= offsets[-1]:  # kernels check no bounds
            detail = f"got cell {largest}, expected less than {offsets[-1]}"
            raise DamageError(f"the index points outside the memory's pictures: {detail}")
        return offsets.searchsorted(flat_indices, "right") - 1

    def locate(
        self, flat_indices: Int64Array, cell_size: int
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        """Return `find_picture_rows(flat_indices, cell_size)`, then y and x there, in cells."""
        offsets = self.luma_offsets if cell_size == THUMBNAIL_SCALE else self.tile_offsets
        picture_rows = self.find_picture_rows(flat_indices, cell_size)
        widths = self.sizes[picture_rows, 1] // cell_size
        return picture_rows, *np.divmod(flat_indices - offsets[picture_rows], widths)


class SearchIndex:
    """All segments of a memory. Picture ids number their rows consecutively, deleted ones too."""

    def __init__(
        self, segments: Sequence[IndexSegment], render_region: RegionRenderer | None = None
    ) -> None:
        self.segments, self.render_region = segments, render_region
        self.first_picture_ids = [0, *accumulate(len(segment.sizes) for segment in segments)]
        self.sizes = np.concatenate([segment.sizes for segment in segments])
        pairs = self.enumerate_segments()
        self.deleted_ids = {first + row for first, segment in pairs for row in segment.deleted_rows}

    def enumerate_segments(self) -> list[tuple[int, IndexSegment]]:
        """Return (id of the first picture, segment) for each segment."""
        return list(zip(self.first_picture_ids, self.segments, strict=False))

    def get_size(self, picture_id: int) -> tuple[int, int]:
        """Return the stored width and height of `picture_id`."""
        height, width = self.sizes[picture_id].tolist()
        return width, height

    def get_name(self, picture_id: int) -> str:
        """Return the name of `picture_id`."""
        segment, row = self._find_row(picture_id)
        return segment.load_names()[row]

    def get_original(self, picture_id: int) -> OriginalInfo:
        """Return the size and path of the source file of `picture_id`."""
        segment, row = self._find_row(picture_id)
        return segment.get_original(row)

    def get_digest(self, picture_id: int) -> str:
        """Return the pixel digest of `picture_id`."""
        segment, row = self._find_row(picture_id)
        return segment.load_digests()[row]

    def get_luma(self, picture_id: int) -> UInt8Array:
        """Return the `Thumbnail.luma` of `picture_id`."""
        segment, row = self._find_row(picture_id)
        values = segment.luma.read_range(*segment.luma_offsets[row : row + 2])
        return values.reshape(segment.sizes[row] // THUMBNAIL_SCALE)

    def get_chroma(self, picture_id: int) -> UInt8Array:
        """Return the `Thumbnail.chroma` of `picture_id`."""
        segment, row = self._find_row(picture_id)
        values = segment.chroma.read_range(*2 * segment.tile_offsets[row : row + 2])
        return values.reshape(*segment.sizes[row] // TILE_SIZE, 2)

    def gather_luma(self, picture_ids: Int64Array, flat_indices: Int64Array) -> UInt8Array:
        """Return (pictures, indices) luma at `flat_indices`. `picture_ids` must be sorted."""
        groups = np.split(picture_ids, picture_ids.searchsorted(self.first_picture_ids[1:-1]))
        blocks = [
            segment.luma.take(segment.luma_offsets[group - first_id, None] + flat_indices)
            for (first_id, segment), group in zip(self.enumerate_segments(), groups, strict=True)
        ]
        return np.concatenate(blocks)

    def find_identical(self, picture: Picture) -> list[int]:
        """Return the ids of the undeleted pictures that have exactly the pixels of `picture`."""
        if picture.pixels.shape[:2] not in self._shapes:
            return []
        picture_ids = self._ids_by_digest.get(picture.compute_digest(), [])
        return [picture_id for picture_id in picture_ids if picture_id not in self.deleted_ids]

    @cached_property
    def _shapes(self) -> set[tuple[int, ...]]:
        return set(zip(*self.sizes.T.tolist(), strict=True))

    @cached_property
    def _ids_by_digest(self) -> dict[str, list[int]]:
        ids_by_digest: dict[str, list[int]] = {}
        digests = chain.from_iterable(segment.load_digests() for segment in self.segments)
        for picture_id, digest in enumerate(digests):
            ids_by_digest.setdefault(digest, []).append(picture_id)
        return ids_by_digest

    def _find_row(self, picture_id: int) -> tuple[IndexSegment, int]:
        segment_index = bisect_right(self.first_picture_ids, picture_id) - 1
        return self.segments[segment_index], picture_id - self.first_picture_ids[segment_index]
