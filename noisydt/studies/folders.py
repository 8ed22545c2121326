"""A study's folder: what it holds fixed, the runs it plans, and where their results go."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from datasets_spec.errors import NoisydtError
from datasets_spec.layout import digest
from datasets_spec.noise import NOISES
from datasets_spec.own_noise import fingerprint
from datasets_spec.support import files, records
from datasets_spec.support.records import Difference, differences
from datasets_spec.variants import CLEAN, Variant, parse_test_noises
from noisydt.eval.protocols import protocol_name
from noisydt.eval.request import EvalOptions
from noisydt.studies.cells import Changes, Screen, Trial
from noisydt.studies.request import OF_THE_NOISE, SETTINGS, Conditions, Scope
from noisydt.training.recipes import Recipe

PLAN_FILE = "study.json"
TUNING_TEST = "test"


@dataclass(frozen=True)
class Whereabouts:
    """Of a study that lay below the folder its command was typed in."""

    project: str
    study: str  # relative to that


@dataclass(frozen=True, kw_only=True)
class Plan(records.Record):
    format_version: int = 2
    conditions: Conditions  # with the last command's way of scoring
    trials: list[Trial]
    screens: list[Screen]
    scorings: list[EvalOptions] = field(default_factory=list)  # each way, in the order asked for
    request: Scope  # the last command's
    compare: dict[str, list[str]] = field(default_factory=dict)  # the same
    recipes: dict[str, Recipe]  # in full: a recipe's name may come to mean other settings
    sources: dict[str, str]  # the fingerprints, once the data is built
    user: str
    data: str | None = None  # "sample" or "real", once any is built
    runs: str = "runs"  # relative to the folder
    whereabouts: Whereabouts | None = None
    is_closed: bool = False  # its runs used a setting that no longer exists

    @classmethod
    def upgrade(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """Version 1 had one way of scoring, and tested each noise at the paper's strength."""
        if raw["format_version"] > 1:
            return raw

        def typed(kind: type[EvalOptions | Scope], old: dict[str, Any]) -> dict[str, Any]:
            """0.2.0 kept options as they were typed, with null for one left out."""
            names = {each.name for each in fields(kind)}
            return asdict(kind(**{k: v for k, v in old.items() if k in names and v is not None}))

        settings = raw["conditions"]["settings"]
        kept = {k: v for k, v in settings.items() if k.lower().replace("-", "_") != "scale_returns"}
        scaled = any(recipe.get("scale_returns") for recipe in raw["recipes"].values())
        conditions = typed(Conditions, raw["conditions"] | {"settings": kept})
        upgraded = {"conditions": conditions, "request": typed(Scope, raw["request"])}
        screens = [
            {"variant": asdict(variant), "severity": NOISES[variant.noise].usual_severity}
            for variant in parse_test_noises([n for n in raw["test_noises"] if n in NOISES])
        ]
        added = {"screens": screens, "scorings": [typed(EvalOptions, conditions)]}
        return {"is_closed": scaled} | raw | upgraded | added


@dataclass(frozen=True, kw_only=True)
class Study(Plan):
    folder: Path

    @cached_property
    def scoring(self) -> EvalOptions:
        return EvalOptions(**self.conditions.part(EvalOptions))

    def scored(self, scoring: EvalOptions) -> Study:
        return replace(self, conditions=replace(self.conditions, **vars(scoring)))

    def protocol(self, game: str) -> str:
        """The control's, for all cells: scores under two protocols cannot be compared."""
        return protocol_name(game, self.conditions.recipe, self.conditions)

    def conditions_of(self, game: str, changes: Changes = ()) -> Conditions:
        options: dict[str, Any] = {n: v for n, v in changes if n not in (*SETTINGS, "source")}
        settings = {} if "recipe" in options else self.conditions.settings
        settings = settings | {name: value for name, value in changes if name in SETTINGS}
        return replace(self.conditions, protocol=self.protocol(game), settings=settings, **options)

    def source_of(self, trial: Trial) -> str:
        return str(dict(trial.changes).get("source", self.request.source))

    def run_folder(self, trial: Trial) -> Path:
        return Path(os.path.normpath(self.folder / self.runs / str(trial.run)))

    @cached_property
    def results_folder(self) -> Path:
        is_first = self.scorings[:1] in ([], [self.scoring])
        mark = "" if is_first else f"-{digest(self.scoring.changed())[:8]}"
        return self.folder / f"results{mark}"

    def result_file(self, trial: Trial, screens: Variant = CLEAN) -> Path:
        name = trial if screens == CLEAN else f"{trial}-under-{screens.test_name}"
        return self.results_folder / f"{name}.json"

    def failure_file(self, trial: Trial) -> Path:
        return self.results_folder / f"{trial}-failed.txt"

    def log_file(self, trial: Trial, stage: str) -> Path:
        return self.folder / "logs" / f"{trial.run}-{stage}.log"

    def picture_file(self, game: str, variant: Variant) -> Path:
        """A frame under a user's own noise: a report never imports it."""
        return self.folder / "pictures" / f"{game}-{variant.test_name}.npy"

    @property
    def tests(self) -> list[Variant]:
        """The clean game, and each test noise."""
        return [CLEAN, *(screen.variant for screen in self.screens)]

    @property
    def noises(self) -> list[Variant]:
        """Each noise and strength that is trained on or tested under."""
        used = [*(trial.variant for trial in self.trials), *self.tests]
        return list(dict.fromkeys(v.on_every_screen() for v in used if v != CLEAN))

    def missing_results(self, trial: Trial) -> list[Variant]:
        return [test for test in self.tests if not self.result_file(trial, test).exists()]

    def proofs_of_training(self, trial: Trial) -> list[Path]:
        """Its results in the clean game, however they were scored."""
        ways = [self, *map(self.scored, self.scorings)]
        results = dict.fromkeys(way.result_file(t) for way in ways for t in (trial, trial.run))
        return [file for file in results if file.exists()]

    @property
    def is_part_of_tuning(self) -> bool:
        """Only a tuning leaves seed 0 without a control: it is the seed of the search."""
        return not any(trial.variant == CLEAN and trial.seed == 0 for trial in self.trials)

    def conflicts(self, asked: Study) -> list[Difference]:
        """Why those runs could not join this study."""
        # The scoring may change, and each cell has its own noise.
        free = vars(EvalOptions()) | {name: getattr(Conditions, name) for name in OF_THE_NOISE}
        ours, theirs = (replace(each.conditions, **free) for each in (self, asked))
        if found := differences(self.plainest(ours), self.plainest(theirs)):
            return found
        ours_again = replace(self, conditions=theirs)
        for trial in {trial.recipe_key: trial for trial in self.trials}.values():
            today = ours_again.conditions_of(trial.game, trial.changes).recipe_for(trial.game)
            if found := differences(self.recipes[trial.recipe_key], today):
                return found
        if any(trial != trial.run for trial in self.trials):  # or a cell could equal the control
            usual = self.recipes[self.trials[0].game].temperature
            there, wanted = (each.conditions.temperature for each in (self, asked))
            there, wanted = (usual if each is None else each for each in (there, wanted))
            if there != wanted:
                return [Difference(f"a control at temperature {there:g}", f"{wanted:g}")]
        named = {variant.noise for variant in set(asked.noises) - set(self.noises) if variant.code}
        return [
            Difference(f"another version of {old.noise}", old.noise)
            for old in self.noises
            if old.noise in named and old.code != fingerprint(old.noise, old.strength)
        ][:1]

    def plainest(self, conditions: Conditions) -> Conditions:
        """Naming what one would get anyway changes nothing."""
        usual = {"head": Conditions().head_for(self.request.source), "replay_run": 1}
        unset: dict[str, Any] = {n: None for n, v in usual.items() if getattr(conditions, n) == v}
        return replace(conditions, **unset)

    def scores_as(self, scoring: EvalOptions) -> bool:
        """Whether that is this study's way of scoring, perhaps in other words."""

        def in_full(study: Study, trial: Trial) -> dict[str, Any]:
            options = study.conditions_of(trial.game, trial.changes).part(EvalOptions)
            if options["temperature"] is None:
                options["temperature"] = self.recipes[trial.recipe_key].temperature
            return options

        other, kinds = self.scored(scoring), {(t.game, t.changes): t for t in self.trials}
        return all(in_full(self, trial) == in_full(other, trial) for trial in kinds.values())

    def merged(self) -> Study:
        """With what the folder's plan has already: several commands may work on one study."""
        alone = replace(self, scorings=[self.scoring])
        if not (self.folder / PLAN_FILE).exists():
            if self.folder.is_file() or files.holds_anything(self.folder):
                raise NoisydtError(
                    f"{self.folder} is not empty and is not a study. Give another --out, or "
                    "use `tune` if it is a tuning."
                )
            return alone
        old = open_study(self.folder)
        if not old.sources:  # no data was ever built, so a mistake can still be put right
            return alone
        if found := old.conflicts(self):
            raise self.refusal(records.made_with(found))
        if self.data not in (None, old.data or self.data) or any(
            self.sources.get(key, theirs) != theirs for key, theirs in old.sources.items()
        ):
            raise old.other_shards()
        whole = replace(
            self,
            trials=list(dict.fromkeys(old.trials + self.trials)),
            screens=list({each.variant: each for each in old.screens + self.screens}.values()),
            recipes=old.recipes | self.recipes,
            sources=old.sources | self.sources,
            user=old.user,
            data=old.data or self.data,
            is_closed=old.is_closed,
            whereabouts=old.whereabouts,
        )
        scoring = next(filter(whole.scores_as, old.scorings), self.scoring)
        scorings = old.scorings if scoring in old.scorings else [*old.scorings, scoring]
        return replace(whole.scored(scoring), scorings=scorings)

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
    if not study.trials or any(trial.recipe_key not in study.recipes for trial in study.trials):
        raise damaged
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
