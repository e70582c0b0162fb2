"""Run a function on Values once, recording its comparisons as well as its arithmetic."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from microgrid.core.differentiating import Differentiating
from microgrid.core.node import next_serial
from microgrid.core.tracing import BRANCH, TraceError, refusal, refuse_under_compile, tracer
from microgrid.derivatives.arguments import Intermediate
from microgrid.derivatives.recording import Recording, scalar_result
from microgrid.engine import Value
from microgrid.operation import NEGATION, Op, checking_only
from microgrid.symbolic import symbols

_RELATIONS = {op.value: op for op in symbols.CONDITIONS}


def _given_if_plain(result: Any, operands: Sequence[object]) -> Any:
    """What is made of plain numbers alone is a plain number too."""
    trace = tracer.get()
    is_plain = all(isinstance(x, Given) or not isinstance(x, Value) for x in operands)
    if is_plain and type(result) in (Value, Intermediate) and isinstance(trace, Trace):
        trace.mark(result, Given)
    return result


def _plain(method: Callable[..., Value]) -> Callable[..., Any]:
    return lambda *operands: _given_if_plain(method(*operands), operands)


class NumberNeededError(TraceError):
    """Python wanted the number that `given` stands for."""

    def __init__(self, given: Value, action: str) -> None:
        super().__init__(refusal(action))
        self.given = given


class Given(Value):
    """Stands for a plain number while it is traced. As a key or as text it would pass for none."""

    __slots__ = ()

    __add__, __radd__ = _plain(Value.__add__), _plain(Value.__radd__)
    __sub__, __rsub__ = _plain(Value.__sub__), _plain(Value.__rsub__)
    __mul__, __rmul__ = _plain(Value.__mul__), _plain(Value.__rmul__)
    __truediv__, __rtruediv__ = _plain(Value.__truediv__), _plain(Value.__rtruediv__)
    __pow__, __rpow__ = _plain(Value.__pow__), _plain(Value.__rpow__)
    __mod__, __rmod__ = _plain(Value.__mod__), _plain(Value.__rmod__)
    __floordiv__, __rfloordiv__ = _plain(Value.__floordiv__), _plain(Value.__rfloordiv__)
    __floor__, __ceil__ = _plain(Value.__floor__), _plain(Value.__ceil__)
    __neg__, __pos__, __abs__ = _plain(Value.__neg__), _plain(Value.__pos__), _plain(Value.__abs__)

    def __hash__(self) -> int:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("microgrid."):
            raise TraceError("a traced number cannot be a key under compile: use mg.where")
        return object.__hash__(self)

    def __repr__(self) -> NoReturn:
        raise TraceError("a traced number cannot be turned into text under compile")

    def __index__(self) -> NoReturn:
        raise NumberNeededError(self, "Using a number as a count or an index")

    def __bool__(self) -> NoReturn:
        raise NumberNeededError(self, BRANCH)

    def __format__(self, spec: str) -> str:
        return repr(self)

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Any:
        return _given_if_plain(Value.apply(op, operands), operands)


class Condition(Given):
    """What a comparison gives under `compile`. It joins with & and |, as a bool does."""

    __slots__ = ()

    @classmethod
    def of(cls, op: Op, *operands: Value | float) -> Value:
        node = Value.apply(op, operands)
        if isinstance(trace := tracer.get(), Trace):
            trace.mark(node, cls)
        return node

    def __and__(self, other: Value | bool) -> Value:
        return self.of(symbols.both, self, other)

    def __or__(self, other: Value | bool) -> Value:
        return self.of(symbols.either, self, other)

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> NoReturn:
        raise TypeError(NEGATION)


class Trace(Recording):
    """The graph of one call.

    `sources` stand for the numbers that are differentiated, and `givens` for the other floats
    among the arguments.
    """

    def __init__(
        self, call: Callable[[], object], sources: Sequence[Value], givens: Sequence[Value]
    ) -> None:
        self.sources = sources
        self.branch_starts: dict[Value, list[int]] = {}  # for each `where`, when each branch began
        self.compares = False
        self._marked: list[Value] = []
        for given in givens:
            self.mark(given, Given)
        token = tracer.set(self)
        try:
            # Domain errors wait for the run, which knows which branches are taken.
            with Differentiating(sources), checking_only(False):
                super().__init__(lambda: scalar_result(call()))
        finally:
            tracer.reset(token)
            for node in self._marked:
                node.__class__ = Value

    def mark(self, node: Value, kind: type[Given]) -> None:
        """Give a node another class until the trace ends."""
        node.__class__ = kind
        self._marked.append(node)

    def compare(
        self, relation: Callable[[Any, Any], Any], left: Value, right: Value | float
    ) -> Value:
        self.compares = True
        return Condition.of(_RELATIONS[relation], left, right)

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Value:
        if not isinstance(condition, Condition):
            condition = self.compare(operator.ne, condition, 0.0)
        starts, branches = [], []
        for branch in (if_true, if_false):
            starts.append(next_serial())
            branches.append(branch() if callable(branch) else branch)
        node = Value.apply(symbols.select, (condition, *branches))
        self.branch_starts[node] = starts
        _given_if_plain(node, branches)
        return node

    def look_up(self, array: Any, index: Any) -> Any:
        refuse_under_compile("Indexing by a Value")

    def detach(self, value: Value | float) -> Value:
        return Value.apply(symbols.detached, (value,))
