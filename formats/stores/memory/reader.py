"""`MemoryReader`, which reads a memory's percepts, latents, pixels and search index."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from copy import copy
from functools import cached_property
from itertools import accumulate

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.arrays import Array
from cliste_cli.formats.storage.collection import CorruptionHandler, PictureEntry, PictureRecord
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.encoded import EncodedStore, LatentGrid
from cliste_cli.formats.stores.memory.percepts import ErasureOptions, StoredBinding
from cliste_cli.formats.stores.memory.segments import MemoryHeader, MemorySegment
from cliste_cli.parallel import map_parallel_if_large
from cliste_cli.picture import CELL_SIZE, Box, Pixels, compute_full_window, compute_region_grid
from cliste_cli.vsa.binding import Vectors
lazy from cliste_cli.codec.tiling import decode_latents
lazy from cliste_cli.formats.stores.memory.index_reader import open_index_segment
lazy from cliste_cli.retrieval.index import SearchIndex

# Each pixel counts as this many in `map_parallel_if_large`, so a large picture is decoded alone.
LATENT_COST_PER_PIXEL = 4


class MemoryReader(EncodedStore[MemoryHeader, MemorySegment]):
    """An open memory. Each segment has its own codec and binding.

    A picture id numbers the rows of all the segments' tables in order, deleted rows included.
    """

    header_type = MemoryHeader
    erasure = ErasureOptions()  # applied by `iter_latents`; by default nothing is erased

    def _open_segment(self, group: Group) -> MemorySegment:
        return self.store.header.open_segment(group)

    def _check_shared_data(self, segment: MemorySegment) -> None:
        for column_name in segment.header.percept_columns:
            segment.open_column(column_name)
        self.get_binding(segment)

    @cached_property
    def bindings(self) -> dict[str, StoredBinding]:
        """The embedded bindings by name, in order of first use."""
        return {
            name: StoredBinding.from_group(self.store.open_subgroup(f"binding-{name}"))
            for name in self.store.header.bindings
        }

    @cached_property
    def index(self) -> SearchIndex:
        """The search index of all segments, which refers to pictures by id."""
        if not self.segments:
            raise InputError(f"{self.store.path}: holds no pictures")
        # The callback is bound to a shallow copy. Bound to `self`, it would form a reference cycle
        # that keeps the memory's lock until the next garbage collection.
        return SearchIndex(
            [open_index_segment(segment) for segment in self.segments], copy(self).decode_preview
        )

    def enumerate_entries(self) -> Iterator[tuple[int, PictureEntry]]:
        """Yield (picture id, entry) for each picture that is not deleted."""
        for first_id, segment in zip(self._first_picture_ids, self.segments, strict=False):
            picture_ids = (first_id + row for row in segment.live_rows)
            yield from zip(picture_ids, segment.entries, strict=True)

    @property
    def latest_binding(self) -> StoredBinding | None:
        """The binding of the last segment, or None if the memory is empty."""
        return self.get_binding(self.segments[-1]) if self.segments else None

    def get_codec_name(self, segment: MemorySegment) -> str:
        """Return the name of the codec that encoded the pictures of `segment`."""
        return segment.header.codec

    def get_binding(self, segment: MemorySegment) -> StoredBinding:
        """Return the binding of `segment`, after checking that their percept formats agree."""
        binding = self.bindings[segment.header.binding]
        if binding.percepts_version != segment.header.percepts_version:
            raise DamageError(
                f"{segment.group.path}: expected percepts_version {binding.percepts_version} "
                f"for its binding, got {segment.header.percepts_version}"
            )
        return binding

    def read_percepts(self, name: str) -> Vectors:
        """Return the complex percepts (region rows, region columns, dim) of the picture `name`."""
        ((segment, indices),) = self.locate_pictures([name])
        (record,) = segment.iter_records(segment.header.percept_columns, indices)
        grid_shape = compute_region_grid(record.entry.height, record.entry.width)
        return self.get_binding(segment).decode_percepts(record).reshape(*grid_shape, -1)

    def iter_latents(
        self, names: Collection[str] | None = None, on_corruption: CorruptionHandler | None = None
    ) -> Iterator[LatentGrid]:
        """Yield the latents of the pictures in `names` (by default all), in stored order.

        A corrupt picture is passed to `on_corruption` if given, and otherwise raises `DamageError`.
        """

        def decode_record(
            task: tuple[MemorySegment, PictureRecord],
        ) -> LatentGrid | tuple[PictureEntry, DamageError]:
            segment, record = task
            try:
                grid = self.get_binding(segment).decode_latents(record, self.erasure)
            except DamageError as error:
                return record.entry, error
            return LatentGrid(record.entry, self.get_codec_name(segment), grid)

        tasks = (
            (segment, record)
            for segment, indices in self.locate_pictures(names)
            for record in segment.iter_records(
                segment.header.percept_columns, indices, on_corruption
            )
        )
        for result in map_parallel_if_large(
            decode_record, tasks, lambda task: LATENT_COST_PER_PIXEL * task[1].entry.area
        ):
            if isinstance(result, LatentGrid):
                yield result
            elif on_corruption:
                on_corruption(*result)
            else:
                raise result[1]
            del result

    def decode_preview(self, picture_id: int, box: Box) -> Pixels:
        """Return approximate pixels (height, width, 3) for `box` of the picture `picture_id`.

        `box` is (left, top, width, height) in pixels. Only the decoder's linear path is applied,
        so torch is not needed.
        """
        segment, entry_index = self._locate_picture_id(picture_id)
        codec, latents, slices = self._read_box_latents(segment, entry_index, box, has_margin=False)
        cells = latents.reshape(-1, latents.shape[2]) @ codec.basis_patterns
        cells = cells.reshape(*latents.shape[:2], CELL_SIZE, CELL_SIZE, 3)
        # The offset is 127.5 plus 0.5, so that the truncating cast rounds to the nearest level.
        levels = cells.swapaxes(1, 2).reshape(len(latents) * CELL_SIZE, -1, 3)[slices] * 255 + 128
        pixels: Pixels = levels.clip(0, 255).astype("u1")
        return pixels

    def decode_crop(self, name: str, box: Box, device: str = "auto") -> Pixels:
        """Return the pixels (height, width, 3) that `readback` gives for `box` of picture `name`.

        `box` is (left, top, width, height) in pixels. Only the cells that it depends on are
        decoded, on `device`.
        """
        ((segment, (entry_index,)),) = self.locate_pictures([name])
        codec, latents, slices = self._read_box_latents(segment, entry_index, box, has_margin=True)
        ((_, pixels),) = decode_latents(self.load_network(codec, device), [(None, latents)])
        return pixels[slices]

    def _read_box_latents(
        self, segment: MemorySegment, entry_index: int, box: Box, has_margin: bool
    ) -> tuple[StoredCodec, Array, tuple[slice, slice]]:
        """Return the encoding codec, the latents that cover `box`, and its slices in their pixels.

        With `has_margin` the latents also cover the decoder's receptive field: one more cell on
        each side for each of its blocks.
        """
        left, top, width, height = box
        entry, codec = segment.entries[entry_index], self.codecs[self.get_codec_name(segment)]
        if not (
            0 <= left < left + width <= entry.width and 0 <= top < top + height <= entry.height
        ):
            size = f"{entry.width}×{entry.height}"
            raise InputError(f"{entry.name}: the box {box} is not within its {size} pixels")
        margin = codec.spec.architecture["decoder_blocks"] if has_margin else 0
        full_window = compute_full_window(entry.height, entry.width)
        rows, columns = (
            cells[max(0, start // CELL_SIZE - margin) : -(-(start + length) // CELL_SIZE) + margin]
            for start, length, cells in zip((top, left), (height, width), full_window, strict=True)
        )
        top, left = top - rows.start * CELL_SIZE, left - columns.start * CELL_SIZE
        latents = self.get_binding(segment).read_window(segment, entry_index, (rows, columns))
        return codec, latents, (slice(top, top + height), slice(left, left + width))

    def _locate_picture_id(self, picture_id: int) -> tuple[MemorySegment, int]:
        """Return the segment that holds `picture_id`, and the picture's index in its `entries`.

        The picture must not be deleted.
        """
        segment_index = bisect_right(self._first_picture_ids, picture_id) - 1
        segment = self.segments[segment_index]
        row = picture_id - self._first_picture_ids[segment_index]
        return segment, bisect_right(segment.live_rows, row) - 1

    @cached_property
    def _first_picture_ids(self) -> list[int]:
        """The id of each segment's first row, followed by the total number of rows."""
        return [0, *accumulate(segment.table_row_count for segment in self.segments)]
