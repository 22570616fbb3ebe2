"""The flags and help text of `cliste sync`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.sync import sync_directories


def command(
    directories: Annotated[
        list[Path],
        Argument(
            metavar="DIRECTORIES",
            readable=False,
            help="Directories of pictures; - reads a list of them.",
        ),
    ],
    out: Annotated[
        Path, Option("-o", "--output", metavar="MEMORY", help="The memory to create or update.")
    ],
    delete: Annotated[
        bool, Option("--delete", help="Forget the pictures whose files are missing.")
    ] = False,
    force: Annotated[
        bool, Option("--force", help="With --delete: even if a drive appears to be unmounted.")
    ] = False,
    quality: Annotated[
        int | None,
        Option(
            **ranges.QUALITY,
            metavar="Q",
            help="Store at the fidelity of a JPEG of quality Q; 75 by default.",
        ),
    ] = None,
    full_size: Annotated[
        bool | None,
        Option("--full-size/--reduced", help="Keep every pixel, or downscale large pictures."),
    ] = None,
    codec: Annotated[
        Path | None,
        Option(
            "--codec",
            metavar="CODEC",
            help="By default the memory's newest codec, or the built-in one.",
        ),
    ] = None,
    null: opt.NullSeparated = False,
    *,
    reading: opt.StrictPictureFlags,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    device: opt.Device = "auto",
) -> None:
    """Synchronise a memory with directories of pictures.

    The memory contains a compact, lossy copy of each picture, and an index for cue-retrieve and
    copies. Run the same command whenever the directories change. It adds new files, replaces edited
    ones and tracks moved ones, and does not read the rest. Your files are never modified.

    A picture whose file is missing stays in the memory, unless --delete is given. If a directory or
    linked drive is missing, empty or has lost nearly all its files, nothing from it is forgotten,
    and the exit status is 2. An unreadable file is reported, and retried when it changes.

    Progress is committed periodically. --quality and --full-size persist in the memory. --shard and
    --scheduler are for the first run.

    Examples:
      cliste sync photos/ -o library.zarr
      cliste sync photos/ scans/ --delete -o library.zarr
    """
    pipes.check_single_stdin_argument(*directories, codec)
    result = on_cluster(scheduler, sync_directories)(
        pipes.expand_paths(directories, null),
        out,
        delete=delete,
        force=force,
        quality=quality,
        full_size=full_size,
        codec=pipes.resolve_optional_store_path(codec),
        reading=reading,
        shard=Shard.parse(shard),
        device=device,
    )
    pipes.print_output_path(result)
