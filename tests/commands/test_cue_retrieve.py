"""Tests of `cliste cue-retrieve`, and of `score` on its results."""

import json
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from cliste_cli import api
from cliste_cli.errors import InputError
from cliste_cli.formats.stores.memory.reader import MemoryReader


def test_masked_crop_matches_in_json_and_table_and_no_match_exits_with_1(
    run_cliste, memory_path, photo_directory
):
    crop = np.array(Image.open(photo_directory / "cat.png"))[37:117, 91:171]
    crop[:30, :40] = (0, 255, 0)
    Image.fromarray(crop).save("cue.png")
    Image.fromarray((crop == (0, 255, 0)).all(axis=2)).save("mask.png")
    Image.fromarray(skimage.data.grass()[:80, :80]).save("foreign.png")
    answer = json.loads(
        run_cliste(
            "cue-retrieve", "cue.png", "--mask", "mask.png", "--memory", memory_path, "--json"
        ).out
    )
    assert (answer["cue"], answer["verdict"]) == ("cue.png", "match")
    assert (
        answer["hits"][0].items()
        >= {"name": "cat.png", "x": 91, "y": 37, "width": 80, "height": 80}.items()
    )
    header, *rows = run_cliste(
        "cue-retrieve", "cue.png", "foreign.png", "--memory", memory_path
    ).out.splitlines()
    assert header.split("\t")[:5] == ["cue", "verdict", "rank", "name", "x"]
    assert [row.split("\t")[1] for row in rows] == ["match", "none"]
    assert (
        run_cliste(
            "cue-retrieve", "foreign.png", "--memory", memory_path, "-o", "h.zarr", status=1
        ).out
        == "h.zarr\n"
    )


@pytest.mark.parametrize("cues", ["cues.zarr", "cues"])
def test_generated_cues_carry_their_truth_to_score_and_sheet(
    run_cliste, memory_path, photo_directory, cues
):
    run_cliste("synth", "cues", photo_directory, "--count", 5, "--hide", "block", "-o", cues)
    run_cliste("cue-retrieve", cues, "--memory", memory_path, "-o", "hits.zarr")
    for arguments in (["hits.zarr"], [cues, "hits.zarr"]):
        metrics = json.loads(run_cliste("score", *arguments, "--json").out)
        assert (metrics["cues"], metrics["within_1px"]) == (5, 1)
    run_cliste("sheet", "hits.zarr", "--count", 2, "-o", "sheet.png")
    colours = {colour for _, colour in Image.open("sheet.png").getcolors(1 << 24)}
    assert {(255, 0, 255), (0x20, 0xA0, 0xFF), (0, 0xE0, 0x40)} <= colours  # hole, truth, match


def test_score_gives_known_values_and_names_an_unpaired_file(run_cliste):
    for name, level in {"a/x.jpg": 100, "a/y.png": 0, "b/x.png": 151}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("L", (16, 16), level).save(name, quality=100)
    assert "y.png: has no partner" in run_cliste("score", "a", "b", status=2).err
    row = json.loads(run_cliste("score", "a", "b", "--skip-bad", "--json").out.splitlines()[0])
    assert (row["name"], row["mse"]) == ("x.jpg", pytest.approx(0.04))
    assert row["psnr"] == pytest.approx(13.979, abs=1e-3)


def test_edited_copies_keep_their_corners_through_a_store(run_cliste, memory_path, photo_directory):
    edits = "--edit", "rotate+grey", "--edit", "screenshot"
    run_cliste(
        "synth", "cues", photo_directory, "--count", 4, *edits, "--jpeg", 80, "-o", "cues.zarr"
    )
    arguments = "cue-retrieve", "cues.zarr", "--memory", memory_path, "--top", 2
    assert (
        run_cliste(*arguments, "--json").out
        == run_cliste(*arguments, "--json", "-o", "hits.zarr").out
    )
    assert json.loads(run_cliste("score", "hits.zarr", "--json").out)["right_match"] == 1
    verdicts = [row.split("\t")[1] for row in run_cliste(*arguments).out.splitlines()[1:]]
    assert verdicts == ["match", "none"] * 4
    assert (
        "joined by +"
        in run_cliste("synth", "cues", photo_directory, "--edit", "x", "-o", "x", status=2).err
    )


def test_all_lists_the_sources_of_a_collage(run_cliste, memory_path, photo_directory):
    collage = Image.new("RGB", (520, 300), "white")
    collage.paste(Image.open(photo_directory / "cat.png").rotate(90, expand=True), (10, 20))
    collage.paste(Image.open(photo_directory / "coffee.jpg").resize((200, 160)), (290, 90))
    collage.save("collage.jpg")
    arguments = "cue-retrieve", "collage.jpg", "--memory", memory_path, "--all"
    hits = {hit["name"]: hit for hit in json.loads(run_cliste(*arguments, "--json").out)["hits"]}
    assert hits.keys() == {"cat.png", "coffee.jpg"}
    assert hits["coffee.jpg"]["cue_box"] == pytest.approx([290, 90, 200, 160], abs=3)
    assert "--all excludes" in run_cliste(*arguments, "--top", 2, status=2).err


def test_explain_lists_candidates_with_reasons_and_leaves_other_keys_unchanged(
    run_cliste, memory_path, photo_directory
):
    Image.open(photo_directory / "cat.png").save("cue.jpg")
    arguments = "cue-retrieve", "cue.jpg", "--memory", memory_path, "--top", 2
    answer = json.loads(run_cliste(*arguments, "--json").out)
    explained = json.loads(run_cliste(*arguments, "--json", "--explain").out)
    match, *rejected = explained.pop("candidates")
    assert (list(answer), explained) == (["cue", "verdict", "hits"], answer)
    assert (match["name"], match["match"], match["reason"]) == ("cat.png", True, None)
    assert rejected
    assert all(", expected " in candidate["reason"] for candidate in rejected)
    header, *rows = (
        row.split("\t") for row in run_cliste(*arguments, "--explain").out.splitlines()
    )
    assert header == ["cue", "verdict", "rank", "name", "match", "score", "box", "stage", "reason"]
    assert [row[-1] for row in rows] == ["", *(candidate["reason"] for candidate in rejected)]
    assert [row[1] for row in rows] == ["match", *["none"] * len(rejected)]


def test_open_memory_explains_and_every_overrides_top_only_there(memory_path):
    cue = skimage.data.chelsea()[90:170, 141:221]
    with api.open_memory(memory_path) as memory:
        assert memory.retrieve(cue, explain=True).candidates[0].match
        assert memory.search(cue, top=3, every=True) == memory.search(cue, every=True)
    with pytest.raises(InputError, match=r"--all excludes --top; got --top 3$"):
        api.search(cue, memory_path, top=3, every=True)


def test_completion_finds_the_source_of_a_damaged_picture_that_is_itself_stored(tmp_path):
    original = skimage.data.coffee()
    damaged, hole = original.copy(), np.zeros(original.shape[:2], bool)
    damaged[100:150, 150:210], hole[100:150, 150:210] = 255, True
    memory = api.create({"coffee.png": original, "white.png": damaged}, tmp_path / "memory.zarr")
    filled = api.inpaint(damaged, hole, memory=memory)
    assert abs(filled[hole] - original[hole].astype(float)).mean() < 4


@pytest.mark.parametrize("flags", [("-o", "hits.zarr"), ("--by", "vectors")])
def test_explain_is_refused_where_no_reasons_exist(run_cliste, memory_path, photo_directory, flags):
    arguments = "cue-retrieve", photo_directory, "--memory", memory_path, "--explain", *flags
    assert f"got {' '.join(flags)}" in run_cliste(*arguments, status=2).err


def test_forgetting_leaves_the_index_that_binding_the_rest_gives(
    run_cliste, memory_path, photo_directory
):
    run_cliste("forget", "cat.png", "--memory", memory_path)
    run_cliste(
        "encode",
        photo_directory / "astronaut.png",
        photo_directory / "coffee.jpg",
        "-o",
        "rest.zarr",
    )
    run_cliste("bind", "rest.zarr", "-o", "fresh.zarr")
    remaining, fresh = (
        MemoryReader(path).segments[0].group for path in (memory_path, "fresh.zarr")
    )
    for name in ("postings", "codes", "frames", "buckets"):
        np.testing.assert_array_equal(remaining.read_array(name), fresh.read_array(name))
