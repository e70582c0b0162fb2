"""A layer in matrix form: z = Wx + b and a = f(z). On a batch, x, z and a have a row a sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import TYPE_CHECKING

import numpy as np

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.quantities import Quantity, Use
from microgrid.scene.grouping import grouped
from microgrid.scene.rules import ChainRule, shares
from microgrid.scene.scene import Unit
from microgrid.scene.tensors import Tensor, same_nodes
from microgrid.symbolic import array_ops
from microgrid.symbolic.arrays import agree, function
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.term import Partial, Term, following, written
from microgrid.symbolic.tidy import Tidy

if TYPE_CHECKING:
    from microgrid.lessons.derivation import Derivation, Stage

Entry = Value | float


class LayerDerivation:
    """The work of filling in a layer's stage with its W, b, x, z and a, and their uses."""

    def __init__(self, derivation: Derivation, stage: Stage) -> None:
        self.derivation, self.stage, self.graph = derivation, stage, derivation.graph
        self.names, self.samples = derivation.names, _by_sample(stage.box.units)
        self.own_mark, self.mark = self.names.of_layer(stage.box)

    def derive(self) -> None:
        stage, neurons = self.stage, self.samples[0]
        z = self._named("z", self._table([[x.z for x in units] for units in self.samples]))
        a = self._named("a", self._table([[x.a for x in units] for units in self.samples]))
        a.box = stage.box
        if self.graph.mode == "reverse":
            z.grad.name = self.names.unique("δ" + self.mark)
        W = self._parameter("W", self._table([unit.weights for unit in neurons], fewest_rows=1))
        b = self._parameter("b", self._table([[unit.bias for unit in neurons]]))
        x = self._inputs()
        stage.quantities += [z, a]
        self._activate(z, a)
        if all(len({tuple(y.inputs) for y in units}) == 1 for units in self.samples):
            self._weigh(z, W, x, b)
        if z.definition is None:
            z.remark = ", from each neuron's own inputs and weights"

    def _named(self, letter: str, tensor: Tensor) -> Quantity:
        """Create the quantity for this use of the layer's x, z or a."""
        return self.derivation.array(tensor, self.names.unique(letter + self.mark))

    def _parameter(self, letter: str, tensor: Tensor) -> Quantity:
        """Return the quantity for a layer's W, b or γ, creating it under `letter` on first use."""
        for x in self.derivation.parameters:
            if _holds(x, tensor):
                return x
        x = self.derivation.array(tensor, self.names.unique(letter + self.own_mark))
        self.derivation.parameters.append(x)
        return x

    def _inputs(self) -> Quantity:
        """Return the layer's input: the previous box's output if that fits, or a new x."""
        derivation = self.derivation
        tensor = self._table([units[0].inputs for units in self.samples])
        before, *others = (derivation.stage_of[edge.source] for edge in self.stage.edges)
        if before.quantities and _holds(before.quantities[-1], tensor):
            return before.quantities[-1]
        users = sum(edge.source is before.box for edge in derivation.scene.edges)
        if before.box.kind == "fold" and before.is_given and users == 1 and not others:
            before.quantities = [derivation.array(tensor, before.box.name, before.box)]
            return before.quantities[0]
        x = self._named("x", tensor)
        x.remark = f", the inputs of {self.stage.box.name}"
        self.stage.quantities.append(x)
        return x

    def _activate(self, z: Quantity, a: Quantity) -> None:
        """Define a = f(z), and add the uses of z and of any learnt slopes γ."""
        units = list(chain(*self.samples))
        symbol, *others = {unit.activation for unit in units}
        symbol, slopes = "f" if others else symbol, np.reshape([x.slope for x in units], z.shape)
        a.definition = function(symbol).of(a.value.number, z.value) if symbol else z.value
        slope = Term(slopes, f"{symbol}′({z.name})", "local") if symbol else Term(1.0)
        self.stage.uses.append(Use(z, a, replace(z.grad, name=""), local=slope))
        extras = [x for unit in self.samples[0] for x in unit.extras]
        if not extras:
            return
        gamma = self._parameter("γ", self._table([extras]))
        if gamma.shape == a.shape[-1:] == (len(gamma.places),):
            across = (self.graph.across(x.activation_members).get(x.extras[0], 0.0) for x in units)
            local = Term(np.reshape(list(across), a.shape), Partial(a.name, gamma.name), "local")
            rule = array_ops.summed_to(gamma.shape, written(ops.mul, a.grad, local))
            flow, origin = Term(rule.number, quantity="grad"), f"by the rule of {symbol}"
            back = rule if self.graph.mode == "reverse" else None
            self.stage.uses.append(Use(gamma, a, flow, local=local, origin=origin, rule=back))

    def _weigh(self, z: Quantity, W: Quantity, x: Quantity, b: Quantity) -> None:
        """Define z = Wx + b, for neurons that take the same inputs, and add its uses."""
        factors = (W.value, x.value)
        if len(x.shape) == 2:
            factors = (x.value, array_ops.transposed(W.value))
        term = written(ops.add, array_ops.product(*factors), b.value)
        if not agree(term.number, z.value.number):
            return
        z.definition = term
        with following(Tidy()):
            back = dict(ChainRule(lambda _, y: y, self.names).back(term, z.grad, z.value))
            for y in (y for y in (W, b, x) if y.places):
                rule = back[y.value]
                flow = Term(rule.number, quantity="grad")
                if self.graph.mode == "forward":
                    rule = signed_sum(shares(term, {y.value: y.grad}, z.value))
                elif y is x:  # the graph has no gradient for plain numbers among the inputs
                    plain = [i for i, node in enumerate(x.of.nodes.flat) if node is None]  # type: ignore[union-attr]
                    x.grad.number.flat[plain] += flow.number.flat[plain]
                self.stage.uses.append(Use(y, z, flow, rule=rule))

    def _table(self, rows: Sequence[Sequence[Entry]], fewest_rows: int = 2) -> Tensor:
        """Make a matrix of these rows, or one vector if they are too few or differ in length."""
        is_matrix = len(rows) >= fewest_rows and len(set(map(len, rows))) == 1
        shape = (len(rows), -1) if is_matrix else (-1,)
        return Tensor.of("", list(chain(*rows)), shape, self.graph.values)


def _by_sample(units: Sequence[Unit]) -> list[list[Unit]]:
    """Arrange a layer's units with a row for each sample and a column for each neuron."""
    uses = grouped(units, lambda unit: unit.neuron).values()
    return [list(filter(None, sample)) for sample in zip_longest(*uses)]


def _holds(x: Quantity, tensor: Tensor) -> bool:
    """Check whether a quantity has the same nodes and numbers as this tensor."""
    is_alike = isinstance(x.of, Tensor) and same_nodes(x.of.nodes, tensor.nodes)
    return is_alike and np.array_equal(x.value.number, tensor.values, equal_nan=True)
