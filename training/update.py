"""One step of the optimiser."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from training.batches import IGNORED, Batch
from training.hardware import uses_bfloat16
from training.model import DecisionTransformer
from training.recipes import Recipe

# On a CPU, gradients are summed over parts of this many steps: the same sum in far less memory.
CPU_PART_STEPS = 480


class Updater:
    def __init__(self, model: DecisionTransformer, recipe: Recipe, device: torch.device) -> None:
        self._model, self._recipe, self._device = model, recipe, device
        self.bfloat16 = uses_bfloat16(recipe.precision, device)
        decayed = model.decayed_parameters()
        others = [weight for weight in model.parameters() if all(weight is not d for d in decayed)]
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(
            groups,
            betas=(recipe.beta1, recipe.beta2),
            weight_decay=recipe.weight_decay,
            fused=True,
        )

    def backward(self, batch: Batch) -> Tensor:
        """Leaves the gradients in the model, and returns the loss."""
        windows, context = batch.targets.shape
        size = max(1, CPU_PART_STEPS // context) if self._device.type == "cpu" else windows
        predictions = (batch.targets != IGNORED).sum()
        total = torch.zeros((), device=self._device)
        self.optimizer.zero_grad()
        for start in range(0, windows, size):
            part = slice(start, start + size)
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self.bfloat16):
                logits = self._model(*batch.inputs(part))
            targets = batch.targets[part].flatten()
            loss = F.cross_entropy(logits.flatten(0, 1), targets, reduction="sum") / predictions
            loss.backward()
            total += loss.detach()
        return total

    def step(self, batch: Batch, rate: float) -> Tensor:
        """The loss and the gradient's norm, left on the device: reading them would wait for it."""
        loss = self.backward(batch)
        norm = torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.gradient_clip)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        return torch.stack([loss, norm])
