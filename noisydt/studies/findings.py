"""Reads a study's results, finished or not, into cells."""

import csv
import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from importlib import resources
from typing import Any

from datasets_spec.errors import NoisydtError
from datasets_spec.games import MAX_EPISODE_STEPS, PAPER_GAMES
from datasets_spec.noise import NOISES
from datasets_spec.variants import CLEAN, Variant, parse_variants
from noisydt.eval.protocols import protocol_name
from noisydt.eval.scores import read_results
from noisydt.studies.inference import Comparison, compare
from noisydt.studies.plans import Conditions, Study, Trial
from noisydt.training.recipes import Recipe, make_recipe

Result = dict[str, Any]


@dataclass
class Cell:
    planned: int = 0
    results: list[Result] = field(default_factory=list)  # in the clean game, by seed
    under: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    comparison: Comparison | None = None

    @property
    def scores(self) -> list[float]:
        return [result["mean"] for result in self.results]


@dataclass(frozen=True)
class Findings:
    study: Study
    games: dict[str, dict[Variant, Cell]]
    failed: list[str]
    left_out: list[str]

    @property
    def results(self) -> list[Result]:
        return [r for cells in self.games.values() for cell in cells.values() for r in cell.results]

    @property
    def is_sample(self) -> bool:
        return self.study.request["source"] == "sample" or any(r["sample"] for r in self.results)

    @property
    def selects_anew(self) -> bool:
        """Whether `--vary-data` gave each seed other episodes, and not only their order."""
        conditions = self.study.conditions
        if conditions.steps == "all" and self.study.request["source"] != "sample":
            return False
        seeds: dict[object, set[int]] = defaultdict(set)
        for result in self.results:
            data = result["run"]["dataset"]
            seeds[data["game"], data["steps"], *data["return_percentiles"]].add(result["seed"])
        return conditions.vary_data and all(len(alike) == 1 for alike in seeds.values())

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before quoting any figure, each said once."""
        cells = [cell for cells in self.games.values() for cell in cells.values()]
        results, planned = self.results, len(self.study.trials)
        notes = []
        if len(results) < planned:
            notes.append(f"Unfinished: {len(results)} of {planned} runs have a result.")
        for noise in self.study.test_noises:
            if (count := sum(len(cell.under[noise]) for cell in cells)) < len(results):
                notes.append(
                    f"Unfinished: {count} of {planned} runs are scored under {noise} noise."
                )
        # Each result counts its own cut episodes; here they are counted together.
        notes += [note for result in results for note in result["notes"] if not note[0].isdigit()]
        episodes = [episode for result in results for episode in result["episodes"]]
        if cut := sum(not episode["terminated"] for episode in episodes):
            limit = results[0]["protocol_settings"]["max_steps"]
            notes.append(f"{cut} of {len(episodes)} episodes hit the limit of {limit:,} steps.")
        return [*dict.fromkeys(notes), *self.failed, *self.left_out]

    def protocol(self, game: str) -> str:
        conditions = self.study.conditions
        return protocol_name(game, conditions.recipe, conditions.protocol, conditions.target)

    def paper_scores(self, game: str) -> dict[tuple[str, float], tuple[float, float]]:
        """The paper's mean and deviation by noise and ratio; empty unless ours are comparable."""
        ours = self.study.conditions
        recipe = replace(Recipe(**self.study.recipes[game]), precision="auto", cuda_graph=True)
        deciding = (
            "steps",
            "strength",
            "recipe",
            "max_steps",
            "target",
            "final_only",
            "max_episode_steps",
        )
        if (
            self.is_sample
            or game not in PAPER_GAMES
            or self.protocol(game) != "paper"
            or recipe != make_recipe("paper", game, {})
            or ours.pick(*deciding) != Conditions().pick(*deciding)
        ):
            return {}
        lines = resources.files(__package__).joinpath("paper_scores.csv").read_text().splitlines()
        return {
            (row["noise"], float(row["ratio"])): (float(row["mean"]), float(row["std"]))
            for row in csv.DictReader(lines)
            if row["game"] == game
        }


def _order(trial: Trial) -> tuple[int, float, int]:
    noises = [CLEAN.noise, *NOISES]
    return noises.index(trial.variant.noise), trial.variant.ratio, trial.seed


def read_findings(study: Study) -> Findings:
    findings = Findings(study, {trial.game: {} for trial in study.trials}, [], [])
    for trial in sorted(study.trials, key=_order):
        cell = findings.games[trial.game].setdefault(trial.variant, Cell())
        cell.planned += 1
        if study.failure_file(trial).exists():
            findings.failed.append(f"{trial} failed: {study.failure_file(trial).read_text()}")
        for noise in (None, *study.test_noises):
            if result := _read(findings, trial, noise):
                if noise:
                    cell.under[noise].append(result["mean"])
                else:
                    cell.results.append(result)
    for cells in findings.games.values():
        control = cells[CLEAN].scores if CLEAN in cells else []
        others = [cell for variant, cell in cells.items() if variant != CLEAN and cell.results]
        if control:
            for cell, found in zip(
                others, compare(control, [c.scores for c in others]), strict=True
            ):
                cell.comparison = found
    return findings


def _read(findings: Findings, trial: Trial, noise: str | None) -> Result | None:
    file = findings.study.result_file(trial, noise)
    if not file.exists():
        return None
    try:
        result = read_results(file)
        problem = _mismatch(findings, trial, noise, result)
    except (ValueError, KeyError, TypeError):
        problem = "it is damaged"
    except NoisydtError as error:
        problem = str(error)
    if problem:
        findings.left_out.append(f"{file} is left out: {problem}. Delete it and resume the study.")
        return None
    return result


def _mismatch(findings: Findings, trial: Trial, noise: str | None, result: Result) -> str | None:
    """A result from elsewhere must not be pooled just because it lies in the right place."""
    study, conditions = findings.study, findings.study.conditions
    run, rules = result["run"], result["protocol_settings"]
    dataset, recipe = run["dataset"], Recipe(**run["settings"])
    per_epoch = recipe.updates_per_epoch(dataset["steps"])
    updates = recipe.total_updates(dataset["steps"], conditions.max_steps)
    epochs = 1 if conditions.final_only else math.ceil(updates / per_epoch)
    checks = {
        "game": (result["game"], trial.game),
        "source": (dataset["source"]["fingerprint"], study.sources.get(trial.game)),
        "number of steps": (dataset["selection"]["steps"], conditions.steps),
        "data seed": (dataset["selection"]["seed"], conditions.data_seed(trial.seed)),
        "variant": (dataset["variant"], trial.variant.name),
        "seed": ((run["seed"], result["seed"]), (trial.seed, trial.seed)),
        "recipe": (asdict(recipe), asdict(Recipe(**study.recipes[trial.game]))),
        "training": (result["epochs"][-1]["updates"], updates),
        "protocol": (result["protocol"], findings.protocol(trial.game)),
        "target": (
            rules["target"],
            rules["target"] if conditions.target is None else conditions.target,
        ),
        "step limit": (
            rules["max_steps"],
            min(conditions.max_episode_steps or MAX_EPISODE_STEPS, MAX_EPISODE_STEPS),
        ),
        "number of episodes": (
            len(result["episodes"]),
            conditions.episodes * epochs,
        ),
        "test noise": (Variant(**rules["screens"]), parse_variants(noise, bool(noise) * 1)[0]),
    }
    return next(
        (f"its {name} is not the study's" for name, (a, b) in checks.items() if a != b), None
    )
