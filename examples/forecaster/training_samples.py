"""The forecaster's training data: the motion model's state before a frame, paired with that frame.

A clip's frames are small enough to be their own flow grid, so a cell is 2×2 of their pixels.
"""

from collections.abc import Container, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from synthetic_clips import FRAME_COUNT, FloatArray
from torch import Tensor

from cliste_cli.metrics import compute_mse
from cliste_cli.picture import Pixels
from cliste_cli.video.controls import Controls
from cliste_cli.video.motion import MotionState
from cliste_cli.video.planes import INTENSITY_STEP, to_plane

FEATURE_SCALE = 36  # features are multiplied by this, and stored as int8
SAMPLES_PER_CLIP = 10
BATCH_SIZE = 16
CROP_SIZE = 36  # cells
CROP_ORIGINS = [*product(range(0, 21, 10), range(0, 37, 12))]  # y and x, in cells
_NO_ERROR_CALLBACK: Any = None  # MotionState.update does not call it


class Sample(NamedTuple):
    """One frame to predict. It has one colour channel, since all share the network's outputs."""

    features: NDArray[np.int8]  # (feature, height, width), per cell
    flow_basis: NDArray[np.float16]  # (basis, 2, height, width), per cell
    flow: NDArray[np.float16]  # (2, height, width): the uncorrected flow, per pixel
    # (6, height, width) from −0.5 to 0.5: the frame to predict, then the `MotionState`'s `frame`,
    # `present`, `previous`, `aligned` and `slow`.
    pictures: NDArray[np.float16]


class WeightedSample(NamedTuple):
    """A sample with the weights of its loss and of its crops."""

    sample: Sample
    loss_weight: float  # the inverse of its clip's typical squared error
    crop_losses: list[float]  # the "warped" baseline's loss in the crop at each of CROP_ORIGINS


class Batch(NamedTuple):
    """Crops of samples. The first four fields are those of `Sample`, with a batch axis."""

    features: Tensor
    flow_basis: Tensor
    flow: Tensor  # includes the crop's origin, so it points into `uncropped_pictures`
    pictures: Tensor
    uncropped_pictures: Tensor
    loss_weights: Tensor  # (batch,)


def iter_samples(
    frames: Sequence[Pixels], frame_indices: Container[int], rng: np.random.Generator
) -> Iterator[tuple[Sample, FloatArray]]:
    """Yield a sample for each of `frame_indices` in `frames`, unless it repeats the frame before.

    Each comes with the squared errors of the baselines "warped" and "still", (2, height, width).
    """
    controls = Controls()
    state, _ = MotionState.from_first_frame(to_plane(frames[0]), controls)
    for index, pixels in enumerate(frames[1:], 1):
        frame, features = to_plane(pixels), state.features
        next_state, _ = state.update(frame, _NO_ERROR_CALLBACK, controls)
        if index in frame_indices and compute_mse(pixels, frames[index - 1]):
            pictures = frame, state.frame, state.present, state.previous, state.aligned, state.slow
            channel = rng.choice([0, 1, 1, 2])
            sample = Sample(
                (features.network_input * FEATURE_SCALE).round().clip(-127, 127).astype(np.int8),
                features.flow_basis.astype(np.float16),
                np.moveaxis(features.next_flow, 2, 0).astype(np.float16, "C"),
                np.stack([picture[..., channel] - 0.5 for picture in pictures]).astype(np.float16),
            )
            yield sample, next_state.errors[0, :2]
        state = next_state


def iter_weighted_samples(
    frames: Sequence[Pixels], rng: np.random.Generator
) -> Iterator[WeightedSample]:
    """Yield up to SAMPLES_PER_CLIP samples of the clip `frames`. Early frames are less likely.

    The loss weight makes all clips count equally, whatever their contrast and speed.
    """
    priorities = np.minimum(np.arange(FRAME_COUNT), 6)
    frame_indices = rng.choice(FRAME_COUNT, SAMPLES_PER_CLIP, False, priorities / priorities.sum())
    samples_and_errors = list(iter_samples(frames, frame_indices, rng))
    if not samples_and_errors:
        return
    baseline_errors = np.mean([errors for _, errors in samples_and_errors], (0, 2, 3))
    loss_weight = 1 / (baseline_errors.prod() ** 0.5 + 2 * INTENSITY_STEP**2)
    for sample, (warped_errors, _) in samples_and_errors:
        crop_losses = [
            loss_weight * warped_errors[y : y + CROP_SIZE, x : x + CROP_SIZE].mean()
            for y, x in CROP_ORIGINS
        ]
        yield WeightedSample(sample, loss_weight, crop_losses)


def crop_sample(weighted_sample: WeightedSample, y: int, x: int) -> tuple[NDArray[Any], ...]:
    """Return the fields of `Batch` for the crop of `weighted_sample` at the cell (`y`, `x`)."""
    sample = weighted_sample.sample
    cell_slices, pixel_slices = (
        np.s_[..., scale * y : scale * (y + CROP_SIZE), scale * x : scale * (x + CROP_SIZE)]
        for scale in (1, 2)
    )
    return (
        sample.features[cell_slices],
        sample.flow_basis[cell_slices],
        sample.flow[pixel_slices] + np.array([2 * x, 2 * y], np.float32)[:, None, None],
        sample.pictures[pixel_slices],
        sample.pictures,
        np.array(weighted_sample.loss_weight, np.float32),
    )


def iter_batches(dataset: Sequence[WeightedSample], rng: np.random.Generator) -> Iterator[Batch]:
    """Yield batches of crops from `dataset` without end, by importance sampling.

    Crops with a high baseline loss are drawn more often, and their weights are reduced so that the
    expected loss is unchanged.
    """
    priorities = np.ravel([sample.crop_losses for sample in dataset]) ** 0.8 + 0.05
    while True:
        indices = rng.choice(len(priorities), BATCH_SIZE, p=priorities / priorities.sum())
        crops = [
            crop_sample(dataset[sample_index], *CROP_ORIGINS[crop_index])
            for sample_index, crop_index in zip(*np.divmod(indices, len(CROP_ORIGINS)), strict=True)
        ]
        batch = Batch(*(torch.from_numpy(np.stack(arrays)) for arrays in zip(*crops, strict=True)))
        batch.loss_weights.mul_(torch.from_numpy(priorities.mean() / priorities[indices]).float())
        yield batch
