"""What a study will take, from a few timed steps on this machine."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from datasets_spec.games import FRAME_SHAPE
from datasets_spec.support.places import Place
from datasets_spec.support.terminal import duration_text, size_text
from datasets_spec.variants import CLEAN
from noisydt.eval.episodes import OBSERVATION_SHAPE
from noisydt.eval.policy import Policy
from noisydt.pipeline.request import ALL, SAMPLE, SAMPLE_STEPS
from noisydt.studies.cells import Trial
from noisydt.studies.folders import Study
from noisydt.training import hardware
from noisydt.training.batches import Batch
from noisydt.training.model import DecisionTransformer
from noisydt.training.recipes import Recipe
from noisydt.training.update import Updater, part_count, require_memory, step_bytes, update_bytes

NOISY_FRAME_BYTES = 6100  # gaussian noise, which compresses worst
CLEAN_FRAME_BYTES = 100
ALL_STEPS = 50_000_000
EPISODE_STEPS = 1500
EMULATOR_STEP_SECONDS = 2e-4
START_UP_SECONDS = 6
PROCESS_BYTES = 1.5e9  # of a job, besides its frames
TIMED_STEPS = 8192  # of a batch; a larger one is scaled from this many


def stored_steps(study: Study, trial: Trial) -> int:
    conditions = study.conditions_of(trial.game, trial.changes)
    everything = SAMPLE_STEPS if study.source_of(trial) == SAMPLE else ALL_STEPS
    selected = conditions.steps if isinstance(conditions.steps, int) else everything
    return math.ceil(selected * (conditions.top or 1))


def expected_steps(study: Study, trial: Trial) -> int:
    """Those that it trains on."""
    holdout = study.conditions_of(trial.game, trial.changes).holdout
    return math.ceil(stored_steps(study, trial) * (1 - holdout))


def job_bytes(study: Study) -> float:
    """The host's memory that the largest job needs."""
    kinds = {trial.recipe_key: trial for trial in study.trials}.values()
    steps = min(max(stored_steps(study, trial) for trial in kinds), hardware.MAX_POOL_STEPS)
    updates = max(update_bytes(recipe, torch.device("cpu")) for recipe in study.recipes.values())
    return PROCESS_BYTES + steps * max(map(step_bytes, study.recipes.values())) + 2 * updates


def estimate(study: Study, trials: list[Trial], times: float = 1) -> str:
    time_steps = functools.cache(_time_steps)
    seconds = run_bytes = 0.0
    untrained = [trial.run for trial in trials if not study.proofs_of_training(trial)]
    to_train = set(untrained)
    for trial in trials:
        conditions = study.conditions_of(trial.game, trial.changes)
        recipe, steps = study.recipes[trial.recipe_key], expected_steps(study, trial)
        update_seconds, decision_seconds, weights = time_steps(_shape_of(recipe))
        updates = recipe.total_updates(steps, conditions.max_steps)
        epochs = math.ceil(updates / recipe.updates_per_epoch(steps))
        episodes = conditions.episodes * (1 if conditions.final_only else epochs)
        decisions = episodes * min(EPISODE_STEPS, conditions.max_episode_steps)
        decisions *= len(study.missing_results(trial))
        seconds += START_UP_SECONDS + decisions * (decision_seconds + EMULATOR_STEP_SECONDS)
        if trial.run in to_train:
            to_train.remove(trial.run)
            seconds += updates * update_seconds
            run_bytes += (epochs + 3) * 4 * weights  # the state has two moments for each weight
    seconds /= max(1, torch.cuda.device_count())
    everything = stored_steps(study, trials[0])
    assumed = f"If all is {everything:,} steps:\n" if study.conditions.steps == ALL else ""
    return (
        f"{assumed}Disk: up to {size_text(_store_bytes(study, untrained))} of stores, "
        f"less those that exist, and {size_text(run_bytes)} of runs.\n"
        f"Time: about {duration_text(times * seconds)} on this machine's "
        f"{hardware.best_device().type}, after the stores are built."
    )


def _shape_of(recipe: Recipe) -> Recipe:
    """Without the settings that take no time, so that their values need not each be timed."""
    free = (
        "epochs",
        "epoch_updates",
        "learning_rate",
        "weight_decay",
        "frame_gain",
        "outcome_weight",
        "final_rate",
    )
    return replace(recipe, **{name: getattr(Recipe, name) for name in free})


def _store_bytes(study: Study, trials: list[Trial]) -> float:
    """Ratios of one noise share their files, except in a bucket or when frames are the unit."""
    is_local = Place(study.request.store).is_local
    copies: dict[object, float] = {}
    for trial in trials:
        conditions, variant = study.conditions_of(trial.game, trial.changes), trial.variant
        steps = stored_steps(study, trial)
        selection = trial.source_key, steps, conditions.head, conditions.data_seed(trial.seed)
        shares = is_local and variant.unit == "episode"
        copy = selection, variant.on_every_screen() if shares else variant
        copies[copy] = max(copies.get(copy, 0), steps * variant.ratio * NOISY_FRAME_BYTES)
        copies[selection, CLEAN.name] = steps * CLEAN_FRAME_BYTES
    return sum(copies.values())


def _time_steps(recipe: Recipe) -> tuple[float, float, int]:
    """The seconds of an update and of a decision, and the number of weights."""
    device = hardware.best_device()
    require_memory(recipe, device)
    timed = min(recipe.batch_size, max(1, TIMED_STEPS // recipe.context))
    scale, recipe = recipe.batch_size / timed, replace(recipe, batch_size=timed)
    model = DecisionTransformer(recipe, 18, EPISODE_STEPS, (0, 1)).to(device)
    zeros = torch.zeros(recipe.batch_size, recipe.context, 4, dtype=torch.long, device=device)
    frames, steps = torch.zeros(1, *FRAME_SHAPE, dtype=torch.uint8, device=device), zeros[..., 0]
    batch = Batch(
        model.encoder.prepare(frames),
        zeros,
        steps.float(),
        steps,
        steps[:, 0],
        steps,
        steps.float(),
    )
    with hardware.side_by_side(part_count(recipe, device)) as map_parts:
        updater = Updater(model, recipe, map_parts)
        update = _fastest(lambda: updater.step(batch, 0, 0).tolist(), times=8)
    with hardware.side_by_side(torch.get_num_threads()):
        policy, rows = Policy(model.eval(), updater.bfloat16), np.arange(5)
        policy.reset(len(rows))
        policy.timesteps[:] = recipe.context
        seen = np.zeros((len(rows), *OBSERVATION_SHAPE), np.uint8), np.zeros(len(rows), np.float32)
        decision = _fastest(lambda: policy.logits(rows, *seen), times=8) / len(rows)
    return scale * update, decision, sum(weight.numel() for weight in model.parameters())


def _fastest(work: Callable[[], object], times: int) -> float:
    seconds: list[float] = []
    while len(seconds) < times and (len(seconds) < 2 or min(seconds) * len(seconds) < 2):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return min(seconds)
