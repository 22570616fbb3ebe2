"""The result type of the jobs that write an output."""

from dataclasses import dataclass, field
from os import fspath
from pathlib import Path

from cliste_cli.formats.storage.store import open_store


@dataclass(frozen=True)
class JobResult:
    """A finished output. It is path-like, so it can be passed to the next job."""

    path: Path
    skipped: dict[str, str] = field(default_factory=dict)  # error message by bad file's name

    @staticmethod
    def from_store(store_path: Path) -> JobResult:
        """Return the result that the header of the store at `store_path` records."""
        return JobResult(store_path, open_store(store_path).header.skipped)

    def __fspath__(self) -> str:
        return fspath(self.path)
