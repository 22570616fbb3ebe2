"""The baseline for finding crops: SIFT with Hough voting."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
lazy import faiss

type Array = NDArray[Any]
IVF_LIST_COUNT = 2048
IVF_PROBE_COUNT = 4
NEIGHBOUR_COUNT = 4
BIN_OFFSETS = [(0, 0), (0, 0.5), (0.5, 0), (0.5, 0.5)]  # in bins


def _extract_features(grey: Array) -> tuple[Array, Array]:
    """Return the (n, 3) frames of `grey`, as x, y and size, and their (n, 128) descriptors."""
    keypoints, descriptors = cv2.SIFT.create(contrastThreshold=0.01).detectAndCompute(grey, None)
    frames = np.array([(*point.pt, point.size) for point in keypoints], np.float32).reshape(-1, 3)
    return frames, np.empty((0, 128), np.float32) if descriptors is None else descriptors


def _fill_hidden_pixels(grey: Array, hidden_mask: Array) -> Array:
    """Return `grey` with `hidden_mask` interpolated, so that the holes give no keypoints."""
    visible = (~hidden_mask).astype(np.float32)
    sums, weights = (
        cv2.GaussianBlur(plane, (0, 0), 1) + 1e-6 for plane in (grey * visible, visible)
    )
    filled = np.where(weights > 0.01, sums / weights, grey[~hidden_mask].mean())
    return np.where(hidden_mask, filled, grey).astype(np.uint8)


class Sift:
    """SIFT at contrast 0.01 in a faiss IVF-SQ8 index. Matches vote for a picture and a centre."""

    def __init__(self, paths: Sequence[Path]) -> None:
        def read_features(path: Path) -> tuple[Array, Array]:
            return _extract_features(np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)))

        with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
            frame_sets, descriptor_sets = zip(*pool.map(read_features, paths), strict=True)
        self.picture_ids = np.repeat(np.arange(len(paths)), list(map(len, descriptor_sets)))
        self.keypoint_frames = np.concatenate(frame_sets)
        descriptors = np.concatenate(descriptor_sets)
        self.index = faiss.index_factory(128, f"IVF{IVF_LIST_COUNT},SQ8")
        self.index.train(descriptors[:: max(1, len(descriptors) // (40 * IVF_LIST_COUNT))])
        self.index.add(descriptors)
        faiss.extract_index_ivf(self.index).nprobe = IVF_PROBE_COUNT

    def find(self, pixels: Array, hidden_mask: Array | None, is_resized: bool) -> int | None:
        """Return the id of the picture with the most votes, or None if `pixels` has no keypoints.

        `hidden_mask` marks unknown pixels. If `is_resized`, each match also estimates the scale.
        """
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if hidden_mask is not None:
            grey = _fill_hidden_pixels(grey, hidden_mask)
        frames, descriptors = _extract_features(grey)
        if not len(frames):
            return None
        distances, rows = self.index.search(descriptors, NEIGHBOUR_COUNT)
        query_frames = np.repeat(frames, NEIGHBOUR_COUNT, axis=0)
        stored_frames = self.keypoint_frames[rows.ravel()]
        scales = stored_frames[:, 2:] / query_frames[:, 2:] if is_resized else 1
        to_centre = np.array(grey.shape[::-1]) / 2 - query_frames[:, :2]
        centres = stored_frames[:, :2] + scales * to_centre
        picture_ids, weights = self.picture_ids[rows.ravel()], 1 / (distances.ravel() + 5000)
        # Four staggered grids of bins, so that no cluster of votes is split in all of them.
        grids = [np.floor(centres / (32 if is_resized else 8) + offset) for offset in BIN_OFFSETS]
        bin_keys = np.concatenate(
            [(4 * picture_ids + i) * 2**24 + grid @ (2**12, 1) for i, grid in enumerate(grids)]
        )
        _, first_votes, bin_indices = np.unique(bin_keys, return_index=True, return_inverse=True)
        best_bin = np.bincount(bin_indices, np.tile(weights, 4)).argmax()
        return int(picture_ids[first_votes[best_bin] % len(picture_ids)])
