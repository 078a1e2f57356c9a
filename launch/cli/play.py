"""launch play."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from PIL import Image
from rich.console import RenderableType
from rich.live import Live

from launch.views.terminal import err, out
from worker.common.errors import InputError
from worker.envs.batch import LONGEST_EPISODE
from worker.envs.families import family_of
from worker.envs.family import Moment
from worker.evaluation.agent import Agent

_MOST_GIF_PIXELS = 500_000_000
_SHORTEST_GIF_FRAME_MS = 20


class Frame(NamedTuple):
    observation: Any
    score: float
    is_over: bool


def run(agent: Agent, episodes: int, seed: int, gif: Path | None) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    settings = agent.network.settings
    family = family_of(settings)
    if family.has_opponent and not gif:
        family.duel(agent, episodes, seed)
        return
    env = family.make_watchable("rgb_array" if gif else "ansi")
    if env is None:
        advice = "has no render mode rgb_array" if gif else "cannot be shown as text. Try --gif FILE.gif"
        raise InputError(f"{settings.env_id} {advice}")
    with closing(env):
        played = _play(agent, env, episodes, seed)
        _write_gif(env, played, gif) if gif else _show(agent, env, played)


def _play(agent: Agent, env: gym.Env, episodes: int, seed: int) -> Iterator[Frame]:
    for episode in range(episodes):
        agent.reset()
        observation, score, length, is_over = env.reset(seed=seed + episode)[0], 0.0, 0, False
        while not is_over:
            yield Frame(observation, score, False)
            observation, reward, terminated, truncated, _ = env.step(agent(observation))
            score, length = score + float(reward), length + 1
            is_over = terminated or truncated or length == LONGEST_EPISODE
        yield Frame(observation, score, True)
        out.print(f"Episode {episode + 1} scored {score:.2f} in {length:,} steps.")


def _show(agent: Agent, env: gym.Env, played: Iterator[Frame]) -> None:
    def picture(frame: Frame) -> RenderableType:
        intentions = ([], []) if frame.is_over else agent.intentions(frame.observation)
        return family_of(agent.network.settings).draw(env, Moment(frame.score, *intentions))

    if not out.is_terminal:
        for frame in played:
            out.print(picture(frame), "", soft_wrap=False)
        return
    with Live(console=out, auto_refresh=False) as live:
        for frame in played:
            live.update(picture(frame), refresh=True)
            time.sleep(1 / env.metadata.get("render_fps", 4))


def _write_gif(env: gym.Env, played: Iterator[Frame], path: Path) -> None:
    frames: list[Image.Image] = []
    for _ in played:
        pixels: Any = env.render()
        frames.append(Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE))
        if len(frames) * frames[0].width * frames[0].height > _MOST_GIF_PIXELS:
            err.print(f"The GIF ends after {len(frames):,} frames, at the limit of {_MOST_GIF_PIXELS:,} pixels.")
            break
    milliseconds = max(_SHORTEST_GIF_FRAME_MS, round(1000 / env.metadata.get("render_fps", 30)))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    out.print(f"Wrote {path}")
