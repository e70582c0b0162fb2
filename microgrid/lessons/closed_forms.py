"""Each gradient as a formula: backpropagation on SymPy's expressions, checked by the engine."""

import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sympy import Expr, S

from microgrid import ops
from microgrid.derivatives import Gate
from microgrid.derivatives.recording import dependents
from microgrid.derivatives.replay import replay
from microgrid.engine import Value, backpropagate, topological_order
from microgrid.operation import Op, checking_only
from microgrid.scene.cuts import SOFTMAXES
from microgrid.scene.graph import Graph
from microgrid.scene.names import Names
from microgrid.symbolic import symbols
from microgrid.symbolic.array_ops import INDICATOR
from microgrid.symbolic.arrays import Notation
from microgrid.symbolic.from_sympy import TermBuilder
from microgrid.symbolic.sympy_forms import forms
from microgrid.symbolic.term import Partial, Term, term_of
from microgrid.symbolic.to_sympy import constant, local_gradients, value

MOST_NODES = 400
LONGEST_UNNAMED = 40  # a longer value gets a name, and a longer gradient goes by its own
LONGEST_FORM = 100
MOST_SIMPLIFIED = 60  # gradients; any more stand as the chain rule leaves them
COST_OF_OUTPUT = 3  # in terms, so that the slope of x/y is −x/y² and not −f/y
POINTS, FEWEST_POINTS, MOST_TRIES = 16, 3, 400

_IN_WORDS: dict[Op, Op] = {symbols.select: Notation("cases", "({1} if {0}, else {2})")}

Point = dict[str | Partial, float]  # each value and gradient, by its name


class ClosedForms:
    """Formulas for the gradients of `wanted`, and of the named quantities on the way to them.

    `graph` has its gates open, and nodes in `named` appear as symbols. `gradients` maps each node
    to a term, or else to words that say why there is none to show.
    """

    def __init__(
        self, graph: Graph, names: Names, named: Collection[Value], wanted: Collection[Value]
    ) -> None:
        if graph.size > MOST_NODES:
            raise ValueError(
                f"answers in symbols take up to {MOST_NODES} nodes, and this graph has "
                f"{graph.size:,}: use smaller sizes, or write it with arrays"
            )
        self.graph, self._names, self._builder = graph, names, TermBuilder()
        self._symbols: dict[Value, Expr] = {}
        self._definitions: dict[Expr, Expr] = {}
        self._values: dict[Value, Expr] = {}
        self._written: dict[Value, Term] = {}
        self.definitions: dict[Value, Term] = {}  # of the named steps, as the user wrote them
        self._needed = dependents(graph.order, wanted)
        for node in graph.order:
            self._forward(node, node in named or node in wanted or node is graph.root)
        with checking_only(False):  # a case that does not apply may be outside its domain
            points = list(itertools.islice(self._points(), POINTS))
            self.gradients = {x: self._checked(x, term, points) for x, term in self._backward()}

    def partial(self, node: Value) -> Partial:
        return Partial(self._names[self.graph.root], self._names[node])

    def _operands(self, node: Value) -> list[Expr]:
        operands = self.graph.definition(node).operands
        return [self._values[x] if isinstance(x, Value) else constant(x) for x in operands]

    def _forward(self, node: Value, is_named: bool) -> None:
        """Store a node's SymPy expression. One that is named, or too long, gets a symbol."""
        defined = self.graph.definition(node)
        operands = self._operands(node)
        terms = [self._written[x] if isinstance(x, Value) else Term(x) for x in defined.operands]
        if defined.op is None:
            formula, written = constant(self.graph.values[node]), Term(self.graph.values[node])
        elif _is_shift(defined):
            formula, written = operands[0], terms[0]
        else:
            formula = value(defined.op, operands)
            written = term_of(_IN_WORDS.get(defined.op, defined.op), *terms)
        if is_named or written.size > LONGEST_UNNAMED:
            self._symbols[node] = symbol = self._builder.symbol(self._names[node])
            if defined.op is None:
                self._builder.inputs.add(symbol)
            else:
                self._definitions[symbol], self.definitions[node] = formula, written
            formula, written = symbol, self._builder.names[symbol]
        self._values[node], self._written[node] = formula, written

    def _edges(self, node: Value) -> list[tuple[Value, Expr]]:
        """Pair each needed input of a node with its local gradient, or NaN if it has no rule."""
        defined = self.graph.definition(node)
        partials: Iterable[Expr] = itertools.repeat(S.NaN)
        if defined.op and not isinstance(defined.op, Gate):
            with suppress(TypeError):  # the rule takes only floats
                partials = local_gradients(defined.op, self._values[node], self._operands(node))
        return [(x, local) for x, local in defined.edges(partials) if x in self._needed]

    def _backward(self) -> Iterator[tuple[Value, Term]]:
        """Backpropagate on expressions, and yield each named node with its gradient's formula."""
        root, count = self.graph.root, itertools.count()
        grads = {root: S.One}
        for node in reversed(self.graph.order):
            if node in self._symbols and node in grads and node is not root:
                if next(count) < MOST_SIMPLIFIED:
                    grads[node] = self._shortest(grads[node])
                yield node, (term := self._builder.term(grads[node]))
                if term.size > LONGEST_UNNAMED:
                    grads[node] = self._builder.symbol(self.partial(node))
            grads = backpropagate([node], self._edges, grads)

    def _shortest(self, x: Expr) -> Expr:
        """Return the shortest of the equivalent forms of x."""
        output = self._symbols[self.graph.root]
        cost_of_output = (
            COST_OF_OUTPUT if self._names.has_own_name(self.graph.root) else LONGEST_FORM
        )

        def length(form: Expr) -> tuple[int, bool]:
            extra = cost_of_output if form.has(output) else 0
            return self._builder.term(form).size + extra, form.is_Add  # a product wins a tie

        by_name = {x: name for name, x in self._definitions.items() if x.args and name != output}
        return min((form.xreplace(by_name) for form in forms(x, self._definitions)), key=length)

    def _points(self) -> Iterator[Point]:
        """Yield the engine's values and gradients at random points inside the domain.

        Some of the points are whole numbers, so that kinks are checked too, and some are near the
        given one, in case the domain is narrow.
        """
        graph, draw = self.graph, random.Random(0)
        for attempt in range(MOST_TRIES):
            given = {}
            for x in (x for x in self._symbols if x.op is None):
                near = graph.values[x] * draw.uniform(0.9, 1.1)
                kinds = [draw.uniform(-2, 2), draw.random(), draw.randint(-1, 2), near]
                given[x] = Value(kinds[attempt % len(kinds)])
            again = replay(graph.order, given, _applied, graph.definition)
            nodes = {x: again.get(x, x) for x in self._symbols}
            if not math.isfinite(nodes[graph.root].data):
                continue
            grads = backpropagate(topological_order(nodes[graph.root]))
            point: Point = {}
            for x, node in nodes.items():
                point[self._names[x]], point[self.partial(x)] = node.data, grads.get(node, 0.0)
            if all(map(math.isfinite, point.values())):
                yield point

    def _checked(self, node: Value, term: Term, points: Sequence[Point]) -> Term | str:
        """Return a gradient's formula if it agrees with the engine, or else why it is hidden."""
        if term.size > LONGEST_FORM:
            return "is too long to show: name more of the steps"
        pairs = [(_number(term, point), point[self.partial(node)]) for point in points]
        pairs = [(found, expected) for found, expected in pairs if math.isfinite(found)]
        if len(pairs) < max(FEWEST_POINTS, len(points) / 2):
            return "has no formula that could be checked"
        if not all(math.isclose(*pair, rel_tol=1e-6, abs_tol=1e-9) for pair in pairs):
            return "has no formula that agrees with the engine"
        return term


def _is_shift(node: Value) -> bool:
    """Check whether a node is softmax's subtraction of the largest score, which formulas omit."""
    is_inside = node.block and node.block.name in SOFTMAXES
    if not is_inside or node.op is not ops.sub:
        return False
    shift = node.operands[1]
    return not isinstance(shift, Value) or shift.op is symbols.detached


def _applied(node: Value, operands: list[Value | float]) -> Any:
    """Apply a node's op to new operands."""
    assert node.op
    return node.op(*operands)


def _number(term: Term, point: Point) -> float:
    """Evaluate a formula at a point, as a reader would. The result is NaN outside the domain."""
    if term.op is None:
        return float(point.get(term.name, term.number))
    numbers = [_number(x, point) for x in term.operands]
    if term.op is INDICATOR:
        return numbers[0]
    if term.op is ops.mul and any(
        x.op is INDICATOR and not n for x, n in zip(term.operands, numbers)
    ):
        return 0.0
    return float(term.op(*numbers))
