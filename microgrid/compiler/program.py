"""`Program`: a trace as numbered steps, which every back end reads."""

from collections.abc import Collection, Iterable, Sequence
from math import isfinite
from typing import Any, NamedTuple

from microgrid import ops
from microgrid.compiler.terms import can_fail, safe_operand
from microgrid.compiler.trace import Branch, Trace
from microgrid.core import unrolled
from microgrid.derivatives.recording import CONSTANT_OPS
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.symbolic import symbols


class Step(NamedTuple):
    """One operation of a Program: an op, and the numbers of the nodes that are its operands."""

    op: Op
    operands: tuple[int, ...]


Steps = dict[int, Step]  # by node, each after its operands


class Program:
    """A traced function as straight-line code, whose nodes are numbered.

    A node is an input, a captured Value, a constant or a step. The inputs come first, and those
    in `pinned` are built in as constants. The first of `results` is the one to differentiate.
    `checks` are evaluated only to find out whether they fail.
    """

    def __init__(
        self,
        trace: Trace,
        results: Sequence[Value],
        checks: Sequence[Value],
        pinned: Collection[int],
    ) -> None:
        self.inputs = len(trace.inputs)
        self.captured: dict[int, Value] = {}  # read afresh whenever the code runs
        self.constants: dict[int, float] = {}
        self.steps: dict[int, Step] = {}
        self.labels: dict[int, str] = {}
        self._known: dict[Any, int] = {}  # so that equal constants and equal steps are one node
        self._nodes = nodes = {x.serial: i for i, x in enumerate(trace.inputs) if i not in pinned}
        order = traced_graph([*results, *checks], trace.since)
        branches = _branches(trace, order, results)
        for value in order:
            serial = value.serial
            if serial < trace.since:
                nodes[serial] = self._node(self.captured, value, serial)
            elif serial not in nodes:
                nodes[serial] = node = self._lower(value, branches.get(serial, ()))
                if value.label is not None:
                    self.labels[node] = str(value.label)
        self.results = [nodes[x.serial] for x in results]
        self.checks = self.steps.keys() & [nodes[x.serial] for x in checks]
        self.leaves = [*range(self.inputs), *self.captured]  # whose numbers the code is given
        self.size = self.inputs + len(self._known)
        del self._known, self._nodes

    def _node(self, table: dict[int, Any], content: Any, key: object) -> int:
        """Enter `content` in `table`, and return its node, which is new unless the key is known."""
        node = self._known.setdefault(key, self.inputs + len(self._known))
        table[node] = content
        return node

    def _constant(self, number: float) -> int:
        number = float(number)
        return self._node(self.constants, number, repr(number))  # unlike ==, repr tells −0 from 0

    def _step(self, op: Op, operands: tuple[int, ...]) -> int:
        step = Step(op, operands)
        return self._node(self.steps, step, step)

    def _lower(self, value: Value, branches: Sequence[Branch]) -> int:
        """Add a traced Value to the Program, and return its node's number.

        Constants are folded and equal steps shared. An op that can fail gets safe operands wherever
        one of its `where` `branches` is not taken.
        """
        op, nodes = value.op, self._nodes
        if op is None:
            return self._constant(value._data)
        operands = tuple(
            [self._constant(x) if type(x) is float else nodes[x.serial] for x in value.operands]  # type: ignore[union-attr]
        )
        if op is ops.identity or op is ops.chosen:
            return operands[0]
        if all(map(self.constants.__contains__, operands)):
            if isfinite(value._data) or not op.domain:
                return self._constant(value._data)
        elif op is ops.mul and 1.0 in map(self.constants.get, operands):
            return operands[self.constants.get(operands[0]) == 1.0]
        for branch in branches if can_fail(op) else ():
            operands = self._guarded(op, operands, branch)
        return self._step(op, operands)

    def _guarded(self, op: Op, operands: Sequence[int], branch: Branch) -> tuple[int, ...]:
        """Return operands that turn into safe numbers wherever `branch` is not taken.

        Straight-line code computes both branches, and the unused one must not leave its domain.
        """
        condition, safe = self._nodes[branch.condition.serial], self._constant(safe_operand(op))
        is_mixed = not all(map(self.constants.__contains__, operands))
        return tuple(
            x
            if is_mixed and self.constants.get(x)
            else self._step(
                symbols.select, (condition, *((x, safe) if branch.taken else (safe, x)))
            )
            for x in operands
        )


def traced_graph(outputs: Sequence[Value], since: int) -> list[Value]:
    """Return the nodes that `outputs` depend on, in topological order.

    Nodes whose serial number is below `since` are included, but their own inputs are not.
    """
    return unrolled.sort(Value.apply(ops.total, outputs), since)[:-1]


def _branches(
    trace: Trace, order: Sequence[Value], results: Sequence[Value]
) -> dict[int, Sequence[Branch]]:
    """Map each node's serial number to the `where` branches that made it and are its only users."""
    within: dict[int, Sequence[Branch]] = {}
    for branch in trace.branches:
        for serial in range(branch.start, branch.stop):
            within[serial] = [*within.get(serial, ()), branch]
    for x in results:
        within.pop(x.serial, None)
    for value in reversed(order if within else []):
        own = within.get(value.serial, ())
        for x in value.inputs:
            if x.serial in within:
                within[x.serial] = [b for b in within[x.serial] if b in own or b.select is value]
    return within


def dependent_nodes(steps: Steps, sources: Iterable[int]) -> set[int]:
    """Return the nodes that depend differentiably on any of `sources`, including the sources."""
    dependent = set(sources)
    for node, (op, operands) in steps.items():
        if op not in CONSTANT_OPS and not dependent.isdisjoint(operands):
            dependent.add(node)
    return dependent


def active_nodes(steps: Steps, sources: Iterable[int], output: int) -> set[int]:
    """Return the nodes through which a gradient flows from `output` to one of `sources`."""
    dependent, reached = dependent_nodes(steps, sources), {output}
    for node, (_, operands) in reversed(steps.items()):
        if node in reached and node in dependent:
            reached.update(operands)
    return dependent & reached
