"""Random sequences of jobs, injected faults and corruption, checked against a model of a memory.

The environment variables MODEL_RUNS and MODEL_SEED set the number of sequences and the seed.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.storage.group import open_group
from cliste_cli.formats.storage.publishing import read_root_metadata
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.jobs.bind import bind_latents
from cliste_cli.jobs.encode import encode_to_latents
from cliste_cli.jobs.forget import forget_pictures
from cliste_cli.jobs.info import list_pictures, verify_store
from cliste_cli.jobs.merge import merge_stores

RUN_COUNT = int(os.environ.get("MODEL_RUNS", 16))
SEED = int(os.environ.get("MODEL_SEED", 0))
PICTURE_BATCHES = ("abc", "cd", "e", "ef")  # those of `small_stores_directory`
USER_FILE_PATHS = (  # relative to the memory
    "../notes.txt",
    ".git/HEAD",
    "notes.txt",
    "album.zarr/zarr.json",
    "SEGMENT/notes.txt",
)
batches = st.sampled_from(PICTURE_BATCHES)
faults = st.none() | st.tuples(  # the arguments of `FaultInjector.inject_fault`
    st.sampled_from(["kill", "ctrl-c", "full"]), st.sampled_from(range(50)), st.booleans()
)


@dataclass(frozen=True)
class MemoryModel:
    """The expected state of the memory."""

    letters: frozenset  # each picture is LETTER.png
    is_appended: bool = False


def read_percepts(memory_path):
    """Return the percept bytes of each picture in `memory_path`, by the picture's letter."""
    with MemoryReader(memory_path) as memory:
        return {name[0]: memory.read_percepts(name).tobytes() for name in memory.names}


read_cached_percepts = cache(read_percepts)


class MemoryStateMachine(RuleBasedStateMachine):
    """One private memory, among files of its user."""

    def __init__(self, stores_directory, fault_injector, parent_directory):
        super().__init__()
        self.stores_directory, self.fault_injector = stores_directory, fault_injector
        self.directory = Path(tempfile.mkdtemp(dir=parent_directory))
        self.expected_percepts = {}
        for batch in PICTURE_BATCHES:
            self.expected_percepts |= read_cached_percepts(stores_directory / f"{batch}-m.zarr")
        self.sharded_percepts = {}  # encoding in a batch of another size may round differently
        self.user_files = {}  # path → text
        self.corrupt_path = None  # relative to the memory
        self.interrupted_job = None  # the job, and the model that it should produce

    @initialize(batch=batches)
    def create_memory(self, batch):
        """Start from the memory of `batch`."""
        self.path = shutil.copytree(
            self.stores_directory / f"{batch}-m.zarr", self.directory / "memory.zarr"
        )
        self.path.chmod(0o700)
        self.model = MemoryModel(frozenset(batch))

    @property
    def is_listable(self):
        """Whether the root and the picture tables are intact; `forget` needs them."""
        if self.corrupt_path is None:
            return True
        member_name, *inner_parts = self.corrupt_path.parts
        table_names = ("zarr.json", "names", "sizes", "contents")
        return bool(inner_parts) and not (
            member_name.startswith("segment") and inner_parts[0] in table_names
        )

    @property
    def work_directory(self):
        """The memory's OUT.partial."""
        return Path(f"{self.path}.partial")

    def list_letters(self):
        """Return the letters of the pictures that the memory lists."""
        return frozenset(row["name"][0] for row in list_pictures(self.path))

    def run_job(self, job, new_model, fault=None):
        """Run `job`, and expect `new_model` unless `fault` stops the job before it commits."""
        self.interrupted_job = None
        old_root = read_root_metadata(self.path)
        had_work_directory = self.work_directory.exists()
        if fault is None or self.corrupt_path:
            job()
            self.model = new_model
            # A job whose output is up to date keeps the staged work of other jobs.
            self.check_no_stale_files(
                may_have_work_directory=had_work_directory
                and read_root_metadata(self.path) == old_root
            )
            return
        with self.fault_injector.inject_fault(*fault) as injector:
            job()
        if not injector.has_triggered or read_root_metadata(self.path) != old_root:
            self.model = new_model
        self.interrupted_job = (job, new_model) if injector.has_triggered else None

    def check_no_stale_files(self, may_have_work_directory=False):
        """Assert that there is no orphaned file, and no work directory unless that is allowed."""
        assert may_have_work_directory or not self.work_directory.exists()
        store_names = {"zarr.json", *open_group(self.path).member_names}
        for path in self.path.rglob("*"):
            if path.is_file() and path not in self.user_files:
                assert path.relative_to(self.path).parts[0] in store_names

    @rule(batch=batches, fault=faults)
    def append(self, batch, fault):
        """Append the latents of `batch`."""
        letters = self.model.letters.union(batch)
        new_model = MemoryModel(letters, self.model.is_appended or letters != self.model.letters)
        latents_path = self.stores_directory / f"{batch}.zarr"
        self.run_job(lambda: bind_latents(latents_path, self.path, append=True), new_model, fault)
        if self.corrupt_path:  # a repair counts as an append
            self.model = replace(new_model, is_appended="appended" in open_group(self.path).attrs)

    @precondition(lambda self: self.model.letters)
    @rule(data=st.data(), as_pattern=st.booleans(), fault=faults)
    def forget(self, data, as_pattern, fault):
        """Forget some pictures, by their names or by one pattern."""
        letters = data.draw(st.sets(st.sampled_from(sorted(self.model.letters)), min_size=1))
        if as_pattern:
            names = [f"[{''.join(sorted(letters))}].*"]
        else:
            names = [f"{letter}.png" for letter in letters]
        new_model = replace(self.model, letters=self.model.letters - letters)
        try:
            self.run_job(lambda: forget_pictures(names, self.path), new_model, fault)
        except InputError as error:
            assert not self.is_listable and "--append" in str(error)
        else:
            assert self.interrupted_job or not self.work_directory.exists()

    @precondition(lambda self: not self.corrupt_path)
    @rule(batch=batches, shard_count=st.sampled_from([0, 2]), fault=faults)
    def overwrite_memory(self, batch, shard_count, fault):
        """Overwrite from latents, or from shards between which a log file appears in the input."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        input_directory = shutil.copytree(self.stores_directory / batch, directory / "in")
        shard_paths = []
        for index in range(shard_count):
            latents = encode_to_latents(
                input_directory,
                directory / f"l{index}.zarr",
                codec=self.stores_directory / "codec.zarr",
                shard=Shard(index, shard_count),
            )
            shard_paths.append(bind_latents(latents, directory / f"m{index}.zarr").path)
            (input_directory / f"0-{index}.log").touch()

        def run_overwrite():
            if shard_paths:
                merge_stores(shard_paths[::-1], self.path, overwrite=True)
            else:
                bind_latents(self.stores_directory / f"{batch}.zarr", self.path, overwrite=True)

        for shard_path in shard_paths:
            self.sharded_percepts |= read_cached_percepts(shard_path)
        inner_paths = [
            path.relative_to(self.path) for path in self.user_files if self.path in path.parents
        ]
        member_names = open_group(self.path).member_names
        has_foreign_file = any(path.parts[0] not in (".git", *member_names) for path in inner_paths)
        if self.model.is_appended:  # the job is refused, or is the one that created the memory
            self.interrupted_job = None
            with suppress(InputError):
                run_overwrite()
            return
        try:
            self.run_job(run_overwrite, MemoryModel(frozenset(batch)), fault)
        except InputError as error:
            assert has_foreign_file and "not part of the store" in str(error)

    @rule(batch=batches, fault=faults)
    def merge(self, batch, fault):
        """Merge with the memory of `batch`, and continue with the result."""
        merged_path = Path(tempfile.mkdtemp(dir=self.directory)) / "merged.zarr"
        input_paths = [self.path, self.stores_directory / f"{batch}-m.zarr"]
        try:
            if fault:
                with self.fault_injector.inject_fault(*fault):
                    merge_stores(input_paths, merged_path)
                assert (
                    not merged_path.exists() or self.corrupt_path or not verify_store(merged_path)
                )
            merge_stores(input_paths, merged_path, overwrite=bool(self.corrupt_path and fault))
        except InputError as error:
            assert self.corrupt_path == Path("zarr.json") and "--append" in str(error)
            return
        merged_path.chmod(0o700)
        self.path = merged_path
        self.model = MemoryModel(self.model.letters.union(batch))
        self.interrupted_job = None
        self.check_no_stale_files()

    @precondition(lambda self: self.interrupted_job)
    @rule()
    def resume(self):
        """Run the interrupted job again."""
        self.run_job(*self.interrupted_job)

    @rule(relative_path=st.sampled_from(USER_FILE_PATHS))
    def create_user_file(self, relative_path):
        """Create a file of the user's in or beside the memory."""
        segment_name = min((path.name for path in self.path.glob("segment-*")), default="none")
        path = (self.path / relative_path.replace("SEGMENT", segment_name)).resolve()
        path.parent.mkdir(exist_ok=True)
        path.write_text(relative_path)
        self.user_files[path] = relative_path
        self.interrupted_job = None

    @precondition(
        lambda self: not self.corrupt_path and not self.interrupted_job and self.model.letters
    )
    @rule(
        file_index=st.sampled_from(range(200)),
        corruption=st.sampled_from(["flip", "truncate", "delete"]),
    )
    def corrupt_file(self, file_index, corruption):
        """Corrupt one of the memory's own files."""
        store_names = {"zarr.json", *open_group(self.path).member_names}
        paths = sorted(
            path
            for path in self.path.rglob("*")
            if path.is_file()
            and path not in self.user_files
            and path.relative_to(self.path).parts[0] in store_names
        )
        path = paths[file_index % len(paths)]
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.unlink()
        if corruption != "delete":
            path.write_bytes(data if corruption == "flip" else data[: len(data) // 2])
        self.corrupt_path = path.relative_to(self.path)
        assert verify_store(self.path)

    @precondition(lambda self: self.corrupt_path)
    @rule()
    def repair(self):
        """Append every batch that has one of the memory's pictures."""
        letters = self.model.letters
        for batch in filter(letters.intersection, PICTURE_BATCHES):
            self.append(batch, None)
        assert not verify_store(self.path)

    @invariant()
    def check_memory_matches_model(self):
        """Assert that the memory has the expected corruption, pictures and percepts."""
        corruption_records = verify_store(self.path)
        if not corruption_records:
            self.corrupt_path = None
        assert bool(corruption_records) == bool(self.corrupt_path)
        if self.is_listable:
            assert self.list_letters() == self.model.letters
        if not corruption_records:
            for letter, data in read_percepts(self.path).items():
                assert data in (self.expected_percepts[letter], self.sharded_percepts.get(letter))

    @invariant()
    def check_user_files_and_permissions(self):
        """Assert that the user's files are unchanged, and that the memory is still private."""
        assert {path: path.read_text() for path in self.user_files} == self.user_files
        for directory in self.path.parent.glob(f"{self.path.name}*"):
            assert directory.stat().st_mode & 0o777 == 0o700


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_memory_matches_model_after_any_sequence_of_jobs_and_faults(
    small_stores_directory, fault_injector, tmp_path
):
    run_state_machine_as_test(
        seed(SEED)(lambda: MemoryStateMachine(small_stores_directory, fault_injector, tmp_path)),
        settings=settings(
            max_examples=RUN_COUNT,
            stateful_step_count=15,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
