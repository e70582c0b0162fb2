"""Functions on Values that need more than one op call: `variables`, `dot`, `sum` and so on."""

import inspect
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from microgrid import operation, ops
from microgrid.arrays import Array, array, as_array, operations
from microgrid.core.node import snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.operation import NUMBER, Op
from microgrid.symbolic.symbols import Symbol


def variables(**numbers: Any) -> tuple[Any, ...]:
    """Return a tuple of new leaves, one for each keyword, labelled with that keyword.

    A number gives a Value, and a list or an array gives an Array.

    >>> w, x = variables(w=2, x=[-1, 3])
    >>> w, x
    (Value(data=2.0, grad=0.0, label='w'), Array([-1.,  3.], label='x'))
    """
    return tuple(_variable(x, label) for label, x in numbers.items())


def _variable(given: Any, label: str) -> Value | Array:
    is_one_number = np.asarray(given, object).ndim == 0
    return Value(given, label) if is_one_number else array(given, label)


def dot(ws: Iterable[Any], xs: Iterable[Any], bias: Any = 0.0) -> Any:
    """Return w₀x₀ + w₁x₁ + … + bias, as one node however long it is.

    `ws` and `xs` are equally long sequences of Values or numbers. On Arrays it is `ws @ xs +
    bias`.

    >>> dot([Value(2.0), Value(3.0)], [10, 1], bias=0.5).data
    23.5
    """
    if isinstance(ws, Array) or isinstance(xs, Array):
        left, right = (x if isinstance(x, np.ndarray) else list(x) for x in (ws, xs))
        product = np.matmul(left, right)
        return product if isinstance(bias, NUMBER) and bias == 0 else product + bias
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


def sum(values: Iterable[Any], axis: operations.Axis = None, *, keepdims: bool = False) -> Any:
    """Return the sum of Values or numbers, as one node however many there are.

    An array can be summed along an `axis`, with `keepdims` as in NumPy.

    >>> total = sum([Value(1.0), Value(2.0), 3])
    >>> total.data, total.local_grads
    (6.0, (1.0, 1.0))
    """
    if isinstance(values, Array):
        return values.sum(axis, keepdims=keepdims)
    if axis is not None or keepdims:
        given = np.asarray(values if isinstance(values, np.ndarray) else list(values))
        return (as_array(given) if given.dtype == object else given).sum(axis, keepdims=keepdims)
    return ops.total(*(values.flat if isinstance(values, np.ndarray) else values))


def logsumexp(
    values: Iterable[Any], axis: operations.Axis = None, *, keepdims: bool = False
) -> Any:
    """Return log(Σ exp(x)) of Values or numbers, as one node that does not overflow.

    An array can be reduced along an `axis`, with `keepdims` as in NumPy.

    >>> logsumexp([Value(1000.0), 1000.0]).local_grads
    (0.5,)
    """
    given = values if isinstance(values, np.ndarray) else np.array(list(values))
    if not given.size:
        raise ValueError("there is no logsumexp of no entries")
    if given.dtype != object:
        along: Callable[..., Any] = np.logaddexp.reduce
        return along(given * 1.0, axis, keepdims=keepdims)
    if axis is None and not keepdims and not isinstance(given, Array):
        return ops.logsumexp(*given.flat)
    return operations.reduce("logsumexp", lambda lane: ops.logsumexp(*lane), given, axis, keepdims)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` where `condition` holds, and `if_false` elsewhere.

    Unlike Python's `if`, this can be compiled, and on arrays it chooses entry by entry. Give a
    branch as a function of no arguments if it is undefined where it is not chosen.

    >>> x = Value(-1.0)
    >>> where(x > 0, lambda: x.log(), 0).data
    0.0
    """
    if isinstance(condition, list | tuple) or getattr(condition, "ndim", 0) > 0:
        return _where_by_entry(condition, if_true, if_false)
    is_array = isinstance(if_true, Array) or isinstance(if_false, Array)
    if is_array and not (callable(if_true) or callable(if_false)):
        return _where_by_entry(operation.where(condition, 1.0, 0.0), if_true, if_false)
    result = operation.where(condition, if_true, if_false)
    if isinstance(result, Value):
        return ops.chosen(result)
    if not isinstance(result, NUMBER):
        return result
    # The result should be of one kind whichever way the condition falls.
    number = float(result)
    return Value(number) if any(map(_may_give_value, (if_true, if_false))) else number


def _where_by_entry(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Compute `where` entry by entry, for a condition or branches that are arrays."""
    if np.asarray(condition).dtype == object:  # it may hold the == of two Values
        by_number = [getattr(x, "by_number", x) for x in np.asarray(condition).flat]
        condition = np.reshape(by_number, np.shape(condition))
    operands = condition, *operation.branch_results(condition, if_true, if_false)
    objects = (array for array in map(np.asarray, operands) if array.dtype == object)
    if any(isinstance(x, Value) for array in objects for x in array.flat):
        return as_array(operations.where(*operands))
    return np.where(*operands)


def _may_give_value(branch: Any) -> bool:
    """Return whether a branch of `where` could give a Value, without calling it.

    A function could, unless all that it refers to are numbers, ops and modules.
    """
    if not isinstance(branch, FunctionType):
        return isinstance(branch, Value) or callable(branch)
    try:
        names = inspect.getclosurevars(branch)
    except ValueError:  # it uses a variable that is not assigned yet
        return True
    visible = [*names.nonlocals.values(), *names.globals.values(), *(branch.__defaults__ or ())]
    plain = (*NUMBER, Op, Symbol, ModuleType, BuiltinFunctionType)
    return not all(isinstance(thing, plain) for thing in visible)
