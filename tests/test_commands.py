"""The command and the Makefile, as users run them."""

import ast
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from noisydt.cli import main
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
    ("arguments", "message"),
    [
        ("dataset --game=Tetris", "Unknown game"),
        ("dataset --game=Pong --noise=salt --ratio=1", "Unknown noise"),
        ("dataset --game=Pong --noise=shot --ratio=60", "60%"),
        ("dataset --game=Pong --source=nowhere", "does not exist"),
        ("dataset --game=Pong --source=ftp://127.0.0.1/x", "cannot be used"),
        ("dataset --game=Pong --source=in --steps=all", "cut off or corrupt"),
        ("dataset --game=Pong --source=in --store=in/run_1-00000-of-00001", "File exists"),
        ("train in", "not a finished store"),
        ("eval in", "not a run"),
        ("eval", "made no run"),
        ("verify nowhere.zarr", "not a finished store"),
    ],
)
def test_bad_input_gets_one_error(tmp_path, arguments, message):
    (file,) = write_unplugged(tmp_path / "in", [make_episodes([20])]).iterdir()
    file.write_bytes(file.read_bytes()[:500])
    done = noisydt(*arguments.split())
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


def make(tmp_path, *arguments, **environment):
    """With a stand-in for the command, which prints its arguments."""
    venv = tmp_path / "venv"
    (venv / "bin").mkdir(parents=True, exist_ok=True)
    (venv / "bin/noisydt").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (venv / "bin/noisydt").chmod(0o755)
    (venv / ".installed").touch()
    command = ["make", "--no-print-directory", "-C", REPOSITORY, f"VENV={venv}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_make_passes_values_as_typed(tmp_path):
    odd = f'my data/it\'s $store$_ $(shell touch {tmp_path}/ran) `x` "q" #1, 2'
    done = make(
        tmp_path, "dataset", "GAME=Q*bert", "RATIO=60%", f"SOURCE={odd}", "REPLAY_RUN=2", SEED="9"
    )
    expected = [
        "dataset",
        "--game=Q*bert",
        "--ratio=60%",
        f"--source={odd}",
        "--replay-run=2",
        "--seed=9",
    ]
    assert "Taking SEED from the environment" in done.stderr
    assert sorted(done.stdout.splitlines()) == sorted(expected)
    assert not (tmp_path / "ran").exists()
    assert make(tmp_path, "eval", "FINAL_ONLY=False").stdout == "eval\n"
    chained = make(tmp_path, "train", "eval", "DATASET=a b.zarr", "FINAL_ONLY=1")
    assert chained.stdout.splitlines() == ["train", "a b.zarr", "eval", "--final-only"]


@pytest.mark.parametrize(
    ("variable", "message"),
    [("GAME=Pong", "does not take GAME"), ("RUN=", "RUN is empty"), ("FINAL_ONLY=2", "=1 or")],
)
def test_make_refuses_a_variable_it_would_ignore(tmp_path, variable, message):
    done = make(tmp_path, "eval", variable)
    assert done.returncode and message in done.stderr and not done.stdout


def test_a_run_is_the_last_made_from_its_start(store):
    diverged = invoke("train", store, "--recipe=fast", "--set=learning_rate=1e30", "--max-steps=5")
    assert diverged.exit_code == 1 and "has no checkpoint yet" in invoke("eval").stderr


@pytest.mark.parametrize(
    ("package", "barred"),
    [
        ("datasets_spec", {"pipeline", "training", "eval", "noisydt", "torch", "apache_beam"}),
        ("pipeline", {"training", "eval", "noisydt", "torch"}),
        ("training", {"pipeline", "eval", "noisydt", "apache_beam"}),
        ("eval", {"pipeline", "noisydt", "apache_beam"}),
    ],
)
def test_imports_go_one_way(package, barred):
    imported = set()
    for file in (REPOSITORY / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module or "")
    assert imported and not {name.split(".")[0] for name in imported} & barred


def test_help_imports_no_stage():
    code = "import sys, noisydt.cli; print({'numpy', 'torch', 'apache_beam'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
