"""Errors whose message is meant for the user, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user typed or supplied cannot work."""


class RunFailed(Exception):
    """The run cannot go on, and restarting a process would not help."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known word is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""
