"""A sweep's decisions and files, without training anything."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields, replace
from statistics import median

import psutil
import pytest
from harness import USER_CODE, wait_for
from PIL import Image
from test_cli import command as command

from launch.commands import plot, sweep_control
from launch.processes.signalling import is_alive
from launch.sweeps import checks, runs
from launch.sweeps.admission import Needs, Tenant, freest_gpu, needs_of, shortage
from launch.sweeps.flags import Limits, Search
from launch.sweeps.folder import SweepFolder
from launch.sweeps.machine import GB, Gauge, Spare
from launch.sweeps.pruning import reason_to_prune
from launch.sweeps.results import write_results
from launch.sweeps.sampling import next_values
from launch.sweeps.scheduler import Scheduler
from launch.sweeps.status import Observer
from launch.sweeps.study import Study
from launch.sweeps.trials import Trial, ranked
from worker.errors import InputError
from worker.run_folder import Ending, Run
from worker.scores import Score
from worker.settings import FLAGS, Settings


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


def planned(command, arguments):
    lines = command("sweep", "-d", *shlex.split(arguments)).splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith("# trial-")]


def test_a_grid_goes_in_the_typed_order_or_shuffled(command):
    grid = "--preset cartpole --grid n=8,16,32 --grid seed=1,2"
    in_order = planned(command, grid)
    assert in_order == [f"t-max={length} seed={seed}" for length in (8, 16, 32) for seed in (1, 2)]
    shuffled = planned(command, f"{grid} --shuffle")
    assert sorted(shuffled) == sorted(in_order)
    assert in_order != shuffled == planned(command, f"{grid} --shuffle")
    assert shuffled != planned(command, f"{grid} --shuffle --search-seed 1")


@pytest.mark.parametrize(
    ("grid", "setting", "values"),
    [
        ("h-dim=4,4/2", "h_dim", [(4, 4), (2,)]),
        ("h_dim=[4, 4],[],2", "h_dim", [(4, 4), (), (2,)]),
        ("eval-branch=3,2/1", "eval_branch", [(3, 2), (1,)]),
        ("--normalize=no,yes", "normalize", [False, True]),
        ("ms=1e3,2000", "max_step", [1000, 2000]),
        ("wrapper=[]/tasks:Doubled,tasks:Doubled", "wrapper", [(), ("tasks:Doubled",) * 2]),
        ("env-arg.broken=[1,2],a b", "env_arg", [("broken=[1,2]",), ("broken=a b",)]),
    ],
)
def test_every_kind_of_flag_can_be_swept(monkeypatch, grid, setting, values):
    monkeypatch.syspath_prepend(USER_CODE)
    sweep = new_sweep(grid, typed={"env_id": "quiz:Quiz-v0"})
    assert [sweep.given_for(point)[setting] for point in sweep.grid] == values


def test_a_sweeps_own_flags_hide_no_setting():
    assert not {field.name for holder in (Search, Limits) for field in fields(holder)} & FLAGS.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing is swept"),
        ("--grid lr", "expected a flag, = and its values"),
        ("--grid gama=1,0.9", "Did you mean gamma?"),
        ("--grid lr=1,x", "--lr: expected a number"),
        ("--grid lr=1,,2", "a value is empty"),
        ("--grid lr=1e-3,0.001", "0.001 comes twice"),
        ("--grid branch=4,4,4", "Part lists by /"),
        ("--grid h-dim=[4,4", "brackets do not match"),
        ("--grid lr=1 --range lr=1:2 --samples 2", "lr is swept twice"),
        ("--grid lr=1,2 -lr 3", "--lr is both set and swept"),
        ("--grid gpu=0,1", "cannot be swept"),
        ("--grid env-arg=g=1,2", "as in env-arg.gravity"),
        ("--grid model=MLP,CNN", "with model=CNN: --model: CNN needs an image"),
        ("--grid lr=1,2 -ms 0 --lr-schedule constant", "a trial must end"),
        ("--grid lr=1,2 --max-parallel 0", "--max-parallel: expected a whole number from 1"),
        ("--grid lr=1,2 --init-from sweep/best.pt", "would overwrite"),
        ("--grid lr=1,2 --samples 3", "only 2 configurations"),
        ("--grid lr=1, 2", "'2' belongs to no flag"),
        ("--range lr=1:2", "needs --samples"),
        ("--range lr=2:1 --samples 2", "must be the lower"),
        ("--range gamma=0:1:log --samples 2", "must lie above 0"),
        ("--range branch=1:4 --samples 2", "no range to sample from"),
        ("--range lr=1:2 --samples 1e4 --grid seed=1,2", "20,000 trials. The limit is 10,000"),
    ],
)
def test_a_bad_sweep_gets_one_message_and_changes_nothing(command, tmp_path, arguments, message):
    error = command("sweep", "--preset", "cartpole", "-l", "sweep", *arguments.split(), expect=2)
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_placement_beyond_one_machine_is_refused(monkeypatch):
    monkeypatch.setattr(checks, "MANY_MACHINES", ("hosts",))
    for given, message in [({"hosts": ("a",)}, "--hosts: a sweep runs on one"), ({"mode": "slurm"}, "--mode slurm")]:
        with pytest.raises(InputError, match=message):
            new_sweep("lr=1,2", typed=given)


def test_a_dry_run_needs_no_torch_and_a_missing_optuna_is_named(tmp_path):
    def dry_run_without(module):
        program = f"import sys; sys.modules[{module!r}] = None; from launch.cli import main; main()"
        arguments = shlex.split("sweep -d --preset cartpole --range lr=1e-4:1:log --samples 2 -l s")
        return subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True)

    assert dry_run_without("torch").stdout.count("\nlaunch -a A3C") == 2
    assert not list(tmp_path.iterdir())
    refusal = dry_run_without("optuna")
    assert refusal.returncode == 2
    assert refusal.stderr.startswith("Error: sweeps need the extra [sweep]")


def sampled(sweep, score):
    trials = []
    while len(trials) < sweep.total:
        values = next_values(sweep, trials)
        trials.append(replace(trial(len(trials), "", [score(values)], "finished"), values=values))
    return [each.values for each in trials]


def test_samples_are_distinct_and_each_runs_with_every_seed():
    sweep = new_sweep("seed=1,2", "optimizer=sgd,adam", range=("num-envs=1:6",), samples=12)
    values = sampled(sweep, lambda values: int(values["num-envs"]))
    assert [each["seed"] for each in values] == ["1", "2"] * 12
    points = [(each["optimizer"], int(each["num-envs"])) for each in values]
    assert points[::2] == points[1::2]
    assert sorted(points[::2]) == [(name, count) for name in ("adam", "sgd") for count in range(1, 7)]


def test_tpe_moves_toward_good_scores():
    def late_distance(best):
        sweep = new_sweep(range=("gamma=0:1",), samples=25)
        values = sampled(sweep, lambda values: -abs(float(values["gamma"]) - best))
        return median(abs(float(each["gamma"]) - best) for each in values[10:])

    assert late_distance(0.1) < 0.2 > late_distance(0.9)


NEEDS = Needs(cpus=1, memory=2 * GB, gpu_memory=3 * GB)
STARTING, TRAINING = Tenant(NEEDS, True, gpu=0), Tenant(NEEDS, False, 2 * GB, gpu=0)


@pytest.mark.parametrize(
    ("tenants", "spare", "limits", "waits_for"),
    [
        ([], Spare(1, 0, 0, {0: 0}), {}, None),
        ([TRAINING], Spare(2, 0.8, 3 * GB), {}, None),
        ([TRAINING], Spare(2, 0.8, 3 * GB), {"max_parallel": 1}, "--max-parallel"),
        ([TRAINING], Spare(2, 0.2, 3 * GB), {}, "CPU"),
        ([STARTING], Spare(2, 0.8, 9 * GB), {}, "CPU"),
        ([TRAINING] * 2, Spare(2, 2, 9 * GB), {}, "CPU"),
        ([TRAINING], Spare(4, 3, 3 * GB), {"reserve_cpus": 3}, "CPU"),
        ([TRAINING], Spare(4, 3, 3 * GB), {"reserve_memory": 1.5}, "memory"),
        ([STARTING], Spare(4, 3, 4.9 * GB), {}, "memory"),
        ([TRAINING], Spare(4, 3, 9 * GB, {0: 4 * GB}), {}, None),
        ([TRAINING], Spare(4, 3, 9 * GB, {0: 4 * GB}), {"reserve_gpu_memory": 2}, "GPU memory"),
        ([STARTING], Spare(4, 3, 9 * GB, {0: 6 * GB}), {}, "GPU memory"),
    ],
)
def test_a_trial_waits_for_room(tenants, spare, limits, waits_for):
    assert shortage(NEEDS, tenants, spare, Limits(**limits)) == waits_for


def test_needs_follow_the_settings_then_the_measured_peak_unless_given():
    settings = Settings(num_workers=2, num_ps=1)
    assert needs_of(settings, Limits(), 0, 0) == Needs(2, 1.25 * GB, 3 * GB)
    assert needs_of(settings, Limits(), 4 * GB, 0).memory == 5.25 * GB
    assert needs_of(settings, Limits(), 4 * GB, 7 * GB).memory == 7 * GB
    assert needs_of(settings, Limits(trial_cpus=0, trial_memory=1, trial_gpu_memory=2), 0, 7 * GB) == Needs(
        0, GB, 2 * GB
    )
    assert freest_gpu([TRAINING], Spare(1, 1, 0, {0: GB, 1: GB})) == 1


def test_replay_memory_is_foreseen_and_a_flag_that_would_be_ignored_gets_one_warning(capsys):
    sweep = new_sweep("buffer-size=1e4,1e5", "eps=0.1,0.2", typed={"alg": "ACER", "num_workers": 2})
    assert sweep.replay_bytes == 2 * 100_000 * 2 * 16
    assert capsys.readouterr().err == "Warning: ACER ignores --eps.\n"


def test_trials_go_to_the_freest_gpu_and_a_failed_launch_frees_its_place(tmp_path, monkeypatch, command):
    smi = tmp_path / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho '0, 5000'; echo '1, 9000'; echo '2, 80000'\n")
    smi.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert "lists no GPU 3" in command("sweep", "--grid", "seed=1,2", "-gpu", "0,3", "-l", "other", expect=2)

    launchers, gpus = [], []

    def start_launcher(folder, number, arguments):
        gpus.append(arguments[arguments.index("-gpu") + 1])
        folder.launcher_log(number).write_text("Error: out of luck\n")
        launchers.append(psutil.Process(os.posix_spawnp("sleep", ["sleep", "600"], os.environ)))
        return launchers[-1]

    monkeypatch.setattr(runs, "start_launcher", start_launcher)
    monkeypatch.setattr(Gauge, "read", lambda _: Spare(64, 64, 1000 * GB))
    folder = stored(tmp_path / "sweep", new_sweep("seed=1,2,3,4,5", typed={"gpu": (0, 1)}))
    scheduler = Scheduler(folder)
    try:
        scheduler.tick()
        scheduler.tick()
        assert (gpus, folder.queue.read()) == (["1", "1", "0"], {"waiting_for": "GPU memory"})
        launchers[2].kill()
        wait_for(lambda: not is_alive(launchers[2]))
        scheduler.tick()
        assert gpus == ["1", "1", "0", "0"]
        failed = scheduler.observer.trials()[2]
        assert (failed.state, failed.reason) == ("failed", "out of luck")

        folder.end(Ending("stopped", "asked to stop"))
        launchers[3].terminate()
        wait_for(lambda: not is_alive(launchers[3]))
        scheduler.tick()
        assert (scheduler.observer.trials()[3].state, len(gpus)) == ("waiting", 4)
    finally:
        for launcher in filter(is_alive, launchers):
            launcher.kill()
            launcher.wait()


RISING, FLAT = [0, 40, 80, 100, 100], [0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("own", "others", "limits", "is_pruned"),
    [
        pytest.param(FLAT, [("lr=2", RISING)], {}, True, id="it trails a running rival"),
        pytest.param(FLAT, [("lr=2", RISING)], {"prune": False}, False, id="switched off"),
        pytest.param(FLAT[:3], [("lr=2", RISING)], {}, False, id="within the grace"),
        pytest.param(FLAT, [("lr=2", RISING[:3])], {}, False, id="no rival is past the grace"),
        pytest.param(FLAT, [("lr=2", RISING[:4])], {}, True, id="ahead of its rival"),
        pytest.param(FLAT, [("lr=2", RISING[:3], "finished")], {}, True, id="the rival reached its target early"),
        pytest.param(FLAT, [("lr=2", [*FLAT, 100])], {}, False, id="the rival was no better at that step"),
        pytest.param([0, 10, 30, 60], [("lr=2", RISING)], {}, False, id="slower, within the margin"),
        pytest.param([0, 10, 30, 60], [("lr=2", RISING)], {"prune_margin": 0}, True, id="no margin"),
        pytest.param([0, 90, 0, 0], [("lr=2", RISING)], {}, False, id="a dip after a good score"),
        pytest.param(FLAT, [("lr=2", RISING, "running", 60)], {}, False, id="within the noise"),
        pytest.param(FLAT, [("lr=1 seed=2", RISING), ("lr=1 seed=3", RISING)], {}, False, id="only its own seeds lead"),
        pytest.param(FLAT, [("lr=1 seed=2", RISING), ("lr=2", RISING)], {}, False, id="carried by another seed"),
        pytest.param(FLAT, [("lr=1 seed=2", FLAT), ("lr=2", RISING)], {}, True, id="its seeds trail together"),
        pytest.param(FLAT, [("lr=1 env-id=Other-v0", RISING)], {}, False, id="another environment"),
    ],
)
def test_pruning(own, others, limits, is_pruned):
    trials = [trial(0, "lr=1 seed=1", own), *(trial(number, *other) for number, other in enumerate(others, 1))]
    for budget in (Settings(max_step=1000), Settings(max_step=0, max_time=10)):
        assert bool(reason_to_prune(trials[0], budget, trials, Limits(**limits))) == is_pruned


def test_seeds_are_ranked_together():
    trials = [
        trial(0, "lr=lucky seed=1", [0, 100], "finished"),
        trial(1, "lr=lucky seed=2", [0, 10], "pruned"),
        trial(2, "lr=slow seed=1", [0, 0, 60], "finished"),
        trial(3, "lr=quick seed=1", [0, 70, 50], "finished"),
        trial(4, "lr=quick seed=2", [0, 50, 50], "finished"),
        trial(5, "lr=crashed seed=1", [0, 500], "failed"),
        trial(6, "lr=untried seed=1", [], "waiting"),
    ]
    standings = [(each.values["lr"], each.score) for each in ranked(trials)]
    assert standings == [("quick", 60), ("slow", 60), ("lucky", 55), ("crashed", 500), ("untried", None)]


@pytest.fixture
def ended(tmp_path):
    """A sweep that was stopped before its last trial."""
    trials = [
        trial(0, "h-dim=4,4 seed=1", [0, 9, 8], "finished", step=200, seconds=2.0),
        trial(1, "h-dim=4,4 seed=2", [0, 5, 11], "finished"),
        trial(2, "h-dim=2 seed=1", [0, 1], "failed", reason='=cmd() [red]\nTraceback\nError: "a", b'),
    ]
    folder = stored(tmp_path / "my sweep", new_sweep("h-dim=4,4/2", "seed=1,2", typed={"num_workers": 1}), trials)
    folder.end(Ending("stopped", "asked to stop"))
    folder.run(0).path.mkdir()
    folder.run(0).write_run(Run(Settings(), "0" * 32, {}))
    return folder


def test_the_results_have_a_row_per_trial(ended):
    write_results(Observer(ended).status())
    header, *rows = ended.results.read_text().splitlines()
    assert header == "trial,state,h-dim,seed,score,last_score,rank,configuration_score,step,seconds,reason"
    assert list(csv.reader(rows)) == [
        ["trial-000", "finished", "4,4", "1", "9", "8", "1", "10.0", "200", "2.0", ""],
        ["trial-001", "finished", "4,4", "2", "11", "11", "1", "10.0", "0", "0.0", ""],
        ["trial-002", "failed", "2", "1", "1", "1", "2", "1.0", "0", "0.0", '\'=cmd() [red] Error: "a", b'],
        ["trial-003", "waiting", "2", "2", "", "", "2", "1.0", "0", "0.0", ""],
    ]


def test_the_commands_of_a_run_work_on_a_sweep(command, ended, tmp_path):
    screen = command("status", ended.path)
    assert "2 finished, 1 failed, 1 waiting" in screen
    assert "=cmd() [red]" in screen
    best = shlex.split(screen.splitlines()[-1])
    assert best == ["launch", "--preset", "cartpole", "-w", "1", "--h-dim", "4,4", "-l", f"{ended.path}-best"]
    status = json.loads(command("status", "-l", ended.path, "--json"))
    assert status["state"] == "stopped"
    assert status["ranking"][0] == {"values": {"h-dim": "4,4"}, "score": 10, "trials": [0, 1]}
    assert "Nothing is running" in command("stop", ended.path)
    assert command("resume", ended.path, "-d").splitlines()[1:-1] == ["# trial-003: h-dim=2 seed=2"]
    assert "--lr cannot change" in command("resume", ended.path, "-lr", "1", expect=2)
    assert sweep_control.best_run(ended).path.name == "trial-001"
    assert list(plot.group_by_configuration(ended)) == ["h-dim=4,4 (2 seeds)", "h-dim=2 (1 of 2 seeds, failed)"]
    command("plot", ended.path)
    with Image.open(tmp_path / "scores.png") as picture:
        assert picture.format == "PNG"


def test_only_what_a_sweep_made_is_ever_erased(command, ended, tmp_path, monkeypatch):
    def refusal(*flags, folder=ended.path):
        return command("sweep", "--grid", "lr=1,2", "-m", "nohup", "-l", folder, *flags, expect=2)

    before = set(tmp_path.rglob("*"))
    assert "or pass --overwrite" in refusal()
    assert "holds a run" in refusal("--overwrite", folder=ended.run(0).path)
    assert "never overwritten" in command("-l", ended.path, "--overwrite", expect=2)
    for precious in (ended.path / "notes.txt", ended.run(0).path / "notes.txt"):
        precious.touch()
        assert "notes.txt, which no sweep made" in refusal("--overwrite")
        precious.unlink()
    shutil.copytree(ended.run(0).path, tmp_path / "elsewhere")
    (ended.path / "trial-001").symlink_to(tmp_path / "elsewhere")
    assert "trial-001, which no sweep made" in refusal("--overwrite")
    (ended.path / "trial-001").unlink()
    assert before <= set(tmp_path.rglob("*"))

    monkeypatch.setattr("launch.commands.sweep._begin", lambda *_: sys.exit(0))
    command("sweep", "--grid", "lr=1,2", "-m", "nohup", "-l", ended.path, "--overwrite")
    assert {path.name for path in ended.path.rglob("*")} == {"sweep.json", "state", "launch.lock"}


def test_a_torn_journal_is_mended_and_a_newer_format_is_refused(command, ended):
    with ended.study.open("a") as file:
        file.write('{"op_code": 4, "wor')
    observer = Observer(ended)
    assert len(observer.trials()) == 3
    Study.prepare(ended)
    Study(ended, observer.sweep).add(observer.sweep.grid[3])
    assert [each.state for each in Observer(ended).trials()] == ["finished", "finished", "failed", "waiting"]

    ended.sweep_json.write_text(json.dumps(json.loads(ended.sweep_json.read_text()) | {"format": 2}))
    assert "Upgrade launch" in command("status", ended.path, expect=2)
