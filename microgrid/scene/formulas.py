"""A box's formula over the names of its inputs, such as tanh(Wh + Ux).

An op on arrays has a block that says what it was. Elsewhere the formula is read off the nodes: the
same op on every entry is that op on the array, and sums of products are a product of matrices.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Block, Entries
from microgrid.derivatives import Gate
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.scene.array_ops import term_of_op
from microgrid.scene.assembly import Assembly
from microgrid.scene.scene import Box
from microgrid.scene.tensors import Tensor, same_nodes
from microgrid.symbolic import arrays
from microgrid.symbolic.arrays import agree, as_number, function, shape_of
from microgrid.symbolic.term import Term, is_exactly
from microgrid.symbolic.text import printable
from microgrid.symbolic.tidy import written

_MOST_TRIED = 120  # arrays that are looked into, for one formula
_MOST_LISTED = 8  # entries or rows
_LARGEST_RADICAND = 4096
_CLASSIFYING = {"cross_entropy": "cross-entropy", "binary_cross_entropy": "binary-cross-entropy"}


class NoFormulaError(Exception):
    pass


class BoxReader:
    """Reads one box. With `calls`, a gate or a function stays a call and is not spelt out.

    `inputs` has a term for each tensor that the box takes. `plain` gathers the arrays of plain
    numbers that have no box, whose names are only proposals.
    """

    def __init__(
        self, assembly: Assembly, box: Box, inputs: dict[Tensor, Term], calls: bool
    ) -> None:
        self.graph, self.names, self.structure = assembly.graph, assembly.names, assembly.structure
        self.inputs, self.calls, self.members = inputs, calls, set(box.members)
        self.plain: list[Term] = []
        self._home = {node: tensor for tensor in inputs for node in tensor.places}
        self._tried = 0

    def term(self, x: Tensor) -> Term:
        self._tried += 1
        if self._tried > _MOST_TRIED:
            raise NoFormulaError
        if not x.places:
            return self._constant(x.values, "c")
        first = next(iter(x.places))
        for read in (self._as_input, self._as_result, self._as_nodes, self._as_joined):
            with suppress(NoFormulaError):
                if shape_of(term := read(x, first)) == x.shape:
                    return term
        if len(x.shape) != 1 or x.nodes.size > _MOST_LISTED or self.members & x.places.keys():
            raise NoFormulaError
        return arrays.stack.of(x.values, *(self.term(x.at(i)) for i in range(x.nodes.size)))

    def _constant(self, values: np.ndarray, name: str) -> Term:
        if not values.shape:
            return _plain_number(float(values))
        boxed = (term for tensor, term in self.inputs.items() if not tensor.places)
        for term in (*boxed, *self.plain):
            if np.array_equal(term.number, values):
                return term
        self.plain.append(Term(values, name, "value"))
        return self.plain[-1]

    def _as_input(self, x: Tensor, first: Value) -> Term:
        if first in self.members or first not in self._home:
            raise NoFormulaError
        home = self._home[first]
        term = self._view(self.inputs[home], home, x)
        if isinstance(term.op, arrays.Index) and isinstance(term.op.index, tuple):
            part = (home.whole or home).cut_to(x.places)
            return replace(term, name=self.names.of_tensor(part), quantity="value", size=1)
        return term

    def _view(self, term: Term, whole: Tensor, x: Tensor) -> Term:
        """x as the whole, its transpose, a part of either, or some of its rows."""
        if same_nodes(whole.nodes, x.nodes):
            return term
        if not whole.shape or not x.places.keys() <= whole.places.keys():
            raise NoFormulaError
        if len(x.shape) == 2 and same_nodes(whole.nodes.T, x.nodes):
            return arrays.transposed(term)
        part = whole.cut_to(x.places)
        if part.whole and same_nodes(part.nodes, x.nodes):
            index = arrays.Index(self.names.indexed("", part.index), part.index)
            return index.of(term.number[part.index], term)
        if x.shape and len(x.nodes) <= _MOST_LISTED and len(x.places) > 1:
            firsts = x.nodes.reshape(len(x.nodes), -1)[:, 0]
            rows = [whole.places.get(node, [0])[0] for node in firsts]
            if same_nodes(whole.nodes[rows], x.nodes):
                listed = ", ".join(str(row + self.names.start) for row in rows)
                return arrays.Index(f"[[{listed}]]", rows).of(term.number[rows], term)
        raise NoFormulaError

    def _as_joined(self, x: Tensor, first: Value) -> Term:
        """Vectors end to end, as in an LSTM's concat(h, x)."""

        def origin(node: Value | None) -> object:
            if node is None or node not in self.members:
                return None if node is None else self._home.get(node, node)
            return self.graph.definition(node).block

        lengths = [len(list(run)) for _, run in groupby(x.nodes.flat, key=origin)]
        if len(x.shape) != 1 or len(lengths) < 2 or min(lengths) < 2:
            raise NoFormulaError
        spans = pairwise(accumulate(lengths, initial=0))
        return function("concat").of(x.values, *(self.term(x.at(slice(*s))) for s in spans))

    # From recorded blocks

    def _as_result(self, x: Tensor, first: Value) -> Term:
        for block in reversed(list(self._blocks_around(first))):
            nodes = list(map(self.structure.labels.by_serial.get, block.outputs))
            if len(nodes) == math.prod(block.shape):
                result = Tensor.of("", nodes, block.shape, self.graph.values, block.numbers)
                if x.places.keys() <= result.places.keys():
                    with suppress(NoFormulaError):
                        return self._view(self._of_block(block, result), result, x)
        raise NoFormulaError

    def _blocks_around(self, node: Value) -> Iterator[Block]:
        """Those within the box that can be written as an op or a call, from the inside out."""
        kinds = ("array", "loss", "gate", "call") if self.calls else ("array", "loss")
        innermost = self.graph.definition(node).block if node in self.members else None
        for block in innermost.lineage() if innermost else ():
            part = self.structure.tree.parts.get(block)
            if part is None or not self.members.issuperset(part.members):
                return
            if block.kind in kinds:
                yield block

    def _of_block(self, block: Block, result: Tensor) -> Term:
        given = [self._tensor(x) for x in block.inputs if x is not None]
        if not given:
            raise NoFormulaError
        if block.kind in ("array", "loss"):
            if block.kind == "loss":
                known = self._loss(block, given)
            else:
                known = term_of_op(block, given, self.term)
            if known is not None and agree(known.number, result.values):
                return known
            if block.name in ("squared_error", "l2"):  # their ops say more than their names
                raise NoFormulaError
        else:
            given = [x for x in given if x.places or not x.shape]
        return arrays.Notation(printable(block.name)).of(result.values, *map(self.term, given))

    def _tensor(self, entries: Entries) -> Tensor:
        return self.structure.labels.tensor("", entries.nodes, entries.shape, entries.numbers)

    def _loss(self, block: Block, given: Sequence[Tensor]) -> Term | None:
        name = block.name
        if len(given) != 2 or (name not in _CLASSIFYING and name != "squared_error"):
            return None
        scores, target = given
        if name == "cross_entropy" and not target.shape:
            one_hot = np.arange(scores.nodes.size) == target.values
            y = self._constant(one_hot.astype(float), "y")
        elif scores.nodes.size == 1 == target.nodes.size:
            scores, y = scores.as_scalar(), self.term(target.as_scalar())
        elif scores.shape == target.shape:
            y = self.term(target) if target.places else self._constant(target.values, "y")
        else:
            return None
        s = self.term(scores)
        if name in _CLASSIFYING:
            return function(_CLASSIFYING[name]).of(block.numbers[0], s, y)
        error = written(ops.sub, s, y)
        if not shape_of(error):
            return None
        return arrays.half_square.of(np.sum(error.number**2) / 2, error)

    # From the nodes

    def _as_nodes(self, x: Tensor, first: Value) -> Term:
        op, operands = self._operands(x)
        if op is ops.dot:
            weights, inputs, bias = ops.split_dot(operands)
            terms = self._products(weights, inputs)
            return _sum([*terms, self._operand(bias)])
        if op in (ops.add, ops.total):
            return self._addition(op, operands)
        if op is ops.identity:
            return self.term(operands[0])
        return written(op, *map(self._operand, operands))

    def _operands(self, x: Tensor) -> tuple[Op, list[Tensor]]:
        """The op that made every entry, and an array for each of its operands."""
        if not self.members.issuperset(x.nodes.flat):
            raise NoFormulaError
        nodes = [self.graph.definition(node) for node in x.nodes.flat]
        op, rows = nodes[0].op, [node.operands for node in nodes]
        is_uniform = all(node.op is op for node in nodes) and len(set(map(len, rows))) == 1
        if op is None or isinstance(op, Gate) or not is_uniform or not rows[0]:
            raise NoFormulaError
        entries = (v if isinstance(v, Value) else None for row in rows for v in row)
        shape = (*x.shape, len(rows[0]))
        table = Tensor(
            "",
            np.fromiter(entries, object).reshape(shape),
            np.reshape([node.operand_data for node in nodes], shape),
        )
        return op, [table.at((..., i)) for i in range(len(rows[0]))]

    def _operand(self, x: Tensor) -> Term:
        """Without the repeats that broadcasting makes."""
        while x.shape and (x.nodes.size > 1 or not x.places) and x.repeats(axis=0):
            x = x.at(0)
        if len(x.shape) == 2 and x.repeats(axis=1):
            x = x.at((slice(None), slice(1)))
        return self.term(x)

    def _addition(self, op: Op, addends: list[Tensor]) -> Term:
        later: list[Tensor] = []
        with suppress(NoFormulaError):
            while op is ops.add and (inside := self._operands(addends[0]))[0] is ops.add:
                later.append(addends[1])
                addends = inside[1]
        terms: list[Term] = []
        for _, alike in groupby([*addends, *reversed(later)], key=self._likeness):
            terms += self._run(list(alike))
        return _sum(terms)

    def _likeness(self, x: Tensor) -> object:
        """The same for the terms of one Σ: they do the same to entries of the same arrays."""
        node = x.nodes.flat[0]
        if node not in self.members:
            return self._home.get(node)
        definition = self.graph.definition(node)
        return definition.op, *(self._home.get(v) for v in definition.inputs)

    def _run(self, addends: list[Tensor]) -> list[Term]:
        with suppress(NoFormulaError):
            steps = [self._operands(x) for x in addends]
            if len(steps) > 1 and all(op is ops.mul for op, _ in steps):
                return self._products([x[0] for _, x in steps], [x[1] for _, x in steps])
        with suppress(NoFormulaError):
            if len(addends) > 1 and not addends[0].shape:
                entries = self.term(Tensor.stacked(addends))
                if _is_whole_vector(entries):
                    return [function("sum").of(entries.number.sum(), entries)]
        return list(map(self._operand, addends))

    def _products(self, left: Sequence[Tensor], right: Sequence[Tensor]) -> list[Term]:
        """Σⱼ leftⱼ × rightⱼ: as one product of arrays where it is one, or else term by term."""
        with suppress(NoFormulaError):
            return [self._product(Tensor.stacked(left), Tensor.stacked(right))]
        pairs = zip(map(self._operand, left), map(self._operand, right))
        return [written(ops.mul, *pair) for pair in pairs]

    def _product(self, a: Tensor, b: Tensor) -> Term:
        """The sum runs along the last axis of both."""
        if len(a.shape) == 1:
            factors = self.term(a), self.term(b)
            if all(map(_is_whole_vector, factors)):
                return arrays.product(*factors)
        for w, x in ((a, b), (b, a)):
            if len(w.shape) == 2 and x.repeats(axis=0):
                return arrays.product(self.term(w), self.term(x.at(0)))
            if len(w.shape) == 3 and w.repeats(axis=0) and x.repeats(axis=1):
                samples, weights = self.term(x.at((slice(None), 0))), self.term(w.at(0))
                return arrays.product(samples, arrays.transposed(weights))
        raise NoFormulaError


def named(tensor: Tensor, name: str) -> Term:
    return Term(as_number(tensor.values), name, "value")


def _plain_number(number: float) -> Term:
    """√2 as it was surely typed, and not 1.41…."""
    square = round(number * number) if 1 < number < math.sqrt(_LARGEST_RADICAND) else 0
    if math.sqrt(square) == number and not number.is_integer():
        return written(ops.sqrt, Term(float(square)))
    return Term(number)


def _sum(terms: Sequence[Term]) -> Term:
    total, *others = [x for x in terms if not is_exactly(x, 0)] or terms
    for x in others:
        total = written(ops.add, total, x)
    return total


def _is_whole_vector(term: Term) -> bool:
    return all(x.op is not arrays.stack for x in arrays.subterms(term)) and bool(shape_of(term))
