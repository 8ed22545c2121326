"""Checks the CUDA paths against the CPU's, and times them. Given a store, it needs no Beam."""

import itertools
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional as F

from benchmarks.gpu_checks import CHECKS, started
from benchmarks.measure import metrics, report, seconds_of
from datasets_spec import open_store
from noisydt import evaluate, train
from noisydt.training.hardware import best_device
from noisydt.training.recipes import Recipe, make_recipe
from oracles.plain_model import plain_logits


def plain_update_seconds(store, device, count) -> float:
    """A plain loop, with its batch already on the device and bfloat16 autocast."""
    recipe = Recipe()
    updater, batches = started(store, recipe, device)
    model, batch = updater.model, next(batches)
    inputs, optimizer = batch.inputs(), torch.optim.AdamW(model.parameters())
    weights = model.state_dict(keep_vars=True)

    def updates() -> None:
        for _ in range(count):
            with torch.autocast(device.type, torch.bfloat16):
                logits = plain_logits(weights, recipe, *inputs, lambda x: F.dropout(x, 0.1))
                loss = F.cross_entropy(logits.flatten(0, 1), batch.targets.flatten())
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        loss.item()

    return min(seconds_of(updates), seconds_of(updates)) / count


def main(path: str) -> None:
    store, device = open_store(path), best_device()
    cuda = device.type == "cuda"
    report("device", torch.cuda.get_device_name() if cuda else "no GPU: this only tries the script")
    for name, check in itertools.product(("paper", "fast"), CHECKS):
        check(store, make_recipe(name, store.game, {"batch_size": 16}), device)
        report(f"{name}: {check.__name__}", "passed")
    plain = plain_update_seconds(store, device, 100 if cuda else 1)
    with tempfile.TemporaryDirectory() as folder:
        for graph in (False, True):
            settings = {"epoch_updates": 400 if cuda else 1, "cuda_graph": graph}
            run = train(path, out=Path(folder, str(graph)), settings=settings)
            before, last = metrics(run)[-2:]
            ours = last["seconds"] / (last["update"] - before["update"])
            report(
                f"a paper update, cuda_graph={graph}",
                f"{ours * 1e3:.2f} ms, {plain / ours:.1f}× a plain loop",
            )
        report("25 episodes", f"{seconds_of(lambda: evaluate(run)):.1f} s")
        for name in ("fast", "strong"):
            options = {"out": Path(folder, name), "max_steps": None if cuda else 1}
            report(name, f"{seconds_of(partial(train, path, name, **options)):.1f} s")


if __name__ == "__main__":
    from benchmarks.inputs import recorded

    main(sys.argv[1] if sys.argv[1:] else recorded())
