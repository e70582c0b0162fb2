"""Values that stand for plain numbers under `grad`, and so refuse to go into sets and dicts.

Values hash by identity, so `{2.0: 5}.get(2 * x)` would miss where the plain function hits. A check
in `Value.__hash__` would slow every graph, so the nodes of such a call have classes of their own.
"""

import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TypeVar

from microgrid.core import node
from microgrid.core.differentiating import sources_behind
from microgrid.engine import Value

Result = TypeVar("Result")


class Intermediate(Value):
    """A node made while a function is being differentiated. Users' code may not hash it."""

    __slots__ = ()

    def __hash__(self) -> int:
        by_user = not sys._getframe(1).f_globals.get("__name__", "").startswith("microgrid.")
        if by_user and any(isinstance(x, Argument) for x in sources_behind(self)):
            raise TypeError(
                "an argument that is differentiated, or a Value made from it, cannot be looked up "
                "in a set or a dict. Compare it with ==, as `x in (0, 1)` does, or key a cache "
                "by id(x)"
            )
        return object.__hash__(self)


class Argument(Intermediate):
    """The leaf that stands for a plain number by which a function is being differentiated."""

    __slots__ = ()


class PythonArgument(Argument):
    """An `Argument` that was Python's float or int, so that comparing it gives Python's bool."""

    __slots__ = ()
    is_pythons_float = True


_new_value = functools.partial(object.__new__, Value)
_new_intermediate = functools.partial(object.__new__, Intermediate)
_new_node: ContextVar[Callable[[], Value]] = ContextVar("new_node", default=_new_value)
_blank_values = node.blank_nodes
_blanks_by_context = map(operator.call, iter(_new_node.get, None))
_calls = 0  # in all threads. While there are none, no op has to ask how to make its node
_counting = threading.Lock()


def guarded(
    function: Callable[..., Result], *arguments: object, new_node: Callable[[], Value] | None = None
) -> Result:
    """Return `function(*arguments)`, during which ops make their nodes with `new_node`.

    By default they make `Intermediate` nodes, or whatever an enclosing call has chosen.
    """
    global _calls
    if new_node is None and _new_node.get() is not _new_value:
        return function(*arguments)
    token = _new_node.set(new_node or _new_intermediate)
    with _counting:
        _calls += 1
        node.blank_nodes = _blanks_by_context
    try:
        return function(*arguments)
    finally:
        with _counting:
            _calls -= 1
            if not _calls:
                node.blank_nodes = _blank_values
        _new_node.reset(token)


def release(nodes: Iterable[Value]) -> None:
    """Turn `Intermediate` nodes into plain Values, unless an outer call is still running."""
    if _new_node.get() is _new_value:
        for x in nodes:
            kind = type(x)
            if kind is Intermediate:
                x.__class__ = Value
