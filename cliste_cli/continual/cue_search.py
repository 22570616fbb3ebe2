"""The retrieval gate's test: search by vectors in a fixed bank of stored percepts.

Only the cue's encoder differs between the codecs that are compared. A cue is a few cells of a
stored picture, with random pixels hidden. Every position on the bank's cell grid is a candidate,
scored by the cosine similarity of `retrieval.vectors`. On that grid a search is one row of a matrix
product, so enough cues can be run to resolve half a percentage point of recall.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from cliste_cli.codec.network import Codec, pack_cells
from cliste_cli.continual.windows import MemoryWindow
from cliste_cli.picture import CELL_SIZE, Mask, Pixels
from cliste_cli.retrieval.cue import fill_hidden_pixels

# These two bound the bank's area, to which the cost of each cue is proportional.
MAX_BANK_PICTURE_COUNT = 32
BANK_WINDOW_SIZE = 256  # pixels
CUE_CELLS = 2  # cells along a cue's side
CUE_SIZE = CUE_CELLS * CELL_SIZE
CUE_BATCH_SIZE = 500
# The `BankSearchResult.margins` that an intact cue needs. It excludes blank and repeated content.
MIN_CUE_MARGIN = 0.1
TARGET_BASELINE_RECALL = 0.8  # the base codec's recall, to which the hidden fraction is calibrated
BISECTION_STEP_COUNT = 8
CALIBRATION_CUE_COUNT = 1000

type PositionIndices = NDArray[np.int64]  # indices into `PerceptBank.positions`
type SuccessMask = NDArray[np.bool_]  # for each cue, whether its true position ranked first


@dataclass(frozen=True)
class CueBatch:
    """Cues with their ground truth."""

    pixels: Pixels  # (n, CUE_SIZE, CUE_SIZE, 3)
    true_indices: PositionIndices  # (n,) the position from which each cue was cropped
    hidden_fraction: float | None = None  # the probability with which each pixel was hidden


@dataclass(frozen=True)
class BankSearchResult:
    """The result of a search for each cue of a batch."""

    best_indices: PositionIndices  # the position with the highest score
    margins: NDArray[np.float32]  # the true position's score minus the highest other score

    @property
    def is_found(self) -> SuccessMask:
        """Return, for each cue, whether its true position outscores all others."""
        return self.margins > 0


@dataclass(frozen=True)
class PerceptBank:
    """Windows of stored pictures, searchable at every position of their cell grids."""

    memory_windows: Sequence[MemoryWindow]

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """Return (n, 3): the window index, cell row and cell column wherever a whole cue fits."""
        positions = [
            (window_index, *cell)
            for window_index, window in enumerate(self.memory_windows)
            for cell in np.ndindex(*_count_positions(window))
        ]
        return np.array(positions, np.int64).reshape(-1, 3)

    def extract_crops(
        self, pictures: Sequence[Pixels], position_indices: PositionIndices
    ) -> Pixels:
        """Return the crops (n, CUE_SIZE, CUE_SIZE, 3) of `pictures` at `position_indices`.

        `pictures` are the pixels of the bank's first windows, in the same order.
        """
        crops = [
            pictures[window_index][CELL_SIZE * row :, CELL_SIZE * column :][:CUE_SIZE, :CUE_SIZE]
            for window_index, row, column in self.positions[position_indices]
        ]
        return np.array(crops, np.uint8).reshape(-1, CUE_SIZE, CUE_SIZE, 3)

    @torch.inference_mode()
    def search(self, codec: Codec, cues: CueBatch) -> BankSearchResult:
        """Return the best position and the margin of each of `cues`.

        `codec` encodes the cues once per generation, with its cue adapter for that generation.
        """
        encoders = {name: codec.build_cue_encoder(name) for name, _ in self._position_vectors}
        best_indices = np.empty_like(cues.true_indices)
        margins = np.empty(len(cues.true_indices), np.float32)
        for start in range(0, len(best_indices), CUE_BATCH_SIZE):
            batch = slice(start, start + CUE_BATCH_SIZE)
            cue_vectors = {
                name: _encode_cues(encoder, cues.pixels[batch])
                for name, encoder in encoders.items()
            }
            scores = np.hstack(
                [
                    (cue_vectors[name] @ vectors.T).numpy()
                    for name, vectors in self._position_vectors
                ]
            )
            true_entries = np.arange(len(scores)), cues.true_indices[batch]
            best_indices[batch] = scores.argmax(1)
            true_scores = scores[true_entries]
            scores[true_entries] = -1
            margins[batch] = true_scores - scores.max(1)
        return BankSearchResult(best_indices, margins)

    @cached_property
    def _position_vectors(self) -> list[tuple[str, Tensor]]:
        """Return the unit vectors of `positions`, in runs labelled with their encoding codec."""
        searchable = (window for window in self.memory_windows if all(_count_positions(window)))
        return [
            (codec_name, normalize(torch.cat([_unfold_latents(window) for window in windows])))
            for codec_name, windows in groupby(
                searchable, lambda window: window.encoding_codec_name
            )
        ]


def generate_calibrated_cues(
    bank: PerceptBank, sources: Sequence[Pixels], base_codec: Codec, cue_count: int
) -> CueBatch:
    """Return `cue_count` cues on which `base_codec` has about `TARGET_BASELINE_RECALL`.

    The cues are cropped from `sources`, the pixels of the first windows of `bank`. Only positions
    that `base_codec` finds with no pixel hidden are used, so some hidden fraction gives the target
    recall for any memory. Positions repeat, with other pixels hidden, if they are fewer than
    `cue_count`, and the batch is empty if there are none. The seed is fixed, so every method and
    training seed is tested on the same cues.
    """
    rng = np.random.default_rng(0)
    indices = rng.permutation(np.flatnonzero(bank.positions[:, 0] < len(sources)))[:cue_count]
    intact_cues = CueBatch(bank.extract_crops(sources, indices), indices)
    indices = indices[bank.search(base_codec, intact_cues).margins >= MIN_CUE_MARGIN]
    if not len(indices):
        return CueBatch(bank.extract_crops(sources, indices), indices)

    def generate_cues(count: int, hidden_fraction: float) -> CueBatch:
        true_indices = np.resize(indices, count)
        hidden_masks = rng.random((count, CUE_SIZE, CUE_SIZE)) < hidden_fraction
        crops = bank.extract_crops(sources, true_indices)
        pixels = list(map(_fill_cue, crops, hidden_masks, strict=True))
        return CueBatch(np.array(pixels), true_indices, hidden_fraction)

    low, high = 0.0, 1.0
    for _ in range(BISECTION_STEP_COUNT):
        midpoint = (low + high) / 2
        cues = generate_cues(min(cue_count, CALIBRATION_CUE_COUNT), midpoint)
        recall = bank.search(base_codec, cues).is_found.mean()
        low, high = (midpoint, high) if recall > TARGET_BASELINE_RECALL else (low, midpoint)
    return generate_cues(cue_count, (low + high) / 2)


def _fill_cue(pixels: Pixels, hidden_mask: Mask) -> Pixels:
    """Return `pixels` with `hidden_mask` filled in the way that a search by vectors fills a cue."""
    filled, unknown_mask = fill_hidden_pixels(pixels, hidden_mask)
    if not unknown_mask.all():
        filled[unknown_mask] = filled[~unknown_mask].mean(axis=0)
    return filled


def _count_positions(window: MemoryWindow) -> tuple[int, int]:
    """Return the numbers of cell rows and columns of `window` at which a whole cue fits."""
    row_count, column_count = (
        max(0, side // CELL_SIZE - CUE_CELLS + 1) for side in (window.height, window.width)
    )
    return row_count, column_count


def _unfold_latents(window: MemoryWindow) -> Tensor:
    """Return the latents under a cue at each position of `window`: (n, CUE_CELLS² × 64)."""
    row_count, column_count = _count_positions(window)
    latents = torch.tensor(window.latents, dtype=torch.float32)
    patches = latents.unfold(0, CUE_CELLS, 1).unfold(1, CUE_CELLS, 1)[:row_count, :column_count]
    return patches.permute(0, 1, 3, 4, 2).reshape(row_count * column_count, -1)


def _encode_cues(codec: Codec, cues: Pixels) -> Tensor:
    """Return unit vectors (n, CUE_CELLS² × 64) of `cues`, encoded with one cell of edge padding."""
    padded = np.pad(cues, [(0, 0), (CELL_SIZE, CELL_SIZE), (CELL_SIZE, CELL_SIZE), (0, 0)], "edge")
    latents = codec.encode(pack_cells(torch.from_numpy(padded).to(codec.device)))
    return normalize(latents[:, 1:-1, 1:-1].flatten(1)).cpu()
