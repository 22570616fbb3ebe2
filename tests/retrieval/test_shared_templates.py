"""End-to-end tests of the search among pictures that share a template."""

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from cliste_cli import api
from cliste_cli.formats.library.source_retrieval import SourceRetriever
from cliste_cli.picture import Picture
from cliste_cli.retrieval.hits import Verdict
from cliste_cli.retrieval.index import IndexSegment, SearchIndex
from cliste_cli.retrieval.pipeline import SearchOptions, retrieve_cue
from cliste_cli.synth.cues import generate_edited_cue
from cliste_cli.synth.edits import compress_as_jpeg, generate_background, generate_random_words

FONT = ImageFont.load_default(18)
PROSE = """Whoever holds a share of the mill shall say so
below, and name the bank that keeps the rent;
a false word voids every claim to flour, bran
or water for one year and a day, as the miller
may judge, whose word in the matter is final."""


def draw_form(number, account=None):
    page, rng = Image.new("RGB", (400, 280), "white"), np.random.default_rng(number)
    canvas = ImageDraw.Draw(page)
    canvas.text((10, 8), PROSE, "black", FONT, spacing=9)
    entries = ["".join(rng.choice(list("ABCEHKMRSTX2345689"), 11)) for _ in range(3)]
    for top, entry in zip((155, 195, 235), [*entries[:2], account or entries[2]], strict=True):
        canvas.rectangle((10, top, 390, top + 33), outline="black")
        canvas.text((120, top + 6), entry, "navy", FONT)
    return Picture(f"{number}.png", np.array(page))


def apply_edits(picture, *edits):
    rng = np.random.default_rng(0)
    return Picture(
        "",
        compress_as_jpeg(
            generate_edited_cue(picture, "", edits, generate_background(rng), rng)[0].pixels, 80
        ),
    )


def list_matches(index, cue, **options):
    return [
        hit.name for hit in retrieve_cue(index, cue, SearchOptions(**options)).hits if hit.match
    ]


@pytest.fixture(scope="module")
def form_index():
    return SearchIndex(
        [
            IndexSegment.from_pictures([draw_form(n) for n in numbers])
            for numbers in (range(60), range(60, 80))
        ]
    )


@pytest.mark.parametrize("edits", [[], ["straighten"], ["perspective", "negative"], ["turn"]])
def test_stored_form_matches_only_itself_and_unseen_form_matches_nothing(form_index, edits):
    for number in (37, 71):
        assert list_matches(form_index, apply_edits(draw_form(number), *edits), top=3) == [
            f"{number}.png"
        ]
        assert list_matches(form_index, apply_edits(draw_form(number + 100), *edits), top=3) == []


def test_all_lists_no_other_form(form_index):
    assert list_matches(form_index, draw_form(44), every=True) == ["44.png"]
    assert list_matches(form_index, draw_form(144), every=True) == []


def test_part_that_all_forms_share_is_ambiguous(form_index):
    for rows, columns in ((slice(3, 140), slice(5, 390)), (slice(21, 101), slice(42, 122))):
        assert (
            retrieve_cue(form_index, Picture("", draw_form(9).pixels[rows, columns])).verdict
            == "ambiguous"
        )


def test_one_digit_distinguishes_two_forms():
    pair = [
        Picture(account, draw_form(0, account).pixels) for account in ("4471 0093", "4471 0693")
    ]
    for picture in pair:
        assert list_matches(
            SearchIndex([IndexSegment.from_pictures(pair)]), apply_edits(picture), top=2
        ) == [picture.name]


def test_form_with_one_digit_of_another_matches_neither():
    stored = [Picture(str(n), draw_form(n, f"4471 009{n}").pixels) for n in (3, 5)]
    assert (
        list_matches(
            SearchIndex([IndexSegment.from_pictures(stored)]),
            apply_edits(draw_form(3, "4471 0095"), "straighten"),
        )
        == []
    )


def load_photo(name, size=(420, 320)):
    return np.array(Image.fromarray(getattr(skimage.data, name)()).convert("RGB").resize(size))


def draw_framed_photo(number):
    pixels = load_photo("gravel")
    pixels[50:270, 65:355] = load_photo(("chelsea", "coffee")[number], (290, 220))
    return pixels


def draw_plot(number):
    canvas = ImageDraw.Draw(page := Image.new("RGB", (520, 420), "white"))
    canvas.text((150, 6), "Flour against rainfall, by year", "black", FONT)
    canvas.rectangle((50, 36, 500, 380), outline="black", width=2)
    for n in range(8):
        canvas.text((8, 36 + 46 * n), str(90 - 7 * n), "black", FONT)
        canvas.text((40 + 62 * n, 388), str(1200 + 35 * n), "black", FONT)
    for point in np.random.default_rng(number).uniform((60, 46), (490, 370), (40, 2)):
        canvas.circle(point.tolist(), 4, "teal")
    return np.array(page)


def draw_table(number):
    canvas = ImageDraw.Draw(page := Image.new("RGB", (860, 560), "white"))
    values = np.random.default_rng(number).uniform(10, 99, (14, 6))
    for row, word in enumerate(PROSE.split()[:14]):
        canvas.rectangle((0, 40 * row, 860, 40 * row + 40), ("white", "lavender")[row % 2])
        for column, entry in enumerate([word.title(), *(f"{value:.1f}" for value in values[row])]):
            canvas.text((14 + 124 * column, 40 * row + 10), entry, "black", FONT)
    return np.array(page)


@pytest.mark.parametrize("draw_template", [draw_framed_photo, draw_plot, draw_table])
def test_a_template_that_is_stored_once_matches_only_with_its_own_contents(draw_template):
    stored, other = (Picture("stored", draw_template(number)) for number in (0, 1))
    index = SearchIndex([IndexSegment.from_pictures([stored])])
    for edits in ([], ["straighten"]):
        assert list_matches(index, apply_edits(stored, *edits)) == ["stored"]
        assert list_matches(index, apply_edits(other, *edits)) == []


def draw_sparse_table(number):
    canvas = ImageDraw.Draw(page := Image.new("RGB", (1000, 700), "white"))
    values = np.random.default_rng(number).integers(100, 9999, (15, 5))
    for row, word in enumerate(PROSE.split()[20:35]):
        for column, entry in enumerate([word, *map(str, values[row])]):
            canvas.text((20 + 160 * column, 45 * row + 14), entry, "black", FONT)
    return np.array(page)


@pytest.mark.parametrize("draw_template", [draw_table, draw_sparse_table])
def test_tables_with_other_digits_rarely_match_on_a_coarse_grid(draw_template):
    def generate_cue(table_number, edit, seed):
        rng, table = np.random.default_rng(seed), Picture("", draw_template(table_number))
        cue, _ = generate_edited_cue(table, "", [edit], generate_background(rng), rng)
        return Picture("", compress_as_jpeg(cue.pixels, 80))

    index = SearchIndex([IndexSegment.from_pictures([Picture("stored", draw_template(0))])])
    false_match_count = 0
    for edit in ("straighten", "crop", "rotate"):
        for seed in range(1, 5):
            assert list_matches(index, generate_cue(0, edit, seed)) == ["stored"]
            false_match_count += len(list_matches(index, generate_cue(seed, edit, seed)))
    assert false_match_count <= 2  # of 12; see Limits in docs/retrieval.md


def test_pages_with_one_layout_and_other_text_do_not_match():
    def draw_page(seed):
        canvas = ImageDraw.Draw(page := Image.new("RGB", (520, 420), "white"))
        rng = np.random.default_rng(seed)
        canvas.rectangle((0, 0, 520, 36), "navy")
        for top in range(50, 400, 19):
            line = generate_random_words(rng, 20)[:60]
            canvas.text((14, top), line, "black", ImageFont.load_default(14))
        return Picture(str(seed), np.array(page))

    index = SearchIndex([IndexSegment.from_pictures([draw_page(0)])])
    assert list_matches(index, apply_edits(draw_page(0), "rotate")) == ["0"]
    assert list_matches(index, apply_edits(draw_page(1), "rotate")) == []


def test_captioned_photo_matches_its_source_and_not_another_with_equal_captions():
    def add_captions(name):
        canvas = ImageDraw.Draw(image := Image.fromarray(load_photo(name)))
        for top, line in zip((0, 44, 222, 266), PROSE.upper().splitlines(), strict=False):
            font = ImageFont.load_default(44)
            canvas.text((4, top), line, "white", font, stroke_width=4, stroke_fill="black")
        return Picture(name, np.array(image))

    plain = SearchIndex([IndexSegment.from_pictures([Picture("coffee", load_photo("coffee"))])])
    assert list_matches(plain, apply_edits(add_captions("coffee"))) == ["coffee"]
    assert (
        list_matches(
            SearchIndex([IndexSegment.from_pictures([add_captions("coffee")])]),
            apply_edits(add_captions("rocket")),
        )
        == []
    )


@pytest.mark.parametrize("background", [(0, 0, 0), (40, 44, 52), (200, 40, 40)])
def test_icon_matches_on_any_plain_background_and_a_similar_icon_does_not(background):
    def draw_icon(symbol, colour):
        canvas = ImageDraw.Draw(image := Image.new("RGB", (256, 256), colour))
        canvas.ellipse((12, 12, 244, 244), (20, 110, 220))
        canvas.text((128, 128), symbol, "white", ImageFont.load_default(150), "mm")
        return Picture(symbol, np.array(image))

    index = SearchIndex([IndexSegment.from_pictures([draw_icon("&", "white")])])
    assert list_matches(index, draw_icon("&", background)) == ["&"]
    assert list_matches(index, draw_icon("4", background)) == []


def test_only_stored_form_matches_with_one_entry_changed_but_not_with_all():
    index = SearchIndex([IndexSegment.from_pictures([draw_form(0)])])
    (hit,) = retrieve_cue(index, apply_edits(draw_form(0, "4471 0093 2210"))).hits
    assert hit.match
    assert hit.changed > 0.03
    assert list_matches(index, apply_edits(draw_form(1))) == []


def test_shared_banner_does_not_make_photos_match():
    def add_banner(name):
        pixels = np.array(Image.fromarray(getattr(skimage.data, name)()).resize((400, 330)))
        pixels[-90:] = draw_form(0).pixels[:90]
        return Picture(name, pixels)

    index = SearchIndex([IndexSegment.from_pictures([add_banner("chelsea"), add_banner("coffee")])])
    assert list_matches(index, apply_edits(add_banner("coffee"), "straighten"), every=True) == [
        "coffee"
    ]
    assert retrieve_cue(index, apply_edits(add_banner("astronaut"))).verdict is Verdict.none


def test_stored_icon_matches_by_its_alpha_channel():
    def draw_icon(shape):
        return Picture("", np.zeros((*shape.shape, 3), np.uint8), shape)

    shapes = {"horse": skimage.data.horse(), "turned": skimage.data.horse()[::-1, ::-1] ^ True}
    stored = [
        Picture(name, draw_icon(shape).composite_over_white().pixels)
        for name, shape in shapes.items()
    ]
    index = SearchIndex([IndexSegment.from_pictures(stored)])
    assert list_matches(index, draw_icon(shapes["horse"])) == ["horse"]
    assert list_matches(index, draw_icon(shapes["horse"][::2, ::2]))[0] == "horse"


@pytest.mark.parametrize("quality", [None, 75])
def test_source_fills_a_hole_in_any_pose_only_if_all_visible_pixels_agree(tmp_path, quality):
    api.create(
        [draw_form(0).pixels, skimage.data.chelsea()], tmp_path / "memory.zarr", quality=quality
    )
    retrieve_source = SourceRetriever(tmp_path / "memory.zarr").retrieve_source

    def fill_hole(picture, *edits):
        intact = apply_edits(picture, *edits)
        hidden = np.zeros(intact.pixels.shape[:2], bool)
        hidden[len(hidden) // 2 :, hidden.shape[1] // 2 :][:40, :70] = True
        return intact.pixels, hidden, retrieve_source(intact.hide(hidden))

    for source in (draw_form(0), Picture("", skimage.data.chelsea())):
        for edits in ([], ["turn"], ["rotate"], ["enlarge", "negative"]):
            pixels, hidden, source_fill = fill_hole(source, *edits)
            assert abs(source_fill.pixels.astype(int) - pixels)[hidden].mean() < 7
    digit = draw_form(0).pixels.copy()
    digit[160:185, 120:135] = draw_form(1).pixels[160:185, 120:135]
    for unrelated in (draw_form(1), Picture("", digit)):
        assert fill_hole(unrelated)[2] is None
        assert fill_hole(unrelated, "rotate")[2] is None
