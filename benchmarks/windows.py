"""WindowDataset against d3rlpy's and TorchRL's samplers, as the manual sets them up.

`python -m benchmarks.windows STORE CONTEXT WORKERS BATCHES` times one loader.
"""

import itertools
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks import inputs
from benchmarks.data import ONE, build, checked_root, one_variant
from benchmarks.measure import fresh, report
from datasets_spec import open_store
from datasets_spec.games import FRAME_BYTES
from oracles.examples import REPOSITORY, run_example

CAP = 6 * 10**9
# At context 30, a part that goes beyond the first pool; at context 1, the whole epoch.
BATCHES = {1: 10**9, 30: 2600}

# Each gives dense stacks, and every page of them is touched. Setting up is not counted.
TIME_A_PEER = """
import time

def rate(draw):
    draw()
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < 5:
        np.asarray(draw()).reshape(-1)[::4096].sum()
        count += 128
    return count / (time.perf_counter() - began)
"""
PEERS = {
    "d3rlpy": """
draws = [lambda: buffer.sample_trajectory_batch(128, context).observations]
draws += [lambda: buffer.sample_transition_batch(128).observations] if context == 1 else []
print(max(map(rate, draws)))
""",
    "torchrl": """
import os, torch
from concurrent.futures import ThreadPoolExecutor

os.sync()
rates = [rate(lambda: sample()[0])]
torch.set_num_threads(1)
with ThreadPoolExecutor(2) as threads:
    rates.append(sum(threads.map(rate, [lambda: sample()[0]] * 2)))
print(max(rates))
""",
}


def time_loader(store: str, context: int, workers: int, batches: int) -> float:
    """Windows a second, with reading and checking the store counted."""
    from torch.utils.data import DataLoader

    from noisydt import WindowDataset

    began, count = time.perf_counter(), 0
    loading = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    loader = DataLoader(WindowDataset(store, context), batch_size=128, **loading)
    for batch in itertools.islice(loader, batches):
        batch["observations"].numpy().reshape(-1)[::4096].sum()
        count += len(batch["mask"])
    return count / (time.perf_counter() - began)


@contextmanager
def memory_group(limit: int):
    """A control group below our own. It counts shared memory and the page cache too."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    controller = "memory" if "memory" in groups else ""
    group = Path("/sys/fs/cgroup", controller, groups[controller].lstrip("/"), "noisydt-bench")
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if controller else "memory.max")).write_text(str(limit))
        yield group
    finally:
        group.rmdir()


def command(store: str, context: int, workers: int) -> list[str]:
    return [sys.executable, "-m", __name__, store, *map(str, [context, workers, BATCHES[context]])]


def ours(store: str, context: int, workers: int, group: Path | None = None) -> float:
    def join() -> None:
        if group:
            (group / "cgroup.procs").write_text(str(os.getpid()))

    return float(
        subprocess.check_output(command(store, context, workers), cwd=REPOSITORY, preexec_fn=join)
    )


def peak_bytes(store: str, context: int) -> int:
    """Of all three processes, Python and torch included; a shared page counts once."""
    peak = 0
    with psutil.Popen(
        command(store, context, 2), cwd=REPOSITORY, stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.05)
    return peak


def forget(store: str) -> None:
    """Out of the page cache, where the cap would not count it."""
    os.sync()
    for file in Path(store).rglob("c.*"):
        with file.open() as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def windows() -> None:
    store = one_variant().path
    for context in BATCHES:
        peers = {}
        for library, timing in PEERS.items():
            peers[library] = float(
                run_example(library, store, TIME_A_PEER + timing, context).split()[-1]
            )
            report(f"context {context}, {library}", f"{peers[library]:,.0f} windows/s")
        for workers in (0, 2):
            rate = sorted(ours(store, context, workers) for _ in range(3))[1]
            ratio = rate / max(peers.values())
            report(f"context {context}, {workers} workers", f"{rate:,.0f} windows/s, {ratio:.1f}×")
        peak, copy = peak_bytes(store, context), open_store(store).step_count * FRAME_BYTES
        report("its memory", f"{peak / 1e9:.2f} GB, {peak / copy:.2f}× the frames")


def capped() -> None:
    large = build(inputs.dopamine(), checked_root("scratch"), *ONE, "--steps=5M").path
    forget(large)
    for context, workers in itertools.product(BATCHES, (0, 2)):
        rate = max(ours(one_variant().path, context, workers) for _ in range(2))
        forget(large)
        with memory_group(CAP) as group:
            capped_rate = ours(large, context, workers, group)
        report(
            f"5M steps in 6 GB, context {context}, {workers} workers",
            f"{capped_rate:,.0f} windows/s, {capped_rate / rate:.0%} of that on 500,000",
        )
    fresh("scratch")


if __name__ == "__main__":
    print(time_loader(sys.argv[1], *map(int, sys.argv[2:])))
