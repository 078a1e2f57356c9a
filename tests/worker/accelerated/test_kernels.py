"""The C kernels against torch in double precision, with each width of vectors that this processor has."""

import copy
import ctypes
import itertools
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from parts import CPU, make_learner
from tiny import TINY
from torch import nn

from ps.messages import Progress
from worker.accelerated import kernels
from worker.accelerated.convolutions import FastConvolutions
from worker.accelerated.dense import dense_layers
from worker.accelerated.general_core import FastConvolution, FastDynamics, FastReadout
from worker.accelerated.kernels import planes
from worker.accelerated.kernels.dense import CompiledNetwork
from worker.accelerated.kernels.tiled import convolution, tower
from worker.accelerated.paper_core import FastHead, FastOutcome, FastTransition
from worker.accelerated.sac import DenseLoss
from worker.accelerated.td7 import EmbeddingLoss
from worker.common.machine import processor_features
from worker.nets.core_layout import CoreLayout
from worker.nets.general_model import Convolution, Dynamics, Readout, StateSpace
from worker.nets.layers import ACTIVATIONS, Head
from worker.nets.model import Outcome, Transition
from worker.training.optimiser import flat_gradient
from worker.training.vectors import flatten

NARROWER = ["-mno-avx512f"] if platform.machine() == "x86_64" and "avx512f" in processor_features() else []


def forget():
    kernels.library.cache_clear()
    planes._constant.cache_clear()


@pytest.fixture(scope="module", params=["", *NARROWER])
def compiled(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param:
            patch.setenv("CC", f"cc {request.param}")
            patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        forget()
        if not kernels.library():
            pytest.skip("there is no C compiler")
        yield
    forget()


def in_kernels(plain):
    """A copy with the fast layers."""
    fast = {Transition: FastTransition, Outcome: FastOutcome, Head: FastHead}
    fast |= {Convolution: FastConvolution, Dynamics: FastDynamics, Readout: FastReadout}
    for module in (model := copy.deepcopy(plain)).modules():
        module.__class__ = fast.get(type(module), type(module))
    return model


def exact_copy(plain, of):
    """In double precision, with the weights `of` a fast copy."""
    model = copy.deepcopy(plain).double()
    model.load_state_dict(of.state_dict())
    return model


def assert_near(ours, exact, share=1e-5):
    assert ours.shape == exact.shape
    assert (ours - exact).norm() <= share * exact.norm()


def results(widths, activation, rows, order, bfloat16=False):
    """Pairs of ours and the exact: the outputs, the inputs' gradient, and each parameter's."""
    linear = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    layers = dense_layers(*linear, of=lambda part: part.detach().numpy().copy(order))
    gradients = [tuple(map(np.empty_like, layer)) for layer in layers]
    network, inputs, weights = (
        CompiledNetwork(layers, activation, gradients, bfloat16),
        3 * torch.randn(rows, widths[0]),
        torch.randn(rows, widths[-1]),
    )
    ours = [network.forward(inputs.numpy()), network.backward_to_inputs(weights.numpy())]
    network.backward(weights.numpy())
    reference = nn.Sequential(*[step for layer in linear for step in (layer, ACTIVATIONS[activation]())][:-1]).double()
    outputs = reference(inputs := inputs.double().requires_grad_())
    exact = [outputs, *torch.autograd.grad(outputs, [inputs, *reference.parameters()], weights.double())]
    return list(zip(map(torch.from_numpy, [*ours, *itertools.chain(*gradients)]), exact, strict=True))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    ("widths", "rows"),
    [((11, 64, 64, 3), 64), ((1, 1), 1), ((5, 83, 1, 17), 7), ((70, 130, 67, 2), 131), ((9, 300, 200, 131), 70)],
)
def test_a_stack_and_its_gradients_in_either_order_of_memory(compiled, widths, rows, activation):
    for order in "CF":
        for ours, exact in results(widths, activation, rows, order):
            assert_near(ours, exact)


def test_bfloat16_is_near_and_is_used_only_where_the_processor_has_it(compiled):
    for order in "CF":
        pairs = results((9, 128, 71, 90, 2), "tanh", 101, order, bfloat16=True)
        for ours, exact in pairs:
            assert_near(ours, exact, 0.01)
        assert bool((pairs[0][0] - pairs[0][1]).norm() > 1e-4 * pairs[0][1].norm()) == bool(
            kernels.library().has_bfloat16()
        )


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_number_that_is_not_finite_is_not_hidden(compiled, activation):
    network = CompiledNetwork(dense_layers(nn.Linear(2, 8), nn.Linear(8, 1)), activation)
    assert np.isnan(network.forward(np.array([[1, 2], [np.nan, 0], [1e30, 0]]))[:, 0]).tolist() == [False, True, False]


def test_a_product_skips_zeros_where_they_are_many_and_that_changes_no_result(compiled):
    layer = nn.Linear(200, 256)
    network, sparse, dense = CompiledNetwork(dense_layers(layer), "relu"), *torch.randn(2, 64, 200).numpy()
    sparse[sparse < 0], sparse[:, 0], sparse[5, 199] = 0, 0, np.nan
    among_dense_rows = np.concatenate([sparse, dense])
    np.testing.assert_array_equal(network.forward(sparse), network.forward(among_dense_rows)[:64])

    layer.weight.data[:, 0] = np.inf  # Only a product that reads it meets 0 · ∞.
    assert np.isnan(network.forward(among_dense_rows)[:64]).all()
    assert np.isnan(network.forward(sparse)).any(1).nonzero()[0].tolist() == [5]


@pytest.mark.parametrize(
    "flags", [{}, {"env_id": "Hopper-v5", "h_dim": (16, 8), "activation": "tanh", "normalize": False}]
)
def test_sacs_gradient_by_hand_is_that_of_autograd(compiled, flags):
    learner = make_learner(**TINY["SAC"] | {"bfloat16": False, "separate_critic": True, "kernels": False} | flags)
    for network in (learner.policy, learner.target):
        flatten(network)["weights"].normal_(0, 0.4)
    learner.policy.actor[-1].bias.data[-1] = 2  # Some of the standard deviations are clamped.
    assert_same_update(learner, DenseLoss(learner.policy, learner.target))


@pytest.mark.parametrize(
    "flags",
    [
        {"dim": 32, "policy_delay": 1},
        {"dim": 21, "policy_delay": 1, "env_id": "Hopper-v5", "activation": "elu", "normalize": False},
        {"dim": 8, "policy_delay": 100},
    ],
)
def test_td7s_gradient_by_hand_is_that_of_autograd(compiled, flags):
    torch.manual_seed(0)
    learner = make_learner(**TINY["TD7"] | {"bfloat16": False, "h_dim": (), "kernels": False} | flags)
    for network in (learner.policy, learner.target):
        flatten(network)["weights"].normal_(0, 0.4)
    learner.policy.actor.rest[-1].bias.data[-1] = 3  # Some of the actions are saturated.
    assert_same_update(learner, EmbeddingLoss(learner))


def assert_same_update(learner, fast_loss):
    learner.update(Progress())
    discounts = torch.rand(32) * (torch.rand(32) > 0.3)
    batch = learner.buffer.sample(32, CPU)._replace(discounts=discounts, weights=torch.rand(32))
    found = []
    for loss in (learner.loss, fast_loss):
        torch.manual_seed(1)
        update = loss(batch)
        update.loss.backward()
        gradients = [flat_gradient([weight]) for weight in learner.policy.parameters()]
        found.append((update.scalars(), [update.loss, update.td_errors, *gradients]))
    assert torch.equal(update.known_gradient[1], torch.cat(gradients))
    assert found[1][0] == pytest.approx(found[0][0], rel=1e-4)
    for exact, ours in zip(found[0][1], found[1][1], strict=True):
        assert_near(ours, exact, 1e-4)


@pytest.mark.parametrize(("shape", "count"), [((65, 5, 5), 37), ((3, 4, 4), 4), ((14, 6, 6), 16)])
@torch.no_grad()
def test_the_learned_model_is_the_same_in_kernels_also_after_its_weights_change(compiled, shape, count):
    plain, states = nn.ModuleList([Transition(shape, 3), Outcome(shape, 3, 20)]), torch.randn(count, *shape)
    weights = flatten(model := in_kernels(plain))["weights"]
    assert planes.can_take(states)
    for _ in range(2):
        weights += 0.02 * torch.randn_like(weights)
        transition, outcome = exact_copy(plain, of=model)
        exact = [transition(states.double()), *outcome(states.double()), outcome.reward(states.double())]
        for ours, expected in zip([model[0](states), *model[1](states), model[1].reward(states)], exact, strict=True):
            assert_near(ours, expected, 1e-4)


def zero_padded(inputs, outputs, kernel, stride, activation):
    return [nn.ZeroPad2d((0, 1, 0, 2)), nn.Conv2d(inputs, outputs, kernel, stride, (1, 0)), activation]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Conv2d(3, 32, 3, 1, 1), nn.ELU(), nn.Conv2d(32, 20, 4, 2, 1), nn.ELU()], (37, 3, 10, 10)),
        ([*zero_padded(1, 5, 2, 3, nn.Tanh()), *zero_padded(5, 1, 3, 1, nn.ReLU())], (8, 1, 7, 11)),
        ([nn.Conv2d(35, 35, 3, 1, 1), nn.Tanh(), nn.Conv2d(35, 2, 1)], (150, 35, 5, 5)),
        ([nn.Conv2d(2, 2, 3, 1, 1)], (9, 2, 6, 6)),
        ([nn.Conv2d(13, 13, 3, 1, 1), nn.ELU()], (33, 13, 15, 15)),
    ],
)
def test_convolutions_in_kernels_have_torchs_first_and_second_derivatives(compiled, layers, shape):
    torch.manual_seed(0)  # A number within rounding of a ReLU's corner would have two slopes.
    fast, states, found = FastConvolutions(*layers), torch.randn(shape), []
    flatten(fast)["weights"].normal_(0, 0.1)
    for network, inputs in (fast, states), (exact_copy(nn.Sequential(*layers), of=fast), states.double()):
        wanted = [inputs.requires_grad_(), *network.parameters()]
        outputs = network(inputs)
        assert ("Stack" in outputs.grad_fn.name()) == (network is fast)
        first = torch.autograd.grad(outputs.sin().sum(), wanted, retain_graph=True)
        [slopes] = torch.autograd.grad(outputs.sin().sum(), inputs, create_graph=True)
        found.append([outputs, *first, *torch.autograd.grad(slopes.square().sum(), wanted[1])])
    for ours, exact in zip(*found, strict=True):
        assert_near(ours, exact, 1e-4)


def test_a_hook_on_a_convolution_is_still_called(compiled):
    network, seen = FastConvolutions(nn.Conv2d(1, 1, 1)), []
    network[0].register_forward_hook(lambda *_: seen.append(True))
    network(torch.zeros(16, 1, 2, 2))
    assert seen


GENERAL_SHAPES = [
    (32, (8, 8), 3, 7),
    (16, (1, 3), 1, 13),
    (48, (10, 7), 2, 3),
    (16, (13, 17), 2, 2),
    (64, (5, 5), 2, 1),
]


def general_core(channels, grid, layers, count, heads=0):
    space = StateSpace(6, channels, grid)
    core = nn.ModuleList([Dynamics(space, 3, CoreLayout(layers, heads)), Readout(space, layers, 2)])
    return core, torch.randn(count, 6 + channels * grid[0] * grid[1])


def predictions(core, states, options=None):
    prediction = core[0](states, options)
    return [*prediction, core[1](prediction.states)]


@pytest.mark.parametrize("heads", [0, 32])
@pytest.mark.parametrize(("channels", "grid", "layers", "count"), GENERAL_SHAPES)
@torch.no_grad()
def test_the_general_core_plans_the_same_in_kernels_also_after_its_weights_change(
    compiled, channels, grid, layers, count, heads
):
    plain, states = general_core(channels, grid, layers, count, heads)
    weights = flatten(core := in_kernels(plain))["weights"]
    assert tower.can_take(states, channels)
    for options in (None, torch.randint(3, (2, count))):
        weights += 0.02 * torch.randn_like(weights)
        exact = predictions(exact_copy(plain, of=core), states.double(), options)
        for ours, expected in zip(predictions(core, states, options), exact, strict=True):
            assert_near(ours, expected, 1e-4)


@pytest.mark.parametrize(("channels", "grid", "layers", "count"), GENERAL_SHAPES)
def test_the_general_core_has_the_same_first_and_second_derivatives_in_kernels(compiled, channels, grid, layers, count):
    torch.manual_seed(0)  # A number within rounding of a ReLU's corner would have two slopes.
    plain, states = general_core(channels, grid, layers, count)
    core = in_kernels(plain)
    flatten(core)["weights"].add_(0.02 * torch.randn(sum(weight.numel() for weight in core.parameters())))
    assert convolution.can_take(states, channels)
    found = []
    for model, inputs in ((core, states), (exact_copy(plain, of=core), states.double())):
        loss = sum(part.sin().sum() for part in predictions(model, inputs.requires_grad_()))
        first = torch.autograd.grad(loss, [inputs, *model.parameters()], retain_graph=True)
        [slopes] = torch.autograd.grad(loss, inputs, create_graph=True)
        found.append([*first, *torch.autograd.grad(slopes.square().sum(), model[1].first.weight)])
    for ours, exact in zip(*found, strict=True):
        assert_near(ours, exact, 1e-4)


def test_without_a_compiler_there_are_no_kernels(monkeypatch):
    monkeypatch.setenv("CC", "/nonexistent/cc")
    assert kernels.library.__wrapped__() is None


def test_processes_that_start_together_compile_once(tmp_path, monkeypatch):
    if not kernels.library():
        pytest.skip("there is no C compiler")
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\nexec cc "$@" -O1\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    program = "from worker.accelerated.kernels import library; assert library()"
    processes = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (tmp_path / "calls").read_text() == "\n"


@pytest.mark.parametrize(("script", "is_used"), [('cc -ffast-math "$@"', True), ('cc "$@" -ffast-math', False)])
def test_kernels_that_a_compiler_gets_wrong_are_not_used(script, is_used, tmp_path):
    """Compiled and linked apart, since loading what -ffast-math has linked would change this process's arithmetic."""
    header = Path(kernels.__file__).with_name("simd.h")
    flags = " ".join(flag for flag in kernels._FLAGS if flag != "-shared")
    compile_ = script.replace('"$@"', flags) + f" -c -x c {header} -o simd.o && cc -shared simd.o -o simd.so"
    subprocess.run(compile_, shell=True, check=True, cwd=tmp_path)
    assert kernels._is_exact(ctypes.CDLL(str(tmp_path / "simd.so"))) == is_used
