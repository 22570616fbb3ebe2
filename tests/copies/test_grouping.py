"""Tests of the reduction of edges to listed pairs."""

from itertools import combinations, permutations

from cliste_cli.copies.grouping import group_edges
from cliste_cli.copies.pairs import CopyEdge, CopyPair, CopyRelation


def make_edge(names, relation, shared_fraction=1.0):
    """Return an edge between two one-letter `names`, which are ranked alphabetically."""
    first, second = names
    boxes = {"first_box": (0, 0, 1, 1), "second_box": (0, 0, 1, 1)}
    pair = CopyPair(first=first, second=second, relation=CopyRelation(relation), **boxes)
    return CopyEdge(pair, (ord(first), ord(second)), shared_fraction)


def list_rows(edges):
    pairs = [edge.pair for edge in group_edges(edges)]
    return [(pair.group, pair.first + pair.second, pair.relation) for pair in pairs]


def test_each_copy_is_listed_once_under_the_best_picture():
    edges = [make_edge(names, "copy") for names in combinations("abcd", 2)]
    assert list_rows(edges) == [(1, "ab", "copy"), (1, "ac", "copy"), (1, "ad", "copy")]


def test_rows_do_not_depend_on_the_order_of_the_edges():
    edges = [
        make_edge("xy", "overlap"),
        make_edge("ab", "copy"),
        make_edge("ac", "part"),
        make_edge("bc", "part"),
    ]
    for ordering in permutations(edges):
        assert list_rows(ordering) == [(1, "ab", "copy"), (1, "ac", "part"), (2, "xy", "overlap")]


def test_small_part_of_unrelated_pictures_is_a_logo():
    edges = [make_edge("az", "part", 0.1), make_edge("bz", "part", 0.1)]
    assert list_rows(edges) == []
    assert list_rows(edges[:1]) == [(1, "az", "part")]
    assert len(list_rows([*edges, make_edge("ab", "edited")])) == 3
