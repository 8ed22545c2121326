"""Kills, full disks, colleagues and repeats: a visible store is always a right one."""

import os
import random
import resource
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from datasets_spec import open_store
from datasets_spec.support.places import Place
from noisydt import build_dataset
from noisydt.catalog import find_stores, find_unfinished, verify
from noisydt.pipeline import runner
from oracles.shards import make_episodes, write_dopamine
from tests.stores import COMMAND, assert_same_arrays, flip_a_bit, noisydt

REQUEST = {"noise": "gaussian", "ratio": "0.5,1"}


@pytest.fixture(scope="module")
def right(shards, tmp_path_factory):
    root = tmp_path_factory.mktemp("right")
    build_dataset("Breakout", "gaussian", "0.2,0.5,1", source=shards, store=root, steps="all")
    return {place.name: open_store(place).identity for place in find_stores(Place.at(root))}


def arguments(shards, root, ratio=REQUEST["ratio"]):
    request = ["--game=Breakout", "--noise=gaussian", f"--ratio={ratio}", "--steps=all"]
    return ["dataset", *request, f"--source={shards}", f"--store={root}"]


def start(*request):
    return subprocess.Popen([*COMMAND, *arguments(*request)], stdout=subprocess.PIPE, text=True)


def wait_for(root, pattern, process):
    while process.poll() is None and not any(root.glob(pattern)):
        time.sleep(0.002)


def visible(root, right):
    """The names of the stores under `root`, each checked to be whole and right."""
    places = [Place.at(path) for path in root.glob("*/*/*.zarr")]
    assert verify(places) == []
    assert all(open_store(place).identity == right[place.name] for place in places)
    return sorted(place.name.removesuffix(".zarr") for place in places)


def leftovers(root):
    return list(root.rglob(".*"))


def test_twenty_kills(build, shards, right, tmp_path):
    moments, states = random.Random(0), set()
    stages = [
        "clean/spool/*",
        "clean/store/data/frames/*",
        "gaussian*",
        "gaussian*/store/data/frames/*",
    ]
    for kill in range(20):
        root = tmp_path / str(kill)
        with start(shards, root) as process:
            wait_for(root, f"*/*/.work-{stages[kill % 4]}", process)
            time.sleep(moments.uniform(0, 0.35))
            process.kill()
        states.add(len(visible(root, right)))
        build(**REQUEST, source=shards, store=root)
        assert visible(root, right) == ["clean", "gaussian-0.5", "gaussian-1.0"]
        assert leftovers(root) == []
        shutil.rmtree(root)
    assert {0, 1} <= states


def test_a_full_disk_keeps_the_finished_work(build, shards, right, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    root = tmp_path / "stores"
    done = noisydt(*arguments(shards, root, 0.5), preexec_fn=small_disk)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Free some space" in done.stderr.splitlines()[-1]
    assert visible(root, right) == ["clean"] and find_unfinished(Place.at(root))
    clean_built = next(root.rglob("clean.zarr/zarr.json")).stat().st_mtime_ns
    store = build("gaussian", 0.5, source=shards)
    assert (store.parent / "clean.zarr/zarr.json").stat().st_mtime_ns == clean_built
    assert visible(root, right) == ["clean", "gaussian-0.5"] and leftovers(root) == []


def test_a_rerun_keeps_good_chunks_and_redoes_bad_ones(build, shards, right, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "noisydt.pipeline.drafts.Draft.publish", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        build(source=shards)
    good, flipped, emptied, *_ = sorted(tmp_path.rglob("c.*.0.0"))
    kept = os.open(good, os.O_RDONLY)
    flip_a_bit(flipped)
    emptied.unlink()
    emptied.touch()
    monkeypatch.setattr(
        "noisydt.pipeline.sources.dopamine.episodes", None
    )  # the source is not read again
    store = build(source=shards)
    assert (store / "data/frames" / good.name).stat().st_ino == os.fstat(kept).st_ino
    os.close(kept)
    assert visible(tmp_path / "stores", right) == ["clean"]


@pytest.mark.parametrize("ratios", [["0.5"] * 4, ["0.5,1", "0.2,0.5", "1", "0.2,1"]])
def test_four_builders_at_once(shards, right, tmp_path, ratios):
    root = tmp_path / "stores"
    builders = [start(shards, root, ratio) for ratio in ratios]
    printed = {line for builder in builders for line in builder.communicate()[0].splitlines()}
    assert [builder.returncode for builder in builders] == [0] * 4
    assert (
        len(visible(root, right)) == len(printed) + 1 == len(set(",".join(ratios).split(","))) + 1
    )
    assert leftovers(root) == []


@pytest.mark.parametrize("ratio", ["0.2", "0.5"])
def test_a_stalled_builder_is_neither_waited_for_nor_harmed(build, shards, right, tmp_path, ratio):
    root = tmp_path / "stores"
    with start(shards, root) as stalled:
        wait_for(root, "*/*/.work-gaussian*/store/data/frames/*", stalled)
        stalled.send_signal(signal.SIGSTOP)
        try:
            build("gaussian", ratio, source=shards)
            assert any(root.glob("*/*/.work-gaussian-1.0/store/data/actions/*"))
        finally:
            stalled.send_signal(signal.SIGCONT)
        stalled.communicate()
    assert stalled.returncode == 0 and {"gaussian-0.5", "gaussian-1.0"} <= set(visible(root, right))
    assert leftovers(root) == []


def test_every_bundle_run_twice(build, shards, right, tmp_path, monkeypatch):
    once = runner.Runner.run

    def twice(self, title, items, work, tasks, count_done):
        once(self, title, items, work, [*tasks, *tasks], count_done)

    monkeypatch.setattr(runner.Runner, "run", twice)
    build(**REQUEST, source=shards, workers=4)
    assert visible(tmp_path / "stores", right) == ["clean", "gaussian-0.5", "gaussian-1.0"]


AS_USER = """
import os, sys, tempfile
from datasets_spec import open_store
from noisydt import build_dataset

user, source, root, ratio = sys.argv[1:]
with tempfile.TemporaryDirectory() as warm_up:  # Python itself may lie where only root can read
    open_store(build_dataset("Pong", "shot", 1, source=source, store=warm_up, steps=1)[0]).load()
os.setgroups([4000]), os.setgid(int(user)), os.setuid(int(user)), os.umask(0o077)
os.environ["LOGNAME"] = f"user{user}"
for store in build_dataset("Pong", "shot", ratio, source=source, store=root, steps="all"):
    open_store(store).load()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
@pytest.mark.parametrize("mode", [0o2770, 0o770, 0o1777])
def test_two_users_share_a_root(logged, mode):
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        source, root = write_dopamine(Path(name, "logs"), logged), Path(name, "lab")
        root.mkdir()
        os.chown(root, 0, 4000)
        root.chmod(mode)
        for user, ratio in [("4001", "0.8"), ("4002", "0.8,0.9"), ("4001", "0.9,1")]:
            subprocess.run(
                [sys.executable, "-c", AS_USER, user, source, root, ratio], cwd=name, check=True
            )
        stores = [open_store(place) for place in find_stores(Place.at(root))]
        assert [s.info.built.by[-1] for s in stores] == ["1", "1", "2", "1"]
        opened_to_others = any(path.stat().st_mode & stat.S_IRWXO for path in root.rglob("*"))
        assert opened_to_others == (mode == 0o1777) and leftovers(root) == []


def test_a_store_is_reused_only_for_the_same_files(build, logged, source, tmp_path, monkeypatch):
    first = build("shot", 0.6)
    built = (first / "zarr.json").stat().st_mtime_ns
    mounted = shutil.copytree(source, tmp_path / "mount", copy_function=shutil.copy)
    with monkeypatch.context() as patch:
        patch.setattr("noisydt.pipeline.sources.dopamine.episodes", None)
        assert build("shot", "60%", source=mounted) == first
        assert build("impulse", 0.2, source=mounted).parent == first.parent
    assert (first / "zarr.json").stat().st_mtime_ns == built
    assert_same_arrays(first, build("shot", 0.6, store=tmp_path / "elsewhere"))

    changed = [make_episodes(map(len, episodes), seed=9) for episodes in logged]
    write_dopamine(mounted / "Breakout/1/replay_logs", [*logged[:2], changed[2]])
    others = [
        build(source=mounted),
        build(seed=1),
        build(steps=1500),
        build(game="Breakout", steps=1500, head=3),
    ]
    assert len({store.parent for store in [first, *others]}) == 5
