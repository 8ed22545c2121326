"""`train`: starts or resumes a run, and saves each epoch."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import torch

from datasets_spec.errors import NoisydtError
from datasets_spec.info import HOLDS_PARTS
from datasets_spec.reader import Store, open_store
from datasets_spec.support import files
from datasets_spec.support.terminal import duration_text, progress_bar, say
from noisydt.training import hardware
from noisydt.training.batches import Batch, Batches
from noisydt.training.config import Dataset, RunConfig
from noisydt.training.holdout import holdout_metrics
from noisydt.training.metrics import Metrics
from noisydt.training.request import TrainRequest
from noisydt.training.runs import Checkpoint, Run, start_run
from noisydt.training.update import Updater, part_count, require_memory, step_bytes

LOG_EVERY_UPDATES = 50
SAVE_EVERY_SECONDS = 30


def train(
    dataset: files.Location,
    recipe: str = TrainRequest.recipe,
    *,
    started: Callable[[Path], None] = lambda folder: None,
    **options: Any,
) -> Path:
    """The run's folder. The options are `noisydt train`'s, with `settings` for --set."""
    options |= {"dataset": dataset, "recipe": recipe}
    request = TrainRequest(**options)
    store, device = open_store(request.dataset), hardware.best_device()
    settings = request.recipe_for(store.game)
    settings.refuse_idle_settings()
    config = RunConfig(
        recipe=request.recipe,
        seed=request.seed,
        settings=settings,
        dataset=Dataset.of(store),
        pool_steps=hardware.pool_steps(device, step_bytes=step_bytes(settings)),
        holdout=request.holdout,
        holdout_steps=int(store.episode_lengths[store.split(request.holdout)[1]].sum()),
    )
    require_memory(config.settings, device)
    store.check_listing()
    if store.info.holds_parts:
        say(HOLDS_PARTS.text)
    folder = files.absolute(request.out or config.default_folder)
    files.require_outside_stores(folder)
    if folder.is_file():
        raise NoisydtError(f"{folder} is a file. Give a folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(folder / ".lock", blocking=False):
            run = start_run(folder, config)
            started(folder)
            _go_on(run, store, config.settings.total_updates(config.steps, request.max_steps))
    except filelock.Timeout:
        raise NoisydtError(f"{folder} is being trained now. Wait, or give another --out.") from None
    return folder


def _loop(
    run: Run, store: Store, updater: Updater, batches: Iterator[Batch], done: int, last: int
) -> None:
    config = run.config
    metrics = Metrics(
        run.folder, config, done, device=updater.device.type, precision=updater.precision
    )
    began = saved_at = time.monotonic()
    with progress_bar("Train", last, "update", done) as bar:
        for update, batch in zip(range(done + 1, last + 1), batches, strict=False):
            rate = config.settings.rate_at(update, config.steps)
            metrics.add(updater.step(batch, rate, seed=config.seed << 32 | update))
            bar.update()
            if update == done + 1 and updater.device.type == "cpu" and config.recipe == "paper":
                _say_duration((time.monotonic() - began) * (config.total_updates - done))

            ends_epoch = update % config.epoch_updates == 0 or update == last
            saves = ends_epoch or time.monotonic() - saved_at > SAVE_EVERY_SECONDS
            if saves or update % LOG_EVERY_UPDATES == 0:
                held = holdout_metrics(store, config.holdout, updater) if ends_epoch else {}
                loss = metrics.log(update, run.epoch_of(update), rate, held)
                bar.set_postfix(epoch=run.epoch_of(update), loss=f"{loss:.3f}", refresh=False)
            if ends_epoch:  # before the state, so that a kill between the two redoes it
                run.save_epoch(update, updater.model.state_dict())
            if saves:
                run.save_state(update, updater.model.state_dict(), updater.moments())
                saved_at = time.monotonic()


def _go_on(run: Run, store: Store, last: int) -> None:
    """Trains up to update `last`, from wherever the run stands."""
    config, recipe, device = run.config, run.config.settings, hardware.best_device()
    state = run.state()
    if _has_reached(run, state, last):
        return say(f"This run is already at update {last:,} of {config.total_updates:,}.")
    done = state.updates if state else 0
    with hardware.side_by_side(part_count(recipe, device)) as map_parts:
        torch.manual_seed(config.seed)
        model = run.new_model().to(device)
        updater = Updater(model, recipe, map_parts)
        game = f"sample {store.game}" if store.is_sample else store.game
        label = f"{game}, {store.variant.name} ({device.type}, {updater.precision})"
        say(f"Training {config.recipe} on {label}.")
        batches = Batches(
            store,
            recipe.batch_size,
            recipe.context,
            config.seed,
            config.pool_steps,
            partial(model.encoder.prepare, map_chunks=map_parts),
            config.holdout,
            recipe.outcome_weight,
        )
        if state:
            say(f"Resuming from update {done:,} of {config.total_updates:,}.")
            model.load_state_dict(state.weights)
            updater.restore(state.moments)
        else:
            model.encoder.fit(batches.some_frames())
        stream = batches.starting_at(done)
        first = next(stream)  # loads the frames before the clock starts
        _loop(run, store, updater, itertools.chain([first], stream), done, last)
    if last < config.total_updates:
        say(f"Stopped at update {last:,} of {config.total_updates:,}. Omit --max-steps to finish.")


def _has_reached(run: Run, state: Checkpoint | None, last: int) -> bool:
    saved = max((newest.updates for newest in run.checkpoints(final_only=True)), default=0)
    reached = max(saved, state.updates if state else 0)
    if reached > last:
        raise NoisydtError(
            f"{run.folder} is already at update {reached:,}, past --max-steps. Give another --out."
        )
    if state and saved < reached == last:
        run.save_epoch(last, state.weights)
    return reached == last


def _say_duration(seconds: float) -> None:
    say(
        f"On this CPU the whole paper recipe will take about {duration_text(seconds)}. "
        "RECIPE=fast (--recipe fast) learns in a few minutes."
    )
