"""`compile`: the callable that users hold.

Generated code handles the ordinary points. Where it raises, or its check is not finite, the engine
works that point instead, so errors, infinities and NaN are the engine's own. The engine also works
every point of a function that the guard does not know to be safe.
"""

import contextlib
import importlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import batches
from microgrid.compiler.arguments import Fixed, LeaveToEngineError, Numbers, holds_values, split
from microgrid.compiler.guard import Guard, UnsafeError, warn
from microgrid.compiler.meaning import require_one_meaning
from microgrid.compiler.variant import NeedsPlainNumbersError, Point, Variant, positional_parameters
from microgrid.core.differentiating import is_differentiated, nested
from microgrid.core.tracing import TraceError
from microgrid.derivatives import numeric_value_and_grad
from microgrid.derivatives.call import Argnums, Call, resolve_argnums
from microgrid.operation import MATH_ERRORS

MOST_VARIANTS = 256  # kept at once; the oldest is dropped
PATIENCE = 8  # calls in a row that need a new trace, before the engine takes over
CALLS_A_TRACE = 64  # about how many of the engine's calls take as long as one trace
LONGEST_REST = 4096  # calls


class Compiled:
    """A function's value and gradient, from generated code. See `compile`.

    `steady` is a guard of `fn`, whose owner vouches that nothing will change. That spares each
    batch the check.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        argnums: Argnums = 0,
        jit: bool = False,
        steady: Guard | None = None,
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
        self._unsafe: str | None = None  # what it does that leaves every call to the engine
        self._fewest_rows = 0.0  # that repay the guard's check
        self._overflowed = False  # more variants were needed than are kept
        self._misses = 0
        self._rest: float = 0  # points to leave to the engine before looking for code again
        self._warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__, self._argnums, self._jit)

    def __call__(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        if self._rest:
            self._rest -= 1
            return self._on_engine(arguments, named)
        if nested.get():
            return self._on_engine(arguments, named)
        kinds = tuple(map(type, arguments))
        variant = None if named else self._for_floats.get(kinds)
        numbers: Sequence[float] = arguments
        if variant is None or variant.guard.changed():
            try:
                variant, numbers = self._variant_for_point(arguments, named)
            except LeaveToEngineError:
                variant = None
            if variant is None:
                return self._on_engine(arguments, named)
            if not named and set(kinds) == {float} and len(variant.slots) == len(kinds):
                self._for_floats[kinds] = variant
        else:
            self._latest, self._misses = variant, 0
        if variant.captured:
            if is_differentiated(*variant.captured):  # by a call in another thread
                return self._on_engine(arguments, named)
            numbers = [*numbers, *[value._data for value in variant.captured]]
        try:
            results = variant.on_point(*numbers)
        except MATH_ERRORS:
            results = (math.nan,)
        if not math.isfinite(results[0]):
            return self._engine(*arguments, **named)
        gradients = results[2:] if variant.all_scalar else variant.shape_gradients(results)
        return results[1], tuple(gradients) if self._several else gradients[0]

    def _on_engine(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Any, Any]:
        """Numbers, unless the caller needs a graph."""
        call = Call(self.__wrapped__, self._argnums, arguments, named)
        as_values = call.is_tied(call.order) and (
            is_differentiated(call.root) or holds_values((*arguments, *named.values()))
        )
        return call.value_and_grad(as_values)

    def _variant_for_point(
        self, arguments: Sequence[Any], named: dict[str, Any]
    ) -> tuple[Variant, Sequence[float]]:
        differentiated = resolve_argnums(self._argnums, len(arguments))
        point = Point((*arguments, *named.values()), (*named,), differentiated)
        try:
            found = self._variant(point, self._fix_floats)
        except NeedsPlainNumbersError:
            found = self._variant(point, fix_floats=True)
            self._fix_floats = True
        if self._fewest_rows > 1:
            self._warn("reads more data than a call can check for changes in less time")
            self._rest = math.inf
        elif self._misses >= PATIENCE:  # while no trace is reused, make them ever more seldom
            self._rest = min(CALLS_A_TRACE * 2 ** min(self._misses - PATIENCE, 16), LONGEST_REST)
        return found

    def _variant(
        self, point: Point, fix_floats: bool = False, read_as: Sequence[Any] | None = None
    ) -> tuple[Variant, Sequence[float]]:
        """The code for a point, and the point's numbers. `read_as` may turn ints into floats."""
        slots, numbers = split(read_as or point.arguments, point.differentiated, fix_floats)
        key = (*slots, *point.keywords)
        variant = self._variants.get(key)
        if variant is None or (not self._steady and variant.guard.changed()):
            fn = self.__wrapped__
            fixed = [x for x, slot in zip(point.arguments, slots) if isinstance(slot, Fixed)]
            # A tree's classes may have methods, which are watched too.
            fixed += [x.structure.example for x in slots if isinstance(x, Numbers) and x.structure]
            guard = self._steady or Guard(fn, fixed)
            if not self._steady and not self._variants:
                require_one_meaning(fn, point, guard, fixed)
            try:
                variant = Variant(fn, point, slots, numbers, guard, self._jit)
            except UnsafeError as error:
                self._unsafe, self._rest = str(error), math.inf
                self._warn(self._unsafe)
                raise LeaveToEngineError from None
            self._variants[key] = variant
            self._misses += 1
            if not self._steady:
                self._fewest_rows = min(guard.cost / variant.saving, CALLS_A_TRACE)
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
                self._overflowed = True
        else:
            self._misses = 0
        self._latest = variant
        return variant, numbers

    def _warn(self, reason: str) -> None:
        if self._warned:
            return
        self._warned = True
        warn(
            f"this function {reason}, so it runs on the engine, which is slower than compiled "
            "code. To compile it, do that work outside and pass the numbers as arguments"
        )

    @property
    def has_fallen_back(self) -> bool:
        return self._warned

    @property
    def source(self) -> str:
        """The generated Python for the latest call's arguments; before any call, for numbers."""
        if not (self._latest or self._unsafe):
            required = [p for p in positional_parameters(self.__wrapped__) if p.default is p.empty]
            try:
                self._variant_for_point([1.0] * (len(required) or 1), {})
            except LeaveToEngineError:
                pass
            except TraceError:
                raise
            except TypeError as error:
                raise TypeError(
                    "the source depends on the shapes of the arguments: call the function first"
                ) from error
        if self._unsafe or not self._latest:
            raise TypeError(f"there is no source: this function {self._unsafe}")
        return self._latest.listing(self._several)

    def batch(self, *arguments: Any, strict: bool = True) -> tuple[np.ndarray, Any]:
        """Values and gradients at many points. Each argument has one row for each point.

        With `strict=False`, a row that leaves a domain or whose value is not finite gives NaN.
        """
        if nested.get() and not self._steady:
            self._refuse_to_drop_gradients()
        differentiated = resolve_argnums(self._argnums, len(arguments))
        arrays = batches.as_columns(arguments, differentiated)
        try:
            finite, *results = self._run_batch(arrays, differentiated)
            rows = np.flatnonzero(~finite) if strict else batches.worth_retrying(finite, results)
        except LeaveToEngineError:
            results = batches.blank_results(arrays, differentiated)
            rows = np.arange(len(arrays[0]))
        for row in rows.tolist():
            try:
                with batches.naming_row(row):
                    value, found = self._engine(*batches.point(arrays, row))
            except MATH_ERRORS:
                if strict:
                    raise
                continue
            if strict or math.isfinite(value):
                for result, entry in zip(results, [value, *(found if self._several else [found])]):
                    result[row] = entry
        return results[0], tuple(results[1:]) if self._several else results[1]

    def _refuse_to_drop_gradients(self) -> None:
        guard = Guard(self.__wrapped__)
        if guard.values or guard.reason:
            raise TypeError(
                "batch gives plain numbers, so inside a differentiated function it would drop the "
                "gradient of the Values that it uses. Call the function on one row at a time"
            )

    def _run_batch(self, arrays: list[np.ndarray], differentiated: list[int]) -> list[np.ndarray]:
        """Whole numbers are read as floats if the function allows it, and as labels if not."""
        count = len(arrays[0])
        if self._unsafe or not count:
            raise LeaveToEngineError
        if count < self._fewest_rows:
            self._warn("reads more data than a small batch can check for changes in less time")
            raise LeaveToEngineError
        labels = [array for array in arrays if array.dtype != float]
        if not labels or (not self._needs_labels and all(x.dtype.kind in "iu" for x in labels)):
            first = Point(batches.point(arrays, 0), (), differentiated)
            try:
                variant, _ = self._variant(first, read_as=batches.point(arrays, 0, as_floats=True))
                return variant.run_batch(arrays)
            except NeedsPlainNumbersError:
                self._needs_labels = bool(labels)
            except MATH_ERRORS:
                pass  # below, the error gets its row
        return self._run_groups(arrays, differentiated, labels)

    def _run_groups(
        self, arrays: list[np.ndarray], differentiated: list[int], labels: list[np.ndarray]
    ) -> list[np.ndarray]:
        count = len(arrays[0])
        groups = batches.groups(labels) if labels else [np.arange(count)]
        too_many = self._overflowed or len(groups) > MOST_VARIANTS
        if too_many and count < CALLS_A_TRACE * len(groups):
            self._warn(f"needs a trace for each of more than {MOST_VARIANTS} distinct labels")
            raise LeaveToEngineError
        results = [np.empty(count, bool), *batches.blank_results(arrays, differentiated)]
        for rows in groups:
            point = Point(batches.point(arrays, rows[0]), (), differentiated)
            try:
                with batches.naming_row(rows[0]):
                    variant, _ = self._variant(point)
            except NeedsPlainNumbersError:
                with contextlib.suppress(*MATH_ERRORS):
                    self._variant(point, fix_floats=True)  # a branch on a Value is refused here
                self._warn("needs each row's floats as they are, for math, `if` or isinstance")
                raise LeaveToEngineError from None
            except MATH_ERRORS:  # perhaps this row's alone
                results[0][rows], results[1][rows] = False, 0.0
                continue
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
