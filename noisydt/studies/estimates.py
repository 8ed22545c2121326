"""What a study will take, from a few timed steps on this machine."""

import math
from dataclasses import replace

import torch

from datasets_spec.support.places import Place
from datasets_spec.support.terminal import duration_text, size_text
from datasets_spec.variants import CLEAN
from noisydt.pipeline.request import ALL, SAMPLE, SAMPLE_STEPS
from noisydt.studies.cells import Trial
from noisydt.studies.folders import Study
from noisydt.studies.timing import EPISODE_STEPS, timings
from noisydt.training import hardware
from noisydt.training.recipes import Recipe
from noisydt.training.update import step_bytes, update_bytes

NOISY_FRAME_BYTES = 6100  # gaussian noise, which compresses worst
CLEAN_FRAME_BYTES = 100
ALL_STEPS = 50_000_000
EMULATOR_STEP_SECONDS = 2e-4
START_UP_SECONDS = 6
PROCESS_BYTES = 1.5e9  # of a job, besides its frames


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
    shapes = list({_shape_of(study.recipes[trial.recipe_key]) for trial in trials})
    timed = dict(zip(shapes, timings(shapes), strict=True))
    seconds = run_bytes = 0.0
    untrained = [trial.run for trial in trials if not study.proofs_of_training(trial)]
    to_train = set(untrained)
    for trial in trials:
        conditions = study.conditions_of(trial.game, trial.changes)
        recipe, steps = study.recipes[trial.recipe_key], expected_steps(study, trial)
        timing = timed[_shape_of(recipe)]
        updates = recipe.total_updates(steps, conditions.max_steps)
        epochs = math.ceil(updates / recipe.updates_per_epoch(steps))
        episodes = conditions.episodes * (1 if conditions.final_only else epochs)
        decisions = episodes * min(EPISODE_STEPS, conditions.max_episode_steps)
        decisions *= len(study.missing_results(trial))
        seconds += START_UP_SECONDS + decisions * (timing.decision_seconds + EMULATOR_STEP_SECONDS)
        if trial.run in to_train:
            to_train.remove(trial.run)
            seconds += updates * timing.update_seconds + steps * timing.frame_seconds
            run_bytes += (epochs + 3) * 4 * timing.weights  # the state has two moments each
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
