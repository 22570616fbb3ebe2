"""Packed and mixed-format memories, through every command that takes a memory."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import zarr
from PIL import Image

from cliste_cli.api import open_memory
from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.group import open_group
from cliste_cli.formats.stores.latents_store import LatentsReader
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.metrics import compute_mse, compute_psnr
from cliste_cli.picture import to_regions

# 1112×131 pixels: three packed tiles wide.
WIDE_PIXELS = np.hstack([skimage.data.astronaut()[100:231], skimage.data.coffee()[100:231]])


def parse_json_rows(result):
    return [json.loads(line) for line in result.out.splitlines()]


def score_pictures(run_cliste, originals, results):
    """Return the last row of `score`, which holds the means over all pictures."""
    return parse_json_rows(run_cliste("score", originals, results, "--json"))[-1]


def read_percept_bytes(memory_path):
    """Return each picture's percepts as bytes, by name."""
    with MemoryReader(memory_path) as memory:
        return {name: memory.read_percepts(name).tobytes() for name in memory.names}


def count_column_bytes(memory_path, column_name):
    """Return the uncompressed size of a column of the memory's first segment."""
    return MemoryReader(memory_path).segments[0].group.read_array(column_name).nbytes


def list_binding_settings(memory_path):
    return [binding.settings for binding in MemoryReader(memory_path).bindings.values()]


@pytest.fixture
def packed_path(run_cliste, store_directory):
    """A memory of the three photographs, packed at quality 85."""
    run_cliste("bind", store_directory / "latents.zarr", "--quality", 85, "-o", "packed.zarr")
    return Path("packed.zarr")


@pytest.fixture
def wide_latents_path(run_cliste):
    """A latents store of wide.png, which holds `WIDE_PIXELS`."""
    Image.fromarray(WIDE_PIXELS).save("wide.png")
    run_cliste("encode", "wide.png", "-o", "wide.zarr")
    return "wide.zarr"


@pytest.mark.parametrize("quality", [20, 50, 75, 90])
def test_quality_matches_jpeg_psnr_in_fewer_bytes(run_cliste, wide_latents_path, quality):
    run_cliste("bind", wide_latents_path, "--quality", quality, "-o", "m.zarr")
    Image.fromarray(WIDE_PIXELS).save(jpeg := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    packed_psnr = score_pictures(run_cliste, "wide.png", "m.zarr")["psnr"]
    jpeg_psnr = compute_psnr(compute_mse(WIDE_PIXELS, np.asarray(Image.open(jpeg))))
    assert -0.5 < packed_psnr - jpeg_psnr < 3
    assert count_column_bytes("m.zarr", "words") < 0.8 * jpeg.getbuffer().nbytes


def test_packed_percept_is_the_hypervector_of_its_latents(packed_path, store_directory):
    memory = MemoryReader(packed_path)
    keys, percepts = memory.latest_binding.keys, memory.read_percepts("cat.png")
    (packed_grid,) = memory.iter_latents(["cat.png"])
    (exact_grid,) = LatentsReader(store_directory / "latents.zarr").iter_latents(["cat.png"])
    assert percepts.shape == (4, 5, 2048)
    assert percepts.dtype == np.complex64
    percepts = percepts.reshape(20, -1)
    assert np.allclose(keys.unbind(percepts), to_regions(packed_grid.latents), atol=1e-4)
    exact_percepts = keys.bind(to_regions(exact_grid.latents))
    similarities = abs(percepts @ exact_percepts.conj().T) / np.linalg.norm(exact_percepts, axis=1)
    assert similarities.argmax(1).tolist() == list(range(20))


def test_append_keeps_the_latest_format_unless_a_flag_changes_it(
    run_cliste, packed_path, wide_latents_path
):
    run_cliste("bind", wide_latents_path, "--append", "-o", packed_path)
    assert list_binding_settings(packed_path) == [{"dim": 2048, "quality": 85}]
    for prefix, flags in (("a", ["--dtype", "int4"]), ("b", []), ("c", ["--quality", 40])):
        run_cliste("encode", "wide.png", "--prefix", prefix, "-o", f"{prefix}.zarr")
        run_cliste("bind", f"{prefix}.zarr", *flags, "--append", "-o", packed_path)
    all_settings = list_binding_settings(packed_path)
    formats = [settings.get("quality") or settings["dtype"] for settings in all_settings]
    assert formats == [85, "int4", 40]


@pytest.fixture
def mixed_path(run_cliste, packed_path, wide_latents_path):
    """The merge of the packed memory with int4.zarr, an unpacked memory of wide.png."""
    run_cliste("bind", wide_latents_path, "-o", "int4.zarr")
    run_cliste("merge", packed_path, "int4.zarr", "-o", "mixed.zarr")
    return Path("mixed.zarr")


def test_merge_preserves_percepts_of_both_formats(mixed_path, packed_path):
    expected = read_percept_bytes(packed_path) | read_percept_bytes("int4.zarr")
    assert read_percept_bytes(mixed_path) == expected


@pytest.mark.parametrize("method", ["pixels", "vectors"])
def test_search_finds_pictures_of_both_formats(run_cliste, mixed_path, photo_directory, method):
    Image.fromarray(WIDE_PIXELS[:, 440:600]).save("seam.png")
    cues = photo_directory / "cat.png", "seam.png"
    result = run_cliste("cue-retrieve", *cues, "--memory", mixed_path, "--by", method, "--json")
    best_names = [answer["hits"][0]["name"] for answer in parse_json_rows(result)]
    assert best_names == ["cat.png", "wide.png"]


def test_forget_removes_packed_words_and_preserves_other_pictures(
    run_cliste, mixed_path, packed_path
):
    expected = read_percept_bytes(mixed_path)
    del expected["cat.png"]
    (record,) = MemoryReader(packed_path).segments[0].iter_records(["words"], [1])
    first_words = record.arrays["words"][:32].tobytes()
    for is_expected_on_disk in (True, False):  # the second `forget` repeats the first
        file_contents = (path.read_bytes() for path in mixed_path.rglob("*") if path.is_file())
        assert any(first_words in content for content in file_contents) == is_expected_on_disk
        run_cliste("forget", "cat.png", "--memory", mixed_path)
    assert read_percept_bytes(mixed_path) == expected


def test_packed_memory_is_read_without_the_shipped_prior(packed_path, monkeypatch):
    expected = read_percept_bytes(packed_path)
    monkeypatch.setattr("cliste_cli.formats.stores.memory.packed_percepts.get_shipped_path", None)
    assert read_percept_bytes(packed_path) == expected


def test_latents_of_a_custom_codec_are_packed_compactly(run_cliste, photo_directory):
    flags = "--steps", 0, "--width", 8, "--blocks", 1
    run_cliste("train", photo_directory, *flags, "-o", "pca.zarr")
    run_cliste("encode", photo_directory, "--codec", "pca.zarr", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--quality", 85, "-o", "m.zarr")
    assert score_pictures(run_cliste, photo_directory, "m.zarr")["psnr"] > 33
    assert count_column_bytes("m.zarr", "words") < 40_000


def test_redundant_packed_percept_survives_erasures(run_cliste, photo_directory, store_directory):
    flags = "--dim", 8192, "--quality", 85
    run_cliste("bind", store_directory / "latents.zarr", *flags, "-o", "m.zarr")
    run_cliste("readback", "m.zarr", "--erase", 0.4, "-o", "erased.zarr")
    intact_psnr = score_pictures(run_cliste, photo_directory, "m.zarr")["psnr"]
    erased_psnr = score_pictures(run_cliste, photo_directory, "erased.zarr")["psnr"]
    assert erased_psnr == pytest.approx(intact_psnr, abs=0.3)


def test_continue_estimates_the_error_of_a_packed_memory(run_cliste):
    Path("old").mkdir()
    for index in range(10):
        Image.fromarray(WIDE_PIXELS[:128, 100 * index :][:, :128]).save(f"old/{index}.png")
    run_cliste("encode", "old", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--quality", 50, "-o", "m.zarr")
    run_cliste("synth", "text", "--count", 8, "--size", 96, "-o", "new.zarr")
    flags = "--memory", "m.zarr", "--steps", 3, "--cues", 2
    run_cliste("continue", "new.zarr", *flags, "-o", "c.zarr")
    (gate,) = (
        gate for gate in open_group(Path("c.zarr")).attrs["gates"] if gate["of"] == "memories"
    )
    true_errors = [
        row["mse"] for row in parse_json_rows(run_cliste("score", "old", "m.zarr", "--json"))
    ]
    assert min(true_errors) / 2 < gate["before"] < max(true_errors) * 2
    run_cliste("readback", "m.zarr", "--codec", "c.zarr", "-o", "again.zarr")
    assert score_pictures(run_cliste, "again.zarr", "m.zarr")["mse"] < 1e-4


def test_encode_uses_the_codec_embedded_in_a_memory(run_cliste, photo_directory):
    released_path = Path(__file__).parents[1] / "fixtures/v1/memory.zarr"
    shutil.copytree(released_path, "m.zarr")
    run_cliste("encode", photo_directory / "cat.png", "--codec", released_path, "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--quality", 85, "--append", "-o", "m.zarr")
    assert list(MemoryReader("m.zarr").codecs) == list(MemoryReader(released_path).codecs)
    assert read_percept_bytes(released_path).items() < read_percept_bytes("m.zarr").items()


@pytest.mark.parametrize("flags", [[], ["--quality", 85]])
def test_decoded_box_matches_the_full_picture(run_cliste, wide_latents_path, flags):
    run_cliste("bind", wide_latents_path, *flags, "-o", "m.zarr")
    memory = MemoryReader("m.zarr")
    (picture,) = memory.decode_pictures()
    for box in (0, 0, 1112, 131), (490, 37, 50, 60), (1111, 130, 1, 1):
        left, top, width, height = box
        expected = picture.pixels[top : top + height, left : left + width]
        crop = open_memory("m.zarr").readback("wide.png", box).numpy()
        assert np.abs(crop.astype(int) - expected).max() <= 1
        assert compute_mse(memory.decode_preview(0, box), expected) < 10**-2.6


@pytest.mark.parametrize(
    ("box", "message"), [((260, 0, 8, 5), "not within"), ((0, 0, 0.5), "four integers")]
)
def test_invalid_box_is_rejected(packed_path, memory_path, box, message):
    for path in packed_path, memory_path:
        with pytest.raises(InputError, match=message):
            open_memory(path).readback("cat.png", box)  # 267 pixels wide


def test_preview_does_not_import_torch(packed_path):
    script = (
        "import sys; from cliste_cli.formats.stores.memory.reader import MemoryReader; "
        "MemoryReader('packed.zarr').decode_preview(1, (9, 9, 99, 99)); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_info_breaks_down_the_size_on_disk(run_cliste, packed_path, memory_path):
    for store_path, column_name in ((packed_path, "words"), (memory_path, "percepts")):
        (info,) = parse_json_rows(run_cliste("info", store_path, "--json"))
        byte_counts = info["bytes_of"]
        size_on_disk = sum(path.stat().st_size for path in store_path.rglob("*") if path.is_file())
        assert list(byte_counts) == ["percepts", "index", "codecs", "other"]
        assert all(byte_counts.values())
        assert sum(byte_counts.values()) == info["bytes"] == size_on_disk
        assert 0 < byte_counts["percepts"] - count_column_bytes(store_path, column_name) < 4000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quality", 0], "--quality"),
        (["--quality", 80, "--dtype", "int8"], "exclude each other"),
        (["--quality", 80, "--dim", 1024], "2048 or more"),
    ],
)
def test_invalid_or_conflicting_flags_are_rejected(run_cliste, store_directory, flags, message):
    result = run_cliste("bind", store_directory / "latents.zarr", *flags, "-o", "m.zarr", status=2)
    assert message in result.err


@pytest.mark.parametrize(
    "array_pattern",
    [
        *(f"segment-*/{name}" for name in ("words", "words_counts", "lengths", "sizes")),
        "binding-*/prior",
    ],
)
def test_corrupt_values_with_valid_checksums_raise_damage_error(packed_path, array_pattern):
    rng = np.random.default_rng(0)
    for trial in range(4):
        store_path = Path(shutil.copytree(packed_path, f"{trial}.zarr"))
        array = zarr.open_array(next(store_path.glob(array_pattern)), mode="r+")
        values = array[:].ravel()
        values[rng.integers(len(values), size=len(values) // 4 + 1)] = rng.integers(2**16)
        array[:] = values.reshape(array.shape)
        with pytest.raises(DamageError):
            list(MemoryReader(store_path).iter_latents())


def test_skip_bad_reads_the_other_pictures_when_one_does_not_decode(run_cliste, packed_path):
    zarr.open_array(next(packed_path.glob("segment-*/words")), mode="r+")[10:12] = 0
    assert "astronaut.png" in run_cliste("readback", packed_path, "-o", "out", status=2).err
    run_cliste("readback", packed_path, "--skip-bad", "-o", "out")
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["cat.png", "coffee.png"]
