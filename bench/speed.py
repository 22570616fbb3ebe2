"""The speed of every command, from the shell and from Python, compared with a baseline program.

Each workload is a directory whose inputs have the same names, so one command line serves them all.
The first run in a new checkout includes compiling the loops that only large inputs reach.
"""

import shutil
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness import (
    BENCH_DIRECTORY,
    CommandMeasurement,
    enter_workspace,
    print_row,
    print_table_header,
    run_command,
)
from inputs.derived import write_derived_pictures

from cliste_cli import api

# The number of pictures, cues, frames or training steps in a workload.
SMALL_COUNT = 4
LARGE_COUNT = 250
EXTREME_WORKLOADS = {  # by label: the pictures' count, width and height, and the cases to run
    "5,000 of 128×128": (
        (5000, 128, 128),
        ("sync", "store", "readback", "info", "forget", "merge"),
    ),
    "one of 50 megapixels": ((1, 8660, 5774), ("sync", "store", "readback")),
}
FIRST_RUN_CASES = (  # also timed with an empty numba cache
    "sync",
    "cue-retrieve",
    "bind",
    "bind --quality",
    "readback, packed",
    "atoms-learn",
    "complete",
)
RUN_BASELINE = f"{sys.executable} {BENCH_DIRECTORY}/baseline_programs.py"
BASELINE_COMMANDS = {
    "decoding": f"{RUN_BASELINE} decode_pictures photos",
    "decoding the subset": f"{RUN_BASELINE} decode_pictures subset",
    "decoding the clip": "ffmpeg -v error -i clip.mp4 -f null -",
    "converting": f"{RUN_BASELINE} convert_to_png photos out",
    "hashing": "find memory.zarr -type f -exec sha256sum {} +",
    "importing zarr": "python -c 'import zarr'",
    "importing torch": "python -c 'import torch, zarr'",
    "scikit-image": f"{RUN_BASELINE} compare_pictures photos readbacks",
    "OpenCV FSR": f"{RUN_BASELINE} inpaint_pictures holes out",
    "DIS flow": f"{RUN_BASELINE} extrapolate_video clip.mp4",
}
INPUT_RECIPES = {  # by file name: the command that creates it, when a command line first names it
    "subset": "mkdir subset && ls photos/* | sed -n 1~8p | xargs cp -t subset",
    "latents.zarr": "cliste encode photos -o latents.zarr",
    "memory.zarr": "cliste bind latents.zarr -o memory.zarr",
    "library.zarr": "cliste sync photos -o library.zarr",
    "readbacks": "cliste readback memory.zarr -o readbacks",
    "other.zarr": "cliste encode subset --prefix other -o other.zarr",
    "second.zarr": "cliste bind other.zarr -o second.zarr",
    "cues.zarr": "cliste synth cues photos --count {count} --edit all --jpeg 80 -o cues.zarr",
    "holes": "cliste synth cues subset --count $(ls subset | wc -l) --size 320 --hide block"
    " --share 0.03 -o holes",
    "clip.mp4": "ffmpeg -v error -i ../data/video/bikes.mp4 -frames:v {count} -crf 18 clip.mp4",
}


class SpeedCase(NamedTuple):
    """One operation, as a command and as an API call. The names of its outputs begin with "out"."""

    arguments: str  # of `cliste`, where {count} stands for the workload's count
    call_api: Callable[[int], object]  # takes the workload's count
    baseline_name: str  # a key of BASELINE_COMMANDS
    setup_command: str = "true"  # runs before each measurement


COPY_MEMORY_COMMAND = "cp -r memory.zarr out.zarr"
CASES = {
    "sync": SpeedCase(
        "sync photos -o out.zarr", lambda _: api.sync("photos", "out.zarr"), "decoding"
    ),
    "sync, nothing new": SpeedCase(
        "sync photos -o library.zarr",
        lambda _: api.sync("photos", "library.zarr"),
        "importing zarr",
    ),
    "cue-retrieve": SpeedCase(
        "cue-retrieve cues.zarr --memory library.zarr",
        lambda _: api.search("cues.zarr", "library.zarr"),
        "decoding",
    ),
    "copies": SpeedCase("copies library.zarr", lambda _: api.copies("library.zarr"), "decoding"),
    "encode": SpeedCase(
        "encode photos -o out.zarr", lambda _: api.encode("photos", "out.zarr"), "decoding"
    ),
    "bind": SpeedCase(
        "bind latents.zarr -o out.zarr",
        lambda _: api.bind_latents("latents.zarr", "out.zarr"),
        "decoding",
    ),
    "bind --quality": SpeedCase(
        "bind latents.zarr --quality 85 -o out.zarr",
        lambda _: api.bind_latents("latents.zarr", "out.zarr", quality=85),
        "decoding",
    ),
    "store": SpeedCase(
        "encode photos -o out-latents.zarr | cliste bind -o out.zarr",
        lambda _: api.create("photos", "out.zarr"),
        "decoding",
    ),
    "readback": SpeedCase(
        "readback memory.zarr -o out", lambda _: api.readback("memory.zarr", "out"), "converting"
    ),
    "readback, packed": SpeedCase(
        "readback library.zarr -o out", lambda _: api.readback("library.zarr", "out"), "converting"
    ),
    "score": SpeedCase(
        "score photos readbacks", lambda _: api.score("photos", "readbacks"), "scikit-image"
    ),
    "info": SpeedCase("info memory.zarr", lambda _: api.info("memory.zarr"), "importing zarr"),
    "info --verify": SpeedCase(
        "info memory.zarr --verify", lambda _: api.verify("memory.zarr"), "hashing"
    ),
    "bind --append": SpeedCase(
        "bind other.zarr --append -o out.zarr",
        lambda _: api.bind_latents("other.zarr", "out.zarr", append=True),
        "hashing",
        COPY_MEMORY_COMMAND,
    ),
    "forget": SpeedCase(
        "forget 000000.jpg --memory out.zarr",
        lambda _: api.forget("000000.jpg", "out.zarr"),
        "hashing",
        COPY_MEMORY_COMMAND,
    ),
    "merge": SpeedCase(
        "merge memory.zarr second.zarr -o out.zarr",
        lambda _: api.merge(["memory.zarr", "second.zarr"], "out.zarr"),
        "hashing",
    ),
    "sheet": SpeedCase(
        "sheet memory.zarr -o out.png",
        lambda _: api.sheet("memory.zarr", "out.png"),
        "importing torch",
    ),
    "bundle": SpeedCase(
        "bundle subset -o out.zarr",
        lambda _: api.bundle_pictures("subset", "out.zarr"),
        "importing torch",
    ),
    "train": SpeedCase(
        "train photos --steps {count} --width 48 --blocks 2 --batch 8 -o out.zarr",
        lambda count: api.train("photos", "out.zarr", steps=count, width=48, blocks=2, batch=8),
        "importing torch",
    ),
    "continue": SpeedCase(
        "continue photos --memory second.zarr --steps 10 --batch 4 --cues {count} -o out.zarr",
        lambda count: api.continue_(
            "photos", "second.zarr", "out.zarr", steps=10, batch=4, cues=count
        ),
        "importing torch",
    ),
    "atoms-learn": SpeedCase(
        "atoms-learn subset -o out.zarr",
        lambda _: api.learn_atoms("subset", "out.zarr"),
        "decoding the subset",
    ),
    "complete": SpeedCase(
        "complete holes -o out", lambda _: api.complete("holes", "out"), "OpenCV FSR"
    ),
    "predict-video": SpeedCase(
        "predict-video clip.mp4 -o out.zarr",
        lambda _: api.predict_video("clip.mp4", "out.zarr"),
        "DIS flow",
    ),
    "predict-video --events": SpeedCase(
        "predict-video clip.mp4 --events",
        lambda _: list(api.find_events("clip.mp4")),
        "decoding the clip",
    ),
    "synth cues": SpeedCase(
        "synth cues photos --count {count} --edit all -o out",
        lambda count: api.synth_cues("photos", "out", api.Damage(), edits=["all"], count=count),
        "converting",
    ),
    "synth room": SpeedCase(
        "synth room --frames {count} -o out",
        lambda count: api.synth_room("out", api.Room(frames=count)),
        "importing zarr",
    ),
    "synth plain": SpeedCase(
        "synth plain --count {count} -o out",
        lambda count: api.synth_plain("out", count=count),
        "importing zarr",
    ),
    "synth text": SpeedCase(
        "synth text --count {count} -o out",
        lambda count: api.synth_text("out", count=count),
        "importing zarr",
    ),
    "synth worlds": SpeedCase(
        "synth worlds --count {count} -o out",
        lambda count: api.synth_worlds("out", count=count),
        "importing zarr",
    ),
}


def create_inputs(command_line: str, count: int) -> None:
    """Create the missing inputs that `command_line` names, for a workload of `count` items."""
    for name in command_line.split():
        if name in INPUT_RECIPES and not Path(name).exists():
            recipe = INPUT_RECIPES[name].format(count=count)
            create_inputs(recipe.replace(name, ""), count)
            run_command(recipe)


def prepare_case(case: SpeedCase, count: int) -> None:
    """Create the inputs of `case` for `count` items, remove old outputs, and run its setup."""
    create_inputs(f"{case.setup_command} {case.arguments}", count)
    run_command(f"rm -rf out*; {case.setup_command}")


def time_command(case: SpeedCase, count: int, environment: str = "") -> CommandMeasurement:
    """Return the measurement of the command of `case` on `count` items.

    `environment` holds shell variable assignments. Exit status 1, a negative result, is allowed.
    """
    prepare_case(case, count)
    return run_command(f"{environment} cliste {case.arguments.format(count=count)}", (0, 1))


def time_api_call(case: SpeedCase, count: int) -> str:
    """Return the wall time of the API call of `case` on `count` items, as a table cell."""
    prepare_case(case, count)
    start_time = time.perf_counter()
    case.call_api(count)
    return f"{time.perf_counter() - start_time:.2f} s"


@cache
def time_baseline(baseline_name: str, working_directory: Path) -> float:
    """Return the wall seconds of `baseline_name`. `working_directory` is only a cache key."""
    run_command("rm -rf out*")
    return run_command(BASELINE_COMMANDS[baseline_name]).wall_seconds


def compare_with_baseline(measurement: CommandMeasurement, baseline_name: str) -> str:
    """Return a table cell with the wall time of `measurement` as a multiple of `baseline_name`."""
    baseline_seconds = time_baseline(baseline_name, Path.cwd())
    ratio = measurement.wall_seconds / baseline_seconds
    return f"{ratio:.2f} × {baseline_name} ({baseline_seconds:.2f} s)"


@contextmanager
def enter_workload(count: int) -> Iterator[None]:
    """Change to a directory whose photos/ holds the first `count` pictures of CID22."""
    photo_directory = Path(f"{count}/photos")
    if not photo_directory.exists():
        photo_directory.mkdir(parents=True)
        for index, path in enumerate(sorted(Path("data/cid22").glob("*.jpg"))[:count]):
            shutil.copyfile(path, photo_directory / f"{index:06d}.jpg")
    with chdir(photo_directory.parent):
        yield


def measure_commands(cases: dict[str, SpeedCase]) -> None:
    """Print the cost of each of `cases` on the small and the large workload."""
    small_titles = f"{SMALL_COUNT}: shell", "Python"
    large_titles = f"{LARGE_COUNT}: shell", "CPU", "peak", "Python"
    print_table_header("command", *small_titles, *large_titles, "shell / baseline")
    for name, case in cases.items():
        with enter_workload(SMALL_COUNT):
            time_api_call(case, SMALL_COUNT)  # a warm-up, for imports and compilation
            shell_seconds = time_command(case, SMALL_COUNT).wall_seconds
            small_cells = f"{shell_seconds:.2f} s", time_api_call(case, SMALL_COUNT)
        with enter_workload(LARGE_COUNT):
            measurement = time_command(case, LARGE_COUNT)
            print_row(
                f"`{name}`",
                *small_cells,
                measurement,
                time_api_call(case, LARGE_COUNT),
                compare_with_baseline(measurement, case.baseline_name),
            )


def measure_extremes(cases: dict[str, SpeedCase]) -> None:
    """Print a table for each of EXTREME_WORKLOADS, with those of its cases that are in `cases`."""
    for label, ((count, width, height), case_names) in EXTREME_WORKLOADS.items():
        print_table_header(label, "shell", "CPU", "peak", "shell / baseline")
        Path(label).mkdir()
        write_derived_pictures(Path(label, "photos"), 0, count, width, height)
        with chdir(label):
            for name in filter(cases.__contains__, case_names):
                measurement = time_command(cases[name], count)
                comparison = compare_with_baseline(measurement, cases[name].baseline_name)
                print_row(f"`{name}`", measurement, comparison)


def measure_first_runs(cases: dict[str, SpeedCase]) -> None:
    """Print the times of the FIRST_RUN_CASES in `cases`, with an empty numba cache and again."""
    print_table_header(f"{SMALL_COUNT} pictures", "with nothing compiled", "later")
    with enter_workload(SMALL_COUNT):
        for name in filter(cases.__contains__, FIRST_RUN_CASES):
            environment = f"NUMBA_CACHE_DIR='../cache/{name}'"
            first_seconds, later_seconds = (
                time_command(cases[name], SMALL_COUNT, environment).wall_seconds for _ in range(2)
            )
            print_row(f"`{name}`", f"{first_seconds:.1f} s", f"{later_seconds:.1f} s")
    print_row("`--help`", "", f"{run_command('cliste --help').wall_seconds:.2f} s")


def measure_storing() -> None:
    """Print the cost of storing and indexing 1,250 JPEG files, compared with SIFT and faiss."""
    run_command("mkdir -p 1250/photos && cp data/train/flickr/*.jpg data/cid22/*.jpg 1250/photos")
    print_table_header("1,250 JPEG files", "wall", "CPU", "peak")
    with chdir("1250"):
        print_row("SIFT + faiss", run_command(f"{RUN_BASELINE} build_sift_index photos"))
        print_row("`sync`", time_command(CASES["sync"], 0))
        print_row("store", time_command(CASES["store"], 0))
        shard_command = "cliste sync photos --threads 1 --shard {}/2 -o out{}.zarr"
        measurement = run_command(f"rm -rf out*; seq 0 1 | xargs -P2 -I{{}} {shard_command}")
        print_row("`sync`, as two shards", measurement)


BENCHMARKS: dict[str, Callable[[dict[str, SpeedCase]], None]] = {  # by command-line name
    "commands": measure_commands,
    "extremes": measure_extremes,
    "first_runs": measure_first_runs,
    "storing": lambda _: measure_storing(),
}


def main() -> None:
    """Print the tables of the benchmarks in --parts, for the cases in --cases."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    with enter_workspace(parser) as arguments:
        for part in arguments.parts:
            BENCHMARKS[part]({name: CASES[name] for name in arguments.cases})


if __name__ == "__main__":
    main()
