"""The CUDA paths, as far as they go without a GPU."""

import contextlib
import itertools
import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu_checks
from datasets_spec import open_store
from noisydt import NoisydtError
from noisydt.eval.policy import Policy
from noisydt.studies import timing
from noisydt.training import graphs, hardware, model, update
from noisydt.training.batches import Batches
from noisydt.training.recipes import RECIPES, Recipe, make_recipe
from noisydt.training.update import Updater
from tests.conftest import TINY
from tests.test_model import CPU, random_model

META = torch.device("meta")
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


def replay_with(monkeypatch, capture):
    monkeypatch.setattr(graphs, "has_graphs", lambda device: True)
    monkeypatch.setattr(graphs, "on_side_stream", lambda work: work())
    monkeypatch.setattr(graphs, "capture", capture)


class OnlyOnTheDevice(TorchDispatchMode):
    """What a capture forbids: tensors of the host, and reading the device's."""

    def __init__(self):
        super().__init__()
        self.operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "a read on the host"
        result = function(*args, **kwargs or {})
        tensors = [each for each in tree_leaves([args, result]) if torch.is_tensor(each)]
        assert all(each.is_meta or not each.ndim for each in tensors), f"{function} on the host"
        self.operations += 1
        return result


def run_on_meta(monkeypatch, store, name):
    """How many operations an update and a decision would put in their graphs."""
    modes = []

    def capture(work):
        with OnlyOnTheDevice() as mode:
            result = work()
        modes.append(mode)
        return lambda: result

    def optimizer(groups, lr, **_):
        return SimpleNamespace(param_groups=[{"lr": lr}], step=lambda: None)

    replay_with(monkeypatch, capture)
    monkeypatch.setattr(graphs, "WARM_UP_CALLS", 0)
    # The meta device has neither autocast nor the fused optimiser, and no values to give back.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr(torch.optim, "AdamW", optimizer)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: torch.zeros(self.shape))
    recipe = make_recipe(name, "Breakout", {"batch_size": 4})
    network = gpu_checks.new_model(open_store(store), recipe, META)
    batches = Batches(open_store(store), 4, recipe.context, 0, 10**6, network.encoder.prepare)
    Updater(network, recipe).step(next(batches.starting_at(0)), 1e-3, 0)
    policy = Policy(network.eval(), cuda_graph=True)
    policy.reset(3)
    logits = policy.logits(np.array([0, 2]), np.zeros((2, 4, 84, 84), "u1"), np.zeros(2, "f4"))
    assert logits.shape == (2, 4)
    return [mode.operations for mode in modes]


@pytest.mark.parametrize("name", RECIPES)
def test_what_a_graph_captures_stays_on_the_device(monkeypatch, store, name):
    of_update, of_decision = run_on_meta(monkeypatch, store, name)
    assert of_update > of_decision > 50


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda x: x * x.max().item(), "a read on"), (lambda x: x + torch.ones(1).sum(), "ones")],
)
def test_a_planted_use_of_the_host_is_caught(monkeypatch, store, fault, message):
    monkeypatch.setattr(model.F, "gelu", fault)
    with pytest.raises(AssertionError, match=message):
        run_on_meta(monkeypatch, store, "fast")


@pytest.mark.parametrize("pool_steps", [10**6, 800])
def test_updates_through_a_graphs_fixed_buffers_equal_plain_ones(store, monkeypatch, pool_steps):
    replay_with(monkeypatch, lambda work: work)
    recipe = Recipe(**TINY | {"batch_size": 160}, dropout=0, precision="float32", cuda_graph=False)
    plain = Updater(random_model(recipe), recipe)
    graphed = Updater(random_model(recipe), replace(recipe, cuda_graph=True))
    prepare = plain.model.encoder.prepare
    batches = Batches(open_store(store), 160, 5, 0, pool_steps, prepare, 0, 1).starting_at(0)
    for number, batch in enumerate(itertools.islice(batches, 12), 1):  # the tenth is short
        found, expected = (each.step(batch, number * 1e-4, 0) for each in (graphed, plain))
        assert found.tolist() == pytest.approx(expected.tolist(), rel=1e-4)


@pytest.mark.parametrize("name", ["paper", "fast"])
def test_gpu_check_passes_a_faithful_replay(monkeypatch, store, name):
    replay_with(monkeypatch, lambda work: work)
    arguments = open_store(store), make_recipe(name, "Breakout", TINY), CPU
    for check in set(gpu_checks.CHECKS) - {gpu_checks.large_pool}:
        check(*arguments)
    gpu_checks.large_pool(*arguments, pool_bytes=10**6)


@pytest.mark.parametrize(
    ("check", "message"),
    [(gpu_checks.updates, "move"), (gpu_checks.dropout, "seed"), (gpu_checks.play, "tolerance")],
)
def test_gpu_check_notices_a_replay_that_does_nothing(monkeypatch, store, check, message):
    replay_with(monkeypatch, lambda work: (result := work(), lambda: result)[1])
    with pytest.raises(AssertionError, match=message):
        check(open_store(store), Recipe(**TINY), CPU)


def test_gpu_check_notices_moments_that_are_lost_on_resuming(monkeypatch, store):
    monkeypatch.setattr(update.Updater, "restore", lambda self, moments: None)
    with pytest.raises(AssertionError, match="move"):
        gpu_checks.resuming(open_store(store), Recipe(**TINY), CPU)


def test_convolutions_are_float32_on_a_gpu_and_the_users_setting_comes_back():
    with hardware.without_tf32(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32  # raises if the old and new switches disagree


def test_a_study_times_a_gpu_in_a_process_that_ends(monkeypatch):
    recipe = Recipe(**TINY)
    [here] = timing.timings([recipe])
    monkeypatch.setattr(hardware, "best_device", lambda: META)
    monkeypatch.setattr(timing, "_time", None)
    [there] = timing.timings([recipe])
    assert there.weights == here.weights and there.update_seconds > 0
    with pytest.raises(NoisydtError, match=r"trial updates failed .*RuntimeError"):
        timing.timings([replace(recipe, heads=3)])


def device_with(monkeypatch, capability=(9, 0), built=CUDA_13, error=None):
    def is_available():
        if error:
            warnings.warn(f"CUDA initialization: {error}", stacklevel=1)
        return not error

    def init():
        raise RuntimeError(error)

    monkeypatch.setattr(torch.version, "cuda", "13.0" if built == CUDA_13 else "12.6")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "card")
    return hardware.best_device.__wrapped__().type


@pytest.mark.parametrize(
    "gpu",
    [
        *({"capability": each} for each in [(7, 5), (8, 9), (9, 0), (12, 1), (13, 0)]),
        {"capability": (7, 0), "built": CUDA_12},
        {"built": ["gfx942"]},
    ],
)
def test_a_gpu_that_pytorch_was_built_for_is_used(monkeypatch, gpu):
    assert device_with(monkeypatch, **gpu) == "cuda"


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        ({"capability": (7, 0)}, "capability 7.0. is too old .* CUDA 13.0. Install .* CUDA 12.6"),
        ({"capability": (12, 0), "built": CUDA_12}, "too new .* CUDA 12.6. Install .* CUDA 13.0"),
        (
            {"error": "The NVIDIA driver on your system is too old (found version 12040). More."},
            r"too old \(found version 12040\) for .* Update the driver, or .* CUDA 12.6",
        ),
        ({"error": "CUDA unknown error"}, "CUDA unknown error. Check it with nvidia-smi"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_refused_with_the_remedy(monkeypatch, recwarn, gpu, message):
    with pytest.raises(NoisydtError, match=f"{message}.*CUDA_VISIBLE_DEVICES="):
        device_with(monkeypatch, **gpu)
    assert not recwarn
