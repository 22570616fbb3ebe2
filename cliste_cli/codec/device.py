"""Selection of the codec's torch device and floating-point precision."""

import os
from functools import cache

import torch

from cliste_cli.errors import InputError

# A forked child inherits OpenMP's thread pool without its threads, and would deadlock on using it.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def choose_device(device_name: str = "auto") -> torch.device:
    """Return the device for `device_name`: auto, cpu, cuda or cuda:N.

    auto selects the first working GPU, or else the CPU. Raises InputError if a GPU that is
    requested by name is absent or does not work.
    """
    if device_name == "cpu":
        return torch.device(device_name)
    # Under a driver that is too old, GPUs are counted but not available.
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpu_names = [f"cuda:{index}" for index in range(gpu_count)]
    if device_name == "auto":
        return torch.device(next((name for name in gpu_names if not _find_gpu_error(name)), "cpu"))
    gpu_name = "cuda:0" if device_name == "cuda" else device_name
    if gpu_name not in gpu_names:
        choices = ", ".join(["cpu", *gpu_names])
        raise InputError(f"--device {device_name}: not available here; use auto or {choices}")
    if error_message := _find_gpu_error(gpu_name):
        raise InputError(f"--device {device_name}: {error_message}; use --device cpu")
    return torch.device(gpu_name)


@cache
def _find_gpu_error(gpu_name: str) -> str | None:
    """Return the error message of a trial computation on `gpu_name`, or None if it succeeds.

    It fails if the GPU is out of memory, or if this build of torch does not support its model.
    """
    try:
        torch.ones(1, device=gpu_name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).partition("\n")[0]
    return None


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_autocast(device: torch.device) -> torch.autocast:
    """Return a context in which matrix products use bfloat16, if `device` has it natively."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
