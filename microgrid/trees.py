"""Trees: numbers and arrays in dicts, lists, tuples and named tuples, as JAX takes them.

A *leaf* is whatever is none of those containers. None holds no numbers, and stays as it is.
"""

import copy
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from microgrid.arrays import Array, as_array
from microgrid.arrays.values import ValueList
from microgrid.core.blocks import Shape
from microgrid.engine import Value
from microgrid.operation import NUMBER, require_ordinary

Tree: TypeAlias = Any
Sequences = tuple[type, ...]  # the containers that count as a vector if they hold only numbers

_SCALARS = (float, Value, *NUMBER)


def map_leaves(
    function: Callable[[Any], Any], tree: Tree, is_leaf: Callable[[Tree], bool] | None = None
) -> Tree:
    """Apply `function` to each leaf, and return the results in new containers of the same kinds.

    >>> map_leaves(abs, {"w": (-1, [2, -3]), "b": None})
    {'w': (1, [2, 3]), 'b': None}
    """
    if not isinstance(tree, (list, tuple, dict)) or (is_leaf and is_leaf(tree)):
        return None if tree is None else function(tree)
    return _map_branches(lambda branch: map_leaves(function, branch, is_leaf), tree)


def _map_branches(function: Callable[[Tree], Tree], container: Tree) -> Tree:
    """Apply `function` to each item of one container, and return a container of the same kind."""
    if isinstance(container, list):
        return list(map(function, container))
    if isinstance(container, tuple):
        return getattr(container, "_make", tuple)(map(function, container))
    mapped = copy.copy(container)
    for key in container or ():
        mapped[key] = function(container[key])
    return mapped


def map_numbers(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Return a tree with `function` applied to each number. Arrays become object arrays."""
    if isinstance(tree, (float, Value, int, str, bytes)):
        return function(tree)
    if isinstance(tree, (list, range)):
        return [map_numbers(function, branch) for branch in tree]
    if isinstance(tree, (tuple, dict)) or tree is None:
        return _map_branches(lambda branch: map_numbers(function, branch), tree)
    require_ordinary(tree)
    array = np.asarray(tree)
    results = np.fromiter(map(function, array.ravel().tolist()), object, array.size)
    return results.reshape(array.shape)[()]


def leaves(tree: Tree) -> list[Any]:
    """Return a list of the leaves of a tree."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def leaf_paths(tree: Tree) -> list[tuple[Any, ...]]:
    """Return the keys that lead to each leaf, in the order of `leaves`."""
    if not isinstance(tree, dict | list | tuple):
        return [] if tree is None else [()]
    return [(key, *path) for key in keys(tree) for path in leaf_paths(tree[key])]


def numbers_in(tree: Tree) -> list[Any]:
    """Return a list of every number or Value in a tree, in the order of `map_numbers`."""
    found: list[Any] = []
    map_numbers(found.append, tree)
    return found


def values_in(tree: Tree) -> list[Value]:
    """Return a list of the Values in a tree, including those in its arrays of objects."""
    holders = [
        leaf for leaf in leaves(tree) if getattr(leaf, "dtype", None) == "O"
    ]  # as a Value's is
    return [x for leaf in holders for x in np.asarray(leaf).flat if isinstance(x, Value)]


def subscripts(tree: Tree) -> list[str]:
    """Return the Python subscript that reaches each number of a tree, in `numbers_in` order.

    >>> subscripts({"w": np.ones(2), "b": 0})
    ["['w'][0]", "['w'][1]", "['b']"]
    """
    if isinstance(tree, (list, tuple, dict)) or np.ndim(tree):
        return [f"[{key!r}]{rest}" for key in keys(tree) for rest in subscripts(tree[key])]
    return [] if tree is None else [""]


def in_new_containers(values: Tree) -> Tree:
    """Return the same Values in new containers, so that a function may edit those safely.

    Lists become `ValueList`s, and arrays become Arrays.
    """
    if isinstance(values, Value):
        return values
    if isinstance(values, list):
        return ValueList(map(in_new_containers, values))
    if isinstance(values, np.ndarray):
        return np.array(values).view(Array)
    return _map_branches(in_new_containers, values)


def shape_of(tree: Tree, sequences: Sequences = (list, tuple)) -> Shape | None:
    """Return the shape of a number, an array or a rectangular list of numbers, or else None.

    >>> shape_of([(1, 2), (3, 4)]), shape_of(([1, 2], 3)), shape_of([np.ones(2), np.ones(2)])
    ((2, 2), None, None)
    """
    if isinstance(tree, np.ndarray):
        return tuple(tree.shape)
    if type(tree) not in sequences:
        return () if isinstance(tree, _SCALARS) else None
    if not tree:
        return (0,) if type(tree) is list else None
    if all(issubclass(kind, _SCALARS) for kind in set(map(type, tree))):
        return (len(tree),)
    first, *others = {shape_of(x, sequences) if type(x) in sequences else None for x in tree}
    return None if first is None or others else (len(tree), *first)


def as_leaf(entries: np.ndarray) -> Any:
    """Convert an array to a leaf: its entry if it is 0-d, else a float array or an Array."""
    leaf = as_array(np.array(entries, order="C")) if entries.dtype == object else entries.copy()
    return leaf if leaf.ndim else leaf.item()


def unflatten(
    tree: Tree,
    entries: np.ndarray,
    sequences: Sequences = (list, tuple),
    finish: Callable[[np.ndarray], Any] = as_leaf,
) -> Tree:
    """Return a tree shaped like `tree`, whose leaves are cut from the last axis of `entries`.

    A list of numbers counts as one leaf, and gets an array. `finish` converts each piece.

    >>> unflatten({"w": [0, 0], "b": 0}, np.arange(3.0))
    {'w': array([0., 1.]), 'b': 2.0}
    """
    if (whole := shape_of(tree, sequences)) is not None:
        return finish(entries.reshape(entries.shape[:-1] + whole))
    end = 0

    def take(leaf: Any) -> Any:
        nonlocal end
        shape = shape_of(leaf, sequences) or ()
        start, end = end, end + math.prod(shape)
        return finish(entries[..., start:end].reshape(entries.shape[:-1] + shape))

    return map_leaves(take, tree, lambda branch: shape_of(branch, sequences) is not None)


def flatten_like(tree: Tree, given: Tree, name: str) -> list[Any]:
    """Check that `given` has the shape of `tree`, and return its entries as a flat list."""
    if tree is None:
        return []
    if (shape := shape_of(tree)) is not None:
        entries = np.asarray(given, object)
        if entries.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {entries.shape}")
        return list(entries.flat)
    if not isinstance(given, dict | list | tuple | np.ndarray) or keys(given) != keys(tree):
        what = (
            "a dict with the keys" if isinstance(tree, dict) else "a tuple or list with the indices"
        )
        raise ValueError(f"{name} must be {what} {list(keys(tree))}")
    parts = (flatten_like(tree[key], given[key], f"{name}[{key!r}]") for key in keys(tree))
    return [x for part in parts for x in part]


def keys(container: Tree) -> Iterable[Any]:
    """Return a dict's keys, or a sequence's indices."""
    return container.keys() if isinstance(container, dict) else range(len(container))
