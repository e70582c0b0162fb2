"""The equations of the boxes that hold vectors: layers in matrix form, and folds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from microgrid.engine import Value
from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.writing import Statement, worked
from microgrid.ops import split_dot
from microgrid.scene.graph import flow_sizes
from microgrid.scene.scene import Box, Unit
from microgrid.symbolic.arrays import as_number
from microgrid.symbolic.rounding import slopes_by_hand
from microgrid.symbolic.term import Partial, Quantity, Term
from microgrid.symbolic.text import digits_to_keep, rounded
from microgrid.symbolic.writer import Line


@dataclass(eq=False)
class Parameters:
    """A layer's W, its b or its learnt slopes γ, and the uses of the layer that have boxes."""

    letter: str
    name: str
    rows: list[list[Value]]
    uses: list["LayerUse"] = field(default_factory=list)


@dataclass(eq=False)
class LayerUse:
    """The box of a layer, with the names of its vectors."""

    box: Box
    samples: list[list[Unit]]  # a row for each
    z: str
    a: str
    delta: str
    x: str = ""
    defines_x: bool = False  # for want of a box that gives out just these inputs
    parameters: dict[str, Parameters] = field(default_factory=dict)  # by letter

    @property
    def is_fully_connected(self) -> bool:
        """Whether the neurons all take the same inputs, as those of a convolution do not."""
        return all(_same(unit.inputs, row[0].inputs) for row in self.samples for unit in row)

    def name_of(self, letter: str) -> str:
        """Of its W or its b, even where those are plain numbers."""
        return self.parameters[letter].name if letter in self.parameters else letter

    def applied(self, prime: str = "") -> str:
        activations = {unit.activation for unit in self.box.units}
        symbol = activations.pop() if len(activations) == 1 else "f"
        return f"{symbol}{prime}({self.z})" if symbol else self.z

    def table(self, number: Callable[[Unit], float]) -> list[list[float]]:
        return [list(map(number, row)) for row in self.samples]

    def input_table(self) -> list[Sequence[float]]:
        return [split_dot(row[0].operand_data)[1] for row in self.samples]


class Vectors:
    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.graph, self.names = derivation, derivation.graph, derivation.names
        self.parameters: list[Parameters] = []
        self.layers: dict[Box, LayerUse] = {}
        self._feeds: dict[Box, LayerUse] = {}  # a box whose whole output is one layer's whole input
        self._users = Counter(edge.source for edge in derivation.scene.edges)
        for stage in derivation.stages:
            if stage.box.kind == "layer":
                self.layers[stage.box] = self._layer_use(stage)

    def _layer_use(self, stage: Stage) -> LayerUse:
        of_parameters, of_use = self.names.of_layer(stage.box)
        z, a, delta = (self.names.unique(letter + of_use) for letter in "zaδ")
        use = LayerUse(stage.box, _samples(stage.box.units), z, a, delta)
        for letter, rows in _parameter_rows(use.samples[0]).items():
            known = next((x for x in self.parameters if _same_rows(x.rows, rows)), None)
            if known is None:
                known = Parameters(letter, self.names.unique(letter + of_parameters), rows)
                self.parameters.append(known)
            known.uses.append(use)
            use.parameters[letter] = known
        sources = [edge.source for edge in stage.edges]
        if len(sources) == 1 and self._gives_inputs(sources[0], use):
            use.x = self.layers[sources[0]].a if sources[0] in self.layers else sources[0].name
            if self._users[sources[0]] == 1 and use.is_fully_connected:
                self._feeds[sources[0]] = use
        else:
            use.x, use.defines_x = self.names.unique("x" + of_use), True
        return use

    def _gives_inputs(self, source: Box, use: LayerUse) -> bool:
        inputs = [row[0].inputs for row in use.samples]
        if source in self.layers:
            return _same_rows(
                [[unit.a for unit in row] for row in self.layers[source].samples], inputs
            )
        holds_only_inputs = all(node.op is None for node in source.members)
        return holds_only_inputs and self._users[source] == 1 and use.is_fully_connected

    def forward(self, stage: Stage) -> list[Line]:
        box = stage.box
        if use := self.layers.get(box):
            lines = list(self._through_layer(use))
        elif box in self._feeds:
            rows = self._feeds[box].input_table()
            lines = [[Statement(box.name, rows, least_digits=digits_to_keep)]]
        else:
            lines = [[statement] for statement in _of_fold(box, "value", box.name)]
        return lines + self.entries_used(stage)

    def _through_layer(self, use: LayerUse) -> Iterator[Line]:
        values, weighted = self.graph.values, f"{use.name_of('W')}{use.x} + {use.name_of('b')}"
        if use.defines_x:
            yield [Statement(use.x, use.input_table()), f", the inputs of {use.box.name}"]
        yield [Statement(use.z, use.table(lambda unit: values[unit.z]), rule=weighted)]
        yield [Statement(use.a, use.table(lambda unit: values[unit.a]), rule=use.applied())]

    def is_restated(self, box: Box) -> bool:
        """Whether it holds plain numbers, and each box that takes some states its own x."""
        if box.members or box in self._feeds:
            return False
        users = (edge.target for edge in self.derivation.scene.edges if edge.source is box)
        return all(user in self.layers and self.layers[user].defines_x for user in users)

    def only_feeds_a_layer(self, box: Box) -> bool:
        return box in self._feeds

    def entries_used(self, stage: Stage) -> list[Line]:
        use = self.layers.get(stage.box)
        vector = Term(name=use.a if use else stage.box.name)
        return [[worked(x.value), ", from ", vector] for x in self.derivation.entries_used(stage)]

    def backward(self, stage: Stage) -> list[Statement]:
        box, grads, by = stage.box, self.graph.grads, f"∂{self.derivation.root_name}/∂"
        if box not in self.layers:
            return _of_fold(box, "grad", by + box.name)
        use, later = self.layers[box], self._feeds.get(box)
        statements = []
        if later and "W" in later.parameters:
            upstream = f"{_transposed(later.parameters['W'].name)}{later.delta}"
        else:
            upstream = by + use.a
            statements.append(Statement(upstream, use.table(lambda unit: grads[unit.a]), "grad"))
        delta = f"{use.applied('′')} ⊙ {upstream}" if box.units[0].activation else upstream
        rows = use.table(lambda unit: grads[unit.z])
        drift = partial(self._drift_of_deltas, use)
        statements.append(Statement(use.delta, rows, "grad", rule=delta, drift=drift))
        for parameters in use.parameters.values():
            if use is parameters.uses[0]:  # the last that the backward pass comes to
                rows = entries(parameters.rows, grads.__getitem__)
                rule = self._sum_over_uses(parameters, by)
                name, drift = by + parameters.name, partial(self._drift, parameters.rows)
                statements.append(Statement(name, rows, "grad", rule=rule, drift=drift))
        return statements

    def _drift(self, rows: list[list[Value]], digits: int) -> list[list[float]]:
        """Each product in a gradient has two rounded factors, and may be rounded itself."""
        return entries(rows, lambda x: self._flow_sizes[x] * 1.5 * 10.0 ** (1 - digits))

    def _drift_of_deltas(self, use: LayerUse, digits: int) -> list[list[float]]:
        values, grads = self.graph.values, self.graph.grads

        def of_unit(unit: Unit) -> float:
            slope = unit.slope
            if len(unit.activation_members) == 1 and not unit.extras and unit.a.op:
                a, z = (rounded(values[x], digits) for x in (unit.a, unit.z))
                slope = slopes_by_hand(unit.a.op, a, [z, *unit.a.operand_data[1:]])[0]
            ((upstream,),) = self._drift([[unit.a]], digits)
            return upstream * abs(slope) + abs(grads[unit.a] * (slope - unit.slope))

        return use.table(of_unit)

    @cached_property
    def _flow_sizes(self) -> dict[Value, float]:
        return flow_sizes(self.graph.grads, self.graph.edges)

    def terms(self, parameters: Parameters) -> tuple[Term, Term]:
        """Their numbers, and their gradient."""
        values, grads = (
            np.squeeze(entries(parameters.rows, table.__getitem__))
            for table in (self.graph.values, self.graph.grads)
        )
        by = Partial(self.derivation.root_name, parameters.name)
        return Term(as_number(values), parameters.name, "value"), Term(as_number(grads), by, "grad")

    def _sum_over_uses(self, parameters: Parameters, by: str) -> str:
        terms = []
        for use in parameters.uses:
            term = {
                "W": use.delta + _transposed(use.x),
                "b": use.delta,
                "γ": f"{by}{use.a} ⊙ ∂{use.a}/∂{parameters.name}",
            }[parameters.letter]
            terms.append(f"Σ {term}" if len(use.samples) > 1 else term)
        shown = sum(len(use.samples) for use in parameters.uses)
        if any(self.graph.uses[w] > shown for row in parameters.rows for w in row):
            terms.append("other uses")
        return " + ".join(terms)


def entries(rows: list[list[Value]], number: Callable[[Value], float]) -> list[list[float]]:
    return [list(map(number, row)) for row in rows]


def _parameter_rows(units: Sequence[Unit]) -> dict[str, list[list[Value]]]:
    """By letter. Plain numbers are no parameters."""
    found = {
        "W": [[w for w in unit.weights if isinstance(w, Value)] for unit in units],
        "b": [[unit.bias for unit in units if isinstance(unit.bias, Value)]],
        "γ": [[x for unit in units for x in unit.extras]],
    }
    return {letter: rows for letter, rows in found.items() if all(rows)}


def _samples(units: Sequence[Unit]) -> list[list[Unit]]:
    rows, seen = defaultdict(list), Counter[object]()
    for unit in units:
        rows[seen[unit.neuron]].append(unit)
        seen[unit.neuron] += 1
    return list(rows.values())


def _same(a: Sequence[Value | float], b: Sequence[Value | float]) -> bool:
    pairs = zip(a, b)
    return len(a) == len(b) and all(
        x is y or (type(x) is type(y) is float and x == y) for x, y in pairs
    )


def _same_rows(a: Sequence[Sequence[Value | float]], b: Sequence[Sequence[Value | float]]) -> bool:
    return len(a) == len(b) and all(map(_same, a, b))


def _transposed(name: str) -> str:
    return f"{name}ᵀ" if len(name) == 1 else f"({name})ᵀ"


def _of_fold(box: Box, quantity: Quantity, name: str) -> list[Statement]:
    return [Statement(name, [n.entries], quantity) for n in box.numbers if n.kind == quantity]
