"""Figures that are not speeds: the players' scores, and the verdicts' error rates in simulation."""

import numpy as np

from benchmarks.measure import report
from datasets_spec.games import load_console
from noisydt.studies.inference import Comparison, critical_value
from pipeline.players import SCRIPTED, make_player
from pipeline.recorder import play
from tests.test_inference import GAMES, paper, share_helped, share_tuned


def players() -> None:
    for game in SCRIPTED:
        console, random, means = load_console(game, seed=7), np.random.default_rng(7), []
        for skill in (0, 0.5, 1):
            actions = len(console.getMinimalActionSet())
            episodes = (play(console, make_player(game, actions, skill, random)) for _ in range(10))
            means.append(np.mean([sum(points for *_, points in steps) for steps in episodes]))
        report(f"{game}, skill 0, 0.5 and 1", ", ".join(f"{mean:.1f}" for mean in means))


def plain_dunnett(control, cells) -> list[Comparison]:
    deviation = np.var([control, *cells], axis=1, ddof=1).mean() ** 0.5
    margin = critical_value(3, (3,) * 20, 42) * deviation * (2 / 3) ** 0.5
    return [Comparison(cell.mean() - control.mean(), margin) for cell in cells]


def verdicts() -> None:
    # Without collapses the rates do not depend on the game: only its scale differs.
    mean, deviation, _ = paper("Breakout")
    report("no effect", f"{share_helped([mean] * 21, [deviation] * 21):.1%}")
    for game in GAMES:
        control, spread, cells = paper(game)
        means = np.append(control, np.minimum(cells, control))
        report(
            f"{game}: cells lose as in the paper",
            f"{share_helped(means, spread * means / control):.1%}",
        )
    collapse = [mean] * 11 + [4] * 10, [deviation] * 11 + [1] * 10
    plain = share_helped(*collapse, judge=plain_dunnett)
    report("10 cells collapse", f"{share_helped(*collapse):.1%}; plain Dunnett {plain:.1%}")
    found = share_helped([0, 4] + [0] * 19, [1] * 21, slice(1))
    report("four deviations are found", f"{found:.1%}")
    steady, growing = (share_tuned(4, growth)[0] for growth in (lambda s: 1, lambda s: s))
    report(
        "tune finds and confirms them", f"{steady:.1%}; if they grow with training {growing:.1%}"
    )
    report("tune confirms a cell with no effect", f"{share_tuned(0, lambda s: 1)[1]:.1%}")
