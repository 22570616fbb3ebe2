"""Dividing a list of inputs among jobs, with `--shard K/N`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cliste_cli.errors import InputError


@dataclass(frozen=True)
class Shard:
    """Part `index`, from 0, of `count`. The field names are stored in a store's provenance."""

    index: int
    count: int
    whole: str = ""  # digest of the complete input list

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise InputError(f"--shard {self.index}/{self.count}: give K/N, with K from 0 to N − 1")

    @classmethod
    def parse(cls, text: str | None) -> Shard | None:
        """Return the shard that `text` gives as "K/N", or None if `text` is None."""
        if text is None:
            return None
        match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
        if not match:
            raise InputError(f"--shard {text}: give K/N, with K from 0 to N − 1")
        return cls(int(match[1]), int(match[2]))

    def select_items[T](self, items: Sequence[T]) -> list[T]:
        """Return this shard's slice of `items`. The slices of all shards concatenate to `items`."""
        start, stop = (len(items) * index // self.count for index in (self.index, self.index + 1))
        return list(items[start:stop])
