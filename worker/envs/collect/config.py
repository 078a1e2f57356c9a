"""Collect's config files: XML-like tags, with or without quotes and a root element."""

import re
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Annotated, Any

from worker.common.conversion import Fraction, between, convert
from worker.common.errors import InputError, suggestion
from worker.common.files import read_user_text, user_path
from worker.settings import Settings

DEFAULT_PATH = Settings.config
_SHIPPED = (Path(DEFAULT_PATH), Path("config/collect_stochastic.xml"))

_SYNTAX = "Write a value as in <maze size=10 />, and a comment as <!-- text -->."
_OF_XML_ITSELF = ("xmlns", "xsi:", "xml:")
_PROBABILITY = Fraction
_REWARD = Annotated[float, between(-1e6, 1e6)]
_TAGS: dict[str, dict[str, Any]] = {
    "maze": {
        "size": Annotated[int, between(4, 64)],
        "time": Annotated[int, between(1, 10_000)],
        "holes": Annotated[int, between(0, 4096)],
    },
    "object": {"num_goal": Annotated[int, between(1, 4096)]},
    "reward": {"default": _REWARD, "lazy": _REWARD, "goal": _REWARD, "success": _REWARD},
    "random": {"p_stop": _PROBABILITY, "p_slip": _PROBABILITY, "p_goal": _PROBABILITY},
    "meta": {"remaining_time": bool},
}
_COMMENT_OR_UNREAD_MARKUP = re.compile(
    rf"<!--.*?(-->|\Z)|(?P<unread><!(?!doctype\s)|</[^<>]*=|<\?({'|'.join(_TAGS)})\s|&#\d{{9}})",
    re.DOTALL | re.IGNORECASE,
)
"""The parser would pass over the settings in such markup without a word, or fail on it."""


@dataclass(frozen=True)
class Config:
    size: int = 10
    time: int = 20
    holes: int = 5
    num_goal: int = 8
    default: float = -0.2
    lazy: float = -0.5
    goal: float = 2.0
    p_stop: float = 0.0
    p_slip: float = 0.0
    p_goal: float = 0.0
    remaining_time: bool = False

    @property
    def is_deterministic(self) -> bool:
        return not (self.p_stop or self.p_slip or self.p_goal)


def read_config(path: str | Path) -> Config:
    """The two shipped paths work from any folder, unless it has a file of its own there."""
    file = user_path(path)
    if file in _SHIPPED and not file.exists():
        file = Path(__file__).parent / file
    text = read_user_text(file)
    try:
        return _ConfigParser().parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _refuse_unread_markup(text: str) -> None:
    for match in _COMMENT_OR_UNREAD_MARKUP.finditer(text):
        if match["unread"]:
            line, markup = text.count("\n", 0, match.start()) + 1, text[match.start() :][:40].splitlines()[0]
            raise InputError(f"line {line}: {markup!r} is neither a tag nor a comment. {_SYNTAX}")


class _ConfigParser(HTMLParser):
    """HTML's grammar is the one that allows unquoted values and any letter case."""

    def parse(self, text: str) -> Config:
        self.values: dict[str, Any] = {}
        _refuse_unread_markup(text)
        self.feed(text)
        if self.rawdata.strip():
            raise self.error_here(f"{self.rawdata.strip()[:40]!r} is not closed")
        if not self.values:
            raise InputError("it holds no settings, such as <maze size=10 time=20 holes=5 />")
        self.values.pop("success", None)  # Some files carry it, but it has no effect.
        return Config(**self.values)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if "=" in tag:
            raise self.error_here(f"{tag!r} needs a tag's name and a plain space before the attribute")
        attrs = [(name, value) for name, value in attrs if not name.startswith(_OF_XML_ITSELF)]
        if attrs and tag not in _TAGS:
            raise self.error_here(f"unknown tag <{tag}>.{suggestion(tag, _TAGS)}")
        for name, value in attrs:
            if name not in _TAGS[tag]:
                raise self.error_here(f"<{tag}> has no attribute {name!r}, only {', '.join(_TAGS[tag])}")
            if name in self.values:
                raise self.error_here(f"{name} is set twice")
            try:
                # In `holes=5/>` the slash counts as part of the value.
                self.values[name] = convert(_TAGS[tag][name], (value or "").removesuffix("/"))
            except InputError as error:
                raise self.error_here(f"{name}: {error}") from None

    def handle_data(self, data: str) -> None:
        if data.strip():
            raise self.error_here(f"{data.strip()[:40]!r} stands outside any tag. {_SYNTAX}")

    def error_here(self, message: str) -> InputError:
        return InputError(f"line {self.getpos()[0]}: {message}")
