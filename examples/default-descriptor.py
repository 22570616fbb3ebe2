"""Train the shipped keypoint descriptor. Usage: default-descriptor.py DATA OUT.npz

The patch pairs come from the real detector, run on training pictures and edited copies of them, so
the network learns to tolerate that detector's errors in position, scale and angle.
"""

import sys
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn
from torch.nn import functional

from cliste_cli.picture import Pixels
from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.keypoints.blobs import PATCH_OFFSETS, Plane, find_keypoints
from cliste_cli.synth import edits

STEP_COUNT = 5000
BATCH_SIZE = 1024  # pairs
COPIES_PER_PICTURE = 4
LAYER_WIDTHS = len(PATCH_OFFSETS), 192, 96, 64
# Prefix length in bits → loss weight. The leading bits select the bucket, so they have their own.
PREFIX_LOSS_WEIGHTS = {14: 0.5, 64: 1.0}
PHOTOMETRIC_EDITS = (
    edits.apply_blur,
    edits.apply_sharpen,
    edits.apply_noise,
    edits.apply_jpeg,
    edits.apply_tone,
    edits.apply_scribble,
)


def resize_luma(pixels: Pixels, width: float, height: float) -> Plane:
    """Return the float32 luma of the RGB `pixels`, area-resampled to `width` × `height`."""
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    resized = cv2.resize(luma, (round(width), round(height)), interpolation=cv2.INTER_AREA)
    return np.asarray(resized, np.float32)


def extract_patch_pairs(pixels: Pixels, rng: np.random.Generator) -> NDArray[np.float16]:
    """Return (n, 2, samples): the blobs of `pixels` that recur in a randomly edited copy.

    A blob recurs if the copy has one at about the same position and angle.
    """
    height, width = pixels.shape[:2]
    stored_plane = resize_luma(pixels, width / 4, height / 4).round()
    stretch = 1.7 ** (0.5 * rng.random() ** 2)
    stretch_angle, angle = rng.uniform(0, 2 * np.pi, 2)
    transform = (
        geometry.make_translation(width / 2, height / 2)
        @ (geometry.make_rotation(angle) @ geometry.make_scaling(stretch, 1 / stretch))
        @ geometry.make_rotation(stretch_angle)
        @ geometry.make_translation(-width / 2, -height / 2)
    )
    copy = edits.EditedPicture(pixels, np.eye(3), pixels).warp(transform, np.zeros_like(pixels))
    for apply_edit in PHOTOMETRIC_EDITS:
        copy = apply_edit(copy, rng) if rng.random() < 0.15 else copy
    cell_size = 4 * 2 ** rng.uniform(-1 / 6, 1 / 6)
    cue_plane = resize_luma(copy.pixels, *np.divide(copy.size, cell_size))
    stored_to_cue = (
        geometry.make_scaling(cue_plane.shape[1] / width, cue_plane.shape[0] / height)
        @ transform
        @ geometry.make_scaling(width / stored_plane.shape[1], height / stored_plane.shape[0])
    )
    stored = find_keypoints(stored_plane, stored_plane.size // 32)
    cue = find_keypoints(cue_plane, cue_plane.size // 48)
    if not len(stored.frames) or not len(cue.frames):
        return np.empty((0, 2, len(PATCH_OFFSETS)), np.float16)
    expected_points = geometry.transform_points(stored_to_cue, stored.frames[:, :2].astype(float))
    distances = np.linalg.norm(cue.frames[:, None, :2] - expected_points, axis=2)
    nearest, angles = distances.argmin(1), stored.frames[:, 2]
    x, y = stored_to_cue[:2, :2] @ [np.cos(angles), np.sin(angles)]
    angle_errors = np.arctan2(y, x)[nearest] - cue.frames[:, 2]
    is_repeated = (distances.min(1) < 1.3) & (np.cos(angle_errors) > 0.88)
    pairs = np.stack([stored.patches[nearest], cue.patches], 1)[is_repeated]
    return np.asarray(pairs, np.float16)


def main(data_directory: Path, output_path: str) -> None:
    """Train on train/ and flowers/ in `data_directory`, and save the layers to `output_path`."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    directories = data_directory / "train", data_directory / "flowers"
    pair_sets = []
    for path in sorted(path for directory in directories for path in directory.rglob("*")):
        if path.suffix in (".jpg", ".png", ".webp"):
            pixels = np.asarray(Image.open(path).convert("RGB"))
            pair_sets += [extract_patch_pairs(pixels, rng) for _ in range(COPIES_PER_PICTURE)]
    pairs = torch.from_numpy(np.concatenate(pair_sets))
    print(len(pairs), "pairs", flush=True)

    layers = [nn.Linear(*widths) for widths in pairwise(LAYER_WIDTHS)]
    norm = nn.BatchNorm1d(LAYER_WIDTHS[-1], affine=False)  # so each bit is set half of the time
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2], norm)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 6e-3, total_steps=STEP_COUNT, pct_start=0.05
    )
    for step in range(STEP_COUNT):
        batch = pairs[torch.randint(len(pairs), (BATCH_SIZE,))].float()
        values = network(batch.flatten(0, 1))
        codes = torch.tanh(values * (1 + 2 * step / STEP_COUNT)).unflatten(0, (BATCH_SIZE, 2))
        covariance_errors = torch.cov(values.T) - torch.eye(LAYER_WIDTHS[-1])
        loss = 0.3 * covariance_errors[:20, :20].square().sum() / 20  # decorrelates the prefix
        for bit_count, weight in PREFIX_LOSS_WEIGHTS.items():
            stored_codes, cue_codes = codes[:, 0, :bit_count], codes[:, 1, :bit_count]
            logits = cue_codes @ stored_codes.T * (2.4 / bit_count**0.5)
            loss = loss + weight * functional.cross_entropy(logits, torch.arange(BATCH_SIZE))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        scheduler.step()
        if step % 500 == 0 or step == STEP_COUNT - 1:
            flip_rates = (codes[:, 0] * codes[:, 1] < 0).float().mean(0)
            summary = f"{loss:.3f} {flip_rates[:14].mean():.3f} {flip_rates.mean():.3f}"
            print(step, summary, flush=True)

    # Fusing needs the affine parameters, so give the batch norm those of the identity.
    norm.weight = nn.Parameter(torch.ones(LAYER_WIDTHS[-1]))
    norm.bias = nn.Parameter(torch.zeros(LAYER_WIDTHS[-1]))
    layers[-1] = nn.utils.fuse_linear_bn_eval(layers[-1].eval(), norm.eval())
    matrices = [torch.cat([layer.weight.T, layer.bias[None]]) for layer in layers]
    np.savez(output_path, *(matrix.detach().half().numpy() for matrix in matrices))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
