"""`evaluate`: scores each of a run's checkpoints, and writes the results."""

import json
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from datasets_spec.errors import NoisydtError, require_version, whole_number
from datasets_spec.games import CHANGED_ROMS, MAX_EPISODE_STEPS, PAPER_GAMES
from datasets_spec.layout import digest
from datasets_spec.notes import HOLDS_PARTS, holds_parts
from datasets_spec.support.places import Location, Place, output_file
from datasets_spec.support.terminal import progress_bar, say
from datasets_spec.variants import CLEAN, Choice, parse_variants
from noisydt.eval.curves import choose_targets, curve_lines, describe_curve, write_plot
from noisydt.eval.episodes import Episode, play
from noisydt.eval.policy import Policy
from noisydt.eval.protocols import Protocol, make_protocol, range_notes
from noisydt.training.hardware import best_device, side_by_side, uses_bfloat16
from noisydt.training.runs import Checkpoint, Run, open_run

FORMAT_VERSION = 1
GROUP_EPISODES = 16

Match = tuple[Checkpoint, Protocol]


def evaluate(
    run: Location,
    protocol: str | None = None,
    *,
    episodes: int = 5,
    seed: int | None = None,
    target: float | None = None,
    temperature: float | None = None,
    noise: str | None = None,
    strength: float | None = None,
    final_only: bool = False,
    max_episode_steps: int | None = None,
    video: Location | None = None,
    curve: Location | None = None,
    curve_targets: Choice = None,
    out: Location | None = None,
) -> Path:
    """The results' JSON file. The arguments are `noisydt eval`'s."""
    opened = open_run(run)
    screens, *others = parse_variants(noise, 0 if noise in (None, "none", "clean") else 1, strength)
    if others:
        raise NoisydtError("One evaluation takes one noise. Run it once for each.")
    rules = make_protocol(opened, protocol, target, max_episode_steps, temperature)
    rules = replace(rules, screens=screens)
    targets = (
        choose_targets(opened, rules, curve_targets) if curve or curve_targets is not None else []
    )
    seed = opened.config["seed"] if seed is None else whole_number("seed", seed, 0)
    episodes = whole_number("episodes", episodes, 1)
    checkpoints = opened.checkpoints(final_only)
    if not checkpoints:
        raise NoisydtError(f"{opened.folder} has no checkpoint yet. Let `noisydt train` go on.")
    unique = digest([asdict(rules), episodes, [c.updates for c in checkpoints], *targets])[:8]
    file = output_file(
        out or opened.folder / f"eval-{rules.name}-seed{seed}-{unique}.json", ".json"
    )
    if file.exists() and b'"protocol_settings"' not in file.read_bytes():
        raise NoisydtError(f"{file} exists, and holds no results to replace. Give another --out.")
    video_file = output_file(video, ".mp4") if video else None
    plot_file = output_file(curve, ".png") if curve else None

    scored = {checkpoint: (checkpoint, rules) for checkpoint in checkpoints}
    asked = {each: (checkpoints[-1], replace(rules, target=each)) for each in targets}
    by_match = _play_all(opened, [*scored.values(), *asked.values()], episodes, seed)
    played = {checkpoint: by_match[match] for checkpoint, match in scored.items()}
    results = _normalize(_results(opened, rules, seed, played))
    if targets:
        results["curve"] = describe_curve(
            opened, rules, {each: by_match[asked[each]] for each in targets}
        )
    Place.at(file).write(json.dumps(results, indent=2).encode())
    if plot_file:
        write_plot(plot_file, results)
        say(f"The curve: {plot_file}")
    if video_file:
        from noisydt.eval.video import write_video  # slow to import

        # The median episode: the best one would flatter the agent.
        typical = sorted(played[checkpoints[-1]], key=lambda e: e.score)[episodes // 2]
        title = f"{results['game']}, {typical.score:g} points, {rules.name} protocol"
        title += ", trained on sample data" * results["sample"]
        write_video(video_file, results["game"], rules, typical, title)
    return file


def _play_all(run: Run, matches: list[Match], count: int, seed: int) -> dict[Match, list[Episode]]:
    """A checkpoint meets the same emulator seeds under every protocol."""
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
        model = run.new_model().to(best_device())
        model.load_state_dict(checkpoint.weights)
        policy = Policy(model, len(episodes), uses_bfloat16(run.recipe.precision, best_device()))
        for ended in play(policy, run.dataset["game"], protocol, episodes):
            bar.update(ended)

    bar = progress_bar("Evaluate", count * len(played), "episode")
    # Even one group leaves half the cores to the emulator.
    with bar, side_by_side(max(2, len(groups))) as map_groups:
        list(map_groups(play_group, groups))
    return played


def human_normalized(results: dict[str, Any], epoch: int | None = None) -> float | None:
    """None if a lowered step limit cut a game short: the reference scores are of whole games."""
    episodes = [each for each in results["episodes"] if epoch in (None, each["epoch"])]
    reference = PAPER_GAMES.get(results["game"])
    is_lowered = results["protocol_settings"]["max_steps"] < MAX_EPISODE_STEPS
    if not reference or (is_lowered and not all(each["terminated"] for each in episodes)):
        return None
    gain = np.mean([each["score"] for each in episodes]) - reference.random_score
    return float(gain / (reference.human_score - reference.random_score))


def read_results(file: Path) -> dict[str, Any]:
    """With what today's release knows of results that an earlier one wrote."""
    results = json.loads(file.read_bytes())
    require_version(results["format_version"], FORMAT_VERSION, str(file))
    if holds_parts(results["run"]["dataset"]) and HOLDS_PARTS.text not in results["notes"]:
        results["notes"].insert(0, HOLDS_PARTS.text)
    return _normalize(results)


def _normalize(results: dict[str, Any]) -> dict[str, Any]:
    for part in (results, *results["epochs"]):
        part["human_normalized"] = human_normalized(results, part.get("epoch"))
    return results


def _statistics(episodes: list[Episode]) -> dict[str, Any]:
    scores = np.array([episode.score for episode in episodes])
    return {
        "mean": scores.mean(),
        "std": scores.std(),
        "mean_clipped_return": np.mean([episode.clipped_return for episode in episodes]),
    }


def _results(
    run: Run, protocol: Protocol, seed: int, played: dict[Checkpoint, list[Episode]]
) -> dict[str, Any]:
    game = run.dataset["game"]
    everything = [episode for episodes in played.values() for episode in episodes]
    updates = list(played)[-1].updates
    return {
        "format_version": FORMAT_VERSION,
        "game": game,
        "sample": run.dataset["sample"],
        "protocol": protocol.name,
        **_statistics(everything),
        "notes": _notes(run, protocol, updates, everything),
        "complete": updates == run.total_updates,
        "seed": seed,
        "protocol_settings": asdict(protocol),
        "epochs": [
            {"epoch": checkpoint.epoch, "updates": checkpoint.updates} | _statistics(episodes)
            for checkpoint, episodes in played.items()
        ],
        "episodes": [
            {
                "epoch": checkpoint.epoch,
                "score": episode.score,
                "clipped_return": episode.clipped_return,
                "steps": len(episode.actions),
                "terminated": episode.terminated,
                "seed": episode.seed,
            }
            for checkpoint, episodes in played.items()
            for episode in episodes
        ],
        "run": run.config,
        "device": best_device().type,
        "bfloat16": uses_bfloat16(run.recipe.precision, best_device()),
        "versions": {name: version(name) for name in ("noisydt", "ale-py", "torch")},
    }


def _notes(run: Run, protocol: Protocol, updates: int, episodes: list[Episode]) -> list[str]:
    """What a reader must know before quoting the score."""
    dataset, notes = run.dataset, []
    if holds_parts(dataset):
        notes.append(HOLDS_PARTS.text)
    if dataset["sample"]:
        notes.append("Trained on sample data, not DQN-Replay: this does not reproduce the paper.")
    elif dataset["game"] in CHANGED_ROMS:
        notes.append(f"The emulator's {dataset['game']} ROM differs from the one the data used.")
    if updates < run.total_updates:
        notes.append(f"Training is unfinished: {updates:,} of {run.total_updates:,} updates.")
    if (screens := protocol.screens) != CLEAN:
        notes.append(f"The agent saw {screens.noise} noise of strength {screens.strength:g}.")
    if protocol.clipped and protocol.temperature != run.recipe.temperature:
        notes.append(
            f"Actions were sampled at temperature {protocol.temperature:g}, not the run's."
        )
    if not protocol.clipped:
        notes.append(
            f"The target, {protocol.target:g}, is in game points. The data's returns are clipped "
            f"rewards, and its best is {dataset['return_percentiles'][-1]:g}."
        )
    notes += range_notes(run, protocol, [protocol.target])
    if cut := sum(not episode.terminated for episode in episodes):
        if protocol.max_steps < MAX_EPISODE_STEPS:
            meaning = f"lowered from {MAX_EPISODE_STEPS:,}. Their scores are not of whole games"
        else:
            meaning = "the standard 30 minutes of play"
        notes.append(f"{cut} episode(s) hit the limit of {protocol.max_steps:,} steps, {meaning}.")
    return notes


def summary(file: Path) -> str:
    results = read_results(file)
    dataset, rules = results["run"]["dataset"], results["protocol_settings"]

    def row(label: str, part: dict[str, Any]) -> str:
        normalized = part["human_normalized"]
        return (
            f"{label:>5} {part['mean']:>10.2f} ± {part['std']:<9.2f}"
            f"{'n/a' if normalized is None else f'{normalized:.1%}':>17}"
            f"{part['mean_clipped_return']:>16.2f}"
        )

    return "\n".join(
        [
            f"{results['game']}, {dataset['variant']}, {results['run']['recipe']} recipe, "
            f"{results['protocol']} protocol, target {rules['target']:g}",
            f"epoch {'game points':^22} human-normalised  clipped return",
            *(row(str(epoch["epoch"]), epoch) for epoch in results["epochs"]),
            row("all", results),
            f"Mean ± standard deviation of {len(results['episodes'])} episode(s). "
            f"The dataset's mean clipped return is {dataset['mean_return']:.2f}.",
            *results["notes"],
            *curve_lines(results),
        ]
    )
