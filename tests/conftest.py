import gc
import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image
from threadpoolctl import threadpool_limits

# Each worker has one core. More torch or NumPy threads would only contend for it.
os.environ.update(MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
threadpool_limits(1)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every command would compile its modules again

DATA_DIRECTORY = Path(os.environ.get("DATA", Path(__file__).parents[2] / "shared" / "data"))
SHELL_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
# These start first, so that no worker is left running alone. The first compiles most kernels.
SLOWEST_TEST_MODULES = (
    "test_manual",
    "test_figures",
    "test_continue",
    "test_torchrun",
    "test_state_machine",
    "test_shell",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*SLOWEST_TEST_MODULES, item.path.stem].index(item.path.stem))
    gc.freeze()  # otherwise each collection would traverse all imported modules
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def disable_fsync():
    """Disable fsync in this process. It matters only on power loss, which no test simulates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real photographs, clips and format samples."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("no data directory; set DATA to run this")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def photo_directory(tmp_path_factory):
    """A directory of three small photographs. Do not change it."""
    directory = tmp_path_factory.mktemp("photos")
    Image.fromarray(skimage.data.astronaut()[:256, 100:420]).save(directory / "astronaut.png")
    Image.fromarray(skimage.data.chelsea()[40:241, 80:347]).save(directory / "cat.png")
    Image.fromarray(skimage.data.coffee()[:256, 150:406]).save(directory / "coffee.jpg", quality=95)
    return directory


@pytest.fixture
def run_cliste(tmp_path, monkeypatch, capsys):
    """Run `cliste ARGUMENTS...` in this process, in `tmp_path`, and check its exit status."""
    from cliste_cli.commands.app import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run_command(*arguments, status=0, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["cliste", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, output.err
        return output

    return run_command


@pytest.fixture
def run_shell(tmp_path):
    """Run a real bash command line in `tmp_path`, and check its exit status."""

    def run_command(command_line, status=0):
        process = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command_line],
            cwd=tmp_path,
            env={**os.environ, "PATH": SHELL_PATH},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert process.returncode == status, process.stderr
        return process

    return run_command


@pytest.fixture(scope="session")
def store_directory(tmp_path_factory, photo_directory):
    """A directory with latents.zarr and memory.zarr of the photographs. Do not change it."""
    from cliste_cli import api

    directory = tmp_path_factory.mktemp("stores")
    api.bind_latents(
        api.encode(photo_directory, directory / "latents.zarr"), directory / "memory.zarr"
    )
    return directory


@pytest.fixture
def memory_path(store_directory, tmp_path):
    """A copy of the memory of the photographs, as memory.zarr in `tmp_path`."""
    return shutil.copytree(store_directory / "memory.zarr", tmp_path / "memory.zarr")


@pytest.fixture(scope="session")
def example_inputs(tmp_path_factory, photo_directory, store_directory):
    """A directory with the input files that the documentation's examples refer to."""
    directory = tmp_path_factory.mktemp("example_inputs")
    shutil.copytree(photo_directory, directory / "photos")
    shutil.copytree(store_directory / "memory.zarr", directory / "memory.zarr")
    cat = Image.open(photo_directory / "cat.png")
    cat.crop((91, 37, 171, 117)).save(directory / "fragment.png")
    hole = np.zeros((cat.height, cat.width), bool)
    hole[80:104, 100:124] = True
    Image.fromarray(hole).save(directory / "mask.png")
    Image.fromarray(np.dstack([cat, ~hole * np.uint8(255)])).save(directory / "torn.png")
    Image.fromarray(hole[50:146, 50:146]).save(directory / "dust.png")
    for name in ("cat.png", "dog.png", "june/0042.jpg"):
        (directory / name).parent.mkdir(exist_ok=True)
        cat.save(directory / name)
    (directory / "scans").mkdir()
    with av.open(directory / "porch.mp4", "w") as clip:
        stream = clip.add_stream("mpeg4", 25, width=96, height=96)
        for index in range(8):
            frame = cat.crop((4 * index, 2 * index, 4 * index + 96, 2 * index + 96))
            frame.save(directory / "scans" / f"{index}.png")
            clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
        clip.mux(stream.encode())
    (directory / "camera").mkdir()
    shutil.copy(directory / "porch.mp4", directory / "camera")
    shutil.copy(directory / "dust.png", directory / "street.png")
    return directory
