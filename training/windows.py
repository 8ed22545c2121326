"""`WindowDataset`: a store's windows, for anyone's model and a standard DataLoader."""

import weakref
from collections import UserDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from datasets_spec import NoisydtError, Steps, Store, open_store
from datasets_spec.games import FRAME_SHAPE, MAX_EPISODE_STEPS
from datasets_spec.support.files import Location
from datasets_spec.support.options import Request, option, seed_number, switch, whole
from noisydt.training import hardware, slabs
from noisydt.training.pools import Share

MAX_WORKERS = 1024
TAIL = 8192  # more windows than a usual batch has


@dataclass(frozen=True, kw_only=True)
class WindowOptions(Request):
    NAMING: ClassVar[str] = "{name}"

    context: int = option(30, whole(1, MAX_EPISODE_STEPS))
    seed: int = option(0, seed_number)
    rank: int | None = option(None, whole(0, 2**20))
    world_size: int | None = option(None, whole(1, 2**20))
    drop_last: bool = option(False, switch)
    pool_steps: int | None = option(None, whole(1, 2**31 - 1))


class WindowDataset(IterableDataset[dict[str, Any]]):
    """The window of each step, once an epoch and in a new order each epoch. See docs/library.md.

    Every worker of every rank owns a fixed, random share of the steps. So they need not agree on
    anything while they run, and together they hold each frame once.
    """

    def __init__(
        self,
        store: Store | Location,
        context: int = WindowOptions.context,
        *,
        episodes: Iterable[int] | None = None,
        **options: Any,
    ) -> None:
        asked = WindowOptions(context=context, **options)
        self.store, self.context, self._seed = open_store(store), asked.context, asked.seed
        self.store.check_listing()
        self._rank, ranks = _rank_and_count(asked)
        chosen = np.unique(self.store.episode_numbers(episodes))
        if not len(chosen):
            raise NoisydtError("episodes= selects no episode. Leave it out to take all.")
        everything = Share.of(self.store.episode_lengths, chosen)
        everything = everything.shuffled(np.random.RandomState([asked.seed]))
        if asked.drop_last:
            everything = everything.cut(0, len(everything) // ranks * ranks)
        self._share = _part(everything, self._rank, ranks)
        # Half of what our trainer holds: the loader's batches and the user's model need room too.
        self._pool_steps = asked.pool_steps or hardware.pool_steps(torch.device("cpu"), ranks) // 2
        # Shared, because a worker lives for one epoch and the next must not repeat its order.
        self._epochs = torch.zeros(MAX_WORKERS, dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        """This rank's windows in an epoch."""
        return len(self._share)

    def set_epoch(self, epoch: int) -> None:
        """Only for resuming: epochs count up from 0 by themselves."""
        self._epochs.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        epoch = int(self._epochs[worker])
        self._epochs[worker::workers] = epoch + 1  # also for a later loader with more workers
        random = np.random.RandomState([self._seed, epoch, self._rank, worker])
        share = _part(self._share, worker, workers)
        for episodes, rows in share.pools(random, max(1, self._pool_steps // workers)):
            yield from self._windows(self.store.load(episodes), rows.tolist())

    def _windows(self, pool: Steps, rows: list[int]) -> Iterator[Window]:
        for row in rows[:-TAIL]:
            yield Window(pool, row, self.context)
        given = []
        for row in rows[-TAIL:]:
            given.append(weakref.ref(window := Window(pool, row, self.context)))
            yield window
        # The batch that straddles two pools must not keep the first in memory.
        for each in given:
            if (waiting := each()) is not None:
                waiting.fill()


def _part(share: Share, number: int, count: int) -> Share:
    return share.cut(len(share) * number // count, len(share) * (number + 1) // count)


def _rank_and_count(asked: WindowOptions) -> tuple[int, int]:
    if asked.rank is None and asked.world_size is None:
        is_joined = distributed.is_available() and distributed.is_initialized()
        return (distributed.get_rank(), distributed.get_world_size()) if is_joined else (0, 1)
    if asked.rank is None or asked.world_size is None or asked.rank >= asked.world_size:
        raise NoisydtError("Give both rank and world_size, with rank below world_size, or neither.")
    return asked.rank, asked.world_size


class Window(UserDict[str, Any], dict[str, Any]):  # type: ignore[misc]
    """A dict that is filled when first used. Untouched ones are gathered a batch at a time."""

    def __init__(self, pool: Steps, row: int, context: int) -> None:
        self.pool: Steps | None = pool
        self.row, self.context = row, context

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        self.fill()
        return self._data

    def fill(self) -> None:
        if self.pool is not None:
            batch, self.pool = _gather(self.pool, [self.row], self.context, slabs.private), None
            self._data = {name: values.numpy()[0] for name, values in batch.items()}

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self.data)

    __copy__ = copy  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)


def _gather(pool: Steps, rows: list[int], context: int, place: slabs.Placer) -> dict[str, Tensor]:
    windows = pool.windows(rows, context)
    columns: dict[str, NDArray[Any]] = {
        "actions": windows.actions.astype(np.int64),
        "rewards": windows.rewards,
        "returns_to_go": windows.returns_to_go,
        "timesteps": windows.timesteps.astype(np.int64),
        "mask": windows.mask,
    }
    shape = (*windows.frame_rows.shape, *FRAME_SHAPE)
    batch, frames = place(shape, columns)
    # With its default mode, NumPy would gather into a buffer first.
    pool.frames_and_blank.take(windows.frame_rows, axis=0, out=frames, mode="wrap")
    return batch


def _collate(items: list[Window], **_: object) -> dict[str, Tensor]:
    pool, context = items[0].pool, items[0].context
    if pool is not None and all(getattr(item, "pool", None) is pool for item in items):
        place = slabs.shared if get_worker_info() else slabs.private
        return _gather(pool, [window.row for window in items], context, place)
    return default_collate([dict(item) for item in items])


default_collate_fn_map[Window] = _collate
