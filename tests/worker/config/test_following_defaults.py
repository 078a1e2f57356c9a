"""Some defaults follow other settings, also on a resume."""

import pytest

from launch.runs.configure import new_settings, resumed_settings

VPN = {"alg": "VPN", "env_id": "CartPole-v1"}


@pytest.mark.parametrize("sixteen", [{"num_workers": 16}, {"hosts": "localhost:16"}])
def test_many_workers_get_smaller_updates_at_a_start_and_on_a_resume(sixteen):
    alone = new_settings(VPN | {"num_workers": 1})
    assert (alone.lr, alone.betas) == (0.01, (0.9, 0.99))
    for settings in new_settings(VPN | sixteen), resumed_settings(alone, sixteen):
        assert (settings.num_workers, settings.lr, settings.betas) == (16, 0.00125, (0.5, 0.99))


def test_a_resume_keeps_what_the_user_chose():
    chosen = new_settings(VPN | {"num_workers": 1, "lr": 0.3})
    resumed = resumed_settings(chosen, {"num_workers": 16, "betas": "0.7,0.9"})
    assert (resumed.lr, resumed.betas) == (0.3, (0.7, 0.9))


def test_ppo_deals_its_environments_out_anew():
    old = new_settings({"alg": "PPO", "env_id": "CartPole-v1", "num_workers": 2})
    assert (old.num_envs, resumed_settings(old, {"num_workers": 8}).num_envs) == (8, 2)


@pytest.mark.parametrize("change", [{"num_workers": 2}, {"num_workers": 16}, {"num_envs": 7}])
def test_td7_makes_one_update_for_each_step_however_many_environments_there_are(change):
    td7 = {"alg": "TD7", "env_id": "Pendulum-v1"}
    for settings in new_settings(td7 | change), resumed_settings(new_settings(td7), change):
        assert settings.options["replay_ratio"] == settings.num_envs != 4


def test_a_discount_that_is_given_on_a_resume_holds():
    resumed = resumed_settings(new_settings({"alg": "PPO", "env_id": "Pendulum-v1"}), {"gamma": 0.9, "ld": 0.5})
    assert (resumed.options["endless_gamma"], resumed.options["ld_step"]) == (0, 0)
