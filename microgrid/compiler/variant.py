"""The code for one form of the arguments, and its ways to run."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import batches, source
from microgrid.compiler.arguments import Numbers, Slot
from microgrid.compiler.program import Program
from microgrid.compiler.surroundings import Surroundings
from microgrid.compiler.trace import Trace
from microgrid.core.tracing import TraceError
from microgrid.engine import Value

WORTH_JIT = 150  # terms; for one point of fewer, calling numba costs more than it saves


class Variant:
    """`arguments` ends with the keyword arguments, whose names are `keywords`."""

    def __init__(
        self,
        fn: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Sequence[str],
        slots: Sequence[Slot],
        numbers: Sequence[float],
        differentiated: Sequence[int],
        jit: bool,
        steady: bool,
    ) -> None:
        inputs = [Value(number) for number in numbers]
        remaining = iter(inputs)
        self.slots = {i: slot for i, slot in enumerate(slots) if isinstance(slot, Numbers)}
        leaves = {i: [next(remaining) for _ in range(slot.size)] for i, slot in self.slots.items()}
        traced = [
            self.slots[i].nest(iter(leaves[i])) if i in leaves else argument
            for i, argument in enumerate(arguments)
        ]
        count = len(arguments) - len(keywords)
        fixed = [argument for i, argument in enumerate(arguments) if i not in leaves]
        before = Surroundings(fn, fixed, steady)
        random_state = before.random_state()
        trace = Trace(
            lambda: fn(*traced[:count], **dict(zip(keywords, traced[count:]))),
            sources=[leaf for i in differentiated for leaf in leaves[i]],
            givens=[leaf for i in leaves if i not in differentiated for leaf in leaves[i]],
        )
        if before.random_state() != random_state:
            raise TraceError(
                "this function draws random numbers, and compiled code would keep one draw for "
                "good: draw them outside and pass them as an argument"
            )
        self.surroundings = Surroundings(fn, fixed, steady)  # with whatever the call itself changed
        self.program = Program(trace, inputs, self.surroundings.values)
        self.captured = list(self.program.captured)
        self.gradients = [self.slots[i] for i in differentiated]
        self.all_scalar = not any(slot.shape for slot in self.gradients)
        self._names = [*_parameter_names(fn, count), *keywords]
        self._jit = jit and not self.program.opaque  # numba cannot call back into Python
        self._text = source.runnable(self.program)

    def listing(self, as_tuple: bool) -> str:
        parameters = [(self._names[i], slot) for i, slot in self.slots.items()]
        return source.listing(self.program, parameters, self.gradients, as_tuple)

    @functools.cached_property
    def on_point(self) -> Callable[..., Sequence[float]]:
        """From the numbers and the captured numbers to the check, the value and the gradients."""
        if self._jit and len(self.program.terms) > WORTH_JIT:
            from microgrid.compiler import jit

            return jit.on_point(self.program, self._text)
        return source.define(source.WHERE + self._text, "run", source.on_floats(self.program))

    def run_batch(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From an array for each argument to which rows are sound, the values and each gradient."""
        count = len(arrays[0])
        tables = [
            arrays[i].astype(float, copy=False).reshape(count, slot.size)
            for i, slot in self.slots.items()
        ]
        captured = np.array([value.data for value in self.captured])
        sound, values, *flat = self._on_tables(tables, captured)
        gradients = [g.reshape(count, *slot.shape) for g, slot in zip(flat, self.gradients)]
        return [sound, values.ravel(), *gradients]

    @functools.cached_property
    def _on_tables(self) -> Callable[[Sequence[np.ndarray], np.ndarray], list[np.ndarray]]:
        widths = [slot.size for slot in self.slots.values()]
        result_widths = [1, *(slot.size for slot in self.gradients)]
        if self._jit:
            from microgrid.compiler import jit

            if jit.fits(self.program):
                return jit.on_batch(self.program, self._text, widths, result_widths)
        return batches.with_numpy(self.program, self._text, result_widths)

    def shape_gradients(self, results: Sequence[float]) -> tuple[Any, ...]:
        gradients: list[Any] = []
        start = 2
        for slot in self.gradients:
            end = start + slot.size
            flat = results[start:end]
            gradients.append(np.array(flat).reshape(slot.shape) if slot.shape else flat[0])
            start = end
        return tuple(gradients)


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    names = positional_parameters(fn)
    return [p.name for p in names[:count]] if len(names) >= count else [""] * count


def positional_parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = inspect.signature(fn).parameters.values()
    return [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
