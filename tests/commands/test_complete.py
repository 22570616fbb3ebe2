"""Tests of `cliste complete`, and of how `sheet` draws its inputs and provenance."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image, ImageCms

HOLE = np.s_[70:100, 90:125]
# The outline colours of `sheet --evidence`.
FILLED_COLOUR = (255, 45, 85)
SOURCE_COLOUR = (255, 214, 10)
EXEMPLAR_COLOUR = (10, 132, 255)


def save_with_hole(source_path, output_path, mode="RGB", **save_options):
    """Save `source_path` as `output_path` with a transparent `HOLE`; return its original pixels."""
    image = Image.open(source_path).convert(mode)
    original, alpha = np.asarray(image), np.full(image.size[::-1], 255, np.uint8)
    alpha[HOLE] = 0
    image.putalpha(Image.fromarray(alpha))
    image.save(output_path, **save_options)
    return original


def compute_absolute_errors(path, expected):
    """Return the absolute differences between the image at `path` and the pixels `expected`."""
    return np.abs(np.asarray(Image.open(path)) - expected.astype(int))


def count_colours(path):
    """Return the number of pixels of each colour in the image at `path`."""
    return {colour: count for count, colour in Image.open(path).getcolors(1 << 24)}


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_only_the_hole_changes_and_the_profile_is_kept(run_cliste, photo_directory, mode):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    original = save_with_hole(photo_directory / "cat.png", "holed.png", mode, icc_profile=profile)
    assert run_cliste("complete", "holed.png", "-o", "filled.png").out == "filled.png\n"
    filled, errors = Image.open("filled.png"), compute_absolute_errors("filled.png", original)
    assert (filled.mode, filled.info["icc_profile"]) == (mode, profile)
    assert 0 < errors[HOLE].mean() < 40
    assert errors[HOLE].sum() == errors.sum()


def test_dilate_removes_the_fringe_outside_a_tight_mask(run_cliste):
    pixels, mask = np.full((50, 60, 3), 90, np.uint8), np.zeros((50, 60), bool)
    pixels[18:32, 18:32], mask[20:30, 20:30] = 255, True
    Image.fromarray(pixels).save("square.png")
    Image.fromarray(mask).save("mask.png")
    command = "complete", "square.png", "--mask", "mask.png"
    for radius in (1, 2):
        run_cliste(*command, "--dilate", radius, "-o", f"{radius}.png")
    assert [np.asarray(Image.open(name)).max() for name in ("1.png", "2.png")] == [255, 90]


@pytest.mark.parametrize(("alpha", "message"), [(255, "nothing is hidden"), (0, "every pixel")])
def test_fully_visible_or_fully_hidden_picture_is_a_bad_file(
    run_cliste, photo_directory, alpha, message
):
    save_with_hole(photo_directory / "cat.png", "holed.png")
    Image.new("RGBA", (9, 9), (1, 2, 3, alpha)).save("bad.png")
    assert message in run_cliste("complete", "bad.png", "holed.png", "-o", "out", status=2).err
    assert not Path("out").exists()
    run_cliste("complete", "bad.png", "holed.png", "-o", "out", "--skip-bad")
    assert [path.name for path in Path("out").iterdir()] == ["holed.png"]


def test_learned_relation_fills_mouths_and_sheet_outlines_the_eyes(run_cliste):
    synth_command = "synth", "worlds", "--world", "B"
    run_cliste(*synth_command, "-o", "b.zarr")
    run_cliste("atoms-learn", "b.zarr", "--patch", 16, "--scales", 1, "-o", "faces.zarr")
    for part in ("nothing", "mouth"):
        run_cliste(*synth_command, "--seed", 1, "--count", 4, "--hide", part, "-o", part)
    rows = run_cliste("complete", "mouth", "--atoms", "faces.zarr", "-o", "out", "--json").out
    assert [json.loads(row)["offsets"] for row in rows.splitlines()] == [[[-1, -1], [1, -1]]] * 4
    for expected_path in Path("nothing").iterdir():
        expected = np.asarray(Image.open(expected_path))
        assert compute_absolute_errors(f"out/{expected_path.name}", expected).max() <= 5
    run_cliste("sheet", "out", "--evidence", "-", "-o", "sheet.png", stdin=rows.encode())
    colour_counts = count_colours("sheet.png")
    assert colour_counts[SOURCE_COLOUR] == 2 * colour_counts[FILLED_COLOUR] > 0


def test_sheet_rejects_evidence_that_is_not_json(run_cliste, photo_directory):
    command = "sheet", photo_directory, "--evidence", "-", "-o", "sheet.png"
    assert "--json" in run_cliste(*command, stdin=b"a\tb", status=2).err


def test_memory_fills_only_the_pictures_that_it_holds(run_cliste, photo_directory):
    run_cliste(
        "encode", photo_directory / "cat.png", photo_directory / "coffee.jpg", "-o", "latents.zarr"
    )
    run_cliste("bind", "latents.zarr", "-o", "memory.zarr")
    original = save_with_hole(photo_directory / "cat.png", "known.png")
    save_with_hole(photo_directory / "astronaut.png", "unknown.png")
    command = "complete", "known.png", "unknown.png"
    run_cliste(*command, "-o", "baseline")
    output = run_cliste(*command, "--memory", "memory.zarr", "-o", "out", "--json")
    sources = {(row["picture"], row["source"]) for row in map(json.loads, output.out.splitlines())}
    assert sources == {("known.png", "cat.png"), ("unknown.png", None)}
    assert "known.png: filled from cat.png" in output.err
    errors, baseline_errors = (
        np.square(compute_absolute_errors(f"{directory}/known.png", original))
        for directory in ("out", "baseline")
    )
    assert errors[HOLE].sum() == errors.sum() < 0.05 * baseline_errors.sum()
    assert Path("out/unknown.png").read_bytes() == Path("baseline/unknown.png").read_bytes()
    run_cliste(*command, "--memory", "memory.zarr", "-o", "out.zarr")
    assert zarr.open_group("out.zarr", mode="r").attrs["recalled"] == {"known.png": "cat.png"}


def test_smooth_fill_without_a_memory_imports_neither_search_nor_numba(photo_directory, tmp_path):
    save_with_hole(photo_directory / "cat.png", tmp_path / "holed.png")
    script = (
        "import sys; from cliste_cli.jobs.complete import complete_pictures; "
        "complete_pictures('holed.png', 'filled.png', fill='smooth'); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert not {"numba", "cliste_cli.formats.library.source_retrieval"} & set(output.split())


def test_output_is_determined_by_fill_and_seed(run_cliste, photo_directory):
    save_with_hole(photo_directory / "cat.png", "holed.png")
    flags_by_name = {
        "default": (),
        "texture": ("--fill", "texture"),
        "reseeded": ("--seed", 1),
        "smooth": ("--fill", "smooth"),
    }
    for name, flags in flags_by_name.items():
        run_cliste("complete", "holed.png", *flags, "-o", f"{name}.png")
    default, texture, reseeded, smooth = (
        Path(f"{name}.png").read_bytes() for name in flags_by_name
    )
    assert default == texture
    assert len({default, reseeded, smooth}) == 3


def test_texture_sources_in_the_picture_or_a_dictionary_are_reported_and_drawn(
    run_cliste, photo_directory
):
    original = save_with_hole(photo_directory / "cat.png", "holed.png")
    run_cliste("atoms-learn", photo_directory, "-o", "atoms.zarr")
    for name, flags, exemplar_name, colour in (
        ("picture", (), None, SOURCE_COLOUR),
        ("exemplar", ("--atoms", "atoms.zarr"), "cat.png", EXEMPLAR_COLOUR),
    ):
        output = run_cliste("complete", "holed.png", *flags, "-o", f"{name}/", "--json").out
        rows = list(map(json.loads, output.splitlines()))
        assert {(row["fill"], row["from_picture"]) for row in rows} == {("texture", exemplar_name)}
        has_zero_offset = {(row["from_x"], row["from_y"]) == (row["x"], row["y"]) for row in rows}
        assert has_zero_offset == {bool(exemplar_name)}
        command = "sheet", name, "--evidence", "-", "--size", 534, "-o", f"{name}.png"
        run_cliste(*command, stdin=output.encode())
        assert colour in count_colours(f"{name}.png")
    assert compute_absolute_errors("exemplar/holed.png", original).max() <= 2


def test_keep_format_preserves_file_names_and_formats(run_cliste, photo_directory):
    Path("in").mkdir()
    formats = {"a.JPG": "JPEG", "a.tif": "TIFF", "misnamed.jpg": "PNG"}
    for name, image_format in (formats | {"no_suffix": "BMP"}).items():
        Image.open(photo_directory / "cat.png").save(f"in/{name}", image_format)
    mask = np.zeros((201, 267), bool)
    mask[50:53, 60:90] = True
    Image.fromarray(mask).save("mask.png")
    run_cliste("complete", "in", "--mask", "mask.png", "--keep-format", "-o", "out")
    output_formats = {path.name: Image.open(path).format for path in Path("out").iterdir()}
    assert output_formats == formats | {"no_suffix.png": "PNG"}


def test_sheet_draws_transparency_magenta_except_in_a_comparison(run_cliste):
    Image.linear_gradient("L").convert("RGBA").crop((-64, 0, 192, 256)).save("holed.png")
    for inputs, has_magenta in [(["holed.png"], True), (["holed.png"] * 2, False)]:
        run_cliste("sheet", *inputs, "-o", "sheet.png", "--overwrite")
        pixels = np.asarray(Image.open("sheet.png").convert("RGB"))
        assert (pixels == (255, 0, 255)).all(2).any() == has_magenta
