"""Ways to make Values that are more than one call of an op."""

import inspect
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.core import operation
from microgrid.core.node import snapshot, weighted_sum
from microgrid.core.operation import NUMBER, Op
from microgrid.engine import Value
from microgrid.symbolic.symbols import Symbol


def variables(**numbers: float) -> tuple[Value, ...]:
    """Labelled leaves, in the order given.

    >>> w, x = variables(w=2, x=-1)
    >>> w
    Value(data=2.0, grad=0.0, label='w')
    """
    return tuple(Value(number, label) for label, number in numbers.items())


def dot(ws: Iterable[Any], xs: Iterable[Any], bias: Any = 0.0) -> Any:
    """w₀x₀ + w₁x₁ + … + bias, as one node however long it is."""
    is_matrix = getattr(ws, "ndim", 1) > 1
    ws, xs = tuple(ws), tuple(xs)
    if is_matrix or (ws and isinstance(ws[0], list | tuple)):
        raise ValueError("dot takes one row of weights: for a matrix, use W @ x on arrays")
    if len(ws) != len(xs):
        raise ValueError(f"dot needs as many weights as inputs, got {len(ws)} and {len(xs)}")
    kinds = set(map(type, (*ws, *xs, bias))) - {float, int}
    if kinds and all(issubclass(kind, Value) for kind in kinds):
        return weighted_sum(snapshot((*ws, bias)), snapshot((*xs, 1.0)))
    return ops.dot(*ws, *xs, bias)


def sum(values: Iterable[Any]) -> Any:
    """The sum, as one node however long it is."""
    return ops.total(*(values.flat if isinstance(values, np.ndarray) else values))


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """One of two branches. A branch that is a function counts only where it is chosen.

    >>> x = Value(-1.0)
    >>> where(x > 0, lambda: x.log(), 0).data
    0.0
    """
    result = operation.where(condition, if_true, if_false)
    if isinstance(result, Value):
        return ops.chosen(result)
    if not isinstance(result, NUMBER):
        return result
    # The result should be of one kind whichever way the condition falls.
    number = float(result)
    return Value(number) if any(map(_may_give_value, (if_true, if_false))) else number


def _may_give_value(branch: Any) -> bool:
    """Judge a branch without calling it: by whether it can see anything but numbers and ops."""
    if not isinstance(branch, FunctionType):
        return isinstance(branch, Value) or callable(branch)
    try:
        names = inspect.getclosurevars(branch)
    except ValueError:  # it uses a variable that is not assigned yet
        return True
    visible = [*names.nonlocals.values(), *names.globals.values(), *(branch.__defaults__ or ())]
    plain = (*NUMBER, Op, Symbol, ModuleType, BuiltinFunctionType)
    return not all(isinstance(thing, plain) for thing in visible)
