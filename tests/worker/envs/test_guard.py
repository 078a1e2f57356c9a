"""What an environment returns is accepted if it has one meaning, and is otherwise named."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from harness import USER_CODE

from launch.runs.configure import new_settings
from worker.common.errors import InputError, RunFailed
from worker.envs.batch import EnvBatch
from worker.envs.indices import own_index
from worker.evaluation.probe import BRIEF, THOROUGH, probe
from worker.settings import Settings


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def tried(env_id, *arguments, effort=BRIEF, **flags):
    return probe(Settings(env_id=env_id, env_arg=arguments, **flags), True, effort)[0]


def played(steps=12, **flags):
    with closing(EnvBatch(new_settings({"alg": "PPO"} | flags), 2, 0)) as envs:
        seen = [(envs.step(np.arange(2)).reward.tolist(), envs.observation[1].tolist()) for _ in range(steps)]
        return seen, envs.take_metrics()


@pytest.mark.parametrize("kind", ["float64", "list", "row", "array", "whole floats"])
def test_what_has_one_meaning_plays_as_the_clean_task_does(kind):
    assert played(env_id="cues:Odd-v0", env_arg={"kind": kind, "at": 3}) == played(env_id="cues:Cue")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("none", r"returned the reward None\. Return one number"),
        ("pair", r"returned the reward \[\d.0, \d.0\]"),
        ("endless", "returned inf as the reward"),
        ("unknown", r"returned nan in observation\[2\]"),
        ("huge", r"returned inf in observation\[1\]"),
        ("fraction", r"returned 0.5 in observation, which its space Box\(0, 1, \(4,\), uint8\) .* float32"),
        ("shape", r"returned observation with the shape \(3,\), but its space .* has \(4,\)"),
        ("no observation", "returned None as observation"),
        ("raise", r"got the action \d and raised KeyError: 'the simulator broke'"),
        ("four values", ".*old Gym API.*terminated, truncated"),
    ],
)
def test_a_fault_is_named_with_its_method_step_and_value(kind, message):
    with pytest.raises(InputError, match=rf"^cues:Odd-v0 \(instance 0, step 10 of its episode\): step\(\) {message}"):
        tried("cues:Odd-v0", f"kind={kind}")


@pytest.mark.parametrize("name", ["OldReset", "Unseeded"])
def test_an_old_reset_is_named(name):
    with pytest.raises(InputError, match=r"reset\(\) .*old Gym API.*\(observation, info\)"):
        tried(f"cues:{name}")


@pytest.mark.parametrize("source", ["info", "method", "observation"])
def test_a_mask_is_found(source):
    assert tried("cues:Masked", f"source={source}").action_mask == source


def test_a_mask_of_the_wrong_size_is_refused():
    with pytest.raises(InputError, match=r"has 4 flags, and MultiDiscrete.* has 5 options\. --action-mask none"):
        tried("cues:Masked", "actions=multi")


def test_the_report():
    report = tried("cues:Cue", "actions=binary", effort=THOROUGH)
    assert (report.episode_length, report.seed_repeats, report.seems_endless) == (10, True, False)
    assert report.random_return == pytest.approx(2.5, abs=0.5)
    assert {"PPO", "Q"} <= set(report.algorithms) and "SAC" not in report.algorithms
    assert tried("cues:Cue", "length=0").seems_endless
    assert not tried("cues:Cue", "length=0", max_episode_length=10**6).seems_endless


def test_the_numbers_in_the_last_info_become_metrics():
    seen, metrics = played(env_id="cues:Cue", steps=10)
    total = sum(sum(rewards) for rewards, _ in seen)
    assert metrics == {
        "train/info/is_success": (0, 2),
        "train/info/counts/right": (total, 2),
        "train/reward_per_step": (total, 20),
    }


def test_environments_in_processes_of_their_own_play_the_same():
    assert played(env_id="cues:Cue", env_processes=True) == played(env_id="cues:Cue")


def test_a_wrapper_takes_literals():
    seen, _ = played(env_id="cues:Cue", wrapper="gymnasium.wrappers:FrameStackObservation(stack_size=3)")
    assert len(seen[0][1][0]) == 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("(stack_size=open('x', 'w'))", "must be literals"),
        ("(3)(4)", "must be literals"),
        ("(stack_size=3", "must be literals"),
        ("(**{'stack_size': 3})", "must be literals"),
        ("(size=3)", "stack_size"),
        ("", "stack_size"),
    ],
)
def test_any_other_argument_of_a_wrapper_is_refused(arguments, message):
    with pytest.raises(InputError, match=f"^--wrapper: .*{message}"):
        new_settings({"env_id": "cues:Cue", "wrapper": f"gymnasium.wrappers:FrameStackObservation{arguments}"})


def test_no_two_live_instances_share_an_index_even_across_processes(tmp_path):
    (tmp_path / "state").mkdir()
    code = "import sys; from worker.envs.indices import own_index as o; print(o(sys.argv[1]).__enter__())"
    with own_index(str(tmp_path)) as first:
        with own_index(str(tmp_path)) as second:
            third = int(subprocess.check_output([sys.executable, "-P", "-c", code, tmp_path]))
        with own_index(str(tmp_path)) as again:
            assert (first, second, third, again) == (0, 1, 2, 1)


def test_an_action_that_is_not_finite_is_not_blamed_on_the_environment():
    with (
        closing(EnvBatch(new_settings({"env_id": "Pendulum-v1"}), 1, 0)) as envs,
        pytest.raises(RunFailed, match="--lr"),
    ):
        envs.step(np.float32([[np.nan]]))
