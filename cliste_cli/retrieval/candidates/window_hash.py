"""Positions from hashes of small windows, which find a crop that has too few keypoints."""

from collections.abc import Iterator

import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.thumbnail import TILE_SIZE
from cliste_cli.retrieval.window_hashes.fitting import CueCrop
from cliste_cli.retrieval.window_hashes.keys import TILE_WINDOW_SIDE, WindowKeys, compute_tile_keys
from cliste_cli.retrieval.window_hashes.probing import ProbeOptions, WindowMatch, probe_index

PROBE_CENTRE = ProbeOptions(region_side=48, should_use_tile_keys=False)
PROBE_CORNERS = ProbeOptions(posting_radius=2, is_corners_only=True)
PROBE_DEFAULT = ProbeOptions()
PROBE_WIDE = ProbeOptions(posting_radius=32, max_hamming_distance=3)
PROBE_NARROW = ProbeOptions(region_side=64, posting_radius=2)
PROBE_RESIZED = ProbeOptions(region_side=64, should_use_tile_keys=False, stride=2)
MAX_SAMPLED_TILES = 2048  # of those that have a blank crop's colour
MAX_TILES_PER_SIDE = 6  # of a blank crop, that must all have it


def compute_crop_homography(crop: CueCrop, x: int, y: int) -> Homography:
    """Return the homography from a reference to the cue, if `crop` lies at its pixel (x, y)."""
    return np.linalg.inv(geometry.make_translation(x, y) @ crop.cue_to_crop)


def propose_nearest(index: SearchIndex, crop: CueCrop, picture_count: int) -> list[WindowMatch]:
    """Return the best position of `crop`, however poor, in up to `picture_count` pictures."""
    options = ProbeOptions(
        region_side=40,
        posting_radius=picture_count + 1,
        max_hamming_distance=32,
        should_use_tile_keys=min(crop.ycbcr.shape[:2]) < 40,
    )
    matches = probe_index(index, crop, options, 64 * picture_count)
    best = {match.picture_id: match for match in reversed(matches)}
    return sorted(best.values(), reverse=True)[:picture_count]


def propose_flat_regions(index: SearchIndex, crop: CueCrop, max_count: int) -> list[WindowMatch]:
    """Return a position of the blank `crop` in each of the `max_count` pictures where it fits the
    largest fraction of all positions. That fraction is the match's evidence."""
    visible = crop.ycbcr[crop.unknown_mask == 0] if crop.unknown_mask is not None else crop.ycbcr
    if not visible.size:
        return []
    luma, *chroma = np.median(visible.reshape(-1, 3), axis=0).round().astype(np.uint8)
    (key,) = compute_tile_keys(np.full((TILE_WINDOW_SIDE,) * 2, luma), np.array([[chroma]]))
    shape = [min(MAX_TILES_PER_SIDE, -(-side // TILE_SIZE)) for side in crop.ycbcr.shape[:2]]
    matches = [
        match._replace(picture_id=first_id + match.picture_id)
        for first_id, segment in index.enumerate_segments()
        for match in _find_flat_regions(segment, key, *shape)
    ]
    return sorted(matches, key=lambda match: -match.evidence)[:max_count]


def _find_flat_regions(
    segment: IndexSegment, key: WindowKeys, row_count: int, column_count: int
) -> Iterator[WindowMatch]:
    tiles, _ = segment.find_tiles(key)
    stride = len(tiles) // MAX_SAMPLED_TILES + 1
    picture_rows, top, left = segment.locate(tiles[::stride], TILE_SIZE)
    height, width = (segment.sizes[picture_rows] // TILE_SIZE).T
    flat_mask = (top + row_count <= height) & (left + column_count <= width)
    for row, column in np.ndindex(row_count, column_count) if len(tiles) else ():
        required = tiles[::stride] + row * width + column
        flat_mask &= tiles.take(tiles.searchsorted(required), mode="clip") == required
    _, firsts, counts = np.unique(picture_rows[flat_mask], return_index=True, return_counts=True)
    for i, count in zip(np.flatnonzero(flat_mask)[firsts], counts, strict=True):
        x, y = int(left[i]) * TILE_SIZE, int(top[i]) * TILE_SIZE
        yield WindowMatch(stride * count / (height[i] * width[i]), int(picture_rows[i]), x, y)
