"""Learning and inpainting with a single-scale dictionary, where each grid patch is one atom."""

import heapq
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cliste_cli.atoms.dictionary import (
    NEIGHBOUR_OFFSETS,
    AtomDictionary,
    Floats,
    Ints,
    compute_patch_keys,
    gather_neighbours,
)
from cliste_cli.atoms.relations import FillProvenance, RelationTable
from cliste_cli.picture import Mask, Pixels

# The mean squared key distance, for colours in 0..1, above which a patch starts a new atom.
NEW_ATOM_DISTANCE = 0.003


def _split_into_patches(strip: Pixels, patch_size: int) -> Floats:
    """Return `strip` (patch_size, n · patch_size, 3) as n square patches with values in 0..1."""
    return (strip.reshape(patch_size, -1, patch_size, 3).swapaxes(0, 1) / 255).astype(np.float32)


def _compute_key_distances(patch_keys: Floats, atom_keys: Floats) -> Floats:
    """Return the mean squared distances (..., atom) from `patch_keys` to `atom_keys`."""
    return np.asarray(np.square(patch_keys[..., None, :] - atom_keys).mean(-1))


def learn_atoms(dictionary: AtomDictionary, pixels: Pixels) -> None:
    """Update the atoms and co-occurrence counts of `dictionary` from the patches of `pixels`.

    Each patch joins the running mean of its nearest atom, or starts a new atom if there is room.
    Partial patches at the right and bottom edges are ignored.
    """
    patch_size, atoms, wins = dictionary.patch_size, dictionary.atoms, dictionary.wins
    sites = np.zeros((pixels.shape[0] // patch_size, pixels.shape[1] // patch_size), np.int64)
    if not sites.size:
        return
    atom_keys, atom_count = compute_patch_keys(atoms), dictionary.atom_count
    for row in range(len(sites)):
        strip = pixels[row * patch_size : (row + 1) * patch_size, : sites.shape[1] * patch_size]
        patches = _split_into_patches(strip, patch_size)
        for column, key in enumerate(compute_patch_keys(patches)):
            distances = _compute_key_distances(key, atom_keys[:atom_count])
            if atom_count < dictionary.capacity and (distances > NEW_ATOM_DISTANCE).all():
                winner, atom_count = atom_count, atom_count + 1
            else:
                winner = int(distances.argmin())
            wins[winner] += 1
            atoms[winner] += (patches[column] - atoms[winner]) / wins[winner]
            atom_keys[winner] += (key - atom_keys[winner]) / wins[winner]
            sites[row, column] = winner
    rows, columns = np.indices(sites.shape).reshape(2, -1)
    dictionary.count_cooccurrences(
        sites.ravel(), gather_neighbours(sites, rows, columns, 1, dictionary.capacity)
    )


def _find_candidate_atoms(
    dictionary: AtomDictionary, pixels: Pixels, hidden: Mask
) -> NDArray[np.bool_]:
    """Return a mask (row, column, capacity) of the atoms that fit each site's visible pixels."""
    patch_size, atoms = dictionary.patch_size, dictionary.atoms[: dictionary.atom_count]
    row_count, column_count = (-(-side // patch_size) for side in hidden.shape)
    candidates = np.zeros((row_count, column_count, dictionary.capacity), bool)
    atom_keys = compute_patch_keys(atoms)
    for row in range(row_count):
        strip = np.s_[row * patch_size : (row + 1) * patch_size]
        padding = (0, patch_size - len(hidden[strip])), (0, -hidden.shape[1] % patch_size)
        strip_mask = np.pad(~hidden[strip], padding)
        patches = _split_into_patches(
            np.pad(pixels[strip], (*padding, (0, 0))) * strip_mask[..., None], patch_size
        )
        nearest_atoms = _compute_key_distances(compute_patch_keys(patches), atom_keys).argmin(1)
        for column, visible_mask in enumerate(np.split(strip_mask, column_count, axis=1)):
            if visible_mask.all():
                candidates[row, column, nearest_atoms[column]] = True
                continue
            errors = np.square(atoms[:, visible_mask] - patches[column, visible_mask]).sum((1, 2))
            tolerance = NEW_ATOM_DISTANCE * 3 * visible_mask.sum()
            candidates[row, column, : len(atoms)] = errors <= errors.min() + tolerance
    return candidates


def _infer_atoms(relations: RelationTable, candidates: NDArray[np.bool_]) -> tuple[Ints, Ints]:
    """Return each site's atom, and the index of the relation that predicted it.

    A site with a single candidate keeps it, and has the null relation. Of the others, the site with
    the strongest relation is resolved first, and then serves as context.
    """
    null_atom = relations.null_atom
    known_atoms = np.where(candidates.sum(-1) == 1, candidates.argmax(-1), null_atom)
    padded = np.pad(known_atoms, 1, constant_values=null_atom)
    sites, site_relations = padded[1:-1, 1:-1], np.full_like(known_atoms, relations.null_relation)
    queue: list[tuple[float, int, int, int]] = []

    def enqueue_sites(positions: Ints) -> None:
        neighbours = positions[:, None] + 1 + NEIGHBOUR_OFFSETS
        strongest = relations.find_strongest(padded[neighbours[..., 0], neighbours[..., 1]])
        for (row, column), relation_index in zip(
            positions.tolist(), strongest.tolist(), strict=True
        ):
            heapq.heappush(queue, (-relations.scores[relation_index], row, column, relation_index))

    enqueue_sites(np.argwhere(sites == null_atom))
    while queue:
        _, row, column, relation_index = heapq.heappop(queue)
        if sites[row, column] == null_atom:
            atom_scores = relations.score_atoms(relation_index) * candidates[row, column]
            sites[row, column] = atom_scores.argmax()
            site_relations[row, column] = relation_index
            neighbours = NEIGHBOUR_OFFSETS + np.array([row, column])
            neighbours = neighbours[((neighbours >= 0) & (neighbours < sites.shape)).all(1)]
            enqueue_sites(neighbours[sites[neighbours[:, 0], neighbours[:, 1]] == null_atom])
    return sites, site_relations


def fill_hole(
    dictionary: AtomDictionary, relations: RelationTable, pixels: Pixels, hidden: Mask
) -> Pixels:
    """Return `pixels`, filled where `hidden` with atoms of `dictionary` that `relations` infer."""
    sites, _ = _infer_atoms(relations, _find_candidate_atoms(dictionary, pixels, hidden))
    rendered = (dictionary.atoms * 255).round().astype(np.uint8)[sites].swapaxes(1, 2)
    rendered = rendered.reshape(len(sites) * dictionary.patch_size, -1, 3)
    return np.where(hidden[..., None], rendered[: hidden.shape[0], : hidden.shape[1]], pixels)


def iter_provenance(
    dictionary: AtomDictionary, relations: RelationTable, pixels: Pixels, hidden: Mask
) -> Iterator[FillProvenance]:
    """Yield the provenance of each patch that `fill_hole` fills, given the same arguments."""
    patch_size = dictionary.patch_size
    sites, site_relations = _infer_atoms(
        relations, _find_candidate_atoms(dictionary, pixels, hidden)
    )
    for (row, column), relation_index in np.ndenumerate(site_relations):
        y, x = row * patch_size, column * patch_size
        if hidden[y : y + patch_size, x : x + patch_size].any():
            relation = relations.get_relation(int(relation_index), int(sites[row, column]))
            yield FillProvenance(x, y, patch_size, relation, "atom")
