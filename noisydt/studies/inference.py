"""What a set of runs shows. Each value here is one training run's score, never an episode's."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, stats

CONFIDENCE = 0.95
POWER = 0.8
HELPS, HURTS, OPEN = "helps", "hurts", "cannot tell"

Scores = Sequence[float]


@dataclass(frozen=True)
class Comparison:
    difference: float
    margin: float | None = None  # the interval is difference ± margin
    seeds_needed: float | None = None  # to settle it, if the difference is as large as it looks

    @property
    def verdict(self) -> str | None:
        if self.margin is None:
            return None
        if abs(self.difference) <= self.margin:
            return OPEN
        return HELPS if self.difference > 0 else HURTS


def compare(control: Scores, cells: Sequence[Scores]) -> list[Comparison]:
    """Dunnett's intervals, which hold for all of a game's cells at once.

    Dunnett pools the variances. A cell that collapses scores almost the same in every run, and
    would shrink the pool and pass luck in the others off as help. So cells found to hurt are then
    taken out of the pool, if that widens it.
    """
    differences = [float(np.mean(cell) - np.mean(control)) for cell in cells]
    tested = [cell for cell in cells if len(cell) > 1]
    if len(control) < 2 or not tested:
        return [Comparison(difference) for difference in differences]
    sizes = tuple(sorted(map(len, tested)))

    def judge(deviation: float, freedom: int) -> list[Comparison]:
        critical = critical_value(len(control), sizes, freedom)
        return [
            _judge(difference, len(cell), len(control), deviation, critical)
            for cell, difference in zip(cells, differences, strict=True)
        ]

    everything = _pool([control, *tested])
    first = judge(*everything)
    kept = (
        cell for cell, found in zip(cells, first, strict=True) if found.verdict in (HELPS, OPEN)
    )
    healthy = _pool([control, *kept])
    return judge(*healthy) if healthy[0] > everything[0] else first


def _judge(
    difference: float, runs: int, controls: int, deviation: float, critical: float
) -> Comparison:
    if runs < 2 or not deviation:  # runs that all agree exactly give no measure of chance
        return Comparison(difference)
    margin = critical * deviation * math.sqrt(1 / runs + 1 / controls)
    if abs(difference) > margin:
        return Comparison(difference, margin)
    reach = (critical + stats.norm.ppf(POWER)) * deviation
    needed = max(runs + 1, math.ceil(2 * (reach / difference) ** 2)) if difference else math.inf
    return Comparison(difference, margin, needed)


def _pool(groups: Sequence[Scores]) -> tuple[float, int]:
    """The pooled standard deviation, and its degrees of freedom."""
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum(np.var(group) * len(group) for group in groups if np.ptp(group))
    return math.sqrt(squares / freedom), freedom


@functools.cache
def critical_value(controls: int, sizes: tuple[int, ...], freedom: int) -> float:
    """Two-sided. `scipy.stats.dunnett` has the same law, but takes no variance of ours."""
    alone = stats.t.ppf((1 + CONFIDENCE) / 2, freedom)
    if len(sizes) == 1:
        return float(alone)
    shared = np.sqrt(np.array(sizes) / (np.array(sizes) + controls))
    law = stats.multivariate_t(shape=np.outer(shared, shared) + np.diag(1 - shared**2), df=freedom)

    def excess(value: float) -> float:
        box = np.full(len(sizes), value)
        return law.cdf(box, lower_limit=-box, random_state=0) - CONFIDENCE

    bonferroni = stats.t.ppf(1 - (1 - CONFIDENCE) / 2 / len(sizes), freedom)
    return optimize.brentq(excess, alone, bonferroni * 1.1, xtol=2e-3)


def mean_margin(scores: Scores) -> float | None:
    """Student's interval for one cell's mean."""
    if len(scores) < 2:
        return None
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, len(scores) - 1) * stats.sem(scores))


def interquartile_mean(games: Sequence[Scores]) -> tuple[float, tuple[float, float] | None]:
    """Of all runs, with an interval from resampling the runs within each game."""
    runs = min(map(len, games))  # so that each game weighs the same
    samples = [np.array(scores[:runs]) for scores in games]

    def statistic(*parts: Any, axis: int = -1) -> Any:
        return stats.trim_mean(np.concatenate(parts, axis), 0.25, axis=axis)

    if runs < 2:
        return float(statistic(*samples)), None
    found = stats.bootstrap(
        samples,
        statistic,
        n_resamples=2000,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=0,
    )
    low, high = found.confidence_interval
    return float(statistic(*samples)), (float(low), float(high))
