"""Tests of `cliste atoms-learn`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image


@pytest.mark.parametrize("scale_count", [1, 2])
def test_continuing_a_dictionary_equals_learning_in_one_run(
    run_cliste, photo_directory, scale_count
):
    first_path, second_path = photo_directory / "cat.png", photo_directory / "coffee.jpg"
    flags = "--scales", scale_count
    run_cliste("atoms-learn", first_path, second_path, *flags, "-o", "both.zarr")
    output = run_cliste("atoms-learn", first_path, *flags, "-o", "first.zarr").out
    run_cliste("atoms-learn", second_path, "--from", "-", "-o", "more.zarr", stdin=output.encode())
    expected, continued = (zarr.open_group(name, mode="r") for name in ("both.zarr", "more.zarr"))
    assert continued.attrs["pictures"] == 2
    assert continued.attrs["exemplars"] == (2 if scale_count > 1 else 0)
    for name in expected:
        assert np.array_equal(expected[name][:], continued[name][:])


def test_continuing_with_a_different_patch_size_is_rejected(run_cliste, photo_directory):
    command = "atoms-learn", photo_directory / "cat.png"
    run_cliste(*command, "-o", "first.zarr")
    output = run_cliste(*command, "--from", "first.zarr", "--patch", 4, "-o", "x", status=2)
    assert "--from has --patch 8" in output.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "no atom"), (["--patch", 32, "--scales", 1], "no atom"), (["--patch", 6], "multiple")],
)
def test_flat_picture_or_unusable_patch_size_fails_without_output(run_cliste, flags, message):
    Image.new("RGB", (20, 20)).save("flat.png")
    assert message in run_cliste("atoms-learn", "flat.png", *flags, "-o", "a.zarr", status=2).err
    assert not list(Path().glob("a.zarr*"))


def test_skip_bad_reuses_the_dictionary_staged_by_a_failed_run(
    run_cliste, photo_directory, monkeypatch
):
    shutil.copy(photo_directory / "cat.png", "cat.png")
    Path("truncated.png").write_bytes(Path("cat.png").read_bytes()[:5000])
    command = "atoms-learn", "cat.png", "truncated.png", "-o", "a.zarr"
    assert "truncated.png" in run_cliste(*command, status=2).err
    assert not Path("a.zarr").exists()
    monkeypatch.delattr("cliste_cli.jobs.atoms_learn.learn_dictionary")
    run_cliste(*command, "--skip-bad")
    assert list(zarr.open_group("a.zarr", mode="r").attrs["skipped"]) == ["truncated.png"]


def test_exemplars_are_reported_and_material_zero_removes_them(run_cliste, photo_directory):
    output = run_cliste("atoms-learn", photo_directory / "cat.png", "-o", "with.zarr")
    assert "real pixels" in output.err
    assert json.loads(run_cliste("info", "with.zarr", "--json").out)["real_pixels"] == 201 * 267
    command = "atoms-learn", photo_directory / "coffee.jpg", "--from", "with.zarr", "--material", 0
    assert "real pixels" not in run_cliste(*command, "-o", "without.zarr").err
    assert not list(Path("without.zarr").glob("exemplar*"))
