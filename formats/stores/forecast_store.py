"""The forecast store: a row for each frame, the events, and the predictor's final state.

See man/stores/forecast.txt for the format.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.storage.arrays import Array, ArrayWriter, write_array
from cliste_cli.formats.storage.group import Group, write_group_metadata
from cliste_cli.formats.storage.header import Attributes, Header
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.forecast_events import (
    EVENT_FIELDS,
    EventWriter,
    VideoEvent,
    read_event_table,
)
from cliste_cli.video import phase
from cliste_cli.video.predictor import Predictor, StateArrays, Step, compute_skill

# Array name → dtype. Except for the time and the gaze, each name is also an attribute of `Step`.
FRAME_COLUMNS = {
    "time": np.float64,
    **dict.fromkeys(["model_error", "copy_error", "skill", "gain", "noise_floor"], np.float32),
    **dict.fromkeys(["gaze_x", "gaze_y"], np.float32),
    **dict.fromkeys(["duplicate", "cut"], np.bool_),
}
PICTURE_ARRAY_DIMENSIONS = {  # the arrays that --save selects from
    "prediction": ("frame", "y", "x", "rgb"),
    "belief": ("frame", "y", "x", "rgb"),
    "surprise": ("frame", "y", "x"),
}
NO_MODEL = "none"  # the header's `model` under --no-predict: the store has events but no rows
ROW_BATCH_SIZE = 1024  # rows buffered before they are appended to the arrays


@dataclass
class VideoSummary:
    """One item of the header's `videos`. Field names are part of the file format."""

    name: str
    width: int  # of the upright video before --size, in pixels
    height: int
    frames: int = 0  # number of frames read
    start: float = 0.0  # time of the first frame, in seconds
    end: float = 0.0  # time of the last frame, in seconds
    cut_off: str | None = None  # error message, if the video was truncated or corrupt


@dataclass(frozen=True, kw_only=True)
class ForecastHeader(Header):
    """The root attributes of a forecast store. Field names are part of the file format.

    The means are over the predicted frames that are not duplicates, and None if there are none.
    """

    kind = "forecast"
    frames: int  # number of frames in all videos
    duplicates: int  # number of frames that repeat the previous one
    cuts: int  # number of frames at which a new scene begins
    events: int  # number of rows in the array `events`
    skill: float | None  # 1 − model_error / copy_error; None if copy_error is 0 or None
    model_error: float | None  # mean MSE of the prediction, for RGB on a scale of 0 to 1
    copy_error: float | None  # mean MSE of the baseline, which copies an earlier frame
    noise_floor: float | None  # mean of the estimated standard deviation of the noise
    render: dict[str, str] | None  # `file`, `panel` and `sha256` of the same run's rendering
    model: str  # the value of --model, or NO_MODEL
    width: int  # of the last video's frames after --size, in pixels; 0 if nothing was predicted
    height: int
    saved: list[str]  # which arrays of PICTURE_ARRAY_DIMENSIONS are present
    event_fields: list[str]  # column names of the array `events`
    weights: dict[str, dict[str, float]]  # the final weights by term and condition, rounded
    videos: list[VideoSummary] = field(default_factory=list)  # absent in format version 1

    @property
    def video_summaries(self) -> list[VideoSummary]:
        """The `videos`, or for format version 1 a summary of its single, unnamed video."""
        unnamed = [VideoSummary("", self.width, self.height, self.frames)] if self.frames else []
        return self.videos or unnamed


def normalise_saved_arrays(names: Collection[str]) -> list[str]:
    """Validate the array `names` given to --save, and return them in canonical order."""
    if unknown_names := set(names) - PICTURE_ARRAY_DIMENSIONS.keys():
        raise InputError(
            f"--save {min(unknown_names)}: choose among {','.join(PICTURE_ARRAY_DIMENSIONS)}"
        )
    return [name for name in PICTURE_ARRAY_DIMENSIONS if name in names]


def build_frame_row(video_name: str, frame_index: int, time: float, step: Step) -> dict[str, Any]:
    """Return the output row for frame `frame_index` of `video_name`, at `time` seconds.

    The values of `step` are cast to their stored dtypes, so the row equals the one read back.
    """
    known = {"time": time, "gaze_x": step.gaze[0], "gaze_y": step.gaze[1]}
    values = {
        name: dtype(known[name] if name in known else getattr(step, name)).item()
        for name, dtype in FRAME_COLUMNS.items()
    }
    return {"frame": frame_index, **values, "video": video_name}


@dataclass
class ForecastStatistics:
    """Running totals for a forecast's header and summary."""

    videos: list[VideoSummary] = field(default_factory=list)
    duplicate_count: int = 0
    cut_count: int = 0
    event_count: int = 0
    scored_count: int = 0  # frames in the sums below: those predicted and not duplicates
    model_error_sum: float = 0.0
    copy_error_sum: float = 0.0
    noise_floor_sum: float = 0.0

    @property
    def frame_count(self) -> int:
        """The number of frames in all videos."""
        return sum(video.frames for video in self.videos)

    def add_row(self, row: dict[str, Any]) -> None:
        """Add one `row` from `build_frame_row` to the totals."""
        self.duplicate_count += row["duplicate"]
        self.cut_count += row["cut"]
        if not row["duplicate"] and not math.isnan(row["model_error"]):
            self.scored_count += 1
            self.model_error_sum += row["model_error"]
            self.copy_error_sum += row["copy_error"]
            self.noise_floor_sum += row["noise_floor"]

    def to_header_fields(self) -> Attributes:
        """Return the counts, means and skill under their `ForecastHeader` field names."""
        counts = {
            "frames": self.frame_count,
            "duplicates": self.duplicate_count,
            "cuts": self.cut_count,
            "events": self.event_count,
        }
        sums = {
            "model_error": self.model_error_sum,
            "copy_error": self.copy_error_sum,
            "noise_floor": self.noise_floor_sum,
        }
        means = {
            name: total / self.scored_count if self.scored_count else None
            for name, total in sums.items()
        }
        skill = (
            compute_skill(self.model_error_sum, self.copy_error_sum)
            if self.copy_error_sum
            else None
        )
        return {**counts, "skill": skill, **means}

    def describe(self, model_name: str) -> str:
        """Return a one-line summary: the counts, and the skill of the model `model_name`."""
        text = (
            f"{format_count(self.event_count, 'event')} in "
            f"{format_count(self.frame_count, 'frame')}"
        )
        if len(self.videos) != 1:
            text += f" of {format_count(len(self.videos), 'video')}"
        if self.copy_error_sum:
            skill = compute_skill(self.model_error_sum, self.copy_error_sum)
            text += f"; the {model_name} model's skill is {skill:.2f}, where 1 is perfect"
        return text


class ForecastWriter:
    """Writes a forecast store's arrays into the directory `path`.

    `saved_arrays` names the picture arrays to write. The header is built from `statistics`, which
    `append_store` updates; the caller updates it for the frames and events that it adds itself.
    """

    def __init__(
        self, path: Path, saved_arrays: Sequence[str], statistics: ForecastStatistics
    ) -> None:
        self.path = path
        self.saved_arrays = list(saved_arrays)
        self.statistics = statistics
        self.array_writers = {name: ArrayWriter(path / name, ("frame",)) for name in FRAME_COLUMNS}
        self.array_writers |= {
            name: ArrayWriter(path / name, PICTURE_ARRAY_DIMENSIONS[name], compress=True)
            for name in saved_arrays
        }
        self.event_writer = EventWriter(path)
        self.pending_rows: list[dict[str, Any]] = []

    def append_store(
        self, store: Store[ForecastHeader], should_skip_last_video_events: bool = False
    ) -> None:
        """Append the videos of `store`, with their rows and events.

        If `should_skip_last_video_events`, the events of its last video are left out.
        """
        first_video_index = len(self.statistics.videos)
        videos = store.header.video_summaries
        self.statistics.videos += map(replace, videos)  # copies, since summaries are mutable
        for name, writer in self.array_writers.items() if videos else ():
            array = store.open_array(name)
            for start in range(0, len(array), array.rows_per_shard):
                writer.append(array.read(start, start + array.rows_per_shard))
        for row in read_frame_rows(store):
            self.statistics.add_row(row)
        video_indices = {video.name: index for index, video in enumerate(videos)}
        for video_event in read_events(store):
            video_index = video_indices[video_event.video_name]
            if video_index < len(videos) - should_skip_last_video_events:
                self.event_writer.add(video_event, first_video_index + video_index)
                self.statistics.event_count += 1

    def add_frame(self, row: dict[str, Any], step: Step, surprise_gain: float) -> None:
        """Append a frame's `row` and the saved pictures of its `step`.

        `surprise_gain` scales the surprise map before it is stored as uint8.
        """
        for name in self.saved_arrays:
            pixels = step.surprise(surprise_gain) if name == "surprise" else getattr(step, name)
            self.array_writers[name].append(pixels[None])
        self.pending_rows.append(row)
        if len(self.pending_rows) == ROW_BATCH_SIZE:
            self._flush_rows()

    def close(
        self, model_name: str, predictor: Predictor | None, skipped: dict[str, str]
    ) -> ForecastHeader:
        """Finish the arrays and return the store's header, with `model_name` as its `model`.

        The state of `predictor`, which is the last video's, is saved for --from. `skipped` maps
        the name of each skipped input file to its error message.
        """
        self._flush_rows()
        saved_arrays = self.saved_arrays if self.statistics.frame_count else []
        self.event_writer.close()
        for name in [*FRAME_COLUMNS, *saved_arrays]:
            self.array_writers[name].close()
        height, width, weights = 0, 0, {}
        if predictor:
            _write_state(self.path / "state", predictor.export_state())
            height, width = predictor.next_prediction.shape[:2]
            for term, row in predictor.get_weight_table().items():
                weights[term] = {condition: round(weight, 5) for condition, weight in row.items()}
        return ForecastHeader(
            **self.statistics.to_header_fields(),
            render=None,
            model=model_name,
            width=width,
            height=height,
            saved=saved_arrays,
            event_fields=[*EVENT_FIELDS],
            weights=weights,
            videos=self.statistics.videos,
            skipped=skipped,
        )

    def _flush_rows(self) -> None:
        for name, dtype in FRAME_COLUMNS.items():
            column: Array = np.array([row[name] for row in self.pending_rows], dtype)
            self.array_writers[name].append(column)
        self.pending_rows = []


def merge_forecasts(
    directory: Path, stores: Sequence[Store[ForecastHeader]], skipped: dict[str, str]
) -> ForecastHeader:
    """Concatenate the videos of `stores` into `directory` and return the merged header.

    The predictor's state, weights and frame size come from the last store that has frames.
    `skipped` maps the name of each skipped input file to its error message.
    """
    non_empty_stores = [store for store in stores if store.header.frames] or stores[:1]
    last_store = non_empty_stores[-1]
    last_header = last_store.header
    name_counts = Counter(video.name for store in stores for video in store.header.video_summaries)
    for name, count in name_counts.items():
        if count > 1:
            raise InputError(
                f"{name or 'a video with no name'}: occurs {count} times in the stores to merge; "
                "give it once"
            )
    for store in non_empty_stores:
        if _get_merge_key(store.header) != _get_merge_key(last_header):
            raise InputError(
                f"{store.path}: has {_describe_settings(store.header)}, but {last_store.path} has "
                f"{_describe_settings(last_header)}; stores to merge must agree"
            )
    writer = ForecastWriter(directory, last_header.saved, ForecastStatistics())
    for store in stores:
        writer.append_store(store)
    if "state" in last_store.member_names:
        _write_state(directory / "state", _read_state(last_store.open_subgroup("state")))
    header = writer.close(last_header.model, None, skipped)
    return replace(
        header, width=last_header.width, height=last_header.height, weights=last_header.weights
    )


def _get_merge_key(header: ForecastHeader) -> object:
    """Return the settings that merged stores must share. Size matters only for saved pictures."""
    return header.model, header.saved and (header.saved, header.width, header.height)


def _describe_settings(header: ForecastHeader) -> str:
    if not header.saved:
        return f"model {header.model} and no --save"
    size = f"{header.width}×{header.height}"
    return f"model {header.model} and --save {','.join(header.saved)} at size {size}"


def _write_state(path: Path, state: StateArrays) -> None:
    for name, array in state.items():
        dimensions = [f"{name}_{axis}" for axis in range(array.ndim)]
        write_array(path / name, array, dimensions, compress=True)
    write_group_metadata(path, {})


def _read_state(group: Group) -> StateArrays:
    return {name: group.read_array(name) for name in group.member_names}


def restore_predictor(store: Store[ForecastHeader], predictor: Predictor) -> None:
    """Load the state saved in `store` into `predictor`, which must have the same features."""
    if "state" not in store.member_names:
        raise InputError(
            f"{store.path}: has no predictor state for --from, since no frame was predicted in it"
        )
    model_name, has_phase = store.header.model, phase.TERMS[0] in store.header.weights
    if (model_name, has_phase) != (predictor.controls.model, predictor.controls.phase):
        flags = f"--model {model_name} {'with' if has_phase else 'without'} --phase"
        raise InputError(f"{store.path}: its weights are for other features; use {flags}")
    predictor.restore_state(_read_state(store.open_subgroup("state")), store.header.weights)


def read_frame_rows(store: Store[ForecastHeader]) -> Iterator[dict[str, Any]]:
    """Yield the row of each frame in `store`, as `build_frame_row` returned it."""
    arrays = {name: store.open_array(name) for name in FRAME_COLUMNS}
    videos = store.header.video_summaries
    frame_ids = ((video.name, index) for video in videos for index in range(video.frames))
    rows_per_read = 64 * ROW_BATCH_SIZE
    for start in range(0, len(arrays["time"]), rows_per_read):
        columns = [array.read(start, start + rows_per_read).tolist() for array in arrays.values()]
        # `frame_ids` comes last, so that zip does not consume an item at the end of a batch.
        for *values, (video_name, frame_index) in zip(*columns, frame_ids, strict=False):
            row = dict(zip(FRAME_COLUMNS, values, strict=True))
            yield {"frame": frame_index, **row, "video": video_name}


def read_events(store: Store[ForecastHeader]) -> Iterator[VideoEvent]:
    """Return an iterator over the events in `store`, ordered by video and then by start."""
    return read_event_table(store, [video.name for video in store.header.video_summaries])
