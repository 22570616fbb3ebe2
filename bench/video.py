"""Video prediction and denoising, compared with DIS flow and hqdn3d.

Usage: python bench/video.py DATA [rooms] [skill] [own-size] [denoising] [speed] [real-time]

The parts denoising and real-time need the ffmpeg program.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, islice, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from peers.frame_prediction import extrapolate_frame

from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.rows import Row, print_rows
from cliste_cli.formats.media.video.reader import VideoReader
from cliste_cli.jobs.predict_video import predict_video
from cliste_cli.metrics import compute_mse
from cliste_cli.parallel import get_thread_count
from cliste_cli.picture import Pixels
from cliste_cli.synth.room import Room, RoomSceneName
from cliste_cli.video.controls import Controls
from cliste_cli.video.planes import resize_plane, to_pixels
from cliste_cli.video.predictor import Predictor, Step

type Clip = list[Pixels]
type Timestamp = tuple[float, float]  # CPU seconds and wall seconds

LINEAR_CONTROLS = Controls("linear")
MOTION_CONTROLS = Controls("motion")
FIRST_SCORED_INDEX = 11  # the frame of the 11th prediction
FIRST_SCORED_ROOM_INDEX = 100  # the model has converged by this frame
NOISE_SIGMA = 0.03  # on a scale of 0..1
MOVING_SCENES: tuple[RoomSceneName, ...] = "moving", "pan"
NEW_OBJECT_SLICES = np.s_[34:46, 34:46]  # the interior of the object that appears in a room


def read_clip(path: Path, frame_count: int, max_width: int | None = 320) -> Clip:
    """Return the first `frame_count` frames of the video at `path`, without consecutive repeats.

    Frames wider than `max_width` pixels are downscaled.
    """
    frames = (frame.pixels for frame in VideoReader(path, InputErrorCollector()).iter_frames())
    clip = []
    for _, identical_frames in islice(groupby(frames, np.ndarray.tobytes), frame_count):
        pixels = next(identical_frames)
        scale = min(1, (max_width or np.inf) / pixels.shape[1])
        clip.append(resize_plane(pixels, tuple(round(side * scale) for side in pixels.shape[:2])))
    return clip


def run_predictor(clip: Iterable[Pixels], controls: Controls) -> Iterator[Step]:
    """Return the steps of a new predictor with `controls`, one for each frame of `clip`."""
    return map(Predictor(controls).step, clip)


def compute_clip_skill(
    clip: Clip, predictions: Iterable[Pixels], first_index: int = FIRST_SCORED_INDEX
) -> float:
    """Return 1 − the error of `predictions` / the error of copying the previous frame of `clip`.

    The errors are computed from the pictures, and summed over every frame from `first_index` on.
    """
    model_errors = islice(map(compute_mse, clip, predictions, strict=True), first_index, None)
    copy_errors = map(compute_mse, clip[first_index:], clip[first_index - 1 : -1], strict=True)
    return 1 - sum(model_errors) / sum(copy_errors)


def measure_model_skill(
    clip: Clip, controls: Controls, first_index: int = FIRST_SCORED_INDEX
) -> float:
    """Return the skill of the predictor with `controls` on `clip`, from frame `first_index` on."""
    predictions = (step.prediction for step in run_predictor(clip, controls))
    return compute_clip_skill(clip, predictions, first_index)


def compute_mean_psnr(references: Iterable[Pixels], pictures: Iterable[Pixels]) -> float:
    """Return the PSNR in dB, at most 100, of the mean MSE of `pictures` against `references`."""
    mean_error = np.mean([*map(compute_mse, references, pictures, strict=True)])
    return float(-10 * np.log10(mean_error + 1e-10))


def add_noise(clip: Clip, sigma: float = NOISE_SIGMA) -> Clip:
    """Return `clip` with reproducible Gaussian noise of `sigma`, on a scale of 0..1."""
    rng = np.random.default_rng(0)
    return [to_pixels(frame / 255 + rng.normal(0, sigma, frame.shape)) for frame in clip]


def append_mean_row(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield `rows`, and then a row with the mean of each column of floats."""
    columns: dict[str, list[Any]] = {}
    for row in rows:
        for key, value in row.items():
            columns.setdefault(key, []).append(value)
        yield row
    means = {
        key: np.mean(values) if isinstance(values[0], float) else None
        for key, values in columns.items()
    }
    yield means | {"clip": "mean"}


def read_clocks() -> Timestamp:
    """Return the process's CPU time and the wall time."""
    return time.process_time(), time.perf_counter()


def render_room(room: Room) -> Clip:
    """Return all frames of `room`."""
    return [*map(room.render_frame, range(room.frames))]


def iter_room_metrics(controls: Controls) -> Iterator[tuple[str, float]]:
    """Yield the label and value of each metric of the predictor with `controls` on synthetic rooms.

    Skill and MSE are measured over the last 200 of 300 frames.
    """
    first_index, still_room = FIRST_SCORED_ROOM_INDEX, Room(frames=300)
    clip, clean_frame = render_room(still_room), replace(still_room, noise=0).render_frame(0)
    steps = list(run_predictor(clip, controls))
    predictions = (step.prediction for step in steps)
    yield "skill, still and noisy", compute_clip_skill(clip, predictions, first_index)
    camera_error = sum(compute_mse(clean_frame, frame) for frame in clip[first_index:])
    belief_error = sum(compute_mse(clean_frame, step.belief) for step in steps[first_index:])
    yield "camera MSE / belief MSE", camera_error / belief_error

    phase_controls = replace(controls, phase=True)
    for scene, speed in product(MOVING_SCENES, (1, 4)):
        clip = render_room(Room(scene, 300, noise=0, speed=speed))
        yield f"skill, {scene} at speed {speed}", measure_model_skill(clip, controls, first_index)
        yield "  with --phase", measure_model_skill(clip, phase_controls, first_index)

    room = Room("object", 200)
    *_, appearance_step = run_predictor(render_room(room)[: room.first_object_frame + 1], controls)
    without_object, with_object = (
        room.render_ground_truth(room.first_object_frame + offset)[NEW_OBJECT_SLICES]
        for offset in (-1, 0)
    )
    error = with_object - appearance_step.belief[NEW_OBJECT_SLICES] / 255
    change = with_object - without_object
    yield "new object, fraction missing", float((error * change).sum() / (change * change).sum())
    yield "new object, error with noise / contrast", float(abs(error).mean() / abs(change).mean())

    predictor, clip = Predictor(controls), render_room(Room("moving", 300))
    *_, last_step = map(predictor.step, clip[:200])
    dream_predictor = Predictor(replace(controls, dream=1))
    dream_predictor.restore_state(predictor.export_state())
    brightness_drift = max(
        abs(dream_predictor.step(frame).belief.mean() / last_step.belief.mean() - 1)
        for frame in clip[200:]
    )
    yield "dream of 100 frames, maximum drift in brightness", float(brightness_drift)
    weight_changes = dream_predictor.learner.weights - predictor.learner.weights
    yield "dream, maximum change of a weight", float(abs(weight_changes).max())


def measure_rooms() -> Iterator[Row]:
    """Yield a row for each metric on synthetic rooms, with its value for both models."""
    metrics = map(iter_room_metrics, (LINEAR_CONTROLS, MOTION_CONTROLS))
    for (label, linear_value), (_, motion_value) in zip(*metrics, strict=True):
        yield {"figure": label, "linear": linear_value, "motion": motion_value}


def measure_skill(clip_paths: Sequence[Path], max_width: int | None) -> Iterator[Row]:
    """Yield the skill of DIS flow and of both models on 100 frames of each of `clip_paths`.

    Frames wider than `max_width` pixels are downscaled.
    """
    for path in clip_paths:
        clip = read_clip(path, 100, max_width)
        height, width = clip[0].shape[:2]
        peer_predictions = [*clip[:2], *map(extrapolate_frame, clip[:-2], clip[1:-1], strict=True)]
        yield {
            "clip": path.stem,
            "size": f"{width}×{height}",
            "DIS": compute_clip_skill(clip, peer_predictions),
            "linear": measure_model_skill(clip, LINEAR_CONTROLS),
            "motion": measure_model_skill(clip, MOTION_CONTROLS),
        }


def optimise_hqdn3d(clip: Clip, reference: Clip) -> tuple[float, str]:
    """Return the best PSNR against `reference` of FFmpeg's hqdn3d on `clip`, and its strengths.

    All four strengths are tuned by coordinate descent. The filter runs in full-range 4:4:4.
    """
    height, width = clip[0].shape[:2]
    raw_flags, raw_video = ["-f", "rawvideo", "-pix_fmt", "rgb24"], np.stack(clip).tobytes()

    @cache
    def measure_psnr(strengths: tuple[float, ...]) -> float:
        filters = "format=yuvj444p,hqdn3d=" + ":".join(map(str, strengths))
        command = ["ffmpeg", "-v", "error", "-filter_threads", "1"]
        command += [*raw_flags, "-s", f"{width}x{height}", "-i", "-"]
        command += ["-sws_flags", "accurate_rnd+full_chroma_int", "-vf", filters, *raw_flags, "-"]
        process = subprocess.run(command, input=raw_video, capture_output=True, check=True)
        denoised = np.frombuffer(process.stdout, np.uint8).reshape(-1, height, width, 3)
        return compute_mean_psnr(reference, denoised)

    best: tuple[float, ...] = 5.0, 12.0, 16.0, 24.0
    for step_factor, index in product((1.6, 1.6, 1.25), range(4)):
        values = [round(best[index] * factor, 1) for factor in (1, step_factor, 1 / step_factor)]
        candidates = [(*best[:index], value, *best[index + 1 :]) for value in values]
        best = max(candidates, key=measure_psnr)
    return measure_psnr(best), ":".join(map(str, best))


def measure_denoising(clip_paths: Sequence[Path]) -> Iterator[Row]:
    """Yield the PSNR of hqdn3d and of both models on 60 noisy frames of each of `clip_paths`.

    The last two columns show how much the motion model alters a clip without added noise.
    """

    def denoise_clip(clip: Clip, controls: Controls) -> Clip:
        return [step.belief for step in run_predictor(clip, controls)]

    for path in clip_paths:
        clean_clip = read_clip(path, 60)
        noisy_clip = add_noise(clean_clip)
        peer_psnr, strengths = optimise_hqdn3d(noisy_clip, clean_clip)
        clean_beliefs = denoise_clip(clean_clip, MOTION_CONTROLS)
        yield {
            "clip": path.stem,
            "noisy": compute_mean_psnr(clean_clip, noisy_clip),
            "hqdn3d": peer_psnr,
            "tuned to": strengths,
            "linear": compute_mean_psnr(clean_clip, denoise_clip(noisy_clip, LINEAR_CONTROLS)),
            "motion": compute_mean_psnr(clean_clip, denoise_clip(noisy_clip, MOTION_CONTROLS)),
            "clean": compute_mean_psnr(clean_clip, clean_beliefs),
            "clean, worst frame": min(
                compute_mean_psnr([frame], [belief])
                for frame, belief in zip(clean_clip, clean_beliefs, strict=True)
            ),
        }


def measure_speed(clip_paths: Sequence[Path]) -> Iterator[Row]:
    """Yield the median time per frame of DIS flow and both models, for each of `clip_paths`.

    Each clip gives 20 frames at 640×360, without and with noise. The three methods are interleaved
    frame by frame, so that changes in the machine's load affect them equally.
    """
    for sigma, path in product((0, NOISE_SIGMA), clip_paths):
        frames = [resize_plane(frame, (360, 640)) for frame in read_clip(path, 21, None)]
        clip = add_noise(frames, sigma)
        predictors = Predictor(LINEAR_CONTROLS), Predictor(MOTION_CONTROLS)
        durations = []
        for previous, present in zip([clip[0], *clip[:-1]], clip, strict=True):
            timestamps = [read_clocks()]
            run_peer: Callable[[Pixels], object] = partial(extrapolate_frame, previous)
            for process_frame in (run_peer, *(predictor.step for predictor in predictors)):
                process_frame(present)
                timestamps.append(read_clocks())
            durations.append(np.diff(timestamps, axis=0))
        medians = np.median(durations[1:], axis=0)
        (peer_cpu, peer_wall), (linear_cpu, _), (motion_cpu, motion_wall) = medians
        yield {
            "clip": path.stem,
            "noise": str(sigma),
            "threads": cv2.getNumThreads(),
            "peer, CPU ms": 1000 * peer_cpu,
            "linear / peer": linear_cpu / peer_cpu,
            "motion / peer": motion_cpu / peer_cpu,
            "motion / peer, wall": motion_wall / peer_wall,
            "motion, wall ms": 1000 * motion_wall,
        }


def measure_throughput(clip_paths: Sequence[Path]) -> Iterator[Row]:
    """Yield the cost per frame of decoding, events and prediction, for each of `clip_paths`.

    Each clip gives 60 frames of H.264 at 640×360, of which the first few are a warm-up.
    """
    for path in clip_paths:
        with tempfile.NamedTemporaryFile(suffix=".mp4") as video_file:
            flags = "-an", "-frames:v", "60", "-s", "640x360", "-crf", "18", "-y", video_file.name
            subprocess.run(["ffmpeg", "-v", "error", "-i", path, *flags], check=True)
            timestamps: list[Timestamp] = []
            report = partial(_record_row_times, timestamps)
            predict_video(video_file.name, rows="frames", report=report)
        cpu_seconds, wall_seconds = np.diff(timestamps[5:], axis=0).mean(0)
        yield {"clip": path.stem, "CPU ms": 1000 * cpu_seconds, "frames a second": 1 / wall_seconds}


def _record_row_times(timestamps: list[Timestamp], rows: Iterable[Row]) -> None:
    timestamps.extend(read_clocks() for _ in rows)


BENCHMARKS: dict[str, Callable[[Sequence[Path]], Iterable[Row]]] = {  # by command-line name
    "rooms": lambda _: measure_rooms(),
    "skill": lambda clip_paths: append_mean_row(measure_skill(clip_paths, 320)),
    "own-size": lambda clip_paths: append_mean_row(measure_skill(clip_paths, None)),
    "denoising": lambda clip_paths: append_mean_row(measure_denoising(clip_paths)),
    "speed": lambda clip_paths: append_mean_row(measure_speed(clip_paths)),
    "real-time": lambda clip_paths: append_mean_row(measure_throughput(clip_paths)),
}


def main() -> None:
    """Print a table for each benchmark named on the command line, or for all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=BENCHMARKS, help="by default all")
    parser.add_argument("--clips", default="video", help="a directory in DATA; video-dev to tune")
    arguments = parser.parse_args()
    cv2.setNumThreads(get_thread_count())
    paths = (arguments.data / arguments.clips).iterdir()
    clip_paths = sorted(path for path in paths if path.suffix in (".avi", ".mkv", ".mp4"))
    for name in arguments.parts or BENCHMARKS:
        print(f"\n# {name}")
        print_rows(BENCHMARKS[name](clip_paths), as_json=False)


if __name__ == "__main__":
    main()
