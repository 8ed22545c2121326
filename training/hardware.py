"""What this machine can do: its device, its number format, and how many frames it can hold."""

import functools
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from datasets_spec.games import FRAME_BYTES
from datasets_spec.support.machine import host_memory
from noisydt.training.drivers import has_usable_gpu

MAX_POOL_STEPS = 600_000  # 4.2 GB: the paper's dataset fits, with any last episode


@functools.cache
def best_device() -> torch.device:
    with warnings.catch_warnings(action="ignore"):  # a refusal says the same
        return torch.device("cuda" if has_usable_gpu() else "cpu")


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()  # emulated, it is slower than float32


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """By default cuDNN keeps only 10 bits of a float32's 23 in a convolution."""
    if device.type != "cuda":  # the setting is global, and a CPU's threads would race for it
        yield
        return
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def keep_freed_memory() -> None:
    """glibc gives memory back, to be faulted in again at the next step, until it has seen a block
    this large freed. Those faults would take up to a quarter of a decision or an update.
    """
    np.empty(31 << 20, np.uint8)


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
