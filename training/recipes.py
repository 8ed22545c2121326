"""Every hyperparameter, and the two recipes. To add a recipe, list it in RECIPES."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from datasets_spec.errors import NoisydtError
from datasets_spec.games import PAPER_GAMES

Rule = tuple[str, Callable[[Any], bool]]


def _between(low: float, high: float) -> Rule:
    return f"from {low:,} to {high:,}", lambda value: low <= value <= high


def _one_of(*choices: str) -> Rule:
    return " or ".join(choices), lambda value: value in choices


_FRACTION: Rule = ("at least 0 and below 1", lambda value: 0 <= value < 1)
_POSITIVE: Rule = ("above 0", lambda value: 0 < value < math.inf)
_SWITCH: Rule = ("true or false", lambda value: True)


def _setting(default: Any, rule: Rule, added: bool = False) -> Any:
    """`added` marks a setting that the first release's runs lack."""
    return field(default=default, metadata={"rule": rule, "added": added})


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's."""

    context: int = _setting(30, _between(1, 1000))
    layers: int = _setting(6, _between(1, 64))
    heads: int = _setting(8, _between(1, 64))
    width: int = _setting(128, _between(1, 4096))
    channels: int = _setting(32, _between(1, 1024), added=True)
    dropout: float = _setting(0.1, _FRACTION)
    center_frames: bool = _setting(False, _SWITCH)
    frame_gain: float = _setting(1.0, _POSITIVE)
    motion_gain: float = _setting(1.0, _POSITIVE, added=True)
    scale_returns: bool = _setting(False, _SWITCH)
    return_bins: int = _setting(0, _between(0, 1000), added=True)
    embed_timesteps: bool = _setting(True, _SWITCH, added=True)

    batch_size: int = _setting(128, _between(1, 65_536))
    epochs: int = _setting(5, _between(1, 10_000))
    epoch_updates: int = _setting(0, _between(0, 10**7))  # 0: one window for each step
    learning_rate: float = _setting(6e-4, _POSITIVE)
    beta1: float = _setting(0.9, _FRACTION)
    beta2: float = _setting(0.95, _FRACTION)
    weight_decay: float = _setting(0.1, _between(0, 100))
    gradient_clip: float = _setting(1.0, _POSITIVE)
    warmup_actions: int = _setting(10_240, _between(0, 10**12))
    cosine_span: float = _setting(1.2, _POSITIVE)  # in run lengths: the paper's 6 epochs of 5
    final_rate: float = _setting(0.1, _between(0, 1))
    temperature: float = _setting(1.0, _between(0, 100))  # of the matched protocol's sampling
    precision: str = _setting("auto", _one_of("auto", "bfloat16", "float32"))
    cuda_graph: bool = _setting(True, _SWITCH)

    def naming_settings(self) -> dict[str, Any]:
        """What default folders are named for: a new setting must not move an unfinished run."""
        unused = {s.name: s.default for s in fields(self) if s.metadata["added"]}
        return dict(item for item in asdict(self).items() if item not in unused.items())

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


def _fast(game: str) -> Recipe:
    return Recipe(
        context=1,
        layers=1,
        heads=4,
        width=64,
        channels=16,
        dropout=0.0,
        center_frames=True,
        frame_gain=4.0,
        motion_gain=8.0,
        return_bins=9,
        embed_timesteps=False,
        epochs=3,
        epoch_updates=1700,
        learning_rate=2e-3,
        cosine_span=1.0,
        final_rate=0.0,
        temperature=0.5,
    )


RECIPES = {"paper": _paper, "fast": _fast}


def make_recipe(name: str, game: str, overrides: Mapping[str, object]) -> Recipe:
    if name not in RECIPES:
        raise NoisydtError(f"Unknown recipe {name!r}. Use {' or '.join(RECIPES)}.")
    recipe = replace(RECIPES[name](game), **dict(map(_parse, overrides.items())))
    if recipe.width % recipe.heads:
        raise NoisydtError(f"width ({recipe.width}) must be a multiple of heads ({recipe.heads}).")
    if recipe.scale_returns and recipe.return_bins:
        raise NoisydtError("scale_returns does nothing to binned returns. Set return_bins=0 too.")
    return recipe


def _parse(override: tuple[str, object]) -> tuple[str, Any]:
    name = override[0].strip().lower().replace("-", "_")
    text = str(override[1]).strip().lower()
    settings = {setting.name: setting for setting in fields(Recipe)}
    if name not in settings:
        raise NoisydtError(f"Unknown setting {override[0]!r}. Use {', '.join(settings)}.")
    kind: Any = settings[name].type
    allowed, holds = settings[name].metadata["rule"]
    try:
        value = {"true": True, "false": False}[text] if kind is bool else kind(text)
        if holds(value):
            return name, value
    except (KeyError, ValueError):
        pass
    raise NoisydtError(
        f"{name} must be {'a whole number ' * (kind is int)}{allowed}, not {text!r}."
    )
