"""Every setting of a run, declared once: this class drives the flags, presets, run.json and the docs."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from worker.common.errors import InputError
from worker.config.catalogue import ALGORITHMS
from worker.config.flags import Flag, Group, long_flag
from worker.config.parsers import boolean, choice, count, listed, number, repeated, text
from worker.config.placement import Placement

COLLECT = "maze"


def cores() -> int:
    """Those that this process may use, which under Slurm are fewer than the machine has."""
    return len(os.sched_getaffinity(0))


def _worker_count(value: Any) -> int:
    return cores() if str(value).lower() == "auto" else count(1, 1024)(value)


def _assignment(value: Any) -> str:
    key, equals, _ = text(value).partition("=")
    if not equals or not key.isidentifier():
        raise InputError(f"expected KEY=VALUE, but got {value!r}")
    return value


_run = Group("Run")
_ending = Group("Ending")
_environment = Group("Environment")
_network = Group("Network")
_learning = Group("Learning")
_optimiser = Group("Optimiser")
_values = Group("Q and VPN")
_replay = Group("Replay: SAC, ACER and AlphaZero")
_evolution = Group("NES and CMAES")
_reinforce = Group("REINFORCE")
_self_play = Group("AlphaZero")
_evaluation = Group("Evaluation")
_faults = Group("Checkpoints and faults")

_FRACTION = number(0, 1)
_BELOW_ONE = number(0, 1, below=True)
_POSITIVE = number(0, 1e9, above=True)
_NOT_NEGATIVE = number(0, 1e9)
_BRANCH = listed(count(1, 4096), 1, 64)


# fmt: off
@dataclass(frozen=True)
class Settings(Placement):
    alg: str = _run(
        "VPN", choice(*ALGORITHMS, importable=True), f"{', '.join(ALGORITHMS)}, or your own as module:Name.",
        short="-a", metavar="NAME", fixed=True)
    num_workers: int = _run(16, _worker_count, "Worker processes, or auto for one per core.", short="-w")
    num_ps: int = _run(
        4, count(0, 64), "Parameter servers. With 0, workers update shared memory instead.", short="-ps")
    log: str = _run("/tmp/vpn", text, "The run folder.", short="-l", metavar="FOLDER")
    seed: int = _run(0, count(0, 2**32 - 1), "Seed of all randomness.")

    max_step: int = _ending(
        15_000_000, count(0), "Finish after this many global steps. 0 means no limit.", short="-ms")
    max_time: float = _ending(
        0.0, _NOT_NEGATIVE, "Finish after this much training time. 0 means no limit.", metavar="SECONDS")
    target_score: float | None = _ending(
        None, number(), "Finish once an evaluation reaches this score.", metavar="X")

    env_id: str = _environment(
        COLLECT, text, "maze (Collect), mtsp, openspiel:GAME, a Gymnasium id, or your own as module:Id-v0.",
        short="-e", metavar="ID", fixed=True)
    config: str = _environment(
        "config/collect_deterministic.xml", text,
        "Collect's config. The default and config/collect_stochastic.xml work from any folder.", metavar="FILE",
        fixed=True)
    env_arg: tuple[str, ...] = _environment(
        (), repeated(_assignment), "An argument for the environment. May be repeated.",
        metavar="KEY=VALUE", repeated=True, fixed=True)
    wrapper: tuple[str, ...] = _environment(
        (), repeated(text), "A Gymnasium wrapper. May be repeated, innermost first.",
        metavar="MODULE:CLASS", repeated=True, fixed=True)
    remotes: tuple[str, ...] = _environment(
        (), listed(text), "One address per worker, handed to its environments as remote=.",
        short="-r", metavar="A,B")
    num_envs: int = _environment(8, count(1, 65_536), "Environments per worker.")
    max_episode_length: int = _environment(
        0, count(0), "Truncate episodes after this many steps. 0 keeps the environment's own limit.", fixed=True)
    normalize: bool = _environment(
        False, boolean, "Standardise observations by running statistics that all workers share.", fixed=True)

    model: str = _network(
        "CNN", choice("CNN", "LSTM", "MLP", "MAP", "ATTENTION", importable=True),
        "CNN, LSTM, MLP, MAP (VPN on Collect), ATTENTION (mtsp), or your encoder as module:Class.",
        short="-mo", metavar="NAME", fixed=True)
    centred: bool = _network(False, boolean, "Show Collect's grid with the agent in the middle.", fixed=True)
    f_num: tuple[int, ...] = _network(
        (32, 32, 64), listed(count(1, 4096), 1, 64), "Filters of each convolution.", fixed=True)
    f_size: tuple[int, ...] = _network((3, 3, 4), listed(count(1, 64), 1, 64), "Their kernel sizes.", fixed=True)
    f_stride: tuple[int, ...] = _network((1, 1, 2), listed(count(1, 64), 1, 64), "Their strides.", fixed=True)
    f_pad: tuple[str, ...] = _network(
        ("SAME",), listed(choice("SAME", "VALID"), 1, 64), "SAME or VALID, for all of them or for each.",
        metavar="PAD", fixed=True)
    h_dim: tuple[int, ...] = _network(
        (), listed(count(1, 16_384), 0, 64), "Dense layers after the convolutions. MLP and MAP default to 128,128.",
        fixed=True)
    dim: int = _network(64, count(1, 16_384), "Hidden units of each head.", fixed=True)
    lstm_dim: int = _network(128, count(1, 16_384), "Units of the LSTM.", fixed=True)
    init_from: str | None = _network(
        None, text, "Start from the weights of this checkpoint or run.", metavar="CHECKPOINT", fixed=True)

    t_max: int = _learning(10, count(1, 10_000), "Rollout length.", short="-n")
    update_freq: int = _learning(1, count(1, 10_000), "Rollouts per update.", short="-f")
    gamma: float = _learning(0.98, _FRACTION, "Discount per primitive step.", short="-g")
    ld: float = _learning(1.0, _FRACTION, "λ of GAE and of the returns.", short="-ld")
    reward_scale: float = _learning(1.0, _POSITIVE, "Multiplies rewards for learning. Scores stay raw.")
    value_coef: float = _learning(0.25, _NOT_NEGATIVE, "Weight of an actor-critic's squared value error.")
    entropy_coef: float = _learning(0.01, _NOT_NEGATIVE, "Weight of the entropy bonus of A3C and ACER.")
    outcome_coef: float = _learning(1.0, _NOT_NEGATIVE, "Weight of all VPN's losses but that of the value.")
    max_grad_norm: float = _learning(40.0, _POSITIVE, "Each worker clips its whole gradient to this norm.")

    optimizer: str = _optimiser(
        "adam", choice("adam", "adamw", "rmsprop", "sgd", "muon"),
        "adam, adamw, rmsprop, sgd, or muon, whose statistics are always per worker.", metavar="NAME")
    lr: float = _optimiser(1e-4, _POSITIVE, "Learning rate at the start.", short="-lr")
    lr_schedule: str = _optimiser(
        "exponential", choice("exponential", "step", "linear", "cosine", "constant"),
        "exponential and step follow --decay. linear and cosine reach 0 as the run ends. Or constant.",
        metavar="NAME")
    decay: float = _optimiser(0.95, number(0, 1, above=True), "Factor on the rate per --decay-step.")
    decay_step: int = _optimiser(1_000_000, count(1), "Global steps in which the rate falls by --decay.")
    betas: tuple[float, float] = _optimiser(
        (0.9, 0.999), listed(_BELOW_ONE, 2, 2), "Adam's betas. The first is also Muon's momentum.", metavar="X,X")
    alpha: float = _optimiser(0.99, _BELOW_ONE, "RMSprop's smoothing constant.")
    momentum: float = _optimiser(0.0, _BELOW_ONE, "Momentum of RMSprop and SGD.")
    optimizer_eps: float = _optimiser(1e-8, _POSITIVE, "Added to the denominator of Adam and RMSprop.")
    weight_decay: float = _optimiser(0.0, _NOT_NEGATIVE, "Weight decay, as in torch.optim.")
    shared: bool = _optimiser(True, boolean, "Keep the optimiser's statistics on the servers, not per worker.")

    sync: int = _values(10_000, count(0), "Global steps between target network copies. 0 uses none.", short="-s")
    eps: float = _values(0.05, _FRACTION, "Final share of random actions.")
    eps_step: int = _values(1_000_000, count(0), "Global steps over which ε falls from 1 to --eps.")
    prediction_step: int = _values(3, count(1, 64), "Model steps that VPN unrolls in training.")
    branch: tuple[int, ...] = _values(
        (4, 4, 4), _BRANCH, "Options kept at each level of VPN's plan. The length is the depth.")
    buf: int = _values(1_000_000, count(0), "Random-policy steps, over all workers, for VPN's outcome model.")

    buffer_size: int = _replay(100_000, count(1), "Steps in each worker's memory, or in AlphaZero's pool.")
    batch_size: int = _replay(
        256, count(1, 10**6), "Steps per update. ACER counts rollout segments, and REINFORCE episodes.")
    learning_starts: int = _replay(1000, count(0), "Steps that the workers gather between them before replay starts.")
    replay_ratio: float = _replay(1.0, number(0, 1000, above=True), "Updates from replay per rollout.")
    tau: float = _replay(
        0.005, number(0, 1, above=True), "Share of the way to the weights that the target network moves per update.")
    truncation: float = _replay(10.0, _POSITIVE, "ACER's cap on importance weights.")
    trust_region: float = _replay(1.0, _NOT_NEGATIVE, "ACER's bound on a step away from the average. 0 uses none.")

    pop_size: int = _evolution(32, count(4, 100_000), "Candidates per generation.")
    pop_episodes: int = _evolution(4, count(1, 65_536), "Episodes per candidate. It must divide --num-envs.")
    sigma: float = _evolution(0.1, _POSITIVE, "Standard deviation of the noise. CMAES starts from it and adapts it.")
    noise: str = _evolution(
        "gaussian", choice("gaussian", "layer"), "NES: gaussian, or layer to scale it by each layer's weights.",
        metavar="NAME")
    fitness: str = _evolution("rank", choice("rank", "raw"), "NES: rank, or the raw scores.", metavar="NAME")

    baseline_freq: int = _reinforce(50, count(1), "Updates between contests of the policy and its baseline.")
    baseline_episodes: int = _reinforce(2048, count(2, 10**6), "Instances that both play in a contest.")

    simulations: int = _self_play(100, count(1, 100_000), "Simulations per move.")
    puct: float = _self_play(1.5, _POSITIVE, "Weight of the prior in the search.")
    root_noise: float = _self_play(0.25, _FRACTION, "Share of Dirichlet noise in the root's prior, in self-play.")
    sampled_moves: int = _self_play(10, count(0), "Opening moves that self-play draws in proportion to their visits.")
    games: int = _self_play(256, count(1, 10**7), "Games per iteration, of which a worker plays --num-envs at once.")
    train_steps: int = _self_play(100, count(1), "Updates after each iteration's games.")
    evaluator: bool = _self_play(False, boolean, "One process runs the network for all games, as suits one GPU.")

    eval_freq: int = _evaluation(250_000, count(1), "Global steps per epoch. Every epoch is evaluated.")
    eval_num: int = _evaluation(2000, count(1, 10**7), "Episodes per evaluation.")
    eps_eval: float = _evaluation(0.0, _FRACTION, "Share of random actions in evaluation.")
    eval_branch: tuple[int, ...] | None = _evaluation(
        None, _BRANCH, "VPN's plan in evaluation, if not --branch.", metavar="N,N")
    eval_simulations: int | None = _evaluation(
        None, count(1, 100_000), "AlphaZero's simulations in evaluation, if not --simulations.", metavar="N")

    checkpoint_interval: float = _faults(30.0, _POSITIVE, "Time between checkpoints.", metavar="SECONDS")
    keep_last: int = _faults(3, count(1, 10**6), "Newest checkpoints to keep.")
    keep_best: int = _faults(1, count(1, 10**6), "Best-scoring checkpoints to keep, best.pt among them.")
    max_restarts: int = _faults(
        5, count(0, 10**6), "Fail when a process needs more restarts than this without lasting a minute.")
    hang_timeout: float = _faults(
        120.0, number(2, 1e9), "Restart a process silent for this long. Waiting for a CPU does not count.",
        metavar="SECONDS")
    stall_timeout: float = _faults(
        900.0, number(2, 1e9), "Fail when no update arrives for this long.", metavar="SECONDS")
    # fmt: on

    directory: str = "."
    """Where the run was launched. Users' modules are imported from there."""
    collect: dict[str, Any] = field(default_factory=dict)
    """What `config` held at the launch, so that a checkpoint does not need the file."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Settings that are newer than the file take their defaults."""
        unknown = values.keys() - {f.name for f in fields(cls)}
        if unknown:
            raise InputError(f"a newer version of launch wrote the setting {min(unknown)!r}; upgrade to use it")
        restored: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**restored)


PLACEMENT = tuple(f.name for f in fields(Placement))
FLAGS: dict[str, Flag] = {
    f.name: f.metadata["flag"] for f in sorted(fields(Settings), key=lambda f: f.name in PLACEMENT) if f.metadata
}
_SPELLINGS = {name: name for name in FLAGS} | {flag.short[1:]: name for name, flag in FLAGS.items() if flag.short}


def setting_spelled(spelling: str) -> str | None:
    """The setting that a flag's long or short name stands for, in any letter case and with or without its dashes."""
    return _SPELLINGS.get(spelling.strip().lstrip("-").lower().replace("-", "_"))


def parse_value(name: str, value: Any, typed_as: str | None = None) -> Any:
    """A user's value for a setting, checked and converted."""
    try:
        return FLAGS[name].parse(value)
    except InputError as error:
        raise InputError(f"{typed_as or long_flag(name)}: {error}") from None


def parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: parse_value(name, value) for name, value in values.items()}


def show_value(value: Any) -> str:
    """A setting as a user would type it."""
    if isinstance(value, tuple):
        return ",".join(map(show_value, value))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
