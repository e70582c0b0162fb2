"""Formulas on a scene's boxes, and the textbook's rules on its edges.

δ is the gradient that a box's rules start from: that of its output, or where it ends in an
activation, that of the z which goes into it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from microgrid import ops
from microgrid.operation import checking_only
from microgrid.scene.assembly import Assembly
from microgrid.scene.formulas import BoxReader, NoFormulaError, named
from microgrid.scene.rules import SPELT_OUT, ChainRule, shares, with_operand
from microgrid.scene.scene import Box, BoxFormula, Definition, Edge, Number, NumberKind
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops, arrays
from microgrid.symbolic.arrays import agree, as_number, has_arrays, shape_of, subterms
from microgrid.symbolic.factors import collected, signed_sum
from microgrid.symbolic.term import Partial, Term, following
from microgrid.symbolic.text import subscript
from microgrid.symbolic.tidy import Tidy, TooLongError
from microgrid.symbolic.writer import Writer

# In characters.
LONGEST_TITLE = 44
LONGEST_FORMULA = 100
LONGEST_LABEL = 28
LONGEST_RULE = 80  # in terms

_MARKS = re.compile("(?<=.)[⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉⁽⁾]*$")


def annotate(assembly: Assembly) -> None:
    edges = defaultdict[Box, list[Edge]](list)
    for edge in assembly.edges:
        edges[edge.target].append(edge)
    among_blocks = assembly.cut.level == "blocks"
    boxes = [
        box
        for box in assembly.boxes.values()
        if (len(box.tensors) == 1 or _are_vectors(box.tensors))
        and (box.kind == "block" or (among_blocks and box.kind == "op"))
    ]
    with following(Tidy()), checking_only(False), np.errstate(all="ignore"):
        notes = [
            (_Annotation if len(box.tensors) == 1 else _Split)(assembly, box, edges[box])
            for box in boxes
        ]
        with_rules = [note for note in notes if note.read() and assembly.graph.has_gradient]
        marks = _marks([note.box for note in with_rules if note.needs_delta])
        for note in with_rules:
            add = note.add_rules if assembly.graph.mode == "reverse" else note.add_tangents
            add(marks.get(note.box, ""))


def _terms_within(term: Term) -> Iterator[Term]:
    yield term
    for x in term.operands:
        yield from _terms_within(x)


def _are_vectors(tensors: Sequence[Tensor]) -> bool:
    return bool(tensors) and all(len(x.shape) == 1 for x in tensors)


def _marks(boxes: Sequence[Box]) -> dict[Box, str]:
    """What tells their δs apart: the marks of their own names, as in h₂, or else their order."""
    own = [found[0] if (found := _MARKS.search(box.name)) else "" for box in boxes]
    if len(set(own)) < len(own):
        own = [subscript(i) for i in range(1, len(own) + 1)]
    return dict(zip(boxes, own))


class _Annotation:
    _CALLS: tuple[bool, ...] = (False, True)  # spelt out if that is short, or else as a call

    def __init__(self, assembly: Assembly, box: Box, edges: Sequence[Edge]) -> None:
        self.assembly, self.names, self.box, self.edges = assembly, assembly.names, box, edges
        self.tensor = Tensor.joined(box.tensors)
        self.output = named(self.tensor, box.name)
        self.is_root = box.node is assembly.graph.root and not assembly.graph.stored
        self.inputs: dict[Tensor, Term] = {}
        for source in dict.fromkeys(edge.source for edge in edges):
            for tensor in source.tensors or self._as_tensor(source):
                self.inputs[tensor] = named(tensor, self.names.of_tensor(tensor))

    def _as_tensor(self, box: Box) -> list[Tensor]:
        values = self.assembly.graph.values
        return [] if box.node is None else [Tensor.of("", [box.node], (), values)]

    def read(self) -> bool:
        """Find the box's formula, and return whether it is one of arrays."""
        readings = filter(None, map(self._reading, self._CALLS))
        if (first := next(readings, None)) is None:
            return False
        reader, term, text = first
        # A long formula still gives the rules, and a call of the user's own may give its title.
        titles = (x for x in itertools.chain([first], readings) if len(x[2]) <= LONGEST_TITLE)
        _, titled, text = next(titles, (None, None, ""))
        self.box.formula = self.formula = BoxFormula(term)
        self._define_symbols(reader, term)
        text = text and (Writer().maths(term) if term is titled else text)
        if (self.box.kind == "block" or has_arrays(term)) and text:
            self.box.operation, self.box.spelt_out = text, True
        takes_one_of_several = any(len(edge.source.tensors) > 1 for edge in self.edges)
        return has_arrays(term) or any(x.shape for x in self.inputs) or takes_one_of_several

    def _define_symbols(self, reader: BoxReader, term: Term) -> None:
        """Those that have no box. A name of the user's is defined by the first box that uses it."""
        used, names = set(_terms_within(term)), self.names
        for array in [*(x for x in reader.plain if x in used), *reader.indices]:
            is_users = (
                array in set(reader.indices) or names.labels.of_constant(array.number) == array.name
            )
            if not is_users:
                array.name = self._free(str(array.name))
            if array.name not in names.defined:
                names.defined.add(str(array.name))
                self.formula.steps.append(Definition(array))
                self._add_row(array, "parameter")
        for view in (
            x
            for x in reader.views.values()
            if x.symbol in used and x.symbol.name not in names.defined
        ):
            assert view.formula is not None
            names.defined.add(str(view.symbol.name))
            self.formula.steps.append(view)
            self.box.holds = [
                *self.box.holds,
                f"{view.symbol.name} = {Writer().maths(view.formula)}",
            ]

    def _reading(self, calls: bool) -> tuple[BoxReader, Term, str] | None:
        reader = BoxReader(self.assembly, self.box, self.inputs, calls)
        with suppress(NoFormulaError):
            text = Writer().maths(term := reader.term(self.tensor))
            if len(text) <= LONGEST_FORMULA and self._gives_output(term):
                return reader, term, text
        return None

    def _gives_output(self, term: Term) -> bool:
        return term.op is not None and agree(term.number, self.output.number)

    @property
    def needs_delta(self) -> bool:
        return not self.is_root or self._ends_in_activation

    @property
    def _ends_in_activation(self) -> bool:
        term = self.formula.term
        if isinstance(term.op, arrays.Notation) or term.op in SPELT_OUT - {ops.sqrt}:
            return False
        z, *settings = term.operands
        return z.op is not None and not z.name and not any(x.has_letters for x in settings)

    def add_rules(self, mark: str) -> None:
        formula = self.formula
        chain = ChainRule(self._define, self.names)
        term, name, upstream = formula.term, self.output, Term(1.0)
        if not self.is_root:
            upstream = self._upstream()
        if self._ends_in_activation:
            name, term = self._name_z(mark), term.operands[0]
            upstream = chain.through(self._last, 0, upstream, self.output)
        if self.needs_delta:
            delta = Term(upstream.number, self.names.unique("δ" + mark), "grad")
            formula.delta, upstream = Definition(delta, upstream), delta
        found = defaultdict[Term, list[Term | None]](list)
        for x, share in chain.back(term, upstream, name):
            found[x].append(share)
        for edge in self.edges:
            self._label(edge, found)
        self._keep_only_what_is_used()

    def _upstream(self) -> Term:
        return self._grad(self.tensor, self.box.name)

    def _grad(self, tensor: Tensor, name: str) -> Term:
        graph = self.assembly.graph
        return Term(
            as_number(tensor.read(graph.grads)), Partial(self.names[graph.root], name), "grad"
        )

    def _name_z(self, mark: str) -> Term:
        formula, inside = self.formula, self.formula.term.operands[0]
        z = Term(inside.number, self.names.unique(self.names.spare("zuas") + mark), "value")
        formula.steps.append(Definition(z, inside))
        formula.last = with_operand(formula.term, z)
        return z

    @property
    def _last(self) -> Term:
        return self.formula.term if self.formula.last is None else self.formula.last

    def add_tangents(self, mark: str) -> None:
        """The box's rule in forward mode, and on each edge that input's part of it."""
        graph, term, name = self.assembly.graph, self.formula.term, self.output
        tangents = {
            x: self._tangent(x, tensor.read(graph.grads))
            for tensor, x in self.inputs.items()
            if not graph.reached.keys().isdisjoint(tensor.places)
        }
        if self._ends_in_activation:
            name, term = self._name_z(mark), term.operands[0]
        with suppress(NotImplementedError, TooLongError):
            if not (parts := shares(term, tangents, name)) or graph.source in self.box.members:
                return
            rule, steps = signed_sum(parts), []
            if name is not self.output:
                steps.append(Definition(self._tangent(name, rule.number), rule))
                rule = signed_sum(shares(self._last, {name: steps[0].symbol}, self.output))
            output = self._tangent(self.output, self.box.tensors[0].read(graph.grads))
            if self.box.tensors[0].lost.any() or not agree(rule.number, output.number):
                return
            self.formula.tangents = [*steps, Definition(output, rule)]
            for edge in self.edges:
                taken = [self.inputs[x] for x in edge.source.tensors]
                parts = shares(term, {x: tangents[x] for x in taken if x in tangents}, name)
                text = Writer().maths(signed_sum(parts)) if parts else ""
                edge.rule = text if len(text) <= LONGEST_LABEL else ""

    def _tangent(self, x: Term, number: np.ndarray) -> Term:
        return Term(as_number(number), self.names.of_derivative(str(x.name)), "grad")

    def _label(self, edge: Edge, shares: dict[Term, list[Term | None]]) -> None:
        for tensor, x in self.inputs.items():
            is_its_number = not tensor.shape and edge.source.node in tensor.places
            exact = edge.shares.get(tensor, edge.flow if is_its_number else None)
            known = [share for share in shares[x] if share is not None]
            if exact is not None and known and len(known) == len(shares[x]):
                rule = collected(known)
                if rule.size <= LONGEST_RULE and agree(rule.number, exact):
                    edge.rules[tensor] = rule
        if len(edge.rules) == 1 >= len(edge.shares):
            text = Writer().maths(*edge.rules.values())
            edge.rule = text if len(text) <= LONGEST_LABEL else ""

    def _define(self, name: str, term: Term) -> Term:
        for step in self.formula.for_rules:
            if np.array_equal(step.symbol.number, term.number):
                return step.symbol
        symbol = Term(term.number, self._free(name), "value")
        self.formula.for_rules.append(Definition(symbol, term if term.op else None))
        return symbol

    def _keep_only_what_is_used(self) -> None:
        rules = [rule for edge in self.edges for rule in edge.rules.values()]
        used = {x.name for rule in rules for x in subterms(rule)}
        if (delta := self.formula.delta) and delta.symbol.name in used:
            self._show_delta(delta.symbol)
        else:
            self.formula.delta = None
        steps = self.formula.for_rules
        steps[:] = [x for x in steps if x.formula is not None or x.symbol.name in used]
        for step in steps:
            self._add_row(step.symbol, "parameter" if step.formula is None else "value")

    def _free(self, name: str) -> str:
        """A target is y, unless the user has a y."""
        is_users = name == "y" and self.names.labels.uses(name)
        return self.names.proposed("t" if is_users else name)

    def _show_delta(self, delta: Term) -> None:
        if self.formula.last is None:
            for i, number in enumerate(self.box.numbers):
                if number.key == "grad":
                    self.box.numbers[i] = self._number("grad", delta, "grad")
        else:
            self.box.numbers.append(self._number("delta", delta, "grad"))

    def _add_row(self, symbol: Term, kind: NumberKind) -> None:
        """Above the box's own numbers, with what is computed first: p, y and then L."""
        count = len(self.box.numbers)
        self.box.numbers.insert(0, self._number(f"row{count}", symbol, kind))

    def _number(self, key: str, symbol: Term, kind: NumberKind) -> Number:
        entries = np.ravel(symbol.number).tolist()
        return Number(self.box.id, key, kind, entries, str(symbol.name), shape=shape_of(symbol))


class _Split(_Annotation):
    """A box whose outputs are the pieces of one vector, as an LSTM's gates are of Wu + b."""

    _CALLS = (False,)  # the h and c that a cell returns were never one vector

    def _gives_output(self, term: Term) -> bool:
        return getattr(term.op, "name", "") != "concat" and super()._gives_output(term)

    def read(self) -> bool:
        if not super().read():
            return False
        self.output = z = named(self.tensor, self.names.proposed("z"))
        self.formula.steps.append(Definition(z, self.formula.term))
        start = 0
        for tensor in self.box.tensors:
            index = (slice(start, start := start + tensor.nodes.size),)
            self.formula.parts[tensor] = array_ops.part(z, index, self.names.start)
        return self.assembly.graph.mode == "reverse"

    @property
    def _ends_in_activation(self) -> bool:
        return False

    def _upstream(self) -> Term:
        grads = [self._grad(x, self.names.of_tensor(x)) for x in self.box.tensors]
        return array_ops.joined(grads, 0, self.names.start)

    def _show_delta(self, delta: Term) -> None:
        self.box.numbers.append(self._number("delta", delta, "grad"))
