"""The commands that write and read memories: bind, readback, forget, merge, info and bundle."""

import json
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import zarr
from PIL import Image

from cliste_cli.formats.storage.group import open_group, write_group_metadata
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.forget import forget_pictures

GRASS_PIXELS = np.dstack([skimage.data.grass()] * 3)


def parse_json_rows(result):
    return [json.loads(line) for line in result.out.splitlines()]


def compute_mean_psnr(run_cliste, originals, results):
    return parse_json_rows(run_cliste("score", originals, results, "--json"))[-1]["psnr"]


def read_percept_bytes(memory_path):
    """Return each picture's percepts as bytes, by name in stored order."""
    memory = MemoryReader(memory_path)
    return {name: memory.read_percepts(name).tobytes() for name in memory.names}


def list_best_hits(run_cliste, *arguments):
    """Run `cue-retrieve` and return the name of each cue's first hit."""
    answers = parse_json_rows(run_cliste("cue-retrieve", *arguments, "--json"))
    return [answer["hits"][0]["name"] for answer in answers]


def test_psnr_rises_with_percept_size(run_cliste, photo_directory, store_directory):
    latents_path = store_directory / "latents.zarr"
    psnrs = []
    for dim, dtype, bytes_per_percept in [
        (1024, "int4", 1024),
        (2048, "int4", 2048),
        (4096, "int4", 4096),
        (16384, "complex128", 256 * 1024),
    ]:
        path = f"{dim}.zarr"
        run_cliste("bind", latents_path, "--dim", dim, "--dtype", dtype, "-o", path)
        percepts = MemoryReader(path).segments[0].group.read_array("percepts")
        assert percepts[0].nbytes == bytes_per_percept
        psnrs.append(compute_mean_psnr(run_cliste, photo_directory, path))
    assert psnrs == sorted(psnrs)
    assert psnrs[0] > 30
    assert psnrs[1] > 38
    latents_psnr = compute_mean_psnr(run_cliste, photo_directory, latents_path)
    assert psnrs[-1] == pytest.approx(latents_psnr, abs=1e-3)


def test_erasing_half_of_a_redundant_percept_costs_under_one_decibel(
    run_cliste, photo_directory, store_directory
):
    flags = "--dim", 8192, "--dtype", "int8"
    run_cliste("bind", store_directory / "latents.zarr", *flags, "-o", "m.zarr")
    run_cliste("readback", "m.zarr", "--erase", 0.5, "-o", "half.zarr")
    intact_psnr = compute_mean_psnr(run_cliste, photo_directory, "m.zarr")
    erased_psnr = compute_mean_psnr(run_cliste, photo_directory, "half.zarr")
    assert 0 < intact_psnr - erased_psnr < 1


def test_documented_script_unbinds_a_memory_with_plain_zarr(run_cliste, memory_path):
    manual = (Path(__file__).parents[2] / "man/stores/memory.txt").read_text()
    script = next(block for block in manual.split("\n\n") if block.startswith("  import"))
    exec(re.sub(r"(?m)^  ", "", script), namespace := {})
    expected = next(MemoryReader(memory_path).iter_latents()).latents[:8, :8]
    assert np.allclose(namespace["latents"], expected, atol=1e-4)


def test_plain_zarr_reads_every_array_and_its_dimension_names(memory_path):
    for _, node in zarr.open_group(memory_path, mode="r").members(max_depth=None):
        assert isinstance(node, zarr.Group) or (all(node.metadata.dimension_names) and len(node[:]))


def test_append_skips_duplicates_and_rejects_name_conflict(
    run_cliste, memory_path, photo_directory
):
    before = read_percept_bytes(memory_path)
    Path("more").mkdir()
    shutil.copy(photo_directory / "cat.png", "more")
    Image.fromarray(GRASS_PIXELS[:100, :100]).save("more/grass.png")
    run_cliste("encode", "more", "-o", "l.zarr")
    assert "ignored 1" in run_cliste("bind", "l.zarr", "--append", "-o", memory_path).err
    after = read_percept_bytes(memory_path)
    assert list(after) == [*before, "grass.png"]
    assert before.items() <= after.items()
    shutil.copy("more/grass.png", "more/cat.png")
    run_cliste("encode", "more", "-o", "l.zarr", "--overwrite")
    assert "cat.png" in run_cliste("bind", "l.zarr", "--append", "-o", memory_path, status=2).err
    assert read_percept_bytes(memory_path) == after


def test_overwrite_never_replaces_a_memory_that_was_appended_to(
    run_cliste, memory_path, store_directory
):
    Image.fromarray(GRASS_PIXELS[:100, :100]).save("grass.png")
    run_cliste("encode", "grass.png", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--append", "-o", memory_path)
    expected = read_percept_bytes(memory_path)
    result = run_cliste("bind", "l.zarr", "--overwrite", "-o", memory_path, status=2)
    assert "appended" in result.err
    run_cliste("bind", store_directory / "latents.zarr", "--overwrite", "-o", memory_path)
    assert read_percept_bytes(memory_path) == expected


def test_each_generation_is_decoded_and_searched_with_its_own_codec(
    run_cliste, memory_path, photo_directory
):
    assert "codec" not in run_cliste("readback", memory_path, "-o", "before.zarr").err
    flags = "--steps", 0, "--width", 8, "--blocks", 1
    run_cliste("train", photo_directory, *flags, "-o", "other.zarr")
    Image.fromarray(GRASS_PIXELS[:128, :128]).save("grass.png")
    run_cliste("encode", "grass.png", "--codec", "other.zarr", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--append", "--dtype", "int8", "-o", memory_path)
    summary = run_cliste("readback", memory_path, "-o", "after.zarr").err
    assert summary.count("written by codec") == 2
    scores = run_cliste("score", "before.zarr", "after.zarr", "--skip-bad", "--json")
    assert parse_json_rows(scores)[-1]["mse"] == 0
    result = run_cliste("readback", memory_path, "--codec", "other.zarr", "-o", "out", status=2)
    assert "does not descend" in result.err
    cues = "grass.png", photo_directory / "cat.png"
    for method in ("pixels", "vectors"):
        best_names = list_best_hits(run_cliste, *cues, "--memory", memory_path, "--by", method)
        assert best_names == ["grass.png", "cat.png"]


def test_forget_removes_the_name_percepts_and_thumbnail_from_disk(
    run_cliste, memory_path, photo_directory
):
    before = read_percept_bytes(memory_path)
    record = next(MemoryReader(memory_path).segments[0].iter_records(["percepts"], [1]))
    (thumbnail_shard,) = (path.read_bytes() for path in memory_path.glob("segment-*/dots/c.0"))
    byte_patterns = [
        b"cat.png",
        record.arrays["percepts"][3, :64].tobytes(),
        thumbnail_shard[len(thumbnail_shard) // 2 :][:64],  # compressed, so taken from the file
    ]

    def find_patterns_on_disk():
        contents = [path.read_bytes() for path in memory_path.rglob("*") if path.is_file()]
        return [any(pattern in content for content in contents) for pattern in byte_patterns]

    assert all(find_patterns_on_disk())
    for _ in range(2):  # a repeated call succeeds too
        run_cliste("forget", "cat.png", "--memory", memory_path)
    assert not any(find_patterns_on_disk())
    expected = {name: before[name] for name in ("astronaut.png", "coffee.jpg")}
    assert read_percept_bytes(memory_path) == expected
    cue_path = photo_directory / "cat.png"
    assert "none" in run_cliste("cue-retrieve", cue_path, "--memory", memory_path, status=1).out


def test_repeated_bind_restores_forgotten_pictures_only_with_overwrite(
    run_cliste, memory_path, store_directory
):
    run_cliste("forget", "cat.png", "--memory", memory_path)
    for flags, expected_count in (((), 2), (("--overwrite",), 3)):
        run_cliste("bind", store_directory / "latents.zarr", *flags, "-o", memory_path)
        assert len(MemoryReader(memory_path).names) == expected_count


def test_open_reader_keeps_its_snapshot_during_forget(memory_path):
    with MemoryReader(memory_path) as reader:
        writer_thread = threading.Thread(target=forget_pictures, args=({"cat.png"}, memory_path))
        writer_thread.start()
        while open_group(memory_path).attrs["pictures"] == 3:
            assert writer_thread.is_alive()
            writer_thread.join(0.02)
        assert len(list(reader.iter_latents())) == 3
    writer_thread.join()
    assert len(list(memory_path.glob("segment-*"))) == 1


def test_random_appends_forgets_and_merges_match_a_list_of_names(run_cliste):
    rng = np.random.default_rng(0)
    percepts_by_name = {}
    for index in range(6):
        pixels = GRASS_PIXELS[80 * index :][: 50 + 5 * index, : 50 + 30 * index]
        Image.fromarray(pixels).save(f"{index}.png")
        run_cliste("encode", f"{index}.png", "-o", f"l{index}.zarr")
        run_cliste("bind", f"l{index}.zarr", "-o", f"m{index}.zarr")
        percepts_by_name |= read_percept_bytes(f"m{index}.zarr")
    path = "0.zarr"
    run_cliste("bind", "l0.zarr", "--append", "-o", path)
    expected_names = ["0.png"]
    for step in range(1, 25):
        index, operation = rng.integers(6), rng.choice(["append", "append", "forget", "merge"])
        if operation == "forget" and expected_names:
            forgotten_name = expected_names.pop(rng.integers(len(expected_names)))
            run_cliste("forget", forgotten_name, "--memory", path)
        else:
            if operation == "merge":
                run_cliste("merge", path, f"m{index}.zarr", "-o", f"{step}.zarr")
                path = f"{step}.zarr"
            else:
                run_cliste("bind", f"l{index}.zarr", "--append", "-o", path)
            expected_names = list(dict.fromkeys([*expected_names, f"{index}.png"]))
        expected_items = [(name, percepts_by_name[name]) for name in expected_names]
        assert list(read_percept_bytes(path).items()) == expected_items
        assert set(os.listdir(path)) == {"zarr.json", *open_group(Path(path)).member_names}
        if expected_names:
            assert list_best_hits(run_cliste, *expected_names, "--memory", path) == expected_names


@pytest.fixture
def latents_shards(run_cliste, photo_directory):
    """Copy the photographs to the directory `in`, and return the paths of its four shards."""
    shutil.copytree(photo_directory, "in")
    paths = [f"l{index}.zarr" for index in range(4)]
    for index, path in enumerate(paths):
        run_cliste("encode", "in", "--shard", f"{index}/4", "-o", path)
    return paths


def test_merged_shards_equal_the_unsharded_result(run_cliste, latents_shards, store_directory):
    unsharded_path = store_directory / "memory.zarr"
    for index, path in enumerate(latents_shards):
        run_cliste("bind", path, "-o", f"m{index}.zarr")
    run_cliste("merge", *(f"m{index}.zarr" for index in (2, 0, 3, 1)), "-o", "m.zarr")
    run_cliste("merge", *latents_shards, "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "-o", "bound.zarr")
    merged, bound = read_percept_bytes("m.zarr"), read_percept_bytes("bound.zarr")
    assert list(merged.items()) == list(bound.items())
    assert MemoryReader("m.zarr").entries == MemoryReader(unsharded_path).entries
    for index in range(2):
        shard_flags = "--shard", f"{index}/2"
        run_cliste("readback", "m.zarr", *shard_flags, "-o", "out")
        run_cliste("cue-retrieve", "in", "--memory", "m.zarr", *shard_flags, "-o", f"h{index}.zarr")
    expected_psnr = compute_mean_psnr(run_cliste, "in", unsharded_path)
    assert compute_mean_psnr(run_cliste, "in", "out") == pytest.approx(expected_psnr, abs=0.05)
    run_cliste("merge", "h1.zarr", "h0.zarr", "-o", "h.zarr")
    assert list(zarr.open_group("h.zarr", mode="r")["names"][:]) == sorted(os.listdir("in"))


def test_merge_rejects_missing_repeated_and_inconsistent_shards(run_cliste, latents_shards):
    def get_merge_error(*indices):
        paths = (latents_shards[index] for index in indices)
        return run_cliste("merge", *paths, "-o", "bad.zarr", status=2).err

    assert "shard 3/4 is missing" in get_merge_error(0, 1, 2)
    assert "shard 1/4 is given twice" in get_merge_error(0, 1, 1, 2, 3)
    shutil.copy("in/astronaut.png", "in/cat.png")
    run_cliste("encode", "in", "--shard", "0/4", "-o", latents_shards[0], "--overwrite")
    assert "another input list" in get_merge_error(0, 1, 2, 3)


@pytest.mark.parametrize("corruption", ["delete", "truncate", "flip_bit"])
def test_verify_names_any_corrupt_file(run_cliste, memory_path, corruption):
    for path in sorted(path for path in memory_path.rglob("*") if path.is_file()):
        content = path.read_bytes()
        middle = len(content) // 2
        path.unlink()
        if corruption == "truncate":
            path.write_bytes(content[:middle])
        elif corruption == "flip_bit":
            path.write_bytes(
                content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
            )
        assert path.parent.name in run_cliste("info", memory_path, "--verify", status=1).out
        path.write_bytes(content)
    run_cliste("info", memory_path, "--verify")


def test_corrupt_chunk_affects_only_its_own_picture(run_cliste, store_directory):
    bind_arguments = "bind", store_directory / "latents.zarr", "--dtype", "complex128"
    run_cliste(*bind_arguments, "-o", "m.zarr")
    (shard_path,) = Path("m.zarr").glob("segment-*/percepts/c.*")
    with shard_path.open("r+b") as file:
        file.seek(10)
        file.write(b"damage")
    error_rows = parse_json_rows(run_cliste("info", "m.zarr", "--verify", "--json", status=1))
    assert [row["picture"] for row in error_rows] == [None, "astronaut.png"]
    run_cliste("readback", "m.zarr", "--name", "coffee.jpg", "-o", "one.png")
    assert str(shard_path) in run_cliste("readback", "m.zarr", "-o", "out", status=2).err
    run_cliste("readback", "m.zarr", "--skip-bad", "-o", "out")
    assert sorted(os.listdir("out")) == ["cat.png", "coffee.png"]
    assert "corrupt" in run_cliste(*bind_arguments, "-o", "m.zarr", status=2).err


@pytest.mark.parametrize(
    ("array_name", "values", "message"),
    [
        ("names", ["../out.png", "a", "b"], "outside the output directory"),
        ("names", ["/dev/null/out.png", "a", "b"], "outside the output directory"),
        ("sizes", [[2**30, 2**30]] * 3, "expected picture sizes"),
        ("sizes", [[9999, 9999]] * 3, "does not fit"),
    ],
)
def test_readback_rejects_invalid_stored_names_and_sizes(
    run_cliste, memory_path, array_name, values, message
):
    segment_path = MemoryReader(memory_path).segments[0].group.path
    zarr.open_array(segment_path / array_name, mode="r+")[:] = values
    assert message in run_cliste("readback", memory_path, "-o", "deep/out", status=2).err
    assert not list(Path().rglob("*.png"))


def test_newer_format_version_asks_for_an_upgrade(run_cliste, memory_path):
    write_group_metadata(memory_path, open_group(memory_path).attrs | {"format_version": 99})
    assert "upgrade cliste" in run_cliste("info", memory_path, status=2).err


def test_bundle_with_default_roles_is_lossless(run_cliste, photo_directory, store_directory):
    run_cliste("bundle", photo_directory, "-o", "b.zarr")
    run_cliste("readback", "b.zarr", "-o", "all")
    latents_psnr = compute_mean_psnr(run_cliste, photo_directory, store_directory / "latents.zarr")
    bundle_psnr = compute_mean_psnr(run_cliste, photo_directory, "all")
    assert bundle_psnr == pytest.approx(latents_psnr, abs=0.01)


def test_bundle_with_random_roles_returns_a_role_with_crosstalk(
    run_cliste, photo_directory, store_directory
):
    role_flags = "--role", "a", "--role", "b", "--role", "c", "--roles", "random"
    run_cliste("bundle", photo_directory, *role_flags, "--dim", 65536, "-o", "r.zarr")
    run_cliste("readback", "r.zarr", "--role", "b", "-o", "b.png")
    latents_psnr = compute_mean_psnr(run_cliste, photo_directory, store_directory / "latents.zarr")
    role_psnr = compute_mean_psnr(run_cliste, photo_directory / "cat.png", "b.png")
    assert 22 < role_psnr < latents_psnr - 2
