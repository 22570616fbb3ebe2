"""The flags and help text of `cliste atoms-learn`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.atoms_learn import learn_atom_dictionary


def command(
    pictures: opt.PicturePaths,
    out: opt.OutputPath,
    patch: Annotated[
        int | None,
        Option(
            **ranges.PATCH_SIZE,
            metavar="N",
            help="An atom's side length, a multiple of 4; 8 by default.",
        ),
    ] = None,
    scales: Annotated[
        int | None,
        Option(
            **ranges.SCALE_COUNT,
            metavar="N",
            help="Scales to learn at, each half the previous one; 3 by default.",
        ),
    ] = None,
    capacity: Annotated[
        int | None,
        Option(
            **ranges.ATOM_COUNT, metavar="N", help="The maximum number of atoms; 32 by default."
        ),
    ] = None,
    material: Annotated[
        float,
        Option(
            **ranges.EXEMPLAR_MEGAPIXELS,
            metavar="MEGAPIXELS",
            help="The maximum total size of the exemplars.",
        ),
    ] = 32,
    start: Annotated[
        Path | None, Option("--from", metavar="ATOMS", help="Start from this dictionary.")
    ] = None,
    seed: opt.Seed = 0,
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlagsWithoutPrefix,
    overwrite: opt.Overwrite = False,
) -> None:
    """Learn a dictionary from pictures, for complete to fill holes with.

    The dictionary contains atoms, which are small recurring patterns, and counts of which atoms are
    adjacent. With --scales 1, atoms are whole patches on a fixed grid, which suits tiles, glyphs
    and sprites. With more scales, they are edges and textures at any position and scale, which
    suits photographs.

    With several scales it also stores exemplars: pixels of the pictures themselves, from which
    complete fills large holes. Share it only as you would share the pictures, or pass --material 0.

    Examples:
      cliste atoms-learn photos/ -o atoms.zarr | cliste sheet -o atoms.png
      cliste atoms-learn fragment.png --from atoms.zarr -o more.zarr
      cliste synth worlds -o scenes/ | cliste atoms-learn - --patch 16 --scales 1 -o faces.zarr
    """
    pipes.check_single_stdin_argument(*pictures, start)
    result = learn_atom_dictionary(
        pipes.expand_paths(pictures, null),
        out,
        patch=patch,
        scales=scales,
        capacity=capacity,
        material=material,
        start=pipes.resolve_optional_store_path(start),
        seed=seed,
        reading=reading,
        overwrite=overwrite,
    )
    pipes.print_output_path(result)
