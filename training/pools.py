"""The order in which a pass visits a store's steps.

A random read from disk costs a hundred windows' worth, so frames are held in a pool of whole
episodes. Steps that fit are one pool; more are dealt afresh into random pools for each pass.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Share:
    """Some of a store's steps: in each of these episodes, the timesteps from `first` to `stop`."""

    episodes: Numbers
    lengths: Numbers
    first: Numbers
    stop: Numbers

    @staticmethod
    def of(all_lengths: Numbers, episodes: Numbers) -> Share:
        lengths = all_lengths[episodes]
        return Share(episodes, lengths, np.zeros_like(lengths), lengths)

    def __len__(self) -> int:
        return int((self.stop - self.first).sum())

    def shuffled(self, random: np.random.RandomState) -> Share:
        return self._at(random.permutation(len(self.episodes)))

    def cut(self, low: int, high: int) -> Share:
        """Its steps from `low` to `high`, counted through the episodes as they stand."""
        shift = self.stop - np.cumsum(self.stop - self.first)
        first, stop = np.maximum(self.first, low + shift), np.minimum(self.stop, high + shift)
        return Share(self.episodes, self.lengths, first, stop)._at(np.flatnonzero(first < stop))

    def pools(
        self, random: np.random.RandomState, pool_steps: int, batch_size: int = 1
    ) -> Iterator[tuple[list[int], Numbers]]:
        """One pass: each pool's episodes, and its rows in the order they are visited."""
        dealt, total = self.shuffled(random), len(self)
        if not total:
            return
        # Pools of whole batches. An episode that straddles two is held by both.
        size = math.ceil(total / math.ceil(total / pool_steps) / batch_size) * batch_size
        for low in range(0, total, size):
            pool = dealt.cut(low, low + size)
            pool = pool._at(np.argsort(pool.episodes))
            starts = np.cumsum(pool.lengths) - pool.lengths
            rows = list(map(np.arange, starts + pool.first, starts + pool.stop, strict=True))
            yield pool.episodes.tolist(), random.permutation(np.concatenate(rows))

    def _at(self, places: Numbers) -> Share:
        return Share(*(column[places] for column in vars(self).values()))
