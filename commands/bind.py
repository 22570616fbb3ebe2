"""The flags and help text of `cliste bind`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.bind import bind_latents, warm_up_jit
lazy from cliste_cli.jobs.cluster import on_cluster


def command(
    out: opt.OutputPath,
    latents: Annotated[
        Path | None, Argument(metavar="LATENTS", help="By default, read from standard input.")
    ] = None,
    dim: Annotated[
        int | None,
        Option(
            **ranges.VECTOR_DIMENSION,
            metavar="N",
            help="Complex components per percept; 2048 by default.",
        ),
    ] = None,
    dtype: Annotated[
        opt.ComponentDtype | None,
        Option(help="The components' number format; by default int4, one byte each."),
    ] = None,
    quality: Annotated[
        int | None,
        Option(
            **ranges.QUALITY,
            metavar="Q",
            help="Pack the percepts, to the fidelity of a JPEG of quality Q.",
        ),
    ] = None,
    append: Annotated[bool, Option("--append", help="Add to the memory, or create it.")] = False,
    seed: Annotated[
        int | None,
        Option(**ranges.NON_NEGATIVE, metavar="S", help="Seed of the random key vectors."),
    ] = None,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
) -> None:
    """Store the latents from encode in a searchable memory.

    Each 64×64 region becomes one hypervector, called a percept, of 2 KiB by default. A larger --dim
    adds redundancy, and one below 2048 drops the finest detail. --quality compresses the percepts
    instead, so that photographs take about 0.6 of the bytes of a JPEG of equal fidelity.

    --append keeps the memory's settings unless flags override them, and skips pictures that the
    memory already contains. It adds all the pictures or none.

    Examples:
      cliste encode photos/ -o latents.zarr | cliste bind -o album.zarr
      cliste encode photos/ --prefix june -o june.zarr | cliste bind --append -o album.zarr
      cliste bind latents.zarr --quality 85 -o small.zarr
      cliste bind latents.zarr --dim 16384 --dtype complex128 -o exact.zarr
    """
    if latents in (None, pipes.STDIN_ARGUMENT):
        warm_up_jit(quality)
    result = on_cluster(scheduler, bind_latents)(
        pipes.resolve_store_path(latents),
        out,
        dim=dim,
        dtype=dtype,
        quality=quality,
        seed=seed,
        append=append,
        shard=Shard.parse(shard),
        overwrite=overwrite,
    )
    pipes.print_output_path(result)
