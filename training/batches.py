"""The stream of batches: a function of the seed and the update's number, so a run can resume.

Training passes over its episodes again and again, visiting each step's window once a pass.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datasets_spec import Steps, Store, Windows
from noisydt.training.outcomes import step_weights
from noisydt.training.pools import Numbers, Share

IGNORED = -100  # cross_entropy skips this target
SAMPLE_FRAMES = 4096


@dataclass(frozen=True)
class Batch:
    frames: Tensor  # the pool's, [steps + 1, 84, 84] or as the encoder prepared them
    frame_rows: Tensor  # [B, K, 4]
    returns_to_go: Tensor  # [B, K]
    actions: Tensor  # [B, K]
    first_timesteps: Tensor  # [B]
    targets: Tensor  # [B, K]
    weights: Tensor  # [B, K], in the loss

    @staticmethod
    def of(windows: Windows, frames: Tensor, weights: NDArray[np.float32] | None = None) -> Batch:
        actions = windows.actions.astype(np.int64)
        arrays = (
            windows.frame_rows % len(frames),
            windows.returns_to_go,
            actions,
            windows.timesteps[:, 0].astype(np.int64),
            np.where(windows.mask, actions, IGNORED),
            # A step's row is that of its newest frame.
            np.ones(actions.shape, "f4")
            if weights is None
            else weights[windows.frame_rows[..., -1]],
        )
        tensors = (torch.from_numpy(each).to(frames.device, non_blocking=True) for each in arrays)
        return Batch(frames, *tensors)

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
        prepare: Callable[[Tensor], Tensor],
        holdout: float = 0.0,
        outcome_weight: float = 0.0,
    ) -> None:
        """`prepare` takes a pool's frames to the device."""
        self._store, self._prepare, self._outcome_weight = store, prepare, outcome_weight
        self._batch_size, self._context = batch_size, context
        self._seed, self._pool_steps = seed, pool_steps
        self._share = Share.of(store.episode_lengths, store.split(holdout)[0])
        self._held: list[int] = []
        self._steps: Steps
        self._frames: Tensor | None = None

    def some_frames(self) -> Tensor:
        """From all through the first pool, for an encoder to fit itself to."""
        self._hold(next(self._plan(0))[0])
        return torch.from_numpy(self._steps.frames[:: max(1, len(self._steps) // SAMPLE_FRAMES)])

    def starting_at(self, update: int) -> Iterator[Batch]:
        per_pass = math.ceil(len(self._share) / self._batch_size)
        first_pass, skip = divmod(update, per_pass)
        for number in itertools.count(first_pass):
            for episodes, anchors in self._plan(number):
                for start in range(skip * self._batch_size, len(anchors), self._batch_size):
                    self._hold(episodes)
                    yield self._batch(anchors[start : start + self._batch_size])
                skip = max(0, skip - math.ceil(len(anchors) / self._batch_size))

    def _plan(self, number: int) -> Iterator[tuple[list[int], Numbers]]:
        random = np.random.RandomState([self._seed, number])
        return self._share.pools(random, self._pool_steps, self._batch_size)

    def _batch(self, rows: Numbers) -> Batch:
        if self._frames is None:
            self._frames = self._prepare(torch.from_numpy(self._steps.frames_and_blank))
        return Batch.of(self._steps.windows(rows, self._context), self._frames, self._weights)

    def _hold(self, episodes: list[int]) -> None:
        if episodes == self._held:
            return
        if self._frames is not None:  # free the old pool first, even if a batch still points to it
            self._frames.data = self._frames.new_empty(0)
        if self._held:
            del self._steps
        self._steps, self._frames, self._held = self._store.load(episodes), None, episodes
        self._weights = step_weights(self._steps, self._outcome_weight)
