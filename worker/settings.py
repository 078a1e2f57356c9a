"""The settings that every run has. An algorithm's own are in its config, and are recorded here as `options`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from annotated_types import Interval, Len

from worker.common.conversion import (
    BelowOne,
    Count,
    Fraction,
    NotNegative,
    Positive,
    PositiveCount,
    Text,
    between,
    convert,
)
from worker.common.flags import Group, flags_of
from worker.common.literals import assignments, by_key
from worker.common.machine import cores
from worker.placement import Placement

Tracker = Literal["wandb", "mlflow"]
Model = Literal["CNN", "LSTM", "MLP", "MAP", "ATTENTION"]
Units = Annotated[int, between(1, 16_384)]
Pixels = Annotated[tuple[Annotated[int, between(1, 64)], ...], Len(1, 64)]
Seconds = Annotated[float, between(2, 1e9)]


def _worker_count(value: Any) -> Any:
    return cores() if str(value).lower() == "auto" else value


def _trackers(value: Any) -> tuple[str, ...]:
    names = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return () if names == "none" else tuple(dict.fromkeys(convert(tuple[Tracker, ...], names)))


def _code_names(value: Any) -> list[Any]:
    """A resume drops those of the run with none."""
    return [name for name in (value if isinstance(value, list | tuple) else [value]) if name != "none"]


def _model(value: Any) -> str:
    return str(value).strip() if ":" in str(value) else convert(Model, value)


_run = Group("Run")
_ending = Group("Ending")
_environment = Group("Environment")
_agents = Group("Several agents")
_network = Group("Network")
_learning = Group("Learning")
_optimiser = Group("Optimiser")
_evaluation = Group("Evaluation")
_faults = Group("Checkpoints and faults")


# fmt: off
@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """With an algorithm's fixed options, this is all that decides a network's weights and statistics."""

    model: Text = _network(
        "CNN", "CNN, LSTM, MLP, MAP (VPN on Collect), ATTENTION (mtsp), or your encoder as module:Class(KEY=VALUE).",
        short="-mo", metavar="NAME", fixed=True, read=_model)
    lstm: bool = _network(False, "Follow the encoder, also your own, with an LSTM.", fixed=True)
    lstm_dim: Units = _network(128, "Units of the LSTM.", fixed=True)
    centred: bool = _network(False, "Show Collect's grid with the agent in the middle.", fixed=True)
    f_num: Annotated[tuple[Annotated[int, between(1, 4096)], ...], Len(1, 64)] = _network(
        (32, 32, 64), "Filters of each convolution.", fixed=True)
    f_size: Pixels = _network((3, 3, 4), "Their kernel sizes.", fixed=True)
    f_stride: Pixels = _network((1, 1, 2), "Their strides.", fixed=True)
    f_pad: Annotated[tuple[Literal["SAME", "VALID"], ...], Len(1, 64)] = _network(
        ("SAME",), "SAME or VALID, for all of them or for each.", metavar="PAD", fixed=True)
    h_dim: Annotated[tuple[Units, ...], Len(0, 64)] = _network(
        (), "Dense layers after the convolutions. MLP and MAP default to 128,128.", fixed=True)
    dim: Units = _network(64, "Hidden units of each head.", fixed=True)
    activation: Literal["elu", "relu", "tanh"] = _network(
        "elu", "elu, relu or tanh, after each layer of CNN and MLP.", metavar="NAME", fixed=True)
    normalize: bool = _network(False, "Standardise observations by statistics that all workers share.", fixed=True)
    normalize_rewards: bool = _network(False, "Divide rewards by a running scale of the returns.", fixed=True)

    stored_network: dict[str, Any] = field(default_factory=dict)
    """No flag: how the network of a run stored in format 1 differs from what its flags would build today."""

    @property
    def has_lstm(self) -> bool:
        return self.lstm or self.model == "LSTM"


@dataclass(frozen=True, kw_only=True)
class OptimiserConfig:
    """A parameter group may override any of these."""

    optimizer: Literal["adam", "adamw", "rmsprop", "sgd", "muon"] = _optimiser(
        "adam", "adam, adamw, rmsprop, sgd, or muon, whose statistics are always per worker.", metavar="NAME")
    lr: Positive = _optimiser(1e-3, "Learning rate at the start.", short="-lr")
    lr_schedule: Literal["exponential", "step", "linear", "cooldown", "cosine", "constant"] = _optimiser(
        "exponential", "exponential and step follow --decay. linear and cosine reach 0 as the run ends, and so does"
        " cooldown, which falls only in the last quarter. Or constant.",
        metavar="NAME")
    decay: Annotated[float, Interval(gt=0, le=1)] = _optimiser(0.95, "Factor on the learning rate per --decay-step.")
    decay_step: PositiveCount = _optimiser(1_000_000, "Global steps in which the learning rate falls by --decay.")
    betas: tuple[BelowOne, BelowOne] = _optimiser(
        (0.9, 0.999), "Adam's betas. The first is also Muon's momentum.", metavar="X,X")
    alpha: BelowOne = _optimiser(0.99, "RMSprop's smoothing constant.")
    momentum: BelowOne = _optimiser(0.0, "Momentum of RMSprop and SGD.")
    optimizer_eps: Positive = _optimiser(1e-8, "Added to the denominator of Adam and RMSprop.")
    weight_decay: NotNegative = _optimiser(0.0, "Weight decay, as in torch.optim.")


@dataclass(frozen=True, kw_only=True)
class Settings(Placement, OptimiserConfig, NetworkConfig):
    alg: Text = _run("VPN", "The algorithm, or your own as module:Name.", short="-a", metavar="NAME", fixed=True)
    alg_arg: tuple[str, ...] = _run(
        (), "An option of your own algorithm. May be repeated.",
        metavar="KEY=VALUE", repeated=True, affects_score=True, read=assignments)
    num_workers: Annotated[int, between(1, 1024)] = _run(
        1, "Worker processes, or auto for one per core.", short="-w", read=_worker_count)
    num_ps: Annotated[int, between(0, 64)] = _run(
        1, "Parameter servers. With 0, workers update shared memory instead.", short="-ps")
    log: Text = _run(
        "", "The run folder. By default a new one under ./runs, named for the task and algorithm.",
        short="-l", metavar="FOLDER")
    seed: Annotated[int, between(0, 2**32 - 1)] = _run(0, "Seed of all randomness.", affects_score=True)
    track: tuple[Tracker, ...] = _run(
        (), "Mirror the settings and curves to wandb or mlflow, or to none. May be repeated.",
        metavar="NAME", repeated=True, read=_trackers)
    callback: tuple[Text, ...] = _run(
        (), "A launch.Callback, also with (KEY=VALUE), or none. May be repeated.",
        metavar="MODULE:CLASS", repeated=True, read=_code_names)

    max_step: Count = _ending(500_000, "Finish after this many global steps. 0 means no limit.", short="-ms")
    max_time: NotNegative = _ending(0.0, "Finish after this much training time. 0 means no limit.", metavar="SECONDS")
    stop_at: Count = _ending(
        0, "Finish at this step, while schedules still follow --max-step. 0 does not.", metavar="STEP")
    target_score: float | None = _ending(
        None, "Finish on the first checkpoint that reaches this score on fresh episodes too.")

    env_id: Text = _environment(
        "maze", "maze (Collect), mtsp, openspiel:GAME, a Gymnasium id, or your own as module:Name.",
        short="-e", metavar="ID", fixed=True)
    config: Text = _environment(
        "config/collect_deterministic.xml",
        "Collect's config. The default and config/collect_stochastic.xml work from any folder.",
        metavar="FILE", fixed=True)
    env_arg: tuple[str, ...] = _environment(
        (), "An argument for the environment. May be repeated.",
        metavar="KEY=VALUE", repeated=True, fixed=True, read=assignments)
    wrapper: tuple[Text, ...] = _environment(
        (), "A Gymnasium wrapper, also with (KEY=VALUE). May be repeated, innermost first.",
        metavar="MODULE:CLASS", repeated=True, fixed=True)
    train_wrapper: tuple[Text, ...] = _environment(
        (), "A wrapper for training alone, around those of --wrapper, or none. May be repeated.",
        metavar="MODULE:CLASS", repeated=True, read=_code_names)
    remotes: Annotated[tuple[Text, ...], Len(0, 1024)] = _environment(
        (), "One address per worker, handed to its environments as remote=.", short="-r", metavar="A,B")
    num_envs: Annotated[int, between(1, 65_536)] = _environment(8, "Environments per worker.")
    simulator: Literal["auto", "plain", "vector", "envpool"] = _environment(
        "auto", "auto trains on a batched form of the task where there is one, and plain never does. envpool takes "
        "EnvPool's. vector takes the registered one, also for evaluation.", metavar="NAME")
    env_processes: bool = _environment(
        False, "Step each environment in a process of its own. A launch does so if the steps wait.")
    lockstep: bool = _environment(
        True, "Wait for the slowest environment and worker, so that a seed repeats. A launch does not if steps wait.")
    check_env: bool = _environment(True, "Play a few episodes before a new run starts.")
    action_mask: Literal["none", "info", "method", "observation"] = _environment(
        "none", "Where the legal actions are: none, info, method or observation. A launch finds it.",
        metavar="SOURCE", fixed=True)
    max_episode_length: Count = _environment(
        0, "Truncate episodes after this many steps. 0 keeps the environment's own limit.", fixed=True)

    policies: Literal["shared", "role", "agent"] = _agents(
        "shared", "Agents with the same spaces have one policy (shared), one for each role, or one for each agent. "
        "A launch takes role if there are several.", metavar="NAME", fixed=True)
    two_sided: bool = _agents(
        False, "One agent wins where the other loses. A launch finds it out from random games.", fixed=True)
    opponent_pool: Annotated[int, between(0, 1000)] = _agents(
        16, "The most earlier selves that PPO keeps, to play against in a two-sided game.")

    bfloat16: bool = _network(
        False, "Train hidden layers in bfloat16 where the processor has it. Evaluation uses float32.")
    kernels: bool = _network(True, "Use the fast paths for small networks on a CPU. The numbers are the same.")
    init_from: Text | None = _network(
        None, "Start from this checkpoint or run: its environment, algorithm, network and weights.",
        metavar="CHECKPOINT", fixed=True)
    init_encoder: Text | None = _network(
        None, "Start the encoder from this file of a plain state_dict.", metavar="FILE", fixed=True)

    t_max: Annotated[int, between(1, 10_000)] = _learning(10, "Rollout length.", short="-n")
    update_freq: Annotated[int, between(1, 10_000)] = _learning(1, "Rollouts per update.", short="-f")
    gamma: Fraction = _learning(0.99, "Discount per primitive step.", short="-g", affects_score=True)
    ld: Fraction = _learning(1.0, "λ of GAE and of the returns.", short="-ld")
    demos: Text | None = _learning(
        None, "Begin by cloning this Minari dataset. Off-policy algorithms also keep replaying it.", metavar="FOLDER")
    offline: bool = _learning(
        False, "Learn from --demos alone, and count each update as a step. Only evaluation plays.", fixed=True)
    reward_scale: Positive = _learning(1.0, "Multiplies rewards for learning, unless they are normalised.")
    novelty_bonus: NotNegative = _learning(
        0.0, "Added to the reward, for learning, when an observation is new to its episode.")

    max_grad_norm: Positive = _optimiser(40.0, "Each worker clips its whole gradient to this norm.")
    shared: bool = _optimiser(True, "Keep the optimiser's statistics on the servers, not per worker.")

    metric: Text = _evaluation(
        "return", "What counts as the score: return, length, or a number in an episode's last info.",
        metavar="NAME", fixed=True)
    minimize: bool = _evaluation(False, "A lower --metric is better.", fixed=True)
    missing: float | None = _evaluation(None, "What an episode that does not report --metric counts as.", fixed=True)
    eval_freq: Count = _evaluation(
        25_000, "Global steps per epoch. Each is scored, if the tester keeps up. 0 makes 20 epochs of the run.")
    eval_num: Annotated[int, between(1, 10**7)] = _evaluation(20, "Episodes per evaluation.", affects_score=True)
    eval_max_steps: Count = _evaluation(
        0, "Cut evaluation's episodes short after this many steps. 0 does not.", affects_score=True)
    eval_env_arg: tuple[str, ...] = _evaluation(
        (), "An argument for the environment in evaluation only. May be repeated.",
        metavar="KEY=VALUE", repeated=True, affects_score=True, read=assignments)
    eps_eval: Fraction = _evaluation(0.0, "Share of random actions in evaluation.", affects_score=True)

    checkpoint_interval: Positive = _faults(30.0, "Seconds between checkpoints.", metavar="SECONDS")
    keep_last: Annotated[int, between(1, 10**6)] = _faults(3, "Newest checkpoints to keep.")
    keep_best: Annotated[int, between(1, 10**6)] = _faults(1, "Best-scoring checkpoints to keep, best.pt among them.")
    save_replay: bool = _faults(True, "Keep the workers' replay buffers on disk, for a restart or a resume.")
    max_restarts: Annotated[int, between(0, 10**6)] = _faults(
        5, "Fail when a process needs more restarts than this without lasting a minute.")
    hang_timeout: Seconds = _faults(
        120.0, "Restart a process silent for this long. Waiting for a CPU does not count.", metavar="SECONDS")
    stall_timeout: Seconds = _faults(900.0, "Fail after so long without an update or a step.", metavar="SECONDS")
    # fmt: on

    directory: str = "."
    """Where the run was launched. Users' modules are imported from there, and environments work there."""
    collect: dict[str, Any] = field(default_factory=dict)
    """What `config` held at the launch, so that a checkpoint does not need the file."""
    base_alg: str = ""
    """The built-in class that trains, or that a user's extends, where `alg` is not its name."""
    joins_choices: bool = False
    """Whether the algorithm sees a small product of choices as one."""
    options: dict[str, Any] = field(default_factory=dict)
    """The values of the built-in algorithm's own flags."""
    unread: frozenset[str] = frozenset()
    """The general flags that the algorithm has no use for. They keep their defaults, and are not recorded."""

    @classmethod
    def before_defaults(cls, given: Mapping[str, Any], **more: Any) -> Self:
        """With only the general flags that were `given`, which is enough to make the environment."""
        return cls(**{name: value for name, value in given.items() if name in flags_of(Settings)} | more)

    @property
    def values(self) -> dict[str, Any]:
        """Of every flag that applies to this run."""
        return {name: getattr(self, name) for name in flags_of(Settings) if name not in self.unread} | self.options

    def changed(self, **values: Any) -> Self:
        """`dataclasses.replace`, for the algorithm's options too."""
        options = {name: values.pop(name, value) for name, value in self.options.items()}
        return replace(self, options=options, **values)

    @property
    def trains_on_a_variant(self) -> bool:
        """Training returns may then be no guide to the scores."""
        return bool(self.eval_env_arg or self.train_wrapper or self.callback or self.two_sided)

    def for_training(self) -> Self:
        """For the workers' environments. No other has a --train-wrapper."""
        return self.changed(wrapper=(*self.wrapper, *self.train_wrapper), train_wrapper=())

    def for_evaluation(self) -> Self:
        return self.changed(env_arg=by_key(self.env_arg, self.eval_env_arg))

    def to_json(self) -> dict[str, Any]:
        return self.values | {name: getattr(self, name) for name in WORKED_OUT}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        own = {name: values.pop(name) for name in (*flags_of(Settings), *WORKED_OUT) if name in values}
        return cls(**own, options=values, unread=frozenset(flags_of(Settings).keys() - own.keys()))


WORKED_OUT = ("directory", "collect", "base_alg", "joins_choices", "stored_network")
"""The recorded settings that are no flags."""
NAMED_CLASSES = ("wrapper", "train_wrapper", "callback")
"""The settings that list classes of the user's, each as module:Name(KEY=VALUE)."""
NETWORK, OPTIMISER, PLACEMENT = (tuple(flags_of(each)) for each in (NetworkConfig, OptimiserConfig, Placement))
