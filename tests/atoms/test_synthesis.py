"""Tests of texture synthesis from the picture itself, and of how holes are partitioned."""

import tracemalloc

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.partitioning import find_thick_regions, partition_mask
from cliste_cli.errors import InputError

Y, X = np.mgrid[:160, :160]
DISC_MASK = np.hypot(Y - 78, X - 83) < 30


def convert_to_rgb(greyscale):
    """Return `greyscale` (height, width), rounded and clipped, as uint8 RGB."""
    return np.rint(greyscale).clip(0, 255).astype(np.uint8)[..., None].repeat(3, 2)


def erase_and_fill(pixels, hidden, **options):
    """Return `pixels`, zeroed where `hidden` and then filled by `Completer(**options)`."""
    return Completer(**options).fill(pixels * ~hidden[..., None], hidden)


def test_texture_continues_periodic_lines_that_the_smooth_fill_loses():
    pixels = convert_to_rgb(np.where((Y % 17 < 3) | (X % 23 < 2), 40, 190))
    texture_errors, smooth_errors = (
        np.abs(erase_and_fill(pixels, DISC_MASK, fill=method) - pixels.astype(int))
        for method in ("auto", "smooth")
    )
    assert texture_errors[DISC_MASK].mean() < 3
    assert smooth_errors[DISC_MASK].mean() > 15


def test_texture_matches_the_grain_and_continues_the_lighting():
    lighting = 60 + X * 0.8
    pixels = convert_to_rgb(lighting + np.random.default_rng(0).normal(0, 6, X.shape))
    residual = (erase_and_fill(pixels, DISC_MASK)[..., 0] - lighting).astype(np.float32)
    assert np.abs(cv2.blur(residual, (15, 15)))[DISC_MASK].max() < 6
    high_pass = residual - cv2.blur(residual, (5, 5))
    assert high_pass[DISC_MASK].std() == pytest.approx(high_pass[~DISC_MASK].std(), rel=0.2)


def test_provenance_covers_the_hole_and_its_offsets_are_whole_periods():
    tiles = np.tile(np.random.default_rng(0).integers(256, size=(5, 5)), (8, 8))
    pixels = convert_to_rgb(tiles.repeat(4, 0).repeat(4, 1))
    covered_mask = np.zeros_like(DISC_MASK)
    for square in Completer().explain(pixels * ~DISC_MASK[..., None], DISC_MASK):
        covered_mask[square.y : square.y + square.size, square.x : square.x + square.size] = True
        source_x, source_y = square.source_position
        assert ((source_x - square.x) % 20, (source_y - square.y) % 20) == (0, 0)
    assert covered_mask[DISC_MASK].all()


def test_auto_uses_the_smooth_fill_for_a_thin_line_that_joins_a_thick_hole():
    photo, hidden = skimage.data.chelsea()[:200, :300], np.zeros((200, 300), bool)
    hidden[70:130, 20:80] = hidden[100:103] = hidden[10:26, 200:216] = True
    assert find_thick_regions(hidden)[70:130, 20:80].all()
    assert not find_thick_regions(hidden)[:, 130:].any()
    auto, smooth = (
        erase_and_fill(photo, hidden, fill=method).astype(int) for method in ("auto", "smooth")
    )
    assert np.abs(auto - smooth)[:, 180:].max() < 0.3 * np.abs(auto - smooth)[:, :80].max()


def test_hidden_values_are_ignored_and_visible_values_are_preserved():
    photo, rng = skimage.data.chelsea()[:160, :160], np.random.default_rng(0)
    hidden = DISC_MASK | (X == 20) | ((X > 130) & (Y > 130))
    noise = rng.integers(256, size=photo.shape)
    randomised = np.where(hidden[..., None], noise, photo).astype(np.uint8)
    filled = Completer().fill(photo, hidden)
    assert np.array_equal(filled, Completer().fill(randomised, hidden))
    assert np.array_equal(filled[~hidden], photo[~hidden])


@pytest.mark.parametrize("shape", [(1, 2), (5, 5), (6, 7), (4, 300), (300, 6), (67, 45)])
@pytest.mark.parametrize(
    ("corner_size", "visible_fraction"),
    [(1, 0), (5, 0), (1, 0.5), (1, 0.99)],
    ids=["pixel", "corner", "half", "most"],
)
def test_flat_picture_is_restored_for_any_size_and_mask(shape, corner_size, visible_fraction):
    hidden = np.random.default_rng(0).random(shape) >= visible_fraction
    hidden[:corner_size, :corner_size], hidden[-1, -1] = False, True
    flat = np.full((*shape, 3), (200, 30, 90), np.uint8)
    assert np.array_equal(erase_and_fill(flat, hidden, fill="texture"), flat)


def test_long_thin_mask_is_split_into_parts_that_cover_it_once():
    mask = cv2.line(np.zeros((2500, 2500), np.uint8), (0, 0), (2499, 2499), 1, 40) > 0
    coverage_counts = np.zeros(mask.shape, np.uint8)
    for part in partition_mask(mask):
        coverage_counts[part.box.slices] += 1
        assert max(part.box.shape) <= 1024
    assert (coverage_counts[mask] == 1).all()


@pytest.mark.parametrize("fill", ["texture", "smooth"])
def test_peak_memory_grows_only_by_a_copy_of_the_picture_and_its_masks(fill):
    def measure_peak_bytes(side):
        pixels, hidden = np.zeros((side, side, 3), np.uint8), np.zeros((side, side), bool)
        hidden[300:340, 300:340] = True
        tracemalloc.start()
        Completer(fill=fill).fill(pixels, hidden)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    erase_and_fill(convert_to_rgb(X), DISC_MASK)  # loads the compiled kernels before measuring
    assert measure_peak_bytes(2000) - measure_peak_bytes(800) < 5.5 * (2000**2 - 800**2)


def test_mask_of_a_different_shape_is_rejected():
    with pytest.raises(InputError, match=r"pixels \(160, 160, 3\) and a bool mask \(159, 160\)"):
        Completer().fill(convert_to_rgb(X), DISC_MASK[1:])
