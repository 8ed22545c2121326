"""`write_report`: one self-contained page, and the tables in three more formats."""

import base64
import io
from importlib import resources
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from datasets_spec.support import files
from datasets_spec.support.terminal import say
from datasets_spec.variants import CLEAN
from noisydt.pictures import noises_figure
from noisydt.studies.findings import Findings, read_findings
from noisydt.studies.folders import open_study
from noisydt.studies.inference import HELPS, HURTS, OPEN
from noisydt.studies.report import figures, formats, tables


def write_report(study: files.Location) -> Path:
    """The page's file. The study need not be finished."""
    findings = read_findings(open_study(study))
    folder = findings.study.folder / "report"
    folder.mkdir(exist_ok=True)

    def write(name: str, text: str) -> None:
        files.write(folder / name, text.encode(errors="replace"))

    def picture(name: str, figure: Figure) -> str:
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        files.write(folder / f"{name}.png", image.getvalue())
        return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

    overview, across = tables.overview(findings), tables.across_games(findings)
    by_game = {game: tables.game_tables(findings, game) for game in findings.games}
    warnings = tables.Table("Read this first", "", [""], [[line] for line in findings.warnings])
    everything = [overview, *(table for each in by_game.values() for table in each), across]
    if warnings.rows:
        everything.insert(0, warnings)
    write("tables.csv", formats.as_csv(tables.records(findings)))
    if runs := tables.run_records(findings):
        write("runs.csv", formats.as_csv(runs))
    write("tables.md", "\n".join(map(formats.as_markdown, everything)))
    write("tables.tex", "\n".join(map(formats.as_latex, everything)))

    games = [
        {
            "name": game,
            "summary": _summary(findings, game),
            "tables": game_tables,
            "ratios": picture(f"{game}-ratios", figures.score_against_ratio(findings, game)),
            "curves": picture(f"{game}-curves", figures.learning_curves(findings, game)),
        }
        for game, game_tables in by_game.items()
    ]
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        warnings=findings.warnings,
        overview=overview,
        games=games,
        across=across,
        noises=picture("noises", noises_figure(next(iter(by_game)))),
    )
    write("report.html", page)
    for line in [*findings.warnings, *(f"{g['name']}: {g['summary']}" for g in games)]:
        say(line)
    return folder / "report.html"


def _summary(findings: Findings, game: str) -> str:
    named: dict[str | None, list[str]] = {HELPS: [], HURTS: [], OPEN: [], None: []}
    for variant, cell in findings.games[game].items():
        if variant != CLEAN:
            named[cell.comparison.verdict if cell.comparison else None].append(
                tables.label(variant)
            )
    parts = [
        f"{verdict.capitalize()}: {', '.join(named[verdict])}."
        for verdict in (HELPS, HURTS)
        if named[verdict]
    ]
    if not named[HELPS] and (named[OPEN] or named[HURTS]):
        parts.insert(0, "No noise was shown to help.")
    if named[OPEN]:
        parts.append(f"Cannot tell for {len(named[OPEN])} cell(s).")
    if named[None]:
        parts.append(
            f"No verdict for {len(named[None])} cell(s): that takes two or more runs that differ."
        )
    return " ".join(parts) or "Only the control was run."
