"""Name conflicts among the input pictures of `cliste train` and `cliste atoms-learn`."""

import shutil

import pytest


@pytest.mark.parametrize("command", ["train --steps 0 --width 8 --blocks 1", "atoms-learn"])
def test_training_accepts_different_pictures_with_the_same_name(
    run_cliste, photo_directory, tmp_path, command
):
    for year, name in (("2023", "cat.png"), ("2024", "astronaut.png")):
        (tmp_path / year).mkdir()
        shutil.copy(photo_directory / name, f"{year}/0001.png")
    output = run_cliste(*command.split(), "2023", "2024", "2024", "-o", "out.zarr")
    assert "2 pictures" in output.err


def test_renamed_picture_does_not_replace_another(run_cliste, photo_directory, tmp_path):
    for name in ("b/x.png", "b/a/x.png", "a/x.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(photo_directory / "cat.png", name)
    assert "3 pictures" in run_cliste("atoms-learn", "b", "a", "-o", "out.zarr").err
