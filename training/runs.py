"""A run's folder: its config, its checkpoints, and the state it resumes from."""

import io
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from datasets_spec.errors import NoisydtError
from datasets_spec.support import files, records
from noisydt.training.config import CONFIG, REMEDY, RunConfig, read_config
from noisydt.training.model import DecisionTransformer

STATE = "state.pt"


@dataclass(frozen=True)
class Checkpoint:
    """Read whole: a run that resumes replaces the file of an epoch that had stopped early."""

    epoch: int
    updates: int
    weights: dict[str, torch.Tensor] = field(compare=False, repr=False)
    moments: dict[int, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Run:
    folder: Path
    config: RunConfig

    def new_model(self) -> DecisionTransformer:
        config, data = self.config, self.config.dataset
        return DecisionTransformer(
            config.settings,
            data.action_count,
            data.max_timestep,
            data.return_range,
            config.return_scale,
        )

    def model_at(self, checkpoint: Checkpoint) -> DecisionTransformer:
        with torch.random.fork_rng([]):  # drawing initial weights would move the caller's generator
            model = self.new_model()
        model.load_state_dict(checkpoint.weights)
        return model.eval()

    def epoch_of(self, update: int) -> int:
        return math.ceil(update / self.config.epoch_updates)

    def checkpoints(self, final_only: bool = False) -> list[Checkpoint]:
        saved = range(1, self._last_epoch() + 1)
        return [self.load(self._epoch_file(n)) for n in (saved[-1:] if final_only else saved)]

    def checkpoint(self, epoch: int | None = None) -> Checkpoint:
        """That epoch's, or the last."""
        if not (last := self._last_epoch()):
            raise NoisydtError(f"{self.folder} has no checkpoint yet. Let `noisydt train` go on.")
        if epoch and epoch > last:
            raise NoisydtError(f"{self.folder} has epochs 1 to {last}, not {epoch}. Give one.")
        return self.load(self._epoch_file(epoch or last))

    def state(self) -> Checkpoint | None:
        return self.load(self.folder / STATE) if (self.folder / STATE).exists() else None

    def save_epoch(self, update: int, weights: dict[str, torch.Tensor]) -> None:
        self._save(self._epoch_file(self.epoch_of(update)), update=update, model=weights)

    def save_state(
        self, update: int, weights: dict[str, torch.Tensor], moments: dict[int, Any]
    ) -> None:
        self._save(self.folder / STATE, update=update, model=weights, moments=moments)

    def load(self, file: Path) -> Checkpoint:
        if not file.exists():
            raise NoisydtError(f"{file} is missing. {REMEDY}")
        data = io.BytesIO(file.read_bytes())
        damaged = NoisydtError(f"{file} is damaged, or not a checkpoint. {REMEDY}")
        try:
            if zipfile.ZipFile(data).testzip():  # torch does not check the CRCs
                raise zipfile.BadZipFile
            data.seek(0)
            content = torch.load(data, map_location="cpu", weights_only=True)
            config = content["config"] | {"format_version": content["format_version"]}
            update, weights = int(content["update"]), content["model"]
        except Exception:  # a damaged archive or pickle can fail in any way
            raise damaged from None
        if records.differences(records.load(RunConfig, config, file, damaged), self.config):
            raise NoisydtError(f"{file} was not made with the {CONFIG} beside it. {REMEDY}")
        return Checkpoint(self.epoch_of(update), update, weights, content.get("moments", {}))

    def _last_epoch(self) -> int:
        epochs = range(self.config.settings.epochs, 0, -1)
        return next((epoch for epoch in epochs if self._epoch_file(epoch).exists()), 0)

    def _epoch_file(self, epoch: int) -> Path:
        return self.folder / f"epoch-{epoch}.pt"

    def _save(self, file: Path, **content: object) -> None:
        buffer = io.BytesIO()  # torch would report a full disk as a RuntimeError
        config = records.plain(self.config)
        torch.save({"format_version": config["format_version"], "config": config} | content, buffer)
        files.write(file, buffer.getvalue())


def open_run(location: files.Location) -> Run:
    folder = files.absolute(location)
    return Run(folder, read_config(folder))


def start_run(folder: Path, config: RunConfig) -> Run:
    """The run in this folder, if it is the same run; a new one, if the folder is empty."""
    if not (folder / CONFIG).exists():
        if files.holds_anything(folder):
            raise NoisydtError(f"{folder} is not empty and is not a run. Give another --out.")
        files.write(folder / CONFIG, records.as_json(config))
    run = open_run(folder)
    if found := records.differences(run.config.experiment, config.experiment):
        raise NoisydtError(
            f"{folder} holds a run with a different config: it {records.made_with(found)}. "
            "Give the same to resume it, or another --out."
        )
    return run
