"""`compile`: the callable that users hold.

Generated code handles the ordinary points. Where it raises, or its check is not finite, the engine
works that point instead, so errors, infinities and NaN are the engine's own.
"""

import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.arguments import NotNumbersError, split
from microgrid.compiler.variant import Variant, positional_parameters
from microgrid.derivatives import Argnums, nested, positions, value_and_grad
from microgrid.operation import MATH_ERRORS, Array, DomainError
from microgrid.tracing import TraceError

MOST_VARIANTS = 256  # kept at once; the oldest is dropped
MOST_CLASSES = 100  # a column with more distinct whole numbers than this is read as floats


class Compiled:
    """A function's value and gradient, from generated code. See `compile`."""

    def __init__(self, fn: Callable[..., Any], argnums: Argnums, jit: bool) -> None:
        self._fn = fn
        self._argnums = argnums
        self._several = not isinstance(argnums, int)
        self._jit = jit
        self._engine = value_and_grad(fn, argnums)
        self._variants: dict[Hashable, Variant] = {}
        self._for_floats: dict[tuple[type, ...], Variant] = {}
        self._latest: Variant | None = None

    def __call__(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        if nested.get():  # the caller needs a graph
            return self._engine(*arguments, **named)
        kinds = tuple(map(type, arguments))
        variant = None if named else self._for_floats.get(kinds)
        numbers: Sequence[float] = arguments
        if variant is None or (variant.surroundings.can_change and variant.surroundings.changed()):
            try:
                variant, numbers = self._variant(arguments, named)
            except NotNumbersError:
                return self._engine(*arguments, **named)
            if not named and set(kinds) == {float}:
                self._for_floats[kinds] = variant
        self._latest = variant
        if variant.captured:
            numbers = [*numbers, *[value._data for value in variant.captured]]
        try:
            results = variant.on_point(*numbers)
        except MATH_ERRORS:
            results = (math.nan,)
        if not math.isfinite(results[0]):
            return self._engine(*arguments, **named)
        gradients = results[2:] if variant.all_scalar else variant.shape_gradients(results)
        return results[1], tuple(gradients) if self._several else gradients[0]

    def _variant(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Variant, Any]:
        differentiated = positions(self._argnums, len(arguments))
        arguments = (*arguments, *named.values())
        slots, numbers = split(arguments, differentiated)
        key = (*slots, *named)
        variant = self._variants.get(key)
        if variant is None or (variant.surroundings.can_change and variant.surroundings.changed()):
            variant = Variant(
                self._fn, arguments, [*named], slots, numbers, differentiated, self._jit
            )
            self._variants[key] = variant
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
        self._latest = variant
        return variant, numbers

    @property
    def source(self) -> str:
        """The generated Python for the latest call's arguments; before any call, for numbers."""
        required = [p for p in positional_parameters(self._fn) if p.default is p.empty]
        try:
            variant = self._latest or self._variant([1.0] * (len(required) or 1), {})[0]
        except TraceError:
            raise
        except TypeError as error:
            raise TypeError(
                "the source depends on the shapes of the arguments: call the function once first"
            ) from error
        return variant.listing(self._several)

    def batch(self, *arguments: Any) -> tuple[Array, Any]:
        """Values and gradients at many points. Each argument has one row for each point."""
        differentiated = positions(self._argnums, len(arguments))
        arrays = _as_columns(arguments, differentiated)
        labels = [i for i, x in enumerate(arrays) if x.dtype != float]
        if not labels or not len(arrays[0]):
            results = self._run_rows(arrays, differentiated, range(len(arrays[0])))
        else:  # rows that share their labels share their code
            results = _empty_results(arrays, differentiated)
            codes = np.stack([np.unique(arrays[i], return_inverse=True)[1] for i in labels], 1)
            groups = np.unique(codes, axis=0, return_inverse=True)[1].ravel()
            for rows in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
                part = self._run_rows([x[rows] for x in arrays], differentiated, rows)
                for result, piece in zip(results, part):
                    result[rows] = piece
        return results[0], tuple(results[1:]) if self._several else results[1]

    def _run_rows(self, arrays: list[Array], differentiated: list[int], rows: Any) -> list[Array]:
        if not len(rows):
            return _empty_results(arrays, differentiated)
        variant, _ = self._variant(_point(arrays, 0), {})
        tables = [arrays[i].reshape(len(rows), slot.size) for i, slot in variant.slots.items()]
        captured = np.array([value.data for value in variant.captured])
        sound, values, *gradients = variant.on_batch(tables, captured)
        shaped = [g.reshape(arrays[i].shape) for g, i in zip(gradients, differentiated)]
        results = [values.ravel(), *shaped]
        for row in np.flatnonzero(~sound).tolist():
            try:
                value, gradient = self._engine(*_point(arrays, row))
            except MATH_ERRORS as error:
                kind = type(error) if isinstance(error, DomainError) else DomainError
                raise kind(f"row {rows[row]}: {error}") from None
            for result, entry in zip(
                results, [value, *(gradient if self._several else [gradient])]
            ):
                result[row] = entry
        return results


def _as_columns(arguments: Sequence[Any], differentiated: Sequence[int]) -> list[Array]:
    """The arguments as float arrays, except for columns of labels."""
    arrays = [np.asarray(argument) for argument in arguments]
    if len({array.shape[:1] for array in arrays}) > 1 or arrays[0].ndim == 0:
        raise ValueError(
            "batch needs one row for each point in every argument, and got shapes "
            f"{', '.join(str(array.shape) for array in arrays)}. Capture what all points share"
        )
    for i, array in enumerate(arrays):
        may_be_labels = i not in differentiated and array.ndim == 1 and array.dtype.kind in "iubU"
        if may_be_labels and len(np.unique(array)) <= MOST_CLASSES:
            continue
        if array.dtype.kind not in "fiub":
            raise TypeError(f"batch takes arrays of real numbers; argument {i} holds {array.dtype}")
        arrays[i] = array.astype(float, copy=False)
    return arrays


def _point(arrays: Sequence[Array], row: int) -> list[Any]:
    return [array[row] if array.ndim > 1 else array[row].item() for array in arrays]


def _empty_results(arrays: Sequence[Array], differentiated: Sequence[int]) -> list[Array]:
    return [np.empty(len(arrays[0])), *(np.empty(arrays[i].shape) for i in differentiated)]


def compile(fn: Callable[..., Any], argnums: Argnums = 0, jit: bool = False) -> Compiled:
    """Like `value_and_grad(fn)`, but traced once and then run as straight-line Python.

    `.source` is that Python, and `.batch` runs it on arrays. `jit=True` hands it to numba.

    >>> f = compile(lambda x, y: x * y + x, argnums=(0, 1))
    >>> f(2.0, 3.0)
    (8.0, (4.0, 2.0))
    """
    if not callable(fn):
        raise TypeError(f"compile takes a function of Values, not {type(fn).__name__}")
    if jit:
        importlib.import_module("microgrid.compiler.jit")  # say now if numba is missing
    return Compiled(fn, argnums, jit)
