"""A study's folder: what it holds fixed, the runs it plans, and where their results go."""

import os
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import filelock

from datasets_spec.errors import NoisydtError
from datasets_spec.games import GAMES
from datasets_spec.support import files, records
from datasets_spec.support.records import Difference, differences
from datasets_spec.variants import CLEAN, Variant
from noisydt.eval.protocols import usual_protocol
from noisydt.studies.request import Conditions, Scope
from noisydt.training.recipes import Recipe

PLAN_FILE = "study.json"
TUNING_TEST = "test"


@dataclass(frozen=True)
class Trial:
    """One training run of one cell."""

    game: str
    variant: Variant
    seed: int

    def __post_init__(self) -> None:
        if self.game not in GAMES:  # it becomes part of file names
            raise ValueError(f"Unknown game {self.game!r}")

    def __str__(self) -> str:
        return f"{self.game}/{self.variant.name}/seed{self.seed}"


@dataclass(frozen=True)
class Whereabouts:
    """Of a study that lay below the folder its command was typed in."""

    project: str
    study: str  # relative to that


@dataclass(frozen=True, kw_only=True)
class Plan(records.Record):
    conditions: Conditions
    trials: list[Trial]
    test_noises: list[str]
    request: Scope  # the last command's
    recipes: dict[str, Recipe]  # by game, in full: a recipe's name may come to mean other settings
    sources: dict[str, str]  # by game: the fingerprint, once its data is built
    user: str
    data: str | None = None  # "sample" or "real", once any is built
    runs: str = "runs"  # relative to the folder
    whereabouts: Whereabouts | None = None
    is_closed: bool = False  # its runs used a setting that no longer exists

    @classmethod
    def upgrade(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """0.2.0 kept options as they were typed, with null for one left out."""

        def typed(kind: type[Conditions | Scope], old: dict[str, Any]) -> dict[str, Any]:
            names = {each.name for each in fields(kind)}
            return asdict(kind(**{k: v for k, v in old.items() if k in names and v is not None}))

        settings = raw["conditions"]["settings"]
        kept = {k: v for k, v in settings.items() if k.lower().replace("-", "_") != "scale_returns"}
        scaled = any(recipe.get("scale_returns") for recipe in raw["recipes"].values())
        conditions = typed(Conditions, raw["conditions"] | {"settings": kept})
        upgraded = {"conditions": conditions, "request": typed(Scope, raw["request"])}
        return {"is_closed": scaled} | raw | upgraded


@dataclass(frozen=True, kw_only=True)
class Study(Plan):
    folder: Path

    def run_folder(self, trial: Trial) -> Path:
        return Path(os.path.normpath(self.folder / self.runs / str(trial)))

    def result_file(self, trial: Trial, test_noise: str | None = None) -> Path:
        name = f"{trial}-under-{test_noise}" if test_noise else trial
        return self.folder / "results" / f"{name}.json"

    def failure_file(self, trial: Trial) -> Path:
        return self.folder / "results" / f"{trial}-failed.txt"

    def log_file(self, trial: Trial, stage: str) -> Path:
        return self.folder / "logs" / f"{trial}-{stage}.log"

    def missing_results(self, trial: Trial) -> list[str | None]:
        """The test noises that it has not been scored under; None is the clean game."""
        noises = [None, *self.test_noises]
        return [noise for noise in noises if not self.result_file(trial, noise).exists()]

    @property
    def is_part_of_tuning(self) -> bool:
        """Only a tuning leaves seed 0 without a control: it is the seed of the search."""
        return not any(trial.variant == CLEAN and trial.seed == 0 for trial in self.trials)

    def conflicts(self, asked: Conditions, trials: list[Trial]) -> list[Difference]:
        """Why these runs could not join this study."""
        for game, recipe in self.recipes.items():
            ours, theirs = (self._plainest(each, game) for each in (self.conditions, asked))
            if found := differences(ours, theirs) or differences(recipe, asked.recipe_for(game)):
                return found
        strengths = {trial.variant.noise: trial.variant.strength for trial in self.trials}
        for noise, strength in {(t.variant.noise, t.variant.strength) for t in trials}:
            if (there := strengths.get(noise, strength)) != strength:
                return differences(Conditions(strength=there), Conditions(strength=strength))
        return []

    def _plainest(self, conditions: Conditions, game: str) -> Conditions:
        """Naming what one would get anyway changes nothing. Each noise has its own strength."""
        usual = {
            "protocol": usual_protocol(game, conditions.recipe),
            "temperature": conditions.recipe_for(game).temperature,
            "head": Conditions().head_for(self.request.source),
            "replay_run": 1,
        }
        named = (name for name, value in usual.items() if getattr(conditions, name) == value)
        unset: dict[str, Any] = dict.fromkeys([*named, "strength"])
        return replace(conditions, **unset)

    def merged(self) -> "Study":
        """With what the folder's plan has already: several commands may work on one study."""
        if not (self.folder / PLAN_FILE).exists():
            if self.folder.is_file() or files.holds_anything(self.folder):
                raise NoisydtError(
                    f"{self.folder} is not empty and is not a study. Give another --out, or "
                    "use `tune` if it is a tuning."
                )
            return self
        old = open_study(self.folder)
        if not old.sources:  # no data was ever built, so a mistake can still be put right
            return self
        if found := old.conflicts(self.conditions, self.trials):
            raise self.refusal(records.made_with(found))
        if self.data not in (None, old.data) or any(
            self.sources.get(game, theirs) != theirs for game, theirs in old.sources.items()
        ):
            raise old.other_shards()
        return replace(
            self,
            trials=list(dict.fromkeys(old.trials + self.trials)),
            test_noises=list(dict.fromkeys(old.test_noises + self.test_noises)),
            recipes=old.recipes | self.recipes,
            sources=old.sources | self.sources,
            user=old.user,
            data=old.data,
            is_closed=old.is_closed,
            whereabouts=old.whereabouts,
        )

    def refusal(self, reason: str) -> NoisydtError:
        return NoisydtError(
            f"The study in {self.folder} {reason}, and results of other conditions are never "
            "pooled. Give another --out."
        )

    def other_shards(self) -> NoisydtError:
        return self.refusal(f"was made with other shards, those of {self.request.source}")

    def save(self) -> None:
        self.merged()  # a refusal leaves no lock file behind
        self.folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / ".lock"):
            merged, whereabouts = self.merged(), None
            if self.folder.is_relative_to(project := _project(merged) or Path.cwd()):
                whereabouts = Whereabouts(str(project), str(self.folder.relative_to(project)))
            merged = replace(merged, whereabouts=whereabouts)
            plan = Plan(**{each.name: getattr(merged, each.name) for each in fields(Plan)})
            files.write(self.folder / PLAN_FILE, records.as_json(plan))


def open_study(location: files.Location) -> Study:
    """A tuning's folder gives its final test."""
    given = files.absolute(location)
    found = [each for each in (given, given / TUNING_TEST) if (each / PLAN_FILE).is_file()]
    if not found:
        raise NoisydtError(f"{given} is not a study. Give the folder that `noisydt study` printed.")
    file = found[0] / PLAN_FILE
    damaged = NoisydtError(
        f"{file} is damaged. Restore it from a copy, or move {found[0]} aside and start that "
        "study or tuning again."
    )
    study = Study(folder=found[0], **vars(records.load(Plan, file.read_bytes(), file, damaged)))
    scope = study.request
    source, store = (_after_move(study, each) for each in (scope.source, scope.store))
    source = source if os.path.exists(source) else scope.source
    return replace(study, request=replace(scope, source=source, store=store))


def _project(study: Study) -> Path | None:
    """Where the folder that the study was begun in is now, if the study still lies in it."""
    if not (old := study.whereabouts):
        return None
    return next((up for up in study.folder.parents if up / old.study == study.folder), None)


def _after_move(study: Study, location: str) -> str:
    """What lay in the study's project has moved with it."""
    old, project = study.whereabouts, _project(study)
    if old and project and Path(location).is_relative_to(old.project):
        return str(project / Path(location).relative_to(old.project))
    return location
