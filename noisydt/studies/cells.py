"""What a study compares: its cells, their runs, and the noises that they are tested under."""

import re
from dataclasses import dataclass, replace

from datasets_spec.games import GAMES
from datasets_spec.layout import digest
from datasets_spec.variants import CLEAN, Variant
from noisydt.studies.request import OPTIONS, SETTINGS

Value = bool | int | float | str | None
Changes = tuple[tuple[str, Value], ...]  # the options and settings that are not the control's

MAX_NAME = 120


def spelt(name: str, value: Value) -> str:
    """A source gets a mark instead of its path, which would name a user's folder."""
    if name == "source" and value != "sample":
        value = digest(value)[:6]
    elif isinstance(value, float):
        value = f"{value:.12g}"
    return f"{'data_seed' if name == 'seed' else name}={'all' if value is None else value}".lower()


def _named(start: str, changes: Changes) -> str:
    name = re.sub(r"[^\w.,=+-]", ".", "-".join([start, *(spelt(*each) for each in changes)]))
    is_long = changes and len(name) > MAX_NAME
    return f"{name[:MAX_NAME]}-{digest(name)[:8]}" if is_long else name


@dataclass(frozen=True)
class Arm:
    """What makes a cell."""

    variant: Variant | None = CLEAN  # None for an outside agent that names no data
    changes: Changes = ()
    agent: str | None = None  # the name of an outside one


CONTROL = Arm()


@dataclass(frozen=True)
class Trial:
    """One seed of one cell."""

    game: str
    variant: Variant
    seed: int
    changes: Changes = ()

    def __post_init__(self) -> None:
        if self.game not in GAMES:  # it becomes part of file names
            raise ValueError(f"Unknown game {self.game!r}")
        if any(name not in (*OPTIONS, *SETTINGS) for name, _ in self.changes):
            raise ValueError(f"Unknown option in {self.changes!r}")

    def __str__(self) -> str:
        return f"{self.game}/{self.cell}/seed{self.seed}"

    @property
    def cell(self) -> str:
        return _named(self.variant.name, self.changes)

    @property
    def arm(self) -> Arm:
        return Arm(self.variant, self.changes)

    @property
    def run(self) -> Trial:
        """Cells that differ only in their temperature play the same run."""
        return replace(self, changes=tuple(c for c in self.changes if c[0] != "temperature"))

    @property
    def recipe_key(self) -> str:
        return _named(self.game, self.run.changes)

    @property
    def source_key(self) -> str:
        """Equal for trials that read the same shards."""
        picks = "source", "replay_run", "checkpoints"
        return _named(self.game, tuple(c for c in self.changes if c[0] in picks))


@dataclass(frozen=True)
class Screen:
    """A noise on every screen of a test."""

    variant: Variant
    severity: int | None  # if its strength is one of the five
