"""What `fast` and `strong` add to the model and its update."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from datasets_spec import NoisydtError, open_store
from datasets_spec.noise import NOISES, PAPER_NOISES
from datasets_spec.noising import add_noise
from noisydt import run_study, train
from noisydt.training.batches import Batches
from noisydt.training.foreground import Foreground
from noisydt.training.keypoints import KeypointEncoder
from noisydt.training.muon import Muon
from noisydt.training.outcomes import step_weights
from noisydt.training.recipes import Recipe
from noisydt.training.update import Updater
from oracles.plain_model import plain_foreground
from tests.conftest import TINY
from tests.test_model import KEYPOINTS, first_batch, random_model


def balls(count, seed):
    """A wall, and a ball of Breakout's size and brightness at known places."""
    places = np.random.default_rng(seed).integers(30, 78, (count, 2))
    frames = np.zeros((count, 84, 84), np.uint8)
    frames[:, :12] = 142
    for frame, (y, x) in zip(frames, places, strict=True):
        frame[y : y + 2, x : x + 2] = 90
    return frames, places + 0.5


def noisy(frames, noise, seed):
    return add_noise(frames, noise, NOISES[noise].usual_strength, seed) if noise else frames


def fitted(noise):
    frames, foreground = balls(500, 0)[0], Foreground()
    frames[:300] = noisy(frames[:300], noise, 0)
    foreground.fit(torch.from_numpy(frames))
    return foreground


def errors(foreground, noise):
    """How far the centre of mass below the wall lies from the ball, in pixels."""
    frames, places = balls(200, 1)
    maps = foreground(torch.from_numpy(noisy(frames, noise, 1))).numpy().astype(float)
    maps[:, :10] = 0
    centres = 2 * np.arange(41) + 1.5
    found = np.stack([maps.sum(2) @ centres, maps.sum(1) @ centres], 1)
    return np.abs(found / (maps.sum((1, 2))[:, None] + 1e-9) - places).max(1)


def test_a_clean_balls_place_survives_the_halving():
    assert errors(fitted(None), None).max() < 0.03


@pytest.mark.parametrize("noise", PAPER_NOISES)
def test_a_ball_is_found_in_each_of_the_papers_noises(noise):
    assert np.percentile(errors(fitted(noise), noise), 75) < 1


def test_impulses_are_known_only_from_data_that_has_them():
    assert np.median(errors(fitted(None), "impulse")) > 5


@pytest.mark.parametrize("noise", [None, *PAPER_NOISES, "contrast"])
def test_the_foreground_is_the_plain_one_to_the_bit(noise):
    foreground, frames = fitted(noise), noisy(balls(5, 2)[0], noise, 2)
    frames[0], frames[1] = 0, 255
    tables = foreground.background.numpy(), foreground.contrasts.numpy()
    with torch.autocast("cpu", torch.bfloat16):
        found = foreground(torch.from_numpy(frames))
    assert np.array_equal(found, [plain_foreground(frame, *tables) for frame in frames])


@pytest.mark.parametrize("pool_steps", [10**6, 400])
def test_a_prepared_pool_gives_the_logits_of_its_frames(store, pool_steps):
    model = random_model(Recipe(**TINY | KEYPOINTS))
    raw, prepared = (
        Batches(open_store(store), 64, 5, 0, pool_steps, prepare).starting_at(0)
        for prepare in (torch.Tensor.cpu, model.encoder.prepare)
    )
    for plain, quick in itertools.islice(zip(raw, prepared, strict=True), 9):
        assert torch.equal(model(*plain.inputs()), model(*quick.inputs()))


def test_each_step_is_weighted_by_its_own_discounted_return(store):
    steps = open_store(store).load()
    returns = np.array(
        [
            sum(0.97**ahead * float(reward) for ahead, reward in enumerate(episode.rewards[step:]))
            for episode in open_store(store).episodes()
            for step in range(len(episode))
        ]
    )
    capped = np.minimum(returns, np.percentile(returns, 60))
    expected = np.exp(1.5 * (capped - capped.mean()) / capped.std())
    expected /= expected.mean()
    step_of = {frame.tobytes(): step for step, frame in enumerate(steps.frames)}
    batch = next(
        Batches(open_store(store), 64, 3, 0, 10**6, torch.Tensor.cpu, 0, 1.5).starting_at(0)
    )
    real = batch.targets >= 0
    rows = [step_of[stack[-1].numpy().tobytes()] for stack in batch.inputs()[1][real]]
    np.testing.assert_allclose(batch.weights[real], expected[rows], rtol=1e-5)
    assert (step_weights(replace(steps, rewards=0 * steps.rewards), 1) == 1).all()


def test_in_bfloat16_the_keypoints_are_exact_and_their_gradients_close():
    torch.manual_seed(0)
    encoder = KeypointEncoder(Recipe(keypoints=8, width=16))
    maps = torch.randint(0, 128, (32, 4, 41, 41), dtype=torch.int8)
    maps *= torch.rand(maps.shape) < 0.02
    seen, gradients = [], []
    encoder.expand.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for bfloat16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            encoder(maps)
        gradients += torch.autograd.grad(seen[-1].square().sum(), encoder.profiles)
    assert torch.equal(*seen)
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


@pytest.mark.parametrize("shape", [(16, 40), (40, 16)])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_muon_is_pytorchs_to_within_its_bfloat16(shape, bfloat16):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    muon = Muon([ours], 0.1, map, bfloat16)
    oracle = torch.optim.Muon([theirs], 0.05, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(shape)
        muon.step(torch.tensor(0.05))
        oracle.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_with_muon_every_weight_moves_once(store):
    recipe = Recipe(**TINY | KEYPOINTS, optimizer="muon", weight_decay=0, dropout=0)
    model, start = random_model(recipe), random_model(recipe)
    Updater(model, recipe).step(first_batch(store, recipe), 0.01, 0)
    for (name, after), before in zip(model.named_parameters(), start.parameters(), strict=True):
        step = (after - before).detach() / 0.01
        if any(after is matrix for matrix in model.hidden_matrices()):
            largest = torch.linalg.matrix_norm(step, 2) / (0.2 * max(step.shape) ** 0.5)
            assert 0.7 < largest < 1.3, name
        else:  # Adam's first step is the gradient's sign
            assert step.abs().max() == pytest.approx(1, abs=0.01), name


def test_a_setting_that_would_do_nothing_is_refused(store):
    with pytest.raises(NoisydtError, match="channels is a setting of the convolutions"):
        train(store, "fast", settings={"channels": 8})
    with pytest.raises(NoisydtError, match="motion_gain is a setting of the convolutions"):
        run_study(game="Pong", recipe="fast", compare="motion_gain=1,8")
    assert not list(Path().iterdir())


def test_guidance_acts_only_in_play_and_only_on_the_lowest_returns(store):
    recipe = Recipe(**TINY | KEYPOINTS | {"context": 1}, guidance=2)
    model, (returns, *rest) = random_model(recipe), first_batch(store, recipe).inputs()
    edge = -2.6  # a tenth of the way from -4 to 10
    low, at_edge, high = (model(0 * returns + each, *rest) for each in (-4, edge, 3))
    model.eval()
    torch.testing.assert_close(model(0 * returns - 4, *rest), 3 * low - 2 * at_edge)
    assert torch.equal(model(0 * returns + 3, *rest), high) and not torch.allclose(low, at_edge)
