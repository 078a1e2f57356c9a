"""A new run that goes on from where another has ended, under other settings."""

import shutil
import uuid
from dataclasses import replace
from typing import Any

from launch.runs.configure import resumed_settings
from worker.common.files import link_or_copy
from worker.run.contents import DISCARDED
from worker.run.folder import RunFolder
from worker.run.state import Ending


def branch(source: RunFolder, target: RunFolder, given: dict[str, Any]) -> None:
    """The `target` appears whole or not at all, as a stopped run that a resume starts."""
    run = source.read_run()
    settings = resumed_settings(run.settings, given).changed(log=str(target.path))
    draft = RunFolder(target.path.with_name(DISCARDED + target.path.name))
    shutil.rmtree(draft.path, ignore_errors=True)
    try:
        draft.state.mkdir(parents=True)
        for part in (source.checkpoints, *source.all_worker_states()):
            shutil.copytree(part, draft.path / part.name, copy_function=link_or_copy)
        shutil.copytree(source.events, draft.events)
        shutil.copy(source.scores, draft.path)
        for record in (source.scoreboard, source.progress.path, *source.state.glob("*-starts.json")):
            shutil.copy(record, draft.state)
        draft.write_run(replace(run, settings=settings, launch_id=uuid.uuid4().hex))
        draft.end(Ending("stopped", f"it was branched from {source.path.name}"))
        draft.path.rename(target.path)
    finally:
        shutil.rmtree(draft.path, ignore_errors=True)
