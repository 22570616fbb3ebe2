"""The flags and help text of `cliste synth text`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.synth import synthesise_text_pages


def command(
    out: opt.PicturesOutputPath,
    count: opt.Count = 20,
    size: opt.SideLength = 256,
    over: Annotated[
        Path | None, Option(metavar="PICTURES", help="Write over these, at their own size.")
    ] = None,
    seed: opt.Seed = 0,
    overwrite: opt.Overwrite = False,
) -> None:
    """Generate pages of random text, plain or over photographs.

    Examples:
      cliste synth text --count 4 -o pages/
      cliste synth text --count 4 --over photos/ -o captions.zarr
    """
    background_paths = pipes.expand_paths([over]) if over else None
    pipes.print_output_path(
        synthesise_text_pages(
            out, count=count, size=size, over=background_paths, seed=seed, overwrite=overwrite
        )
    )
