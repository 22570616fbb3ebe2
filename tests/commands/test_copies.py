"""Tests of `cliste copies`."""

import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from cliste_cli.formats.media.fonts import LABEL_FONT_PATH
from cliste_cli.jobs.copies import find_copies
from cliste_cli.jobs.sync import sync_directories

MARKUP_NAME = '<img src=x onerror="alert(1)">&amp;.png'
ASTRONAUT, COFFEE, CAT, ROCKET = (
    Image.fromarray(getattr(skimage.data, name)())
    for name in ("astronaut", "coffee", "chelsea", "rocket")
)


def draw_form(amount):
    page, font = Image.new("RGB", (520, 400), "white"), ImageFont.truetype(LABEL_FONT_PATH, 12)
    words = np.random.default_rng(0).choice(list("abcdefghijklmnop  "), (15, 55))
    for line, letters in enumerate(words):
        ImageDraw.Draw(page).text((20, 15 + 25 * line), "".join(letters), "black", font)
    ImageDraw.Draw(page).text((440, 115), amount, "black", font)
    return page


def create_memory(directory, pictures):
    directory.mkdir()
    for name, image in pictures.items():
        image.save(directory / name, quality=80)
    return sync_directories(directory, directory.with_suffix(".zarr")).path


def get_relations(memory):
    return {(pair.first, pair.second): pair.relation for pair in find_copies(memory)}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    captioned = ROCKET.copy()
    ImageDraw.Draw(captioned).text(
        (30, 30), "LAUNCH", "red", ImageFont.truetype(LABEL_FONT_PATH, 40)
    )
    gravel, brick = (
        Image.fromarray(load_pixels()) for load_pixels in (skimage.data.gravel, skimage.data.brick)
    )
    pictures = {
        "astronaut.png": ASTRONAUT,
        MARKUP_NAME: ASTRONAUT,
        "small.jpg": ASTRONAUT.resize((140, 140)),
        "turned.jpg": ASTRONAUT.transpose(Image.Transpose.ROTATE_90),
        "coffee.png": COFFEE,
        "cup.jpg": COFFEE.crop((150, 40, 450, 300)),
        "rocket.png": ROCKET,
        "rocket-captioned.png": captioned,
        "left.png": gravel.crop((0, 0, 340, 400)),
        "right.png": gravel.crop((200, 100, 512, 512)),
        "brick.png": brick,
        "cat.png": CAT,
    }
    return create_memory(tmp_path_factory.mktemp("copies") / "library", pictures)


def test_each_relation_is_listed_with_the_original_first(run_cliste, library):
    rows = [json.loads(row) for row in run_cliste("copies", library, "--json").out.splitlines()]
    assert [(row["group"], row["first"], row["second"], row["relation"]) for row in rows] == [
        (1, "astronaut.png", MARKUP_NAME, "identical"),
        (1, "astronaut.png", "turned.jpg", "copy"),
        (1, "astronaut.png", "small.jpg", "copy"),
        (2, "coffee.png", "cup.jpg", "part"),
        (3, "left.png", "right.png", "overlap"),
        (4, "rocket.png", "rocket-captioned.png", "edited"),
    ]
    assert rows[3]["first_box"] == pytest.approx([150, 40, 300, 260], abs=2)
    assert rows[4]["second_box"] == pytest.approx([0, 0, 140, 300], abs=2)
    assert rows[3]["second_path"] == str(library.with_suffix("") / "cup.jpg")


def test_shards_merge_to_the_whole_and_a_sheet_draws_it(run_cliste, library):
    for part in range(3):
        run_cliste("copies", library, "--shard", f"{part}/3", "-o", f"{part}.zarr")
    run_cliste("merge", "2.zarr", "0.zarr", "1.zarr", "-o", "merged.zarr")
    run_cliste("copies", library, "-o", "whole.zarr")
    merged, whole = (
        json.loads(Path(store, "zarr.json").read_text())["attributes"]
        for store in ("merged.zarr", "whole.zarr")
    )
    assert merged["members"] == whole["members"]
    assert (whole["pairs"], whole["groups"]) == (6, 4)
    assert "up to date" in run_cliste("copies", library, "-o", "whole.zarr").err
    run_cliste("sheet", "merged.zarr", "--size", 128, "-o", "sheet.png")
    assert Image.open("sheet.png").width == 4 * 128 + 5 * 8


def test_html_page_is_self_contained_and_escapes_names(run_cliste, library):
    run_cliste("copies", library, "--html", "page.html")
    tags, texts = [], []

    class PageParser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert not {"src", "href", "onerror"} & dict(attributes).keys()

        def handle_data(self, data):
            texts.append(data.strip())

    PageParser().feed(page := Path("page.html").read_text())
    assert MARKUP_NAME in texts
    assert (tags.count("figure"), tags.count("section"), tags.count("script")) == (10, 4, 1)
    assert page.count("url(") == page.count("url(data:image/jpeg") == 9
    assert "--overwrite" in run_cliste("copies", library, "--html", "page.html", status=2).err
    assert "choose another" in run_cliste("copies", library, "--html", "a", "-o", "a", status=2).err


@pytest.mark.parametrize(("age", "relation"), [(60, "edited"), (-60, "copy")])
def test_lossless_original_is_not_redundant_to_its_later_enlargement(tmp_path, age, relation):
    (directory := tmp_path / "photos").mkdir()
    CAT.save(directory / "small.png")
    CAT.resize((902, 600), Image.Resampling.BICUBIC).save(directory / "large.jpg", quality=90)
    os.utime(directory / "small.png", ((directory / "large.jpg").stat().st_mtime - age,) * 2)
    memory = sync_directories(directory, tmp_path / "memory.zarr").path
    assert get_relations(memory) == {("large.jpg", "small.png"): relation}


def test_pictures_with_any_visible_difference_are_not_redundant(tmp_path):
    blinked, pixels = np.array(ASTRONAUT), np.asarray(CAT)
    blinked[92:108, 190:215] = blinked[95:111, 190:215]
    pictures = {
        "form1.png": draw_form("1800.50"),
        "form2.png": draw_form("1600.50"),
        "form3.jpg": draw_form("1800,50"),
        "burst1.jpg": ASTRONAUT,
        "burst2.jpg": Image.fromarray(blinked),
        "shake1.jpg": Image.fromarray(pixels[:, :-2]),
        "shake2.jpg": Image.fromarray(pixels[:, 2:]),
        "light1.jpg": COFFEE,
        "light2.jpg": ImageEnhance.Brightness(COFFEE).enhance(1.1),
        "tint1.png": ROCKET,
        "tint2.png": ROCKET.convert("L"),
    }
    relations = get_relations(create_memory(tmp_path / "alike", pictures))
    assert not any(relation.redundant for relation in relations.values())
    assert {name for pair in relations for name in pair} == set(pictures)
    assert all(first[:4] == second[:4] for first, second in relations)


def test_burst_frames_with_different_capture_times_are_not_copies(tmp_path):
    rng, pictures = np.random.default_rng(0), tmp_path / "burst"
    pictures.mkdir()
    for moment in ("10", "25"):
        exif = Image.Exif()
        exif.get_ifd(0x8769).update({0x9003: "2024:06:01 12:00:00", 0x9291: moment})
        frame = Image.fromarray(rng.normal(CAT, 1).clip(0, 255).round().astype(np.uint8))
        frame.save(pictures / f"{moment}.jpg", exif=exif, quality=95)
    frame.resize((300, 200)).save(pictures / "small.jpg", exif=exif)
    relations = get_relations(sync_directories(pictures, tmp_path / "burst.zarr"))
    assert relations == {("10.jpg", "25.jpg"): "edited", ("25.jpg", "small.jpg"): "copy"}


def test_shared_logo_makes_no_pair(tmp_path):
    logo, pictures = ASTRONAUT.crop((150, 40, 290, 180)), {}
    for number, background in enumerate(
        [COFFEE, ROCKET, CAT, Image.new("RGB", (400, 300), "white")]
    ):
        pictures[f"{number}.png"] = marked = background.resize((400, 300))
        marked.paste(logo, (20, 20) if number else (200, 100))
    ImageDraw.Draw(marked).text((180, 200), "Dear reader", "black", ImageFont.load_default(30))
    assert get_relations(create_memory(tmp_path / "marked", pictures | {"logo.png": logo})) == {}


def test_each_of_many_copies_gets_one_row(tmp_path):
    sides = range(160, 100, -2)
    pairs = find_copies(
        create_memory(tmp_path / "many", {f"{n}.jpg": CAT.resize((n, n)) for n in sides})
    )
    assert {(pair.group, pair.first, pair.relation) for pair in pairs} == {(1, "160.jpg", "copy")}
    assert len(pairs) == len(sides) - 1


def test_deleting_every_redundant_second_loses_nothing(tmp_path):
    """A missing or changed file, a link, a page or an animation makes no file redundant."""
    small = {name: image.resize((200, 150)) for name, image in {"a": CAT, "b": COFFEE}.items()}
    pictures = {"gone.png": CAT, "a.png": small["a"], "changed.png": COFFEE, "b.png": small["b"]}
    memory = create_memory(directory := tmp_path / "files", pictures | {"real.png": ROCKET})
    (directory / "l.png").symlink_to("real.png")
    face, blank = ASTRONAUT.resize((96, 96)), Image.new("RGB", (96, 96))
    for name, second_frame in {"1.gif": face.rotate(9), "2.gif": blank}.items():
        face.save(directory / name, save_all=True, append_images=[second_frame])
    draw_form("1").save(directory / "scan.tif", save_all=True, append_images=[draw_form("1")])
    sync_directories(directory, memory)
    (directory / "gone.png").unlink()
    ROCKET.save(directory / "changed.png")
    redundant = {
        pair.second: pair.second_path for pair in find_copies(memory) if pair.relation.redundant
    }
    page = f"{directory}/scan.tif#page=2"
    assert redundant == {"gone.png": None, "changed.png": None, "scan#2.tif": page}


def test_files_that_differ_only_in_transparency_are_not_redundant(tmp_path):
    """Over white, as they are stored, both white shapes are blank and the cut-out is flat."""
    ramp = Image.linear_gradient("L")
    white, flat = Image.new("RGB", ramp.size, "white"), Image.new("RGB", ramp.size, "white")
    flat.paste(face := ASTRONAUT.resize(ramp.size), mask=ramp)
    layers = {"a.png": (white, ramp), "b.png": (white, ramp.rotate(90)), "cut.png": (face, ramp)}
    pictures = {name: Image.fromarray(np.dstack(channels)) for name, channels in layers.items()}
    pictures |= {"cut again.png": pictures["cut.png"], "flat.png": flat}
    pairs = find_copies(create_memory(tmp_path / "files", pictures))
    redundant = [{pair.first, pair.second} for pair in pairs if pair.relation.redundant]
    assert redundant == [{"cut.png", "cut again.png"}]


def test_copies_are_found_without_the_source_files(run_cliste, tmp_path):
    Path("photos").mkdir()
    CAT.save("photos/a.jpg", quality=25)
    CAT.save("photos/b.png")
    run_cliste("encode", "photos", "-o", "latents.zarr")
    run_cliste("bind", "latents.zarr", "-o", "memory.zarr")
    shutil.rmtree("photos")
    assert get_relations("memory.zarr") == {("b.png", "a.jpg"): "copy"}
    run_cliste("forget", "*", "--memory", "memory.zarr")
    assert not run_cliste("copies", "memory.zarr", "--html", "none.html").out
    assert run_cliste("copies", "memory.zarr", "-o", "none.zarr").out == "none.zarr\n"
    run_cliste("sheet", "none.zarr", "-o", "none.png")
