"""The lines of forward mode: how each stage's tangents come from those of its inputs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.tensors import TensorVariable
from microgrid.lessons.variables import Use, Variable
from microgrid.lessons.vectors import LayerUse, Vectors, entries
from microgrid.lessons.writing import Equation, Statement, worked
from microgrid.operation import checking_only
from microgrid.symbolic.arrays import agree
from microgrid.symbolic.factors import signed_sum, times
from microgrid.symbolic.term import Partial, Term, as_term, following
from microgrid.symbolic.tidy import Tidy, TooLongError, written
from microgrid.symbolic.writer import Line, Writer

SEED, OUTSIDE = ", the seed", ", from outside"


class Tangents:
    """In a derivation of forward mode, each `grad` is a tangent."""

    def __init__(self, derivation: Derivation, vectors: Vectors) -> None:
        assert derivation.graph.source is not None
        self.derivation, self.vectors, self.graph = derivation, vectors, derivation.graph
        self.source = derivation.variable(derivation.graph.source)
        self._first_use = None if self._source_is_shown() else self._first_user()

    def _source_is_shown(self) -> bool:
        node, derivation = self.source.node, self.derivation
        in_layer = any(node in row for x in self.vectors.parameters for row in x.rows)
        in_array = any(node in tensor.places for tensor in derivation.tensors)
        return in_layer or in_array or any(self.source in x.variables for x in derivation.stages)

    def _first_user(self) -> Stage | None:
        stages, reached = self.derivation.stages, self.graph.reached.keys()
        return next((x for x in stages if not reached.isdisjoint(x.box.members)), None)

    def lines(self, stage: Stage) -> Iterator[Line]:
        box = stage.box
        if stage is self._first_use:
            yield [worked(self.source.grad), SEED]
        if not box.members:
            return
        *steps, last = box.formula.tangents if box.formula and box.formula.tangents else [None]
        yield from ([worked(step.symbol, step.formula)] for step in steps if step)
        for x in stage.variables:
            yield from [[worked(x.grad, last.formula)]] if last else self._of_number(x, stage)
        for y in stage.tensors:
            yield [worked(y.grad, last.formula)] if last else [worked(y.grad), *self._origin(y)]
        if box in self.vectors.layers:
            yield from self._of_layer(self.vectors.layers[box])
        elif stage.is_vector and not stage.tensors:
            yield from self._of_fold(stage)
        for x in self.derivation.entries_used(stage) if stage.is_vector else ():
            if x is not self.source:
                layer = self.vectors.layers.get(box)
                vector = self.derivation.names.of_derivative(layer.a if layer else box.name)
                yield [worked(x.grad), ", from ", Term(name=vector)]

    def results(self) -> Iterator[Line]:
        """Each output's derivative by the source."""
        derivation, left = self.derivation, dict.fromkeys(self.graph.outputs)
        found: list[Variable | TensorVariable] = []
        for x in derivation.tensors.values():
            if x.tensor.places and x.tensor.places.keys() <= left.keys():
                found.append(x)
                left = {node: None for node in left if node not in x.tensor.places}
        for y in (*found, *map(derivation.variable, left)):
            derivative = replace(y.grad, name=Partial(y.name, self.source.name))
            is_step = y.box is not None and y.box.kind != "input"
            is_defined = is_step and y.grad.name != derivative.name
            yield [worked(derivative, y.grad if is_defined else None)]

    # Single numbers

    def _of_number(self, x: Variable, stage: Stage) -> Iterator[Line]:
        if x is self.source:
            yield [worked(x.grad), SEED]
            return
        uses = sorted(filter(self._counts, x.inputs), key=lambda use: use.link.position)
        with np.errstate(all="ignore"):
            terms = list(map(_product, uses))
            formula = signed_sum(terms) if terms else None
        if formula is None or not self._is_whole(x, stage):
            yield [worked(x.grad), *self._origin(x)]
            return
        yield from (use.local_line() for use in uses if use.formula is None and not use.evident)
        reasons = [r for use in uses if use.formula is not None for r in use.formula.reasons]
        line: list[str | Term | Equation] = [worked(x.grad, formula)]
        for i, reason in enumerate({Writer().maths(r): r for r in reasons}.values()):
            line += [" and " if i else ", since ", reason]
        yield line

    def _counts(self, use: Use) -> bool:
        """A tangent of 0 is written out only among single ops, as in a textbook's table."""
        assert use.local is not None
        if math.isnan(use.local.number * use.source.grad.number) and use.link.flow == 0:
            return False
        is_reached = use.source.node in self.graph.reached
        return is_reached or (self.derivation.scene.level == "ops" and use.source.box is not None)

    def _is_whole(self, x: Variable, stage: Stage) -> bool:
        """Whether its uses are all the ways by which the source reaches it."""
        members, reached = stage.box.members, self.graph.reached
        if self.source.node in members and self.source not in stage.variables:
            return False
        taken = {y for node in members for y in self.graph.inputs[node] if y in reached}
        return taken.difference(members) <= {use.source.node for use in stage.uses}

    def _origin(self, x: Variable | TensorVariable) -> Line:
        """Of a tangent that has no formula."""
        nodes = [x.node] if isinstance(x, Variable) else list(x.tensor.places)
        is_given = all(node.op is None for node in nodes)
        reached = [node for node in nodes if node in self.graph.reached]
        if reached == [self.source.node]:
            return [SEED]
        if not reached:
            return [] if is_given else [", as no tangent reaches it"]
        if x.box is not None and x.box.kind == "input":
            return [OUTSIDE]
        return [", by forward mode through its ops"]

    # Layers and folds

    def _of_layer(self, use: LayerUse) -> Iterator[Line]:
        grads, reached = self.graph.grads, self.graph.reached
        rows = [row[0].inputs for row in use.samples]
        terms = []
        if any(x in reached for unit in use.box.units for x in unit.inputs):
            terms.append(use.name_of("W") + self._factor(use.x))
            if use.x not in (layer.a for layer in self.vectors.layers.values()):
                table = [[grads[x] if isinstance(x, Value) else 0.0 for x in row] for row in rows]
                yield [Statement(self._dotted(use.x), table, "grad"), ", the inputs' tangents"]
        seeded = [x for x in use.parameters.values() if any(self.source.node in r for r in x.rows)]
        for x in seeded:
            if use is x.uses[0]:
                table = entries(x.rows, grads.__getitem__)
                yield [Statement(self._dotted(x.name), table, "grad"), SEED]
            if x.letter != "γ":
                terms.append(self._factor(x.name) + (use.x if x.letter == "W" else ""))
        z, a = self._dotted(use.z), self._dotted(use.a)
        slope = f"{use.applied('′')} ⊙ {z}" if use.box.units[0].activation else z
        is_inside = self.source.node in use.box.members
        z_rule = "" if is_inside else " + ".join(terms)
        a_rule = slope if z_rule and all(x.letter != "γ" for x in seeded) else ""
        yield [Statement(z, use.table(lambda unit: grads[unit.z]), "grad", rule=z_rule)]
        yield [Statement(a, use.table(lambda unit: grads[unit.a]), "grad", rule=a_rule)]

    def _of_fold(self, stage: Stage) -> Iterator[Line]:
        if not self.vectors.only_feeds_a_layer(stage.box):
            for number in (x for x in stage.box.numbers if x.kind == "grad"):
                yield [Statement(self._dotted(stage.box.name), [number.entries], "grad")]

    def _dotted(self, name: str) -> str:
        return Writer().maths(Term(name=self.derivation.names.of_derivative(name)))

    def _factor(self, name: str) -> str:
        text = self._dotted(name)
        return f"({text})" if text.startswith("∂") else text


def _product(use: Use) -> Term:
    """Local gradient × tangent, tidied where that gives the same number."""
    assert use.local is not None
    local, tangent = use.local if use.formula is None else use.formula, use.source.grad
    plain = written(ops.mul, local, tangent)
    with suppress(TooLongError), following(Tidy()), checking_only(False):
        tidy = as_term(times(local, tangent))
        if tidy.has_letters and agree(tidy.number, plain.number):
            return tidy
    return plain


def worked_out(line: Sequence[object]) -> Equation | None:
    """The equation on this line, if it works a tangent out from others."""
    first = line[0]
    if not isinstance(first, Equation) or first.formula is None or first.left is None:
        return None
    return first if first.left.quantity == "grad" else None
