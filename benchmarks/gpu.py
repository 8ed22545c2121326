"""Checks the CUDA paths against the CPU's, and times them. Given a store, it needs no Beam."""

import itertools
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.measure import metrics, report, seconds_of
from datasets_spec import open_store
from noisydt import evaluate, train
from noisydt.training.batches import Batches
from noisydt.training.hardware import best_device
from noisydt.training.model import DecisionTransformer
from noisydt.training.recipes import Recipe
from noisydt.training.update import Updater
from oracles.plain_model import plain_logits


def new_model(store, recipe, device):
    torch.manual_seed(0)
    return DecisionTransformer(recipe, store.action_count, 27_000, (0, 1)).to(device)


def batches(store, recipe, device, count):
    stream = Batches(store, recipe.batch_size, recipe.context, 0, 10**6, lambda f: f.to(device))
    return itertools.islice(stream.starting_at(0), count)


def check(store, device) -> None:
    """Eight updates go past the warm-up, into the graph."""

    def losses(recipe, device):
        updater = Updater(new_model(store, recipe, device), recipe)
        return [
            updater.step(batch, 6e-4, 0)[0].item() for batch in batches(store, recipe, device, 8)
        ]

    recipe = Recipe(dropout=0, batch_size=16)
    expected = losses(replace(recipe, precision="float32"), torch.device("cpu"))
    for graph in (False, True):
        found = losses(replace(recipe, cuda_graph=graph), device)
        np.testing.assert_allclose(found, expected, rtol=0.01)
        report(f"losses match the CPU's, cuda_graph={graph}", "yes")


def plain_update_seconds(store, device, count) -> float:
    """A plain loop, with its batch already on the device and bfloat16 autocast."""
    recipe = Recipe()
    model, batch = new_model(store, recipe, device), next(batches(store, recipe, device, 1))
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
    check(store, device)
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


if __name__ == "__main__":
    from benchmarks.inputs import recorded

    main(sys.argv[1] if sys.argv[1:] else recorded())
