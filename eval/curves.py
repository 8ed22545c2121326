"""Whether an agent obeys: the return it reaches against the target it is asked for."""

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from datasets_spec.errors import NoisydtError
from datasets_spec.support.places import Place
from datasets_spec.variants import Choice, words
from noisydt.eval.episodes import Episode
from noisydt.eval.protocols import Protocol, range_notes
from noisydt.training.runs import Run

QUARTILES = slice(0, 101, 25)
MIN_TARGETS, MAX_TARGETS = 3, 100


def choose_targets(run: Run, protocol: Protocol, typed: Choice) -> list[float]:
    """Those typed, or else the dataset's lowest return, its quartiles and its highest."""
    if typed is None:
        if not protocol.clipped:
            raise NoisydtError(
                "The paper protocol's targets are game points, which the data does not record. "
                "Use --protocol matched for the curve, or give --curve-targets."
            )
        targets = sorted(set(run.dataset["return_percentiles"][QUARTILES]))
        if len(targets) < MIN_TARGETS:
            raise NoisydtError(
                "The data's returns vary too little for a curve. Give --curve-targets."
            )
        return targets
    try:
        targets = [float(word.replace("−", "-")) for word in words(typed, ["all"])]
    except ValueError:
        targets = []
    # Sorting them instead would turn 1,000,5,000 into 0, 1 and 5.
    rising = all(a < b for a, b in itertools.pairwise([-1e9, *targets, 1e9]))
    if not (rising and MIN_TARGETS <= len(targets) <= MAX_TARGETS):
        raise NoisydtError(
            f"--curve-targets takes {MIN_TARGETS} to {MAX_TARGETS} rising returns below a billion, "
            "with commas only between them, such as 0,500,1000."
        )
    return targets


def rank_correlation(targets: list[float], reached: list[float]) -> float | None:
    """Spearman's; None for an agent that reaches the same whatever it is asked."""
    from scipy.stats import spearmanr  # slow to import

    return round(float(spearmanr(targets, reached).statistic), 12) if np.ptp(reached) else None


def describe_curve(
    run: Run, protocol: Protocol, played: dict[float, list[Episode]]
) -> dict[str, Any]:
    points: list[dict[str, Any]] = []
    for target, episodes in played.items():
        returns = [episode.reached(protocol) for episode in episodes]
        cut = sum(not episode.terminated for episode in episodes)
        figures = {"mean": np.mean(returns), "std": np.std(returns)}
        points.append({"target": target, **figures, "returns": returns, "cut_short": cut})
    return {
        "unit": "clipped return" if protocol.clipped else "game points",
        "rank_correlation": rank_correlation(list(played), [point["mean"] for point in points]),
        "points": points,
        "notes": range_notes(run, protocol, list(played)),
    }


def _verdict(curve: dict[str, Any]) -> str:
    correlation, points = curve["rank_correlation"], curve["points"]
    cut = sum(point["cut_short"] for point in points)
    return (
        f"Rank correlation {'undefined' if correlation is None else f'{correlation:.2f}'}, "
        f"from {len(points[0]['returns'])} episode(s) for each target."
        + f" {cut} hit the step limit."
        * bool(cut)
    )


def curve_lines(results: dict[str, Any]) -> list[str]:
    if not (curve := results.get("curve")):
        return []
    return [
        "",
        f"{'target':>10}  {curve['unit']} reached by the last checkpoint",
        *(f"{p['target']:>10g} {p['mean']:>10.2f} ± {p['std']:.2f}" for p in curve["points"]),
        _verdict(curve),
        *curve["notes"],
    ]


def write_plot(file: Path, results: dict[str, Any]) -> None:
    from matplotlib.figure import Figure  # slow to import

    curve, dataset = results["curve"], results["run"]["dataset"]
    targets, means, returns = (
        [point[key] for point in curve["points"]] for key in ("target", "mean", "returns")
    )
    figure = Figure(figsize=(6.4, 5.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(targets, targets, ":", color="0.3", label="exactly the target")
    axes.plot(targets, returns, ".", color="0.35", alpha=0.4)[0].set_label("one episode")
    axes.plot(targets, means, "o-", color="C0", label="mean")
    axes.set(xlabel=f"target ({curve['unit']})", ylabel=f"reached ({curve['unit']})")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    title = f"{results['game']}, {dataset['variant']}, {results['run']['recipe']} recipe"
    figure.suptitle(f"{title}, {results['protocol']} protocol", parse_math=False)
    # The picture travels without its results, so it carries their notes.
    notes = [note for note in results["notes"] if "target" not in note and "limit" not in note]
    notes += curve["notes"]
    axes.set_title("\n".join([_verdict(curve), *notes]), fontsize=8, wrap=True, parse_math=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150)
    Place.at(file).write(picture.getvalue())
