"""A user's own activation or loss, written on Values and compiled to run on arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from microgrid import compiler
from microgrid.compiler.compiled import MOST_VARIANTS
from microgrid.compiler.surroundings import Surroundings, TooMuchToWatchError
from microgrid.compiler.trace import Trace
from microgrid.derivatives import map_numbers
from microgrid.engine import Value


class OwnFunction:
    """`batch` gives the values, and the gradients with respect to the first argument.

    `example` has the form of the arguments. `labels` are the ints that the last one may be.
    """

    def __init__(
        self, function: Callable[..., Any], example: Sequence[Any], labels: Sequence[int] = ()
    ) -> None:
        self.function, self.example, self.labels = function, example, labels
        self._compile()

    def _compile(self) -> None:
        # The function may reach the whole data set, and between two steps none of it can change.
        self.batch = compiler.Compiled(self.function, steady=True).batch

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Compile anew if the code inside the block changes something that the function reads."""
        try:
            surroundings = Surroundings(self.function, ())
        except TooMuchToWatchError:
            surroundings = None
        yield
        if surroundings is None or surroundings.changed():
            self._compile()

    def captured(self) -> set[Value]:
        """The Values from outside that the function uses, on either side of any `where`."""
        try:
            return self._captured(self.example)
        except (TypeError, ValueError, LookupError):  # as in `batch`, it may need real ints
            if not self.labels:
                raise
        if len(self.labels) > MOST_VARIANTS:
            raise ValueError(
                f"this loss needs its class as an int, which works for up to {MOST_VARIANTS} "
                f"classes, not {len(self.labels)}. Choose with scores[target] or mg.where"
            )
        return {x for label in self.labels for x in self._captured(self.example[:-1], label)}

    def _captured(self, example: Sequence[Any], *label: int) -> set[Value]:
        inputs: list[Value] = []

        def fresh(number: float) -> Value:
            inputs.append(Value(number))
            return inputs[-1]

        first = map_numbers(fresh, example[0])
        count = len(inputs)
        rest = map_numbers(fresh, example[1:])
        trace = Trace(lambda: self.function(first, *rest, *label), inputs[:count], inputs[count:])
        return set(filter(trace.predates, trace.order)).difference(inputs)
