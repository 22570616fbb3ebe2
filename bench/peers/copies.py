"""Baselines for finding edited copies: RootSIFT with RANSAC, and the PDQ perceptual hash."""

from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
lazy import faiss
lazy import pdqhash

type Array = NDArray[Any]
IVF_LIST_COUNT = 1024
IVF_PROBE_COUNT = 4
NEIGHBOUR_COUNT = 6
MIN_INLIERS = 12
MAX_SIDE = 1280  # pixels; a larger picture is downscaled first
MAX_PDQ_DISTANCE = 31  # bits of 256


def _to_grey(pixels: Array) -> Array:
    grey, scale = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), MAX_SIDE / max(pixels.shape)
    return grey if scale >= 1 else cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA)


def _extract_features(grey: Array) -> tuple[Array, Array]:
    """Return the (n, 2) positions and (n, 128) RootSIFT descriptors of `grey`."""
    keypoints, descriptors = cv2.SIFT.create(1000).detectAndCompute(grey, None)
    descriptors = np.empty((0, 128), np.float32) if descriptors is None else descriptors
    positions = np.array([keypoint.pt for keypoint in keypoints], np.float32).reshape(-1, 2)
    return positions, np.sqrt(descriptors / (descriptors.sum(axis=1, keepdims=True) + 1e-6))


class RootSift:
    """1,000 keypoints per picture in a faiss index. RANSAC verifies the five with most votes."""

    def __init__(self, pictures: Iterable[Array]) -> None:
        features = (_extract_features(_to_grey(pixels)) for pixels in pictures)
        position_sets, descriptor_sets = zip(*features, strict=True)
        self.picture_ids = np.repeat(np.arange(len(position_sets)), list(map(len, position_sets)))
        self.keypoint_positions = np.concatenate(position_sets)
        descriptors = np.concatenate(descriptor_sets)
        self.index = faiss.index_factory(128, f"IVF{IVF_LIST_COUNT},SQ8")
        self.index.train(descriptors[:: len(descriptors) // (40 * IVF_LIST_COUNT) + 1])
        self.index.add(descriptors)
        faiss.extract_index_ivf(self.index).nprobe = IVF_PROBE_COUNT

    def find(self, pixels: Array) -> int | None:
        """Return the id of the source of `pixels`, or else of its mirror image, or else None."""
        grey = _to_grey(pixels)
        if (picture_id := next(self.iter_verified_ids(grey), None)) is not None:
            return picture_id
        return next(self.iter_verified_ids(grey[:, ::-1].copy()), None)

    def iter_verified_ids(self, grey: Array) -> Iterator[int]:
        """Yield the ids of the pictures that share at least MIN_INLIERS inliers with `grey`."""
        query_positions, descriptors = _extract_features(grey)
        distances, rows = self.index.search(descriptors, NEIGHBOUR_COUNT)
        passes_ratio_test = distances < 0.64 * distances[:, -1:]
        query_indices, rows = np.nonzero(passes_ratio_test)[0], rows[passes_ratio_test]
        vote_counts = np.bincount(voted_ids := self.picture_ids[rows])
        for picture_id in np.argsort(-vote_counts)[:5]:
            if vote_counts[picture_id] >= MIN_INLIERS:
                mask = voted_ids == picture_id
                points = query_positions[query_indices[mask]], self.keypoint_positions[rows[mask]]
                is_inlier = cv2.findHomography(*points, cv2.RANSAC, 5)[1].ravel() > 0
                if min(len(np.unique(side[is_inlier], axis=0)) for side in points) >= MIN_INLIERS:
                    yield int(picture_id)


class Pdq:
    """A linear scan of PDQ hashes, for all eight orientations of the cue."""

    def __init__(self, pictures: Iterable[Array]) -> None:
        hashes = np.array([pdqhash.compute(pixels)[0] for pixels in pictures], np.float32)
        self.hash_signs = 2 * hashes - 1

    def compute_distances(self, pixels: Array) -> Array:
        """Return each picture's least Hamming distance from any orientation of `pixels`."""
        signs = 2 * np.array(pdqhash.compute_dihedral(pixels)[0], np.float32) - 1
        return np.asarray(128 - (signs @ self.hash_signs.T).max(axis=0) / 2)

    def find(self, pixels: Array) -> int | None:
        """Return the id of the picture nearest to `pixels`, or None beyond MAX_PDQ_DISTANCE."""
        distances = self.compute_distances(pixels)
        return int(distances.argmin()) if distances.min() <= MAX_PDQ_DISTANCE else None
