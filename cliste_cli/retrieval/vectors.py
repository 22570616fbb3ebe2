"""Retrieval by hypervector similarity alone.

The score of an offset is the cosine between the cue's features, bound to the positions that they
would have there, and the same visible positions of the stored percepts. Binding is unitary, so that
equals the cosine between the unbound features. An offset is a *position* on the cell grid and one
of the cue's 64 pixel *shifts* against that grid.

    every position ── summaries, by FFT ──→ a shortlist ── all channels, every shift ──→ hits

A cell's *summary* is its first, strongest channels and the norm of the rest. By Cauchy–Schwarz,
the cosine of summaries is at least that of the features, and it changes slowly with the shift.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cliste_cli.codec.network import LATENT_CHANNEL_COUNT, Codec, pack_cells
from cliste_cli.parallel import iter_batches
from cliste_cli.picture import CELL_SIZE, Picture
from cliste_cli.retrieval.cue import fill_hidden_pixels, find_detailed_windows, get_hidden_mask
from cliste_cli.retrieval.hits import Answer, Hit, Verdict
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS, Thresholds

MAX_WINDOW_SIDE = 17 * CELL_SIZE - 1  # pixels; of the region of a cue that is compared
SHIFT_COUNT = CELL_SIZE * CELL_SIZE
FFT_SIZE = 64  # cells per side of an FFT block
COLUMN_BATCH_SIZE = 8192  # cell columns per atlas: 134 MB
BLOCK_BATCH_SIZE = 8
POSITION_BATCH_SIZE = 32
SHIFT_BATCH_SIZE = 16
# The rest were tuned on cues from the training pictures. A distance is 1 − cosine.
SUMMARY_CHANNEL_COUNT = 7
FAST_SHORTLIST_SIZE = 128  # positions
FULL_SHORTLIST_SIZE = 2048
MIN_ESTIMATED_COSINE = 0.45  # below this, the fast search gives up
MAX_SHIFT_DISTANCE_RATIO = 1.25  # of a shift's estimate to the best, for it to be encoded
PEAK_POSITION_COUNT = 9  # positions that one peak may cover
MIN_PEAK_DISTANCE_RATIO = 1.5  # of every other position's distance to an isolated peak's


@dataclass(frozen=True)
class PictureLatents:
    """A picture's unbound percepts."""

    name: str
    height: int
    width: int
    latents: NDArray[Any]  # (rows, columns, 64)


@dataclass(frozen=True)
class CueFeatures:
    """A cue's whole cells as (shifts, rows, columns, 64): unit norm per shift, 0 where hidden."""

    codec: Codec
    box: tuple[int, int, int, int]  # the cue's left, top, width and height, relative to its window
    pixels: Tensor  # (height, width, 3) from 0 to 255: the window, padded by one cell on each side
    visible_mask: Tensor  # (rows, columns) 1.0 for the cells that are compared, otherwise 0.0

    def encode(self, shifts: Tensor) -> Tensor:
        """Return the features at `shifts`, each of which is 8 y + x."""
        height, width = (CELL_SIZE * (count + 2) for count in self.visible_mask.shape)
        corners = (divmod(shift, CELL_SIZE) for shift in shifts.tolist())
        crops = torch.stack([self.pixels[y : y + height, x : x + width] for y, x in corners])
        return self._normalise_visible(self.codec.encode(pack_cells(crops))[:, 1:-1, 1:-1])

    @cached_property
    def latents(self) -> Tensor:
        """The features at every shift."""
        return torch.cat(list(map(self.encode, torch.arange(SHIFT_COUNT).split(SHIFT_BATCH_SIZE))))

    def estimate_latents(self) -> Tensor:
        """Approximate `latents` by the codec's linear path alone, which is one convolution."""
        codec, (rows, columns), channels = self.codec, self.visible_mask.shape, LATENT_CHANNEL_COUNT
        gains = codec.log_gain.exp() / codec.spread[:channels]
        kernel = (codec.basis[:channels] * gains[:, None]).view(channels, CELL_SIZE, CELL_SIZE, 3)
        bottom, right = CELL_SIZE * (rows + 2) - 1, CELL_SIZE * (columns + 2) - 1
        interior = self.pixels[None, CELL_SIZE:bottom, CELL_SIZE:right]
        dense = functional.conv2d(interior.movedim(3, 1) / 255 - 0.5, kernel.movedim(3, 1))
        cells = dense.movedim(1, 3).reshape(rows, CELL_SIZE, columns, CELL_SIZE, channels)
        return self._normalise_visible(cells.permute(1, 3, 0, 2, 4).flatten(0, 1))

    def _normalise_visible(self, latents: Tensor) -> Tensor:
        masked = latents * self.visible_mask[..., None]
        return functional.normalize(masked.flatten(1)).view(masked.shape)


def encode_cue(codec: Codec, cue: Picture) -> CueFeatures:
    """Return the features of the most detailed window of `cue`. `codec` runs later, on demand."""
    rows, columns = window = find_detailed_windows(cue, MAX_WINDOW_SIDE)[0]
    filled, unknown = fill_hidden_pixels(cue.pixels[window], get_hidden_mask(cue)[window])
    filled = filled.astype(np.float32)
    filled[unknown] = filled[~unknown].mean(axis=0)
    height, width = ((side - CELL_SIZE + 1) // CELL_SIZE * CELL_SIZE for side in unknown.shape)
    padded = np.pad(filled, ((CELL_SIZE, CELL_SIZE), (CELL_SIZE, CELL_SIZE), (0, 0)), mode="edge")
    shifts = product(range(CELL_SIZE), repeat=2)
    fractions = np.mean([unknown[y:, x:][:height, :width] for y, x in shifts], axis=0)
    fractions = fractions.reshape(height // CELL_SIZE, CELL_SIZE, -1, CELL_SIZE).mean(axis=(1, 3))
    pixels = torch.from_numpy(padded).to(codec.device)
    visible_mask = torch.from_numpy(fractions <= max(0.1, fractions.min())).to(pixels)
    box = (-columns.start, -rows.start, cue.pixels.shape[1], cue.pixels.shape[0])
    return CueFeatures(codec, box, pixels, visible_mask)


def _summarise_cells(latents: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(latents[..., SUMMARY_CHANNEL_COUNT:], dim=-1, keepdim=True)
    return torch.cat([latents[..., :SUMMARY_CHANNEL_COUNT], norms], dim=-1)


@dataclass(frozen=True)
class _Strip:
    """At most FFT_SIZE rows of a picture's latents."""

    name: str
    first_row: int
    latents: Tensor


def _iter_strips(pictures: Iterable[PictureLatents], overlap: int) -> Iterable[_Strip]:
    for picture in pictures:
        rows, columns = (-(-side // CELL_SIZE) for side in (picture.height, picture.width))
        grid = torch.tensor(picture.latents[:rows, :columns], dtype=torch.float32)
        for row in range(0, max(1, rows - overlap), FFT_SIZE - overlap):
            yield _Strip(picture.name, row, grid[row : row + FFT_SIZE])


class _Atlas:
    """Strips packed side by side, so that pictures of any size fill the FFT blocks.

    A position is the flat index of the cell under the cue's top left cell.
    """

    def __init__(self, strips: list[_Strip], overlap: int, device: torch.device) -> None:
        names = [strip.name for strip in strips]
        heights, widths = torch.tensor([item.latents.shape[:2] for item in strips], device=device).T
        self.step, self.used_width = FFT_SIZE - overlap, int(widths.sum())
        self.width = -(-self.used_width // self.step) * self.step + overlap
        self.latents = torch.zeros(FFT_SIZE, self.width, LATENT_CHANNEL_COUNT, device=device)
        self.origins = []
        for strip, start in zip(strips, (widths.cumsum(0) - widths).tolist(), strict=True):
            rows, columns, _ = strip.latents.shape
            self.latents[:rows, start : start + columns] = strip.latents
            self.origins.append((strip.name, strip.first_row, start))
        ids_by_name = {name: index for index, name in enumerate(dict.fromkeys(names))}
        picture_ids = torch.tensor([ids_by_name[name] for name in names], device=device)
        # For each column: its strip, its picture, the strip's height, and the width to its end.
        self.strip_ids = torch.repeat_interleave(widths)
        self.picture_ids, self.heights = picture_ids[self.strip_ids], heights[self.strip_ids]
        column_indices = torch.arange(self.used_width, device=device)
        self.remaining_widths = widths.cumsum(0)[self.strip_ids] - column_indices
        summaries = _summarise_cells(self.latents)
        self.energy = summaries.square().sum(2)
        self.spectra = self._compute_spectra(summaries)
        self.energy_spectra = self._compute_spectra(self.energy[..., None])
        self._norm_cache: tuple[Tensor, Tensor] | None = None

    def _compute_spectra(self, planes: Tensor) -> Tensor:
        """Return the (blocks, channels, 64, 33) FFTs of overlapping blocks of `planes`."""
        spectra: Tensor = torch.fft.rfft2(planes.unfold(1, FFT_SIZE, self.step).permute(1, 2, 0, 3))
        return spectra.contiguous()

    def _correlate_kernels(self, spectra: Tensor, kernels: Tensor) -> Tensor:
        """Return each position's largest correlation with `kernels` (n, rows, columns, depth)."""
        filters = torch.fft.rfft2(kernels.movedim(3, 1), s=(FFT_SIZE, FFT_SIZE)).contiguous()
        filters, rows, maxima = filters.conj_physical(), FFT_SIZE + 1 - kernels.shape[1], []
        for batch in spectra[:, None].split(BLOCK_BATCH_SIZE):
            products = batch[:, :, 0] * filters[:, 0]
            for channel in range(1, filters.shape[1]):
                products.addcmul_(batch[:, :, channel], filters[:, channel])
            correlations = torch.fft.irfft2(products)[..., :rows, : self.step]
            maxima.append(correlations.amax(1).transpose(0, 1))
        return torch.cat(maxima, dim=1).flatten(1)[:, : self.used_width]

    def _compute_norms(self, mask: Tensor) -> Tensor:
        """Return the norm under `mask` at each position; NaN where it leaves the strip."""
        if self._norm_cache is None or not torch.equal(self._norm_cache[0], mask):
            energy = self._correlate_kernels(self.energy_spectra, mask[None, ..., None])
            bottoms = torch.arange(len(mask), FFT_SIZE + 1, device=mask.device)[:, None]
            is_inside = (bottoms <= self.heights) & (mask.shape[1] <= self.remaining_widths)
            self._norm_cache = mask, energy.clamp(min=1e-3).sqrt().where(is_inside, torch.nan)
        return self._norm_cache[1]

    def shortlist_positions(
        self, latents: Tensor, mask: Tensor, span: int, count: int, top_k: int
    ) -> Tensor:
        """Return the best `count` positions by summary, and the best in each of `top_k` pictures.

        The summaries of the cue's `latents` are averaged over squares of `span` × `span` shifts.
        """
        group_count = CELL_SIZE // span
        groups = _summarise_cells(latents).view(group_count, span, group_count, span, -1)
        kernels = functional.normalize(groups.mean((1, 3)).flatten(0, 1))
        kernels = kernels.view(-1, *mask.shape, SUMMARY_CHANNEL_COUNT + 1)
        dot_products = self._correlate_kernels(self.spectra, kernels)
        cosines = (dot_products / self._compute_norms(mask)).nan_to_num(-torch.inf)
        column_maxima = cosines.amax(0)
        columns = column_maxima.topk(min(count, self.used_width)).indices  # contain the top `count`
        candidates = cosines[:, columns].flatten()
        best = candidates.topk(min(count, len(candidates))).indices
        picture_columns = _select_per_picture(column_maxima, self.picture_ids, top_k)
        y = torch.cat([best // len(columns), cosines[:, picture_columns].argmax(0)])
        x = torch.cat([columns[best % len(columns)], picture_columns])
        positions: Tensor = (y * self.width + x)[cosines[y, x].isfinite()].unique()
        return positions

    def find_adjacent(self, position: Tensor, mask: Tensor) -> Tensor:
        """Return the positions in the 3×3 neighbourhood of `position` where `mask` fits."""
        row, column = divmod(int(position), self.width)
        top, left = max(0, row - 1), max(0, column - 1)
        y, x = self._compute_norms(mask)[top : row + 2, left : column + 2].isfinite().nonzero().T
        positions: Tensor = (top + y) * self.width + left + x
        return positions

    def compute_cosines(self, latents: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        """Return the (positions, shifts) cosines with the cue's `latents` under `mask`."""
        y, x = mask.nonzero().T
        cells, cue = positions[:, None] + y * self.width + x, latents[:, y, x].flatten(1)
        dot_products = [
            functional.embedding(batch, self.latents.flatten(0, 1)).flatten(1) @ cue.T
            for batch in cells.split(POSITION_BATCH_SIZE)
        ]
        norms = self.energy.take(cells).sum(1, keepdim=True).clamp(min=1e-6).sqrt()
        return torch.cat(dot_products) / norms

    def select_best(self, cosines: Tensor, positions: Tensor, top_k: int) -> Tensor:
        """Return the index in `positions` of the best cosine in each of the `top_k` pictures."""
        return _select_per_picture(cosines.amax(1), self.picture_ids[positions % self.width], top_k)

    def make_hits(
        self, cue: CueFeatures, cosines: Tensor, positions: Tensor, shifts: Tensor, top_k: int
    ) -> list[Hit]:
        """Return a hit in each of `top_k` pictures, by the `cosines` (`positions`, `shifts`)."""
        best, hits = self.select_best(cosines, positions, top_k), []
        scores, shift_indices = cosines[best].cpu().max(1)
        values = positions[best].tolist(), shifts.cpu()[shift_indices].tolist(), scores.tolist()
        left, top, width, height = cue.box
        for position, shift, cosine in zip(*values, strict=True):
            row, column = divmod(position, self.width)
            name, first_row, start = self.origins[int(self.strip_ids[column])]
            x = (column - start) * CELL_SIZE - shift % CELL_SIZE
            y = (first_row + row) * CELL_SIZE - shift // CELL_SIZE
            hits.append(Hit(name, x + left, y + top, width, height, round(cosine, 4)))
        return hits


def _select_per_picture(scores: Tensor, picture_ids: Tensor, top_k: int) -> Tensor:
    """Return the index of the best score in each of the `top_k` best pictures, by picture id."""
    order = np.argsort(-scores.numpy(force=True))
    _, ranks = np.unique(picture_ids.numpy(force=True)[order], return_index=True)
    return torch.from_numpy(order[ranks[ranks <= np.sort(ranks)[:top_k][-1]]]).to(scores.device)


def _search_fast(atlas: _Atlas, cue: CueFeatures, top_k: int) -> list[Hit]:
    """Search a small shortlist at a few shifts. Return no hits without an isolated match."""
    latents, mask = cue.estimate_latents(), cue.visible_mask
    positions = atlas.shortlist_positions(latents, mask, CELL_SIZE, FAST_SHORTLIST_SIZE, top_k)
    if len(positions) <= PEAK_POSITION_COUNT:
        return []
    estimates = atlas.compute_cosines(latents, mask, positions)
    # The peak may be a pixel away, and so in a cell that is not on the shortlist.
    adjacent = atlas.find_adjacent(positions[estimates.amax(1).argmax()], mask)
    if len(adjacent := adjacent[~torch.isin(adjacent, positions)]):
        positions = torch.cat([positions, adjacent])
        estimates = torch.cat([estimates, atlas.compute_cosines(latents, mask, adjacent)])
    shift_mask = 1 - estimates.amax(0) <= MAX_SHIFT_DISTANCE_RATIO * abs(1 - estimates.max())
    shift_mask[estimates[atlas.select_best(estimates, positions, top_k)].argmax(1)] = True
    shifts = shift_mask.nonzero()[:, 0]
    if estimates.max() < MIN_ESTIMATED_COSINE or len(shifts) > SHIFT_BATCH_SIZE:
        return []
    cosines = atlas.compute_cosines(cue.encode(shifts), mask, positions)
    peak, *_, other = cosines.amax(1).topk(PEAK_POSITION_COUNT + 1).values.tolist()
    is_isolated = 1 - other > MIN_PEAK_DISTANCE_RATIO * abs(1 - peak)
    is_match = is_isolated and peak >= DEFAULT_THRESHOLDS.min_cosine
    return atlas.make_hits(cue, cosines, positions, shifts, top_k) if is_match else []


def _search_full(atlas: _Atlas, cue: CueFeatures, top_k: int) -> list[Hit]:
    """Search a large shortlist at every shift."""
    latents, mask = cue.latents, cue.visible_mask
    positions = atlas.shortlist_positions(latents, mask, CELL_SIZE // 2, FULL_SHORTLIST_SIZE, top_k)
    if not len(positions):
        return []
    cosines = atlas.compute_cosines(latents, mask, positions)
    return atlas.make_hits(cue, cosines, positions, torch.arange(SHIFT_COUNT), top_k)


@torch.inference_mode()
def rank_pictures(
    cues: Sequence[CueFeatures], pictures: Iterable[PictureLatents], top_k: int
) -> list[list[Hit]]:
    """Return the `top_k` best hits for each of `cues`, iterating over `pictures` once.

    `cues` must not be empty. A picture has at most one hit. The fast search needs `top_k` ≤ 2.
    """
    results: list[list[Hit]] = [[] for _ in cues]
    overlap = max(max(cue.visible_mask.shape) for cue in cues) - 1
    strips = _iter_strips(pictures, overlap)
    for batch in iter_batches(strips, lambda strip: strip.latents.shape[1], COLUMN_BATCH_SIZE):
        atlas = _Atlas(batch, overlap, cues[0].codec.device)
        for hits, cue in zip(results, cues, strict=True):
            fast_hits = _search_fast(atlas, cue, top_k) if top_k <= 2 else []
            hits += fast_hits or _search_full(atlas, cue, top_k)
            hits[:] = _deduplicate_hits(hits)[:top_k]
    return results


def _deduplicate_hits(hits: list[Hit]) -> list[Hit]:
    """Return the best of `hits` in each picture, in descending order of score."""
    best_by_name: dict[str, Hit] = {}
    for hit in sorted(hits, key=lambda hit: -hit.score):
        best_by_name.setdefault(hit.name, hit)
    return list(best_by_name.values())


def make_answer(
    cue_name: str, hits: list[Hit], top_k: int, thresholds: Thresholds = DEFAULT_THRESHOLDS
) -> Answer:
    """Return the verdict on `cue_name` with its `top_k` hits. `hits` must include the runner-up."""
    hits = _deduplicate_hits(hits)
    if not hits or hits[0].score < thresholds.min_cosine:
        return Answer(cue_name, Verdict.none, hits[:top_k])
    is_unique = len(hits) == 1 or hits[0].score - hits[1].score >= thresholds.min_cosine_margin
    hits = [replace(hits[0], match=is_unique), *hits[1:top_k]]
    return Answer(cue_name, Verdict.match if is_unique else Verdict.ambiguous, hits)
