"""The verdicts of the gates: new pictures' error (acuity), readback error and retrieval recall."""

from collections.abc import Iterable

import numpy as np

from cliste_cli.continual.cue_search import SuccessMask
from cliste_cli.continual.measurement import PairedErrors
from cliste_cli.continual.report import Gate, GateVerdict

# A gate with a smaller sample is inconclusive.
MIN_PICTURE_COUNT = 5
MIN_CUE_COUNT = 2000  # with fewer, sampling noise moves top-1 recall by about half a point


def _choose_verdict(is_within_limit: bool, has_min_samples: bool) -> GateVerdict:
    if not has_min_samples:
        return GateVerdict.inconclusive
    return GateVerdict.passed if is_within_limit else GateVerdict.failed


def compute_optional_mean(values: Iterable[float]) -> float | None:
    """Return the mean of `values`, or None if there are none."""
    value_list = list(values)
    return float(np.mean(value_list)) if value_list else None


def evaluate_error_gate(
    gate_name: str, subject: str, measure: str, errors: PairedErrors, limit: float
) -> Gate:
    """Return the gate that compares the percent change of `errors` with `limit`.

    A positive `limit` is a tolerance, and the change may equal it. Otherwise a gain is required,
    and the change must be below `limit`. `gate_name`, `subject` and `measure` label the result.
    """
    count = len(errors.before)
    change = errors.percent_change
    is_within_limit = change is not None and (change <= limit if limit > 0 else change < limit)
    verdict = _choose_verdict(is_within_limit, count >= MIN_PICTURE_COUNT)
    before = compute_optional_mean(errors.before)
    after = compute_optional_mean(errors.after)
    return Gate(gate_name, subject, measure, count, before, after, change, limit, verdict)


def evaluate_retrieval_gate(
    before: SuccessMask, after: SuccessMask, picture_count: int, max_drop_points: float
) -> Gate:
    """Return the gate that lets top-1 recall fall by `max_drop_points` percentage points.

    `before` and `after` are results for the same cues, cropped from `picture_count` pictures.
    """
    old_recall, new_recall = (
        compute_optional_mean(100.0 * is_found) for is_found in (before, after)
    )
    change = None if old_recall is None or new_recall is None else round(new_recall - old_recall, 9)
    has_min_samples = len(after) >= MIN_CUE_COUNT and picture_count >= MIN_PICTURE_COUNT
    verdict = _choose_verdict(change is not None and change >= -max_drop_points, has_min_samples)
    return Gate(
        "retrieval",
        "cues",
        "top-1",
        len(after),
        old_recall,
        new_recall,
        change,
        -max_drop_points,
        verdict,
    )


def combine_verdicts(gates: Iterable[Gate]) -> GateVerdict:
    """Return the worst verdict among `gates`."""
    return max((gate.verdict for gate in gates), key=list(GateVerdict).index)
