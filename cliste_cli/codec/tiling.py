"""Parallel encoding and decoding of whole pictures: large ones in tiles, small ones in batches.

Each block of a network extends the receptive field by one cell in every direction, so tiles with a
margin of one cell per block give the same result as the whole picture. Inputs and outputs are
(tag, array) pairs in the same order. A tag is any value of the caller's, and is passed through.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from cliste_cli.codec.network import LATENT_CHANNEL_COUNT, Codec, pack_cells, unpack_cells
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import CELL_SIZE, REGION_SIZE, Pixels, compute_region_grid

type GridArray = NDArray[Any]  # (height, width, channels), of pixels or of latents
TILE_CELLS = 96  # cells along a tile's side, excluding its margin
MAX_BATCH_CELLS = 4096


class _TileSpan(NamedTuple):
    """A tile's extent along one axis, in cells, with and without its margin."""

    outer_start: int
    start: int
    stop: int
    outer_stop: int


@dataclass(frozen=True)
class _Tile[T]:
    tag: T
    result: GridArray  # the output array of the whole picture
    source: GridArray  # the network's input, including the margin
    inner_slices: tuple[slice, slice]  # select the network's output without the margin
    target: GridArray  # the view of `result` that receives that output
    is_last: bool  # whether this tile completes `result`


def encode_pictures[T](
    codec: Codec, pictures: Iterable[tuple[T, Pixels]], tile_cells: int = TILE_CELLS
) -> Iterator[tuple[T, GridArray]]:
    """Yield the tag and float16 latents (rows, columns, 64) of each of `pictures`.

    Rows and columns count cells, and edge pixels are repeated to fill whole regions. A tile's side,
    excluding its margin, is at most `tile_cells`.
    """

    def iter_tiles() -> Iterator[_Tile[T]]:
        for tag, pixels in pictures:
            row_count, column_count = (
                region_count * REGION_SIZE // CELL_SIZE
                for region_count in compute_region_grid(*pixels.shape[:2])
            )
            latents = np.empty((row_count, column_count, LATENT_CHANNEL_COUNT), np.float16)
            yield from _split_into_tiles(
                tag, pixels, latents, CELL_SIZE, codec.architecture.encoder_blocks, tile_cells
            )
            del pixels

    return _process_tiles(
        lambda pixels: codec.encode(pack_cells(pixels)).half(),
        iter_tiles(),
        CELL_SIZE,
        codec.device,
    )


def decode_latents[T](
    codec: Codec,
    grids: Iterable[tuple[T, GridArray]],
    tile_cells: int = TILE_CELLS,
    encoding_codec_name: str = "",
) -> Iterator[tuple[T, Pixels]]:
    """Yield the tag and pixels of each of `grids`, which are latents (rows, columns, 64).

    The pixels are (8 × rows, 8 × columns, 3), so the caller must crop them to the picture's size.
    A tile's side, excluding its margin, is at most `tile_cells`. `encoding_codec_name` names the
    codec that encoded `grids`, and selects the adapter of `codec`, if it has one.
    """
    decoding_codec = codec.build_decoding_codec(encoding_codec_name)

    def iter_tiles() -> Iterator[_Tile[T]]:
        for tag, latents in grids:
            pixels = np.empty(
                (latents.shape[0] * CELL_SIZE, latents.shape[1] * CELL_SIZE, 3), np.uint8
            )
            yield from _split_into_tiles(
                tag, latents, pixels, 1, codec.architecture.decoder_blocks, tile_cells
            )
            del latents

    return _process_tiles(
        lambda latents: unpack_cells(decoding_codec.decode(latents.float())),
        iter_tiles(),
        1,
        codec.device,
    )


def _split_into_tiles[T](
    tag: T,
    source: GridArray,
    result: GridArray,
    source_scale: int,
    margin_cells: int,
    tile_cells: int,
) -> Iterator[_Tile[T]]:
    """Yield tiles of `source` that together fill `result`.

    `source_scale` is the number of rows of `source` per cell: 8 for pixels, 1 for latents.
    """
    result_scale = CELL_SIZE // source_scale
    spans_by_axis = []
    for axis in (0, 1):
        cell_count = result.shape[axis] // result_scale
        edges = np.linspace(0, cell_count, -(-cell_count // tile_cells) + 1).astype(int).tolist()
        spans_by_axis.append(
            [
                _TileSpan(
                    max(0, start - margin_cells), start, stop, min(cell_count, stop + margin_cells)
                )
                for start, stop in pairwise(edges)
            ]
        )
    for y, x in product(*spans_by_axis):
        rows, columns = (
            np.arange(span.outer_start * source_scale, span.outer_stop * source_scale)
            for span in (y, x)
        )
        top = min(rows[0], len(source) - 1)
        left = min(columns[0], source.shape[1] - 1)
        tile_source = source[top : rows[-1] + 1, left : columns[-1] + 1]
        bottom_padding = len(rows) - tile_source.shape[0]
        right_padding = len(columns) - tile_source.shape[1]
        if bottom_padding or right_padding:
            tile_source = cv2.copyMakeBorder(
                tile_source, 0, bottom_padding, 0, right_padding, cv2.BORDER_REPLICATE
            )
        inner_rows, inner_columns = (
            slice(
                (span.start - span.outer_start) * result_scale,
                (span.stop - span.outer_start) * result_scale,
            )
            for span in (y, x)
        )
        target = result[
            y.start * result_scale : y.stop * result_scale,
            x.start * result_scale : x.stop * result_scale,
        ]
        is_last = (y, x) == (spans_by_axis[0][-1], spans_by_axis[1][-1])
        yield _Tile(tag, result, tile_source, (inner_rows, inner_columns), target, is_last)


def _batch_tiles[T](tiles: Iterable[_Tile[T]], source_scale: int) -> Iterator[list[_Tile[T]]]:
    """Yield runs of equally shaped `tiles`: at most `MAX_BATCH_CELLS` cells, or a single tile."""
    batch: list[_Tile[T]] = []
    for tile in tiles:
        if batch and tile.source.shape != batch[0].source.shape:
            yield batch
            batch = []
        batch.append(tile)
        if (len(batch) + 1) * tile.source[..., 0].size > MAX_BATCH_CELLS * source_scale**2:
            yield batch
            batch = []
    if batch:
        yield batch


def _process_tiles[T](
    network: Callable[[torch.Tensor], torch.Tensor],
    tiles: Iterable[_Tile[T]],
    source_scale: int,
    device: torch.device,
) -> Iterator[tuple[T, GridArray]]:
    """Run `network` on `tiles` in parallel, and yield each picture's tag and complete result."""

    @torch.inference_mode()
    def process_batch(batch: list[_Tile[T]]) -> list[tuple[T, GridArray]]:
        torch.set_num_threads(1)  # one batch per core is faster than all cores on each batch
        inputs = torch.from_numpy(np.stack([tile.source for tile in batch])).to(device)
        for tile, output in zip(batch, network(inputs).cpu().numpy(), strict=True):
            tile.target[...] = output[tile.inner_slices]
        return [(tile.tag, tile.result) for tile in batch if tile.is_last]

    thread_count = torch.get_num_threads()
    try:
        for results in map_parallel(process_batch, _batch_tiles(tiles, source_scale)):
            yield from results
    finally:
        torch.set_num_threads(thread_count)
