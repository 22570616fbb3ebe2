"""Named tensors stored as one flat array, for weights and checkpoints. Nothing is pickled."""

import time
from collections.abc import Callable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.signals import defer_stop_signals
from cliste_cli.formats.storage.arrays import write_array
from cliste_cli.formats.storage.files import fsync_tree, remove_path
from cliste_cli.formats.storage.group import Group, write_group_metadata
from cliste_cli.formats.storage.header import Attributes
from cliste_cli.formats.storage.staging import open_verified_group

CHECKPOINT_INTERVAL_SECONDS = 60


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> Attributes:
    """Write `tensors`, flattened to float32, as the array `weights` in the directory `path`.

    Returns the attributes for the group's metadata: `tensors` lists each tensor's name and shape.
    """
    weights = torch.cat([tensor.detach().flatten().float().cpu() for tensor in tensors.values()])
    write_array(path / "weights", weights.numpy(), ("weight",))
    return {"tensors": [[name, list(tensor.shape)] for name, tensor in tensors.items()]}


def read_tensors(group: Group, destination: Mapping[str, Tensor]) -> None:
    """Copy the tensors stored in `group` into `destination`, whose names and shapes must match."""
    weights = group.open_array("weights")
    sizes = [tensor.numel() for tensor in destination.values()]
    expected_layout = [[name, list(tensor.shape)] for name, tensor in destination.items()]
    for stored, expected in zip_longest(group.attrs["tensors"], expected_layout):
        if stored != expected:
            raise InputError(
                f"{group.path}: the weights do not fit the architecture: "
                f"expected the tensor {expected}, got {stored}"
            )
    if len(weights) != sum(sizes):
        raise InputError(
            f"{group.path}: the weights do not fit the architecture: "
            f"expected {sum(sizes)} values, got {len(weights)}"
        )
    flat_tensors = np.split(weights.read(), np.cumsum(sizes)[:-1])
    for tensor, values in zip(destination.values(), flat_tensors, strict=True):
        tensor.detach().copy_(torch.tensor(values).view(tensor.shape))


def iter_checkpointed_steps(
    checkpoint_directory: Path,
    step_count: int,
    get_state: Callable[[], Mapping[str, Tensor]],
    metadata: Attributes,
) -> Iterator[int]:
    """Resume from the newest valid checkpoint, and yield the remaining steps below `step_count`.

    The tensors that `get_state` returns and the JSON values in `metadata` are restored in place.
    They are saved to `checkpoint_directory` between steps: every `CHECKPOINT_INTERVAL_SECONDS`,
    after the last step, and on Ctrl-C or SIGTERM, which is then raised as an exception.
    """
    first_step = 0
    newest_first = sorted(checkpoint_directory.glob("step-*"), reverse=True)
    if checkpoint := next(filter(None, map(open_verified_group, newest_first)), None):
        read_tensors(checkpoint, get_state())
        metadata.update(checkpoint.attrs["notes"])
        first_step = checkpoint.attrs["step"]
    deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
    with defer_stop_signals() as signal_deferrer:
        for completed_count in range(first_step + 1, step_count + 1):
            yield completed_count - 1
            stop_signal = signal_deferrer.pending_signal
            if stop_signal or completed_count == step_count or time.monotonic() > deadline:
                path = checkpoint_directory / f"step-{completed_count:09d}"
                remove_path(path)
                layout = write_tensors(path, get_state())
                write_group_metadata(path, {**layout, "step": completed_count, "notes": metadata})
                fsync_tree(path)
                for older_path in set(checkpoint_directory.glob("step-*")) - {path}:
                    remove_path(older_path)
                deadline = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
            if stop_signal:
                break
