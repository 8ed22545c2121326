"""A store in the making, and how it is published.

There are no locks. Every file is written whole or not at all, and its content depends only on the
request, so any number of builders can fill one draft and a later one can finish it. The work
folder is cleared only once its store is published; a builder who then misses it has nothing left
to do.
"""

import json
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from datasets_spec import layout
from datasets_spec.errors import NoisydtError
from datasets_spec.info import Built, StoreInfo
from datasets_spec.ownership import delete_own_files
from datasets_spec.support.machine import user_name
from datasets_spec.support.places import Place
from datasets_spec.support.records import plain
from datasets_spec.variants import Variant


def built_now() -> Built:
    return Built(user_name(), datetime.now(UTC).isoformat(timespec="seconds"), version("noisydt"))


@dataclass(frozen=True)
class Draft:
    variant: Variant
    final: Place
    work: Place

    @staticmethod
    def of(selection: Place, variant: Variant) -> Draft:
        root = selection.parent.parent
        # Under a sticky root, as in /tmp, nobody may move or delete a colleague's files.
        sticky = root.is_local and root.exists() and os.stat(root.url).st_mode & stat.S_ISVTX
        work = f"{layout.WORK_PREFIX}{variant.name}" + (f"-user{os.getuid()}" if sticky else "")
        return Draft(variant, selection / f"{variant.name}{layout.SUFFIX}", selection / work)

    @property
    def files(self) -> Place:
        # A bucket cannot rename a folder. There the store is known by its root file, written last.
        return self.work / "store" if self.final.is_local else self.final

    @property
    def receipts(self) -> Place:
        return self.work / "receipts"

    def is_published(self) -> bool:
        return (self.final / layout.ROOT_FILE).exists()

    def begin(self, arrays: list[str]) -> None:
        for folder in (self.receipts, *(self.files / name for name in arrays)):
            folder.make_shared_folder()

    def finished_chunk(self, path: str) -> bytes | None:
        """What an earlier or another builder left here, if zstd's own checksum holds."""
        data = (self.files / path).read_if_present()
        if data:
            with suppress(RuntimeError, ValueError):
                layout.decode_chunk(layout.FRAMES, data)
                return data
        return None

    def put(self, path: str, data: bytes, twins: Iterable[Place] = ()) -> None:
        """Links to one of `twins`, files known to hold `data`, or else writes it."""
        target = self.files / path
        if target.read_if_present() == data:
            return
        for twin in twins if target.is_local else ():
            with suppress(OSError):  # a colleague's file, or a file system without links
                return os.link(twin.url, target.url)
        target.write(data, scratch=self.work)

    def leave_receipt(self, task: int, manifest: layout.Manifest) -> None:
        (self.receipts / f"{task}.json").write(json.dumps(manifest).encode(), scratch=self.work)

    def count_receipts(self) -> int:
        return len(self.receipts.children())

    def read_receipts(self, tasks: int) -> layout.Manifest:
        return {
            path: (size, checksum)
            for task in range(tasks)
            for path, (size, checksum) in json.loads(
                (self.receipts / f"{task}.json").read()
            ).items()
        }

    def publish(self, info: StoreInfo, chunks: layout.Manifest) -> None:
        sizes = self.files.sizes()
        for path, (size, _) in chunks.items():
            if sizes.get(path) != size:
                raise NoisydtError(f"{self.files / path} vanished. Run the same command again.")
        # Metadata comes after the chunks: without it, no Zarr library can open an array.
        names = layout.array_names(info.selection.replay_run)
        metadata = layout.metadata_files(names, info.steps, info.episodes)
        for path, data in metadata.items():
            self.put(path, data)
        manifest = chunks | {path: layout.entry_of(data) for path, data in metadata.items()}
        if self.is_published():
            return
        attributes = plain(info) | {"files": dict(sorted(manifest.items()))}
        self.put(layout.ROOT_FILE, layout.root_file(attributes))
        if self.final.is_local:
            os.rename(self.files.url, self.final.url)

    def discard(self) -> None:
        if not self.is_published():
            delete_own_files(self.files)
        self.clear()

    def clear(self) -> None:
        # Another builder may still be adding files; what it leaves, it clears itself.
        with suppress(PermissionError):
            delete_own_files(self.work)
