"""A run's folder: its config, its checkpoints, and the state it resumes from."""

import io
import json
import math
import zipfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datasets_spec import Store
from datasets_spec.errors import NoisydtError, require_version
from datasets_spec.layout import digest
from datasets_spec.support.places import Location, Place
from noisydt.training.model import DecisionTransformer
from noisydt.training.recipes import Recipe

FORMAT_VERSION = 1
CONFIG = "config.json"
STATE = "state.pt"


def describe(store: Store, recipe_name: str, recipe: Recipe, seed: int) -> dict[str, Any]:
    """A run's config. It holds all that the evaluator needs, so that needs no store."""
    returns = store.array("meta/returns")
    dataset = {
        "path": str(store.place),
        "identity": store.identity,
        **{key: value for key, value in store.attrs.items() if key != "format_version"},
        "variant": store.variant.name,
        "max_timestep": int(store.episode_lengths.max()) - 1,
        "mean_return": float(returns.mean(dtype=np.float64)),
        "return_percentiles": np.percentile(returns.astype(float), range(101)).tolist(),
    }
    return {
        "format_version": FORMAT_VERSION,
        "recipe": recipe_name,
        "seed": seed,
        "settings": asdict(recipe),
        "dataset": dataset,
    }


def _deciding(
    config: dict[str, Any], settings: Callable[[Recipe], dict[str, Any]] = asdict
) -> dict[str, Any]:
    """What makes two runs the same run. Where the store lies does not."""
    own = {"dataset": config["dataset"]["identity"], "recipe": config["recipe"]}
    return own | {"seed": config["seed"]} | settings(Recipe(**config["settings"]))


def default_folder(config: dict[str, Any]) -> Path:
    dataset = config["dataset"]
    name = f"{'sample-' * dataset['sample']}{dataset['variant']}-{config['recipe']}"
    unique = digest(_deciding(config, Recipe.naming_settings))[:8]
    return Path("runs", dataset["game"], f"{name}-seed{config['seed']}-{unique}")


@dataclass(frozen=True)
class Checkpoint:
    epoch: int
    updates: int
    # Read once: a run that resumes replaces the file of an epoch that had stopped early.
    weights: dict[str, torch.Tensor] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Run:
    folder: Path
    config: dict[str, Any]

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.config["settings"])

    @property
    def dataset(self) -> dict[str, Any]:
        return self.config["dataset"]

    @property
    def epoch_updates(self) -> int:
        return self.recipe.updates_per_epoch(self.dataset["steps"])

    @property
    def total_updates(self) -> int:
        return self.recipe.total_updates(self.dataset["steps"])

    def new_model(self) -> DecisionTransformer:
        dataset = self.dataset
        return DecisionTransformer(
            self.recipe,
            dataset["action_count"],
            dataset["max_timestep"],
            dataset["return_percentiles"],
        )

    def checkpoint_file(self, update: int) -> Path:
        """An epoch that stopped early has its checkpoint replaced when training goes on."""
        return self.folder / f"epoch-{math.ceil(update / self.epoch_updates)}.pt"

    def checkpoints(self, final_only: bool = False) -> list[Checkpoint]:
        files = [self.folder / f"epoch-{epoch + 1}.pt" for epoch in range(self.recipe.epochs)]
        while files and not files[-1].exists():
            files.pop()
        wanted = list(enumerate(files, start=1))[-1 if final_only else 0 :]
        loaded = ((epoch, self.load(file)) for epoch, file in wanted)
        return [Checkpoint(epoch, saved["update"], saved["model"]) for epoch, saved in loaded]

    def save(self, file: Path, content: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # torch would report a full disk as a RuntimeError
        torch.save({"format_version": FORMAT_VERSION, "config": self.config, **content}, buffer)
        Place.at(file).write(buffer.getvalue())

    def load(self, file: Path) -> dict[str, Any]:
        remedy = "Restore it from a copy, or train again with a new --out."
        if not file.exists():
            raise NoisydtError(f"{file} is missing. {remedy}")
        data = io.BytesIO(file.read_bytes())
        try:
            if zipfile.ZipFile(data).testzip():  # torch does not check the CRCs
                raise zipfile.BadZipFile
            data.seek(0)
            content = torch.load(data, map_location="cpu", weights_only=True)
            version, config = content["format_version"], content["config"]
        except Exception:  # a damaged archive or pickle can fail in any way
            raise NoisydtError(f"{file} is damaged, or not a checkpoint. {remedy}") from None
        require_version(version, FORMAT_VERSION, str(file))
        if config != self.config:
            raise NoisydtError(f"{file} was not made with the {CONFIG} beside it. {remedy}")
        return content


def open_run(location: Location) -> Run:
    folder = Path(location).expanduser().absolute()
    if not (folder / CONFIG).is_file():
        raise NoisydtError(f"{folder} is not a run. Give the folder that `noisydt train` printed.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        require_version(config["format_version"], FORMAT_VERSION, str(folder))
        _deciding(config)
    except (ValueError, KeyError, TypeError):
        raise NoisydtError(
            f"{folder / CONFIG} is damaged, or not noisydt's. Give another folder."
        ) from None
    return Run(folder, config)


def start_run(folder: Path, config: dict[str, Any]) -> Run:
    """The run in this folder, if it is the same run; a new one, if the folder is empty."""
    if not (folder / CONFIG).exists():
        if any(not path.name.startswith(".") for path in folder.iterdir()):
            raise NoisydtError(f"{folder} is not empty and is not a run. Give another --out.")
        Place.at(folder / CONFIG).write(json.dumps(config, indent=2).encode())
    run = open_run(folder)
    there, asked = _deciding(run.config), _deciding(config)
    if changes := [
        f"{key} {there[key]}, not {asked[key]}" for key in asked if there[key] != asked[key]
    ]:
        raise NoisydtError(
            f"{folder} holds a run with a different config ({'; '.join(changes)}). "
            "Give another --out, or the same settings to resume it."
        )
    return run
