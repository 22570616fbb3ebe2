"""The options of every job that reads pictures. Importing this loads no third-party library."""

from dataclasses import dataclass
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.formats.batch.input_errors import InputErrorCollector
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.input_types import PictureInput
lazy from cliste_cli.formats.media.normalisation import DecodeOptions
lazy from cliste_cli.formats.media.sources import PictureSources


@dataclass(frozen=True)
class PictureOptions:
    """Options for naming and reading pictures, equivalent to the flags of the same names."""

    prefix: str = ""  # a directory name to prepend to each picture's name
    bits: Annotated[int | None, ranges.BIT_DEPTH] = None  # significant bits in 16-bit files
    max_pixels: Annotated[int | None, ranges.POSITIVE] = None  # overrides the limit per picture
    skip_bad: bool = False  # skip bad files instead of failing

    def open_sources(
        self,
        pictures: PictureInput,
        *,
        should_hide_transparent: bool = False,
        shard: Shard | None = None,
        should_rename_conflicts: bool = False,
    ) -> PictureSources:
        """Return the sources of `pictures`. See `DecodeOptions` and `PictureSources`."""
        decode_options = DecodeOptions(self.bits, self.max_pixels, should_hide_transparent)
        return PictureSources(
            pictures,
            decode_options,
            InputErrorCollector(self.skip_bad),
            self.prefix,
            shard,
            should_rename_conflicts,
        )


DEFAULT_PICTURE_OPTIONS = PictureOptions()
