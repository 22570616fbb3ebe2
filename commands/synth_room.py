"""The flags and help text of `cliste synth room`."""

from typing import Annotated, Literal

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.synth import synthesise_room_video
lazy from cliste_cli.synth.room import Room


def command(
    out: opt.OutputPath,
    scene: Annotated[
        Literal["still", "moving", "pan", "object"],
        Option(
            help="moving has circling lights, pan a flying ball, object a box that appears halfway."
        ),
    ] = "still",
    frames: Annotated[
        int, Option(**ranges.FRAME_COUNT, metavar="N", help="The number of frames.")
    ] = 120,
    size: opt.SideLength = 64,
    noise: Annotated[
        float,
        Option(**ranges.FRACTION, metavar="SIGMA", help="The sensor noise, on a scale of 0..1."),
    ] = 0.03,
    speed: Annotated[
        float, Option(**ranges.SCENE_SPEED, metavar="X", help="The speed of the motion.")
    ] = 1.0,
    seed: opt.Seed = 0,
    overwrite: opt.Overwrite = False,
) -> None:
    """Generate a camera's view of a room, for predict-video.

    The frames are written to a directory, a pictures store, or a video file of 25 frames per
    second. Only the first two store them exactly. --noise 0 gives the ground truth of the noisy
    frames.

    Examples:
      cliste synth room --scene object --frames 30 -o room/
      cliste predict-video room/ --model linear --events
      cliste synth room --scene moving --noise 0 --frames 30 -o room.mp4
    """
    room = Room(scene, frames, size, noise, speed, seed)
    pipes.print_output_path(synthesise_room_video(out, room, overwrite=overwrite))
