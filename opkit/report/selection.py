"""Choosing a few of many, evenly."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """The middle item of each of `count` equal parts, or all items if they are fewer.

    >>> spread(range(9), 3)
    [1, 4, 7]
    """
    count = min(count, len(items))
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


class Thinned(Generic[T]):
    """At most `capacity` evenly spaced items of a stream whose length is not known."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.items: list[T] = []
        self.seen = 0
        self._stride = 1

    def offer(self, make: Callable[[], T]) -> None:
        """Count one more item. `make` is called only if it is kept."""
        if self.seen % self._stride == 0 and len(self.items) == self.capacity:
            self.items, self._stride = self.items[::2], 2 * self._stride
        if self.seen % self._stride == 0:
            self.items.append(make())
        self.seen += 1
