"""The settings as a tracker gets them. Its pages are often shared, so values that are named like secrets stay here."""

import re
from typing import Any

from worker.common.secret_names import is_secret_name, masked
from worker.settings import Settings

_CODE_NAME = re.compile(r"[\w./~-]+:[\w./-]+(?=\s*\(|$)")
"""As in key_door:KeyDoor-v0, where nothing is the value of a key."""


def public_flags(settings: Settings) -> dict[str, Any]:
    return {flag: _public(value) for flag, value in settings.values.items()}


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "***" if is_secret_name(str(key)) else _public(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_public, value))
    if isinstance(value, str):
        start = name.end() if (name := _CODE_NAME.match(value)) else 0
        return value[:start] + masked(value[start:])
    return value
