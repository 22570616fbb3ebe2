"""The flags and help text of `cliste synth cues`."""

from typing import Annotated, Literal

from typer import Option

from cliste_cli import ranges
from cliste_cli.commands import options as opt
from cliste_cli.commands import pipes
lazy from cliste_cli.jobs.synth import synthesise_cues
lazy from cliste_cli.synth.cues import Damage


def command(
    pictures: opt.PicturePaths,
    out: opt.PicturesOutputPath,
    count: opt.Count = 20,
    edits: Annotated[
        list[str] | None,
        Option("--edit", metavar="EDIT", help="Make edited copies instead of crops; repeatable."),
    ] = None,
    size: Annotated[
        int, Option(**ranges.CROP_SIZE, metavar="PIXELS", help="The side length of each crop.")
    ] = 80,
    hide: Annotated[
        Literal["scattered", "block", "box", "caption"],
        Option(help="The first two are transparent; the others are painted on."),
    ] = "scattered",
    share: Annotated[
        float,
        Option(**ranges.HIDDEN_FRACTION, metavar="X", help="The fraction of the area to hide."),
    ] = 0.2,
    resize: Annotated[
        float, Option(**ranges.RESIZE_FACTOR, metavar="X", help="Resize by a factor from 1/X to X.")
    ] = 1.0,
    brightness: Annotated[
        float, Option(**ranges.FRACTION, metavar="X", help="Scale brightness by up to 1 ± X.")
    ] = 0.0,
    mirror: Annotated[bool, Option("--mirror", help="Mirror half of the cues.")] = False,
    jpeg: Annotated[int | None, Option(**ranges.QUALITY, metavar="Q", help="JPEG quality.")] = None,
    seed: opt.Seed = 0,
    null: opt.NullSeparated = False,
    *,
    reading: opt.PictureFlags,
    overwrite: opt.Overwrite = False,
) -> None:
    """Generate degraded crops or edited copies of pictures, to test a search.

    Pictures and positions are chosen at random. Pass the pictures as they were passed to sync or
    encode, so that their names agree. Each cue records its ground truth, which cue-retrieve -o
    forwards to score and sheet.

    The edits are thumbnail, crop, enlarge, squash; turn, rotate, straighten, perspective; grey,
    tone, negative, scribble; screenshot, meme, letterbox, page, paste; blur, sharpen, noise, jpeg;
    overlap; spot (160 px at any angle); and chain (three at random). A+B applies both, and all
    cycles through them. Of the flags that degrade crops, only --jpeg applies to edits.

    Examples:
      cliste synth cues photos/ --count 48 --edit all --jpeg 80 -o copies.zarr
      cliste synth cues photos/ --count 6 --hide block -o cues.zarr
      cliste cue-retrieve cues.zarr --memory memory.zarr -o hits.zarr | cliste score
    """
    damage = Damage(size, hide, share, resize, brightness, mirror, jpeg)
    result = synthesise_cues(
        pipes.expand_paths(pictures, null),
        out,
        damage,
        edits=edits or (),
        count=count,
        seed=seed,
        reading=reading,
        overwrite=overwrite,
    )
    pipes.print_output_path(result)
