"""The flags and help text of `cliste merge`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.merge import merge_stores


def command(
    parts: Annotated[
        list[Path], Argument(metavar="PARTS", help="Stores; - reads a list of their paths.")
    ],
    out: opt.OutputPath,
    null: opt.NullSeparated = False,
    overwrite: opt.Overwrite = False,
) -> None:
    """Join stores of one kind, such as memories or the shards of a job.

    It accepts memories, latents, pictures, hits, forecasts and the shards of copies. Nothing is
    re-encoded. Shards may be given in any order, but must be all the shards of one job, whose input
    did not change between them. A picture that is in two parts is kept once. Two different pictures
    with the same name are an error.

    Examples:
      cliste encode photos/ --shard 0/2 -o l0.zarr | cliste bind -o m0.zarr
      cliste encode photos/ --shard 1/2 -o l1.zarr | cliste bind -o m1.zarr
      cliste merge m0.zarr m1.zarr -o merged.zarr
    """
    pipes.print_output_path(merge_stores(pipes.expand_paths(parts, null), out, overwrite=overwrite))
