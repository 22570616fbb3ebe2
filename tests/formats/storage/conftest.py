"""Small stores to modify, and fault injection between any two file system mutations of a job."""

import errno
import os
import shutil
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

from cliste_cli.formats.storage import publishing
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.encode import encode_to_latents
from cliste_cli.jobs.info import list_pictures
from cliste_cli.jobs.train import train_codec

MUTATION_AUDIT_EVENTS = {"os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.utime"}
PICTURE_BATCHES = ("abc", "cd", "e", "ef")  # each letter is the picture LETTER.png


class SimulatedKill(BaseException):
    """Simulates SIGKILL: it is raised again at every later mutation, so no cleanup succeeds."""


class FaultInjector:
    """Counts the main thread's file system mutations, and injects a fault before one of them."""

    def __init__(self):
        self.failure_mode = None
        self.remaining_steps = None  # None while mutations are not counted
        self.has_triggered = False
        sys.addaudithook(self._handle_audit_event)

    @contextmanager
    def inject_fault(self, failure_mode, step, should_count_from_commit=True):
        """Inject a fault after `step` mutations in the block, and suppress its exception.

        `failure_mode` is "kill", "ctrl-c" or "full" (a full disk). Mutations are counted from the
        start of the first commit if `should_count_from_commit`, or else from that of the block.
        """
        fsync_tree = publishing.fsync_tree  # the first call of every commit

        def start_counting(path):
            if self.remaining_steps is None:
                self.remaining_steps = step
            fsync_tree(path)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(publishing, "fsync_tree", start_counting)
            self.failure_mode = failure_mode
            self.remaining_steps = None if should_count_from_commit else step
            self.has_triggered = False
            try:
                yield self
            except SimulatedKill, KeyboardInterrupt, OSError:
                if not self.has_triggered:
                    raise
            finally:
                self.failure_mode = self.remaining_steps = None

    def _handle_audit_event(self, event, arguments):
        if (
            self.remaining_steps is None
            or threading.current_thread() is not threading.main_thread()
        ):
            return
        if event not in MUTATION_AUDIT_EVENTS and not (
            event == "open" and arguments[2] & os.O_WRONLY
        ):
            return
        self.remaining_steps -= 1
        self.has_triggered = self.remaining_steps < 0
        if self.failure_mode == "kill" and self.has_triggered:
            raise SimulatedKill
        if self.failure_mode == "ctrl-c" and self.remaining_steps == -1:
            signal.raise_signal(signal.SIGINT)
        needs_space = event == "open" or (event == "os.mkdir" and not os.path.lexists(arguments[0]))
        if self.failure_mode == "full" and self.has_triggered and needs_space:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), arguments[0])


@pytest.fixture(scope="session")
def fault_injector():
    """The session's one `FaultInjector`, since an audit hook cannot be removed."""
    return FaultInjector()


@pytest.fixture(scope="session")
def small_stores_directory(tmp_path_factory):
    """A directory, not to be modified, with codec.zarr and three entries per picture batch.

    They are the pictures in BATCH/, their latents in BATCH.zarr and their memory in BATCH-m.zarr.
    """
    directory, cat = tmp_path_factory.mktemp("small"), skimage.data.chelsea()
    for batch in PICTURE_BATCHES:
        (directory / batch).mkdir()
        for letter in batch:
            crop = cat[30 * "abcdef".index(letter) :][:48, 100:164]
            Image.fromarray(crop).save(directory / batch / f"{letter}.png")
    codec = train_codec(directory / "abc", directory / "codec.zarr", steps=0, width=8, blocks=1)
    for batch in PICTURE_BATCHES:
        latents = encode_to_latents(directory / batch, directory / f"{batch}.zarr", codec=codec)
        bind_latents(latents, directory / f"{batch}-m.zarr")
    return directory


@pytest.fixture
def small_memory_path(small_stores_directory, run_cliste):
    """m.zarr, a memory of a.png to c.png, beside copies of everything in the small stores."""
    shutil.copytree(small_stores_directory, ".", dirs_exist_ok=True)
    return Path(shutil.copytree("abc-m.zarr", "m.zarr"))


@pytest.fixture
def list_initials(run_cliste):
    """A function that returns the first letters of a store's picture names, as one string."""
    return lambda store_path: "".join(row["name"][0] for row in list_pictures(store_path))


@pytest.fixture
def flip_bit():
    """A function that flips one bit in the middle of a file, and returns the original bytes."""

    def corrupt_file(path):
        data = bytearray(original_data := path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        return original_data

    return corrupt_file
