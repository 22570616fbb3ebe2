"""The cost of `sync`: on 12-megapixel photographs, and on updates to 100,000 tiny files."""

import json
from argparse import ArgumentParser
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness import (
    BENCH_DIRECTORY,
    CommandMeasurement,
    enter_workspace,
    measure_disk_usage,
    print_row,
    print_table_header,
    run_command,
)
from PIL import Image

type CueSources = dict[str, tuple[str, int, int]]  # by cue name: the picture's name, x and y

# Each photograph is a mosaic of 6×8 pictures, cropped to this size.
HEIGHT = 3000
WIDTH = 4000
DISTINCT_COUNT = 5  # the first mosaics, which have no picture in common
CROPS_PER_PHOTOGRAPH = 20
CROP_SIZE = 400  # pixels
MAX_POSITION_ERROR = 40  # pixels, summed over x and y


def write_photographs(photograph_count: int) -> CueSources:
    """Write `photograph_count` mosaics to photos/, and return the source of each cue.

    The first DISTINCT_COUNT are also linked in distinct/. Their crops and thumbnails go to cues/.
    """
    tile_paths, rng = cycle(sorted(Path("data/cid22").glob("*.jpg"))), np.random.default_rng(0)
    cue_sources: CueSources = {}
    for directory in ("photos", "distinct", "cues"):
        Path(directory).mkdir()
    for index in range(photograph_count):
        rows = [
            np.hstack([np.asarray(cv2.imread(str(path))) for path in islice(tile_paths, 8)])
            for _ in range(6)
        ]
        mosaic, name = np.vstack(rows)[:HEIGHT, :WIDTH], f"{index}.jpg"
        cv2.imwrite(f"photos/{name}", mosaic, [cv2.IMWRITE_JPEG_QUALITY, 92])
        if index >= DISTINCT_COUNT:
            continue
        Path("distinct", name).hardlink_to(Path("photos", name))
        thumbnail = cv2.resize(mosaic, (160, 120), interpolation=cv2.INTER_AREA)
        cv2.imwrite(f"cues/copy-{index}.png", thumbnail)
        cue_sources[f"copy-{index}.png"] = name, 0, 0
        origin_limits = WIDTH - CROP_SIZE, HEIGHT - CROP_SIZE
        for x, y in rng.integers(origin_limits, size=(CROPS_PER_PHOTOGRAPH, 2)).tolist():
            cue_name = f"crop-{index}-{x}-{y}.png"
            cv2.imwrite(f"cues/{cue_name}", mosaic[y : y + CROP_SIZE, x : x + CROP_SIZE])
            cue_sources[cue_name] = name, x, y
    return cue_sources


def measure_photographs(photograph_count: int) -> None:
    """Print the time, size and recall of a memory of `photograph_count` large photographs."""
    cue_sources = write_photographs(photograph_count)
    run_command("cliste sync distinct -o distinct.zarr")
    print_table_header(f"{photograph_count} photographs", "wall", "CPU", "peak")
    decode_command = f"python {BENCH_DIRECTORY}/baseline_programs.py decode_pictures photos"
    print_row("OpenCV decodes them", run_command(decode_command))
    print_row("first sync", run_command("cliste sync photos -o photos.zarr"))

    bytes_by_part = json.loads(run_command("cliste info photos.zarr --json").stdout)["bytes_of"]
    byte_counts = measure_disk_usage(Path("photos")), *bytes_by_part.values()
    print_table_header("KB per photograph", "file", *bytes_by_part)
    print_row("", *(byte_count // photograph_count // 1000 for byte_count in byte_counts))

    outcomes_by_kind: dict[str, list[bool]] = {"crop": [], "copy": []}
    search_output = run_command("cliste cue-retrieve cues --memory distinct.zarr --json").stdout
    for answer in map(json.loads, search_output.splitlines()):
        name, x, y = cue_sources[answer["cue"]]
        is_found = any(
            hit["match"]
            and hit["name"] == name
            and abs(hit["x"] - x) + abs(hit["y"] - y) < MAX_POSITION_ERROR
            for hit in answer["hits"]
        )
        outcomes_by_kind[answer["cue"].partition("-")[0]].append(is_found)
    print_table_header("matched at the right position", f"{CROP_SIZE} px crops", "160 px copies")
    print_row("", *(f"{sum(found)} of {len(found)}" for found in outcomes_by_kind.values()))


def write_tiny_picture(seed: int, output_path: Path) -> None:
    """Write a 32×32 picture of smooth random colours, determined by `seed`, to `output_path`."""
    output_path.parent.mkdir(parents=True, exist_ok=True)
    colours = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    Image.fromarray(colours).resize((32, 32), Image.Resampling.BICUBIC).save(output_path)


def measure_sync(flags: str = "") -> tuple[CommandMeasurement, str]:
    """Sync tiny/ with `flags`. Return the measurement, and the size of new or changed files."""

    def scan_memory_files() -> set[tuple[Path, int, int]]:
        stats = ((path, path.stat()) for path in Path("tiny.zarr").rglob("*") if path.is_file())
        return {(path, stat.st_mtime_ns, stat.st_size) for path, stat in stats}

    old_files = scan_memory_files()
    measurement = run_command(f"cliste sync tiny -o tiny.zarr {flags}")
    written_bytes = sum(size for *_, size in scan_memory_files() - old_files)
    return measurement, f"{written_bytes / 1e6:.2f} MB"


def measure_updates(file_count: int) -> None:
    """Print the cost of the first sync of `file_count` tiny files, and of later ones."""
    paths = [Path(f"tiny/{index // 200:03d}/IMG_{index:06d}.jpg") for index in range(file_count)]
    for index, path in enumerate(paths):
        write_tiny_picture(index, path)
    print_table_header(f"{file_count} files", "wall", "CPU", "peak", "written")
    print_row("first sync", *measure_sync())
    find_runs = (run_command("find tiny -printf '%s %T@' > /dev/null") for _ in range(3))
    print_row("find", min(find_runs, key=lambda measurement: measurement.cpu_seconds), "")
    unchanged_runs = (measure_sync() for _ in range(3))
    print_row("nothing changed", *min(unchanged_runs, key=lambda run: run[0].cpu_seconds))

    selected_paths = paths[file_count // 20 :: file_count // 8]
    added_paths = [Path(f"tiny/new/{index}.jpg") for index in range(3)]
    for seed, path in enumerate([*selected_paths[:3], *added_paths], file_count):
        write_tiny_picture(seed, path)
    for path in selected_paths[3:5]:
        path.rename(Path("tiny/new", path.name))
    for path in selected_paths[5:7]:
        path.unlink()
    print_row("3 added, 3 edited, 2 moved, 2 deleted", *measure_sync())
    print_row("then --delete, which erases their bytes", *measure_sync("--delete"))
    segment_count = len(list(Path("tiny.zarr").glob("segment-*")))
    print_row(f"{segment_count} segments in the end", *[""] * 4)


def main() -> None:
    """Print the tables of both benchmarks."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=int, default=100, help="their number; 0 skips them")
    parser.add_argument("--files", type=int, default=100_000, help="at least 8; 0 skips them")
    with enter_workspace(parser) as arguments:
        if arguments.photographs:
            measure_photographs(arguments.photographs)
        if arguments.files:
            measure_updates(arguments.files)


if __name__ == "__main__":
    main()
