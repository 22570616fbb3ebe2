"""The search for a cue's source: one table of stages, cheapest first, and one stop rule.

    query → hypotheses → alignment → verification → reranking → matches

A stage is a row of `STAGES`, and runs the steps from hypotheses to verification. Its candidates are
merged with the earlier ones, all are reranked, and `is_settled` says which later stages to skip.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from cliste_cli.picture import Picture
from cliste_cli.retrieval import stages
from cliste_cli.retrieval.answers import make_answer
from cliste_cli.retrieval.candidate_list import merge_candidates
from cliste_cli.retrieval.candidates import window_hash as probes
from cliste_cli.retrieval.hits import Answer
from cliste_cli.retrieval.index import SearchIndex
from cliste_cli.retrieval.keypoints.hypotheses import ScaleOctave
from cliste_cli.retrieval.query import Query
from cliste_cli.retrieval.reranking import Comparator, compare_with_tiebreak, select_matches
from cliste_cli.retrieval.stages import Search
from cliste_cli.retrieval.stages import SearchOptions as SearchOptions
from cliste_cli.retrieval.verification import Candidate
from cliste_cli.retrieval.window_hashes.probing import ProbeOptions

type StageFunction = Callable[[Search], list[Candidate]]


class Tier(Enum):
    """What a search must have found for a stage to be skipped."""

    QUICK = auto()  # a strong match
    THOROUGH = auto()  # a match, a tie, or a mismatch that covers most of the query
    VARIANT = auto()  # a match
    FALLBACK = auto()  # nothing: it adds non-matches up to `top` hits, so only `every` skips it


class Stage(NamedTuple):
    name: str
    tier: Tier
    run: StageFunction
    applies_to: Callable[[Search], bool] = lambda _: True


def _is_large(search: Search) -> bool:
    return not search.query.is_small


def _is_detailed(search: Search) -> bool:
    return not search.is_blank


def _is_detailed_unmasked(search: Search) -> bool:
    return search.query.crop.unknown_mask is None and not search.is_blank


def _is_detailed_small_or_narrow(search: Search) -> bool:
    return search.query.is_small_or_narrow and not search.is_blank


def _is_detailed_small(search: Search) -> bool:
    return search.query.is_small and not search.is_blank


def _is_possible_crop(search: Search) -> bool:
    has_verified = any(candidate.is_verified for candidate in search.candidates)
    return search.query.is_small_or_narrow or search.is_blank or has_verified


def _has_only_mismatches(search: Search) -> bool:
    return bool(search.decision.mismatches) and not search.decision.matches


def _use_keypoints(*octaves: ScaleOctave) -> StageFunction:
    return partial(stages.search_keypoints, octaves)


def _use_windows(probe: ProbeOptions, orientation: int = 0) -> StageFunction:
    return partial(stages.search_windows, probe, orientation)


def _use_weak_windows(probe: ProbeOptions) -> StageFunction:
    return partial(stages.search_windows, probe, 0, should_allow_weak=True)


COARSE = (ScaleOctave(side=36, keypoint_count=32),)
MEDIUM = ScaleOctave(side=18, keypoint_count=32), ScaleOctave(side=72, keypoint_count=64)
FINE = ScaleOctave(side=144, keypoint_count=128, min_cell_size=2.4)
FINEST = ScaleOctave(side=256, keypoint_count=200, min_cell_size=3.9)
STRETCHED = [ScaleOctave(side=40, keypoint_count=32, aspect_ratio=r) for r in (1.8, 1 / 1.8)]
# From 1/2 to 2, the nearest to 1 first, without 1 itself.
RESIZE_FACTORS = sorted(2 ** np.linspace(-1, 1, 23), key=lambda scale: abs(np.log(scale)))[1:]
QUICK, THOROUGH, VARIANT, FALLBACK = Tier
# fmt: off
STAGES = (
    Stage("coarse keypoints", QUICK, _use_keypoints(*COARSE), _is_large),
    Stage("changed region", QUICK, stages.search_changed_region, _has_only_mismatches),
    Stage("medium keypoints", QUICK, _use_keypoints(*MEDIUM), _is_large),
    Stage("flat regions", QUICK, stages.search_flat_regions, lambda search: search.is_blank),
    Stage("centre windows", QUICK, _use_windows(probes.PROBE_CENTRE), _is_detailed_unmasked),
    Stage("corner windows", QUICK, _use_windows(probes.PROBE_CORNERS), _is_detailed),
    Stage("all windows", QUICK, _use_weak_windows(probes.PROBE_DEFAULT), _is_possible_crop),
    *(Stage("oriented windows", THOROUGH, _use_windows(probes.PROBE_CENTRE, orientation),
            _is_detailed_small_or_narrow) for orientation in range(1, 8)),
    Stage("mirrored windows", THOROUGH, _use_windows(probes.PROBE_DEFAULT, 1),
          _is_detailed_small_or_narrow),
    Stage("coarse keypoints", THOROUGH, _use_keypoints(*COARSE), _is_detailed_small),
    Stage("medium keypoints", THOROUGH, _use_keypoints(*MEDIUM), _is_detailed_small),
    Stage("fine keypoints", THOROUGH, _use_keypoints(FINE),
          lambda search: _is_large(search) or _is_detailed(search)),
    Stage("wide windows", THOROUGH, _use_weak_windows(probes.PROBE_WIDE), _is_detailed_small),
    Stage("mirrored wide windows", THOROUGH, _use_windows(probes.PROBE_WIDE, 1),
          _is_detailed_small),
    *(Stage("resized windows", THOROUGH, partial(stages.search_resized, scale),
            _is_detailed_small_or_narrow) for scale in RESIZE_FACTORS),
    *(Stage("oriented narrow windows", THOROUGH, _use_windows(probes.PROBE_NARROW, orientation),
            _is_detailed_small) for orientation in range(2, 8)),
    Stage("stretched keypoints", THOROUGH, _use_keypoints(*STRETCHED), _is_large),
    Stage("finest keypoints", THOROUGH, _use_keypoints(FINEST), _is_large),
    Stage("retried as crop", VARIANT, stages.retry_as_crops, _is_detailed_small_or_narrow),
    Stage("on white", VARIANT, partial(stages.search_on_white, [*COARSE, *MEDIUM, FINE])),
    *(Stage("dewarped", VARIANT, partial(stages.search_dewarped, rank)) for rank in (0, 1)),
    Stage("nearest", FALLBACK, stages.search_nearest),
)
# fmt: on


def is_settled(search: Search, tier: Tier) -> bool:
    """The stop rule: return whether `search` has found enough to skip the stages of `tier`."""
    options, thresholds, decision = search.options, search.thresholds, search.decision
    has_match = bool(decision.matches)
    if len(search.identical_ids) >= options.top and not options.every:
        return True
    if tier in (VARIANT, FALLBACK):
        return has_match if tier is VARIANT else options.every
    if options.every or not search.candidates:
        return False
    best = (decision.matches or search.candidates)[0]
    if fit := best.crop_fit:
        explained = max(fit.explained_fraction, fit.fine_explained_fraction)
        is_strong = has_match and explained > thresholds.stop_explained_fraction
        if tier is QUICK:  # a few windows may repeat where the whole query does not
            return is_strong and fit.occluded_fraction < thresholds.stop_occluded_fraction
        # Above `stop_score`, even an unmatched crop fits too well for another pose to be better.
        stop_score = thresholds.unscaled_explained_fraction
        stop_score = thresholds.exact_explained_fraction if search.is_low_contrast else stop_score
        return is_strong or (best.is_whole_crop and best.score > stop_score)
    if tier is QUICK:
        is_logo = best.metrics.coverage.reference < thresholds.logo_coverage
        return has_match and best.metrics.evidence > thresholds.stop_evidence and not is_logo
    coverages = (mismatch.metrics.coverage.cue for mismatch in decision.mismatches)
    return has_match or decision.is_tied or max(coverages, default=0) > thresholds.stop_coverage


def run_pipeline(
    index: SearchIndex, picture: Picture, options: SearchOptions, should_use_digest: bool = True
) -> Search:
    """Return the final state of the search for `picture` in `index`, under `options`. With
    `should_use_digest`, stored pictures with identical pixels settle it without any candidate."""
    stored = picture.composite_over_white()
    identical_ids = index.find_identical(stored) if should_use_digest else []
    search = Search(index, Query(picture), options, identical_ids)
    compare = cache(partial(compare_with_tiebreak, index, options.thresholds))
    for tier, tier_stages in groupby(STAGES, lambda stage: stage.tier):
        for stage in tier_stages:
            if is_settled(search, tier):
                break
            if stage.applies_to(search):
                search = add_candidates(search, stage.name, stage.run(search), compare)
    return search


def retrieve_cue(index: SearchIndex, cue: Picture, options: SearchOptions | None = None) -> Answer:
    """Return the verdict on `cue` and its hits in `index`; by default, the best hit only."""
    return make_answer(run_pipeline(index, cue, options or SearchOptions()))


def add_candidates(search: Search, stage: str, new: list[Candidate], compare: Comparator) -> Search:
    """Return `search` with the `new` candidates of `stage`, reranked by `compare`. The winner of a
    group may not be the best picture of its template, so those pictures are added too."""
    options, thresholds = search.options, search.thresholds
    while new:
        new = [_apply_scale_limit(search, replace(candidate, stage=stage)) for candidate in new]
        candidates = merge_candidates(search.candidates, new, thresholds)
        is_exhaustive = options.every or options.top > 1
        decision = select_matches(search.index, candidates, compare, thresholds, is_exhaustive)
        search = replace(search, candidates=candidates, decision=decision)
        new, stage = [], "same template"
        for winner in decision.group_winners:
            has_budget = options.every or len(search.expanded_ids) < thresholds.max_expansions
            if has_budget and not new and winner.picture_id not in search.expanded_ids:
                new, ids = stages.search_same_template(winner, search)
                search = replace(search, expanded_ids=search.expanded_ids.union(ids))
    return search


def _apply_scale_limit(search: Search, candidate: Candidate) -> Candidate:
    """Return `candidate`, rejected if its scale against the original file exceeds `max_scale`."""
    if not (limit := search.options.max_scale) or not candidate.is_verified:
        return candidate
    index, picture_id = search.index, candidate.picture_id
    stored_scale = index.get_size(picture_id)[0] / index.get_original(picture_id).width
    largest, smallest = (scale * stored_scale for scale in candidate.alignment.scales)
    if (factor := max(largest, 1 / smallest)) <= search.thresholds.scale_limit_margin * limit:
        return candidate
    return replace(candidate, rejection=f"max_scale: got {factor:.3g}, expected at most {limit:g}")
