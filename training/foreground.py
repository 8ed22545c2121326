"""What stands out from a game's usual screen, as a map at half the resolution."""

import numpy as np
import torch
from torch import Tensor, nn

from datasets_spec.games import FRAME_SHAPE

SIDE = 41  # of the map
LEVELS = 256
NOISE_MEDIANS = 5.5  # lower lets gaussian noise through, and higher loses a faint ball
MAX_FLOOR = 4 * 48  # of a 2×2 patch: in a game that scrolls, the median is not noise


def _halved(x: Tensor) -> Tensor:
    """Half the rows. Unlike a box, a tent leaves an object's centre of mass where it was."""
    return (x[:, :-2:2] + x[:, 2::2]).add_(x[:, 1::2], alpha=2)


class Foreground(nn.Module):
    """uint8 [N, 84, 84] → int8 [N, 41, 41]. Nothing here is trained: `fit` counts it from frames.

    Every sum is a whole number under 2²⁴, so each device and runtime gives the same map.
    """

    background: Tensor
    contrasts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("background", torch.zeros(FRAME_SHAPE, dtype=torch.int32))
        self.register_buffer("contrasts", torch.zeros(LEVELS, LEVELS))  # [background, grey level]

    def fit(self, frames: Tensor) -> None:
        """The background is each pixel's median. A grey level that mostly stands alone against
        it, with no neighbour a fifth as far out, is impulse noise, and gets no contrast.
        """
        background = frames.median(0).values.short()
        away = frames - background
        neighbours = [away.roll(step, side) * away.sign() for step in (1, -1) for side in (1, 2)]
        is_alone = 5 * torch.stack(neighbours).amax(0) < away.abs()
        pairs = (background.int() * LEVELS + frames).numpy()
        seen, alone = (
            np.bincount(each.ravel(), None, LEVELS**2) for each in (pairs, pairs[is_alone])
        )
        is_kept = torch.from_numpy(2 * alone <= seen + 2).view(LEVELS, LEVELS)
        self.contrasts.copy_((torch.arange(LEVELS) - torch.arange(LEVELS)[:, None]) * is_kept)
        self.background.copy_(background)

    def forward(self, frames: Tensor) -> Tensor:
        pairs = frames.int() + self.background * LEVELS
        x = self.contrasts.flatten().index_select(0, pairs.flatten()).view(pairs.shape)
        x = x[:, 1:] + x[:, :-1]
        x = (x[:, :, 1:] + x[:, :, :-1]).abs_()  # a ball fills about 2×2 pixels, and noise does not
        # Most of a screen is background, so the median patch measures this frame's own noise.
        probes = x[:, 2::3, 2::3].flatten(1)
        median = probes.topk(probes.shape[1] // 2 + 1, sorted=False).values.amin(1)
        floor = (NOISE_MEDIANS * median).floor().clamp(max=MAX_FLOOR)[:, None, None]
        x = _halved(_halved(x.sub_(floor).relu_()).mT).mT
        # In grey levels, and larger by what the floor took from a faint object.
        return (x * ((32 + floor) / 2048)).round_().clamp_(max=127).to(torch.int8)
