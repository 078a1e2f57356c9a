"""Sweeps and trials for the tests of sweeps. Nothing is trained."""

from launch.sweeps import checks
from launch.sweeps.flags import Limits, Search
from launch.sweeps.folder import SweepFolder
from launch.sweeps.study import Study
from launch.sweeps.trials import Trial
from worker.scores import Score


def new_sweep(*grid, typed=None, limits=None, **search):
    return checks.new_sweep("cartpole", typed or {}, Search(grid=grid, **search), limits or Limits())


def stored(path, sweep, trials=()):
    folder = SweepFolder(path)
    folder.state.mkdir(parents=True)
    sweep.write(folder)
    Study.prepare(folder)
    study = Study(folder, sweep)
    for trial in trials:
        study.add(trial.values)
        study.settle(trial)
    return folder


def trial(number, values, rewards, state="running", stderr=0.0, **facts):
    """Evaluated every 100 steps, which take a second."""
    scores = [Score(epoch, reward, stderr, 10, 100 * epoch, epoch) for epoch, reward in enumerate(rewards)]
    return Trial(number, dict(pair.split("=", 1) for pair in values.split()), state, scores=scores, **facts)
