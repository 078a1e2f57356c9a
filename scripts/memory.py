"""Watch a live run's memory: python scripts/memory.py RUN. Exits 1 if it grows by 5% after the warm-up."""

import argparse
import sys
import time

from runs import processes

from worker.run.folder import RunFolder


def private_megabytes(folder: RunFolder) -> float:
    """Leaves out shared libraries, whose share per process moves with whatever else runs."""
    usages = [process.memory_info() for process in processes(folder).values()]
    if not usages:
        sys.exit("The run is not live.")
    return sum(usage.rss - usage.shared for usage in usages) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--warm-up", type=int, default=3, help="minutes")
    options = parser.parse_args()
    samples = []
    for minute in range(1, options.minutes + 1):
        time.sleep(60)
        samples.append(private_megabytes(options.run))
        print(f"minute {minute:3}: {samples[-1]:,.0f} MB", flush=True)
    warm = samples[options.warm_up - 1 :]
    growth = max(warm) / warm[0] - 1
    print(f"The peak after the warm-up is {growth:.1%} above its end.")
    sys.exit(int(growth >= 0.05))


if __name__ == "__main__":
    main()
