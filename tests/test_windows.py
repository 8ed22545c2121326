"""WindowDataset, against a naive loop over what zarr-python reads."""

import copy
import gc
import json
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate

from datasets_spec import NoisydtError, Store, open_store
from noisydt import WindowDataset
from noisydt.training.pools import Share
from tests.stores import arrays

NAMES = ["observations", "actions", "rewards", "returns_to_go", "timesteps", "mask"]


def naive_window(data, step, context):
    ends = data["meta/episode_ends"].tolist()
    end = min(each for each in ends if each > step)
    start = max(each for each in [0, *ends] if each <= step)
    first = max(start, min(step, end - context))
    window = {"observations": np.zeros((context, 4, 84, 84), np.uint8)}
    window |= {name: np.zeros(context) for name in NAMES[1:]}
    for place, at in enumerate(range(first, min(end, first + context))):
        for age in range(min(4, at - start + 1)):
            window["observations"][place, 3 - age] = data["data/frames"][at - age]
        for name in NAMES[1:-1]:
            window[name][place] = data[f"data/{name}"][at]
        window["mask"][place] = 1
    return window


def key(window):
    numbers = [np.asarray(window[name], float).tobytes() for name in NAMES[1:]]
    return hash((np.asarray(window["observations"]).tobytes(), *numbers))


def keys(batches):
    return [key({n: b[n][row] for n in NAMES}) for b in batches for row in range(len(b["mask"]))]


@pytest.fixture(scope="module")
def expected(store):
    data = arrays(store)
    return sorted(key(naive_window(data, step, 3)) for step in range(1500))


@pytest.mark.parametrize(
    ("pool_steps", "loading"),
    [
        (None, {}),
        (300, {}),
        (300, {"num_workers": 2, "multiprocessing_context": "fork"}),
        (None, {"num_workers": 2}),
        (None, {"num_workers": 2, "persistent_workers": True}),
        (None, {"num_workers": 2, "multiprocessing_context": "spawn"}),
    ],
    ids=["plain", "pools", "forked", "default", "persistent", "spawned"],
)
def test_each_window_comes_once_an_epoch_in_a_new_order(store, expected, pool_steps, loading):
    loader = DataLoader(WindowDataset(store, 3, pool_steps=pool_steps), 64, **loading)
    # Every batch is kept, so none may be written over by a later one.
    first, second = keys(list(loader)), keys(loader)
    assert sorted(first) == sorted(second) == expected
    assert np.mean(np.equal(first, second)) < 0.05 and len(loader.dataset) == 1500


def test_the_seed_and_the_epoch_decide_the_order(store):
    def order(epochs, start=0, **options):
        windows = WindowDataset(open_store(store), 1, **options)
        windows.set_epoch(start)
        return [keys(DataLoader(windows, 500, num_workers=2)) for _ in range(epochs)][-1]

    assert order(2) == order(1, start=1) != order(2, seed=1)


def test_ranks_share_the_windows_whatever_epoch_each_is_in(store, expected):
    ranks = [WindowDataset(store, 3, rank=rank, world_size=7) for rank in range(7)]
    next(iter(ranks[0]))
    shares = [keys(DataLoader(each, 50, num_workers=n % 2 * 2)) for n, each in enumerate(ranks)]
    assert sorted(key for share in shares for key in share) == expected
    assert list(map(len, shares)) == list(map(len, ranks)) and set(map(len, ranks)) == {214, 215}
    even = [WindowDataset(store, rank=rank, world_size=7, drop_last=True) for rank in range(7)]
    assert set(map(len, even)) == {214}


RANK = """
import json, sys, torch, noisydt
torch.distributed.init_process_group("gloo", sys.argv[2], rank=int(sys.argv[3]), world_size=2)
loader = torch.utils.data.DataLoader(noisydt.WindowDataset(sys.argv[1], 1), 100, num_workers=2)
print(json.dumps([row for b in loader for row in b["observations"][:, 0, -1, 0].tolist()]))
"""


def test_ranks_are_those_of_torch_distributed(store, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [sys.executable, "-c", RANK, store, (tmp_path / "meeting").as_uri()]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
    one, other = (json.loads(rank.communicate()[0]) for rank in ranks)
    assert len(one) == 750 and sorted(one + other) == sorted(
        arrays(store)["data/frames"][:, 0].tolist()
    )


def test_an_item_is_a_dict_of_its_own(store, expected):
    windows = WindowDataset(store, 3)
    items = list(windows)
    assert isinstance(items[0], dict) and list(items[0]) == NAMES
    for as_dict in (dict, copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))):
        assert key(as_dict(next(iter(windows)))) in expected
    assert key({**next(iter(windows))}) in expected
    for item in items[:700]:
        assert key(item) in expected
        item["observations"][:] = 9
    assert set(map(key, items[700:])) <= set(expected)
    assert key(next(iter(DataLoader(windows, batch_size=None)))) in expected


def with_a_changed_item(items):
    items[-1]["actions"] = np.full(3, 99)
    return default_collate(items)


def test_a_change_to_an_item_reaches_its_batch(store):
    windows = WindowDataset(store, 3)
    batch = next(iter(DataLoader(windows, 8, collate_fn=with_a_changed_item, num_workers=1)))
    assert batch["actions"][-1].tolist() == [99] * 3 and batch["actions"][:-1].max() < 4


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_has_dense_tensors_of_the_usual_types(store, workers):
    batch = next(iter(DataLoader(WindowDataset(store, 5), 7, num_workers=workers)))
    types = [torch.uint8, torch.int64, torch.float32, torch.float32, torch.int64, torch.bool]
    assert type(batch) is dict and [batch[name].dtype for name in NAMES] == types
    assert [batch[name].shape for name in NAMES] == [(7, 5, 4, 84, 84), *[(7, 5)] * 5]
    assert all(values.is_contiguous() for values in batch.values())


def edited(items):
    batch = default_collate(items)
    batch["actions"] = batch["actions"] + 1
    return batch


def reshaped(items):
    batch = default_collate(items)
    batch["actions"] += 1
    return batch | {"observations": batch["observations"].mT}


def narrowed(items):
    batch = default_collate(items)
    batch["observations"] = batch["observations"][1:]
    return batch


@pytest.mark.parametrize("collate", [edited, reshaped, narrowed])
def test_a_users_collate_gives_the_same_in_a_worker_and_batches_can_be_kept(store, collate):
    here, there = (
        list(DataLoader(WindowDataset(store, 2), 50, num_workers=workers, collate_fn=collate))
        for workers in (0, 1)
    )
    torch.testing.assert_close(here, there, rtol=0, atol=0)


def test_one_pool_is_in_memory_at_a_time(store, monkeypatch):
    pools, load = [], Store.load

    def watched(self, episodes):
        assert all(pool() is None for pool in pools)
        pools.append(weakref.ref(steps := load(self, episodes)))
        assert len(steps) < 200 + 2 * 493
        return steps

    monkeypatch.setattr(Store, "load", watched)
    gc.disable()  # a pool must go at once, not at the next collection
    try:
        assert len(keys(DataLoader(WindowDataset(store, 2, pool_steps=200), 64))) == 1500
    finally:
        gc.enable()
    assert len(pools) == 8


def test_some_episodes_only(store):
    opened = open_store(store)
    trained, held = (WindowDataset(store, 1, episodes=part) for part in opened.split(0.3))
    everything = keys(DataLoader(WindowDataset(store, 1), 500))
    assert sorted(map(key, [*trained, *held])) == sorted(everything) and 0 < len(held) < 750


@pytest.mark.parametrize(
    "options", [{"context": 0}, {"rank": 1}, {"rank": 2, "world_size": 2}, {"seed": -1}]
)
def test_bad_options_are_refused(store, options):
    with pytest.raises(NoisydtError, match=next(iter(options))):
        WindowDataset(store, **options)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.data())
def test_the_pools_of_any_share_hold_exactly_its_steps(lengths, data):
    steps = [(episode, t) for episode, length in enumerate(lengths) for t in range(length)]
    low, high = sorted(data.draw(st.integers(0, len(steps))) for _ in range(2))
    share = Share.of(np.array(lengths), np.arange(len(lengths))).cut(low, high)
    visited = []
    for episodes, rows in share.pools(np.random.RandomState(0), data.draw(st.integers(1, 99)), 3):
        held = [(episode, t) for episode in episodes for t in range(lengths[episode])]
        visited += [held[row] for row in rows]
    assert sorted(visited) == steps[low:high] and len(share) == high - low


def test_a_mask_selects_the_episodes_where_it_is_true(store):
    lengths = open_store(store).episode_lengths
    for mask in (lengths > 100, (lengths > 100).tolist()):
        assert len(WindowDataset(store, 1, episodes=mask)) == lengths[lengths > 100].sum()
    for wrong in ([True, False], [], 5, [0.5], open_store(store).split("30%")):
        with pytest.raises(NoisydtError, match="episode"):
            WindowDataset(store, 1, episodes=wrong)
