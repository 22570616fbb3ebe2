"""The flags and help text of `cliste synth worlds`."""

from typing import Annotated, Literal

from typer import Option

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.synth import synthesise_world_scenes


def command(
    out: opt.PicturesOutputPath,
    world: Annotated[
        Literal["A", "B"],
        Option(case_sensitive=False, help="Which rule the faces follow."),
    ] = "A",
    count: opt.Count = 60,
    hide: Annotated[
        Literal["nothing", "mouth", "half"], Option(help="What to make transparent.")
    ] = "nothing",
    seed: opt.Seed = 0,
    overwrite: opt.Overwrite = False,
) -> None:
    """Generate faces that follow a hidden rule, to test atoms-learn.

    In world A a face smiles when its two eyes match, and in world B when they differ, so one eye
    alone gives no information. A scene is 6 × 6 patches of 16 px: a face, eight distractors and
    noise. One seed gives the same scenes for every --hide, and in both worlds except for the
    mouths.

    Examples:
      cliste synth worlds -o a.zarr | cliste atoms-learn - --patch 16 --scales 1 -o rule.zarr
      cliste synth worlds --count 6 --seed 1 --hide mouth -o asked/
      cliste complete asked/ --atoms rule.zarr -o answered/ --explain
    """
    pipes.print_output_path(
        synthesise_world_scenes(
            out, world=world, count=count, hide=hide, seed=seed, overwrite=overwrite
        )
    )
