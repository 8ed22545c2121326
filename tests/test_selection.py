import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_spec import NoisydtError
from noisydt.pipeline.selection import choose, even_share
from oracles.shards import make_episodes, write_dopamine
from tests.stores import arrays, assert_same_arrays

checkpoints = st.lists(st.lists(st.integers(1, 40), max_size=8), min_size=1, max_size=9)


@given(checkpoints, st.integers(1, 400), st.integers(0, 2**32 - 1))
def test_just_enough_is_taken_and_evenly(lengths, steps, seed):
    chosen = choose(lengths, steps, seed)
    assert len(set(chosen)) == len(chosen)
    taken = [[lengths[c][e] for c, e in chosen if c == place] for place in range(len(lengths))]
    total = sum(map(sum, taken))
    assert total >= min(steps, sum(map(sum, lengths)))
    assert not chosen or total - max(lengths[c][e] for c, e in chosen) < steps
    for poor, has in zip(taken, lengths, strict=True):
        if len(poor) < len(has):
            assert all(sum(rich) - max(rich) <= sum(poor) for rich in taken if rich)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.integers(1, 100))
def test_the_even_share_matches_a_search(available, steps):
    enough = (n for n in range(101) if sum(min(n, each) for each in available) >= steps)
    assert even_share(available, steps) == next(enough, None)


@pytest.mark.parametrize("count", [2, 4, 8])
def test_a_few_episodes_span_early_and_late_checkpoints(count):
    for seed in range(30):
        places = sorted(c for c, _ in choose([[10] * 3] * 50, 10 * count, seed))
        assert np.diff([*places, places[0] + 50]).max() <= 50 / count + 1


def test_the_seed_decides_episodes_and_order(build, tmp_path):
    folder = write_dopamine(tmp_path / "logs", [make_episodes([10] * 40, n) for n in range(3)])

    def places(**options):
        found = arrays(build(source=folder, steps=150, **options))
        return list(zip(found["meta/checkpoint"], found["meta/index_in_checkpoint"], strict=True))

    first = places(seed=0)
    assert first != sorted(first) and set(first) != set(places(seed=1))
    assert [sum(c == n for c, _ in first) for n in range(3)] == [5, 5, 5]
    assert max(index for _, index in first) < 10 <= max(index for _, index in places(head=8))
    assert places(seed=0, store=tmp_path / "again") == first


def test_longer_checkpoints_make_up_for_short_ones(build, tmp_path):
    lengths = [[5], [5], [5], [10] * 40]
    folder = write_dopamine(tmp_path / "logs", [make_episodes(n, s) for s, n in enumerate(lengths)])
    assert arrays(build(source=folder, steps=400))["meta/episode_ends"][-1] == 405


def test_too_little_data_says_how_much_there_is(build, tmp_path):
    with pytest.raises(NoisydtError, match="has 1,500 steps"):
        build(steps=1501)
    assert list(tmp_path.glob("stores/Breakout")) == []


def test_one_worker_and_two_give_the_same_arrays(build, tmp_path):
    one, two = (build("shot", 0.5, workers=n, store=tmp_path / str(n)) for n in (1, 2))
    assert_same_arrays(one, two)
