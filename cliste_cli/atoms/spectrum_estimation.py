"""Estimation of the spectrum in a hole, from its surroundings and from the atoms in and near it."""

from dataclasses import dataclass

import numpy as np

from cliste_cli.atoms.dictionary import (
    KEY_CELLS,
    NEIGHBOUR_OFFSETS,
    AtomDictionary,
    Floats,
    Ints,
    gather_neighbours,
)
from cliste_cli.atoms.pyramid import PyramidLevel
from cliste_cli.atoms.relations import RelationTable
from cliste_cli.atoms.residuals import AtomAssignments, assign_atoms
from cliste_cli.atoms.spectra import (
    GRADIENT_GAIN,
    compute_coherence,
    measure_spectra,
    normalise_spectra,
)

LOCAL_SPECTRUM_SIGMA = 14  # pixels; the Gaussian window in which the local spectrum is measured
ATOM_MIXING_SIGMA = 7  # pixels; the Gaussian window in which atoms' spectra are mixed
SPECTRUM_FLOOR = 0.01  # weight of a default spectrum, which is added to every local one
# An approximation of the mean gradient spectrum of photographs.
NATURAL_IMAGE_SPECTRUM = normalise_spectra(1 / (GRADIENT_GAIN + 0.3))


@dataclass(frozen=True)
class SpectrumExponents:
    """The exponents in: estimate = L ^ `local` · (A / P) ^ `atoms` · P ^ `prior`.

    L is measured on the visible surroundings, A is the mixture of the spectra of nearby atoms, and
    P is the mixture of all atoms' spectra. `local` is multiplied by up to 2 where L has a single
    orientation, which keeps straight edges sharp.
    """

    local: float = 1.0
    atoms: float = 0.5
    prior: float = 0.1


def infer_relations(
    relations: RelationTable, sites: AtomAssignments, rows: Ints, columns: Ints
) -> Ints:
    """Return the index of the strongest of `relations` at each (`rows`, `columns`) of `sites`."""
    return relations.find_strongest(
        gather_neighbours(sites.atoms, rows, columns, KEY_CELLS, relations.null_atom)
    )


def estimate_local_spectra(level: PyramidLevel, rows: Ints, columns: Ints) -> Floats:
    """Return the gradient spectrum at each point (`rows`, `columns`), from `level` alone.

    It is L ^ 1 to L ^ 2, as in `SpectrumExponents`, and is not normalised.
    """
    local_spectra = (
        measure_spectra(level, rows, columns, LOCAL_SPECTRUM_SIGMA)
        + SPECTRUM_FLOOR * NATURAL_IMAGE_SPECTRUM
    )
    estimates: Floats = local_spectra ** (1 + compute_coherence(local_spectra)[:, None, None] ** 4)
    return estimates


class SpectrumEstimator:
    """Combines local spectra with those of a dictionary's atoms, as `SpectrumExponents` defines."""

    def __init__(
        self, dictionary: AtomDictionary, relations: RelationTable, exponents: SpectrumExponents
    ) -> None:
        self.dictionary, self.relations, self.exponents = dictionary, relations, exponents
        self.prior_spectrum = normalise_spectra(dictionary.spectra.sum(0) + 1e-6)
        self.spectrum_ratios = (
            normalise_spectra(dictionary.spectra + self.prior_spectrum) / self.prior_spectrum
        )

    def estimate_spectra(self, level: PyramidLevel, rows: Ints, columns: Ints) -> Floats:
        """Return the estimated gradient spectrum at each point (`rows`, `columns`) of `level`."""
        exponents, patch_size = self.exponents, self.dictionary.patch_size
        activations = self._compute_activations(level)
        axis_weights = []  # the separable Gaussian window, as (point, site) for each axis
        for coordinates, site_count in zip((rows, columns), activations.shape[:2], strict=True):
            site_centres = np.arange(site_count) * (patch_size // KEY_CELLS) + patch_size / 2
            offsets = coordinates[:, None] - site_centres
            axis_weights.append(np.exp(-np.minimum((offsets / ATOM_MIXING_SIGMA) ** 2 / 2, 30)))
        row_weights, column_weights = axis_weights
        # The vertical pass runs once for each distinct row.
        _, first_points, row_indices = np.unique(rows, return_index=True, return_inverse=True)
        row_sums = np.tensordot(row_weights[first_points].astype(np.float32), activations, 1)
        mixture = (
            np.einsum("nx,nxk->nk", column_weights, row_sums[row_indices])
            + self.relations.atom_frequencies
        )
        atom_ratios = np.tensordot(
            (mixture / mixture.sum(1, keepdims=True)).astype(np.float32), self.spectrum_ratios, 1
        )
        local_spectra = measure_spectra(level, rows, columns, LOCAL_SPECTRUM_SIGMA)
        local_spectra += SPECTRUM_FLOOR * atom_ratios * self.prior_spectrum
        coherence = compute_coherence(local_spectra)[:, None, None]
        estimates: Floats = (
            local_spectra ** (exponents.local * (1 + coherence**4))
            * atom_ratios**exponents.atoms
            * self.prior_spectrum**exponents.prior
        )
        return estimates

    def _compute_activations(self, level: PyramidLevel) -> Floats:
        """Return each atom's energy at each site of `level`, as (rows, columns, capacity).

        A fully visible site gives its squared contrast to its atom. Any other site's energy is the
        product of its relation's score and two neighbour contrasts, distributed by the posterior.
        """
        sites, relations = assign_atoms(self.dictionary, level), self.relations
        activations = np.zeros((*sites.atoms.shape, relations.null_atom), np.float32)
        has_atom = sites.atoms < relations.null_atom
        activations[has_atom, sites.atoms[has_atom]] = sites.contrast[has_atom] ** 2

        rows, columns = np.nonzero(~sites.visible)
        relation_indices = infer_relations(relations, sites, rows, columns)
        has_relation = relations.scores[relation_indices] > 0
        rows, columns = rows[has_relation], columns[has_relation]
        relation_indices = relation_indices[has_relation]
        offsets = KEY_CELLS * NEIGHBOUR_OFFSETS[relations.get_neighbour_slots(relation_indices)]
        neighbour_contrasts = sites.contrast[
            rows[:, None] + offsets[..., 0], columns[:, None] + offsets[..., 1]
        ]
        energies = neighbour_contrasts.prod(1) * relations.scores[relation_indices]
        activations[rows, columns] = relations.posteriors[relation_indices] * energies[:, None]
        return activations
