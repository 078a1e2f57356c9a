"""A Collect position in the terminal, with what the policy intends."""

from dataclasses import replace

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from worker.algorithms.parts.action_values import ActionValuePolicy
from worker.algorithms.vpn.networks import PlanningNetwork
from worker.algorithms.vpn.planning import best_line
from worker.envs.collect.env import Arrays, CollectVectorEnv
from worker.envs.collect.mazes import moves
from worker.envs.collect.rules import take_options
from worker.evaluation.agent import Agent, as_tensors

_ARROWS = "↑→↓←"
_CELLS = {"#": ("██", "bright_black"), ".": ("  ", ""), "o": ("o ", "bold blue"), "x": ("x ", "bold yellow")}


def position(agent: Agent, env: CollectVectorEnv, observation: Arrays, score: float, is_over: bool) -> RenderableType:
    network, line = agent.network, []
    notes = [Text(f"time {env.mazes.time[0]} of {env.config.time}   score {score:.1f}"), Text()]
    if isinstance(network, ActionValuePolicy) and not is_over:
        state, _ = agent.module.encode(as_tensors(observation), agent.memory)
        values = network.action_values(state)[0].tolist()
        for arrow, value in zip(_ARROWS, values, strict=True):
            text = f"{arrow} {value:6.2f}" if np.isfinite(value) else f"{arrow} pruned"
            notes.append(Text(text, "bold green" if value == max(values) else ""))
        if isinstance(network, PlanningNetwork):
            line = best_line(network.expand, state, network.settings.branch, len(_ARROWS))
            notes += [Text(), Text(f"plan {' '.join(_ARROWS[option] for option in line)}", "green")]
    side_by_side = Table.grid(padding=(0, 3))
    side_by_side.add_row(_grid(env, _path(env, line)), Group(*notes))
    return side_by_side


def _path(env: CollectVectorEnv, line: list[int]) -> dict[int, str]:
    """An arrow for each cell that the options would enter without noise. The planner never sees this."""
    config, only = replace(env.config, p_stop=0, p_slip=0, p_goal=0), np.zeros(1, int)
    maze, arrows = env.mazes[only], dict[int, str]()
    for option in line:
        start, step = int(maze.agent[0]), int(moves(maze.size)[option])
        outcome = take_options(maze, only, np.array([option]), config, 1.0, np.random.default_rng(0))
        arrows = dict.fromkeys(range(start + step, int(maze.agent[0]) + step, step), _ARROWS[option]) | arrows
        if outcome.terminated[0]:
            break
    return arrows


def _grid(env: CollectVectorEnv, arrows: dict[int, str]) -> Text:
    text = Text()
    for cell, kind in enumerate("".join(env.mazes.layout())):
        symbol, style = _CELLS[kind]
        if cell in arrows and kind != "o":
            symbol, style = (f"{arrows[cell]} ", "green") if kind == "." else (f"x{arrows[cell]}", style)
        text.append("\n" if cell and cell % env.mazes.size == 0 else "").append(symbol, style)
    return text
