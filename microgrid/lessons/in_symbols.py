"""What a solution in symbols says: the definitions, and each gradient in closed form."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.closed_forms import MOST_NODES, ClosedForms, closed_forms
from microgrid.lessons.derivation import Stage
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage
from microgrid.lessons.sections import Sections
from microgrid.lessons.tensors import TensorVariable, definitions, last_step, with_delta
from microgrid.lessons.variables import Variable
from microgrid.lessons.writing import Equation, Statement, blanked
from microgrid.scene.graph import Graph
from microgrid.symbolic import symbols
from microgrid.symbolic.spelling import indicator
from microgrid.symbolic.term import Term
from microgrid.symbolic.tidy import added
from microgrid.symbolic.writer import Line

NO_RULE = "has no rule in symbols"
_PICKS = (ops.maximum, ops.minimum, ops.fmax, ops.fmin, symbols.select)


def in_symbols(sections: Sections) -> list[Passage]:
    """The same quantities as `sections` solves for in numbers."""
    graph = sections.derivation.graph
    if any(_is_one_branch(graph.definition(node)) for node in graph.order):
        raise ValueError(
            "mg.where records only the branch that it took, and a formula must hold on both: "
            "write the cases with maximum, minimum, relu or abs, or use the command's --symbolic"
        )
    has_arrays = any(x.tensor.shape for x in sections.wrt_tensors)
    if sections.by_layers:
        forward, backward = _by_layers(sections)
    elif has_arrays:
        forward, backward = _by_blocks(sections)
    else:
        forward, backward = _by_scalars(sections)
    if sections.blank:
        backward = list(map(blanked, backward))
    title = "Worksheet" if sections.blank else "In symbols"
    passages: list[Passage] = [Heading([f"{title}: the gradient of ", sections.root.value], 1)]
    for heading, lines in {"Definitions": forward, "Gradients": backward}.items():
        passages += [Heading([heading]), Equations(lines)] if lines else []
    formulas = [x.formula for line in forward + backward for x in line if isinstance(x, Equation)]
    if any(x.op is indicator for formula in formulas for x in _parts(formula)):
        passages.append(Paragraph([Statement("𝟙[…]"), " is 1 where its condition holds, else 0."]))
    return passages


def _is_one_branch(node: Value) -> bool:
    return node.op is ops.chosen and node.inputs[0].op is not symbols.select


def _by_scalars(sections: Sections) -> tuple[list[Line], list[Line]]:
    names, order = sections.derivation.names, sections.derivation.graph.order
    wanted = [x.node for x in sections.wrt] + [
        n for x in sections.wrt_tensors for n in x.tensor.places
    ]
    named = {x for x in order if names.is_real(x)}
    found = closed_forms(sections.root.node, names, named, wanted)
    unnamed = (x.value for x in sections.wrt if x.node.op is None and x.node not in named)
    forward: list[Line] = [[Equation(x, None, x)] for x in unnamed]
    forward += [[Equation(Term(name=names[x]), term)] for x, term in found.definitions.items()]
    on_the_way = [x for x in found.gradients if x not in wanted]
    return forward, [_gradient(found, x) for x in (*on_the_way, *wanted)]


def _gradient(found: ClosedForms, node: Value) -> Line:
    left = Term(name=found.partial(node))
    form = found.gradients.get(node, Term(float(node is found.graph.root)))
    return [left, f" {form}"] if isinstance(form, str) else [Equation(left, form)]


def _by_layers(sections: Sections) -> tuple[list[Line], list[Line]]:
    vectors, forward, backward = sections.vectors, list[Line](), list[Line]()
    for stage in sections.derivation.stages:
        if stage.box in vectors.layers:
            forward += _equations(line[0] for line in vectors.forward(stage))
            backward[:0] = _equations(vectors.backward(stage))
    return forward, backward


def _equations(parts: Iterable[object]) -> list[Line]:
    return [[replace(x, rows=())] for x in parts if isinstance(x, Statement) and x.rule]


def _by_blocks(sections: Sections) -> tuple[list[Line], list[Line]]:
    stages = [
        x for x in sections.derivation.stages if not sections.needed.isdisjoint(x.box.outputs)
    ]
    forward = [line for stage in sections.derivation.stages for line in _defined(stage)]
    backward: list[Line] = []
    closed = _among_scalars(sections, stages)
    for stage in reversed(stages):
        lines = [line for x in stage.tensors for line in _by_rules(x)]
        for x in stage.variables:
            if x is not sections.root:
                lines.append(
                    [Equation(x.grad, closed[x.node])] if x.node in closed else _by_uses(x)
                )
        has_rule = all(isinstance(line[0], Equation) for line in lines)
        backward += with_delta(lines, stage.box) if has_rule else lines + with_delta([], stage.box)
    return forward, list(map(_without_numbers, backward))


def _defined(stage: Stage) -> Iterator[Line]:
    box = stage.box
    if box.kind == "input":
        return
    for line in definitions(box):
        is_given = isinstance(line[0], Equation) and line[0].formula is None
        yield line if is_given else _without_numbers(line)  # such as a one-hot y
    steps = [(x.value, last_step(box, x.tensor)) for x in stage.tensors]
    for left, formula in steps + [(x.value, x.definition) for x in stage.variables]:
        if box.kind == "constant":
            yield [Equation(left, None, left)]
        elif formula is None:
            yield [left, f", by {box.source or box.operation}"]
        else:
            yield [Equation(left, formula)]


def _by_rules(x: TensorVariable) -> Iterator[Line]:
    rules = [share.rule for share in x.shares if share.rule is not None]
    jacobians = [share.jacobian for share in x.shares if share.jacobian]
    # Which entry is the largest differs from point to point.
    picks = any(node.op in _PICKS for share in x.shares for node in share.edge.target.members)
    is_complete = rules and len(rules) == len(x.shares) and x.other_uses is None
    if picks or not is_complete or any(j.formula is None for j in jacobians):
        yield [x.grad, f" {NO_RULE}"]
    else:
        yield from ([Equation(j.symbol, j.formula)] for j in jacobians)
        yield [Equation(x.grad, added(rules))]


def _among_scalars(sections: Sections, stages: Sequence[Stage]) -> dict[Value, Term]:
    """The closed forms that need no entry of an array, such as that of ∂L/∂z after z = w·x."""
    derivation, root = sections.derivation, sections.root
    wanted = [x.node for stage in stages for x in stage.variables if x is not root]
    if not wanted or Graph(root.node, open_gates=True).size > MOST_NODES:
        return {}
    scalars = [x for stage in derivation.stages for x in stage.variables]
    named = {x.node for x in scalars} | {x for x in derivation.graph.order if x.op is None}
    known = {"", *(term.name for x in scalars for term in (x.value, x.grad))}
    return {
        node: form
        for node, form in closed_forms(root.node, derivation.names, named, wanted).gradients.items()
        if isinstance(form, Term) and all(part.name in known for part in _parts(form))
    }


def _by_uses(x: Variable) -> Line:
    """The block's rule, or upstream gradient × a local gradient's formula."""
    terms = []
    for use in x.uses_in_order:
        if use.rule is not None and not use.jacobian:
            terms.append(use.rule)
        elif use.target and use.formula is not None and not use.formula.reasons:
            terms.append(replace(use, local=use.formula).product)
    if not terms or len(terms) < len(x.uses) or x.other_uses:
        return [x.grad, f" {NO_RULE}"]
    return [Equation(x.grad, added(terms))]


def _without_numbers(line: Line) -> Line:
    first = line[0]
    if not isinstance(first, Equation) or first.left is None:
        return line
    if first.formula is None or any(map(_is_bare_number, _parts(first.formula))):
        return [first.left, f" {NO_RULE}"]
    return [Equation(first.left, first.formula)]


def _is_bare_number(term: Term) -> bool:
    """One that was computed, and so holds at this point alone."""
    return term.op is None and term.quantity is not None and not term.name


def _parts(term: Term | None) -> Iterator[Term]:
    if term is not None:
        yield term
        operands: Sequence[Term] = () if term.name else term.operands
        yield from (part for x in operands for part in _parts(x))
