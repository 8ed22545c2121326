"""From a command's options to the runs that it asks for. Nothing is written."""

import itertools
import math
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from datasets_spec.errors import NoisydtError
from datasets_spec.games import PAPER_GAMES, parse_game
from datasets_spec.layout import digest
from datasets_spec.support import files
from datasets_spec.support.machine import user_name
from datasets_spec.support.places import Place
from datasets_spec.variants import (
    CLEAN,
    Variant,
    find_noise,
    noise_names,
    parse_test_noises,
    parse_variants,
    words,
)
from noisydt.eval.protocols import protocol_name
from noisydt.eval.request import PAPER_HAS_NO_TEMPERATURE
from noisydt.pipeline.request import SAMPLE, Places
from noisydt.pipeline.sources.find import parse_location
from noisydt.studies.cells import CONTROL, Changes, Screen, Trial
from noisydt.studies.folders import PLAN_FILE, Study, open_study
from noisydt.studies.inference import control_runs
from noisydt.studies.request import (
    LISTS,
    MAX_CELLS,
    OF_THE_NOISE,
    OPTIONS,
    SETTINGS,
    Conditions,
    Grid,
    GridRequest,
    Scope,
    StudyRequest,
)
from noisydt.training.recipes import make_recipe, parse_settings

Compared = dict[str, list[str]]

STRENGTHS = {"strength", "severity"}


def resumed[G: GridRequest](kind: type[G], options: dict[str, Any], inside: str = "") -> G:
    """An option that is not given is that of the study in --out, or in its folder `inside`."""
    given = {name: value for name, value in options.items() if value is not None}
    request = kind(**given)
    compared: Compared = getattr(request, "compare", {})
    _require_one_say(request, given, compared)
    given |= {name: ",".join(compared[name]) for name in LISTS if name in compared}
    earlier: dict[str, Any] = {}
    if request.out and (files.absolute(request.out) / inside / PLAN_FILE).exists():
        earlier = _inherited(open_study(Path(request.out, inside)), kind(**given), given)
    elif compared and not {"noise", "ratio"} & given.keys():
        earlier = {"noise": "none", "ratio": "0"}  # the question is not about noise
    if earlier.get("noise") == "none" and {"noise", "ratio"} & given.keys():
        earlier |= {"noise": Grid.noise, "ratio": Grid.ratio}
    request = kind(**earlier | given)
    firsts = {name: values[0] for name, values in getattr(request, "compare", {}).items()}
    settings = request.settings | {name: firsts[name] for name in SETTINGS if name in firsts}
    control: dict[str, Any] = {name: firsts[name] for name in OPTIONS if name in firsts}
    return replace(request, settings=settings, **control)


def _require_one_say(request: GridRequest, given: dict[str, Any], compared: Compared) -> None:
    for name, values in compared.items():
        if name in request.settings:
            agrees = parse_settings({name: values[0]})[name] == request.settings[name]
        elif name in given and name in OPTIONS:
            first: dict[str, Any] = {name: values[0]}
            agrees = replace(request, **first) == request
        else:
            agrees = name not in given
        if not agrees:
            raise NoisydtError(f"{name} is both given and compared. Keep only --compare {name}=.")


def _inherited(old: Study, request: GridRequest, given: dict[str, Any]) -> dict[str, Any]:
    earlier = old.conditions.part(Conditions) | old.request.part(Scope)
    if "recipe" not in given or request.recipe == old.conditions.recipe:
        earlier["settings"] = old.conditions.settings | _retuned_since(old)
    dropped = {*given, *request.settings, *getattr(request, "compare", {})}
    if dropped & STRENGTHS:
        dropped |= STRENGTHS
    if "noise" in given and set(noise_names(request.noise)) != set(noise_names(old.request.noise)):
        dropped.add("strength")  # it means something else in each noise
    if request.protocol and request.protocol != old.protocol(old.trials[0].game):
        dropped |= {"target", "temperature"}  # a target is in the protocol's unit
    if printable_source(request.source) == old.request.source:
        dropped.add("source")  # the lab's may have a login, which a plan never keeps
    if Place.at(old.request.store).is_local and not os.path.exists(old.request.store):
        dropped.add("store")
    if isinstance(request, StudyRequest):
        kept = old.compare.keys() - dropped - {*LISTS} | ({"source"} - given.keys())
        if {"test_severity", "test_strength"} & given.keys():
            earlier["test_noise"] = [screen.variant.noise for screen in old.screens]
        earlier["compare"] = {name: values for name, values in old.compare.items() if name in kept}
    return {name: value for name, value in earlier.items() if name not in dropped}


def _retuned_since(old: Study) -> dict[str, Any]:
    """The study's own settings, where its recipe's name has come to mean others."""
    game = old.trials[0].game
    today = vars(old.conditions.recipe_for(game))
    return {name: value for name, value in vars(old.recipes[game]).items() if value != today[name]}


def plan_study(request: GridRequest, names_cells: bool = True) -> Study:
    """If it names no cells, they are all that the study in --out has, and no noise is imported."""
    compared: Compared = getattr(request, "compare", {})
    source, store = printable_source(request.source), str(Place.at(request.store))
    study = Study(
        folder=files.absolute(request.out or ""),
        conditions=Conditions(**request.part(Conditions)),
        trials=[],
        screens=[],
        request=Scope(**request.part(Grid), source=source, store=store),
        compare=compared | _sources(compared),
        recipes={},
        sources={},
        user=user_name(),
    )
    if not names_cells and request.out and (study.folder / PLAN_FILE).exists():
        study = replace(study, trials=open_study(study.folder).trials)
        return _completed(study, request, [])
    study = replace(study, trials=_trials(study))
    if not request.out:
        folder = default_folder(_completed(study, request, []))
        study = replace(study, folder=files.absolute(folder))
    earlier = open_study(study.folder).trials if (study.folder / PLAN_FILE).exists() else []
    study = replace(study, trials=study.trials + _more_controls(study.trials, earlier))
    return _completed(study, request, earlier)


def _completed(study: Study, request: GridRequest, earlier: list[Trial]) -> Study:
    recipes = {}
    for trial in {(trial.game, trial.changes): trial for trial in study.trials}.values():
        conditions = study.conditions_of(trial.game, trial.changes)
        if conditions.protocol == "paper" and trial != trial.run:
            raise NoisydtError(f"This study compares temperatures. {PAPER_HAS_NO_TEMPERATURE}")
        protocol_name(trial.game, conditions.recipe, conditions)
        recipes[trial.recipe_key] = conditions.recipe_for(trial.game)
        recipes[trial.recipe_key].refuse_idle_settings()
    tested = _screens(request, study.trials + earlier) if isinstance(request, StudyRequest) else []
    return replace(study, recipes=recipes, screens=tested)


def _sources(compared: Compared) -> Compared:
    typed = [Places(source=each).source for each in compared.get("source", [])]
    if any(each != SAMPLE and parse_location(each).has_secret for each in typed):
        raise NoisydtError("A study keeps no login, so compare copies of those sources on a disk.")
    return {"source": list(map(printable_source, typed))} if typed else {}


def _trials(study: Study) -> list[Trial]:
    games = list(dict.fromkeys(map(parse_game, words(study.request.game, list(PAPER_GAMES)))))
    if not games:
        raise NoisydtError("There is no game to study. Give --game.")
    if math.prod(map(len, study.compare.values())) > MAX_CELLS:
        raise NoisydtError(f"That is over {MAX_CELLS:,} combinations. Compare fewer values.")
    variants = [
        variant
        for chosen in _combinations(study.compare, OF_THE_NOISE)
        for each in [replace(study.conditions, **chosen)]
        for variant in parse_variants(
            study.request.noise, study.request.ratio, each.strength, each.unit, each.severity
        )
    ]
    cells = dict.fromkeys(
        (game, variant, changes)
        for game in games
        for chosen in _combinations(study.compare, (*OPTIONS, *SETTINGS))
        for changes in [_changes(study, game, chosen)]
        for variant in [CLEAN, *variants]
    )
    return [  # seed by seed, so that an unfinished study already covers the grid
        Trial(game, variant, seed, changes)
        for seed in range(study.request.seeds)
        for game, variant, changes in cells
    ]


def _combinations(compared: Compared, among: tuple[str, ...]) -> list[dict[str, Any]]:
    names = [name for name in among if name in compared]
    rows = itertools.product(*(compared[name] for name in names))
    return [dict(zip(names, row, strict=True)) for row in rows]


def _changes(study: Study, game: str, chosen: dict[str, Any]) -> Changes:
    """Only what really differs from the control, so that two ways of asking give one cell."""
    control = study.plainest(study.conditions)
    settings = control.settings | {name: chosen[name] for name in SETTINGS if name in chosen}
    options = {name: chosen[name] for name in OPTIONS if name in chosen}
    source = options.pop("source", study.request.source)
    cell = study.plainest(replace(control, settings=settings, **options))
    changes = {name: getattr(cell, name) for name in options if name != "temperature"}
    changes = {name: value for name, value in changes.items() if value != getattr(control, name)}
    changes |= {"source": source} if source != study.request.source else {}

    recipe = cell.recipe_for(game)
    start = make_recipe(cell.recipe, game, {}) if "recipe" in changes else control.recipe_for(game)
    changes |= {n: getattr(recipe, n) for n in SETTINGS if getattr(recipe, n) != getattr(start, n)}
    if cell.temperature != control.temperature:
        changes["temperature"] = cell.temperature
    elif cell.temperature is None and recipe.temperature != start.temperature:
        changes |= {"temperature": recipe.temperature} if study.protocol(game) != "paper" else {}
    return tuple(changes.items())


def _screens(request: StudyRequest, trials: list[Trial]) -> list[Screen]:
    """Unless told otherwise, a noise is tested at each strength at which it is trained."""
    asked = parse_test_noises(request.test_noise, request.test_strength, request.test_severity)
    screens = []
    for test in asked:
        if test.noise.startswith("__main__:"):
            raise NoisydtError(
                f"A study's jobs cannot import {test.noise}. Move it to a module of its own."
            )
        trained = [t.variant.on_every_screen() for t in trials if t.variant.noise == test.noise]
        is_told = request.test_strength is not None or request.test_severity
        for variant in dict.fromkeys([test] if is_told or not trained else trained):
            screens.append(Screen(variant, _severity(variant)))
    return screens


def _severity(variant: Variant) -> int | None:
    levels = enumerate(find_noise(variant.noise).severities, 1)
    return next((level for level, strength in levels if strength == variant.strength), None)


def default_folder(study: Study, prefix: str = "") -> Path:
    """Not named for the games, so that one added later joins the same study."""
    conditions, source = study.conditions, study.request.source
    prefix += f"sample-{conditions.recipe}" if source == SAMPLE else conditions.recipe
    fitting = []
    # By content and not by name: that may date from another release, or from before a move.
    for folder in sorted(Path("studies").glob(f"{prefix}-{'[0-9a-f]' * 8}")):
        with suppress(NoisydtError):
            old = open_study(folder)
            is_scored = any(map(study.scores_as, old.scorings))
            fits = old.request.source == source and not (old.is_closed or old.conflicts(study))
            if fits and (is_scored or not old.is_part_of_tuning):
                fitting.append((not is_scored, folder))
    recipes = [conditions.recipe_for(game).changed() for game in PAPER_GAMES]
    codes = sorted(variant.code for variant in study.noises if variant.code)
    unique = digest([conditions.changed(), recipes, source, *codes])[:8]
    return min(fitting)[1] if fitting else Path("studies", f"{prefix}-{unique}")


def _more_controls(trials: list[Trial], earlier: list[Trial]) -> list[Trial]:
    """Cells that earlier commands asked for share the control, so they count too."""
    seeds = 1 + max(trial.seed for trial in trials)
    others = {t for t in (*trials, *earlier) if t.arm != CONTROL and t.seed < seeds}
    more = []
    for game in dict.fromkeys(trial.game for trial in trials):
        if runs := list(Counter(t.arm for t in others if t.game == game).values()):
            more += [Trial(game, CLEAN, seed) for seed in range(seeds, control_runs(runs))]
    return more


def printable_source(source: str) -> str:
    """Without a URL's login and query."""
    return SAMPLE if source == SAMPLE else str(parse_location(source))
