"""What `runs` prints: each run or outside agent, what sets it apart, and its scores."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from datasets_spec.errors import NoisydtError, explain
from datasets_spec.layout import SUFFIX
from datasets_spec.support import files
from datasets_spec.support.records import differences
from datasets_spec.support.terminal import labelled, printable, say
from noisydt.eval.protocols import OutsideAgent, Player, as_played, make_protocol
from noisydt.eval.request import EvalOptions
from noisydt.eval.results import Results, holds_results, notes_on, read_results
from noisydt.listing import table
from noisydt.training.config import CONFIG, METRICS, logged_lines, read_config
from noisydt.training.recipes import make_recipe

DEFAULT_FOLDER = "runs"
IN_OWN_COLUMNS = {"game", "noise", "ratio", "strength", "unit", "code", "sample", "recipe", "seed"}


@dataclass(frozen=True)
class Score:
    mean: float
    std: float
    mean_clipped_return: float
    human_normalized: float | None
    protocol: str
    episodes: int
    epochs: list[int]
    conditions: str  # in words, with whatever is not the protocol's default
    notes: list[str]
    path: str


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    path: str
    game: str
    data: str | None
    sample: bool
    recipe: str | None = None
    agent: str | None = None  # the name of an outside one
    seed: int | None = None
    update: int | None = None
    total_updates: int | None = None
    loss: float | None = None
    holdout_loss: float | None = None
    holdout_accuracy: float | None = None
    facts: dict[str, object]
    differs: dict[str, object] = field(default_factory=dict)  # from the others that are listed
    scores: list[Score]


def list_runs(*folders: files.Location) -> list[ListedRun]:
    """The runs and outside agents under these folders, each with the results found there."""
    for folder in folders:
        if not files.absolute(folder).is_dir():
            raise NoisydtError(f"{folder} is not a folder. Give one that holds runs or studies.")
    players: dict[Path, Player] = {}
    results: dict[Path, Results] = {}
    for file in dict.fromkeys(f for root in folders or [DEFAULT_FOLDER] for f in json_files(root)):
        try:
            if file.name == CONFIG and _is_ours(file):
                players[file.parent] = read_config(file.parent)
            elif holds_results(file):
                results[file] = read_results(file)
        except (NoisydtError, OSError) as error:  # one bad file must not hide the others
            say(printable(f"Left out: {explain(error)}"))
    scores: dict[Path, list[Score]] = {folder: [] for folder in players}
    for file, result in results.items():
        owners = [folder for folder, player in players.items() if player == result.player]
        owner = file.parent if file.parent in owners else next(iter(owners), file)
        players.setdefault(owner, result.player)  # an outside agent, or a run that lies elsewhere
        scores.setdefault(owner, []).append(_score(file, result))
    listed = [_listed(place, players[place], scores[place]) for place in sorted(players)]
    return [replace(run, differs=_differs(run, listed)) for run in listed]


def _is_ours(file: Path) -> bool:
    """Other tools write a config.json too."""
    return (file.parent / METRICS).exists() or b'"return_percentiles"' in file.read_bytes()


def json_files(root: files.Location) -> Iterator[Path]:
    for parent, folders, names in os.walk(files.absolute(root)):
        folders[:] = sorted(f for f in folders if not (f.startswith(".") or f.endswith(SUFFIX)))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(".json"))


def _score(file: Path, results: Results) -> Score:
    epochs, used = [each.epoch for each in results.epochs], results.options
    words = [results.protocol, f"{len(results.episodes)} episode(s)"]
    if results.run:
        words.append(f"epochs 1-{epochs[-1]}" if epochs[1:] else f"epoch {epochs[0]}")
        words += [] if results.complete else [f"at update {results.epochs[-1].updates:,}"]
    elif epochs != [1]:
        words.append(f"epoch {epochs[0]}")
    if (screens := results.protocol_settings.screens).ratio:
        words.append(f"under {screens.noise} {screens.strength:g}")
    plain = EvalOptions(protocol=used.protocol, episodes=used.episodes, final_only=used.final_only)
    try:
        plain = as_played(plain, make_protocol(results.player, plain), epochs[-1])
    except NoisydtError:  # it has no default target
        plain = replace(plain, temperature=used.temperature)
    words += [each.there.lstrip("-") for each in differences(used, plain)]
    if results.seed != (results.run.seed if results.run else 0):
        words.append(f"seed {results.seed}")
    return Score(
        results.mean,
        results.std,
        results.mean_clipped_return,
        results.human_normalized,
        results.protocol,
        len(results.episodes),
        epochs,
        ", ".join(words),
        [note.text for note in notes_on(results)],
        str(file),
    )


def _listed(place: Path, player: Player, scores: list[Score]) -> ListedRun:
    data = player.dataset
    listed = ListedRun(
        path=str(place),
        game=player.game,
        data=data.variant if data else None,
        sample=bool(data and data.sample),
        facts=data.facts if data else {},
        scores=scores,
    )
    if isinstance(player, OutsideAgent):
        return replace(listed, path=str(place.parent), agent=player.name)
    latest = {k: v for line in logged_lines(place) for k, v in line.items()}
    return replace(
        listed,
        recipe=player.recipe,
        seed=player.seed,
        update=latest.get("update", 0) if place.is_dir() else None,
        total_updates=player.total_updates,
        facts=player.facts,
        loss=latest.get("loss"),
        holdout_loss=latest.get("holdout_loss"),
        holdout_accuracy=latest.get("holdout_accuracy"),
    )


def _differs(run: ListedRun, others: list[ListedRun]) -> dict[str, object]:
    """Settings that follow from the recipe are shown only against runs of that recipe."""
    settings = asdict(make_recipe("paper", run.game, {})).keys()

    def varies(name: str, value: object) -> bool:
        peers = [other for other in others if other.game == run.game and other.facts]
        if name in settings or name == "holdout":
            peers = [p for p in peers if p.recipe and (p.recipe == run.recipe or name == "holdout")]
        return any(peer.facts.get(name) != value for peer in peers)

    return {k: v for k, v in run.facts.items() if k not in IN_OWN_COLUMNS and varies(k, v)}


def as_json(runs: list[ListedRun]) -> str:
    return json.dumps(list(map(asdict, runs)), indent=2)


def runs_table(runs: list[ListedRun]) -> str:
    if not runs:
        return "There are no runs here. Name the folder that holds them, such as studies."
    header = ["GAME", "DATA", "RECIPE", "SEED", "DIFFERS", "UPDATES", "LOSS", "HOLDOUT"]
    rows: list[list[object]] = [[*header, "POINTS", "SCORED WITH", "PATH"]]
    for run in runs:
        own = [
            run.game,
            labelled(run.data or "-", run.sample),
            run.recipe or f"agent {run.agent}",
            "-" if run.seed is None else run.seed,
            " ".join(f"{name}={value}" for name, value in run.differs.items()) or "-",
            "-" if run.update is None else f"{run.update:,}/{run.total_updates:,}",
            "-" if run.loss is None else f"{run.loss:.3f}",
            "-" if run.holdout_accuracy is None else f"{run.holdout_accuracy:.1%}",
        ]
        scores = [[f"{s.mean:.1f} ± {s.std:.1f}", s.conditions] for s in run.scores] or [["-", "-"]]
        rows.append([*own, *scores[0], run.path.removeprefix(os.getcwd() + os.sep)])
        rows += [[*[""] * len(own), *score, ""] for score in scores[1:]]
    return table(rows)
