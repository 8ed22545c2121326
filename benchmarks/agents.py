"""Training and evaluation."""

import json
import subprocess
from pathlib import Path

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.data import ONE, build, checked_root, later_selection, one_variant
from benchmarks.measure import fresh, metrics, noisydt, report, seconds_of
from datasets_spec import open_store
from noisydt.eval.emulator import Game
from noisydt.eval.protocols import make_protocol
from noisydt.eval.request import EvalOptions
from noisydt.training.runs import open_run
from oracles.examples import REPOSITORY
from oracles.plain_model import plain_logits


def train(store: str, updates: int, *options: str):
    return noisydt("train", store, f"--out={fresh('run')}", f"--max-steps={updates}", *options)


def update_seconds(run: str) -> float:
    lines = metrics(run)
    return sum(line["seconds"] for line in lines) / lines[-1]["update"]


def d3rlpy_seconds() -> float:
    python = REPOSITORY / ".venv-d3rlpy/bin/python"
    episode, file = open_store(inputs.recorded()).episode(0), inputs.FOLDER / "episode.npz"
    np.savez(
        file, frames=episode.frames, actions=episode.actions.astype(int), rewards=episode.rewards
    )
    script = Path(__file__).with_name("d3rlpy_side.py")
    return float(
        subprocess.check_output([python, "-P", script, file], stderr=subprocess.DEVNULL).split()[-1]
    )


def update() -> None:
    baseline = d3rlpy_seconds()
    report("d3rlpy's update", f"{baseline:.3f} s")
    for precision in ("bfloat16", "float32"):
        updates = 2000 if torch.cuda.is_available() else 12
        done = train(one_variant().path, updates, f"--set=precision={precision}")
        ours = update_seconds(done.path)
        report(
            f"a paper update, {precision}",
            f"{ours:.4f} s, {baseline / ours:.1f}×, {done.gigabytes:.2f} GB",
        )


@torch.no_grad()
def published_decisions(run: str, count: int = 400) -> float:
    """Decisions a second: one episode, and the whole window encoded again for each."""
    opened = open_run(run)
    weights = opened.checkpoints()[-1].weights
    game = Game(inputs.GAME, make_protocol(opened.config, EvalOptions()), seed=0)

    def play() -> None:
        stacks, actions = torch.zeros(1, 30, 4, 84, 84), torch.zeros(1, 30, dtype=torch.long)
        for _ in range(count):
            newest = torch.cat([stacks[:, -1, 1:], torch.from_numpy(game.frame)[None, None]], 1)
            stacks = torch.cat([stacks[:, 1:], newest[:, None]], 1)
            logits = plain_logits(
                weights, opened.config.settings, torch.ones(1, 30), stacks, actions, actions[:, 0]
            )
            actions = torch.cat([actions[:, 1:], logits[:, -1].softmax(-1).multinomial(1)], 1)
            game.send(int(actions[0, -1]))
            game.receive()

    return count / seconds_of(play)


def evaluation() -> None:
    run = train(inputs.recorded(), 5, "--set=epoch_updates=1").path
    baseline, done = published_decisions(run), noisydt("eval", run)
    steps = sum(episode["steps"] for episode in json.loads(Path(done.path).read_text())["episodes"])
    rate = steps / done.seconds
    report("published evaluation", f"{baseline:.0f} decisions/s")
    report(
        "25 episodes, start-up included",
        f"{done.seconds:.1f} s, {rate:.0f} decisions/s, {rate / baseline:.1f}×",
    )


def precision() -> None:
    for name in ("bfloat16", "float32"):
        run = train(inputs.recorded(), 1000, "--recipe=small", f"--set=precision={name}").path
        losses = [line["loss"] for line in metrics(run)]
        report(
            f"small recipe's loss, {name}",
            f"{np.mean(losses[-4:]):.3f} after 1,000 updates",
        )


def scale() -> None:
    one, later = one_variant(), later_selection()
    large = build(inputs.dopamine(), checked_root("scratch"), *ONE, "--steps=5M")
    report(
        "5 million steps",
        f"{large.seconds:.0f} s, {large.seconds / later.seconds:.1f}×, {large.gigabytes:.2f} GB",
    )
    # Long enough to use up the first pool and load the second.
    small, pooled = (train(done.path, 5000, "--recipe=small") for done in (one, large))
    report(
        "training on it",
        f"{small.seconds / pooled.seconds:.0%} of the speed, {pooled.gigabytes:.2f} GB",
    )
    fresh("scratch")
