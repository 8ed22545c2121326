import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from datasets_spec import Steps, open_store
from tests.stores import arrays, stored_episodes


def test_the_arrays_have_the_documented_types(store):
    root = zarr.open_group(store, mode="r")
    types = {name: str(array.dtype) for name, array in root["data"].arrays()}
    assert types == {
        "frames": "uint8",
        "actions": "uint8",
        "rewards": "float32",
        "returns_to_go": "float32",
        "timesteps": "int32",
        "noisy": "bool",
    }
    assert (root["meta/episode_ends"].dtype, root["meta/terminated"].dtype) == (np.int64, bool)
    assert root["data/frames"].metadata.dimension_names == ("step", "y", "x")
    assert (root.attrs["format_version"], root.attrs["strength"]) == (1, 0.15)


def test_returns_and_timesteps_match_a_naive_loop(store, logged):
    found, episodes = arrays(store), stored_episodes(store)
    to_go = [sum(e.rewards[t:].tolist()) for e in episodes for t in range(len(e))]
    assert found["data/returns_to_go"].tolist() == to_go
    assert found["data/timesteps"].tolist() == [t for e in episodes for t in range(len(e))]
    assert found["meta/returns"].tolist() == [e.rewards.sum() for e in episodes]
    places = zip(found["meta/checkpoint"], found["meta/index_in_checkpoint"], strict=True)
    assert [logged[c][i].actions.tolist() for c, i in places] == [
        e.actions.tolist() for e in episodes
    ]


def test_the_reader_gives_what_zarr_gives(store):
    opened, found, expected = open_store(store), arrays(store), stored_episodes(store)
    steps = opened.load()
    for name in ("frames", "actions", "rewards", "returns_to_go", "timesteps", "noisy"):
        assert np.array_equal(getattr(steps, name), found[f"data/{name}"])
    for episode, truth in zip(opened.episodes(), expected, strict=True):
        assert np.array_equal(episode.frames, truth.frames)
    assert np.array_equal(opened.load([7, 2]).actions, [*expected[7].actions, *expected[2].actions])
    assert not opened.array("data/rewards").flags.writeable
    assert np.array_equal(opened.frame(-1), found["data/frames"][-1])


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(1, 9))
def test_windows_match_a_naive_loop(lengths, context):
    ids = np.arange(1, sum(lengths) + 1)
    frames = np.append(ids, 0).astype(np.uint8)[:, None, None]
    timesteps = np.concatenate([np.arange(length) for length in lengths])
    steps = Steps(frames, ids, -ids, 2.0 * ids, timesteps, ids < 0, np.cumsum(lengths))
    windows = steps.windows(range(len(steps)), context)

    anchor = 0
    for episode in np.split(ids, np.cumsum(lengths)[:-1]):
        padded = [0, 0, 0, *episode]
        for start in range(len(episode)):
            while start > 0 and start + context > len(episode):
                start -= 1
            inside = list(range(len(episode)))[start : start + context]
            spare = [0] * (context - len(inside))
            stacks = [padded[t : t + 4] for t in inside] + [[0] * 4] * len(spare)
            assert windows.observations[anchor, :, :, 0, 0].tolist() == stacks
            assert windows.actions[anchor].tolist() == [*episode[inside], *spare]
            assert windows.rewards[anchor].tolist() == [*-episode[inside], *spare]
            assert windows.returns_to_go[anchor].tolist() == [*2 * episode[inside], *spare]
            assert windows.timesteps[anchor].tolist() == inside + spare
            assert windows.mask[anchor].tolist() == [1] * len(inside) + spare
            anchor += 1


@pytest.mark.parametrize("anchor", [-1, 1500])
def test_a_window_outside_the_data_is_refused(store, anchor):
    with pytest.raises(ValueError, match="0 to 1499"):
        open_store(store).load().windows([anchor], 4)


def test_no_episodes_are_no_steps_and_a_missing_one_is_named(store):
    assert open_store(store).load([]).frames.shape == (0, 84, 84)
    with pytest.raises(IndexError, match="only episodes 0 to 9"):
        open_store(store).load([10])
