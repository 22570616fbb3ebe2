"""`sync` follows added, changed, moved and missing files, and is safe against unmounted drives."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw

from cliste_cli.errors import InputError
from cliste_cli.formats.library import reading, update
from cliste_cli.jobs.info import list_pictures, verify_store
from cliste_cli.jobs.sync import sync_directories

PHOTOGRAPHS = skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()


def make_picture(index):
    """Return crop `index` of 18 crops of `PHOTOGRAPHS` that do not overlap."""
    row, column = divmod(index // 3, 3)
    return Image.fromarray(PHOTOGRAPHS[index % 3][row * 140 :, column * 140 :][:128, :136])


def save_picture(index, path):
    """Save picture `index` at `path`, creating its directory."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    make_picture(index).save(path)


def sync_and_count(directory="lib", memory_path="m.zarr", **options):
    """Sync `directory` to `memory_path`, and return the counts that are not zero, by name."""
    result = sync_directories(directory, memory_path, **options)
    counts = {name: getattr(result, name) for name in ("added", "changed", "moved", "gone")}
    counts["bad"] = len(result.skipped)
    return {name: count for name, count in counts.items() if count}


def get_source_paths(memory_path="m.zarr"):
    """Return the relative path of each picture's file in `memory_path`, or None, by name."""
    return {
        row["name"]: row["path"] and os.path.relpath(row["path"])
        for row in list_pictures(memory_path)
    }


def list_segments():
    """Return the paths of the segments in m.zarr."""
    return set(Path("m.zarr").glob("segment-*"))


def search_for_crop(run_cliste, index, status=0, flags=()):
    """Return the hits in m.zarr for the crop of picture `index` at x = 20, y = 10."""
    make_picture(index).crop((20, 10, 120, 110)).save("cue.png")
    arguments = "cue-retrieve", "cue.png", "--memory", "m.zarr", "--json", *flags
    return json.loads(run_cliste(*arguments, status=status).out)["hits"]


def modify_library():
    """Add, change, move, delete and touch one file each in lib/."""
    save_picture(10, "lib/new.png")
    save_picture(11, "lib/a/0.png")
    Path("lib/a/2.png").rename("lib/b/two.png")
    Path("lib/a/4.png").unlink()
    os.utime("lib/a/6.png")


@pytest.fixture
def decoded_names(monkeypatch):
    """A list that collects the name of each picture that `sync` decodes."""
    names, read_picture = [], reading.read_picture

    def record_and_read(path, name, *arguments):
        names.append(name)
        return read_picture(path, name, *arguments)

    monkeypatch.setattr(reading, "read_picture", record_and_read)
    return names


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Pictures 0 to 9, the even ones in lib/a/ and the odd ones in lib/b/, synced to m.zarr."""
    monkeypatch.chdir(tmp_path)
    for index in range(10):
        save_picture(index, f"lib/{'ab'[index % 2]}/{index}.png")
    assert sync_and_count() == {"added": 10}


@pytest.fixture
def modified_library(library):
    """The library after `modify_library` and a second sync."""
    modify_library()
    sync_directories("lib", "m.zarr")


def test_sync_reports_added_changed_moved_and_missing_files(run_cliste, library):
    modify_library()
    printed = run_cliste("sync", "lib", "-o", "m.zarr")
    assert "1 added, 1 changed, 1 moved, 1 gone, 0 bad" in printed.err
    assert printed.out == "m.zarr\n"


def test_sync_encodes_only_new_content_and_keeps_existing_segments(library, decoded_names):
    old_segments = list_segments()
    modify_library()
    sync_directories("lib", "m.zarr")
    assert sorted(decoded_names) == ["a/0.png", "new.png"]
    assert old_segments < list_segments()


def test_search_returns_current_names_and_paths_after_sync(run_cliste, modified_library):
    for index, name in {10: "new.png", 11: "a/0.png", 2: "b/two.png", 3: "b/3.png"}.items():
        hit = search_for_crop(run_cliste, index)[0]
        assert (hit["name"], hit["x"], hit["y"]) == (name, 20, 10)
        assert hit["path"] == str(Path("lib", name).resolve())
    missing_file_hits = search_for_crop(run_cliste, 4)
    assert [(hit["name"], hit["path"]) for hit in missing_file_hits] == [("a/4.png", None)]


def test_search_does_not_return_a_replaced_picture(run_cliste, modified_library):
    non_matching_hits = search_for_crop(run_cliste, 0, status=1, flags=["--top", 20])
    assert {hit["name"] for hit in non_matching_hits} <= set(get_source_paths())


def test_readback_returns_current_content_after_sync(run_cliste, modified_library):
    run_cliste("readback", "m.zarr", "-o", "out")
    for index, name in {11: "a/0.png", 2: "b/two.png", 9: "b/9.png"}.items():
        error = np.asarray(Image.open(f"out/{name}"), float) - np.asarray(make_picture(index))
        assert abs(error).mean() < 5


def test_merge_keeps_source_paths_and_sync_state(run_cliste, modified_library):
    run_cliste("merge", "m.zarr", "-o", "merged.zarr")
    assert get_source_paths("merged.zarr") == get_source_paths()
    assert sync_and_count("lib", "merged.zarr") == {"gone": 1}


def test_picture_of_missing_file_is_kept_until_sync_with_delete(library):
    old_segments = list_segments()
    modify_library()
    sync_directories("lib", "m.zarr")
    assert sync_and_count() == {"gone": 1}
    names = set(get_source_paths())
    assert "a/4.png" in names
    assert sync_and_count(delete=True) == {"gone": 1}
    assert set(get_source_paths()) == names - {"a/4.png"}
    assert not any(path.exists() for path in old_segments)
    assert verify_store("m.zarr") == []


def test_sync_without_new_content_opens_no_picture_and_imports_no_torch(library, run_shell):
    script = """
import sys
opened = []
sys.addaudithook(lambda event, arguments: event == "open" and opened.append(str(arguments[0])))
from cliste_cli.jobs.sync import sync_directories
sync_directories("lib", "m.zarr")
print(sum(path.endswith(".png") for path in opened), "torch" in sys.modules, "numba" in sys.modules)
"""
    Path("run_sync.py").write_text(script)
    root_metadata = Path("m.zarr/zarr.json").read_bytes()
    assert run_shell("python run_sync.py").stdout == "0 False False\n"
    assert Path("m.zarr/zarr.json").read_bytes() == root_metadata
    Path("lib/a").rename("lib/c")
    assert run_shell("python run_sync.py").stdout == "0 False False\n"
    assert get_source_paths()["c/0.png"] == "lib/c/0.png"


def test_sync_detects_an_edit_that_keeps_size_and_mtime(library):
    save_picture(10, "lib/x.bmp")
    sync_directories("lib", "m.zarr")
    old_stat = Path("lib/x.bmp").stat()
    save_picture(11, "lib/x.bmp")
    os.utime("lib/x.bmp", ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    assert sync_and_count() == {"changed": 1}


def test_sync_follows_swapped_and_overwritten_files_without_decoding(library, decoded_names):
    expected = {row["name"]: row["content"] for row in list_pictures("m.zarr")}
    for source, target in [("a/0", "t"), ("a/2", "a/0"), ("t", "a/2"), ("b/1", "b/3")]:
        Path(f"lib/{source}.png").replace(f"lib/{target}.png")
    assert sync_and_count() == {"moved": 3}
    expected["a/0.png"], expected["a/2.png"] = expected["a/2.png"], expected["a/0.png"]
    expected["b/3.png"] = expected.pop("b/1.png")
    assert {row["name"]: row["content"] for row in list_pictures("m.zarr")} == expected
    assert not decoded_names


def test_forget_also_erases_the_earlier_version_of_a_picture(run_cliste, library):
    (first_segment,) = list_segments()
    save_picture(10, "lib/a/0.png")
    sync_directories("lib", "m.zarr")
    assert first_segment.exists()
    run_cliste("forget", "a/0.png", "--memory", "m.zarr")
    assert not first_segment.exists()
    assert sync_and_count() == {"added": 1}


@pytest.mark.parametrize("directory_state", ["missing", "empty", "only notes"])
def test_delete_forgets_nothing_from_an_unmounted_directory(run_cliste, library, directory_state):
    save_picture(10, "other/x.png")
    Path("lib").rename("unmounted")
    if directory_state != "missing":
        Path("lib").mkdir()
    if directory_state == "only notes":
        Path("lib/notes.txt").touch()
    for _ in range(2):
        printed = run_cliste("sync", "lib", "other", "--delete", "-o", "m.zarr", status=2)
        assert "Nothing from there has been forgotten" in printed.err
        assert len(get_source_paths()) == 11


def test_force_keeps_pictures_in_unreadable_directory_or_behind_broken_link(library, monkeypatch):
    save_picture(10, "drive/x.png")
    Path("lib/link").symlink_to("../drive")
    sync_directories("lib", "m.zarr")
    Path("drive").rename("unmounted")
    scandir = os.scandir

    def scan_unless_denied(directory):
        if str(directory).endswith("lib/a"):
            raise PermissionError(13, "Permission denied")
        return scandir(directory)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_unless_denied)
        with pytest.raises(InputError, match="lib/a: Permission denied"):
            sync_directories("lib", "m.zarr", delete=True, force=True)
    assert len(get_source_paths()) == 11
    shutil.rmtree("lib/a")
    with pytest.raises(InputError, match="lib/link: No such file"):
        sync_directories("lib", "m.zarr", delete=True, force=True)
    assert len(get_source_paths()) == 6 and "link/x.png" in get_source_paths()
    Path("lib/link").unlink()
    assert sync_directories("lib", "m.zarr", delete=True).gone == 1


@pytest.mark.parametrize(
    ("mount_point", "has_new_file"), [("drive", False), ("drive", True), ("lib", True)]
)
def test_suspected_unmount_is_forgotten_only_with_force(
    run_cliste, library, mount_point, has_new_file
):
    save_picture(10, "drive/deep/x.png")
    Path("lib/link").symlink_to("../drive")
    sync_directories("lib", "m.zarr")
    Path(mount_point).rename("unmounted")
    Path(mount_point).mkdir()
    if has_new_file:
        save_picture(11, f"{mount_point}/new.png")
    for _ in range(2):
        assert "--force" in run_cliste("sync", "lib", "--delete", "-o", "m.zarr", status=2).err
        assert len(get_source_paths()) == 11 + has_new_file
    run_cliste("sync", "lib", "--delete", "--force", "-o", "m.zarr")
    assert len(get_source_paths()) == 10 * (mount_point == "drive") + has_new_file
    run_cliste("sync", "lib", "--delete", "-o", "m.zarr")


@pytest.mark.parametrize("is_copied", [False, True])
def test_sync_follows_a_renamed_or_copied_directory(library, decoded_names, is_copied):
    if is_copied:
        shutil.copytree("lib", "new", copy_function=shutil.copyfile)
        shutil.rmtree("lib")
    else:
        Path("lib").rename("new")
    save_picture(10, "new/a/0.png")
    Path("new/a/2.png").rename("new/2.png")
    Path("new/a/4.png").unlink()
    assert sync_and_count("new") == {"changed": 1, "moved": 8} | ({} if is_copied else {"gone": 1})
    assert decoded_names == ["a/0.png"]
    source_paths = get_source_paths()
    assert source_paths == {name: f"new/{name}" for name in source_paths} | {"a/4.png": None}
    sync_directories("new", "m.zarr", delete=True)
    assert ("a/4.png" in get_source_paths()) == is_copied, "a copy may be a partial backup"


def test_sync_keeps_pictures_from_other_directories_and_from_bind(run_cliste, library):
    save_picture(10, "card/a/0.png")
    save_picture(11, "bound/x.png")
    save_picture(12, "bound/y.png")
    run_cliste("encode", "bound", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--append", "-o", "m.zarr")
    save_picture(13, "card/x.png")
    save_picture(12, "card/y.png")
    Path("lib").rename("unmounted")
    assert sync_and_count("card", delete=True) == {"added": 2}
    expected = {"card/a/0.png": "card/a/0.png", "card/x.png": "card/x.png", "y.png": "card/y.png"}
    assert {name: path for name, path in get_source_paths().items() if path} == expected
    assert len(get_source_paths()) == 14


def test_bad_file_is_reported_once_and_retried_when_it_changes(run_cliste, library):
    Path("lib/truncated.png").write_bytes(Path("lib/a/0.png").read_bytes()[:900])
    Path("lib/notes.txt").write_text("June")
    save_picture(10, "lib/z.png")
    stderr = run_cliste("sync", "lib", "-o", "m.zarr").err
    assert "truncated.png: " in stderr
    assert "1 added, 0 changed, 0 moved, 0 gone, 1 bad" in stderr
    assert "1 other file (1 .txt)" in stderr
    save_picture(11, "lib/zz.png")
    assert "truncated.png" not in run_cliste("sync", "lib", "-o", "m.zarr").err
    assert list(sync_directories("lib", "m.zarr").skipped) == ["truncated.png"]
    save_picture(12, "lib/truncated.png")
    assert sync_and_count() == {"added": 1}
    Path("lib/truncated.png").write_bytes(b"")
    assert sync_and_count(delete=True) == {"bad": 1}
    assert "truncated.png" in get_source_paths()


def test_pages_are_moved_and_replaced_with_their_file(library):
    later_pages = [make_picture(11), make_picture(12)]
    make_picture(10).save("lib/scan.tif", save_all=True, append_images=later_pages)
    assert sync_and_count() == {"added": 3}
    Path("lib/scan.tif").rename("lib/deed.tif")
    assert sync_and_count() == {"moved": 3}
    make_picture(13).save("lib/deed.tif", save_all=True, append_images=[make_picture(14)])
    assert sync_and_count() == {"changed": 2}
    assert [name for name in get_source_paths() if "#" in name] == ["deed#1.tif", "deed#2.tif"]


def test_interrupted_sync_resumes_and_leaves_few_segments(run_cliste, monkeypatch, decoded_names):
    for index in range(18):
        save_picture(index, f"lib/{index:02d}.png")
    monkeypatch.setattr(update, "INITIAL_COMMIT_INTERVAL", 0)
    commit_files, picture_counts = update.SyncExecutor._commit_files, []

    def commit_and_interrupt_at_twelve(self, *arguments):
        commit_files(self, *arguments)
        picture_counts.append(len(get_source_paths()))
        if len(picture_counts) == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(update.SyncExecutor, "_commit_files", commit_and_interrupt_at_twelve)
    run_cliste("sync", "lib", "-o", "m.zarr", status=130)
    assert picture_counts == list(range(1, 13))
    decoded_names.clear()
    assert sync_and_count() == {"added": 6}
    assert len(decoded_names) == 6
    assert len(list_segments()) <= 4


def get_box(hit):
    """Return the x, y, width and height of `hit`."""
    return [hit[key] for key in ("x", "y", "width", "height")]


def test_photographs_but_not_text_are_downscaled_and_hits_use_original_coordinates(run_cliste):
    Path("lib").mkdir()
    photo = Image.fromarray(PHOTOGRAPHS[0]).resize((1603, 1501), Image.Resampling.LANCZOS)
    photo.save("lib/photo.jpg", quality=90)
    page = Image.new("RGB", (1600, 1500), "white")
    for line in range(30):
        ImageDraw.Draw(page).text((40, 40 * line), f"line {line} of small print " * 4, "black")
    page.save("lib/page.jpg")
    photo.crop((500, 200, 900, 600)).save("cue.png")
    sync_directories("lib", "m.zarr")
    widths = {row["name"]: (row["width"], row["stored_width"]) for row in list_pictures("m.zarr")}
    assert widths == {"photo.jpg": (1603, 802), "page.jpg": (1600, 1600)}
    arguments = "cue.png", "--memory", "m.zarr", "--json", "--max-scale", 1, "-o", "hits.zarr"
    (hit,) = json.loads(run_cliste("cue-retrieve", *arguments).out)["hits"]
    assert get_box(hit) == pytest.approx([500, 200, 400, 400], abs=3)
    assert hit["corners"][2] == pytest.approx([900, 600], abs=3)
    photo.reduce(2).crop((250, 100, 450, 300)).save("halved.png")
    for cue_path in ("cue.png", "halved.png"):
        arguments = cue_path, "--memory", "m.zarr", "--json", "--by", "vectors"
        (hit,) = json.loads(run_cliste("cue-retrieve", *arguments).out)["hits"]
        assert hit["match"] and get_box(hit) == pytest.approx([500, 200, 400, 400], abs=3)
    assert sync_and_count(full_size=True) == {"changed": 1}
    assert all(row["width"] == row["stored_width"] for row in list_pictures("m.zarr"))


def test_merged_shards_need_no_further_sync(run_cliste, library, decoded_names):
    for index in range(3):
        run_cliste("sync", "lib", "--shard", f"{index}/3", "-o", f"{index}.zarr")
    run_cliste("merge", "0.zarr", "1.zarr", "2.zarr", "-o", "all.zarr")
    assert sync_and_count("lib", "all.zarr") == {}
    assert get_source_paths("all.zarr") == get_source_paths()
    assert len(decoded_names) == 10


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("nowhere -o new.zarr", "no such directory"),
        ("empty -o new.zarr", "no pictures"),
        ("lib/a/0.png -o new.zarr", "is not a directory"),
        ("lib --quality 0 -o new.zarr", "--quality"),
        ("lib -o lib", "choose another -o"),
        ("lib -o lib/a", "not a cliste store"),
    ],
)
def test_invalid_arguments_fail_without_creating_files(
    run_cliste, library, arguments, expected_message
):
    Path("empty").mkdir()
    original_paths = sorted(Path().rglob("*"))
    assert expected_message in run_cliste("sync", *arguments.split(), status=2).err
    assert sorted(Path().rglob("*")) == original_paths


def test_non_ascii_names_are_the_same_in_the_c_locale(library, run_shell):
    save_picture(10, "lib/café.png")
    save_picture(10, "lib/日本/b.png")
    save_picture(11, os.fsdecode(b"lib/latin\xe9.png"))
    assert sync_and_count() == {"added": 2, "bad": 1}
    Path("lib/café.png").rename("lib/thé.png")
    cliste = "LC_ALL=C PYTHONCOERCECLOCALE=0 PYTHONUTF8=0 cliste"  # as under cron
    process = run_shell(f"{cliste} sync lib -o m.zarr | {cliste} copies --json")
    assert "0 added, 0 changed, 1 moved, 0 gone, 1 bad" in process.stderr
    row = json.loads(process.stdout)
    assert {Path(row[key]).name for key in ("first_path", "second_path")} == {"thé.png", "b.png"}
