"""Which cells a convolution joins. A *link* is a cell of its input, a cell of its result, and a tap of its filter."""

import functools
from typing import NamedTuple

import numpy as np

SOURCE, CELL, TAP = range(3)

Padding = tuple[int, int, int, int]
"""Left, right, top, bottom."""


class Geometry(NamedTuple):
    plane: tuple[int, ...]
    """The input's height and width."""
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: Padding

    @property
    def result(self) -> tuple[int, ...]:
        added = sum(self.padding[2:]), sum(self.padding[:2])
        axes = zip(self.plane, added, self.kernel, self.stride, strict=True)
        return tuple((size + more - kernel) // stride + 1 for size, more, kernel, stride in axes)


@functools.cache
def sorted_links(geometry: Geometry | int, by: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each value of that part starts, and the links' two other parts. Taps in the padding make no link.

    An integer stands for so many of Winograd's points, each with a tap of its own.
    """
    if isinstance(geometry, int):
        links, count = np.arange(geometry).repeat(3).reshape(-1, 3), geometry
    else:
        y, x, down, across = np.indices((*geometry.result, *geometry.kernel)).reshape(4, -1)
        (height, width), (left, _, top, _) = geometry.plane, geometry.padding
        rows, columns = y * geometry.stride[0] + down - top, x * geometry.stride[1] + across - left
        links = np.stack([rows * width + columns, y * geometry.result[1] + x, down * geometry.kernel[1] + across], 1)
        links = links[(rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)]
        count = int(np.prod((geometry.plane, geometry.result, geometry.kernel)[by]))
    links = links[links[:, by].argsort(kind="stable")]
    return links[:, by].searchsorted(np.arange(count + 1)), np.ascontiguousarray(np.delete(links, by, 1))
