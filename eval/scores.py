"""`evaluate`: scores a run's checkpoints or anyone's agent, and writes the results."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from datasets_spec.errors import NoisydtError
from datasets_spec.layout import digest
from datasets_spec.reader import open_store
from datasets_spec.support.files import Location, absolute, output_file
from datasets_spec.support.records import plain
from datasets_spec.support.terminal import progress_bar, say
from noisydt.eval.agent import Agent
from noisydt.eval.board import log_scores
from noisydt.eval.curves import describe_curve, write_plot
from noisydt.eval.emulator import SEEDS
from noisydt.eval.episodes import ROWS, AnyAgent, Episode, play
from noisydt.eval.protocols import (
    OutsideAgent,
    Player,
    Protocol,
    agent_name,
    as_played,
    curve_targets,
    make_protocol,
)
from noisydt.eval.request import EvalOptions, EvalRequest, OutsideRequest
from noisydt.eval.results import EpisodeResult, EpochResult, Results, holds_results, statistics
from noisydt.training.config import Dataset, RunConfig
from noisydt.training.hardware import best_device, side_by_side, uses_bfloat16
from noisydt.training.runs import open_run

Played = dict[tuple[int, Protocol], list[Episode]]  # by epoch and protocol
Progress = Callable[[int], object]


@dataclass(frozen=True)
class _Entrant:
    player: Player
    folder: Path
    seed: int
    updates: dict[int, int | None]  # of each epoch to be scored
    play_all: Callable[[Played, Progress], None]
    temperature: float | None = None  # of one of our agents, scored as an outside one


def evaluate(run: Location | AnyAgent, protocol: str | None = None, **options: Any) -> Path:
    """The results' JSON file, for a run's folder or for an agent: see docs/library.md.

    The options are `noisydt eval`'s; `noise` is --test-noise.
    """
    options |= {"protocol": protocol}
    if callable(run):
        given = {name: value for name, value in options.items() if value is not None}
        if isinstance(run, Agent):  # as `noisydt eval` would play it
            own = {"protocol": run.protocol, "target": run.target}
            given = own | {"seed": run.seed, "epoch": run.epoch} | given
        outside = OutsideRequest(**given)
        return _score(_outsider(run, outside), outside)
    options |= {"run": run}
    request = EvalRequest(**options)
    return _score(_own(request), request)


def _own(request: EvalRequest) -> _Entrant:
    run = open_run(request.run)
    saved = [run.checkpoint()] if request.final_only else run.checkpoints() or [run.checkpoint()]
    checkpoints = {checkpoint.epoch: checkpoint for checkpoint in saved}
    seed = run.config.seed if request.seed is None else request.seed

    def play_all(played: Played, progress: Progress) -> None:
        def play_group(group: tuple[int, Protocol, list[Episode]]) -> None:
            epoch, protocol, episodes = group
            agent = Agent(run, checkpoints[epoch], protocol, seed, [e.seed for e in episodes])
            for ended in play(agent, run.config.game, protocol, episodes):
                progress(ended)

        groups = [
            (*match, episodes[start : start + ROWS])
            for match, episodes in reversed(played.items())  # the best play longest
            for start in range(0, len(episodes), ROWS)
        ]
        # A GPU takes one group at a time. On a CPU even one leaves half the cores to the emulator.
        jobs = max(2, len(groups)) if best_device().type == "cpu" else 1
        with side_by_side(jobs) as map_groups:
            list(map_groups(play_group, groups))

    return _Entrant(run.config, run.folder, seed, {c.epoch: c.updates for c in saved}, play_all)


def _outsider(agent: AnyAgent, request: OutsideRequest) -> _Entrant:
    data = agent.config.dataset if isinstance(agent, Agent) else None
    data = Dataset.of(open_store(request.dataset)) if request.dataset else data
    game = data.game if data else request.game
    if not game:
        raise NoisydtError("Give dataset=, the store that the agent learnt from, or else game=.")
    if other := {request.game, agent.game if isinstance(agent, Agent) else None} - {None, game}:
        raise NoisydtError(f"The dataset is of {game}, not of {other.pop()}. Give the agent's own.")
    if request.temperature is not None:
        raise NoisydtError(
            "An agent samples its own actions, so temperature= cannot reach it. For one of ours, "
            "give it to load_agent."
        )
    if isinstance(agent, Agent) and request.protocol != agent.protocol:
        raise NoisydtError(
            f"The agent was loaded for the {agent.protocol} protocol, with its temperature. For "
            f"{request.protocol}, write load_agent(run, {request.protocol!r})."
        )
    name = request.name or agent_name(agent)

    def play_all(played: Played, progress: Progress) -> None:
        for (_, protocol), episodes in played.items():  # in the caller's thread, with its context
            for ended in play(agent, game, protocol, episodes):
                progress(ended)

    folder = absolute(Path("runs", game, f"agent-{quote(name, safe='')[:200]}"))
    player = OutsideAgent(name, game, data)
    temperature = agent.temperature if isinstance(agent, Agent) else None
    return _Entrant(player, folder, request.seed or 0, {request.epoch: None}, play_all, temperature)


def _score(entrant: _Entrant, request: EvalRequest) -> Path:
    player, seed, last = entrant.player, entrant.seed, max(entrant.updates)
    rules = make_protocol(player, request, request.screens())
    if entrant.temperature is not None:
        rules = replace(rules, temperature=entrant.temperature)
    targets = request.curve_targets or (curve_targets(player, rules) if request.curve else ())
    used = as_played(request, rules, last)
    out = _results_file(request.out) if request.out else None
    folder = out.parent if out else output_file(entrant.folder / "eval.json").parent
    video_file = output_file(request.video) if request.video else None
    plot_file = output_file(request.curve) if request.curve else None

    asked = {target: (last, replace(rules, target=target)) for target in targets}
    # A checkpoint meets the same emulator seeds under every protocol.
    played = {
        match: [Episode(int(digest([seed, match[0], n]), 16) % SEEDS) for n in range(used.episodes)]
        for match in [*((epoch, rules) for epoch in entrant.updates), *asked.values()]
    }
    with progress_bar("Evaluate", used.episodes * len(played), "episode") as bar:
        entrant.play_all(played, bar.update)
    results = _results(entrant, rules, used, played)
    if targets:
        curve = describe_curve(player, rules, {t: played[match] for t, match in asked.items()})
        results = replace(results, curve=curve)
    # Two agents of one name are told apart by how they played.
    who = entrant.updates[last] or [asdict(player), *map(asdict, played[last, rules])]
    unique = digest([plain(rules), used.changed(), who, *targets])[:8]
    name = f"eval-{rules.name}-seed{seed}-{unique}"
    file = out or folder / f"{name}.json"
    results.write(file)
    if entrant.folder.exists():
        log_scores(entrant.folder, name, results)
    if plot_file and results.curve:
        write_plot(plot_file, results, results.curve)
        say(f"The curve: {plot_file}")
    if video_file:
        from noisydt.eval.video import write_video  # slow to import

        # The median episode: the best one would flatter the agent.
        typical = sorted(played[last, rules], key=lambda e: e.score)[request.episodes // 2]
        write_video(video_file, results, typical)
    return file


def _results_file(location: Location) -> Path:
    file = output_file(location)
    if file.exists() and not holds_results(file):
        raise NoisydtError(f"{file} exists, and holds no results to replace. Give another --out.")
    return file


def _results(
    entrant: _Entrant, protocol: Protocol, options: EvalOptions, played: Played
) -> Results:
    player, epochs, episodes = entrant.player, [], []
    for epoch, updates in entrant.updates.items():
        scored = [
            EpisodeResult(epoch, e.score, e.clipped_return, len(e.actions), e.terminated, e.seed)
            for e in played[epoch, protocol]
        ]
        figures = vars(statistics(player.game, protocol, scored))
        epochs.append(EpochResult(epoch=epoch, updates=updates, **figures))
        episodes += scored
    run = player if isinstance(player, RunConfig) else None
    return Results(
        **vars(statistics(player.game, protocol, episodes)),
        game=player.game,
        sample=bool(player.dataset and player.dataset.sample),
        protocol=protocol.name,
        notes=[],
        complete=not run or epochs[-1].updates == run.total_updates,
        seed=entrant.seed,
        protocol_settings=protocol,
        options=options,
        epochs=epochs,
        episodes=episodes,
        run=run,
        agent=player if isinstance(player, OutsideAgent) else None,
        device=best_device().type if run else None,
        bfloat16=uses_bfloat16(run.settings.precision, best_device()) if run else None,
        versions={name: version(name) for name in ("noisydt", "ale-py", "torch")},
    )
