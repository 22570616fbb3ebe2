"""The result types of the search for copies."""

from dataclasses import dataclass
from enum import StrEnum

from cliste_cli.picture import Box


class CopyRelation(StrEnum):
    """The closest relation first. Only the first two say that the second picture adds nothing."""

    identical = "identical"  # the same pixels
    copy = "copy"  # the whole picture, resized, rotated or saved again
    part = "part"  # the second lies within the first
    edited = "edited"  # aligned, but some of it differs
    overlap = "overlap"  # each also shows what the other lacks

    @property
    def redundant(self) -> bool:
        return self in (CopyRelation.identical, CopyRelation.copy)


@dataclass(frozen=True, kw_only=True)
class CopyPair:
    """Two related pictures, the better original first. The boxes bound their common area."""

    group: int = 0  # from 1
    first: str
    second: str
    relation: CopyRelation
    first_box: Box  # x, y, width and height, in the original's pixels
    second_box: Box
    changed: float = 0.0  # the fraction of the common detail that differs
    first_path: str | None = None  # of the file, if it is unchanged since it was stored
    second_path: str | None = None


@dataclass(frozen=True)
class CopyEdge:
    """A pair as it is found, before grouping removes those that other pairs imply."""

    pair: CopyPair
    ranks: tuple[int, int]  # of the two among all pictures, from the likeliest original
    shared_fraction: float = 1.0  # of the first picture's area
