"""Random hole masks for the inpainting benchmarks, and metrics of a fill's error."""

from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import numpy as np
lazy import torch
lazy from transformers import AutoModel

from cliste_cli.picture import Mask, Pixels

type MaskGenerator = Callable[[np.random.Generator, int], Mask]  # takes a square picture's side
TOKEN_SIZE = 14  # pixels along the side of a DINOv2 patch
MIN_CONTEXT_MARGIN = 56  # pixels around a hole that DINOv2 is given
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def make_square_mask_generator(hole_size: int, holes_per_side: int) -> MaskGenerator:
    """Return a generator of masks with `holes_per_side`² square holes of `hole_size` pixels.

    Each hole lies at a random offset in its cell of a grid, at least 8 pixels from the cell's edge.
    """

    def generate_mask(rng: np.random.Generator, side: int) -> Mask:
        hidden, cell_size = np.zeros((side, side), bool), side // holes_per_side
        for cell in np.ndindex(holes_per_side, holes_per_side):
            y, x = np.multiply(cell, cell_size) + rng.integers(8, cell_size - hole_size - 7, 2)
            hidden[y : y + hole_size, x : x + hole_size] = True
        return hidden

    return generate_mask


def generate_scratch_mask(rng: np.random.Generator, side: int) -> Mask:
    """Return a mask (`side`, `side`) of six random polylines, 1 to 4 pixels thick."""
    canvas = np.zeros((side, side), np.uint8)
    for _ in range(6):
        steps = rng.normal(0, 16, 2) + rng.normal(0, 6, (12, 2))
        vertices = (rng.integers(side, size=2) + steps.cumsum(0)).astype(np.int32)
        cv2.polylines(canvas, [vertices], False, 1, int(rng.integers(1, 5)))
    return canvas > 0


def generate_text_mask(rng: np.random.Generator, side: int) -> Mask:
    """Return a mask (`side`, `side`) with a line of random text every 80 pixels."""
    canvas = np.zeros((side, side), np.uint8)
    for y in range(40, side, 80):
        text = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyzABCDEFGH      "), 24))
        cv2.putText(canvas, text, (int(rng.integers(20)), y), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 255, 2)
    return canvas > 0


def generate_half_mask(rng: np.random.Generator, side: int) -> Mask:
    """Return a mask (`side`, `side`) of the top, bottom, left or right half, at random."""
    hidden = np.zeros((side, side), bool)
    hidden[side // 2 :] = True
    return np.ascontiguousarray(np.rot90(hidden, int(rng.integers(4))))


def generate_silhouette_mask(
    rng: np.random.Generator, shape: tuple[int, ...], hole_size: int
) -> Mask:
    """Return a mask of `shape[:2]` with a person, blob or rounded box `hole_size` pixels long.

    Its position is random, at least 20 pixels from the edge.
    """
    canvas = np.zeros((1000, 1000), np.uint8)
    kind = ("person", "blob", "box")[rng.integers(3)]
    if kind == "person":
        cv2.circle(canvas, (500, 110), 110, 1, -1)
        cv2.ellipse(canvas, (500, 430), (190, 260), 0, 0, 360, 1, -1)
        for sign in (-1, 1):
            hand_x, foot_x = 500 + sign * rng.integers((200, 70), (340, 220))
            cv2.line(canvas, (500 + 130 * sign, 290), (int(hand_x), 590), 1, 120)
            cv2.line(canvas, (500 + 80 * sign, 600), (int(foot_x), 915), 1, 170)
    else:
        angles = np.linspace(0, 2 * np.pi, 200)
        harmonics = [np.cos(n * angles + rng.uniform(0, 7)) * 0.3 / n for n in range(2, 6)]
        superellipse_radii = (np.cos(angles) ** 8 + np.sin(angles) ** 8) ** (-1 / 8)
        radii = 1 + np.sum(harmonics, 0) if kind == "blob" else superellipse_radii
        outline = radii * [np.cos(angles), np.sin(angles)]
        outline = (outline - outline.min(1, keepdims=True)) / np.ptp(outline, axis=1)[:, None]
        extents = rng.permutation([999, int(rng.integers(600, 900))])
        cv2.fillPoly(canvas, [(outline.T * extents).astype(np.int32)], 1)
    hidden = np.zeros(shape[:2], bool)
    y, x = (rng.integers(20, length - hole_size - 19) for length in shape[:2])
    hidden[y : y + hole_size, x : x + hole_size] = cv2.resize(canvas, (hole_size, hole_size)) > 0
    return hidden


def compute_hole_mse(filled: Pixels, truth: Pixels, hidden: Mask) -> float:
    """Return the mean squared error of `filled` against `truth` where `hidden`, on a 0..1 scale."""
    return float(np.square((filled[hidden] - truth[hidden].astype(float)) / 255).mean())


@cache
def _load_dinov2() -> Any:
    return AutoModel.from_pretrained("facebook/dinov2-small").eval()


def _compute_token_window(hidden: Mask) -> tuple[slice, ...]:
    """Return slices around the hole whose lengths are multiples of `TOKEN_SIZE`."""
    window = []
    for axis, length in enumerate(hidden.shape):
        first, last = np.flatnonzero(hidden.any(1 - axis))[[0, -1]]
        max_side = min(last - first + 2 * MIN_CONTEXT_MARGIN + TOKEN_SIZE, length)
        side = max_side // TOKEN_SIZE * TOKEN_SIZE
        start = np.clip((first + last - side) // 2, 0, length - side)
        window.append(slice(start, start + side))
    return tuple(window)


def compute_hole_tokens(pixels: Pixels, hidden: Mask) -> Any:
    """Return the unit-norm DINOv2 tokens of the patches of `pixels` that are mostly `hidden`.

    The picture is not resized.
    """
    window = _compute_token_window(hidden)
    values = (pixels[window] / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    with torch.inference_mode():
        batch = torch.from_numpy(values).float().permute(2, 0, 1)[None]
        tokens = _load_dinov2()(pixel_values=batch).last_hidden_state[0, 1:].float().numpy()
    row_count = len(values) // TOKEN_SIZE
    hidden_fractions = hidden[window].reshape(row_count, TOKEN_SIZE, -1, TOKEN_SIZE).mean((1, 3))
    hole_tokens = tokens[hidden_fractions.ravel() > 0.5]
    return hole_tokens / np.linalg.norm(hole_tokens, axis=1, keepdims=True)


def compute_token_distance(first_tokens: Any, second_tokens: Any) -> float:
    """Return 1 − the mean cosine between matching rows of `first_tokens` and `second_tokens`."""
    return float(1 - (first_tokens * second_tokens).sum(1).mean())
