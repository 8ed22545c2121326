"""The model as a player of several episodes side by side."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datasets_spec.games import FRAME_SHAPE
from datasets_spec.windows import BLANK, STACK, stack_rows
from noisydt.training.model import LAST_TOKEN, DecisionTransformer


class Policy:
    """Encodes each observation once, but runs the blocks over the whole window at every step.

    A key-value cache would be wrong once the window slides, because every position shifts.
    """

    def __init__(self, model: DecisionTransformer, episodes: int, bfloat16: bool = False) -> None:
        self._model, self._bfloat16 = model, bfloat16
        if bfloat16:  # once, rather than by autocast at every step
            for layer in (*model.blocks.modules(), model.encoder.linear):
                if isinstance(layer, torch.nn.Linear):
                    layer.bfloat16()
        self._device = model.place_embedding.device
        self._timestep = 0
        # Step t's frame is at t % 4; the one after those stays blank.
        self._frames = np.zeros((episodes, STACK + 1, *FRAME_SHAPE), np.uint8)
        self._returns = torch.empty(episodes, 0, device=self._device)
        self._observations = torch.empty(episodes, 0, model.head.in_features, device=self._device)
        self._actions = torch.empty(episodes, 0, dtype=torch.long, device=self._device)

    def logits(
        self, frames: NDArray[np.uint8], returns_to_go: list[float], last_actions: list[int]
    ) -> NDArray[np.float32]:
        """For each episode's next action. At the first step, `last_actions` are not read."""
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type, torch.bfloat16, self._bfloat16),
        ):
            return self._logits(frames, returns_to_go, last_actions)

    def _logits(
        self, frames: NDArray[np.uint8], returns_to_go: list[float], last_actions: list[int]
    ) -> NDArray[np.float32]:
        now = np.array(self._timestep)
        self._frames[:, now % STACK] = frames
        rows = stack_rows(now, now)
        stacks = self._frames.take(np.where(rows == BLANK, BLANK, rows % STACK), axis=1)
        encoded = self._model.encoder(torch.from_numpy(stacks).to(self._device))
        self._observations = self._slide(self._observations, encoded)
        self._returns = self._slide(self._returns, self._returns.new_tensor(returns_to_go))
        if self._timestep:
            self._actions[:, -1] = self._actions.new_tensor(last_actions)
        self._actions = self._slide(self._actions, self._actions.new_zeros(len(frames)))
        self._timestep += 1
        first = self._actions.new_full((len(frames),), self._timestep - self._actions.shape[1])
        logits = self._model.decide(
            self._returns, self._observations, self._actions, first, read=LAST_TOKEN
        )
        return logits[:, -1].cpu().numpy()

    @torch.inference_mode()
    def keep(self, places: list[int]) -> None:
        """Forgets the episodes that have ended."""
        self._frames, self._returns = self._frames[places], self._returns[places]
        self._observations, self._actions = self._observations[places], self._actions[places]

    def _slide(self, window: Tensor, newest: Tensor) -> Tensor:
        return torch.cat([window, newest[:, None].to(window.dtype)], 1)[:, -self._model.context :]
