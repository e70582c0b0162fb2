"""The lines of forward mode: how each stage's tangents come from those of its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from microgrid import ops
from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.quantities import Quantity, Use, since
from microgrid.lessons.writing import asked, worked
from microgrid.symbolic.arrays import agree
from microgrid.symbolic.factors import signed_sum, times
from microgrid.symbolic.term import Partial, Term, written, written_form
from microgrid.symbolic.writer import Line


class Tangents:
    """The writer of one forward-mode pass. In its derivation, each `grad` is a tangent."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.graph = derivation, derivation.graph
        assert self.graph.source is not None
        self.source = derivation.number(self.graph.source)
        reached = (x for x in derivation.stages if self.graph.is_reached(x.box.members))
        self._first = next(reached, None)

    def lines(self, stage: Stage) -> Iterator[Line]:
        """Yield the lines that work out a stage's tangents."""
        node = self.graph.source
        if stage is self._first and all(node not in x.places for x in stage.quantities):
            seed = next((x for x in self.derivation.parameters if node in x.places), self.source)
            yield [worked(seed.grad), ", the seed"]  # it has no box, so this is its first use
        if stage.box.formula and stage.box.formula.tangents:
            *steps, last = stage.box.formula.tangents
            yield from ([asked(step.symbol, step.formula)] for step in steps)
            tangent = last.symbol if stage.box.node is None else stage.quantities[0].grad
            yield [asked(tangent, last.formula)]
            return
        for x in (x for x in stage.quantities if x.places):
            yield from self._of_quantity(x, stage)
        for x in (x for x in stage.entries if x is not self.source):
            yield [asked(x.grad), ", from ", stage.quantities[-1].grad]

    def results(self) -> Iterator[Line]:
        """Yield a line for each output's derivative by the input that the pass starts from."""
        for y in self.derivation.holding(self.graph.outputs):
            derivative = self.derivative(y)
            is_step = y.box is not None and y.box.kind != "input"
            is_defined = is_step and y.grad.name != derivative.name
            yield [asked(derivative, y.grad if is_defined else None)]

    def derivative(self, y: Quantity) -> Term:
        """Return y's tangent under the name ∂y/∂source."""
        return replace(y.grad, name=Partial(y.name, self.source.name))

    def _of_quantity(self, x: Quantity, stage: Stage) -> Iterator[Line]:
        """Yield the lines for one tangent: Σ local gradient × tangent, if each term is known."""
        uses = sorted(filter(self._counts, x.inputs), key=lambda use: use.position)
        with np.errstate(all="ignore"):
            formula = signed_sum(list(map(_product, uses))) if uses else None
        if x is self.source or formula is None or not self._is_whole(x, stage, formula):
            yield self._without_formula(x)
            return
        yield from (line for use in uses if use.formula is None for line in use.local_lines())
        reasons = [r for use in uses if use.formula is not None for r in use.formula.reasons]
        yield [asked(x.grad, formula), *since({written_form(r): r for r in reasons}.values())]

    def _counts(self, use: Use) -> bool:
        """Check whether a use is written as a term in the sum for a tangent.

        A use that the pass does not reach is written only at the level of ops, and a stopped 0 × ∞
        never.
        """
        x = use.source
        if use.local is not None and not x.shape:
            is_stopped = use.flow.number == 0 and np.isnan(use.local.number * x.grad.number)
            if is_stopped:
                return False
        is_reached = self.graph.is_reached(x.places)
        return is_reached or (self.derivation.scene.level == "ops" and x.box is not None)

    def _is_whole(self, x: Quantity, stage: Stage, formula: Term) -> bool:
        """Check whether a formula covers every path by which the pass reaches the quantity x."""
        if x.shape:
            return agree(formula.number, x.grad.number)
        members, reached = stage.box.members, self.graph.reached
        if self.graph.source in members and self.source not in stage.quantities:
            return False
        taken = {y for node in members for y in self.graph.inputs[node] if y in reached}
        return taken.difference(members) <= {use.source.of for use in stage.uses}

    def _without_formula(self, x: Quantity) -> Line:
        """Return the line for a tangent with no formula, which says where it comes from."""
        reached = [node for node in x.places if node in self.graph.reached]
        if reached == [self.graph.source]:
            return [worked(x.grad), ", the seed"]
        if not reached:
            return [asked(x.grad), "" if x.is_leaf else ", as no tangent reaches it"]
        if x.box is not None and x.box.kind == "input":
            return [worked(x.grad), ", from outside"]
        is_gathered = x.box is None and x.definition is None  # as a layer's inputs may be
        return [asked(x.grad), x.remark if is_gathered else ", by forward mode through its ops"]


def _product(use: Use) -> Term:
    """Write local gradient × tangent for one use, simplified if that keeps the same number."""
    if use.rule is not None:
        return use.rule
    assert use.local is not None
    factors = use.local if use.formula is None else use.formula, use.source.grad
    plain, tidy = written(ops.mul, *factors), times(*factors)
    return tidy if agree(tidy.number, plain.number) else plain
