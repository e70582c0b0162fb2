"""The code for one form of the arguments, and its ways to run."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.compiler import batches, source
from microgrid.compiler.arguments import Numbers, Slot, stand_in
from microgrid.compiler.guard import Guard, UnsafeError
from microgrid.compiler.routine import Routine
from microgrid.compiler.tape.graph import SampleGraph
from microgrid.compiler.trace import Trace
from microgrid.core.tracing import TraceError
from microgrid.derivatives import numeric_value_and_grad
from microgrid.engine import Value

WORTH_JIT = 150  # terms; for one point of fewer, calling numba costs more than it saves
# The time that generated code saves on a call and on a node, in the units of `Guard.cost`.
SAVED_A_CALL, SAVED_A_NODE = 250, 12
TOLERANCE = 1e-5  # between a trace and the engine, which works float32 data in float32

_FLAT_NOTE = "# A gradient may be NaN here (0 × inf). The compiled function then asks the engine.\n"


class NeedsPlainNumbersError(Exception):
    """A function may need the numbers that it does not differentiate as they are, not traced."""


@dataclass(slots=True)
class Point:
    """One call's arguments, which end with those whose names are `keywords`."""

    arguments: Sequence[Any]
    keywords: Sequence[str]
    differentiated: Sequence[int]

    def call(self, fn: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        count = len(arguments) - len(self.keywords)
        return fn(*arguments[:count], **dict(zip(self.keywords, arguments[count:])))


class Variant:
    """The code for all points with these slots. It raises UnsafeError if there can be none."""

    def __init__(
        self,
        fn: Callable[..., Any],
        point: Point,
        slots: Sequence[Slot],
        numbers: Sequence[float],
        guard: Guard,
        jit: bool,
    ) -> None:
        self.guard = guard
        self.slots = {i: slot for i, slot in enumerate(slots) if isinstance(slot, Numbers)}
        inputs = [Value(number) for number in numbers]
        with guard.rehearsal():
            trace = self._trace(fn, point, iter(inputs))
            self._traced, own = (trace, inputs), set(inputs)
            self.captured = [x for x in trace.order if not trace.is_new(x) and x not in own]
            self._graph = self._graph_if_long(trace, inputs) if jit else None
            if self._graph is None:
                jit = jit and not self.routine.opaque  # numba cannot call back into Python
        with guard.rehearsal():
            _compare_with_engine(trace, fn, point)
        self.saving = SAVED_A_CALL + SAVED_A_NODE * len(trace.order)
        self.gradients = [self.slots[i] for i in point.differentiated]
        self.all_scalar = not any(slot.shape for slot in self.gradients)
        self._fn = fn
        self._keywords = point.keywords
        self._count = len(slots) - len(point.keywords)  # of the positional arguments
        self._jit = jit

    @functools.cached_property
    def routine(self) -> Routine:
        return Routine(*self._traced)

    @functools.cached_property
    def _text(self) -> str:
        return source.runnable(self.routine)

    def _graph_if_long(self, trace: Trace, inputs: list[Value]) -> SampleGraph | None:
        """What a tape is made from, if this is too much for numba to compile."""
        from microgrid.compiler import jit

        if len(trace.order) <= jit.LONGEST_COMPILED and jit.fits(self.routine):
            return None
        try:
            return SampleGraph(trace, [*inputs, *self.captured], set(trace.sources))
        except UnsafeError:  # an op takes only floats, so the routine will call it from Python
            return None

    def _trace(self, fn: Callable[..., Any], point: Point, inputs: Iterator[Value]) -> Trace:
        leaves = {i: [next(inputs) for _ in range(slot.size)] for i, slot in self.slots.items()}
        given = [i for i in leaves if i not in point.differentiated]
        if given and self.guard.asks_types:
            raise NeedsPlainNumbersError
        traced = [
            stand_in(argument, iter(leaves[i]), i not in given) if i in leaves else argument
            for i, argument in enumerate(point.arguments)
        ]
        try:
            trace = Trace(
                lambda: point.call(fn, traced),
                sources=[leaf for i in point.differentiated for leaf in leaves[i]],
                givens=[leaf for i in given for leaf in leaves[i]],
            )
        except Exception as error:
            if given:  # perhaps from math.sqrt(t) or `if t > 0`
                raise NeedsPlainNumbersError from error
            if isinstance(error, TraceError):
                raise
            _on_engine(fn, point)  # the user's own mistake is raised here
            raise UnsafeError(f"cannot be traced ({error})") from error
        for i in given:
            after = trees.numbers_in(traced[i])
            if len(after) != len(leaves[i]) or not all(map(operator.is_, after, leaves[i])):
                raise UnsafeError("changes one of its arguments")
        if trace.compares and self.guard.asks_types:
            raise UnsafeError("compares Values and also uses isinstance, `is` or .dtype")
        return trace

    def listing(self, as_tuple: bool) -> str:
        names = [*_parameter_names(self._fn, self._count), *self._keywords]
        parameters = [(names[i], slot) for i, slot in self.slots.items()]
        text = source.listing(self.routine, parameters, self.gradients, as_tuple)
        used = {node.op for node in self.routine.values if node.op}
        may_differ = any(op.flat for op in used) and any(op.domain for op in used)
        return _FLAT_NOTE + text if may_differ else text

    @functools.cached_property
    def on_point(self) -> Callable[..., Sequence[float]]:
        """From the numbers and the captured numbers to the check, the value and the gradients."""
        if self._graph is not None:
            from microgrid.compiler.tape import machine

            trace, inputs = self._traced
            places = {x: i for i, x in enumerate(inputs)}
            return machine.on_point(self._graph, [places[x] for x in trace.sources])
        if self._jit and len(self.routine.terms) > WORTH_JIT:
            from microgrid.compiler import jit

            return jit.on_point(self.routine, self._text)
        return source.define(source.WHERE + self._text, "run", source.on_floats(self.routine))

    def run_batch(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Given an array for each argument: which rows are finite, the values, the gradients."""
        count = len(arrays[0])
        tables = [
            arrays[i].astype(float, copy=False).reshape(count, slot.size)
            for i, slot in self.slots.items()
        ]
        captured = np.array([value.data for value in self.captured])
        finite, values, *flat = self._on_tables(tables, captured)
        shaped = [g.reshape(count, *slot.shape) for g, slot in zip(flat, self.gradients)]
        return [finite, values.ravel(), *shaped]

    @functools.cached_property
    def _on_tables(self) -> Callable[[Sequence[np.ndarray], np.ndarray], list[np.ndarray]]:
        widths = [slot.size for slot in self.slots.values()]
        result_widths = [1, *(slot.size for slot in self.gradients)]
        if self._jit:
            from microgrid.compiler import jit

            if jit.fits(self.routine):
                return jit.on_batch(self.routine, self._text, widths, result_widths)
        return batches.with_numpy(self.routine, self._text, result_widths)

    def shape_gradients(self, results: Sequence[float]) -> tuple[Any, ...]:
        shaped: list[Any] = []
        start = 2
        for slot in self.gradients:
            end = start + slot.size
            flat = results[start:end]
            if slot.structure:
                shaped.append(trees.unflatten(slot.structure.example, np.array(flat)))
            else:
                shaped.append(np.array(flat).reshape(slot.shape) if slot.shape else flat[0])
            start = end
        return tuple(shaped)


def _on_engine(fn: Callable[..., Any], point: Point) -> tuple[float, Sequence[Any]]:
    engine = numeric_value_and_grad(fn, point.differentiated)
    value, found = point.call(engine, point.arguments)
    return value, found


def _compare_with_engine(trace: Trace, fn: Callable[..., Any], point: Point) -> None:
    try:
        with np.errstate(all="ignore"):
            value, found = _on_engine(fn, point)
    except ArithmeticError:  # the code's own check sends such a point to the engine
        return
    grads = trace.reached(trace.order)
    traced = np.array([trace.root.data, *(grads.get(x, 0.0) for x in trace.sources)])
    expected = np.hstack([value, *map(np.ravel, trees.leaves(found))])
    finite = np.isfinite(traced) & np.isfinite(expected)
    traced, expected = traced[finite] / 2, expected[finite] / 2  # so that no difference overflows
    if (abs(traced - expected) > TOLERANCE * abs(expected).max(initial=1e-6)).any():
        raise UnsafeError("gives another result when it is traced")


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    names = positional_parameters(fn)
    return [p.name for p in names[:count]] if len(names) >= count else [""] * count


def positional_parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    if sys.version_info >= (3, 14):  # an annotation may name something that does not exist
        from annotationlib import Format

        signature = inspect.signature(fn, annotation_format=Format.FORWARDREF)
    else:
        signature = inspect.signature(fn)
    return [p for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
