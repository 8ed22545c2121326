import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import get_task_stream

from datasets_spec import NoisydtError
from noisydt import evaluate, run_study, run_tuning
from noisydt.studies.findings import read_findings
from noisydt.studies.folders import open_study
from noisydt.studies.report import formats, latex, tables, write_report
from oracles.shards import make_episodes, write_dopamine
from tests.conftest import TINY
from tests.stores import COMMAND, plan_study
from tests.test_commands import invoke

SMALL = {
    "game": "breakout",
    "noise": "shot",
    "ratio": "0.5",
    "steps": 900,
    "seeds": 2,
    "recipe": "fast",
    "settings": TINY | {"epoch_updates": 2},
    "episodes": 2,
    "max_episode_steps": 150,
}
ODD = "=<img src=x onerror=document.write(1)>|$x_1$ & \\input{y} [a](b)"


def results(folder):
    return {
        str(f.relative_to(folder)): json.loads(f.read_text())
        for f in folder.glob("results/*/*/*.json")
    }


def scores(folder):
    return {name: result["episodes"] for name, result in results(folder).items()}


@pytest.fixture(scope="module")
def finished(source, tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGNAME", ODD)
        folder, failures = run_study(
            root / ODD, source=source, store=root / "stores", test_noise="impulse", **SMALL
        )
    assert not failures
    return folder


def test_the_default_grid_has_one_control_for_each_game(tmp_path):
    trials = plan_study(None, {}).trials
    assert len(trials) == len(set(trials)) == 4 * (20 * 3 + 9)
    shown = invoke("study", "--game=Pong,Qbert", "--recipe=fast", "--dry-run")
    assert shown.exit_code == 0 and not list(tmp_path.iterdir())
    assert all(text in shown.stderr for text in ("138 runs", "Disk: up to 24.5 GB", "Time: about"))


def test_seeds_vary_training_over_one_selection(finished):
    found = results(finished)
    assert len(found) == 8
    datasets = {
        (r["run"]["dataset"]["variant"], r["run"]["dataset"]["identity"]) for r in found.values()
    }
    assert len(datasets) == 2 and {(r["seed"], r["run"]["seed"]) for r in found.values()} == {
        (0, 0),
        (1, 1),
    }
    noisy = found["results/Breakout/clean/seed0-under-impulse.json"]
    assert noisy["protocol_settings"]["screens"]["strength"] == 0.03


def test_the_data_can_vary_too(source, jobs):
    folder, _ = run_study(source=source, **SMALL | {"ratio": 0, "vary_data": True})
    assert len({result["run"]["dataset"]["identity"] for result in results(folder).values()}) == 2


@pytest.mark.parametrize(("steps", "is_new"), [(900, True), (1500, False), ("all", False)])
def test_new_selections_are_claimed_only_if_the_episodes_differ(source, jobs, steps, is_new):
    folder, _ = run_study(source=source, **SMALL | {"ratio": 0, "vary_data": True, "steps": steps})
    page = write_report(folder).read_text()
    assert ("selected anew" in page, "the same episodes" in page) == (is_new, not is_new)


def test_cells_asked_for_one_by_one_get_the_whole_grids_controls():
    for noise in ("gaussian", "shot", "impulse", "speckle"):
        study = plan_study("study", {"game": "Pong", "noise": noise})
        replace(study, sources={"Pong": "built"}).save()
    assert set(open_study("study").trials) == set(plan_study(None, {"game": "Pong"}).trials)


def test_more_seeds_redo_nothing_and_other_conditions_are_refused(finished, tmp_path, jobs):
    folder = shutil.copytree(finished, tmp_path / "copy")
    run_study(folder, seeds=3)
    assert sorted(jobs) == [
        (stage, f"{cell}/seed2") for stage in ("eval", "train") for cell in ("clean", "shot-0.5")
    ]
    other = write_dopamine(tmp_path / "other", [make_episodes([500, 500])])
    for change in [
        {"recipe": "paper"},
        {"max_steps": 1},
        {"settings": TINY},
        {"source": other, "seeds": 4},
    ]:
        with pytest.raises(NoisydtError, match="never pooled"):
            run_study(folder, **change)
    for change in [
        {"game": "Pong", "settings": TINY},
        {"source": other},
        {"source": "sample", "game": "Pong"},
    ]:
        with pytest.raises(NoisydtError, match="never pooled"):
            run_study(folder, **change)
    moved = shutil.copytree(open_study(folder).request.source, tmp_path / "moved")
    run_study(folder, source=moved, protocol="matched", test_noise="none")
    assert len(results(folder)) == 12  # the test noise stays with the study
    assert len(jobs) == 4 and len(open_study(folder).trials) == 6


def test_a_killed_study_resumes_to_the_same_results(finished, source, tmp_path):
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items() if name != "settings"
    ]
    flags += [f"--set={name}={value}" for name, value in SMALL["settings"].items()]
    process = psutil.Popen([*COMMAND, "study", *flags, f"--source={source}", "--out=study"])
    while process.poll() is None and not results(tmp_path / "study"):
        time.sleep(0.02)
    children = process.children()
    process.kill()
    process.wait()
    while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
        time.sleep(0.02)
    assert len(results(tmp_path / "study")) < 4
    assert "Unfinished" in Path(invoke("report").stdout.strip()).read_text()
    assert invoke("study", "--out=study").exit_code == 0  # its own source, not $NOISYDT_SOURCE
    assert scores(tmp_path / "study") == {
        k: v for k, v in scores(finished).items() if "under" not in k
    }


def test_a_failed_cell_is_reported_and_tried_again(source, tmp_path):
    blocker = tmp_path / "study/runs/Breakout/clean/seed0/notes.txt"
    request = SMALL | {"seeds": 1, "source": source}
    plan_study("study", request).save()
    blocker.parent.mkdir(parents=True)
    blocker.touch()
    done = invoke("study", "--out=study")
    assert done.exit_code == 1 and "FAILED Breakout/clean/seed0" in done.stderr
    assert list(results(tmp_path / "study")) == ["results/Breakout/shot-0.5/seed0.json"]
    assert "is not empty" in write_report("study").read_text()
    blocker.unlink()
    assert run_study("study")[1] == {}
    page = write_report("study").read_text()
    assert " failed: " not in page and "no verdict" in page


def test_runs_spread_over_a_dask_cluster(cluster, source):
    with get_task_stream(cluster) as stream:
        folder, failures = run_study(source=source, scheduler=cluster.scheduler.address, **SMALL)
    assert not failures and len(results(folder)) == 4
    assert len({task["worker"] for task in stream.data}) == 2


def test_tuning_resumes_its_runs_and_tests_on_fresh_seeds(source, jobs, tmp_path):
    request = SMALL | {"noise": "shot,impulse", "ratio": "0.5,1", "source": source}
    answer = json.loads(run_tuning("tune", **request).read_text())
    first, second = answer["rounds"]
    assert (len(first["scores"]), len(second["scores"]), answer["training_in_runs"]) == (4, 2, 6.5)
    assert (
        sorted(first["scores"][name] for name in second["scores"])
        == sorted(first["scores"].values())[2:]
    )
    assert {r["epochs"][-1]["updates"] for r in results(tmp_path / "tune/round-75").values()} == {3}
    assert {result["seed"] for result in results(tmp_path / "tune/test").values()} == {1, 2}
    assert answer["answer"].startswith(("No noise helped", "No verdict")) and not answer["helps"]
    assert write_report("tune") == tmp_path / "tune/test/report/report.html"
    jobs.clear()
    assert json.loads(run_tuning("tune", **request).read_text()) == answer and not jobs

    for folder in ("tune/test", "tune/round-50"):
        with pytest.raises(NoisydtError, match="part of a tuning"):
            run_study(folder)
    with pytest.raises(NoisydtError, match="the tuning of Breakout"):
        run_tuning("tune", game="Pong")
    before = tree("tune")
    with pytest.raises(NoisydtError, match="made with --episodes 2"):
        run_tuning("tune", episodes=3, seeds=3)
    assert tree("tune") == before

    damaged = tmp_path / "tune/round-50/results/Breakout/shot-0.5/seed0.json"
    damaged.write_text("{")
    with pytest.raises(NoisydtError, match="Delete it and resume"):
        run_tuning("tune")
    damaged.unlink()
    assert json.loads(run_tuning("tune").read_text()) == answer and len(jobs) == 2


def tree(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_strength_never_passes_to_another_noise(source, jobs):
    first = SMALL | {"noise": "gaussian", "strength": 0.2, "seeds": 1, "source": source}
    run_study("study", **first)
    assert [t.variant.strength for t in plan_study("study", {"ratio": 1}).trials] == [0, 0.2]
    run_study("study", noise="shot")
    strengths = {r["run"]["dataset"]["strength"] for r in results(Path("study")).values()}
    assert strengths == {0, 0.2, 60}
    page = write_report("study").read_text()
    assert "gaussian (strength 0.2) 50%" in page and "shot 50%" in page
    run_study("study", noise="gaussian")
    assert "gaussian (strength 0.08) 50%" in write_report("study").read_text()

    Path("study/results/Breakout/gaussian-0.5-strength0.2/seed0.json").unlink()
    run_study("study")  # its last command was for another strength
    assert len(results(Path("study"))) == 4


def test_naming_a_default_is_the_same_study(finished, jobs):
    usual = {"head": 2, "replay_run": 1, "temperature": 0.25, "strength": 60, "protocol": "matched"}
    run_study(shutil.copytree(finished, "copy"), **usual)
    assert not jobs and len(read_findings(open_study("copy")).results) == 4


def test_a_run_whose_folder_is_gone_says_how_to_go_on(finished, jobs):
    shutil.rmtree(shutil.copytree(finished, Path("copy")) / "runs/Breakout/clean/seed0")
    Path("copy/results/Breakout/clean/seed0-under-impulse.json").unlink()
    (reason,) = run_study("copy")[1].values()
    Path(re.search("Delete (.*) to train", reason)[1]).unlink()
    assert not run_study("copy")[1] and len(results(Path("copy"))) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipe": "paper"}, "made with --recipe fast, and"),
        ({"vary_data": True}, "made with no --vary-data, and"),
        ({"compare": "context=2,5"}, "made with --set context=5, and"),
        ({"settings": SMALL["settings"] | {"epochs": 3}}, "made with --set epochs=2, and"),
        ({"source": "absent", "seeds": 5}, "does not exist"),
        ({"game": "Pong"}, "no Pong shards"),
        ({"noise": "gaussian", "ratio": 1e-6}, "changes no pixel"),
    ],
)
def test_a_refused_study_names_what_was_typed_and_changes_nothing(finished, change, message):
    before = tree(shutil.copytree(finished, "copy"))
    with pytest.raises(NoisydtError, match=message):
        run_study("copy", **change)
    assert tree("copy") == before


def test_tuning_never_takes_over_a_study_and_a_refused_one_leaves_nothing(finished, source):
    before = tree(shutil.copytree(finished, "copy"))
    with pytest.raises(NoisydtError, match="is not a tuning"):
        run_tuning("copy", **SMALL, source=source)
    with pytest.raises(NoisydtError, match="does not exist"):
        run_tuning("new", **SMALL, source="absent")
    assert tree("copy") == before and not Path("new").exists()


def test_a_run_that_has_its_results_is_not_failed(finished):
    study = open_study(shutil.copytree(finished, "copy"))
    study.failure_file(study.trials[0]).write_text("Killed.")
    assert not read_findings(study).failed


def test_a_moved_project_stays_within_itself(source, jobs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "old/dqn").parent)
    request = SMALL | {"ratio": 0, "source": "dqn"}
    old, _ = run_study(**request | {"seeds": 1})
    monkeypatch.chdir(tmp_path)
    run_study(old)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    new, _ = run_study(**request)
    run_study(new, seeds=3)
    assert new.name == old.name and len(jobs) == 6 and not (tmp_path / "old").exists()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (
            "raise RuntimeError('CUDA error: bad\\nCompile with DSA')",
            "RuntimeError: CUDA error: bad",
        ),
        ("__import__('os')._exit(1)", "It ended with status 1"),
        ("__import__('os')._exit(0)", "It left no result"),
    ],
)
def test_a_job_that_fails_in_any_way_is_failed_and_keeps_its_log(
    source, monkeypatch, fault, reason
):
    Path("faulty").mkdir()
    Path("faulty/torch.py").write_text(f"print('the cause', flush=True)\n{fault}")
    monkeypatch.setenv("PYTHONPATH", str(Path("faulty").absolute()))
    (found,) = run_study(source=source, **SMALL | {"ratio": 0, "seeds": 1})[1].values()
    assert found.startswith(reason)
    assert "the cause" in Path(found.partition("Its log: ")[2]).read_text()


def test_a_report_needs_no_torch_and_follows_the_umask(finished):
    code = "import noisydt, sys; noisydt.write_report('copy'); print('torch' in sys.modules)"
    shutil.copytree(finished, "copy")
    assert subprocess.check_output([sys.executable, "-c", code], umask=0o027) == b"False\n"
    assert {file.stat().st_mode & 0o777 for file in Path("copy/report").iterdir()} == {0o640}


def test_the_tables_hold_the_results(finished):
    write_report(finished)
    found = results(finished)
    clean, shot = csv.DictReader(io.StringIO((finished / "report/tables.csv").read_text()))
    runs = {
        name: [found[f"results/Breakout/{name}/seed{n}.json"] for n in (0, 1)]
        for name in ("clean", "shot-0.5")
    }
    means = {name: np.mean([result["mean"] for result in each]) for name, each in runs.items()}
    assert float(clean["mean"]) == pytest.approx(means["clean"]) and clean["runs"] == "2"
    assert float(shot["difference"]) == pytest.approx(means["shot-0.5"] - means["clean"])
    episodes = [episode["score"] for result in runs["shot-0.5"] for episode in result["episodes"]]
    assert (
        f"| 50% | {np.mean(episodes):.2f} ± {np.std(episodes):.2f} |"
        in (finished / "report/tables.md").read_text()
    )


@pytest.mark.parametrize(
    "stranger", ["clean/seed1.json", "shot-0.5/seed0.json", "clean/seed0-under-impulse.json"]
)
def test_a_result_from_elsewhere_is_not_pooled(finished, tmp_path, stranger, jobs):
    cells = shutil.copytree(finished, tmp_path / "copy") / "results/Breakout"
    (cells / stranger).replace(cells / "clean/seed0.json")
    findings = read_findings(open_study(tmp_path / "copy"))
    assert "is not the study's" in findings.left_out[0].problem
    with pytest.raises(NoisydtError, match="is left out"):
        run_study(tmp_path / "copy", seeds=1, ratio=0, test_noise="none")
    assert 0 not in [
        result.seed for result in next(iter(findings.games["Breakout"].values())).results
    ]


@pytest.mark.parametrize(
    "change",
    [{"seed": 9}, {"final_only": True}, {"episodes": 1}, {"target": 1.5}, {"temperature": 0.5}],
)
def test_a_result_scored_in_another_way_is_not_pooled(finished, tmp_path, change):
    study = open_study(shutil.copytree(finished, tmp_path / "copy"))
    trial, usual = study.trials[0], {"episodes": 2, "max_episode_steps": 150}
    evaluate(study.run_folder(trial), out=study.result_file(trial), **usual | change)
    write_report(study.folder)
    for name in ("report.html", "tables.md", "tables.tex", "tables.csv"):
        text = (study.folder / "report" / name).read_text()
        assert "is left out" in text and "hit the limit of 150 steps" in text


def test_the_papers_figures_stand_only_beside_comparable_ones(source):
    def cell(**change):
        findings = read_findings(plan_study(None, {"game": "Pong", "source": source} | change))
        return tables.paper_layout(findings, "Pong").rows[1][2]

    assert cell() == cell(settings={"precision": "float32"}) == "14.84 ± 6.63"
    changes = [{"source": "sample"}, {"recipe": "fast"}, {"protocol": "matched"}, {"steps": "5k"}]
    changes += [{"settings": {"epochs": 2}}, {"final_only": True}, {"max_steps": 9}]
    assert {cell(**change) for change in changes} == {"-"}
    assert cell(noise="gaussian,shot", severity=2) == "-"


def test_names_stay_text_in_csv_markdown_and_latex(finished):
    write_report(finished)
    assert (
        next(csv.DictReader(io.StringIO((finished / "report/tables.csv").read_text())))["user"]
        == f"'{ODD}"
    )
    table = replace(tables.overview(read_findings(open_study(finished))), title="a\nb")
    assert (
        r"| Run by | =\<img src=x onerror=document.write(1)\>\|\$x\_1\$ \& \\input{y} \[a\](b) |"
        in formats.as_markdown(table)
    )
    assert r"\textbar{}\$x\_1\$ \& \textbackslash{}input\{y\} {[}a](b)" in latex.escape(ODD)
    assert "## a b" in formats.as_markdown(table)


def test_the_page_opens_in_a_browser_and_names_stay_text(finished, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed: see docs/development.md")
    alone = Path(shutil.copy(write_report(finished), tmp_path))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/profile",
    ]
    command.append("--host-resolver-rules=MAP * ~NOTFOUND")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(subprocess.check_output([*command, alone.as_uri()], text=True, timeout=120))
    assert ODD in texts and str(finished) in texts
    assert "Breakout: each cell against the control, under impulse test noise" in texts
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 4 and all(source.startswith("data:image/png") for source in sources)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
