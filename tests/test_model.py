import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.nn import functional as F

from datasets_spec import open_store
from noisydt.eval.policy import Policy
from noisydt.training.batches import IGNORED, Batches
from noisydt.training.config import Dataset
from noisydt.training.model import NO_DROPOUT, DecisionTransformer, Dropout, ReturnEmbedding, attend
from noisydt.training.recipes import Recipe, make_recipe
from noisydt.training.update import Updater
from oracles.plain_model import RETURN_RANGE, plain_logits
from tests.conftest import TINY

CPU = torch.device("cpu")
KEYPOINTS = {"keypoints": 6, "return_bins": 16, "root_returns": True}
SMALL = {
    name: getattr(make_recipe("small", "Pong", {}), name)
    for name in (
        "channels",
        "center_frames",
        "frame_gain",
        "motion_gain",
        "return_bins",
        "embed_timesteps",
    )
}


def random_model(recipe, max_timestep=600):
    """With no table left at zero, so that a wrong position shows."""
    torch.manual_seed(0)
    model = DecisionTransformer(recipe, 4, max_timestep, RETURN_RANGE)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "encoder" not in name:
                weight += 0.1 * torch.randn_like(weight)
        if recipe.keypoints:
            model.encoder.fit(torch.randint(200, (8, 84, 84), dtype=torch.uint8))
        else:
            model.encoder.mean_frame.random_(1 + 100 * recipe.center_frames)
    return model


def first_batch(store, recipe):
    batches = Batches(open_store(store), recipe.batch_size, recipe.context, 0, 10**6, Tensor.cpu)
    return next(batches.starting_at(0))


def test_the_papers_size_initial_weights_and_decay():
    model = DecisionTransformer(Recipe(), 18, 2720, (0, 1))
    assert round(sum(weight.numel() for weight in model.parameters()), -4) == 2_030_000
    assert not model.place_embedding.any() and not model.timestep_embedding.any()
    assert model.blocks[3].expand.weight.std().item() == pytest.approx(0.02, rel=0.02)
    assert not model.blocks[3].expand.bias.any() and model.head.bias is None
    decayed = {id(weight) for weight in model.decayed_parameters()}
    for name, weight in model.named_parameters():
        exempt = name.endswith(("bias", "_embedding")) or "norm" in name or "action_" in name
        assert (id(weight) in decayed) != exempt, name


def test_the_papers_schedule():
    steps = 128 * 1000
    for update in (1, 2, 3, 100, 2500, 4700, 5000):
        actions = update * 128 * 30
        progress = (actions - 10_240) / (6 * steps * 30 - 10_240)
        cosine = max(0.1, 0.5 * (1 + math.cos(math.pi * progress)))
        factor = actions / 10_240 if actions < 10_240 else cosine
        assert Recipe().rate_at(update, steps) == pytest.approx(6e-4 * factor)


@pytest.mark.parametrize(
    "dropout", [0, 1e-9]
)  # the second takes the dropout path, and drops nothing
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"precision": "float32"}, 1e-3),
        ({"precision": "float32", "center_frames": True, "frame_gain": 8}, 1e-3),
        ({"precision": "float32", **KEYPOINTS}, 1e-3),
        ({"precision": "float32", **SMALL}, 1e-3),
        ({"precision": "float32", "context": 13}, 1e-3),
        ({"precision": "bfloat16"}, 0.15),
        ({"precision": "bfloat16", **KEYPOINTS}, 0.15),
    ],
)
def test_loss_and_gradients_match_the_plain_model(store, settings, tolerance, dropout):
    recipe = Recipe(**TINY | settings, dropout=dropout)
    model, batch = random_model(recipe), first_batch(store, recipe)
    batch.targets[0, 2:] = IGNORED
    batch.weights.uniform_(0, 2)
    loss = Updater(model, recipe).backward(batch, seed=0)

    logits = plain_logits(model.state_dict(keep_vars=True), recipe, *batch.inputs())
    real = batch.targets != IGNORED
    chosen = logits.log_softmax(-1).gather(2, batch.actions[..., None])[..., 0]
    expected = -(batch.weights * chosen)[real].mean()
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance / 20)
    gradients = torch.autograd.grad(expected, list(model.parameters()))
    for (name, weight), gradient in zip(model.named_parameters(), gradients, strict=True):
        assert (weight.grad - gradient).norm() < tolerance * gradient.norm(), name


def test_dropout_has_the_plain_models_distribution(store):
    recipe = Recipe(**TINY | {"batch_size": 1})
    model, inputs = random_model(recipe), first_batch(store, recipe).inputs()
    inputs = [each.expand(400, *each.shape[1:]) for each in inputs]
    with torch.no_grad():
        ours = model(*inputs, Dropout(0.1, bits=np.random.SFC64(0)))
        plain = plain_logits(model.state_dict(), recipe, *inputs, lambda x: F.dropout(x, 0.1))
    assert (ours.std(0) / plain.std(0)).mean().item() == pytest.approx(1, abs=0.07)
    assert ((ours.mean(0) - plain.mean(0)).abs() < 0.3 * plain.std(0)).all()


def test_seeded_dropout_drops_attention_weights_at_its_rate():
    q = torch.zeros(4000, 1, 4, 4)
    weights = attend(
        torch.stack([q, q, q + torch.eye(4)]), Dropout(0.1, bits=np.random.SFC64(0)), slice(None)
    )
    assert weights[:, 0, 3].unique().tolist() == pytest.approx([0, 0.25 / 0.9])
    assert (weights[:, 0, 3] == 0).float().mean().item() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("rate", [0, 0.1])
@pytest.mark.parametrize("step", range(5))
def test_no_prediction_sees_its_own_action_or_anything_later(store, step, rate):
    recipe = Recipe(**TINY)
    model, inputs = random_model(recipe), first_batch(store, recipe).inputs()

    def logits(*inputs):
        return model(*inputs, Dropout(rate, bits=np.random.SFC64(0)) if rate else NO_DROPOUT)

    returns, stacks, actions, first = (each.clone() for each in inputs)
    actions[:, step:] = (actions[:, step:] + 1) % 4
    returns[:, step + 1 :] += 3
    stacks[:, step + 1 :] = 255
    before, after = logits(*inputs), logits(returns, stacks, actions, first)
    assert torch.equal(before[:, : step + 1], after[:, : step + 1])
    assert (before[:, step + 1 :] != after[:, step + 1 :]).all()


@pytest.mark.parametrize(
    ("returns", "low", "high"), [([5, 90], 0, 90), ([-21, -3], -21, 0), ([0, 0], 0, 1)]
)
def test_bins_tell_apart_all_returns_in_the_datas_range_and_none_beyond(returns, low, high):
    span = Dataset.return_range.fget(SimpleNamespace(return_percentiles=returns))
    embed = ReturnEmbedding(Recipe(return_bins=9), span)
    with torch.autocast("cpu", torch.bfloat16):
        inside = embed(torch.linspace(low, high, 500))
        outside = embed(torch.tensor([low - 0.5, -1e8, high + 0.5, 1e8]))
    assert (inside.diff(dim=0).abs().amax(1) > 1e-3).all()
    torch.testing.assert_close(outside, inside[[0, 0, -1, -1]])


@pytest.mark.parametrize("settings", [{"center_frames": True}, SMALL | {"context": 1}, KEYPOINTS])
def test_the_evaluator_computes_the_trainers_logits_as_the_window_slides(store, settings):
    recipe = Recipe(**TINY | settings)
    last = recipe.context - 1
    model = random_model(recipe, max_timestep=9)
    episodes = [episode for episode in open_store(store).episodes() if len(episode) > 100]
    policy, starts = Policy(model), np.array([0, 3, 0, 9])[: len(episodes)]
    policy.reset(len(episodes))
    for now in range(20):
        # Rows start at different times, and one ends early.
        rows = np.array([r for r in np.flatnonzero(starts <= now) if r != 2 or now < 12])
        seen = [(episodes[row], now - starts[row]) for row in rows]
        found = policy.logits(
            rows,
            np.stack([episode.windows(step, 1).observations[0, 0] for episode, step in seen]),
            np.array([episode.returns_to_go[step] for episode, step in seen]),
        )
        policy.advance(rows, np.array([episode.actions[step] for episode, step in seen]))
        for (episode, step), logits in zip(seen, found, strict=True):
            window = episode.windows([max(0, step - last)], recipe.context)
            arrays = (
                window.returns_to_go,
                window.observations,
                window.actions,
                window.timesteps[:, 0],
            )
            returns, stacks, actions, first = map(torch.from_numpy, arrays)
            expected = model(returns, stacks, actions.long(), first)[0, min(step, last)]
            np.testing.assert_allclose(logits, expected.detach(), atol=1e-5)


def test_the_optimiser_is_adamw_with_clipping(store):
    recipe = Recipe(**TINY, dropout=0, precision="float32", gradient_clip=0.1)
    model, plain, batch = random_model(recipe), random_model(recipe), first_batch(store, recipe)
    decayed = plain.decayed_parameters()
    others = list(set(plain.parameters()) - set(decayed))
    groups = [{"params": decayed, "weight_decay": 0.1}, {"params": others, "weight_decay": 0}]
    updater, optimizer = Updater(model, recipe), torch.optim.AdamW(groups, 6e-4, (0.9, 0.95))
    for _ in range(6):
        logits = plain_logits(plain.state_dict(keep_vars=True), recipe, *batch.inputs())
        loss = F.cross_entropy(logits.flatten(0, 1), batch.targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        optimizer.step()
        found = updater.step(batch, 6e-4, 0)
        assert found.tolist() == pytest.approx([loss.item(), norm.item()], rel=1e-4)
        for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
            assert (ours - theirs).abs().median() < 1e-7
        plain.load_state_dict(model.state_dict())  # rounding would soon flip a ReLU in one of them


@pytest.mark.parametrize("settings", [{}, KEYPOINTS])
def test_the_evaluators_bfloat16_stays_near_float32(store, settings):
    recipe, episode = Recipe(**TINY | settings), max(open_store(store).episodes(), key=len)
    policies = [Policy(random_model(recipe), bfloat16) for bfloat16 in (False, True)]
    row = np.array([0])
    for policy in policies:
        policy.reset(1)
    for step in range(8):
        seen = episode.windows(step, 1).observations[0], np.float32([5])
        exact, quick = (policy.logits(row, *seen) for policy in policies)
        for policy in policies:
            policy.advance(row, np.array([1]))
        assert 0 < np.abs(exact - quick).max() < 0.03
