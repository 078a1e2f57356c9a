"""The stable import path of `Settings`."""

from worker.config.settings import Settings

__all__ = ["Settings"]
