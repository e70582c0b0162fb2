"""Move many inputs at array speed, by running the recorded graph in place of the function.

The record stands in for the function only if the two agree when every input moves. They do not if
the function takes another branch there, or lets a number out of the graph and back in.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid.checking.subject import Subject, unevenly
from microgrid.engine import Value

FEWEST_INPUTS = 24  # for fewer, calling the function is as quick
MOST_INPUTS = 512  # in one run
MOST_NUMBERS = 10**7  # held at once


def replayed_rises(
    subject: Subject, nodes: Sequence[Value], steps: Mapping[Value, float], noise: float
) -> dict[Value, list[float]]:
    """How the last of `nodes` rises as each input alone steps ahead and back, if a replay tells."""
    if len(steps) < FEWEST_INPUTS or not nodes:
        return {}
    try:
        for direction in (1, -1):
            places = unevenly(steps, direction)
            with subject.moved(places) as moved:
                if not abs(moved.root.data - _replay(nodes, places)) <= noise:
                    return {}
        return dict(_rises(nodes, steps))
    except Exception:  # a step left the domain
        return {}


def _rises(nodes: Sequence[Value], steps: Mapping[Value, float]) -> Iterator[tuple[Value, Any]]:
    count = min(MOST_INPUTS, math.ceil(MOST_NUMBERS / 2 / len(nodes)))
    waiting = iter(steps)
    while leaves := list(itertools.islice(waiting, count)):
        # Two columns for each input, and a last one in which nothing moves.
        table = np.array([[leaf.data] for leaf in leaves]).repeat(2 * len(leaves) + 1, axis=1)
        for i, leaf in enumerate(leaves):
            table[i, 2 * i : 2 * i + 2] += steps[leaf], -steps[leaf]
        outputs = np.broadcast_to(_replay(nodes, dict(zip(leaves, table))), table.shape[1])
        for leaf, rises in zip(leaves, (outputs[:-1] - outputs[-1]).reshape(-1, 2).tolist()):
            if all(map(math.isfinite, rises)):
                yield leaf, rises


def _replay(nodes: Sequence[Value], places: Mapping[Value, Any]) -> Any:
    """The last node's output with some leaves at other places, each a number or an array."""
    known: dict[Any, Any] = dict(places)
    for node in nodes:
        if node.op and not known.keys().isdisjoint(operands := node.operands):
            known[node] = node.op.on_arrays(*map(known.get, operands, node.operand_data))
    return known.get(nodes[-1], nodes[-1].output)
