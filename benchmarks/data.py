"""Building, loading and listing stores."""

import gzip
import os
import shutil
import statistics
from functools import cache
from pathlib import Path

import numpy as np
import tensorstore

from benchmarks import inputs
from benchmarks.measure import Done, fresh, median_seconds, noisydt, report, seconds_of
from datasets_spec import open_store
from datasets_spec.windows import stack_rows
from noisydt.pipeline.sources.ledger import FOLDER
from oracles.server import Habits, serving

ONE = ("--noise=speckle", "--ratio=0.6")


def build(source: object, store: Path, *options: str) -> Done:
    os.sync()  # or this build would pay for the last one's writes
    return noisydt(
        "dataset", f"--game={inputs.GAME}", f"--source={source}", f"--store={store}", *options
    )


@cache
def one_variant() -> Done:
    return build(inputs.dopamine(), fresh("one"), *ONE)


def checked_root(name: str) -> Path:
    """A root with no stores, whose lab has checked the Dopamine shards."""
    shutil.copytree(Path(one_variant().path).parents[2] / FOLDER, fresh(name) / FOLDER)
    return inputs.FOLDER / name


@cache
def later_selection() -> Done:
    return build(inputs.dopamine(), checked_root("scratch"), *ONE, "--seed=1")


def published_way() -> float:
    """30 whole checkpoints, then float64 noise on 300,000 stacks: a part of each, scaled."""
    with gzip.open(inputs.dopamine() / "$store$_observation_ckpt.0.gz") as file:
        load = seconds_of(lambda: np.load(file))
    episode, random = open_store(inputs.recorded()).episode(0), np.random.default_rng(0)
    steps = np.arange(2000) % len(episode)
    stacks = episode.frames_and_blank[stack_rows(steps, steps)]

    def speckle() -> None:
        for stack in stacks:
            x = stack / 255
            (np.clip(x + x * random.normal(0, 0.15, x.shape), 0, 1) * 255).round().astype(np.uint8)

    return 30 * load + seconds_of(speckle) * 300_000 / len(stacks)


def disk_bytes(folders: list[Path]) -> int:
    entries = [path.stat() for folder in folders for path in folder.rglob("*")]
    return sum({entry.st_ino: entry.st_blocks * 512 for entry in entries}.values())


def dataset() -> None:
    baseline = published_way()
    report("published way, scaled", f"{baseline:.0f} s")

    def against_published(what: str, done: Done) -> None:
        speed = f"{done.seconds:.1f} s, {baseline / done.seconds:.1f}×"
        report(what, f"{speed}, {done.gigabytes:.2f} GB")

    against_published(
        "one variant, RL Unplugged", build(inputs.unplugged(), fresh("scratch"), *ONE)
    )
    against_published("Dopamine, first build", one_variant())
    one = later_selection()
    against_published("Dopamine, a later selection", one)
    grid = build(inputs.dopamine(), checked_root("scratch"), "--noise=all", "--ratio=all")
    folder = Path(grid.path).parent
    five = disk_bytes([folder / "clean.zarr", *folder.glob("*-1.0.zarr")])
    report(
        "21 variants",
        f"{grid.seconds:.1f} s, {grid.seconds / one.seconds:.2f}× one, {grid.gigabytes:.2f} GB",
    )
    report(
        "their space", f"{five / 1e9:.1f} GB for five, {disk_bytes([folder]) / five:.3f}× for all"
    )
    fresh("scratch")


def download() -> None:
    def fetch(**habits: object) -> tuple[Done, Habits]:
        with serving(inputs.unplugged(), index_pages=False, **habits) as server:
            return build(server.url, fresh("scratch"), *ONE), server

    near, server = fetch()
    kept = inputs.unplugged_bytes(open_store(near.path).array("meta/index_in_checkpoint"))
    identity = open_store(near.path).identity
    report(
        "over loopback HTTP",
        f"{near.seconds:.1f} s, {len(server.paths)} requests, {near.gigabytes:.2f} GB, "
        f"{server.sent / kept:.2f}× the bytes kept",
    )
    far, _ = fetch(latency=0.1)
    report("with 100 ms a request", f"{far.seconds:.1f} s, {far.seconds / near.seconds:.2f}×")
    broken, _ = fetch(outage=(server.sent // 2, 120))
    same = open_store(broken.path).identity == identity
    report("with a two-minute outage", f"{broken.seconds:.1f} s, the same store: {same}")
    fresh("scratch")


def load() -> None:
    path = one_variant().path
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{path}/data/frames"}}
    readers = (
        lambda: open_store(path).load(),
        lambda: tensorstore.open(spec).result().read().result(),
    )
    ours, theirs = map(
        statistics.median, zip(*([seconds_of(r) for r in readers] for _ in range(3)), strict=True)
    )
    report(
        "loading, against TensorStore", f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}"
    )


def latency() -> None:
    store, many = Path(one_variant().path), fresh("scratch")
    for number in range(200):
        (copy := many / "Seaquest" / str(number) / store.name).mkdir(parents=True)
        shutil.copy(store / "zarr.json", copy)  # the only file that ls reads
    report("--help", f"{median_seconds('--help'):.2f} s")
    report("ls, 200 stores", f"{median_seconds('ls', many):.2f} s")
    again = statistics.median(
        build(inputs.dopamine(), store.parents[2], *ONE).seconds for _ in range(5)
    )
    report("a store that exists", f"{again:.2f} s")
