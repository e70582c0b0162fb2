"""A traced graph as terms: its forward pass, then its backward pass by the table's rules."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from microgrid.compiler.terms import Builder, Choice, as_number
from microgrid.compiler.trace import Trace
from microgrid.derivatives.recording import dependents
from microgrid.derivatives.replay import replay
from microgrid.engine import Value, backpropagate
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term, following


class Branch(NamedTuple):
    condition: Value
    taken: bool  # the truth that takes it
    start: int  # the serial at which it began


class Routine:
    """Straight-line code from `inputs` and `captured` to `results`: the value, then the gradients.

    It has no error handling. Instead `check` is not finite wherever its answer might differ from
    the engine's, and the caller asks the engine about that point.
    """

    def __init__(self, trace: Trace, inputs: Sequence[Value]) -> None:
        self._builder = builder = Builder()
        self.sources = trace.sources
        self.inputs = [builder.unknown() for _ in inputs]
        self.values: dict[Value, Term | float] = dict(zip(inputs, self.inputs))
        self.captured: dict[Value, Term] = {}
        self._branches = branches_of(trace)
        with following(builder):
            self._run_both_passes(trace)
        self.terms = ancestry([*self.results, self.check])
        self.opaque = list(dict.fromkeys(t.op for t in self.terms if t.op in builder.opaque))

    def _run_both_passes(self, trace: Trace) -> None:
        builder = self._builder
        for node in trace.order:
            if node in self.values:
                continue
            if not trace.is_new(node):
                self.values[node] = self.captured[node] = builder.unknown()
            elif not node.inputs:
                self.values[node] = node.data
        replay(trace.order, self.values, self._forward)
        value = as_number(self.values[trace.root])
        suspects = [*builder.fallible, value]
        self.forward_length = builder.count

        passing = dependents(trace.order, trace.sources)
        self.grads = backpropagate(
            trace.order, lambda node: node.edges(self._backward(node)) if node in passing else ()
        )
        self.results = [value, *(as_number(self.grads.get(x, 0.0)) for x in trace.sources)]
        suspects += self.results[1:]  # 0 × inf is NaN here, but a flat op passes the engine nothing

        needed = set(ancestry(self.results))
        suspects = [x for x in suspects if x in needed or _is_faulty_constant(x)]
        self.check = sum(dict.fromkeys(suspects), 0.0)

    def _choices(self, node: Value) -> list[Choice]:
        branches = self._branches.get(node, ())
        return [(self.values[branch.condition], branch.taken) for branch in branches]

    def _forward(self, node: Value, operands: list[Term | float]) -> Term | float:
        assert node.op is not None
        with self._builder.only_where(self._choices(node)):
            self.values[node] = self._builder.evaluate(node.op, operands)
        return self.values[node]

    def _backward(self, node: Value) -> Sequence[Term | float]:
        if node.op is None:
            return ()
        operands = [self.values[x] if isinstance(x, Value) else x for x in node.operands]
        with self._builder.only_where(self._choices(node)):
            return self._builder.local_grads(node.op, self.values[node], operands)


def ancestry(results: Sequence[Term | float]) -> list[Term]:
    """The terms that these results need, in the order they were made. The rest is dead code."""
    found = list(dict.fromkeys(x for x in results if isinstance(x, Term)))
    seen = set(found)
    for term in found:
        for x in term.operands:
            if x not in seen and x.number is None:  # a constant needs no computing
                seen.add(x)
                found.append(x)
    return sorted(found, key=lambda term: term.index)


def _is_faulty_constant(x: Term | float) -> bool:
    return isinstance(x, float) and not math.isfinite(x)


def branches_of(trace: Trace) -> dict[Value, list[Branch]]:
    """For each node, the function branches of `where` that made it and alone use it."""
    within: dict[Value, list[Branch]] = {trace.root: []}
    for node in reversed(trace.order if trace.branch_starts else []):
        for position, x in enumerate(node.operands):
            if not isinstance(x, Value) or not trace.is_new(node):
                continue
            branches = within[node]
            if node.op is symbols.select and position > 0:
                start = trace.branch_starts[node][position - 1]
                branches = [*branches, Branch(node.inputs[0], position == 1, start)]
            branches = [branch for branch in branches if branch.start < x.serial]
            within[x] = [branch for branch in within.get(x, branches) if branch in branches]
    return within
