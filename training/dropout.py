"""Dropout, and the causal attention that applies it to its weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def _future(tokens: int, read: slice, device: torch.device) -> Tensor:
    places = torch.arange(tokens, device=device)
    return places > places[read, None]


@dataclass(frozen=True)
class Dropout:
    """PyTorch's own, with fused attention."""

    rate: float = 0.0

    def __call__(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.rate)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, read: slice) -> Tensor:
        """Each is [B, heads, tokens, D / heads]. The result has only the `read` tokens."""
        if read == slice(None):
            return F.scaled_dot_product_attention(q, k, v, dropout_p=self.rate, is_causal=True)
        past = ~_future(k.shape[2], read, k.device)
        return F.scaled_dot_product_attention(q[:, :, read], k, v, past, self.rate)


@dataclass(frozen=True, kw_only=True)
class SeededDropout(Dropout):
    """For CPUs. Its own generator makes threads repeatable, and is far quicker than PyTorch's."""

    bits: np.random.BitGenerator

    def __call__(self, x: Tensor) -> Tensor:
        return x * self._kept(x) / (1 - self.rate)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, read: slice) -> Tensor:
        future = _future(k.shape[2], read, k.device)
        bias = q.new_zeros(future.shape).masked_fill_(future, -torch.inf)
        queries, keys = q[:, :, read].flatten(0, 1), k.flatten(0, 1)
        weights = torch.baddbmm(bias, queries, keys.mT, alpha=q.shape[-1] ** -0.5).softmax(-1)
        mixed = (weights * self._kept(weights)) @ v.flatten(0, 1)
        return (mixed / (1 - self.rate)).unflatten(0, q.shape[:2])

    def _kept(self, x: Tensor) -> Tensor:
        draws = self.bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        kept = draws >= round(self.rate * 2**16)
        return torch.from_numpy(kept.view(np.uint8)).view(x.shape).to(x.dtype)


NO_DROPOUT = Dropout()
