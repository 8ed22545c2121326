"""How well the model predicts episodes that it was not trained on."""

import numpy as np
import torch
from torch.nn import functional as F

from datasets_spec import Store
from datasets_spec.support.terminal import say
from noisydt.training.batches import IGNORED, Batch
from noisydt.training.hardware import without_tf32
from noisydt.training.update import CPU_PART_STEPS, Updater


@torch.inference_mode()
def holdout_metrics(store: Store, holdout: float, updater: Updater) -> dict[str, float]:
    """Over every held-out step once: each episode is cut into windows that follow one another."""
    if not holdout:
        return {}
    model, device = updater.model, updater.device
    size = max(1, CPU_PART_STEPS // model.context)
    loss, hits, count = 0.0, 0, 0
    for number in store.split(holdout)[1]:
        episode = store.episode(number)
        frames = torch.from_numpy(episode.frames_and_blank).to(device)
        starts = np.arange(0, len(episode), model.context)
        for anchors in np.split(starts, range(size, len(starts), size)):
            windows = episode.windows(anchors, model.context)
            batch = Batch.of(windows, frames)
            with (
                without_tf32(device),
                torch.autocast(device.type, torch.bfloat16, updater.bfloat16),
            ):
                logits = model(*batch.inputs())
            # The last window moves back, over steps that are counted already.
            is_new = torch.from_numpy(windows.timesteps >= anchors[:, None]).to(device)
            counted = is_new & (batch.targets != IGNORED)
            logits, targets = logits[counted], batch.targets[counted]
            loss += float(F.cross_entropy(logits, targets, reduction="sum"))
            hits += int((logits.argmax(1) == targets).sum())
            count += len(targets)
    say(f"Holdout: loss {loss / count:.3f}, accuracy {hits / count:.1%} over {count:,} steps.")
    return {"holdout_loss": loss / count, "holdout_accuracy": hits / count}
