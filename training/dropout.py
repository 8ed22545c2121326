"""Dropout, and the causal attention that applies it to its weights."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

VECTOR = 32  # bfloat16 numbers in a CPU's widest register


@dataclass(frozen=True)
class Dropout:
    rate: float = 0.0
    # For CPUs: a generator of its own makes threads repeatable, and is far quicker than PyTorch's.
    bits: np.random.BitGenerator | None = None

    def __call__(self, x: Tensor) -> Tensor:
        return (
            self._drop(x) / (1 - self.rate) if self.rate and self.bits else F.dropout(x, self.rate)
        )

    def attend(self, qkv: Tensor, read: slice) -> Tensor:
        """[3, B, heads, tokens, D / heads] → [B, heads, the `read` tokens, D / heads]."""
        tokens = qkv.shape[3]
        if qkv.is_cpu and (self.rate or (tokens > VECTOR and read == slice(None))):
            return self._attend_in_steps(qkv, read)
        q, k, v = qkv
        if read == slice(None):
            return F.scaled_dot_product_attention(q, k, v, dropout_p=self.rate, is_causal=True)
        places = torch.arange(tokens, device=qkv.device)
        past = places <= places[read, None]
        return F.scaled_dot_product_attention(q[:, :, read], k, v, past, self.rate)

    def _attend_in_steps(self, qkv: Tensor, read: slice) -> Tensor:
        """With keys padded to whole registers, twice as fast as the CPU's fused attention."""
        tokens = qkv.shape[3]
        q, k, v = F.pad(qkv, (0, 0, 0, -tokens % VECTOR)).contiguous().flatten(1, 2)
        future = q.new_full((tokens, k.shape[1]), -torch.inf).triu_(1)[read]
        scores = torch.baddbmm(future, q[:, :tokens][:, read], k.mT, alpha=q.shape[-1] ** -0.5)
        weights = scores.softmax(-1)
        mixed = self._drop(weights) @ v / (1 - self.rate) if self.rate else weights @ v
        return mixed.unflatten(0, qkv.shape[1:3])

    def _drop(self, x: Tensor) -> Tensor:
        assert self.bits, "on a CPU, dropout needs its own generator"
        draws = self.bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        kept = draws >= round(self.rate * 2**16)
        return x * torch.from_numpy(kept.view(np.uint8)).view(x.shape).to(x.dtype)


NO_DROPOUT = Dropout()
