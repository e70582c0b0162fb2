"""What a solution in symbols says: the definitions, and each gradient in closed form."""

from collections.abc import Iterator, Sequence

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.closed_forms import MOST_NODES, ClosedForms, closed_forms
from microgrid.lessons.derivation import Stage
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage
from microgrid.lessons.quantities import Quantity
from microgrid.lessons.reverse_mode import ReverseSolution
from microgrid.lessons.writing import Equation, blanked
from microgrid.scene.graph import Graph
from microgrid.symbolic import symbols
from microgrid.symbolic.arrays import subterms
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.from_sympy import indicator
from microgrid.symbolic.term import Term, term_of
from microgrid.symbolic.writer import Line

NO_RULE = "has no rule in symbols"
_PICKS = (ops.maximum, ops.minimum, ops.fmax, ops.fmin, symbols.select)


def in_symbols(solution: ReverseSolution) -> list[Passage]:
    """Write a solution in symbols, for the same gradients that `solution` finds in numbers."""
    graph = solution.derivation.graph
    if any(_is_one_branch(graph.definition(node)) for node in graph.order):
        raise ValueError(
            "mg.where records only the branch that it took, and a formula must hold on both: "
            "write the cases with maximum, minimum, relu or abs, or use the command's --symbolic"
        )
    has_arrays = any(x.shape for x in solution.wrt)
    forward, backward = _by_rules(solution) if has_arrays else _by_scalars(solution)
    if solution.blank:
        backward = list(map(blanked, backward))
    title = "Worksheet" if solution.blank else "In symbols"
    passages: list[Passage] = [Heading([f"{title}: the gradient of ", solution.root.value], 1)]
    for heading, lines in {"Definitions": forward, "Gradients": backward}.items():
        passages += [Heading([heading]), Equations(lines)] if lines else []
    equations = (x for line in forward + backward for x in line if isinstance(x, Equation))
    formulas = (x.formula for x in equations if x.formula is not None)
    if any(x.op is indicator for formula in formulas for x in subterms(formula)):
        example = term_of(indicator, Term(name="…"))
        passages.append(Paragraph([example, " is 1 where its condition holds, else 0."]))
    return passages


def _is_one_branch(node: Value) -> bool:
    """Check whether a node is a `where` that recorded only the branch that it took."""
    return node.op is ops.chosen and node.inputs[0].op is not symbols.select


def _by_scalars(solution: ReverseSolution) -> tuple[list[Line], list[Line]]:
    """Return the definitions and the gradients of a scalar problem, with SymPy's closed forms."""
    names, order = solution.derivation.names, solution.derivation.graph.order
    wanted = [node for x in solution.wrt for node in x.places]
    named = {x for x in order if names.has_own_name(x)}
    found = closed_forms(solution.derivation.graph.root, names, named, wanted)
    unnamed = (x.value for x in solution.wrt if x.is_leaf and named.isdisjoint(x.places))
    forward: list[Line] = [[Equation(x, None, x)] for x in unnamed]
    forward += [[Equation(Term(name=names[x]), term)] for x, term in found.definitions.items()]
    on_the_way = [x for x in found.gradients if x not in wanted]
    return forward, [_gradient(found, x) for x in (*on_the_way, *wanted)]


def _gradient(found: ClosedForms, node: Value) -> Line:
    left = Term(name=found.partial(node))
    form = found.gradients.get(node, Term(float(node is found.graph.root)))
    return [left, f" {form}"] if isinstance(form, str) else [Equation(left, form)]


def _by_rules(solution: ReverseSolution) -> tuple[list[Line], list[Line]]:
    """Return the definitions and gradients of a problem with arrays, by the textbook's rules."""
    derivation = solution.derivation
    stages = [x for x in derivation.stages if any(map(solution.is_needed, x.quantities))]
    forward = [line for stage in derivation.stages for line in _defined(stage)]
    backward: list[Line] = []
    closed = _among_scalars(solution, stages)
    for stage in reversed(stages):
        lines: list[Line] = []
        for x in stage.quantities if stage.box.tensors else reversed(stage.quantities):
            if x is not solution.root and solution.is_needed(x):
                lines += [[Equation(x.grad, closed[x.of])]] if x.of in closed else _by_uses(x)
        has_rule = all(isinstance(line[0], Equation) for line in lines)
        backward += stage.with_delta(lines) if has_rule else lines + stage.with_delta([])
    backward += [line for x in derivation.parameters if x in solution.wrt for line in _by_uses(x)]
    return forward, list(map(_without_numbers, backward))


def _defined(stage: Stage) -> Iterator[Line]:
    """Yield the lines that define a stage's quantities, without their numbers."""
    box = stage.box
    for line in stage.symbol_lines():
        is_given = isinstance(line[0], Equation) and line[0].formula is None
        yield line if is_given else _without_numbers(line)  # such as a one-hot y
    for x in stage.quantities:
        if box.kind == "constant":
            yield x.value_line
        elif x.definition is not None:
            yield [Equation(x.value, x.definition)]
        elif not stage.is_given:
            yield [x.value, x.remark or f", by {box.operation}"]


def _among_scalars(solution: ReverseSolution, stages: Sequence[Stage]) -> dict[object, Term]:
    """Return {node: its gradient's formula} for the scalar steps of a problem with arrays.

    Only formulas that mention no entry of an array are kept, such as ∂L/∂z after z = w·x.
    """
    derivation, root = solution.derivation, solution.derivation.graph.root
    scalars = [x for stage in derivation.stages if stage.holds_numbers for x in stage.quantities]
    wanted = [y for x in stages if x.holds_numbers for y in x.box.outputs if y is not root]
    if not wanted or Graph(root, open_gates=True).size > MOST_NODES:
        return {}
    named = {node for x in scalars for node in x.places} | set(derivation.graph.leaves)
    known = {"", *(term.name for x in scalars for term in (x.value, x.grad))}
    return {
        node: form
        for node, form in closed_forms(root, derivation.names, named, wanted).gradients.items()
        if isinstance(form, Term) and all(part.name in known for part in subterms(form))
    }


def _by_uses(x: Quantity) -> list[Line]:
    """Write a quantity's gradient in symbols as a sum over its uses, or say it has no rule."""
    lines, terms = list[Line](), []
    for use in x.uses_in_order:
        members = use.edge.target.members if use.edge and x.shape else ()
        picks = any(node.op in _PICKS for node in members)  # which one differs from point to point
        is_known = not use.origin or (use.formula is not None and not use.formula.reasons)
        if use.has_rule and is_known and not picks:
            terms.append(use.product_by(use.formula if use.origin else use.local))
            if use.origin and use.rule is not None:
                lines.append([Equation(use.local, use.formula)])
    if not terms or len(terms) < len(x.uses) or x.other_uses is not None:
        return [[x.grad, f" {NO_RULE}"]]
    return [*lines, [Equation(x.grad, signed_sum(terms))]]


def _without_numbers(line: Line) -> Line:
    """Drop a line's numeric result. If its formula needs numbers, say that it has no rule."""
    first = line[0]
    if not isinstance(first, Equation) or first.left is None:
        return line
    if first.formula is None or any(map(_is_bare_number, subterms(first.formula))):
        return [first.left, f" {NO_RULE}"]
    return [Equation(first.left, first.formula)]


def _is_bare_number(term: Term) -> bool:
    """Check whether a term is a computed number with no name, true only at this point."""
    return term.op is None and term.quantity is not None and not term.name
