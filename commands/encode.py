"""The flags and help text of `cliste encode`."""

from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
from cliste_cli.formats.batch.shards import Shard
lazy from cliste_cli.jobs.cluster import on_cluster
lazy from cliste_cli.jobs.encode import encode_to_latents


def command(
    pictures: opt.PicturePaths,
    out: opt.OutputPath,
    codec: opt.EncodingCodecPath = None,
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlags,
    shard: opt.Shard = None,
    scheduler: opt.Scheduler = "",
    overwrite: opt.Overwrite = False,
    device: opt.Device = "auto",
) -> None:
    """Encode pictures as latents, the first step of storing them.

    A codec, which is a small neural network, converts each 8×8 pixels to 64 numbers: the latents.
    bind makes a memory from them. Pictures keep their size, and each is named by its path relative
    to the input directory. The output contains a copy of its codec. --codec also accepts a memory,
    and then uses its newest codec. Repeat an interrupted command to resume it.

    Examples:
      cliste encode photos/ -o latents.zarr
      find photos -name '*.png' -print0 | cliste encode -0 - -o pngs.zarr
    """
    pipes.check_single_stdin_argument(*pictures, codec)
    result = on_cluster(scheduler, encode_to_latents)(
        pipes.expand_paths(pictures, null),
        out,
        codec=pipes.resolve_optional_store_path(codec),
        reading=reading,
        shard=Shard.parse(shard),
        overwrite=overwrite,
        device=device,
    )
    pipes.print_output_path(result)
