"""A view that is redrawn in place."""

from rich.console import Console, ConsoleDimensions, RenderableType
from rich.live import Live


class Screen:
    def __init__(self, whole_window: bool) -> None:
        self._live = Live(console=Console(), screen=whole_window, transient=True, auto_refresh=False)

    @property
    def size(self) -> ConsoleDimensions:
        return self._live.console.size

    def show(self, view: RenderableType) -> None:
        self._live.start()  # Only now, since a question may come first.
        self._live.update(view, refresh=True)

    def close(self) -> None:
        self._live.stop()
