"""Competitive Hebbian learning and assignment of a multiscale dictionary's atoms.

An atom is a residual: a greyscale patch minus its mean. A patch's contrast is the standard
deviation of its key. Sites are one key cell apart, so patches overlap.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cliste_cli.atoms import spectra
from cliste_cli.atoms.dictionary import (
    KEY_CELLS,
    NEIGHBOUR_OFFSETS,
    SPECTRUM_SIZE,
    AtomDictionary,
    Floats,
    Ints,
    compute_patch_keys,
)
from cliste_cli.atoms.pyramid import PyramidLevel, downsample_by_factor, iter_sections
from cliste_cli.picture import Mask, Pixels

MIN_CONTRAST = 1.0  # 8-bit levels; a flatter patch gets the null atom
FULL_SAMPLING_CONTRAST = 40.0  # contrast at which a site is sampled for learning with probability 1
NEW_ATOM_SIMILARITY = 0.7  # a residual whose |cosine| to every atom is lower starts a new atom
RESIDUAL_SAMPLE_COUNT = 128  # residuals per section that update the atoms
SPECTRUM_SAMPLE_COUNT = 16  # how many of those also update the spectra
PLASTICITY = 8  # scale of the learning rate; see `update_winning_atoms`
MAX_NEIGHBOUR_JITTER = 1  # cells by which a counted neighbour is displaced at random
SPECTRUM_SIGMA = 5  # pixels; the Gaussian window in which an atom's spectrum is measured


@dataclass(frozen=True)
class AtomAssignments:
    """The atom at each site of a level. Adjacent patches are `KEY_CELLS` sites apart."""

    atoms: Ints  # (rows, columns)
    contrast: Floats  # of each residual; 0 for the null atom
    visible: Mask  # whether the whole patch is visible


def _normalise_vectors(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9))


def _convert_to_greyscale(level: PyramidLevel) -> Floats:
    return np.asarray(cv2.transform(level.pixels[..., :3], np.full((1, 3), 1 / 3)), np.float32)


def _compute_patch_means(cells: Floats) -> Floats:
    """Return the mean of every `KEY_CELLS` × `KEY_CELLS` window that fits inside `cells`."""
    means = cv2.blur(cells, (KEY_CELLS, KEY_CELLS), anchor=(0, 0))
    return np.asarray(means[: 1 - KEY_CELLS, : 1 - KEY_CELLS], np.float32)


def assign_atoms(dictionary: AtomDictionary, level: PyramidLevel) -> AtomAssignments:
    """Return the most similar atom of `dictionary` for each fully visible patch of `level`.

    The comparison ignores brightness, contrast and sign. A flat or partly hidden patch gets the
    null atom. The sides of `level` must be multiples of a key cell's.
    """
    cell_size = dictionary.patch_size // KEY_CELLS
    cells = downsample_by_factor(_convert_to_greyscale(level), cell_size)
    is_visible = _compute_patch_means(downsample_by_factor(level.visibility, cell_size)) > 0.999
    variance = _compute_patch_means(cells**2) - _compute_patch_means(cells) ** 2
    has_atom = is_visible & (variance > MIN_CONTRAST**2)
    patch_keys = sliding_window_view(cells, (KEY_CELLS, KEY_CELLS))[has_atom].reshape(
        -1, KEY_CELLS * KEY_CELLS
    )
    # Atoms sum to 0, so a patch's mean does not affect its responses.
    atom_keys = _normalise_vectors(compute_patch_keys(dictionary.atoms))
    atoms = np.full(has_atom.shape, dictionary.capacity)
    atoms[has_atom] = np.abs(patch_keys @ atom_keys.T).argmax(1)
    return AtomAssignments(atoms, np.sqrt(variance * has_atom), is_visible)


def update_winning_atoms(dictionary: AtomDictionary, residuals: Floats, plasticity: float) -> Ints:
    """Move each residual's best-matching atom of `dictionary` towards it, and return the indices.

    `residuals` (n, patch_size, patch_size, 1) have unit norm. While there is capacity, one that
    matches no atom starts a new one. The winner w of x, with response y = w · x, follows Oja's rule
    Δw = η · y · (x − y · w). The rate η is about `plasticity` / wins, so it decays as w wins.
    """
    atoms, wins = dictionary.atoms, dictionary.wins
    residual_keys = _normalise_vectors(compute_patch_keys(residuals))
    while True:
        responses = residual_keys @ _normalise_vectors(compute_patch_keys(atoms)).T
        is_novel = np.abs(responses).max(1) < NEW_ATOM_SIMILARITY
        if (atom_count := dictionary.atom_count) == dictionary.capacity or not is_novel.any():
            break
        atoms[atom_count], wins[atom_count] = residuals[is_novel.argmax()], 1
    winners: Ints = np.abs(responses).argmax(1)
    is_winner = winners[:, None] == np.arange(dictionary.capacity)
    wins += is_winner.sum(0)
    y = responses * is_winner
    updates = np.tensordot(y, residuals, (0, 0)) - np.square(y).sum(0)[:, None, None, None] * atoms
    learning_rates = plasticity / np.maximum(wins + plasticity * is_winner.sum(0), 1)
    atoms += learning_rates[:, None, None, None] * updates
    return winners


def learn_atoms(dictionary: AtomDictionary, pixels: Pixels, rng: np.random.Generator) -> None:
    """Update `dictionary` from patches that `rng` samples at each scale of `pixels`."""
    level, patch_size = PyramidLevel(pixels, np.ones(pixels.shape[:2], bool)), dictionary.patch_size
    for level_index in range(dictionary.scale_count):
        level = level.downsample() if level_index else level
        for box in iter_sections(level.visibility > 0):
            context_box = box.expand(SPECTRUM_SIZE // 2 + 2 * patch_size, patch_size)
            context = level.crop(context_box)
            section_mask = np.zeros(context.visibility.shape, bool)
            section_mask[box.to_relative_slices(context_box)] = True
            _learn_section(dictionary, context, section_mask, rng)


def _learn_section(
    dictionary: AtomDictionary, level: PyramidLevel, section_mask: Mask, rng: np.random.Generator
) -> None:
    """Update atoms, spectra and counts from sites in `section_mask`, sampled by their contrast."""
    patch_size, cell_size = dictionary.patch_size, dictionary.patch_size // KEY_CELLS
    contrast = assign_atoms(dictionary, level).contrast
    contrast *= section_mask[::cell_size, ::cell_size][: len(contrast), : contrast.shape[1]]
    sites = np.argwhere(rng.random(contrast.shape) * FULL_SAMPLING_CONTRAST < contrast)
    if not len(sites):
        return
    y, x = rng.choice(sites, min(RESIDUAL_SAMPLE_COUNT, len(sites)), replace=False).T * cell_size
    windows = sliding_window_view(_convert_to_greyscale(level), (patch_size, patch_size))
    patches = windows[y, x].reshape(len(y), -1)
    residuals = _normalise_vectors(patches - patches.mean(1, keepdims=True))
    winners = update_winning_atoms(
        dictionary, residuals.reshape(-1, patch_size, patch_size, 1), PLASTICITY
    )
    sample_spectra = spectra.measure_spectra(
        level,
        y[:SPECTRUM_SAMPLE_COUNT] + patch_size // 2,
        x[:SPECTRUM_SAMPLE_COUNT] + patch_size // 2,
        SPECTRUM_SIGMA,
    )
    np.add.at(dictionary.spectra, winners[:SPECTRUM_SAMPLE_COUNT], sample_spectra)

    atoms = assign_atoms(dictionary, level).atoms
    jitter = rng.integers(
        -MAX_NEIGHBOUR_JITTER, MAX_NEIGHBOUR_JITTER + 1, (len(sites), *NEIGHBOUR_OFFSETS.shape)
    )
    neighbours = sites[:, None] + KEY_CELLS * NEIGHBOUR_OFFSETS + jitter
    dictionary.count_cooccurrences(
        atoms[sites[:, 0], sites[:, 1]], atoms[neighbours[..., 0], neighbours[..., 1]]
    )
