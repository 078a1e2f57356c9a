"""Bringing the settings that earlier releases stored into today's format. Its tables describe the past, and stay."""

from typing import Any

# fmt: off
_ADDED_DURING_FORMAT_1 = {
    "separate_critic": False, "normalize_rewards": False, "initial_std": 1.0, "eps_spread": 0.0, "action_gap": 0.0,
    "core": "paper", "core_layers": 3, "flat_dim": 0, "centre_advantages": False, "beam": 0, "consistency_coef": 1.0,
    "overlap": True, "option_heads": False, "chance_nodes": False, "rollout_steps": 2048, "update_epochs": 10,
    "clip_range": 0.2, "transport": "auto", "alg_arg": [], "track": [], "stop_at": 0, "env_processes": False,
    "check_env": True, "action_mask": "none", "normalize_by_plane": False, "activation": "elu", "bfloat16": False,
    "kernels": True, "novelty_bonus": 0.0, "eval_max_steps": 0, "eval_env_arg": [], "save_replay": True,
}
"""With the values that earlier runs behaved as if they had."""
_ADDED_IN_FORMAT_2 = {
    "lstm": False, "insecure_rpc": False, "base_alg": "", "n_step": 1, "priority_exponent": 0.0,
    "importance_exponent": 0.5, "callback": [], "train_wrapper": [], "init_encoder": None, "metric": "return",
    "minimize": False, "missing": None, "policies": "shared", "two_sided": False, "opponent_pool": 16,
    "demos": None, "offline": False, "relabel": 0, "demo_share": 0.5, "cloning_weight": 0.1,
    "target_kl": 0.0, "ld_step": 0, "endless_gamma": 0.0, "simulator": "vector", "lockstep": True,
    "serial_updates": False,
}
# fmt: on
_OPTIMISER = "optimizer lr lr_schedule decay decay_step betas alpha momentum optimizer_eps weight_decay max_grad_norm"
_STEPWISE = f"{_OPTIMISER} t_max gamma reward_scale novelty_bonus normalize_rewards"
_ASYNCHRONOUS = f"{_STEPWISE} shared update_freq"
_CRITIC, _POPULATION = "ld value_coef entropy_coef separate_critic", "pop_size pop_episodes sigma"
_REPLAY = "batch_size buffer_size learning_starts replay_ratio tau"
_VALUES = f"{_ASYNCHRONOUS} ld dim sync eps eps_step eps_spread action_gap core"
_FLAGS_IN_FORMAT_2 = {
    "A3C": f"{_ASYNCHRONOUS} {_CRITIC} initial_std",
    "IMPALA": f"{_STEPWISE} shared {_CRITIC} initial_std batch_size",
    "PPO": f"{_STEPWISE} {_CRITIC} initial_std batch_size rollout_steps update_epochs clip_range target_kl ld_step "
    "endless_gamma "
    "opponent_pool",
    "ACER": f"{_ASYNCHRONOUS} {_CRITIC} {_REPLAY} truncation trust_region",
    "SAC": f"{_ASYNCHRONOUS} dim separate_critic {_REPLAY} n_step priority_exponent importance_exponent "
    "relabel serial_updates demo_share cloning_weight",
    "Q": f"{_VALUES} centre_advantages",
    "VPN": f"{_VALUES} prediction_step branch eval_branch beam buf outcome_coef consistency_coef overlap chance_nodes",
    "NES": f"{_OPTIMISER} shared {_POPULATION} noise fitness",
    "CMAES": _POPULATION,
    "REINFORCE": f"{_OPTIMISER} shared dim batch_size initial_std baseline_freq baseline_episodes",
    "AlphaZero": f"{_OPTIMISER} shared dim ld value_coef batch_size buffer_size simulations eval_simulations puct "
    "root_noise sampled_moves games train_steps evaluator",
}
"""Of the flags that not every algorithm has."""


def migrate_settings(stored: dict[str, Any], version: int) -> dict[str, Any]:
    return _from_format_1(stored) if version == 1 else stored


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """It had every algorithm's options on every run. A user's algorithm keeps them, for its `Options` to pick from."""
    values: dict[str, Any] = _ADDED_DURING_FORMAT_1 | _ADDED_IN_FORMAT_2 | stored
    alg, values["stored_network"] = values["alg"], _take_network(values)
    if alg == "VPN":
        values["base_alg"] = "PaperVPN"
    values["joins_choices"] = alg not in ("A3C", "IMPALA", "PPO", "NES", "CMAES", "REINFORCE")
    if alg not in _FLAGS_IN_FORMAT_2:
        return values
    kept = set(_FLAGS_IN_FORMAT_2[alg].split())
    if ":" in values["model"]:  # A user's encoder may read any general flag.
        kept |= {*_ASYNCHRONOUS.split(), "ld", "dim", "opponent_pool"}
    elif values["normalize_rewards"]:  # Even where it was ignored, the network has its statistics.
        kept.add("normalize_rewards")
    foreign = {name for flags in _FLAGS_IN_FORMAT_2.values() for name in flags.split()} - kept
    return {name: value for name, value in values.items() if name not in foreign}


def _take_network(values: dict[str, Any]) -> dict[str, Any]:
    """Removes the flags that chose among variants of a network, and returns what they chose."""
    core = {"layers": values.pop("core_layers"), "flat_width": values.pop("flat_dim"), "has_places": False}
    core["heads"] = 64 if values.pop("option_heads") else 0
    network: dict[str, Any] = {"core": core} if values["core"] == "general" else {}
    normalisers = {"by_pixel": not values.pop("normalize_by_plane"), "by_variance": True}
    return network | (normalisers if values["normalize"] else {})
