"""A user's activation or loss, written on Values and compiled to run on arrays."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from microgrid import compiler
from microgrid.compiler.guard import Guard
from microgrid.compiler.trace import Trace
from microgrid.core.tracing import TraceError
from microgrid.derivatives.call import Call
from microgrid.engine import Value
from microgrid.trees import map_numbers


class UserFunction:
    """`batch` gives the values, and the gradients with respect to the first argument.

    A function that is not safe to trace, as one that draws random numbers, runs on the engine a row
    at a time. `example` has the form of the arguments. `labels` are the ints that the last may be.
    """

    def __init__(
        self, function: Callable[..., Any], example: Sequence[Any], labels: Sequence[int] = ()
    ) -> None:
        self.function, self.example, self.labels = function, example, labels
        self._compile()

    def _compile(self) -> None:
        # The function may reach the whole data set, and between two steps none of it can change.
        self.guard = Guard(self.function)
        self._compiled = compiler.Compiled(self.function, steady=self.guard)

    @property
    def is_traced(self) -> bool:
        """Whether its calls so far show that a trace can stand for it."""
        return not (self.guard.asks_types or self._compiled.has_fallen_back)

    def batch(self, *arguments: Any) -> tuple[np.ndarray, Any]:
        return self._compiled.batch(*arguments)

    def refresh(self) -> bool:
        """Compile anew if something that the function reads has changed, and say whether it has."""
        has_changed = not self.guard.reason and self.guard.changed()
        if has_changed:
            self._compile()
        return has_changed

    def captured(self) -> set[Value]:
        """The Values from outside that the function uses, on either side of any `where`."""
        first, *rest = self.example
        if not self.guard.asks_types:
            with suppress(Exception), self.guard.rehearsal():  # it may need its numbers as they are
                return self._traced(first, rest)
        # With no Value in reach, one trace is enough to refuse a Python branch early.
        labels = self.labels if self.guard.values else self.labels[:1]
        found: set[Value] = set()
        for others in [[*rest[:-1], label] for label in labels] or [rest]:
            found |= self._with_plain(first, others)
        return found

    def _with_plain(self, first: Any, others: Sequence[Any]) -> set[Value]:
        try:
            with self.guard.rehearsal():
                return self._traced(first, [], others)
        except TraceError:
            raise
        except Exception:  # the engine runs such a function, and reports its errors
            if not self.guard.values:
                return set()
        try:
            call = Call(self.function, 0, [first, *others], {})
        except (ArithmeticError, ValueError):  # the example is outside its domain, so be wary
            return self.guard.values
        return {node for node in call.order if not call.is_new(node)}

    def _traced(self, first: Any, rest: Sequence[Any], plain: Sequence[Any] = ()) -> set[Value]:
        inputs: list[Value] = []

        def fresh(number: float) -> Value:
            inputs.append(Value(number))
            return inputs[-1]

        first = map_numbers(fresh, first)
        count = len(inputs)
        rest = map_numbers(fresh, rest)
        trace = Trace(lambda: self.function(first, *rest, *plain), inputs[:count], inputs[count:])
        return {node for node in trace.order if not trace.is_new(node)}.difference(inputs)
