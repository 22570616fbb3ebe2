"""The flags and help text of `cliste cue-retrieve`."""

from itertools import tee
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.rows import print_rows
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.formats.stores.hits_store import iter_answer_rows
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.cue_retrieve import search_memory
lazy from cliste_cli.retrieval.hits import Verdict


def command(
    cues: Annotated[
        list[Path],
        Argument(
            metavar="CUES",
            readable=False,
            help="Files, directories or pictures stores to look up; - reads a list.",
        ),
    ],
    memory: opt.MemoryPath,
    out: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="OUT",
            help="Write the results to a store, for sheet and score.",
        ),
    ] = None,
    mask: opt.MaskPath = None,
    top: Annotated[
        int,
        Option(**ranges.HIT_COUNT, metavar="K", help="List the K best pictures, matching or not."),
    ] = 1,
    every: Annotated[
        bool, Option("--all", help="List every match and nothing else; excludes --top.")
    ] = False,
    by: Annotated[
        Literal["pixels", "vectors"],
        Option(help="Search the index, or compare only the hypervectors, which is slower."),
    ] = "pixels",
    max_scale: Annotated[
        float | None,
        Option(
            **ranges.POSITIVE,
            metavar="X",
            help="Match no copy that was resized by more than X times.",
        ),
    ] = None,
    explain: Annotated[
        bool,
        Option("--explain", help="List every candidate, with the reason why it was rejected."),
    ] = False,
    codec: opt.DecodingCodecPath = None,
    as_json: opt.Json = False,
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlags,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Find the original of each edited copy or fragment.

    A cue is a query picture: any copy, or any crop from 48 px a side. It may be resized, rotated,
    mirrored, stretched, recoloured, compressed, painted over or partly hidden (transparent, or
    white in --mask). The original may be only a part of it, as in a screenshot. Its verdict is
    match, ambiguous (it is blank, or fits different pictures equally) or none. The exit status is 1
    if no cue matched.

    A hit is a stored picture. corners are where the cue's corners lie in it, and x, y, width and
    height are the box around them. cue_box is the part of the cue that matched, and changed is the
    fraction of the common detail that differs: near 0 for a faithful copy.

    With --explain, the table has a row for each candidate instead of each hit, with the stage of
    the search that found it and the rule that rejected it. JSON gets the further key candidates.

    Examples:
      cliste cue-retrieve fragment.png --memory memory.zarr
      cliste cue-retrieve fragment.png --memory memory.zarr --all --json
      cliste cue-retrieve fragment.png --memory memory.zarr --explain
      cliste cue-retrieve fragment.png --memory memory.zarr --top 3 --by vectors
      cliste cue-retrieve torn.png --mask mask.png --memory memory.zarr -o found.zarr
    """
    pipes.check_single_stdin_argument(*cues, memory, codec)
    answers = on_cluster(scheduler, search_memory)(
        pipes.expand_paths(cues, null),
        pipes.resolve_store_path(memory),
        out,
        mask=mask,
        top=top,
        every=every,
        by=by,
        max_scale=max_scale,
        explain=explain,
        codec=pipes.resolve_optional_store_path(codec),
        reading=reading,
        shard=Shard.parse(shard),
        overwrite=overwrite,
        device=device,
    )
    printed_answers, checked_answers = tee(answers)
    if out is None or as_json:
        print_rows(iter_answer_rows(printed_answers, as_json), as_json)
    else:
        pipes.print_output_path(out)
    if Verdict.match not in {answer.verdict for answer in checked_answers}:
        raise Exit(1)
