"""What a lab has checked, so that each shard is read to its end only once.

gzip's only checksum is at the end of 7 GB, and a build needs just the head. The first build
checks the whole file, and notes a hash of each block. Later builds hold what they read to those.
"""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from datasets_spec import layout
from datasets_spec.support.places import Place
from noisydt.pipeline.sources.shards import blaming, corrupt, inflated, is_gzip

FOLDER = "checked"
VERSION = 1  # part of every key, so another version's entries are never read
BLOCK = 1 << 18  # also the inflated piece that stays in a core's cache

Hashes = list[str]


@dataclass(frozen=True)
class Ledger:
    root: Place

    def stamp(self, file: Place, hashes: Callable[[Place], Hashes] | None = None) -> str:
        """Changes with the file's content, and not with where it lies.

        A gzip file ends in a CRC of its content. Any other is read once, or as `hashes` needs.
        """
        key, is_stamp = _key(file)
        if is_stamp:
            return key
        return layout.digest(self._recall(key) or self._note(key, (hashes or _check)(file)))

    @contextmanager
    def open(self, file: Place) -> Iterator[Any]:
        """The file's content. Only blocks of a file that passed as a whole come out."""
        key = _key(file)[0]
        known = self._recall(key) or self._note(key, _check(file))

        def vouch(seen: Hashes) -> None:
            nonlocal known
            if seen[-1:] != known[len(seen) - 1 : len(seen)]:
                # The same content may have been compressed again: only the CRC can tell.
                known = _check(file) if is_gzip(file) else []
                if seen != known[: len(seen)]:
                    raise corrupt(file, "it has changed since it was checked")
                self._note(key, known)

        with file.stream() as stream:
            yield inflated(_Blocks(stream, vouch))

    def _entry(self, key: str) -> Place:
        return self.root / FOLDER / layout.digest([VERSION, key])

    def _recall(self, key: str) -> Hashes | None:
        with suppress(OSError, RuntimeError, ValueError):  # zstd's checksum finds a damaged entry
            return json.loads(bytes(layout.decompress(self._entry(key).read())))
        return None

    def _note(self, key: str, hashes: Hashes) -> Hashes:
        entry = self._entry(key)
        with suppress(OSError):  # under a root that is not ours to write, the next build checks too
            self.root.make_root()
            entry.parent.make_shared_folder()
            entry.write(layout.compress(np.frombuffer(json.dumps(hashes).encode(), np.uint8)))
        return hashes


def _key(file: Place) -> tuple[str, bool]:
    """What the file's entry is kept under, and whether that tells contents apart by itself."""
    facts = file.facts()
    if not facts.seekable:  # its trailer could be had only by downloading it all
        return facts.version, True
    if is_gzip(file):
        return f"{facts.size} {file.read(max(0, facts.size - 8), facts.size).hex()}", True
    return f"{file} {facts.version}", False


def _check(file: Place) -> Hashes:
    """The hash of each block. Raises unless gzip's CRC holds, where there is one."""
    with blaming(file), file.stream() as stream:
        blocks = _Blocks(stream, lambda seen: None)
        content, scrap = inflated(blocks), bytearray(BLOCK)
        while content.readinto(scrap):
            pass
    return blocks.hashes


class _Blocks(io.RawIOBase):
    """Hashes each block, and has it vouched for before any of it is passed on."""

    def __init__(self, stream: IO[bytes], vouch: Callable[[Hashes], None]) -> None:
        self.hashes: Hashes = []
        self._stream, self._vouch = stream, vouch
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._block.readinto(buffer):
            return count
        if block := self._stream.read(BLOCK):
            self.hashes.append(layout.entry_of(block)[1])
            self._vouch(self.hashes)
        self._block = io.BytesIO(block)
        return self._block.readinto(buffer)
