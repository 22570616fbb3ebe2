"""Zarr arrays in 4 KiB chunks ("pages"), so that a search reads and verifies only what it needs.

They are ordinary sharded arrays. They are encoded and decoded here because the zarr library takes
thirty times as long on chunks this small.
"""

import errno
import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import google_crc32c
import numpy as np
from numcodecs import blosc

from cliste_cli.errors import attach_filename_to_errors
from cliste_cli.formats.storage.arrays import (
    METADATA_FILENAME,
    Array,
    ArrayReader,
    make_corruption_error,
)

PAGE_BYTES = 4096  # before compression
PAGES_PER_SHARD = 1 << 13
CHECKSUM_BYTES = 4  # CRC-32C
# Each shard ends with a shard index: a table of the byte range of each of its pages.
SHARD_INDEX_DTYPE = np.dtype([("offset", "<u8"), ("length", "<u8")])


class PageWriter:
    """Appends rows of integers, each of at most `PAGE_BYTES`, to a new paged array at `path`.

    `dimensions` names the axes. With `is_delta_encoded`, each row but a page's first is stored
    minus the previous row, wrapping around on overflow.
    """

    def __init__(
        self, path: Path, dimensions: Sequence[str], is_delta_encoded: bool = False
    ) -> None:
        self.path, self.dimensions, self.is_delta_encoded = path, dimensions, is_delta_encoded
        self.hasher = hashlib.sha256()
        self.row_count = 0
        self.shard_count = 0  # shards written so far
        self.encoded_pages: list[bytes] = []  # of the current shard
        self.pending_rows: Array | None = None  # fewer than fill a page

    def append(self, rows: Array) -> None:
        """Append `rows`, with the same dtype and row shape in every call."""
        self.hasher.update(np.ascontiguousarray(rows).reshape(-1).data)
        self.row_count += len(rows)
        rows = rows if self.pending_rows is None else np.concatenate([self.pending_rows, rows])
        rows_per_page = _get_rows_per_page(rows)
        for stop in range(rows_per_page, len(rows) + 1, rows_per_page):
            self._add_page(rows[stop - rows_per_page : stop])
        self.pending_rows = rows[len(rows) // rows_per_page * rows_per_page :].copy()

    def close(self) -> None:
        """Write the pending rows and the metadata. Call `append` first, if only with zero rows."""
        assert self.pending_rows is not None
        rows, rows_per_page = self.pending_rows, _get_rows_per_page(self.pending_rows)
        if len(rows):
            padding = [(0, rows_per_page - len(rows))] + [(0, 0)] * (rows.ndim - 1)
            self._add_page(np.pad(rows, padding))
        pages_per_shard = PAGES_PER_SHARD if self.shard_count else max(1, len(self.encoded_pages))
        self.path.mkdir(parents=True, exist_ok=True)
        if self.encoded_pages:
            self._write_shard(pages_per_shard)
        metadata = self._build_metadata(rows, rows_per_page, pages_per_shard)
        (self.path / METADATA_FILENAME).write_text(json.dumps(metadata))

    def _add_page(self, page: Array) -> None:
        if self.is_delta_encoded:
            page = np.diff(page, axis=0, prepend=page[:1] * 0)
        if len(self.encoded_pages) == PAGES_PER_SHARD:
            self._write_shard(PAGES_PER_SHARD)
        compressed = blosc.compress(np.ascontiguousarray(page), b"zstd", 1, blosc.SHUFFLE)
        self.encoded_pages.append(_append_checksum(compressed))

    def _write_shard(self, pages_per_shard: int) -> None:
        byte_ranges = np.full((pages_per_shard, 2), 2**64 - 1, "<u8")  # zarr's "absent chunk"
        lengths = np.array([len(page) for page in self.encoded_pages])
        byte_ranges[: len(lengths)] = np.column_stack([lengths.cumsum() - lengths, lengths])
        self.path.mkdir(parents=True, exist_ok=True)
        with _get_shard_path(self.path, self.shard_count, len(self.dimensions)).open("wb") as file:
            file.writelines([*self.encoded_pages, _append_checksum(byte_ranges.tobytes())])
        self.encoded_pages, self.shard_count = [], self.shard_count + 1

    def _build_metadata(
        self, rows: Array, rows_per_page: int, pages_per_shard: int
    ) -> dict[str, object]:
        """Return the array's zarr.json. `rows` gives only the dtype and the row shape."""

        def build_extension(name: str, **configuration: object) -> dict[str, object]:
            return {"name": name, "configuration": configuration}

        row_shape = rows.shape[1:]
        bytes_codec = build_extension("bytes", endian="little")
        checksum_codec = {"name": "crc32c"}
        blosc_options = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "blocksize": 0}
        blosc_codec = build_extension("blosc", typesize=rows.itemsize, **blosc_options)
        sharding_codec = build_extension(
            "sharding_indexed",
            chunk_shape=[rows_per_page, *row_shape],
            codecs=[bytes_codec, blosc_codec, checksum_codec],
            index_codecs=[bytes_codec, checksum_codec],
            index_location="end",
        )
        shard_shape = [rows_per_page * pages_per_shard, *row_shape]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [self.row_count, *row_shape],
            "data_type": rows.dtype.name,
            "fill_value": 0,
            "chunk_grid": build_extension("regular", chunk_shape=shard_shape),
            "chunk_key_encoding": build_extension("default", separator="."),
            "codecs": [sharding_codec],
            "dimension_names": self.dimensions,
            "attributes": {
                "paged": True,
                "differences": self.is_delta_encoded,
                "sha256": self.hasher.hexdigest(),
            },
        }


class PageReader(ArrayReader):
    """Reads single pages or row ranges of an array that `PageWriter` wrote."""

    def __init__(self, path: Path, repair_hint: str = "") -> None:
        self.path, self.repair_hint = path, repair_hint
        metadata = json.loads((path / METADATA_FILENAME).read_bytes())
        self.shape, self.dtype = tuple(metadata["shape"]), np.dtype(metadata["data_type"])
        self.is_delta_encoded: bool = metadata["attributes"]["differences"]
        self.rows_per_page = _get_rows_per_page(np.empty((0, *self.shape[1:]), self.dtype))
        self.rows_per_shard = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        self._byte_ranges_by_shard: dict[int, Array] = {}

    def iter_pages(self, page_indices: Iterable[int]) -> Iterator[Array]:
        """Yield the verified pages at `page_indices`, each of `rows_per_page` rows.

        The array's last page is padded.
        """
        pages_per_shard = self.rows_per_shard // self.rows_per_page
        for shard_number, indices in groupby(page_indices, lambda index: index // pages_per_shard):
            path = _get_shard_path(self.path, shard_number, len(self.shape))
            try:
                with attach_filename_to_errors(path), path.open("rb", buffering=0) as file:
                    byte_ranges = self._read_shard_index(
                        file.fileno(), shard_number, pages_per_shard
                    )
                    indices_in_shard = [index % pages_per_shard for index in indices]
                    for offset, length in byte_ranges[indices_in_shard].tolist():
                        yield self._decode_page(os.pread(file.fileno(), length, offset))
            except FileNotFoundError:
                raise make_corruption_error(path, "missing or empty", self.repair_hint) from None
            except (ValueError, RuntimeError, OverflowError, OSError) as error:
                if isinstance(error, OSError) and error.errno not in (errno.EIO, errno.EINVAL):
                    raise
                raise make_corruption_error(path, "corrupt", self.repair_hint) from error

    def _read_shard_index(self, descriptor: int, shard_number: int, page_count: int) -> Array:
        """Return the byte ranges of the pages of the shard open at `descriptor`, cached."""
        if shard_number not in self._byte_ranges_by_shard:
            byte_count = page_count * SHARD_INDEX_DTYPE.itemsize + CHECKSUM_BYTES
            encoded = os.pread(descriptor, byte_count, os.fstat(descriptor).st_size - byte_count)
            byte_ranges = np.frombuffer(_verify_checksum(encoded)).view(SHARD_INDEX_DTYPE)
            self._byte_ranges_by_shard[shard_number] = byte_ranges
        return self._byte_ranges_by_shard[shard_number]

    def _decode_page(self, encoded: bytes) -> Array:
        page = np.empty((self.rows_per_page, *self.shape[1:]), self.dtype)
        blosc.decompress(_verify_checksum(encoded), page)
        return page.cumsum(axis=0, dtype=self.dtype) if self.is_delta_encoded else page

    def _read_shard(self, start: int, stop: int) -> Array:
        first_page = start // self.rows_per_page
        pages = list(self.iter_pages(range(first_page, -(-stop // self.rows_per_page))))
        rows = np.concatenate([*pages, np.empty((0, *self.shape[1:]), self.dtype)])
        return rows[start - first_page * self.rows_per_page :][: stop - start]


def write_paged_array(path: Path, rows: Array, dimension: str) -> None:
    """Write the 1-D integers `rows` as a paged array at `path`, with the axis name `dimension`."""
    writer = PageWriter(path, (dimension,))
    writer.append(rows)
    writer.close()


def _append_checksum(data: bytes) -> bytes:
    return data + int(google_crc32c.value(data)).to_bytes(CHECKSUM_BYTES, "little")


def _verify_checksum(encoded: bytes) -> bytes:
    """Return `encoded` without its trailing checksum. Raises `ValueError` on a mismatch."""
    data = encoded[:-CHECKSUM_BYTES]
    if not data or _append_checksum(data) != encoded:
        raise ValueError("checksum mismatch")
    return data


def _get_rows_per_page(rows: Array) -> int:
    return PAGE_BYTES // (rows.itemsize * math.prod(rows.shape[1:]))


def _get_shard_path(array_path: Path, shard_number: int, dimension_count: int) -> Path:
    return array_path / (f"c.{shard_number}" + ".0" * (dimension_count - 1))
