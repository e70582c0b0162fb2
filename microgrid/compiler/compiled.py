"""`compile`: the callable that users hold.

Generated code handles the ordinary points. Where it raises, or its check is not finite, the engine
works that point instead, so errors, infinities and NaN are the engine's own.
"""

import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import batches
from microgrid.compiler.arguments import LeaveToEngineError, split
from microgrid.compiler.variant import Variant, positional_parameters
from microgrid.core.differentiating import nested
from microgrid.core.operation import MATH_ERRORS
from microgrid.core.tracing import TraceError
from microgrid.derivatives import Argnums, numeric_value_and_grad, positions, value_and_grad

MOST_VARIANTS = 256  # kept at once; the oldest is dropped
PATIENCE = 8  # calls in a row that need a new trace, before the engine takes over
RETRY_EVERY = 64


class Compiled:
    """A function's value and gradient, from generated code. See `compile`.

    `steady` vouches that nothing `fn` reads will change, which spares each call the check.
    """

    def __init__(
        self, fn: Callable[..., Any], argnums: Argnums = 0, jit: bool = False, steady: bool = False
    ) -> None:
        self.__wrapped__ = fn
        self._argnums = argnums
        self._several = not isinstance(argnums, int)
        self._jit = jit
        self._steady = steady
        self._engine = numeric_value_and_grad(fn, argnums)
        self._variants: dict[Hashable, Variant] = {}
        self._for_floats: dict[tuple[type, ...], Variant] = {}  # a short cut into `_variants`
        self._latest: Variant | None = None
        self._needs_labels = False  # a batch's whole numbers cannot be read as floats
        self._fix_floats = False  # the function needs its other floats as they are
        self._misses = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__, self._argnums, self._jit, self._steady)

    def __call__(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        if nested.get():  # the caller needs a graph
            return value_and_grad(self.__wrapped__, self._argnums)(*arguments, **named)
        kinds = tuple(map(type, arguments))
        variant = None if named else self._for_floats.get(kinds)
        numbers: Sequence[float] = arguments
        if variant is None or variant.surroundings.changed():
            try:
                variant, numbers = self._variant_for_point(arguments, named)
            except LeaveToEngineError:
                return self._engine(*arguments, **named)
            if kinds[0] is float and not (named or self._fix_floats) and len(set(kinds)) == 1:
                self._for_floats[kinds] = variant
        else:
            self._latest, self._misses = variant, 0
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

    def _variant_for_point(self, arguments: Any, named: dict[str, Any]) -> tuple[Variant, Any]:
        try:
            return self._variant(arguments, named, self._fix_floats, may_decline=True)
        except TypeError:  # perhaps from math.sqrt(t) or `if t > 0`, where t is plain data
            if self._fix_floats:
                raise
        found = self._variant(arguments, named, fix_floats=True)
        self._fix_floats = True
        return found

    def _variant(
        self,
        arguments: Sequence[Any],
        named: dict[str, Any],
        fix_floats: bool = False,
        may_decline: bool = False,
    ) -> tuple[Variant, Any]:
        differentiated = positions(self._argnums, len(arguments))
        arguments = (*arguments, *named.values())
        slots, numbers = split(arguments, differentiated, fix_floats)
        key = (*slots, *named)
        variant = self._variants.get(key)
        if variant is None or variant.surroundings.changed():
            # A trace costs tens of the engine's calls, so while none is reused, seldom make one.
            if may_decline and self._misses >= PATIENCE and self._misses % RETRY_EVERY:
                self._misses += 1
                raise LeaveToEngineError
            variant = self._variants[key] = Variant(
                self.__wrapped__,
                arguments,
                [*named],
                slots,
                numbers,
                differentiated,
                self._jit,
                self._steady,
            )
            self._misses += 1
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
        else:
            self._misses = 0
        self._latest = variant
        return variant, numbers

    @property
    def source(self) -> str:
        """The generated Python for the latest call's arguments; before any call, for numbers."""
        required = [p for p in positional_parameters(self.__wrapped__) if p.default is p.empty]
        try:
            variant = self._latest or self._variant([1.0] * (len(required) or 1), {})[0]
        except TraceError:
            raise
        except TypeError as error:
            raise TypeError(
                "the source depends on the shapes of the arguments: call the function once first"
            ) from error
        return variant.listing(self._several)

    def batch(self, *arguments: Any, strict: bool = True) -> tuple[np.ndarray, Any]:
        """Values and gradients at many points. Each argument has one row for each point.

        With `strict=False`, a row that leaves a domain or is not finite gives NaN throughout.
        """
        differentiated = positions(self._argnums, len(arguments))
        arrays = batches.as_columns(arguments, differentiated)
        sound, values, *gradients = self._run_batch(arrays, differentiated)
        if strict:
            for row in np.flatnonzero(~sound).tolist():
                with batches.naming_row(row):
                    values[row], found = self._engine(*batches.point(arrays, row))
                for gradient, entry in zip(gradients, found if self._several else [found]):
                    gradient[row] = entry
        else:
            for result in (values, *gradients):
                result[~sound] = math.nan
        return values, tuple(gradients) if self._several else gradients[0]

    def _run_batch(self, arrays: list[np.ndarray], differentiated: list[int]) -> list[np.ndarray]:
        """Whole numbers are read as floats if the function allows it, and as labels if not."""
        count = len(arrays[0])
        labels = [array for array in arrays if array.dtype != float]
        if count and not (labels and self._needs_labels):
            try:
                variant, _ = self._variant(batches.point(arrays, 0, as_floats=True), {})
            except (TypeError, ValueError, LookupError):
                if not labels:
                    raise
                self._needs_labels = True
            else:
                return variant.run_batch(arrays)
        gradients = [np.empty(arrays[i].shape) for i in differentiated]
        results = [np.empty(count, bool), np.empty(count), *gradients]
        for rows in batches.groups(labels) if count else ():
            with batches.naming_row(rows[0]):
                variant, _ = self._variant(batches.point(arrays, rows[0]), {})
            for result, part in zip(results, variant.run_batch([x[rows] for x in arrays])):
                result[rows] = part
        return results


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
