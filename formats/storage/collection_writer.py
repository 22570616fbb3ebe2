"""Writing a collection, segment by segment."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from cliste_cli.errors import DamageError
from cliste_cli.formats.batch.signals import defer_stop_signals
from cliste_cli.formats.storage.arrays import METADATA_FILENAME, to_string_array, write_array
from cliste_cli.formats.storage.collection import (
    CollectionHeader,
    ColumnLayout,
    PictureEntry,
    PictureRecord,
    Segment,
)
from cliste_cli.formats.storage.files import remove_children_except, remove_path
from cliste_cli.formats.storage.group import list_node_names, open_group, write_group_metadata
from cliste_cli.formats.storage.header import Attributes, to_attributes
from cliste_cli.formats.storage.staging import open_verified_group

MAX_SEGMENT_PIXELS = 1 << 30  # a segment is closed once it reaches this
FIRST_CHECKPOINT_PIXELS = 1 << 26  # a resumable job closes its first segments at this size
MIN_PIXELS_PER_PICTURE = 4096  # smaller pictures count as this, so that they too fill a segment


class SegmentWriter:
    """Writes one content-addressed segment in `directory`."""

    def __init__(self, directory: Path, layout: ColumnLayout) -> None:
        self.path = directory / "unfinished"
        remove_path(self.path)
        self.entries: list[PictureEntry] = []
        self.attrs: Attributes = {}
        self.expected_members: Sequence[str] = ()  # listed as "lost" if they are not written
        self.pixel_count = 0  # each picture counts as at least MIN_PIXELS_PER_PICTURE
        self.row_counts: dict[str, list[int]] = {
            name: [] for name, column in layout.items() if not column.count_rows
        }
        self.array_writers = {
            name: column.create_writer(self.path / name) for name, column in layout.items()
        }

    def add(self, record: PictureRecord) -> None:
        """Append `record`, which must have an array for every column."""
        for name, array_writer in self.array_writers.items():
            array_writer.append(record.arrays[name])
        for name, row_counts in self.row_counts.items():
            row_counts.append(len(record.arrays[name]))
        self.entries.append(record.entry)
        self.pixel_count += max(record.entry.area, MIN_PIXELS_PER_PICTURE)

    def finish_arrays(self) -> None:
        """Close the columns, and write their row counts and the picture table."""
        for array_writer in self.array_writers.values():
            array_writer.close()
        for name, row_counts in self.row_counts.items():
            write_array(self.path / f"{name}_counts", np.array(row_counts, np.uint32), ("picture",))
        entries = self.entries
        sizes = np.array([(entry.height, entry.width) for entry in entries], np.int32)
        write_array(self.path / "sizes", sizes, ("picture", "axis"))
        names = to_string_array([entry.name for entry in entries])
        write_array(self.path / "names", names, ("picture",), compress=True)
        contents = to_string_array([entry.content for entry in entries])
        write_array(self.path / "contents", contents, ("picture",))
        if any(origins := [entry.origin for entry in entries]):
            write_array(
                self.path / "origins", to_string_array(origins), ("picture",), compress=True
            )

    def close(self) -> str:
        """Finish the segment, rename it after its checksum, and return that name."""
        self.finish_arrays()
        attrs = {**self.attrs, "pictures": len(self.entries)}
        group = write_group_metadata(
            self.path, attrs, {*list_node_names(self.path), *self.expected_members}
        )
        name = f"segment-{group.identity}"
        self.path.rename(self.path.with_name(name))
        return name


class CollectionWriter:
    """Writes a collection in `directory`. Each finished segment is a checkpoint.

    It resumes from the segments of an earlier run, up to the first corrupt one, and removes
    everything else in `directory`. `entries` lists the pictures that are already written.
    """

    def __init__(
        self,
        directory: Path,
        layout: ColumnLayout,
        writer_factory: Callable[[Path, ColumnLayout], SegmentWriter] = SegmentWriter,
    ) -> None:
        self.directory = directory
        self._create_segment_writer = partial(writer_factory, directory, layout)
        saved_names: list[str] = []
        with suppress(DamageError, FileNotFoundError):
            saved_names = open_group(directory).parse_attributes(CollectionHeader).segments
        groups = takewhile(bool, (open_verified_group(directory / name) for name in saved_names))
        segments = [Segment(group, layout) for group in groups if group]
        self.segment_names = [segment.group.path.name for segment in segments]
        self.entries = [entry for segment in segments for entry in segment.entries]
        remove_children_except(
            directory, [METADATA_FILENAME, *self.segment_names] if segments else []
        )

    def extend(self, records: Iterable[PictureRecord], is_resumable: bool = True) -> None:
        """Append `records` in new segments. On SIGINT or SIGTERM, save the open one and raise.

        With `is_resumable`, segments start small and grow with the pixels already written, so that
        a kill loses little work while the file count stays low.
        """
        writer = self._create_segment_writer()
        written_pixels = sum(entry.area for entry in self.entries)
        with defer_stop_signals() as deferrer, ExitStack() as cleanup:
            cleanup.callback(remove_path, writer.path)  # the unfinished segment, after a failure
            for record in records:
                writer.add(record)
                del record
                checkpoint_pixels = (
                    max(written_pixels, FIRST_CHECKPOINT_PIXELS)
                    if is_resumable
                    else MAX_SEGMENT_PIXELS
                )
                if writer.pixel_count >= min(checkpoint_pixels, MAX_SEGMENT_PIXELS):
                    self._save_checkpoint(writer)
                    written_pixels += writer.pixel_count
                    writer = self._create_segment_writer()
                if deferrer.pending_signal:
                    break
            self._save_checkpoint(writer)

    def build_header[H: CollectionHeader](self, header_type: type[H], **fields: Any) -> H:
        """Return a `header_type` that lists the written segments and has the other `fields`."""
        return header_type(segments=self.segment_names, pictures=len(self.entries), **fields)

    def _save_checkpoint(self, writer: SegmentWriter) -> None:
        if writer.entries:
            self.segment_names.append(writer.close())
            self.entries += writer.entries
            attrs = to_attributes(self.build_header(CollectionHeader))
            write_group_metadata(self.directory, attrs, self.segment_names)
