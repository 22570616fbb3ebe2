import errno
from pathlib import Path

import numba
import pytest
from numba.core import caching

from cliste_cli.compilation import jit


def double_number(number):
    return 2 * number


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def is_loaded_from_cache():
    kernel = jit(double_number)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


def flip_middle_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize(
    ("suffix", "corrupt_bytes"),
    [("nbi", lambda data: b""), ("nbc", lambda data: data[:100]), ("nbc", flip_middle_bit)],
)
def test_corrupt_cache_entry_is_recompiled_once(tmp_path, suffix, corrupt_bytes):
    assert not is_loaded_from_cache()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(corrupt_bytes(file.read_bytes()))
    assert [is_loaded_from_cache(), is_loaded_from_cache()] == [False, True]


def test_full_disk_leaves_no_partial_cache_entry(tmp_path, monkeypatch):
    def open_on_full_disk(path, mode):
        if "w" in mode and ".nbc" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        return Path(path).open(mode)

    monkeypatch.setattr(caching, "open", open_on_full_disk, raising=False)
    assert not is_loaded_from_cache()
    assert not list(tmp_path.rglob("*.nb?"))
