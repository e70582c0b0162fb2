"""The working of a box that holds vectors: a layer in matrix form, or a fold."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from microgrid.engine import Value
from microgrid.lessons.stages import Stage, Working
from microgrid.lessons.writing import Statement, worked
from microgrid.ops import split_dot
from microgrid.scene.scene import Box, Unit
from microgrid.symbolic.term import Quantity, Term
from microgrid.symbolic.text import digits_to_keep, superscript
from microgrid.symbolic.writer import Line


def forward(stage: Stage, working: Working) -> list[Statement]:
    box = stage.box
    if box.kind != "layer":
        if box is working.scene.boxes[0] and (layer := _next_layer(box, working)):
            rows = [split_dot(units[0].z_node.operand_data)[1] for units in _samples(layer)]
            return [Statement(box.name, rows, least_digits=digits_to_keep)]
        return _of_fold(box, "value", box.name)
    n, samples = _number(box), _samples(box)
    return [
        Statement(f"z{n} = W{n}{_input(stage)} + b{n}", [[u.z for u in row] for row in samples]),
        Statement(f"a{n} = {_applied(box)}", [[u.a for u in row] for row in samples]),
    ]


def entries_by_name(stage: Stage, working: Working) -> list[Line]:
    """Define the names by which later lines use single entries of the box's output."""
    box = stage.box
    vector = Term(name="a" + _number(box) if box.kind == "layer" else box.name)
    return [[worked(x.value), ", from ", vector] for x in working.entries_used(stage)]


def backward(stage: Stage, working: Working) -> list[Statement]:
    box, d = stage.box, f"∂{working.root_name}/∂"
    if box.kind != "layer":
        return _of_fold(box, "grad", d + box.name)
    n, samples = _number(box), _samples(box)
    later = _next_layer(box, working)
    upstream = f"(W{_number(later)})ᵀδ{_number(later)}" if later else f"{d}a{n}"
    slope = f"{_applied(box, '′')} ⊙ " if box.units[0].activation else ""
    statements = [
        Statement(f"δ{n} = {slope}{upstream}", [[u.delta for u in row] for row in samples], "grad")
    ]
    if not later:
        statements.insert(
            0, Statement(upstream, [[u.grad for u in row] for row in samples], "grad")
        )
    over_samples = "Σ " * (len(samples) > 1)
    record, x = working.record, _input(stage)
    formulas = {
        "W": f"δ{n}xᵀ" if x == "x" else f"δ{n}({x})ᵀ",
        "b": f"δ{n}",
        "γ": f"{upstream} ⊙ ∂a{n}/∂γ{n}",
    }
    for name, nodes in parameters(box).items():
        formula = formulas[name[0]]
        elsewhere = any(record.uses[w] > len(samples) for row in nodes for w in row)
        formula = over_samples + formula + " + other uses" * elsewhere
        rows = entries(nodes, record.grads.__getitem__)
        statements.append(Statement(f"{d}{name} = {formula}", rows, "grad"))
    return statements


def parameters(layer: Box) -> dict[str, list[list[Value]]]:
    """A layer's W, b and learnt slopes γ by name, as rows. Plain numbers are no parameters."""
    units = _samples(layer)[0]
    dots = [split_dot(unit.z_node.operands) for unit in units]
    found = {
        "W": [[w for w in weights if isinstance(w, Value)] for weights, _, _ in dots],
        "b": [[b for _, _, b in dots if isinstance(b, Value)]],
        "γ": [[x for unit in units for x in unit.extras]],
    }
    return {letter + _number(layer): rows for letter, rows in found.items() if all(rows)}


def entries(rows: list[list[Value]], number: Callable[[Value], float]) -> list[list[float]]:
    return [list(map(number, row)) for row in rows]


def _of_fold(box: Box, quantity: Quantity, name: str) -> list[Statement]:
    return [Statement(name, [n.entries], quantity) for n in box.numbers if n.kind == quantity]


def _number(layer: Box) -> str:
    return superscript(int(layer.name.split()[-1]))


def _samples(layer: Box) -> Sequence[list[Unit]]:
    """The layer's units, a row for each sample."""
    rows = defaultdict(list)
    for unit in layer.units:
        rows[unit.sample].append(unit)
    return list(rows.values())


def _next_layer(box: Box, working: Working) -> Box | None:
    """The layer that takes a box's output, if neither has to do with any other box."""
    edges = working.scene.edges
    user, *others = [edge.target for edge in edges if edge.source is box] or [box]
    sources = [edge.source for edge in edges if edge.target is user]
    alone = user.kind == "layer" and sources == [box] and not others
    return user if alone and is_fully_connected(user) else None


def is_fully_connected(layer: Box) -> bool:
    """Whether the neurons all take the same inputs. Two models side by side do not."""
    first, *rest = (split_dot(unit.z_node.operand_data)[1] for unit in _samples(layer)[0])
    return all(np.array_equal(first, inputs, equal_nan=True) for inputs in rest)


def _input(stage: Stage) -> str:
    sources = [edge.source for edge in stage.edges]
    if len(sources) == 1 and sources[0].kind == "layer":
        return "a" + _number(sources[0])
    return sources[0].name if len(sources) == 1 else "x" + _number(stage.box)


def _applied(layer: Box, prime: str = "") -> str:
    activations = {unit.activation for unit in layer.units}
    symbol = activations.pop() if len(activations) == 1 else "f"
    return f"{symbol}{prime}(z{_number(layer)})" if symbol else "z" + _number(layer)
