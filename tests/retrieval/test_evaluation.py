"""Tests of the retrieval metrics."""

from dataclasses import astuple, replace

import pytest

from cliste_cli.retrieval import evaluation
from cliste_cli.retrieval.hits import Answer, Hit, Verdict

CUE_SIZE = 160, 80
TRUTH = Hit("source", 100, 50, *CUE_SIZE)


def test_box_error_is_largest_displacement_of_any_edge():
    assert evaluation.compute_box_error(Hit("source", 102, 49, 163, 78), TRUTH) == 5


@pytest.mark.parametrize(
    ("changes", "expected"), [({"x": 109}, True), ({"x": 111}, False), ({"mirrored": True}, False)]
)
def test_location_tolerance_is_one_eighth_of_shorter_side(changes, expected):
    assert evaluation.is_correctly_located(replace(TRUTH, **changes), TRUTH, CUE_SIZE) is expected


def test_metrics_are_fractions_of_cues():
    results = [
        (Verdict.match, [TRUTH]),
        (Verdict.match, [replace(TRUTH, x=105)]),  # right, but not within a pixel
        (Verdict.match, [replace(TRUTH, x=150)]),  # the wrong location
        (Verdict.match, [replace(TRUTH, name="other")]),
        (Verdict.match, [replace(TRUTH, name="other"), TRUTH]),
        (Verdict.ambiguous, [TRUTH]),
        (Verdict.none, [TRUTH]),
        (Verdict.none, []),
    ]
    answers = [Answer("cue", verdict, hits) for verdict, hits in results]
    metrics = evaluation.evaluate_answers(answers, {"cue": TRUTH}, {"cue": CUE_SIZE})
    assert astuple(metrics) == (8, 5 / 8, 3 / 8, 2 / 8, 3 / 8, 1 / 8, 2 / 8)
