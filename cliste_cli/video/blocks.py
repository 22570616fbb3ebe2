"""Conversion between a picture and its 8×8 blocks, of shape (3, 8, 8, block_count).

The axes are channel, row in the block, column in the block, and block. The channels are luminance
and two opponent colours; that transform is orthonormal, so white noise stays white. The block axis
is last so that inner loops run over long contiguous rows.
"""

import numpy as np

from cliste_cli.compilation import jit_fastmath
from cliste_cli.video.planes import Plane
from cliste_cli.video.regression import IndexArray

BLOCK_SIZE = 8
_OPPONENT_AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]])
RGB_TO_OPPONENT = (_OPPONENT_AXES / np.sqrt([[3], [2], [6]])).astype(np.float32)


def compute_block_indices(length: int, offset: int) -> IndexArray:
    """Return the pixel indices (block_count, 8) of the blocks along an axis of `length` pixels.

    The first block starts `offset` pixels before the picture. Indices outside it are mirrored.
    """
    padding = offset, -(length + offset) % BLOCK_SIZE
    return np.pad(np.arange(length), padding, "symmetric").reshape(-1, BLOCK_SIZE)


def transform_blocks(matrix: Plane, blocks: Plane) -> Plane:
    """Return `matrix` · block · `matrix`ᵀ for each 8×8 block and channel of `blocks`."""
    left_product = matrix @ blocks.reshape(3, BLOCK_SIZE, -1)
    transformed: Plane = matrix @ left_product.reshape(blocks.shape)
    return transformed


def extract_blocks(picture: Plane, rows: IndexArray, columns: IndexArray) -> Plane:
    """Return the blocks of the RGB `picture` in opponent colours, in row-major order.

    `rows` and `columns` come from `compute_block_indices`.
    """
    blocks = np.empty((3, BLOCK_SIZE, BLOCK_SIZE, len(rows), len(columns)), np.float32)
    _gather_blocks(np.ascontiguousarray(picture), np.ascontiguousarray(rows), columns, blocks)
    opponent_blocks: Plane = RGB_TO_OPPONENT @ blocks.reshape(3, -1)
    return opponent_blocks.reshape(3, BLOCK_SIZE, BLOCK_SIZE, -1)


def accumulate_blocks(picture: Plane, blocks: Plane, top: int, left: int, weight: float) -> None:
    """Add `weight` × `blocks`, which are complete rows of blocks, to the RGB `picture` in place.

    (`top`, `left`) is the first block's corner in pixels. `top` may be negative; `left` must be at
    most 0.
    """
    rgb_blocks = weight * RGB_TO_OPPONENT.T @ blocks.reshape(3, -1)
    column_count = -((left - picture.shape[1]) // BLOCK_SIZE)
    _add_blocks(picture, top, left, rgb_blocks.reshape(3, BLOCK_SIZE, BLOCK_SIZE, -1, column_count))


@jit_fastmath
def _gather_blocks(picture: Plane, rows: IndexArray, columns: IndexArray, blocks: Plane) -> None:
    for row in range(len(rows)):
        for i in range(BLOCK_SIZE):
            pixel_row = picture[rows[row, i]]
            for j in range(BLOCK_SIZE):
                for column in range(len(columns)):
                    x = np.uintp(columns[column, j])
                    for channel in range(3):
                        blocks[channel, i, j, row, column] = pixel_row[x, channel]


@jit_fastmath
def _add_blocks(picture: Plane, top: int, left: int, blocks: Plane) -> None:
    for y in range(max(top, 0), min(top + BLOCK_SIZE * blocks.shape[3], len(picture))):
        row, i = divmod(y - top, BLOCK_SIZE)
        for x in range(picture.shape[1]):
            column, j = divmod(np.uintp(x - left), np.uintp(BLOCK_SIZE))
            for channel in range(3):
                picture[y, x, channel] += blocks[channel, i, j, row, column]
