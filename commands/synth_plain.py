"""The flags and help text of `cliste synth plain`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.synth import synthesise_plain_pictures


def command(
    out: opt.PicturesOutputPath,
    count: opt.Count = 20,
    size: opt.SideLength = 256,
    darken: Annotated[
        Path | None, Option(metavar="PICTURES", help="Underexpose these instead.")
    ] = None,
    seed: opt.Seed = 0,
    overwrite: opt.Overwrite = False,
) -> None:
    """Generate flat shapes and gradients, or very dark photographs.

    Examples:
      cliste synth plain --count 4 -o flat/
      cliste synth plain --count 4 --darken photos/ -o dark/
    """
    photograph_paths = pipes.expand_paths([darken]) if darken else None
    pipes.print_output_path(
        synthesise_plain_pictures(
            out, count=count, size=size, darken=photograph_paths, seed=seed, overwrite=overwrite
        )
    )
