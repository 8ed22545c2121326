import gzip
import itertools
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_spec import NoisydtError, open_store
from datasets_spec.games import load_console
from datasets_spec.support.places import Place
from noisydt.pipeline.sample.recorder import play
from noisydt.pipeline.sources import dopamine
from noisydt.pipeline.sources.doubts import Doubt
from noisydt.pipeline.sources.ledger import Ledger
from oracles.shards import (
    Buffer,
    Logged,
    make_episode,
    make_episodes,
    rows_of,
    save_array,
    without_counts,
    write_dopamine,
)
from tests.stores import assert_same_episodes, stored_episodes


def found_in(folder):
    with tempfile.TemporaryDirectory() as root:
        return [
            each
            for checkpoint in dopamine.checkpoints(Place.at(folder), os.listdir(folder), 1)
            for each in dopamine.episodes(checkpoint, Ledger(Place.at(root)))
        ]


def read(folder):
    return [
        Logged(
            np.concatenate([dopamine.decode_piece(piece, None) for piece in episode.pieces]),
            episode.actions,
            episode.rewards,
            episode.terminated,
        )
        for episode in found_in(folder)
        if not isinstance(episode, Doubt)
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


def played(game, lengths):
    """The emulator's own frames, logged as no-ops. The last episode ends; the others time out."""
    console, episodes = load_console(game), []
    for length in lengths:
        frames = [frame for frame, *_ in itertools.islice(play(console, lambda ram: 2), length)]
        episodes.append(Logged(np.stack(frames), np.zeros(length, int), np.zeros(length), False))
    episodes[-1].terminated = True
    return episodes


def test_amidars_unlisted_time_outs_are_left_out_and_said_to_be(build, tmp_path, capfd):
    before, hidden, after = (played("Amidar", each) for each in ([12], [20, 30], [14]))
    logs = write_dopamine(tmp_path / "logs", [before + hidden + after])
    store = build(game="Amidar", source=logs)
    assert_same_episodes(stored_episodes(store), before + after)
    assert "Left out 53 steps of checkpoint(s) 0" in capfd.readouterr().err
    assert [note.kind for note in open_store(store).info.notes] == ["unknown_boundary"]
    listed = write_dopamine(tmp_path / "listed", [before + hidden + after], list_ends=True)
    assert_same_episodes(read(listed), before + hidden + after)


@pytest.mark.parametrize("game", ["Breakout", "ElevatorAction"])
def test_a_game_that_opens_lit_keeps_its_time_outs_and_black_outs(tmp_path, game):
    episodes = played(game, [150, 160])
    assert_same_episodes(read(write_dopamine(tmp_path, [episodes])), episodes)


@pytest.mark.parametrize("dark", [slice(-2, None), slice(10, 13)], ids=["time-out", "own"])
def test_darkness_that_may_or_may_not_be_padding_is_never_guessed_at(tmp_path, dark):
    episodes = played("Breakout", [20, 30])
    episodes[0].frames[dark] = 0
    assert found_in(write_dopamine(tmp_path, [episodes])) == [Doubt("unknown_boundary", 0, 53)]


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.integers(25, 170), st.sampled_from([0, 0.2]))
def test_without_add_count_dqn_replay_gives_the_same_episodes(seed, cursor, timed_out):
    """Laps 48 and 49 and a final checkpoint, whose cursor falls anywhere."""
    random, buffer = np.random.default_rng(seed), Buffer(200)
    episodes = [
        make_episode(random, length, random.random() >= timed_out, actions=18)
        for length in random.integers(10, 30, 60)
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for row in itertools.islice(rows_of(episodes), 600 + cursor):
            buffer.add_row(*row)
            if buffer.count % 200 == 199:
                buffer.save(folder, [0, 48, 49][buffer.count // 200])
        buffer.save(folder, 50, count=cursor)
        full, bare = ([e.key for e in read(f(folder))] for f in (Path, without_counts))
    assert len(set(bare)) == len(bare) and set(bare) <= set(full)
    # Only those that touch a file's last row or its cursor may be lost.
    lost = [n for n, episode in enumerate(episodes) if episode.key in set(full) - set(bare)]
    stops = np.cumsum([0, *(len(episode) + 3 for episode in episodes)])
    for n in lost:
        last = next((m for m in range(n, 60) if episodes[m].terminated), 59)
        assert stops[n] % 200 == 199 or stops[last + 1] >= 600 + cursor - 3


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.lists(st.integers(25, 120), min_size=1, max_size=5))
def test_without_add_count_overlapping_saves_give_no_false_or_repeated_episode(seed, gaps):
    random, buffer, saves = np.random.default_rng(seed), Buffer(200), np.cumsum(gaps).tolist()
    episodes = [make_episode(random, n, actions=18) for n in random.integers(10, 30, 60)]
    with tempfile.TemporaryDirectory() as name:
        for row in rows_of(episodes):
            buffer.add_row(*row)
            if buffer.count in saves:
                buffer.save(Path(name), saves.index(buffer.count))
        bare = [episode.key for episode in read(without_counts(Path(name)))]
    assert len(set(bare)) == len(bare) and set(bare) <= {episode.key for episode in episodes}


def test_a_final_checkpoint_alone_needs_its_count(build, tmp_path):
    buffer = Buffer(100)
    for row in rows_of(make_episodes([20] * 6)):
        buffer.add_row(*row)
    buffer.save(tmp_path / "logs", 50, count=38)
    with pytest.raises(NoisydtError, match=r"Left out checkpoint\(s\) 50.* add_count"):
        build(source=without_counts(tmp_path / "logs"))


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
    monkeypatch.setattr("noisydt.pipeline.spool.MAX_EPISODE_STEPS", 12)
    episodes = make_episodes([12, 11])
    episodes[0].rewards[:] = 50
    found = stored_episodes(build(source=write_dopamine(tmp_path / "logs", [episodes])))
    episodes[0].rewards[:], episodes[0].terminated = 1, False
    assert_same_episodes(found, episodes)


def test_a_small_file_that_inflates_to_gigabytes_is_refused(tmp_path):
    folder = write_dopamine(tmp_path, [make_episodes([5])])
    with (folder / "$store$_action_ckpt.0.gz").open("ab") as file:
        file.write(gzip.compress(bytes(1 << 24)) * 1000)
    with pytest.raises(NoisydtError, match="inflates to over 128 MB"):
        read(folder)


def test_without_add_count_rows_past_an_unpadded_end_are_said_to_be_left_out(tmp_path):
    buffer = Buffer(100)
    for row in rows_of(make_episodes([20] * 4)):
        buffer.add_row(*row)
    buffer.columns["terminal"][30] = 1
    buffer.save(tmp_path, 0)
    assert len(read(without_counts(tmp_path))) == 1
    assert Doubt("unpadded", 0, 69) in found_in(tmp_path)
