"""The pictures store: raw pixels in zarr, for pipelines that need no image files.

See man/stores/pictures.txt for the format.
"""

from dataclasses import dataclass

import numpy as np

from cliste_cli.formats.storage.collection import (
    CollectionHeader,
    ColumnSpec,
    PictureEntry,
    PictureRecord,
    Segment,
)
from cliste_cli.formats.storage.group import Group
from cliste_cli.picture import Picture
from cliste_cli.retrieval.hits import Hit

LAYOUT = {
    "pixels": ColumnSpec(("pixel", "rgb"), lambda height, width: height * width, compress=True),
    "hidden": ColumnSpec(
        ("pixel",), lambda height, width: height * width, compress=True, chunk_bytes=1 << 23
    ),
}


@dataclass(frozen=True, kw_only=True)
class PictureAnnotations:
    """Metadata that a job attaches to its output pictures. Field names are part of the format."""

    truth: dict[str, Hit] | None = None  # `synth cues`: cue name → its source picture and box
    readers: dict[str, str] | None = None  # `readback`: encoding codec name → decoding codec name
    recalled: dict[str, str] | None = None  # `complete`: picture name → its source in the memory


@dataclass(frozen=True, kw_only=True)
class PicturesHeader(CollectionHeader, PictureAnnotations):
    """The root attributes of a pictures store."""

    kind = "pictures"

    def open_segment(self, group: Group) -> Segment:
        """Return the segment in `group`, with the columns of `LAYOUT`."""
        return Segment(group, LAYOUT)


def create_entry(picture: Picture) -> PictureEntry:
    """Return the name, size and pixel digest of `picture` as a table entry."""
    height, width = picture.pixels.shape[:2]
    return PictureEntry(picture.name, height, width, picture.compute_digest())


def to_record(picture: Picture) -> PictureRecord:
    """Return `picture` as a record with the columns `pixels` (area, 3) and `hidden` (area,)."""
    entry = create_entry(picture)
    hidden = np.zeros(entry.area, bool) if picture.hidden is None else picture.hidden.ravel()
    return PictureRecord(entry, {"pixels": picture.pixels.reshape(-1, 3), "hidden": hidden})


def from_record(record: PictureRecord, name: str) -> Picture:
    """Return the picture in `record` under the given `name`. This inverts `to_record`."""
    shape = record.entry.height, record.entry.width
    hidden = record.arrays["hidden"].reshape(shape)
    return Picture(
        name, record.arrays["pixels"].reshape(*shape, 3), hidden if hidden.any() else None
    )
