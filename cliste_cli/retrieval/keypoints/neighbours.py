"""Approximate nearest-neighbour search of keypoint codes, by multi-probe hashing.

Distance is the fraction of bits that differ, each weighted by the query's confidence in it.
A neighbour's *margin* is how much nearer it is than the nearest code that is not returned.
"""

from itertools import chain, combinations
from typing import NamedTuple

import numpy as np

from cliste_cli.compilation import jit
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints import descriptors
from cliste_cli.retrieval.keypoints.blobs import Float32Array
from cliste_cli.retrieval.keypoints.descriptors import UInt64Array, to_codes
from cliste_cli.retrieval.paging import Float64Array, Int64Array
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE
from cliste_cli.retrieval.window_hashes.keys import count_bits

MAX_CODE_DISTANCE = 0.14  # of a neighbour
MAX_BIT_CONFIDENCE = 1.5  # descriptor magnitudes are clipped to this
TIE_MARGIN = 0.01  # added to margins, so that tied neighbours have a nonzero weight
MIN_CLUSTER_SIZE = 4  # neighbours at one position and scale, which indicate a shared template
CLUSTER_RADIUS = 8  # samples, around the position of the nearest neighbour
PROBE_COUNT = 16  # buckets per query and segment
FLIPPABLE_BIT_COUNT = 8  # the least confident bits of a prefix


def _make_flip_masks() -> Int64Array:
    """Return the likeliest sets of bit errors. Bit 0 stands for the least confident bit."""
    subsets = chain(*(combinations(range(FLIPPABLE_BIT_COUNT), size) for size in range(4)))
    likeliest = sorted(subsets, key=lambda ranks: sum(ranks) + 1.5 * len(ranks))[:PROBE_COUNT]
    return np.array([sum(1 << rank for rank in ranks) for ranks in likeliest])


PROBE_FLIP_MASKS = _make_flip_masks()


class KeypointNeighbours(NamedTuple):
    """Parallel arrays, with an element for each pair of a query patch and a stored keypoint."""

    query_indices: Int64Array
    picture_ids: Int64Array
    weights: Float64Array  # 0 to 1: (margin / MAX_CODE_DISTANCE)²
    points: Float64Array  # (n, 2) x and y in stored pixels
    cell_sizes: Float64Array  # stored pixels per sample of the patch
    angles: Float64Array  # radians


def find_nearest_neighbours(
    index: SearchIndex, patches: Float32Array, neighbour_count: int
) -> KeypointNeighbours:
    """Return up to `neighbour_count` keypoints of `index` for each of `patches`, nearest first."""
    values = descriptors.compute_descriptors(patches)
    codes, confidences = to_codes(values), np.minimum(abs(values), MAX_BIT_CONFIDENCE)
    levels = (confidences * (7 / MAX_BIT_CONFIDENCE) + 0.5).astype(np.uint8)
    queries = np.column_stack([codes, *(to_codes(levels & bit) for bit in (1, 2, 4))])
    distances = np.full((len(codes), neighbour_count + 1), MAX_CODE_DISTANCE, np.float32)
    ids = np.full(distances.shape, -1)  # segment id << 32 | row
    for segment_id, segment in enumerate(index.segments):
        table = segment.load_keypoints()
        buckets = _select_buckets(codes, confidences, table.prefix_bit_count)
        starts, stops = table.bucket_starts[buckets], table.bucket_starts[buckets + 1]
        table.codes.load_ranges(starts.ravel(), stops.ravel())
        _scan_buckets(distances, ids, queries, table.codes.values, starts, stops, segment_id << 32)
    margins = np.minimum(distances[:, -1:] + TIE_MARGIN, MAX_CODE_DISTANCE) - distances[:, :-1]
    query_indices, ranks = np.nonzero(ids[:, :-1] >= 0)
    segment_ids, rows = np.divmod(ids[query_indices, ranks], 1 << 32)
    frames, locations = np.empty(len(rows), np.int64), np.empty((3, len(rows)), np.int64)
    for segment_id, (first_id, segment) in enumerate(index.enumerate_segments()):
        mask = segment_ids == segment_id
        frames[mask] = segment.load_keypoints().frames.take(rows[mask])
        locations[:, mask] = segment.locate(frames[mask] >> 16 & 0xFFFFFFFFFF, THUMBNAIL_SCALE)
        locations[0, mask] += first_id  # picture id, y, x
    points = (locations[:0:-1].T + 0.5) * THUMBNAIL_SCALE
    cell_sizes = THUMBNAIL_SCALE * 2.0 ** (frames >> 8 & 15)
    # A cluster is one feature of a shared template, so its ties cost at most 20% of the margin.
    nearest = np.arange(len(ranks)) - ranks
    is_close = abs(points - points[nearest]).max(axis=1) <= CLUSTER_RADIUS * cell_sizes
    counts = np.bincount(query_indices, is_close & (cell_sizes == cell_sizes[nearest]), len(codes))
    is_shared = counts >= min(neighbour_count, MIN_CLUSTER_SIZE)
    min_margins = 0.8 * (MAX_CODE_DISTANCE - distances[:, :-1])
    margins[is_shared] = np.maximum(margins, min_margins)[is_shared]
    weights = np.square(margins[query_indices, ranks] / MAX_CODE_DISTANCE, dtype=float)
    angles = (frames & 255) * (2 * np.pi / descriptors.ANGLE_BIN_COUNT)
    return KeypointNeighbours(query_indices, locations[0], weights, points, cell_sizes, angles)


def _select_buckets(codes: UInt64Array, confidences: Float32Array, bit_count: int) -> Int64Array:
    """Return (queries, probes): each code's prefix, with its least confident bits flipped."""
    weak_bits = confidences[:, :bit_count].argsort(kind="stable")[:, :FLIPPABLE_BIT_COUNT]
    masks = PROBE_FLIP_MASKS[1 << bit_count > PROBE_FLIP_MASKS]
    flips = (1 << bit_count - 1 - weak_bits) @ (masks >> np.arange(weak_bits.shape[1])[:, None] & 1)
    buckets: Int64Array = (codes >> 64 - bit_count).astype(np.int64)[:, None] ^ flips
    return buckets


@jit
def _scan_buckets(
    distances: Float32Array,
    ids: Int64Array,
    queries: UInt64Array,
    stored_codes: UInt64Array,
    starts: Int64Array,
    stops: Int64Array,
    id_offset: int,
) -> None:
    """Insert the codes of each query's buckets into its sorted rows of `distances` and `ids`.

    A row of `queries` is a code, then the three bit planes of its bits' confidences (0 to 7).
    """
    last = distances.shape[1] - 1
    for i in range(len(queries)):
        code, ones, twos, fours = queries[i, 0], queries[i, 1], queries[i, 2], queries[i, 3]
        total = count_bits(ones) + 2 * count_bits(twos) + 4 * count_bits(fours)
        limit = np.int64(distances[i, last] * total)
        for probe in range(starts.shape[1]):
            for row in range(starts[i, probe], stops[i, probe]):
                flipped = stored_codes[np.uint64(row)] ^ code
                error = count_bits(flipped & ones) + 2 * count_bits(flipped & twos)
                error += 4 * count_bits(flipped & fours)
                if error < limit:
                    j = last
                    while j and error < distances[i, j - 1] * total:
                        distances[i, j], ids[i, j] = distances[i, j - 1], ids[i, j - 1]
                        j -= 1
                    distances[i, j], ids[i, j] = error / total, id_offset + row
                    limit = np.int64(distances[i, last] * total)
