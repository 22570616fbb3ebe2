"""Reduces the edges between copies to the pairs that are listed, in numbered groups.

A copy of a better picture is listed once as such, and that picture then represents it. So a
thousand copies make a thousand rows, and deleting every redundant second picture leaves one.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from cliste_cli.copies.pairs import CopyEdge, CopyRelation
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS, Thresholds


class _DisjointSet:
    """A union–find structure over picture names, initially joined by `edges`."""

    def __init__(self, edges: Iterable[CopyEdge] = ()) -> None:
        self._parents: dict[str, str] = {}
        for edge in edges:
            self.join(edge)

    def find_root(self, name: str) -> str:
        while (parent := self._parents.get(name, name)) != name:
            self._parents[name] = name = self._parents.get(parent, parent)
        return name

    def find_roots(self, edge: CopyEdge) -> tuple[str, str]:
        return self.find_root(edge.pair.first), self.find_root(edge.pair.second)

    def join(self, edge: CopyEdge) -> bool:
        """Unite the sets of the two pictures of `edge`, and return whether they were separate."""
        first, second = self.find_roots(edge)
        self._parents[second] = first
        return first != second


def group_edges(
    edges: Iterable[CopyEdge], thresholds: Thresholds = DEFAULT_THRESHOLDS
) -> list[CopyEdge]:
    """Return the `edges` that no others imply, by groups in the order of their first names. The
    result does not depend on the order of `edges`, so those of several shards can be joined."""
    relations = list(CopyRelation)
    copy_sets, redundant_names, copies, others = _DisjointSet(), set(), [], []
    for edge in sorted(edges, key=lambda edge: (relations.index(edge.pair.relation), edge.ranks)):
        pair = edge.pair
        if pair.relation.redundant and pair.second not in redundant_names and copy_sets.join(edge):
            redundant_names.add(pair.second)
            copies.append(edge)
        else:
            others.append(edge)
    others.sort(key=lambda edge: len(redundant_names & {edge.pair.first, edge.pair.second}))
    between_sets: dict[frozenset[str], CopyEdge] = {}
    for edge in others:
        if len(roots := frozenset(copy_sets.find_roots(edge))) == 2:
            between_sets.setdefault(roots, edge)
    listed = _remove_logos([*copies, *between_sets.values()], thresholds)
    components, groups = _DisjointSet(listed), defaultdict(list)
    for edge in sorted(listed, key=lambda edge: edge.ranks):
        groups[components.find_root(edge.pair.first)].append(edge)
    numbered = enumerate(sorted(groups.values(), key=lambda group: group[0].pair.first), 1)
    return [
        replace(edge, pair=replace(edge.pair, group=n)) for n, group in numbered for edge in group
    ]


def _remove_logos(edges: list[CopyEdge], thresholds: Thresholds) -> list[CopyEdge]:
    """Return `edges` without those to a small part that several unrelated pictures contain."""

    def is_small(edge: CopyEdge) -> bool:
        is_part = edge.pair.relation in (CopyRelation.part, CopyRelation.edited)
        return is_part and edge.shared_fraction < thresholds.max_logo_fraction

    related = _DisjointSet(edge for edge in edges if not is_small(edge))
    containers: dict[str, set[str]] = defaultdict(set)
    for container, part in map(related.find_roots, filter(is_small, edges)):
        containers[part] |= {container} - {part}
    logos = {part for part, roots in containers.items() if len(roots) > 1}
    return [
        edge for edge in edges if not is_small(edge) or related.find_roots(edge)[1] not in logos
    ]
