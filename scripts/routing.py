"""The greedy tours of an mtsp run's last checkpoint, beside OR-Tools'. Needs the benchmark extra."""

import argparse

import numpy as np
from ortools.constraint_solver import pywrapcp, routing_enums_pb2

from launch import load_policy
from worker.envs.make import env_arguments
from worker.envs.mtsp.env import MtspEnv, unpack

_UNITS = 10_000
_WEIGHT_OF_THE_LONGEST_TOUR = 100


def solver_tour(places: np.ndarray, agents: int, seconds: float) -> float:
    """The longest tour after guided local search."""
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    indices = pywrapcp.RoutingIndexManager(len(places), agents, 0)
    model = pywrapcp.RoutingModel(indices)
    transit = model.RegisterTransitMatrix((_UNITS * distances).round().astype(int).tolist())
    model.SetArcCostEvaluatorOfAllVehicles(transit)
    model.AddDimension(transit, 0, 2 * _UNITS * len(places), True, "length")
    lengths = model.GetDimensionOrDie("length")
    lengths.SetGlobalSpanCostCoefficient(_WEIGHT_OF_THE_LONGEST_TOUR)
    search = pywrapcp.DefaultRoutingSearchParameters()
    search.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    search.local_search_metaheuristic = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    search.time_limit.FromMilliseconds(round(1000 * seconds))
    solution = model.SolveWithParameters(search)
    return max(solution.Min(lengths.CumulVar(model.End(agent))) for agent in range(agents)) / _UNITS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--instances", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=1, help="OR-Tools' time for each")
    options = parser.parse_args()
    policy = load_policy(options.run, last=True)
    env, tours = MtspEnv(**env_arguments(policy.network.settings)), []
    for seed in range(options.instances):
        observation, is_over = env.reset(seed=seed)[0], False
        solved = solver_tour(unpack(observation[None]).places[0], env.batch.agents, options.seconds)
        while not is_over:
            observation, reward, is_over, _, _ = env.step(policy(observation))
        tours.append((-reward, solved))
    ours, theirs = np.mean(tours, 0)
    print(f"Mean longest tour: greedy policy {ours:.3f}, OR-Tools {theirs:.3f}, gap {ours / theirs - 1:+.1%}")


if __name__ == "__main__":
    main()
