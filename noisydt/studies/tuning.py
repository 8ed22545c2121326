"""`run_tuning`: successive halving over partly trained runs, then a test on fresh seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datasets_spec.errors import NoisydtError
from datasets_spec.support import files, records
from datasets_spec.support.terminal import say
from datasets_spec.variants import CLEAN, Variant
from noisydt.eval.results import read_results
from noisydt.pipeline.request import ALL
from noisydt.studies.cells import Arm, Trial
from noisydt.studies.estimates import estimate, expected_steps
from noisydt.studies.findings import read_findings
from noisydt.studies.folders import PLAN_FILE, TUNING_TEST, Study
from noisydt.studies.inference import CONFIDENCE, HELPS, Comparison
from noisydt.studies.plans import default_folder, plan_study, resumed
from noisydt.studies.request import TuneRequest
from noisydt.studies.running import prepare, run_trials

ROUNDS = (0.5, 0.75, 1.0)  # how far the survivors are trained; each round keeps the better half


@dataclass(frozen=True)
class Round:
    trained: float
    scores: dict[str, float]  # by variant


@dataclass(frozen=True, kw_only=True)
class Answer(records.Record):
    game: str
    sample: bool
    answer: str
    helps: bool
    best: Variant
    verdict: str | None
    difference: float
    margin: float | None
    training_in_runs: float
    grid_runs: int
    rounds: list[Round]


def read_answer(file: Path) -> Answer:
    damaged = NoisydtError(f"{file} is damaged. Run the same `noisydt tune` command again.")
    return records.load(Answer, file.read_bytes(), file, damaged)


def halve[Cell](
    cells: Sequence[Cell], score: Callable[[list[Cell], float], dict[Cell, float]]
) -> Cell:
    """`score` trains cells up to a share of a run."""
    alive = list(cells)
    for share in ROUNDS:
        if len(alive) > 1:
            scores = score(alive, share)
            alive = sorted(scores, key=lambda cell: -scores[cell])[: math.ceil(len(alive) / 2)]
    return alive[0]


def training_cost(cells: int, seeds: int) -> float:
    """In whole runs, with the final test."""
    cost = trained = 0.0
    for share in ROUNDS:
        if cells > 1:
            cost, trained, cells = cost + cells * (share - trained), share, math.ceil(cells / 2)
    return cost + 2 * seeds


def run_tuning(
    out: files.Location | None = None,
    *,
    started: Callable[[Path], None] = lambda folder: None,
    **options: Any,
) -> Path | None:
    """The answer's JSON file. The options are `noisydt tune`'s."""
    request = resumed(TuneRequest, options | {"out": out}, inside=TUNING_TEST)
    grid = _plan(request)
    game, seeds = grid.trials[0].game, range(1, 1 + request.seeds)
    cells = [trial.variant for trial in grid.trials if trial.seed == 0 and trial.variant != CLEAN]
    if len(grid.recipes) > 1 or len(seeds) < 2 or not cells:
        raise NoisydtError("Tuning takes one game, at least 2 seeds, and a ratio above 0.")
    cost = training_cost(len(cells), len(seeds))
    controls = [Trial(game, CLEAN, seed) for seed in seeds]
    alike = [Trial(game, cell, 0) for cell in cells] + controls
    fresh = replace(grid, folder=grid.folder / "as if new")
    say(estimate(fresh, alike, times=cost / len(alike)))
    say(f"Tuning trains {cost:g} runs' worth: {cost / len(grid.trials):.0%} of the full grid.")
    if request.dry_run:
        return None

    prepare(replace(grid, trials=controls), request).study.save()  # so that --out alone resumes
    started(grid.folder)
    rounds: list[Round] = []

    def score(alive: list[Variant], share: float) -> dict[Variant, float]:
        say(f"Training {len(alive)} candidates to {share:.0%}.")
        scores = _score_round(grid, [Trial(game, cell, 0) for cell in alive], share, request)
        rounds.append(Round(share, {cell.name: each for cell, each in scores.items()}))
        return scores

    winner = halve(cells, score)
    say(f"Testing {winner.name} against the control, on {len(seeds)} fresh seeds.")
    # The search favoured whatever was lucky with seed 0, so none of its runs counts here.
    test = replace(grid, trials=[Trial(game, v, seed) for seed in seeds for v in (CLEAN, winner)])
    _run(test, request)
    findings = read_findings(replace(test.merged(), trials=test.trials))
    comparison = findings.games[game][Arm(winner)].comparison
    assert comparison
    text = _answer(game, winner, comparison)
    last = list(rounds[-1].scores.values()) if rounds else []
    if last.count(max(last, default=0)) > 1:
        text += " It tied with another cell in the search."
    answer = Answer(
        game=game,
        sample=findings.is_sample,
        answer=f"{text} (Sample data.)" if findings.is_sample else text,
        helps=comparison.verdict == HELPS,
        best=winner,
        verdict=comparison.verdict,
        difference=comparison.difference,
        margin=comparison.margin,
        training_in_runs=cost,
        grid_runs=len(grid.trials),
        rounds=rounds,
    )
    file = grid.folder.parent / "tune.json"
    files.write(file, records.as_json(answer))
    return file


def _plan(request: TuneRequest) -> Study:
    """The whole grid, in the folder of the final test."""
    grid = plan_study(request)
    game = grid.trials[0].game
    folder = files.absolute(request.out or default_folder(grid, f"tune-{game}-"))
    grid = replace(grid, folder=folder / TUNING_TEST)
    own = {TUNING_TEST, "search", "tune.json", *map(_round_name, ROUNDS)}
    others = {path.name for path in folder.glob("[!.]*")} - own
    if PLAN_FILE in others or (others and not (grid.folder / PLAN_FILE).exists()):
        raise NoisydtError(f"{folder} is not empty and is not a tuning. Give another --out.")
    if grid.conditions.steps == ALL and not grid.recipes[game].epoch_updates:
        raise NoisydtError("Tuning must know how long a run is. Give --steps a number.")
    merged = grid.merged()
    if other := merged.recipes.keys() - grid.recipes.keys():
        raise NoisydtError(f"{folder} is the tuning of {min(other)}. Give another --out.")
    if merged.scorings[1:]:  # its search ranked the cells by the first
        raise grid.refusal(records.made_with(records.differences(merged.scorings[0], grid.scoring)))
    return grid


def _round_name(share: float) -> str:
    return f"round-{share * 100:.0f}"


def _run(study: Study, request: TuneRequest) -> None:
    """Going on after a failure would silently crown the best of the rest."""
    if failures := run_trials(study, request, lambda folder: None):
        raise NoisydtError(f"{len(failures)} run(s) failed. Run the same command again.")


def _score_round(
    grid: Study, trials: list[Trial], share: float, request: TuneRequest
) -> dict[Variant, float]:
    """A round is a study that stops its runs early. All rounds go on from the same run folders."""
    conditions, recipe = grid.conditions, grid.recipes[trials[0].game]
    steps = expected_steps(grid, trials[0])
    stop = math.ceil(share * recipe.total_updates(steps, conditions.max_steps))
    conditions = replace(
        conditions,
        max_steps=stop if share < 1 else conditions.max_steps,
        episodes=conditions.episodes * (1 if conditions.final_only else recipe.epochs),
        final_only=True,
    )
    # A later round has trained those past this one's end, so what it lacks is trained anew.
    is_past = any(grid.folder.with_name(_round_name(s)).exists() for s in ROUNDS if s > share)
    study = replace(
        grid,
        folder=grid.folder.with_name(_round_name(share)),
        conditions=conditions,
        trials=trials,
        runs="runs" if is_past else "../search",
    )
    _run(study, request)
    return {trial.variant: read_results(study.result_file(trial)).mean for trial in trials}


def _answer(game: str, winner: Variant, found: Comparison) -> str:
    name = f"{winner.noise} noise at ratio {winner.ratio:g}"
    name += f" and strength {winner.strength:g}" if winner.has_own_strength else ""
    size = f"{found.difference:+.4g} points against the control"
    if found.margin is not None:
        low, high = found.difference - found.margin, found.difference + found.margin
        size += f" ({CONFIDENCE:.0%} interval {low:+.4g} to {high:+.4g})"
    if found.verdict is None:
        return f"No verdict in {game}: the runs did not vary at all. The best, {name}, gave {size}."
    if found.verdict == HELPS:
        return f"In {game}, {name} helps: {size}."
    return (
        f"No noise helped in {game}, as far as these seeds can tell. The best, {name}, gave {size}."
    )
