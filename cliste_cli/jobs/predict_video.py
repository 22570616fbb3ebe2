"""The jobs of `predict-video`: event detection and frame prediction for one or more videos."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Literal

from cliste_cli import ranges
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.rows import Row
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import AnyPath, PathInput, PictureInput, to_path_list
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.video.listing import VideoCollection
from cliste_cli.formats.media.video.reader import FrameSize
from cliste_cli.formats.storage.output import OutputSpec
from cliste_cli.formats.storage.provenance import FileInput, JobSpec
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.forecast_store import ForecastHeader, normalise_saved_arrays
from cliste_cli.jobs.results import JobResult
from cliste_cli.jobs.video.clip_export import ClipExporter
from cliste_cli.jobs.video.runner import VideoJobInputs, VideoJobOutputs, VideoJobRunner
from cliste_cli.video.controls import Controls, PanelName

DEFAULT_CONTROLS = Controls()


def predict_video(
    videos: PathInput,
    out: AnyPath | None = None,
    *,
    controls: Controls = DEFAULT_CONTROLS,
    predict: bool = True,
    save: Collection[str] = (),
    size: str | None = None,
    fps: Annotated[float | None, ranges.FRAME_RATE] = None,
    start: AnyPath | None = None,
    mask: PictureInput | None = None,
    clips: AnyPath | None = None,
    render: AnyPath | None = None,
    panel: PanelName = "all",
    rows: Literal["frames", "events"] | None = None,
    report: Callable[[Iterable[Row]], object] = list,
    shard: Shard | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> JobResult | None:
    """Detect the events in `videos`, and predict each frame if an output needs the predictions.

    Returns the store, or else the rendering or the clips' directory, or None without any of them.

    Args:
        videos: Video files, directories of videos, directories or stores of frames, or one stream.
        out: The forecast store to write.
        controls: The options of the predictor and the event detector.
        predict: If false, only events are detected.
        save: Which of "prediction", "belief" and "surprise" to store for every frame.
        size: The size to predict at: a limit on the longer side, such as "320", or an exact size,
            such as "320x180".
        fps: A frame rate that replaces the videos' timestamps.
        start: A forecast store from whose final state the predictor starts (`--from`).
        mask: White where events are ignored, at the video's own size; one picture, or a directory
            with one per video.
        clips: The directory for a clip and a thumbnail of each event.
        render: The video file to render, or "-" for y4m on standard output.
        panel: The panel to render.
        rows: The kind of rows to pass to `report`.
        report: Called once if `rows` is given, with an iterable of the rows as they are produced.
        shard: The part of the list of videos to process.
        skip_bad: Whether to publish the results despite bad files.
        overwrite: Whether to replace existing outputs.
    """
    saved_arrays, has_frame_rows = normalise_saved_arrays(save), rows == "frames"
    output_paths = [Path(path) for path in (out, render, clips) if path]
    resolved_paths = [path.resolve() for path in output_paths]
    for is_invalid, message in [
        (
            not (output_paths or rows),
            "no output requested; give -o, --events, --clips, --render or --follow",
        ),
        (saved_arrays and not out, "--save needs a store; give -o"),
        (panel != "all" and not render, "--panel needs --render"),
        (clips and has_frame_rows, "--clips can be combined with --events, but not with --follow"),
        (
            not predict and (saved_arrays or render or has_frame_rows or start),
            "--no-predict excludes --save, --render, --follow and --from",
        ),
        (
            out and any(path.is_relative_to(resolved_paths[0]) for path in resolved_paths[1:]),
            f"{out}: --render and --clips must be outside this store",
        ),
    ]:
        if is_invalid:
            raise InputError(message)
    initial_store = open_store(Path(start), ForecastHeader) if start else None
    input_paths = to_path_list(videos)
    input_errors = InputErrorCollector(skip_bad)
    frame_size = None if size in (None, "") else FrameSize.parse(str(size))
    collection = VideoCollection(
        input_paths, input_errors, frame_size, fps, shard, [Path(clips)] if clips else []
    )
    if render and collection.is_batch:
        raise InputError("--render needs exactly one video, and no --shard")
    masks = None if mask is None else MaskSet(mask, collection)
    job_spec = JobSpec.from_inputs(
        "predict-video",
        {**asdict(controls), "predict": predict, "save": saved_arrays, "size": size, "fps": fps},
        {  # the digest reads every byte, and only a store's up-to-date check needs it
            "videos": FileInput(collection.content_digest if out else "", collection.paths),
            "from": initial_store,
            "mask": masks.sources if masks else None,
        },
        collection.shard,
    )
    job_spec = replace(job_spec, input_directories=input_paths)
    store_output, render_output, clips_output = (
        OutputSpec(Path(path), job_spec, overwrite, skip_bad) if path else None
        for path in (out, render, clips)
    )
    should_predict = predict and bool(out or render or has_frame_rows)
    inputs = VideoJobInputs(collection, masks, initial_store, controls, should_predict)
    clip_exporter = ClipExporter(clips_output, collection) if clips_output else None
    outputs = VideoJobOutputs(
        store_output, saved_arrays, render_output, panel, clip_exporter, rows, report
    )
    VideoJobRunner(inputs, outputs).run()
    if clips_output:
        clips_output.path.mkdir(parents=True, exist_ok=True)  # even if there were no events
    if store_output:
        return JobResult.from_store(store_output.path)
    return JobResult(output_paths[0], input_errors.messages) if output_paths else None


def find_events(
    videos: PathInput,
    *,
    threshold: Annotated[float, ranges.FRACTION] = DEFAULT_CONTROLS.threshold,
    fps: Annotated[float | None, ranges.FRAME_RATE] = None,
    mask: PictureInput | None = None,
    clips: AnyPath | None = None,
    shard: Shard | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> list[Row]:
    """Return a row for each event in `videos`, as `predict-video --events` prints it.

    `threshold` is an event's minimum contrast, in 0..1. `fps`, `mask`, `clips`, `shard`, `skip_bad`
    and `overwrite` are as in `predict_video`.
    """
    rows: list[Row] = []
    predict_video(
        videos,
        controls=Controls(threshold=threshold),
        fps=fps,
        mask=mask,
        clips=clips,
        rows="events",
        report=rows.extend,
        shard=shard,
        skip_bad=skip_bad,
        overwrite=overwrite,
    )
    return rows
