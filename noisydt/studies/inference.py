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
    runs: int = 1
    critical: float = math.nan
    freedom: int = 0
    deviation: float = math.nan

    @property
    def seeds_needed(self) -> float | None:
        """To settle an open cell four times in five, if the difference is as large as it looks."""
        if self.verdict != OPEN:
            return None
        seeds = np.arange(self.runs + 1, 1001)
        freedom = self.freedom * (seeds - 1) / (self.runs - 1)
        critical = stats.t.isf(stats.t.sf(self.critical, self.freedom), freedom)
        reach = (critical + stats.t.ppf(POWER, freedom)) * self.deviation * np.sqrt(2 / seeds)
        return min(seeds[reach <= abs(self.difference)].tolist(), default=math.inf)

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
        found = []
        for cell, difference in zip(cells, differences, strict=True):
            margin = critical * deviation * math.sqrt(1 / len(cell) + 1 / len(control))
            # Runs that all agree exactly give no measure of chance.
            known = margin if len(cell) > 1 and deviation else None
            found.append(Comparison(difference, known, len(cell), critical, freedom, deviation))
        return found

    everything = _pool([control, *tested])
    first = judge(*everything)
    kept = (
        cell for cell, found in zip(cells, first, strict=True) if found.verdict in (HELPS, OPEN)
    )
    healthy = _pool([control, *kept])
    return judge(*healthy) if healthy[0] > everything[0] else first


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
