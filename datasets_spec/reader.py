"""The public reader. Every file is checked against its checksum before it is used."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datasets_spec import layout
from datasets_spec.errors import DamagedStoreError, NoisydtError
from datasets_spec.games import FRAME_SHAPE
from datasets_spec.info import StoreInfo
from datasets_spec.layout import CHUNK_FRAMES, FRAMES
from datasets_spec.support import records
from datasets_spec.support.files import Location
from datasets_spec.support.options import as_share
from datasets_spec.support.places import Place
from datasets_spec.variants import CLEAN, Variant
from datasets_spec.windows import Steps

READ_THREADS = 8


class Store:
    """One variant of a dataset. Get it from `open_store`."""

    def __init__(self, place: Place, info: StoreInfo, files: layout.Manifest) -> None:
        self.place, self.info, self.files = place, info, files
        self.game, self.action_count, self.is_sample = info.game, info.action_count, info.sample
        self.step_count, self.episode_count = info.steps, info.episodes
        self.variant = Variant(info.noise, info.ratio, info.strength, info.unit, info.code)
        self._arrays: dict[str, NDArray[Any]] = {}

    def __fspath__(self) -> str:
        """So that an open store serves wherever its path does."""
        return self.place.url

    @property
    def identity(self) -> str:
        """Equal for stores with the same content, wherever they lie and whoever built them."""
        return layout.digest([self.game, self.is_sample, self.files])

    @property
    def build_command(self) -> str:
        options = {"game": self.game}
        if self.variant != CLEAN:
            options |= {k: v for k, v in vars(self.variant).items() if k != "code"}
        options["source"] = self.info.source.location
        if self._is_where_built:
            options["store"] = str(self.place.parent.parent.parent)
        selection = vars(self.info.selection).items()
        options |= {name.replace("_", "-"): value for name, value in selection if value is not None}
        return "noisydt dataset " + shlex.join(f"--{name}={options[name]}" for name in options)

    @property
    def _is_where_built(self) -> bool:
        named = self.place.name == f"{self.variant.name}{layout.SUFFIX}"
        return named and self.place.parent.parent.name == self.game

    @property
    def remedy(self) -> str:
        if not self._is_where_built:
            return f"this is a copy, so copy it again from the store made by {self.build_command}"
        return f"noisydt rm {shlex.quote(str(self.place))} && {self.build_command}"

    def read_file(self, path: str) -> bytes:
        return read_checked(self.place, path, self.files[path], self.remedy)

    def check_listing(self) -> None:
        """Finds missing and cut-off files without reading any."""
        sizes = self.place.sizes()
        for path, (size, _) in self.files.items():
            if sizes.get(path) != size:
                self.read_file(path)

    def array(self, name: str) -> NDArray[Any]:
        """A whole array other than the frames, such as `data/rewards` or `meta/returns`."""
        if name == FRAMES or name not in layout.ARRAYS:
            raise KeyError(f"Use one of {', '.join(n for n in layout.ARRAYS if n != FRAMES)}")
        if name not in layout.array_names(run := self.info.selection.replay_run):
            return np.full(self.episode_count, run, layout.ARRAYS[name].dtype)
        if name not in self._arrays:
            array = layout.ARRAYS[name]
            rows = self.step_count if array.dimensions[0] == "step" else self.episode_count
            chunks = [self._chunk(name, index) for index in range(-(-rows // array.chunk_rows))]
            self._arrays[name] = np.concatenate(chunks)[:rows]
            self._arrays[name].flags.writeable = False  # every later read is served from it
        return self._arrays[name]

    @property
    def episode_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.array("meta/episode_ends"), prepend=0)

    def episode_numbers(self, episodes: Iterable[int] | None = None) -> NDArray[np.int64]:
        """These, or all, counted from 0. A mask of all the episodes does too."""
        every = np.arange(self.episode_count)
        try:
            chosen = np.array(list(every if episodes is None else episodes))
        except TypeError, ValueError:
            chosen = np.array(None)
        is_mask = chosen.dtype == bool and chosen.shape == every.shape
        if chosen.ndim != 1 or not (is_mask or chosen.dtype.kind in "iu" or not chosen.size):
            raise NoisydtError(
                f"Give the episodes as one list of numbers, or as a mask of all {len(every)}."
            )
        try:
            return every[chosen if is_mask else chosen.astype(np.int64)]
        except IndexError:
            raise IndexError(f"{self.place} has only episodes 0 to {every[-1]}.") from None

    def split(self, holdout: float | str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The episodes to train on, and those that `train --holdout` keeps out.

        Episodes stand in random order, the noisy ones first. So taking them at even distances
        gives a random sample with the store's own share of noise.
        """
        if not 0 <= (holdout := as_share(str(holdout).strip())) < 1:
            raise NoisydtError("The holdout must be a share below 100%, such as 5% or 0.05.")
        lengths, held, steps = self.episode_lengths, [], 0
        for number, end in enumerate(self.array("meta/episode_ends").tolist()):
            if steps + lengths[number] / 2 <= holdout * end:
                held.append(number)
                steps += lengths[number]
        if holdout and not 0 < len(held) < self.episode_count:
            raise NoisydtError(
                f"{self.episode_count} episode(s) are too few to hold out {holdout * 100:g}% of "
                "the steps. Change the share, or use a larger store."
            )
        return np.delete(self.episode_numbers(), held), np.array(held, np.int64)

    def episodes(self) -> Iterator[Steps]:
        return map(self.episode, range(self.episode_count))

    def episode(self, index: int) -> Steps:
        return self.load([index])

    def load(self, episodes: Iterable[int] | None = None) -> Steps:
        """These episodes, or all, in memory: 7 kB a step."""
        chosen = self.episode_numbers(episodes)
        ends = self.array("meta/episode_ends")
        spans = list(zip(np.append(0, ends[:-1])[chosen], ends[chosen], strict=True))
        rows = np.concatenate([np.arange(0), *(np.arange(start, stop) for start, stop in spans)])
        return Steps(
            self._frames_and_blank(spans, len(rows)),
            self.array("data/actions")[rows],
            self.array("data/rewards")[rows],
            self.array("data/returns_to_go")[rows],
            self.array("data/timesteps")[rows],
            self.array("data/noisy")[rows],
            np.cumsum([stop - start for start, stop in spans], dtype=np.int64),
        )

    def frame(self, step: int) -> NDArray[np.uint8]:
        index, offset = divmod(range(self.step_count)[step], CHUNK_FRAMES)
        return self._chunk(FRAMES, index)[offset].copy()

    def _chunk(self, name: str, index: int) -> NDArray[Any]:
        return layout.decode_chunk(name, self.read_file(layout.chunk_path(name, index)))

    def _frames_and_blank(self, spans: list[tuple[int, int]], count: int) -> NDArray[np.uint8]:
        frames = np.zeros((count + 1, *FRAME_SHAPE), np.uint8)
        wanted: dict[int, list[tuple[int, NDArray[np.uint8]]]] = defaultdict(list)
        filled = 0
        for start, stop in spans:
            while start < stop:
                index, offset = divmod(start, CHUNK_FRAMES)
                length = min(stop - start, CHUNK_FRAMES - offset)
                wanted[index].append((offset, frames[filled : filled + length]))
                start, filled = start + length, filled + length

        def fill(index: int) -> None:
            data, (_, first) = self.read_file(layout.chunk_path(FRAMES, index)), wanted[index][0]
            if len(first) == CHUNK_FRAMES:
                layout.decompress(data, out=first)
                chunk, rest = first, wanted[index][1:]
            else:
                chunk, rest = layout.decode_chunk(FRAMES, data), wanted[index]
            for offset, target in rest:
                target[:] = chunk[offset : offset + len(target)]

        with ThreadPoolExecutor(READ_THREADS) as threads:
            list(threads.map(fill, wanted))
        return frames


def damage(data: bytes | None, entry: layout.Entry) -> str | None:
    if data is None:
        return "missing"
    if len(data) < entry[0]:
        return "cut off"
    return None if layout.entry_of(data) == entry else "altered"


def read_checked(store: Place, path: str, entry: layout.Entry, remedy: str) -> bytes:
    data = (store / path).read_if_present()
    if (problem := damage(data, entry)) or data is None:
        raise DamagedStoreError(f"{store} is damaged: {path} is {problem}. Rebuild it: {remedy}")
    return data


def is_another_programs(root_file: bytes) -> bool:
    """A sound Zarr root with none of our attributes. Damage would not remove them all."""
    if b'"checksum"' in root_file or b'"files"' in root_file:
        return False
    try:
        return isinstance(json.loads(root_file), dict)
    except ValueError:
        return False


def open_store(location: Location | Place | Store) -> Store:
    """Opens the store at a path, or at an s3:// or gs:// URL."""
    if isinstance(location, Store):
        return location
    if isinstance(location, list):
        raise NoisydtError("Give one store, not a list. Write: [path] = build_dataset(…).")
    place = Place.at(location)
    text = (place / layout.ROOT_FILE).read_if_present()
    if text is None and place.is_local and (place / "data/returns_to_go").exists():
        text = b""  # on a disk, only a finished store ever has this name
    if text is None:
        raise NoisydtError(
            f"{place} is not a finished store. Give the .zarr path that `noisydt dataset` printed; "
            "`noisydt ls` lists them."
        )
    if is_another_programs(text):
        raise NoisydtError(f"{place} is Zarr, but not a store that noisydt wrote.")
    altered = DamagedStoreError(
        f"{place} is damaged: {layout.ROOT_FILE} is missing or altered. "
        f"To rebuild it, run `noisydt rm {shlex.quote(str(place))}` and then `noisydt dataset`."
    )
    try:
        root = json.loads(text)
        attrs = root["attributes"]
        is_group = (root["zarr_format"], root["node_type"]) == (3, "group")
    except ValueError, KeyError, TypeError:
        raise altered from None
    info = records.load(StoreInfo, attrs, place, altered)
    if not is_group or attrs.pop("checksum", None) != layout.digest(attrs):
        raise altered
    return Store(place, info, {path: tuple(entry) for path, entry in attrs["files"].items()})
