"""Sorting things into groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from microgrid.symbolic.text import numbered

T = TypeVar("T")
Key = TypeVar("Key")


def grouped(things: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    """Group things by their keys, keeping their order. A key that is absent gives an empty list.

    >>> dict(grouped(["w", "b", "xs"], len))
    {1: ['w', 'b'], 2: ['xs']}
    """
    return collated((key(thing), thing) for thing in things)


def collated(pairs: Iterable[tuple[Key, T]]) -> dict[Key, list[T]]:
    """Turn (key, value) pairs into a list of values for each key, as `grouped` does."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def turn_marks(things: Iterable[T], key: Callable[[T], object]) -> dict[T, str]:
    """Return ⁽¹⁾, ⁽²⁾ and so on for things that share a key, and "" for a thing that is alone."""
    return {
        thing: numbered("", turn) if alike[1:] else ""
        for alike in grouped(things, key).values()
        for turn, thing in enumerate(alike, 1)
    }
