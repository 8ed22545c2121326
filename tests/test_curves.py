import json
import statistics
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

from datasets_spec import NoisydtError
from noisydt import evaluate, train
from noisydt.eval.curves import rank_correlation
from noisydt.eval.protocols import curve_targets, make_protocol
from noisydt.eval.request import EvalOptions
from noisydt.eval.results import summary
from noisydt.training.runs import open_run
from tests.conftest import TINY
from tests.stores import arrays
from tests.test_commands import invoke

QUICK = {"episodes": 3, "max_episode_steps": 120}


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    settings = TINY | {"epoch_updates": 2}
    return train(store, "fast", out=tmp_path_factory.mktemp("run"), settings=settings)


def results(run, **options):
    return json.loads(evaluate(run, **QUICK | options).read_text())


@given(st.lists(st.integers(0, 4), min_size=5, max_size=5))
def test_rank_correlation_is_pearsons_of_the_mean_ranks(reached):
    ranks = [sum(b < a for b in reached) + (reached.count(a) - 1) / 2 for a in reached]
    expected = statistics.correlation(range(5), ranks) if len(set(reached)) > 1 else None
    assert rank_correlation([0, 1, 5, 20, 90], reached) == pytest.approx(expected)


@pytest.mark.parametrize(("protocol", "unit"), [("matched", "clipped_return"), ("paper", "score")])
def test_each_point_is_what_that_target_alone_gives(run, protocol, unit):
    options = {"protocol": protocol} | ({"temperature": 0.01} if protocol == "matched" else {})
    found = results(run, curve_targets="−40, 2.5,40,", **options)
    assert [point["target"] for point in found["curve"]["points"]] == [-40, 2.5, 40]
    for point in found.pop("curve")["points"]:
        alone = results(run, target=point["target"], final_only=True, **options)["episodes"]
        assert point["returns"] == [episode[unit] for episode in alone]
        assert point["mean"] == pytest.approx(statistics.mean(point["returns"]))
        assert point["cut_short"] == sum(not episode["terminated"] for episode in alone)
    assert found == results(run, **options)


def test_each_target_reaches_the_agent_and_its_own_point(run, monkeypatch):
    def obey(policy, game, protocol, episodes):
        for episode in episodes:
            episode.clipped_return, episode.score = -protocol.target, 1000.0
        yield len(episodes)

    monkeypatch.setattr("noisydt.eval.scores.play", obey)
    curve = results(run, curve_targets=[1, 2, 7])["curve"]
    assert [point["mean"] for point in curve["points"]] == [-1, -2, -7]
    assert (curve["rank_correlation"], curve["unit"]) == (-1, "clipped return")


def test_the_command_plots_across_the_datas_range(run, store, tmp_path):
    picture = tmp_path / "new folder/curve.png"
    done = invoke("eval", run, "--episodes=1", "--max-episode-steps=9", f"--curve={picture}")
    file = type(picture)(done.stdout.splitlines()[-1])
    targets = [point["target"] for point in json.loads(file.read_text())["curve"]["points"]]
    quartiles = np.percentile(arrays(store)["meta/returns"], [0, 25, 50, 75, 100])
    assert targets == pytest.approx(np.unique(quartiles))
    assert "Rank correlation undefined" in summary(file) and "hit the step limit" in done.stdout
    assert np.ptp(imread(picture)[..., :3], axis=2).max() > 0.5  # the mean is drawn in colour
    assert file != evaluate(run, episodes=1, max_episode_steps=9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(
            ({"curve_targets": bad}, "3 to 100")
            for bad in ("", "1,2", "1,000,5,000,14,000", "1,2,x", "1,2,nan")
        ),
        ({"curve_targets": range(101)}, "3 to 100"),
        ({"curve": "curve.png", "protocol": "paper"}, "Use --protocol matched"),
        ({"curve": "curve.txt"}, r"local \.png"),
        ({"temperature": -1}, "from 0 to 100"),
        ({"temperature": float("nan")}, "from 0 to 100"),
        ({"temperature": 1, "protocol": "paper"}, "Use --protocol matched"),
    ],
)
def test_bad_requests_are_refused_before_any_play(run, monkeypatch, options, message):
    monkeypatch.delattr("noisydt.eval.scores.play")
    with pytest.raises(NoisydtError, match=message):
        evaluate(run, **options)


def test_data_with_one_return_has_no_curve_of_its_own(run):
    config = open_run(run).config
    flat = replace(config, dataset=replace(config.dataset, return_percentiles=[0.0] * 101))
    with pytest.raises(NoisydtError, match="vary too little"):
        curve_targets(flat, make_protocol(flat, EvalOptions()))


def test_targets_that_the_data_never_shows_are_noted(run, store):
    best = float(arrays(store)["meta/returns"].max())
    for target, noted in [(best, False), (best + 1, True)]:
        found = results(run, target=target, curve_targets=[0, 1, target], max_episode_steps=2)
        for notes in (found["notes"], found["curve"]["notes"]):
            assert (f"to {best:g}, and the model's input is held" in " ".join(notes)) == noted


def test_a_temperature_is_used_and_noted(run):
    def steps(found):
        return [episode["steps"] for episode in found["episodes"]]

    usual, cold = (results(run, temperature=t, max_episode_steps=300) for t in (None, 0))
    assert steps(usual) != steps(cold) and cold["protocol_settings"]["temperature"] == 0
    assert "temperature 0" in " ".join(cold["notes"])
    assert "temperature" not in " ".join(usual["notes"])
