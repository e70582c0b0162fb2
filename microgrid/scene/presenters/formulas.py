"""Reading a box as a formula over the names of its inputs, such as tanh(Wh + Ux).

An op on arrays has a block that says what it was. Elsewhere the formula is read off the nodes: the
same op on every entry is that op on the array, and sums of products are a product of matrices.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Block
from microgrid.derivatives import Gate
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.scene.assembly import Assembly
from microgrid.scene.scene import Box
from microgrid.scene.tensors import Tensor, same_nodes
from microgrid.symbolic import array_ops, arrays, views
from microgrid.symbolic.arrays import agree, as_number, function
from microgrid.symbolic.term import Term, chained, is_exactly, written
from microgrid.symbolic.text import printable, typeset

_MOST_TRIED = 120  # arrays that are looked into, for one formula
_LARGEST_ROOT = 64
_CLASSIFYING = {
    "cross_entropy": array_ops.cross_entropy,
    "binary_cross_entropy": array_ops.binary_cross_entropy,
}


class NoFormulaError(Exception):
    """Raised when some nodes cannot be written as one formula."""


class View(NamedTuple):
    """The user's name for some entries of other arrays, and its formula in terms of those."""

    symbol: Term
    formula: Term


class BoxReader:
    """A reader of one box's formula. With `calls`, a gate or a function is written as a call.

    `inputs` has a term for each tensor that the box takes. `plain` gathers the arrays of plain
    numbers that have no box, whose names are only proposals.
    """

    def __init__(
        self, assembly: Assembly, box: Box, inputs: dict[Tensor, Term], calls: bool
    ) -> None:
        self.graph, self.names, self.labels = assembly.graph, assembly.names, assembly.names.labels
        self._parts = assembly.structure.tree.parts
        self.inputs, self.calls, self.members = inputs, calls, set(box.members)
        self.plain: dict[Term, bool] = {}  # with whether its name is the user's
        self.views: dict[Tensor, View] = {}
        self.indices: list[Term] = []  # that a lookup goes by
        self._home = {node: tensor for tensor in inputs for node in tensor.places}
        self._tried = 0
        # Numbers are alike by chance, so one has a name only on a line that reads it.
        around = self.graph.blocks_around(box.members[-1])
        reads = next((x.detail.reads for x in around if x.kind == "line"), ())
        self._numbers = {x.entries[0]: typeset(x.name) for x in reads if not x.shape}

    @cached_property
    def _lines(self) -> list[Block]:
        return self.graph.blocks_around(*self.members)

    def term(self, x: Tensor) -> Term:
        """Return a formula for x in terms of the box's inputs, or raise NoFormulaError."""
        self._tried += 1
        if self._tried > _MOST_TRIED:
            raise NoFormulaError
        if not any(node.op or node in self._home for node in x.places):
            return self._constant(x.values, "c")  # plain numbers, or leaves that were made of them
        first = next(iter(x.places))
        readers = self._as_input, self._as_result, self._as_nodes, self._by_analogy, self._as_joined
        for read in readers:
            with suppress(NoFormulaError):
                if (term := read(x, first)).shape == x.shape:
                    return self._with_its_name(term, x)
        is_one_result = len(x.shape) == 1 and all(self._blocks_around(y, "gate") for y in x.places)
        if not x.shape or len(x.nodes) > views.MOST_LISTED or is_one_result:
            raise NoFormulaError
        return array_ops.stacked(
            [self.term(x.at(i)) for i in range(len(x.nodes))], self.names.start
        )

    def _with_its_name(self, term: Term, x: Tensor) -> Term:
        """Return the user's symbol for x if x is a named view, and otherwise its formula `term`.

        The symbol's definition is kept in `views`.
        """
        view = self.labels.of_view(x)
        if view is None or term.op is None or self.members & x.places.keys():
            return term
        symbol = replace(term, name=self.names.of_tensor(view), quantity="value", size=1)
        formula = replace(term, name="", quantity=None)
        return self.views.setdefault(view, View(symbol, formula)).symbol

    def _constant(self, values: np.ndarray, name: str, is_users: bool = True) -> Term:
        """Return the term for plain numbers, under the user's name for them or else `name`.

        A single unnamed number is written as itself. Without `is_users`, an array's name is not
        sought.
        """
        if not values.shape and float(values) not in self._numbers:
            return _plain_number(float(values))
        label, base, derive = self.labels.origin_of(values, self._lines if is_users else ())
        label = label if base.shape else self._numbers[float(base)]
        boxed = (term for tensor, term in self.inputs.items() if not tensor.places)
        known = (*boxed, *self.plain) if is_users else self.plain
        term = next((x for x in known if np.array_equal(x.number, base)), None)
        if term is None:
            self.plain[term := Term(as_number(base), label or name, "value")] = bool(label)
        return derive(term)

    def _as_input(self, x: Tensor, first: Value) -> Term:
        """Return x's formula as one of the box's inputs or a part of one, or raise NoFormulaError.

        `first` is x's first node.
        """
        if first in self.members or first not in self._home:
            raise NoFormulaError
        home = self._home[first]
        term = self._view(self.inputs[home], home, x)
        if not home.shape:
            return term
        part = (home.whole or home).cut_to(x.places)
        if term.op is not None and part.whole and same_nodes(part.nodes, x.nodes):
            return replace(term, name=self.names.of_tensor(part), quantity="value", size=1)
        return term

    def _view(self, term: Term, whole: Tensor, x: Tensor) -> Term:
        """Write x in terms of the `whole` that it comes from, whose own formula is `term`."""
        if same_nodes(whole.nodes, x.nodes):
            return term
        if (places := whole.find(x)) is None or (places.size > 1 and not whole.shape):
            raise NoFormulaError
        if not whole.shape:
            return array_ops.reshaped(term, x.shape)
        if other := self.labels.view_around(x, whole):  # as in emb.reshape(…)
            return self._view(self.term(other), other, x)
        return views.view(term, places, self.names.start, self._name_of_indices)

    def _name_of_indices(self, indices: np.ndarray) -> str:
        """Name an array of indices: by the user's name, as i if it is long, or "" to list it."""
        name = self.labels.of_constant(indices, self._lines)
        if not name and indices.size <= views.MOST_LISTED:
            return ""
        name = self.names.of_plain(name or "i", indices, is_users=bool(name))
        self.indices.append(Term(indices + 1.0 * self.names.start, name, "value"))
        return name

    def _as_joined(self, x: Tensor, first: Value) -> Term:
        """Return x's formula as a concatenation, such as concat(h, x), or raise NoFormulaError."""

        def origin(node: Any) -> int:
            is_made = node in self.members
            return id(self.graph.definition(node).block if is_made else self._home.get(node))

        origins = np.reshape(list(map(origin, x.nodes.flat)), x.shape)
        for axis, size in enumerate(x.shape):
            lanes = np.moveaxis(origins, axis, -1).reshape(-1, size)
            ends = [0, *(np.flatnonzero(np.diff(lanes[0])) + 1).tolist(), size]
            if 2 < len(ends) <= size + bool(axis) and (lanes == lanes[0]).all():
                parts = (x.at((slice(None),) * axis + (slice(*span),)) for span in pairwise(ends))
                return array_ops.joined(list(map(self.term, parts)), axis, self.names.start)
        raise NoFormulaError

    # From recorded blocks

    def _as_result(self, x: Tensor, first: Value) -> Term:
        """Return x's formula as all or part of a recorded block's result, or raise NoFormulaError.

        The blocks tried are those around `first`, which is x's first node.
        """
        for block in reversed(self._blocks_around(first)):
            if len((outputs := self.labels.outputs_of(block)).nodes) == math.prod(block.shape):
                result = self.labels.tensor("", outputs)
                if x.places.keys() <= result.places.keys():
                    with suppress(NoFormulaError):
                        return self._view(self._of_block(block, result), result, x)
        raise NoFormulaError

    def _blocks_around(self, node: Value, *also: str) -> list[Block]:
        """Return the array ops and losses within this box that contain a node, innermost first.

        Blocks of the kinds in `also` count too, or gates and calls if the reader has `calls` set.
        """
        kinds = ("array", "loss", "gate", "call") if self.calls else ("array", "loss", *also)
        return [
            block
            for block in (self.graph.blocks_around(node) if node in self.members else ())
            if block.kind in kinds and self.members.issuperset(self._parts[block].members)
        ]

    def _of_block(self, block: Block, result: Tensor) -> Term:
        """Write a recorded block as an array op that gives its `result`, or else as a call."""
        given = [self.labels.tensor("", x) for x in block.inputs if x is not None]
        if not given:
            raise NoFormulaError
        if block.kind in ("array", "loss"):
            with suppress(ValueError, TypeError):  # it has shapes or arguments that no row takes
                for known in self._readings(block, given):
                    if agree(known.number, result.values):
                        return known
            is_whole_call = len(given) == len(block.inputs) and block.detail is None
            if not (self.calls and is_whole_call) or block.name in ("squared_error", "l2"):
                raise NoFormulaError  # its ops say more than its name
        else:
            given = [x for x in given if x.places or not x.shape]
        return arrays.Notation(printable(block.name)).of(result.values, *map(self.term, given))

    def _readings(self, block: Block, given: Sequence[Tensor]) -> Iterator[Term]:
        """Yield the terms that a recorded array op or loss might stand for."""
        if block.kind == "loss":
            yield from self._loss(block.name, *given)
        elif block.name == "where":
            mask, *branches = [self._constant(given[0].values, "m"), *map(self.term, given[1:])]
            number = np.where(mask.number, *(x.number for x in branches))
            yield function("where").of(number, mask, *branches)
        elif isinstance(block.detail, Op):
            yield _entry_by_entry(block.detail, list(map(self.term, given)))
        elif block.name in array_ops.RECORDED:
            yield from array_ops.RECORDED[block.name](block.detail, *map(self.term, given))

    def _loss(self, name: str, scores: Tensor, target: Tensor) -> Iterator[Term]:
        letter = "y" if len(scores.shape) < 2 else "Y"
        if name == "cross_entropy" and target.shape == scores.shape[:-1]:
            one_hot = np.arange(scores.shape[-1]) == target.values[..., np.newaxis]
            y = self._constant(one_hot.astype(float), letter, is_users=False)
        elif scores.nodes.size == 1 == target.nodes.size:
            scores, y = scores.as_scalar(), self.term(target.as_scalar())
        else:
            y = self.term(target) if target.places else self._constant(target.values, letter)
        if name in _CLASSIFYING:
            yield _CLASSIFYING[name].on(self.term(scores), y)
        elif name == "squared_error" and scores.shape:
            yield array_ops.half_square.on(written(ops.sub, self.term(scores), y))

    # From the nodes

    def _as_nodes(self, x: Tensor, first: Value) -> Term:
        """Return x's formula as the one op that made all its entries, or raise NoFormulaError."""
        op, operands = self._operands(x)
        if op is ops.dot:
            weights, inputs, bias = ops.split_dot(operands)
            terms = self._products(Tensor.stacked(weights), Tensor.stacked(inputs))
            return _sum([*terms, self._operand(bias)])
        if op in (ops.add, ops.total):
            return self._addition(op, operands)
        if op is ops.identity:
            return self.term(operands[0])
        return _signed(op, list(map(self._operand, operands)))

    def _by_analogy(self, x: Tensor, first: Value) -> Term:
        """Return a formula for an array x with unused entries, from the op of its other entries.

        Raise NoFormulaError if it has no such entries, or that op does not give all its numbers.
        """
        if not x.lost.any() or first not in self.members:
            raise NoFormulaError
        is_kept = ~x.lost
        op, operands = self._operands(Tensor("", x.nodes[is_kept], x.values[is_kept]))
        terms = []
        for operand in operands:
            home = self._home.get(operand.nodes[0])
            if home and home.shape == x.shape and same_nodes(home.nodes[is_kept], operand.nodes):
                terms.append(self.inputs[home])
            elif operand.repeats(axis=0):
                terms.append(self.term(operand.at(0)))
            else:
                raise NoFormulaError
        if op is ops.dot or not agree((term := _signed(op, terms)).number, x.values):
            raise NoFormulaError
        return term

    def _operands(self, x: Tensor) -> tuple[Op, list[Tensor]]:
        """Return the op that made every entry of x, and an array for each of that op's operands."""
        if not self.members.issuperset(x.nodes.flat):
            raise NoFormulaError
        nodes = [self.graph.definition(node) for node in x.nodes.flat]
        op, rows = nodes[0].op, [node.operands for node in nodes]
        is_uniform = all(node.op is op for node in nodes) and len(set(map(len, rows))) == 1
        if op is None or isinstance(op, Gate) or not is_uniform or not rows[0]:
            raise NoFormulaError
        table = Tensor.of("", list(chain(*rows)), (*x.shape, -1), self.graph.values)
        return op, [table.at((..., i)) for i in range(len(rows[0]))]

    def _operand(self, x: Tensor) -> Term:
        """Return the formula for an operand, without the repeats that broadcasting made."""
        while x.shape and (x.nodes.size > 1 or not x.places) and x.repeats(axis=0):
            x = x.at(0)
        if len(x.shape) == 2 and x.repeats(axis=1):
            x = x.at((slice(None), slice(1)))
        return self.term(x)

    def _addition(self, op: Op, addends: list[Tensor]) -> Term:
        """Write a chain of additions as one sum, with like terms as a product or a Σ."""
        with suppress(NoFormulaError):
            while op is ops.add and (inside := self._operands(addends[0]))[0] is ops.add:
                addends[:1] = inside[1]
        runs = groupby(addends, self._likeness)
        return _sum([term for _, alike in runs for term in self._run(list(alike))])

    def _likeness(self, x: Tensor) -> object:
        """Return a key that is equal for terms that apply one op to entries of the same arrays."""
        node = x.nodes.flat[0]
        if node not in self.members:
            return self._home.get(node)
        definition = self.graph.definition(node)
        return definition.op, *(self._home.get(v) for v in definition.inputs)

    def _run(self, addends: list[Tensor]) -> list[Term]:
        """Return a list of terms that add up to the similar tensors `addends`.

        It is one product of arrays or one vector's sum if possible, and otherwise a term for each.
        """
        if len(addends) > 1:
            together = Tensor.stacked(addends)
            with suppress(NoFormulaError):
                op, factors = self._operands(together)
                if op is ops.mul:
                    return self._products(*factors)
            with suppress(NoFormulaError):
                if not addends[0].shape and _is_whole_vector(entries := self.term(together)):
                    return [array_ops.reduced("sum", entries)]
        return list(map(self._operand, addends))

    def _products(self, a: Tensor, b: Tensor) -> list[Term]:
        """Write the sum of a ⊙ b along the last axis as a product of arrays, or term by term."""
        with suppress(NoFormulaError):
            return [self._product(a, b)]
        return [
            written(ops.mul, *(self._operand(x.at((..., j))) for x in (a, b)))
            for j in range(a.shape[-1])
        ]

    def _product(self, a: Tensor, b: Tensor) -> Term:
        """Write the sum of a ⊙ b along the last axis as a·b, Wx or XWᵀ, or raise NoFormulaError.

        A matrix product is recognised by the axes along which `a` and `b` repeat.
        """
        if len(a.shape) == 1:
            factors = self.term(a), self.term(b)
            if all(map(_is_whole_vector, factors)):
                return array_ops.product(*factors)
        for w, x in ((a, b), (b, a)):
            if len(w.shape) == 2 and x.repeats(axis=0):
                return array_ops.product(self.term(w), self.term(x.at(0)))
            if len(w.shape) == 3 and w.repeats(axis=0) and x.repeats(axis=1):
                samples, weights = self.term(x.at((slice(None), 0))), self.term(w.at(0))
                return array_ops.product(samples, array_ops.transposed(weights))
        raise NoFormulaError


def named(tensor: Tensor, name: str) -> Term:
    """Return the term that stands for a tensor by this name."""
    return Term(as_number(tensor.values), name, "value")


def _entry_by_entry(op: Op, terms: Sequence[Term]) -> Term:
    """Write an elementwise op on arrays, with max(x, 0) as relu(x)."""
    if op is ops.identity:  # a copy
        return terms[0]
    others = [x for x in terms if not is_exactly(x, 0)]
    if op is ops.maximum and len(others) == 1:
        return written(ops.relu, *others)
    if any(x.ndim > 1 for x in terms):
        terms = [array_ops.as_row.on(x) if _reads_as_column(x) else x for x in terms]
    return _signed(op, terms)


def _signed(op: Op, terms: Sequence[Term]) -> Term:
    """Build the term for an op, with any minus sign in front: −0.5·x, not (−0.5)·x."""
    first = terms[0]
    if op is ops.mul and first.is_constant and first.number < 0:
        return written(ops.neg, written(op, Term(-first.number), *terms[1:]))
    return written(op, *terms)


def _reads_as_column(x: Term) -> bool:
    """Check whether a vector like rowsum(X) reads as a column, though NumPy makes it a row."""
    by_rows = (y for y in arrays.subterms(x) if getattr(y.op, "notation", "").startswith("row"))
    return x.ndim == 1 and any(y.shape == x.shape for y in by_rows)


def _plain_number(number: float) -> Term:
    """Return the term for a constant, written as a root if it is one: √2, not 1.41…."""
    square = round(number * number) if 1 < number < _LARGEST_ROOT else 0
    if math.sqrt(square) == number and not number.is_integer():
        return written(ops.sqrt, Term(float(square)))
    return Term(number)


def _sum(terms: Sequence[Term]) -> Term:
    return chained(ops.add, [x for x in terms if not is_exactly(x, 0)] or terms)


def _is_whole_vector(term: Term) -> bool:
    """Check whether a term is an array that is not written out entry by entry."""
    return all(x.op_name != "stack" for x in arrays.subterms(term)) and bool(term.shape)
