"""Sharded arrays round-trip their rows, and lost or replaced files are never misread."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

from cliste_cli.errors import DamageError
from cliste_cli.formats.storage import arrays


@pytest.mark.parametrize("row_count", [0, 1, 99, 100, 101, 108, 216, 777])
def test_rows_appended_in_uneven_parts_round_trip_across_shards(tmp_path, monkeypatch, row_count):
    monkeypatch.setattr(arrays, "SHARD_BYTES", 1600)
    rows_per_shard = 108  # 100 rows of 16 bytes, rounded up to 9 chunks of 12 rows
    rows = np.arange(2 * row_count).reshape(row_count, 2)
    writer = arrays.ArrayWriter(tmp_path, ("row", "column"), chunk_bytes=200)
    for part in np.split(rows, [0, 3, 50, 400]):
        writer.append(part)
    writer.close()
    reader = arrays.ArrayReader(tmp_path)
    assert np.array_equal(zarr.open_array(tmp_path, mode="r")[:], rows)
    assert np.array_equal(reader.read(row_count // 3), rows[row_count // 3 :])
    assert len(list(tmp_path.glob("c.*"))) == -(-row_count // rows_per_shard)


@pytest.mark.parametrize("pipeline", ["BatchedCodecPipeline", "FusedCodecPipeline"])
@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_missing_or_empty_shard_raises_instead_of_reading_zeros(
    tmp_path, pipeline, chunk_bytes, corrupt_file
):
    if not hasattr(zarr.core.codec_pipeline, pipeline):
        pytest.skip(f"this version of zarr has no {pipeline}")
    writer = arrays.ArrayWriter(tmp_path, ("row",), chunk_bytes=chunk_bytes)
    writer.append(np.ones(8))
    writer.close()
    corrupt_file(tmp_path / "c.0")
    with (
        zarr.config.set({"codec_pipeline.path": f"zarr.core.codec_pipeline.{pipeline}"}),
        pytest.raises(DamageError, match=r"c\.0"),
    ):
        arrays.ArrayReader(tmp_path).read()


def test_reader_raises_if_array_is_replaced_after_opening(tmp_path):
    for name, value in (("old", 1), ("new", 2)):
        arrays.write_array(tmp_path / name, np.full(5, value), ("row",))
    reader = arrays.ArrayReader(tmp_path / "old")
    shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
    with pytest.raises(DamageError, match="was replaced"):
        reader.read()
