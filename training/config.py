"""A run's config. It holds all that the evaluator needs, so that needs no store."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datasets_spec.errors import NoisydtError
from datasets_spec.info import StoreInfo
from datasets_spec.layout import digest
from datasets_spec.reader import Store
from datasets_spec.support.records import Record, load
from noisydt.training.recipes import Recipe
from noisydt.training.request import TrainRequest

CONFIG = "config.json"
METRICS = "metrics.jsonl"
REMEDY = "Restore it from a copy, or delete the run's folder and train again."


@dataclass(frozen=True, kw_only=True)
class Dataset(StoreInfo):
    path: str
    identity: str
    variant: str
    max_timestep: int
    mean_return: float
    return_percentiles: list[float]

    @staticmethod
    def of(store: Store) -> Dataset:
        returns = store.array("meta/returns")
        return Dataset(
            **vars(store.info),
            path=str(store.place),
            identity=store.identity,
            variant=store.variant.name,
            max_timestep=int(store.episode_lengths.max()) - 1,
            mean_return=float(returns.mean(dtype=np.float64)),
            return_percentiles=np.percentile(returns.astype(float), range(101)).tolist(),
        )

    @property
    def facts(self) -> dict[str, object]:
        selection = {k: v for k, v in vars(self.selection).items() if v is not None}
        selection["data_seed"] = selection.pop("seed")
        variant = {name: getattr(self, name) for name in ("noise", "ratio", "strength", "unit")}
        variant |= {"code": self.code} if self.code else {}
        source = {"sample": self.sample, "source": self.source.fingerprint[:8]}
        return {"game": self.game} | variant | selection | source

    @property
    def return_range(self) -> tuple[float, float]:
        """It includes 0, near which every episode's return-to-go ends."""
        return min(0, *self.return_percentiles), max(0, *self.return_percentiles)


@dataclass(frozen=True)
class Experiment:
    """What makes two runs the same run. Where the store lies does not."""

    dataset: str
    options: TrainRequest
    settings: Recipe


@dataclass(frozen=True, kw_only=True)
class RunConfig(Record):
    recipe: str
    seed: int
    settings: Recipe
    dataset: Dataset
    pool_steps: int
    return_scale: float = 1.0  # other only in a migrated run
    holdout: float = 0.0
    holdout_steps: int = 0

    @classmethod
    def upgrade(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """Until 0.2.0, a setting scaled returns so that the dataset's largest was 2."""
        if not raw["settings"].get("scale_returns"):
            return raw
        return raw | {"return_scale": 2 / max(1, *map(abs, raw["dataset"]["return_percentiles"]))}

    @property
    def game(self) -> str:
        return self.dataset.game

    @property
    def steps(self) -> int:
        """Those that it trains on."""
        return self.dataset.steps - self.holdout_steps

    @property
    def facts(self) -> dict[str, object]:
        """All that decides the run, by the names that a user types."""
        own = {"recipe": self.recipe, "seed": self.seed, "holdout": self.holdout}
        return self.dataset.facts | own | asdict(self.settings)

    @property
    def experiment(self) -> Experiment:
        data = f"{self.dataset.variant} ({self.dataset.identity})"
        options = TrainRequest(recipe=self.recipe, seed=self.seed, holdout=self.holdout)
        return Experiment(data, options, self.settings)

    @property
    def epoch_updates(self) -> int:
        return self.settings.updates_per_epoch(self.steps)

    @property
    def total_updates(self) -> int:
        return self.settings.total_updates(self.steps)

    @property
    def default_folder(self) -> Path:
        data = self.dataset
        label = "sample-" if data.sample else ""
        settings = self.settings.changed() | ({"holdout": self.holdout} if self.holdout else {})
        unique = digest([data.identity, self.recipe, self.seed, settings])[:8]
        name = f"{label}{data.variant}-{self.recipe}-seed{self.seed}-{unique}"
        return Path("runs", data.game, name)


def read_config(folder: Path) -> RunConfig:
    if not (folder / CONFIG).is_file():
        raise NoisydtError(f"{folder} is not a run. Give the folder that `noisydt train` printed.")
    damaged = NoisydtError(f"{folder / CONFIG} is damaged, or not noisydt's. {REMEDY}")
    return load(RunConfig, (folder / CONFIG).read_bytes(), folder, damaged)


def logged_lines(folder: Path) -> Iterator[dict[str, Any]]:
    file = folder / METRICS
    for text in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError, KeyError, TypeError):  # blank, or cut off by a kill
            if isinstance((line := json.loads(text))["update"], int):
                yield line
