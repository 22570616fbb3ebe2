"""The flags and help text of `cliste continue`."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Exit, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.errors import InputError
lazy from cliste_cli.continual.report import Limits
lazy from cliste_cli.jobs.continue_ import continue_training


def command(
    pictures: opt.PicturePaths,
    memory: opt.MemoryPath,
    out: opt.OutputPath,
    codec: Annotated[
        Path | None,
        Option(
            "--codec",
            metavar="CODEC",
            help="The codec to start from; by default the memory's newest.",
        ),
    ] = None,
    method: Annotated[
        Literal["ordinary", "replay", "compatible"],
        Option(help="How stored percepts are kept readable."),
    ] = "compatible",
    replay_weight: Annotated[
        str | None,
        Option(
            metavar="W",
            help="Weight of the replay loss: 1 by default; auto tries 1, 4, 16.",
        ),
    ] = None,
    freeze_encoder: Annotated[
        bool, Option("--freeze-encoder", help="Train the decoder only.")
    ] = False,
    steps: Annotated[
        int | None,
        Option(
            **ranges.POSITIVE,
            metavar="N",
            help="Training steps; by default 30 per picture, up to 3000.",
        ),
    ] = None,
    batch: Annotated[int, Option(**ranges.POSITIVE, metavar="N", help="New crops per step.")] = 16,
    rate: Annotated[
        float | None,
        Option(
            **ranges.LEARNING_RATE,
            metavar="R",
            help="Peak learning rate; by default 0.001, and lower for few pictures.",
        ),
    ] = None,
    originals: Annotated[
        list[Path] | None,
        Option(
            metavar="PICTURES", help="The memory's original files, for the gates. May be repeated."
        ),
    ] = None,
    domain: Annotated[
        list[Path] | None,
        Option(
            metavar="PICTURES", help="Other pictures that must pass --max-loss. May be repeated."
        ),
    ] = None,
    cues: Annotated[
        int,
        Option(
            **ranges.NON_NEGATIVE, metavar="N", help="The number of cues in the retrieval gate."
        ),
    ] = 10_000,
    min_gain: Annotated[
        float,
        Option(
            **ranges.NON_NEGATIVE,
            metavar="PERCENT",
            help="The new pictures' error must fall by more than this.",
        ),
    ] = 0.0,
    max_loss: Annotated[
        float,
        Option(
            **ranges.NON_NEGATIVE,
            metavar="PERCENT",
            help="The maximum rise in other pictures' error.",
        ),
    ] = 2.0,
    max_retrieval_loss: Annotated[
        float,
        Option(
            **ranges.NON_NEGATIVE,
            metavar="POINTS",
            help="The maximum fall in top-1 recall, in percentage points.",
        ),
    ] = 0.5,
    check: Annotated[bool, Option("--check", help="Exit with 1 unless every gate passes.")] = False,
    study: Annotated[
        Path | None,
        Option(
            "--study", metavar="STORE", help="Also write sample crops and names here, for sheet."
        ),
    ] = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlagsWithoutPrefix,
    overwrite: opt.Overwrite = False,
) -> None:
    """Train a codec on new pictures, and test that it still reads and finds the old ones.

    The method ordinary trains on the new pictures alone. replay also trains the memory's percepts
    to decode as before. compatible does that through small adapters, one for each older codec, and
    so keeps more of the gain. No method needs the memory's original files.

    Some pictures are held out for three tests, called gates: the error of new pictures must fall
    (acuity), the error of stored pictures must stay within a limit (readback), and stored pictures
    must still be found (retrieval). The verdict is recorded in the new codec's store, which
    contains no pixels and no names. Without --originals, the readback gate counts any change in a
    picture as error.

    The memory is not modified: pass the result as --codec to use it. Repeat an interrupted command
    to resume it. It also runs under torchrun, as train does.

    Examples:
      cliste continue scans/ --memory memory.zarr --steps 12 --study study.zarr -o sharper.zarr
      cliste readback memory.zarr --codec sharper.zarr -o reread/
      cliste sheet study.zarr -o study.png
    """
    pipes.check_single_stdin_argument(*pictures, memory, codec, *originals or (), *domain or ())
    result = continue_training(
        pipes.expand_paths(pictures, null),
        pipes.resolve_store_path(memory),
        out,
        codec=pipes.resolve_optional_store_path(codec),
        method=method,
        replay_weight=None if replay_weight is None else _parse_replay_weight(replay_weight),
        freeze_encoder=freeze_encoder,
        steps=steps,
        batch=batch,
        rate=rate,
        originals=pipes.expand_paths(originals, null) if originals else None,
        domains={str(path): pipes.expand_paths([path], null) for path in domain or ()},
        cues=cues,
        limits=Limits(min_gain, max_loss, max_retrieval_loss),
        study=study,
        seed=seed,
        reading=reading,
        overwrite=overwrite,
        device=device,
    )
    if result:
        pipes.print_output_path(result)
        if check and not result.passed:
            raise Exit(1)


def _parse_replay_weight(text: str) -> float | Literal["auto"]:
    with suppress(ValueError):
        if 0 <= (weight := float(text)) < math.inf:
            return weight
    if text != "auto":
        raise InputError(f"--replay-weight {text}: must be auto, or a number of 0 or more")
    return "auto"
