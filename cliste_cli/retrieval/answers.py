"""Turns a finished search into the verdict and the hits that a user sees."""

import math
from dataclasses import replace

import numpy as np

from cliste_cli.retrieval import geometry
from cliste_cli.retrieval.geometry import Box, Homography
from cliste_cli.retrieval.hits import Answer, CandidateReport, Hit, Verdict
from cliste_cli.retrieval.stages import Search
from cliste_cli.retrieval.verification import Candidate


def make_answer(search: Search) -> Answer:
    """Return the answer of `search`, with one hit for each picture that it lists, best first."""
    options, decision, box = search.options, search.decision, (0, 0, *search.query.size)
    hits = {}
    for picture_id in search.identical_ids:
        hit = _locate_hit(search, picture_id, np.eye(3), box)
        hits[picture_id] = replace(hit, match=True, changed=0.0)
    reports = [_report_hit(hit, "identical pixels", None) for hit in hits.values()]
    ranked = dict.fromkeys([*decision.matches, *decision.group_winners, *search.candidates])
    for candidate in decision.matches if options.every else ranked:
        if candidate.picture_id not in hits and (options.every or len(hits) < options.top):
            hits[candidate.picture_id] = _make_hit(search, candidate)
    for candidate in ranked if options.explain else ():
        if candidate.picture_id not in search.identical_ids:
            reason = candidate.rejection or decision.rejections.get(candidate)
            if not reason and candidate not in decision.matches:
                reason = "not_compared: a better candidate was decided first"
            reports.append(_report_hit(_make_hit(search, candidate), candidate.stage, reason))
    if search.identical_ids or decision.matches:
        verdict = Verdict.match
    else:
        verdict = Verdict.ambiguous if decision.is_tied or search.is_low_contrast else Verdict.none
    listed = list(hits.values())[: None if options.every else options.top]
    return Answer(search.query.picture.name, verdict, listed, reports if options.explain else None)


def _make_hit(search: Search, candidate: Candidate) -> Hit:
    homography, polygon = candidate.alignment.homography, candidate.metrics.matched_polygon
    box: Box = (0, 0, 0, 0)
    if len(polygon):
        box = geometry.get_bounding_box(geometry.transform_points(homography, polygon))
    return replace(
        _locate_hit(search, candidate.picture_id, homography, box),
        score=round(candidate.score, 4),
        match=candidate in search.decision.matches,
        changed=math.ceil(candidate.changed_fraction * 1000) / 1000,
    )


def _locate_hit(search: Search, picture_id: int, homography: Homography, cue_box: Box) -> Hit:
    index = search.index
    hit = Hit.from_homography(index.get_name(picture_id), homography, search.query.size, cue_box)
    return hit.to_original_coordinates(index.get_original(picture_id), index.get_size(picture_id))


def _report_hit(hit: Hit, stage: str, reason: str | None) -> CandidateReport:
    box = hit.x, hit.y, hit.width, hit.height
    return CandidateReport(hit.name, hit.match, hit.score, box, stage, reason)
