"""What a server does with a call, whichever transport has brought it."""

import threading
import traceback
from typing import Any

from ps.messages import NotLoaded, Unavailable


class Service:
    """Lends out the public methods of an object, one call at a time.

    A method that cannot answer yet returns a `concurrent.futures.Future`, since blocking would hold up all others.
    """

    def __init__(self, identity: str, methods: object) -> None:
        self.identity = identity
        self.lock = threading.RLock()
        self._methods = methods

    def answer(self, identity: str, method: str, arguments: tuple[Any, ...]) -> Any:
        """Errors are returned. A `RuntimeError` is a fault of the call or the server, and no outage."""
        if identity != self.identity:
            return Unavailable(f"another process has taken the port of {identity}")
        with self.lock:
            try:
                if method.startswith("_"):
                    raise AttributeError(f"{method} is private")
                return getattr(self._methods, method)(*arguments)
            except NotLoaded as error:
                return error
            except Exception:
                return RuntimeError(f"{identity} failed in {method}:\n{traceback.format_exc()}")


def raise_first_error(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, Unavailable | RuntimeError):
            raise result
    return results
