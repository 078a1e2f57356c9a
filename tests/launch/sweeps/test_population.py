"""Population-based training."""

import json
import os
import shlex
import signal
from dataclasses import replace

import pytest
from harness import wait_for
from sweep_parts import new_sweep, stored, trial

from launch.sweeps.folder import SweepFolder
from launch.sweeps.sampling import next_trial
from launch.sweeps.status import Observer
from worker.common.errors import InputError

LENGTH = {"max_step": 300}


def population(*grid, range=("lr=1e-8:1:log",), samples=4, typed=LENGTH, pbt=100):
    return new_sweep(*grid, range=range, samples=samples, pbt=pbt, typed=typed)


def generation(*members):
    facts = {"is_settled": True, "generation": 0, "step": 100}
    return [trial(number, values, rewards, state, **facts) for number, (values, rewards, state) in enumerate(members)]


def offspring(sweep, parents):
    trials = list(parents)
    for _ in parents:
        trials.append(next_trial(sweep, trials))
    return trials[len(parents) :]


def test_the_worst_by_their_last_score_go_on_from_the_best_a_stride_away():
    rewards = [[0, 9, 1], [0, 5], [0, 7], [0, 3]]
    parents = generation(*((f"lr=1e-{n} t-max=8", own, "finished") for n, own in enumerate(rewards, 1)))
    sweep = population("t-max=4,8,16,32")
    children = offspring(sweep, parents)
    assert [(child.generation, child.parent) for child in children] == [(1, 2), (1, 1), (1, 2), (1, 3)]
    assert [child.values for child in children[1:]] == [parent.values for parent in parents[1:]]
    assert float(children[0].values["lr"]) in (1e-4, 1e-2)
    assert children[0].values["t-max"] in ("4", "16")
    assert next_trial(sweep, [*parents[:3], replace(parents[3], is_settled=False)]) is None


def test_a_failed_member_is_replaced_and_a_value_at_its_end_turns_back():
    parents = generation(("lr=1.0", [0, 9], "failed"), ("lr=1.0", [0, 1], "finished"))
    first, _ = offspring(population(samples=2), parents)
    assert (first.parent, first.values) == (1, {"lr": "0.1"})
    assert next_trial(population(samples=2), [replace(each, state="failed") for each in parents]) is None


@pytest.mark.parametrize(
    ("grid", "changes", "error"),
    [
        (["seed=1,2"], {}, "seed cannot change"),
        (["dim=4,8"], {}, "dim cannot change"),
        ([], {"samples": 1}, "at least 2"),
        ([], {"pbt": 300}, "longer than its interval"),
        ([], {"typed": LENGTH | {"max_time": 5}}, "--max-time would end"),
        ([], {"typed": {"max_step": 10**9}}, "The limit is 10,000"),
    ],
)
def test_what_a_population_cannot_do_is_refused(grid, changes, error):
    with pytest.raises(InputError, match=error):
        population(*grid, **changes)


def test_the_journal_of_a_long_grid_grows_with_its_trials_and_not_their_square(tmp_path):
    def journal_bytes(count):
        sweep = new_sweep(f"seed={','.join(map(str, range(1000, 1000 + count)))}")
        trials = [trial(number, f"seed={1000 + number}", [1], "finished") for number in range(count)]
        folder = stored(tmp_path / str(count), sweep, trials)
        assert [each.values for each in Observer(folder).trials()] == sweep.grid
        return folder.study.stat().st_size

    assert journal_bytes(160) < 4.1 * journal_bytes(40)


def test_a_population_outlives_its_scheduler_and_its_hopeless_member_learns_from_the_other(launcher):
    launcher.bring_user_code()
    flags = "-e quiz:Quiz-v0 -a A3C --h-dim 16 -w 1 -ps 0 --num-envs 16 -n 4 --eval-num 200 -ms 16000 -m nohup"
    flags += " --transport zmq"
    search = "--grid lr=1e-9,0.02 --samples 2 --pbt 8000 --max-parallel 1"
    launcher("sweep", *shlex.split(f"{flags} {search}"), "-l", launcher.run)
    folder = SweepFolder(launcher.run)
    wait_for(lambda: folder.run(2).run_json.exists(), "the second generation")
    os.kill(folder.scheduler_lock.holder(), signal.SIGKILL)
    wait_for(lambda: folder.scheduler_lock.holder() is None)
    assert "Its schedule:" in launcher("resume", launcher.run, "--wait")

    status = json.loads(launcher("status", launcher.run, "--json"))
    good, hopeless = sorted(status["trials"][:2], key=lambda each: each["values"]["lr"] != "0.02")
    assert [(each["state"], each["parent"]) for each in status["trials"][2:]] == [("finished", good["number"])] * 2
    heir = status["trials"][2 + hopeless["number"]]
    assert heir["values"] == hopeless["values"]
    assert heir["score"] > hopeless["score"] + 0.2
    assert [(each["step"], each["trial"] >= 2) for each in status["schedule"]] == [(0, False), (good["step"], True)]
    assert 8000 <= good["step"] < 16000 <= heir["step"]
