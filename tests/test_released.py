"""What earlier releases wrote still opens. The expected figures are what their own code gave.

`released/0.1.0.tar.gz` is from commit e5dbb09: a store of two drawn episodes, and a study of one
very narrow `fast` run, less its `state.pt`.

`released/0.2.0.tar.gz` is from commit 25f260e: eight drawn episodes in both formats, their stores,
a paused run and its results, a study and a tuning of the Dopamine files, and a study of the
RL Unplugged ones (`parts`).

`released/0.3.0.tar.gz` is from commit d65f9d9: a study of those Dopamine files, trained at strength
0.38 and tested at the paper's.
"""

import json
import re
import shlex
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

from datasets_spec import NoisydtError, open_store
from noisydt import evaluate, run_study, train, write_report
from noisydt.eval.results import summary
from noisydt.studies.findings import read_findings
from noisydt.studies.folders import open_study
from noisydt.studies.request import Conditions
from noisydt.training.runs import open_run
from tests.stores import REPOSITORY, plan_study
from tests.test_commands import invoke, made

RUN, RESULT = "study/runs/Breakout/clean/seed0", Path("study/results/Breakout/clean/seed0.json")
NARROW = {"width": 4, "heads": 2, "epochs": 1, "epoch_updates": 20, "warmup_actions": 0}


@pytest.fixture(autouse=True)
def _unpacked(tmp_path):
    for release, folder in [("0.1.0", tmp_path), ("0.2.0", tmp_path / "lab")]:
        with tarfile.open(REPOSITORY / f"tests/released/{release}.tar.gz") as archive:
            archive.extractall(folder, filter="data")


def test_a_store_reads_whole():
    steps = open_store("clean.zarr").load()
    assert steps.timesteps.tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 6]
    assert steps.returns_to_go.tolist() == [2, 2, 1, 1, 3, 3, 2, 2, 1, 1, 0]
    for frame, step in zip(steps.frames, steps.timesteps, strict=True):
        assert (frame[8 * step : 8 * step + 8, 20:40] == 200).all() and frame.sum() == 32_000


def test_a_checkpoint_gives_the_same_logits_and_plays():
    run, window = open_run(RUN), open_store("clean.zarr").load().windows([1], 2)
    model = run.new_model()
    model.load_state_dict(run.checkpoints()[-1].weights)
    arrays = window.returns_to_go, window.observations, window.actions, window.timesteps[:, 0]
    returns, stacks, actions, first = map(torch.from_numpy, arrays)
    np.testing.assert_allclose(
        model(returns, stacks, actions.long(), first)[0].detach(),
        [[-0.000812, 0.105716, 0.011362, -0.08652], [-0.040006, 0.005188, 0.104362, -0.039042]],
        atol=1e-5,
    )
    again = json.loads(evaluate(RUN, episodes=2, max_episode_steps=50).read_text())
    before = json.loads(RESULT.read_text())
    assert again["protocol_settings"] == before["protocol_settings"]
    assert [e["seed"] for e in again["episodes"]] == [e["seed"] for e in before["episodes"]]


def test_results_and_a_study_are_reported():
    assert "fast recipe, matched protocol, target 3" in summary(RESULT)
    findings = read_findings(open_study("study"))
    assert len(findings.results) == 1 and not findings.left_out
    assert "Breakout" in write_report("study").read_text()


def test_a_run_with_scaled_returns_resumes_but_its_study_takes_no_new_run():
    with pytest.raises(NoisydtError, match="different config") as refusal:
        train("clean.zarr", "fast", out=RUN, settings=NARROW)
    named = dict(re.findall(r"--set (\w+)=([\w.]+?)[,.] ", str(refusal.value)))
    assert train("clean.zarr", "fast", out=RUN, settings=NARROW | named) == Path(RUN).absolute()
    with pytest.raises(NoisydtError, match="never pooled"):
        plan_study("study", {"seeds": 2, "settings": NARROW}).merged()
    with pytest.raises(NoisydtError, match="scale_returns, a setting that no longer exists"):
        run_study("study", seeds=2)
    with pytest.raises(NoisydtError, match="Unknown setting"):
        train("clean.zarr", settings={"scale_returns": True})


def test_a_study_in_the_default_folder_of_0_2_0_is_found_by_its_settings():
    old = shutil.copytree("lab/study", "studies/fast-0123abcd")
    study = open_study(old)
    same = study.conditions.part(Conditions) | {"game": "Breakout", "source": study.request.source}
    assert plan_study(None, same | {"settings": {}}).folder != study.folder  # another model now
    same["settings"] = vars(study.recipes["Breakout"])
    assert plan_study(None, same).folder == study.folder
    assert plan_study(None, same | {"episodes": 3}).folder == study.folder  # to be scored again
    assert plan_study(None, same | {"max_steps": 1}).folder != study.folder


def test_a_store_with_parts_of_episodes_opens_and_says_so_everywhere():
    old = Path("lab/stores/Breakout/all-run1-seed0-bb07c45baf6e/clean.zarr")
    assert len(open_store(old).load().episode_ends) == 8
    trained = invoke("train", old, "--recipe=fast", "--max-steps=1")
    scored = invoke("eval", "--episodes=1", "--max-episode-steps=5")
    texts = [invoke("info", old).stdout, invoke("ls", "lab").stdout, trained.stderr, scored.stdout]
    texts += [
        Path(scored.stdout.splitlines()[-1]).read_text(),
        write_report("lab/parts").read_text(),
    ]
    texts.append(summary(Path("lab/parts/results/Breakout/clean/seed0.json")))
    assert all("parts of episodes" in text for text in texts)

    command = json.loads(invoke("info", old, "--json").stdout)["command"]
    new = open_store(made(*shlex.split(command)[1:], "--source=lab/unplugged"))
    assert (new.episode_count, new.info.notes, open_store(old).episode_count) == (4, [], 8)
    with pytest.raises(NoisydtError, match=r"parts of episodes.*never pooled"):
        run_study("lab/parts", seeds=2, source="lab/unplugged", store="stores")


def test_a_study_of_0_2_0_reports_with_todays_test_and_goes_on():
    control, noisy = read_findings(open_study("lab/study")).games["Breakout"].values()
    low, high = stats.ttest_ind(noisy.scores, control.scores, equal_var=False).confidence_interval()
    assert noisy.comparison.margin == pytest.approx((high - low) / 2)
    assert "parts of episodes" not in write_report("lab/study").read_text()
    assert not run_study("lab/study", seeds=3, ratio=0, source="lab/dopamine", store="stores")[1]
    assert len(read_findings(open_study("lab/study")).results) == 5


def test_a_study_of_0_3_0_keeps_its_test_at_the_papers_strength_and_takes_more():
    with tarfile.open(REPOSITORY / "tests/released/0.3.0.tar.gz") as archive:
        archive.extractall("later", filter="data")
    old = {file: file.read_bytes() for file in Path("later/study/results").rglob("*.json")}
    tables = write_report("later/study").with_name("tables.md")
    assert "| Test strengths | gaussian 0.08 |" in tables.read_text()
    assert not run_study("later/study", test_noise="gaussian")[1]
    findings = read_findings(open_study("later/study"))
    assert [test.strength for test in findings.study.tests] == [0, 0.08, 0.38]
    assert all(len(cell.under[test]) == 1 for cell in findings.cells() for test in cell.under)
    assert len(old) == 4 and all(file.read_bytes() == data for file, data in old.items())


def test_old_results_lose_a_human_normalised_score_of_games_cut_short():
    assert json.loads(Path("lab/results.json").read_text())["human_normalized"] is not None
    assert "%" not in summary(Path("lab/results.json"))
