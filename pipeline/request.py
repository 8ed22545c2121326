"""The options of `dataset` and `record`."""

import re
from dataclasses import MISSING, dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, ClassVar

from datasets_spec.support.options import (
    Request,
    UnfitError,
    any_number,
    comma_list,
    game_name,
    number,
    one_of,
    option,
    seed_number,
    share,
    shell_words,
    text,
    whole,
)

if TYPE_CHECKING:
    from datasets_spec.variants import Variant

PUBLIC_SOURCE = "https://storage.googleapis.com/rl_unplugged/atari_episodes_ordered"
SAMPLE = "sample"
ALL = "all"
MAX_STEPS = 2**31 - 1
DEFAULT_HEAD = 2.0
SAMPLE_STEPS = 100_000
RUNS = range(1, 6)


def parse_steps(steps: object) -> int | str:
    """`500000`, `500,000`, `500_000`, `500k`, `0.5M`, `5e5` or `all`."""
    typed = str(int(steps) if isinstance(steps, float) and steps % 1 == 0 else steps)
    typed = typed.strip().lower()
    if typed == ALL:
        return ALL
    if re.fullmatch(r"\d{1,3}([, _]\d{3})+", typed):
        typed = re.sub("[, _]", "", typed)
    typed = re.sub("k$", "e3", re.sub("m$", "e6", typed))
    # A point needs an exponent: 500.000 could be five hundred, or half a million.
    if re.fullmatch(r"\d+|\d+(\.\d+)?e\d{1,2}", typed):
        count = Decimal(typed)
        if 1 <= count <= MAX_STEPS and count == int(count):
            return int(count)
    raise UnfitError(f"`all` or a whole number up to {MAX_STEPS:,}, such as 500000 or 500k")


def _items(typed: object) -> list[str]:
    if isinstance(typed, range) and typed.step == 1:
        typed = f"{typed.start}-{typed.stop - 1}"
    joined = re.sub(r"\s*([-\u2013]|\.\.)\s*", "-", comma_list(typed).lower())
    return re.sub("[,+]", " ", joined).split()


def _ranges(items: list[str]) -> list[range]:
    """Empty unless each is a number, or two rising ones."""
    matches = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", item) for item in items]
    spans = [range(int(m[1]), int(m[2] or m[1]) + 1) if m else range(0) for m in matches]
    return sorted(set(spans), key=lambda span: (span.start, span.stop)) if all(spans) else []


def checkpoint_ranges(checkpoints: str) -> list[range]:
    return _ranges(_items(checkpoints))


def _checkpoints(typed: object) -> str | None:
    if _items(typed) == [ALL]:
        return None
    if not (spans := _ranges(_items(typed))):
        raise UnfitError("numbers or rising ranges, such as 49, 0-9 or 1,25,49")
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def run_numbers(runs: object) -> list[int]:
    spans = [RUNS] if _items(runs) == [ALL] else _ranges(_items(runs))
    if not spans or not all(span[0] in RUNS and span[-1] in RUNS for span in spans):
        raise UnfitError("a run from 1 to 5, several such as 1,2, or all")
    return sorted({run for span in spans for run in span})


def as_runs(numbers: list[int]) -> int | str:
    return numbers[0] if len(numbers) == 1 else comma_list(numbers)


def _runs(typed: object) -> int | str:
    return ALL if _items(typed) == [ALL] else as_runs(run_numbers(typed))


def _top(typed: object) -> float | None:
    return None if share(typed) == 1 else share(typed)


def _minari_name(typed: object) -> str:
    name = text(typed).strip()
    if not re.fullmatch(r"(?a)([-\w]{2,}/)*[-\w]+", name):
        raise UnfitError("letters, digits, - and _ between slashes, such as lab/breakout/noisy-v0")
    return name if re.search(r".-v\d+$", name) else f"{name}-v0"


def _source(location: object) -> str:
    return SAMPLE if text(location).strip().lower() == SAMPLE else text(location)


@dataclass(frozen=True, kw_only=True)
class DataOptions(Request):
    """What decides a store's content, besides its game, source, noise and ratio."""

    steps: int | str = option(500_000, parse_steps, "How many steps to select, or all.")
    seed: int = option(0, seed_number, "Of the data: its episodes, their order and their noise.")
    replay_run: int | str | None = option(
        None, _runs, "Which DQN run; 1,2 or all take equal steps of each. [1, or the only one]"
    )
    checkpoints: str | None = option(None, _checkpoints, "Only these: 49, 0-9 or 1,25,49. [all]")
    top: float | None = option(
        None, _top, "Keep the best episodes by return, up to this share of the steps: 10%."
    )
    head: float | None = option(
        None,
        number(1, 1_000_000),
        f"Read this many times the steps needed, and draw episodes from those. [{DEFAULT_HEAD:g}]",
    )
    strength: float | None = option(None, any_number, "The noise's own parameter. [the usual one]")
    severity: str | None = option(
        None, comma_list, "Or its severity: 1 to 5, a comma list, or all."
    )
    unit: str = option("episode", one_of("episode", "frame"), "Add noise by episode or by frame.")

    def head_for(self, source: str) -> float:
        if self.head and self.steps != ALL:
            return self.head
        # Each seed records its own games, so there is no need for more to draw from.
        return 1.0 if source == SAMPLE else DEFAULT_HEAD


@dataclass(frozen=True, kw_only=True)
class StoreRoot(Request):
    store: str = option("stores", text, "Folder or bucket of stores.", environment="NOISYDT_STORE")


@dataclass(frozen=True, kw_only=True)
class Places(StoreRoot):
    source: str = option(
        PUBLIC_SOURCE, _source, "Folder or URL of shards, or sample.", environment="NOISYDT_SOURCE"
    )


@dataclass(frozen=True, kw_only=True)
class Workers(Request):
    workers: int | None = option(None, whole(1, 1024), "Local workers. [all cores]")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(Workers, Places):
    """Where the data lies, and what works on it."""

    beam: tuple[str, ...] = option(
        (), shell_words, "Beam's own options, such as '--runner=DaskRunner'.", repeats=True
    )


@dataclass(frozen=True, kw_only=True)
class DatasetRequest(BuildOptions, DataOptions):
    game: str = option(MISSING, game_name, "Such as Breakout, Pong, Qbert or Seaquest.")
    noise: str | None = option(
        None, comma_list, "Such as gaussian, blur or my_module:my_function; a comma list; or all."
    )
    ratio: str | None = option(
        None, comma_list, "The noisy share of the steps: 0.6 or 60%; a comma list; or all."
    )

    def variants(self) -> list[Variant]:
        from datasets_spec.variants import parse_variants

        return parse_variants(self.noise, self.ratio, self.strength, self.unit, self.severity)

    def check(self) -> None:
        self.variants()


@dataclass(frozen=True, kw_only=True)
class RecordRequest(Workers):
    game: str = option(MISSING, game_name, "Games outside the paper's four get a random player.")
    out: str = option("shards", text, "Folder to write <Game>/1/replay_logs in.")
    steps: int | str = option(SAMPLE_STEPS, parse_steps, "How many steps to record in all.")
    checkpoints: int = option(10, whole(1, 50), "Skill rises over this many.")
    seed: int = option(0, seed_number, "Of the emulator and the players.")


@dataclass(frozen=True, kw_only=True)
class WriteRequest(Request):
    """`write_episodes`."""

    NAMING: ClassVar[str] = "{name}"

    folder: str = option(MISSING, text)
    game: str = option(MISSING, game_name)
    description: str = option("a user's own play", text)
    sticky_actions: float | None = option(None, number(0, 1))


@dataclass(frozen=True, kw_only=True)
class MinariRequest(Request):
    dataset: str = option("", text, "The store.", is_argument=True)
    name: str | None = option(None, _minari_name, "Its Minari id. [one under noisydt/]")
