"""What this machine can do: its device, its number format, and how many frames it can hold."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

from datasets_spec.games import FRAME_BYTES
from datasets_spec.support.machine import host_memory

MAX_POOL_STEPS = 600_000  # 4.2 GB: the paper's dataset fits, with any last episode


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()  # emulated, it is slower than float32


@contextmanager
def side_by_side(jobs: int) -> Iterator[Callable[..., Any]]:
    """A `map` that gives each job its own cores, instead of all cores to each operation.

    PyTorch's threads wait for each other by spinning. On a shared machine, where two of them may
    get the same core, that makes an update up to a hundred times slower.
    """
    cores = torch.get_num_threads()
    workers = min(jobs, cores)
    each = cores // workers
    torch.set_num_threads(each)
    threads = ThreadPoolExecutor(workers, "torch", torch.set_num_threads, (each,))
    try:
        yield threads.map if workers > 1 else map
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        torch.set_num_threads(cores)


def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return host_memory()


def pool_steps(device: torch.device, processes: int = 1, step_bytes: int = FRAME_BYTES) -> int:
    """How many steps to hold at once. Halving keeps it the same across most machines."""
    room = host_memory() / processes - 1.5e9
    if device.type == "cuda":
        room = min(room, memory(device) - 3e9)
    steps = MAX_POOL_STEPS
    while steps * step_bytes > room and steps > 50_000:
        steps //= 2
    return steps
