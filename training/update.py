"""One step of the optimiser."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from datasets_spec.errors import NoisydtError
from datasets_spec.games import FRAME_BYTES
from datasets_spec.support.terminal import size_text
from datasets_spec.windows import STACK
from noisydt.training import graphs
from noisydt.training.batches import IGNORED, Batch
from noisydt.training.foreground import SIDE
from noisydt.training.hardware import keep_freed_memory, memory, uses_bfloat16, without_tf32
from noisydt.training.model import DecisionTransformer, Dropout
from noisydt.training.muon import Muon
from noisydt.training.recipes import Recipe

CPU_PART_STEPS = 240  # small enough for the caches


def part_size(recipe: Recipe, device: torch.device) -> int:
    """On a CPU a batch is cut into parts, which threads work on side by side."""
    if device.type != "cpu":
        return recipe.batch_size
    return max(1, min(CPU_PART_STEPS // recipe.context, math.ceil(recipe.batch_size / 2)))


def part_count(recipe: Recipe, device: torch.device) -> int:
    return math.ceil(recipe.batch_size / part_size(recipe, device))


def step_bytes(recipe: Recipe) -> int:
    """Of a step in the pool."""
    return FRAME_BYTES + (SIDE**2 if recipe.keypoints else 0)


def update_bytes(recipe: Recipe, device: torch.device) -> int:
    """Counts only what an update must hold at once, so that nothing which fits is refused."""
    width, channels, tokens = recipe.width, recipe.channels, 3 * recipe.context
    if recipe.keypoints:
        weights, per_step = 72 * recipe.keypoints * width + 20 * width**2, STACK * FRAME_BYTES
    else:
        weights = 98 * channels * width + 68 * channels**2
        per_step = 3 * STACK * FRAME_BYTES + 1200 * channels
    weights += 12 * recipe.layers * width**2
    per_window = recipe.context * per_step
    per_window += 30 * (recipe.layers - 1) * tokens * width
    if device.type == "cpu" and recipe.dropout:  # the attention weights are kept
        per_window += 6 * (recipe.layers - 1) * recipe.heads * tokens**2
    return 16 * weights + part_size(recipe, device) * per_window  # with gradients and moments


def require_memory(recipe: Recipe, device: torch.device) -> None:
    if (needed := update_bytes(recipe, device)) > memory(device):
        raise NoisydtError(
            f"These settings need over {size_text(needed)} of memory, and this machine's "
            f"{device.type} has {size_text(memory(device))}. Lower width, layers, context or "
            "batch_size."
        )


class Updater:
    def __init__(
        self, model: DecisionTransformer, recipe: Recipe, map_parts: Callable[..., Any] = map
    ) -> None:
        self.model, self._recipe, self._map = model, recipe, map_parts
        self._weights = list(model.parameters())
        self.device = self._weights[0].device
        self.bfloat16 = uses_bfloat16(recipe.precision, self.device)
        decayed = model.decayed_parameters()
        others = [weight for weight in self._weights if all(weight is not d for d in decayed)]
        matrices = model.hidden_matrices() if recipe.optimizer == "muon" else []
        self._muon = Muon(list(matrices), recipe.weight_decay, map_parts, self.bfloat16)
        decayed = [weight for weight in decayed if all(weight is not m for m in matrices)]
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
        graphed = recipe.cuda_graph and graphs.has_graphs(self.device)
        self.optimizer = torch.optim.AdamW(
            groups,
            lr=torch.zeros((), device=self.device),  # a graph reads it anew at each replay
            betas=(recipe.beta1, recipe.beta2),
            weight_decay=recipe.weight_decay,
            fused=True,
            capturable=graphed,
        )
        keep_freed_memory()
        self._seed = 0
        self._run = (
            graphs.GraphedUpdates(self._update, recipe.batch_size) if graphed else self._update
        )

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    def moments(self) -> dict[int, Any]:
        """AdamW's, and under negative numbers Muon's."""
        of_muon = {~place: momentum for place, momentum in enumerate(self._muon.momenta)}
        return self.optimizer.state_dict()["state"] | of_muon

    def restore(self, moments: dict[int, Any]) -> None:
        """Only the moments are saved, so a run can resume on another kind of device."""
        of_adam = {place: each for place, each in moments.items() if place >= 0}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": of_adam})
        for place, momentum in enumerate(self._muon.momenta):
            momentum.copy_(moments[~place])

    def step(self, batch: Batch, rate: float, seed: int) -> Tensor:
        """The loss and the gradient's norm, left on the device: reading them would wait for it."""
        for group in self.optimizer.param_groups:
            group["lr"].fill_(rate)
        self._seed = seed
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with without_tf32(self.device):
            return self._run(batch)

    def _update(self, batch: Batch) -> Tensor:
        loss = self.backward(batch, self._seed)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, self._recipe.gradient_clip)
        self.optimizer.step()
        self._muon.step(self.optimizer.param_groups[0]["lr"])
        return torch.stack([loss, norm])

    def backward(self, batch: Batch, seed: int) -> Tensor:
        """Leaves the gradients in the model, and returns the loss. `seed` decides the dropout."""
        size = part_size(self._recipe, self.device)
        predictions = (batch.targets != IGNORED).sum()

        def differentiate(start: int) -> list[Tensor]:
            part = slice(start, start + size)
            with torch.autocast(
                self.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False
            ):
                logits = self.model(*batch.inputs(part), self._dropout(seed, start))
            targets = batch.targets[part].flatten()
            losses = F.cross_entropy(logits.flatten(0, 1), targets, reduction="none")
            loss = (losses * batch.weights[part].flatten()).sum() / predictions
            return [loss.detach(), *torch.autograd.grad(loss, self._weights)]

        # Summed in the parts' order, whichever thread finishes first.
        parts = self._map(differentiate, range(0, len(batch.targets), size))
        totals = next(parts)
        for part in parts:
            torch._foreach_add_(totals, part)
        for weight, gradient in zip(self._weights, totals[1:], strict=True):
            weight.grad = gradient.contiguous()  # the fused optimiser assumes the weight's layout
        return totals[0]

    def _dropout(self, seed: int, start: int) -> Dropout:
        bits = np.random.SFC64([seed, start]) if self.device.type == "cpu" else None
        return Dropout(self._recipe.dropout, bits)
