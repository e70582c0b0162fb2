"""Run a function on Values once, recording its comparisons as well as its arithmetic."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from microgrid import symbols
from microgrid.derivatives import differentiating, scalar_result
from microgrid.engine import EQUALITIES, Value, next_serial, topological_order
from microgrid.operation import Op, checking_only
from microgrid.tracing import tracer

_RELATIONS = {op.value: op for op in symbols.CONDITIONS}


class Condition(Value):
    """What a comparison gives under `compile`. It joins with & and |, as a bool does."""

    __slots__ = ()

    @classmethod
    def of(cls, op: Op, *operands: Any) -> Value:
        node = Value.apply(op, operands)
        node.__class__ = cls
        return node

    def __and__(self, other: Any) -> Value:
        return self.of(symbols.both, self, other)

    def __or__(self, other: Any) -> Value:
        return self.of(symbols.either, self, other)

    __rand__, __ror__ = __and__, __or__


class Trace:
    """The graph of one call.

    `sources` stand for the numbers that are differentiated, and `givens` for the other floats
    among the arguments.
    """

    def __init__(
        self, call: Callable[[], Any], sources: Sequence[Value], givens: Sequence[Value]
    ) -> None:
        self.sources = sources
        self.since = next_serial()
        self.branch_starts: dict[Value, list[int]] = {}  # for each `where`, when each branch began
        self._givens = set(givens)
        token = tracer.set(self)
        try:
            # Domain errors wait for the run, which knows which branches are taken.
            with differentiating(), checking_only(False):
                self.root = scalar_result(call())
        finally:
            tracer.reset(token)
        self.order = topological_order(self.root, stop=self.predates)

    def predates(self, node: Value) -> bool:
        return node.serial < self.since

    def compare(self, relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
        if relation in EQUALITIES and not (self._is_number(left) or self._is_number(right)):
            return NotImplemented
        return Condition.of(_RELATIONS[relation], left, right)

    def _is_number(self, x: Any) -> bool:
        """Whether this would be a plain number outside `compile`, where == compares by value."""
        if not isinstance(x, Value) or isinstance(x, Condition):
            return True
        order = topological_order(x, stop=self.predates)
        return self._givens.issuperset(n for n in order if n.op is None or self.predates(n))

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Value:
        if not isinstance(condition, Condition):
            condition = self.compare(operator.ne, condition, 0.0)
        starts, branches = [], []
        for branch in (if_true, if_false):
            starts.append(next_serial())
            branches.append(branch() if callable(branch) else branch)
        node = Value.apply(symbols.select, (condition, *branches))
        self.branch_starts[node] = starts
        return node

    def detach(self, value: Any) -> Value:
        return Value.apply(symbols.detached, (value,))
