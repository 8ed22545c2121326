"""The report's tables, as plain text cells. `formats.py` and `latex.py` write them out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datasets_spec.games import MAX_EPISODE_STEPS, PAPER_GAMES
from datasets_spec.variants import CLEAN, Variant
from noisydt.listing import origin_text
from noisydt.studies.cells import CONTROL, Arm, spelt
from noisydt.studies.findings import Cell, Findings, confidence_under_noise
from noisydt.studies.inference import Comparison, interquartile_mean
from noisydt.studies.report.labels import (
    control_text,
    is_base,
    label,
    noise_label,
    scoring_text,
    screen_label,
    span,
    title,
)
from noisydt.studies.robustness import floor_of, robustness_of, tests_by_noise

MANY_SEEDS = 100
NOT_YET = "-"


@dataclass(frozen=True)
class Table:
    name: str  # for its LaTeX label
    title: str
    note: str
    header: list[str]  # blank, for a table of prose
    rows: list[list[str]]
    for_paper: Table | None = None  # if it must say less there


def _some(done: int, planned: int) -> str:
    return f"{done} of {planned}" if done < planned else str(done)


def _selection(findings: Findings) -> str:
    if not findings.study.conditions.vary_data:
        return f"seed {findings.study.conditions.seed}"
    if findings.selects_anew:
        return "selected anew for each seed"
    return "the same episodes for each seed, with their own order and noise"


def warnings(findings: Findings) -> Table:
    public = findings.cautions
    if failed := sum(map(len, findings.failed.values())):
        public.append(f"{failed} run(s) failed.")
    public += [
        f"A result is left out. {e.problem}" for e in findings.left_out + findings.not_joined
    ]
    table = Table("cautions", "Cautions", "", [""], [[t] for t in dict.fromkeys(public)])
    rows = [[line] for line in findings.warnings]
    return replace(table, title="Read this first", rows=rows, for_paper=table)


def overview(findings: Findings) -> Table:
    study, conditions = findings.study, findings.study.conditions
    data = [*dict.fromkeys(origin_text(run.dataset) for run in findings.runs)]
    data += [f"{conditions.steps} steps", _selection(findings)]
    splits = "replay_run", "checkpoints", "top", "holdout"
    data += [f"{n.replace('_', ' ')} {v}" for n in splits if (v := getattr(conditions, n))]
    recipe = " ".join([conditions.recipe, *(spelt(*each) for each in conditions.settings.items())])
    if conditions.max_steps:
        recipe += f", stopped at update {conditions.max_steps}"
    rows = {
        "Runs finished": f"{len(findings.results)} of {len(study.trials)}",
        "Data": ", ".join(data),
        "Recipe": recipe,
        "Control": control_text(findings, study.trials[0].game),
        **{game: scoring_text(findings, game) for game in findings.games},
    }
    if conditions.max_episode_steps < MAX_EPISODE_STEPS:
        rows["Step limit"] = f"{conditions.max_episode_steps:,}"
    trained = [trial.variant.on_every_screen() for trial in study.trials if trial.variant != CLEAN]
    tested = [test for tests in tests_by_noise(study).values() for test in tests]
    for name, variants in {"Training strengths": trained, "Test strengths": tested}.items():
        if variants:
            rows[name] = ", ".join(map(screen_label, dict.fromkeys(variants)))
    public = Table("study", title(findings, "The study"), "", ["", ""], [*map(list, rows.items())])

    sources = list(dict.fromkeys([study.request.source, *map(study.source_of, study.trials)]))
    private = [[spelt("source", each) if sources[1:] else "Source", each] for each in sources]
    private += [["Run by", study.user], ["Folder", str(study.folder)]]
    return replace(public, rows=public.rows + private, for_paper=public)


def _judged(arm: Arm, found: Comparison | None) -> list[str]:
    """The difference, its interval and the verdict."""
    if not found:
        return ["", "", "control" if arm == CONTROL else ""]
    if found.margin is None:
        return [f"{found.difference:+.2f}", NOT_YET, "no verdict"]
    low, high = found.difference - found.margin, found.difference + found.margin
    return [f"{found.difference:+.2f}", f"{low:+.2f} to {high:+.2f}", found.verdict or ""]


def _mean_and_sd(scores: list[float]) -> list[str]:
    sd = f"{np.std(scores, ddof=1):.2f}" if len(scores) > 1 else NOT_YET
    return [f"{np.mean(scores):.2f}" if scores else NOT_YET, sd]


def _conditions(findings: Findings, game: str, only_base: bool = False) -> str:
    return f"Game points; {scoring_text(findings, game, only_base)}."


def verdicts(findings: Findings, game: str) -> Table:
    def row(arm: Arm, cell: Cell) -> list[str]:
        needed = cell.comparison.seeds_needed if cell.comparison else None
        seeds = f"{needed or ''}" if (needed or 0) <= MANY_SEEDS else f"over {MANY_SEEDS}"
        own = label(findings, arm), _some(len(cell.results), cell.planned)
        return [*own, *_mean_and_sd(cell.scores), *_judged(arm, cell.comparison), seeds]

    rows = [row(arm, cell) for arm, cell in findings.games[game].items()]
    public = Table(
        f"{game}-verdicts",
        title(findings, f"{game}: each cell against the control"),
        f"{_conditions(findings, game)} The control is {control_text(findings, game)}. The unit is "
        "the training run. The 95% intervals hold for all cells at once: they are Welch's, with "
        "Šidák's correction and no variance taken below the cells' pooled one. A verdict needs "
        "at least two seeds.",
        ["cell", "runs", "mean", "sd of runs", "difference", "interval", "verdict"],
        [each[:-1] for each in rows],
    )
    note = (
        f"{public.note} The seeds to settle an open one are rough: they assume that the difference "
        "is as large as it looks."
    )
    header = [*public.header, "seeds to settle"]
    return replace(public, note=note, header=header, rows=rows, for_paper=public)


def earlier_verdicts(earlier: Findings, game: str, number: int) -> Table:
    """Shown too, so that nobody can pick the way of scoring that suits them in silence."""

    def renamed(table: Table) -> Table:
        return replace(
            table,
            name=f"{table.name}-scoring{number}",
            title=title(earlier, f"{game}: the same runs, scored in another way"),
            rows=[row for row in table.rows if row[2] != NOT_YET],
            for_paper=table.for_paper and renamed(table.for_paper),
        )

    return renamed(verdicts(earlier, game))


def asking(findings: Findings, game: str) -> Table | None:
    rows = [
        [
            label(findings, arm),
            *(span(getattr(r, name) for r in rules) or NOT_YET for name in names),
        ]
        for names in [("target", "temperature")]
        for arm, cell in findings.games[game].items()
        if (rules := [result.protocol_settings for result in cell.results])
    ]
    if all(len({row[column] for row in rows} - {NOT_YET}) < 2 for column in (1, 2)):
        return None
    return Table(
        f"{game}-targets",
        title(findings, f"{game}: what each cell was asked for"),
        "Unless it is given, the matched protocol's target follows from each cell's own data.",
        ["cell", "target", "temperature"],
        rows,
    )


def paper_layout(findings: Findings, game: str) -> Table | None:
    paper = findings.paper_scores(game)
    cells = {a.variant: c for a, c in findings.games[game].items() if a.variant and is_base(a)}
    noises = list(dict.fromkeys(replace(v, ratio=1.0) for v in cells if v != CLEAN))
    if not noises:
        return None
    columns = [(noise, False) for noise in noises]
    columns += [(n, True) for n in noises if (n.noise, 0) in paper and not n.has_own_strength]
    columns.sort(key=lambda column: noises.index(column[0]))

    def text(noise: Variant, is_papers: bool, ratio: float) -> str:
        cell = cells.get(replace(noise, ratio=ratio) if ratio else CLEAN, Cell())
        scores = [episode.score for result in cell.results for episode in result.episodes]
        pair: tuple[Any, Any] | None = (np.mean(scores), np.std(scores)) if scores else None
        pair = paper.get((noise.noise, ratio)) if is_papers else pair
        return f"{pair[0]:.2f} ± {pair[1]:.2f}" if pair else NOT_YET

    return Table(
        f"{game}-ratios",
        title(findings, f"{game}: scores in the paper's layout"),
        f"{_conditions(findings, game, True)} Mean ± standard deviation of all episodes of all "
        "seeds. The 0% row is one control. "
        + (
            "The paper's cells are one run each."
            if len(columns) > len(noises)
            else "The paper's own figures are left out: its data, recipe or protocol differs."
        ),
        ["noisy", *(noise_label(findings, n) + ", paper" * is_papers for n, is_papers in columns)],
        [
            [f"{ratio * 100:g}%", *(text(*column, ratio) for column in columns)]
            for ratio in sorted({variant.ratio for variant in cells})
        ],
    )


def under_noise(findings: Findings, game: str, noise: str, tests: list[Variant]) -> Table:
    severities = {screen.variant: screen.severity for screen in findings.study.screens}
    level = 100 * confidence_under_noise(findings.games[game])

    def row(test: Variant, arm: Arm, cell: Cell) -> list[str]:
        scores = cell.scores_under(test)
        count = f" ({_some(len(scores), cell.planned)})" if len(scores) < cell.planned else ""
        strength = f"{test.strength:g}" + (f" ({severities[test]})" if severities[test] else "")
        judged = _judged(arm, cell.comparisons.get(test))
        return [label(findings, arm) + count, strength, *_mean_and_sd(scores), *judged]

    return Table(
        f"{game}-under-{noise}",
        title(findings, f"{game}: each cell against the control, under {noise} test noise"),
        f"{_conditions(findings, game)} The noise is on every screen; its severity is in brackets. "
        f"The {level:g}% intervals hold for all cells and test noises at once.",
        ["cell", "test strength", "mean", "sd of runs", "difference", "interval", "verdict"],
        [row(test, arm, cell) for test in tests for arm, cell in findings.games[game].items()],
    )


def robustness(findings: Findings, game: str) -> Table:
    study, rows = findings.study, []
    noises = tests_by_noise(study)
    for arm, cell in findings.games[game].items():
        texts = [NOT_YET] * (4 + len(noises))
        if found := robustness_of(study, game, cell):
            shares = map(found.kept, [found.mean, *found.by_noise.values()])
            texts = [_some(found.runs, cell.planned), f"{found.clean:.2f}", f"{found.mean:.2f}"]
            texts += ["n/a" if share is None else f"{share:.0%}" for share in shares]
        rows.append([label(findings, arm), *texts])
    floor = floor_of(game)
    strengths = ", ".join(screen_label(test) for tests in noises.values() for test in tests)
    width = None if len(noises) > 1 else -1  # one noise's share is the rPC
    return Table(
        f"{game}-robustness",
        title(findings, f"{game}: robustness, relative to the clean score"),
        f"{_conditions(findings, game)} mPC is the mean score under test noise, over each noise's "
        "strengths and then over the noises. rPC is its share of the clean score"
        + (f", both counted from {floor:g}" if floor else "")
        + (", and so is each noise's column" if len(noises) > 1 else "")
        + f". A weak agent has little to lose. The test strengths: {strengths}.",
        ["cell", "runs", "clean", "mPC", "rPC", *noises][:width],
        [row[:width] for row in rows],
    )


def across_games(findings: Findings) -> Table:
    games = [game for game in findings.games if game in PAPER_GAMES]
    rows = []
    for arm in findings.games[games[0]] if games else ():
        cells = [findings.games[game].get(arm, Cell()) for game in games]
        scores = [[r.human_normalized for r in cell.results] for cell in cells]
        known = [[score for score in each if score is not None] for each in scores]
        if known != scores:
            rows.append([label(findings, arm), NOT_YET, "games cut short", NOT_YET])
        elif runs := min(map(len, known)):
            middle, interval = interquartile_mean(known)
            shown = f"{interval[0]:.1%} to {interval[1]:.1%}" if interval else NOT_YET
            rows.append([label(findings, arm), str(runs), f"{middle:.1%}", shown])
    return Table(
        "iqm",
        title(findings, "Human-normalised interquartile mean"),
        f"Over {', '.join(games) or 'no game with reference scores'}. "
        "A cell needs a run in each game. The 95% bootstrap interval is too narrow with few runs, "
        "and is no test of a difference.",
        ["cell", "runs a game", "IQM", "interval"],
        rows,
    )


def game_tables(findings: Findings, game: str) -> list[Table]:
    found = [verdicts(findings, game), asking(findings, game), paper_layout(findings, game)]
    if noises := tests_by_noise(findings.study):
        found += [robustness(findings, game)]
        found += [under_noise(findings, game, *each) for each in noises.items()]
    return [table for table in found if table]
