"""The command and the Makefile, as users run them."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from noisydt.cli import main
from noisydt.commands.make import arguments
from oracles.shards import make_episodes, write_unplugged
from tests.stores import COMMAND, REPOSITORY, last_line, noisydt


def invoke(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def made(*arguments, **options):
    result = invoke(*arguments, **options)
    assert result.exit_code == 0, result.output
    return Path(result.stdout.splitlines()[-1])


def test_the_real_sample_goes_through_all_three_commands(real_sample):
    request = ["--game=asterix", "--noise=Speckle", "--ratio=60%", "--steps=all"]
    store = last_line(noisydt("dataset", *request, "--source", real_sample))
    trained = noisydt("train", "--recipe=fast", "--max-steps=3")
    assert store in trained.stderr and trained.stdout.count("\n") == 1
    results = json.loads(Path(last_line(noisydt("eval", "--episodes=2"))).read_text())
    assert [episode["score"] / 50 for episode in results["episodes"]] == [
        episode["clipped_return"] for episode in results["episodes"]
    ]
    assert results["mean"] > 0 and not results["sample"]


@pytest.mark.parametrize("game", ["Breakout", "Pong", "Qbert", "Seaquest"])
def test_the_papers_games_run_with_both_recipes(game):
    shards = made("record", "--game", game, "--steps=100", "--checkpoints=1")
    made("dataset", "--game", game, "--noise=shot", "--ratio=.2", "--steps=all", "--source", shards)
    for recipe, protocol in [("paper", "paper"), ("fast", "matched")]:
        made("train", "--recipe", recipe, "--max-steps=2", "--set=batch_size=4")
        results = json.loads(made("eval", "--episodes=1", "--max-episode-steps=60").read_text())
        assert (results["game"], results["protocol"], results["sample"]) == (game, protocol, True)
        assert results["episodes"][0]["steps"] == 60 and "sample data" in results["notes"][0]


def test_a_bare_command_never_takes_a_colleagues_store(source, tmp_path):
    lab = {"NOISYDT_SOURCE": str(source), "NOISYDT_STORE": str(tmp_path / "lab")}
    me, colleague = lab | {"LOGNAME": "me"}, lab | {"LOGNAME": "colleague"}
    request = ["dataset", "--game=Breakout", "--steps=all", "--noise=shot"]
    mine = made(*request, "--ratio=0.2", env=me)
    assert mine.is_relative_to(tmp_path / "lab")
    assert "made no dataset" in invoke("train", env=colleague).stderr
    made(*request, "--ratio=0.4", env=colleague)
    assert json.loads(invoke("info", "--json", env=me).stdout)["path"] == str(mine)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("dataset --game=Tetris", "Unknown game"),
        ("dataset --game=Pong --noise=salt --ratio=1", "Unknown noise"),
        ("dataset --game=Pong --noise=shot --ratio=60", "60%"),
        ("dataset --game=Pong --source=nowhere", "does not exist"),
        ("dataset --game=Pong --source=ftp://127.0.0.1/x", "cannot be used"),
        ("dataset --game=Pong --source=in --steps=all", "cut off or corrupt"),
        ("dataset --game=Pong --source=in --store=in/run_1-00000-of-00001", "File exists"),
        ("dataset --game=Pong --unit=stack", "--unit must be episode or frame"),
        ("train in", "not a finished store"),
        ("eval in", "not a run"),
        ("eval", "made no run"),
        ("verify nowhere.zarr", "not a finished store"),
    ],
)
def test_bad_input_gets_one_error(tmp_path, typed, message):
    (file,) = write_unplugged(tmp_path / "in", [make_episodes([20])]).iterdir()
    file.write_bytes(file.read_bytes()[:500])
    done = noisydt(*typed.split())
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr and done.stderr.count("Error") == 1
    assert message in done.stderr.splitlines()[-1]
    assert not list(tmp_path.rglob("*.zarr"))


def test_a_build_opens_no_port(source):
    command = [*COMMAND, "dataset", "--game=Breakout", "--noise=all", "--ratio=1", "--steps=all"]
    process, seen = psutil.Popen([*command, "--source", source, "--workers=2"]), []
    while process.poll() is None:
        with suppress(psutil.Error):
            seen += process.net_connections("inet") + process.children()
        time.sleep(0.005)
    assert (process.returncode, seen) == (0, [])


def make(*arguments, **environment):
    """The real Makefile, run in the test's own folder."""
    venv = Path(sys.executable).parents[1]
    command = ["make", "-f", REPOSITORY / "Makefile", f"VENV={venv}", "-o", venv / ".installed"]
    return subprocess.run(
        [*command, *arguments], capture_output=True, text=True, env=os.environ | environment
    )


def test_make_passes_values_as_typed(source, tmp_path):
    odd = 'my data/it\'s $store$_ $(shell touch ran) `touch ran` "q" #1,\n 2'
    shutil.copytree(source / "Breakout", Path(odd, "Qbert"))
    request = ["GAME=Q*bert", "NOISE=shot", "RATIO=60%", f"SOURCE={odd}", "REPLAY_RUN=1", "STEPS=9"]
    done = make("dataset", *request, SEED="9")
    assert "Taking SEED from the environment" in done.stderr and not (tmp_path / "ran").exists()
    (_, listed) = json.loads(make("ls", "JSON=1").stdout)
    assert (listed["game"], listed["ratio"], listed["seed"]) == ("Qbert", 0.6, 9)
    assert listed["source"].startswith(str(tmp_path / odd))
    assert make("ls", "JSON=False").stdout.startswith("GAME")


def test_make_takes_settings_over_several_lines(store):
    settings = "layers=1 context=2\n  batch_size=2"
    run = make("train", f"DATASET={store}", "MAX_STEPS=1", f"SET={settings}").stdout.strip()
    used = json.loads(Path(run, "config.json").read_text())["settings"]
    assert (used["layers"], used["context"], used["batch_size"]) == (1, 2, 2)


@pytest.mark.parametrize("is_installed", [False, True])
def test_setup_refuses_an_old_python_and_changes_nothing(tmp_path, is_installed):
    for name in (".python-version", "pyproject.toml", "constraints.txt", "Makefile"):
        shutil.copy(REPOSITORY / name, name)
    old = tmp_path / (".venv/bin/python" if is_installed else "python")
    old.parent.mkdir(parents=True, exist_ok=True)
    pretend = "import sys; sys.version_info = (3, 13, 0)"
    old.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{pretend}; $2"\n')
    old.chmod(0o755)
    before = set(tmp_path.rglob("*"))
    python = sys.executable if is_installed else old
    done = subprocess.run(["make", "setup", f"PYTHON={python}"], capture_output=True, text=True)
    assert ("Delete that folder" if is_installed else "needs Python 3.14") in done.stderr
    assert done.returncode and set(tmp_path.rglob("*")) == before


def test_help_lists_a_commands_own_options_before_those_it_inherits():
    names = [each.name for each in main.commands["train"].params]
    assert names.index("out") < names.index("recipe")


def test_each_goal_takes_its_own_variables():
    typed = {"DATASET": "a b.zarr", "FINAL_ONLY": "1", "SET": "layers=1", "TEST_NOISE": "shot"}
    assert arguments("train", typed) == ["--set=layers=1", "--", "a b.zarr"]
    assert arguments("eval", typed) == ["--final-only", "--test-noise=shot"]


def test_the_makefile_has_a_goal_for_each_command():
    (goals,) = re.findall(r"(?m)^commands := (.*)", (REPOSITORY / "Makefile").read_text())
    assert sorted(goals.split()) == sorted(main.commands)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("eval GAME=Pong", "does not take GAME"),
        ("train EPOCHS=1", "Write SET=epochs=1"),
        ("eval RUN=", "RUN is empty"),
        ("eval FINAL_ONLY=2", "=1 or"),
        ("dataset", "needs GAME="),
        ("train eval OUT=x", "train and eval cannot both write to OUT"),
        ("train eval VIDEO=x.avi", "local .mp4 file"),
        ("train eval PROTOCOL=paper TEMPERATURE=0.3", "samples at temperature 1"),
        ("train eval TEST_NOISE=salt", "Unknown noise"),
    ],
)
def test_make_refuses_a_bad_variable_before_any_goal_runs(store, tmp_path, typed, message):
    done = make(*typed.split(), DATASET=str(store), MAX_STEPS="1")
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert not done.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("train STORE --set=width=4096,layers=64", "GB of memory"),
        ("study --dry-run --set=width=4096,layers=64", "GB of memory"),
        ("tune --game=Pong --dry-run --set=width=4096,layers=64", "GB of memory"),
        ("train STORE --set=context=1000,batch_size=65536", "cannot fit"),
        ("dataset --game=Pong --source=sample --steps=2e9", "would take about"),
        ("record --game=Pong --steps=2e9", "would take about"),
    ],
)
def test_what_cannot_fit_is_refused_at_once(store, tmp_path, typed, message):
    done = invoke(*typed.replace("STORE", str(store)).split())
    assert done.exit_code == 1 and message in done.stderr and not list(tmp_path.iterdir())


def test_what_was_last_made_moves_with_its_project(source, tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path / "old")
    made("dataset", "--game=Breakout", "--steps=all", f"--source={source}")
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    assert json.loads(invoke("info", "--json").stdout)["path"].startswith(str(tmp_path / "new"))


def test_a_run_is_the_last_made_from_its_start(store):
    diverged = invoke("train", store, "--recipe=fast", "--set=learning_rate=1e30", "--max-steps=5")
    assert diverged.exit_code == 1 and "has no checkpoint yet" in invoke("eval").stderr


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("datasets_spec", []),
        ("pipeline", ["noisydt.pipeline", "apache_beam"]),
        ("training", ["noisydt.training", "torch"]),
        ("eval", ["noisydt.eval", "noisydt.training", "torch"]),
        ("benchmarks", ["noisydt", "torch"]),
    ],
)
def test_imports_go_one_way(package, allowed):
    imported = set()
    for file in (REPOSITORY / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module or "")
    watched = {n for n in imported if n.startswith(("noisydt", "torch", "apache_beam", "tests"))}
    assert imported and not {name for name in watched if not name.startswith(tuple(allowed))}


def test_help_imports_no_stage():
    code = "import sys, noisydt.cli; print({'numpy', 'torch', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
