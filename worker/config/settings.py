"""The settings of a run: the general ones here, with those that algorithms declare.

This class drives the flags, presets, run.json and the docs.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, make_dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from worker.common.errors import InputError, suggestion
from worker.common.machine import cores
from worker.config.catalogue import ALGORITHMS, ALL_OPTIONS
from worker.config.flags import Flag, Group, long_flag
from worker.config.parsers import (
    BELOW_ONE,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    assignments,
    boolean,
    choice,
    count,
    listed,
    number,
    repeated,
    text,
)
from worker.config.placement import Placement


def _worker_count(value: Any) -> int:
    return cores() if str(value).lower() == "auto" else count(1, 1024)(value)


def _trackers(value: Any) -> tuple[str, ...]:
    names = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
    return () if names in ("none", "") else tuple(dict.fromkeys(listed(choice("wandb", "mlflow"))(names)))


_run = Group("Run")
_ending = Group("Ending")
_environment = Group("Environment")
_network = Group("Network")
_learning = Group("Learning")
_optimiser = Group("Optimiser")
_evaluation = Group("Evaluation")
_faults = Group("Checkpoints and faults")

if TYPE_CHECKING:

    class _AlgorithmOptions:
        def __getattr__(self, name: str) -> Any: ...

else:
    _AlgorithmOptions = make_dataclass("_AlgorithmOptions", [], bases=ALL_OPTIONS[::-1], frozen=True)


# fmt: off
@dataclass(frozen=True)
class Settings(Placement, _AlgorithmOptions):
    alg: str = _run(
        "VPN", choice(*ALGORITHMS, importable=True), f"{', '.join(ALGORITHMS)}, or your own as module:Name.",
        short="-a", metavar="NAME", fixed=True)
    alg_arg: tuple[str, ...] = _run(
        (), assignments, "An option of your own algorithm. May be repeated.",
        metavar="KEY=VALUE", repeated=True, affects_score=True)
    num_workers: int = _run(16, _worker_count, "Worker processes, or auto for one per core.", short="-w")
    num_ps: int = _run(
        4, count(0, 64), "Parameter servers. With 0, workers update shared memory instead.", short="-ps")
    log: str = _run(
        "", text, "The run folder. By default a new one under ./runs, named for the task and algorithm.",
        short="-l", metavar="FOLDER")
    seed: int = _run(0, count(0, 2**32 - 1), "Seed of all randomness.", affects_score=True)
    track: tuple[str, ...] = _run(
        (), _trackers, "Mirror the settings and curves to wandb or mlflow, or to none. May be repeated.",
        metavar="NAME", repeated=True)

    max_step: int = _ending(
        15_000_000, count(0), "Finish after this many global steps. 0 means no limit.", short="-ms")
    max_time: float = _ending(
        0.0, NOT_NEGATIVE, "Finish after this much training time. 0 means no limit.", metavar="SECONDS")
    stop_at: int = _ending(
        0, count(0), "Finish at this step, while schedules still follow --max-step. 0 does not.", metavar="STEP")
    target_score: float | None = _ending(
        None, number(), "Finish on the first checkpoint that reaches this score on fresh episodes too.", metavar="X")

    env_id: str = _environment(
        "maze", text, "maze (Collect), mtsp, openspiel:GAME, a Gymnasium id, or your own as module:Name.",
        short="-e", metavar="ID", fixed=True)
    config: str = _environment(
        "config/collect_deterministic.xml", text,
        "Collect's config. The default and config/collect_stochastic.xml work from any folder.", metavar="FILE",
        fixed=True)
    env_arg: tuple[str, ...] = _environment(
        (), assignments, "An argument for the environment. May be repeated.",
        metavar="KEY=VALUE", repeated=True, fixed=True)
    wrapper: tuple[str, ...] = _environment(
        (), repeated(text), "A Gymnasium wrapper, also with (KEY=VALUE). May be repeated, innermost first.",
        metavar="MODULE:CLASS", repeated=True, fixed=True)
    remotes: tuple[str, ...] = _environment(
        (), listed(text), "One address per worker, handed to its environments as remote=.",
        short="-r", metavar="A,B")
    num_envs: int = _environment(8, count(1, 65_536), "Environments per worker.")
    env_processes: bool = _environment(False, boolean, "Step each environment in a process of its own.")
    check_env: bool = _environment(True, boolean, "Play a few episodes before a new run starts.")
    action_mask: str = _environment(
        "none", choice("none", "info", "method", "observation"),
        "Where the legal actions are: none, info, method or observation. The check finds it.",
        metavar="SOURCE", fixed=True)
    max_episode_length: int = _environment(
        0, count(0), "Truncate episodes after this many steps. 0 keeps the environment's own limit.", fixed=True)
    normalize: bool = _environment(
        False, boolean, "Standardise observations by running statistics that all workers share.", fixed=True)
    normalize_by_plane: bool = _environment(
        False, boolean, "With --normalize, all pixels of an image's plane share one mean and variance.", fixed=True)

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
    activation: str = _network(
        "elu", choice("elu", "relu", "tanh"), "elu, relu or tanh, after each layer of CNN and MLP.",
        metavar="NAME", fixed=True)
    bfloat16: bool = _network(
        False, boolean, "Train hidden layers in bfloat16 where the processor has it. Evaluation uses float32.")
    kernels: bool = _network(
        True, boolean, "Run small networks on a CPU in C, if there is a compiler. The numbers are the same.")
    init_from: str | None = _network(
        None, text, "Start from the network and weights of this checkpoint or run.", metavar="CHECKPOINT", fixed=True)

    t_max: int = _learning(10, count(1, 10_000), "Rollout length.", short="-n")
    update_freq: int = _learning(1, count(1, 10_000), "Rollouts per update.", short="-f")
    gamma: float = _learning(0.98, FRACTION, "Discount per primitive step.", short="-g", affects_score=True)
    ld: float = _learning(1.0, FRACTION, "λ of GAE and of the returns.", short="-ld")
    reward_scale: float = _learning(1.0, POSITIVE, "Multiplies rewards for learning. Scores stay raw.")
    novelty_bonus: float = _learning(
        0.0, NOT_NEGATIVE, "Added to the reward, for learning, when an observation is new to its episode.")
    max_grad_norm: float = _learning(40.0, POSITIVE, "Each worker clips its whole gradient to this norm.")

    optimizer: str = _optimiser(
        "adam", choice("adam", "adamw", "rmsprop", "sgd", "muon"),
        "adam, adamw, rmsprop, sgd, or muon, whose statistics are always per worker.", metavar="NAME")
    lr: float = _optimiser(1e-4, POSITIVE, "Learning rate at the start.", short="-lr")
    lr_schedule: str = _optimiser(
        "exponential", choice("exponential", "step", "linear", "cosine", "constant"),
        "exponential and step follow --decay. linear and cosine reach 0 as the run ends. Or constant.",
        metavar="NAME")
    decay: float = _optimiser(0.95, number(0, 1, above=True), "Factor on the rate per --decay-step.")
    decay_step: int = _optimiser(1_000_000, count(1), "Global steps in which the rate falls by --decay.")
    betas: tuple[float, float] = _optimiser(
        (0.9, 0.999), listed(BELOW_ONE, 2, 2), "Adam's betas. The first is also Muon's momentum.", metavar="X,X")
    alpha: float = _optimiser(0.99, BELOW_ONE, "RMSprop's smoothing constant.")
    momentum: float = _optimiser(0.0, BELOW_ONE, "Momentum of RMSprop and SGD.")
    optimizer_eps: float = _optimiser(1e-8, POSITIVE, "Added to the denominator of Adam and RMSprop.")
    weight_decay: float = _optimiser(0.0, NOT_NEGATIVE, "Weight decay, as in torch.optim.")
    shared: bool = _optimiser(True, boolean, "Keep the optimiser's statistics on the servers, not per worker.")

    eval_freq: int = _evaluation(250_000, count(1), "Global steps per epoch. Each is scored, if the tester keeps up.")
    eval_num: int = _evaluation(2000, count(1, 10**7), "Episodes per evaluation.", affects_score=True)
    eval_max_steps: int = _evaluation(
        0, count(0), "Cut evaluation's episodes short after this many steps. 0 does not.", affects_score=True)
    eval_env_arg: tuple[str, ...] = _evaluation(
        (), assignments, "An argument for the environment in evaluation only. May be repeated.",
        metavar="KEY=VALUE", repeated=True, affects_score=True)
    eps_eval: float = _evaluation(0.0, FRACTION, "Share of random actions in evaluation.", affects_score=True)

    checkpoint_interval: float = _faults(30.0, POSITIVE, "Time between checkpoints.", metavar="SECONDS")
    keep_last: int = _faults(3, count(1, 10**6), "Newest checkpoints to keep.")
    keep_best: int = _faults(1, count(1, 10**6), "Best-scoring checkpoints to keep, best.pt among them.")
    save_replay: bool = _faults(True, boolean, "Keep the workers' replay memories on disk, for a restart or a resume.")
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

    def changed(self, **values: Any) -> Self:
        """`dataclasses.replace`, which type checkers also allow for the algorithms' options."""
        return replace(self, **values)

    def for_evaluation(self) -> Self:
        arguments = layered({"env_arg": self.env_arg}, {"env_arg": self.eval_env_arg})
        return self.changed(branch=self.eval_branch or self.branch, **arguments)

    def scores_as(self, other: Self) -> bool:
        """Whether evaluations under both can be compared."""
        return all(getattr(self, name) == getattr(other, name) for name, flag in FLAGS.items() if flag.affects_score)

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
_IN_ORDER = sorted(fields(Settings), key=lambda f: (f.name in PLACEMENT, f.name not in Settings.__annotations__))
FLAGS: dict[str, Flag] = {f.name: f.metadata["flag"] for f in _IN_ORDER if f.metadata}
KEYED = tuple(name for name, flag in FLAGS.items() if flag.parse is assignments)
"""The settings whose values are KEY=VALUE."""
_SPELLINGS = {name: name for name in FLAGS} | {flag.short[1:]: name for name, flag in FLAGS.items() if flag.short}


def setting_spelled(spelling: str) -> str | None:
    """The setting that a flag's long or short name stands for, in any letter case and with or without its dashes."""
    return _SPELLINGS.get(spelling.strip().lstrip("-").lower().replace("-", "_"))


def parse_value(name: str, value: Any, typed_as: str | None = None) -> Any:
    """A user's value for a setting, checked and converted."""
    if name not in FLAGS:
        raise InputError(f"there is no setting {name!r}.{suggestion(setting_spelled(name) or name, FLAGS)}")
    if value is None and getattr(Settings, name) is None:
        return None
    try:
        return FLAGS[name].parse(value)
    except InputError as error:
        raise InputError(f"{typed_as or long_flag(name)}: {error}") from None


def parse_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: parse_value(name, value) for name, value in values.items()}


def layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Each key of a `KEYED` setting counts as a value of its own."""
    merged = {name: value for layer in layers for name, value in layer.items()}
    for name in merged.keys() & KEYED:
        by_key = {text.partition("=")[0]: text for layer in layers for text in layer.get(name, ())}
        merged[name] = tuple(by_key.values())
    return merged


def show_value(value: Any) -> str:
    """A setting as a user would type it."""
    if isinstance(value, tuple):
        return ",".join(map(show_value, value))
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def as_arguments(values: Mapping[str, Any]) -> list[str]:
    """The flags that set these values."""
    arguments = []
    for name, value in values.items():
        if isinstance(value, bool):
            arguments.append(long_flag(name if value else f"no_{name}"))
        elif value is not None:
            for item in value if FLAGS[name].repeated else [value]:
                arguments += [FLAGS[name].short or long_flag(name), show_value(item)]
    return arguments
