"""Accuracy metrics of retrieval answers against the ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cliste_cli.retrieval.geometry import get_corners, transform_points
from cliste_cli.retrieval.hits import Answer, Hit, Verdict

POSITION_TOLERANCE = 1 / 8  # of the shorter side of the source region that the cue shows


@dataclass(frozen=True)
class RetrievalMetrics:
    """The number of cues, then fractions of them from 0 to 1."""

    cues: int
    top1: float  # the first hit names the source
    within_1px: float  # as top1, and no edge of its box is off by more than a pixel
    right_match: float  # the verdict is match, and the first hit is the source, correctly located
    wrong_match: float  # any other match
    ambiguous: float
    none: float


def compute_box_error(hit: Hit, truth: Hit) -> int:
    """Return the largest distance in pixels between corresponding edges of `hit` and `truth`."""
    left, top = hit.x - truth.x, hit.y - truth.y
    errors = left, top, left + hit.width - truth.width, top + hit.height - truth.height
    return max(map(abs, errors))


def is_correctly_located(hit: Hit, truth: Hit, cue_size: tuple[int, int]) -> bool:
    """Return whether `hit` maps the middle of a cue of `cue_size` (width, height) like `truth`."""
    left, top, width, height = truth.cue_box or (0, 0, *cue_size)
    points = get_corners(left + width / 4, top + height / 4, width / 2, height / 2)
    actual = transform_points(hit.compute_cue_to_picture(cue_size), points)
    expected = transform_points(truth.compute_cue_to_picture(cue_size), points)
    shorter_side = 2 * np.linalg.norm(expected - np.roll(expected, 1, axis=0), axis=1).min()
    return bool(abs(actual - expected).max() <= POSITION_TOLERANCE * shorter_side)


def evaluate_answers(
    answers: Sequence[Answer], truths: Mapping[str, Hit], cue_sizes: Mapping[str, tuple[int, int]]
) -> RetrievalMetrics:
    """Score `answers` against `truths` and `cue_sizes` (width, height), both keyed by cue name."""
    rows = []
    for answer in answers:
        truth, verdict, hits = truths[answer.cue], answer.verdict, answer.hits
        is_top1 = bool(hits) and hits[0].name == truth.name
        is_close = is_top1 and compute_box_error(hits[0], truth) <= 1
        is_right = is_top1 and is_correctly_located(hits[0], truth, cue_sizes[answer.cue])
        is_match = verdict is Verdict.match
        others = verdict is Verdict.ambiguous, verdict is Verdict.none
        rows.append((is_top1, is_close, is_match and is_right, is_match and not is_right, *others))
    return RetrievalMetrics(len(answers), *np.mean(rows, axis=0).tolist())
