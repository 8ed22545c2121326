"""Stacking and windowing, defined once for the reader, the trainer and the evaluator."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

STACK = 4
BLANK = -1  # as an index it reaches the black frame kept after the last real one

Indices = NDArray[np.integer[Any]]


def stack_rows(steps: Indices, timesteps: Indices) -> Indices:
    """[..., 4] frame rows of each step's observation, oldest first; BLANK before its episode."""
    ages = np.arange(STACK - 1, -1, -1)
    return np.where(ages <= timesteps[..., None], steps[..., None] - ages, BLANK)


def window_steps(
    anchors: Indices, starts: Indices, ends: Indices, context: int
) -> tuple[Indices, NDArray[np.bool_]]:
    """[B, K] steps of the windows that begin at `anchors`, and which of them are real.

    A window that would pass its episode's end moves back to end there. In an episode shorter
    than K, the places left over repeat the last step and are masked.
    """
    first = np.maximum(starts, np.minimum(anchors, ends - context))
    steps = first[:, None] + np.arange(context)
    return np.minimum(steps, ends[:, None] - 1), steps < ends[:, None]


@dataclass(frozen=True)
class Windows:
    """B windows of K steps. Where `mask` is false, everything is zero."""

    frame_rows: Indices  # [B, K, 4]
    actions: NDArray[np.uint8]
    rewards: NDArray[np.float32]
    returns_to_go: NDArray[np.float32]
    timesteps: NDArray[np.int32]
    mask: NDArray[np.bool_]
    frames_and_blank: NDArray[np.uint8]

    @cached_property
    def observations(self) -> NDArray[np.uint8]:
        """[B, K, 4, 84, 84]"""
        return self.frames_and_blank[self.frame_rows]


@dataclass(frozen=True)
class Steps:
    """One or more whole episodes in memory, back to back."""

    frames_and_blank: NDArray[np.uint8]
    actions: NDArray[np.uint8]
    rewards: NDArray[np.float32]
    returns_to_go: NDArray[np.float32]
    timesteps: NDArray[np.int32]
    noisy: NDArray[np.bool_]
    episode_ends: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def frames(self) -> NDArray[np.uint8]:
        return self.frames_and_blank[:BLANK]

    def windows(self, anchors: ArrayLike, context: int) -> Windows:
        """The window of `context` steps for each of the steps in `anchors`."""
        at = np.atleast_1d(anchors).astype(np.int64, casting="same_kind")
        if context < 1 or at.ndim != 1 or np.any((at < 0) | (at >= len(self))):
            raise ValueError(f"Give a list of steps from 0 to {len(self) - 1}, and a context ≥ 1.")
        ends = self.episode_ends[np.searchsorted(self.episode_ends, at, side="right")]
        steps, mask = window_steps(at, at - self.timesteps[at], ends, context)
        return Windows(
            np.where(mask[..., None], stack_rows(steps, self.timesteps[steps]), BLANK),
            self.actions[steps] * mask,
            self.rewards[steps] * mask,
            self.returns_to_go[steps] * mask,
            self.timesteps[steps] * mask,
            mask,
            self.frames_and_blank,
        )
