"""The stream of batches: a function of the seed and the update's number, so a run can resume.

Training passes over the store again and again, visiting each step's window once a pass. Frames are
held in a pool of whole episodes. A store that fits is one pool; a larger one is dealt afresh into
random pools for each pass.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datasets_spec import Steps, Store

IGNORED = -100  # cross_entropy skips this target
MEAN_FRAME_SAMPLE = 4096


@dataclass(frozen=True)
class Batch:
    frames: Tensor  # the pool's, uint8 [steps + 1, 84, 84]
    frame_rows: Tensor  # [B, K, 4]
    returns_to_go: Tensor  # [B, K]
    actions: Tensor  # [B, K]
    first_timesteps: Tensor  # [B]
    targets: Tensor  # [B, K]

    def inputs(self, part: slice = slice(None)) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The model's arguments, for some of the windows."""
        rows = self.frame_rows[part]
        stacks = self.frames.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return self.returns_to_go[part], stacks, self.actions[part], self.first_timesteps[part]


class Batches:
    def __init__(
        self,
        store: Store,
        batch_size: int,
        context: int,
        seed: int,
        pool_steps: int,
        device: torch.device,
    ) -> None:
        self._store, self._device = store, device
        self._batch_size, self._context = batch_size, context
        self._seed, self._pool_steps = seed, pool_steps
        self._lengths = store.episode_lengths
        self._held: list[int] = []
        self._steps: Steps
        self._frames: Tensor

    def mean_frame(self) -> Tensor:
        self._hold(next(self._plan(0))[0])
        stride = max(1, len(self._steps) // MEAN_FRAME_SAMPLE)
        return torch.from_numpy(self._steps.frames[::stride].mean(axis=0).round().astype(np.uint8))

    def starting_at(self, update: int) -> Iterator[Batch]:
        per_pass = math.ceil(self._store.step_count / self._batch_size)
        first_pass, skip = divmod(update, per_pass)
        for number in itertools.count(first_pass):
            for episodes, anchors in self._plan(number):
                for start in range(skip * self._batch_size, len(anchors), self._batch_size):
                    self._hold(episodes)
                    yield self._batch(anchors[start : start + self._batch_size])
                skip = max(0, skip - math.ceil(len(anchors) / self._batch_size))

    def _plan(self, number: int) -> Iterator[tuple[list[int], NDArray[np.int64]]]:
        """One pass: each pool's episodes, and its steps in the order they are visited."""
        random = np.random.RandomState([self._seed, number])
        order = random.permutation(len(self._lengths))
        total = self._store.step_count
        count = math.ceil(total / self._pool_steps)
        # Pools of whole batches. An episode that straddles two is held by both.
        size = math.ceil(total / count / self._batch_size) * self._batch_size
        ends = np.cumsum(self._lengths[order])
        starts = ends - self._lengths[order]
        for low in range(0, total, size):
            places = np.flatnonzero((ends > low) & (starts < low + size))
            places = places[np.argsort(order[places])]
            dealt = np.concatenate([np.arange(starts[place], ends[place]) for place in places])
            anchors = np.flatnonzero((dealt >= low) & (dealt < low + size))
            yield order[places].tolist(), random.permutation(anchors)

    def _hold(self, episodes: list[int]) -> None:
        if episodes == self._held:
            return
        if self._held:  # free the old pool first, even if a batch still points to it
            self._frames.data = self._frames.new_empty(0)
            del self._steps
        self._steps = self._store.load(episodes)
        self._frames = torch.from_numpy(self._steps.frames_and_blank).to(self._device)
        self._held = episodes

    def _batch(self, anchors: NDArray[np.int64]) -> Batch:
        windows = self._steps.windows(anchors, self._context)
        actions = windows.actions.astype(np.int64)
        arrays = (
            windows.frame_rows % len(self._frames),
            windows.returns_to_go,
            actions,
            windows.timesteps[:, 0].astype(np.int64),
            np.where(windows.mask, actions, IGNORED),
        )
        tensors = (torch.from_numpy(array).to(self._device, non_blocking=True) for array in arrays)
        return Batch(self._frames, *tensors)
