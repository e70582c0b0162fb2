"""`compile`, and the `Compiled` function that it returns.

Generated code handles the ordinary points. Where it raises, or its check is not finite, the
engine computes that point instead, so errors, infinities and NaN are always the engine's. The
engine also computes every point of a function that cannot be captured.
"""

import inspect
import math
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.compiler import native
from microgrid.compiler.arguments import LARGEST_WHOLE
from microgrid.compiler.capture import EVERY_KIND, FLOATS, groups, require_same_writes
from microgrid.compiler.obstacles import NOWHERE, OUTSIDE, Obstacle, Obstacles
from microgrid.compiler.python import batches
from microgrid.compiler.python.listing import listing
from microgrid.compiler.reach import Reach
from microgrid.compiler.variant import Point, Variant
from microgrid.core.differentiating import is_differentiated, nested
from microgrid.derivatives.call import Argnums, Call, resolve_argnums
from microgrid.engine import Value
from microgrid.operation import MATH_ERRORS, DomainError

MOST_VARIANTS = 256  # traces kept at once; the oldest is dropped
PATIENCE = 8  # calls in a row that need a new trace, before the engine takes over
CALLS_A_TRACE = 64  # about how many of the engine's calls take as long as one trace

_MUCH_DATA = Obstacle(
    NOWHERE, f"reads more data than can be checked for changes at each call. {OUTSIDE}"
)


class Compiled:
    """A function that returns a value and its gradient from generated code. `compile` makes one.

    Call it on one point, or call `batch` on many. `source` is the generated Python.

    `volatile` is for training. A caller that passes it promises that only the listed attributes
    change between its calls of `refresh`, so a batch need not look for changes.

    >>> square = compile(lambda x: x * x)
    >>> square(3.0)
    (9.0, 6.0)
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        argnums: Argnums = 0,
        jit: bool = False,
        volatile: Sequence[tuple[Any, str]] | None = None,
    ) -> None:
        self.__wrapped__, self._argnums, self._jit, self.volatile = fn, argnums, jit, volatile
        self._several = not isinstance(argnums, int)
        self._variants: dict[Hashable, Variant] = {}
        self._latest: Variant | None = None
        self._misses = 0  # new traces in a row
        self._engine_calls_left = 0  # before looking for code again
        self.obstacles: Obstacles | None = None  # if set, every call goes to the engine

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.__wrapped__, self._argnums, self._jit)

    def __call__(self, *arguments: Any, **named: Any) -> tuple[Any, Any]:
        if self.obstacles or self._engine_calls_left or nested.get():
            self._engine_calls_left = max(self._engine_calls_left - 1, 0)
            return self._on_engine(arguments, named)
        variant, types = self._latest, tuple(map(type, arguments))
        numbers: Sequence[float] = arguments
        try:
            if named or not variant or variant.flat_types != types or variant.changed():
                if trees.values_in((arguments, named)):
                    return self._on_engine(arguments, named)
                point = Point(self._argnums, arguments, named)
                variant, numbers = self._variant(point, FLOATS), point.numbers
            variant.calls += 1
            if variant.calls.bit_count() == 1:  # calls 1, 2, 4, 8 and so on
                variant.compare(numbers)
                if variant.fewest_rows > 1:
                    raise Obstacles([_MUCH_DATA])
        except Obstacles as obstacles:
            result = self._on_engine(arguments, named)  # the user's own mistake is raised here
            self._give_up(obstacles)
            return result
        if variant.captured:
            if is_differentiated(*variant.captured):  # by a call in another thread
                return self._on_engine(arguments, named)
            numbers = [*numbers, *[value._data for value in variant.captured]]
        try:
            results = variant.on_point(*numbers)
        except MATH_ERRORS:
            results = (math.nan,)
        if not math.isfinite(results[0]):
            return self._on_engine(arguments, named)
        if variant.all_scalar:
            return results[1], tuple(results[2:]) if self._several else results[2]
        return results[1], variant.arrange(np.array(results[2:], float))

    def _on_engine(self, arguments: Sequence[Any], named: dict[str, Any]) -> tuple[Any, Any]:
        """Return (value, gradient) of one call, computed on the engine.

        They are plain numbers, unless the arguments hold Values or an outer `grad` needs them.
        """
        call = Call(self.__wrapped__, self._argnums, arguments, named)
        as_values = call.is_tied(call.order) and (
            is_differentiated(call.root) or bool(trees.values_in((arguments, named)))
        )
        return call.value_and_grad(as_values)

    def _variant(self, point: Point, kinds: str) -> Variant:
        """Return the cached code for a point, tracing the function if none is still valid.

        `kinds` are the dtype kinds of the numbers to trace. After many new traces in a row, the
        next calls are left to the engine.
        """
        if all(isinstance(x, float) for x in point.numbers):
            kinds = FLOATS  # so that a point and a batch share their code
        # A variant serves only points that have the numbers it built in. For any other point, look
        # further, under a key that includes that point's numbers.
        key: Hashable = kinds, point.structure
        while (variant := self._variants.get(key)) and variant.pins(point) != variant.built_in:
            key = key, variant.pins(point)
        if variant is None or (self.volatile is None and variant.changed()):
            variant = Variant(self.__wrapped__, point, kinds, self._jit, self.volatile or ())
            if self._latest:
                require_same_writes([self._latest.capture, variant.capture])
                self._misses = self._misses + 1 if self._latest.calls <= 1 else 0
            self._variants[key] = variant
            if len(self._variants) > MOST_VARIANTS:
                del self._variants[next(iter(self._variants))]
            # While no trace is reused, make them ever more seldom.
            self._engine_calls_left = CALLS_A_TRACE * max(self._misses - PATIENCE, 0)
        self._latest = variant
        return variant

    def _give_up(self, obstacles: Obstacles) -> None:
        """Leave all later calls to the engine, and warn the user once."""
        if self.obstacles is None:
            self.obstacles = obstacles
            obstacles.warn("this function")

    def survey(self, *arguments: Any) -> set[Value]:
        """Trace afresh for a batch, and return the outside Values that the function uses.

        No warning is given. Any obstacles are left in `obstacles` for the caller to report.
        """
        self._variants, self._latest = {}, None
        try:
            arrays = batches.as_arrays(arguments, [0])
            variants = self._variants_for(arrays, *batches.columns_of(arrays))
            return {value for variant, _ in variants for value in variant.captured}
        except Obstacles as obstacles:
            self.obstacles = obstacles
            return obstacles.captured

    def refresh(self) -> None:
        """Discard the cached code that was traced from state which has since changed."""
        self._variants = {key: x for key, x in self._variants.items() if not x.changed()}

    @property
    def source(self) -> str:
        """The generated Python, for arguments shaped like those of the latest call.

        Before any call, each argument is taken to be one number.

        >>> print(compile(lambda x: 3 * x).source.splitlines()[0])
        def value_and_grad(x):
        """
        parameters = positional_parameters(self.__wrapped__)
        ones = [1.0] * (sum(p.default is p.empty for p in parameters) or 1)
        try:
            if self.obstacles:
                raise self.obstacles
            variant = self._latest or self._variant(Point(self._argnums, ones, {}), FLOATS)
        except Obstacles as obstacles:
            raise TypeError(
                "there is no source. If this function takes arrays, call it first, since the "
                f"source depends on their shapes.{obstacles}"
            ) from None
        return listing(variant, [p.name for p in parameters])

    def batch(self, *arguments: Any, strict: bool = True) -> tuple[np.ndarray, Any]:
        """Return the values and gradients at many points, as arrays with a row for each point.

        Each argument has one row for each point. An error names its row. With `strict=False`, a
        row that is outside a domain, or whose value is not finite, gives NaN instead.

        >>> compile(lambda x: x * x).batch([1.0, 2.0, 3.0])
        (array([1., 4., 9.]), array([2., 4., 6.]))
        """
        if nested.get() and self.volatile is None and Reach([self.__wrapped__]).values:
            raise TypeError(
                "batch gives plain numbers, so inside a differentiated function it would drop the "
                "gradient of the Values that it uses. Call the function on one row at a time"
            )
        indices = resolve_argnums(self._argnums, len(arguments))
        arrays = batches.as_arrays(arguments, indices)
        rows: Any = range(len(arrays[0]))
        widths = {i: math.prod(arrays[i].shape[1:]) for i in indices}
        table, obstacles = np.empty((1 + sum(widths.values()), len(rows))), None
        try:
            rows = self._fill(table, arrays) if rows and self.obstacles is None else rows
            # Without a check of the function's own, the engine could mend only a gradient.
            has_checks = any(x.program.checks for x in self._variants.values())
            if not (strict or self.obstacles or has_checks):
                is_finite = np.isfinite(table[:, rows])
                table[:, rows] = np.nan
                rows = np.compress(is_finite[0] & ~is_finite.all(0), rows)
        except Obstacles as error:
            obstacles = error
        for row in map(int, rows):
            table[:, row] = self._row_on_engine(arrays, row, strict)
        if obstacles:
            self._give_up(obstacles)
        gradients, rest = {}, table[1:]
        for i, width in widths.items():
            gradients[i], rest = rest[:width].T.reshape(arrays[i].shape), rest[width:]
        asked_for = tuple(map(gradients.get, indices))
        return table[0], asked_for if self._several else asked_for[0]

    def _row_on_engine(self, arrays: Sequence[np.ndarray], row: int, strict: bool) -> Any:
        """Return [value, *gradients] for one row of a batch, computed on the engine.

        Unless `strict`, a math error or a value that is not finite gives a single NaN.
        """
        try:
            call = Call(self.__wrapped__, self._argnums, batches.point(arrays, row), {})
            results = [call.root._data, *call.slopes(as_values=False)]
        except MATH_ERRORS as error:
            if not strict:
                return math.nan
            kind = type(error) if isinstance(error, DomainError) else DomainError
            raise kind(f"row {row}: {error}") from None
        except (TypeError, LookupError) as error:
            error.add_note(f"in row {row} of the batch")
            raise
        return results if strict or math.isfinite(results[0]) else math.nan

    def _fill(self, table: np.ndarray, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Write each point's value and gradients into a column of `table`, by compiled code.

        Return the indices of the points whose check failed, which the engine must redo.
        """
        columns, labels = batches.columns_of(arrays)
        doubtful = []
        for variant, rows in self._variants_for(arrays, columns, labels):
            variant.calls += 1
            if variant.calls.bit_count() == 1:  # batches 1, 2, 4, 8 and so on
                variant.compare([float(x[rows[-1]]) for x in columns])
            captured = [value._data for value in variant.captured]
            if len(rows) == table.shape[1]:
                return variant.on_columns(columns, captured, table)
            part = np.empty((len(table), len(rows)))
            doubtful.append(rows[variant.on_columns([x[rows] for x in columns], captured, part)])
            table[:, rows] = part
        return np.sort(np.concatenate(doubtful))

    def _variants_for(
        self,
        arrays: Sequence[np.ndarray],
        columns: Sequence[np.ndarray],
        labels: Sequence[np.ndarray],
    ) -> Iterator[tuple[Variant, np.ndarray]]:
        """Yield each Variant that a batch needs, with the rows it serves, or raise Obstacles."""
        if any(x.dtype.kind in "iu" and abs(x).max(initial=0) >= LARGEST_WHOLE for x in arrays):
            raise Obstacles([Obstacle(NOWHERE, "is given integers too large for a float")])
        every = range(len(arrays[0]))
        waiting: list[Any] = groups(labels, every) if labels else [every]
        pins = [
            Obstacle(NOWHERE, f"needs a trace for each of over {MOST_VARIANTS} distinct labels")
        ]
        for rows in waiting:
            if len(waiting) > max(MOST_VARIANTS, len(every) / CALLS_A_TRACE):
                raise Obstacles(pins)
            point = Point(self._argnums, batches.point(arrays, rows[0]), {})
            variant = self._variant(point, EVERY_KIND)
            if self.volatile is None and len(every) < min(variant.fewest_rows, CALLS_A_TRACE):
                raise Obstacles([_MUCH_DATA])
            if variant.capture.pinned:
                rows, *others = groups(
                    [columns[i].take(rows) for i in variant.capture.pinned], rows
                )
                waiting += others
                pins += variant.capture.pins
            yield variant, rows


def positional_parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters of `fn` that can be passed by position."""
    if sys.version_info >= (3, 14):  # an annotation may name something that does not exist
        from annotationlib import Format

        signature = inspect.signature(fn, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(fn)
    return [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]


def compile(fn: Callable[..., Any], argnums: Argnums = 0, jit: bool = False) -> Compiled:
    """Return a function like `value_and_grad(fn)` that runs generated code in place of the engine.

    `fn` is traced once for each shape of its arguments, and both passes are written as
    straight-line Python. If that cannot be done safely, as when `fn` has an `if` on a Value, it
    runs on the engine, and a warning names the line.

    Args:
        fn: A function that returns one number.
        argnums: The position of the argument to differentiate by, or a tuple of positions.
        jit: Whether to run machine code. This needs llvmlite.

    Returns:
        A `Compiled`, which also has `.batch` for many points and `.source` for the code.

    >>> f = compile(lambda x, y: x * y + x, argnums=(0, 1))
    >>> f(2.0, 3.0)
    (8.0, (4.0, 2.0))
    """
    if not callable(fn):
        raise TypeError(f"compile takes a function of Values, not {type(fn).__name__}")
    if jit:
        native.load()  # say now if llvmlite is missing
    return Compiled(fn, argnums, jit)
