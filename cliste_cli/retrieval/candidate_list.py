"""Takes a generator's hypotheses through alignment and verification, to a list of candidates."""

from collections.abc import Iterable, Sequence

import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.alignment import Alignment, align_hypothesis
from cliste_cli.retrieval.candidates.window_hash import compute_crop_homography
from cliste_cli.retrieval.cue import Cue
from cliste_cli.retrieval.geometry import Homography
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints.hypotheses import AffineHypothesis
from cliste_cli.retrieval.thresholds import Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE
from cliste_cli.retrieval.verification import (
    Candidate,
    is_better_fit,
    verify_alignment,
    verify_crop,
)
from cliste_cli.retrieval.window_hashes.fitting import CueCrop, fit_crop
from cliste_cli.retrieval.window_hashes.probing import WindowMatch

HYPOTHESIS_TOLERANCE = 3.0  # samples from a candidate within which a hypothesis converges to it
CANDIDATE_TOLERANCE = 0.8  # samples within which two candidates are one


def verify_hypotheses(
    index: SearchIndex,
    cue: Cue,
    hypotheses: Iterable[AffineHypothesis],
    thresholds: Thresholds,
    known: Sequence[Candidate] = (),
    max_count: float = np.inf,
    is_exhaustive: bool = False,
) -> list[Candidate]:
    """Return the candidates, verified or not, from `hypotheses` in descending order of support.

    It skips those at a verified position in `known`, and stops once `max_count` are verified or the
    rest are unpromising. Unless `is_exhaustive`, that is relative to the first verified one.
    """
    candidates: list[Candidate] = []
    verified = [candidate for candidate in known if candidate.is_verified]
    min_support, failure_count, verified_count = thresholds.min_support, 0, 0
    for hypothesis in hypotheses:
        if hypothesis.support < min_support or verified_count >= max_count:
            break
        position = hypothesis.picture_id, hypothesis.homography, hypothesis.point
        if any(_is_at(candidate, *position, HYPOTHESIS_TOLERANCE) for candidate in verified):
            continue
        candidates += (new := verify_hypothesis(index, cue, hypothesis, thresholds))
        if new and new[0].is_verified:
            if not verified_count:
                relative = thresholds.min_relative_support * hypothesis.support
                min_support = min(relative, min_support) if is_exhaustive else relative
            verified, failure_count, verified_count = verified + new, 0, verified_count + 1
        elif (failure_count := failure_count + 1) >= thresholds.max_consecutive_failures:
            break
    return candidates


def verify_hypothesis(
    index: SearchIndex, cue: Cue, hypothesis: AffineHypothesis, thresholds: Thresholds
) -> list[Candidate]:
    """Return the one candidate that `hypothesis` converges to, or none if its alignment fails."""
    alignment = align_hypothesis(cue, index.get_luma(hypothesis.picture_id), hypothesis, thresholds)
    return [verify_alignment(hypothesis.picture_id, alignment, thresholds)] if alignment else []


def verify_window_matches(
    index: SearchIndex,
    cue: Cue,
    crop: CueCrop,
    matches: Iterable[WindowMatch],
    thresholds: Thresholds,
    known: Sequence[Candidate] = (),
) -> list[Candidate]:
    """Return a candidate for each of the `matches` of `crop`, fitted to the pixel, best first.
    A fit's margin is taken over the other `matches` and the crops among the `known` candidates."""
    fitted = []
    for _, picture_id, x, y in matches:
        if picture_id not in index.deleted_ids:
            luma = index.get_luma(picture_id)
            x, y, fit = fit_crop(crop, luma, index.get_chroma(picture_id), x, y)
            alignment = Alignment(cue, luma, compute_crop_homography(crop, x, y))
            fitted.append((picture_id, alignment, fit))
    fits = [other.crop_fit for other in known if other.crop_fit] + [fit for *_, fit in fitted]
    candidates = []
    for picture_id, alignment, fit in sorted(fitted, key=lambda row: -row[2].score):
        scores = [
            other.score
            for other in fits
            if is_better_fit(fit, other, thresholds) or is_better_fit(other, fit, thresholds)
        ]
        margin = fit.score - max([0.0, *scores])
        candidates.append(verify_crop(picture_id, alignment, fit, margin, thresholds))
    return candidates


def verify_as_crop(
    index: SearchIndex,
    alignment: Alignment,
    picture_ids: Iterable[int],
    thresholds: Thresholds,
    known: Sequence[Candidate] = (),
) -> list[Candidate]:
    """Return a candidate in each of `picture_ids` for the whole cue, unwarped by `alignment`."""
    cue, (left, top, width, height) = alignment.cue, map(round, alignment.box)
    to_crop = geometry.make_translation(-left, -top) @ np.linalg.inv(alignment.homography)
    crop = CueCrop.from_picture(cue.picture, (slice(0, None),) * 2).warp(to_crop, (width, height))
    matches = [WindowMatch(0.0, picture_id, left, top) for picture_id in picture_ids]
    return verify_window_matches(index, cue, crop, matches, thresholds, known)


def make_crop_hypothesis(
    crop: CueCrop, picture_id: int, homography: Homography
) -> AffineHypothesis:
    """Return `homography` to the picture `picture_id` as a hypothesis at the centre of `crop`."""
    height, width = crop.ycbcr.shape[:2]
    x, y, _ = np.linalg.solve(crop.cue_to_crop @ homography, (width / 2, height / 2, 1)).tolist()
    return AffineHypothesis(picture_id, homography, (x, y), THUMBNAIL_SCALE, 0.0)


def merge_candidates(
    known: Sequence[Candidate], new: Iterable[Candidate], thresholds: Thresholds
) -> list[Candidate]:
    """Return `known` and `new`, best first, with only the best candidate at each position."""
    merged = list(known)
    for candidate in new:
        position = candidate.picture_id, candidate.alignment.homography, candidate.alignment.centre
        same = [other for other in merged if _is_at(other, *position, CANDIDATE_TOLERANCE)]
        if all(_should_replace(other, candidate, thresholds) for other in same):
            merged = [*(other for other in merged if other not in same), candidate]
    return sorted(merged, key=lambda candidate: candidate.sort_key, reverse=True)


def _should_replace(old: Candidate, new: Candidate, thresholds: Thresholds) -> bool:
    """A crop's position is exact, so a homography replaces it only with clearly more evidence."""
    if old.is_verified != new.is_verified or (old.crop_fit is None) == (new.crop_fit is None):
        return new.sort_key > old.sort_key
    crop, warped = (new, old) if new.crop_fit else (old, new)
    min_evidence = thresholds.min_homography_gain * crop.metrics.evidence
    return (warped.is_verified and warped.metrics.evidence > min_evidence) == (warped is new)


def _is_at(
    candidate: Candidate,
    picture_id: int,
    homography: Homography,
    point: tuple[float, float],
    tolerance: float,
) -> bool:
    """Return whether `candidate` has `homography` near `point`, to within `tolerance` samples."""
    if picture_id != candidate.picture_id:
        return False
    own = geometry.approximate_affine(candidate.alignment.homography, *point)
    error = own - geometry.approximate_affine(homography, *point)
    scale = np.linalg.norm(own[:2, :2])
    is_near = np.linalg.norm(error @ (*point, 1)) < tolerance * candidate.metrics.grid.step * scale
    return bool(is_near and np.linalg.norm(error[:2, :2]) < 0.5 * scale)
