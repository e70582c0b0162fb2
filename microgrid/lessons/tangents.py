"""The lines of forward mode: how each stage's tangents come from those of its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.writing import asked, since, worked
from microgrid.symbolic.arrays import agree
from microgrid.symbolic.factors import signed_sum, times
from microgrid.symbolic.term import Partial, Term, written_form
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
        node, formula = self.graph.source, stage.box.formula
        if stage is self._first and all(node not in x.places for x in stage.quantities):
            seed = next((x for x in self.derivation.parameters if node in x.places), self.source)
            yield [worked(seed.grad), ", the seed"]  # it has no box, so this is its first use
        if formula and formula.tangents:
            *steps, last = formula.tangents
            yield from ([asked(step.symbol, step.formula)] for step in steps)
            tangent = last.symbol if stage.box.node is None else stage.quantities[0].grad
            yield [asked(tangent, last.formula)]
            return
        for x in stage.quantities:
            if x.places:
                yield from self._of_quantity(x, stage)
        for x in stage.entries:
            if x is not self.source:
                yield [asked(x.grad), ", from ", stage.quantities[-1].grad]

    def results(self) -> Iterator[Line]:
        """Yield a line for each output's derivative by the input that the pass starts from."""
        for y in self.derivation.holding(self.graph.outputs):
            derivative = self.derivative(y)
            is_defined = y.box and y.box.kind != "input" and y.grad.name != derivative.name
            yield [asked(derivative, y.grad if is_defined else None)]

    def derivative(self, y: Quantity) -> Term:
        """Return y's tangent under the name ∂y/∂source."""
        return replace(y.grad, name=Partial(y.name, self.source.name))

    def _of_quantity(self, x: Quantity, stage: Stage) -> Iterator[Line]:
        """Yield the lines for one tangent: Σ local gradient × tangent, if that is true of it."""
        uses = sorted(filter(self._counts, x.inputs), key=lambda use: use.position)
        is_whole = uses and x is not self.source and (x.shape or self._has_every_path(stage))
        formula = _sum_for(x, uses) if is_whole else None
        if formula is None:
            yield self._without_formula(x)
            return
        reasons: dict[object, Term] = {}
        for use in uses:
            if use.formula is None:
                yield from use.local_lines()
            else:
                reasons |= {written_form(reason): reason for reason in use.formula.reasons}
        yield [asked(x.grad, formula), *since(reasons.values())]

    def _counts(self, use: Use) -> bool:
        """Check whether a use is written as a term in the sum for a tangent.

        A use that the pass does not reach is written only at the level of ops, and a stopped 0 × ∞
        never.
        """
        x = use.source
        is_written = self.graph.is_reached(x.places) or self.derivation.level == "ops"
        return is_written and not use.cancels(x.grad)

    def _has_every_path(self, stage: Stage) -> bool:
        """Check that each path from the seed into a stage comes through one of its uses.

        A sum that leaves out a path is a false rule, even where that path happens to bring 0.
        """
        graph, members = self.graph, stage.box.members
        if graph.source in members and self.source not in stage.quantities:
            return False
        reached = {x for node in members for x in graph.inputs[node] if x in graph.reached}
        return reached.difference(members) <= {use.source.of for use in stage.uses}

    def _without_formula(self, x: Quantity) -> Line:
        """Return the line for a tangent with no formula, which says where it comes from."""
        reached = [node for node in x.places if node in self.graph.reached]
        if reached == [self.graph.source]:
            return [worked(x.grad), ", the seed"]
        if not reached:
            return [asked(x.grad), "" if x.is_leaf else ", as no tangent reaches it"]
        if x.box and x.box.kind == "input":
            return [worked(x.grad), ", from outside"]
        is_gathered = not x.box and x.definition is None  # as a layer's inputs may be
        return [asked(x.grad), x.remark if is_gathered else ", by forward mode through its ops"]


def _sum_for(x: Quantity, uses: list[Use]) -> Term | None:
    """Write Σ local gradient × tangent over some uses, or None if that is not x's tangent."""
    with np.errstate(all="ignore"):
        products = list(map(_product, uses))
        formula = signed_sum(products)
    sizes = (product.number for product in products)  # they may cancel, and leave only rounding
    return formula if agree(formula.number, x.grad.number, sizes) else None


def _product(use: Use) -> Term:
    """Write local gradient × tangent for one use, simplified."""
    if use.rule is not None:
        return use.rule
    assert use.local is not None
    return times(use.local if use.formula is None else use.formula, use.source.grad)
