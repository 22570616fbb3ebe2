"""Standard input and output, error messages, size limits and start-up imports."""

import errno
import os
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import zarr
from PIL import Image

from cliste_cli.errors import attach_filename_to_errors
from cliste_cli.formats.batch.rows import print_rows


def test_utf8_paths_on_stdin_are_read_in_an_ascii_locale(
    run_shell, memory_path, photo_directory, tmp_path
):
    shutil.copy(photo_directory / "cat.png", tmp_path / "café.png")
    ascii_locale = "LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0"
    process = run_shell(
        f"echo café.png | {ascii_locale} cliste cue-retrieve - --memory memory.zarr"
    )
    assert "café.png\tmatch" in process.stdout


@pytest.mark.parametrize(("line", "cause"), [("a.png  ", "spaces"), ('"a.png"', "quotes")])
def test_error_reports_spaces_or_quotes_around_a_stdin_path(run_cliste, line, cause):
    Image.new("RGB", (8, 8)).save("a.png")
    assert cause in run_cliste("encode", "-", "-o", "l.zarr", stdin=line.encode(), status=2).err


def test_rows_are_produced_while_the_pipe_reader_is_blocked(monkeypatch):
    """The reader may be running forget, which waits until the rows' memory is closed."""
    read_fd, write_fd = os.pipe()
    rows_exhausted, observed = threading.Event(), []

    def iter_rows():
        yield from ({"name": f"{number:06d}" * 200} for number in range(1000))
        rows_exhausted.set()

    def read_pipe():
        with os.fdopen(read_fd) as pipe:
            observed.extend([rows_exhausted.wait(30), pipe.read().split()])

    (reader := threading.Thread(target=read_pipe)).start()
    with os.fdopen(write_fd, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        print_rows(iter_rows(), as_json=False)
    reader.join()
    assert observed == [True, ["name", *(row["name"] for row in iter_rows())]]


@pytest.mark.parametrize(
    ("redirection", "cause"), [(">/dev/full", "No space left on device"), (">&-", "is closed")]
)
def test_stdout_write_error_is_reported_with_its_cause(run_shell, memory_path, redirection, cause):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("no /dev/full")
    process = run_shell(f"cliste info memory.zarr {redirection}", status=2)
    assert process.stderr == f"cliste info: standard output: {cause}\n"


def test_read_error_names_the_input_file(run_cliste, store_directory, monkeypatch):
    def raise_stale_handle(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    monkeypatch.setattr(zarr.Array, "__getitem__", raise_stale_handle)
    stderr = run_cliste("merge", store_directory / "latents.zarr", "-o", "out.zarr", status=2).err
    assert "latents.zarr/segment-" in stderr and stderr.endswith("c.0: Stale file handle\n")


def test_os_error_without_errno_keeps_its_message():
    with pytest.raises(OSError) as raised, attach_filename_to_errors("a.png"):
        raise OSError("encoder error")
    assert (raised.value.filename, raised.value.strerror) == ("a.png", "encoder error")
    assert "None" not in str(raised.value)


def test_batch_larger_than_ram_is_rejected(run_cliste, photo_directory):
    stderr = run_cliste("train", photo_directory, "--batch", 10**8, "-o", "c.zarr", status=2).err
    assert "--batch 100000000: needs more memory" in stderr and not os.listdir()


def test_bundle_of_wide_and_tall_pictures_stores_only_covered_regions(run_cliste, photo_directory):
    cat = Image.open(photo_directory / "cat.png")
    cat.resize((640, 70)).save("wide.png")
    cat.resize((60, 640)).save("tall.png")
    run_cliste("bundle", "tall.png", "wide.png", "-o", "b.zarr")
    assert zarr.open_array("b.zarr/gains", mode="r").shape == (2 * 10 + 8,)
    run_cliste("readback", "b.zarr", "-o", "out")
    for name in ("wide.png", "tall.png"):
        error = np.subtract(Image.open(name), Image.open(f"out/{name}"), dtype=float)
        assert np.sqrt(np.mean(error**2)) < 4


def test_building_the_app_does_not_import_numpy(run_shell):
    """NumPy reads its thread count on import, and a command sets that only when it runs."""
    program = (
        "import sys; from cliste_cli.commands.app import build_app; "
        "build_app(); print(*sys.modules)"
    )
    imported = run_shell(f'{sys.executable} -c "{program}"').stdout.split()
    assert "cliste_cli.commands.cue_retrieve" in imported and "numpy" not in imported
