"""--checkpoints, --replay-run, --top and --holdout."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datasets_spec import NoisydtError, open_store
from noisydt import run_study, train, write_report
from noisydt.pipeline.request import DataOptions, checkpoint_ranges
from noisydt.training.batches import Batch
from noisydt.training.runs import open_run
from oracles.plain_model import plain_logits
from oracles.server import serving
from oracles.shards import make_episodes, write_dopamine, write_unplugged
from tests.conftest import TINY
from tests.stores import arrays, assert_same_episodes, stored_episodes
from tests.test_commands import invoke, made


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (49, "49"),
        (" 49, 1 25", "1,25,49"),
        ("0 \u2013 9", "0-9"),
        (range(40, 49), "40-48"),
        ("ALL", None),
    ],
)
def test_checkpoints_as_people_type_them(typed, clean):
    assert DataOptions(checkpoints=typed).checkpoints == clean


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), min_size=1))
def test_any_list_of_ranges_names_its_numbers(spans):
    typed = ", ".join(f"{low}-{low + more}" if more else str(low) for low, more in spans)
    clean = DataOptions(checkpoints=typed).checkpoints
    found = {number for span in checkpoint_ranges(clean) for number in span}
    assert found == {low + n for low, more in spans for n in range(more + 1)}
    assert DataOptions(checkpoints=clean).checkpoints == clean


@pytest.mark.parametrize(
    "typed",
    [
        *({"checkpoints": each} for each in ("9-0", "-1", "1.5", "", "last")),
        *({"replay_run": each} for each in (0, "1,6", "1.0")),
        *({"top": each} for each in (10, 0, "ten", "0,1")),
    ],
)
def test_unclear_splits_are_refused(typed):
    with pytest.raises(NoisydtError, match="must be"):
        DataOptions(**typed)


def test_only_the_named_checkpoints(build, logged):
    assert_same_episodes(stored_episodes(build(checkpoints="0,2")), logged[0] + logged[2])
    beyond = open_store(build(checkpoints="1-49"))
    assert [note.text for note in beyond.info.notes] == ["Of checkpoints 1-49, there are only 1-2."]
    with pytest.raises(NoisydtError, match="no checkpoint 49, only 0-2"):
        build(checkpoints="1,49")


def test_the_sample_records_only_the_named_checkpoints(build):
    store = arrays(build(source="sample", steps=400, checkpoints="0,1", replay_run="2,4"))
    assert set(store["meta/checkpoint"]) <= {0, 1} and set(store["meta/replay_run"]) == {2, 4}


@pytest.mark.parametrize("over_http", [False, True])
def test_equal_steps_from_each_run(build, tmp_path, over_http):
    runs = {1: [make_episodes([10] * 60, 1)], 3: [make_episodes([20] * 9, n) for n in (2, 3, 4)]}
    for run, checkpoints in runs.items():
        write_unplugged(tmp_path / "in/Breakout", checkpoints, run=run)
    with serving(tmp_path / "in", index_pages=False) as server:
        source = server.url if over_http else tmp_path / "in"
        store = build("shot", 0.5, source=source, steps=600, replay_run="all")
        assert store == build("shot", 0.5, source=source, steps=600, replay_run=[3, 1])
        with pytest.raises(NoisydtError, match="no run 2"):
            build(source=source, replay_run="1-3")
        again = made(*shlex.split(open_store(store).build_command)[1:])
    found, clean = arrays(store), stored_episodes(store.with_name("clean.zarr"))
    run_of_step = np.repeat(found["meta/replay_run"], list(map(len, clean)))
    assert np.bincount(run_of_step).tolist() == [0, 300, 0, 300] and again == store
    assert set(run_of_step[found["data/noisy"]]) == {1, 3}
    for episode, run in zip(clean, found["meta/replay_run"], strict=True):
        assert episode.key in [each.key for checkpoint in runs[run] for each in checkpoint]
    assert invoke("verify", store).exit_code == invoke("rm", store).exit_code == 0


def naive_top(episodes, share):
    kept, room = [], share * sum(map(len, episodes))
    for episode in sorted(episodes, key=lambda each: -each.rewards.sum()):
        if (room := room - len(episode)) < 0:
            return kept
        kept.append(episode)


def test_the_top_share_is_of_the_selection(build, tmp_path):
    source = write_dopamine(tmp_path / "in", [make_episodes(range(5, 25), n) for n in range(3)])
    selected = stored_episodes(build(source=source, steps=400))
    top = stored_episodes(build(source=source, steps=400, top="30%"))
    assert_same_episodes(top, naive_top(selected, 0.3))
    assert build(source=source, top="100%") == build(source=source)
    with pytest.raises(NoisydtError, match="best episode alone"):
        build(source=source, top="0.1%")


def test_splits_of_real_breakout_are_those_of_a_loop_over_the_tapes(build, dqn_replay, tmp_path):
    numbers, steps = ["10", "39", "40", "43", "45", "48"], 4000
    render = [sys.executable, dqn_replay / "render.py", "Breakout", "in", f"--steps={6 * steps}"]
    subprocess.run([*render, "--checkpoints", *numbers], check=True)
    tape, taped, taken = np.load(dqn_replay / "Breakout.npz"), [], dict.fromkeys(numbers, 0)
    actions, rewards = (np.split(tape[name], tape["ends"][:-1]) for name in ("actions", "rewards"))
    for number, own, earned in zip(map(str, tape["checkpoint"]), actions, rewards, strict=True):
        if taken.get(number, steps) < steps:
            taken[number] += len(own)
            taped.append((int(number), earned.sum(), own.tolist()))

    def stored(**split):
        return sorted(
            each.actions.tolist() for each in stored_episodes(build(source="in", **split))
        )

    assert stored(checkpoints="40-48") == sorted(own for n, _, own in taped if 40 <= n <= 48)
    best, room = [], 0.1 * sum(taken.values())
    for _, _, own in sorted(taped, key=lambda episode: -episode[1]):
        if (room := room - len(own)) >= 0:
            best.append(own)
    assert stored(top="10%") == sorted(best) and best


@pytest.fixture
def many(build, tmp_path):
    source = write_dopamine(tmp_path / "in", [make_episodes([3, 9, 14, 22] * 10)])
    return open_store(build("impulse", 0.5, source=source))


def test_a_holdout_is_never_trained_on_and_is_scored_step_by_step(many, monkeypatch):
    seen, of = set(), Batch.of

    def watched(windows, *rest):
        if not torch.is_inference_mode_enabled():
            seen.update(frame.tobytes() for frame in windows.observations[:, :, -1][windows.mask])
        return of(windows, *rest)

    monkeypatch.setattr(Batch, "of", watched)
    run = open_run(train(many, holdout="20%", settings=TINY | {"precision": "float32"}))
    kept, held = map(many.load, many.split(0.2))
    assert seen == {frame.tobytes() for frame in kept.frames}
    assert len(held) == pytest.approx(96, abs=11) and held.noisy.mean() == pytest.approx(
        0.5, abs=0.15
    )
    checkpoint, losses, hits = run.checkpoint(), [], []
    assert checkpoint.updates == 2 * -(-len(kept) // 8)
    for step, timestep in enumerate(held.timesteps):
        window = held.windows(step - timestep % 5, 5)
        given = window.returns_to_go, window.observations, window.actions.astype(int)
        inputs = map(torch.from_numpy, [*given, window.timesteps[:, 0].astype(int)])
        logits = plain_logits(checkpoint.weights, run.config.settings, *inputs)
        logits = logits[0, timestep - window.timesteps[0, 0]]
        losses.append(-float(logits.log_softmax(0)[int(held.actions[step])]))
        hits.append(int(logits.argmax()) == held.actions[step])
    line = json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert line["holdout_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert line["holdout_accuracy"] == pytest.approx(np.mean(hits))
    with pytest.raises(NoisydtError, match=r"--holdout 0\.2"):
        train(many, out=run.folder, settings=TINY | {"precision": "float32"})
    with pytest.raises(NoisydtError, match="too few to hold out"):
        train(many, holdout="0.1%")


def test_a_study_takes_the_splits_and_never_pools_two(tmp_path):
    source = write_dopamine(tmp_path / "in", [make_episodes([9] * 12, n) for n in range(3)])
    quick = {"steps": "all", "settings": TINY, "episodes": 1, "max_episode_steps": 5, "seeds": 1}
    splits = {"checkpoints": "1-2", "top": "50%", "holdout": "25%"}
    folder, failures = run_study("s", game="Breakout", ratio=0, source=source, **quick, **splits)
    config = open_run(folder / "runs/Breakout/clean/seed0").config
    assert not failures and (config.dataset.steps, config.steps) == (108, 81)
    assert "checkpoints 1-2, top 0.5, holdout 0.25" in write_report(folder).read_text()
    for other in ({"checkpoints": 2}, {"top": 0.4}, {"holdout": 0.1}):
        with pytest.raises(NoisydtError, match="never pooled"):
            run_study("s", **other)
