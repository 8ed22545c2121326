"""Installed outside the checkout, with only the declared dependencies. `make test-install`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.stores import REPOSITORY, last_line

pytestmark = pytest.mark.install


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "my env"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin"


SCRIPT = """
import importlib.util, json
import eval, pipeline, training, noisydt

assert eval.mine and pipeline.mine and training.mine
assert not any(map(importlib.util.find_spec, ["tests", "benchmarks", "oracles"]))
[path] = noisydt.build_dataset("Breakout", "shot", 0.5, source="sample", steps=500)
run = noisydt.train(path, "fast", max_steps=3)
results = json.loads(noisydt.evaluate(run, episodes=1).read_text())
print(noisydt.open_store(path).game, results["game"])
"""


@pytest.mark.parametrize("route", ["wheel", "git", "editable"])
def test_the_commands_and_a_script_work_beside_the_users_own_code(programs, tmp_path, route):
    package = f"--editable={REPOSITORY}" if route == "editable" else f"git+{REPOSITORY.as_uri()}"
    if route == "wheel":  # by way of the source archive
        last_line(run(sys.executable, "-m", "build", "--outdir", tmp_path, REPOSITORY))
        (package,) = tmp_path.glob("*.whl")
    pip = [programs / "python", "-m", "pip"]
    run(*pip, "uninstall", "--yes", "noisydt")
    last_line(run(*pip, "install", "--constraint", REPOSITORY / "constraints.txt", package))
    assert "tensorflow" not in run(*pip, "list").stdout

    assert all(
        run(programs / "python", "-c", f"import {name}").returncode
        for name in ("eval", "pipeline", "training")
    )
    for name in ("eval.py", "pipeline.py", "training/__init__.py", "noisydt/README.md"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine = True")
    (tmp_path / "script.py").write_text(SCRIPT)
    assert last_line(run(programs / "python", "script.py")) == "Breakout Breakout"

    command = programs / "noisydt"
    request = ["--game=Breakout", "--noise=shot", "--ratio=0.5", "--source=sample", "--steps=500"]
    last_line(run(command, "dataset", *request))
    last_line(run(command, "preview"))
    last_line(run(command, "train", "--recipe=fast", "--max-steps=3"))
    results = Path(last_line(run(command, "eval", "--episodes=1", "--video=agent.mp4")))
    assert json.loads(results.read_text())["episodes"][0]["steps"] > 0
