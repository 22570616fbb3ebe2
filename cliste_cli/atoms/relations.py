"""Relations, which predict a site's atom from the atoms of one or two of its neighbours.

A relation holds if its score is positive, which needs at least `MIN_SUPPORT` observations. An
atom's lift is its probability given the neighbours, divided by its prior probability.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cliste_cli.atoms.dictionary import NEIGHBOUR_OFFSETS, NEIGHBOUR_PAIRS, Floats, Ints

MIN_SUPPORT = 4  # observations that a relation needs
PRIOR_PSEUDOCOUNT = 8  # weight of the prior, in observations
# The neighbour slots that a relation reads: 28 pairs, then 8 single neighbours. A single neighbour
# is paired with a ninth slot, which always holds the null atom.
RELATION_SLOTS = np.concatenate(
    [NEIGHBOUR_PAIRS, [(slot, len(NEIGHBOUR_OFFSETS)) for slot in range(len(NEIGHBOUR_OFFSETS))]]
)


@dataclass(frozen=True)
class AtomRelation:
    """An association rule: the atoms `contexts` at `offsets` predict `atom` at the centre."""

    atom: int
    offsets: list[tuple[int, int]]  # (dx, dy) of each neighbour, in patches
    contexts: list[int]  # the atom of each neighbour
    support: int  # number of training sites that had these neighbours
    confidence: float  # fraction of those sites that held `atom`
    score: float  # as defined by `RelationTable`


@dataclass(frozen=True)
class FillProvenance:
    """How the square of `size` pixels whose top left corner is (`x`, `y`) was filled."""

    x: int
    y: int
    size: int
    relation: AtomRelation | None = None  # the relation that predicted an atom there
    fill_method: Literal["atom", "smooth", "texture"] = "smooth"
    # For texture: x and y of the corner's source, by the most common offset in the square.
    source_position: tuple[int, int] | None = None
    exemplar_name: str | None = None  # the picture that holds that source; None for this picture


def _compute_posterior_and_lift(prior: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Return the posterior over atoms after `counts`, and its mean log lift over `prior`.

    The lift is a leave-one-out estimate, so that chance co-occurrence does not raise it.
    """
    support = counts.sum(-1, keepdims=True)
    leave_one_out = (np.maximum(counts - 1, 0) + PRIOR_PSEUDOCOUNT * prior) / (
        support - 1 + PRIOR_PSEUDOCOUNT
    )
    lift = (counts / np.maximum(support, 1) * np.log(leave_one_out / prior)).sum(-1)
    return (counts + PRIOR_PSEUDOCOUNT * prior) / (support + PRIOR_PSEUDOCOUNT), np.asarray(lift)


class RelationTable:
    """The relations in a dictionary's co-occurrence `counts`, with their scores and posteriors.

    A single neighbour a scores the mean log lift of P(centre | a) over P(centre). A pair (a, b),
    where a is the more informative, scores that plus the mean log lift of P(centre | a, b) over
    P(centre | a). So the second neighbour contributes only the information that it adds.

    A relation reads at most `max_context_count` neighbours. A single neighbour's counts are those
    of a pair, summed over the other neighbour.

    Attributes:
        shape: (row of `RELATION_SLOTS`, first atom, second atom). A relation's index is flat.
        scores: (relation,), 0 for a relation that does not hold.
        counts, posteriors: (relation, centre atom).
    """

    def __init__(self, counts: Ints, max_context_count: int = 2) -> None:
        self.null_atom = null_atom = counts.shape[-1]
        single_counts = np.zeros((len(NEIGHBOUR_OFFSETS), *counts.shape[1:]), np.int64)
        # The first seven pairs are (0, 1) to (0, 7).
        single_counts[0, :, null_atom] = counts[0].sum(1)
        single_counts[1:, :, null_atom] = counts[: len(NEIGHBOUR_OFFSETS) - 1].sum(1)
        table = np.concatenate([counts, single_counts])
        atom_counts = counts[0].sum((0, 1)) + 1e-6
        self.atom_frequencies: Floats = (atom_counts / atom_counts.sum()).astype(np.float32)
        posteriors, scores = self._score_relations(table.astype(np.float32))
        scores[:, null_atom] = scores[: len(NEIGHBOUR_PAIRS), :, null_atom] = 0
        disabled_row_count = (len(RELATION_SLOTS), len(NEIGHBOUR_PAIRS), 0)[max_context_count]
        scores[:disabled_row_count] = 0
        posteriors[scores <= 0] = self.atom_frequencies
        # Choosing the better of two informative neighbours would use information from both. So
        # with one context, the first neighbour with at least half of the best score is chosen.
        self.tie_ratio = 0.5 if max_context_count == 1 else 1
        # One neighbour seldom makes a rare atom the most probable, so rare atoms are upweighted.
        self.rarity_weights = self.atom_frequencies ** (-1 / 3 if max_context_count == 1 else 0)
        self.shape, self.scores = scores.shape, scores.ravel()
        self.null_relation = scores.size - 1  # the index of a relation that never holds
        self.counts = table.reshape(-1, null_atom)
        self.posteriors = posteriors.reshape(-1, null_atom)

    def _score_relations(self, table: Floats) -> tuple[Floats, Floats]:
        """Return each relation's posterior over centre atoms and its score, from counts `table`."""
        posteriors, scores = np.zeros_like(table), np.zeros(table.shape[:-1], np.float32)
        singles = np.s_[len(NEIGHBOUR_PAIRS) :, :, self.null_atom]
        single_posteriors, single_scores = _compute_posterior_and_lift(
            self.atom_frequencies, table[singles]
        )
        posteriors[singles], scores[singles] = single_posteriors, single_scores
        for pair, (a, b) in enumerate(NEIGHBOUR_PAIRS):
            is_a_stronger = (single_scores[a, :, None] > single_scores[b])[..., None]
            prior = np.where(is_a_stronger, single_posteriors[a, :, None], single_posteriors[b])
            posteriors[pair], added_lift = _compute_posterior_and_lift(prior, table[pair])
            scores[pair] = np.maximum(single_scores[a, :, None], single_scores[b]) + added_lift
        return posteriors, scores.clip(0) * (table.sum(-1) >= MIN_SUPPORT)

    def find_strongest(self, contexts: Ints) -> Ints:
        """Return the index of the best relation for each row of neighbour atoms `contexts` (n, 8).

        With `max_context_count` 1, it is the first that scores at least half of the best. Where no
        relation holds, the returned one has a score of 0.
        """
        slots = np.column_stack([contexts, np.full(len(contexts), self.null_atom)])
        first, second = slots[:, RELATION_SLOTS[:, 0]], slots[:, RELATION_SLOTS[:, 1]]
        indices = (np.arange(len(RELATION_SLOTS)) * self.shape[1] + first) * self.shape[2] + second
        scores = self.scores[indices]
        is_tied = scores >= self.tie_ratio * scores.max(1, keepdims=True)
        best_indices: Ints = indices[np.arange(len(indices)), is_tied.argmax(1)]
        return best_indices

    def get_neighbour_slots(self, relation_indices: Ints) -> Ints:
        """Return the slots (n, 2) that `relation_indices` read; a single neighbour is repeated."""
        slots: Ints = RELATION_SLOTS[relation_indices // (self.shape[1] * self.shape[2])]
        return np.where(slots < len(NEIGHBOUR_OFFSETS), slots, slots[:, :1])

    def score_atoms(self, relation_index: int) -> Floats:
        """Return each atom's posterior × rarity weight (capacity,) under `relation_index`."""
        atom_scores: Floats = self.posteriors[relation_index] * self.rarity_weights
        return atom_scores

    def get_relation(self, relation_index: int, atom: int | None = None) -> AtomRelation | None:
        """Return relation `relation_index` as a rule for `atom`, or None if it does not hold.

        `atom` defaults to the best by `score_atoms`.
        """
        if self.scores[relation_index] <= 0:
            return None
        slot_row, *contexts = map(int, np.unravel_index(relation_index, self.shape))
        offsets = [
            NEIGHBOUR_OFFSETS[slot].tolist()
            for slot in RELATION_SLOTS[slot_row]
            if slot < len(NEIGHBOUR_OFFSETS)
        ]
        counts = self.counts[relation_index]
        atom = int(self.score_atoms(relation_index).argmax()) if atom is None else atom
        return AtomRelation(
            atom,
            [(dx, dy) for dy, dx in offsets],
            contexts[: len(offsets)],
            int(counts.sum()),
            float(counts[atom] / counts.sum()),
            float(self.scores[relation_index]),
        )

    def iter_ranked(self) -> Iterator[AtomRelation]:
        """Yield the relations that hold, by descending maximum of posterior × log lift.

        Only the first relation between any given atoms is yielded.
        """
        sort_keys = (self.posteriors * np.log(self.posteriors / self.atom_frequencies)).max(1)
        yielded_atoms = set()
        for relation in filter(None, map(self.get_relation, np.argsort(-sort_keys, kind="stable"))):
            if (atoms := (relation.atom, *relation.contexts)) not in yielded_atoms:
                yielded_atoms.add(atoms)
                yield relation
