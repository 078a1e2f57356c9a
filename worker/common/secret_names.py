"""Telling from its name that a value is a secret, such as an API key."""

import re
from collections.abc import Iterable

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(token|secrets?|passw(or)?ds?|passphrase|credentials?|(api|access|private|secret)keys?)"
    r"|key|pass|pwd|auth|authorization|bearer|cookie|creds|dsn"
)
_NAME_OF_A_VALUE = re.compile(r"""(?<![\w.-])([\w.-]+)(\s*=|["']\s*:)""")
_PASSWORD_IN_A_URL = re.compile(r"://[^/:@\s]*:(?=[^/@\s]+@)")


def is_secret_name(name: str) -> bool:
    return any(_SECRET_WORD.fullmatch(word.lower()) for word in _WORD.findall(name))


def holds_a_secret(arguments: Iterable[str]) -> bool:
    return any(masked(argument) != argument for argument in arguments)


def masked(text: str) -> str:
    """Cut off where the first secret begins, as in api_key=***. Without one, the text is unchanged."""
    starts = [found.end() for found in _NAME_OF_A_VALUE.finditer(text) if is_secret_name(found[1])]
    starts += [found.end() for found in _PASSWORD_IN_A_URL.finditer(text)]
    return f"{text[: min(starts)]}***" if starts else text
