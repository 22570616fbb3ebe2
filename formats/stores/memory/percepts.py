"""A memory's percept columns: the stored binding, and conversion from latents and back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.file_types import path_exists
from cliste_cli.formats.storage.arrays import Array, write_array
from cliste_cli.formats.storage.collection import ColumnLayout, ColumnSpec, PictureRecord, Segment
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.group import Group, write_group_metadata
from cliste_cli.formats.storage.header import to_attributes
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.formats.stores.memory.packed_percepts import PACKED_COLUMNS, StoredPacking
from cliste_cli.parallel import iter_batches, map_parallel
from cliste_cli.picture import (
    CELL_SIZE,
    REGION_SIZE,
    Window,
    compute_region_grid,
    count_regions,
    to_grid,
    to_regions,
)
from cliste_cli.vsa.binding import EXACT_DIM, MAX_DIM, Binding, Vectors
from cliste_cli.vsa.codes import QUANTISATION_NOISE, PerceptDtype, dequantise_percepts
from cliste_cli.vsa.erasures import restore_percepts
lazy from cliste_cli.vsa.quantiser import compute_shaping_filter, quantise_percepts

PERCEPT_COLUMNS: dict[int, ColumnLayout] = {  # by a segment's `percepts_version`
    1: {
        "percepts": ColumnSpec(("region", "component"), count_regions, chunk_bytes=1 << 19),
        "gains": ColumnSpec(("region",), count_regions),
    },
    2: PACKED_COLUMNS,
}
# Each is both an array's name on disk and an attribute of `Binding`.
KEY_ARRAY_NAMES = ("slots", "channel_phases", "position_phases")
MAX_BLOCK_COMPONENTS = 1 << 20  # processed at once, which limits memory use on large pictures
BATCH_REGIONS = 1024  # one thread's batch of pictures ends once it reaches this many regions


@dataclass(frozen=True)
class BindingHeader:
    """The attributes of a group binding-NAME. Field names are part of the file format."""

    dim: int  # number of complex components in a percept
    dtype: PerceptDtype  # number format of the stored components
    quality: int | None = None  # set only if percepts are packed; see `PackingHeader`


@dataclass(frozen=True)
class ErasureOptions:
    """Settings of `readback --erase`, which discards random components of each percept."""

    fraction: float = 0.0  # probability that a component is erased
    seed: int = 0


@dataclass(frozen=True)
class StoredBinding:
    """Binding keys, and the storage format of percepts: components of `dtype`, or packed."""

    keys: Binding
    dtype: PerceptDtype  # complex64 for packed percepts
    stored_packing: StoredPacking | None = None  # set only if percepts are packed

    @cached_property
    def name(self) -> str:
        """A digest of the keys and the storage format."""
        arrays = [getattr(self.keys, name).tolist() for name in KEY_ARRAY_NAMES]
        packing_names = [self.stored_packing.name] if self.stored_packing else []
        return compute_digest([self.keys.dim, self.dtype, arrays, *packing_names])

    @property
    def settings(self) -> dict[str, int | str]:
        """The options that select this format: `dim`, and either `quality` or `dtype`."""
        if self.stored_packing:
            return {"dim": self.keys.dim, "quality": self.stored_packing.quality}
        return {"dim": self.keys.dim, "dtype": self.dtype}

    @property
    def percepts_version(self) -> int:
        """The `percepts_version` of the segments that use this binding."""
        return 2 if self.stored_packing else 1

    @property
    def regions_per_block(self) -> int:
        """The number of regions to bind or unbind at once."""
        return MAX_BLOCK_COMPONENTS // self.keys.dim

    @classmethod
    def from_group(cls, group: Group) -> StoredBinding:
        """Read and return the binding in `group`."""
        header = group.parse_attributes(BindingHeader)
        if not 0 < header.dim <= MAX_DIM:
            raise InputError(f"{group.path}: expected dim from 1 to {MAX_DIM}, got {header.dim}")
        stored_packing = None if header.quality is None else StoredPacking.from_group(group)
        keys = Binding(header.dim, *map(group.read_array, KEY_ARRAY_NAMES))
        return cls(keys, header.dtype, stored_packing)

    def copy_into(self, directory: Path) -> None:
        """Write the group binding-NAME into the store at `directory`, unless it exists."""
        path = directory / f"binding-{self.name}"
        if not path_exists(path):
            dimensions = "channel", "channel", "position"
            for name, dimension in zip(KEY_ARRAY_NAMES, dimensions, strict=True):
                write_array(path / name, getattr(self.keys, name), (dimension,))
            attributes = to_attributes(BindingHeader(self.keys.dim, self.dtype))
            if self.stored_packing:
                self.stored_packing.write_arrays(path)
                attributes |= to_attributes(self.stored_packing.header)
            write_group_metadata(path, attributes)

    def decode_percepts(self, record: PictureRecord) -> Vectors:
        """Return the percepts of `record` as complex vectors (regions, dim)."""
        if self.stored_packing:
            return self.keys.bind(to_regions(self.stored_packing.unpack_latents(record)))
        return dequantise_percepts(record.arrays["percepts"], record.arrays["gains"], self.dtype)

    def decode_latents(self, record: PictureRecord, erasure: ErasureOptions) -> Array:
        """Return the float32 latents (cell rows, cell columns, 64) of `record`, after `erasure`."""
        _, column_count = compute_region_grid(record.entry.height, record.entry.width)
        if not self.stored_packing:
            codes, gains = record.arrays["percepts"], record.arrays["gains"]
            regions = self._unbind_codes(codes, gains, erasure)
        elif erasure.fraction:
            percepts = self.decode_percepts(record)
            regions = self._unbind_codes(percepts, np.ones(len(percepts), np.float32), erasure)
        else:
            return self.stored_packing.unpack_latents(record)
        return to_grid(regions, column_count)

    def read_window(self, segment: Segment, picture_index: int, window: Window) -> Array:
        """Return the latents (cell rows, cell columns, 64) in `window` of one picture.

        The picture is `segment.entries[picture_index]`. `window` is non-empty ranges of cell
        rows and columns. Only the regions or packed tiles that overlap it are decoded.
        """
        if self.stored_packing:
            return self.stored_packing.read_window(segment, picture_index, window)
        entry = segment.entries[picture_index]
        side = REGION_SIZE // CELL_SIZE  # of a region, in cells
        region_rows, region_columns = (
            np.arange(cells.start // side, -(-cells.stop // side)) for cells in window
        )
        _, regions_per_row = compute_region_grid(entry.height, entry.width)
        region_indices = (region_rows[:, None] * regions_per_row + region_columns).ravel()
        first, last = region_indices[[0, -1]].tolist()
        row = segment.live_rows[picture_index]
        codes, gains = (
            array.read(offsets[row] + first, offsets[row] + last + 1)[region_indices - first]
            for array, offsets in map(segment.open_column, ("percepts", "gains"))
        )
        grid = to_grid(self._unbind_codes(codes, gains, ErasureOptions()), len(region_columns))
        slices = (slice(cells.start % side, cells.start % side + len(cells)) for cells in window)
        return grid[tuple(slices)]

    def _unbind_codes(self, codes: Array, gains: Array, erasure: ErasureOptions) -> Array:
        """Dequantise and unbind one row of `codes` per region into latents (regions, 8, 8, 64)."""
        latents = np.empty((len(codes), 8, 8, 64), np.float32)
        rng = np.random.default_rng(erasure.seed)
        for start in range(0, len(codes), self.regions_per_block):
            block = slice(start, start + self.regions_per_block)
            percepts = dequantise_percepts(codes[block], gains[block], self.dtype)
            if erasure.fraction:
                is_erased = rng.random(percepts.shape) < erasure.fraction
                percepts = restore_percepts(
                    self.keys, percepts, is_erased, QUANTISATION_NOISE[self.dtype]
                )
            latents[block] = self.keys.unbind(percepts)
        return latents


@dataclass(frozen=True)
class BindingOptions:
    """The flags that select a binding. None means that a flag was not given."""

    dim: int | None = None
    dtype: PerceptDtype | None = None  # mutually exclusive with `quality`
    quality: int | None = None  # selects packed percepts
    seed: int | None = None  # of the random keys

    def resolve_binding(
        self, codec: StoredCodec, latest_binding: StoredBinding | None = None
    ) -> StoredBinding:
        """Return the binding that these options select for the latents of `codec`.

        Options that are None take their value from `latest_binding`, which is that of the memory
        being appended to, and otherwise from the defaults.
        """
        quality = self.quality
        if quality is None and not self.dtype and latest_binding and latest_binding.stored_packing:
            quality = latest_binding.stored_packing.quality
        dim = self.dim or (latest_binding.keys.dim if latest_binding else EXACT_DIM)
        if quality is not None and not self.dim:
            dim = max(dim, EXACT_DIM)
        if latest_binding and self.seed is None and dim == latest_binding.keys.dim:
            keys = latest_binding.keys
        else:
            keys = Binding.from_seed(dim, self.seed or 0)
        if quality is None:
            return StoredBinding(
                keys, self.dtype or (latest_binding.dtype if latest_binding else PerceptDtype.int4)
            )
        if self.dtype:
            raise InputError(f"--quality {quality} and --dtype {self.dtype} exclude each other")
        if dim < EXACT_DIM:
            raise InputError(
                f"--dim {dim}: packed percepts need {EXACT_DIM} or more; for fewer bytes lower "
                "--quality, or give --dtype instead"
            )
        return StoredBinding(keys, PerceptDtype.complex64, StoredPacking.fit(codec, quality))


def bind_records(
    records: Iterable[PictureRecord], codec: StoredCodec, binding: StoredBinding
) -> Iterator[PictureRecord]:
    """Return an iterator over `records` with `latents` replaced by the columns of `binding`.

    `codec` is the one that produced the latents; its sensitivities shape the quantisation noise.
    Other columns pass through unchanged.
    """
    filter_taps = compute_shaping_filter(binding.keys, codec.sensitivity)
    latent_dtype = np.float64 if binding.dtype is PerceptDtype.complex128 else np.float16

    def bind_batch(batch: list[PictureRecord]) -> list[PictureRecord]:
        if binding.stored_packing:
            return list(map(binding.stored_packing.pack_record, batch))
        picture_latents = [record.arrays["latents"] for record in batch]
        regions = picture_latents[0] if len(batch) == 1 else np.concatenate(picture_latents)
        block_size = binding.regions_per_block
        blocks = np.split(regions, range(block_size, len(regions), block_size))
        vectors = (binding.keys.bind(block.astype(latent_dtype, copy=False)) for block in blocks)
        quantised = [quantise_percepts(block, binding.dtype, filter_taps) for block in vectors]
        picture_offsets = np.cumsum([len(latents) for latents in picture_latents])[:-1]
        codes, gains = (
            np.split(np.concatenate(column_blocks), picture_offsets)
            for column_blocks in zip(*quantised, strict=True)
        )
        return [
            record.replace_array("latents", percepts=codes[index], gains=gains[index])
            for index, record in enumerate(batch)
        ]

    def estimate_memory_cost(batch: list[PictureRecord]) -> int:
        """Return the batch's pixel count, scaled up for percepts larger than `EXACT_DIM`."""
        return sum(record.entry.area for record in batch) * max(1, binding.keys.dim // EXACT_DIM)

    batches = iter_batches(records, lambda record: len(record.arrays["latents"]), BATCH_REGIONS)
    return chain.from_iterable(map_parallel(bind_batch, batches, estimate_memory_cost))
