"""Collecting the errors of bad files, so that a batch reports each one and processes the rest."""

import logging
from typing import Protocol

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import format_count

log = logging.getLogger(__name__)


class NamedItem(Protocol):
    """An object with a picture's name, such as a store's entry."""

    @property
    def name(self) -> str: ...


class InputErrorCollector:
    """Logs and records one error per bad picture. With `skip_bad`, they do not fail the job."""

    def __init__(self, skip_bad: bool = False) -> None:
        self.skip_bad = skip_bad
        self._input_count = 0
        self.messages: dict[str, str] = {}  # by picture name

    @property
    def has_single_input(self) -> bool:
        """Whether the batch is one picture, whose error is then the command's error."""
        return self._input_count == 1

    def increase_input_count(self, input_count: int) -> None:
        """Add `input_count` pictures to the size of the batch."""
        self._input_count += input_count

    def add(self, name: str, error: InputError) -> None:
        """Record `error` for the picture `name`, or raise it if that is the only input."""
        if self.has_single_input:
            raise error
        if name not in self.messages:
            self.messages[name] = str(error)
            log.warning("%s", error)

    def add_corrupt_entry(self, entry: NamedItem, error: InputError) -> None:
        """Record that the stored picture `entry` is unreadable because of `error`."""
        self.add(entry.name, InputError(f"{entry.name}: {error}"))

    def raise_unless_skipped(self) -> dict[str, str]:
        """Return the messages by picture name, or raise `InputError` if any needs --skip-bad.

        Call this before publishing the output.
        """
        if self.messages and not self.skip_bad:
            raise InputError(
                f"{format_count(len(self.messages), 'bad file')} named above; "
                "repeat with --skip-bad to finish with the rest"
            )
        return self.messages
