"""Accuracy and speed of event detection, compared with DVR-Scan. Needs the ffmpeg program.

Usage: python bench/events.py DATA WORK [scenes] [speed] [--tuning] [--dvr-scan PROGRAM]

WORK caches the generated videos for later runs. DVR-Scan (`dvr-scan-headless`) depends on its own
OpenCV, so install it in another environment.
"""

import argparse
import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import av
import numpy as np
from harness import print_row, print_table_header, run_command
from PIL import Image

from cliste_cli import api
from cliste_cli.synth.scenes import NUISANCES, SCENARIOS, Nuisance, SyntheticScene
from cliste_cli.video.events.bounding_box import BoundingBox

type JsonObject = dict[str, Any]
type SceneResult = tuple[JsonObject, list[JsonObject]]  # a scene's metadata and detected events

FRAME_SIZES = (320, 240), (320, 240), (480, 270), (640, 360)  # sampled uniformly
TEST_SEED = 103
TUNING_SEED = 2
OVERLAP_TOLERANCE_SECONDS = 0.4  # added to the time that a detected and a true event share
MAX_EXTRA_SECONDS = 2  # by which a detected event may be longer than the true one
MIN_IOU = 0.3
# DVR-Scan's default time margins would count as errors. These are just enough to avoid splitting
# an event.
DVR_SCAN_FLAGS = "--time-before-event 0 --time-post-event 0.5s"


def write_scene(
    photograph_paths: Sequence[Path], index: int, seed: int, output_path: Path
) -> JsonObject:
    """Write scene `index` of the series `seed` to `output_path` as H.264, and return its metadata.

    Two scenes in five have no objects. The series combines every scenario with every nuisance, and
    one scene in four draws a second nuisance. Textures come from two of `photograph_paths`.
    """
    rng = np.random.default_rng([seed, index])
    cycle_index, nuisance_index = divmod(index, len(NUISANCES))
    scenario_index = 1 + (index + cycle_index // 4) % (len(SCENARIOS) - 1)
    scenario = "nothing" if cycle_index % 5 in (1, 3) else SCENARIOS[scenario_index]
    nuisances: list[Nuisance] = [NUISANCES[nuisance_index]]
    if rng.random() < 0.25:
        nuisances = sorted({*nuisances, NUISANCES[rng.integers(len(NUISANCES))]})
    photographs = [
        np.asarray(Image.open(photograph_paths[path_index]).convert("RGB"))
        for path_index in rng.choice(len(photograph_paths), 2, replace=False)
    ]
    size = FRAME_SIZES[rng.integers(len(FRAME_SIZES))]
    frame_rate = int(rng.choice([5, 10, 10, 10, 15, 25]))
    scene_seed = int(rng.integers(2**31))
    scene = SyntheticScene(photographs, scenario, nuisances, size, frame_rate, scene_seed)
    crf = int(rng.choice([20, 23, 28, 34]))
    options = {"crf": str(crf), "g": str(2 * frame_rate), "preset": "veryfast", "threads": "1"}
    with av.open(output_path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, options)
        stream.cctx.width, stream.cctx.height = size
        for pixels in scene.iter_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    truth = [asdict(event) for event in scene.compute_ground_truth()]
    return {"plot": scenario, "nuisances": nuisances, "crf": crf, "size": size, "truth": truth}


def iter_scenes(
    photograph_paths: Sequence[Path], scene_count: int, seed: int, cache_directory: Path
) -> Iterator[JsonObject]:
    """Yield the metadata of `scene_count` scenes of the series `seed`, with the path as "video".

    A scene that `cache_directory` lacks is first generated from `photograph_paths`.
    """
    cache_directory.mkdir(parents=True, exist_ok=True)
    for index in range(scene_count):
        video_path = cache_directory / f"{index:03d}.mp4"
        metadata_path = video_path.with_suffix(".json")
        if not metadata_path.exists():
            metadata = write_scene(photograph_paths, index, seed, video_path)
            metadata_path.write_text(json.dumps(metadata))
        yield json.loads(metadata_path.read_text()) | {"video": video_path}


def is_true_positive(event: JsonObject, true_event: JsonObject) -> bool:
    """Return whether the detected `event` matches `true_event`.

    It must cover half of the true duration, last at most MAX_EXTRA_SECONDS longer, and have a box
    with an IoU of at least MIN_IOU. An event without a box is judged by its times alone.
    """
    overlap = min(event["end"], true_event["end"]) - max(event["start"], true_event["start"])
    duration, true_duration = event["end"] - event["start"], true_event["end"] - true_event["start"]
    if (
        overlap + OVERLAP_TOLERANCE_SECONDS < true_duration / 2
        or duration > true_duration + MAX_EXTRA_SECONDS
    ):
        return False
    if "x" not in event:
        return True
    box = BoundingBox.from_xywh(event["x"], event["y"], event["width"], event["height"])
    return box.compute_iou(BoundingBox(*true_event["box"])) >= MIN_IOU


def count_matches(events: Sequence[JsonObject], true_events: Sequence[JsonObject]) -> int:
    """Return the size of the largest one-to-one matching of `events` with `true_events`."""
    if not true_events:
        return 0
    counts_with_first_matched = [
        1 + count_matches([other for other in events if other is not event], true_events[1:])
        for event in events
        if is_true_positive(event, true_events[0])
    ]
    return max([count_matches(events, true_events[1:]), *counts_with_first_matched])


def run_dvr_scan(program: str, video_path: Path) -> list[JsonObject]:
    """Return the events that DVR-Scan's `program` finds in `video_path`, with times in seconds."""
    command_line = (
        f"{program} -i {shlex.quote(str(video_path))} --scan-only --quiet {DVR_SCAN_FLAGS}"
    )
    timecodes = re.findall(r"(\d+):(\d+):([\d.]+)", run_command(command_line).stdout)
    times = [
        3600 * int(hours) + 60 * int(minutes) + float(seconds)
        for hours, minutes, seconds in timecodes
    ]
    return [
        {"start": start, "end": end} for start, end in zip(times[::2], times[1::2], strict=True)
    ]


def print_summary_row(title: str, results: Sequence[SceneResult]) -> None:
    """Print `title` with the recall, the events per object and the false alarms of `results`."""
    non_empty_results = [(scene["truth"], events) for scene, events in results if scene["truth"]]
    false_alarms = [bool(events) for scene, events in results if not scene["truth"]]
    object_count = sum(len(truth) for truth, _ in non_empty_results)
    match_count = sum(count_matches(events, truth) for truth, events in non_empty_results)
    event_count = sum(len(events) for _, events in non_empty_results)
    print_row(
        title,
        f"{match_count} of {object_count}",
        f"{event_count / max(object_count, 1):.2f}",
        f"{sum(false_alarms)} of {len(false_alarms)}",
    )


def measure_accuracy(arguments: argparse.Namespace) -> None:
    """Print the accuracy on generated scenes: overall, by scenario and by nuisance."""
    directories = ["train/clic", "train/gb82"] if arguments.tuning else ["kodak", "cid22"]
    paths = (path for directory in directories for path in (arguments.data / directory).iterdir())
    photograph_paths = sorted(path for path in paths if path.suffix in (".jpg", ".png", ".webp"))
    seed = TUNING_SEED if arguments.tuning else TEST_SEED
    cache_directory = arguments.work / f"scenes-{seed}"
    scenes = list(iter_scenes(photograph_paths, arguments.count, seed, cache_directory))
    results = [(scene, [*map(dict, api.find_events(scene["video"]))]) for scene in scenes]
    print_table_header("scenes", "objects found", "events per object", "empty scenes with an event")
    print_summary_row("all, cliste", results)
    peer_results = [(scene, run_dvr_scan(arguments.dvr_scan, scene["video"])) for scene in scenes]
    print_summary_row("all, DVR-Scan", peer_results)
    for scenario in SCENARIOS[1:]:
        subset = [(scene, events) for scene, events in results if scene["plot"] == scenario]
        print_summary_row(f"cliste, {scenario}", subset)
    for nuisance in NUISANCES:
        subset = [(scene, events) for scene, events in results if nuisance in scene["nuisances"]]
        print_summary_row(f"cliste, {nuisance}", subset)


def measure_speed(arguments: argparse.Namespace) -> None:
    """Print the cost of both commands, with their defaults, on 20 s of people walking.

    The clip is enlarged to 720p and to 1080p, and noise is added.
    """
    cost_titles = "cliste: wall", "CPU", "peak", "DVR-Scan: wall", "CPU", "peak"
    print_table_header("video", *cost_titles, "wall ratio", "CPU ratio")
    for height in (720, 1080):
        video_path = arguments.work / f"{height}p.mp4"
        quoted_path = shlex.quote(str(video_path))
        if not video_path.exists():
            quoted_source = shlex.quote(str(arguments.data / "video/intel_people.mp4"))
            filters = f"setpts=0.4*PTS,scale=-2:{height},noise=alls=4:allf=t"
            flags = f"-vf {filters} -r 25 -t 20 -preset veryfast -crf 23"
            run_command(f"ffmpeg -v error -i {quoted_source} {flags} {quoted_path}")
        measurement = run_command(f"cliste predict-video {quoted_path} --events")
        peer_measurement = run_command(f"{arguments.dvr_scan} -i {quoted_path} --scan-only --quiet")
        print_row(
            video_path.stem,
            measurement,
            peer_measurement,
            f"{peer_measurement.wall_seconds / measurement.wall_seconds:.1f}",
            f"{peer_measurement.cpu_seconds / measurement.cpu_seconds:.1f}",
        )


BENCHMARKS = {"scenes": measure_accuracy, "speed": measure_speed}  # by command-line name


def main() -> None:
    """Print a table for each benchmark named on the command line, or for all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", choices=BENCHMARKS, help="by default all")
    parser.add_argument("--count", type=int, default=200, help="the number of scenes")
    parser.add_argument("--tuning", action="store_true", help="use other photographs and seeds")
    parser.add_argument("--dvr-scan", default="dvr-scan", help="the DVR-Scan program")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or BENCHMARKS:
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
