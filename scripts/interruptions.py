"""SAC with ten stops and resumes, which is what a requeue makes, against SAC without any."""

import argparse
import json

from runs import launch, temporary_folder

import launch as library

STEPS, STOPS = 16_500, 10
FLAGS = f"-a SAC -e Pendulum-v1 -ms {STEPS} --h-dim 64 --dim 64 --batch-size 128 -ps 0"
FLAGS += " --eval-num 1 -m child --no-tensorboard"


def trained(seed: int, stops: int) -> tuple[float, float]:
    """The last checkpoint's score, and the critics' last loss."""
    with temporary_folder() as folder:
        ends = [STEPS * (leg + 1) // (stops + 1) for leg in range(stops + 1)]
        launch(*FLAGS.split(), "--seed", seed, "--stop-at", ends[0], "-l", folder.path, "--wait")
        for end in ends[1:]:
            launch("resume", folder.path, "--stop-at", end, "--wait")
        run = library.open_run(folder.path)
        assert isinstance(run, library.Run)
        losses = [point["value"] for point in run.curves("loss/value")]
        return json.loads(launch("eval", folder.path, "--last", "--episodes", 100, "--json"))["mean"], losses[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[24, 25, 26])
    for seed in parser.parse_args().seeds:
        for stops in (0, STOPS):
            score, loss = trained(seed, stops)
            print(f"seed {seed}, {stops} stops: score {score:.0f}, last value loss {loss:.3g}", flush=True)


if __name__ == "__main__":
    main()
