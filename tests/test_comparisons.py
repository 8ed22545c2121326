"""`study --compare`, scoring again, outside agents, and robustness."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import noisydt
from datasets_spec import NoisydtError
from noisydt import run_study, write_report
from noisydt.studies.findings import read_findings
from noisydt.studies.folders import open_study
from oracles.shards import make_episodes, write_dopamine
from tests.stores import last_line, plan_study
from tests.stores import noisydt as command
from tests.test_commands import invoke
from tests.test_corruptions import FOG
from tests.test_studies import SMALL, results, tree

NARROW = {name: value for name, value in SMALL["settings"].items() if name != "context"}
QUESTION = SMALL | {"noise": None, "ratio": None, "settings": NARROW, "max_episode_steps": 60}
SCORING = {"episodes": 2, "max_episode_steps": 60}


def cells(**options):
    trials = plan_study(None, {"game": "Pong", "recipe": "fast", "seeds": 1} | options).trials
    return [str(trial).split("/")[1] for trial in trials]


def rows(study, name="tables"):
    with write_report(study).with_name(f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def trainings(jobs):
    return Counter(run for stage, run in jobs if stage == "train")


def fire(observations, *_):
    return [1] * len(observations)


def test_each_combination_is_a_cell_and_the_control_is_shared():
    assert cells(noise="gaussian", ratio=0.6, compare="strength=0.08,0.38 context=1,4") == [
        "clean",
        "gaussian-0.6",
        "gaussian-0.6-strength0.38",
        "clean-context=4",
        "gaussian-0.6-context=4",
        "gaussian-0.6-strength0.38-context=4",
    ]
    assert cells(compare="width=32,64") == ["clean", "clean-width=64"]
    assert cells(compare="noise=blur,jpeg ratio=1") == ["clean", "blur-1.0", "jpeg-1.0"]
    assert cells(noise="jpeg", ratio=1, compare="severity=1,5")[1:] == [
        "jpeg-1.0",
        "jpeg-1.0-strength7",
    ]
    assert cells(compare="steps=1k,1000,2e3 head=2,2.0 replay-run=1") == [
        "clean",
        "clean-steps=2000",
    ]
    assert cells(compare="top=10%,100% seed=0,1")[-1] == "clean-data_seed=1-top=all"


@pytest.mark.parametrize(
    "typed",
    [
        "Context = 1, 4  checkpoints=all,1+25",
        ["context=1,4", "checkpoints=all,1+25"],
        {"context": [1, 4], "checkpoints": [None, [1, 25]]},
    ],
)
def test_comparisons_as_people_type_them(typed):
    assert cells(compare=typed)[1:] == [
        "clean-context=4",
        "clean-checkpoints=1,25",
        "clean-checkpoints=1,25-context=4",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": "context"}, "like context=1,4"),
        ({"compare": "contxt=1,4"}, "'contxt' cannot be compared"),
        ({"compare": "episodes=1,4"}, "run it again with that option"),
        ({"compare": "context=1,4 context=2"}, "once"),
        ({"compare": "context=1,zero"}, "context must be a whole number"),
        ({"compare": "width=64,30"}, "multiple of heads"),
        ({"compare": "recipe=fast,slow"}, "must be paper, fast, strong or small"),
        ({"compare": "strength=0.1,0.2"}, "needs a noise"),
        ({"compare": "context=1,4", "settings": "context=2"}, "both given and compared"),
        ({"compare": "steps=10,20", "steps": 30}, "both given and compared"),
        ({"compare": "temperature=1,2", "protocol": "paper"}, "samples at temperature 1"),
        ({"compare": "source=sample,http://me:word@127.0.0.1/x"}, "keeps no login"),
        ({"compare": dict.fromkeys(["width", "context", "layers"], range(1, 99))}, "over 10,000"),
        ({"test_severity": 3}, "Give --test-noise"),
    ],
)
def test_bad_comparisons_are_refused_before_anything_is_made(tmp_path, options, message):
    with pytest.raises(NoisydtError, match=message):
        run_study(**{"game": "Pong", "recipe": "fast"} | options)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def compared(source, tmp_path_factory):
    root = tmp_path_factory.mktemp("compared")
    options = {"noise": "gaussian", "ratio": 1, "compare": "strength=0.38 context=1,3"}
    options |= {"source": source, "store": root / "stores", "test_noise": "gaussian"}
    folder, failures = run_study(root / "study", **QUESTION | options)
    assert not failures
    return folder


@pytest.fixture
def study(compared):
    return Path(shutil.copytree(compared, "study")).absolute()


def test_each_cell_is_trained_as_it_is_named_and_tested_at_the_studys_strength(study):
    found = results(study)
    assert len(found) == 4 * 2 * 2
    for name, result in found.items():
        assert result["run"]["settings"]["context"] == (3 if "context=3" in name else 1)
        assert result["run"]["dataset"]["strength"] == (0.38 if "/gaussian" in name else 0)
        assert result["protocol_settings"]["screens"]["strength"] == 0.38 * ("under" in name)


def test_more_values_and_seeds_train_nothing_twice(study, jobs):
    run_study(study, compare="context=1,3,2", noise="none", ratio=0)
    assert {run for run in trainings(jobs) if "seed2" not in run} == {
        "clean-context=2/seed0",
        "clean-context=2/seed1",
    }
    run_study(study, seeds=3)
    third = {f"clean{changes}/seed2" for changes in ("", "-context=2", "-context=3")}
    assert third < set(trainings(jobs)) and set(trainings(jobs).values()) == {1}
    jobs.clear()
    run_study(study)
    assert not jobs and len(rows(study)) == 5


def test_temperatures_share_their_run(source, jobs):
    folder, _ = run_study(source=source, **QUESTION | {"compare": "temperature=0.5,0,2"})
    assert trainings(jobs) == {"clean/seed0": 1, "clean/seed1": 1}
    played = Counter(r["protocol_settings"]["temperature"] for r in results(folder).values())
    assert played == {0: 2, 0.5: 2, 2: 2} and len(rows(folder)) == 3
    for change in ({"temperature": 2}, {"compare": "temperature=2,0.5"}):
        with pytest.raises(NoisydtError, match=r"a control at temperature 0\.5"):
            run_study(folder, **change)


def test_recipes_meet_under_one_protocol_and_data_options_reach_their_stores(source, jobs):
    question = QUESTION | {"recipe": None, "steps": None, "seeds": 1, "source": source}
    compare = "recipe=fast,paper steps=400 checkpoints=all,1"
    folder, _ = run_study(**question | {"compare": compare})
    found = list(results(folder).values())
    assert {result["protocol"] for result in found} == {"matched"}
    assert {
        (r["run"]["recipe"], r["run"]["dataset"]["selection"]["checkpoints"]) for r in found
    } == {(recipe, checkpoints) for recipe in ("fast", "paper") for checkpoints in (None, "1")}
    assert {r["run"]["settings"]["width"] for r in found} == {16}
    assert "what each cell was asked for" in write_report(folder).read_text()


def test_two_sources(source, jobs, tmp_path):
    other = write_dopamine(tmp_path / "my other shards", [make_episodes([500, 500])])
    folder, _ = run_study(**QUESTION | {"seeds": 1, "compare": f"source={source},{other}"})
    assert (
        len({r["run"]["dataset"]["source"]["fingerprint"] for r in results(folder).values()}) == 2
    )
    assert [row["source"] for row in rows(folder)] == [str(source), str(other)]
    assert "shards" not in (folder / "report/tables.tex").read_text()
    run_study(folder, seeds=2)
    assert len(results(folder)) == 4


def test_scoring_again_trains_nothing_needs_no_data_and_pools_nothing(study, jobs):
    first, before = tree(study / "results"), rows(study)
    away = {"source": open_study(study).request.source, "store": "no stores"}
    assert not run_study(study, episodes=3, protocol="paper", final_only=True, **away)[1]
    assert not trainings(jobs) and tree(study / "results") == first
    assert not Path("no stores").exists()
    found = read_findings(open_study(study)).results
    assert {(r.protocol, len(r.episodes)) for r in found} == {("paper", 3)} and len(found) == 8
    page = write_report(study).read_text()
    assert not list(study.glob("report/*curves*"))
    assert "paper protocol, target 90 (game points)" in page and "scored in another way" in page

    jobs.clear()
    back = ["--episodes=2", "--protocol=matched", "--no-final-only", "--temperature=0.25"]
    assert invoke("study", f"--out={study}", *back).exit_code == 0
    assert not jobs and rows(study) == before


def test_a_target_does_not_pass_to_a_protocol_with_another_unit(study, jobs):
    run_study(study, target=3, ratio=0, noise="none", compare="context=1", seeds=1)
    assert plan_study(study, {"episodes": 1}).conditions.target == 3
    assert plan_study(study, {"protocol": "paper"}).conditions.target is None


def rescore(study, score):
    """Known scores, for the report's arithmetic."""
    for name, result in results(study).items():
        result["mean"] = score(name, result["seed"], result["protocol_settings"]["screens"])
        (study / name).write_text(json.dumps(result))


def test_verdicts_and_robustness_under_test_noise(study, jobs):
    run_study(study, test_noise="blur", test_severity="1,4")
    assert not trainings(jobs)
    again = plan_study(study, {"test_severity": 2}).tests[1:]
    assert [test.test_name for test in again] == ["gaussian-strength0.12", "blur-strength2"]

    def score(name, seed, screens):
        kept = {0: 1, 0.38: 0.9 if "/gaussian" in name else 0.1, 1: 0.5, 4: 0.3}
        return 100 * kept[screens["strength"]] + (0.01 if seed else -0.01)

    rescore(study, score)
    found = rows(study)
    assert [float(row["rpc"]) for row in found] == pytest.approx([0.25, 0.65] * 2)
    verdicts = [row["verdict_under_gaussian-strength0.38"] for row in found]
    assert verdicts == ["", "helps", "cannot tell", "helps"]
    assert {row[v] for row in found[1:] for v in ("verdict", "verdict_under_blur")} == {
        "cannot tell"
    }
    text = (study / "report/tables.md").read_text()
    assert "| clean | 2 | 100.00 | 25.00 | 25% | 10% | 40% |" in text
    assert "| Test strengths | gaussian 0.38, blur 1, blur 4 |" in text


def test_one_cell_under_two_noises_gets_scipys_interval_at_the_shared_level(source, jobs):
    folder, _ = run_study(source=source, **SMALL | {"test_noise": "blur,jpeg", "episodes": 1})
    rescore(folder, lambda name, seed, _: 5 + 3 * seed if "shot" in name else seed)
    test = stats.ttest_ind([5, 8], [0, 1], equal_var=False)
    _, row = rows(folder)
    for end, level in (("", 0.95), ("_under_jpeg", 0.999**0.5)):
        found = float(row[f"low{end}"]), float(row[f"high{end}"])
        assert found == pytest.approx(test.confidence_interval(level))


def clean_store(study):
    return results(study)["results/Breakout/clean/seed0.json"]["run"]["dataset"]["path"]


def test_an_outside_agent_joins_by_any_of_three_ways(study):
    agent = {"dataset": clean_store(study), "name": "cql"}
    added = noisydt.add_agent(study, fire, seed=0, **agent)
    noisydt.evaluate(fire, seed=1, out=study / "results/anywhere.json", **agent | SCORING)
    elsewhere = noisydt.evaluate(fire, seed=2, **agent | SCORING)
    for _ in range(2):
        done = invoke("report", study, f"--add={elsewhere.parent}")
    assert done.exit_code == 0 and "left out" not in done.stderr
    *_, row = rows(study)
    means = [json.loads(f.read_text())["mean"] for f in (added[0], study / "results/anywhere.json")]
    means.append(json.loads(elsewhere.read_text())["mean"])
    assert (row["cell"], row["runs"]) == ("agent cql, clean", "3") and row["difference"]
    assert float(row["mean"]) == pytest.approx(np.mean(means))
    assert row["mean_under_gaussian-strength0.38"] and "means over all epochs" in row["notes"]
    last = results(study)["results/Breakout/clean/seed0.json"]["episodes"][-2:]
    theirs = json.loads(added[0].read_text())["episodes"]
    assert [e["seed"] for e in theirs] == [e["seed"] for e in last]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"episodes": 3}, "--episodes 3, and the study with --episodes 2"),
        ({"protocol": "paper"}, "--protocol paper, and the study with --protocol matched"),
        ({"target": 1234}, "--target 1234, and the study with --target"),
        ({"max_episode_steps": 9}, "--max-episode-steps 9, and"),
        ({"noise": "gaussian"}, "gaussian noise of strength 0.08, which is not among"),
        ({"dataset": None, "game": "Pong", "target": 1}, "plays Pong"),
    ],
)
def test_an_agent_scored_in_another_way_is_left_out_with_the_difference(study, jobs, change, named):
    options = SCORING | {"dataset": clean_store(study), "name": "cql"} | change
    noisydt.evaluate(fire, out=study / "mine/cql.json", **options)
    assert named in rows(study)[0]["notes"] and len(rows(study)) == 4
    assert not run_study(study)[1]


def test_two_results_with_one_seed_are_not_two_runs_and_other_data_is_named(study, build):
    agent = {"dataset": clean_store(study), "name": "cql"}
    noisydt.add_agent(study, fire, **agent)
    with pytest.raises(NoisydtError, match="has results with seed 0, which are kept"):
        noisydt.add_agent(study, fire, **agent)
    first = next((study / "agents/Breakout").iterdir())
    first.with_name("z.json").write_text(first.read_text().replace('"steps": 60', '"steps": 59'))
    noisydt.add_agent(study, fire, dataset=build(steps=400), name="cql")
    noisydt.add_agent(study, fire, name="no data")
    found = {row["cell"]: row for row in rows(study) if row["agent"]}
    assert set(found) == {"agent cql, clean", "agent cql, clean, steps=400", "agent no data"}
    assert {row["runs"] for row in found.values()} == {"1"}
    assert "another result with seed 0" in found["agent no data"]["notes"]


def test_a_study_of_ones_own_noise_is_reported_and_scored_again_without_it(source):
    Path("weather.py").write_text(FOG)
    flags = [f"--set={name}={value}" for name, value in SMALL["settings"].items()]
    flags += ["--game=Breakout", "--recipe=fast", "--steps=900", f"--source={source}", "--seeds=1"]
    flags += ["--noise=weather:Fog", "--ratio=1", "--episodes=1", "--max-episode-steps=9"]
    last_line(command("study", "--out=tested", "--test-noise=weather:Fog", "--severity=2", *flags))
    folder = Path(last_line(command("study", *flags)))
    Path("weather.py").write_text(FOG.replace("//= 2", "//= 3  # dimmer"))
    assert "another version of weather:Fog" in command("study", f"--out={folder}", *flags).stderr
    assert str(folder) not in command("study", "--dry-run", *flags).stderr

    Path("weather.py").write_text("raise SystemExit('imported')")
    last_line(command("study", f"--out={folder}", "--episodes=2"))
    assert "weather:Fog 2" in Path(last_line(command("report", "tested"))).read_text()
    assert len(results(Path("tested"))) == 4 and Path("tested/report/noises.pdf").exists()
