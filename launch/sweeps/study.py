"""study.jsonl: Optuna's journal of each trial's values and, once it is settled, its result."""

import os
from dataclasses import replace
from typing import Any

from launch.sweeps.definition import SweepDefinition, Values
from launch.sweeps.folder import SweepFolder
from launch.sweeps.optional_optuna import journal, optuna
from launch.sweeps.sampling import as_parameters, distributions
from launch.sweeps.trials import Trial
from worker.common.errors import InputError
from worker.run.scores import Score

_NAME = "sweep"
_State = optuna.trial.TrialState
_STATES = {"finished": _State.COMPLETE, "pruned": _State.PRUNED, "failed": _State.FAIL}
_RESULT = ("state", "reason", "step", "seconds", "fraction_done", "scores", "gpu")


class _NoLock(journal.JournalFileOpenLock):
    """There is one writer: the scheduler, or the launch before it. Optuna's lock file would outlive a killed one."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Study:
    def __init__(self, folder: SweepFolder, sweep: SweepDefinition) -> None:
        self._sweep = sweep
        self._settled: dict[int, Trial] = {}
        try:
            folder.study.stat()  # Optuna would create a missing one.
            self._storage = _open(folder)
            self._id = self._storage.get_study_id_from_name(_NAME)
            self.trials()
        except (OSError, ValueError, KeyError, TypeError, AssertionError) as error:  # Optuna asserts known operations.
            raise InputError(f"cannot read {folder.study}: {error!r}") from None

    @staticmethod
    def prepare(folder: SweepFolder) -> None:
        """Creates the study, or drops the half of a line that a crash or a full disk left at its end."""
        if folder.study.exists():
            os.truncate(folder.study, folder.study.read_bytes().rfind(b"\n") + 1)
        if not (storage := _open(folder)).get_all_studies():
            optuna.create_study(storage=storage, study_name=_NAME, direction="maximize")

    def trials(self) -> list[Trial]:
        """In the order of their numbers. Of one that is not settled, only the values are known here."""
        return [self._trial(stored) for stored in self._storage.get_all_trials(self._id, deepcopy=False)]

    def add(self, values: Values) -> None:
        """In one line of the journal, so that no kill leaves half a trial."""
        axes = self._sweep.axes
        parameters = as_parameters(axes, values)
        trial = optuna.trial.create_trial(state=_State.RUNNING, params=parameters, distributions=distributions(axes))
        self._storage.create_new_trial(self._id, trial)

    def settle(self, trial: Trial) -> None:
        """The scores are copied, so that a trial's folder can be deleted."""
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)
        self._storage.set_trial_user_attr(trial_id, "result", {name: getattr(trial, name) for name in _RESULT})
        if trial.score is None or trial.state == "failed":
            self._storage.set_trial_state_values(trial_id, _State.FAIL)
        else:
            self._storage.set_trial_state_values(trial_id, _STATES[trial.state], [trial.score])

    def _trial(self, stored: Any) -> Trial:
        if stored.number in self._settled:
            return self._settled[stored.number]
        trial = Trial(stored.number, {axis.name: str(stored.params[axis.name]) for axis in self._sweep.axes})
        if not stored.state.is_finished():
            return trial
        result = stored.user_attrs["result"]
        result = result | {"scores": [Score(*row) for row in result["scores"]]}
        self._settled[trial.number] = replace(trial, **result, is_settled=True)
        return self._settled[trial.number]


def _open(folder: SweepFolder) -> Any:
    path = str(folder.study)
    return optuna.storages.JournalStorage(journal.JournalFileBackend(path, _NoLock(path)))
