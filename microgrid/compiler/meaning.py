"""Refuse to compile a function that means one thing on plain numbers and another on Values."""

import contextlib
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.compiler.guard import Guard
from microgrid.compiler.variant import Point
from microgrid.core.tracing import TraceError
from microgrid.derivatives.call import Call
from microgrid.derivatives.plain import disagreement

_TYPE_TESTS = set(map(id, [type, hasattr, issubclass, np.issubdtype, np.floating, np.generic]))
_TYPE_TESTS |= set(map(id, [numbers, numbers.Number, numbers.Real, numbers.Integral]))


class _Repeatable(Guard):
    """Lets type tests through. They rule out generated code, but not a second call."""

    def _visit(self, thing: Any) -> Iterable[object]:
        return () if id(thing) in _TYPE_TESTS else super()._visit(thing)


def require_one_meaning(
    fn: Callable[..., Any], point: Point, guard: Guard, fixed: Iterable[object]
) -> None:
    """A function that may have side effects is let be, since it must run only once a call."""

    def call(*arguments: Any) -> Any:
        return point.call(fn, arguments)

    def own_arguments() -> list[Any]:
        return [
            trees.map_leaves(_as_floats if i in point.differentiated else _copied, argument)
            for i, argument in enumerate(point.arguments)
        ]

    if guard.reason:
        guard = _Repeatable(fn, fixed)
    problem = None
    with contextlib.suppress(Exception), guard.rehearsal():  # the trace or the engine raises those
        on_values = Call(call, point.differentiated, own_arguments(), {})
        problem = disagreement(on_values, lambda: call(*own_arguments()))
    if problem:
        raise TraceError(problem)


def _as_floats(leaf: Any) -> Any:
    return float(leaf) if isinstance(leaf, int | float) else np.array(leaf, float)[()]


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf
