"""The CUDA paths against the CPU's. The tests plant faults to show that these would notice."""

import itertools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from noisydt import train
from noisydt.eval.policy import Policy
from noisydt.training.batches import Batches
from noisydt.training.model import DecisionTransformer
from noisydt.training.runs import open_run
from noisydt.training.update import Updater

CPU = torch.device("cpu")
UPDATES = 8  # five of them from the graph
# Of how far the weights moved. Replays that move nothing are off by over half.
MOVE_TOLERANCE = 0.15


def new_model(store, recipe, device):
    torch.manual_seed(0)
    return DecisionTransformer(recipe, store.action_count, 27_000, (0, 10)).to(device)


def started(store, recipe, device):
    """An updater, and its stream of batches."""
    model = new_model(store, recipe, device)
    batches = Batches(store, recipe.batch_size, recipe.context, 0, 20_000, model.encoder.prepare)
    model.encoder.fit(batches.some_frames())
    return Updater(model, recipe), batches.starting_at(0)


def flat(weights):
    return parameters_to_vector(weights).detach().cpu()


def moved(store, recipe, device):
    """The losses of a few updates, and how far those moved the weights."""
    updater, batches = started(store, recipe, device)
    before = flat(updater.model.parameters())
    numbered = enumerate(itertools.islice(batches, UPDATES), 1)
    losses = [updater.step(batch, n * 1e-4, n)[0].item() for n, batch in numbered]
    return losses, flat(updater.model.parameters()) - before


def require_same_move(found, expected) -> None:
    error = float((found - expected).norm() / expected.norm())
    assert error < MOVE_TOLERANCE, f"the weights' move is off by {error:.0%}"


def updates(store, recipe, device) -> None:
    exact = replace(recipe, dropout=0, precision="float32", cuda_graph=False)
    losses, move = moved(store, exact, CPU)
    for graph in (False, True):
        found_losses, found_move = moved(store, replace(exact, cuda_graph=graph), device)
        require_same_move(found_move, move)
        np.testing.assert_allclose(found_losses, losses, rtol=1e-3)
    usual_losses, _ = moved(store, replace(recipe, dropout=0), device)
    np.testing.assert_allclose(usual_losses, losses, rtol=0.02)


def dropout(store, recipe, device) -> None:
    """At a rate of 0 the weights stand still, so only the seed can change a loss."""
    updater, batches = started(store, replace(recipe, dropout=0.5, precision="float32"), device)
    batch, seeds = next(batches), [1, 2, 3, 4, 5, 6, 5]
    *_, first, other, again = (updater.step(batch, 0, seed)[0].item() for seed in seeds)
    assert abs(first - again) < abs(first - other) / 10, "dropout does not follow its seed"


def resuming(store, recipe, device) -> None:
    settings = vars(recipe) | {"epochs": 2, "epoch_updates": UPDATES, "precision": "float32"}
    with tempfile.TemporaryDirectory() as folder:

        def weights(name, max_steps):
            run = train(
                str(store.place), out=Path(folder, name), settings=settings, max_steps=max_steps
            )
            return flat(each.float() for each in open_run(run).checkpoint().weights.values())

        paused, resumed = weights("paused", UPDATES), weights("paused", 2 * UPDATES)
        require_same_move(resumed - paused, weights("whole", 2 * UPDATES) - paused)


def large_pool(store, recipe, device, pool_bytes=2**31) -> None:
    """The same windows, past the end of a 32-bit index."""
    batch = next(started(store, recipe, device)[1])
    skipped = pool_bytes // batch.frames[0].numel() + 1
    frames = batch.frames.new_zeros(skipped + len(batch.frames), *batch.frames.shape[1:])
    frames[skipped:] = batch.frames
    far = replace(batch, frames=frames, frame_rows=batch.frame_rows + skipped)
    assert torch.equal(far.inputs()[1], batch.inputs()[1]), "the wrong frames were read"


def play(store, recipe, device) -> None:
    """As the window fills and slides, with a row that starts late."""
    episode = store.episode(int(store.episode_lengths.argmax()))
    policies = [
        Policy(started(store, recipe, each)[0].model.eval(), cuda_graph=graph)
        for each, graph in [(CPU, False), (device, False), (device, True)]
    ]
    for policy in policies:
        policy.reset(2)
    for step in range(recipe.context + UPDATES):
        rows = np.arange(1 + (step > 4))
        seen = episode.windows(step + rows, 1).observations[:, 0], np.float32(rows + step % 3)
        expected, *found = (policy.logits(rows, *seen) for policy in policies)
        np.testing.assert_allclose(found, [expected] * 2, atol=2e-4)
        for policy in policies:
            policy.advance(rows, (rows + step) % store.action_count)


CHECKS = updates, dropout, resuming, large_pool, play
