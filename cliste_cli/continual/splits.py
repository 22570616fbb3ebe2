"""Disjoint data splits. They depend only on content, so all methods and seeds share them."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple


class DataSplit(StrEnum):
    """The use to which a picture is assigned."""

    training = "training"
    development = "development"  # for curves and model selection
    held_out = "held-out"  # for the gates, after the last training step


class SplitQuota(NamedTuple):
    """A split's size: one in `divisor` pictures, rounded up, and at most `max_count`."""

    divisor: int
    max_count: int


SPLIT_QUOTAS = {DataSplit.held_out: SplitQuota(5, 128), DataSplit.development: SplitQuota(10, 32)}


def assign_splits(
    content_digests: Iterable[str], existing_splits: Mapping[str, DataSplit] = {}
) -> dict[str, DataSplit]:
    """Return the split of each of `content_digests`, in sorted order, which is pseudo-random.

    Copies of a picture have the same digest, and so the same split. Digests in `existing_splits`
    keep their split. At least one of the others is assigned to training.
    """
    digests = sorted(set(content_digests))
    unassigned = [digest for digest in digests if digest not in existing_splits]
    labels = [
        split
        for split, (divisor, max_count) in SPLIT_QUOTAS.items()
        for _ in range(min(max_count, -(-len(unassigned) // divisor)))
    ]
    splits = {**dict(zip(unassigned[:-1], labels, strict=False)), **existing_splits}
    return {digest: splits.get(digest, DataSplit.training) for digest in digests}
