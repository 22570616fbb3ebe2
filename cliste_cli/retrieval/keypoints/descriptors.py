"""Binary keypoint codes: the signs of a small network's 64 outputs, the most stable first.

The weights are part of the index format. They were trained once, on no picture of the user's.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cliste_cli.retrieval.keypoints import blobs
from cliste_cli.retrieval.thumbnail import UInt8Array
from cliste_cli.weights import load_shipped_layers

type UInt64Array = NDArray[np.uint64]
SAMPLES_PER_KEYPOINT = 32  # in each octave of a stored thumbnail
ANGLE_BIN_COUNT = 64  # per 360°
PATCH_BATCH_SIZE = 2048  # small enough to stay in the CPU cache


def compute_descriptors(patches: blobs.Float32Array) -> blobs.Float32Array:
    """Return (n, 64) values of about unit variance for `patches`. Large ones have stable signs."""
    *hidden_layers, output_layer = load_shipped_layers("descriptor")
    batches = []
    for values in np.split(patches, range(PATCH_BATCH_SIZE, len(patches), PATCH_BATCH_SIZE)):
        for layer in hidden_layers:  # the last row of a layer is its bias
            values = values @ layer[:-1]
            values += layer[-1]
            np.maximum(values, 0, out=values)
        batches.append(values @ output_layer[:-1] + output_layer[-1])
    return np.concatenate(batches)


def to_codes(values: NDArray[Any]) -> UInt64Array:
    """Pack `values > 0`, of shape (n, 64), into n integers, with column 0 as the highest bit."""
    return np.packbits(values > 0, axis=1).view(">u8").ravel().astype(np.uint64)


def encode_thumbnail_keypoints(luma: UInt8Array) -> tuple[UInt64Array, UInt64Array]:
    """Return the codes of `luma`, and their frames: flat index << 16 | octave << 8 | angle bin."""
    patches, frames = [np.empty((0, len(blobs.PATCH_OFFSETS)), np.float32)], [np.empty(0, np.int64)]
    plane, octave = luma.astype(np.float32), 0
    while min(plane.shape) >= blobs.MIN_PLANE_SIDE:
        keypoints = blobs.find_keypoints(plane, plane.size // SAMPLES_PER_KEYPOINT)
        x, y = (keypoints.frames[:, :2] * 2**octave).astype(np.int64).T
        bins = np.rint(keypoints.frames[:, 2] * (ANGLE_BIN_COUNT / (2 * np.pi))).astype(np.int64)
        patches.append(keypoints.patches)
        frames.append((y * luma.shape[1] + x) << 16 | octave << 8 | bins % ANGLE_BIN_COUNT)
        height, width = (side // 2 for side in plane.shape)
        plane = plane[: 2 * height, : 2 * width]
        plane = np.asarray(cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA))
        octave += 1
    codes = to_codes(compute_descriptors(np.concatenate(patches)))
    return codes, np.concatenate(frames).astype(np.uint64)
