"""Packed percepts: their spectra, which are their latents, quantised uniformly and entropy-coded.

    latents = scale ⊙ (rotation · values)

`values` are in quantisation steps, and `scale` makes one step cause the same pixel error in every
channel. `rotation` is the orthogonal map from the channels that the entropy model (the prior) was
trained on to a codec's, so one model serves every codec. A picture is coded in independent tiles,
each a sequence of 16-bit words.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from cliste_cli.errors import InputError
from cliste_cli.parallel import for_each_parallel, map_parallel
from cliste_cli.picture import CELL_SIZE, REGION_SIZE, Window, compute_full_window
from cliste_cli.vsa.prior import CHANNEL_COUNT, FRACTION_BITS, EntropyModel, Shorts
lazy from cliste_cli.vsa.tile_coder import decode_tile, encode_tile

type Floats = NDArray[np.float32]
type Words = NDArray[np.uint16]

TILE_CELLS = 64  # cells along a tile's side
# Pixels coded past the right and bottom edges, as decoder context. Further cells repeat the last.
EDGE_MARGIN = 4
ROTATION_BITS = 14  # fractional bits of the rotation matrix
MAX_TARGET_MAGNITUDE = (1 << 15 - FRACTION_BITS) - 1  # steps that fit in an int16 value
# JPEG quality → the step, in 8-bit levels, that gives the same PSNR on the training photographs.
STEP_BY_QUALITY = {1: 350, 10: 138, 30: 61, 50: 46, 75: 33, 85: 25, 90: 19.5, 95: 12.3, 100: 3}


def _count_coded_cells(height: int, width: int) -> list[int]:
    """Return the numbers of coded cell rows and columns in a picture of this size in pixels."""
    axes = zip((height, width), compute_full_window(height, width), strict=True)
    return [min(len(cells), -(-(length + EDGE_MARGIN) // CELL_SIZE)) for length, cells in axes]


def count_tiles(height: int, width: int) -> int:
    """Return the number of tiles in a picture of `height` × `width` pixels."""
    row_count, column_count = _count_coded_cells(height, width)
    return -(-row_count // TILE_CELLS) * -(-column_count // TILE_CELLS)


def find_overlapping_tiles(height: int, width: int, window: Window) -> dict[int, Window]:
    """Return the coded cells of each tile that overlaps `window`, by row-major tile index.

    `window` is in cells, of a picture of `height` × `width` pixels.
    """
    row_count, column_count = _count_coded_cells(height, width)
    tops, lefts = (
        range(cells.start // TILE_CELLS * TILE_CELLS, cells.stop, TILE_CELLS) for cells in window
    )
    tiles_per_row = -(-column_count // TILE_CELLS)
    return {
        top // TILE_CELLS * tiles_per_row + left // TILE_CELLS: (
            range(top, min(top + TILE_CELLS, row_count)),
            range(left, min(left + TILE_CELLS, column_count)),
        )
        for top, left in product(tops, lefts)
    }


@dataclass(frozen=True, eq=False)
class Packing:
    """The parameters that pack and unpack one codec's latents at one quality."""

    prior: EntropyModel
    rotation: Shorts  # (64 latents, 64 values), in units of 2⁻¹⁴
    scale: Floats  # (64,) the size of one step in each latent channel
    log_step_size: int  # an input of the entropy model: quarter octaves above a step of 16 levels

    @classmethod
    def fit(
        cls, prior: EntropyModel, prior_patterns: Floats, codec_patterns: Floats, quality: int
    ) -> Packing:
        """Return the packing that codes a codec's latents with `prior` at `quality` (1 to 100).

        `codec_patterns` (64, 192) are the pixel patterns that the codec's channels decode to, and
        `prior_patterns` are those of the channels that `prior` was trained on.
        """
        step = np.exp(
            np.interp(quality, list(STEP_BY_QUALITY), np.log(list(STEP_BY_QUALITY.values())))
        )
        norms = np.linalg.norm(codec_patterns.astype(float), axis=1)
        # The orthogonal Procrustes solution.
        u, _, vt = np.linalg.svd(codec_patterns / norms[:, None] @ prior_patterns.T)
        rotation = np.rint(u @ vt * 2**ROTATION_BITS).astype(np.int16)
        scale = (step / 255 / norms).astype(np.float32)
        return cls(prior, rotation, scale, round(4 * np.log2(step / 16)))

    @cached_property
    def _analysis_matrix(self) -> Floats:
        return self.rotation / (self.scale[:, None] * np.float32(2**ROTATION_BITS))

    def compute_targets(self, grid: Floats) -> Floats:
        """Return the unrounded values, in steps, of the latents `grid` (rows, columns, 64).

        Raises InputError if one is NaN or its magnitude reaches `MAX_TARGET_MAGNITUDE`.
        """
        targets: Floats = grid.reshape(-1, CHANNEL_COUNT) @ self._analysis_matrix
        if not (max_magnitude := np.abs(targets).max()) < MAX_TARGET_MAGNITUDE:
            raise InputError(
                f"the latents are out of range: expected magnitudes below {MAX_TARGET_MAGNITUDE} "
                f"steps, got {max_magnitude:.0f}; the codec that made them is broken"
            )
        return targets.reshape(grid.shape)

    def pack(self, latents: Floats, height: int, width: int) -> list[Words]:
        """Return each tile's words for a picture of `height` × `width` pixels.

        `latents` is (region row, region column, 8, 8, 64).
        """

        def pack_tile(tile: Window) -> Words:
            rows, columns = tile
            side = REGION_SIZE // CELL_SIZE
            regions = latents[
                tuple(slice(cells.start // side, -(-cells.stop // side)) for cells in tile)
            ]
            grid = regions.swapaxes(1, 2).astype(np.float32, order="C")
            targets = self.compute_targets(grid.reshape(len(grid) * side, -1, CHANNEL_COUNT))
            coded_targets = targets[: len(rows), : len(columns)]
            return encode_tile(self.prior, coded_targets, self.log_step_size)[0]

        tiles = find_overlapping_tiles(height, width, compute_full_window(height, width))
        return list(map_parallel(pack_tile, tiles.values()))

    def unpack(
        self, words: Words, tile_offsets: NDArray[np.int64], height: int, width: int, window: Window
    ) -> Floats:
        """Return the latents (rows, columns, 64) of the cells in `window`.

        Tile n is `words[tile_offsets[n] : tile_offsets[n + 1]]`. Raises ValueError if a tile is not
        a valid output of `pack` for a picture of `height` × `width` pixels.
        """
        latents = np.empty((*map(len, window), CHANNEL_COUNT), np.float32)
        output_scale = self.scale * np.float32(2 ** -(ROTATION_BITS + FRACTION_BITS))

        def unpack_tile(indexed_tile: tuple[int, Window]) -> None:
            tile_index, tile = indexed_tile
            tile_words = words[tile_offsets[tile_index] : tile_offsets[tile_index + 1]]
            (rows, row_slice), (columns, column_slice) = map(
                _intersect_ranges, tile, window, strict=True
            )
            shape, is_complete = (int(rows[-1]) + 1, len(tile[1])), rows[-1] + 1 == len(tile[0])
            values = decode_tile(self.prior, tile_words, *shape, self.log_step_size, is_complete)
            if values is None:
                raise ValueError(
                    f"tile {tile_index}: its {len(tile_words)} words do not decode to "
                    f"{len(tile[0])}×{len(tile[1])} cells"
                )
            # The sums are integers of under 53 bits, so they are exact in any order of addition.
            cells = values.take(rows, 0).take(columns, 1)
            sums = cells.reshape(-1, CHANNEL_COUNT).astype(float) @ self.rotation.T.astype(float)
            flat_latents = sums.astype(np.float32) * output_scale
            latents[row_slice, column_slice] = flat_latents.reshape(cells.shape)

        for_each_parallel(unpack_tile, find_overlapping_tiles(height, width, window).items())
        return latents


def _intersect_ranges(tile: range, window: range) -> tuple[NDArray[np.int64], slice]:
    """Return the overlap along one axis, as indices into `tile` and as a slice of `window`.

    Past the last coded cell, the indices repeat that cell.
    """
    start, stop = max(tile.start, window.start), min(tile.start + TILE_CELLS, window.stop)
    indices = np.minimum(np.arange(start, stop), tile.stop - 1) - tile.start
    return indices, slice(start - window.start, stop - window.start)
