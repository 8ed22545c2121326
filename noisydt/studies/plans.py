"""A study's folder: what it holds fixed, the runs it plans, and where their results go."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import filelock

from datasets_spec.errors import NoisydtError, require_version
from datasets_spec.games import PAPER_GAMES, parse_game
from datasets_spec.layout import digest
from datasets_spec.noise import NOISES
from datasets_spec.support.machine import user_name
from datasets_spec.support.places import Location, Place
from datasets_spec.variants import CLEAN, Choice, Variant, parse_variants, words
from noisydt.eval.protocols import protocol_name
from noisydt.pipeline.request import parse_steps
from noisydt.pipeline.sample import record as sample
from noisydt.pipeline.sources.find import PUBLIC_SOURCE, parse_location
from noisydt.studies.inference import control_runs
from noisydt.training.recipes import Recipe, make_recipe

FORMAT_VERSION = 1
PLAN_FILE = "study.json"
TUNING_TEST = "test"
DEFAULT_GRID = {"game": "all", "noise": "all", "ratio": "all", "seeds": 3, "test_noise": None}


@dataclass(frozen=True)
class Conditions:
    """What all runs of a study have in common. No other results are ever mixed in."""

    steps: int | str = 500_000
    seed: int = 0
    vary_data: bool = False
    replay_run: int | None = None
    head: float | None = None
    strength: float | None = None
    unit: str = "episode"
    recipe: str = "paper"
    settings: dict[str, Any] = field(default_factory=dict)
    max_steps: int | None = None
    protocol: str | None = None
    episodes: int = 5
    target: float | None = None
    final_only: bool = False
    max_episode_steps: int | None = None

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def recipe_for(self, game: str) -> Recipe:
        return make_recipe(self.recipe, game, self.settings)

    def data_seed(self, seed: int) -> int:
        return (self.seed + seed) % 2**32 if self.vary_data else self.seed


@dataclass(frozen=True)
class Trial:
    """One training run of one cell."""

    game: str
    variant: Variant
    seed: int

    def __str__(self) -> str:
        return f"{self.game}/{self.variant.name}/seed{self.seed}"


@dataclass(frozen=True)
class Study:
    folder: Path
    conditions: Conditions
    trials: list[Trial]
    test_noises: list[str]
    request: dict[str, Any]  # the last one: a later command may leave these options out
    recipes: dict[str, dict[str, Any]]  # by game, in full
    sources: dict[str, str]  # by game: the fingerprint, once its data is built
    user: str
    data: str | None = None  # "sample" or "real", once any is built
    runs: str = "runs"  # relative to the folder

    def run_folder(self, trial: Trial) -> Path:
        return Path(os.path.normpath(self.folder / self.runs / str(trial)))

    def result_file(self, trial: Trial, test_noise: str | None = None) -> Path:
        return (
            self.folder / "results" / f"{trial}{f'-under-{test_noise}' if test_noise else ''}.json"
        )

    def failure_file(self, trial: Trial) -> Path:
        return self.folder / "results" / f"{trial}-failed.txt"

    def save(self) -> None:
        """Adds to what the folder's plan has: several commands may work on one study."""
        if not (self.folder / PLAN_FILE).exists() and any(self.folder.glob("[!.]*")):
            raise NoisydtError(
                f"{self.folder} is not empty and is not a study. Give another --out."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            content = asdict(self.merged())
            del content["folder"]
            text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1)
            Place.at(self.folder / PLAN_FILE).write(text.encode())

    def merged(self) -> "Study":
        if not (self.folder / PLAN_FILE).exists():
            return self
        old = open_study(self.folder)
        if not old.sources:  # no data was ever built, so a mistake can still be put right
            return self
        pairs = [(asdict(old.conditions), asdict(self.conditions))]
        # As the study recorded them: a recipe's name may have come to mean other settings since.
        pairs += [
            (asdict(Recipe(**settings)), asdict(self.conditions.recipe_for(game)))
            for game, settings in old.recipes.items()
        ]
        pairs.append(({"data": old.data or self.data}, {"data": self.data or old.data}))
        pairs += [
            ({f"{game} source": old.sources.get(game, new)}, {f"{game} source": new})
            for game, new in self.sources.items()
        ]
        for there, asked in pairs:
            for name in there.keys() & asked.keys() - {"settings"}:
                if there[name] != asked[name]:
                    raise NoisydtError(
                        f"{self.folder} is a study with {name} {there[name]}, not {asked[name]}, "
                        "and such results are never pooled. Give another --out."
                    )
        return replace(
            self,
            trials=list(dict.fromkeys(old.trials + self.trials)),
            test_noises=list(dict.fromkeys(old.test_noises + self.test_noises)),
            recipes=old.recipes | self.recipes,
            sources=old.sources | self.sources,
            user=old.user,
            data=old.data or self.data,
        )


def open_study(location: Location) -> Study:
    folder = Path(location).expanduser().absolute()
    if (folder / TUNING_TEST / PLAN_FILE).is_file():
        folder /= TUNING_TEST
    if not (folder / PLAN_FILE).is_file():
        raise NoisydtError(
            f"{folder} is not a study. Give the folder that `noisydt study` printed."
        )
    try:
        plan = json.loads((folder / PLAN_FILE).read_bytes())
        require_version(plan.pop("format_version"), FORMAT_VERSION, str(folder))
        plan["conditions"] = Conditions(**plan["conditions"])
        for name in {trial["game"] for trial in plan["trials"]}:
            if parse_game(name) != name:  # it becomes part of file names
                raise ValueError
        plan["trials"] = [
            Trial(t["game"], Variant(**t["variant"]), t["seed"]) for t in plan["trials"]
        ]
        return Study(folder, **plan)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise NoisydtError(f"{folder / PLAN_FILE} is damaged. Restore it from a copy.") from None


def plan_study(out: Location | None, given: dict[str, Any]) -> Study:
    """The runs that one command asks for. Nothing is written.

    An option that is not given is the existing study's, or else the lab's (`given["lab"]`).
    """
    request: dict[str, Any] = DEFAULT_GRID | given.get("lab", {})
    if out and Path(out, PLAN_FILE).expanduser().exists():
        request |= open_study(out).request
    request |= {name: value for name, value in given.items() if name != "lab"}
    request["source"] = printable_source(request.get("source", PUBLIC_SOURCE))
    request["store"] = str(Place.at(request.get("store", "stores")))
    names = [condition.name for condition in fields(Conditions)]
    if unknown := request.keys() - {*names, *DEFAULT_GRID, "source", "store"}:
        raise TypeError(f"A study has no option {min(unknown)!r}")
    conditions = Conditions(**{name: request[name] for name in names if name in request})
    conditions = replace(conditions, steps=parse_steps(conditions.steps) or "all")

    games = list(dict.fromkeys(map(parse_game, words(request["game"], list(PAPER_GAMES)))))
    if not games:
        raise NoisydtError(
            "A study needs a game. Give --game, or leave it out for the paper's four."
        )
    variants = parse_variants(
        request["noise"], request["ratio"], conditions.strength, conditions.unit
    )
    trials = [  # seed by seed, so that an unfinished study already covers the grid
        Trial(game, variant, seed)
        for seed in range(request["seeds"])
        for game in games
        for variant in dict.fromkeys([CLEAN, *variants])
    ]
    recipes = {game: asdict(conditions.recipe_for(game)) for game in games}
    asked, usual = (
        [protocol_name(game, conditions.recipe, name, conditions.target) for game in games]
        for name in (conditions.protocol, None)
    )
    if asked == usual and conditions.protocol == protocol_name(
        "Pong", conditions.recipe, None, None
    ):
        conditions = replace(conditions, protocol=None)  # naming the default changes nothing
    if not out:
        # Not named for the games, so that one added later joins the same study.
        settings = [conditions.recipe_for(game).naming_settings() for game in PAPER_GAMES]
        unique = digest([asdict(conditions) | {"settings": settings}, request["source"]])[:8]
        label = "sample-" * (request["source"] == sample.NAME)
        out = Path("studies", f"{label}{conditions.recipe}-{unique}")
    folder = Path(out).expanduser().absolute()
    earlier = open_study(folder).trials if (folder / PLAN_FILE).exists() else []
    return Study(
        folder,
        conditions,
        trials + _more_controls(trials, earlier),
        _test_noises(request["test_noise"]),
        request,
        recipes,
        {},
        user_name(),
    )


def _more_controls(trials: list[Trial], earlier: list[Trial]) -> list[Trial]:
    """Cells that earlier commands asked for share the control, so they count too."""
    seeds = 1 + max(trial.seed for trial in trials)
    noisy = {t for t in (*trials, *earlier) if t.variant != CLEAN and t.seed < seeds}
    more = []
    for game in dict.fromkeys(trial.game for trial in trials):
        if runs := list(Counter(t.variant for t in noisy if t.game == game).values()):
            more += [Trial(game, CLEAN, seed) for seed in range(seeds, control_runs(runs))]
    return more


def printable_source(source: Location) -> str:
    """Without a URL's login and query."""
    return sample.NAME if sample.is_named(str(source)) else str(parse_location(str(source)))


def _test_noises(choice: Choice) -> list[str]:
    names = [name for name in words(choice, list(NOISES)) if name not in ("none", "clean")]
    return [variant.noise for variant in parse_variants(names, 1)] if names else []
