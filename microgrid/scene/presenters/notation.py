"""Formulas on a scene's boxes, and the textbook's rules on its edges.

δ is the gradient that a box's rules start from: that of its output, or where it ends in an
activation, that of the z which goes into it.
"""

import itertools
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.operation import checking_only
from microgrid.scene.assembly import Assembly
from microgrid.scene.grouping import collated
from microgrid.scene.presenters.formulas import BoxReader, NoFormulaError, named
from microgrid.scene.presenters.views import box_views
from microgrid.scene.rules import SPELT_OUT, ChainRule, shares
from microgrid.scene.scene import Box, BoxFormula, Definition, Edge, NumberKind, add_number
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item
from microgrid.symbolic import array_ops, arrays
from microgrid.symbolic.arrays import agree, as_number, gives, has_arrays, subterms
from microgrid.symbolic.factors import collected, signed_sum
from microgrid.symbolic.term import Term, following
from microgrid.symbolic.text import subscript
from microgrid.symbolic.tidy import Tidy, TooLongError
from microgrid.symbolic.writer import Writer

# In characters.
LONGEST_TITLE = 44
LONGEST_FORMULA = 100
_LONGEST_NAME = 8  # the rest of a name such as encoder.weight_ih_l0 makes no formula harder
LONGEST_LABEL = 28
LONGEST_RULE = 80  # in terms

_MARKS = re.compile("(?<=.)[⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉⁽⁾]+$")


def annotate(assembly: Assembly, left_out: Container[Item]) -> None:
    """Give each box of arrays its formula and each edge its rule, except those `left_out`."""
    with following(Tidy()), checking_only(False), np.errstate(all="ignore"):
        candidates = (
            (Annotation if len(box.tensors) == 1 else _Split)(assembly, box)
            for item, box in assembly.boxes.items()
            if item not in left_out
            and (len(box.tensors) == 1 or _fit_side_by_side(box.tensors))
            and box.kind in ("block", "op")
        )
        annotations = [annotation for annotation in candidates if annotation.read()]
        annotations += [_View(assembly, *found) for found in box_views(assembly, annotations)]
        places = {box: i for i, box in enumerate(assembly.order)}
        assembly.edges.sort(key=lambda edge: places[edge.target])
        in_order = sorted(annotations, key=lambda x: places[x.box])
        for annotation in in_order:
            annotation.write()
        ruled = [x for x in in_order if x.is_of_arrays and assembly.graph.has_gradient]
        _mark_deltas([x for x in ruled if x.needs_delta])
        if assembly.graph.mode == "forward":
            tangents: dict[Tensor, np.ndarray] = {}
            for annotation in ruled:
                annotation.add_tangents(tangents)
        else:
            # Views come last, since their gradients are sums over their uses.
            for annotation in filter(ruled.__contains__, annotations):
                annotation.add_rules()


def _short_text(rule: Term) -> str:
    """Write a rule as the label of an edge, or return "" if it is too long for that."""
    text = Writer().maths(rule)
    return text if len(text) <= LONGEST_LABEL else ""


def _fit_side_by_side(tensors: Sequence[Tensor]) -> bool:
    return len({x.shape[:-1] for x in tensors}) == 1 and all(x.shape for x in tensors)


def _mark_deltas(annotations: Sequence["Annotation"]) -> None:
    """Give each box's δ an index: that of the box's own name, as the ₂ of h₂.

    If two would be the same, all the boxes are numbered by position.
    """
    own = ["".join(_MARKS.findall(x.box.name)) for x in annotations]
    are_distinct = len(set(own)) == len(own)
    for i, annotation in enumerate(annotations):
        annotation.mark = own[i] if are_distinct else subscript(i + 1)


class Annotation:
    """The formula and the rules of one box.

    Call `read`, then `write`, and then `add_rules` or, in forward mode, `add_tangents`.
    """

    _CALLS: tuple[bool, ...] = (False, True)  # spelt out if that is short, or else as a call
    mark = ""  # the index of its δ and z
    has_views = False  # whether it is a view's box, or takes an input from one

    def __init__(self, assembly: Assembly, box: Box) -> None:
        self.assembly, self.graph, self.names = assembly, assembly.graph, assembly.names
        self.box, self.edges = box, assembly.edges_into(box)
        self.tensor = Tensor.joined(box.tensors)
        self.output = named(self.tensor, box.name)
        self.is_root = box.node is self.graph.root and not self.graph.stored
        self.inputs = {
            tensor: named(tensor, self.names.of_tensor(tensor))
            for edge in self.edges
            for tensor in edge.source.tensors or self._as_tensor(edge.source)
        }

    def _as_tensor(self, box: Box) -> list[Tensor]:
        return [] if box.node is None else [Tensor.of("", [box.node], (), self.graph.values)]

    def read(self) -> bool:
        """Find the box's formula, and return whether it has one."""
        readings = filter(None, map(self._reading, self._CALLS))
        if (first := next(readings, None)) is None:
            return False
        reader, term, _ = first
        # A long formula still gives the rules, and a call of the user's own may give its title.
        titles = (x[1] for x in itertools.chain([first], readings) if len(x[2]) <= LONGEST_TITLE)
        self.title = next(titles, None)
        self.box.formula = self.formula = BoxFormula(term)
        used = set(term.walk())
        self.views = {view: x for view, x in reader.views.items() if x.symbol in used}
        self.constants = [x for x in reader.plain if x in used]
        for x in self.constants:
            x.name = self.names.of_plain(str(x.name), x.number, is_users=reader.plain[x])
        self.constants += reader.indices
        return True

    def write(self) -> None:
        """Set the box's title, and define the helper symbols that no earlier box has defined."""
        defined = self.names.defined
        for x in self.constants:
            if x.name not in defined:
                defined.add(str(x.name))
                self.formula.steps.insert(0, Definition(x))
                self._add_row(x, "parameter")
        for view, (symbol, formula) in self.views.items():
            if view not in self.inputs and symbol.name not in defined:
                defined.add(str(symbol.name))
                self.formula.steps.append(Definition(symbol, formula))
                self.box.holds = [*self.box.holds, f"{symbol.name} = {Writer().maths(formula)}"]
        if self.title is not None and (self.box.kind != "op" or has_arrays(self.formula.term)):
            self.box.operation, self.box.spelt_out = Writer().maths(self.title), True

    @property
    def arrays(self) -> set[Term]:
        return {x for tensor, x in self.inputs.items() if tensor.shape}

    @property
    def is_of_arrays(self) -> bool:
        takes_one_of_several = any(len(edge.source.tensors) > 1 for edge in self.edges)
        return has_arrays(self.formula.term) or bool(self.arrays) or takes_one_of_several

    @cached_property
    def has_true_rules(self) -> bool:
        """Whether every input has a rule that agrees with the scalar graph's gradient."""
        if self.graph.mode == "forward" or not self.graph.has_gradient:
            return True
        chain = ChainRule(lambda name, x: Term(x.number, name, "value"), self.names)
        rules = self._rules(chain.back(self.formula.term, self._upstream(), self.output))
        shares = (pair for edge in self.edges for pair in edge.shares.items())
        return all(x in rules and gives(rules[x], exact) for x, exact in shares)

    def _rules(self, shares: Iterable[tuple[Term, Any]]) -> dict[Tensor, Term]:
        """Add up each input's shares of the gradient. An input is left out if one has no rule."""
        found = collated(shares)
        return {
            tensor: collected(found[x])
            for tensor, x in self.inputs.items()
            if x in found and all(share is not None for share in found[x])
        }

    def take_as_input(self, view: Tensor, source: Box) -> None:
        """Make a view an input that comes from its own box, and drop the edges that it replaces."""
        symbol = self.inputs[view] = self.views[view].symbol
        symbol.op, symbol.operands = None, ()
        used, self.has_views = set(self.formula.term.walk()), True
        for edge in self.edges:
            taken = [self.inputs[x] for x in edge.source.tensors if x.shape and x.places]
            if taken and used.isdisjoint(taken):
                self.assembly.edges.remove(edge)
        self.assembly.edge(source, self.box)
        self.edges = self.assembly.edges_into(self.box)

    def _reading(self, calls: bool) -> tuple[BoxReader, Term, str] | None:
        """Return (reader, formula, text) for the box, or None if it has no short, true formula.

        With `calls`, a gate or a function is written as a call and not spelt out.
        """
        reader = BoxReader(self.assembly, self.box, self.inputs, calls)
        with suppress(NoFormulaError):
            text = Writer().maths(term := reader.term(self.tensor))
            surplus = sum(len(x.name[_LONGEST_NAME:]) for x in term.walk() if not x.op)
            if len(text) - surplus <= LONGEST_FORMULA and self._gives_output(term):
                return reader, term, text
        return None

    def _gives_output(self, term: Term) -> bool:
        return term.op is not None and agree(term.number, self.output.number)

    @property
    def needs_delta(self) -> bool:
        return not self.is_root or self._ends_in_activation

    @property
    def _ends_in_activation(self) -> bool:
        """Whether the formula is f(z), for an elementwise f and an unnamed z."""
        term = self.formula.term
        if isinstance(term.op, arrays.Notation) or term.op in SPELT_OUT - {ops.sqrt}:
            return False
        z, *settings = term.operands
        return z.op is not None and not z.name and not any(x.has_letters for x in settings)

    def add_rules(self) -> None:
        """Define the box's δ, and put each input's rule on its edge."""
        formula = self.formula
        chain = ChainRule(self._define, self.names)
        term, name = self._up_to_activation()
        upstream = Term(1.0) if self.is_root else self._upstream()
        if formula.last is not None:
            upstream = chain.through(formula.last, 0, upstream, self.output)
        delta = upstream
        if self.needs_delta:
            delta = Term(upstream.number, self.names.unique("δ" + self.mark), "grad")
        rules = self._rules(chain.back(term, delta, name))
        for edge in self.edges:
            self._label(edge, rules)
        used = {x.name for y in self.edges for rule in y.rules.values() for x in subterms(rule)}
        if self.needs_delta and delta.name in used:
            formula.delta = Definition(delta, upstream)
            self._show_delta(delta)
        # Data such as a one-hot y shows only if a rule on some edge uses it.
        formula.for_rules = [
            x for x in formula.for_rules if x.formula is not None or x.symbol.name in used
        ]
        for step in formula.for_rules:
            self._add_row(step.symbol, "parameter" if step.formula is None else "value")

    def _upstream(self) -> Term:
        return self._derivative(self.box.name, self.tensor.read(self.graph.grads))

    def _derivative(self, name: object, number: Any) -> Term:
        """Return the symbol for the gradient of what has this name, or for its tangent."""
        return Term(as_number(number), self.names.of_derivative(str(name)), "grad")

    def _up_to_activation(self) -> tuple[Term, Term]:
        """Return the formula that the rules go through, and the symbol for its result.

        That is the box's own, or else the argument of its final activation, which is named z here.
        """
        formula = self.formula
        if not self._ends_in_activation:
            return formula.term, self.output
        inside, *settings = formula.term.operands
        z = Term(inside.number, self.names.unique(self.names.spare("zuas") + self.mark), "value")
        formula.steps.append(Definition(z, inside))
        formula.last = replace(formula.term, operands=(z, *settings), size=len(settings) + 2)
        return inside, z

    def add_tangents(self, known: dict[Tensor, np.ndarray]) -> None:
        """Store the box's forward-mode rule, and put each input's part of it on its edge.

        Nothing is stored unless the rule agrees with the graph. `known` has the tangents found so
        far by tensor, to which this box's is added.
        """
        graph, tensor, (term, name) = self.graph, self.tensor, self._up_to_activation()
        tangents = {
            x: self._derivative(x.name, known.get(y, np.where(y.lost, np.nan, y.read(graph.grads))))
            for y, x in self.inputs.items()
            if graph.is_reached(y.places)
        }
        with suppress(NotImplementedError, TooLongError, ValueError):  # or a misfit shape
            if not (parts := shares(term, tangents, name)) or graph.source in self.box.members:
                return
            rule, steps = signed_sum(parts), []
            if (last := self.formula.last) is not None:
                steps.append(Definition(self._derivative(name.name, rule.number), rule))
                rule = signed_sum(shares(last, {name: steps[0].symbol}, self.output))
            if rule.shape != tensor.shape:
                return
            number = np.where(tensor.lost, rule.number, tensor.read(graph.grads))
            if not agree(rule.number, number) or np.isnan(number[tensor.lost]).any():
                return
            known[tensor], output = number, self._derivative(self.box.name, number)
            self.formula.tangents = [*steps, Definition(output, rule)]
            for edge in self.edges:
                taken = [self.inputs[x] for x in edge.source.tensors]
                parts = shares(term, {x: tangents[x] for x in taken if x in tangents}, name)
                edge.rule = _short_text(signed_sum(parts)) if parts else ""

    def _label(self, edge: Edge, rules: Mapping[Tensor, Term]) -> None:
        """Put on an edge the gradient rule of each tensor that it carries.

        A rule that is too long, or disagrees with the graph's numbers, is left off.
        """
        if self.has_views and edge.source.node is None:  # `has_true_rules` has checked these
            edge.shares = {
                x: rules[x].number for x in edge.source.tensors if x.places and x in rules
            }
        for tensor, rule in rules.items():
            is_its_number = not tensor.shape and edge.source.node in tensor.places
            exact = edge.shares.get(tensor, edge.flow if is_its_number else None)
            if exact is not None and rule.size <= LONGEST_RULE and gives(rule, exact):
                edge.rules[tensor] = rule
                edge.rule = _short_text(rule) if len(edge.shares) <= 1 else ""

    def _define(self, name: str, term: Term) -> Term:
        """Return a symbol, such as p, for the array `term`, defining it as `name` on first use."""
        for step in self.formula.for_rules:
            if np.array_equal(step.symbol.number, term.number):
                return step.symbol
        symbol = Term(term.number, self.names.proposed(name), "value")
        self.formula.for_rules.append(Definition(symbol, term if term.op else None))
        return symbol

    def _show_delta(self, delta: Term) -> None:
        """Show δ in the box: in place of the gradient if it is that, and otherwise in a new row."""
        key = "grad" if self.formula.last is None and not self.formula.parts else "delta"
        self.box.numbers = [number for number in self.box.numbers if number.key != key]
        self._add_number(key, delta, "grad")

    def _add_row(self, symbol: Term, kind: NumberKind) -> None:
        """Add a row for a symbol at the top of the box, above the box's own numbers."""
        numbers = self.box.numbers
        self._add_number(f"row{len(numbers)}", symbol, kind)
        numbers.insert(0, numbers.pop())

    def _add_number(self, key: str, symbol: Term, kind: NumberKind) -> None:
        entries, name = np.ravel(symbol.number).tolist(), str(symbol.name)
        unknown = self.tensor.unknown if key == "grad" else frozenset()
        add_number(self.box, key, kind, entries, name, shape=symbol.shape, unknown=unknown)


class _View(Annotation):
    """The annotation of a view's box, with the formula that its first `user` found for it."""

    def __init__(self, assembly: Assembly, box: Box, user: Annotation) -> None:
        super().__init__(assembly, box)
        self.title = term = user.views[self.tensor].formula
        self.inputs, self.views, self.has_views = user.inputs, {}, True
        self.constants = [x for x in user.constants if str(x.name) in Writer().maths(term)]
        box.formula = self.formula = BoxFormula(term)

    def _upstream(self) -> Term:
        uses = (edge for edge in self.assembly.edges if edge.source is self.box)
        self.box.view_grad = np.sum([edge.shares[self.tensor] for edge in uses], axis=0)
        return self._derivative(self.box.name, self.box.view_grad)


class _Split(Annotation):
    """The annotation of a box whose outputs are slices of one array, as an LSTM's gates are."""

    _CALLS = (False,)  # the h and c that a cell returns were never one vector

    def _gives_output(self, term: Term) -> bool:
        return term.op_name != "concat" and super()._gives_output(term)

    def read(self) -> bool:
        makers = {self.graph.definition(node).block for node in self.tensor.places}
        are_apart = sum(getattr(block, "kind", "") == "array" for block in makers) > 1
        if are_apart or not super().read():
            return False
        self.output = z = named(self.tensor, self.names.proposed("z"))
        self.formula.steps.append(Definition(z, self.formula.term))
        shapes = [x.shape for x in self.box.tensors]
        for i, tensor in enumerate(self.box.tensors):
            self.formula.parts[tensor] = array_ops.piece(z, shapes, i, -1, self.names.start)
        return True

    @property
    def is_of_arrays(self) -> bool:
        return self.graph.mode == "reverse"

    @property
    def _ends_in_activation(self) -> bool:
        return False

    def _upstream(self) -> Term:
        grads = [
            self._derivative(self.names.of_tensor(x), x.read(self.graph.grads))
            for x in self.box.tensors
        ]
        return array_ops.joined(grads, len(self.tensor.shape) - 1, self.names.start)
