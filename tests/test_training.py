import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from datasets_spec import NoisydtError, open_store
from noisydt import train
from noisydt.training.batches import IGNORED, Batches
from noisydt.training.runs import open_run
from oracles.shards import Logged, write_dopamine
from tests.conftest import TINY
from tests.stores import COMMAND, arrays, flip_a_bit, noisydt

SHORT = TINY | {"epoch_updates": 6}


def weights(run, epoch):
    return torch.load(run / f"epoch-{epoch}.pt")["model"]


def same_weights(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def batches(store, pool_steps, context=1, seed=0):
    return Batches(open_store(store), 64, context, seed, pool_steps, torch.Tensor.cpu)


@pytest.mark.parametrize("pool_steps", [10**6, 400])
def test_each_pass_visits_every_step_once_in_a_new_order(store, pool_steps):
    frames = arrays(store)["data/frames"]
    step_of = {frame.tobytes(): step for step, frame in enumerate(frames)}

    def visits(start):
        return [
            [step_of[stack[0, -1].numpy().tobytes()] for stack in batch.inputs()[1]]
            for batch in itertools.islice(batches(store, pool_steps).starting_at(start), 48 - start)
        ]

    stream = visits(0)
    first, second = np.concatenate(stream[:24]), np.concatenate(stream[24:])
    assert sorted(first) == sorted(second) == list(range(1500))
    assert (first == second).mean() < 0.05 and (np.diff(first) == 1).mean() < 0.05
    assert all(visits(start) == stream[start:] for start in (7, 23, 24, 37))


def test_pools_bound_the_memory(store):
    held = [len(batch.frames) for batch in itertools.islice(batches(store, 200).starting_at(0), 48)]
    assert max(held) < 200 + 2 * 493


def test_places_beyond_a_short_episode_carry_no_loss(store):
    stream = itertools.islice(batches(store, 10**6, context=5).starting_at(0), 24)
    ignored = sum(int((batch.targets == IGNORED).sum()) for batch in stream)
    assert ignored == sum(length * (5 - length) for length in (1, 2, 3, 4))


def test_a_run_leaves_its_config_checkpoints_and_metrics(store):
    run = train(store, settings=TINY | {"batch_size": 64})
    config = json.loads((run / "config.json").read_text())
    assert config["dataset"]["identity"] == open_store(store).identity
    assert config["settings"]["learning_rate"] == 6e-4 and config["format_version"] == 1
    assert [(c.epoch, c.updates) for c in open_run(run).checkpoints()] == [(1, 24), (2, 48)]
    board = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in board] == pytest.approx([m["loss"] for m in metrics(run)])
    assert not same_weights(weights(run, 1), weights(run, 2))


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_a_paused_run_resumes_to_the_same_weights(store, recipe):
    unbroken = train(store, recipe, out="unbroken", settings=SHORT)
    moved = shutil.copytree(store, "moved.zarr")
    for stop, dataset in [(2, store), (6, store), (7, moved), (None, store), (None, store)]:
        paused = train(dataset, recipe, out="paused", max_steps=stop, settings=SHORT)
    assert all(same_weights(weights(paused, n), weights(unbroken, n)) for n in (1, 2))
    other = train(store, recipe, seed=1, settings=SHORT)
    assert not same_weights(weights(other, 2), weights(unbroken, 2))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_resumes_to_the_same_weights(store, tmp_path, how):
    settings = TINY | {"epochs": 3, "epoch_updates": 70}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    command = [*COMMAND, "train", store, "--out=killed", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "killed/state.pt").exists():
            time.sleep(0.005)
        process.send_signal(how)
        assert "Traceback" not in process.stderr.read()
    assert not (tmp_path / "killed/epoch-3.pt").exists()
    resumed, unbroken = (train(store, out=out, settings=settings) for out in ("killed", "unbroken"))
    assert same_weights(weights(resumed, 3), weights(unbroken, 3))
    updates = [line["update"] for line in metrics(resumed)]
    assert updates == sorted(set(updates))


def test_another_config_never_touches_a_run(store, tmp_path):
    run = train(store, out="run", max_steps=3, settings=SHORT)
    before = {file: file.read_bytes() for file in run.glob("*.*")}
    for dataset, options, message in [
        (store, {"seed": 1}, r"made with --seed 0\."),
        (store, {"settings": SHORT | {"dropout": 0}}, r"made with --set dropout=0\.1\."),
        (store, {"recipe": "fast"}, r"made with --recipe paper\."),
        (store.parent / "clean.zarr", {}, "dataset"),
        (store, {"max_steps": 2}, "already at update 3"),
    ]:
        with pytest.raises(NoisydtError, match=message):
            train(dataset, out="run", **{"settings": SHORT} | options)
    with filelock.FileLock(run / ".lock"), pytest.raises(NoisydtError, match="being trained"):
        train(store, out="run", settings=SHORT)
    assert before == {file: file.read_bytes() for file in run.glob("*.*")}
    with pytest.raises(NoisydtError, match="not empty"):
        train(store, out=tmp_path, settings=SHORT)


def test_a_finished_run_needs_no_state_and_is_not_trained_over(store):
    run = train(store, settings=SHORT)
    (run / "state.pt").unlink()
    with pytest.raises(NoisydtError, match="already at update 12"):
        train(store, settings=SHORT, max_steps=3)
    assert train(store, settings=SHORT) == run and not (run / "state.pt").exists()


def test_a_damaged_or_hostile_checkpoint_is_refused(store, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    run = train(store, settings=SHORT)
    flip_a_bit(run / "epoch-1.pt")
    (run / "epoch-2.pt").unlink()
    torch.save({"model": Trap()}, run / "epoch-2.pt")
    for name in ("epoch-1.pt", "epoch-2.pt"):
        with pytest.raises(NoisydtError, match="damaged"):
            open_run(run).load(run / name)
    assert not (tmp_path / "ran").exists()


def test_divergence_is_an_error_and_leaves_no_checkpoint(store, tmp_path):
    with pytest.raises(NoisydtError, match="diverged"):
        train(store, out="run", settings=SHORT | {"learning_rate": 1e30})
    assert not list(tmp_path.glob("run/*.pt"))


def test_the_paper_recipe_says_how_long_it_will_take(store, capsys):
    train(store, max_steps=1, settings=SHORT)
    assert "RECIPE=fast" in capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["paper", "fast", "small"])
def test_training_learns_an_action_that_takes_both_the_screen_and_the_return(build, recipe):
    random, episodes = np.random.default_rng(0), []
    for good in [0, 1] * 20:
        sides = random.integers(2, size=12)
        frames = np.zeros((12, 84, 84), np.uint8)
        frames[sides == 0, 20:60, :30] = frames[sides == 1, 20:60, -30:] = 200
        episodes.append(Logged(frames, 2 * good + sides, np.float32([0] * 11 + [good])))
    store = build(source=write_dopamine(Path("logs"), [episodes]))
    small = {"context": 1, "layers": 1, "width": 32, "batch_size": 32}
    small |= {"keypoints": 8} if recipe == "fast" else {"channels": 4}
    short = {"epochs": 1, "epoch_updates": 200, "warmup_actions": 0, "learning_rate": 0.003}
    # Either input alone leaves a loss of ln 2.
    assert metrics(train(store, recipe, settings=small | short))[-1]["loss"] < 0.1


def test_blank_and_broken_lines_in_the_metrics_are_dropped(store):
    run = train(store, max_steps=6, settings=SHORT)
    (run / "metrics.jsonl").write_text(f"\n{(run / 'metrics.jsonl').read_text()}\n[]\n{{")
    assert [line["update"] for line in metrics(train(store, settings=SHORT))] == [6, 12]


@pytest.mark.parametrize("room", [60, 200], ids=["for no header", "for no event"])
def test_a_full_disk_under_tensorboard_gets_one_message(store, room):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    run = train(store, out="run", max_steps=1, settings=SHORT)
    (run / "metrics.jsonl").unlink()
    flags = [f"--set={name}={value}" for name, value in SHORT.items()]
    done = noisydt("train", store, "--out=run", *flags, preexec_fn=small_disk)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Free some space" in done.stderr.splitlines()[-1]
    assert room == 60 or room in [file.stat().st_size for file in (run / "tensorboard").iterdir()]
