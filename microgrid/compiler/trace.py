"""Running a function once on traced numbers, recording its comparisons and its arithmetic."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from microgrid import trees
from microgrid.arrays import ufuncs
from microgrid.compiler import indexing, obstacles, traced_numbers
from microgrid.compiler.obstacles import Obstacle, users_line
from microgrid.compiler.traced_numbers import TracedScalar, example_of, typed
from microgrid.core.differentiating import Differentiating
from microgrid.core.node import next_serial
from microgrid.core.tracing import tracer
from microgrid.derivatives.arguments import guarded
from microgrid.engine import Value
from microgrid.operation import NUMBER, Op, checking_only, where
from microgrid.symbolic import symbols

_RELATIONS = {op.value: op for op in symbols.CONDITIONS}

# A run-time check: this op is undefined where its condition fails, so the engine takes that point.
required = Op("require", lambda valid: 1 / where(valid != 0, 1.0, 0.0), tuple, domain="it failed")


class StopTrace(BaseException):
    """Raised to end a trace just before a lasting side effect. `except Exception` misses it."""


@dataclass(eq=False)
class Branch:
    """A branch of `where` that was given as a function, and so may fail only where it is chosen."""

    condition: Value
    taken: bool  # the value of the condition that chooses this branch
    start: int  # the serials of the nodes that it made run from here
    stop: int = 0
    select: Value | None = None  # the node that chooses


class Trace:
    """The record of one traced call: its graph, and whatever it did that a graph cannot express."""

    def __init__(self) -> None:
        self.since = next_serial()
        self.inputs: list[Value] = []
        self.made: list[Value] = []  # every op's node, whether or not the result uses it
        self.checks: list[Value] = []
        self.branches: list[Branch] = []
        self.demands: dict[Obstacle, list[Value]] = {}  # the nodes made concrete, by line
        self.obstacles: list[Obstacle] = []
        self.compares = False

    def run(self, call: Callable[[], Any]) -> Any:
        """Call `call()` with this trace active, and return its result."""
        token = tracer.set(self)
        try:
            # Domain errors wait for the compiled code, which knows which branches are taken.
            with Differentiating(), checking_only(False), np.errstate(all="ignore"):
                return guarded(call, new_node=self._new_node)
        finally:
            tracer.reset(token)

    def _new_node(self) -> Value:
        node = object.__new__(Value)
        self.made.append(node)
        return node

    def new_input(self, example: Any) -> Any:
        """Return a traced number or array, which becomes a new input of the compiled code."""
        traced = traced_numbers.traced_like(example, TracedScalar)
        self.inputs += traced.flat if isinstance(example, np.ndarray) else [traced]
        return traced

    # What the function cannot do in compiled code

    def demand(self, nodes: Sequence[Value], reason: str) -> None:
        """Record that the current line of user code needed the concrete numbers of `nodes`."""
        self.demands.setdefault(Obstacle(users_line(), reason), []).extend(nodes)

    def note(self, reason: str) -> None:
        """Record an obstacle and go on tracing, so that one warning can list them all."""
        self.obstacles.append(Obstacle(users_line(), reason))

    def stop(self, action: str) -> NoReturn:
        """Record an obstacle and end the trace."""
        self.note(f"{action}. {obstacles.OUTSIDE}")
        raise StopTrace

    def require(self, condition: Any) -> None:
        """Add a run-time check. Where `condition` is false, the engine computes the point."""
        self.checks.append(Value.apply(required, (condition,)))

    # What Values and Arrays ask of the trace

    def compare(self, relation: Any, *operands: Any, relation_on_numbers: Any = None) -> Any:
        """Record a comparison as a node, and return it as a traced bool or array of them."""
        self.compares = True
        examples = example_of(operands, of_values_too=True)
        op, given = _RELATIONS[relation], traced_numbers.with_weak_floats(operands, examples)
        is_scalar = all(isinstance(x, (Value, *NUMBER)) for x in given)
        nodes = Value.apply(op, given) if is_scalar else ufuncs.apply(op, given)
        return typed(nodes, (relation_on_numbers or relation)(*examples))

    def choose(self, condition: Value, if_true: Any, if_false: Any) -> Any:
        """Trace both branches of a `where`, and return the `select` node that picks one."""
        if not isinstance(example_of(condition, of_values_too=True), bool | np.bool_):
            condition = self.compare(operator.ne, condition, 0.0)
        branches, results = [], []
        for taken, given in ((True, if_true), (False, if_false)):
            if callable(given):
                branches.append(branch := Branch(condition, taken, next_serial()))
                self.branches.append(branch)
                given = given()
                branch.stop = next_serial()
            results.append(given)
        if len({type(example_of(x, of_values_too=True)) for x in results}) > 1:
            results = list(map(_as_float, results))  # or the example would settle the type
        select = TracedScalar.apply(symbols.select, (condition, *results))
        for branch in branches:
            branch.select = select._a if select.stands_for_number else select
        return select

    def detach(self, value: Value) -> Value:
        """Return a node that has the number of `value` and passes no gradient."""
        return Value.apply(symbols.detached, (value,))

    def data_of(self, values: Any) -> Any:
        """Return the traced `.data` of Values: their numbers at run time, with no gradient."""
        data = traced_numbers.traced_like(
            example_of(values, of_values_too=True),
            lambda number, node: TracedScalar(number, self.detach(node)),
            values,
        )
        if isinstance(data, np.ndarray):
            data.flags.writeable = False  # on the engine, a write would reach the Values
        return data

    def fixed_index(self, index: Any) -> Any:
        """Return an array index with each traced part made concrete."""
        if not (kinds := _traced_kinds(index)):
            return index
        return traced_numbers.concrete(index, obstacles.BRANCH if "b" in kinds else obstacles.INDEX)

    def look_up(self, array: np.ndarray, index: Any) -> Any:
        """Return `array[index]`, where the index may have traced parts."""
        if _traced_kinds(index) == {"i"}:
            return indexing.look_up(np.asarray(array), index)
        return np.ndarray.__getitem__(array, self.fixed_index(index))

    def assign(self, array: np.ndarray, index: Any, given: Any) -> None:
        """Perform `array[index] = given`, where the index may have traced parts."""
        if _traced_kinds(index) == {"i"}:
            indexing.assign(array, index, given)
        else:
            array[self.fixed_index(index)] = given


def _traced_kinds(index: Any) -> set[str]:
    """Return the dtype kinds of the Values in an index, with "i" for any whole number."""
    values = [] if isinstance(index, int | slice) else trees.values_in(index)
    return {np.dtype(type(getattr(x, "example", 0.0))).kind.replace("u", "i") for x in values}


def _as_float(x: Any) -> Any:
    if type(x) is TracedScalar:
        return typed(x, float(x.example))
    return float(x) if isinstance(x, NUMBER) else x
