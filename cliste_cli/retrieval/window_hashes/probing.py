"""Lookup of a crop's window keys in the index, and ranking of the positions that they give."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cliste_cli.compilation import jit
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.paging import Float64Array, Int64Array, SortedKeys
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE, UInt8Array
from cliste_cli.retrieval.window_hashes import keys as hashing
from cliste_cli.retrieval.window_hashes.evidence import CODING_COST, PRIOR_EVIDENCE, compute_saving
from cliste_cli.retrieval.window_hashes.fitting import CueCrop, Int16Array
from cliste_cli.retrieval.window_hashes.keys import SHAPE_WINDOW_SIDE, TILE_WINDOW_SIDE, count_bits

FIRST_PASS_RADIUS = 3  # thumbnail pixels compared on each side of a window's centre
SECOND_PASS_RADIUS = 10
MAX_EQUAL_KEYS = 64  # a key with more postings is looked up only at every 8th pixel
SKIPPED_KEY = 0xFFFFFFFF  # replaces a key that must not be looked up
POSITION_TOLERANCE = 4  # pixels; matches this close on both axes are duplicates


@dataclass(frozen=True)
class ProbeOptions:
    """Which windows of a crop are looked up, and how closely their keys must match."""

    region_side: int = 96  # pixels; of the central square whose windows are looked up
    posting_radius: int = 4  # postings compared on each side of a key's sorted position
    max_hamming_distance: int = 2  # bits; one fewer for tile keys
    should_use_tile_keys: bool = True  # as well as shape keys
    stride: int = 1  # pixels between windows; must divide THUMBNAIL_SCALE
    is_corners_only: bool = False  # only the corners' tile keys, which a central occlusion spares


class WindowMatch(NamedTuple):
    evidence: float  # nats
    picture_id: int
    x: int  # of the crop's top left corner, in the picture's pixels
    y: int


def probe_index(
    index: SearchIndex, crop: CueCrop, options: ProbeOptions, max_count: int
) -> list[WindowMatch]:
    """Return up to `max_count` distinct positions of `crop` in `index`, best evidence first."""
    min_side = TILE_SIZE if options.should_use_tile_keys else SHAPE_WINDOW_SIDE * THUMBNAIL_SCALE
    if min(crop.ycbcr.shape[:2]) < min_side:
        return []
    side, stride, radius = options.region_side, options.stride, options.posting_radius
    top, left = (max(0, length - side) // 2 for length in crop.ycbcr.shape[:2])

    def slice_region(means: Int16Array, block_size: int) -> UInt8Array:
        span = side - block_size + 1
        return means[top : top + span : stride, left : left + span : stride].astype(np.uint8)

    luma, dilation = slice_region(crop.luma_means, THUMBNAIL_SCALE), THUMBNAIL_SCALE // stride
    key_sets, scored = [], [np.empty((0, 4))]
    if not options.is_corners_only:
        keys = hashing.compute_shape_keys(luma, dilation)
        key_sets.append((keys, SHAPE_WINDOW_SIDE // 2, options.max_hamming_distance))
    if options.should_use_tile_keys:
        keys = hashing.compute_tile_keys(luma, slice_region(crop.chroma_means, TILE_SIZE), dilation)
        key_sets.append((keys, TILE_WINDOW_SIDE // 2, options.max_hamming_distance - 1))
    for keys, half_side, max_distance in key_sets:
        if options.is_corners_only:
            keys[TILE_SIZE:-TILE_SIZE] = keys[:, TILE_SIZE:-TILE_SIZE] = SKIPPED_KEY
        y, x = top + half_side * THUMBNAIL_SCALE, left + half_side * THUMBNAIL_SCALE
        queries, centres = np.empty(keys.size, np.uint64), np.empty((keys.size, 2), np.int64)
        count = _select_queries(queries, centres, keys, crop.luma_means, y, x, stride, half_side)
        queries, pairs = queries[:count], np.empty((count * 2 * radius, 3), np.int64)
        for first_id, segment in index.enumerate_segments():
            postings, starts = segment.postings.rows, segment.postings.search(queries)
            postings.load_ranges(starts - radius, starts + max(radius, MAX_EQUAL_KEYS + 1))
            values = postings.values
            if count := _match_keys(pairs, values, starts, queries, centres, radius, max_distance):
                rows = _score_pairs(segment, crop.luma_means, pairs[:count], half_side, max_count)
                rows[:, 1] += first_id
                scored.append(rows)
    rows = np.concatenate(scored)
    best_rows = rows[np.argsort(-rows[:, 0], kind="stable")[: 8 * max_count]]
    return _suppress_duplicates(best_rows.tolist(), max_count)


def _suppress_duplicates(rows: list[list[float]], max_count: int) -> list[WindowMatch]:
    matches: list[WindowMatch] = []
    for evidence, picture_id, x, y in rows:
        if len(matches) == max_count:
            break
        others = (match for match in matches if match.picture_id == picture_id)
        if all(max(abs(other.x - x), abs(other.y - y)) > POSITION_TOLERANCE for other in others):
            matches.append(WindowMatch(evidence, int(picture_id), int(x), int(y)))
    return matches


def _score_pairs(
    segment: IndexSegment, cue_luma: Int16Array, pairs: Int64Array, half_side: int, max_count: int
) -> Float64Array:
    """Return (evidence, picture row, crop's x, y) for the `pairs` that pass a cheap first test."""
    positions = np.empty((len(pairs), 8), np.int64)
    picture_rows = segment.find_picture_rows(pairs[:, 0], TILE_SIZE)
    _locate_pairs(positions, pairs, picture_rows, segment.layout, half_side)
    for radius in (FIRST_PASS_RADIUS, SECOND_PASS_RADIUS):
        if radius == FIRST_PASS_RADIUS and len(positions) <= 4 * max_count:
            continue
        margins = (radius + 1) * positions[:, 4]
        segment.luma.load_ranges(positions[:, 0] - margins, positions[:, 0] + margins)
        evidence, scores = np.empty((2, len(positions)))
        _score_positions(evidence, scores, segment.luma.values, cue_luma, positions, radius)
        if radius == FIRST_PASS_RADIUS:
            positions = positions[np.argsort(-scores)[: 4 * max_count + len(positions) // 16]]
    corners = positions[:, 2:0:-1] * THUMBNAIL_SCALE - positions[:, 6:4:-1]
    return np.column_stack([evidence, positions[:, 7], corners])


@jit
def _locate_pairs(
    positions: Int64Array, pairs: Int64Array, rows: Int64Array, layout: Int64Array, half_side: int
) -> None:
    """Fill the 8 columns of `positions` for the centre of each pair's window.

    They are its flat index, y and x in the thumbnail; the thumbnail's height and width; its y and x
    in the crop; and the picture's row in the segment.
    """
    for i, picture_row in enumerate(rows):
        luma_offset, tile_offset, height, width = layout[picture_row]
        row, column = divmod(pairs[i, 0] - tile_offset, width // TILE_WINDOW_SIDE)
        y, x = row * TILE_WINDOW_SIDE + half_side, column * TILE_WINDOW_SIDE + half_side
        out = positions[i]
        out[0], out[1], out[2], out[3], out[4] = luma_offset + y * width + x, y, x, height, width
        out[5], out[6], out[7] = pairs[i, 1], pairs[i, 2], picture_row


@jit
def _select_queries(
    queries: SortedKeys,
    centres: Int64Array,
    keys: hashing.WindowKeys,
    cue_luma: Int16Array,
    first_y: int,  # the centre of the first window, in the crop
    first_x: int,
    stride: int,
    half_side: int,
) -> int:
    """Fill `queries` (key << 32) and `centres` (y, x) with usable `keys`. Return their count."""
    sign_bits, count = 0x7FFF if half_side == TILE_WINDOW_SIDE // 2 else 0x7FFFFFFF, 0
    for row in range(keys.shape[0]):
        for column in range(keys.shape[1]):
            y, x = first_y + row * stride, first_x + column * stride
            is_flat = keys[row, column] & sign_bits == 0  # so only every 16th is looked up
            is_usable = keys[row, column] != SKIPPED_KEY and cue_luma[y, x] >= 0
            if is_usable and not (is_flat and (row % 16 or column % 16)):
                queries[count] = np.uint64(keys[row, column]) << np.uint64(32)
                centres[count, 0], centres[count, 1] = y, x
                count += 1
    return count


@jit
def _match_keys(
    pairs: Int64Array,
    postings: SortedKeys,
    starts: Int64Array,
    queries: SortedKeys,
    centres: Int64Array,
    radius: int,
    max_distance: int,
) -> int:
    """Fill `pairs` (tile, crop y, crop x) with postings near `queries`. Return their count."""
    count = 0
    for i, start in enumerate(starts):
        key, y, x, last = queries[i], centres[i, 0], centres[i, 1], start + MAX_EQUAL_KEYS
        is_common = last < len(postings) and not (postings[last] ^ key) >> np.uint64(32)
        if is_common and (y % 8 or x % 8):
            continue  # a common key, such as a plain edge's, carries little information
        for j in range(max(0, start - radius), min(len(postings), start + radius)):
            posting = postings[np.uint64(j)]
            if count_bits((posting ^ key) >> np.uint64(32)) <= max_distance:
                pairs[count, 0] = posting & np.uint64(0xFFFFFFFF)
                pairs[count, 1], pairs[count, 2] = y, x
                count += 1
    return count


@jit
def _score_positions(
    evidence: Float64Array,
    scores: Float64Array,
    luma: UInt8Array,
    cue_luma: Int16Array,
    positions: Int64Array,
    radius: int,
) -> None:
    """Fill `evidence` (nats saved within `radius`) and `scores` (its fraction of the maximum)."""
    step = THUMBNAIL_SCALE
    for position in range(len(positions)):
        centre, y, x, height, width, cue_y, cue_x, _ = positions[position]
        up, left = min(radius, min(cue_y // step, y)), min(radius, min(cue_x // step, x))
        down = min(radius, min((cue_luma.shape[0] - 1 - cue_y) // step, height - 1 - y))
        right = min(radius, min((cue_luma.shape[1] - 1 - cue_x) // step, width - 1 - x))
        total = maximum = 0.0
        for j in range(-up, down):
            for i in range(-left, right):
                index = np.uint64(centre + j * width + i)
                v, u = np.uint64(cue_y + j * step), np.uint64(cue_x + i * step)
                a, b = np.int64(cue_luma[v, u]), np.int64(luma[index])
                beside, below = cue_luma[v, u + np.uint64(step)], cue_luma[v + np.uint64(step), u]
                if a | beside | below >= 0 and abs(a - b) < 32 + b // 3:  # known, and not occluded
                    total += compute_saving(beside - a, np.int64(luma[index + np.uint64(1)]) - b)
                    total += compute_saving(below - a, np.int64(luma[index + np.uint64(width)]) - b)
                    maximum += CODING_COST[abs(beside - a)] + CODING_COST[abs(below - a)]
        evidence[position], scores[position] = total, total / (maximum + PRIOR_EVIDENCE)
