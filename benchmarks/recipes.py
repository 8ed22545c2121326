"""How well the recipes play. $NOISYDT_BENCH_SOURCE names a copy of DQN-Replay.

Every run and result is kept, so an interrupted section resumes.
"""

import itertools
import json
import os
import sys
from functools import cache

import numpy as np

from benchmarks.inputs import FOLDER
from benchmarks.measure import fresh, metrics, noisydt, report
from datasets_spec import open_store
from datasets_spec.games import PAPER_GAMES
from datasets_spec.layout import digest
from datasets_spec.noise import PAPER_NOISES
from noisydt import build_dataset, evaluate
from noisydt.training.config import read_config
from noisydt.training.recipes import make_recipe

DATA_SEED, SEEDS, EPISODES = 2027, (1, 2, 3), 32  # never tune on these seeds
SAMPLE_EPISODES = 16
REAL = {"Breakout": {"steps": 500_000}, "Pong": {"steps": "all", "checkpoints": "0-9"}}


def real(game: str, *noise) -> str:
    source = os.environ.get("NOISYDT_BENCH_SOURCE") or sys.exit("Set NOISYDT_BENCH_SOURCE.")
    where = {"source": source, "store": FOLDER / "stores", "seed": DATA_SEED}
    return build_dataset(game, *noise, **where, **REAL[game])[0]


def data_returns(store: str) -> np.ndarray:
    return open_store(store).array("meta/returns").astype(float)


def trained(store: str, recipe: str, seed: int):
    """With the seconds of the whole command beside it."""
    opened = open_store(store)
    name = digest([opened.identity, vars(make_recipe(recipe, opened.game, {})), seed])[:8]
    run = FOLDER / "recipes" / opened.game / f"{recipe}-{name}"
    if not (run / "seconds").exists():
        out = fresh(run)  # a resumed run would time only its end
        done = noisydt("train", store, f"--recipe={recipe}", f"--seed={seed}", f"--out={out}")
        (run / "seconds").write_text(str(done.seconds))
    return run


def scored(run, episodes: int = EPISODES, **options) -> dict:
    file = run / f"eval-{digest([episodes, options])[:8]}.json"
    if not file.exists():
        evaluate(run, "matched", episodes=episodes, final_only=True, out=file, **options)
    return json.loads(file.read_text())


def listed(values) -> str:
    return ", ".join(f"{value:.1f}" for value in values)


def with_mean(values: list[float]) -> str:
    return f"{np.mean(values):.1f} ({listed(values)})"


@cache
def paper_seconds() -> float:
    """The whole recipe on Breakout, scaled from its second to its eighth update."""
    run = fresh("run")
    noisydt("train", real("Breakout"), f"--out={run}", "--set=epochs=8 epoch_updates=1")
    updates = make_recipe("paper", "Breakout", {}).total_updates(read_config(run).steps)
    return updates * np.median([line["seconds"] for line in metrics(run)[1:]])


def on_real_data(recipe: str) -> None:
    report("the whole paper recipe", f"{paper_seconds() / 3600:.1f} h")
    for game in REAL:
        runs, returns = [trained(real(game), recipe, s) for s in SEEDS], data_returns(real(game))
        seconds, results = [float((r / "seconds").read_text()) for r in runs], [*map(scored, runs)]
        cut = sum(not episode["terminated"] for each in results for episode in each["episodes"])
        report(f"{game}, data's mean and p75", listed([returns.mean(), np.percentile(returns, 75)]))
        share = max(seconds) / paper_seconds()
        report(f"  {recipe}, seconds", f"{listed(seconds)}: at most {share:.2%} of paper")
        report("  game points", f"{with_mean([each['mean'] for each in results])}, {cut} cut short")
        report("  clipped return", with_mean([each["mean_clipped_return"] for each in results]))


def paper() -> None:
    """The paper's measure: five episodes of each checkpoint, under its protocol."""
    for recipe, seed in itertools.product(("fast", "strong", "paper"), SEEDS):
        run = trained(real("Breakout"), recipe, seed)
        results = json.loads(evaluate(run, "paper").read_text())
        epochs = listed(epoch["mean"] for epoch in results["epochs"])
        score = f"{results['mean']:.1f} ± {results['std']:.1f} ({epochs})"
        report(f"{recipe}, seed {seed}", f"{score}, {float((run / 'seconds').read_text()):.0f} s")


def fast() -> None:
    on_real_data("fast")


def strong() -> None:
    on_real_data("strong")
    store = real("Breakout")
    quartiles = np.percentile(data_returns(store), [25, 50, 75]).tolist()
    for target in quartiles:
        runs = [trained(store, "strong", seed) for seed in SEEDS]
        reached = [scored(run, target=target)["mean_clipped_return"] for run in runs]
        report(f"Breakout, asked for {target:g}", with_mean(reached))


def robust() -> None:
    """Against the mean of the three clean runs."""

    def clipped(store: str, seed: int, **options) -> float:
        return scored(trained(store, "strong", seed), **options)["mean_clipped_return"]

    control = np.mean([clipped(real("Breakout"), seed) for seed in SEEDS])
    for noise in PAPER_NOISES:
        store = real("Breakout", noise, 0.6)
        kept = [clipped(store, SEEDS[0]), clipped(store, SEEDS[0], noise=noise)]
        figures = ", ".join(f"{each:.1f} ({each / control:.1%})" for each in kept)
        report(f"{noise} 0.6: clean and noisy screens", figures)


def sample() -> None:
    for game in PAPER_GAMES:
        where = {"source": "sample", "store": FOLDER / "recorded", "head": 1, "seed": DATA_SEED}
        (store,) = build_dataset(game, **where)
        played = scored(trained(store, "fast", SEEDS[0]), SAMPLE_EPISODES)["mean_clipped_return"]
        report(f"{game}, data's mean and fast's", listed([data_returns(store).mean(), played]))
