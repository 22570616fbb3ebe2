"""The flags and help text of `cliste forget`."""

from typing import Annotated

from typer import Argument

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.forget import forget_pictures


def command(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME",
            help="Names as info --list shows them, or shell patterns; - reads a list.",
        ),
    ],
    memory: opt.MemoryPath,
    null: opt.NullSeparated = False,
) -> None:
    """Remove pictures from a memory, and erase their data.

    If any name or pattern matches nothing, nothing is removed. It waits for commands that are
    reading the memory, and then deletes the old data. Your picture files are not modified, nor are
    other stores, such as latents and hits. sync adds a picture again if its file is still in the
    directory.

    Examples:
      cliste forget coffee.jpg --memory memory.zarr
      cliste info memory.zarr --list | grep astronaut | cliste forget - --memory memory.zarr
    """
    pipes.check_single_stdin_argument(
        memory, *(pipes.STDIN_ARGUMENT for name in names if name == "-")
    )
    pipes.print_output_path(
        forget_pictures(pipes.expand_names(names, null), pipes.resolve_store_path(memory))
    )
