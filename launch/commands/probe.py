"""The process that tries a user's environment: python -m launch.commands.probe FILE. It answers in that file."""

import faulthandler
import os
import pickle
import sys
import traceback
from pathlib import Path

from worker.common.errors import InputError
from worker.evaluation.probe import probe


def _whereabouts(error: BaseException) -> str:
    """The line that raised, if the first cause lies in other people's code."""
    while error.__cause__:
        error = error.__cause__
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = type(error).__module__.startswith("worker.") or "gymnasium" in Path(last.filename).parts
    return "" if is_ours else f" ({last.filename}, line {last.lineno})"


if __name__ == "__main__":
    faulthandler.enable()
    exchange = Path(sys.argv[1])
    answer: object
    try:
        answer = probe(*pickle.loads(exchange.read_bytes()))
    except InputError as error:
        answer = InputError(f"{error}{_whereabouts(error)}")
    except SystemExit as error:
        sys.exit(f"It called sys.exit({error.code!r}).")
    exchange.write_bytes(pickle.dumps(answer))
    os._exit(0)  # A simulator's threads must not keep it waiting.
