"""The gates' verdicts, and the selection among pilot runs."""

import numpy as np
import pytest

from cliste_cli.continual.gates import (
    combine_verdicts,
    evaluate_error_gate,
    evaluate_retrieval_gate,
)
from cliste_cli.continual.measurement import PairedErrors
from cliste_cli.continual.report import DevelopmentMetrics
from cliste_cli.continual.selection import choose_replay_weight


def build_error_gate(picture_count, error_after, limit):
    """Return the gate for `picture_count` errors that change from 100 to `error_after`."""
    errors = PairedErrors(np.full(picture_count, 100.0), np.full(picture_count, error_after))
    return evaluate_error_gate("", "", "", errors, limit)


@pytest.mark.parametrize(
    ("picture_count", "error_after", "limit", "expected"),
    [
        (5, 102, 2, "pass"),
        (5, 102.1, 2, "fail"),
        (5, 99.9, 0, "pass"),
        (5, 100, 0, "fail"),
        (5, 99, -3, "fail"),
        (4, 50, 0, "inconclusive"),
        (0, 50, 0, "inconclusive"),
    ],
)
def test_error_gate_applies_limit_and_minimum_sample_size(
    picture_count, error_after, limit, expected
):
    assert build_error_gate(picture_count, error_after, limit).verdict == expected


@pytest.mark.parametrize(
    ("cue_count", "miss_count", "picture_count", "expected"),
    [
        (2000, 17, 10, "pass"),
        (2000, 18, 10, "fail"),
        (1999, 7, 10, "inconclusive"),
        (2000, 7, 4, "inconclusive"),
        (0, 0, 1, "inconclusive"),
    ],
)
def test_retrieval_gate_applies_limit_and_minimum_sample_size(
    cue_count, miss_count, picture_count, expected
):
    before = np.arange(cue_count) >= 7
    after = np.arange(cue_count) >= miss_count
    assert evaluate_retrieval_gate(before, after, picture_count, 0.5).verdict == expected


def test_combined_verdict_is_the_worst_one():
    passed = build_error_gate(5, 90, 0)
    inconclusive = build_error_gate(1, 90, 0)
    failed = build_error_gate(5, 110, 0)
    assert combine_verdicts([passed, inconclusive]) == "inconclusive"
    assert combine_verdicts([inconclusive, failed, passed]) == "fail"


def test_replay_weight_has_lowest_mse_within_tolerance_or_else_is_the_highest():
    pilots = {
        1: DevelopmentMetrics(0.1, 5.0, 0),
        4: DevelopmentMetrics(0.2, 1.0, 0),
        16: DevelopmentMetrics(0.3, 0.5, 0),
    }
    assert [choose_replay_weight(pilots, tolerance) for tolerance in (9, 2, 0.1)] == [1, 4, 16]
