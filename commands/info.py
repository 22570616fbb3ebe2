"""The flags and help text of `cliste info`."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import print_rows
lazy from cliste_cli.jobs.info import describe_store, list_pictures, verify_store

log = logging.getLogger(__name__)


def command(
    store: Annotated[
        Path | None, Argument(metavar="STORE", help="By default, read from standard input.")
    ] = None,
    listing: Annotated[
        bool, Option("--list", help="List the pictures, or events, instead.")
    ] = False,
    verify: Annotated[
        bool, Option("--verify", help="Verify every byte, and list any corruption instead.")
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Describe any store, list its pictures, or verify its checksums.

    --verify prints a row for each corrupt file and for each picture that it affects, and exits with
    1 if there is any.

    Examples:
      cliste info memory.zarr
      cliste info memory.zarr --list --json
      cliste info memory.zarr --verify
    """
    if listing and verify:
        raise InputError("--list and --verify exclude each other")
    store_path = pipes.resolve_store_path(store)
    if verify:
        if corruption_records := verify_store(store_path):
            print_rows(map(asdict, corruption_records), as_json)
            raise Exit(1)
        log.info("%s: no corruption found", store_path)
    elif listing:
        print_rows(list_pictures(store_path), as_json)
    else:
        description = describe_store(store_path)
        table = [{"key": key, "value": value} for key, value in description.items()]
        print_rows([description] if as_json else table, as_json)
