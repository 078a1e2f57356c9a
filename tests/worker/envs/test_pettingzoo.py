"""Several agents in one batch, and the ids that name their environments."""

from contextlib import closing

import numpy as np
import pytest
from harness import USER_CODE
from learning import trained_policy
from parts import OneProcess

from launch.runs.configure import new_settings
from worker.common.errors import InputError
from worker.common.imports import import_module
from worker.envs.batch import EnvBatch, task_of
from worker.envs.episodes import play_episodes
from worker.envs.pettingzoo.family import PettingZoo
from worker.envs.pettingzoo.match import are_opposed
from worker.evaluation.probe import BRIEF, probe
from worker.evaluation.scoring import evaluate, waves
from worker.settings import Settings


@pytest.fixture(autouse=True)
def in_the_users_folder(monkeypatch):
    monkeypatch.chdir(USER_CODE)


def test_only_the_steps_of_an_agents_shift_are_transitions():
    with closing(EnvBatch(new_settings({"env_id": "teams:Shifts"}), 2, 0)) as envs:
        steps = [envs.step(envs.observation[1].argmax(1)) for _ in range(8)]
    letters = [["T" if s.terminated[row] else "." if s.valid[row] else " " for s in steps] for row in range(6)]
    shown = [
        "".join(mark if s.valid[row] else " " for mark, s in zip(own, steps, strict=True))
        for row, own in enumerate(letters)
    ]
    assert shown == [".T    .T", "....T ..", "   .T   "] * 2
    assert all(step.reward.tolist() == step.valid.tolist() for step in steps)


@pytest.mark.parametrize(("env_id", "mask", "seen"), [("teams:Shifts", "none", 7 * 12), ("teams:Quiz", "info", 18 * 8)])
def test_the_statistics_count_only_what_agents_have_seen(env_id, mask, seen):
    """An episode of Shifts shows 12 observations in 6 steps, and one of Quiz 8 in 7."""
    pool = OneProcess(env_id=env_id, action_mask=mask, num_envs=1, rollout_steps=126, update_epochs=1)
    normaliser = pool.chief.policy.encoder.normalisers.each[1]
    pool.play()
    assert normaliser.count - 1 == pytest.approx(seen, abs=2)


@pytest.mark.parametrize(("alg", "model"), [("PPO", "MLP"), ("PPO", "LSTM"), ("IMPALA", "MLP")])
def test_one_policy_learns_for_all(alg, model):
    flags = {"env_id": "teams:Shifts", "model": model, "lstm_dim": 16, "num_envs": 8, "t_max": 4, "gamma": 0.0}
    untrained, policy = trained_policy(alg, 1.5, **flags)
    tally = evaluate(policy, 25, 0)
    assert (untrained < 2.5, tally.episodes, tally.mean) == (True, 25, pytest.approx((2 + 5 + 2) / 3))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"env_id": "teams:Quiz", "alg": "A3C"}, "turn-taking agents .* Use PPO"),
        ({"two_sided": True}, "--two-sided needs two agents, and teams:Shifts has 3"),
        ({"env_id": "CartPole-v1", "policies": "role"}, "--policies is for PettingZoo"),
        ({"env_id": "classic/tictactoo-v3"}, "registry has no .* classic/tictactoe-v3"),
        ({"env_id": "tictactoe_v3"}, "Did you mean classic/tictactoe-v3"),
        ({"alg": "Q"}, "several agents .* Use A3C or IMPALA or PPO"),
        ({"env_id": "no_such_package.task_v3"}, "cannot import 'no_such_package.task_v3'"),
    ],
)
def test_what_cannot_work_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        new_settings({"env_id": "teams:Shifts"} | flags)


def test_short_episodes_get_a_short_horizon_unless_one_is_given():
    gammas = [new_settings({"env_id": "teams:Shifts"} | given).gamma for given in ({}, {"gamma": 0.5})]
    assert gammas == [0.9, 0.5]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("env_id", "agents", "takes_turns"),
    [
        ("classic/tictactoe-v3", 2, True),
        ("classic/tictactoe_v3", 2, True),
        ("classic/connect_four", 2, True),
        ("classic/rps-v2", 2, False),
        ("mpe/simple_spread_v4", 3, False),
        ("pettingzoo.classic.tictactoe_v3", 2, True),
        ("pettingzoo.classic.tictactoe_v3:raw_env", 2, True),
        ("teams:env", 2, True),
        ("teams:house/quiz-v1", 3, True),
    ],
)
def test_ids(env_id, agents, takes_turns):
    task = task_of(Settings(env_id=env_id))
    assert (task.agents, task.takes_turns) == (agents, takes_turns)


@pytest.mark.parametrize(
    ("policies", "groups"),
    [
        ("shared", {"early": ("early", "all day"), "late": ("late",)}),
        ("role", {"early": ("early",), "all day": ("all day",), "late": ("late",)}),
    ],
)
def test_agents_share_a_policy_only_if_they_have_the_same_spaces(policies, groups):
    task = task_of(Settings(env_id="teams:Shifts", env_arg=("unequal=True",), policies=policies))
    assert {group.name: group.agents for group in task.groups} == groups


@pytest.mark.parametrize(
    ("env_id", "arguments", "policies", "is_two_sided"),
    [
        ("teams:Quiz", (), "shared", True),
        ("classic/rps-v2", (), "shared", True),
        ("teams:Quiz", ("others=1",), "shared", False),
        ("teams:Quiz", ("others=0",), "shared", False),
        ("teams:Quiz", ("order=(0,1,2)", "own=2"), "shared", False),
        ("teams:Crew", ("agents=('caller_0','pilot_0')",), "role", False),
    ],
)
def test_a_launch_finds_roles_and_sides(env_id, arguments, policies, is_two_sided):
    found = probe(Settings(env_id=env_id, env_arg=arguments), True, None)[0].found
    assert (found["policies"], found["two_sided"]) == (policies, is_two_sided)


@pytest.mark.parametrize(
    ("games", "expected"),
    [
        ([(1, -1), (0, 0)], True),
        ([(1, 0), (0, 1), (0, 0)], True),
        ([(1, 0), (0, 1), (2, 2)], False),
        ([(1, 0), (0, 0)], False),
        ([(-5, -4), (-5, -4)], False),
        ([(0, 0)], False),
    ],
)
def test_which_returns_are_opposed(games, expected):
    assert are_opposed(np.array(games, float)) == expected


def test_one_roles_return_can_be_the_metric():
    crew = Settings(env_id="teams:Crew", metric="return/pilot")
    assert probe(crew, True, BRIEF)[0].policies["pilot"] == ["pilot_0"]
    with pytest.raises(InputError, match="return/cook"):
        probe(crew.changed(metric="return/cook"), True, BRIEF)


def test_a_run_that_was_stored_without_these_flags_keeps_its_one_policy():
    stored = new_settings({"env_id": "teams:Shifts", "policies": "role"}).to_json()
    old = {name: value for name, value in stored.items() if name not in PettingZoo.flags}
    assert [len(task_of(Settings.from_json(each)).groups) for each in (stored, old)] == [3, 0]


def scored(flags):
    """Four episodes of Shifts, in which every agent names its cue."""
    with closing(waves(new_settings({"env_id": "teams:Shifts"} | flags), 4, 0)) as batches:
        envs, counted = next(batches)
        if envs.settings.two_sided:
            envs.family.seat(envs.envs, lambda seen, rows, _: seen[1][rows].argmax(1))
        cue, most_steps = slice(1, 5) if envs.task.groups else slice(4), envs.settings.eval_max_steps
        return play_episodes(envs, counted, lambda _: envs.observation[1][:, cue].argmax(1), most_steps=most_steps)


def test_a_lead_counts_what_the_opponent_earns_while_the_policys_agent_is_away():
    shifts = {"a_0": (0,), "a_1": (0, 1, 2)}
    episodes = scored({"env_arg": {"shifts": shifts}, "two_sided": True})
    assert sorted(episodes.scores) == [-1, -1, 1, 1]


def test_an_episode_that_evaluation_cuts_short_reports_each_roles_return():
    episodes = scored({"policies": "role", "eval_max_steps": 4})
    assert episodes.infos == [{"return/early": 2, "return/all day": 4, "return/late": 1}] * 4


def test_a_mask_is_found_though_the_first_mover_has_none():
    assert probe(Settings(env_id="teams:Hosted"), True, BRIEF)[0].action_mask == "info"


@pytest.mark.parametrize(
    ("method", "spoil", "message"),
    [
        ("reset", lambda env, result: result[0], r"and not \(observations, infos\)"),
        ("reset", lambda env, result: ({}, {}), "gave no observation for 'early'"),
        ("reset", lambda env, result: env.agents.append("guest") or result, "'guest'.* possible_agents must list"),
        ("step", lambda env, result: (result[0], 1.0, *result[2:]), "returned 1.0 as rewards. Return a dict"),
        ("step", lambda env, result: (result[0], {0: 1, 1: 1}, *result[2:]), "whose keys are not its agents"),
    ],
)
def test_a_break_of_the_interface_is_named(method, spoil, message, monkeypatch):
    shifts = import_module("teams", str(USER_CODE)).Shifts
    original = getattr(shifts, method)
    monkeypatch.setattr(shifts, method, lambda env, *args, **kwargs: spoil(env, original(env, *args, **kwargs)))
    with pytest.raises(InputError, match=message):
        probe(Settings(env_id="teams:Shifts"), True, BRIEF)


def test_play_scores_the_agents_that_took_part_as_evaluation_does():
    flags = {"env_arg": {"shifts": {"a_0": (0, 1, 2), "a_1": (2,), "a_2": ()}}}
    with closing(PettingZoo(new_settings({"env_id": "teams:Shifts"} | flags)).make_watchable("rgb_array")) as env:
        seen, score = env.reset(seed=0)[0], 0
        while seen:
            seen, reward, *_ = env.step({name: cue.argmax() for name, cue in seen.items()})
            score += reward
    assert score == scored(flags).scores[0] == 2
