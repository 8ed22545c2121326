import gzip
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_spec import NoisydtError
from datasets_spec.places import Place
from pipeline import dopamine
from tests.shards import (
    Buffer,
    Logged,
    make_episode,
    make_episodes,
    rows_of,
    save_array,
    write_dopamine,
)
from tests.stores import assert_same_episodes, stored_episodes


def read(folder):
    return [
        Logged(
            np.concatenate([dopamine.decode_piece(piece, None) for piece in episode.pieces]),
            episode.actions,
            episode.rewards,
            episode.terminated,
        )
        for checkpoint in dopamine.checkpoints(Place.at(folder), os.listdir(folder), 1)
        for episode in dopamine.episodes(checkpoint)
    ]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.integers(1, 14), st.booleans()), min_size=1, max_size=12),
    st.integers(6, 50),
    st.sets(st.integers(1, 150), max_size=5),
    st.booleans(),
)
def test_any_history_gives_each_whole_episode_once(shapes, capacity, saves, list_ends):
    """Partly filled, wrapped, overlapping, with gaps and with time-outs, in any mixture."""
    random = np.random.default_rng(0)
    episodes = [make_episode(random, *shape) for shape in shapes]
    stops = np.cumsum([len(episode) + 3 for episode in episodes])
    saves = sorted({count for count in saves if count < stops[-1]} | {stops[-1]})

    def is_whole(episode, stop, count):
        # Unlisted, a time-out shows only once the next episode has begun.
        known_at = stop if episode.terminated or list_ends else stop + 4
        return count - capacity <= stop - len(episode) - 3 and known_at <= count

    # Dopamine adds the padding and an episode's first row in one call.
    saves = [count for count in saves if not any(0 < count - stop < 4 for stop in [0, *stops])]
    with tempfile.TemporaryDirectory() as folder:
        buffer = Buffer(capacity)
        for row in rows_of(episodes):
            buffer.add_row(*row)
            if buffer.count in saves:
                buffer.save(Path(folder), saves.index(buffer.count), list_ends)
        pairs = zip(episodes, stops, strict=True)
        expected = [e for e, stop in pairs if any(is_whole(e, stop, count) for count in saves)]
        assert_same_episodes(read(folder), expected)


@pytest.mark.parametrize("kept", [(0, 1, 50), (0, 50), (50,)])
def test_dqn_replays_laps_and_final_checkpoint(tmp_path, kept):
    episodes, buffer = make_episodes([20] * 13), Buffer(100)
    for row in rows_of(episodes):
        buffer.add_row(*row)
        if buffer.count % 100 == 99 and buffer.count // 100 in kept:
            buffer.save(tmp_path, buffer.count // 100)
    buffer.save(tmp_path, 50, count=buffer.count % 100)
    whole = {0: episodes[:4], 1: episodes[5:8], 50: episodes[9:]}
    assert_same_episodes(read(tmp_path), [e for number in kept for e in whole[number]])


@pytest.mark.parametrize("length", [124, 125, 127, 128, 129, 256])
def test_an_unlisted_time_out_is_found_at_any_offset(tmp_path, length):
    episodes = make_episodes([length, 9])
    episodes[0].terminated = False
    assert_same_episodes(read(write_dopamine(tmp_path, [episodes])), episodes)


@pytest.mark.parametrize(("dark", "list_ends"), [(2, False), (4, False), (9, False), (3, True)])
def test_a_black_out_is_not_padding(tmp_path, dark, list_ends):
    (episode,) = make_episodes([30])
    for column in (episode.frames, episode.actions, episode.rewards):
        column[10 : 10 + dark] = 0
    assert_same_episodes(read(write_dopamine(tmp_path, [[episode]], list_ends)), [episode])


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    episodes = make_episodes([7, 9])
    episodes[0].terminated = False
    folder = write_dopamine(tmp_path / "logs", [episodes])
    (folder / "episode_end_indices_ckpt.0.gz").write_bytes(gzip.compress(pickle.dumps(Trap())))
    assert_same_episodes(read(folder), episodes)
    save_array(folder / "$store$_action_ckpt.0.gz", np.array([Trap()]))
    with pytest.raises(NoisydtError, match="not a plain array"):
        read(folder)
    assert not (tmp_path / "ran").exists()


def test_rewards_are_clipped_and_the_old_time_limit_is_not_a_terminal(build, tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.spool.MAX_EPISODE_STEPS", 12)
    episodes = make_episodes([12, 11])
    episodes[0].rewards[:] = 50
    found = stored_episodes(build(source=write_dopamine(tmp_path / "logs", [episodes])))
    episodes[0].rewards[:], episodes[0].terminated = 1, False
    assert_same_episodes(found, episodes)
