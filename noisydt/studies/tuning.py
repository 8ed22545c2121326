"""`run_tuning`: successive halving over partly trained runs, then a test on fresh seeds."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from datasets_spec import NoisydtError
from datasets_spec.support.places import Location, Place
from datasets_spec.support.terminal import say
from datasets_spec.variants import CLEAN, Variant
from noisydt.studies.estimates import estimate, expected_steps
from noisydt.studies.findings import read_findings
from noisydt.studies.inference import CONFIDENCE, HELPS, Comparison
from noisydt.studies.plans import TUNING_TEST, Study, Trial, plan_study
from noisydt.studies.running import Means, run_trials

Cell = TypeVar("Cell")

FORMAT_VERSION = 1
ROUNDS = (0.5, 0.75, 1.0)  # how far the survivors are trained; each round keeps the better half


def halve(cells: Sequence[Cell], score: Callable[[list[Cell], float], dict[Cell, float]]) -> Cell:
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
    out: Location | None = None,
    *,
    dry_run: bool = False,
    started: Callable[[Path], None] = lambda folder: None,
    **options: Any,
) -> Path | None:
    """The answer's JSON file. The options are `noisydt tune`'s."""
    means, out = Means.split_from(options), out and Path(out).expanduser()
    grid = plan_study(out and Path(out, TUNING_TEST), options)
    if not out:
        folder = grid.folder.with_name(f"tune-{grid.trials[0].game}-{grid.folder.name}")
        grid = replace(grid, folder=folder / TUNING_TEST)
    grid.merged()
    game, seeds = grid.trials[0].game, grid.request["seeds"]
    cells = [trial.variant for trial in grid.trials if trial.seed == 0 and trial.variant != CLEAN]
    if len(grid.recipes) > 1 or seeds < 2 or not cells:
        raise NoisydtError("Tuning takes one game, at least 2 seeds, and a ratio above 0.")
    if grid.conditions.steps == "all" and not grid.recipes[game]["epoch_updates"]:
        raise NoisydtError("Tuning must know how long a run is. Give --steps a number.")
    cost = training_cost(len(cells), seeds)
    say(f"Tuning trains {cost:g} runs' worth: {cost / len(grid.trials):.0%} of the full grid.")
    controls = [Trial(game, CLEAN, 1 + n) for n in range(seeds)]
    alike = [Trial(game, cell, 0) for cell in cells] + 2 * controls
    say(estimate(grid, alike, times=cost / len(alike)))
    if dry_run:
        return None

    replace(grid, trials=controls).save()  # so that --out alone resumes the search
    started(grid.folder)
    rounds: list[dict[str, Any]] = []

    def score(alive: list[Variant], share: float) -> dict[Variant, float]:
        say(f"Training {len(alive)} candidates to {share:.0%}.")
        scores = _score_round(grid, [Trial(game, cell, 0) for cell in alive], share, means)
        rounds.append({"trained": share, "scores": {v.name: s for v, s in scores.items()}})
        return scores

    winner = halve(cells, score)
    say(f"Testing {winner.name} against the control, on {seeds} fresh seeds.")
    # The search favoured whatever was lucky with seed 0, so none of its runs counts here.
    test = replace(
        grid, trials=[Trial(game, v, 1 + n) for n in range(seeds) for v in (CLEAN, winner)]
    )
    if failures := run_trials(test, means, started):
        raise NoisydtError(
            f"{len(failures)} run(s) of the test failed. Run the same command again."
        )
    findings = read_findings(test.merged())
    comparison = findings.games[game][winner].comparison
    assert comparison
    last = list(rounds[-1]["scores"].values()) if rounds else []
    tied = last.count(max(last, default=0)) > 1
    remarks = (
        " It tied with another cell in the search." * tied + " (Sample data.)" * findings.is_sample
    )
    answer = {
        "format_version": FORMAT_VERSION,
        "game": game,
        "sample": findings.is_sample,
        "answer": _answer(game, winner, comparison) + remarks,
        "helps": comparison.verdict == HELPS,
        "best": vars(winner),
        "verdict": comparison.verdict,
        "difference": comparison.difference,
        "margin": comparison.margin,
        "training_in_runs": cost,
        "grid_runs": len(grid.trials),
        "rounds": rounds,
    }
    file = grid.folder.parent / "tune.json"
    Place.at(file).write(json.dumps(answer, indent=2).encode())
    return file


def _score_round(
    grid: Study, trials: list[Trial], share: float, means: Means
) -> dict[Variant, float]:
    """A round is a study that stops its runs early. All rounds go on from the same run folders."""
    conditions = grid.conditions
    recipe = conditions.recipe_for(trials[0].game)
    stop = math.ceil(share * recipe.total_updates(expected_steps(grid), conditions.max_steps))
    conditions = replace(
        conditions,
        max_steps=stop if share < 1 else conditions.max_steps,
        episodes=conditions.episodes * (1 if conditions.final_only else recipe.epochs),
        final_only=True,
    )
    folder = grid.folder.with_name(f"round-{share:.0%}".rstrip("%"))
    study = replace(grid, folder=folder, conditions=conditions, trials=trials, runs="../search")
    failures = run_trials(study, means, lambda folder: None)
    if failures:  # going on would silently crown the best of the rest
        raise NoisydtError(f"{len(failures)} candidate(s) failed. Run the same command again.")
    return {t.variant: json.loads(study.result_file(t).read_bytes())["mean"] for t in trials}


def _answer(game: str, winner: Variant, found: Comparison) -> str:
    name = f"{winner.noise} noise at ratio {winner.ratio:g}"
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
