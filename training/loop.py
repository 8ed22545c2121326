"""`train`: starts or resumes a run, and saves each epoch."""

import itertools
import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import filelock
import torch

from datasets_spec import NoisydtError, Store, open_store
from datasets_spec.errors import whole_number
from datasets_spec.notes import HOLDS_PARTS
from datasets_spec.support.places import Location, require_outside_stores
from datasets_spec.support.terminal import duration_text, progress_bar, say
from noisydt.training import hardware
from noisydt.training.batches import Batches
from noisydt.training.metrics import Metrics
from noisydt.training.recipes import make_recipe
from noisydt.training.runs import STATE, Run, default_folder, describe, start_run
from noisydt.training.update import Updater, part_count

LOG_EVERY_UPDATES = 50
SAVE_EVERY_SECONDS = 30


def train(
    dataset: Location,
    recipe: str = "paper",
    *,
    out: Location | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    started: Callable[[Path], None] = lambda folder: None,
) -> Path:
    """The run's folder. The arguments are `noisydt train`'s."""
    store, seed = open_store(dataset), whole_number("seed", seed, 0)
    max_steps = None if max_steps is None else whole_number("max_steps", max_steps, 1)
    chosen = make_recipe(recipe, store.game, settings or {})
    config = describe(store, recipe, chosen, seed)
    store.check_listing()
    if HOLDS_PARTS in store.notes:
        say(HOLDS_PARTS.text)
    device = hardware.best_device()
    config["pool_steps"] = hardware.pool_steps(device)
    folder = Path(out or default_folder(config)).expanduser().absolute()
    require_outside_stores(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            filelock.FileLock(folder / ".lock", blocking=False),
            hardware.side_by_side(part_count(chosen, device)) as map_parts,
        ):
            run = start_run(folder, config)
            started(folder)
            _train(run, store, max_steps, device, map_parts)
    except filelock.Timeout:
        raise NoisydtError(f"{folder} is being trained now. Wait, or give another --out.") from None
    return folder


def _train(
    run: Run,
    store: Store,
    max_steps: int | None,
    device: torch.device,
    map_parts: Callable[..., Any],
) -> None:
    recipe, seed = run.recipe, run.config["seed"]
    last = recipe.total_updates(store.step_count, max_steps)
    state = run.load(run.folder / STATE) if (run.folder / STATE).exists() else None
    done = state["update"] if state else 0
    saved = max((newest.updates for newest in run.checkpoints(final_only=True)), default=0)
    if (reached := max(done, saved)) > last:
        raise NoisydtError(
            f"{run.folder} is already at update {reached:,}, past --max-steps. Give another --out."
        )
    if reached == last:
        if state and saved < last:
            run.save(run.checkpoint_file(last), {"update": last, "model": state["model"]})
        say(f"This run is already at update {last:,} of {run.total_updates:,}.")
        return

    torch.manual_seed(seed)
    model = run.new_model().to(device)
    updater = Updater(model, recipe, map_parts)
    precision = "bfloat16" if updater.bfloat16 else "float32"
    label = "sample " * store.is_sample + f"{store.game}, {store.variant.name}"
    say(f"Training {run.config['recipe']} on {label} ({device.type}, {precision}).")
    batches = Batches(
        store, recipe.batch_size, recipe.context, seed, run.config["pool_steps"], device
    )
    if state:
        say(f"Resuming from update {done:,} of {run.total_updates:,}.")
        model.load_state_dict(state["model"])
        updater.restore(state["moments"])
    elif recipe.center_frames:
        model.encoder.mean_frame.copy_(batches.mean_frame())
    stream = batches.starting_at(done)
    stream = itertools.chain([next(stream)], stream)  # loads the frames before the clock starts

    recent: list[torch.Tensor] = []
    saved_at = logged_at = time.monotonic()
    bar = progress_bar("Train", last, "update", done)
    with bar, closing(Metrics(run.folder, done)) as metrics:
        for update, batch in zip(range(done + 1, last + 1), stream, strict=False):
            began = time.monotonic()
            rate = recipe.rate_at(update, store.step_count)
            recent.append(updater.step(batch, rate, seed=seed << 32 | update))
            bar.update()
            if update == done + 1 and device.type == "cpu" and run.config["recipe"] == "paper":
                _say_duration((time.monotonic() - began) * (run.total_updates - done))

            ends_epoch = update % run.epoch_updates == 0 or update == last
            saves = ends_epoch or began - saved_at > SAVE_EVERY_SECONDS
            if saves or update % LOG_EVERY_UPDATES == 0:
                loss, norm = torch.stack(recent).mean(0).tolist()
                recent.clear()
                if not math.isfinite(loss + norm):
                    raise NoisydtError(
                        f"Training diverged by update {update}. Lower learning_rate."
                    )
                scalars = {"loss": loss, "gradient_norm": norm, "learning_rate": rate}
                scalars["seconds"], logged_at = time.monotonic() - logged_at, time.monotonic()
                epoch = math.ceil(update / run.epoch_updates)
                metrics.log(update, scalars, epoch=epoch, device=device.type, precision=precision)
                bar.set_postfix(epoch=epoch, loss=f"{loss:.3f}", refresh=False)
            if saves:
                weights = {"update": update, "model": model.state_dict()}
                if ends_epoch:  # before the state, so that a kill between the two redoes it
                    run.save(run.checkpoint_file(update), weights)
                run.save(
                    run.folder / STATE,
                    weights | {"moments": updater.optimizer.state_dict()["state"]},
                )
                saved_at = time.monotonic()
    if last < run.total_updates:
        say(f"Stopped at update {last:,} of {run.total_updates:,}. Omit --max-steps to finish.")


def _say_duration(seconds: float) -> None:
    say(
        f"On this CPU the whole paper recipe will take about {duration_text(seconds)}. "
        "RECIPE=fast (--recipe fast) learns in a few minutes."
    )
