"""Read a learner's own Value class by what it does, since each has its own style and names."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.operation import NUMBER

_BACKWARD = re.compile("(?!_|zero|reset|clear).*(back|rev|prop|diff|deriv|grad)")


def is_node(thing: Any) -> bool:
    """Whether this is a scalar of another engine: it has one number as `.data`, and a `.grad`."""
    data = None if isinstance(thing, Value | type) else getattr(thing, "data", None)
    return is_number(data) and hasattr(thing, "grad")


def is_number(thing: Any) -> bool:
    return isinstance(thing, NUMBER) or (type(thing) is np.ndarray and not thing.ndim)


def gradient(node: Any) -> float:
    """Return a node's `grad` as a float, or 0 where its engine holds None for no gradient yet."""
    return float(node.grad or 0)


def is_close(got: float, expected: float) -> bool:
    """Return whether two numbers agree, within a tolerance that allows for float32."""
    return math.isclose(got, expected, rel_tol=1e-4, abs_tol=1e-5)


def contents(thing: Any, depth: int = 3) -> Iterator[Any]:
    """Yield what an object holds in attributes, containers and closures, `depth` levels down.

    For a node, that is its inputs, numbers such as an exponent, and the names of functions and
    classes. Other nodes are yielded but not searched.
    """
    parts: Iterable[Any]
    if isinstance(thing, list | tuple | set | frozenset):
        parts = thing
    elif isinstance(thing, dict):
        parts = *thing, *thing.values()
    elif inspect.isfunction(thing):
        parts = thing.__qualname__, *inspect.getclosurevars(thing).nonlocals.values()
    else:
        names = *getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())
        kept = (getattr(thing, x, None) for x in names if x not in ("data", "grad", "label"))
        parts = getattr(thing, "__name__", type(thing).__name__), *kept
    for part in parts:
        yield part
        if depth > 1 and not (isinstance(part, (str, *NUMBER)) or is_node(part)):
            yield from contents(part, depth - 1)


def graph_of(outputs: Iterable[Any]) -> list[tuple[Any, list[Any]]]:
    """Return (node, its inputs) for the outputs and all their ancestors, in topological order."""
    nodes, inputs, waiting = {}, {}, list(outputs)  # by id, since `==` may compare the numbers
    for node in waiting:
        if id(node) not in nodes:
            found = {id(x): x for x in contents(node) if x is not node and is_node(x)}
            nodes[id(node)], inputs[id(node)] = node, found
            waiting += found.values()
    try:
        order = list(TopologicalSorter(inputs).static_order())
    except CycleError:
        raise ValueError("cannot tell a node's inputs: it also links to its uses") from None
    return [(nodes[key], list(inputs[key].values())) for key in order]


def functions_of(cls: type) -> dict[str, Callable[..., Any]]:
    """Return a dict, by name, of a class's methods and the other functions of its file."""
    methods: dict[str, Any] = dict(inspect.getmembers(cls, inspect.isfunction))
    files = (inspect.unwrap(method).__globals__ for method in methods.values())
    return {
        name: x
        for file in files
        for name, x in file.items()
        if inspect.isfunction(x) and x.__module__ == cls.__module__
    } | methods


def backward_of(cls: type) -> Callable[[Any], Any]:
    """Return the method or function that runs the whole backward pass of a learner's class.

    Candidates are found by name. Several are tried on a small graph, since a `backward` may be only
    one node's step. If there is none, raise a TypeError.
    """
    functions = functions_of(cls)
    likely = sorted(filter(_BACKWARD.match, functions), key=lambda x: not x.startswith("back"))
    for name in () if len(likely) == 1 else likely or vars(cls):
        with suppress(Exception):
            a = cls(2.0)
            functions[name](a * cls(3.0) + cls(4.0))
            if a.grad:
                return functions[name]
    if not likely:
        raise TypeError(f"{cls.__name__} has no backward pass: give it a method backward(self)")
    return functions[likely[0]]
