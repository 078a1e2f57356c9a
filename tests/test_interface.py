"""What docs/interface.md calls stable stays as it was released."""

import inspect
import pkgutil
import re
from pathlib import Path

import pytest
from parts import make_learner

import launch.cli.commands  # Declares the commands.
from launch.cli.options import COMMANDS, parameters_of
from launch.sweeps.folder import SweepFolder
from ps.messages import Progress
from worker.config.flags import long_flag
from worker.config.presets import shipped_presets
from worker.config.settings import FLAGS, Settings, show_value
from worker.run.folder import RunFolder

ROOT = Path(__file__).parent.parent
RELEASED = (ROOT / "tests" / "fixtures" / "interface.txt").read_text().splitlines()
PYTHON = [line.removeprefix("python ") for line in RELEASED if line.startswith("python ")]


def command_line():
    for command in COMMANDS:
        yield f"command {command}"
        parameters = parameters_of(command)
        for position, argument in enumerate(each for each in parameters if each.param_type_name == "argument"):
            yield f"command {command} argument {position} {argument.metavar}"
        for option in (each for each in parameters if each.param_type_name == "option"):
            if Settings not in COMMANDS[command].flags or option.name not in FLAGS:
                yield from (f"command {command} {spelling}" for spelling in (*option.opts, *option.secondary_opts))
    for name, flag in FLAGS.items():
        yield f"setting {long_flag(name)} = {show_value(getattr(Settings, name))}".strip()
        if flag.short:
            yield f"setting {long_flag(name)} is {flag.short}"
        if not flag.fixed:
            yield f"setting {long_flag(name)} may change"
    yield from (f"preset {name}" for name in shipped_presets())


def test_the_command_line_is_as_released():
    released, now = {line for line in RELEASED if not line.startswith("python ")}, set(command_line())
    assert not released - now, "users rely on these"
    assert not now - released, "add these to fixtures/interface.txt, if they are meant to stay for good"


@pytest.mark.parametrize("line", PYTHON)
def test_a_python_name_takes_its_released_arguments(line):
    name, arguments = re.fullmatch(r"([\w.]+)(?:\((.*)\))?", line).groups()
    owner, _, attribute = name.rpartition(".")
    if arguments is None:
        assert hasattr(instances()[owner.rpartition(".")[2]], attribute)
        return
    released = arguments.split(", ") if arguments else []
    signature = inspect.signature(pkgutil.resolve_name(name))
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    assert [each.name for each in parameters[: len(released)]] == released
    assert all(each.default is not each.empty or each.kind is each.VAR_KEYWORD for each in parameters[len(released) :])


def test_the_manual_lists_each_python_name():
    page = (ROOT / "docs" / "interface.md").read_text()
    assert not [line for line in PYTHON if not re.search(rf"[`.]{re.escape(line.rpartition('.')[2])}[`(]", page)]


def instances():
    learner = make_learner(env_id="CartPole-v1", alg="A3C", h_dim=(2,))
    policy, actor = learner.policy, learner.actor
    found = {"Learner": learner, "Policy": policy, "Task": policy.task, "Encoder": policy.encoder, "Actor": actor}
    found |= {"launch": launch, "Run": launch.Run(RunFolder("run")), "Sweep": launch.Sweep(SweepFolder("sweep"))}
    return found | {"Rollout": actor.rollout(1, None), "Progress": Progress()}
