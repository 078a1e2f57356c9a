"""launch play."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from launch.cli.recording import RENDERING_ADVICE, record
from launch.views.plan import as_text, beside, plan_lines
from launch.views.terminal import out
from worker.algorithms.vpn.planner import Planner, WeighedAction, best_line
from worker.common.directories import working_in
from worker.common.errors import InputError
from worker.common.nested import parts_of
from worker.envs.conforming import one_number
from worker.envs.episodes import LONGEST_EPISODE
from worker.envs.families import family_of
from worker.envs.family import Moment
from worker.evaluation.agent import Agent
from worker.run.scores import score_text
from worker.training.devices import threads_as_asked


class Frame(NamedTuple):
    moment: Moment
    weighed: list[WeighedAction]


@threads_as_asked()
def run(agent: Agent, episodes: int, seed: int, file: Path | None) -> None:
    file, agent.takes_batches = file and file.absolute(), False
    with working_in(agent.network.settings.directory):
        _watch(agent, episodes, seed, file)


def _watch(agent: Agent, episodes: int, seed: int, file: Path | None) -> None:
    settings = agent.network.settings
    family = family_of(settings)
    if family.can_duel and not file:
        family.duel(agent, episodes, seed)
        return
    env = family.make_watchable("rgb_array" if file else "ansi")
    if env is None:
        advice = "has no render mode rgb_array" if file else "cannot be shown as text. Try --gif FILE.gif"
        raise InputError(f"{settings.env_id} {advice}")
    with closing(env):
        played = _play(agent, env, episodes, seed)
        if file:
            record(
                (_with_plan(agent, _picture(env), frame) for frame in played), env.metadata.get("render_fps", 30), file
            )
        else:
            _show(agent, env, played)


def _play(agent: Agent, env: gym.Env, episodes: int, seed: int) -> Iterator[Frame]:
    settings, family = agent.network.settings, family_of(agent.network.settings)
    longest = settings.eval_max_steps or settings.max_episode_length or LONGEST_EPISODE
    for episode in range(episodes):
        agent.reset()
        act = family.player(agent, env)
        (observation, info), score, length, is_over = env.reset(seed=seed + episode), 0.0, 0, False
        while not is_over:
            values, weighed = family.intentions(agent, env, observation, info or {})
            yield Frame(Moment(score, values, best_line(weighed)), weighed)
            observation, reward, terminated, truncated, info = env.step(act(observation, info or {}))
            score, length = score + one_number(reward, "reward"), length + 1
            is_over = terminated or truncated or length == longest
        yield Frame(Moment(score, [], []), [])
        out.print(f"Episode {episode + 1} scored {score_text(score)} in {length:,} steps.")


def _picture(env: gym.Env) -> Any:
    try:
        return env.render()
    except Exception as error:  # Each renderer fails in its own way.
        advice = f" {RENDERING_ADVICE}" if "mujoco" in sys.modules or "OpenGL" in sys.modules else ""
        raise InputError(f"the environment cannot render: {type(error).__name__}: {error}{advice}") from None


def _with_plan(agent: Agent, picture: Any, frame: Frame) -> Any:
    if not isinstance(agent.network, Planner):
        return picture
    return beside(picture, plan_lines(frame.weighed, partial(_action_name, agent)))


def _action_name(agent: Agent, index: int) -> str:
    """As the environment gets it, unless its family has names."""
    if names := family_of(agent.network.settings).action_names:
        return names[index]
    action = agent.network.task.actions.decode(np.array([index]), np)
    return ",".join(str(number) for part in parts_of(action) for number in np.ravel(part))


def _show(agent: Agent, env: gym.Env, played: Iterator[Frame]) -> None:
    def picture(frame: Frame) -> RenderableType:
        lines = plan_lines(frame.weighed, partial(_action_name, agent))
        plan = (Text(as_text(line), "green" if line[1] else "") for line in lines)
        return Group(family_of(agent.network.settings).draw(env, frame.moment), *plan)

    if not out.is_terminal:
        for frame in played:
            out.print(picture(frame), "", soft_wrap=False)
        return
    with Live(console=out, auto_refresh=False) as live:
        for frame in played:
            live.update(picture(frame), refresh=True)
            time.sleep(1 / env.metadata.get("render_fps", 4))
