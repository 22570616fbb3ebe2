"""The flags and help text of `cliste predict-video`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import print_rows
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.video.controls import AttentionMode, Controls, ModelName, PanelName
lazy from cliste_cli.formats.media.video.writer import STDOUT
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.predict_video import predict_video

DEFAULT_CONTROLS = Controls()


def command(
    videos: Annotated[
        list[Path],
        Argument(
            metavar="VIDEO...",
            readable=False,
            help="Video files or directories; a directory or store of frames; - reads a stream.",
        ),
    ],
    out: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="OUT", help="Write the events, scores and model to a store."
        ),
    ] = None,
    model: Annotated[
        ModelName, Option(help="motion follows optical flow; linear is one small, fast filter.")
    ] = DEFAULT_CONTROLS.model,
    save: Annotated[
        str, Option(metavar="NAMES", help="Store these pictures: prediction,belief,surprise.")
    ] = "",
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="Limit the longer side to N, or resize to WxH.")
    ] = None,
    fps: Annotated[
        float | None,
        Option(
            **ranges.FRAME_RATE,
            metavar="RATE",
            help="Frames per second; overrides the timestamps.",
        ),
    ] = None,
    start: Annotated[
        Path | None, Option("--from", metavar="FORECAST", help="Continue from this store's state.")
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Print a row for each frame.")] = False,
    events: Annotated[bool, Option("--events", help="Print a row for each event.")] = False,
    threshold: Annotated[
        float, Option(**ranges.FRACTION, metavar="T", help="The minimum contrast of an event.")
    ] = DEFAULT_CONTROLS.threshold,
    mask: opt.MaskPath = None,
    clips: Annotated[
        Path | None, Option(metavar="DIR", help="Write a clip and a thumbnail of each event here.")
    ] = None,
    predict: Annotated[
        bool,
        Option(help="With -o: also predict the frames, or store only events, which is faster."),
    ] = True,
    render: Annotated[
        Path | None,
        Option(metavar="FILE", help="Render to .mp4, .mkv, .mov, .webm or .y4m; - prints y4m."),
    ] = None,
    panel: Annotated[
        PanelName, Option(help="What --render draws; belief and present are the denoised video.")
    ] = "all",
    memory_rate: Annotated[
        float,
        Option(
            **ranges.FRACTION, metavar="RATE", help="The update rate of the background average."
        ),
    ] = DEFAULT_CONTROLS.memory,
    plasticity: Annotated[
        float,
        Option(
            **ranges.FRACTION, metavar="RATE", help="The forgetting rate of the online regression."
        ),
    ] = DEFAULT_CONTROLS.plasticity,
    precision: Annotated[
        bool, Option(help="Denoise each frame, or use it unchanged.")
    ] = DEFAULT_CONTROLS.precision,
    horizon: Annotated[
        int, Option(**ranges.HORIZON, metavar="N", help="Predict this many frames ahead.")
    ] = DEFAULT_CONTROLS.horizon,
    dream: Annotated[
        float,
        Option(
            **ranges.FRACTION,
            metavar="MIX",
            help="The prediction's weight in the model's input; above 0 disables learning.",
        ),
    ] = DEFAULT_CONTROLS.dream,
    freeze: Annotated[bool, Option("--freeze", help="Keep the learned weights fixed.")] = False,
    attention: Annotated[
        AttentionMode, Option(help="The gaze follows surprise, or stays at the centre.")
    ] = DEFAULT_CONTROLS.attention,
    gate_learning: Annotated[
        bool, Option("--gate-learning", help="Learn only near the gaze.")
    ] = False,
    surprise_gain: Annotated[
        float,
        Option(**ranges.SURPRISE_GAIN, metavar="G", help="Brightness of the surprise pictures."),
    ] = DEFAULT_CONTROLS.surprise_gain,
    phase: Annotated[bool, Option("--phase", help="Add two phase-velocity features.")] = False,
    skip_duplicates: Annotated[
        bool,
        Option(
            "--skip-duplicates/--keep-duplicates",
            help="Ignore repeated frames, or treat them as a static scene.",
        ),
    ] = DEFAULT_CONTROLS.skip_duplicates,
    as_json: opt.Json = False,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    skip_bad: opt.SkipBad = False,
    overwrite: opt.Overwrite = False,
) -> None:
    """Detect events in videos, predict their frames, and denoise them.

    --events lists each object that appears, moves or leaves in front of a fixed camera, and each
    scene cut. Lighting changes, camera shake, noise, timestamps and foliage are ignored. With only
    --events or --clips, no frame is predicted, which is much faster.

    Otherwise a model predicts each frame from the earlier ones, and learns online. Its belief is
    the denoised frame, its surprise is a map of its prediction error, and its gaze is the point of
    greatest surprise. Its skill is 0 if it does no better than copying the previous frame, and 1 if
    it is perfect.

    --follow, --events and --render - print their output instead of the store's path. With any of
    them, or with clips or a rendering, -o is optional. Ctrl-C ends a stream and publishes its
    store. An interrupted run on a file is kept in OUT.partial, and the same command resumes it.

    Examples:
      cliste predict-video camera/ --events --mask street.png --clips clips/
      cliste predict-video porch.mp4 --save belief -o porch.zarr | cliste sheet -o porch.png
      cliste predict-video porch.mp4 --render clean.mp4 --panel belief
      ffmpeg -i /dev/video0 -f nut -c copy - | cliste predict-video - --render - | ffplay -
    """
    controls = Controls(
        model=model,
        memory=memory_rate,
        plasticity=plasticity,
        precision=precision,
        horizon=horizon,
        dream=dream,
        freeze=freeze,
        attention=attention,
        gate_learning=gate_learning,
        surprise_gain=surprise_gain,
        phase=phase,
        skip_duplicates=skip_duplicates,
        threshold=threshold,
    )
    stdout_flag_count = follow + events + (render == STDOUT)
    for is_invalid, message in [
        (stdout_flag_count > 1, "--follow, --events and --render - exclude each other"),
        (out == STDOUT, "-o -: a store cannot be printed; --render - prints video"),
        (
            scheduler and (stdout_flag_count or not out),
            "--scheduler needs -o, and prints only its path",
        ),
        (as_json and not (follow or events), "--json needs --follow or --events"),
    ]:
        if is_invalid:
            raise InputError(message)
    pipes.check_single_stdin_argument(*videos, start)
    result = on_cluster(scheduler, predict_video)(
        videos,
        out,
        controls=controls,
        predict=predict,
        save={name.strip() for name in save.split(",")} - {""},
        size=size,
        fps=fps,
        start=pipes.resolve_optional_store_path(start),
        mask=mask,
        clips=clips,
        render=render,
        panel=panel,
        rows="frames" if follow else "events" if events else None,
        report=partial(print_rows, as_json=as_json),
        shard=Shard.parse(shard),
        skip_bad=skip_bad,
        overwrite=overwrite,
    )
    if result and not stdout_flag_count:
        pipes.print_output_path(result)
