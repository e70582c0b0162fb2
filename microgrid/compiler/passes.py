"""Writing the forward and backward passes of a Program as symbolic terms."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from microgrid import ops
from microgrid.compiler.program import Program, Steps, active_nodes
from microgrid.compiler.terms import Builder, as_number, is_primitive
from microgrid.operation import where
from microgrid.symbolic.term import Term, following, is_exactly

Number = Term | float


@dataclass(eq=False)
class Formula:
    """Straight-line code from the terms `reads` to `results`. Every back end can run one.

    It handles no errors. Instead `check` is not finite wherever the results might differ from
    the engine's, and the caller then computes that point on the engine.
    """

    reads: Sequence[Term]
    results: Sequence[Number]
    check: Number = 0.0

    def __post_init__(self) -> None:
        self.terms = ancestry([*self.results, self.check])
        # These are the user's ops that take only floats, and so could not be expanded.
        self.opaque = [
            op for op in dict.fromkeys(x.op for x in self.terms) if op and not is_primitive(op)
        ]


def forward(
    builder: Builder, steps: Steps, given: Iterable[int], constants: Mapping[int, float]
) -> dict[int, Number]:
    """Run the forward pass symbolically, and return {node: term}. Those `given` are unknowns."""
    values: dict[int, Any] = {x: builder.unknown() for x in given}
    values |= constants
    for node, (op, operands) in steps.items():
        if node not in values:
            values[node] = builder.evaluate(op, [values[x] for x in operands])
    return values


def backward(
    builder: Builder,
    steps: Steps,
    values: Mapping[int, Number],
    grads: dict[int, Number],
    active: Collection[int],
    stops_at_flat_ops: bool = False,
) -> None:
    """Run the backward pass symbolically: extend `grads` to all the `active` nodes.

    Past a flat op, such as a dead ReLU, an infinite gradient becomes 0 × ∞, which the caller's
    check catches. With `stops_at_flat_ops` such an op passes nothing, as on the engine.
    """
    reached: dict[int, Any] = dict.fromkeys(grads, True)
    for node, (op, operands) in reversed(steps.items()):
        if node not in grads:
            continue
        local_grads = builder.local_grads(op, values[node], [values[x] for x in operands])
        is_flat = op.flat or (op is ops.mul and not all(x in active for x in operands))
        for x, local in zip(operands, map(as_number, local_grads)):
            if x in active and not (is_flat and is_exactly(local, 0)):
                flow = grads[node] * local
                if stops_at_flat_ops:
                    passes = reached[node] & (local != 0) if is_flat else reached[node]
                    flow, reached[x] = where(passes, flow, 0.0), reached.get(x, False) | passes
                grads[x] = grads[x] + flow if x in grads else flow


def forward_only(
    inputs: int, constants: Mapping[int, float], steps: Steps, outputs: Sequence[int]
) -> Formula:
    """Return the Formula of a forward pass, from the first `inputs` nodes to the `outputs`.

    Its check is not finite wherever an op is outside its domain.
    """
    with following(builder := Builder()):
        values = forward(builder, steps, range(inputs), constants)
        results = [as_number(values[x]) for x in outputs]
        return Formula(builder.unknowns, results, sum(map(_domain_check, builder.fallible), 0.0))


def _domain_check(term: Any) -> Any:
    """Return a term that is finite unless `term` is outside its op's domain.

    For a quotient only the divisor is tested, since scaling a masked score rightly gives −∞.
    """
    if isinstance(term, Term) and term.op is ops.div and term.operands[1].number is None:
        return where(term.operands[1] != 0, 0.0, math.nan)
    return term


class Routine(Formula):
    """The Formula of a whole Program, from inputs and captured numbers to value and gradient."""

    def __init__(
        self, program: Program, sources: Sequence[int], stops_at_flat_ops: bool = False
    ) -> None:
        steps, output = program.steps, program.results[0]
        self.grads: dict[int, Number] = {output: 1.0}
        with following(builder := Builder()):
            self.values = values = forward(builder, steps, program.leaves, program.constants)
            value, fallible = as_number(values[output]), builder.fallible.copy()
            self.forward_length = builder.count
            active = active_nodes(steps, sources, output)
            backward(builder, steps, values, self.grads, active, stops_at_flat_ops)
            results = [value, *(self.grads.get(x, 0.0) for x in sources)]
            needed = set(ancestry([*results, *map(values.__getitem__, program.checks)]))
            suspects = [x for x in [*fallible, *results] if x in needed or _is_faulty_constant(x)]
            super().__init__(builder.unknowns, results, sum(dict.fromkeys(suspects), 0.0))


def ancestry(results: Sequence[Number]) -> list[Term]:
    """Return the terms that are needed to compute `results`, in the order they were made."""
    found, waiting = set[Term](), list(results)
    for x in waiting:
        if isinstance(x, Term) and x.number is None and x not in found:  # a constant is known
            found.add(x)
            waiting += x.operands
    return sorted(found, key=lambda term: term.index)


def _is_faulty_constant(x: Number) -> bool:
    return isinstance(x, float) and not math.isfinite(x)
