"""Tests of the table of stages, the stop rule and the reasons for rejections."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.picture import Picture
from cliste_cli.retrieval import pipeline
from cliste_cli.retrieval.pipeline import (
    SearchOptions,
    Tier,
    is_settled,
    retrieve_cue,
    run_pipeline,
)
from cliste_cli.retrieval.thresholds import DEFAULT_THRESHOLDS
from cliste_cli.synth.edits import compress_as_jpeg

CAT, STRANGER = skimage.data.chelsea(), skimage.data.astronaut()
COPY = compress_as_jpeg(CAT, 80)


@pytest.fixture
def list_stages_run(monkeypatch, photo_index):
    """A function from a cue's pixels to the names of the stages that its search runs."""
    names = []

    def record_calls(stage):
        return stage._replace(run=lambda search: names.append(stage.name) or stage.run(search))

    def run_search(pixels, **options):
        run_pipeline(photo_index, Picture("", pixels), SearchOptions(**options))
        return [name for name in names if name != "nearest"]

    monkeypatch.setattr(pipeline, "STAGES", list(map(record_calls, pipeline.STAGES)))
    return run_search


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        (CAT, []),
        (COPY, ["coarse keypoints"]),
        (CAT[90:170, 141:221], ["centre windows"]),
        (
            CAT[90:170, 141:221][:, ::-1],
            ["centre windows", "corner windows", "all windows", "oriented windows"],
        ),
    ],
)
def test_search_stops_at_the_first_stage_that_settles_it(list_stages_run, pixels, expected):
    assert list_stages_run(pixels) == expected


def test_unrelated_cue_runs_every_stage_for_its_size(list_stages_run):
    assert list_stages_run(STRANGER) == [
        *("coarse keypoints", "medium keypoints", "centre windows", "corner windows"),
        *("fine keypoints", "stretched keypoints", "finest keypoints"),
        *("on white", "dewarped", "dewarped"),
    ]


def test_search_for_all_matches_runs_every_stage_but_the_variants(list_stages_run):
    assert list_stages_run(COPY, every=True)[-1] == "finest keypoints"


def test_weak_match_settles_the_thorough_stages_but_not_the_quick_ones(photo_index):
    options = SearchOptions(thresholds=replace(DEFAULT_THRESHOLDS, stop_evidence=1e9))
    search = run_pipeline(photo_index, Picture("", COPY[:, ::-1]), options)
    assert [is_settled(search, tier) for tier in Tier] == [False, True, True, False]


def test_stages_leave_their_input_unchanged(photo_index):
    search = run_pipeline(photo_index, Picture("", COPY), SearchOptions())
    candidates, matches = list(search.candidates), list(search.decision.matches)
    for stage in pipeline.STAGES:
        if stage.applies_to(search):
            stage.run(search)
    assert (search.candidates, search.decision.matches) == (candidates, matches)


def test_logo_that_other_pictures_hold_at_another_scale_is_ambiguous(build_index):
    def add_logo(pixels, side):
        pixels = cv2.resize(pixels, (640, 560))
        pixels[40 : 40 + side, 40 : 40 + side] = cv2.resize(
            logo, (side, side), interpolation=cv2.INTER_AREA
        )
        return pixels

    logo = STRANGER[20:240, 120:340]
    index = build_index(a=add_logo(CAT, 130), b=add_logo(skimage.data.coffee(), 90))
    assert retrieve_cue(index, Picture("", logo)).verdict == "ambiguous"


def test_explanation_gives_a_reason_for_every_candidate_but_the_match(photo_index):
    cue = Picture("", COPY)
    answer = retrieve_cue(photo_index, cue, SearchOptions(top=2, explain=True))
    match, *rejected = answer.candidates
    assert (match.name, match.match, match.stage, match.reason) == (
        "cat",
        True,
        "coarse keypoints",
        None,
    )
    assert "coffee" in {candidate.name for candidate in rejected}
    assert all(not candidate.match and ": got " in candidate.reason for candidate in rejected)
    assert replace(answer, candidates=None) == retrieve_cue(photo_index, cue, SearchOptions(top=2))


def test_explanation_names_the_scale_limit(photo_index):
    cue = Picture("", np.repeat(np.repeat(CAT[40:140, 150:250], 3, axis=0), 3, axis=1))
    answer = retrieve_cue(photo_index, cue, SearchOptions(max_scale=2, explain=True))
    assert answer.verdict == "none"
    assert answer.candidates[0].reason == "max_scale: got 3, expected at most 2"
