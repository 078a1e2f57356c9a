"""The sizes of the general core. New runs all have one layout. A run stored in format 1 records its own."""

from typing import NamedTuple

from worker.settings import Settings


class CoreLayout(NamedTuple):
    layers: int = 3
    """Convolutions in the dynamics, and in the readout."""
    heads: int = 32
    """So many actions have weights of their own in the dynamics. Further ones share those in turn."""
    has_places: bool = True
    """Whether each cell has a learned mark, which tells where something is."""
    flat_width: int = 0
    """Of a dense layer from all the cells to the summary."""

    @classmethod
    def of(cls, settings: Settings) -> "CoreLayout":
        return cls(**settings.stored_network.get("core", {}))
