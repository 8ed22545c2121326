"""The scripted players' scores."""

import numpy as np

from benchmarks.measure import report
from datasets_spec.games import load_console
from noisydt.pipeline.sample.players import SCRIPTED, make_player
from noisydt.pipeline.sample.recorder import play


def players() -> None:
    for game in SCRIPTED:
        console, random, means = load_console(game, seed=7), np.random.default_rng(7), []
        for skill in (0, 0.5, 1):
            actions = len(console.getMinimalActionSet())
            episodes = (play(console, make_player(game, actions, skill, random)) for _ in range(10))
            means.append(np.mean([sum(points for *_, points in steps) for steps in episodes]))
        report(f"{game}, skill 0, 0.5 and 1", ", ".join(f"{mean:.1f}" for mean in means))
