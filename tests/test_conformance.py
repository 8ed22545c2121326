"""Against Dopamine itself, both ways. `make conformance` installs it and runs these."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from datasets_spec import open_store
from pipeline import sample
from tests.shards import make_episode
from tests.stores import REPOSITORY, assert_same_episodes, stored_episodes

pytestmark = pytest.mark.conformance

# Eight episodes of 20 steps, 23 rows each: capacity, steps at which to save, time-outs, whole ones.
CASES = {
    "partly filled": (400, [150], [], range(7)),
    "wrapped": (100, [160], [], range(4, 8)),
    "overlapping": (100, [50, 70, 110, 160], [], range(8)),
    "lap missing": (60, [45, 160], [], [0, 1, 6, 7]),
    "timed out": (100, [60, 110, 160], [1, 2, 4, 7], range(8)),
}


def dopamine(*jobs):
    python = REPOSITORY / os.environ["DOPAMINE_PYTHON"]
    script = Path(__file__).with_name("dopamine_side.py")
    done = subprocess.run([python, "-P", script, json.dumps(jobs)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def all_stacks(steps):
    return steps.windows(range(len(steps)), 1).observations[:, 0]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    cases, jobs = {}, []
    for name, (capacity, saves, timed_out, _) in CASES.items():
        folder, random = tmp_path_factory.mktemp("logs"), np.random.default_rng(0)
        episodes = [make_episode(random, 20, n not in timed_out) for n in range(8)]
        columns = {
            column: np.concatenate([getattr(episode, column) for episode in episodes])
            for column in ("frames", "actions", "rewards")
        }
        end = np.arange(160) % 20 == 19
        terminal = end & np.repeat([episode.terminated for episode in episodes], 20)
        np.savez(folder / "rows.npz", **columns, end=end, terminal=terminal)
        cases[name] = folder, episodes
        jobs.append(["write", str(folder), capacity, saves])
    dopamine(*jobs)
    return cases


@pytest.mark.parametrize("name", CASES)
def test_we_read_what_dopamine_wrote_and_get_its_stacks(build, written, name):
    folder, episodes = written[name]
    store = build(source=folder)
    assert_same_episodes(stored_episodes(store), [episodes[n] for n in CASES[name][-1]])
    theirs = {stack[-1].tobytes(): stack for stack in np.load(folder / "stacks.npy")}
    for stack in all_stacks(open_store(store).load()):
        assert np.array_equal(stack, theirs[stack[-1].tobytes()])


def test_dopamine_loads_what_we_record(build, tmp_path):
    folder = Path(sample.record("Breakout", tmp_path, 300, checkpoints=2))
    with gzip.open(folder / "$store$_action_ckpt.0.gz") as file:
        dopamine(["load", str(folder), len(np.load(file)), 0])
    theirs, store = np.load(folder / "loaded.npz"), open_store(build(source=folder))
    order = np.lexsort([store.array("meta/index_in_checkpoint"), store.array("meta/checkpoint")])
    ours = store.load(order[: (store.array("meta/checkpoint") == 0).sum()])
    # Dopamine cannot sample the newest row, which has no successor yet.
    assert np.array_equal(theirs["stacks"], all_stacks(ours)[:-1])
    assert np.array_equal(theirs["actions"], ours.actions[:-1])
    assert np.array_equal(theirs["rewards"], ours.rewards[:-1])
