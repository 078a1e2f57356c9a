"""PPO and SAC against Stable-Baselines3, SBX and RLtools, from the command to its exit. Use an idle machine.

All get the same cores, networks, batch sizes and updates per step. Scores are of the last weights, and are not timed.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from race_work import EPISODES, RACES, Race
from runs import launch, temporary_folder

HERE = Path(__file__).parent
STEPPING = {
    "launch": "its own batched form",
    "stable_baselines3": "Gymnasium, one at a time",
    "sbx": "Gymnasium, one at a time",
    "rltools": "its own, in C++",
}
PEERS = list(STEPPING)[1:]


def ours(race: Race, steps: int, seed: int, more_flags: str = "") -> tuple[float, float]:
    """Seconds and score."""
    flags = f"-a {race.alg} -e {race.env_id} -ps 0 -ms {steps} --seed {seed} {race.flags} {more_flags}"
    flags += " --eval-freq 1e12 --eval-num 1"
    with temporary_folder() as folder:
        started = time.monotonic()
        launch(*flags.split(), "-m", "child", "--no-tensorboard", "-l", folder.path, "--wait")
        seconds = time.monotonic() - started
        return seconds, json.loads(launch("eval", folder.path, "--last", "--episodes", EPISODES, "--json"))["mean"]


def theirs(package: str, name: str, steps: int, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(prefix="launch-script-") as directory:
        if package == "rltools":  # The first run compiles and scores. The second, with the same seed, is timed.
            command = [sys.executable, HERE / "race_rltools.py", name, f"--steps={steps}", f"--seed={seed}"]
            score = _timed([*command, "--score"])[1]
            return _timed(command)[0], float(score)
        command = [sys.executable, HERE / "race_peer.py", package, name, f"{directory}/model"]
        return _timed([*command, f"--steps={steps}", f"--seed={seed}"])[0], float(_timed(command)[1])


def _timed(command: list) -> tuple[float, str]:
    """Seconds, and the last line that it prints."""
    started = time.monotonic()
    output = subprocess.check_output(command, text=True)
    return time.monotonic() - started, output.strip().rpartition("\n")[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--races", nargs="+", choices=list(RACES), default=list(RACES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--share", type=float, default=1.0, help="of the full number of steps, for a quick look")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--flags", default="", help="more for launch, such as '-a examples/calmer.py:Calmer'")
    options = parser.parse_args()
    if not all(map(importlib.util.find_spec, (*options.peers, "mujoco"))):
        sys.exit(
            'The race needs more packages. In a clone of launch, run: pip install ".[benchmark,mujoco]" rltools[mkl]'
        )
    print("| Race | Steps | Seed | Tool | Stepping | Seconds | × launch's | Score |", "|---" * 8 + "|", sep="\n")
    for name in options.races:
        steps = round(options.share * (race := RACES[name]).steps)
        peers = [peer for peer in options.peers if peer != "rltools" or race.env_id == "Pendulum-v1"]
        for seed in options.seeds:
            own = ours(race, steps, seed, options.flags)
            for tool in ("launch", *peers):
                seconds, score = own if tool == "launch" else theirs(tool, name, steps, seed)
                figures = f"{seconds:.1f}", f"{seconds / own[0]:.2f}", f"{score:,.0f}"
                print("|", " | ".join([name, f"{steps:,}", str(seed), tool, STEPPING[tool], *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
