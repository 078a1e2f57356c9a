"""launch check."""

from dataclasses import asdict
from typing import Any

from rich.table import Column, Table
from rich.text import Text

from launch.runs.env_check import check_environment
from launch.views.payload import print_json
from launch.views.terminal import out
from worker.evaluation.probe import Report
from worker.settings import Settings

_MASKS = {"info": 'info["action_mask"]', "method": "action_masks()", "observation": 'observation["action_mask"]'}


def run(given: dict[str, Any], as_json: bool) -> None:
    report, _ = check_environment(given)
    if as_json:
        return print_json(asdict(report))
    table = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in _rows(report).items():
        if value:
            table.add_row(name, Text(value))
    out.print(f"{given.get('env_id', Settings.env_id)} works.", style="green")
    out.print(table, soft_wrap=False)
    for warning in report.warnings:
        out.print(Text(warning, "yellow"))


def _rows(report: Report) -> dict[str, str | None]:
    played = f"no episode ended in {report.steps:,} steps" if report.steps else None
    if report.episodes:
        played = (
            f"return {report.random_return:,.4g} and length {report.episode_length:,.1f}, "
            f"over {report.episodes:,} episodes"
        )
    repeats = {True: "yes", False: "no: draw from self.np_random, after super().reset(seed=seed)", None: None}
    return {
        "Observations": report.observation_space,
        "Actions": report.action_space,
        "Action mask": _MASKS.get(report.action_mask),
        "Agents": f"{report.agents:,}{', in turns' * report.takes_turns}" if report.agents > 1 else None,
        "Policies": "\n".join(f"{name}: {', '.join(agents)}" for name, agents in report.policies.items()),
        "Two-sided": "yes: one wins where the other loses" if report.found.get("two_sided") else None,
        "Steps per second": f"{report.steps_per_second:,.0f}, with one instance" if report.steps_per_second else None,
        "Waits": f"{1000 * report.seconds_waiting:,.0f} ms for each step" if "lockstep" in report.found else None,
        "Random policy": played,
        "A seed repeats": repeats[report.seed_repeats],
        "Algorithms": ", ".join(report.algorithms),
    }
