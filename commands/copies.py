"""The flags and help text of `cliste copies`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.rows import print_rows
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.copies import find_copies


def command(
    memory: Annotated[
        Path | None, Argument(metavar="MEMORY", help="By default, read from standard input.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("-o", "--output", metavar="OUT", help="Write the pairs to a store, for sheet."),
    ] = None,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Write one web page that shows the groups.")
    ] = None,
    as_json: opt.Json = False,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
) -> None:
    """List the duplicates and related pictures in a memory.

    Each row is a pair of pictures, the better one first. Its relation is identical (the same
    pixels), copy (the whole picture, resized, rotated or saved again), part (the second lies within
    the first), edited (some of it differs) or overlap. Only for identical and copy can the second
    be deleted without loss. This command deletes nothing.

    Related pictures share a group. The boxes show what the two have in common, as x, y, width and
    height.

    Examples:
      cliste copies memory.zarr --html copies.html
      cliste sync photos/ -o library.zarr | cliste copies --json
      cliste copies memory.zarr -o copies.zarr | cliste sheet -o copies.png
    """
    pairs = find_copies(
        pipes.resolve_store_path(memory),
        out,
        html=html,
        shard=Shard.parse(shard),
        scheduler=scheduler,
        overwrite=overwrite,
    )
    if out is None or as_json:
        print_rows(map(asdict, pairs), as_json)
    else:
        pipes.print_output_path(out)
