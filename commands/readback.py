"""The flags and help text of `cliste readback`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.readback import read_back_pictures


def command(
    out: opt.PicturesOutputPath,
    memory: Annotated[
        Path | None,
        Argument(
            metavar="MEMORY",
            help="A memory, latents or a bundle. By default, read from standard input.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Only pictures with this name or pattern. May be repeated."),
    ] = None,
    role: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Only this role of a bundle. May be repeated."),
    ] = None,
    codec: opt.DecodingCodecPath = None,
    erase: Annotated[
        float,
        Option(
            **ranges.FRACTION, metavar="X", help="As a test, erase this fraction of each percept."
        ),
    ] = 0.0,
    seed: opt.Seed = 0,
    skip_bad: opt.SkipBad = False,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Read pictures back from a memory.

    The original files are not needed. The result is lossy, and pictures that sync downscaled keep
    their stored size. OUT is a pictures store if it ends in .zarr, one file if it names an image
    file, and otherwise a directory of PNG files.

    Examples:
      cliste readback memory.zarr -o recalled/
      cliste readback memory.zarr --name 'cat*' -o cat-again.png
    """
    pipes.check_single_stdin_argument(memory or pipes.STDIN_ARGUMENT, codec)
    result = on_cluster(scheduler, read_back_pictures, pictures=True)(
        pipes.resolve_store_path(memory),
        out,
        names=name or None,
        roles=role or None,
        codec=pipes.resolve_optional_store_path(codec),
        erase=erase,
        seed=seed,
        skip_bad=skip_bad,
        shard=Shard.parse(shard),
        overwrite=overwrite,
        device=device,
    )
    pipes.print_output_path(result)
