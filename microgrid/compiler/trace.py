"""Run a function once on stand-ins, recording its comparisons as well as its arithmetic."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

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

# It has no value where its condition fails. Code then leaves the point to the engine.
required = Op("require", lambda valid: 1 / where(valid != 0, 1.0, 0.0), tuple, domain="it failed")


class StopTrace(BaseException):
    """Ends a trace before something with a lasting effect. `except Exception` lets it pass."""


@dataclass(eq=False)
class Branch:
    """A branch of `where` that is a function, and so counts only where it is chosen."""

    condition: Value
    taken: bool  # the truth that takes it
    start: int  # the serials of the nodes that it made run from here
    stop: int = 0
    select: Value | None = None  # the node that chooses


class Trace:
    """The graph of one call, and what the call did that a graph cannot hold."""

    def __init__(self) -> None:
        self.since = next_serial()
        self.inputs: list[Value] = []
        self.made: list[Value] = []  # by ops, whether or not the result uses them
        self.branches: list[Branch] = []
        self.demands: dict[Obstacle, list[Value]] = {}  # numbers that Python took as they are
        self.obstacles: list[Obstacle] = []
        self.compares = False

    def run(self, call: Callable[[], Any]) -> Any:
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
        """A stand-in for a number or an array that the code will be given when it runs."""
        traced = traced_numbers.traced_like(example, TracedScalar)
        self.inputs += traced.flat if isinstance(example, np.ndarray) else [traced]
        return traced

    # What the function cannot do in compiled code

    def demand(self, nodes: Sequence[Value], reason: str) -> None:
        self.demands.setdefault(Obstacle(users_line(), reason), []).extend(nodes)

    def note(self, reason: str) -> None:
        """Note an obstacle and go on, so that one warning can list them all."""
        self.obstacles.append(Obstacle(users_line(), reason))

    def stop(self, action: str) -> NoReturn:
        self.note(f"{action}. {obstacles.OUTSIDE}")
        raise StopTrace

    def require(self, condition: Any) -> None:
        Value.apply(required, (condition,))

    # What Values and Arrays ask of the trace

    def compare(self, relation: Any, *operands: Any, relation_on_numbers: Any = None) -> Any:
        self.compares = True
        examples = example_of(operands, of_values_too=True)
        if all(
            isinstance(x, np.ndarray | TracedScalar) or not isinstance(x, Value) for x in operands
        ):
            operands = (*traced_numbers.with_weak_floats(operands, examples),)
        op = _RELATIONS[relation]
        is_scalar = not any(map(np.ndim, examples))
        nodes = Value.apply(op, _scalars(operands)) if is_scalar else ufuncs.apply(op, operands)
        return typed(nodes, (relation_on_numbers or relation)(*examples))

    def choose(self, condition: Value, if_true: Any, if_false: Any) -> Any:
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
        return Value.apply(symbols.detached, (value,))

    def data_of(self, values: Any) -> Any:
        """`.data`: the numbers as they are when the code runs, with no gradient."""
        data = traced_numbers.traced_like(
            example_of(values, of_values_too=True),
            lambda number, node: TracedScalar(number, self.detach(node)),
            values,
        )
        if isinstance(data, np.ndarray):
            data.flags.writeable = False  # on the engine, a write would reach the Values
        return data

    def fixed_index(self, index: Any) -> Any:
        """An index with its example for each traced part."""
        parts = index if isinstance(index, tuple) else (index,)
        return tuple([traced_numbers.concrete(x, _use(x)) if _is_traced(x) else x for x in parts])

    def look_up(self, array: np.ndarray, index: Any) -> Any:
        if parts := _with_traced_wholes(index):
            return indexing.look_up(np.asarray(array), parts)
        return np.ndarray.__getitem__(array, self.fixed_index(index))

    def assign(self, array: np.ndarray, index: Any, given: Any) -> None:
        if parts := _with_traced_wholes(index):
            indexing.assign(array, parts, given)
        else:
            array[self.fixed_index(index)] = given


def _with_traced_wholes(index: Any) -> list[Any]:
    """The parts of an index, if some are traced and those are all whole numbers."""
    parts = list(index) if isinstance(index, tuple) else [index]
    traced = list(filter(_is_traced, parts))
    kinds = {np.asarray(example_of(x, of_values_too=True)).dtype.kind for x in traced}
    if not traced or not kinds <= set("iu"):
        return []
    return [np.asarray(x, object) if _is_traced(x) else x for x in parts]


def _as_float(x: Any) -> Any:
    if type(x) is TracedScalar:
        return typed(x, float(x.example))
    return float(x) if isinstance(x, NUMBER) else x


def _scalars(operands: Sequence[Any]) -> list[Any]:
    return [np.asarray(x).item() if isinstance(x, np.ndarray) else x for x in operands]


def _is_traced(part: object) -> bool:
    if isinstance(part, int | slice):
        return False
    return any(isinstance(x, Value) for x in np.asarray(part, object).flat)


def _use(part: Any) -> str:
    is_mask = np.asarray(example_of(part, of_values_too=True)).dtype == bool
    return obstacles.BRANCH if is_mask else obstacles.INDEX
