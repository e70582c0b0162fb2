"""A trace as numbered nodes, in groups that have one op and do not depend on each other."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from microgrid import ops
from microgrid.compiler.guard import UnsafeError
from microgrid.compiler.routine import Branch, ancestry, branches_of
from microgrid.compiler.tape.indexing import pick
from microgrid.compiler.terms import CAN_OVERFLOW, Builder, as_number, safe_operand
from microgrid.compiler.trace import Trace
from microgrid.core.node import Vector
from microgrid.derivatives.recording import CONSTANT_OPS
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term, as_term, following

Pairs = list[tuple[int, int]]

_USUAL_EXPONENTS = {-2.0, -1.0, -0.5, 0.5, 2.0, 3.0, 4.0}  # which need no general, slow power


class Kind(NamedTuple):
    """What the nodes of a group do. `constant` is a last operand that is written into the case."""

    op: Op
    constant: float | None = None


# A sum of products of pairs of nodes, with pairs of an input and its local gradient.
LINEAR, DOT, PICK = Kind(ops.total), Kind(ops.dot), Kind(pick)


class Rule(NamedTuple):
    """An op's value and local gradients, as terms in its `operands`."""

    operands: list[Term]
    results: list[Term]
    steps: list[Term]


class SampleGraph:
    """The first nodes are `shared` by all samples, and then come each sample's `inputs`.

    A node's level is above those of its inputs. It is active if a gradient flows through it to one
    of `sources`. `groups` has, for each level, kind and activity, the nodes and their operands.
    """

    def __init__(
        self,
        trace: Trace,
        shared: Sequence[Value],
        sources: Collection[Value],
        inputs: Sequence[Value] = (),
        outputs: Sequence[Value] = (),
    ) -> None:
        leaves = [*shared, *inputs]
        self.shared, self.inputs = len(shared), len(inputs)
        self.levels = [0] * len(leaves)
        self.active = list(map(sources.__contains__, leaves))
        self.constants: dict[int, float] = {}
        self.vectors: list[tuple[int, ...]] = []  # a dot's operands are two places in this
        self.groups: dict[tuple[int, Kind, bool], list[tuple[int, Any]]] = defaultdict(list)
        self._numbers = dict(zip(leaves, range(len(leaves))))
        self._constants: dict[float | str, int] = {}
        self._vectors: dict[int | tuple[int, ...], tuple[int, int, bool]] = {}
        self._rules: dict[tuple[Op, int], Rule] = {}
        self.zero, self.one = self._constant(0.0), self._constant(1.0)
        self._add_all(trace)
        if not all(x in self._numbers for x in outputs):
            raise UnsafeError("leaves out one of the model's outputs")
        self.results = [self._numbers[x] for x in (trace.root, *outputs)]
        self.size = len(self.levels) - self.shared
        del self._numbers, self._vectors  # they would keep the trace alive

    def _add_all(self, trace: Trace) -> None:
        numbers, branches = self._numbers, branches_of(trace)
        for node in trace.order:
            if node in numbers:
                continue
            if not trace.is_new(node):
                raise UnsafeError("uses a Value that cannot be watched")
            if node.op is None:
                numbers[node] = self._constant(node._data)
            elif node.op is ops.dot and node._b is not None:
                weights, inputs = (node._a, node._a_data), (node._b, node._b_data)
                numbers[node] = self._dot(self._shared_vector(weights), self._shared_vector(inputs))
            else:
                operands = [
                    numbers[x] if isinstance(x, Value) else self._constant(x) for x in node.operands
                ]
                if branches.get(node) and (node.op.domain or node.op in CAN_OVERFLOW):
                    operands = [self._harmless(node.op, x, branches[node]) for x in operands]
                numbers[node] = self._apply(node.op, operands)

    def _apply(self, op: Op, operands: Sequence[int]) -> int:
        if op is ops.power and self.constants.get(operands[1]) in _USUAL_EXPONENTS:
            return self._add(Kind(op, self.constants[operands[1]]), operands[:1])
        if op.arity or op is pick:
            return self._add(_kind(op), operands)
        if op is ops.dot:
            weights, inputs, bias = ops.split_dot(operands)
            return self._dot(self._vector((*weights, bias)), self._vector((*inputs, self.one)))
        if op is ops.total:
            local_grads = list(map(self._constant, op.partials(None, *operands)))
            return self._linear(operands, operands, local_grads)
        value, *local_grads = self._spelt_out(op, operands)
        return self._linear([value], operands, local_grads)

    def _add(self, kind: Kind, operands: Sequence[int]) -> int:
        level, is_active = 0, False
        for x in operands:
            if self.levels[x] > level:
                level = self.levels[x]
            is_active |= self.active[x]
        return self._new(level + 1, kind, is_active and kind.op not in CONSTANT_OPS, operands)

    def _new(self, level: int, kind: Kind, is_active: bool, operands: object) -> int:
        node = len(self.levels)
        self.levels.append(level)
        self.active.append(is_active)
        self.groups[level, kind, is_active].append((node, operands))
        return node

    def _constant(self, number: float) -> int:
        key = number or repr(number)  # which tells −0 from 0
        if key not in self._constants:
            self._constants[key] = len(self.levels)
            self.constants[len(self.levels)] = number
            self.levels.append(0)
            self.active.append(False)
        return self._constants[key]

    def _harmless(self, op: Op, x: int, branches: Iterable[Branch]) -> int:
        """A tape computes both branches of a `where`, so the one not taken is fed a safe number."""
        if x in self.constants:
            return x
        safe = self._constant(safe_operand(op))
        for branch in branches:
            choices = (x, safe) if branch.taken else (safe, x)
            x = self._apply(symbols.select, (self._numbers[branch.condition], *choices))
        return x

    # Ops with any number of operands

    def _shared_vector(self, vector: Vector) -> tuple[int, int, bool]:
        """The dots of a layer or of a matrix product hold the very same tuples."""
        nodes, data = vector
        if id(nodes) not in self._vectors:
            numbers = self._numbers
            entries = [self._constant(c) if x is None else numbers[x] for x, c in zip(nodes, data)]
            self._vectors[id(nodes)] = self._vector(tuple(entries))
        return self._vectors[id(nodes)]

    def _vector(self, entries: tuple[int, ...]) -> tuple[int, int, bool]:
        """Its place in `vectors`, its level, and whether it is active."""
        if entries not in self._vectors:
            level = max(map(self.levels.__getitem__, entries))
            is_active = any(map(self.active.__getitem__, entries))
            self._vectors[entries] = len(self.vectors), level, is_active
            self.vectors.append(entries)
        return self._vectors[entries]

    def _dot(self, a: tuple[int, int, bool], b: tuple[int, int, bool]) -> int:
        return self._new(max(a[1], b[1]) + 1, DOT, a[2] or b[2], (a[0], b[0]))

    def _linear(self, terms: Sequence[int], inputs: Sequence[int], local_grads: list[int]) -> int:
        edges = [(x, local) for x, local in zip(inputs, local_grads) if self.active[x]]
        level = max(map(self.levels.__getitem__, (*terms, *inputs, *local_grads)))
        return self._new(level + 1, LINEAR, bool(edges), ([(x, self.one) for x in terms], edges))

    def _spelt_out(self, op: Op, operands: Sequence[int]) -> list[int]:
        """An op with no case of its own: its value and local gradients, as inactive nodes."""
        if (op, len(operands)) not in self._rules:
            self._rules[op, len(operands)] = _rule(op, len(operands))
        rule = self._rules[op, len(operands)]
        nodes = {
            term: self._apply(symbols.detached, [x]) for term, x in zip(rule.operands, operands)
        }

        def node(term: Term) -> int:
            return nodes[term] if term.number is None else self._constant(term.number)

        for term in rule.steps:
            if term.op is not None:
                nodes[term] = self._apply(term.op, list(map(node, term.operands)))
        return list(map(node, rule.results))


_kind = functools.cache(Kind)


def _rule(op: Op, count: int) -> Rule:
    builder = Builder()
    operands = [builder.unknown() for _ in range(count)]
    with following(builder):
        value = as_number(builder.apply(op, operands))
        results = [value, *map(as_number, builder.local_grads(op, value, operands))]
    if builder.opaque:
        raise UnsafeError(f"uses the op {op.name!r}, whose functions take only floats")
    return Rule(operands, list(map(as_term, results)), ancestry(results))
