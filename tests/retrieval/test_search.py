"""End-to-end tests of the search on photographs."""

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image

from cliste_cli.picture import Picture
from cliste_cli.retrieval.evaluation import (
    compute_box_error,
    evaluate_answers,
    is_correctly_located,
)
from cliste_cli.retrieval.hits import Answer, Hit, Verdict
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.pipeline import SearchOptions, retrieve_cue
from cliste_cli.synth.cues import Damage, generate_cropped_cue, generate_edited_cue
from cliste_cli.synth.edits import EDITS, compress_as_jpeg, generate_background

PHOTOS = [
    Picture(name, getattr(skimage.data, name)())
    for name in ("chelsea", "coffee", "immunohistochemistry")
]
CAT = PHOTOS[0].pixels


def build_searcher(pictures):
    index = SearchIndex(
        [IndexSegment.from_pictures(pictures[:1]), IndexSegment.from_pictures(pictures[1:])]
        if pictures[1:]
        else [IndexSegment.from_pictures(pictures)]
    )
    return lambda cue, **options: retrieve_cue(index, cue, SearchOptions(**options))


def evaluate_cues(search_cue, labelled_cues):
    sizes = {cue.name: cue.pixels.shape[1::-1] for cue, _ in labelled_cues}
    return evaluate_answers(
        [search_cue(cue) for cue, _ in labelled_cues],
        {cue.name: truth for cue, truth in labelled_cues},
        sizes,
    )


def generate_edited_cues(sources, edit):
    rng = np.random.default_rng(0)
    labelled_cues = [
        generate_edited_cue(picture, picture.name, [edit], generate_background(rng), rng)
        for picture in sources
    ]
    return [
        (Picture(cue.name, compress_as_jpeg(cue.pixels, 80)), truth) for cue, truth in labelled_cues
    ]


def resize_pixels(pixels, width, height):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS))


@pytest.fixture(scope="module")
def search_cue():
    return build_searcher(PHOTOS)


def generate_crops(damage, count=18, sources=PHOTOS):
    rng = np.random.default_rng(0)
    return [
        generate_cropped_cue(sources[n % len(sources)], str(n), damage, rng) for n in range(count)
    ]


@pytest.mark.parametrize(
    ("damage", "min_recall"),
    [
        (Damage(share=0), 1),
        (Damage(48, share=0), 1),
        (Damage(), 1),
        (Damage(share=0.5), 0.9),
        (Damage(hide="block"), 1),
        (Damage(hide="box"), 1),
        (Damage(120, hide="caption", jpeg=80, brightness=0.2, mirror=True), 0.9),
        (Damage(160, share=0, resize=2, jpeg=75), 0.9),
    ],
)
def test_damaged_crops_are_located_to_the_pixel(search_cue, damage, min_recall):
    result = evaluate_cues(search_cue, generate_crops(damage))
    assert min(result.within_1px, result.right_match) >= min_recall
    assert result.wrong_match == 0


@pytest.mark.parametrize("edit", EDITS)
def test_edited_copies_match_and_edited_unrelated_pictures_do_not(search_cue, edit):
    assert evaluate_cues(search_cue, generate_edited_cues(PHOTOS, edit)).right_match == 1
    ((unrelated_cue, _),) = generate_edited_cues([Picture("", skimage.data.astronaut())], edit)
    assert not any(hit.match for hit in search_cue(unrelated_cue, top=3).hits)


@pytest.mark.parametrize("orientation", range(8))
def test_a_small_crop_is_found_in_every_orientation(search_cue, orientation):
    crop = np.rot90(CAT[90:154, 140:204][:, :: 1 - 2 * (orientation & 1)], orientation // 2)
    (hit,) = search_cue(Picture("", crop)).hits
    assert (hit.match, hit.x, hit.y, hit.width, hit.mirrored) == (
        True,
        140,
        90,
        64,
        orientation & 1,
    )
    x, y = np.mean([hit.corners[0]] * 127 + [hit.corners[2]], axis=0).astype(int)
    assert (CAT[y, x] == crop[0, 0]).all()


def test_all_lists_each_source_of_a_collage_and_nothing_else(search_cue):
    collage = np.concatenate(
        [resize_pixels(picture.pixels, 300, 240) for picture in PHOTOS[:2]], axis=1
    )
    hits = search_cue(Picture("", collage), every=True).hits
    assert {hit.name: hit.cue_box for hit in hits} == {
        "chelsea": pytest.approx((0, 0, 300, 240), abs=4),
        "coffee": pytest.approx((300, 0, 300, 240), abs=4),
    }
    assert search_cue(Picture("", skimage.data.astronaut()), every=True).hits == []


def test_changed_fraction_separates_an_edited_copy_from_a_faithful_one(search_cue):
    painted = CAT.copy()
    painted[80:170, 120:230] = PHOTOS[1].pixels[100:190, 200:310]
    faithful, altered = (
        search_cue(Picture("", compress_as_jpeg(pixels, 70))).hits[0] for pixels in (CAT, painted)
    )
    assert faithful.match
    assert altered.match
    assert faithful.changed < 0.01 < 0.04 < altered.changed


def test_unrelated_cues_get_verdict_none(search_cue):
    unrelated_cues = generate_crops(Damage(), 8, [Picture("", skimage.data.stereo_motorcycle()[0])])
    assert {search_cue(cue).verdict for cue, _ in unrelated_cues} == {Verdict.none}


def test_a_blank_cue_is_ambiguous_and_copies_of_a_picture_all_match():
    sky = Picture("sky", np.full((200, 200, 3), (120, 170, 230), np.uint8))
    patched = CAT.copy()
    patched[:100, :100] = sky.pixels[0, 0]
    search_cue = build_searcher(
        [Picture("patched", patched[:, :100]), *PHOTOS, sky, Picture("again", CAT)]
    )
    blank = search_cue(Picture("cue", sky.pixels[:80, :80]))
    assert (blank.verdict, blank.hits[0].name) == (Verdict.ambiguous, "sky")
    twice = search_cue(Picture("cue", CAT[50:130, 101:181]), top=2)
    assert twice.verdict is Verdict.match
    assert {hit.name for hit in twice.hits if hit.match} == {"chelsea", "again"}


def test_all_lists_every_stored_copy_and_the_best_original_first():
    copies = {
        "small": resize_pixels(CAT, 226, 150),
        "turned": np.rot90(compress_as_jpeg(CAT, 50)).copy(),
    }
    search_cue = build_searcher([*(Picture(*item) for item in copies.items()), *PHOTOS])
    hits = search_cue(Picture("", compress_as_jpeg(CAT[20:, 10:], 90)), every=True).hits
    assert {hit.name for hit in hits} == {"chelsea", "small", "turned"}
    assert hits[-1].name == "small"


def test_whole_wide_picture_and_a_mirrored_strip_of_it_are_located():
    wide = np.concatenate(
        [picture.pixels[:300, :448] for picture in PHOTOS] + [CAT[::-1, :448]], axis=1
    )
    search_cue = build_searcher([Picture("wide", wide)])
    assert (
        compute_box_error(search_cue(Picture("", wide)).hits[0], Hit("wide", 0, 0, 1792, 300)) == 0
    )
    mirrored = search_cue(Picture("", wide[101:149, 3:1700][:, ::-1])).hits[0]
    assert (mirrored.match, mirrored.mirrored) == (True, True)
    assert compute_box_error(mirrored, Hit("wide", 3, 101, 1697, 48)) == 0


def test_enlarged_crop_matches_unless_max_scale_excludes_it(search_cue):
    cue = Picture("", CAT[40:140, 150:250].repeat(3, axis=0).repeat(3, axis=1))
    assert search_cue(cue, max_scale=2).verdict is not Verdict.match
    assert compute_box_error(search_cue(cue).hits[0], Hit("chelsea", 150, 40, 100, 100)) <= 1


def test_top_lists_that_many_pictures_best_first(search_cue):
    hits = search_cue(generate_crops(Damage())[0][0], top=3).hits
    assert len({hit.name for hit in hits}) == 3
    assert [hit.match for hit in hits] == [True, False, False]
    assert hits[0].score > 0.5 > hits[1].score >= hits[2].score


def test_no_value_under_the_mask_is_read(search_cue):
    hidden = np.zeros((80, 80), bool)
    hidden[20:56, 10:46] = True
    crop = CAT[50:130, 101:181]
    noisy = np.where(hidden[..., None], np.uint8(77), crop)
    assert search_cue(Picture("", crop, hidden)) == search_cue(Picture("", noisy, hidden))


def test_evaluation_counts_each_kind_of_error():
    truth = Hit("a", 10, 10, 80, 80)
    answers = [
        Answer("0", Verdict.match, [truth]),
        Answer("1", Verdict.match, [Hit("a", 200, 10, 80, 80)]),
        Answer("2", Verdict.match, [Hit("b", 10, 10, 80, 80)]),
        Answer("3", Verdict.none, []),
    ]
    result = evaluate_answers(
        answers, dict.fromkeys("0123", truth), dict.fromkeys("0123", (80, 80))
    )
    assert (result.top1, result.within_1px, result.right_match) == (0.5, 0.25, 0.25)
    assert (result.wrong_match, result.ambiguous, result.none) == (0.5, 0, 0.25)
    assert not is_correctly_located(Hit("a", 10, 10, 80, 80, mirrored=True), truth, (80, 80))


@pytest.mark.parametrize("background", [255, skimage.data.astronaut()[:400, :300].swapaxes(0, 1)])
def test_cut_out_matches_on_any_background(search_cue, background):
    y, x = np.ogrid[-1:1:300j, -1:1:400j]
    disc_mask = (x * x + y * y < 0.55**2)[..., None]
    pixels = np.where(disc_mask, resize_pixels(PHOTOS[2].pixels, 400, 300), background).astype(
        np.uint8
    )
    answer = search_cue(Picture("", compress_as_jpeg(pixels, 80)))
    assert (answer.verdict, answer.hits[0].name) == (Verdict.match, PHOTOS[2].name)


@pytest.mark.parametrize("edit", [lambda pixels: pixels, lambda pixels: 255 - pixels[:, ::-1]])
def test_wavy_copy_matches_and_is_reported_as_changed(search_cue, edit):
    y, x = np.mgrid[:512, :512].astype(np.float32)
    maps = x + 7 * np.sin(y / 45), y + 7 * np.sin(x / 50 + 1)
    wavy = cv2.remap(PHOTOS[2].pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    (hit,) = search_cue(Picture("", compress_as_jpeg(edit(wavy), 80))).hits
    assert (hit.name, hit.match) == (PHOTOS[2].name, True)
    assert hit.changed > 0.1


@pytest.mark.parametrize("height", [40, 42])
def test_partly_copied_strip_matches_only_in_the_copied_part(search_cue, height):
    pixels = skimage.data.hubble_deep_field()[:height, :400].copy()
    pixels[:, :128] = PHOTOS[2].pixels[100 : 100 + height, 50:178]
    (hit,) = search_cue(Picture("", pixels)).hits
    assert (hit.name, hit.match) == (PHOTOS[2].name, True)
    assert hit.cue_box == pytest.approx((0, 0, 128, height), abs=16)


@pytest.mark.parametrize(("width", "height"), [(400, 40), (300, 50), (200, 64)])
@pytest.mark.parametrize("is_occluded", [False, True])
def test_narrow_crop_is_located_to_the_pixel(search_cue, width, height, is_occluded):
    pixels = CAT[101 : 101 + height, 23 : 23 + width].copy()
    if is_occluded:
        pixels[height // 4 : -height // 4, width // 4 : -width // 4] = 200, 30, 200
    (hit,) = search_cue(Picture("", pixels)).hits
    assert (hit.match, hit.x, hit.y, hit.cue_box) == (True, 23, 101, (0, 0, width, height))
    assert (hit.changed > 0) == is_occluded
