"""What a set of runs shows. Each value here is one training run's score, never an episode's."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special, stats

CONFIDENCE = 0.95
POWER = 0.8
HELPS, HURTS, OPEN = "helps", "hurts", "cannot tell"
# Cells never vary quite alike, so their pool is trusted no more than this many cells' runs.
POOLED_CELLS = 4
# A cell with this many times the usual variance is of another kind than the pool.
OUTLYING = 4
MAX_SEEDS = 1000

Scores = Sequence[float]


def control_runs(cell_runs: Sequence[int]) -> int:
    """Every verdict rests on the control, so it gets more runs: up to a tenth of the study's.

    Beyond √cells times a cell's runs, they would be better spent on the cells.
    """
    seeds = max(cell_runs)
    best = int(seeds * math.sqrt(len(cell_runs)))
    return min(best, seeds + (seeds + sum(cell_runs)) // 10) if seeds > 1 else seeds


@dataclass(frozen=True)
class Group:
    runs: int
    variance: float
    freedom: float


@dataclass(frozen=True)
class Welch:
    """The error of a difference of two means, in one of `family` comparisons."""

    control: Group
    cell: Group
    family: int
    confidence: float = CONFIDENCE

    def reach(self, power: float = 0.5) -> float:
        """The difference that is found this often. At one half, that is the interval's margin."""
        parts = [
            (group.variance / group.runs, group.freedom) for group in (self.control, self.cell)
        ]
        variance = sum(part for part, _ in parts)
        freedom = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
        level = (1 + self.confidence ** (1 / self.family)) / 2  # Šidák's correction, two-sided
        return float(special.stdtrit(freedom, [level, power]).sum()) * math.sqrt(variance)

    def with_seeds(self, seeds: int) -> Welch:
        controls = max(self.control.runs, control_runs([seeds] * self.family))
        freedom = self.cell.freedom * (seeds - 1) / (self.cell.runs - 1)
        return replace(
            self,
            control=Group(controls, self.control.variance, controls - 1),
            cell=Group(seeds, self.cell.variance, freedom),
        )


@dataclass(frozen=True)
class Comparison:
    difference: float
    error: Welch | None = None

    @cached_property
    def margin(self) -> float | None:
        """The interval is difference ± margin."""
        return self.error.reach() if self.error else None

    @property
    def verdict(self) -> str | None:
        if self.margin is None:
            return None
        if abs(self.difference) <= self.margin:
            return OPEN
        return HELPS if self.difference > 0 else HURTS

    @property
    def seeds_needed(self) -> float | None:
        """To settle an open cell with 80% power, if the difference is as large as it looks."""
        if not self.error or self.verdict != OPEN:
            return None
        more = range(self.error.cell.runs + 1, MAX_SEEDS + 1)
        gap = abs(self.difference)
        return next((n for n in more if self.error.with_seeds(n).reach(POWER) <= gap), math.inf)


def noisy_confidence(cells: int) -> float:
    """Of all verdicts under test noise together.

    With the clean game's, they may be wrong in 6% of studies. A lone cell's plain test leaves
    almost none of that.
    """
    return 0.99 if cells > 1 else 0.999


def compare(
    control: Scores, cells: Sequence[Scores], confidence: float = CONFIDENCE
) -> list[Comparison]:
    """Welch's intervals, widened to hold for all of a game's cells at once.

    A few runs can agree by luck, so no variance is taken below the cells' pooled one. A cell that
    collapses scores almost the same in every run, and would shrink that floor. So cells found to
    hurt are then taken out of the pool, if that raises it. One cell is no pool: it gets the
    plain test.
    """
    differences = [float(np.mean(cell) - np.mean(control)) for cell in cells]
    groups = [_group(cell) if len(cell) > 1 else None for cell in cells]
    tested = [group for group in groups if group]
    if len(control) < 2 or not tested:
        return [Comparison(difference) for difference in differences]
    base = _group(control)
    # A sample variance lies below the true one more often than not.
    unbiased = [g.variance * g.freedom / special.chdtri(g.freedom, 0.5) for g in tested]
    usual = max(base.variance, float(np.median(unbiased)))

    def error(cell: Group | None, pool: list[Group]) -> Welch | None:
        floor = _pooled_variance(pool)
        if not cell or not (floor or base.variance):  # runs that all agree do not measure chance
            return None
        shared = min(sum(group.freedom for group in pool), POOLED_CELLS * cell.freedom)
        freedom = cell.freedom if cell.variance > OUTLYING * usual else shared
        return Welch(
            replace(base, variance=max(base.variance, floor)) if len(tested) > 1 else base,
            Group(cell.runs, max(cell.variance, floor), freedom),
            len(tested),
            confidence,
        )

    def judge(pool: list[Group]) -> list[Comparison]:
        return [Comparison(d, error(g, pool)) for d, g in zip(differences, groups, strict=True)]

    first = judge(tested)
    healthy = [g for g, found in zip(groups, first, strict=True) if g and found.verdict != HURTS]
    if healthy and _pooled_variance(healthy) > _pooled_variance(tested):
        return judge(healthy)
    return first


def _group(scores: Scores) -> Group:
    variance = statistics.variance(map(float, scores))  # exact, so equal scores give 0
    return Group(len(scores), variance, len(scores) - 1)


def _pooled_variance(groups: list[Group]) -> float:
    return sum(g.variance * g.freedom for g in groups) / sum(g.freedom for g in groups)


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
