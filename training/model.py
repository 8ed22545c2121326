"""The Decision Transformer. B is the batch, K the context and D the width."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datasets_spec.games import FRAME_SHAPE
from datasets_spec.windows import STACK
from noisydt.training.keypoints import KeypointEncoder
from noisydt.training.recipes import Recipe

PATCH = 4  # the first convolution's stride
VECTOR = 32  # bfloat16 numbers in a CPU's widest register
OBSERVATION_TOKENS = slice(1, None, 3)
LAST_TOKEN = slice(-1, None)
GUIDED_SHARE = 0.1  # of the data's range of returns, at its low end


def _is_traced() -> bool:
    """An exported graph takes the plain path: ONNX has no casts of memory, and no branches."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def to_patches(images: Tensor) -> Tensor:
    """[N, C, H, W] → [N, 16C, H/4, W/4], channels last: each 4×4 patch becomes one pixel."""
    count, channels, height, width = images.shape
    patches = images.reshape(count, channels, height // PATCH, PATCH, width // PATCH, PATCH)
    order = 0, 2, 4, 1, 3, 5
    # A patch's row moves as one word, four times as fast.
    if images.dtype == torch.uint8 and not _is_traced():
        moved = patches.view(torch.int32).permute(order).contiguous().view(torch.uint8)
    else:
        moved = patches.permute(order)
    return moved.flatten(3).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """DQN's convolutions: uint8 [N, 4, 84, 84] → [N, D]."""

    mean_frame: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        narrow, wide = recipe.channels, 2 * recipe.channels
        self.conv1 = nn.Conv2d(STACK, narrow, 8, stride=PATCH)
        self.conv2 = nn.Conv2d(narrow, wide, 4, stride=2)
        self.conv3 = nn.Conv2d(wide, wide, 3)
        self.linear = nn.Linear(wide * 7 * 7, recipe.width)
        self.scale, self.motion_gain = recipe.frame_gain / 255, recipe.motion_gain
        self.centered = recipe.center_frames
        self.register_buffer("mean_frame", torch.zeros(FRAME_SHAPE, dtype=torch.uint8))

    def fit(self, frames: Tensor) -> None:
        if self.centered:
            self.mean_frame.copy_(torch.from_numpy(frames.numpy().mean(axis=0).round()))

    def prepare(self, frames: Tensor, map_chunks: Callable[..., Any] = map) -> Tensor:
        return frames.to(self.mean_frame.device)

    def forward(self, stacks: Tensor) -> Tensor:
        device = stacks.device.type
        autocast = torch.is_autocast_enabled(device)
        # Grey levels are exact in bfloat16, so the scaling goes into the weights instead.
        x = to_patches(stacks).to(torch.get_autocast_dtype(device) if autocast else torch.float32)
        if self.centered:
            x -= to_patches(self.mean_frame.repeat(1, STACK, 1, 1)).to(x.dtype)
        weight = self.conv1.weight * self.scale
        if self.motion_gain != 1:  # on the weights it is the same sums as on the frames, for free
            weight = weight.mean(1, keepdim=True).lerp(weight, self.motion_gain)
        # The same sums as 8×8 at stride 4, over 64 channels instead of 4: hardware prefers it.
        x = F.conv2d(x, to_patches(weight), self.conv1.bias).relu_()
        x = self.conv3(self.conv2(x).relu_()).relu_()
        return self.linear(x.permute(0, 2, 3, 1).flatten(1)).tanh()


class ReturnEmbedding(nn.Linear):
    """[...] → [..., D]. With bins, a return is a thermometer code over the data's range."""

    def __init__(self, recipe: Recipe, span: tuple[float, float], scale: float = 1.0) -> None:
        super().__init__(recipe.return_bins or 1, recipe.width)
        self.bins, self.root = recipe.return_bins, recipe.root_returns
        self.low, high = (math.copysign(abs(end) ** 0.5, end) if self.root else end for end in span)
        self.scale = self.bins / max(1, high - self.low) if self.bins else scale

    def forward(self, returns: Tensor) -> Tensor:
        x = returns[..., None]
        if self.root:
            x = x.sign() * x.abs().sqrt()
        if self.bins:  # a return beyond the data's range reads as that end of it
            filled = (x - self.low) * self.scale - torch.arange(self.bins, device=x.device)
            x = 2 * filled.clamp(0, 1) - 1
        else:
            x = x * self.scale
        # In float32: bfloat16 cannot tell a return of 257 from 256.
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x).tanh()


@dataclass(frozen=True)
class Dropout:
    rate: float = 0.0
    # For CPUs: a generator of its own makes threads repeatable, and is far quicker than PyTorch's.
    bits: np.random.BitGenerator | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if self.rate and self.bits:
            return self.zero_some(x) / (1 - self.rate)
        return F.dropout(x, self.rate)

    def zero_some(self, x: Tensor) -> Tensor:
        assert self.bits, "on a CPU, dropout needs its own generator"
        draws = self.bits.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        kept = draws >= round(self.rate * 2**16)
        return x * torch.from_numpy(kept.view(np.uint8)).view(x.shape).to(x.dtype)


NO_DROPOUT = Dropout()


def attend(qkv: Tensor, dropout: Dropout, read: slice) -> Tensor:
    """Causal attention: [3, B, heads, tokens, D / heads] → [B, heads, `read` tokens, D / heads]."""
    tokens = qkv.shape[3]
    by_hand = qkv.is_cpu and not _is_traced()
    is_long_bfloat16 = qkv.dtype == torch.bfloat16 and tokens > VECTOR and read == slice(None)
    if by_hand and (dropout.rate or is_long_bfloat16):
        return _attend_in_steps(qkv, dropout, read)
    q, k, v = qkv
    if read == slice(None):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout.rate, is_causal=True)
    places = torch.arange(tokens, device=qkv.device)
    past = places <= places[read, None]
    return F.scaled_dot_product_attention(q[:, :, read], k, v, past, dropout.rate)


def _attend_in_steps(qkv: Tensor, dropout: Dropout, read: slice) -> Tensor:
    """With keys padded to whole registers, twice as fast in bfloat16 as the fused attention."""
    tokens = qkv.shape[3]
    q, k, v = F.pad(qkv, (0, 0, 0, -tokens % VECTOR)).contiguous().flatten(1, 2)
    future = q.new_full((tokens, k.shape[1]), -torch.inf).triu_(1)[read]
    scores = torch.baddbmm(future, q[:, :tokens][:, read], k.mT, alpha=q.shape[-1] ** -0.5)
    weights = scores.softmax(-1)
    mixed = dropout.zero_some(weights) @ v / (1 - dropout.rate) if dropout.rate else weights @ v
    return mixed.unflatten(0, qkv.shape[1:3])


class Block(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.width
        self.heads = recipe.heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, dropout: Dropout, read: slice = slice(None)) -> Tensor:
        """[B, tokens, D] → the same, at the `read` tokens only."""
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1))
        mixed = attend(qkv.permute(2, 0, 3, 1, 4), dropout, read).transpose(1, 2).flatten(2)
        x = x[:, read] + dropout(self.attention_out(mixed))
        return x + dropout(self.contract(F.gelu(self.expand(self.feed_forward_norm(x)))))


class DecisionTransformer(nn.Module):
    def __init__(
        self,
        recipe: Recipe,
        action_count: int,
        max_timestep: int,
        return_range: tuple[float, float],
        return_scale: float = 1.0,
    ) -> None:
        super().__init__()
        width = recipe.width
        self.context = recipe.context
        self.max_timestep = max_timestep if recipe.embed_timesteps else 0
        low, high = return_range
        self.guidance, self.guided_below = recipe.guidance, low + GUIDED_SHARE * (high - low)
        self.encoder = KeypointEncoder(recipe) if recipe.keypoints else Encoder(recipe)
        self.return_embedding = ReturnEmbedding(recipe, return_range, return_scale)
        self.action_embedding = nn.Embedding(action_count, width)
        self.place_embedding = nn.Parameter(torch.zeros(3 * recipe.context, width))
        self.timestep_embedding = nn.Parameter(torch.zeros(self.max_timestep + 1, width))
        self.blocks = nn.ModuleList(Block(recipe) for _ in range(recipe.layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, action_count, bias=False)
        for module in (*self.blocks.modules(), self.head, self.action_embedding):
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(
        self,
        returns_to_go: Tensor,
        stacks: Tensor,
        actions: Tensor,
        first_timesteps: Tensor,
        dropout: Dropout = NO_DROPOUT,
    ) -> Tensor:
        """[B, K], uint8 [B, K, 4, 84, 84], [B, K] and [B] → logits [B, K, actions]."""
        observations = self.encoder(stacks.flatten(0, 1)).unflatten(0, actions.shape)
        return self.decide(returns_to_go, observations, actions, first_timesteps, dropout)

    def decide(
        self,
        returns_to_go: Tensor,
        observations: Tensor,
        actions: Tensor,
        first_timesteps: Tensor,
        dropout: Dropout = NO_DROPOUT,
        read: slice = OBSERVATION_TOKENS,
    ) -> Tensor:
        """As `forward`, from encoded observations [B, K, D]. The last action is never read."""
        rest = observations, actions, first_timesteps, dropout, read
        logits = self._logits(returns_to_go, *rest)
        if self.training or not self.guidance:
            return logits
        # Players who lose still nearly win, and sharp sampling would make up the difference.
        more = self._logits(returns_to_go.clamp(min=self.guided_below), *rest)
        return logits + self.guidance * (logits - more)

    def _logits(
        self,
        returns_to_go: Tensor,
        observations: Tensor,
        actions: Tensor,
        first_timesteps: Tensor,
        dropout: Dropout,
        read: slice,
    ) -> Tensor:
        returns = self.return_embedding(returns_to_go)
        steps = returns, observations.float(), self.action_embedding(actions).tanh()
        tokens = torch.stack(steps, dim=2).flatten(1, 2)[:, :-1]
        start = F.embedding(first_timesteps.clamp(max=self.max_timestep), self.timestep_embedding)
        x = dropout(tokens + self.place_embedding[: tokens.shape[1]] + start[:, None])
        *early, last = self.blocks
        for block in early:
            x = block(x, dropout)
        return self.head(self.norm(last(x, dropout, read))).float()

    def decayed_parameters(self) -> list[nn.Parameter]:
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [weight for layer in layers for weight in layer.parameters() if weight.ndim > 1]

    def hidden_matrices(self) -> list[nn.Parameter]:
        ends = self.return_embedding.weight, self.head.weight
        return [each for each in self.decayed_parameters() if all(each is not e for e in ends)]
