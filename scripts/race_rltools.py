"""RLtools' side of race.py: PPO on its own Pendulum, all in C++. It has no schedule, and does not scale rewards."""

import argparse
from pathlib import Path
from typing import Any

import rltools
from race_work import EPISODES, RACES

_MOST_TORQUE = 2
ENVIRONMENT = """
#include <rl_tools/rl/environments/pendulum/operations_generic.h>
template <typename T, typename TI>
using ENVIRONMENT_FACTORY = rl_tools::rl::environments::Pendulum<rl_tools::rl::environments::pendulum::Specification<T, TI>>;
"""  # noqa: E501


def score(state: Any, env_id: str) -> float:
    import gymnasium  # The timed run does without it.

    env, total = gymnasium.make(env_id), 0.0
    for episode in range(EPISODES):
        observation, ended = env.reset(seed=10**6 + episode)[0], False
        while not ended:
            observation, reward, _, ended, _ = env.step(_MOST_TORQUE * state.action(observation))
            total += float(reward)
    return total / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=["ppo-pendulum"])
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--score", action="store_true")
    options = parser.parse_args()
    race, folder = RACES[options.race], Path(rltools.CACHE_PATH, "pendulum")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "environment.h").write_text(ENVIRONMENT)
    work = race.arguments
    state = rltools.PPO(
        {"path": str(folder)},
        interface_name=f"steps_{options.steps}",
        enable_evaluation=False,
        TOTAL_STEP_LIMIT=options.steps,
        N_ENVIRONMENTS=race.environments,
        ON_POLICY_RUNNER_STEPS_PER_ENV=work["n_steps"],
        BATCH_SIZE=work["batch_size"],
        N_EPOCHS=work["n_epochs"],
        GAMMA=work["gamma"],
        LAMBDA=work["gae_lambda"],
        ACTION_ENTROPY_COEFFICIENT=work["ent_coef"],
        INITIAL_ACTION_STD=1.0,
        ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
        CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
    ).State(options.seed)
    while not state.step():
        pass
    print(score(state, race.env_id) if options.score else "done")


if __name__ == "__main__":
    main()
