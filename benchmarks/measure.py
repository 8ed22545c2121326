"""Runs the command as a user would, and reports figures."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.inputs import FOLDER

# A child's peak starts from its parent's, so a small process stands between us and the command.
PEAK = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
"""


@dataclass(frozen=True)
class Done:
    seconds: float
    gigabytes: float
    path: str


def noisydt(*arguments: object) -> Done:
    command = [Path(sys.executable).with_name("noisydt"), *map(str, arguments)]
    done = subprocess.run(
        [sys.executable, "-c", PEAK, *command], cwd=FOLDER, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    *_, path, figures = done.stdout.splitlines()
    seconds, peak = map(float, figures.split())
    return Done(seconds, peak / 1e9, path)


def median_seconds(*arguments: object) -> float:
    return statistics.median(noisydt(*arguments).seconds for _ in range(5))


def seconds_of(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def fresh(name: str) -> Path:
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    return FOLDER / name


def metrics(run: str) -> list[dict]:
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def report(what: str, figure: str) -> None:
    print(f"{what:<43} {figure}", flush=True)
