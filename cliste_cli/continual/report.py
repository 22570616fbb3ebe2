"""The limits and the report of a `continue` run. This module must not import torch.

The field names are stored as attributes of codec and study stores, and must not change.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from cliste_cli import ranges
from cliste_cli.picture import Pixels

MEASURE_LABELS = {  # stored value of `Gate.measure` → its label in the summary
    "MSE": "error",
    "bytes at equal MSE": "bytes at equal error",
    "drift": "estimated error",
    "top-1": "top-1 recall",
}


class GateVerdict(StrEnum):
    """The outcome of a gate or of a whole run, ordered from best to worst."""

    passed = "pass"
    inconclusive = "inconclusive"
    failed = "fail"


@dataclass(frozen=True)
class Limits:
    """The thresholds of the gates."""

    # The error of new pictures must fall by more than this percentage.
    gain: Annotated[float, ranges.NON_NEGATIVE] = 0.0
    # The error of stored pictures, and of each domain, may rise by this percentage.
    loss: Annotated[float, ranges.NON_NEGATIVE] = 2.0
    # Top-1 recall may fall by this many percentage points.
    retrieval: Annotated[float, ranges.NON_NEGATIVE] = 0.5


@dataclass(frozen=True)
class Gate:
    """The result of one test on held-out data. The measured values are None if `count` is 0."""

    gate: str  # "acuity", "readback" or "retrieval"
    of: str  # the data that was tested, such as "new pictures"
    measure: str  # a key of MEASURE_LABELS
    count: int  # of pictures or cues
    before: float | None  # the mean before training
    after: float | None  # the mean with the trained codec
    change: float | None  # in percent, or in percentage points for top-1 recall
    limit: float  # on `change`
    verdict: GateVerdict

    def describe(self) -> str:
        """Return a one-line summary: the subject, sample size, change, limit and verdict."""
        subjects = {"readback": f"readback of {self.of}", "retrieval": "search by vectors"}
        if self.gate == "retrieval":
            unit, sample = " points", f"{self.count:,} cues"
        else:
            unit, sample = "%", f"{self.count} held out"
        if self.verdict is GateVerdict.inconclusive:
            sample += ", sample too small"
        label = MEASURE_LABELS.get(self.measure, self.measure)
        change = "not measured" if self.change is None else f"{self.change:+.2f}{unit}"
        result = f"{label} {change}, limit {self.limit:+g}{unit}"
        return f"{subjects.get(self.gate, self.of)} ({sample}): {result}: {self.verdict}"


@dataclass(frozen=True)
class DevelopmentMetrics:
    """Metrics on the development split. A value is None if there is no data for it."""

    fresh_mse: float | None  # the reconstruction MSE of new pictures
    memory_change: float | None  # the change in the readback MSE of stored pictures, in percent
    drift_mse: float | None  # between the new and old readbacks of stored pictures


@dataclass(frozen=True)
class CurvePoint(DevelopmentMetrics):
    """The development metrics after `step` training steps."""

    step: int


@dataclass(frozen=True)
class PilotResult(DevelopmentMetrics):
    """The development metrics after a pilot run with the replay weight `weight`."""

    weight: float


@dataclass(frozen=True, kw_only=True)
class ContinualReport:
    """The results of a run. It contains no pixels and no picture names."""

    verdict: GateVerdict  # the worst of the gates' verdicts
    gates: list[Gate]
    figures: dict[str, float | None]  # metrics that do not affect the verdict
    cohorts: list[tuple[str, int]]  # the name and picture count of each data split
    replay_weight: float
    pilots: list[PilotResult]
    retention: Literal["MSE", "drift"]  # the readback gate's measure; "drift" without originals
    curves: list[CurvePoint]
    costs: dict[str, int | float | None]  # sizes, pixel counts and times; the keys give the units


@dataclass(frozen=True)
class CueOutcome:
    """The result of the retrieval gate's search for one cue."""

    truth: str  # the name of the picture from which the cue was cropped
    best: str  # the name of the picture with the highest score
    found: bool  # whether the true position outscored all others
    margin: float  # the true position's score minus the highest other score


@dataclass(frozen=True)
class CuePreview:
    """A cue's outcome, with the crops that a study shows for it."""

    outcome: CueOutcome
    # (3, side, side, 3): the cue, then the baseline readback at its true and its best position
    panels: Pixels
