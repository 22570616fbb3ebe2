"""Paged arrays are valid zarr arrays whose pages are encoded and verified independently."""

import numpy as np
import pytest
import zarr

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage import pages
from cliste_cli.formats.storage.pages import PageReader, PageWriter


def write_and_open(path, rows, is_delta_encoded=False):
    """Write `rows` at `path` in seven appends, and return a reader of the array."""
    writer = PageWriter(path, ("row", "column")[: rows.ndim], is_delta_encoded)
    for part in np.array_split(rows, 7):
        writer.append(part)
    writer.close()
    return PageReader(path)


@pytest.mark.parametrize("shape", [(0,), (1,), (512,), (2048,), (5000,), (0, 2), (3000, 2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_paged_array_is_readable_by_zarr_and_page_reader(tmp_path, monkeypatch, shape, dtype):
    monkeypatch.setattr(pages, "PAGES_PER_SHARD", 4)
    rows = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    reader = write_and_open(tmp_path / "a", rows)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "a", mode="r")[:], rows)
    np.testing.assert_array_equal(reader.read(), rows)
    np.testing.assert_array_equal(reader.read(len(rows) // 3, 2500), rows[len(rows) // 3 : 2500])


def test_delta_encoding_restarts_in_each_page(tmp_path):
    rows = np.random.default_rng(0).integers(256, size=8192, dtype=np.uint8)
    reader = write_and_open(tmp_path / "a", rows, is_delta_encoded=True)
    np.testing.assert_array_equal(reader.read(), rows)
    deltas = zarr.open_array(tmp_path / "a", mode="r")[:].reshape(2, 4096)
    np.testing.assert_array_equal(deltas.cumsum(axis=1, dtype=np.uint8).ravel(), rows)


def test_corruption_names_the_shard_and_leaves_other_pages_readable(tmp_path):
    rows = np.arange(2048, dtype=np.uint64)
    write_and_open(tmp_path / "a", rows)
    shard_path = tmp_path / "a" / "c.0"
    original = shard_path.read_bytes()
    corrupt_first_page = original[:20] + bytes([original[20] ^ 1]) + original[21:]
    shard_path.write_bytes(corrupt_first_page)
    np.testing.assert_array_equal(PageReader(tmp_path / "a").read(512), rows[512:])
    for content in (corrupt_first_page, original[:-1], b""):
        shard_path.write_bytes(content)
        with pytest.raises(DamageError, match=r"a/c\.0: this file of the store is corrupt"):
            PageReader(tmp_path / "a").read()
