"""A loopback file server with the habits of real ones."""

import re
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@dataclass
class Habits:
    ranges: bool = True
    index_pages: bool = True
    drop_after: int | None = None  # bytes of each response
    drops: float = float("inf")
    busy: int = 0  # this many downloads get a 503
    absent: int = 404
    refuses: bool = False
    latency: float = 0  # seconds added to each request
    outage: tuple[int, float] | None = None  # after this many bytes, for this many seconds
    down_until: float = 0
    authorization: str | None = None
    sent: int = 0
    paths: list = field(default_factory=list)
    url: str = ""


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        habits, file = self.server.habits, Path(self.translate_path(self.path))
        habits.paths.append(self.path)
        time.sleep(habits.latency)
        if habits.outage and habits.sent >= habits.outage[0]:
            habits.down_until, habits.outage = time.monotonic() + habits.outage[1], None
        if time.monotonic() < habits.down_until:
            return self.connection.close()
        if habits.refuses:
            return self.send_error(403)
        if self.headers["Authorization"] != habits.authorization:
            return self.send_error(401)
        if not file.is_file():
            if habits.index_pages:
                return getattr(super(), f"do_{self.command}")()
            return self.send_error(habits.absent)
        if habits.busy and self.command == "GET":
            habits.busy -= 1
            return self.send_error(503)
        size = file.stat().st_size
        span = habits.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        start, stop = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
        self.send_response(206 if span else 200)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        if habits.ranges:
            self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", str(file.stat().st_mtime_ns))
        self.end_headers()
        if self.command == "GET" and stop > start:
            if habits.drop_after and habits.drops and stop - start > habits.drop_after:
                habits.drops -= 1
                stop = start + habits.drop_after
            habits.sent += stop - start
            with suppress(ConnectionError), file.open("rb") as content:
                self.connection.sendfile(content, start, stop - start)


@contextmanager
def serving(folder, **habits):
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        server.habits = Habits(**habits, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.habits
        finally:
            server.shutdown()
