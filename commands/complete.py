"""The flags and help text of `cliste complete`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.rows import print_rows
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.complete import complete_pictures


def command(
    pictures: opt.PicturePaths,
    out: opt.PicturesOutputPath,
    mask: opt.MaskPath = None,
    dilate: Annotated[
        int, Option(**ranges.DILATION, metavar="PIXELS", help="Enlarge the hole on every side.")
    ] = 0,
    fill: Annotated[
        Literal["auto", "texture", "smooth"],
        Option(help="texture copies patches, smooth interpolates, auto selects by thickness."),
    ] = "auto",
    seed: opt.Seed = 0,
    atoms: Annotated[
        Path | None,
        Option(
            "--atoms",
            metavar="ATOMS",
            help="Also take patches from this dictionary, made by atoms-learn.",
        ),
    ] = None,
    memory: Annotated[
        Path | None,
        Option(
            "--memory", metavar="MEMORY", help="Fill from each picture's original in this memory."
        ),
    ] = None,
    context: Annotated[
        int,
        Option(
            **ranges.CONTEXT_SIZE,
            metavar="N",
            help="With --atoms: the number of neighbours that predict an atom.",
        ),
    ] = 2,
    explain: Annotated[
        bool, Option("--explain", help="Print the source of each filled square.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="As --explain, in JSON Lines.")] = False,
    keep_format: Annotated[
        bool, Option("--keep-format", help="In a directory, write each file's own format, not PNG.")
    ] = False,
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlags,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Fill holes in pictures, to remove objects, scratches or text.

    The hole is the white pixels of --mask or, without a mask, the fully transparent pixels. They
    are never read. Large holes are synthesised from patches of the picture and of --atoms; another
    --seed gives another result. With --memory, a picture that matches one in the memory is filled
    from that original, whose name is reported.

    Bit depth, transparency, colour profile and metadata are preserved, but embedded previews are
    removed. The pixels outside the hole stay exact in a lossless format such as PNG. JPEG, AVIF and
    HEIC are recompressed, which changes some of them slightly.

    Examples:
      cliste complete torn.png -o mended.png
      cliste complete scans/ --mask dust.png --keep-format -o clean/
      cliste complete torn.png --mask mask.png --dilate 2 --memory memory.zarr -o recalled.png
      cliste complete torn.png -o why.png --json | cliste sheet why.png --evidence - -o drawn.png
    """
    pipes.check_single_stdin_argument(*pictures, atoms, memory)
    result = on_cluster(scheduler, complete_pictures, pictures=True)(
        pipes.expand_paths(pictures, null),
        out,
        mask=mask,
        dilate=dilate,
        fill=fill,
        seed=seed,
        atoms=pipes.resolve_optional_store_path(atoms),
        memory=pipes.resolve_optional_store_path(memory),
        context=context,
        explain=explain or as_json,
        keep_format=keep_format,
        reading=reading,
        shard=Shard.parse(shard),
        overwrite=overwrite,
        device=device,
    )
    if explain or as_json:
        print_rows(result.evidence, as_json)
    else:
        pipes.print_output_path(result)
