"""The flags and help text of `cliste score`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import print_rows
lazy from cliste_cli.jobs.score import is_hits_store, score_hits, score_pictures


def command(
    reference: Annotated[
        Path | None, Argument(metavar="REFERENCE", help="The original pictures, or the cues.")
    ] = None,
    result: Annotated[
        Path | None,
        Argument(metavar="RESULT", help="Pictures, a memory or hits; by default, piped in."),
    ] = None,
    as_json: opt.Json = False,
    *,
    reading: opt.PictureFlags,
    device: opt.Device = "auto",
) -> None:
    """Measure the error between two sets of pictures, or the accuracy of a search.

    Pictures are paired by name, as readback names its files. Each pair gets its MSE (on RGB in
    0..1), PSNR and SSIM, and the last row, (mean), has their means.

    To evaluate a search, pass the hits that cue-retrieve -o wrote for cues from synth cues, which
    include the ground truth.

    Examples:
      cliste readback memory.zarr -o again/ | cliste score photos/
      cliste score photos/ memory.zarr --json
    """
    pipes.check_single_stdin_argument(reference, result)
    first_path = pipes.resolve_store_path(reference)
    if is_hits_store(first_path):
        print_rows(
            [asdict(score_hits(first_path, pipes.resolve_optional_store_path(result)))], as_json
        )
        return
    if result is None and reference in (None, pipes.STDIN_ARGUMENT):
        raise InputError(
            f"{first_path}: nothing to compare it with; also pass the original pictures"
        )
    second_path = pipes.resolve_store_path(result)
    if is_hits_store(second_path):
        print_rows([asdict(score_hits(second_path, first_path))], as_json)
    else:
        print_rows(
            map(asdict, score_pictures(first_path, second_path, reading=reading, device=device)),
            as_json,
        )
