"""Pictures that look alike as wholes, by the signs of their lowest DCT coefficients.

Keypoints miss a tiny or smooth picture, and cannot single out one among a thousand copies.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from cliste_cli.retrieval.keypoints.blobs import Float32Array
from cliste_cli.retrieval.paging import Int64Array
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import UInt8Array

DCT_SIDE = 16  # samples; a picture that varies by one grey level has coefficients of this norm
SIGNATURE_SIDE = 8  # coefficients
COEFFICIENT_ORDER = np.argsort(np.indices((SIGNATURE_SIDE,) * 2).sum(0).ravel(), kind="stable")[1:]
BAND_STARTS = np.array([0, 12, 28, 44])  # each band is one key, and similar pictures share one
MAX_BUCKET_SCAN = 32  # pictures under one key


def compute_dct_signature(luma: UInt8Array) -> Float32Array:
    """Return the lowest 8×8 DCT coefficients of `luma` with norm 1, or zeros if it is flat."""
    small = cv2.resize(luma.astype(np.float32), (DCT_SIDE, DCT_SIDE), interpolation=cv2.INTER_AREA)
    signature = np.array(cv2.dct(small)[:SIGNATURE_SIDE, :SIGNATURE_SIDE], np.float32)
    signature[0, 0] = 0
    norm = np.linalg.norm(signature)
    return signature / norm if norm > DCT_SIDE else 0 * signature


class GlobalHashIndex:
    """A banded hash table of `signatures` by picture id, in order of preference."""

    def __init__(self, signatures: Mapping[int, Float32Array]) -> None:
        self.picture_ids = np.array(list(signatures), np.int64)
        self.vectors = _flatten_signatures(list(signatures.values()))
        keys = _compute_band_keys(self.vectors)
        order = keys.argsort(kind="stable")
        self.keys, self.rows = keys[order], order // len(BAND_STARTS)

    def propose(
        self, signature: Float32Array, excluded_id: int, max_count: int, thresholds: Thresholds
    ) -> dict[int, int]:
        """Return the first `max_count` and the nearest `max_count` pictures, but for `excluded_id`,
        that correlate with `signature`, each with the orientation (0–7) that maps it onto them."""
        oriented = _flatten_signatures([_apply_orientation(signature, n) for n in range(8)])
        keys = _compute_band_keys(oriented)
        starts, stops = (self.keys.searchsorted(keys, side) for side in ("left", "right"))
        spans = zip(starts, np.minimum(stops, starts + MAX_BUCKET_SCAN), strict=True)
        rows = np.unique(np.concatenate([self.rows[start:stop] for start, stop in spans]))
        rows = rows[self.picture_ids[rows] != excluded_id]
        correlations = self.vectors[rows] @ oriented.T
        best = correlations.max(axis=1)
        similar = np.flatnonzero(best > thresholds.min_hash_correlation)
        nearest = similar[np.argsort(-best[similar], kind="stable")]
        selected = [*similar[:max_count], *nearest[:max_count]]
        return {int(self.picture_ids[rows[i]]): int(correlations[i].argmax()) for i in selected}


def _flatten_signatures(signatures: list[Float32Array]) -> Float32Array:
    return np.array(signatures, np.float32).reshape(-1, SIGNATURE_SIDE**2)[:, COEFFICIENT_ORDER]


def _apply_orientation(signature: Float32Array, orientation: int) -> Float32Array:
    """Return the signature of the picture under `geometry.apply_orientation`."""
    odd = np.arange(SIGNATURE_SIDE) % 2
    signs = (1 - 2 * odd * (orientation & 1)) * (1 - odd[:, None] * (orientation & 2))
    return np.asarray((signature * signs).T if orientation & 4 else signature * signs, np.float32)


def _compute_band_keys(vectors: Float32Array) -> Int64Array:
    """Return each vector's keys in turn. A key ends in its band's index, so one table holds all."""
    bits = (vectors > 0) << np.arange(vectors.shape[1])
    keys = np.add.reduceat(bits, BAND_STARTS, axis=1) >> BAND_STARTS
    return np.ravel(keys * len(BAND_STARTS) + np.arange(len(BAND_STARTS)))
