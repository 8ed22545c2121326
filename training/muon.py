"""Muon (Jordan et al., 2024): momentum, with each matrix's step made nearly orthogonal.

PyTorch's own always iterates in bfloat16, which a CPU without those instructions only emulates.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
ITERATIONS = 5
A, B, C = 3.4445, -4.775, 2.0315  # of the quintic that drives singular values towards 1
ADAM_SIZE = 0.2  # the root mean square of AdamW's usual step, so that one rate serves both


def orthogonalized(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


class Muon:
    def __init__(
        self, weights: list[Tensor], decay: float, map_weights: Callable[..., Any], bfloat16: bool
    ) -> None:
        self._weights = sorted(weights, key=Tensor.numel, reverse=True)  # shares out best
        self._decay, self._map = decay, map_weights
        self._dtype = torch.bfloat16 if bfloat16 else torch.float32
        self.momenta = [torch.zeros_like(weight) for weight in self._weights]

    def step(self, rate: Tensor) -> None:
        @torch.no_grad()
        def move(weight: Tensor, momentum: Tensor) -> None:
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - MOMENTUM)
            ahead = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
            direction = orthogonalized(ahead.to(self._dtype)).float()
            size = ADAM_SIZE * max(direction.shape) ** 0.5
            weight.mul_(1 - rate * self._decay).sub_(rate * size * direction.reshape(weight.shape))

        list(self._map(move, self._weights, self.momenta))
