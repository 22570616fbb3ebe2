"""`cliste continue`, on a small codec and memory."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import zarr
from PIL import Image

from cliste_cli.codec.training import CodecTrainer
from cliste_cli.continual import methods, selection
from cliste_cli.continual.evaluation import HeldOutEvaluation
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.study_store import read_splits
from cliste_cli.jobs.training import datasets

QUICK_FLAGS = ("--memory", "memory.zarr", "--batch", 4, "--cues", 0)
QUICK_STEPS = ("--steps", 6)
ORDINARY_METHOD = ("--method", "ordinary")  # the fastest, for tests that work with any method


def write_tiles(directory, picture, count, tile_size=80):
    """Write the first `count` tiles of `picture` into the new `directory`, as 0.png, 1.png, ..."""
    Path(directory).mkdir()
    for index in range(count):
        row, column = divmod(index, picture.shape[1] // tile_size)
        top, left = tile_size * row, tile_size * column
        tile = picture[top : top + tile_size, left : left + tile_size]
        Image.fromarray(tile).save(f"{directory}/{index}.png")


def get_gates_by_name(attrs):
    """Return the last gate of each name in a codec's `attrs`."""
    return {gate["gate"]: gate for gate in attrs["gates"]}


def find_files_containing(directory, content):
    return [
        path
        for path in Path(directory).rglob("*")
        if path.is_file() and content in path.read_bytes()
    ]


@pytest.fixture(scope="module")
def input_cache_directory(tmp_path_factory):
    """Return the path at which the first test caches the inputs that the others copy."""
    return tmp_path_factory.mktemp("continue") / "inputs"


@pytest.fixture
def run_continue(run_cliste, input_cache_directory):
    """Return a function that runs `continue` and returns the codec's attributes, or None.

    The working directory has 25 pictures in each of old/ and new/, the small codec start.zarr, and
    latents.zarr and memory.zarr of old/. The function's `output` is its last stdout and stderr.
    """
    if not input_cache_directory.exists():
        write_tiles("old", skimage.data.immunohistochemistry(), 25)
        write_tiles("new", skimage.data.coffee(), 25)
        run_cliste("train", "old", "--steps", 0, "--width", 32, "--blocks", 1, "-o", "start.zarr")
        run_cliste("encode", "old", "--codec", "start.zarr", "-o", "latents.zarr")
        run_cliste("bind", "latents.zarr", "-o", "memory.zarr")
        shutil.copytree(".", input_cache_directory)
    shutil.copytree(input_cache_directory, ".", dirs_exist_ok=True)

    def run_continue(out, *flags, pictures="new", status=0):
        run_continue.output = run_cliste(
            "continue", pictures, *QUICK_FLAGS, *QUICK_STEPS, "-o", out, *flags, status=status
        )
        return dict(zarr.open_group(out, mode="r").attrs) if Path(out).exists() else None

    return run_continue


@pytest.fixture
def step_log(monkeypatch):
    """Return a list that records the index of every training step that runs.

    This process is sent SIGTERM during the step that brings the list's length to `sigterm_at`.
    """

    class StepLog(list):
        sigterm_at = None

    step_log = StepLog()
    original_step = CodecTrainer.step

    def record_step(self, step_index):
        step_log.append(step_index)
        if len(step_log) == step_log.sigterm_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return original_step(self, step_index)

    monkeypatch.setattr(CodecTrainer, "step", record_step)
    return step_log


def test_ordinary_fails_the_readback_gate_that_compatible_passes(run_continue):
    memory_identity = open_store(Path("memory.zarr")).identity
    flags = ("--steps", 60, "--rate", 0.01, "--originals", "old", "--cues", 10_000, "--check")
    ordinary = run_continue("ordinary.zarr", *flags, "--method", "ordinary", status=1)
    ordinary_gates = get_gates_by_name(ordinary)
    assert (ordinary["verdict"], ordinary_gates["readback"]["verdict"]) == ("fail", "fail")
    assert run_continue.output.out == "ordinary.zarr\n"
    assert "higher --replay-weight" in run_continue.output.err
    compatible = run_continue("compatible.zarr", *flags)
    assert [gate["verdict"] for gate in compatible["gates"]] == ["pass", "pass", "pass"]
    base_recall = get_gates_by_name(compatible)["retrieval"]["before"]
    assert 70 < ordinary_gates["retrieval"]["before"] == base_recall < 90
    assert open_store(Path("memory.zarr")).identity == memory_identity


def test_continued_codec_reads_and_searches_a_memory_of_two_generations(run_continue, run_cliste):
    first = run_continue("first.zarr", "--study", "first-study.zarr")
    run_cliste("encode", "new", "--codec", "first.zarr", "--prefix", "new", "-o", "more.zarr")
    run_cliste("bind", "more.zarr", "--append", "-o", "memory.zarr")
    second = run_continue(
        "second.zarr", "--originals", "old", "--originals", "new", "--study", "study.zarr"
    )

    # The codec has adapters for both ancestors, and decodes both generations.
    assert second["ancestors"] == [*first["ancestors"], first["codec"]]
    for kind in ("adapters", "cue_adapters"):
        assert [codec_name for codec_name, _ in second[kind]] == second["ancestors"]
    stderr = run_cliste("readback", "memory.zarr", "--codec", "second.zarr", "-o", "read.zarr").err
    assert all(f"{name}, read by {second['codec']}" in stderr for name in second["ancestors"])

    # Held-out pictures stay held out when the memory grows.
    splits = read_splits(open_store(Path("study.zarr")))
    held_out = splits["held-out memories"]
    assert held_out[:5] == read_splits(open_store(Path("first-study.zarr")))["held-out memories"]
    assert held_out[5:] == [f"new/{name}" for name in splits["held-out pictures"]]

    # The first generation's gate reports the error that the `readback` command produces.
    name_flags = [argument for name in held_out[:5] for argument in ("--name", name)]
    run_cliste("readback", "memory.zarr", "--codec", "second.zarr", *name_flags, "-o", "held")
    pairs = (
        [np.asarray(Image.open(f"{directory}/{name}")) / 255 for directory in ("old", "held")]
        for name in held_out[:5]
    )
    expected_mse = np.mean([(original - readback) ** 2 for original, readback in pairs])
    subject = f"memories by {first['ancestors'][0]}"
    (gate,) = (gate for gate in second["gates"] if gate["of"] == subject)
    assert gate["after"] == pytest.approx(expected_mse, rel=2e-3)

    # The codec finds a picture of the first generation.
    cue_arguments = ("old/3.png", "--memory", "memory.zarr", "--by", "vectors", "--json")
    output = run_cliste("cue-retrieve", *cue_arguments, "--codec", "second.zarr")
    assert json.loads(output.out)["hits"][0]["name"] == "3.png"

    # A base codec that is older than the second generation is rejected.
    run_continue("third.zarr", "--codec", "start.zarr", status=2)
    assert "does not descend" in run_continue.output.err


def test_packed_memory_is_evaluated_in_bytes_with_the_real_coder(run_continue, run_cliste):
    run_cliste("bind", "latents.zarr", "--quality", 50, "--overwrite", "-o", "memory.zarr")
    attrs = run_continue(
        "out.zarr", "--steps", 30, "--rate", 0.01, "--domain", "new", *ORDINARY_METHOD
    )
    acuity_gate, domain_gate = attrs["gates"][:2]
    assert (acuity_gate["measure"], acuity_gate["verdict"]) == ("bytes at equal MSE", "pass")
    assert attrs["figures"]["encoder_drift"] == 0
    for codec, key in (("start.zarr", "before"), ("out.zarr", "after")):
        run_cliste("encode", "new", "--codec", codec, "--overwrite", "-o", "new.zarr")
        run_cliste("bind", "new.zarr", "--quality", 50, "--overwrite", "-o", "packed.zarr")
        mean = json.loads(run_cliste("score", "new", "packed.zarr", "--json").out.splitlines()[-1])
        assert domain_gate[key] == pytest.approx(mean["mse"], rel=0.02)


def test_inputs_are_downscaled_as_sync_downscaled_the_memory(run_continue, run_cliste, monkeypatch):
    Path("library").mkdir()
    for index, photo in enumerate([skimage.data.coffee(), skimage.data.chelsea()]):
        Image.fromarray(photo).resize((1600, 1500)).save(f"library/{index}.jpg")
    shutil.rmtree("memory.zarr")
    run_cliste("sync", "library", "--codec", "start.zarr", "-o", "memory.zarr")
    assert MemoryReader("memory.zarr").entries[0].width == 800
    Path("scans").mkdir()
    Image.open("library/0.jpg").rotate(180).save("scans/photo.jpg")
    page = np.full((1500, 1600, 3), 255, np.uint8)
    page[::20] = 0
    Image.fromarray(page).save("scans/page.jpg")
    widths = {}
    create_entry = datasets.create_entry

    def record_width(picture):
        widths[picture.name] = picture.pixels.shape[1]
        return create_entry(picture)

    monkeypatch.setattr(datasets, "create_entry", record_width)
    attrs = run_continue("out.zarr", "--originals", "library", *ORDINARY_METHOD, pictures="scans")
    assert (widths["photo.jpg"], widths["page.jpg"]) == (800, 1600)
    readback_gate = get_gates_by_name(attrs)["readback"]
    assert (readback_gate["measure"], readback_gate["count"]) == ("MSE", 1)
    assert readback_gate["before"] < 1e-3


def test_originals_and_domains_change_the_report_but_not_the_codec(run_continue, run_cliste):
    estimated = run_continue("estimated.zarr")
    assert "estimated error" in run_continue.output.err
    measured = run_continue("measured.zarr", "--originals", "old", "--domain", "old")
    assert (estimated["retention"], measured["retention"]) == ("drift", "MSE")
    assert estimated["codec"] == measured["codec"]
    subjects = [gate["of"] for gate in measured["gates"]]
    assert subjects == ["new pictures", "domain 1", "memories", "cues"]
    assert ": old (" in run_continue.output.err
    run_cliste("info", "measured.zarr", "--verify")


def test_pixels_and_names_go_into_the_study_but_not_the_codec(run_continue, run_cliste):
    shutil.copytree("new", "secret")
    Path("secret/secret-and-empty.png").touch()
    flags = ("--domain", "secret", "--skip-bad", "--cues", 2, "--study", "secret.zarr")
    run_continue("out.zarr", *flags, *ORDINARY_METHOD, pictures="secret")
    run_cliste("train", "secret", "--steps", 0, "--width", 8, "--skip-bad", "-o", "trained.zarr")
    for codec in ("out.zarr", "trained.zarr"):
        assert not find_files_containing(codec, b"secret")
        assert not find_files_containing(codec, b".png")
        assert set(os.listdir(codec)) == {"zarr.json", "weights", "sensitivity", "training_psnr"}
        assert len(open_store(Path(codec)).header.skipped) == 1
    assert zarr.open_array("secret.zarr/cue_panels").shape[1:] == (3, 16, 16, 3)
    for store in ("out", "secret"):
        run_cliste("sheet", f"{store}.zarr", "-o", f"{store}.png")
    assert Image.open("secret.png").height > 2 * Image.open("out.png").height
    assert "--study" in run_cliste("sheet", "out.zarr", "--failures", "-o", "x.png", status=2).err


def test_rerun_with_study_writes_the_study_and_keeps_the_codec(run_continue):
    attrs = run_continue("out.zarr")
    assert run_continue("out.zarr", "--study", "study.zarr") == attrs
    assert zarr.open_group("study.zarr").attrs["codec"] == attrs["codec"]


def test_crops_of_a_version_1_codec_are_not_copied_to_outputs(run_cliste):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v1", ".", dirs_exist_ok=True)
    flags = (*QUICK_FLAGS, *QUICK_STEPS, "--codec", "continued.zarr")
    run_cliste("continue", "pictures.zarr", *flags, "-o", "next.zarr")
    run_cliste("encode", "pictures.zarr", "--codec", "continued.zarr", "-o", "new.zarr")
    run_cliste("bind", "new.zarr", "-o", "bound.zarr")
    assert find_files_containing("continued.zarr", b"progress")
    for codec in [
        "next.zarr",
        *Path().glob("new.zarr/codec-*"),
        *Path().glob("bound.zarr/codec-*"),
    ]:
        for content in (b"progress", b"cue_panels", b".png"):
            assert not find_files_containing(codec, content)


def test_splits_are_disjoint_and_only_the_training_split_is_trained_on(run_continue, monkeypatch):
    trained_names = []
    load_crop_sampler = datasets.load_crop_sampler

    def record_names(sources, items, *args):
        trained_names.extend(source.name for source in items)
        return load_crop_sampler(sources, items, *args)

    monkeypatch.setattr(datasets, "load_crop_sampler", record_names)
    run_continue("out.zarr", "--study", "study.zarr", *ORDINARY_METHOD)
    splits = read_splits(open_store(Path("study.zarr")))
    assert trained_names == splits["training pictures"]
    for kind in ("pictures", "memories"):
        names = [name for split, members in splits.items() if kind in split for name in members]
        assert sorted(names) == sorted(f"{index}.png" for index in range(25))


def test_interrupted_run_resumes_to_the_same_result(run_continue, step_log):
    flags = ("--replay-weight", "auto", "--study", "out-study.zarr")
    expected = run_continue("expected.zarr", *flags, "--study", "expected-study.zarr")
    assert [pilot["weight"] for pilot in expected["pilots"]] == [1, 4, 16]
    step_log.clear()
    for step_count in (8, 21):  # during the second pilot run, then during the main run
        step_log.sigterm_at = step_count
        assert run_continue("out.zarr", *flags, status=143) is None
    resumed = run_continue("out.zarr", *flags)
    assert step_log == [*range(6)] * 4
    assert all(resumed[key] == expected[key] for key in ("codec", "curves", "pilots", "gates"))
    previews = (zarr.open_array(f"{name}-study.zarr/progress")[:] for name in ("out", "expected"))
    assert np.array_equal(*previews)


def test_rerun_after_failed_evaluation_repeats_no_training_step(
    run_continue, step_log, monkeypatch
):
    def raise_memory_error(self, codec):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(HeldOutEvaluation, "evaluate_codec", raise_memory_error)
        assert run_continue("out.zarr", status=2) is None
    assert get_gates_by_name(run_continue("out.zarr", "--cues", 1))["retrieval"]["count"] == 1
    assert step_log == [*range(6)]


@pytest.mark.usefixtures("run_continue")
@pytest.mark.parametrize(("min_gain_percent", "should_update"), [(100, False), (-100, True)])
def test_small_dataset_updates_the_weights_only_with_the_minimum_gain(
    run_cliste, monkeypatch, min_gain_percent, should_update
):
    monkeypatch.setattr(selection, "MIN_GAIN_PERCENT", min_gain_percent)
    monkeypatch.setattr(methods, "DEFAULT_STEP_COUNT", 200)
    write_tiles("few", skimage.data.chelsea(), 3)
    stderr = run_cliste("continue", "few", *QUICK_FLAGS, "-o", "out.zarr").err
    attrs = zarr.open_group("out.zarr", mode="r").attrs
    assert attrs["options"]["steps"] == 6
    assert ("no clear gain" not in stderr) == should_update
    assert (get_gates_by_name(attrs)["acuity"]["change"] != 0) == should_update


def test_single_tiny_picture_gives_an_inconclusive_verdict(run_continue, run_cliste):
    write_tiles("tiny", skimage.data.chelsea(), 1, tile_size=9)
    run_cliste("encode", "tiny", "--codec", "start.zarr", "--overwrite", "-o", "latents.zarr")
    run_cliste("bind", "latents.zarr", "--overwrite", "-o", "memory.zarr")
    flags = ("--check", "--replay-weight", "auto", "--study", "study.zarr")
    attrs = run_continue("out.zarr", *flags, pictures="tiny", status=1)
    assert attrs["verdict"] == "inconclusive"
    assert "about 25 new pictures" in run_continue.output.err
    for store in ("out", "study", "start"):
        run_cliste("sheet", f"{store}.zarr", "-o", f"{store}.png")
        assert np.asarray(Image.open(f"{store}.png").convert("L")).min() < 100  # text or a plot


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (("--originals", "new"), "no picture has the pixels"),
        (("--max-loss", "inf"), "--max-loss inf: must be a finite number"),
        (("--replay-weight", "nan"), "must be auto"),
        (("--replay-weight", "4", "--method", "ordinary"), "requires --method replay"),
        (("--study", "out.zarr"), "must not equal, contain or be inside the output"),
        (("--domain", "absent"), "no such file"),
    ],
)
def test_invalid_arguments_fail_before_training(run_continue, step_log, flags, expected_message):
    assert run_continue("out.zarr", *flags, status=2) is None
    assert expected_message in run_continue.output.err
    assert run_continue.output.err.count("\n") == 1
    assert not step_log
    assert not Path("out.zarr.partial").exists()
