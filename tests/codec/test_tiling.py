"""Tiled and batched encoding and decoding with the default codec."""

import numpy as np
import pytest
import skimage.data
import torch
from skimage.metrics import structural_similarity

from cliste_cli.codec import device
from cliste_cli.codec.network import pack_cells, unpack_cells
from cliste_cli.codec.tiling import decode_latents, encode_pictures
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.metrics import compute_mse, compute_psnr, compute_ssim

PHOTO = skimage.data.chelsea()


@pytest.fixture(scope="module")
def codec():
    return open_codec().load("cpu")


def reconstruct_picture(codec, pixels):
    """Return `pixels` after encoding and decoding by `codec`."""
    ((_, decoded),) = decode_latents(codec, encode_pictures(codec, [(0, pixels)]))
    return decoded[: pixels.shape[0], : pixels.shape[1]]


def test_unpack_cells_inverts_pack_cells():
    pixels = torch.tensor(PHOTO[None, :64, :128])
    assert torch.equal(unpack_cells(pack_cells(pixels)), pixels)


def test_tiled_result_equals_untiled_result(codec, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    latents, tiled_latents = (
        next(encode_pictures(codec, [(0, PHOTO)], tile_cells))[1] for tile_cells in (1000, 7)
    )
    assert np.allclose(latents, tiled_latents, atol=2e-3, rtol=2e-3)
    pixels, tiled_pixels = (
        next(decode_latents(codec, [(0, latents)], tile_cells))[1] for tile_cells in (1000, 7)
    )
    assert abs(pixels.astype(int) - tiled_pixels).max() <= 1
    assert (pixels != tiled_pixels).mean() < 1e-3


def test_batching_keeps_each_picture_with_its_tag(codec):
    pictures = [(index, PHOTO[index * 20 :][: 64 + 64 * (index == 3), :64]) for index in range(7)]
    results = decode_latents(codec, encode_pictures(codec, pictures))
    for (expected_tag, pixels), (tag, decoded) in zip(pictures, results, strict=True):
        assert tag == expected_tag
        assert compute_psnr(compute_mse(np.ascontiguousarray(pixels), decoded)) > 33


def test_bfloat16_matches_float32_within_rounding(codec, monkeypatch):
    results = []
    for is_enabled in (False, True):
        monkeypatch.setattr(device, "has_bfloat16", lambda _, is_enabled=is_enabled: is_enabled)
        results.append(reconstruct_picture(codec, PHOTO[:64, 128:256]))
    assert compute_psnr(compute_mse(*results)) > 52


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_matches_cpu_within_rounding(codec):
    cpu_result = reconstruct_picture(codec, PHOTO)
    cuda_result = reconstruct_picture(open_codec().load("cuda"), PHOTO)
    assert compute_psnr(compute_mse(cpu_result, cuda_result)) > 52


# scikit-image 0.27 warns even when `data_range` is given, and has no public `skimage2` to use.
@pytest.mark.filterwarnings("ignore::skimage.util.PendingSkimage2Change")
def test_ssim_matches_scikit_image(codec):
    decoded = reconstruct_picture(codec, PHOTO) // 8 * 8
    expected = structural_similarity(PHOTO, decoded, data_range=255, channel_axis=2)
    assert compute_ssim(PHOTO, decoded) == pytest.approx(expected)
