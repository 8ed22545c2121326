"""The report's plots of one game: a panel for each noise."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from datasets_spec.support.terminal import labelled
from datasets_spec.variants import CLEAN
from noisydt.studies.findings import Cell, Findings
from noisydt.studies.inference import mean_margin
from noisydt.studies.report.tables import noise_label


def _figure(findings: Findings, game: str, subject: str) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    title = f"{labelled(game, findings.is_sample)}, {findings.protocol(game)} protocol"
    figure.suptitle(f"{title}: {subject}", parse_math=False)
    return figure


def _panels(
    figure: Figure, findings: Findings, game: str
) -> Iterator[tuple[Axes, str, dict[float, Cell]]]:
    """Each noise's finished cells by ratio, with the control at 0."""
    cells = findings.games[game]
    noises = list(dict.fromkeys(v.noise for v in cells if v != CLEAN)) or [CLEAN.noise]
    panels = figure.subplots(1, len(noises), sharex=True, sharey=True, squeeze=False)[0]
    panels[0].set_ylabel("game points")
    for axes, noise in zip(panels, noises, strict=True):
        axes.set_title(noise_label(next(v for v in cells if v.noise == noise)), fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        mine = {
            v.ratio: c for v, c in cells.items() if v.noise in (noise, CLEAN.noise) and c.results
        }
        yield axes, noise, mine


def _legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(
            entries.values(), entries.keys(), loc="outside lower center", ncols=7, frameon=False
        )


def score_against_ratio(findings: Findings, game: str) -> Figure:
    figure, paper = _figure(findings, game, "score against ratio"), findings.paper_scores(game)
    for axes, noise, cells in _panels(figure, findings, game):
        for ratio, cell in cells.items():
            mean = np.mean(cell.scores)
            runs = ratio + np.linspace(-0.04, 0.04, len(cell.scores) + 2)[1:-1]  # ties stay visible
            axes.plot(runs, cell.scores, ".", color="0.35", zorder=3, label="one run")
            label = "mean, with its own 95% interval"
            axes.errorbar(
                ratio, mean, mean_margin(cell.scores), fmt="o", color="C0", capsize=3, label=label
            )
            if not ratio:
                axes.axhline(float(mean), color="0.3", linestyle=":", label="control")
        if theirs := {ratio: mean for (name, ratio), (mean, _) in paper.items() if name == noise}:
            axes.plot(list(theirs), list(theirs.values()), "x", color="C3", label="the paper")
        axes.set(xlabel="noisy share of the data", xlim=(-0.07, 1.07))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure)
    return figure


def learning_curves(findings: Findings, game: str) -> Figure:
    figure = _figure(findings, game, "mean score after each epoch, and the range of the runs")
    for axes, _, cells in _panels(figure, findings, game):
        for ratio, cell in cells.items():
            epochs = [epoch.epoch for epoch in cell.results[0].epochs]
            count = min(len(result.epochs) for result in cell.results)
            runs = np.array([[e.mean for e in r.epochs[:count]] for r in cell.results])
            colour = colormaps["plasma"](0.1 + 0.75 * ratio) if ratio else "black"
            label = f"{ratio * 100:g}% noisy"
            axes.plot(epochs[:count], runs.mean(0), ".-", color=colour, label=label)
            axes.fill_between(
                epochs[:count], runs.min(0), runs.max(0), color=colour, alpha=0.12, lw=0
            )
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _legend(figure)
    return figure
