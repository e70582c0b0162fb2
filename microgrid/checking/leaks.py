"""Find dropped gradient and branches, by comparing the graph with that of a call nearby.

A number taken out with `.data` or `.detach()` comes back as a constant. If a constant differs when
an input moves, the gradient that should have flowed through it was dropped. If anything else
differs, the function took another branch.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.checking.differences import ROUNDING, TOLERANCE, or_nan, usual_step
from microgrid.checking.flat_graph import CONSTANT, FlatGraph, concatenate
from microgrid.checking.function import Function
from microgrid.derivatives.replay import replay
from microgrid.engine import Value

FEWEST_TO_HALVE = 8


class Change(NamedTuple):
    """How the constants changed when some inputs moved."""

    edges: np.ndarray
    shifts: np.ndarray
    output: float


def compare(function: Function, graph: FlatGraph, places: Mapping[Value, float]) -> Change | None:
    """Call the function with inputs moved to `places`, and return how the constants changed.

    Return None if the call failed or took another branch.
    """
    try:
        nodes = function.record(places).made
    except Exception:  # the step left the domain
        return None
    operands = [node.operand_data for node in nodes]
    if list(map(len, operands)) != graph.arities:
        return None
    for op, node, numbers in zip(graph.ops, nodes, operands):
        if node.op is not op or ops.TABLE.get(op.name) is not op:  # a user's op may hide a number
            output = or_nan(op.evaluate, *numbers)
            if math.isfinite(node.output) and output != node.output:
                return None

    found = concatenate(operands)
    outputs = np.array([places.get(x, x.output) for x in graph.inputs + nodes])
    expected = np.where(graph.sources == CONSTANT, graph.numbers, outputs[graph.sources])
    edges = np.flatnonzero((found != expected) & ~(np.isnan(found) & np.isnan(expected)))
    if (graph.sources[edges] != CONSTANT).any():
        return None
    return Change(edges, found[edges] - expected[edges], nodes[-1].data)


def suspect_inputs(function: Function, graph: FlatGraph) -> set[Value]:
    """Return the inputs that may sit at a branch or drop gradient, found by bisection."""

    def search(inputs: list[Value]) -> list[Value]:
        if len(inputs) < FEWEST_TO_HALVE:
            return inputs
        halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
        suspects = [half for half in halves if not _is_self_contained(function, graph, half)]
        if len(suspects) != 1 and len(inputs) < 8 * FEWEST_TO_HALVE:
            return inputs  # suspects are too common here for halving to pay
        return [x for half in suspects for x in search(half)] if suspects else inputs

    return set() if _is_self_contained(function, graph, graph.inputs) else set(search(graph.inputs))


def _is_self_contained(function: Function, graph: FlatGraph, inputs: list[Value]) -> bool:
    """Whether these inputs can move without taking another branch or dropping gradient."""
    for direction in (1, -1):
        places = {
            x: x.data + direction * usual_step(x.data) * (1.5 + math.sin(i) / 2)  # no two cancel
            for i, x in enumerate(inputs, 1)
        }
        change = compare(function, graph, places)
        if change is None:
            return False
        if change.edges.size:
            # Changes that cancel are harmless. One that a zero merely hides may mark a branch.
            effects, dropped = _effects(graph, change, tolerance=0.0)
            if dropped or not effects.all():
                return False
            output = replay(graph.nodes, places, _evaluate).get(graph.nodes[-1], graph.output)
            if not abs(output - change.output) <= graph.noise:
                return False
    return True


def find_leak(function: Function, graph: FlatGraph, x: Value) -> tuple[float, int]:
    """Return how much of x's gradient bypasses the graph, and the edge that drops the most.

    The amount is 0 if none does, or if two step sizes disagree about it, as at a jump.
    """
    amounts = []
    for share in (1, -0.3, 0.3, -1):
        step = share * usual_step(x.data)
        if change := compare(function, graph, {x: x.data + step}):
            effects, dropped = _effects(graph, change, TOLERANCE)
            amounts.append(dropped / step)
            if len(amounts) == 2:
                if dropped and math.isclose(*amounts, rel_tol=0.01):
                    return amounts[0], change.edges[abs(effects).argmax()]
                break
    return 0.0, 0


def _effects(graph: FlatGraph, change: Change, tolerance: float) -> tuple[np.ndarray, float]:
    """Return how far each changed constant moves the output, and their total.

    The total is 0 if they cancel to within `tolerance` and rounding, as when a softmax subtracts
    its largest score.
    """
    targets = graph.targets[change.edges]
    shifts = graph.local_grads[change.edges] * change.shifts
    effects = graph.grads[targets] * shifts
    rounding = 100 * ROUNDING * (graph.uncancelled[targets] @ abs(shifts))
    total = effects.sum()
    return effects, total if abs(total) > tolerance * abs(effects).sum() + rounding else 0.0


def _evaluate(node: Any, operands: list[float]) -> float:
    """Recompute a node's value from new operands."""
    return or_nan(node.op.evaluate, *operands)
