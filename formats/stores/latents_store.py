"""The latents store: each picture's latents and thumbnail, and the codec that encoded them.

See man/stores/latents.txt for the format.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from cliste_cli.formats.storage.arrays import Array
from cliste_cli.formats.storage.collection import (
    ColumnSpec,
    CorruptionHandler,
    PictureEntry,
    PictureRecord,
    Segment,
)
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.stores.encoded import EncodedHeader, EncodedStore, LatentGrid
from cliste_cli.formats.stores.memory.index import THUMBNAIL_COLUMNS, compute_thumbnail_columns
from cliste_cli.formats.stores.pictures_store import create_entry
from cliste_cli.parallel import map_parallel_if_large
from cliste_cli.picture import (
    Picture,
    Pixels,
    compute_region_grid,
    count_regions,
    to_grid,
    to_regions,
)
lazy from cliste_cli.codec.network import Codec
lazy from cliste_cli.codec.tiling import encode_pictures

LAYOUT = {
    "latents": ColumnSpec(("region", "y", "x", "channel"), count_regions),
    **THUMBNAIL_COLUMNS,
}


@dataclass(frozen=True, kw_only=True)
class LatentsHeader(EncodedHeader):
    """The root attributes of a latents store. `codecs` has exactly one item."""

    kind = "latents"

    def open_segment(self, group: Group) -> Segment:
        """Return the segment in `group`, with the columns of `LAYOUT`."""
        return Segment(group, LAYOUT)


def encode_records(codec: Codec, pictures: Iterable[Picture]) -> Iterator[PictureRecord]:
    """Encode `pictures` with `codec`, and yield a record with the columns of `LAYOUT` for each."""

    def prepare_picture(picture: Picture) -> tuple[tuple[PictureEntry, dict[str, Array]], Pixels]:
        """Return the entry and thumbnail, which pass through the encoder as a tag, and pixels."""
        return (create_entry(picture), compute_thumbnail_columns(picture.pixels)), picture.pixels

    tagged_pixels = map_parallel_if_large(prepare_picture, pictures, lambda picture: picture.area)
    for (entry, thumbnail_columns), grid in encode_pictures(codec, tagged_pixels):
        yield PictureRecord(entry, {"latents": to_regions(grid), **thumbnail_columns})
        del grid


class LatentsReader(EncodedStore[LatentsHeader, Segment]):
    """An open latents store. All its segments have the same codec."""

    header_type = LatentsHeader

    def _open_segment(self, group: Group) -> Segment:
        return self.store.header.open_segment(group)

    def _check_shared_data(self, segment: Segment) -> None:
        segment.open_column("latents")

    def get_codec_name(self, segment: Segment) -> str:
        """Return the name of the store's only codec, whatever the `segment`."""
        return self.store.header.codecs[0]

    def iter_records(self, names: Collection[str] | None = None) -> Iterator[PictureRecord]:
        """Yield the records of the pictures in `names` (by default all), with every column."""
        for segment, indices in self.locate_pictures(names):
            yield from segment.iter_records(segment.layout, indices)

    def iter_latents(
        self, names: Collection[str] | None = None, on_corruption: CorruptionHandler | None = None
    ) -> Iterator[LatentGrid]:
        """Yield the latents of the pictures in `names` (by default all), in stored order.

        A corrupt picture is passed to `on_corruption` if given, and otherwise raises `DamageError`.
        """
        for segment, indices in self.locate_pictures(names):
            for record in segment.iter_records(["latents"], indices, on_corruption):
                _, column_count = compute_region_grid(record.entry.height, record.entry.width)
                grid = to_grid(record.arrays["latents"], column_count)
                yield LatentGrid(record.entry, self.get_codec_name(segment), grid)
