"""What a solution in symbols says: the definitions, and each gradient in closed form."""

from collections.abc import Iterator
from dataclasses import replace

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.closed_forms import MOST_NODES, ClosedForms
from microgrid.lessons.derivation import Stage
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.reverse_mode import ReverseSolution
from microgrid.lessons.writing import Equation, asked, worked
from microgrid.scene.graph import Graph
from microgrid.symbolic import symbols
from microgrid.symbolic.array_ops import INDICATOR
from microgrid.symbolic.arrays import subterms
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.term import Term, term_of
from microgrid.symbolic.writer import Line, Writer

_PICKS = (ops.maximum, ops.minimum, ops.fmax, ops.fmin, symbols.select)


def in_symbols(solution: ReverseSolution) -> list[Passage]:
    """Write a solution in symbols, for the same gradients that `solution` finds in numbers."""
    graph = Graph(solution.derivation.graph.root, open_gates=True)
    if any(_is_one_branch(graph.definition(node)) for node in graph.order):
        raise ValueError(
            "mg.where records only the branch that it took, and a formula must hold on both: "
            "write the cases with maximum, minimum, relu or abs, or use the command's --symbolic"
        )
    has_arrays = any(x.shape for x in solution.wrt)
    forward, backward = (_by_rules if has_arrays else _by_scalars)(solution, graph)
    passages: list[Passage] = [solution.title("In symbols")]
    for heading, lines in ("Definitions", forward), ("Gradients", backward):
        if lines:
            passages += Heading([heading]), Equations(lines)
    if not solution.blank and any("𝟙[" in Writer().line(line) for line in backward):
        example = term_of(INDICATOR, Term(name="…"))
        passages.append(Paragraph([example, " is 1 where its condition holds, else 0."]))
    return passages


def _is_one_branch(node: Value) -> bool:
    """Check whether a node is a `where` that recorded only the branch that it took."""
    return node.op is ops.chosen and node.inputs[0].op is not symbols.select


def _by_scalars(solution: ReverseSolution, graph: Graph) -> tuple[list[Line], list[Line]]:
    """Return the definitions and the gradients of a scalar problem, with SymPy's closed forms."""
    names, order = solution.derivation.names, solution.derivation.graph.order
    wanted = [node for x in solution.wrt for node in x.places]
    named = set(filter(names.has_own_name, order))
    found = ClosedForms(graph, names, named, wanted)
    unnamed = (x for x in solution.wrt if x.is_leaf and x.of not in named)
    forward: list[Line] = [[worked(x.value)] for x in unnamed]
    forward += [[Equation(Term(name=names[x]), term)] for x, term in found.definitions.items()]
    on_the_way = [x for x in found.gradients if x not in wanted]
    return forward, [_gradient(found, x) for x in (*on_the_way, *wanted)]


def _gradient(found: ClosedForms, node: Value) -> Line:
    left = Term(name=found.partial(node))
    form = found.gradients.get(node, Term(float(node is found.graph.root)))
    return [left, f" {form}"] if isinstance(form, str) else [Equation(left, form, is_asked=True)]


def _by_rules(solution: ReverseSolution, graph: Graph) -> tuple[list[Line], list[Line]]:
    """Return the definitions and gradients of a problem with arrays, by the textbook's rules."""
    derivation, closed = solution.derivation, _among_scalars(solution, graph)

    def gradient(x: Quantity) -> list[Line]:
        return [[asked(x.grad, closed[x.of] if x.of in closed else _by_uses(x))]]

    backward = solution.lines_back(gradient)
    backward += [line for x in derivation.parameters if x in solution.wrt for line in gradient(x)]
    forward = [line for stage in derivation.stages for line in _defined(stage)]
    return forward, list(map(_without_numbers, backward))


def _defined(stage: Stage) -> Iterator[Line]:
    """Yield the lines that define a stage's quantities. Only constants keep their numbers."""
    for equation in stage.symbol_equations():  # one with no formula is given, as a one-hot y is
        yield [equation if equation.formula is None else replace(equation, result=None)]
    for x in stage.quantities:
        if stage.box.kind == "constant":
            yield x.value_line
        elif x.definition is not None:
            yield [Equation(x.value, x.definition)]
        elif not stage.is_given:
            yield [x.value, x.remark or f", by {stage.box.operation}"]


def _among_scalars(solution: ReverseSolution, graph: Graph) -> dict[object, Term]:
    """Return {node: its gradient's formula} for the scalar steps of a problem with arrays.

    Only formulas that mention no entry of an array are kept, such as ∂L/∂z after z = w·x.
    """
    derivation = solution.derivation
    scalars = [x for stage in derivation.stages if stage.holds_numbers for x in stage.quantities]
    nodes = {node for x in scalars for node in x.places}
    wanted = (nodes & solution.needed) - {graph.root}
    if not wanted or graph.size > MOST_NODES:
        return {}
    found = ClosedForms(graph, derivation.names, nodes.union(graph.leaves), wanted)
    known = {"", *(term.name for x in scalars for term in (x.value, x.grad))}
    return {
        node: form
        for node, form in found.gradients.items()
        if isinstance(form, Term) and all(part.name in known for part in subterms(form))
    }


def _by_uses(x: Quantity) -> Term | None:
    """Return a quantity's gradient as a sum over its uses, or None if one of them has no rule."""
    uses = x.uses_in_order
    if not uses or x.other_uses is not None or not all(map(_holds_everywhere, uses)):
        return None
    return signed_sum([use.product_by(use.local_formula) for use in uses])


def _holds_everywhere(use: Use) -> bool:
    """Check whether a use has a rule that does not depend on the case that applies here."""
    members = use.edge.target.members if use.edge and use.source.shape else ()
    picks = any(node.op in _PICKS for node in members)  # which one differs from point to point
    is_known = not use.origin or (use.formula is not None and not use.formula.reasons)
    return use.has_rule and is_known and not picks


def _without_numbers(line: Line) -> Line:
    """Drop the result from a line's equation. If its formula needs numbers, say it has no rule."""
    (first,) = line
    assert isinstance(first, Equation) and first.left is not None
    if first.formula is None or any(map(_is_bare_number, subterms(first.formula))):
        return [first.left, " has no rule in symbols"]
    return [replace(first, result=None)]


def _is_bare_number(term: Term) -> bool:
    """Check whether a term is a computed number with no name, true only at this point."""
    return term.op is None and term.quantity is not None and not term.name
