"""launch status, stop and presets."""

import json

from rich.table import Table

from launch.backends import slurm
from launch.backends.signalling import wait_until
from launch.cli.follow import report_ending
from launch.state.presence import is_live
from launch.state.status import read_status
from launch.supervision.shutdown import shut_down, stop_run
from launch.views.dashboard import dashboard
from launch.views.terminal import out
from worker.common.errors import InputError
from worker.config.presets import shipped_presets
from worker.run.folder import KILLED, Ending, RunFolder


def status(folder: RunFolder, as_json: bool) -> None:
    current = read_status(folder)
    if as_json:
        print(json.dumps(current.to_json(), indent=2))
    else:
        out.print(dashboard(current, out.width), soft_wrap=False)


def stop(folder: RunFolder, launch_id: str | None) -> int:
    if launch_id and folder.read_run().launch_id != launch_id:
        raise InputError(f"{folder.path} now holds another launch, which was left alone")
    # A launch that is under way has not yet started what must be stopped.
    wait_until(lambda: folder.live_processes() or folder.launch_lock.holder() is None, 30)
    job = slurm.submitted_job(folder)
    if not (job and job.may_return) and not is_live(folder):
        out.print(f"Nothing is running: the run has {read_status(folder).state}.")
        if any(map(folder.is_running, folder.agents())):
            shut_down(folder, KILLED)
        folder.remove_shared_memory()
        return 0
    stop_run(folder, Ending("stopped", "asked to stop"))
    wait_until(lambda: folder.launch_lock.holder() is None, 5)
    return report_ending(read_status(folder))


def presets() -> None:
    table = Table("preset", "what it trains", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for name, description in shipped_presets().items():
        table.add_row(name, description)
    out.print(table, soft_wrap=False)
