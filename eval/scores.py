"""`evaluate`: scores each of a run's checkpoints, and writes the results."""

from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from datasets_spec.errors import NoisydtError
from datasets_spec.layout import digest
from datasets_spec.support.files import Location, output_file
from datasets_spec.support.terminal import progress_bar, say
from noisydt.eval.curves import describe_curve, write_plot
from noisydt.eval.episodes import Episode, play
from noisydt.eval.policy import Policy
from noisydt.eval.protocols import Protocol, as_played, curve_targets, make_protocol
from noisydt.eval.request import EvalOptions, EvalRequest
from noisydt.eval.results import EpisodeResult, EpochResult, Results, statistics
from noisydt.training.config import RunConfig
from noisydt.training.hardware import best_device, side_by_side, uses_bfloat16
from noisydt.training.runs import Checkpoint, Run, open_run

GROUP_EPISODES = 16

Match = tuple[Checkpoint, Protocol]


def evaluate(run: Location, protocol: str | None = None, **options: Any) -> Path:
    """The results' JSON file. The options are `noisydt eval`'s; `noise` is --test-noise."""
    options |= {"run": run, "protocol": protocol}
    request = EvalRequest(**options)
    opened = open_run(request.run)
    config = opened.config
    rules = make_protocol(config, request, request.screens())
    targets = request.curve_targets or (curve_targets(config, rules) if request.curve else ())
    seed = config.seed if request.seed is None else request.seed
    checkpoints = opened.checkpoints(request.final_only)
    if not checkpoints:
        raise NoisydtError(f"{opened.folder} has no checkpoint yet. Let `noisydt train` go on.")
    last = checkpoints[-1]
    used = as_played(request, rules, last.epoch)
    unique = digest([asdict(rules), used.changed(), last.updates, *targets])[:8]
    file = _results_file(
        request.out or opened.folder / f"eval-{rules.name}-seed{seed}-{unique}.json"
    )
    video_file = output_file(request.video) if request.video else None
    plot_file = output_file(request.curve) if request.curve else None

    asked = {target: (last, replace(rules, target=target)) for target in targets}
    matches = [*((checkpoint, rules) for checkpoint in checkpoints), *asked.values()]
    played = _play_all(opened, matches, used, seed)
    results = _results(config, rules, used, seed, {c: played[c, rules] for c in checkpoints})
    if targets:
        curve = describe_curve(config, rules, {t: played[match] for t, match in asked.items()})
        results = replace(results, curve=curve)
    results.write(file)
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
    if file.exists() and b'"protocol_settings"' not in file.read_bytes():
        raise NoisydtError(f"{file} exists, and holds no results to replace. Give another --out.")
    return file


def _play_all(
    run: Run, matches: list[Match], options: EvalOptions, seed: int
) -> dict[Match, list[Episode]]:
    """A checkpoint meets the same emulator seeds under every protocol."""
    count, device = options.episodes, best_device()
    # 31 bits: the emulator's seed is a signed integer, and a negative one means "any".
    played = {
        match: [Episode(int(digest([seed, match[0].epoch, n]), 16) % 2**31) for n in range(count)]
        for match in matches
    }
    groups = [
        (match, episodes[start : start + GROUP_EPISODES])
        for match, episodes in reversed(played.items())  # the best play longest
        for start in range(0, count, GROUP_EPISODES)
    ]

    def play_group(group: tuple[Match, list[Episode]]) -> None:
        (checkpoint, protocol), episodes = group
        model = run.new_model().to(device)
        model.load_state_dict(checkpoint.weights)
        policy = Policy(model, len(episodes), uses_bfloat16(run.config.settings.precision, device))
        for ended in play(policy, run.config.dataset.game, protocol, episodes):
            bar.update(ended)

    bar = progress_bar("Evaluate", count * len(played), "episode")
    # Even one group leaves half the cores to the emulator.
    with bar, side_by_side(max(2, len(groups))) as map_groups:
        list(map_groups(play_group, groups))
    return played


def _results(
    config: RunConfig,
    protocol: Protocol,
    options: EvalOptions,
    seed: int,
    played: dict[Checkpoint, list[Episode]],
) -> Results:
    game, epochs, episodes = config.dataset.game, [], []
    for checkpoint, own in played.items():
        scored = [
            EpisodeResult(
                checkpoint.epoch, e.score, e.clipped_return, len(e.actions), e.terminated, e.seed
            )
            for e in own
        ]
        figures = vars(statistics(game, protocol, scored))
        epochs.append(EpochResult(epoch=checkpoint.epoch, updates=checkpoint.updates, **figures))
        episodes += scored
    return Results(
        **vars(statistics(game, protocol, episodes)),
        game=game,
        sample=config.dataset.sample,
        protocol=protocol.name,
        notes=[],
        complete=epochs[-1].updates == config.total_updates,
        seed=seed,
        protocol_settings=protocol,
        options=options,
        epochs=epochs,
        episodes=episodes,
        run=config,
        device=best_device().type,
        bfloat16=uses_bfloat16(config.settings.precision, best_device()),
        versions={name: version(name) for name in ("noisydt", "ale-py", "torch")},
    )
