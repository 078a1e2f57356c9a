"""Deciding, twice a second, which trials start, which are pruned, and which have a result."""

import contextlib
import logging
import os
import shutil
import time
from dataclasses import dataclass, replace

import psutil

from launch.backends.signalling import is_alive, kill_after_grace
from launch.supervision.shutdown import shut_down
from launch.sweeps import trial_runs
from launch.sweeps.admission import Needs, Reservation, freest_gpu, needs_of, shortage
from launch.sweeps.definition import SweepDefinition, describe
from launch.sweeps.folder import PRUNED, Queue, SweepFolder, TrialLaunch, trial_name
from launch.sweeps.machine import FreeResources, ResourceMonitor, free_gpu_memory
from launch.sweeps.pruning import reason_to_prune
from launch.sweeps.sampling import next_trial
from launch.sweeps.status import Observer
from launch.sweeps.trials import Trial, gist
from worker.algorithms.catalogue import spec_of
from worker.common.errors import InputError
from worker.common.flags import flags_of
from worker.run.scores import score_text
from worker.run.state import KILLED, Ending
from worker.settings import Settings

log = logging.getLogger(__name__)

_SECONDS_TO_SHOW_LOAD = 3.0
_SECONDS_WITHOUT_MONITOR = 10.0


@dataclass
class Slot:
    """Held by a trial from its launch until its last process is gone."""

    launcher: psutil.Process | None
    gpu: int | None
    starting_at: float
    """When it was last seen starting."""
    supervised_at: float
    """When it was last seen with a launcher or a monitor."""


class Scheduler:
    """Takes over the trials that are live, and gives every other unsettled one a single turn."""

    def __init__(self, folder: SweepFolder) -> None:
        self.observer = Observer(folder)
        self._folder, self._sweep, self._study = folder, self.observer.definition, self.observer.study
        self._resources = ResourceMonitor()
        self._slots: dict[int, Slot] = {}
        self._had_turn: set[int] = set()
        self._peak_memory = 0
        self._curves_judged: list[tuple[int, int, str]] = []
        self._drawn: dict[tuple[int, ...], Trial | None] = {}

    def tick(self) -> Ending | None:
        """Returns how the sweep ends, once nothing is left to do."""
        # Before the look, so that a launcher cannot come and go unseen.
        launching = {number for number, slot in self._slots.items() if _is_launching(slot)}
        trials = self.observer.trials()
        for number in sorted({*self._study.unsettled, *launching}):
            trial = trials[number] = (
                replace(trials[number], state="starting") if number in launching else trials[number]
            )
            if trial.is_live:
                self._supervise(trial, number in launching)
            else:
                trials[number] = self._wind_up(trial)
        self._prune(trials)
        self._admit(trials)
        return None if self._slots else _ending(self._sweep, self.observer.trials())

    def leave(self) -> None:
        """After a finish, the only live runs are those that their user has resumed."""
        if (ending := self._folder.ending()) is None or ending.state != "finished":
            trial_runs.stop_trials(self._folder)
        kill_after_grace([slot.launcher for slot in self._slots.values() if slot.launcher], trial_runs.SECONDS_TO_LEAVE)

    def _supervise(self, trial: Trial, is_launching: bool) -> None:
        now, run = time.monotonic(), self._folder.run(trial.number)
        slot = self._slots.setdefault(trial.number, Slot(None, trial.gpu, now, now))
        self._had_turn.add(trial.number)
        self._peak_memory = max(self._peak_memory, trial.memory)
        if trial.state == "starting":
            slot.starting_at = now
        if is_launching or self._folder.launcher_lock(trial.number).holder() or run.lock("monitor").holder():
            slot.supervised_at = now
        elif now - slot.supervised_at > _SECONDS_WITHOUT_MONITOR and run.live_processes():
            # Nothing else would restart its workers, or notice that it hangs.
            log.warning("%s lost its monitor.", trial_name(trial.number))
            if run.is_over():
                shut_down(run, KILLED)
            else:
                slot.launcher = trial_runs.start_launcher(self._folder, trial.number, TrialLaunch(is_resume=True))

    def _wind_up(self, trial: Trial) -> Trial:
        slot = self._slots.pop(trial.number, None)
        refusal = self._folder.trial_launch(trial.number).read().refusal if slot else None
        if slot and trial.state == "waiting" and not self._folder.ending():  # Its launcher left no run behind.
            trial = replace(trial, state="failed", reason=refusal or KILLED.reason, gpu=slot.gpu)
        # One that was stopped or killed has nothing wrong with it, and goes on when the sweep is resumed.
        is_final = trial.state in ("finished", "pruned", "failed") and trial.reason != KILLED.reason
        if is_final:
            self._study.settle(trial)
            trial = replace(trial, is_settled=True)
            self._had_turn.add(trial.number)
        elif refusal:
            log.warning("%s could not be resumed: %s", trial_name(trial.number), refusal)
        if is_final or slot:
            score = "" if trial.score is None else f" with the score {score_text(trial.score)}"
            log.info("%s %s%s: %s", trial_name(trial.number), trial.state, score, gist(trial.reason))
            self._folder.run(trial.number).remove_shared_memory()
        return trial

    def _prune(self, trials: list[Trial]) -> None:
        if not self._sweep.limits.prune or self._sweep.search.pbt:
            return
        live = [trials[number] for number in self._slots]
        curves = [(trial.number, len(trial.scores), trial.state) for trial in live]
        if curves == self._curves_judged:
            return
        self._curves_judged = curves
        for trial in live:
            if trial.state == "running" and not (run := self._folder.run(trial.number)).ending():
                with contextlib.suppress(InputError):  # A damaged run is no reason to end the others.
                    if reason := reason_to_prune(trial, run.read_run().settings, trials, self._sweep):
                        run.end(Ending("stopped", PRUNED + reason))

    def _admit(self, trials: list[Trial]) -> None:
        resources, waiting_for = self._resources.read(), None
        queue = [trials[number] for number in self._study.unsettled if number not in self._had_turn]
        while not self._folder.ending() and (queue or len(trials) < self._sweep.total):
            if not (trial := queue.pop(0) if queue else self._next_trial(trials)):
                waiting_for = "the rest of its parents' generation"
                break
            needs, reservations = self._needs(trial), [self._reservation(trials[number]) for number in self._slots]
            waiting_for = shortage(needs, reservations, resources, self._sweep.limits)
            if self._sweep.gpus and not waiting_for and not resources.gpu_memory:
                resources = self._with_gpus(resources)
                waiting_for = shortage(needs, reservations, resources, self._sweep.limits)
            if waiting_for:
                break
            if trial.number == len(trials):
                self._study.add(trial)
                trials.append(trial)
                self._drop_old_memories(trial)
            self._start(
                trial, freest_gpu(reservations, resources), None if trial.parent is None else trials[trial.parent]
            )
            trials[trial.number] = replace(trial, state="starting")
        self._folder.queue.write(Queue(waiting_for))

    def _next_trial(self, trials: list[Trial]) -> Trial | None:
        """While it waits for room it is drawn again whenever a trial ends, so that the sampler sees that score."""
        unsettled = (
            sum(not each.is_settled for each in trials[-self._sweep.population :]) if self._sweep.search.pbt else 0
        )
        occasion = len(trials), len(self._slots), unsettled
        if occasion not in self._drawn:
            self._drawn = {occasion: next_trial(self._sweep, trials)}
        return self._drawn[occasion]

    def _drop_old_memories(self, trial: Trial) -> None:
        """Those of two generations before, which nobody will go on from. Each may be gigabytes."""
        if (trial.generation or 0) >= 2:
            for states in self._folder.run(trial.number - 2 * self._sweep.population).all_worker_states():
                shutil.rmtree(states, ignore_errors=True)

    def _start(self, trial: Trial, gpu: int | None, parent: Trial | None) -> None:
        request, now = trial_runs.launch_for(self._folder, self._sweep, trial, gpu, parent), time.monotonic()
        self._slots[trial.number] = Slot(trial_runs.start_launcher(self._folder, trial.number, request), gpu, now, now)
        self._had_turn.add(trial.number)
        verb, where = "resumes" if request.is_resume else "starts", "" if gpu is None else f" on GPU {gpu}"
        where += f" from {trial_name(parent.number)}" if parent else ""
        log.info("%s %s%s: %s", trial_name(trial.number), verb, where, describe(trial.values))

    def _needs(self, trial: Trial) -> Needs:
        given = self._sweep.processes | self._sweep.given_for(trial.values)
        settings = Settings.before_defaults(given)
        options = spec_of(settings).options
        others = options(**{name: given[name] for name in flags_of(options) if name in given}).processes()
        return needs_of(settings, len(others), self._sweep.limits, self._sweep.replay_bytes, self._peak_memory)

    def _reservation(self, trial: Trial) -> Reservation:
        slot = self._slots[trial.number]
        is_starting = time.monotonic() - slot.starting_at < _SECONDS_TO_SHOW_LOAD or trial.state == "starting"
        return Reservation(self._needs(trial), is_starting, trial.memory, slot.gpu)

    def _with_gpus(self, resources: FreeResources) -> FreeResources:
        try:
            free = free_gpu_memory()
        except InputError as error:
            log.warning("%s", error)
            free = {}
        return replace(resources, gpu_memory={gpu: free.get(gpu, 0) for gpu in self._sweep.gpus})


def _is_launching(slot: Slot) -> bool:
    if slot.launcher and not is_alive(slot.launcher):
        os.waitpid(slot.launcher.pid, 0)
        slot.launcher = None
    return slot.launcher is not None


def _ending(sweep: SweepDefinition, trials: list[Trial]) -> Ending:
    if sweep.search.pbt:
        if stopped := next((trial for trial in trials if not trial.is_settled), None):
            return Ending("stopped", f"{trial_name(stopped.number)} was stopped, and its generation needs it")
        trials = trials[-sweep.population :]
    if any(trial.state == "finished" for trial in trials):
        return Ending("finished", "every trial has had its turn")
    if failure := next((trial for trial in trials if trial.state == "failed"), None):
        return Ending("failed", f"No trial finished. {trial_name(failure.number)}: {failure.reason}")
    return Ending("stopped", "no trial was left to finish")
