"""What must never move. These use only the command and the reader, so no redesign touches them.

The figures are what release 0.2.0 gave, except the folder names of stores read from shards.
"""

import hashlib
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from datasets_spec import open_store
from datasets_spec.noising import add_noise
from tests.stores import REPOSITORY
from tests.test_commands import invoke, made

OLD_STORE = "stores/Breakout/all-run1-seed0-8a25a1116840/speckle-0.5.zarr"
NARROW = "--set=width=4 heads=2 channels=1 epochs=2 epoch_updates=3 warmup_actions=0 batch_size=4"


@pytest.fixture(autouse=True)
def _release(tmp_path):
    with tarfile.open(REPOSITORY / "tests/released/0.2.0.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")


def read(file):
    return json.loads(Path(file).read_text())


def dataset(*options):
    return made("dataset", "--game=Breakout", "--store=new", *options)


@pytest.mark.parametrize(
    ("noise", "strength", "expected"),
    [
        ("gaussian", 0.08, "1417b4b191f3f1d8"),
        ("shot", 60, "9e2e680e0a26de3a"),
        ("impulse", 0.03, "42754c59881cf8a9"),
        ("speckle", 0.15, "d694476beaf8c237"),
    ],
)
def test_the_bytes_of_each_noise(noise, strength, expected):
    frames = (np.arange(3 * 84 * 84) % 256).astype(np.uint8).reshape(3, 84, 84)
    noisy = add_noise(frames, noise, strength, 7, 1000)
    assert hashlib.sha256(noisy.tobytes()).hexdigest()[:16] == expected


@pytest.mark.parametrize(
    ("seed", "expected"), [(0, "1.2 0.2 0.1 0.3 1.0"), (1, "0.3 0.2 1.0 0.1 1.3")]
)
def test_the_episodes_and_order_of_a_seed(seed, expected):
    store = open_store(dataset("--source=dopamine", "--steps=30", f"--seed={seed}"))
    places = zip(
        store.array("meta/checkpoint"), store.array("meta/index_in_checkpoint"), strict=True
    )
    assert " ".join(f"{checkpoint}.{index}" for checkpoint, index in places) == expected


def test_a_store_built_again_has_the_same_files():
    store = dataset("--source=dopamine", "--steps=all", "--noise=speckle", "--ratio=0.5")
    assert open_store(store).identity == open_store(OLD_STORE).identity


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--source=dopamine --steps=all", "all-run1-seed0-0c6eaacc4fc0/clean.zarr"),
        (
            "--source=unplugged --steps=9 --seed=3 --head=4 --noise=shot --ratio=60%",
            "9-run1-seed3-118748ac8e61/shot-0.6.zarr",
        ),
        (
            "--source=sample --steps=10 --noise=shot --ratio=1 --strength=25 --unit=frame",
            "sample-10-run1-seed0-6223ee97b796/shot-1.0-strength25-frame.zarr",
        ),
    ],
)
def test_the_folder_names_of_stores(options, expected):
    assert "/".join(dataset(*options.split()).parts[-2:]) == expected


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [("paper", [-4.9142, 0.1074, 1.9559, -0.1153]), ("small", [-8.1407, 0.0175, -1.0485, -0.3029])],
)
def test_the_weights_after_a_few_updates(recipe, expected):
    """Processors round differently, so each tensor is held to a signed sum, not to its bits."""
    settings = "--set=batch_size=4 precision=float32 warmup_actions=0"
    run = made("train", OLD_STORE, f"--recipe={recipe}", "--max-steps=3", settings, "--seed=5")
    weights = torch.load(run / "epoch-1.pt")["model"]
    names = ["encoder.conv1.weight", "place_embedding", "blocks.0.contract.weight", "head.weight"]
    sums = [float(weights[name].double().sum()) for name in names]
    assert sums == pytest.approx(expected, abs=1e-3)


def test_a_paused_run_resumes_from_its_state():
    state = torch.load("paused/state.pt")
    step = re.search(r"(?s)SET='(keypoints=0 .*?)'", (REPOSITORY / "CHANGELOG.md").read_text())[1]
    earlier = [f"--set={pair}" for pair in step.split() if f"{pair.split('=')[0]}=" not in NARROW]
    made("train", OLD_STORE, "--recipe=fast", NARROW, *earlier, "--out=paused")
    made("train", OLD_STORE, "--recipe=small", NARROW, "--out=unbroken")
    resumed, unbroken = (torch.load(f"{out}/epoch-2.pt") for out in ("paused", "unbroken"))
    assert (state["update"], resumed["update"]) == (4, 6)
    # The first four updates may have been in another precision.
    torch.testing.assert_close(resumed["model"], unbroken["model"], atol=5e-3, rtol=0)
    assert read("paused/config.json") == state["config"]


def test_results_keep_their_keys_and_their_episodes_seeds():
    options = ["--episodes=2", "--max-episode-steps=50", "--curve-targets=0,2,4"]
    old, new = read("results.json"), read(made("eval", "paused", *options))
    assert old.keys() <= new.keys() and old["run"].keys() <= new["run"].keys()
    for key in ("protocol", "protocol_settings", "seed", "complete", "format_version"):
        assert new[key] == old[key]
    for pick in (lambda r: r["episodes"], lambda r: r["epochs"], lambda r: r["curve"]["points"]):
        assert [each.keys() for each in pick(new)] == [each.keys() for each in pick(old)]
    assert [each["seed"] for each in new["episodes"]] == [each["seed"] for each in old["episodes"]]


@pytest.mark.parametrize(("folder", "runs"), [("study", "study"), ("tune", "tune/test")])
def test_a_report_has_every_result(folder, runs):
    rows = made("report", folder).with_name("runs.csv").read_text().splitlines()[1:]
    means = [read(file)["mean"] for file in Path(runs).glob("results/*/*/seed?.json")]
    assert sorted(float(row.split(",")[6]) for row in rows) == sorted(means) and len(means) == 4


def test_a_finished_study_and_tuning_train_nothing_again():
    before, answer = {f: f.read_bytes() for f in Path().rglob("*.pt")}, read("tune/tune.json")
    here = ["--game=Breakout", "--source=dopamine", "--store=new"]
    assert invoke("study", "--out=study", *here).exit_code == 0
    again = read(made("tune", "--out=tune", *here))
    assert again.keys() == answer.keys()
    assert all(again[key] == answer[key] for key in ("best", "rounds", "difference"))
    assert before == {file: file.read_bytes() for file in Path().rglob("*.pt")}
