"""Data-parallel training, in a single process or in the processes that torchrun starts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn

from cliste_cli.codec.device import choose_device
from cliste_cli.errors import InputError


@dataclass(frozen=True)
class ProcessGroup:
    """One process's view of the processes that train a codec together.

    Every process samples the whole batch from the same seed, and computes only its own rows.
    """

    device: torch.device  # this process's device
    rank: int = 0  # this process's index; 0 is the main process
    process_count: int = 1

    @property
    def is_main_process(self) -> bool:
        """Return whether this process has rank 0, and so writes the outputs."""
        return self.rank == 0

    def check_batch_size(self, batch_size: int, crop_count: int) -> None:
        """Raise InputError if a step's `crop_count` crops are fewer than the processes.

        `batch_size` is the value of `--batch` from which `crop_count` follows, for the message.
        """
        if crop_count < self.process_count:
            raise InputError(
                f"--batch {batch_size}: too few crops for {self.process_count} processes; "
                f"expected at least one each, got {crop_count} in total"
            )

    def check_memory(self, batch_size: int, crop_bytes: int) -> None:
        """Raise InputError if `batch_size` crops of `crop_bytes` each exceed the devices' memory.

        Without this check, the kernel would kill the process when memory runs out.
        """
        if self.device.type == "cuda":
            memory_bytes = torch.cuda.get_device_properties(self.device).total_memory
        else:
            memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if batch_size > (max_batch_size := self.process_count * memory_bytes // crop_bytes):
            raise InputError(
                f"--batch {batch_size}: needs more memory than the device has; "
                f"the estimated maximum is {max_batch_size}"
            )

    def select_local_rows(self, batch: NDArray[Any]) -> Tensor:
        """Return this process's rows of `batch`, as a tensor on its device."""
        local_rows = np.ascontiguousarray(batch[self.rank :: self.process_count])
        return torch.from_numpy(local_rows).to(self.device)

    def compute_local_weight(self, batch_size: int) -> float:
        """Return the weight of a mean over this process's rows of a batch of `batch_size`.

        The average of the weighted means over all processes is the mean over the whole batch.
        """
        local_row_count = len(range(self.rank, batch_size, self.process_count))
        return local_row_count * self.process_count / batch_size

    def wrap_data_parallel(self, module: nn.Module) -> nn.Module:
        """Return `module`, wrapped if necessary so that gradients are averaged over processes."""
        if self.process_count == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def average(self, value: Tensor) -> float:
        """Return the mean of the scalar `value` over all processes. Overwrites `value`."""
        if self.process_count > 1:
            distributed.all_reduce(value)
        return float(value) / self.process_count

    def broadcast_scalar(self, value: float) -> float:
        """Return the main process's `value`, in every process."""
        buffer = torch.tensor(value, dtype=torch.float64, device=self.device)
        self.broadcast_tensors([buffer])
        return float(buffer)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` in place with the main process's values."""
        if self.process_count > 1:
            for tensor in tensors:
                distributed.broadcast(tensor.detach(), 0)


@contextmanager
def init_process_group(device_name: str) -> Iterator[ProcessGroup]:
    """Yield the group that torchrun's environment describes, or else a group of one process.

    Under torchrun, each process uses the GPU of its local rank, unless `device_name` has an index.
    """
    device = choose_device(device_name)
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(
            device_name if ":" in device_name else f"cuda:{os.environ['LOCAL_RANK']}"
        )
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    # Skipped after an exception, since it could wait forever for the other processes.
    distributed.destroy_process_group()
