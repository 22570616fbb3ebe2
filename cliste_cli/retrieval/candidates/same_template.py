"""Query expansion: the stored pictures that share a template with a verified candidate.

An index lookup lists only a few of thousands of equal keys, and seldom the right picture's.
"""

import numpy as np

from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.matching.alignment_score import AlignmentScore
from cliste_cli.retrieval.paging import Int64Array
from cliste_cli.retrieval.sampling import SampleGrid
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE
from cliste_cli.retrieval.window_hashes.keys import TILE_WINDOW_SIDE, compute_shape_keys

MAX_LOOKUP_KEYS = 64
VARIANCE_SAMPLE_COUNT = 12  # pictures, which show where the template's pictures vary
COMPARED_PIXEL_COUNT = 768  # where they vary most, and as many where the cue differs most


def propose_same_template(
    index: SearchIndex, picture_id: int, metrics: AlignmentScore
) -> list[int]:
    """Return the ids of the other pictures in `index` that have the size of `picture_id` and equal
    window keys at equal positions, the nearest to the cue of `metrics` first."""
    alignment, blocks = metrics.alignment, metrics.blocks
    grid = SampleGrid.from_box(alignment.box, THUMBNAIL_SCALE)
    ids = _find_equal_keys(index, picture_id, grid)
    if len(ids) < 2:
        return list(ids.tolist())
    query = alignment.sample_query(grid)
    rows, columns = np.nonzero(query >= 0)
    query = query[rows, columns] / np.float32(blocks.polarity * blocks.gain)
    rows, columns = rows + grid.top // THUMBNAIL_SCALE, columns + grid.left // THUMBNAIL_SCALE
    positions = rows * alignment.reference_luma.shape[1] + columns
    sampled_ids = [picture_id, *ids[:: len(ids) // VARIANCE_SAMPLE_COUNT + 1]]
    samples = [index.get_luma(sampled_id).ravel()[positions] for sampled_id in sampled_ids]
    query -= np.median(query - samples[0])
    spreads = np.ptp(samples, axis=0).astype(np.float32), abs(query - samples[0])
    compared = np.union1d(*(np.argsort(-spread)[:COMPARED_PIXEL_COUNT] for spread in spreads))
    errors = np.square(index.gather_luma(ids, positions[compared]) - query[compared]).sum(axis=1)
    return list(ids[np.argsort(errors, kind="stable")].tolist())


def _find_equal_keys(index: SearchIndex, picture_id: int, grid: SampleGrid) -> Int64Array:
    top, left = -(-grid.top // TILE_SIZE), -(-grid.left // TILE_SIZE)  # in tiles
    luma = index.get_luma(picture_id)[
        top * TILE_WINDOW_SIDE : grid.top // THUMBNAIL_SCALE + grid.row_count,
        left * TILE_WINDOW_SIDE : grid.left // THUMBNAIL_SCALE + grid.column_count,
    ]
    keys = compute_shape_keys(luma, stride=TILE_WINDOW_SIDE)
    detailed = np.argwhere(np.bitwise_count(keys) > 8)
    key_rows, key_columns = detailed[:: len(detailed) // MAX_LOOKUP_KEYS + 1].T
    found_ids = []
    for first_id, segment in index.enumerate_segments():
        tiles, key_indices = segment.find_tiles(keys[key_rows, key_columns])
        if len(tiles) <= len(key_rows) * (0 <= picture_id - first_id < len(segment.sizes)):
            continue  # they are all the picture's own
        picture_rows, rows, columns = segment.locate(tiles, TILE_SIZE)
        mask = (rows == top + key_rows[key_indices]) & (columns == left + key_columns[key_indices])
        found_ids.append(first_id + picture_rows[mask])
    if not found_ids:
        return np.empty(0, np.int64)
    ids = np.setdiff1d(np.concatenate(found_ids), [picture_id, *index.deleted_ids])
    return np.compress((index.sizes[ids] == index.sizes[picture_id]).all(axis=1), ids)
