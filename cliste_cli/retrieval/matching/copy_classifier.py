"""A small network that tells an edited copy from a different picture on the same template.

A caption over one photograph and a banner over two leave the same fraction of the detail equal.
They differ in what is kept, what covers the rest, and where.

    each block's features → two layers → the mean over the blocks → two layers → log odds of a copy
"""

import cv2
import numpy as np

from cliste_cli.picture import Mask
from cliste_cli.retrieval.keypoints.blobs import Float32Array
from cliste_cli.retrieval.matching.block_statistics import (
    MIN_VISIBLE_ENERGY,
    BlockStatistics,
    compute_quantile,
)
from cliste_cli.retrieval.paging import Float64Array
from cliste_cli.weights import load_shipped_layers


def predict_copy_log_odds(blocks: BlockStatistics) -> float:
    """Return the log odds that the two pictures compared in `blocks` are copies."""
    first, second, third, last = load_shipped_layers("copy_classifier")
    values = extract_block_features(blocks)
    for layer in (first, second):
        values = np.maximum(values @ layer[:-1] + layer[-1], 0)
    values = np.maximum(values.mean(axis=0) @ third[:-1] + third[-1], 0)
    return float(values @ last[:-1, 0] + last[-1, 0])


def extract_block_features(blocks: BlockStatistics) -> Float32Array:
    """Return (blocks, 25) features of those `blocks` in or near which either picture has detail."""
    gain, (query_level, reference_level) = blocks.gain, blocks.mean_levels
    energies = blocks.query_energy / gain**2, blocks.reference_energy
    offset = blocks.polarity * query_level / gain - reference_level
    offset = (offset - compute_quantile(offset[blocks.inlier_mask], 0.5)) * blocks.valid_mask / 40
    y, x = (abs(np.linspace(-1, 1, count)) for count in offset.shape)
    total_detail, lost_detail = blocks.total_and_lost_detail
    local = [
        *(np.log1p(energy / MIN_VISIBLE_ENERGY) / 4 for energy in (*energies, blocks.residual)),
        *(blocks.correlation, blocks.texture, blocks.changed_fractions, blocks.inlier_mask),
        *(np.log1p(abs(offset)), lost_detail / (total_detail + 1), np.maximum.outer(y, x)),
        np.full(offset.shape, np.log(offset.size) / 8),
    ]
    context = []
    for side in (3, 7):
        a, b = (_compute_mean(energy, side) for energy in energies)
        context += [np.log1p(energy / MIN_VISIBLE_ENERGY) / 4 for energy in (a, b)]
        context += [_compute_mean(energy < MIN_VISIBLE_ENERGY, side) for energy in energies]
        correlation = _compute_mean(blocks.covariance / gain, side) / np.sqrt((a + 1) * (b + 1))
        context += [_compute_mean(blocks.inlier_mask, side), correlation]
        context.append(np.log1p(abs(offset - _compute_mean(offset, side))))
    detail_mask = blocks.valid_mask & (np.maximum(context[0], context[1]) + abs(offset) > 0.1)
    return np.asarray(np.stack([*local, *context], axis=-1, dtype=np.float32)[detail_mask])


def _compute_mean(values: Float64Array | Mask, side: int) -> Float64Array:
    return np.asarray(cv2.blur(values.astype(float), (side, side)), float)
