"""Errors whose message is meant for the user, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user typed or supplied cannot work."""


class RunFailed(Exception):
    """The run cannot go on, and restarting a process would not help."""


class EnvironmentFault(Exception):
    """An environment raised, or gave a number that is not finite. A new instance of it may do better."""


class BrokenEnvironment(EnvironmentFault, RunFailed):
    """An environment does not keep to Gymnasium's interface, and so would fail again."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
