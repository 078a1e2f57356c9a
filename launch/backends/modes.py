"""The table of back ends."""

from launch.backends.background import Child, Nohup
from launch.backends.base import Backend, Job
from launch.backends.slurm import Slurm
from launch.backends.tmux import Tmux
from worker.common.errors import InputError
from worker.run.folder import RunFolder
from worker.settings import Settings

BACKENDS: dict[str, type[Backend]] = {"tmux": Tmux, "nohup": Nohup, "child": Child, "slurm": Slurm}


def backend_for(settings: Settings, launch_id: str = "") -> Backend:
    if settings.mode not in BACKENDS:
        raise InputError(f"--mode: expected one of {', '.join(BACKENDS)}, but got {settings.mode!r}")
    return BACKENDS[settings.mode](settings, launch_id)


def submitted_job(folder: RunFolder) -> Job | None:
    return next((job for backend in BACKENDS.values() if (job := backend.submitted_job(folder))), None)


def live_job(folder: RunFolder) -> Job | None:
    job = submitted_job(folder)
    return job if job and job.is_live else None
