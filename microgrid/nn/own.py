"""A user's own activation or loss, written on Values and compiled to run on arrays."""

from collections.abc import Callable
from typing import Any

from microgrid import compiler
from microgrid.compiler.trace import Trace
from microgrid.derivatives import map_numbers
from microgrid.engine import Value


class OwnFunction:
    """`batch` gives the values, and the gradients with respect to the first argument."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.batch = compiler.compile(function).batch

    def captured(self, *example: Any) -> set[Value]:
        """The Values from outside that the function uses, on either side of any `where`."""
        inputs: list[Value] = []

        def fresh(number: float) -> Value:
            inputs.append(Value(number))
            return inputs[-1]

        first = map_numbers(fresh, example[0])
        count = len(inputs)
        rest = map_numbers(fresh, example[1:])
        trace = Trace(lambda: self.function(first, *rest), inputs[:count], inputs[count:])
        return set(filter(trace.predates, trace.order)).difference(inputs)
