"""The annotations of arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from cliste_cli import ranges
from cliste_cli.commands.flag_groups import FlagGroup
from cliste_cli.formats.media.options import PictureOptions

PicturePaths = Annotated[
    list[Path],
    Argument(
        metavar="PICTURES",
        readable=False,  # the job reports an unreadable path, and continues with the others
        help="Files, directories or pictures stores; - reads their paths from standard input.",
    ),
]
OutputPath = Annotated[Path, Option("-o", "--output", metavar="OUT", help="The output path.")]
PicturesOutputPath = Annotated[
    Path,
    Option("-o", "--output", metavar="OUT", help="A .zarr store, one image file, or a directory."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing store or files.")]
Json = Annotated[bool, Option("--json", help="Print JSON Lines instead of tab-separated rows.")]
Seed = Annotated[
    int, Option("--seed", **ranges.NON_NEGATIVE, metavar="S", help="Seed of every random choice.")
]
Device = Annotated[
    str, Option("--device", metavar="D", help="The codec's device: auto, cpu, cuda or cuda:N.")
]
SkipBad = Annotated[
    bool, Option("--skip-bad", help="Finish without the files that cannot be read.")
]
NullSeparated = Annotated[bool, Option("-0", "--null", help="Paths on standard input end in NUL.")]
Prefix = Annotated[
    str, Option("--prefix", metavar="DIR", help="Prepend this directory to every picture's name.")
]
Bits = Annotated[
    int | None,
    Option("--bits", **ranges.BIT_DEPTH, metavar="N", help="Significant bits in 16-bit pictures."),
]
MaxPixels = Annotated[
    int | None,
    Option(
        "--max-pixels",
        **ranges.POSITIVE,
        metavar="N",
        help="The maximum pixel count of a picture; 250 million by default.",
    ),
]
PictureFlags = Annotated[
    PictureOptions, FlagGroup(prefix=Prefix, bits=Bits, max_pixels=MaxPixels, skip_bad=SkipBad)
]
PictureFlagsWithoutPrefix = Annotated[  # for commands that store no picture names
    PictureOptions, FlagGroup(bits=Bits, max_pixels=MaxPixels, skip_bad=SkipBad)
]
StrictPictureFlags = Annotated[  # for commands without --skip-bad
    PictureOptions, FlagGroup(prefix=Prefix, bits=Bits, max_pixels=MaxPixels)
]
MaskPath = Annotated[
    Path | None,
    Option(
        "--mask",
        metavar="MASK",
        help="An image whose white pixels are hidden, or a directory of them, matched by name.",
    ),
]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Print no progress and no summary.")]
Threads = Annotated[
    int | None,
    Option(
        "--threads",
        **ranges.POSITIVE,
        metavar="N",
        help="The number of threads; by default one per core.",
    ),
]
Debug = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
Count = Annotated[
    int, Option("--count", **ranges.POSITIVE, metavar="N", help="The number to generate.")
]
SideLength = Annotated[
    int,
    Option(
        "--size", **ranges.PICTURE_SIZE, metavar="PIXELS", help="The side length of each picture."
    ),
]
MemoryPath = Annotated[
    Path,
    Option(
        "--memory",
        metavar="MEMORY",
        help="A memory, as made by sync or bind; - reads its path from a pipe.",
    ),
]
DecodingCodecPath = Annotated[
    Path | None,
    Option(
        "--codec",
        metavar="CODEC",
        help="Use this codec, made by continue, instead of those that encoded the pictures.",
    ),
]
Shard = Annotated[
    str | None,
    Option(
        "--shard",
        metavar="K/N",
        help="Process only shard K of N, counted from 0; merge joins the shards.",
    ),
]
Scheduler = Annotated[
    str,
    Option("--scheduler", metavar="ADDRESS", help="Distribute the work over this Dask cluster."),
]
ComponentDtype = Literal["int4", "int8", "complex64", "complex128"]
EncodingCodecPath = Annotated[
    Path | None,
    Option(
        "--codec",
        metavar="CODEC",
        help="A codec made by train or continue; by default the built-in one.",
    ),
]
