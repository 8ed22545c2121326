"""Training or evaluation in a process of its own, so that no crash can take a study down."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import filelock

from datasets_spec.errors import NoisydtError, explain


def run_job(stage: str, calls: list[dict[str, Any]]) -> str | None:
    """Why it failed, or None. This is what a Dask worker runs, too."""
    command = [sys.executable, "-P", "-m", __name__, stage, json.dumps(calls, default=str)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log) as process,
    ):
        if not process.wait():
            return None
        if process.returncode < 0:
            return f"Killed by signal {-process.returncode}, perhaps for lack of memory."
        log.seek(0)
        return log.read().strip().rpartition("\n")[2]


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the other end closes
    os._exit(1)


def _work(stage: str, calls: list[dict[str, Any]]) -> None:
    from noisydt.eval.scores import evaluate
    from noisydt.training.loop import train

    for call in calls:
        out = Path(call["out"])
        out.parent.mkdir(parents=True, exist_ok=True)
        # Another command, or a worker of a killed one, may be at the same job: wait for it.
        with filelock.FileLock(out.with_name(f".{out.name}.lock")):
            if stage == "train":
                train(**call)
            elif not out.exists():
                evaluate(**call)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        _work(sys.argv[1], json.loads(sys.argv[2]))
    except NoisydtError as error:
        sys.exit(f"\n{error}")
    except OSError as error:
        sys.exit(f"\n{explain(error)}")
