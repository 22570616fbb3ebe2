"""Trains the classifier that tells copies from shared templates. Usage: train.py DATA OUT.npz"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from pairs import generate_example
from torch import Tensor, nn

from cliste_cli.retrieval.keypoints.blobs import Float32Array
from cliste_cli.retrieval.matching.copy_classifier import extract_block_features

PAIR_COUNT = 14_000
STEP_COUNT = 10_000
BATCH_SIZE = 64
HIDDEN_WIDTH = 32
BLOCKS_PER_PAIR = 192  # that are drawn from a pair for one update


class CopyClassifier(nn.Module):
    def __init__(self, feature_count: int) -> None:
        super().__init__()
        layer_sizes = (
            (feature_count, HIDDEN_WIDTH),
            (HIDDEN_WIDTH, HIDDEN_WIDTH),
            (HIDDEN_WIDTH, HIDDEN_WIDTH),
            (HIDDEN_WIDTH, 1),
        )
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in layer_sizes)

    def forward(self, blocks: Tensor) -> Tensor:
        """Return the (batch,) log odds of a copy, from `blocks` (batch, blocks, features)."""
        first, second, third, last = self.layers
        pooled = second(first(blocks).relu()).relu().mean(dim=1)
        log_odds: Tensor = last(third(pooled).relu())
        return log_odds[:, 0]


def train_classifier(examples: Sequence[tuple[Float32Array, bool]], output_path: str) -> None:
    """Train on `examples` of block features and labels, and save the weights at `output_path`."""
    torch.manual_seed(0)
    blocks = torch.from_numpy(np.concatenate([features for features, _ in examples]))
    counts = torch.tensor([len(features) for features, _ in examples])
    starts, labels = (
        counts.cumsum(0) - counts,
        torch.tensor([float(is_copy) for _, is_copy in examples]),
    )
    network = CopyClassifier(blocks.shape[1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEP_COUNT)
    for _ in range(STEP_COUNT):
        batch = torch.randint(len(examples), (BATCH_SIZE,))
        block_indices = (
            starts[batch, None]
            + (torch.rand(BATCH_SIZE, BLOCKS_PER_PAIR) * counts[batch, None]).long()
        )
        loss = nn.functional.binary_cross_entropy_with_logits(
            network(blocks[block_indices]), labels[batch]
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    layers = (
        torch.vstack([layer.get_parameter("weight").T, layer.get_parameter("bias")]).detach().half()
        for layer in network.layers
    )
    np.savez(output_path, *layers)


def main(data_directory: Path, output_path: str) -> None:
    """Train on pictures in `data_directory`, but for those that set the thresholds."""
    paths = (
        sorted(data_directory.glob("train/flickr/*.jpg"))[150:880]
        + sorted(data_directory.glob("flowers/**/*.jpg"))[60:]
    )
    pairs = filter(None, (generate_example(paths, seed) for seed in range(PAIR_COUNT)))
    train_classifier(
        [(extract_block_features(blocks), is_copy) for blocks, is_copy in pairs], output_path
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
