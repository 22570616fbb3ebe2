"""Tests of retrieval by hypervector similarity."""

import numpy as np
import pytest
import skimage.data
import torch
from torch.nn import functional

from cliste_cli.codec.tiling import encode_pictures
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.picture import Picture
from cliste_cli.retrieval import vectors
from cliste_cli.retrieval.hits import Hit, Verdict
from cliste_cli.synth.cues import Damage, generate_cropped_cue
from cliste_cli.vsa.binding import Binding

CAT = skimage.data.chelsea()
PICTURES = [
    Picture("chelsea", CAT),
    Picture("tall", np.rot90(skimage.data.coffee())[:, :203].copy()),  # needs two strips
    Picture("slide", skimage.data.immunohistochemistry()[:150, :200]),
    Picture("tiny", CAT[:20, :30]),  # smaller than every cue
]


@pytest.fixture(scope="module")
def codec():
    return open_codec().load("cpu")


@pytest.fixture(scope="module")
def stored_latents(codec):
    grids = dict(encode_pictures(codec, ((picture.name, picture.pixels) for picture in PICTURES)))
    return [
        vectors.PictureLatents(picture.name, *picture.pixels.shape[:2], grids[picture.name])
        for picture in PICTURES
    ]


@torch.inference_mode()
def search_exhaustively(cue, picture):
    """Return the cosine, name, x and y of the best of all offsets of `cue` in `picture`."""
    grid = torch.tensor(picture.latents[: -(-picture.height // 8), : -(-picture.width // 8)])
    grid = grid.float().movedim(2, 0)
    energy = functional.conv2d(grid.square().sum(0, keepdim=True), cue.visible_mask[None, None])
    cosines = functional.conv2d(grid, cue.latents.movedim(3, 1)) / energy.sqrt()
    shift, row, column = np.unravel_index(cosines.argmax().item(), cosines.shape)
    return cosines.max().item(), picture.name, 8 * column - shift % 8, 8 * row - shift // 8


def test_score_is_cosine_of_bound_features_at_visible_positions(codec, stored_latents):
    hidden_mask = np.zeros((71, 71), bool)
    hidden_mask[:30, :30] = True
    features = vectors.encode_cue(codec, Picture("cue", CAT[125:196, 251:322]).hide(hidden_mask))
    ((hit, runner_up),) = vectors.rank_pictures([features], stored_latents, 2)
    assert (hit.name, hit.x, hit.y) == ("chelsea", 251, 125)
    assert runner_up.score < 0.5 < hit.score
    cue = features.latents[3 * 8 + 5].detach()  # this shift covers exactly one region
    region = torch.tensor(stored_latents[0].latents[16:24, 32:40])
    stored = region * features.visible_mask[..., None]
    a, b = Binding.from_seed().bind(torch.stack([cue, stored]).numpy())
    assert not features.visible_mask.all()
    expected_cosine = np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)
    assert hit.score == pytest.approx(expected_cosine, abs=1e-3)


@pytest.mark.parametrize("top_k", [1, 3])
def test_first_hit_equals_exhaustive_search(codec, stored_latents, top_k):
    rng = np.random.default_rng(top_k)
    damages = Damage(48), Damage(56, "block"), Damage(64, jpeg=30)
    cues = [
        vectors.encode_cue(codec, generate_cropped_cue(source, "cue", damage, rng)[0])
        for source in PICTURES[:3]
        for damage in damages
    ]
    rankings = vectors.rank_pictures(cues, stored_latents, top_k)
    for cue, (hit, *_) in zip(cues, rankings, strict=True):
        score, *location = max(search_exhaustively(cue, picture) for picture in stored_latents[:3])
        assert [hit.name, hit.x, hit.y] == location
        assert hit.score == pytest.approx(score, abs=1e-3)


@pytest.mark.parametrize("batch_size", [1, 8192])
def test_cues_are_found_at_edges_and_across_strips(codec, stored_latents, batch_size, monkeypatch):
    monkeypatch.setattr(vectors, "COLUMN_BATCH_SIZE", batch_size)
    corners = [(0, 0), (123, 520), (60, 444), (7, 470)]
    crops = (Picture("cue", PICTURES[1].pixels[y : y + 80, x : x + 80]) for x, y in corners)
    cues = [vectors.encode_cue(codec, crop) for crop in crops]
    results = vectors.rank_pictures(cues, stored_latents, 2)
    assert [(hit.name, hit.x, hit.y) for hit, _ in results] == [("tall", x, y) for x, y in corners]


def test_each_picture_at_least_as_large_as_cue_has_one_hit(codec, stored_latents):
    cue = vectors.encode_cue(codec, Picture("cue", CAT[100:180, 100:180]))
    (hits,) = vectors.rank_pictures([cue], stored_latents, 10)
    assert sorted(hit.name for hit in hits) == ["chelsea", "slide", "tall"]
    assert vectors.rank_pictures([cue], stored_latents[3:], 2) == [[]]
    assert vectors.rank_pictures([cue], [], 2) == [[]]


@pytest.mark.parametrize(
    ("scores", "expected_verdict"),
    [
        ([], Verdict.none),
        ([0.59], Verdict.none),
        ([0.61], Verdict.match),
        ([0.79, 0.9], Verdict.match),
        ([0.81, 0.9], Verdict.ambiguous),
    ],
)
def test_match_needs_minimum_cosine_and_margin_over_runner_up(scores, expected_verdict):
    hits = [Hit(str(score), 0, 0, 8, 8, score) for score in scores]
    answer = vectors.make_answer("cue", hits, 1)
    assert answer.verdict is expected_verdict
    assert [hit.score for hit in answer.hits] == scores[-1:]
    assert any(hit.match for hit in answer.hits) == (expected_verdict is Verdict.match)
