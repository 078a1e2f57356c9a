"""The actions that a search weighed, as lines of text, and beside a picture."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from worker.algorithms.vpn.planner import WeighedAction

_HEADINGS = ("reward", "discount", "value", "Q")
_MOST_LINES, _NAME_WIDTH, _COLUMN_WIDTH = 20, 14, 9
_MOST_INDENTS = 5
_FONT_SIZE, _LINE_HEIGHT, _PIXELS_PER_LETTER, _MARGIN = 12, 15, 7, 8
_BEST, _OTHER = "#7ee787", "#c9d1d9"

Line = tuple[list[str], bool]
"""Its cells, and whether it is on the line of play that the agent intends."""


def plan_lines(weighed: Sequence[WeighedAction], name_of: Callable[[int], str]) -> list[Line]:
    """Each action stands under the one before it. A plan that is too long to show keeps only its best line deep."""
    if not weighed:
        return []
    rows = list(_rows(weighed, is_whole=True))
    if len(rows) > _MOST_LINES:
        rows = list(_rows(weighed, is_whole=False))
    style = _number_style(max(abs(number) for each, *_ in rows for number in (each.q_value, each.next_value)))
    lines: list[Line] = []
    for each, depth, is_best in rows:
        reward, value, q_value = (format(number, style) for number in (each.reward, each.next_value, each.q_value))
        name = "  " * min(depth, _MOST_INDENTS) + name_of(each.action)
        lines.append(([name, reward, f"{each.discount:.2f}", value, q_value], is_best))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [([f"{len(lines) - _MOST_LINES + 1:,} more"], False)]
    return [(["action", *_HEADINGS], False), *lines]


def _rows(
    weighed: Sequence[WeighedAction], is_whole: bool, depth: int = 0, is_best: bool = True
) -> Iterator[tuple[WeighedAction, int, bool]]:
    for rank, each in enumerate(weighed if is_whole or not depth else weighed[:1]):
        yield each, depth, is_best and not rank
        if is_whole or not rank:
            yield from _rows(each.deeper, is_whole, depth + 1, is_best and not rank)


def _number_style(largest: float) -> str:
    """As many decimals for all as give the largest three digits, so that the columns line up."""
    return f"z.{max(0, 2 - math.floor(math.log10(largest)))}f" if 1e-3 < largest < 1e7 else ".2e"


def as_text(line: Line) -> str:
    name, *numbers = line[0]
    return name.ljust(_NAME_WIDTH) + "".join(f" {number:>{_COLUMN_WIDTH}}" for number in numbers)


def beside(picture: np.ndarray, lines: Sequence[Line]) -> np.ndarray:
    """The result's size depends only on the picture's, as a video needs."""
    height, width = picture.shape[:2]
    panel = _PIXELS_PER_LETTER * (_NAME_WIDTH + _COLUMN_WIDTH * len(_HEADINGS)) + 2 * _MARGIN
    whole = Image.new("RGB", (width + panel, max(height, (_MOST_LINES + 1) * _LINE_HEIGHT + 2 * _MARGIN)))
    whole.paste(Image.fromarray(picture))
    draw, font = ImageDraw.Draw(whole), ImageFont.load_default(_FONT_SIZE)
    for row, ((name, *numbers), is_best) in enumerate(lines):
        top, colour, left = _MARGIN + row * _LINE_HEIGHT, _BEST if is_best else _OTHER, width + _MARGIN
        indent = len(name) - len(name.lstrip())
        draw.text((left + _PIXELS_PER_LETTER * indent, top), name.lstrip(), colour, font)
        for column, number in enumerate(numbers, 1):
            right = left + _PIXELS_PER_LETTER * (_NAME_WIDTH + _COLUMN_WIDTH * column)
            draw.text((right, top), number, colour, font, anchor="ra")
    return np.asarray(whole)
