"""Source files over HTTP(S): streamed, and resumed where a connection dropped."""

import functools
import io
import itertools
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from datasets_spec.errors import NoisydtError
from datasets_spec.support.places import Facts, Place
from datasets_spec.support.terminal import say

TIMEOUTS = (3.05, 30)  # to connect, and between two reads
PAUSES = (0.1, 0.5, 2, 5)  # before each new try; the last repeats
PATIENCE = 180  # seconds without a byte
STREAMS = 16  # requests under way at once: they wait on the network, not on a core
BUSY = (408, 429, 500, 502, 503, 504)
REFUSED = 403
ABSENT = (404, 410)


class UnreachableError(NoisydtError):
    """The server did not answer."""


class RefusedError(NoisydtError):
    """HTTP 403, which is also what some buckets answer for a name that they do not hold."""


@functools.cache
def _session() -> Any:
    import requests  # slow to import, and a folder does not need it

    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=STREAMS))
    return session


@functools.cache
def _mention_outage(minute: int) -> None:
    """Once a minute, however many streams wait."""
    say(f"The source does not answer. Trying for up to {PATIENCE} seconds.")


@dataclass(frozen=True)
class WebPlace(Place):
    """`url` is fit to print and to record. Whatever may be secret is kept beside it."""

    login: tuple[str, str] | None = field(default=None, repr=False)
    query: str = field(default="", repr=False)

    @staticmethod
    def parse(url: str) -> WebPlace:
        try:
            parts = urlsplit(url)
            valid = bool(parts.hostname) and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise NoisydtError("The source's URL has no valid host or port. Check its spelling.")
        host = parts.netloc.rpartition("@")[2]
        login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        path = unquote(parts.path).rstrip("/")
        return WebPlace(f"{parts.scheme}://{host}{path}", login, parts.query)

    @property
    def has_secret(self) -> bool:
        return bool(self.login or self.query)

    def request(self, method: str, span: str = "", timeouts: tuple[float, float] = TIMEOUTS) -> Any:
        response = _session().request(
            method,
            quote(self.url, safe=":/[]"),
            params=self.query,
            auth=self.login,
            headers={"Range": f"bytes={span}"} if span else {},
            timeout=timeouts,
            stream=method == "GET",
        )
        if response.ok:
            return response
        response.close()
        status = f"HTTP {response.status_code}"
        if response.status_code in BUSY:
            raise ConnectionError(status)
        if response.status_code in ABSENT:
            raise FileNotFoundError(2, status, self.url)
        if response.status_code == REFUSED:
            raise RefusedError(f"Access to {self} is refused ({status}). Check your login.")
        raise NoisydtError(f"{self} answered {status}. Check the address and your login.")

    def retry[T](self, action: Callable[[], T], patience: float | None = None) -> T:
        import requests
        import urllib3

        patience, began = PATIENCE if patience is None else patience, time.monotonic()
        for pause in itertools.chain(PAUSES, itertools.repeat(PAUSES[-1])):
            try:
                return action()
            except ConnectionError as error:
                reason = str(error)
            except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
                reason = type(error).__name__  # its text would repeat the query string
            if time.monotonic() + pause > began + patience:
                break
            if pause == PAUSES[-1]:
                _mention_outage(int(time.monotonic() // 60))
            time.sleep(pause)
        raise UnreachableError(
            f"Cannot reach {self} ({reason}). Check the network and run the same command again: "
            "finished work is kept."
        )

    def greet(self) -> None:
        """Fails within seconds if nobody is there."""
        with suppress(FileNotFoundError, RefusedError):
            self.retry(lambda: (self / "").request("HEAD", timeouts=(3, 5)).close(), patience=4)

    def facts(self) -> Facts:
        headers = self.retry(lambda: self.request("HEAD")).headers
        size, version = headers.get("Content-Length"), _version(headers)
        # With no version to go by, the file itself must be read, even if that means all of it.
        seekable = headers.get("Accept-Ranges") == "bytes" or not version
        return Facts(int(size or 0), f"{size} {version or uuid.uuid4()}", seekable)

    def size(self) -> int | None:
        with suppress(FileNotFoundError, RefusedError):
            return self.facts().size
        return None

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with _Download(self, start or 0, stop) as download:
            return download.readall()

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        with io.BufferedReader(_Download(self)) as download:
            yield download

    def children(self) -> dict[str, bool]:
        """From the server's index page, if it has one."""
        folder = self / ""
        try:
            page = self.retry(lambda: folder.request("GET").raw.read(1 << 23))
        except FileNotFoundError, RefusedError:
            return {}
        links = re.findall(r"""href=["']([^"'?#]+)""", page.decode(errors="replace"))
        inside = re.compile(re.escape(folder.url) + r"([^/]+)(/?)")
        matches = (inside.fullmatch(urljoin(folder.url, unquote(link))) for link in links)
        return {match[1]: bool(match[2]) for match in matches if match}


def _version(headers: Any) -> str | None:
    return headers.get("ETag") or headers.get("Last-Modified")


class _Download(io.RawIOBase):
    """Asks for growing ranges, so that little is sent beyond what is read."""

    def __init__(self, place: WebPlace, position: int = 0, stop: int | None = None) -> None:
        self._place = place
        self._position = position
        self._stop = float("inf") if stop is None else stop
        self._size: float = float("inf")
        self._response: Any = None
        self._versions: set[str | None] = set()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._place.retry(lambda: self._next(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        super().close()

    def _next(self, count: int) -> bytes:
        while self._position < min(self._size, self._stop):
            response, self._response = self._response, None  # an error leaves none behind
            fresh = response is None
            response = self._connect() if fresh else response
            if data := response.raw.read1(int(min(count, self._stop - self._position))):
                self._response = response
                self._position += len(data)
                return data
            if response.status_code != 206 and self._size == float("inf"):
                self._size = self._position
            elif fresh and self._position < self._size:
                raise ConnectionError("the connection closed early")
        return b""

    def _connect(self) -> Any:
        length = min(max(self._position // 4, 1 << 19), 1 << 25)
        last = int(min(self._position + length, self._stop)) - 1
        response = self._place.request("GET", f"{self._position}-{last}")
        self._versions.add(_version(response.headers))
        if len(self._versions) > 1:
            raise NoisydtError(f"{self._place} changed while it was read. Run the command again.")
        if response.status_code == 206:
            span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not span or int(span[1]) != self._position:
                raise NoisydtError(f"{self._place} came with an unusable range. Download it first.")
            self._size = int(span[2])
            return response
        # This server ignores ranges and starts from the first byte.
        self._size = float(response.headers.get("Content-Length", "inf"))
        skip = self._position
        while skip:
            if not (data := response.raw.read(min(skip, 1 << 20))):
                raise ConnectionError("the connection closed early")
            skip -= len(data)
        return response
