"""Assignment of pictures to the training, development and held-out splits."""

from collections import Counter

import pytest

from cliste_cli.continual.splits import DataSplit, assign_splits


def make_digests(count):
    return [f"{index:016x}" for index in range(count)]


@pytest.mark.parametrize(
    ("count", "expected_sizes"),
    [(1, (1, 0, 0)), (2, (1, 0, 1)), (3, (1, 1, 1)), (100, (70, 10, 20)), (5000, (4840, 32, 128))],
)
def test_split_sizes_follow_the_quotas(count, expected_sizes):
    sizes = Counter(assign_splits(make_digests(count)).values())
    assert tuple(sizes[split] for split in DataSplit) == expected_sizes


def test_splits_ignore_order_and_duplicates():
    digests = make_digests(20)
    assert assign_splits(digests[::-1] + digests[:5]) == assign_splits(digests)


def test_existing_assignments_are_kept():
    digests = make_digests(20)
    first, *_, last = digests
    splits = assign_splits(
        digests, {first: DataSplit.training, last: DataSplit.held_out, "x": DataSplit.training}
    )
    assert (splits[first], splits[last]) == (DataSplit.training, DataSplit.held_out)
    assert len(splits) == 20
