"""A run's metrics, as JSON lines and for TensorBoard."""

import io
import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from datasets_spec.errors import NoisydtError
from datasets_spec.support import files


class Metrics:
    def __init__(self, folder: Path, resumed_at: int, **context: object) -> None:
        """Drops what was logged after the state that training resumes from."""
        self._lines, self._context = folder / "metrics.jsonl", context
        files.write(self._lines, b"".join(self._lines_until(resumed_at)))
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._events = folder / f"tensorboard/events.out.tfevents.{time.time():.0f}.{os.getpid()}"
        self._add_event(file_version="brain.Event:2")
        self._add_event(step=resumed_at + 1, session_log=SessionLog(status=SessionLog.START))
        self._recent: list[torch.Tensor] = []
        self._logged_at = time.monotonic()

    def add(self, loss_and_norm: torch.Tensor) -> None:
        self._recent.append(loss_and_norm)

    def log(self, update: int, epoch: int, rate: float) -> float:
        """Writes the means since the last line, and returns the loss."""
        loss, norm = torch.stack(self._recent).mean(0).tolist()
        self._recent.clear()
        if not math.isfinite(loss + norm):
            raise NoisydtError(f"Training diverged by update {update}. Lower learning_rate.")
        seconds, self._logged_at = time.monotonic() - self._logged_at, time.monotonic()
        scalars = {"loss": loss, "gradient_norm": norm, "learning_rate": rate, "seconds": seconds}
        with self._lines.open("a") as file:
            print(
                json.dumps({"update": update, **scalars, "epoch": epoch, **self._context}),
                file=file,
            )
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        self._add_event(step=update, summary=Summary(value=values))
        return loss

    def _lines_until(self, update: int) -> Iterator[bytes]:
        for line in self._lines.read_bytes().splitlines() if self._lines.exists() else ():
            with suppress(ValueError, KeyError, TypeError):  # blank, or cut off by a kill
                if json.loads(line)["update"] <= update:
                    yield line + b"\n"

    def _add_event(self, **content: object) -> None:
        """In this thread: TensorBoard's own writer meets a full disk in another, and hangs."""
        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), **content).SerializeToString())
        with self._events.open("ab") as file:
            file.write(record.getvalue())
