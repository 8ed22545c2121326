"""How well `fast` plays, against its data, the paper's model, and itself less each change.

Every run and result is kept, so an interrupted section resumes.
"""

import json
from functools import cache

import numpy as np

from benchmarks.inputs import FOLDER
from benchmarks.measure import metrics, report
from datasets_spec import open_store
from datasets_spec.games import PAPER_GAMES
from datasets_spec.layout import digest
from noisydt import build_dataset, evaluate, train
from noisydt.eval.curves import rank_correlation
from noisydt.eval.protocols import QUARTILES
from noisydt.training.recipes import Recipe, make_recipe

DATA_SEED, SEEDS, EPISODES = 2027, (1, 2, 3), 16  # never tune on these seeds
RIVAL_BATCH_SIZES = (2, 8, 32)
TRIAL_ACTIONS = 30_000  # a few seconds of training
CHANGES = {
    "centred, amplified frames": ("center_frames", "frame_gain"),
    "motion gain": ("motion_gain",),
    "binned returns": ("return_bins",),
    "no timestep embedding": ("embed_timesteps",),
    "context of 1": ("context", "batch_size"),
    "smaller network": ("layers", "heads", "width", "channels", "dropout"),
    "higher rate, decayed to 0": ("learning_rate", "cosine_span", "final_rate"),
}
# A batch of 128 windows of 30 would leave time for very few updates: keep its number of frames.
UNDONE = vars(Recipe(batch_size=4))


@cache
def store(game: str) -> str:
    (path,) = build_dataset(
        game, source="sample", store=FOLDER / "recorded", head=1, seed=DATA_SEED
    )
    return path


def data_returns(game: str) -> np.ndarray:
    return open_store(store(game)).array("meta/returns").astype(float)


def trained(game: str, recipe: str, settings: dict, seed: int):
    name = digest([vars(make_recipe(recipe, game, settings)), seed])[:8]
    out = FOLDER / "recipes" / game / name
    return train(store(game), recipe, out=out, settings=settings, seed=seed)


def seconds(run) -> float:
    return sum(line["seconds"] for line in metrics(run))


def update_seconds(game: str, recipe: str, settings: dict) -> float:
    """From a short trial, less its first updates. Only Pong's context makes a game differ."""
    chosen = make_recipe(recipe, game, settings)
    game = game if chosen != make_recipe(recipe, "Breakout", settings) else "Breakout"
    count = TRIAL_ACTIONS // (chosen.batch_size * chosen.context) // 4
    lines = metrics(trained(game, recipe, settings | {"epoch_updates": count, "epochs": 4}, 0))
    return sum(line["seconds"] for line in lines[1:]) / (lines[-1]["update"] - lines[0]["update"])


def for_seconds(budget: float, game: str, recipe: str, settings: dict) -> dict:
    """With the schedule fitted to the updates that the time allows."""
    updates = round(budget / update_seconds(game, recipe, settings))
    return settings | {"epochs": 1, "epoch_updates": updates}


def scored(run, **options) -> dict:
    file = run / f"eval-{digest(options)[:8]}.json"
    if not file.exists():
        evaluate(run, "matched", episodes=EPISODES, final_only=True, out=file, **options)
    return json.loads(file.read_text())


def clipped(run, **options) -> float:
    return scored(run, **options)["mean_clipped_return"]


def spacings(game: str) -> dict[str, list[float]]:
    returns = data_returns(game)
    return {
        "quartiles": np.percentile(returns, range(101)[QUARTILES]).tolist(),
        "even": np.linspace(returns.min(), returns.max(), 5).tolist(),
    }


def fast_runs(game: str) -> list:
    return [trained(game, "fast", {}, seed) for seed in SEEDS]


def listed(values, digits: int = 1) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def with_mean(values: list[float]) -> str:
    return f"{np.mean(values):.1f} ({listed(values)})"


def fast() -> None:
    for game in PAPER_GAMES:
        returns, runs = data_returns(game), fast_runs(game)
        report(f"{game}, data's mean and p75", listed([returns.mean(), np.percentile(returns, 75)]))
        report(f"{game}, seconds of training", listed(map(seconds, runs), 0))
        report(f"{game}, fast", with_mean([clipped(run) for run in runs]))
    for game in PAPER_GAMES:
        every = sorted({target for each in spacings(game).values() for target in each})
        curves = [scored(run, curve_targets=every)["curve"]["points"] for run in fast_runs(game)]
        for name, targets in spacings(game).items():
            means = [[curve[every.index(t)]["mean"] for t in targets] for curve in curves]
            pooled = np.mean(means, 0).tolist()
            each = listed([rank_correlation(targets, row) for row in means])
            report(f"{game}, {name} targets", f"{listed(targets)} reach {listed(pooled)}")
            report("  rank correlation", f"{rank_correlation(targets, pooled):.1f} ({each})")


def random_return(game: str) -> float:
    """At temperature 100 a model's choices are uniform to within a few percent."""
    return np.mean([clipped(run, temperature=100) for run in fast_runs(game)])


def rival() -> None:
    """The paper's model gets the time of the slowest `fast` run, and each game's best batch."""
    budget = max(seconds(run) for game in PAPER_GAMES for run in fast_runs(game))
    for game in PAPER_GAMES:
        tried = [for_seconds(budget, game, "paper", {"batch_size": n}) for n in RIVAL_BATCH_SIZES]
        first = [clipped(trained(game, "paper", settings, SEEDS[0])) for settings in tried]
        best = tried[np.argmax(first)]
        runs = [trained(game, "paper", best, seed) for seed in SEEDS]
        report(f"{game}, paper, batches of {listed(RIVAL_BATCH_SIZES, 0)}", listed(first))
        report(f"{game}, paper, seconds", f"{listed(map(seconds, runs), 0)} of {budget:.0f}")
        random = random_return(game)
        report(f"{game}, random play", f"{random:.1f}")
        ours = np.mean([clipped(run) for run in fast_runs(game)]) - random
        for options in ({}, {"temperature": make_recipe("fast", game, {}).temperature}):
            theirs = [clipped(run, **options) for run in runs]
            gain = np.mean(theirs) - random
            report(
                f"{game}, paper, {best['epoch_updates']} × {best['batch_size']} {options or ''}",
                f"{with_mean(theirs)}: gains {gain:.1f}, against fast's {ours:.1f}",
            )


def changes() -> None:
    """Each change undone alone, for the same time, on the first seed."""

    def row(name: str, runs: dict, **options) -> None:
        lows = {game: spacings(game)["quartiles"][1] for game in runs}
        low = listed(clipped(runs[game], target=lows[game], **options) for game in runs)
        report(name, f"{listed(clipped(run, **options) for run in runs.values())}; at p25 {low}")

    base = {game: fast_runs(game)[0] for game in PAPER_GAMES}
    report("games", ", ".join(base))
    for place, seed in enumerate(SEEDS):
        row(f"fast, seed {seed}", {game: fast_runs(game)[place] for game in base})
    row("without the lower temperature", base, temperature=1)
    updates = make_recipe("fast", "Breakout", {}).total_updates(0)
    budget = updates * update_seconds("Breakout", "fast", {})
    for name, names in CHANGES.items():
        settings = {setting: UNDONE[setting] for setting in names}
        if {"context", "layers", "embed_timesteps"} & settings.keys():  # the others cost nothing
            settings = for_seconds(budget, "Breakout", "fast", settings)
        row(f"without {name}", {game: trained(game, "fast", settings, SEEDS[0]) for game in base})
