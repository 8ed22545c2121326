"""A study's time, against that of its training and play."""

import json
import time
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import fresh, metrics, noisydt, report
from noisydt import build_dataset, evaluate, train

DATA = {"source": "sample", "store": inputs.FOLDER / "recorded", "steps": 100_000}
CELLS = "gaussian,shot,blur", 0.6  # with the control and 3 seeds, 12 runs and one more control


def decisions(results: Path) -> int:
    return sum(episode["steps"] for episode in json.loads(results.read_text())["episodes"])


def study() -> None:
    """One run is trained and played alone, with all cores, and stands for each of the others.

    Its start-up and loading are not counted. The study's are.
    """
    *_, store = build_dataset("Breakout", *CELLS, **DATA)
    run = train(store, "small", out=fresh("run"))
    training = sum(line["seconds"] for line in metrics(run))
    began = time.perf_counter()
    played = decisions(evaluate(run))
    each_decision = (time.perf_counter() - began) / played

    options = DATA | {"game": "Breakout", "noise": CELLS[0], "ratio": CELLS[1], "recipe": "small"}
    done = noisydt("study", *(f"--{k}={v}" for k, v in options.items()), f"--out={fresh('study')}")
    results = list(Path(done.path).glob("results/*/*/*.json"))
    alone = len(results) * training + each_decision * sum(map(decisions, results))
    report("one run alone", f"{training:.0f} s of training, {1 / each_decision:.0f} decisions/s")
    report(f"a study of {len(results)} runs", f"{done.seconds:.0f} s, {done.seconds / alone:.2f}×")
    report("its report", f"{noisydt('report', done.path).seconds:.1f} s")
