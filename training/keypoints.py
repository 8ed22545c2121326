"""An encoder that sees where things are: the foreground's centre of mass in learnt regions.

A few dozen coordinates leave less room to memorise a wall of bricks than convolutions do, and a
ball's speed is one subtraction, wherever the ball is.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from datasets_spec.windows import STACK
from noisydt.training.foreground import SIDE, Foreground
from noisydt.training.recipes import Recipe

REGION_RATE = 6.0  # the regions learn this many times as fast as the other weights
VELOCITY_GAIN, MAX_VELOCITY = 6.0, 3.0  # a jump is one object giving way to another
FAINT = 1.0  # a region with much less mass than this is empty
CPU_CHUNK_FRAMES = 32  # small enough for the caches
GPU_CHUNK_FRAMES = 2048  # large enough to hide the kernels' launches


class _ExactProduct(torch.autograd.Function):
    """maps @ weights.T in float32, whose gradient can do with bfloat16: a map is exact in it."""

    @staticmethod
    def forward(context: Any, maps: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(maps)
        return maps.float() @ weights.T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        (maps,) = context.saved_tensors
        return None, (gradient.bfloat16().T @ maps.bfloat16()).float()


class KeypointEncoder(nn.Module):
    """uint8 [N, 4, 84, 84], or the foregrounds of those frames → [N, D]."""

    log_spread: Tensor
    coordinates: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        count, hidden = recipe.keypoints, 4 * recipe.width
        self.foreground = Foreground()
        # A region starts as a bell of any place and size, more or less shy of busy pixels.
        places = torch.linspace(-1, 1, SIDE)
        centres, widths = 2 * torch.rand(2, count, 1) - 1, 0.1 * 20 ** torch.rand(2, count, 1)
        bells = (-0.5 * ((places - centres) / widths) ** 2).clamp(min=-8)
        self.profiles = nn.Parameter(bells / REGION_RATE)  # of its rows, and of its columns
        self.shyness = nn.Parameter(2 * torch.rand(count, 1, 1) / REGION_RATE)
        self.register_buffer("log_spread", torch.zeros(SIDE, SIDE))
        grid = torch.ones(SIDE, SIDE), *torch.meshgrid(2 * places, 2 * places, indexing="ij")
        self.register_buffer("coordinates", torch.stack(grid)[:, None], persistent=False)
        self.expand = nn.Linear(count * (3 * STACK + 2 * (STACK - 1)), hidden)
        self.mix = nn.Linear(hidden, hidden)
        self.linear = nn.Linear(hidden, recipe.width)

    def fit(self, frames: Tensor) -> None:
        self.foreground.fit(frames[::4])
        self.log_spread.copy_((self.prepare(frames).float().std(0, correction=0) + 0.5).log())

    def prepare(self, frames: Tensor, map_chunks: Callable[..., Any] = map) -> Tensor:
        """A pool's foregrounds, on the model's device: each is then found once, not at each use."""
        maps = self.log_spread.new_empty(len(frames), SIDE, SIDE, dtype=torch.int8)

        def find(into: Tensor, chunk: Tensor) -> None:
            into.copy_(self.foreground(chunk.to(maps.device)))

        size = CPU_CHUNK_FRAMES if maps.is_cpu else GPU_CHUNK_FRAMES
        list(map_chunks(find, maps.split(size), frames.split(size)))
        return maps

    def regions(self) -> Tensor:
        """[keypoints, 41, 41] weights, at most 1."""
        rows, columns = REGION_RATE * self.profiles
        logs = rows[:, :, None] + columns[:, None] - REGION_RATE * self.shyness * self.log_spread
        return (logs - logs.amax((1, 2), keepdim=True)).clamp(min=-30).exp()  # no slow denormals

    def forward(self, stacks: Tensor) -> Tensor:
        maps = stacks.flatten(0, 1)
        if maps.dtype == torch.uint8:
            maps = self.foreground(maps)
        maps, is_mixed = maps.flatten(1), torch.is_autocast_enabled(maps.device.type)
        with torch.autocast(maps.device.type, enabled=False):  # bfloat16 would blur the velocities
            weights = (self.regions() * self.coordinates).flatten(0, 1).flatten(1)
            sums = _ExactProduct.apply(maps, weights) if is_mixed else maps.float() @ weights.T
        moments = sums.view(-1, STACK, 3, len(self.shyness))
        mass, places = (moments / (moments[:, :, :1] + FAINT)).split([1, 2], 2)
        velocities = (VELOCITY_GAIN * places.diff(dim=1)).clamp(-MAX_VELOCITY, MAX_VELOCITY)
        x = torch.cat([each.flatten(1) for each in (mass, places, velocities)], 1)
        return self.linear(self.mix(self.expand(x).relu_()).relu_()).tanh()
