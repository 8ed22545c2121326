"""Where a study's jobs run: on all of this machine's cores or GPUs, or on a Dask cluster."""

import os
import queue
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil

from datasets_spec.errors import NoisydtError
from datasets_spec.support.machine import host_memory, usable_cores
from noisydt.studies.jobs import Job, run_job

MAX_QUEUED = 512  # runs that wait on a cluster at once


@dataclass(frozen=True)
class Crew:
    width: int  # the runs that are under way at once
    run: Callable[[Job, int], str | None]  # given the number of runs left; it says why it failed


@contextmanager
def hire(scheduler: str | None, cores: int | None, job_bytes: float) -> Iterator[Crew]:
    if scheduler:
        with _client(scheduler) as client:
            yield Crew(
                MAX_QUEUED, lambda job, _: client.submit(_on_worker, job, pure=False).result()
            )
        return
    cores = cores or usable_cores()
    fitting = max(1, int(free_memory() // job_bytes))
    gpus = visible_gpus()
    yield _on_gpus(gpus[:fitting], cores) if gpus else _on_cores(min(cores, fitting), cores)


def free_memory() -> float:
    return min(host_memory(), psutil.virtual_memory().available)


def visible_gpus() -> list[str]:
    import torch

    numbers = list(map(str, range(torch.cuda.device_count() if torch.cuda.is_available() else 0)))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[: len(numbers)] if named else numbers


def _on_cores(width: int, cores: int) -> Crew:
    """A core for each run is quicker than all cores for each in turn."""

    def run(job: Job, left: int) -> str | None:
        # The last runs get a spare thread, for the cores that the others leave.
        least = 1 if left > width else min(2, cores)
        return run_job(job, max(least, cores // min(width, left)))

    return Crew(width, run)


def _on_gpus(gpus: list[str], cores: int) -> Crew:
    """One job for each GPU: in exclusive mode, as on many clusters, a second would fail."""
    free: queue.SimpleQueue[str] = queue.SimpleQueue()
    for gpu in gpus:
        free.put(gpu)

    def run(job: Job, _: int) -> str | None:
        gpu = free.get()
        try:
            return run_job(job, max(1, cores // len(gpus)), gpu)
        finally:
            free.put(gpu)

    return Crew(len(gpus), run)


def _client(scheduler: str) -> Any:
    try:
        from distributed import Client

        return Client(scheduler, timeout=10, set_as_default=False)
    except ImportError:
        raise NoisydtError(
            "A scheduler needs Dask. In noisydt's folder: pip install '.[dask]'"
        ) from None
    except OSError, ValueError:
        raise NoisydtError(
            f"No Dask scheduler answers at {scheduler}. Check the address."
        ) from None


def _on_worker(job: Job) -> str | None:
    """The cores are shared out among all the workers' threads that may use them."""
    from distributed import get_client

    seats = get_client().run(_seat, on_error="ignore").values()
    tasks = sum(threads for place, threads in seats if tuple(place) == _place())
    return run_job(job, max(1, usable_cores() // max(1, tasks)))


def _seat(dask_worker: Any) -> tuple[tuple[str, str], int]:
    return _place(), dask_worker.state.nthreads


def _place() -> tuple[str, str]:
    """Slurm gives the jobs on one node different cores."""
    return socket.gethostname(), str(psutil.Process().cpu_affinity() if psutil.LINUX else "")
