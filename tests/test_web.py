"""Servers that refuse, lag or vanish, and logins that must stay at home."""

import pickle
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from datasets_spec import NoisydtError, open_store
from noisydt.pipeline import runner
from noisydt.pipeline.sources import find as sources
from noisydt.pipeline.sources import web
from oracles.server import Handler, serving
from oracles.shards import make_episodes, write_unplugged


def test_a_server_that_refuses_everything_is_asked_little(build, source):
    with serving(source, refuses=True) as server:
        with pytest.raises(NoisydtError, match=r"Access to \S+ is refused \(HTTP 403\)"):
            build(source=server.url)
        assert len(server.paths) < 50
        with pytest.raises(NoisydtError, match="public copy does not carry Tennis"):
            build(game="Tennis", source=server.url)


def test_a_game_that_the_public_copy_lacks_is_refused_without_asking(build, tmp_path, monkeypatch):
    with serving(tmp_path) as server:
        monkeypatch.setattr(sources, "PUBLIC_SOURCE", server.url)
        with pytest.raises(NoisydtError, match=r"does not carry Skiing\. Give --source"):
            build(game="Skiing", source=server.url)
    assert not server.paths


def test_no_login_or_query_is_sent_to_a_cluster(build, source, monkeypatch):
    run, sent = runner.Runner.run, []

    def note(self, title, items, work, tasks, count_done):
        if self.flags:
            sent.append((work, tasks))
        run(self, title, items, work, tasks, count_done)

    monkeypatch.setattr(runner.Runner, "run", note)
    with serving(source, authorization="Basic bWU6aHVudGVyMg==") as server:
        url = server.url.replace("//", "//me:hunter2@") + "?token=hunter3"
        build("shot", 0.5, source=url, beam=["--job_name=stand-in"])
    assert len(sent) == 2 and b"hunter" not in pickle.dumps(sent)


def test_downloads_overlap_whatever_the_cores(build, tmp_path, monkeypatch):
    write_unplugged(tmp_path / "in", [make_episodes([5], seed) for seed in range(8)])
    together, answer = threading.Barrier(8, timeout=20), Handler.do_GET

    def wait_for_the_others(self):
        if self.headers["Range"] == f"bytes=0-{2**19 - 1}":
            together.wait()
        answer(self)

    monkeypatch.setattr(Handler, "do_GET", wait_for_the_others)
    with serving(tmp_path / "in") as server:
        assert open_store(build(source=server.url, workers=1)).episode_count == 8
    assert not together.broken


@pytest.mark.parametrize(("outage", "survives"), [(120, True), (10_000, False)])
def test_an_outage_is_waited_out_for_minutes(monkeypatch, outage, survives):
    now = [0.0]
    clock = SimpleNamespace(
        monotonic=lambda: now[0], sleep=lambda s: now.__setitem__(0, now[0] + s)
    )
    monkeypatch.setattr(web, "time", clock)

    def answer():
        if now[0] < outage:
            raise ConnectionError("HTTP 503")
        return "data"

    with nullcontext() if survives else pytest.raises(NoisydtError, match="finished work is kept"):
        assert web.WebPlace("http://127.0.0.1/file").retry(answer) == "data"
    assert 120 <= now[0] <= 180


def test_a_build_goes_on_after_the_server_was_away(build, source):
    with serving(source, outage=(10_000, 1.5)) as server:
        assert open_store(build(source=server.url)).step_count == 1500
    assert server.down_until
