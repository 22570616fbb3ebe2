"""The flags and help text of `cliste sheet`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.sheet import create_sheet


def command(
    out: Annotated[Path, Option("-o", "--output", metavar="OUT", help="The image file to write.")],
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="STORE | ORIGINALS RESULTS", help="By default, a store's path is piped in."
        ),
    ] = None,
    count: Annotated[
        int, Option(**ranges.POSITIVE, metavar="N", help="Draw the first N items.")
    ] = 6,
    size: Annotated[
        int, Option(**ranges.PANEL_SIZE, metavar="PIXELS", help="The side length of each panel.")
    ] = 256,
    memory: Annotated[
        Path | None,
        Option(
            "--memory", metavar="MEMORY", help="For hits or copies: their memory's current path."
        ),
    ] = None,
    failures: Annotated[
        bool, Option("--failures", help="For hits or a study: only the failed cues.")
    ] = False,
    evidence: Annotated[
        Path | None,
        Option(metavar="ROWS", help="For pictures: outline the squares from complete --json."),
    ] = None,
    *,
    reading: opt.PictureFlags,
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Draw a contact sheet of a store, or of originals beside results.

    With one argument, it draws the store's contents: pictures, hits, copies, curves or events. With
    more, the first has the originals and the others have results, as pictures or memories. Each row
    then shows the original and the results, their centres enlarged, and their errors × 4. Errors
    that are still dark are drawn again, brighter.

    Fully transparent or hidden pixels are drawn magenta, but white in a comparison with results.

    Examples:
      cliste sheet photos/ memory.zarr -o readback.png
      cliste cue-retrieve fragment.png --memory memory.zarr -o one.zarr | cliste sheet -o one.png
    """
    pipes.check_single_stdin_argument(*(inputs or [pipes.STDIN_ARGUMENT]), memory, evidence)
    evidence_lines = pipes.read_lines(evidence) if evidence else None
    first_path, *result_paths = (
        map(pipes.resolve_store_path, inputs) if inputs else [pipes.resolve_store_path(None)]
    )
    result = create_sheet(
        first_path,
        out,
        results=result_paths,
        count=count,
        size=size,
        memory=pipes.resolve_optional_store_path(memory),
        failures=failures,
        evidence=evidence_lines,
        reading=reading,
        overwrite=overwrite,
        device=device,
    )
    pipes.print_output_path(result)
