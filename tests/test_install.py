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


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_three_commands_work(programs, tmp_path, route):
    package = f"git+{REPOSITORY.as_uri()}"
    if route == "wheel":
        last_line(run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, REPOSITORY))
        (package,) = tmp_path.glob("*.whl")
    pip = [programs / "python", "-m", "pip"]
    run(*pip, "uninstall", "--yes", "noisydt")
    last_line(run(*pip, "install", "--constraint", REPOSITORY / "constraints.txt", package))
    assert "tensorflow" not in run(*pip, "list").stdout

    command = programs / "noisydt"
    request = ["--game=Breakout", "--noise=shot", "--ratio=0.5", "--source=sample", "--steps=500"]
    last_line(run(command, "dataset", *request))
    last_line(run(command, "preview"))
    last_line(run(command, "train", "--recipe=fast", "--max-steps=3"))
    results = Path(last_line(run(command, "eval", "--episodes=1", "--video=agent.mp4")))
    assert json.loads(results.read_text())["episodes"][0]["steps"] > 0
