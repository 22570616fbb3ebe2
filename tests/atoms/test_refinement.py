"""Tests of the smooth fill, without a dictionary and with one of format version 1.

photographs.zarr holds statistics of 1,436 photographs and no pixels: Flickr's in the NIPS 2017
development set and in TensorFlow's flower_photos (CC BY 2.0), CLIC 2025 (Unsplash) and GB82 (CC0).
"""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.atoms import pyramid, refinement
from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.dictionary import AtomDictionary
from cliste_cli.atoms.spectrum_estimation import SpectrumExponents
from cliste_cli.formats.stores.atoms_store import open_atoms_store, read_dictionary


@pytest.fixture(scope="module")
def dictionary():
    """A multiscale dictionary learned from photographs."""
    return read_dictionary(open_atoms_store(Path(__file__).with_name("photographs.zarr")))


@pytest.fixture(scope="module", params=["without atoms", "with atoms"])
def completer(request, dictionary):
    """A completer that uses only the smooth fill."""
    return Completer(dictionary if request.param == "with atoms" else None, fill="smooth")


@pytest.fixture(scope="module")
def photo():
    """A 256×256 photograph."""
    return skimage.data.astronaut()[::2, ::2].copy()


def make_grid_mask(hole_size, period):
    """Return a 256×256 mask with a square hole of `hole_size` pixels every `period` pixels."""
    axis_mask = (np.arange(256) - 27) % period < hole_size
    return axis_mask[:, None] & axis_mask


def compute_mse(filled, expected, hidden):
    """Return the mean squared error of `filled` against `expected`, over the `hidden` pixels."""
    return np.square(filled[hidden] - expected[hidden].astype(float)).mean()


@pytest.mark.parametrize(("hole_size", "period"), [(2, 13), (16, 45), (48, 130)])
def test_error_is_lower_than_that_of_telea_inpainting(completer, photo, hole_size, period):
    hidden = make_grid_mask(hole_size, period)
    telea = cv2.inpaint(photo * ~hidden[..., None], hidden.astype(np.uint8), 3, cv2.INPAINT_TELEA)
    filled = completer.fill(photo, hidden)
    assert compute_mse(filled, photo, hidden) < 0.78 * compute_mse(telea, photo, hidden)


def test_learned_spectra_alone_give_lower_error_than_an_empty_dictionary(dictionary, photo):
    hidden, exponents = make_grid_mask(16, 45), SpectrumExponents(local=0, atoms=2.5, prior=1)
    learned_fill, empty_fill = (
        Completer(atoms, exponents=exponents, fill="smooth").fill(photo, hidden)
        for atoms in (dictionary, AtomDictionary.create_empty(8, 3, 32))
    )
    assert compute_mse(learned_fill, photo, hidden) < 0.92 * compute_mse(empty_fill, photo, hidden)


@pytest.mark.parametrize("degrees", [0, 27, 45, 110])
def test_straight_edge_continues_through_a_hole(completer, degrees):
    y, x = np.mgrid[-64:64, -64:64]
    edge_distances = y * np.cos(np.radians(degrees)) + x * np.sin(np.radians(degrees))
    pixels = (128 + 90 * edge_distances.clip(-1, 1))[..., None].repeat(3, 2).astype(np.uint8)
    hidden = (np.abs(y - 3) < 16) & (np.abs(x + 2) < 16)
    errors = np.abs(completer.fill(pixels, hidden) - pixels.astype(int))[..., 0]
    assert errors[np.abs(edge_distances) > 1.5].max() < 90  # no pixel crosses the edge's midpoint
    assert errors[np.abs(edge_distances) > 6].max() < 20


def test_linear_gradient_is_filled_without_block_artefacts(completer):
    ramp = np.indices((128, 128)).sum(0)[..., None].repeat(3, 2).astype(np.uint8)
    hidden = np.pad(np.ones((48, 48), bool), ((37, 43), (42, 38)))
    differences = np.diff(completer.fill(ramp, hidden).astype(int), axis=1)
    assert differences.min() >= 0
    assert differences.max() <= 2


def test_hidden_values_are_ignored_and_visible_values_are_preserved(completer, photo):
    rng = np.random.default_rng(0)
    photo = photo[:101, :123]
    hidden = make_grid_mask(31, 130)[:101, :123] | (rng.random((101, 123)) < 0.01)
    noise = rng.integers(256, size=photo.shape)
    randomised = np.where(hidden[..., None], noise, photo).astype(np.uint8)
    filled = completer.fill(photo, hidden)
    assert np.array_equal(filled, completer.fill(randomised, hidden))
    assert np.array_equal(filled[~hidden], photo[~hidden])
    assert list(completer.explain(photo, hidden)) == list(completer.explain(randomised, hidden))


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (3, 5), (1, 400), (67, 45)])
@pytest.mark.parametrize("visible_fraction", [0, 0.5])
def test_flat_picture_of_any_size_is_restored_from_one_or_more_pixels(
    completer, shape, visible_fraction
):
    hidden = np.random.default_rng(0).random(shape) >= visible_fraction
    hidden[0, 0], hidden[-1, -1] = False, True
    flat = np.full((*shape, 3), (200, 30, 90), np.uint8)
    assert np.array_equal(completer.fill(flat * ~hidden[..., None], hidden), flat)
    assert list(completer.explain(flat, hidden))


def test_sections_join_without_seams(completer, photo, monkeypatch):
    photo, hidden = photo[:128, :128], np.pad(np.ones((40, 40), bool), ((41, 47), (45, 43)))
    expected = completer.fill(photo, hidden)
    monkeypatch.setattr(refinement, "iter_sections", partial(pyramid.iter_sections, max_size=32))
    assert np.abs(completer.fill(photo, hidden) - expected.astype(int)).max() <= 3


def test_provenance_of_a_gap_in_a_line_is_the_line_on_both_sides(dictionary):
    pixels, hidden = np.full((64, 64, 3), 40, np.uint8), np.zeros((64, 64), bool)
    pixels[:, 26:30], hidden[32:40, 24:32] = 220, True
    (provenance,) = Completer(dictionary).explain(pixels, hidden)
    assert (provenance.x, provenance.y, provenance.size) == (24, 32, 8)
    assert provenance.relation.offsets == [(0, -1), (0, 1)]
    atom = dictionary.atoms[provenance.relation.atom]
    assert np.abs(np.diff(atom, axis=0)).mean() < 0.2 * np.abs(np.diff(atom, axis=1)).mean()
