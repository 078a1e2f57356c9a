"""Bringing what earlier releases stored into today's format."""

from typing import Any


def migrate_checkpoint(contents: dict[str, Any]) -> dict[str, Any]:
    return contents
