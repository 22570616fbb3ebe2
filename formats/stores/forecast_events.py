"""The events of a forecast store: a numeric table, and an array of concatenated JPEG thumbnails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cliste_cli.formats.batch.rows import Row
from cliste_cli.formats.storage.arrays import ArrayWriter
from cliste_cli.formats.storage.group import Group
from cliste_cli.video.events.detector import Event

# The table's columns. Their names are stored in the header's `event_fields`.
V1_EVENT_FIELDS = Event._fields[:-1]  # in format version 1: every field of `Event` but `kind`
EVENT_FIELDS = *V1_EVENT_FIELDS, "cut", "video", "thumbnail_bytes"
THUMBNAIL_BATCH_SIZE = 256  # thumbnails per read


@dataclass(frozen=True)
class VideoEvent:
    """An event, with the name of its video and its thumbnail."""

    video_name: str
    event: Event
    thumbnail: bytes = field(repr=False)  # a JPEG file; empty in a store of format version 1
    clip_path: Path | None = None  # the clip that was exported for the event, if any

    def to_row(self, should_include_clip: bool = False) -> Row:
        """Return the event as an output row, with the column `clip` if `should_include_clip`."""
        clip = {"clip": self.clip_path and str(self.clip_path)} if should_include_clip else {}
        return {**self.event._asdict(), "video": self.video_name, **clip}


class EventWriter:
    """Writes the arrays `events` and `thumbnails` into the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.table_writer = ArrayWriter(path / "events", ("event", "field"))
        self.thumbnail_writer = ArrayWriter(path / "thumbnails", ("byte",))
        # Empty arrays set each dtype and row shape, in case no event follows.
        self.table_writer.append(np.zeros((0, len(EVENT_FIELDS))))
        self.thumbnail_writer.append(np.zeros(0, np.uint8))

    def add(self, video_event: VideoEvent, video_index: int) -> None:
        """Append `video_event`. `video_index` is its video's index in the header's `videos`.

        Events must be added in order of video and then of start, since readers do not sort them.
        """
        *numeric_fields, kind = video_event.event
        row = [*numeric_fields, kind == "cut", video_index, len(video_event.thumbnail)]
        self.table_writer.append(np.array([row], float))
        self.thumbnail_writer.append(np.frombuffer(video_event.thumbnail, np.uint8))

    def close(self) -> None:
        """Finish both arrays."""
        self.table_writer.close()
        self.thumbnail_writer.close()


def read_event_table(store: Group, video_names: Sequence[str]) -> Iterator[VideoEvent]:
    """Yield the events in `store`, ordered by video and then by start.

    `video_names` gives the name for each video index in the table.
    """
    table = store.read_array("events")
    if table.shape[1] == len(V1_EVENT_FIELDS):
        # Format version 1 ordered events by their end, and lacks the last three columns.
        table = np.pad(table[np.argsort(table[:, 0], kind="stable")], ((0, 0), (0, 3)))
    offset = 0
    for batch in np.split(table, range(THUMBNAIL_BATCH_SIZE, len(table), THUMBNAIL_BATCH_SIZE)):
        thumbnails = b""
        if byte_count := int(batch[:, -1].sum()):
            thumbnails = store.open_array("thumbnails").read(offset, offset + byte_count).tobytes()
        offset += byte_count
        for *event_fields, is_cut, video_index, thumbnail_size in batch.tolist():
            first_frame, last_frame, start, end, x, y, width, height, peak = event_fields
            box = int(x), int(y), int(width), int(height)
            frames = int(first_frame), int(last_frame)
            event = Event(*frames, start, end, *box, peak, "cut" if is_cut else "motion")
            thumbnail = thumbnails[: int(thumbnail_size)]
            yield VideoEvent(video_names[int(video_index)], event, thumbnail)
            thumbnails = thumbnails[int(thumbnail_size) :]
