"""`define_op`: a user's own row of the table.

Users write their functions for floats. The wrappers here check what comes back, and carry a
function that knows only floats over to arrays.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.operation import MATH_ERRORS, NUMBER, Op, Operand

DEFINED: dict[str, Op] = {}  # the latest op of each name, so that pickles can refer to it


class FloatsOnlyError(TypeError):
    """An op's own function was needed on Values or symbols, and takes only floats."""


def define_op(name: str, value: Callable[..., Any], partials: Callable[..., Any]) -> Op:
    """Make a new op from its value and its local gradients.

    `partials(output, *operands)` returns one local gradient for each operand.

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
    own_value = UserFunction(name, value, is_rule=False)
    DEFINED[name] = Op(
        name,
        lambda *operands: own_value(*operands)[0],
        UserFunction(name, partials, is_rule=True),
        domain="it is outside the domain of the op's function",
    )
    return DEFINED[name]


class UserFunction:
    """An op's value or rule as the user wrote it, made to return a checked list of results."""

    def __init__(self, op_name: str, function: Callable[..., Any], is_rule: bool) -> None:
        self.function = function
        self.is_rule = is_rule
        self.title = f"the {'rule' if is_rule else 'value'} of op {op_name!r}"

    def __call__(self, *arguments: Any) -> list[Any]:
        if all(type(x) is float for x in arguments):
            return self._on_floats(arguments)
        if any(isinstance(x, Operand) for x in arguments):
            return self._on_operands(arguments)
        return self._on_arrays(np.broadcast_arrays(*arguments))

    def _results(self, arguments: Sequence[Any]) -> list[Any]:
        results = self.function(*arguments)
        if not self.is_rule:
            return [results]
        results = list(results) if isinstance(results, tuple | list) else [results]
        if len(results) != len(arguments) - 1:
            raise TypeError(
                f"it must give one local gradient for each of its {len(arguments) - 1} operands, "
                f"and gave {len(results)}"
            )
        return results

    def _on_floats(self, numbers: Sequence[float]) -> list[float]:
        try:
            with np.errstate(invalid="raise", divide="raise", over="ignore"):
                results = [_real(x) for x in self._results(numbers)]
        except TypeError as error:
            hint = " (it is called with the output first, then the operands)" * self.is_rule
            raise TypeError(f"{self.title} failed{hint}: {error}") from error
        return results

    def _on_operands(self, operands: Sequence[Any]) -> list[Any]:
        try:
            return self._results(operands)
        except (TypeError, AttributeError) as error:
            raise FloatsOnlyError(
                f"{self.title} takes only floats, so it cannot be differentiated again or written "
                "out. Write it with arithmetic, mg.exp and the like, and mg.where in place of if"
            ) from error

    def _on_arrays(self, arrays: Sequence[Any]) -> list[Any]:
        shape, count = arrays[0].shape, len(arrays) - 1 if self.is_rule else 1
        try:
            results = self._results(arrays)
            # A bare number may be a constant, or a reduction such as np.max that mixed the rows.
            if all(np.shape(x) == shape and np.asarray(x).dtype.kind in "fiub" for x in results):
                return [np.asarray(x, np.result_type(*arrays)) for x in results]
        except (TypeError, AttributeError, *MATH_ERRORS):
            pass
        table = np.full((count, *shape), math.nan)
        for index in np.ndindex(shape):
            try:
                table[:, *index] = self._on_floats([float(array[index]) for array in arrays])
            except MATH_ERRORS:
                continue  # stays NaN, and the caller decides whether that is an error
        return list(table)


def _real(result: Any) -> float:
    if isinstance(result, np.ndarray) and result.ndim == 0:
        result = result.item()
    if isinstance(result, Value) and result.op is None:  # a constant from `where`
        result = result.output
    if isinstance(result, complex):
        raise ValueError("the result is complex")
    if not isinstance(result, NUMBER):
        raise TypeError(f"it gave {result!r:.60} where a number is needed")
    return float(result)
