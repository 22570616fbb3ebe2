"""Train the event detector's network on the samples from make_dataset.py, and export it as ONNX.

Usage: python examples/events/train.py DATASET cliste_cli/shipped/event_detector.onnx [--steps N]

It needs the extra `train`.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from make_dataset import FEATURE_SCALE, INPUT_SHAPE, SAMPLE_DTYPE, TARGET_SCALE
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, conv2d, interpolate
from torch.optim.lr_scheduler import LambdaLR

from cliste_cli.video.events.background import FEATURE_COUNT

CHANNEL_COUNTS = 16, 32, 48, 48  # at 1/2, 1/4, 1/8 and 1/16 of the input's size
RGB_FEATURE_OFFSETS = 0, 4, 7  # the first index of each triple of red, green and blue features
BATCH_SIZE = 10
LEARNING_RATE = 0.012
MOTION_LOSS_WEIGHT = 0.7  # relative to the object loss
WARMUP_FRACTION = 0.02  # of the steps
DECAY_FRACTION = 0.6  # of the steps
UNSEEN_SAMPLE_LOSS = 0.3  # assumed for a sample until it is first drawn
REPORT_INTERVAL = 500  # steps


class MatrixConv2d(nn.Module):
    """A convolution whose weights are stored as a matrix, because Muon accepts only matrices."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        gain: float = 1,
    ) -> None:
        super().__init__()
        self.kernel_shape = out_channels, kernel_size, kernel_size, in_channels
        self.stride = stride
        fan_in = kernel_size * kernel_size * in_channels
        self.weight = nn.Parameter(torch.randn(out_channels, fan_in) * gain * (2 / fan_in) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, maps: Tensor) -> Tensor:
        """Return the convolution of `maps` (batch, in_channels, height, width)."""
        kernel = self.weight.view(self.kernel_shape).permute(0, 3, 1, 2)
        return conv2d(maps, kernel, self.bias, self.stride, (self.kernel_shape[1] - 1) // 2)


class DetectorUNet(nn.Module):
    """A U-Net that segments objects and their motion.

    At each level, the encoder has a strided convolution (`down`) and a plain one (`across`). The
    decoder has a 1×1 projection (`narrow`), and a convolution after the skip connection (`up`).
    `answer` is the output layer. The exported model names its weights after these attributes.
    """

    def __init__(self) -> None:
        super().__init__()
        channel_pairs = [*pairwise((FEATURE_COUNT, *CHANNEL_COUNTS))]
        self.down = nn.ModuleList(
            MatrixConv2d(fine, coarse, 4 if fine == FEATURE_COUNT else 3, 2)
            for fine, coarse in channel_pairs
        )
        self.across = nn.ModuleList(MatrixConv2d(count, count) for count in CHANNEL_COUNTS)
        self.narrow = nn.ModuleList(
            MatrixConv2d(coarse, fine, 1, gain=0.5) for fine, coarse in channel_pairs[1:]
        )
        self.up = nn.ModuleList(MatrixConv2d(count, count) for count in CHANNEL_COUNTS[:-1])
        self.answer = MatrixConv2d(CHANNEL_COUNTS[0], 2, 1, gain=0.1)

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits of an object and of motion, (batch, 2, height / 2, width / 2).

        `features` has the shape (batch, FEATURE_COUNT, height, width).
        """
        maps, skips = features, []
        for downsample, convolve in zip(self.down, self.across, strict=True):
            maps = convolve(downsample(maps).relu_()).relu_()
            skips.append(maps)
        decoder_levels = [*zip(self.narrow, self.up, skips[:-1], strict=True)]
        for project, convolve, skip in reversed(decoder_levels):
            maps = convolve(skip + interpolate(project(maps), scale_factor=2.0)).relu_()
        logits: Tensor = self.answer(maps)
        return logits


def make_augmented_batch(
    samples: NDArray[np.void], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the features and targets of `samples`, each as (batch, channel, height, width).

    The batch is randomly flipped along each axis, and its colour channels are permuted.
    """
    feature_order, colour_order = np.arange(FEATURE_COUNT), rng.permutation(3)
    for offset in RGB_FEATURE_OFFSETS:
        feature_order[offset : offset + 3] = offset + colour_order
    permutation = torch.eye(FEATURE_COUNT, dtype=torch.bfloat16)[feature_order] / FEATURE_SCALE
    features, targets = (torch.from_numpy(samples[name]) for name in ("features", "targets"))
    should_flip_x, should_flip_y = rng.random(2) < 0.5
    flip_axes = [1] * int(should_flip_y) + [2] * int(should_flip_x)
    features = (features.flip(flip_axes).to(torch.bfloat16) @ permutation).permute(0, 3, 1, 2)
    return features, targets.flip([axis + 1 for axis in flip_axes]) / TARGET_SCALE


def compute_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each sample's weighted cross-entropy of `logits` (batch, 2, height, width).

    `targets` (batch, 4, height, width) holds the two label maps, then their weights.
    """
    labels, weights = targets[:, :2], targets[:, 2:]
    pixel_losses = binary_cross_entropy_with_logits(logits, labels, weights, reduction="none")
    return pixel_losses.mean((2, 3)) @ torch.tensor([1, MOTION_LOSS_WEIGHT])


def train_network(
    network: DetectorUNet, samples: NDArray[np.void], step_count: int, rng: np.random.Generator
) -> None:
    """Train `network` for `step_count` steps, favouring `samples` whose last loss was high."""
    muon_parameters, adam_parameters = [], []
    for parameter in network.parameters():
        if parameter.ndim == 2 and parameter is not network.answer.weight:
            muon_parameters.append(parameter)
        else:
            adam_parameters.append(parameter)
    optimisers = (
        torch.optim.Muon(muon_parameters, LEARNING_RATE, weight_decay=0.02, momentum=0.9),
        torch.optim.AdamW(adam_parameters, LEARNING_RATE / 4, weight_decay=0),
    )

    def compute_rate_factor(step: int) -> float:
        warmup, decay = (step + 1) / WARMUP_FRACTION, (step_count - step) / DECAY_FRACTION
        return min(warmup, step_count, decay) / step_count

    schedulers = [LambdaLR(optimiser, compute_rate_factor) for optimiser in optimisers]
    last_losses = np.full(len(samples), UNSEEN_SAMPLE_LOSS)
    for step in range(1, step_count + 1):
        priorities = np.sqrt(last_losses.clip(0.004, 0.15))
        indices = rng.choice(len(samples), BATCH_SIZE, p=priorities / priorities.sum())
        features, targets = make_augmented_batch(samples[indices], rng)
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(features)
        losses = compute_losses(logits.float().contiguous(), targets)
        last_losses[indices] = losses.detach().numpy()
        network.zero_grad()
        losses.mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        for optimiser, scheduler in zip(optimisers, schedulers, strict=True):
            optimiser.step()
            scheduler.step()
        if step % REPORT_INTERVAL == 0:
            print(step, np.mean(last_losses[last_losses != UNSEEN_SAMPLE_LOSS]), flush=True)


def export_onnx(network: DetectorUNet, output_path: Path) -> None:
    """Write `network` to `output_path` as an ONNX model with a variable height and width."""
    input_name, output_name = "clues", "logits"  # as in the shipped model
    torch.onnx.export(
        network,
        (torch.zeros(1, FEATURE_COUNT, *INPUT_SHAPE),),
        output_path,
        dynamo=False,
        opset_version=13,
        input_names=[input_name],
        output_names=[output_name],
        dynamic_axes={
            name: {2: f"{name}_height", 3: f"{name}_width"} for name in (input_name, output_name)
        },
    )


def main() -> None:
    """Train a new network on the dataset, and export it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="the file that make_dataset.py wrote")
    parser.add_argument("out", type=Path, help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=12000)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    network, samples = DetectorUNet(), np.memmap(arguments.dataset, SAMPLE_DTYPE, "r")
    train_network(network, samples, arguments.steps, np.random.default_rng(0))
    export_onnx(network, arguments.out)


if __name__ == "__main__":
    main()
