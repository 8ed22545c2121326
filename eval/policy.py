"""The model's logits for several episodes side by side, one step after another."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from noisydt.training import graphs
from noisydt.training.hardware import keep_freed_memory, without_tf32
from noisydt.training.model import LAST_TOKEN, OBSERVATION_TOKENS, DecisionTransformer

Rows = NDArray[np.int64]


class Policy:
    """Encodes each observation once, but runs the blocks over the whole window at every step.

    A key-value cache would be wrong once the window slides, because every position shifts.
    """

    def __init__(
        self, model: DecisionTransformer, bfloat16: bool = False, cuda_graph: bool = False
    ) -> None:
        self._model, self._bfloat16 = model, bfloat16
        if bfloat16:  # once, rather than by autocast at every step
            for layer in (*model.blocks.modules(), model.encoder.linear):
                if isinstance(layer, torch.nn.Linear):
                    layer.bfloat16()
        self._device = model.place_embedding.device
        self._is_graphed = cuda_graph and graphs.has_graphs(self._device)
        # A GPU plans anew for each shape, so it gets every row and the whole window at each step.
        self._is_padded = self._is_graphed or self._device.type != "cpu"
        keep_freed_memory()
        self.reset(0)

    def reset(self, row_count: int) -> None:
        # Step t of a row's episode is kept at t % context.
        shape = row_count, self._model.context
        self.timesteps = np.zeros(row_count, np.int64)
        self._returns, self._actions = np.zeros(shape, np.float32), np.zeros(shape, np.int64)
        self._encoded = torch.zeros(*shape, self._model.head.in_features, device=self._device)
        self._run = graphs.Graphed(self._step) if self._is_graphed else self._step

    def logits(
        self, rows: Rows, observations: NDArray[np.uint8], returns_to_go: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """For the next action of each of these rows. Follow it with `advance`."""
        self._returns[rows, self.timesteps[rows] % self._model.context] = returns_to_go
        if not self._is_padded:
            return self._logits(rows, observations)
        padded = np.zeros((len(self.timesteps), *observations.shape[1:]), np.uint8)
        padded[rows] = observations
        return self._logits(np.arange(len(padded)), padded)[rows]

    def advance(self, rows: Rows, actions: NDArray[np.int64]) -> None:
        self._actions[rows, self.timesteps[rows] % self._model.context] = actions
        self.timesteps[rows] += 1

    def _logits(self, rows: Rows, observations: NDArray[np.uint8]) -> NDArray[np.float32]:
        context, now = self._model.context, self.timesteps[rows]
        lengths = np.minimum(now + 1, context)  # a young episode has a shorter window
        first, width = now + 1 - lengths, context if self._is_padded else lengths.max()
        slots = (first[:, None] + np.arange(width)) % context
        returns, actions = self._returns[rows[:, None], slots], self._actions[rows[:, None], slots]
        arrays: list[NDArray[Any]] = [observations, rows, now % context, slots]
        arrays += [returns, actions, first]
        if self._is_padded or lengths.min() < width:
            arrays.append(lengths - 1)
        with torch.no_grad(), without_tf32(self._device):
            logits = self._run(*(torch.from_numpy(each).to(self._device) for each in arrays))
        return logits.cpu().numpy()

    def _step(
        self,
        observations: Tensor,
        rows: Tensor,
        newest_slots: Tensor,
        slots: Tensor,
        returns: Tensor,
        actions: Tensor,
        first: Tensor,
        last: Tensor | None = None,
    ) -> Tensor:
        """`last` is each row's newest place in its window. The causal mask hides what follows."""
        with torch.autocast(self._device.type, torch.bfloat16, self._bfloat16, cache_enabled=False):
            self._encoded[rows, newest_slots] = self._model.encoder(observations).float()
            encoded = self._encoded[rows[:, None], slots]
            read = LAST_TOKEN if last is None else OBSERVATION_TOKENS
            logits = self._model.decide(returns, encoded, actions, first, read=read)
        if last is not None:
            logits = logits.take_along_dim(last[:, None, None], 1)
        return logits[:, 0]
