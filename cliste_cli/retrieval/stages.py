"""The state of a search, and the stages that each take it and return new candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cliste_cli.picture import Mask
from cliste_cli.retrieval.alignment import refine_alignment
from cliste_cli.retrieval.candidate_list import (
    make_crop_hypothesis,
    verify_as_crop,
    verify_hypotheses,
    verify_hypothesis,
    verify_window_matches,
)
from cliste_cli.retrieval.candidates import window_hash
from cliste_cli.retrieval.candidates.keypoints import propose_by_keypoints
from cliste_cli.retrieval.candidates.same_template import propose_same_template
from cliste_cli.retrieval.cue import CROP_SIDE, Cue
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints.hypotheses import ScaleOctave
from cliste_cli.retrieval.query import (
    Query,
    find_changed_region,
    make_dewarped_variant,
    make_white_variant,
)
from cliste_cli.retrieval.reranking import MatchDecision
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS, Thresholds
from cliste_cli.retrieval.thumbnail import THUMBNAIL_SCALE
from cliste_cli.retrieval.verification import Candidate, verify_alignment
from cliste_cli.retrieval.window_hashes.fitting import CueCrop
from cliste_cli.retrieval.window_hashes.probing import ProbeOptions, WindowMatch, probe_index

MAX_NEIGHBOUR_COUNT = 24  # nearest codes looked up for each keypoint
MAX_RESIZED_SIDE = 116  # reference pixels; a larger part has enough keypoints


@dataclass(frozen=True)
class SearchOptions:
    top: int = 1  # pictures to list, whether they match or not
    every: bool = False  # list all matches instead, and nothing else
    max_scale: float | None = None  # the largest factor by which a match is enlarged or reduced
    explain: bool = False  # also report every candidate, with the reason for its rejection
    thresholds: Thresholds = DEFAULT_THRESHOLDS


@dataclass(frozen=True)
class Search:
    """What is known of one query, after some stages."""

    index: SearchIndex
    query: Query
    options: SearchOptions
    identical_ids: Sequence[int] = ()  # the pictures that have exactly the query's pixels
    candidates: Sequence[Candidate] = ()  # best first
    decision: MatchDecision = field(default_factory=MatchDecision)
    expanded_ids: frozenset[int] = frozenset()  # the pictures whose template has been searched

    @property
    def thresholds(self) -> Thresholds:
        return self.options.thresholds

    @property
    def is_blank(self) -> bool:
        return self.query.crop.fine_detail <= self.thresholds.min_detail

    @property
    def is_low_contrast(self) -> bool:
        return self.query.crop.fine_detail < self.thresholds.low_contrast_detail

    @property
    def near_misses(self) -> list[Candidate]:
        """The query's own candidates that have at least half the evidence that a match needs."""
        own = (candidate for candidate in self.candidates if candidate.alignment.cue is self.query)
        return [miss for miss in own if 2 * miss.metrics.evidence > self.thresholds.min_evidence]


def search_keypoints(
    octaves: Sequence[ScaleOctave], search: Search, cue: Cue | None = None, mask: Mask | None = None
) -> list[Candidate]:
    """Return candidates from the keypoints at `octaves` of the query, or of its variant `cue`.
    `mask` limits them to a region of it."""
    index, options, thresholds = search.index, search.options, search.thresholds
    known, cue = ((), cue) if cue else (search.candidates, search.query)
    count = options.top + thresholds.extra_candidate_count
    if options.every:  # each part of a collage needs keypoints of its own
        octaves = [replace(octave, keypoint_count=3 * octave.keypoint_count) for octave in octaves]
        proposed = propose_by_keypoints(index, cue, octaves, MAX_NEIGHBOUR_COUNT, mask)
        return verify_hypotheses(index, cue, proposed, thresholds, known, is_exhaustive=True)
    proposed = propose_by_keypoints(index, cue, octaves, min(count, MAX_NEIGHBOUR_COUNT), mask)
    return verify_hypotheses(index, cue, proposed, thresholds, known, count + 1)


def search_changed_region(search: Search) -> list[Candidate]:
    """Return candidates from the keypoints where the query differs from its first mismatch."""
    mismatch = search.decision.mismatches[0]
    side = search.query.picture.area**0.5 / THUMBNAIL_SCALE / mismatch.alignment.scales[1]
    fine = ScaleOctave(side / 1.26, keypoint_count=200)  # a third of an octave above the thumbnail
    octaves = fine, ScaleOctave(side / 2.5, keypoint_count=100)
    return search_keypoints(octaves, search, mask=find_changed_region(mismatch.metrics))


def search_windows(
    probe: ProbeOptions, orientation: int, search: Search, should_allow_weak: bool = False
) -> list[Candidate]:
    """Return candidates from the window hashes that `probe` selects, in `orientation` (0–7).
    `should_allow_weak` waives `min_window_evidence`, so only the relative minimum applies."""
    crop = search.query.mirrored_crop if orientation == 1 else search.query.crop
    crop = crop.apply_orientation(orientation) if orientation > 1 else crop
    matches = probe_index(search.index, crop, probe, search.options.top + 4)
    best = matches[0].evidence if matches else 0.0
    min_evidence = min(best, search.thresholds.min_relative_window_evidence * best)
    if not should_allow_weak:
        min_evidence = max(min_evidence, search.thresholds.min_window_evidence)
    matches = [match for match in matches if match.evidence >= min_evidence]
    return _verify_crop(search, crop, matches)


def search_flat_regions(search: Search) -> list[Candidate]:
    """Return candidates for a blank query, in the pictures that have most of its colour."""
    crop = search.query.crop
    matches = window_hash.propose_flat_regions(search.index, crop, search.options.top + 2)
    return _verify_crop(search, crop, matches)


def search_nearest(search: Search) -> list[Candidate]:
    """Return a candidate, however poor, in enough pictures to list the `top` requested."""
    index, found_ids = search.index, {candidate.picture_id for candidate in search.candidates}
    count = min(search.options.top, len(index.sizes) - len(index.deleted_ids))
    if len(found_ids.union(search.identical_ids)) >= count:
        return []
    crop = search.query.crop
    return _verify_crop(search, crop, window_hash.propose_nearest(index, crop, count + 1))


def _verify_crop(search: Search, crop: CueCrop, matches: list[WindowMatch]) -> list[Candidate]:
    """Verify `matches` as crops, and the best two also under a homography unless they are exact."""
    index, query, thresholds = search.index, search.query, search.thresholds
    candidates = verify_window_matches(index, query, crop, matches, thresholds, search.candidates)
    for candidate in [] if search.is_blank else candidates[:2]:
        if (fit := candidate.crop_fit) and fit.evidence > thresholds.min_window_evidence:
            is_unscaled = fit.explained_fraction > thresholds.unscaled_explained_fraction
            if not (is_unscaled and candidate.is_verified):
                position = candidate.picture_id, candidate.alignment.homography
                hypothesis = make_crop_hypothesis(crop, *position)
                candidates += verify_hypothesis(index, query, hypothesis, thresholds)
    return candidates


def search_resized(scale: float, search: Search) -> list[Candidate]:
    """Return candidates for a query too small for keypoints, if it was resized by `scale`."""
    index, query, thresholds, candidates = search.index, search.query, search.thresholds, []
    if query.picture.area >= (MAX_RESIZED_SIDE * scale) ** 2:
        return []
    for crop in (query.crop.resize(1 / scale), query.mirrored_crop.resize(1 / scale)):
        for evidence, picture_id, x, y in probe_index(index, crop, window_hash.PROBE_RESIZED, 2):
            if evidence > thresholds.min_window_evidence and picture_id not in index.deleted_ids:
                homography = window_hash.compute_crop_homography(crop, x, y)
                hypothesis = make_crop_hypothesis(crop, picture_id, homography)
                candidates += verify_hypothesis(index, query, hypothesis, thresholds)
    return candidates


def retry_as_crops(search: Search) -> list[Candidate]:
    """Return the rejected homographies among the best two candidates, verified as crops instead.
    A small query may have too few blocks for the one test, but enough pixels for the other."""
    index, thresholds, candidates = search.index, search.thresholds, []
    for candidate in search.candidates[:2]:
        alignment, metrics = candidate.alignment, candidate.metrics
        if (
            not (candidate.crop_fit or candidate.is_verified)
            and metrics.coverage.cue > thresholds.min_retry_coverage
            and max(alignment.box[2:]) < 2 * CROP_SIDE
            and metrics.lost_fraction < thresholds.max_lost_fraction
        ):
            ids = [candidate.picture_id]
            candidates += verify_as_crop(index, alignment, ids, thresholds, search.candidates)
    return candidates


def search_on_white(octaves: Sequence[ScaleOctave], search: Search) -> list[Candidate]:
    """Return candidates from the keypoints at `octaves` of a cut-out query, put on white."""
    nearest = next((candidate.alignment for candidate in search.near_misses), None)
    variant = make_white_variant(search.query.picture, nearest, search.thresholds)
    return search_keypoints(octaves, search, variant) if variant else []


def search_dewarped(rank: int, search: Search) -> list[Candidate]:
    """Return the near miss with this `rank` in evidence, verified on a dewarped query."""
    thresholds = replace(search.thresholds, min_evidence=search.thresholds.min_dewarped_evidence)
    for miss in sorted(search.near_misses, key=lambda miss: -miss.metrics.evidence)[rank:][:1]:
        variant = make_dewarped_variant(miss.alignment, thresholds)
        alignment = variant and refine_alignment(replace(miss.alignment, cue=variant), thresholds)
        if alignment:
            return [verify_alignment(miss.picture_id, alignment, thresholds)]
    return []


def search_same_template(winner: Candidate, search: Search) -> tuple[list[Candidate], list[int]]:
    """Return candidates at the position of `winner` in the pictures that share its template, and
    the ids of the pictures whose template thereby needs no further search."""
    index, options, thresholds = search.index, search.options, search.thresholds
    ids = propose_same_template(index, winner.picture_id, winner.metrics)
    nearest_ids = ids if options.every else ids[: options.top + thresholds.extra_candidate_count]
    alignment, known, candidates = winner.alignment, search.candidates, []
    for other in known if ids else ():
        if np.allclose(other.alignment.homography, alignment.homography):
            nearest_ids = [near_id for near_id in nearest_ids if near_id != other.picture_id]
    if nearest_ids and winner.is_small_crop:
        candidates = verify_as_crop(index, alignment, nearest_ids, thresholds, known)
    else:
        for picture_id in nearest_ids:
            moved = replace(alignment, reference_luma=index.get_luma(picture_id))
            candidates.append(verify_alignment(picture_id, moved, thresholds))
    return candidates, [winner.picture_id, *(ids if options.every else ())]
