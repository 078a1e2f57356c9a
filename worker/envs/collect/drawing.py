"""A Collect position in the terminal, with what the policy intends."""

from dataclasses import replace

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from worker.envs.collect.env import CollectVectorEnv
from worker.envs.collect.mazes import moves
from worker.envs.collect.rules import take_options
from worker.envs.family import Moment

_ARROWS = "↑→↓←"
_CELLS = {"#": ("██", "bright_black"), ".": ("  ", ""), "o": ("o ", "bold blue"), "x": ("x ", "bold yellow")}


def position(env: CollectVectorEnv, moment: Moment) -> RenderableType:
    notes = [Text(f"time {env.mazes.time[0]} of {env.config.time}   score {moment.score:.1f}"), Text()]
    for arrow, value in zip(_ARROWS, moment.action_values, strict=False):
        text = f"{arrow} {value:6.2f}" if np.isfinite(value) else f"{arrow} pruned"
        notes.append(Text(text, "bold green" if value == max(moment.action_values) else ""))
    if moment.plan:
        notes += [Text(), Text(f"plan {' '.join(_ARROWS[option] for option in moment.plan)}", "green")]
    side_by_side = Table.grid(padding=(0, 3))
    side_by_side.add_row(_grid(env, _path(env, moment.plan)), Group(*notes))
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
