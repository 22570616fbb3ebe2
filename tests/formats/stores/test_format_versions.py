"""Stores of every released format version still open, and give the results that they gave."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.copies_store import read_edges
from cliste_cli.formats.stores.kinds import HEADER_TYPES_BY_KIND
from cliste_cli.formats.stores.memory.index import KEYS_VERSION
from cliste_cli.formats.stores.memory.reader import MemoryReader

VERSION_DIRECTORIES = sorted((Path(__file__).parents[2] / "fixtures").glob("v*"))
# Subdirectory of `expected` → the command that wrote it.
DECODE_COMMANDS = {
    "latents": "readback latents.zarr",
    "memory": "readback memory.zarr",
    "bundle": "readback bundle.zarr",
    "continued": "readback memory.zarr --codec continued.zarr",
    "atoms": "complete cues.zarr --atoms atoms.zarr",
}

since_version_2 = pytest.mark.parametrize(
    "released_stores", VERSION_DIRECTORIES[1:], indirect=True, ids=lambda path: path.name
)


@pytest.fixture(params=VERSION_DIRECTORIES, ids=lambda path: path.name)
def released_stores(request, run_cliste):
    """Copy one version's stores into the working directory."""
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def compute_max_mse(run_cliste, expected_directory, actual_directory):
    lines = run_cliste("score", expected_directory, actual_directory, "--json").out.splitlines()
    return max(json.loads(line)["mse"] for line in lines)


def test_newest_version_has_a_fixture_of_every_kind():
    kinds = {open_store(path).attrs["kind"] for path in VERSION_DIRECTORIES[-1].glob("*.zarr")}
    assert kinds == HEADER_TYPES_BY_KIND.keys()


def test_every_store_passes_verification(released_stores, run_cliste):
    for store_path in Path().glob("*.zarr"):
        run_cliste("info", store_path, "--verify")


@pytest.mark.parametrize("name", DECODE_COMMANDS)
def test_decoded_pictures_are_unchanged(released_stores, run_cliste, name):
    run_cliste(*DECODE_COMMANDS[name].split(), "-o", "actual")
    assert compute_max_mse(run_cliste, f"expected/{name}", "actual") < 1e-5


def test_encoded_latents_are_unchanged(released_stores, run_cliste):
    run_cliste("encode", "pictures.zarr", "--codec", "codec.zarr", "-o", "actual.zarr")
    stores = (open_store(Path(name)) for name in ("latents.zarr", "actual.zarr"))
    expected, actual = (
        store.open_subgroup(store.attrs["segments"][0]).read_array("latents") for store in stores
    )
    assert np.allclose(expected, actual, atol=0.05)


def test_stored_hits_and_a_new_search_score_as_expected(released_stores, run_cliste):
    run_cliste("cue-retrieve", "cues.zarr", "--memory", "memory.zarr", "-o", "actual.zarr")
    expected = Path("expected/hits.tsv").read_text()
    assert run_cliste("score", "hits.zarr").out == expected
    assert run_cliste("score", "actual.zarr").out == expected


def test_merge_upgrades_the_index_without_changing_search_results(released_stores, run_cliste):
    run_cliste("merge", "memory.zarr", "-o", "new.zarr")
    segments = MemoryReader("new.zarr").segments
    assert {segment.header.keys_version for segment in segments} == {KEYS_VERSION}
    cue_flags = "--edit", "negative", "--count", 2
    run_cliste("synth", "cues", "pictures.zarr", *cue_flags, "-o", "negatives")
    before, after = (
        run_cliste("cue-retrieve", "negatives", "--memory", memory_path).out
        for memory_path in ("memory.zarr", "new.zarr")
    )
    assert before == after
    assert "\tmatch\t" in after


def test_prediction_resumes_from_a_stored_forecast(released_stores, run_cliste):
    flags = "--size", 24, "--from", "forecast.zarr"
    run_cliste("predict-video", "pictures.zarr", *flags, "-o", "resumed.zarr")
    assert open_store(Path("forecast.zarr")).read_array("prediction").shape == (2, 24, 24, 3)
    # Without a restored state, the first frame has no prediction and its error is NaN.
    assert np.isfinite(open_store(Path("resumed.zarr")).read_array("model_error")).all()


@since_version_2
def test_packed_memory_with_tombstones_decodes_as_expected(released_stores, run_cliste):
    segments = MemoryReader("synced.zarr").segments
    assert all(segment.header.percepts_version == 2 for segment in segments)
    assert any(segment.deleted_rows for segment in segments)
    run_cliste("readback", "synced.zarr", "-o", "actual")
    assert sorted(os.listdir("actual")) == sorted(os.listdir("library"))
    assert compute_max_mse(run_cliste, "expected/synced", "actual") < 1e-5


@since_version_2
def test_synced_memory_recognises_its_moved_files(released_stores, run_cliste):
    assert "0 added, 0 changed, 7 moved" in run_cliste("sync", "library", "-o", "synced.zarr").err


@since_version_2
def test_copies_store_keeps_its_pair(released_stores):
    (edge,) = read_edges(open_store(Path("copies.zarr")))
    pair = edge.pair
    assert (pair.first, pair.second, pair.relation) == ("5.png", "twin.png", "identical")
