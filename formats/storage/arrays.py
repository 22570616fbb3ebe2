"""Reading and writing zarr arrays that are sharded by rows and have a checksum on every chunk."""

import errno
import hashlib
import json
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import LocalStore, StorePath

from cliste_cli.errors import DamageError, attach_filename_to_errors

METADATA_FILENAME = "zarr.json"
CHUNK_BYTES = 1 << 20
SHARD_BYTES = 1 << 24  # zarr holds three copies of a shard while writing it
type Array = NDArray[Any]


def make_corruption_error(file_path: Path, condition: str, repair_hint: str) -> DamageError:
    """Return an error that says that `file_path` is in `condition`, followed by `repair_hint`."""
    return DamageError(
        f"{file_path}: this file of the store is {condition}" + (repair_hint and f"; {repair_hint}")
    )


@lru_cache(256)
def _open_zarr_array(path: Path, metadata: bytes) -> zarr.Array[Any]:
    """Return the array at `path`.

    The result is cached, since parsing `metadata` costs as much as reading a small array, and
    every commit reads the picture tables again.
    """
    return zarr.Array.from_dict(StorePath(LocalStore(path, read_only=True)), json.loads(metadata))


class ArrayReader:
    """Reads row ranges of an array. Corruption raises a `DamageError` that names the file."""

    def __init__(self, path: Path, repair_hint: str = "") -> None:
        self.path = path
        self._metadata = (path / METADATA_FILENAME).read_bytes()
        self.repair_hint = repair_hint
        self.array = _open_zarr_array(path, self._metadata)
        self.rows_per_shard: int = (self.array.shards or self.array.chunks)[0]
        self.shape: tuple[int, ...] = self.array.shape
        self.dtype: np.dtype[Any] = self.array.dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def bytes_per_row(self) -> int:
        """The uncompressed size of one row."""
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Return the rows `start:stop`. Neither may be negative; `stop` is clipped to the end."""
        stop = len(self) if stop is None else min(stop, len(self))
        first_boundary = (start // self.rows_per_shard + 1) * self.rows_per_shard
        boundaries = range(first_boundary, stop, self.rows_per_shard)
        if not boundaries:
            return self._read_shard(start, stop)
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for part_start, part_stop in zip([start, *boundaries], [*boundaries, stop], strict=True):
            rows[part_start - start : part_stop - start] = self._read_shard(part_start, part_stop)
        return rows

    def _read_shard(self, start: int, stop: int) -> Array:
        """Return the rows `start:stop`, which must lie in one shard."""
        shard_path = self.path / (
            f"c.{start // self.rows_per_shard}" + ".0" * (self.array.ndim - 1)
        )
        try:
            with attach_filename_to_errors(shard_path):
                rows = np.asarray(self.array[start:stop])
            # zarr reads a missing chunk as zeros. The writer stores every chunk, so it is lost.
            if len(rows) and not shard_path.stat().st_size:
                raise FileNotFoundError
            if (self.path / METADATA_FILENAME).read_bytes() != self._metadata:
                raise DamageError(f"{self.path}: was replaced while it was being read")
        except FileNotFoundError:
            raise make_corruption_error(shard_path, "missing or empty", self.repair_hint) from None
        except (ValueError, RuntimeError, OSError, IndexError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.EIO, errno.EINVAL):
                raise  # the content may be intact, so callers must not treat it as lost
            raise make_corruption_error(shard_path, "corrupt", self.repair_hint) from error
        return rows


class ArrayWriter:
    """Appends rows to a new array at `path`, buffering at most one shard.

    `dimensions` names the axes, and `compress` enables LZ4. `chunk_bytes` limits the uncompressed
    size of a chunk, which has at least one row.
    """

    def __init__(
        self,
        path: Path,
        dimensions: Sequence[str],
        compress: bool = False,
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        self.path, self.dimensions = path, dimensions
        self.compress, self.chunk_bytes = compress, chunk_bytes
        # Rows are copied into one buffer, since keeping many small arrays fragments the heap.
        self.shard_buffer: Array | None = None
        self.buffered_row_count = 0
        self.array: zarr.Array[Any] | None = None
        self.hasher = hashlib.sha256()

    def append(self, rows: Array) -> None:
        """Append `rows`, with the same dtype and row shape in every call.

        An array of strings should be appended in one call, which sets the size of its shards.
        """
        rows = np.ascontiguousarray(rows)
        self.hasher.update(repr(rows.tolist()).encode() if _is_string_array(rows) else rows.data)
        if self.shard_buffer is None:
            rows_per_chunk, chunk_count = self._compute_chunking(
                rows, max(1, SHARD_BYTES // _get_bytes_per_row(rows))
            )
            capacity = max(1, len(rows)) if _is_string_array(rows) else rows_per_chunk * chunk_count
            self.shard_buffer = np.empty((capacity, *rows.shape[1:]), rows.dtype)
        while len(rows):
            if self.buffered_row_count == len(self.shard_buffer):
                self._write_shard(self.shard_buffer)
            part, rows = np.split(rows, [len(self.shard_buffer) - self.buffered_row_count])
            self.shard_buffer[self.buffered_row_count : self.buffered_row_count + len(part)] = part
            self.buffered_row_count += len(part)

    def close(self) -> None:
        """Write the buffered rows and the digest. Call `append` first, if only with zero rows."""
        assert self.shard_buffer is not None
        buffered_rows = self.shard_buffer[: self.buffered_row_count]
        self._write_shard(buffered_rows, sha256=self.hasher.hexdigest())
        self.shard_buffer = None

    def _write_shard(self, rows: Array, **attributes: str) -> None:
        # Each zarr call costs a millisecond. An array of one shard takes two: create and assign.
        if self.array is None:
            self.array = self._create_array(rows, attributes)
        else:
            self.array.resize((self.array.shape[0] + len(rows), *rows.shape[1:]))
            self.array.update_attributes({**attributes})
        if len(rows):
            self.array[-len(rows) :] = rows
        self.buffered_row_count = 0

    def _compute_chunking(self, rows: Array, rows_per_shard: int) -> tuple[int, int]:
        """Return the rows per chunk and the chunks per shard, for rows like `rows`.

        The shard is divided evenly, since zarr would pad a short last chunk.
        """
        max_rows_per_chunk = max(1, self.chunk_bytes // _get_bytes_per_row(rows))
        chunk_count = math.ceil(rows_per_shard / max_rows_per_chunk)
        return math.ceil(rows_per_shard / chunk_count), chunk_count

    def _create_array(self, rows: Array, attributes: dict[str, Any]) -> zarr.Array[Any]:
        """Return a new array shaped like `rows`, which are a full shard or the whole array."""
        rows_per_chunk, chunk_count = self._compute_chunking(rows, max(1, len(rows)))
        compressors = [BloscCodec(cname="lz4", clevel=5)] if self.compress else []
        row_shape = [max(1, length) for length in rows.shape[1:]]
        return zarr.create_array(
            LocalStore(self.path),
            shape=rows.shape,
            attributes=attributes,
            dtype=str if _is_string_array(rows) else rows.dtype,
            chunks=(rows_per_chunk, *row_shape),
            shards=(rows_per_chunk * chunk_count, *row_shape) if chunk_count > 1 else None,
            compressors=[*compressors, Crc32cCodec()],
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=self.dimensions,
            config={"write_empty_chunks": True},
        )


def _get_bytes_per_row(rows: Array) -> int:
    return max(1, rows.itemsize * math.prod(rows.shape[1:]))


def _is_string_array(rows: Array) -> bool:
    return rows.dtype.kind in "UT"


def write_array(path: Path, rows: Array, dimensions: Sequence[str], compress: bool = False) -> None:
    """Write `rows`, of one axis or more, as a new array at `path`.

    `dimensions` names the axes, and `compress` enables LZ4.
    """
    writer = ArrayWriter(path, dimensions, compress)
    writer.append(rows)
    writer.close()


def to_string_array(strings: Sequence[str]) -> Array:
    """Return `strings` as an array of variable-length strings."""
    return np.array(strings, dtype=np.dtypes.StringDType())
