"""The flags and help text of `cliste train`."""

from typing import Annotated

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.train import train_codec


def command(
    pictures: opt.PicturePaths,
    out: opt.OutputPath,
    steps: Annotated[
        int, Option(**ranges.NON_NEGATIVE, metavar="N", help="Training steps; 0 gives plain PCA.")
    ] = 20_000,
    batch: Annotated[int, Option(**ranges.POSITIVE, metavar="N", help="Crops per step.")] = 24,
    width: Annotated[
        int,
        Option(
            **ranges.NETWORK_WIDTH, metavar="N", help="The decoder's width; the encoder has 3/4."
        ),
    ] = 128,
    blocks: Annotated[
        int,
        Option(
            **ranges.BLOCK_COUNT, metavar="N", help="The decoder's depth; the encoder has half."
        ),
    ] = 4,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlagsWithoutPrefix,
    overwrite: opt.Overwrite = False,
) -> None:
    """Train a codec of your own from scratch.

    A codec is the pair of small neural networks that encode and decode pictures. They are trained
    on random crops. To adapt an existing codec, which is usually better, use continue.

    A checkpoint is saved in OUT.partial every minute, and on Ctrl-C or SIGTERM. Repeating the
    command resumes from it, with the same result. Under `torchrun --no-python cliste train …` each
    batch is split among the processes, and the first one writes the output.

    Examples:
      cliste train photos/ --steps 20 -o codec.zarr
      cliste encode photos/ --codec codec.zarr -o own.zarr
    """
    result = train_codec(
        pipes.expand_paths(pictures, null),
        out,
        steps=steps,
        batch=batch,
        width=width,
        blocks=blocks,
        seed=seed,
        reading=reading,
        overwrite=overwrite,
        device=device,
    )
    if result:
        pipes.print_output_path(result)
