"""Which fast paths a policy or an algorithm gets. Each one lists the plain code that it stands in for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from ps.rules import Adam
from worker.accelerated import general_core, paper_core
from worker.accelerated.actor_critic import DenseActorCritic
from worker.accelerated.convolutions import FastConv2d, install_convolutions, is_plain_convolution
from worker.accelerated.kernels import library
from worker.accelerated.ppo import DenseExperience, HandDerivedExperience
from worker.accelerated.ppo_epochs import CompiledEpochs
from worker.accelerated.ppo_node import insert_node
from worker.accelerated.sac import DenseLoss
from worker.accelerated.sampling import dense_sampler
from worker.accelerated.td7 import EmbeddingLoss
from worker.accelerated.tested import is_as_tested
from worker.algorithms.base import Algorithm, Policy, weighted_sum
from worker.algorithms.parts import deterministic
from worker.algorithms.parts.direct import StochasticPolicy
from worker.algorithms.ppo.epochs import Epochs, RoundOptimiser
from worker.algorithms.ppo.experience import Experience, Standardiser
from worker.algorithms.ppo.learner import PPO
from worker.algorithms.ppo.sharing import is_small_rollout
from worker.algorithms.rounds import summed_gradient
from worker.algorithms.sac import networks as sac
from worker.algorithms.sac.learner import SAC
from worker.algorithms.td7 import networks as td7
from worker.algorithms.td7.learner import TD7
from worker.common.machine import processor_features
from worker.nets import distributions, general_model, model
from worker.nets.bodies import CNN, MLP, Unchanged
from worker.nets.encoder import Encoder
from worker.nets.layers import ACTIVATIONS, Head, PerOption
from worker.nets.normaliser import Normaliser
from worker.nets.precision import OutputLayer
from worker.training.devices import BeatingHook


class FastPath(NamedTuple):
    name: str
    plain_code: list[Any]
    install: Callable[[], None]


def accelerated(subject: Any) -> Any:
    """A policy on its device, or an algorithm, with the fast paths that fit it as it is now."""
    if subject.settings.kernels:
        for path in list(fitting_paths(subject)):
            if is_as_tested(path.name, path.plain_code):
                path.install()
    return subject


def fitting_paths(subject: Policy | Algorithm) -> Iterator[FastPath]:
    policy = subject if isinstance(subject, Policy) else subject.policy
    if not all(each.is_cpu and each.dtype == torch.float32 for each in policy.parameters()) or _is_rewired(policy):
        return
    if isinstance(subject, Policy):
        yield from _for_layers(subject)
    if isinstance(subject, StochasticPolicy) and _is_dense(subject):
        yield FastPath("sampling", _sampling_code(subject), partial(setattr, subject, "quick_sampler", dense_sampler))
    if isinstance(subject, PPO) and _fits_ppo(subject):
        yield from _for_ppo(subject)
    if isinstance(subject, SAC) and _fits_sac(subject.policy):
        own = subject.policy
        code = [subject.update, subject.replay, subject.loss, weighted_sum]
        code += [own.sample, own.critic_states, own.critics.forward, sac.squash]
        yield FastPath(
            "SAC", [*code, *_dense_code(own)], lambda: setattr(subject, "loss", DenseLoss(own, subject.target))
        )
    if isinstance(subject, TD7) and _fits_td7(subject.policy):
        yield FastPath("TD7", _td7_code(subject), lambda: setattr(subject, "loss", EmbeddingLoss(subject)))


def _is_rewired(policy: Policy) -> bool:
    """By a hook, or by a weight that serves in two places."""
    for module in policy.modules():
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values(), *module._backward_hooks.values()]
        if not all(isinstance(hook, BeatingHook) for hook in hooks):
            return True
    if any(weight._backward_hooks for weight in policy.parameters()):
        return True
    return len(list(policy.named_parameters(remove_duplicate=False))) > len(list(policy.parameters()))


def _for_ppo(ppo: PPO) -> Iterator[FastPath]:
    policy, gaussian = ppo.policy, distributions.Gaussian
    networks = [
        *_dense_code(policy),
        type(policy).outputs_and_values,
        policy.outputs,
        policy.value,
        policy.distribution,
    ]
    networks += [ppo.make_experience, Experience._minibatch, Experience.gradient, Experience._values, summed_gradient]
    around_loss = [*networks, ppo.predict, weighted_sum, policy.distribution_of]
    around_loss += [distributions.distribution, gaussian.__init__, gaussian.log_prob, gaussian.entropy]

    def install(experience: type[DenseExperience]) -> None:
        dense = DenseActorCritic(policy)
        vars(policy)["outputs_and_values"] = dense
        ppo.make_experience = partial(experience, ppo, dense)

    def install_parts() -> None:
        install(DenseExperience)
        if is_as_tested("PPO", [*around_loss, PPO.loss]):
            insert_node(ppo)

    yield FastPath("PPO's parts", networks, install_parts)
    yield FastPath("PPO", [*around_loss, ppo.loss], partial(install, HandDerivedExperience))
    if library() and type(rule := ppo.epochs.rules.rule) is Adam and not rule.weight_decay:
        code = [*around_loss, ppo.loss, Epochs.epoch, RoundOptimiser.step, Adam.apply, Standardiser.__call__]
        yield FastPath("PPO's epochs", code, partial(setattr, ppo.epochs, "__class__", CompiledEpochs))


def _for_layers(policy: Policy) -> Iterator[FastPath]:
    def replacing(name: str, code: list[Any], *fast: type) -> FastPath:
        def install() -> None:
            by_base = {each.__base__: each for each in fast}
            for module in policy.modules():
                module.__class__ = by_base.get(type(module), type(module))

        return FastPath(name, code, install)

    kinds = {type(module) for module in policy.modules()}
    if model.Transition in kinds and _has_plain_layers(policy, model.Transition, model.Outcome, Head):
        code = [model.Transition.__init__, model.Transition.forward, model.Outcome.__init__, model.Outcome.forward]
        code += [model._elu, PerOption.forward, Head.forward]
        yield FastPath("paper core", code, partial(paper_core.install, policy))
    if kinds & {CNN, model.Transition}:
        yield FastPath("convolutions", [CNN.forward], partial(install_convolutions, policy))
    if general_model.Convolution in kinds and _has_plain_layers(policy, general_model.Readout, general_model.Dynamics):
        plain = general_model
        code = [plain.Convolution.__init__, plain.Convolution.forward, plain.Tower.forward, plain._pooled]
        code += [plain.Readout._pooled, plain.Dynamics._step]
        fast = general_core.FastConvolution, general_core.FastReadout, general_core.FastDynamics
        yield replacing("general core", code, *fast)


def _has_plain_layers(policy: Policy, *kinds: type[nn.Module]) -> bool:
    """Within its modules of those kinds, whose weights the kernels read without calling the layers."""
    layers = (layer for module in policy.modules() if isinstance(module, kinds) for layer in module.modules())
    return all(_is_plain(layer) for layer in layers if not list(layer.children()))


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is nn.Linear:
        return layer.bias is not None
    is_ours = type(layer) in (general_model.Convolution, general_core.FastConvolution, FastConv2d)
    return is_plain_convolution(layer, type(layer) if is_ours else nn.Conv2d) or type(layer) is nn.ModuleList


def _dense_code(policy: Policy) -> list[Any]:
    encoder = policy.encoder
    inputs = encoder.normalisers
    standardise = next((type(each) for each in inputs.each if type(each) is not Normaliser), Normaliser).forward
    code: list[Any] = [inputs.forward, inputs._standardised, inputs._scaled, standardise]
    return [*code, encoder.forward, encoder.perceive, encoder.inputs, encoder.encode, encoder.body.forward]


def _sampling_code(policy: StochasticPolicy) -> list[Any]:
    code = [*_dense_code(policy), policy.outputs, policy.sample_among, policy.distribution, policy.distribution_of]
    return [*code, distributions.distribution, distributions.sample_of, distributions.Gaussian.sample]


def _td7_code(learner: TD7) -> list[Any]:
    policy, embeddings = learner.policy, learner.policy.embeddings
    code = [learner.update, learner.replay, learner.loss, learner.cloning_term, weighted_sum, *_dense_code(policy)]
    code += [deterministic.policy_loss, deterministic.saturation, td7.with_unit_mean_size, OutputLayer.forward]
    code += [type(policy).__init__, policy.values, policy.values_of, td7.Head.__init__, td7.Head.forward]
    return [*code, td7.Embeddings.__init__, embeddings.of_state, embeddings.of_pair]


def _is_stack(settings: Any, layers: list[nn.Module]) -> bool:
    """Of trainable dense layers, with the run's activation between them and nothing else."""
    pattern = [nn.Linear, type(ACTIVATIONS[settings.activation]())] * len(layers)
    if [type(layer) for layer in layers] != pattern[: len(layers)] or len(layers) % 2 == 0:
        return False
    weights = [each for layer in layers[::2] for each in (layer.weight, layer.bias)]
    return all(isinstance(each, nn.Parameter) and each.requires_grad for each in weights)


def _is_plain_mlp(encoder: Encoder | None, settings: Any, *head: nn.Module) -> bool:
    if type(encoder) is not Encoder or type(encoder.body) is not MLP or encoder.is_recurrent or settings.centred:
        return False
    return _is_stack(settings, [*encoder.body.layers, *head])


def _is_dense(policy: StochasticPolicy) -> bool:
    has_one_kind = policy.task.is_discrete or not policy.task.actions.choices
    return (
        has_one_kind and not policy.settings.bfloat16 and _is_plain_mlp(policy.encoder, policy.settings, policy.actor)
    )


def _fits_ppo(ppo: PPO) -> bool:
    policy = ppo.policy
    has_own_critic = _is_plain_mlp(policy.critic_encoder, policy.settings, policy.critic)
    is_usual = not policy.squashed.any() and (policy.log_std is None or policy.log_std.requires_grad)
    return _is_dense(policy) and has_own_critic and is_usual and is_small_rollout(policy.task, ppo.options)


def _can_replay_in_kernels(policy: Policy) -> bool:
    """Where torch can multiply bfloat16 with AMX, that gains more than the kernels do."""
    has_amx = policy.settings.bfloat16 and "amx_bf16" in processor_features()
    return all(each.requires_grad for each in policy.parameters()) and not has_amx and bool(library())


def _fits_sac(policy: sac.SoftActorCritic) -> bool:
    is_dense = policy.options.separate_critic and _is_plain_mlp(policy.encoder, policy.settings, *policy.actor)
    return is_dense and _can_replay_in_kernels(policy)


def _fits_td7(policy: td7.EmbeddingActorCritic) -> bool:
    settings = policy.settings
    if type(policy.encoder.body) is not Unchanged or settings.demos or settings.centred:
        return False
    with torch.random.fork_rng([]):
        usual = td7.EmbeddingActorCritic(policy.task, settings)
    is_usual = repr(usual) == repr(policy) and list(map(type, usual.modules())) == list(map(type, policy.modules()))
    return is_usual and _can_replay_in_kernels(policy)
