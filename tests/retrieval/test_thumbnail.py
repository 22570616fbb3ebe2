"""Tests of the index's thumbnails."""

import numpy as np
from numpy.testing import assert_allclose

from cliste_cli.retrieval.thumbnail import make_thumbnail

RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])


def test_thumbnail_has_bt601_means_of_whole_blocks_across_strips():
    pixels = np.random.default_rng(0).integers(256, size=(550, 39, 3), dtype=np.uint8)
    ycbcr = pixels @ RGB_TO_YCBCR.T + (0, 128, 128) - 0.5  # Pillow truncates each pixel
    thumbnail = make_thumbnail(pixels)
    expected_luma = ycbcr[:548, :36, 0].reshape(137, 4, 9, 4).mean(axis=(1, 3))
    expected_chroma = ycbcr[:544, :32, 1:].reshape(34, 16, 2, 16, 2).mean(axis=(1, 3))
    assert_allclose(thumbnail.luma, expected_luma, atol=0.8)
    assert_allclose(thumbnail.chroma, expected_chroma, atol=0.8)
