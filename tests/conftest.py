import importlib
import os
import sys
import threading
import uuid
from pathlib import Path

import pytest
from distributed import Client, LocalCluster
from hypothesis import settings

from noisydt import build_dataset
from oracles.shards import make_episodes, write_dopamine
from tests.stores import REPOSITORY

# Tests demand equal bits, which only a CPU gives. `make gpu-check` is for GPUs.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

REAL_SAMPLE = REPOSITORY.parent / "shared/samples/rl_unplugged"
TINY = {"layers": 2, "width": 16, "heads": 2, "context": 5, "batch_size": 8, "epochs": 2}
QUICK = ("docs", "dopamine", "golden", "noise", "parsing", "reader", "selection")


def pytest_itemcollected(item):
    if item.path.stem.removeprefix("test_") in QUICK:
        item.add_marker("quick")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """No test sees the developer's settings, or can fall back on the public source."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOISYDT_SOURCE", str(tmp_path / "no source given"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("NOISYDT_STORE", "MAKEFLAGS", "MAKELEVEL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def own_module(monkeypatch):
    """Writes a user's module in the current folder, and gives its name."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(code):
        name = f"own_{uuid.uuid4().hex[:8]}"
        Path(f"{name}.py").write_text(code)
        importlib.invalidate_caches()
        return name

    return write


@pytest.fixture
def jobs(monkeypatch):
    """Runs a study's jobs in this process, which is quicker, and lists them."""
    from noisydt.studies import crews
    from noisydt.studies.jobs import _work

    started, lock = [], threading.Lock()

    def run_job(job, *_):
        started.append(
            (job.stage, "/".join(Path(job.calls[0]["out"]).parts[-2:]).split(".json")[0])
        )
        with lock:
            _work(job.stage, job.calls)

    monkeypatch.setattr(crews, "run_job", run_job)
    return started


@pytest.fixture(scope="session")
def real_sample():
    folder = Path(os.environ.get("NOISYDT_REAL_SAMPLE", REAL_SAMPLE))
    if not folder.exists():
        pytest.skip("the two real Asterix episodes are not here: see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def dqn_replay():
    folder = Path(os.environ.get("NOISYDT_DQN_REPLAY", REPOSITORY.parent / "shared/dqn_replay"))
    if not folder.exists():
        pytest.skip("the tapes of real DQN-Replay are not here: see docs/development.md")
    return folder


@pytest.fixture(scope="session")
def logged():
    """Three checkpoints: 1,500 steps over three chunks, with some very short episodes."""
    lengths = [[1, 300, 2, 197], [3, 4, 493], [250, 5, 245]]
    return [make_episodes(each, seed) for seed, each in enumerate(lengths)]


@pytest.fixture(scope="session")
def source(tmp_path_factory, logged):
    root = tmp_path_factory.mktemp("shards")
    write_dopamine(root / "Breakout/1/replay_logs", logged)
    return root


@pytest.fixture
def build(tmp_path, source):
    def build(noise=None, ratio=None, game="Breakout", **options):
        options = {"source": source, "store": tmp_path / "stores", "steps": "all"} | options
        stores = [Path(store) for store in build_dataset(game, noise, ratio, **options)]
        return stores[0] if len(stores) == 1 else stores

    return build


@pytest.fixture(scope="session")
def store(tmp_path_factory, source):
    """Shared by the tests that only read it."""
    root = tmp_path_factory.mktemp("stores")
    return Path(
        build_dataset("Breakout", "speckle", 0.6, source=source, store=root, steps="all")[0]
    )


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    checkpoints = [make_episodes([500] * 3, seed) for seed in range(4)]
    return write_dopamine(tmp_path_factory.mktemp("logs"), checkpoints)
