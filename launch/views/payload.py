"""Output that another program reads, kept apart from whatever the user's code prints."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TextIO

_reserved: ContextVar[TextIO] = ContextVar("reserved")


@contextlib.contextmanager
def reserving_stdout() -> Iterator[None]:
    """Only `print_payload` reaches the standard output. Python, C and child processes print to the standard error.

    The descriptor is never given back, since C's buffers, threads and exit handlers write after a command has ended.
    """
    with contextlib.ExitStack() as stack:
        stream = _reserved.get(sys.stdout)
        if stream is sys.__stdout__:  # A stream that a caller has put in its place has no descriptor to guard.
            stream.flush()
            stream = stack.enter_context(os.fdopen(os.dup(1), "w", encoding=stream.encoding, errors=stream.errors))
            os.dup2(2, 1)
        stack.callback(_reserved.reset, _reserved.set(stream))
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


def print_payload(text: str) -> None:
    print(text, file=_reserved.get(sys.stdout), flush=True)


def print_json(value: Any) -> None:
    print_payload(json.dumps(value, indent=2))
