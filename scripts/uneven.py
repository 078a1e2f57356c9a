"""The share of its environments' steps that a run gets, when steps wait 1 to 20 ms and a reset takes a second.

They could give the most if each stepped and reset without a break. Further flags go on to launch.
"""

import argparse
import statistics
from pathlib import Path

from paced import Uneven
from runs import curves, launch, temporary_folder

WRAPPER = f"{Path(__file__).with_name('paced.py')}:Uneven"


def measure(*flags: object) -> tuple[int, float, float, float]:
    """The environments, the steps per second, their share of those possible, and the last training return."""
    with temporary_folder() as folder:
        quiet = "-m", "child", "--no-tensorboard", "--eval-freq", 1e12, "--eval-num", 1, "--eval-max-steps", 1
        launch("--wrapper", WRAPPER, *quiet, *flags, "-l", folder.path, "--wait")
        settings, events = folder.read_run().settings, curves(folder)
    first, *_, last = events.Scalars("train/staleness")
    steps, seconds = last.step - first.step, last.wall_time - first.wall_time
    resets = sum(point.value for point in events.Scalars("train/episodes") if point.step > first.step)
    needed = steps * statistics.mean(Uneven.STEP_SECONDS) + resets * Uneven.RESET_SECONDS
    count = settings.num_workers * settings.num_envs
    return count, steps / seconds, needed / (count * seconds), events.Scalars("train/return")[-1].value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", nargs="+", default=["CartPole-v1", "Pendulum-v1"])
    parser.add_argument("--seconds", type=float, default=60)
    options, flags = parser.parse_known_args()
    print("| Task | Environments | Steps/s | Share of the possible | Last return |", "|---" * 5 + "|", sep="\n")
    for task in options.tasks:
        count, rate, share, score = measure("-e", task, "--max-time", options.seconds, *flags)
        print(f"| {task} | {count} | {rate:,.0f} | {share:.0%} | {score:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
