"""Packed percepts on disk: their columns, and the parameters that a binding stores to unpack them.

A tile here is a rectangle of cells that is range-coded on its own, into 16-bit words. See
man/stores/packed.txt for the format.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cliste_cli.errors import DamageError, InputError
from cliste_cli.formats.storage.arrays import Array, write_array
from cliste_cli.formats.storage.collection import (
    ColumnLayout,
    ColumnSpec,
    PictureEntry,
    PictureRecord,
    Segment,
)
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.group import Group, open_group, write_group_metadata
from cliste_cli.formats.storage.store import get_shipped_path
from cliste_cli.formats.stores.codec_store import StoredCodec
from cliste_cli.picture import Window, compute_full_window, compute_region_grid
from cliste_cli.vsa.packing import Packing, count_tiles, find_overlapping_tiles
from cliste_cli.vsa.prior import CHANNEL_COUNT, EntropyModel, flatten_prior, unflatten_prior

PACKED_COLUMNS: ColumnLayout = {
    "words": ColumnSpec(("word",), None, chunk_bytes=1 << 17),  # the range coder's uint16 output
    "lengths": ColumnSpec(("tile",), count_tiles),  # the number of words in each tile
}
QUALITY_RANGE = range(1, 101)


@dataclass(frozen=True)
class PackingHeader:
    """The extra attributes of a packed binding's group. Field names are part of the format."""

    quality: int  # the value of --quality; decoding does not use it
    coarseness: int  # `Packing.log_step_size`, an input of the entropy model


@dataclass(frozen=True)
class StoredPacking:
    """A `Packing`, with the --quality that it was fitted for."""

    quality: int
    packing: Packing

    @classmethod
    def fit(cls, codec: StoredCodec, quality: int) -> StoredPacking:
        """Fit the shipped prior to `codec` and return the packing for `quality` (1 to 100)."""
        if quality not in QUALITY_RANGE:
            raise InputError(f"--quality {quality}: must be a whole number from 1 to 100")
        return cls(int(quality), Packing.fit(*load_shipped_prior(), codec.basis_patterns, quality))

    @classmethod
    def from_group(cls, group: Group) -> StoredPacking:
        """Read, validate and return the packing in a binding's `group`."""
        header = group.parse_attributes(PackingHeader)
        weights, rotation, scale = map(group.read_array, ("prior", "rotation", "scale"))
        with _raise_as_corruption(f"{group.path}: invalid packing"):
            rotation = rotation.reshape(CHANNEL_COUNT, CHANNEL_COUNT)
            scale = scale.reshape(CHANNEL_COUNT)
            if header.quality not in QUALITY_RANGE:
                raise ValueError(f"expected a quality from 1 to 100, got {header.quality}")
            if not np.isfinite(scale).all():
                raise ValueError("expected a finite scale, got NaN or infinity")
            if abs(header.coarseness) > np.iinfo(np.int8).max:
                raise ValueError(f"expected a coarseness from -127 to 127, got {header.coarseness}")
            rotation, scale = rotation.astype(np.int16), scale.astype(np.float32)
            packing = Packing(unflatten_prior(weights), rotation, scale, header.coarseness)
            return cls(header.quality, packing)

    @property
    def header(self) -> PackingHeader:
        """The attributes to store in the binding's group."""
        return PackingHeader(self.quality, self.packing.log_step_size)

    @property
    def name(self) -> str:
        """A digest of the header and the arrays."""
        arrays = flatten_prior(self.packing.prior), self.packing.rotation, self.packing.scale
        array_digests = (compute_digest(array.tobytes()) for array in arrays)
        return compute_digest([vars(self.header), *array_digests])

    def write_arrays(self, directory: Path) -> None:
        """Write the arrays `prior`, `rotation` and `scale` into a binding's `directory`."""
        weights = flatten_prior(self.packing.prior)
        write_array(directory / "prior", weights, ("weight",), compress=True)
        write_array(directory / "rotation", self.packing.rotation, ("latent", "value"))
        write_array(directory / "scale", self.packing.scale, ("latent",))

    def pack_record(self, record: PictureRecord) -> PictureRecord:
        """Return `record` with its column `latents` replaced by `words` and `lengths`."""
        latents = record.arrays["latents"]
        height, width = record.entry.height, record.entry.width
        regions = latents.reshape(*compute_region_grid(height, width), *latents.shape[1:])
        tiles = self.packing.pack(regions, height, width)
        lengths = np.array([len(words) for words in tiles], np.uint32)
        return record.replace_array("latents", words=np.concatenate(tiles), lengths=lengths)

    def unpack_latents(self, record: PictureRecord) -> Array:
        """Unpack `record` and return its latents (cell rows, cell columns, 64)."""
        entry, words = record.entry, record.arrays["words"]
        tile_offsets = _compute_tile_offsets(entry, record.arrays["lengths"], len(words))
        window = compute_full_window(entry.height, entry.width)
        return self._unpack_window(entry, words, tile_offsets, window)

    def read_window(self, segment: Segment, picture_index: int, window: Window) -> Array:
        """Return the latents (cell rows, cell columns, 64) in `window` of one picture.

        The picture is `segment.entries[picture_index]`. Only the tiles that overlap `window` are
        decoded.
        """
        entry = segment.entries[picture_index]
        word_array, picture_offsets = segment.open_column("words")
        (record,) = segment.iter_records(["lengths"], [picture_index])
        row = segment.live_rows[picture_index]
        picture_offset = picture_offsets[row]
        word_count = picture_offsets[row + 1] - picture_offset
        tile_offsets = _compute_tile_offsets(entry, record.arrays["lengths"], word_count)
        tile_indices = find_overlapping_tiles(entry.height, entry.width, window)
        start, stop = tile_offsets[[min(tile_indices), max(tile_indices) + 1]].tolist()
        words = word_array.read(picture_offset + start, picture_offset + stop)
        return self._unpack_window(entry, words, tile_offsets - start, window)

    def _unpack_window(
        self, entry: PictureEntry, words: Array, tile_offsets: Array, window: Window
    ) -> Array:
        with _raise_as_corruption(f"{entry.name}: its packed percepts are corrupt"):
            if words.dtype != np.uint16 or words.ndim != 1:
                raise ValueError(
                    f"expected a uint16 vector, got {words.dtype} with shape {words.shape}"
                )
            return self.packing.unpack(words, tile_offsets, entry.height, entry.width, window)


def load_shipped_prior() -> tuple[EntropyModel, Array]:
    """Return the shipped entropy model, and the pixel patterns (64, 192) of its 64 values."""
    group = open_group(get_shipped_path("prior.zarr"))
    return unflatten_prior(group.read_array("prior")), group.read_array("patterns")


def write_prior(directory: Path, prior: EntropyModel, patterns: Array) -> None:
    """Write `prior` and its `patterns` (64, 192) into `directory`, for `load_shipped_prior`."""
    write_array(directory / "prior", flatten_prior(prior), ("weight",), compress=True)
    write_array(directory / "patterns", patterns, ("value", "sample"))
    write_group_metadata(directory, {})


def _compute_tile_offsets(entry: PictureEntry, lengths: Array, word_count: int) -> Array:
    """Return the offset of each tile's first word, followed by `word_count`."""
    if lengths.dtype != np.uint32 or lengths.ndim != 1:
        raise DamageError(
            f"{entry.name}: expected the lengths of its packed tiles as a uint32 vector, "
            f"got {lengths.dtype} with shape {lengths.shape}"
        )
    if lengths.sum() != word_count or 0 in lengths:
        raise DamageError(
            f"{entry.name}: expected non-empty packed tiles of {word_count} words in total, "
            f"got {lengths.sum()} words and {np.count_nonzero(lengths == 0)} empty tiles"
        )
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


@contextmanager
def _raise_as_corruption(message_prefix: str) -> Iterator[None]:
    """Convert a `ValueError` in the block into a `DamageError`."""
    try:
        yield
    except ValueError as error:
        raise DamageError(f"{message_prefix}: {error}") from error
