"""A file or folder, on a disk or in a bucket."""

import os
import posixpath
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import fsspec

from datasets_spec.errors import NoisydtError
from datasets_spec.support.files import Location, writing

BUCKET_EXTRAS = {"s3": "s3", "gs": "gcs"}


_UMASK_LOCK = threading.Lock()


@dataclass(frozen=True)
class Facts:
    size: int
    version: str  # changes whenever the file is written
    seekable: bool = True


@dataclass(frozen=True)
class Place:
    """An absolute path or a bucket's URL. Plain text, so it travels to any worker."""

    url: str

    @staticmethod
    def at(location: Location | Place) -> Place:
        if isinstance(location, Place):
            return location
        text = os.fspath(location).removeprefix("file://")
        scheme, is_url, rest = text.partition("://")
        if not is_url:
            return Place(os.path.abspath(os.path.expanduser(text)))
        if scheme not in BUCKET_EXTRAS:
            raise NoisydtError(f"{scheme}:// cannot be used here. Give a folder, s3:// or gs://.")
        bucket = rest.split("/")[0]
        if "@" in bucket or ":" in bucket or "?" in rest:
            raise NoisydtError(
                f"Write {scheme}://bucket/folder, with no credentials, port or options in it. "
                "Those are read from the environment (AWS_ACCESS_KEY_ID, AWS_ENDPOINT_URL, …)."
            )
        return Place(text.rstrip("/"))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return replace(self, url=posixpath.join(self.url, name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    def parent(self) -> Self:
        return replace(self, url=posixpath.dirname(self.url))

    @property
    def is_local(self) -> bool:
        return self.url.startswith("/")

    @property
    def has_secret(self) -> bool:
        return False

    @contextmanager
    def _files(self) -> Iterator[Any]:
        if self.is_local:
            yield fsspec.filesystem("file")
            return
        scheme = self.url.partition("://")[0]
        try:
            # Listings must be fresh: colleagues write to the same bucket.
            yield fsspec.filesystem(scheme, use_listings_cache=False)
        except FileNotFoundError, NoisydtError:
            raise
        except ImportError:
            raise NoisydtError(
                f"{scheme}:// needs one more library. In noisydt's folder, run: "
                f"pip install '.[{BUCKET_EXTRAS[scheme]}]'"
            ) from None
        except Exception as error:  # each cloud's client has its own family of errors
            raise NoisydtError(
                f"Cannot use {self}: {error}. Check the bucket, the endpoint and your credentials."
            ) from None

    def size(self) -> int | None:
        """None if there is no such file."""
        with suppress(FileNotFoundError, NotADirectoryError), self._files() as files:
            return files.info(self.url)["size"]
        return None

    def exists(self) -> bool:
        return self.size() is not None

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self._files() as files:
            return files.cat_file(self.url, start=start, end=stop)

    def read_if_present(self) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.read()
        return None

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        with self._files() as files:
            file = files.open(self.url, block_size=1 << 21)
        with file:
            yield file

    def facts(self) -> Facts:
        with self._files() as files:
            return Facts(files.size(self.url), files.ukey(self.url))

    def children(self) -> dict[str, bool]:
        """The names in this folder, and whether each is a folder. Empty if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError), self._files() as files:
            if self.is_local:  # scandir follows the links that labs lay to their data
                return {entry.name: entry.is_dir() for entry in os.scandir(self.url)}
            own = files._strip_protocol(self.url)
            return {
                posixpath.basename(name): entry["type"] == "directory"
                for entry in files.ls(self.url, detail=True)
                if (name := entry["name"].rstrip("/")) != own
            }
        return {}

    def readable_children(self) -> dict[str, bool]:
        """For a search: a colleague's closed folder is passed over."""
        with suppress(PermissionError):
            return self.children()
        return {}

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, by relative path."""
        with self._files() as files:
            skip = len(files._strip_protocol(self.url)) + 1
            found = files.find(self.url, detail=True)
            return {path[skip:]: entry["size"] for path, entry in found.items()}

    @contextmanager
    def writing(self, scratch: Place | None = None) -> Iterator[IO[bytes]]:
        """A file that appears whole or not at all, readable by whoever can read its folder."""
        if not self.is_local:
            with tempfile.NamedTemporaryFile() as upload:
                yield upload
                upload.flush()
                with self._files() as files:
                    files.put_file(upload.name, self.url)
            return
        with writing(Path(self.url), Path(scratch.url) if scratch else None) as file:
            # Read-only: an edit in place would reach every store that links to the file.
            os.fchmod(file.fileno(), os.stat(self.parent.url).st_mode & 0o444)
            yield file

    def write(self, data: bytes, scratch: Place | None = None) -> None:
        with self.writing(scratch) as file:
            file.write(data)

    def make_root(self) -> None:
        """A new root gets the user's own umask: under /tmp, its parent's would open it to all."""
        if self.is_local:
            os.makedirs(self.url, exist_ok=True)

    def make_shared_folder(self) -> None:
        """Makes this folder and any above it, each open to the same people as its parent."""
        if not self.is_local or os.path.isdir(self.url):
            return
        self.parent.make_shared_folder()
        parent = os.stat(self.parent.url)
        mode = stat.S_IMODE(parent.st_mode)
        # Not mkdir and then chmod: a colleague must never find it closed.
        with _UMASK_LOCK:
            umask = os.umask(0)
            try:
                with suppress(FileExistsError):
                    os.mkdir(self.url, mode)
            finally:
                os.umask(umask)
        if os.stat(self.url).st_gid != parent.st_gid:
            with suppress(PermissionError):
                os.chown(self.url, -1, parent.st_gid)
                os.chmod(self.url, mode | stat.S_ISGID)

    def remove_file(self) -> None:
        with suppress(FileNotFoundError), self._files() as files:
            files.rm_file(self.url)
