"""`define_op`: adding an op of the user's own.

Users write their functions for floats. The wrapper here checks what comes back, and carries those
functions over to arrays, Values and symbols.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from microgrid.core.differentiating import Differentiating
from microgrid.engine import Value
from microgrid.operation import MATH_ERRORS, NUMBER, Op, Operand
from microgrid.symbolic.symbols import Symbol

DEFINED: dict[str, Op] = {}  # the latest op of each name, for pickles and formulas to refer to


class FloatsOnlyError(TypeError):
    """Raised when a user's op needs to run on Values or symbols, but takes only floats."""


def define_op(name: str, value: Callable[..., Any], partials: Callable[..., Any]) -> Op:
    """Define a new op from its value and its local gradients, and return it.

    The op can be called on Values, numbers and arrays, and is one node in a graph. Both
    functions must depend on their arguments alone.

    Args:
        name: The name that pictures and pickles use.
        value: A function from the operands, as floats, to the output.
        partials: A function `partials(output, *operands)` that returns ∂output/∂operand for each
            operand.

    >>> from microgrid import grad
    >>> cube = define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))
    >>> cube(2), grad(cube)(2)
    (8.0, 12.0)
    """
    if not (isinstance(name, str) and name and callable(value) and callable(partials)):
        raise TypeError(
            "define_op takes a name and two functions, as in "
            'define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))'
        )
    own_value = OpFunction(name, value, is_rule=False)
    DEFINED[name] = Op(
        name,
        lambda *operands: own_value(*operands)[0],
        OpFunction(name, partials, is_rule=True),
        domain="the op's function has no real value there",
    )
    return DEFINED[name]


def operand_signature(op: Op) -> inspect.Signature:
    """Return the signature of an op's operands, with the names that its rule gives them."""
    rule = op.partials.function if isinstance(op.partials, OpFunction) else op.partials
    return inspect.signature(functools.partial(rule, None))


class OpFunction:
    """A wrapper that lets a user's function on floats take arrays, Values and symbols too.

    The function is an op's value or its rule. A call returns a checked list of results.
    """

    def __init__(self, op_name: str, function: Callable[..., Any], is_rule: bool) -> None:
        self.function = function
        self.is_rule = is_rule
        self.title = f"the {'rule' if is_rule else 'value'} of op {op_name!r}"

    def __call__(self, *arguments: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            if all(type(x) is float for x in arguments):
                return self._on_floats(arguments)
            if any(isinstance(x, Operand) for x in arguments):
                return self._on_operands(arguments)
            return self._on_arrays(np.broadcast_arrays(*arguments))

    def _results(self, arguments: Sequence[Any]) -> list[Any]:
        results = self.function(*arguments)
        if not self.is_rule:
            return [results]
        several = isinstance(results, Iterable) and getattr(results, "ndim", 1) > 0
        results = list(results) if several else [results]
        if len(results) != len(arguments) - 1:
            raise TypeError(
                f"it must give one local gradient for each of its {len(arguments) - 1} operands, "
                f"and gave {len(results)}"
            )
        return results

    def _on_floats(self, numbers: Sequence[float]) -> list[float]:
        try:
            results = [_real(x) for x in self._results(numbers)]
        except (TypeError, AttributeError) as error:
            given = "the output, then the operands" if self.is_rule else "the operands"
            raise TypeError(f"{self.title} is given {given}, as floats: {error}") from error
        if not self.is_rule and math.isnan(results[0]):
            raise ValueError("NumPy's way to say that there is no value")
        return results

    def _on_operands(self, operands: Sequence[Any]) -> list[Any]:
        try:
            with Differentiating():  # the function was written for floats, and means their ==
                return self._results(operands)
        except (TypeError, AttributeError) as error:
            raise FloatsOnlyError(
                f"{self.title} takes only floats, so it cannot be differentiated again or written "
                f"out. Write it with arithmetic, mg.exp and the like, and mg.where ({error})"
            ) from error

    def _on_arrays(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Apply the function to whole arrays if it allows that, or else entry by entry."""
        count = len(arrays) - 1 if self.is_rule else 1
        table = np.full((count, *arrays[0].shape), math.nan, np.result_type(*arrays))
        try:
            for i, result in enumerate(self._results([_Entry(array) for array in arrays])):
                table[i] = result.array if isinstance(result, _Entry) else _real(result)
        except (TypeError, AttributeError, *MATH_ERRORS):
            entries = zip(*(array.astype(float).ravel().tolist() for array in arrays))
            results = [self._or_nan(entry, count) for entry in entries]
            table[:] = np.transpose(results).reshape(table.shape)
        return list(table)

    def _or_nan(self, numbers: Sequence[float], count: int) -> list[float]:
        try:
            return self._on_floats(numbers)
        except MATH_ERRORS:
            return [math.nan] * count  # the caller decides whether that is an error


class _Entry(Symbol):
    """An array disguised as one number, so that a function on floats acts on all entries at once.

    Given the array itself, such a function could mix the entries (with `np.sum`, say) or
    overwrite them.
    """

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> "_Entry":
        return cls._map(op.on_arrays, operands)

    @classmethod
    def _map(cls, function: Callable[..., np.ndarray], operands: Sequence[Any]) -> "_Entry":
        arrays = [x.array if isinstance(x, _Entry) else _real(x) for x in operands]
        return cls(function(*arrays) * 1.0)  # a condition becomes 1.0 or 0.0

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        by_entry = method == "__call__" and ufunc.nout == 1 and not (options or ufunc.signature)
        return self._map(ufunc, operands) if by_entry else NotImplemented

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        by_entry = function in (np.where, np.clip) and len(operands) == 3 and not options
        return self._map(function, operands) if by_entry else NotImplemented


def _real(result: Any) -> float:
    """Convert what a user's function returned to a float, or raise if it is no real number."""
    if type(result) is float:
        return result
    if isinstance(result, np.ndarray) and result.ndim == 0:
        result = result.item()
    if isinstance(result, Value) and result.op is None:  # a constant from `where`
        result = result._data
    if isinstance(result, complex):
        raise ValueError("the result is complex")
    if not isinstance(result, NUMBER):
        raise TypeError(f"it gave {result!r:.60} where a number is needed")
    return float(result)
