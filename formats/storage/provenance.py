"""The specification of a job, which identifies its output and is recorded in every store."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.header import Attributes, Header, Provenance, build_root_attributes
from cliste_cli.formats.storage.permissions import AccessPolicy
from cliste_cli.formats.storage.store import get_shipped_path

_COMMAND_LINE = ContextVar("command_line", default="")


@contextmanager
def record_command_line(command_line: str) -> Iterator[None]:
    """Make the stores created in this block record `command_line` instead of their job's name."""
    token = _COMMAND_LINE.set(command_line)
    try:
        yield
    finally:
        _COMMAND_LINE.reset(token)


class JobInput(Protocol):
    """An input of a job: pictures, a store, a codec or a memory."""

    @property
    def identity(self) -> str:
        """A digest that changes when the input does."""

    @property
    def paths(self) -> Sequence[Path]:
        """The files and stores that the input is read from."""


@runtime_checkable
class BatchInput(Protocol):
    """An input with items that can be skipped, and can become readable under the same identity."""

    input_paths: list[Path]  # as the user gave them, so including directories

    def retry_skipped(self, skipped_names: Collection[str]) -> Collection[str]:
        """Read the items `skipped_names` again, and return the names that still fail."""


class FileInput(NamedTuple):
    """A `JobInput` for plain files that have no reader class of their own."""

    identity: str
    paths: Sequence[Path]


@dataclass(frozen=True)
class JobSpec:
    """A job's name, options and inputs. Jobs with the same `identity` give the same output."""

    name: str
    options: Mapping[str, Any]  # the keys are hashed and stored, so they must not be renamed
    inputs: Mapping[str, str]  # an input's role, such as "codec" → its `JobInput.identity`
    paths: Sequence[Path] = ()  # the inputs' files and stores, which must never be replaced
    shard: Shard | None = None
    command_line: str = field(default_factory=_COMMAND_LINE.get)
    resume_key: str = ""  # names the staged work instead of `identity`, so that jobs can share it
    batch_inputs: Sequence[BatchInput] = field(default=(), compare=False)
    input_directories: Sequence[Path] = ()  # the batch inputs' `input_paths`, even if files

    @classmethod
    def from_inputs(
        cls,
        name: str,
        options: Mapping[str, Any],
        inputs: Mapping[str, JobInput | None],
        shard: Shard | None = None,
    ) -> JobSpec:
        """Return the specification of the job `name`, with `options`, for `shard`.

        `inputs` maps each role to its input, or to None if that was not given.
        """
        inputs_by_role = {role: source for role, source in inputs.items() if source is not None}
        paths = [path for source in inputs_by_role.values() for path in source.paths]
        identities = {role: source.identity for role, source in inputs_by_role.items()}
        batch_inputs = [
            source
            for role, source in inputs_by_role.items()
            if isinstance(source, BatchInput) and role != "mask"
        ]
        directories = [path for source in batch_inputs for path in source.input_paths]
        return cls(
            name,
            options,
            identities,
            paths,
            shard,
            batch_inputs=batch_inputs,
            input_directories=directories,
        )

    @cached_property
    def access_policy(self) -> AccessPolicy:
        """The inputs' restrictions. The shipped codec is public, whatever its installed mode."""
        shipped_codec_path = get_shipped_path("codec.zarr")
        return AccessPolicy.from_inputs(
            [path for path in self.paths if path != shipped_codec_path], self.input_directories
        )

    def has_recovered_inputs(self, skipped_names: Collection[str]) -> bool:
        """Return whether any of `skipped_names`, from an earlier run, is readable now."""
        if not skipped_names:
            return False
        failing_names = {
            name for source in self.batch_inputs for name in source.retry_skipped(skipped_names)
        }
        return len(failing_names) < len(skipped_names)

    @property
    def identity(self) -> str:
        """A digest of the name, options, inputs and shard."""
        shard_fields = [asdict(self.shard)] if self.shard else []
        return compute_digest([self.name, self.options, self.inputs, *shard_fields])

    @property
    def provenance(self) -> Provenance:
        """The record of this job that its output stores."""
        command = self.command_line or f"{self.name}, from Python"
        return Provenance(command, dict(self.options), dict(self.inputs), self.identity, self.shard)

    def build_root_attributes(self, header: Header) -> Attributes:
        """Return the root attributes of this job's store, which has `header`."""
        return build_root_attributes(header, self.provenance)
