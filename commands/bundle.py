"""The flags and help text of `cliste bundle`."""

from typing import Annotated, Literal

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.bundle import bundle_pictures


def command(
    pictures: opt.PicturePaths,
    out: opt.OutputPath,
    role: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="One for each picture, in order; by default its name."),
    ] = None,
    roles: Annotated[
        Literal["orthogonal", "random"],
        Option(help="Orthogonal roles are exact. Random ones fit any --dim, but add noise."),
    ] = "orthogonal",
    dim: Annotated[
        int | None,
        Option(
            **ranges.VECTOR_DIMENSION,
            metavar="N",
            help="Components per vector; by default 2048 for each picture.",
        ),
    ] = None,
    dtype: Annotated[
        opt.ComponentDtype, Option(help="The components' number format.")
    ] = "complex64",
    codec: opt.EncodingCodecPath = None,
    seed: opt.Seed = 0,
    null: opt.NullSeparated = False,
    *,
    reading: opt.StrictPictureFlags,
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Sum several pictures into one set of hypervectors.

    Each picture has a named role, and its percepts are bound to that role's key vector before they
    are summed. readback --role recovers any of the pictures.

    Examples:
      cliste bundle photos/cat.png photos/coffee.jpg --role pet --role drink -o both.zarr
      cliste readback both.zarr --role pet -o pet.png
    """
    pipes.check_single_stdin_argument(*pictures, codec)
    result = bundle_pictures(
        pipes.expand_paths(pictures, null),
        out,
        names=role,
        roles=roles,
        dim=dim,
        dtype=dtype,
        codec=pipes.resolve_optional_store_path(codec),
        seed=seed,
        reading=reading,
        overwrite=overwrite,
        device=device,
    )
    pipes.print_output_path(result)
