"""Tours as a picture, or as text."""

import itertools

import numpy as np
from PIL import Image, ImageDraw

_PIXELS, _DOTS = 400, 76
_COLOURS = ("#1f77b4", "#d62728", "#2ca02c", "#9467bd", "#ff7f0e", "#17becf")
_ANSI_COLOURS = (34, 31, 32, 35, 33, 36)
_BLANK_BRAILLE = 0x2800
_BRAILLE_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


def _legs(stops: list[int]) -> list[tuple[int, int, int]]:
    """Each leg's agent, start and end."""
    agents = np.cumsum(np.equal(stops, 0)) - 1
    return [(int(agent), *ends) for agent, ends in zip(agents, itertools.pairwise(stops), strict=False)]


def as_pixels(places: np.ndarray, stops: list[int]) -> np.ndarray:
    points = (0.04 + 0.92 * places) * _PIXELS
    picture = Image.new("RGB", (_PIXELS, _PIXELS), "white")
    pen = ImageDraw.Draw(picture)
    for agent, start, end in _legs(stops):
        pen.line([*points[start], *points[end]], _COLOURS[agent % len(_COLOURS)], width=3)
    for point in points[1:]:
        pen.ellipse([*point - 4, *point + 4], "black")
    pen.rectangle([*points[0] - 7, *points[0] + 7], "black")
    return np.asarray(picture)


def as_text(places: np.ndarray, stops: list[int]) -> str:
    """Lines of braille dots, and under them each tour's length."""
    points, lengths = (places * (_DOTS - 1)).astype(int), dict[int, float]()
    dots = Image.new("L", (_DOTS, _DOTS))
    for agent, start, end in _legs(stops):
        ImageDraw.Draw(dots).line([*points[start].tolist(), *points[end].tolist()], 1 + agent % len(_ANSI_COLOURS))
        lengths[agent] = lengths.get(agent, 0.0) + float(np.linalg.norm(places[end] - places[start]))
    cells = np.asarray(dots).reshape(-1, 4, _DOTS // 2, 2).swapaxes(1, 2)
    rows = [[_braille(cell) for cell in row] for row in cells]
    for place, (x, y) in reversed(list(enumerate(points))):
        rows[y // 4][x // 2] = "o" if place else "■"
    legend = "  ".join(_coloured(f"{length:.2f}", agent) for agent, length in lengths.items())
    return "\n".join([*map("".join, rows), f"tours {legend}"])


def _braille(cell: np.ndarray) -> str:
    if not cell.any():
        return " "
    return _coloured(chr(_BLANK_BRAILLE + _BRAILLE_BITS[cell > 0].sum()), int(cell.max()) - 1)


def _coloured(text: str, agent: int) -> str:
    return f"\x1b[{_ANSI_COLOURS[agent % len(_ANSI_COLOURS)]}m{text}\x1b[0m"
