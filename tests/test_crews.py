"""A study's jobs on cores, on stand-ins for GPUs, and on Dask."""

import json
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from datasets_spec.support.machine import usable_cores
from noisydt import run_study
from noisydt.studies import crews
from noisydt.studies.jobs import Job
from tests.test_studies import SMALL

STAND_IN = "This stand-in scores nothing."


def watch(monkeypatch, source, together, **options):
    """The jobs that were under way at each moment. The first ones wait for their company."""
    running, moments, met, lock = [], [], threading.Event(), threading.Lock()

    def run_job(job, threads, gpu=None):
        with lock:
            running.append(mine := (job.stage, threads, gpu))
            moments.append(list(running))
        if len(running) >= together:
            met.set()
        met.wait(20)
        time.sleep(0.05)
        with lock:
            running.remove(mine)
        return STAND_IN if job.stage == "eval" else None

    monkeypatch.setattr(crews, "run_job", run_job)
    failures = run_study(source=source, **SMALL | {"seeds": 4} | options)[1]
    assert set(failures.values()) == {STAND_IN}
    return moments


@pytest.mark.parametrize(
    ("cores", "gigabytes", "width", "threads"), [(4, 99, 4, 1), (16, 99, 8, 2), (8, 4, 2, 4)]
)
def test_all_cores_are_used_as_far_as_memory_allows(
    monkeypatch, source, cores, gigabytes, width, threads
):
    monkeypatch.setattr(crews, "visible_gpus", list)
    monkeypatch.setattr(crews, "usable_cores", lambda: cores)
    monkeypatch.setattr(crews, "free_memory", lambda: gigabytes * 1e9)
    fullest = max(watch(monkeypatch, source, width), key=len)
    assert fullest == [("train", threads, None)] * width


def test_each_gpu_has_one_job_at_a_time(monkeypatch, source):
    monkeypatch.setattr(crews, "visible_gpus", lambda: ["3", "GPU-5f"])
    monkeypatch.setattr(crews, "free_memory", lambda: 99e9)
    moments = [Counter(gpu for *_, gpu in each) for each in watch(monkeypatch, source, 2)]
    assert max(max(each.values()) for each in moments) == 1 and max(map(len, moments)) == 2


def test_the_gpus_are_those_that_the_user_left_visible(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert crews.visible_gpus() == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,-1,3")
    assert crews.visible_gpus() == ["5", "2"]


def test_a_lone_dask_worker_with_one_thread_gives_its_job_all_cores(monkeypatch):
    from distributed import LocalCluster

    # A job imports its own noisydt, so a stand-in for torch can show what it was started with.
    Path("torch.py").write_text("import json, os\nraise SystemExit(json.dumps(dict(os.environ)))")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    job = Job("train", [{"out": str(Path("run").absolute())}], Path("log").absolute(), [])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=1, **options) as cluster,
        crews.hire(cluster.scheduler_address, None, 1) as crew,
    ):
        crew.run(job, 1)
    seen = json.loads(job.log.read_text())
    assert seen["OMP_NUM_THREADS"] == seen["MKL_NUM_THREADS"] == str(usable_cores())
