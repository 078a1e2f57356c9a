"""A sweep folder of format 1 opens in every later release. Never make the fixture anew to get these tests to pass.

It was made in /tmp/fixture, and stopped early in its second trial:

    launch sweep --preset cartpole -w 1 -ps 0 --num-envs 1 -ms 600 --eval-freq 600 --eval-num 2 --grid h-dim=4/2,2
        --grid seed=1 --range lr=1e-3:1e-2:log --range n=4:8 --samples 2 --no-prune --max-parallel 1 -m nohup -l sweep

Its logs, scripts, locks and the padding of its records were then removed, and the machine's names replaced.
"""

import json
import shutil
from pathlib import Path

import pytest

from launch.sweeps.folder import SweepFolder
from launch.sweeps.results import write_results
from launch.sweeps.status import Observer

FIXTURE = Path(__file__).parent / "fixtures" / "sweep-format-1"
FIRST = {"h-dim": "2,2", "lr": "0.00476", "t-max": "8"}
SECOND = {"h-dim": "4", "lr": "0.00968", "t-max": "7"}


@pytest.fixture
def folder(launcher):
    return SweepFolder(shutil.copytree(FIXTURE, launcher.run))


def test_a_moved_sweep_reads_as_it_did(command, folder):
    shutil.rmtree(folder.run(0).path)  # Its result is in the journal.
    assert json.loads(command("status", folder.path, "--json")) == {
        "state": "stopped",
        "reason": "asked to stop",
        "scheduler_pid": None,
        "waiting_for": None,
        "counts": {"finished": 1, "pruned": 0, "failed": 0, "stopped": 1, "running": 0, "starting": 0, "waiting": 0},
        "best_command": "launch --preset cartpole -w 1 -ps 0 -ms 600 --num-envs 1 --eval-freq 600 --eval-num 2 "
        f"--h-dim 2,2 -lr 0.00476 -n 8 -l {folder.path}-best",
        "ranking": [{"values": FIRST, "score": 8.5, "trials": [0]}, {"values": SECOND, "score": 75, "trials": [1]}],
        "trials": [
            {
                "number": 0,
                "values": FIRST | {"seed": "1"},
                "state": "finished",
                "reason": "reached --max-step 600",
                "score": 8.5,
                "step": 606,
                "seconds": pytest.approx(1.31, abs=0.01),
                "gpu": None,
                "folder": str(folder.path / "trial-000"),
            },
            {
                "number": 1,
                "values": SECOND | {"seed": "1"},
                "state": "stopped",
                "reason": "the sweep was stopped",
                "score": 75,
                "step": 7,
                "seconds": 0,
                "gpu": None,
                "folder": str(folder.path / "trial-001"),
            },
        ],
    }
    write_results(Observer(folder).status())
    # That release ranked the second trial first, by the score of its untrained network.
    ranked_anew = (FIXTURE / "results.csv").read_text().replace(",2,8.5,", ",1,8.5,").replace(",1,75.0,", ",2,75.0,")
    assert folder.results.read_text() == ranked_anew


def test_a_moved_sweep_resumes_to_its_end(launcher, folder):
    before = Observer(folder).trials()
    launcher("resume", folder.path, "--wait")
    status = Observer(folder).status()
    assert (status.state, status.counts["finished"]) == ("finished", 2)
    assert status.trials[0] == before[0]
    assert status.trials[1].scores[0] == before[1].scores[0]
    assert status.trials[1].step >= 600
    assert "Training starts from step 7" in folder.run(1).log("e", "chief").read_text()


def test_a_sweep_that_named_no_algorithm_keeps_the_one_that_it_began_with(command, folder):
    stored = json.loads(folder.sweep_json.read_text())
    del stored["presets"]["cartpole"]["alg"]
    folder.sweep_json.write_text(json.dumps(stored | {"search": stored["search"] | {"samples": 3}}))
    for run in map(folder.run, (0, 1)):
        run.run_json.write_text(run.run_json.read_text().replace('"A3C"', '"VPN"'))
    for _ in range(2):
        assert " -a VPN " in command("resume", folder.path, "-d").splitlines()[-1]
        Observer(folder).definition.write(folder)  # As a resume does, in today's format.
