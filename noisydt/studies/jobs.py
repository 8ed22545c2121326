"""Training or evaluation in a process of its own, so that no crash can take a study down."""

import json
import os
import subprocess
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import filelock

import noisydt
from datasets_spec.errors import explain

EXPLAINED = 3  # the exit status of a job whose last line says why it failed


def run_job(stage: str, calls: list[dict[str, Any]], log: Path) -> str | None:
    """Why it failed, or None. This is what a Dask worker runs, too."""
    command = [sys.executable, "-P", "-m", __name__, stage, json.dumps(calls, default=str)]
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("ab") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as process,
    ):
        status = process.wait()
    if not status:
        return None
    if status == EXPLAINED:
        reason = log.read_text(errors="replace").strip().rpartition("\n")[2]
    elif status < 0:
        reason = f"Killed by signal {-status}, perhaps for lack of memory."
    else:
        reason = f"It ended with status {status}."
    return f"{reason} Its log: {log}"


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the other end closes
    os._exit(1)


def _work(stage: str, calls: list[dict[str, Any]]) -> None:
    for call in calls:
        out = Path(call["out"])
        out.parent.mkdir(parents=True, exist_ok=True)
        # Another command, or a worker of a killed one, may be at the same job: wait for it.
        with filelock.FileLock(out.with_name(f".{out.name}.lock")):
            if stage == "train":
                noisydt.train(**call)
            elif not out.exists():
                noisydt.evaluate(**call)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        _work(sys.argv[1], json.loads(sys.argv[2]))
    except Exception as error:
        if not isinstance(error, noisydt.NoisydtError):
            traceback.print_exc()
        # The first line: CUDA follows its own with advice that fits any error.
        reason = (explain(error) or f"{type(error).__name__}: {error}").strip().partition("\n")[0]
        print(f"\n{reason}", file=sys.stderr)
        sys.exit(EXPLAINED)
