"""Opening one segment's part of the search index. Paged arrays are read on demand."""

import logging
import math
from functools import cache

import numpy as np

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage.arrays import ArrayReader
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.pages import PageReader
from cliste_cli.formats.stores.memory.segments import MemorySegment
from cliste_cli.formats.stores.memory.source_files import resolve_original
from cliste_cli.parallel import cache_with_lock
from cliste_cli.retrieval.index import IndexSegment, KeypointHashTable
from cliste_cli.retrieval.paging import PagedArray, SortedTable
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE

log = logging.getLogger(__name__)


def open_index_segment(segment: MemorySegment) -> IndexSegment:
    """Return the search index of `segment`. Keypoints and names are loaded on first use."""
    group = segment.group
    is_version_1 = segment.header.keys_version == 1
    read_origins = cache(lambda: segment.read_table_strings("origins"))

    def load_keypoints() -> KeypointHashTable:
        return _compute_keypoints(group, index) if is_version_1 else _open_keypoints(group)

    index: IndexSegment = IndexSegment(
        segment.sizes.astype(np.int64),
        _to_paged_array(group.open_array("luma" if is_version_1 else "dots"), np.uint8),
        _to_paged_array(group.open_array("chroma"), np.uint8),
        _open_postings(group),
        cache_with_lock(load_keypoints),
        cache(lambda: segment.read_table_strings("names")),
        cache(lambda: segment.read_table_strings("contents")),
        lambda row: resolve_original(read_origins()[row], *segment.sizes[row].tolist()),
        segment.deleted_rows,
    )
    lengths = len(index.luma.values), len(index.chroma.values)
    expected_lengths = int(index.luma_offsets[-1]), 2 * int(index.tile_offsets[-1])
    if lengths != expected_lengths:
        raise DamageError(
            f"{group.path}: expected {expected_lengths} luma and chroma values for the "
            f"pictures' sizes, got {lengths}"
        )
    return index


def _to_paged_array(array: ArrayReader, dtype: type) -> PagedArray:
    """Return `array` flattened, after checking its `dtype`. An unpaged array is read whole."""
    if array.dtype != dtype:
        raise DamageError(f"{array.path}: expected dtype {np.dtype(dtype)}, got {array.dtype}")
    if not isinstance(array, PageReader):
        return PagedArray.from_array(array.read().ravel())
    row_length = math.prod(array.shape[1:])
    page_size = array.rows_per_page * row_length
    return PagedArray(len(array) * row_length, dtype, page_size, array.iter_pages)


def _open_postings(group: Group) -> SortedTable:
    array = group.open_array("postings")
    postings = _to_paged_array(array, np.uint64)
    if not isinstance(array, PageReader):
        return SortedTable.from_array(postings.values)
    first_postings = group.read_array("firsts")  # one for each page
    expected_shape = (-(-len(array) // postings.page_size),)
    if first_postings.shape != expected_shape or first_postings.dtype != np.uint64:
        raise DamageError(
            f"{group.path / 'firsts'}: expected uint64 with shape {expected_shape}, "
            f"got {first_postings.dtype} with shape {first_postings.shape}"
        )
    return SortedTable(postings, first_postings)


def _open_keypoints(group: Group) -> KeypointHashTable:
    codes = _to_paged_array(group.open_array("codes"), np.uint64)
    frames = _to_paged_array(group.open_array("frames"), np.uint64)
    bucket_sizes = group.read_array("buckets").astype(np.uint32)
    has_equal_lengths = bucket_sizes.sum() == len(codes.values) == len(frames.values)
    if not has_equal_lengths or len(bucket_sizes) < 2 or len(bucket_sizes).bit_count() != 1:
        raise DamageError(
            f"{group.path / 'buckets'}: expected 2^b buckets (b >= 1) for {len(codes.values)} "
            f"codes and {len(frames.values)} frames, got {len(bucket_sizes)} buckets that hold "
            f"{bucket_sizes.sum()}"
        )
    return KeypointHashTable(codes, frames, np.append(0, bucket_sizes.cumsum(dtype=np.int64)))


def _compute_keypoints(group: Group, index: IndexSegment) -> KeypointHashTable:
    """Detect the keypoints in the thumbnails of `index`, since `keys_version` 1 stores none."""
    _log_upgrade_hint(str(group.path.parent))
    flat_lumas = np.split(index.luma.values, index.luma_offsets[1:-1])
    lumas = [
        luma.reshape(size // THUMBNAIL_SCALE)
        for luma, size in zip(flat_lumas, index.sizes, strict=True)
    ]
    return KeypointHashTable.from_thumbnails(lumas)


@cache  # so that it logs once for each memory
def _log_upgrade_hint(memory_path: str) -> None:
    log.info(
        "%s has an old index; searches start sooner after: cliste merge OLD -o NEW", memory_path
    )
