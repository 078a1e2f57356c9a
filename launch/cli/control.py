"""launch status, stop and presets."""

from rich.table import Table

from launch.cli.follow import report_ending
from launch.runs.stop import stop as stop_run
from launch.state.status import read_status
from launch.views.dashboard import dashboard
from launch.views.payload import print_json
from launch.views.terminal import out
from worker.config.presets import shipped_presets
from worker.run.folder import RunFolder


def status(folder: RunFolder, as_json: bool) -> None:
    current = read_status(folder)
    if as_json:
        print_json(current.to_json())
    else:
        out.print(dashboard(current, out.width), soft_wrap=False)


def stop(folder: RunFolder, launch_id: str | None) -> int:
    if outcome := stop_run(folder, launch_id):
        return report_ending(outcome)
    out.print(f"Nothing is running: the run has {read_status(folder).state}.")
    return 0


def presets() -> None:
    table = Table("preset", "what it trains", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name, description in shipped_presets().items():
        table.add_row(name, description)
    out.print(table, soft_wrap=False)
