"""The working of a box that holds vectors: a layer in matrix form, or a fold."""

from collections.abc import Callable, Sequence

from microgrid.engine import Value
from microgrid.viz.scenes.scene import Box, Unit
from microgrid.viz.text import superscript
from microgrid.viz.working.algebra import Quantity
from microgrid.viz.working.stages import Stage, Working
from microgrid.viz.working.writing import Statement


def forward(stage: Stage) -> list[Statement]:
    box = stage.box
    if box.kind != "layer":
        return _of_fold(box, "value", box.name)
    n, samples = _number(box), _samples(box)
    return [
        Statement(f"z{n} = W{n}{_input(stage)} + b{n}", [[u.z for u in row] for row in samples]),
        Statement(f"a{n} = {_applied(box)}", [[u.a for u in row] for row in samples]),
    ]


def backward(stage: Stage, working: Working) -> list[Statement]:
    box, d = stage.box, f"∂{working.root_name}/∂"
    if box.kind != "layer":
        return _of_fold(box, "grad", d + box.name)
    n, samples = _number(box), _samples(box)
    users = [edge.target for edge in working.scene.edges if edge.source is box]
    chained = len(users) == 1 and users[0].kind == "layer"
    upstream = f"(W{_number(users[0])})ᵀδ{_number(users[0])}" if chained else f"{d}a{n}"
    slope = f"{_applied(box, '′')} ⊙ " if box.units[0].activation else ""
    statements = [
        Statement(f"δ{n} = {slope}{upstream}", [[u.delta for u in row] for row in samples], "grad")
    ]
    if not chained:
        statements.insert(
            0, Statement(upstream, [[u.grad for u in row] for row in samples], "grad")
        )
    over_samples = "Σ " * (len(samples) > 1)
    record, x = working.record, _input(stage)
    for name, nodes in parameters(box).items():
        formula = f"δ{n}" + ("xᵀ" if x == "x" else f"({x})ᵀ") * name.startswith("W")
        elsewhere = any(record.uses[w] > len(samples) for row in nodes for w in row)
        formula = over_samples + formula + " + other uses" * elsewhere
        rows = entries(nodes, record.grads.__getitem__)
        statements.append(Statement(f"{d}{name} = {formula}", rows, "grad"))
    return statements


def parameters(layer: Box) -> dict[str, list[list[Value]]]:
    """A layer's W and b by name, as rows. Plain numbers are no parameters."""
    operands = [unit.z_node.operands for unit in _samples(layer)[0]]
    weights = [[w for w in row[: len(row) // 2] if isinstance(w, Value)] for row in operands]
    biases = [b for *_, b in operands if isinstance(b, Value)]
    found = {"W" + _number(layer): weights, "b" + _number(layer): [biases]}
    return {name: rows for name, rows in found.items() if all(rows)}


def entries(rows: list[list[Value]], number: Callable[[Value], float]) -> list[list[float]]:
    return [list(map(number, row)) for row in rows]


def _of_fold(box: Box, quantity: Quantity, name: str) -> list[Statement]:
    return [Statement(name, [n.entries], quantity) for n in box.numbers if n.kind == quantity]


def _number(layer: Box) -> str:
    return superscript(int(layer.name.split()[-1]))


def _samples(layer: Box) -> Sequence[list[Unit]]:
    """The layer's units, a row for each sample."""
    rows: list[list[Unit]] = []
    seen: dict[tuple[str, int], int] = {}
    for unit in layer.units:
        neuron = unit.index, id(unit.z_node.operands[0])
        seen[neuron] = sample = seen.get(neuron, -1) + 1
        if sample == len(rows):
            rows.append([])
        rows[sample].append(unit)
    return rows


def _input(stage: Stage) -> str:
    sources = [edge.source for edge in stage.edges]
    if len(sources) == 1 and sources[0].kind == "layer":
        return "a" + _number(sources[0])
    return sources[0].name if len(sources) == 1 else "x" + _number(stage.box)


def _applied(layer: Box, prime: str = "") -> str:
    activations = {unit.activation for unit in layer.units}
    symbol = activations.pop() if len(activations) == 1 else "f"
    return f"{symbol}{prime}(z{_number(layer)})" if symbol else "z" + _number(layer)
