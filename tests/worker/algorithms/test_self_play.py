"""AlphaZero's search, games and pool, in one process."""

import math
from concurrent.futures import Future

import gymnasium as gym
import numpy as np
import pytest
import torch
from parts import OneProcess

from worker.algorithms.alphazero.learner import Play
from worker.algorithms.alphazero.puct import Forest
from worker.algorithms.alphazero.self_play import Resignation, self_play, value_targets
from worker.envs.games.opponents import make_opponent
from worker.envs.games.rules import load_game, outcome
from worker.roles.evaluator import Request, answer_together

GAME = load_game("tic_tac_toe")
SMALL = {"alg": "AlphaZero", "env_id": "openspiel:tic_tac_toe", "f_num": (4, 4, 4), "h_dim": (8,), "simulations": 4}


def arbitrary_judge(views):
    signal = np.sin(views.boards.reshape(len(views.boards), -1) @ np.arange(27) ** 2)
    weights = views.legal * np.exp(np.cos(7 * signal[:, None] + np.arange(9) ** 2))
    return weights / weights.sum(1, keepdims=True), signal / 2


def search(positions, simulations, judge=arbitrary_judge):
    forest = Forest(GAME, judge, positions, simulations, 1.5)
    for _ in range(simulations):
        forest.simulate()
    return forest.found()


class NaiveNode:
    def __init__(self, position):
        (self.priors,), (self.value,) = arbitrary_judge(GAME.look([position]))
        self.position, self.children = position, {}
        self.results = {move: [] for move in position.legal_actions()}

    def simulate(self):
        seen = [self.value, *(result for own in self.results.values() for result in own)]

        def score(move):
            own = self.results[move]
            return np.mean(own or seen) + 1.5 * self.priors[move] * math.sqrt(len(seen)) / (1 + len(own))

        move = max(self.results, key=score)
        if (after := self.position.child(move)).is_terminal():
            result = after.returns()[self.position.current_player()]
        elif move in self.children:
            result = -self.children[move].simulate()
        else:
            self.children[move] = NaiveNode(after)
            result = -self.children[move].value
        self.results[move].append(result)
        return result


def test_the_batched_search_equals_a_naive_one():
    positions = [GAME.after(moves) for moves in ([], [4], [0, 3, 1], [0, 4, 8, 2, 6, 3], [0, 1, 2, 4, 3, 5, 7, 6])]
    for position, visits in zip(positions, search(positions, 60).visits, strict=True):
        root = NaiveNode(position)
        for _ in range(60):
            root.simulate()
        assert visits.tolist() == [len(root.results.get(move, [])) for move in range(9)]


def test_the_search_wins_and_blocks_for_either_side():
    positions = [GAME.after(moves) for moves in ([0, 3, 1, 4], [0, 3, 1, 4, 8], [0, 4, 1])]
    found = search(positions, 300, lambda views: (views.legal / 9, np.zeros(len(views.legal))))
    assert found.best.tolist() == [2, 5, 2]
    assert found.values[:2].tolist() == [1, 1]


def test_root_noise_moves_only_its_share_among_legal_moves():
    forest = Forest(GAME, arbitrary_judge, [GAME.after([4])], 1, 1.5)
    before = forest._priors[0].copy()
    forest.add_root_noise(0.25, np.random.default_rng(0))
    noise = (forest._priors[0] - 0.75 * before) / 0.25
    assert (noise.sum(), noise[4]) == (pytest.approx(1), 0)
    assert noise.min() >= 0
    assert not np.allclose(noise, before, atol=0.01)


def test_value_targets():
    assert value_targets(np.array([0.0, 0.5]), 1, 1).tolist() == [1, 1]
    assert value_targets(np.array([0.0, 0.5]), 1, 0.5).tolist() == [0.375, 0.75]


def test_the_threshold_is_the_highest_that_errs_in_at_most_one_game_of_twenty():
    lows = np.random.default_rng(0).uniform(-1, 1, 110)
    threshold = Resignation(lows).threshold
    assert (lows[-100:] < threshold).mean() <= 0.05 < (lows[-100:] < threshold + 1e-9).mean()
    assert Resignation(lows[:10]).threshold == -1


def test_a_game_is_resigned_or_played_out():
    def scripted(positions):
        """The first player wins along the top row, though gloomy at the third move."""
        turn, found = len(positions[0].history()), search(positions, 1)
        move, value = [(0, 0.1), (3, -0.3), (1, -0.6), (4, -0.9), (2, 1)][turn]
        found = found._replace(visits=np.eye(9)[[move] * len(positions)])
        return found._replace(best=np.full(len(positions), move), values=np.full(len(positions), value))

    games = self_play(GAME, scripted, [None, -0.5], 0, 1.0, np.random.default_rng(0))
    assert (games.lows, games.resigned) == ([-0.6], 1)
    assert games.examples.values.tolist() == [1, -0.6, -1, 0.6, 1, -0.6, -1, 1]
    opening = self_play(GAME, scripted, [None, 2], 9, 1.0, np.random.default_rng(0))
    assert (opening.lows, opening.resigned) == ([1], 0)


def test_an_interrupted_iteration_plays_only_its_remaining_games():
    workers = OneProcess(**SMALL, games=30, num_envs=10, train_steps=2, buffer_size=150)
    finished = workers.as_finished

    def interrupted(jobs):
        yield next(finished(jobs))
        raise KeyboardInterrupt

    workers.as_finished = interrupted
    with pytest.raises(KeyboardInterrupt):
        workers.play()
    pool = workers.chief.buffer.oldest_first()
    workers.as_finished = finished
    workers.reload()
    assert all(map(torch.equal, pool, workers.chief.buffer.oldest_first()))
    workers.play()

    played = [job for job in workers.jobs if isinstance(job, Play)]
    assert [(len(job.thresholds), job.thresholds.count(None)) for job in played] == [(10, 1)] * 3
    assert len({job.seed for job in played}) == 3
    assert (workers.chief.iteration, len(workers.chief.buffer), len(workers.chief.resignation.lows)) == (1, 150, 3)
    assert workers.steps > 150


def test_the_evaluator_gives_each_worker_its_own_answer():
    policy = OneProcess(**SMALL).chief.policy
    batches = [GAME.look([GAME.after(moves) for moves in own]) for own in ([[0]], [[], [4, 1]])]
    requests = [Request("", tuple(map(torch.from_numpy, views)), Future()) for views in batches]
    answer_together(policy, requests)
    for request in requests:
        torch.testing.assert_close(request.answer.result(0), policy.infer_from_host(*request.inputs))


@pytest.mark.parametrize(("opponent", "most_wins"), [("perfect", 0), ("mcts", 3)])
def test_sides_alternate_against_an_opponent_that_beats_random_play(opponent, most_wins):
    env, rng = gym.make("worker.envs:OpenSpiel-v0", game="tic_tac_toe", opponent=opponent), np.random.default_rng(0)
    rewards, openings = [], set()
    for seed in range(40):
        observation, is_over = env.reset(seed=seed)[0], False
        assert (observation["moves"] >= 0).sum() == seed % 2
        openings.add(observation["moves"][0])
        while not is_over:
            position = GAME.after([move for move in observation["moves"] if move >= 0])
            observation, reward, is_over, _, _ = env.step(rng.choice(position.legal_actions()))
        assert reward == (-1) ** seed * outcome(GAME.after([move for move in observation["moves"] if move >= 0]))
        rewards.append(reward)
    assert rewards.count(1) <= most_wins
    assert rewards.count(-1) > 25
    assert len(openings) > 2


def test_the_perfect_opponent_wins_a_won_game_whose_boards_can_repeat():
    game, rng = load_game("quoridor(board_size=3,wall_count=0)"), np.random.default_rng(0)
    perfect = make_opponent("perfect", game, 0)
    for _ in range(10):
        position = game.after()
        while not position.is_terminal():
            position.apply_action(perfect(position, rng))
        assert outcome(position) == -1
