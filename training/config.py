"""A run's config. It holds all that the evaluator needs, so that needs no store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from datasets_spec.info import StoreInfo
from datasets_spec.layout import digest
from datasets_spec.reader import Store
from datasets_spec.support.records import Record
from noisydt.training.recipes import Recipe
from noisydt.training.request import TrainRequest


@dataclass(frozen=True, kw_only=True)
class Dataset(StoreInfo):
    path: str
    identity: str
    variant: str
    max_timestep: int
    mean_return: float
    return_percentiles: list[float]

    @staticmethod
    def of(store: Store) -> "Dataset":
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

    @classmethod
    def upgrade(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """Until 0.2.0, a setting scaled returns so that the dataset's largest was 2."""
        if not raw["settings"].get("scale_returns"):
            return raw
        return raw | {"return_scale": 2 / max(1, *map(abs, raw["dataset"]["return_percentiles"]))}

    @property
    def experiment(self) -> Experiment:
        data = f"{self.dataset.variant} ({self.dataset.identity})"
        return Experiment(data, TrainRequest(recipe=self.recipe, seed=self.seed), self.settings)

    @property
    def epoch_updates(self) -> int:
        return self.settings.updates_per_epoch(self.dataset.steps)

    @property
    def total_updates(self) -> int:
        return self.settings.total_updates(self.dataset.steps)

    @property
    def default_folder(self) -> Path:
        data = self.dataset
        label = "sample-" if data.sample else ""
        unique = digest([data.identity, self.recipe, self.seed, self.settings.changed()])[:8]
        name = f"{label}{data.variant}-{self.recipe}-seed{self.seed}-{unique}"
        return Path("runs", data.game, name)
