"""A person against the agent, in the terminal."""

import re
from collections.abc import Callable
from typing import Any

from worker.envs.games.env import observe
from worker.envs.games.rules import Game, Position, outcome

_PLAYER_MARK = re.compile(r"^([xo](?=[\d(])|[BW] )")
_MOST_MOVES_LISTED = 12


def play_against(game: Game, agent: Callable[[Any], int], games: int, seed: int) -> None:
    """With an even seed the person moves first. Sides then alternate."""
    for number in range(games):
        if not _play(agent, game, (seed + number) % 2):
            print("You left the game.")
            return


def _play(agent: Callable[[Any], int], game: Game, person: int) -> bool:
    """Whether the game was played to its end."""
    position = game.after()
    print(f"You move {'second' if person else 'first'}. Type a move, ? for all legal ones, or quit.")
    while not position.is_terminal():
        if position.current_player() == person:
            print(f"\n{_board(position)}")
            if (move := _ask(position)) is None:
                return False
        else:
            move = agent(observe(game, position))
            print(f"The agent plays {_name(position, move)}.")
        position.apply_action(move)
    verdict = {1: "You win.", 0: "It is a draw.", -1: "The agent wins."}[int(outcome(position)) * (1 - 2 * person)]
    print(f"\n{_board(position)}\n{verdict}")
    return True


def _ask(position: Position) -> int | None:
    names = {move: _name(position, move) for move in position.legal_actions()}
    listed = "  ".join(names.values())
    hint = listed if len(names) <= _MOST_MOVES_LISTED else f"such as {next(iter(names.values()))}"
    while True:
        try:
            typed = input(f"Your move ({hint}): ").strip()
        except EOFError:
            return None
        if typed.lower() in ("q", "quit"):
            return None
        # In chess, letter case tells a bishop from a pawn.
        exact = [move for move, name in names.items() if name == typed]
        if matches := exact or [move for move, name in names.items() if _plain(name) == _plain(typed)]:
            return matches[0]
        print(f"The legal moves are: {listed}")


def _name(position: Position, move: int) -> str:
    return _PLAYER_MARK.sub("", position.action_to_string(move)).strip("()")


def _plain(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def _board(position: Position) -> str:
    """A bare grid of marks is spaced out and numbered."""
    rows = str(position).rstrip().splitlines()
    if not all(re.fullmatch(r"[.xo]{1,10}", row) for row in rows):
        return "\n".join(rows)
    header = "   " + " ".join(map(str, range(len(rows[0]))))
    return "\n".join([header, *(f"{number:<3}{' '.join(row)}" for number, row in enumerate(rows))])
