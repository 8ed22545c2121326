"""Every hyperparameter, and the recipes. To add a recipe, list it in RECIPES."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from datasets_spec.errors import NoisydtError
from datasets_spec.games import PAPER_GAMES
from datasets_spec.support.options import (
    Request,
    UnfitError,
    fraction,
    number,
    one_of,
    option,
    positive,
    shell_words,
    switch,
    whole,
)

MAX_BATCH_STEPS = 1 << 20  # their observations alone take 30 GB
OF_CONVOLUTIONS = ("channels", "center_frames", "frame_gain", "motion_gain")


@dataclass(frozen=True, kw_only=True)
class Recipe(Request):
    """The defaults are the paper's. docs/training.md explains each setting."""

    NAMING: ClassVar[str] = "{name}"
    SPELLING: ClassVar[str] = "--set {name}={value}"

    context: int = option(30, whole(1, 1000))
    layers: int = option(6, whole(1, 64))
    heads: int = option(8, whole(1, 64))
    width: int = option(128, whole(1, 4096))
    channels: int = option(32, whole(1, 1024))
    keypoints: int = option(0, whole(0, 1024))  # 0: convolutions
    dropout: float = option(0.1, fraction)
    center_frames: bool = option(False, switch)
    frame_gain: float = option(1.0, positive)
    motion_gain: float = option(1.0, positive)
    return_bins: int = option(0, whole(0, 1000))
    root_returns: bool = option(False, switch)
    embed_timesteps: bool = option(True, switch)

    batch_size: int = option(128, whole(1, 65_536))
    epochs: int = option(5, whole(1, 10_000))
    epoch_updates: int = option(0, whole(0, 10**7))  # 0: one window for each step
    outcome_weight: float = option(0.0, number(0, 10))
    optimizer: str = option("adamw", one_of("adamw", "muon"))
    learning_rate: float = option(6e-4, positive)
    beta1: float = option(0.9, fraction)
    beta2: float = option(0.95, fraction)
    weight_decay: float = option(0.1, number(0, 100))
    gradient_clip: float = option(1.0, positive)
    warmup_actions: int = option(10_240, whole(0, 10**12))
    cosine_span: float = option(1.2, positive)  # in run lengths: the paper's 6 epochs of 5
    final_rate: float = option(0.1, number(0, 1))
    temperature: float = option(1.0, number(0, 100))  # of the matched protocol's sampling
    guidance: float = option(0.0, number(0, 100))
    precision: str = option("auto", one_of("auto", "bfloat16", "float32"))
    cuda_graph: bool = option(True, switch)

    def refuse_idle_settings(self) -> None:
        """Not part of `make_recipe`: an earlier `fast` study may have set these."""
        if self.keypoints and (idle := [n for n in OF_CONVOLUTIONS if n in self.changed()]):
            raise NoisydtError(
                f"{idle[0]} is a setting of the convolutions, and this model has keypoints "
                "instead. For keypoints, use --recipe fast and leave it out. For convolutions, "
                "use --recipe small and leave keypoints out."
            )

    def updates_per_epoch(self, steps: int) -> int:
        return self.epoch_updates or math.ceil(steps / self.batch_size)

    def total_updates(self, steps: int, max_steps: int | None = None) -> int:
        """Where a run on a dataset of `steps` steps stops."""
        whole = self.epochs * self.updates_per_epoch(steps)
        return min(max_steps or whole, whole)

    def rate_at(self, update: int, steps: int) -> float:
        """The learning rate of an update, counted from 1, on a dataset of `steps` steps."""
        actions_per_update = self.batch_size * self.context
        actions = update * actions_per_update
        if actions < self.warmup_actions:
            return self.learning_rate * actions / self.warmup_actions
        span = self.cosine_span * self.epochs * self.updates_per_epoch(steps) * actions_per_update
        progress = min(1, (actions - self.warmup_actions) / max(1, span - self.warmup_actions))
        return self.learning_rate * max(self.final_rate, (1 + math.cos(math.pi * progress)) / 2)


def _paper(game: str) -> Recipe:
    return Recipe(context=PAPER_GAMES[game].context) if game in PAPER_GAMES else Recipe()


# What the recipes for a CPU share.
_ONE_STEP = Recipe(
    context=1,
    layers=1,
    heads=4,
    width=64,
    dropout=0.0,
    embed_timesteps=False,
    epochs=3,
    cosine_span=1.0,
    final_rate=0.0,
)


def _small(game: str) -> Recipe:
    return replace(
        _ONE_STEP,
        channels=16,
        center_frames=True,
        frame_gain=4.0,
        motion_gain=8.0,
        return_bins=9,
        epoch_updates=1700,
        learning_rate=2e-3,
        temperature=0.5,
    )


def _fast(game: str) -> Recipe:
    return replace(
        _ONE_STEP,
        keypoints=48,
        return_bins=16,
        root_returns=True,
        batch_size=480,
        epoch_updates=800,
        outcome_weight=1.0,
        optimizer="muon",
        learning_rate=5e-3,
        weight_decay=0.5,
        temperature=0.25,
        guidance=2.0,
    )


def _strong(game: str) -> Recipe:
    return replace(_fast(game), epoch_updates=2400, weight_decay=1.0)


RECIPES = {"paper": _paper, "fast": _fast, "strong": _strong, "small": _small}


def make_recipe(name: str, game: str, settings: Mapping[str, object]) -> Recipe:
    recipe = replace(RECIPES[name](game), **parse_settings(settings))
    if recipe.width % recipe.heads:
        raise NoisydtError(f"width ({recipe.width}) must be a multiple of heads ({recipe.heads}).")
    if (steps := recipe.batch_size * recipe.context) > MAX_BATCH_STEPS:
        raise NoisydtError(
            f"A batch of {steps:,} steps cannot fit in memory. Lower batch_size or context, so "
            f"that their product is at most {MAX_BATCH_STEPS:,}."
        )
    return recipe


def parse_settings(typed: Mapping[str, object] | str) -> dict[str, Any]:
    """From a dictionary, or from `name=value` pairs with spaces or commas between them."""
    known = {each.name: each for each in fields(Recipe)}
    settings: dict[str, Any] = {}
    for spelt, value in typed.items() if isinstance(typed, Mapping) else _pairs(typed):
        name = spelt.strip().lower().replace("-", "_")
        if name not in known:
            raise NoisydtError(f"Unknown setting {spelt!r}. Use {', '.join(known)}.")
        value = Recipe.parse(known[name], value)
        if settings.setdefault(name, value) != value:
            raise NoisydtError(f"{name} is set twice, to {settings[name]} and {value}. Keep one.")
    return settings


def _pairs(typed: str) -> Iterable[tuple[str, object]]:
    for word in filter(None, ",".join(shell_words(typed)).split(",")):
        name, is_pair, value = word.partition("=")
        if not is_pair:
            raise UnfitError("pairs like batch_size=64")
        yield name, value
