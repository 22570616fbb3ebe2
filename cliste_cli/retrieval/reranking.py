"""Selects the matches, by comparing each verified candidate with its competitors.

What several different pictures share proves nothing. So a candidate matches only if it fits the cue
better than each competitor wherever the two differ, or is a duplicate of one that does.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.matching.block_statistics import BLOCK_SIZE
from cliste_cli.retrieval.matching.pairwise import PairwiseResult, compare_candidates
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import TILE_SIZE, to_ycbcr
from cliste_cli.retrieval.verification import Candidate, check_template, is_better_fit

type Comparator = Callable[[Candidate, Candidate], PairwiseResult]
CHROMA_MSE_UNIT = 40.0  # levels², that resampling alone may leave
LUMA_MSE_UNIT = 200.0
MISMATCH_REASONS = {
    PairwiseResult.SECOND: "outranked: {other} fits better than {winner}",
    PairwiseResult.NEITHER: "other_content: where {winner} and {other} differ, neither fits",
}
TIE_REASONS = dict.fromkeys(
    (PairwiseResult.TIE, PairwiseResult.LEANS_SECOND),
    "tie: the cue does not show where {winner} and {other} differ",
)


@dataclass(frozen=True)
class MatchDecision:
    """The result of reranking. A group is the candidates that compete for one part of the cue."""

    matches: Sequence[Candidate] = ()
    group_winners: Sequence[Candidate] = ()
    mismatches: Sequence[Candidate] = ()  # winners that are outranked, or share only a template
    is_tied: bool = False  # some winner is no better than a different picture or position
    rejections: Mapping[Candidate, str] = field(default_factory=dict)


def compare_with_tiebreak(
    index: SearchIndex, thresholds: Thresholds, first: Candidate, second: Candidate
) -> PairwiseResult:
    """Return `compare_candidates` of `first` and `second`, except for two tied or disjoint crops.
    Those give FIRST if its fit is better and, to break a tie, exact; else TIE, never SECOND."""
    result = compare_candidates(index, thresholds, first, second)
    fit, other_fit = first.crop_fit, second.crop_fit
    if not (fit and other_fit and result in (PairwiseResult.DISJOINT, PairwiseResult.TIE)):
        return result
    is_exact = fit.explained_fraction > thresholds.exact_explained_fraction
    can_win = is_exact or result is PairwiseResult.DISJOINT
    is_better = can_win and is_better_fit(fit, other_fit, thresholds)
    return PairwiseResult.FIRST if is_better else PairwiseResult.TIE


def select_matches(
    index: SearchIndex,
    candidates: Sequence[Candidate],
    compare: Comparator,
    thresholds: Thresholds,
    is_exhaustive: bool = False,
) -> MatchDecision:
    """Return the decision on `candidates` (best first) in `index`, with `compare` for each pair.
    It ends at the first group that has a match, unless `is_exhaustive`."""
    matches, winners, mismatches = list[Candidate](), list[Candidate](), list[Candidate]()
    is_tied, rejections = False, dict[Candidate, str]()
    pending = [candidate for candidate in candidates if candidate.is_verified]
    while pending:
        winner = pending[0]
        for other in _select_competitors(winner, pending, thresholds):
            if compare(winner, other) in (PairwiseResult.SECOND, PairwiseResult.LEANS_SECOND):
                winner = other
        winners.append(winner)
        competitors = _select_competitors(winner, candidates, thresholds)
        results = {other: compare(winner, other) for other in competitors}
        group = [other for other in competitors if results[other] is not PairwiseResult.DISJOINT]
        mismatch = _find_first_reason(index, winner, results, MISMATCH_REASONS)
        tie = _find_first_reason(index, winner, results, TIE_REASONS)
        if rejection := mismatch or check_template(winner, thresholds):
            mismatches.append(winner)
        elif rejection := tie or _check_repetition(winner, candidates, thresholds):
            is_tied = True
        else:
            copies = [other for other in group if results[other] is PairwiseResult.DUPLICATES]
            copies = [winner, *(other for other in copies if other.is_verified)]
            matches += sorted(copies, key=partial(_rank_copy, index)) if copies[1:] else copies
        reason = rejection or f"outranked: {index.get_name(winner.picture_id)} fits better"
        rejections |= {other: reason for other in (winner, *group) if other not in matches}
        if matches and not is_exhaustive:
            break
        decided_ids = {other.picture_id for other in (winner, *group)}
        pending = [other for other in pending if other.picture_id not in decided_ids]
        for other in [other for other in pending if _explains_inliers(winner, other)]:
            if rejection or compare(other, winner) is not PairwiseResult.DUPLICATES:
                rejections[other] = reason  # that part of the cue has been decided
                pending.remove(other)
    return MatchDecision(matches, winners, mismatches, is_tied, rejections)


def _find_first_reason(
    index: SearchIndex,
    winner: Candidate,
    results: Mapping[Candidate, PairwiseResult],
    reasons: Mapping[PairwiseResult, str],
) -> str | None:
    for other, result in results.items():
        if result in reasons:
            winner_name, other_name = map(index.get_name, (winner.picture_id, other.picture_id))
            return reasons[result].format(winner=winner_name, other=other_name)
    return None


def _select_competitors(
    candidate: Candidate, others: Sequence[Candidate], thresholds: Thresholds
) -> list[Candidate]:
    """Return the first of `others` in each other picture that could be the cue's source."""
    min_evidence = thresholds.min_relative_evidence * candidate.metrics.evidence
    competitors: dict[int, Candidate] = {}
    for other in others:
        if other.picture_id == candidate.picture_id or other.picture_id in competitors:
            continue
        if other.is_verified and (other.crop_fit or not other.metrics.is_coarse):
            is_competitor = True
        elif other.crop_fit and candidate.crop_fit:
            is_competitor = not is_better_fit(candidate.crop_fit, other.crop_fit, thresholds)
        else:
            is_competitor = other.metrics.evidence > max(thresholds.min_evidence / 2, min_evidence)
        if is_competitor:
            competitors[other.picture_id] = other
    return list(competitors.values())


def _check_repetition(
    winner: Candidate, candidates: Sequence[Candidate], thresholds: Thresholds
) -> str | None:
    """Return a reason if the part of the cue in `winner` fits as well elsewhere in its picture."""
    for other in candidates:
        is_same_cue = other.alignment.cue is winner.alignment.cue  # and not a variant of it
        if other.picture_id != winner.picture_id or other is winner or not is_same_cue:
            continue
        if winner.crop_fit and other.crop_fit:
            is_equal = not is_better_fit(winner.crop_fit, other.crop_fit, thresholds)
        else:
            min_evidence = thresholds.min_repeat_evidence * winner.metrics.evidence
            is_equal = other.is_verified and other.metrics.evidence > min_evidence
            is_equal &= other.score > winner.score - thresholds.repeat_score_margin
        if is_equal:
            centre = winner.metrics.matched_polygon.mean(axis=0, keepdims=True)
            other_centre = other.metrics.matched_polygon.mean(axis=0, keepdims=True)
            cue_offset = geometry.transform_points(winner.alignment.homography, centre)
            cue_offset -= geometry.transform_points(other.alignment.homography, other_centre)
            is_same_part = abs(cue_offset).max() < min(winner.alignment.cue.size) / 10
            if is_same_part and abs(centre - other_centre).max() > winner.metrics.grid.step:
                return "repeated: the cue fits several positions in this picture equally"
    return None


def _explains_inliers(candidate: Candidate, other: Candidate) -> bool:
    """Return whether most inliers of `other` lie in unchanged, matched blocks of `candidate`."""
    own, points = candidate.metrics, other.metrics.locate_blocks(other.metrics.blocks.inlier_mask)
    if not len(points):
        return True
    to_own = np.linalg.solve(candidate.alignment.homography, other.alignment.homography)
    blocks = geometry.transform_points(own.grid.from_picture @ to_own, points) // BLOCK_SIZE
    mask = np.pad(own.blocks.valid_mask & ~own.blocks.changed_mask & own.matched_box_mask, 1)
    columns, rows = (blocks + 1).clip(0, np.subtract(mask.shape[::-1], 1)).astype(int).T
    return bool(mask[rows, columns].mean() > 0.5)


def _rank_copy(index: SearchIndex, candidate: Candidate) -> tuple[float, ...]:
    """Return the ascending sort key among duplicates. Small crops come first, by score. Others go
    by coverage of the cue, enlargement, chroma error, luma error, size and lastly residual."""
    if candidate.is_small_crop:
        return -np.inf, -candidate.score
    metrics, alignment, blocks = candidate.metrics, candidate.alignment, candidate.metrics.blocks
    points = metrics.locate_blocks(blocks.valid_mask)
    chroma = index.get_chroma(candidate.picture_id)
    cue_points = geometry.transform_points(alignment.homography, points)
    x, y = cue_points.clip(0, np.subtract(alignment.cue.size, 1)).astype(int).T
    last_tile = np.subtract(chroma.shape[1::-1], 1)
    columns, rows = np.minimum(points // TILE_SIZE, last_tile).astype(int).T
    cue_chroma = np.asarray(to_ycbcr(alignment.cue.picture.pixels[None, y, x]), float)[0, :, 1:]
    query, reference = blocks.planes
    known_mask = query >= 0
    return (
        -round(5 * metrics.coverage.cue),  # in fifths
        max(0, round(2 * np.log2(alignment.scales[1]))),  # half octaves of enlargement
        int(np.log1p(np.square(cue_chroma - chroma[rows, columns]).mean() / CHROMA_MSE_UNIT)),
        int(np.log1p(np.square(query - reference)[known_mask].mean() / LUMA_MSE_UNIT)),
        -alignment.reference_luma.size,
        float(blocks.residual.mean() * blocks.gain**2),
    )
