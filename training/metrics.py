"""A run's metrics, as JSON lines and for TensorBoard."""

import itertools
import json
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter


class Metrics:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        """Drops what was logged after the state that training resumes from."""
        self._file = folder / "metrics.jsonl"
        lines = self._file.read_text().splitlines(keepends=True) if self._file.exists() else []
        kept = itertools.takewhile(
            lambda line: line.endswith("\n") and json.loads(line)["update"] <= resumed_at, lines
        )
        with self._file.open("a") as file:
            file.truncate(len("".join(kept)))
        self._board = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_at + 1)

    def log(self, update: int, scalars: dict[str, float], **context: Any) -> None:
        with self._file.open("a") as file:
            file.write(json.dumps({"update": update, **scalars, **context}) + "\n")
        for name, value in scalars.items():
            self._board.add_scalar(name, value, update)

    def close(self) -> None:
        self._board.close()
