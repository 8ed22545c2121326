"""From a command's options to the runs that it asks for. Nothing is written."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from datasets_spec.errors import NoisydtError
from datasets_spec.games import PAPER_GAMES, parse_game
from datasets_spec.layout import digest
from datasets_spec.noise import PAPER_NOISES
from datasets_spec.support import files
from datasets_spec.support.machine import user_name
from datasets_spec.support.places import Place
from datasets_spec.variants import CLEAN, parse_test_noises, parse_variants, words
from noisydt.eval.protocols import protocol_name
from noisydt.pipeline.request import SAMPLE
from noisydt.pipeline.sources.find import parse_location
from noisydt.studies.folders import PLAN_FILE, Study, Trial, open_study
from noisydt.studies.inference import control_runs
from noisydt.studies.request import Conditions, Grid, GridRequest, Scope

G = TypeVar("G", bound=GridRequest)


def resumed(kind: type[G], options: dict[str, Any], inside: str = "") -> G:
    """An option that is not given is that of the study in --out, or in its folder `inside`."""
    given = {name: value for name, value in options.items() if value is not None}
    request = kind(**given)
    if not request.out or not (files.absolute(request.out) / inside / PLAN_FILE).exists():
        return request
    old = open_study(Path(request.out, inside))
    earlier = old.conditions.part(Conditions) | old.request.part(Scope)
    if "noise" in given and _noises(request.noise) != _noises(old.request.noise):
        del earlier["strength"]  # it means something else in each noise
    if printable_source(request.source) == old.request.source:
        del earlier["source"]  # the lab's may have a login, which a plan never keeps
    if Place.at(old.request.store).is_local and not os.path.exists(old.request.store):
        del earlier["store"]
    return kind(**earlier | given)


def _noises(typed: str) -> set[str]:
    return set(words(typed, PAPER_NOISES))


def plan_study(request: GridRequest, test_noise: str | None = None) -> Study:
    conditions = Conditions(**request.part(Conditions))
    source, store = printable_source(request.source), str(Place.at(request.store))
    scope = Scope(**request.part(Grid), source=source, store=store)
    games = list(dict.fromkeys(map(parse_game, words(scope.game, list(PAPER_GAMES)))))
    if not games:
        raise NoisydtError("There is no game to study. Give --game.")
    for game in games:
        protocol_name(game, conditions.recipe, conditions)
    variants = parse_variants(scope.noise, scope.ratio, conditions.strength, conditions.unit)
    trials = [  # seed by seed, so that an unfinished study already covers the grid
        Trial(game, variant, seed)
        for seed in range(scope.seeds)
        for game in games
        for variant in dict.fromkeys([CLEAN, *variants])
    ]
    folder = files.absolute(request.out or default_folder(conditions, scope.source, trials))
    earlier = open_study(folder).trials if (folder / PLAN_FILE).exists() else []
    return Study(
        folder=folder,
        conditions=conditions,
        trials=trials + _more_controls(trials, earlier),
        test_noises=[variant.noise for variant in parse_test_noises(test_noise)],
        request=scope,
        recipes={game: conditions.recipe_for(game) for game in games},
        sources={},
        user=user_name(),
    )


def default_folder(
    conditions: Conditions, source: str, trials: list[Trial], prefix: str = ""
) -> Path:
    """Not named for the games, so that one added later joins the same study."""
    prefix += f"sample-{conditions.recipe}" if source == SAMPLE else conditions.recipe
    # By content and not by name: that may date from another release, or from before a move.
    for folder in sorted(Path("studies").glob(f"{prefix}-{'[0-9a-f]' * 8}")):
        with suppress(NoisydtError):
            old = open_study(folder)
            if old.request.source == source and not (
                old.is_closed or old.conflicts(conditions, trials)
            ):
                return folder
    recipes = [conditions.recipe_for(game).changed() for game in PAPER_GAMES]
    return Path("studies", f"{prefix}-{digest([conditions.changed(), recipes, source])[:8]}")


def _more_controls(trials: list[Trial], earlier: list[Trial]) -> list[Trial]:
    """Cells that earlier commands asked for share the control, so they count too."""
    seeds = 1 + max(trial.seed for trial in trials)
    noisy = {t for t in (*trials, *earlier) if t.variant != CLEAN and t.seed < seeds}
    more = []
    for game in dict.fromkeys(trial.game for trial in trials):
        if runs := list(Counter(t.variant for t in noisy if t.game == game).values()):
            more += [Trial(game, CLEAN, seed) for seed in range(seeds, control_runs(runs))]
    return more


def printable_source(source: str) -> str:
    """Without a URL's login and query."""
    return SAMPLE if source == SAMPLE else str(parse_location(source))
