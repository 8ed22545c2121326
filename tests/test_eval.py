import json
import os
import statistics
from dataclasses import replace

import av
import numpy as np
import pytest

from datasets_spec import NoisydtError
from datasets_spec.noising import add_noise
from datasets_spec.variants import CLEAN, Variant
from noisydt import build_dataset, evaluate, load_agent, train
from noisydt.eval import episodes, scores
from noisydt.eval.policy import Policy
from noisydt.eval.protocols import Protocol, make_protocol
from noisydt.eval.request import EvalOptions
from noisydt.eval.results import summary
from noisydt.training.runs import open_run
from oracles.shards import make_episodes, write_dopamine
from tests.conftest import TINY
from tests.stores import arrays

SHORT = TINY | {"epoch_updates": 2}


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    return train(store, out=tmp_path_factory.mktemp("run"), settings=SHORT)


def results(run, *arguments, **options):
    return json.loads(evaluate(run, *arguments, **options).read_text())


def test_the_papers_measure(run):
    found = results(run)
    points = [episode["score"] for episode in found["episodes"]]
    assert [episode["epoch"] for episode in found["episodes"]] == [1] * 5 + [2] * 5
    assert found["mean"] == pytest.approx(statistics.mean(points))
    assert found["std"] == pytest.approx(statistics.pstdev(points))
    assert found["human_normalized"] == pytest.approx((found["mean"] - 1.7) / (30.5 - 1.7))
    assert found["epochs"][1]["mean"] == pytest.approx(statistics.mean(points[5:]))
    assert (found["protocol"], found["complete"]) == ("paper", True)
    assert len({episode["steps"] for episode in found["episodes"]}) > 5


@pytest.mark.parametrize("protocol", ["paper", "matched"])
def test_the_seed_decides_the_episodes(run, protocol):
    def played(**options):
        return results(run, protocol, episodes=2, **options)["episodes"]

    first = played()
    assert first == played() != played(seed=1)
    assert played(final_only=True) == first[2:]


def test_the_protocols(run, store):
    config = open_run(run).config
    assert make_protocol(config, EvalOptions()) == Protocol("paper", 90, False, 0, 30, 27_000)
    best = np.ceil(np.percentile(arrays(store)["meta/returns"], 95))
    assert make_protocol(config, EvalOptions(protocol="matched")) == Protocol(
        "matched", best, True, 0.25, 0, 27_000
    )


@pytest.mark.parametrize("clipped", [False, True])
def test_the_target_counts_down_in_the_protocols_unit(clipped):
    asked = []

    random = np.random.default_rng(0)

    def agent(observations, returns_to_go, first):
        asked.extend(returns_to_go)
        return random.integers(6, size=1)

    episode = episodes.Episode(seed=0)
    list(episodes.play(agent, "Qbert", Protocol("any", 1000, clipped, 0, 0, 27_000), [episode]))
    assert episode.score == 25 * episode.clipped_return > 0 and episode.terminated
    assert (asked[0], asked[-1]) == (
        1000,
        1000 - (episode.clipped_return if clipped else episode.score),
    )


@pytest.mark.parametrize("temperature", [0.5, 1])
def test_actions_are_drawn_from_the_softmax(run, monkeypatch, temperature):
    chances = np.array([0.1, 0.1, 0.3, 0.5])
    monkeypatch.setattr(Policy, "logits", lambda _, rows, *__: np.log([chances] * len(rows)))
    agent, stacks = load_agent(run, "matched", temperature=temperature), (2000, 4, 84, 84)
    actions = agent(np.zeros(stacks, np.uint8), np.ones(2000), np.ones(2000, bool))
    expected = chances ** (1 / temperature) / (chances ** (1 / temperature)).sum()
    assert np.bincount(actions) / 2000 == pytest.approx(expected, abs=0.03)


def test_a_sharp_agent_that_earns_nothing_is_sometimes_less_sharp(run, monkeypatch):
    monkeypatch.setattr(Policy, "logits", lambda _, rows, *__: np.array([[1, 0, 0, 0]] * len(rows)))
    sharp, greedy = (load_agent(run, "matched", temperature=each) for each in (0.01, 0))
    stacks, strays = np.zeros((60, 4, 84, 84), np.uint8), []
    for step in range(330):
        # Twenty rows earn nothing, twenty earn once, and twenty start again.
        returns = np.repeat([9, 9 - (step >= 100), 9], 20)
        first = np.repeat([step == 0, step == 0, step % 100 == 0], 20)
        strays.append(sharp(stacks, returns, first) != 0)
        assert not greedy(stacks, returns, first).any()
    steps, rows = np.nonzero(strays)
    assert set(steps) == {300, 310, 320} and rows.max() < 20
    assert len(rows) / 60 == pytest.approx(3 / (3 + np.e), abs=0.2)


def test_a_game_outside_the_paper_with_another_rom(tmp_path):
    logs = write_dopamine(tmp_path / "logs", [make_episodes([30])])
    (store,) = build_dataset("MsPacman", source=logs, steps="all")
    run = train(store, max_steps=1, settings=SHORT)
    file = evaluate(run, episodes=1, max_episode_steps=20)
    found = json.loads(file.read_text())
    assert (found["protocol"], found["human_normalized"], found["complete"]) == (
        "matched",
        None,
        False,
    )
    assert found["run"]["dataset"]["action_count"] == 9
    for note in ("ROM differs", "unfinished: 1 of 4", "limit of 20 steps"):
        assert note in summary(file)
    with pytest.raises(NoisydtError, match="no target for MsPacman"):
        evaluate(run, "paper")


@pytest.mark.parametrize("protocol", ["paper", "matched"])
def test_the_video_shows_the_whole_episode(run, tmp_path, protocol):
    file = tmp_path / "new folder/agent.mp4"
    (episode,) = results(run, protocol, episodes=1, final_only=True, video=file)["episodes"]
    with av.open(file) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    assert len(frames) == episode["steps"] and frames[0].shape == (420, 320, 3)
    assert np.ptp(frames[0].astype(int), axis=2).max() > 50  # in colour


def test_no_op_starts_vary_with_the_seed(run):
    protocol = make_protocol(open_run(run).config, EvalOptions())

    def starts(protocol):
        return {episodes.Game("Seaquest", protocol, seed).frame.tobytes() for seed in range(5)}

    assert len(starts(protocol)) > 1 == len(starts(replace(protocol, noop_starts=0)))


def test_a_missing_checkpoint_is_not_skipped(store):
    run = train(store, settings=SHORT)
    (run / "epoch-1.pt").unlink()
    with pytest.raises(NoisydtError, match=r"epoch-1\.pt is missing"):
        evaluate(run)
    assert results(run, final_only=True, episodes=1)["complete"]


def test_test_noise_is_the_pipelines_and_reaches_only_the_agent(run):
    def first_screens(screens):
        seen = []

        def agent(observations, *_):
            seen.append(observations[0, -1])
            return [1]

        protocol = Protocol("any", 1, True, 0, 0, max_steps=5, screens=screens)
        list(episodes.play(agent, "Breakout", protocol, [episodes.Episode(seed=3)]))
        return np.stack(seen)

    noisy = first_screens(Variant("speckle", 1, 0.3))
    assert np.array_equal(noisy, add_noise(first_screens(CLEAN), "speckle", 0.3, seed=3))
    assert "saw shot noise of strength 60" in summary(evaluate(run, noise="shot", episodes=1))


def test_a_run_that_resumes_meanwhile_is_scored_as_it_was(store, monkeypatch):
    quick = {"protocol": "matched", "episodes": 2, "max_episode_steps": 100}
    request = {"out": "run", "settings": TINY | {"learning_rate": 0.1, "warmup_actions": 0}}
    paused = train(store, max_steps=1, **request)
    before, play_all = results(paused, **quick), scores._score

    def resume_first(*arguments):
        train(store, max_steps=30, **request)
        return play_all(*arguments)

    monkeypatch.setattr(scores, "_score", resume_first)
    assert results(paused, **quick) == before
    assert results(paused, **quick)["episodes"] != before["episodes"]


@pytest.mark.parametrize(("limit", "is_cut"), [(20, True), (5000, False)])
def test_games_cut_short_get_no_human_normalised_score(run, limit, is_cut):
    file = evaluate(run, episodes=1, max_episode_steps=limit)
    found = json.loads(file.read_text())
    assert {part["human_normalized"] is None for part in (found, *found["epochs"])} == {is_cut}
    assert ("%" not in summary(file)) == is_cut


def test_results_replace_only_results(run, store):
    quick = {"episodes": np.int64(1), "seed": np.int64(2), "max_episode_steps": 5}
    assert evaluate(run, out="mine.json", **quick) == evaluate(run, out="mine.json", **quick)
    for file in (run / f"../{run.name}/config.json", store / "zarr.json", store / "new.json"):
        with pytest.raises(NoisydtError, match=r"holds no results|inside the store"):
            evaluate(run, out=file, **quick)
    with pytest.raises(NoisydtError, match="episodes must be"):
        evaluate(run, episodes=0)


def test_results_plots_and_videos_follow_the_umask(run):
    names = {"out": "results.json", "curve": "curve.png", "video": "agent.mp4"}
    umask = os.umask(0o027)
    try:
        evaluate(run, episodes=1, max_episode_steps=5, curve_targets="1,2,3", **names)
    finally:
        os.umask(umask)
    assert {os.stat(name).st_mode & 0o777 for name in names.values()} == {0o640}
