"""A few timed steps of a recipe on this machine."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

import numpy as np
import torch

from datasets_spec.errors import NoisydtError
from datasets_spec.games import FRAME_SHAPE
from noisydt.eval.episodes import OBSERVATION_SHAPE
from noisydt.eval.policy import Policy
from noisydt.training import hardware
from noisydt.training.batches import Batch
from noisydt.training.model import DecisionTransformer
from noisydt.training.recipes import Recipe
from noisydt.training.update import Updater, part_count, require_memory

EPISODE_STEPS = 1500
TIMED_STEPS = 8192  # of a batch; a larger one is scaled from this many
TIMED_FRAMES = 256


@dataclass(frozen=True)
class Timing:
    update_seconds: float
    decision_seconds: float
    frame_seconds: float  # to make a frame of the pool ready
    weights: int


def timings(recipes: list[Recipe]) -> list[Timing]:
    device = hardware.best_device()
    for recipe in recipes:
        require_memory(recipe, device)
    return [*map(_time, recipes)] if device.type == "cpu" else _in_another_process(recipes)


def _in_another_process(recipes: list[Recipe]) -> list[Timing]:
    """A process keeps its CUDA context until it ends, and in exclusive mode a GPU has only one."""
    command, asked = [sys.executable, "-P", "-m", __name__], json.dumps([*map(vars, recipes)])
    done = subprocess.run(command, input=asked, capture_output=True, text=True)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "Error: " in line]
        reason = errors[-1] if errors else f"status {done.returncode}"
        raise NoisydtError(f"A few trial updates failed ({reason}). Check that the GPU is free.")
    return [Timing(*each) for each in json.loads(done.stdout.splitlines()[-1])]


def _time(recipe: Recipe) -> Timing:
    device = hardware.best_device()
    timed = min(recipe.batch_size, max(1, TIMED_STEPS // recipe.context))
    scale, recipe = recipe.batch_size / timed, replace(recipe, batch_size=timed)
    model = DecisionTransformer(recipe, 18, EPISODE_STEPS, (0, 1)).to(device)
    zeros = torch.zeros(recipe.batch_size, recipe.context, 4, dtype=torch.long, device=device)
    frames, steps = torch.zeros(TIMED_FRAMES, *FRAME_SHAPE, dtype=torch.uint8), zeros[..., 0]
    pool = model.encoder.prepare(frames)
    batch = Batch(pool, zeros, steps.float(), steps, steps[:, 0], steps, steps.float())
    with hardware.side_by_side(part_count(recipe, device)) as map_parts:
        updater = Updater(model, recipe, map_parts)
        update = _fastest(lambda: updater.step(batch, 0, 0).tolist(), times=8)
        frame = _fastest(lambda: model.encoder.prepare(frames, map_parts), times=2) / len(frames)
    with hardware.side_by_side(torch.get_num_threads()):
        policy, rows = Policy(model.eval(), updater.bfloat16, recipe.cuda_graph), np.arange(5)
        policy.reset(len(rows))
        policy.timesteps[:] = recipe.context
        seen = np.zeros((len(rows), *OBSERVATION_SHAPE), np.uint8), np.zeros(len(rows), np.float32)
        decision = _fastest(lambda: policy.logits(rows, *seen), times=8) / len(rows)
    return Timing(scale * update, decision, frame, sum(each.numel() for each in model.parameters()))


def _fastest(work: Callable[[], object], times: int) -> float:
    seconds: list[float] = []
    while len(seconds) < times and (len(seconds) < 2 or min(seconds) * len(seconds) < 2):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


if __name__ == "__main__":
    print(json.dumps([astuple(_time(Recipe(**each))) for each in json.load(sys.stdin)]))
