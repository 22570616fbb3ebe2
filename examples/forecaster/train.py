"""Train the motion model's forecaster network on synthetic clips, and export it as ONNX.

Usage: python examples/forecaster/train.py DATA cliste_cli/shipped/forecaster.onnx

It needs the extra `train`. `ForecasterUNet` and `predict_batch` are the differentiable counterparts
of `network.run_forecaster` and `MotionState.predict_frame` in cliste_cli.video.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx_export import export_onnx
from PIL import Image
from synthetic_clips import generate_clip
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import LambdaLR
from training_samples import (
    FEATURE_SCALE,
    Batch,
    WeightedSample,
    iter_batches,
    iter_weighted_samples,
)

from cliste_cli.picture import Pixels
from cliste_cli.video.candidates import FLOW_COUNT, NETWORK_CANDIDATES
from cliste_cli.video.planes import Plane, blur_plane, resize_plane

CHANNEL_COUNT = 32
KERNEL_SIZES = 1, 3, 3, 3, 1  # of the hidden layers
WARMUP_STEP_COUNT = 50
REPORT_INTERVAL = 500  # steps


def upsample_like(maps: Tensor, reference: Tensor) -> Tensor:
    """Return `maps` resized bilinearly to the height and width of `reference`."""
    return functional.interpolate(maps, reference.shape[2:], mode="bilinear")


class ForecasterUNet(nn.Module):
    """A three-level U-Net from `feature_count` maps to flow corrections and mixture weights.

    It outputs `basis_size` coefficients for each of FLOW_COUNT flows, then a weight for each of
    NETWORK_CANDIDATES. Kernels are stored as matrices, because Muon accepts only matrices.
    """

    def __init__(self, feature_count: int, basis_size: int) -> None:
        super().__init__()
        coefficient_count = FLOW_COUNT * basis_size
        shapes = [
            (feature_count, CHANNEL_COUNT),
            *((side * side * CHANNEL_COUNT, CHANNEL_COUNT) for side in KERNEL_SIZES),
            (CHANNEL_COUNT, coefficient_count + len(NETWORK_CANDIDATES)),
        ]
        self.weights = nn.ParameterList(
            0.6 * torch.randn(shape) / shape[0] ** 0.5 for shape in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(shape[1]) for shape in shapes)
        # The initial prediction is mostly the warped belief, with a little of a slower flow
        # ("other way") and of a faster one ("layered").
        with torch.no_grad():
            self.weights[-1] *= 0.02
            self.biases[-1][[basis_size, 2 * basis_size]] = torch.tensor([-0.3, 0.15])
            for name in ("other way", "layered"):
                self.biases[-1][coefficient_count + NETWORK_CANDIDATES.index(name)] = 0.15

    def forward(self, features: Tensor) -> Tensor:
        """Return the output maps for `features` (batch, feature, height, width), at that size."""
        fine = self.apply_layer(features, 0).relu()
        middle = self.apply_residual_layer(functional.avg_pool2d(fine, 2), 1)
        coarse = self.apply_residual_layer(functional.avg_pool2d(middle, 2), 2)
        coarse = self.apply_residual_layer(coarse, 3)
        middle = self.apply_residual_layer(middle + upsample_like(coarse, middle), 4)
        fine = self.apply_residual_layer(fine + upsample_like(middle, fine), 5)
        return self.apply_layer(fine, 6).contiguous()

    def apply_layer(self, maps: Tensor, index: int) -> Tensor:
        """Return the convolution of `maps` (batch, channel, height, width) with layer `index`."""
        side = round((len(self.weights[index]) / maps.shape[1]) ** 0.5)
        kernel = self.weights[index].view(side, side, maps.shape[1], -1).permute(3, 2, 0, 1)
        return functional.conv2d(maps, kernel, self.biases[index], padding=side // 2)

    def apply_residual_layer(self, maps: Tensor, index: int) -> Tensor:
        """Return `maps` plus the rectified output of layer `index`."""
        return maps + self.apply_layer(maps, index).relu()

    def save(self, output_path: Path) -> None:
        """Write the network to `output_path` as an ONNX model."""
        layers = [
            torch.cat([weights, bias[None]]).detach().numpy()
            for weights, bias in zip(self.weights, self.biases, strict=True)
        ]
        export_onnx(layers, output_path)


@cache
def build_filter_matrix(
    apply_filter: Callable[[Plane, Any], Plane], size: int, option: Any
) -> Tensor:
    """Return the matrix (`size`, output size) of `apply_filter(plane, option)` along one axis.

    Products with it train several times faster than torch's filters.
    """
    impulses = np.eye(size, dtype=np.float32)
    responses = [apply_filter(impulse[:, None], option)[:, 0] for impulse in impulses]
    return torch.from_numpy(np.stack(responses))


def blur_batch(pictures: Tensor, sigma: float) -> Tensor:
    """Return `pictures` (batch, channel, height, width) blurred as by `blur_plane` with `sigma`."""
    vertical, horizontal = (
        build_filter_matrix(blur_plane, size, sigma) for size in pictures.shape[2:]
    )
    return vertical.T @ pictures @ horizontal


def upsample_2x(maps: Tensor) -> Tensor:
    """Return `maps` (batch, channel, height, width) at twice the size, as by `resize_plane`."""
    vertical, horizontal = (
        build_filter_matrix(resize_plane, size, (2 * size, 1)).to(maps.dtype)
        for size in maps.shape[2:]
    )
    return vertical.T @ (maps @ horizontal)


def warp_batch(pictures: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Return `pictures` sampled at each pixel's position plus `flow`, with interpolation `mode`.

    `flow` (batch, 2, height, width) sets the result's size, and may be smaller than `pictures`.
    """
    (height, width), (flow_height, flow_width) = pictures.shape[2:], flow.shape[2:]
    x = (flow[:, 0] + torch.arange(flow_width)) * (2 / (width - 1)) - 1
    y = (flow[:, 1] + torch.arange(flow_height)[:, None]) * (2 / (height - 1)) - 1
    return functional.grid_sample(pictures, torch.stack([x, y], 3), mode, "border", True)


def predict_batch(
    network: ForecasterUNet, batch: Batch, flip_axes: list[int]
) -> tuple[Tensor, Tensor]:
    """Return `network`'s prediction for `batch` and the target, each (batch, 1, height, width).

    For augmentation, the network runs on features mirrored along `flip_axes`. That is valid because
    no feature depends on the orientation.
    """
    target, frame, present, previous, _, background = batch.pictures.float().split(1, 1)
    full_present, full_aligned, full_background = (
        batch.uncropped_pictures[:, [index]].float() for index in (2, 4, 5)
    )
    features = batch.features.flip(flip_axes).contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu"):
        outputs = network(features.bfloat16() / FEATURE_SCALE).flip(flip_axes)
    coefficients, mixture_weights = outputs.tensor_split([-len(NETWORK_CANDIDATES)], 1)
    coefficients = coefficients.unflatten(1, (FLOW_COUNT, -1, 1))
    corrections = (coefficients * batch.flow_basis.bfloat16()[:, None]).sum(2)
    main_flow, alternative_flow, foreground_flow = (
        batch.flow + upsample_2x(correction) for correction in corrections.unbind(1)
    )
    warped = warp_batch(full_present, main_flow, "bicubic")
    residual = warp_batch(full_present - full_aligned, main_flow.detach())
    candidates = [  # in the order of NETWORK_CANDIDATES
        frame,
        present,
        previous,
        background,
        warp_batch(full_present, alternative_flow),
        background + warp_batch(full_present - full_background, foreground_flow),
        background.clamp(warped.minimum(present), warped.maximum(present)),  # the median
        warped + residual,
        warped + blur_batch(residual, 4),
        blur_batch(warped, 1.2),
        blur_batch(warped, 4),
    ]
    change = sum(
        upsample_2x(weight.float()) * (candidate - warped)
        for weight, candidate in zip(mixture_weights.split(1, 1), candidates, strict=True)
    )
    return warped + change, target


def train_network(
    network: ForecasterUNet,
    dataset: Sequence[WeightedSample],
    step_count: int,
    rng: np.random.Generator,
) -> Iterator[float]:
    """Train `network` on `dataset` for `step_count` steps, and yield each step's loss."""
    *muon_parameters, output_weights = network.weights
    optimisers = [
        torch.optim.Muon(muon_parameters, 6e-3, 0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([output_weights, *network.biases], 2e-3),
    ]

    def compute_rate_factor(step: int) -> float:
        return min((step + 1) / WARMUP_STEP_COUNT, 1.02 - step / step_count)

    schedulers = [LambdaLR(optimiser, compute_rate_factor) for optimiser in optimisers]
    for batch in islice(iter_batches(dataset, rng), step_count):
        flip_axes = [axis for axis in (2, 3) if rng.random() < 0.5]
        prediction, target = predict_batch(network, batch, flip_axes)
        loss = ((prediction - target).square().mean((1, 2, 3)) * batch.loss_weights).mean()
        network.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        for optimiser, scheduler in zip(optimisers, schedulers, strict=True):
            optimiser.step()
            scheduler.step()
        yield loss.item()


def load_photographs(data_directory: Path) -> list[Pixels]:
    """Return the pictures under train/ and flowers/ in `data_directory`, sorted by path."""
    paths = (path for name in ("train", "flowers") for path in (data_directory / name).rglob("*"))
    picture_paths = sorted(path for path in paths if path.suffix in (".jpg", ".png", ".webp"))
    return [np.asarray(Image.open(path).convert("RGB")) for path in picture_paths]


def main() -> None:
    """Generate the clips, train a new network on them, and export it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="the ONNX file to write")
    parser.add_argument("--clips", type=int, default=600)
    parser.add_argument("--steps", type=int, default=10_000)
    arguments = parser.parse_args()
    rng, photographs = np.random.default_rng(0), load_photographs(arguments.data)
    torch.manual_seed(0)
    dataset = [
        sample
        for _ in range(arguments.clips)
        for sample in iter_weighted_samples(generate_clip(rng, photographs), rng)
    ]
    first_sample = dataset[0].sample
    network = ForecasterUNet(len(first_sample.features), len(first_sample.flow_basis))
    for step, loss in enumerate(train_network(network, dataset, arguments.steps, rng)):
        if step % REPORT_INTERVAL == 0:
            print(step, f"{loss:.3f}", flush=True)
    network.save(arguments.out)


if __name__ == "__main__":
    main()
