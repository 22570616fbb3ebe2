"""The recipes of docs/recipes.md, run by a real shell."""

import json
import re
import shutil
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

RECIPES_PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
(NIGHTLY_SYNC, MOVE_DUPLICATES, FIND_SCREENSHOT, FIND_LEAKS, FIND_OVERLAPS) = re.findall(
    "```sh\n(.*?)```", RECIPES_PAGE, re.DOTALL
)
CAT = Image.fromarray(skimage.data.chelsea())
COFFEE = Image.fromarray(skimage.data.coffee())


@pytest.fixture
def run_recipe(run_shell, tmp_path):
    """Save `pictures` by path, run `recipe`, and return its tab-separated output as rows."""

    def run_script(recipe, pictures):
        for name, image in pictures.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            image.save(tmp_path / name)
        return [line.split("\t") for line in run_shell(f"set -e\n{recipe}").stdout.splitlines()]

    return run_script


def test_nightly_recipe_lists_copies_and_moves_only_the_redundant_file(run_recipe, tmp_path):
    thumbnail, crop = CAT.resize((225, 150)), CAT.crop((100, 50, 350, 250))
    pictures = {
        "Pictures/cat.png": CAT,
        "Pictures/a copy.jpg": thumbnail,
        "Pictures/face.png": crop,
    }
    assert run_recipe(NIGHTLY_SYNC, pictures) == []
    assert len((tmp_path / "copies.tsv").read_text().splitlines()) == 3
    assert "a copy.jpg" in (tmp_path / "copies.html").read_text()
    if not shutil.which("jq"):
        pytest.skip("the rest needs jq")
    run_recipe(MOVE_DUPLICATES, {})
    assert [path.name for path in (tmp_path / "spare").iterdir()] == ["a copy.jpg"]


def test_screenshot_recipe_prints_the_path_of_the_original(run_recipe, tmp_path):
    screen = Image.new("RGB", (640, 400), "navy")
    screen.paste(CAT.resize((300, 200)), (200, 90))
    pictures = {"Pictures/cat.png": CAT, "Pictures/coffee.png": COFFEE, "screenshot.png": screen}
    _, header, row = run_recipe(FIND_SCREENSHOT, pictures)
    assert row[header.index("path")] == str(tmp_path / "Pictures" / "cat.png")


def test_leak_recipe_lists_only_test_pictures_related_to_training_pictures(run_recipe):
    leaked = CAT.crop((60, 30, 400, 280)).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pictures = {"train/1.png": CAT, "test/1.png": COFFEE, "test/2.jpg": leaked}
    assert run_recipe(FIND_LEAKS, pictures | {"test/3.jpg": COFFEE}) == [["test/2.jpg"]]


def test_micrograph_recipe_reports_the_overlap_box(run_recipe, tmp_path):
    slide = Image.fromarray(skimage.data.immunohistochemistry())
    views = {"slides/a.png": (0, 0, 320, 320), "slides/b.png": (180, 100, 480, 400)}
    _, row = run_recipe(FIND_OVERLAPS, {name: slide.crop(box) for name, box in views.items()})
    assert row[:2] == ["a.png", "b.png"]
    assert json.loads(row[2]) == pytest.approx([180, 100, 140, 220], abs=2)
    assert (tmp_path / "overlaps.png").exists()
