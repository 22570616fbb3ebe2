"""Window keys: 32-bit locality-sensitive hashes of small windows, the most stable bits first.

Stored pictures are hashed on a 16 px grid, and cues at every offset. Similar windows share long
prefixes, so they are neighbours in sorted order. The highest bit gives the kind of key:

    shape  0 | signs of 31 DCT terms of a 32×32 window          tolerates JPEG, lighting, resizing
    tile   1 | mean Y, Cb, Cr | signs of 15 terms of a 16×16    fits beside an occlusion, and
                                                                distinguishes smooth areas
"""

import numpy as np
from numpy.typing import NDArray

from cliste_cli.compilation import jit, jit_helper
from cliste_cli.retrieval.paging import Int64Array
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE, TILE_SIZE, Thumbnail, UInt8Array

type WindowKeys = NDArray[np.uint32]
type Float32Array = NDArray[np.float32]
SHAPE_WINDOW_SIDE = 8  # thumbnail pixels
TILE_WINDOW_SIDE = TILE_SIZE // THUMBNAIL_SCALE


def _make_dct_basis(side: int) -> Float32Array:
    """Return the basis rounded to small integers, so that every machine computes the same signs."""
    angles = np.pi * np.outer(np.arange(side), np.arange(side) + 0.5) / side
    return np.asarray(np.rint(16 * np.cos(angles)), np.float32)


def _list_frequencies(side: int, count: int) -> Int64Array:
    """Return (`count`, 2) vertical and horizontal frequencies, lowest first, without DC."""
    pairs = sorted(np.ndindex(side, side), key=lambda pair: pair[0] ** 2 + pair[1] ** 2)
    return np.array(pairs[1 : count + 1])


SHAPE_COSINES = _make_dct_basis(SHAPE_WINDOW_SIDE)[:7]  # no term has frequency 7
SHAPE_TERMS = _list_frequencies(SHAPE_WINDOW_SIDE, 31)
TILE_COSINES = _make_dct_basis(TILE_WINDOW_SIDE)
TILE_TERMS = _list_frequencies(TILE_WINDOW_SIDE, 15)


@jit_helper
def count_bits(bits: np.uint64) -> np.int64:
    """Return the number of ones in `bits`. LLVM compiles this idiom to one instruction."""
    bits -= bits >> np.uint64(1) & np.uint64(0x5555555555555555)
    pair_mask = np.uint64(0x3333333333333333)
    bits = (bits & pair_mask) + (bits >> np.uint64(2) & pair_mask)
    bits = bits + (bits >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(bits * np.uint64(0x0101010101010101) >> np.uint64(56))


def _hash_windows(
    luma: UInt8Array, dilation: int, stride: int, basis: Float32Array, terms: Int64Array
) -> tuple[WindowKeys, Float32Array]:
    """Return the sign bits and the mean of every `stride`th window of `luma`, on both axes."""
    side, samples = basis.shape[1], luma.astype(np.float32).ravel()
    height, width = (max(0, length - dilation * (side - 1)) for length in luma.shape)
    keys = np.zeros((-(-height // stride), width), np.uint32)
    sums = np.empty(keys.shape, np.float32)
    vertical = np.empty((len(basis), luma.shape[1]), np.float32)
    _compute_dct_signs(keys, sums, vertical, samples, dilation, stride, basis, terms)
    return keys[:, ::stride], sums[:, ::stride] / np.float32(256 * side * side)  # DC gain: 16²


@jit
def _compute_dct_signs(
    keys: WindowKeys,
    sums: Float32Array,
    vertical: Float32Array,
    luma: Float32Array,
    dilation: int,
    stride: int,
    basis: Float32Array,
    terms: Int64Array,
) -> None:
    """Fill `keys` with signs and `sums` with DC terms. `vertical` buffers the DCT's first pass."""
    for row in range(len(keys)):
        samples = luma[row * stride * vertical.shape[1] :]
        for i in range(len(basis)):
            _filter_row(vertical[i], samples, basis[i], dilation * vertical.shape[1])
        bits, coefficients = keys[row], sums[row]
        for i in range(len(terms)):
            _filter_row(coefficients, vertical[terms[i, 0]], basis[terms[i, 1]], dilation)
            for x in range(len(bits)):
                bits[x] = bits[x] + bits[x] + np.uint32(coefficients[x] > 0)
        _filter_row(coefficients, vertical[0], basis[0], dilation)


@jit_helper
def _filter_row(out: Float32Array, samples: Float32Array, weights: Float32Array, step: int) -> None:
    for x in range(len(out)):
        out[x] = 0
    for tap in range(len(weights)):
        weight, shifted = weights[tap], samples[tap * step :]
        for x in range(len(out)):
            out[x] += weight * shifted[x]


def compute_shape_keys(luma: UInt8Array, dilation: int = 1, stride: int = 1) -> WindowKeys:
    """Return the 2-D keys of every `stride`th window of `luma`, sampled `dilation` apart."""
    keys, _ = _hash_windows(luma, dilation, stride, SHAPE_COSINES, SHAPE_TERMS)
    return np.ascontiguousarray(keys)


def compute_tile_keys(
    luma: UInt8Array, chroma: UInt8Array, dilation: int = 1, stride: int = 1
) -> WindowKeys:
    """Return tile keys, as `compute_shape_keys` does. `chroma` is each window's mean Cb and Cr."""
    signs, means = _hash_windows(luma, dilation, stride, TILE_COSINES, TILE_TERMS)
    level = means.astype(np.uint32) >> 1
    cb, cr = np.moveaxis(chroma.astype(np.uint32) + 1 >> 1, 2, 0)  # 127 and 128 share a bin
    keys: WindowKeys = 1 << 31 | level << 24 | (cb & 31) << 19 | (cr & 15) << 15 | signs
    return keys


def compute_postings(thumbnail: Thumbnail) -> NDArray[np.uint64]:
    """Return key << 32 | index of the top left tile, for `thumbnail`'s windows of both kinds."""
    height, width = thumbnail.chroma.shape[:2]
    if not height or not width:
        return np.empty(0, np.uint64)
    tiles = np.arange(height * width, dtype=np.uint64).reshape(height, width)
    shape_keys = compute_shape_keys(thumbnail.luma, stride=TILE_WINDOW_SIDE)
    tile_keys = compute_tile_keys(thumbnail.luma, thumbnail.chroma, stride=TILE_WINDOW_SIDE)
    keys = np.append(shape_keys, tile_keys).astype(np.uint64)
    return np.asarray(keys << 32 | np.append(tiles[:-1, :-1], tiles))
