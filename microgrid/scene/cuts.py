"""Cuts through the tree: which parts stay closed, as one box each, at each level of detail."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from microgrid.engine import Value
from microgrid.scene.graph import Graph, ancestors
from microgrid.scene.grouping import grouped
from microgrid.scene.neurons import Network, parameters_of
from microgrid.scene.scene import Level
from microgrid.scene.tree import Item, Part, Tree, members_of, neuron_part, unit_of
from microgrid.symbolic.text import counted

SOFTMAXES = ("cross_entropy", "softmax")  # the blocks whose ops say less than their one rule does
_SHORT_LOSS = 6  # ops; a loss no longer than this stays open beside the layers

LIMITS = {"boxes": 2_000, "edges": 4_000, "weights": 1_000}  # Graphviz would take too long

Inputs = Mapping[Any, Sequence[Item]]  # of each item, in topological order


@dataclass
class Cut:
    """The graph at one level of detail, with an item for each box.

    A node that is in no item is a parameter, which its neuron or layer shows.
    """

    level: Level
    inputs: Inputs
    notes: list[str] = field(default_factory=list)

    def check_size(self, asked: str) -> None:
        """Refuse a cut that is too large to draw. `asked` is the argument that led to it."""
        units = filter(None, map(unit_of, self.inputs if self.level == "neurons" else ()))
        edges, weights = sum(map(len, self.inputs.values())), sum(len(x.weights) for x in units)
        for size, (what, limit) in zip((len(self.inputs), edges, weights), LIMITS.items()):
            if size > limit:
                raise ValueError(
                    f"{asked} would show {size:,} {what}, and the limit is {limit:,}. "
                    'Use detail="auto" by itself to fold the graph'
                )


def contracted(inputs: Inputs, parts: Iterable[Item], first: Iterable[Item] = ()) -> Inputs:
    """Contract each part to one item, and return each item's inputs in topological order.

    `inputs` maps nodes, or the items of a finer cut, to their inputs. An input that is neither
    among its keys nor in a part is left out, and a part that would make a cycle stays open. The
    order starts with the parts that hold none of the keys, and then the items in `first`.
    """
    closed = [part for part in parts if isinstance(part, Part)]
    owner = {x: part for part in closed for x in (*part.members, *part.children)}
    found: dict[Item, list[Item]] = {part: [] for part in closed}
    inputs = {**dict.fromkeys(first, ()), **inputs}
    for item, sources in inputs.items():
        box = owner.get(item, item)
        gathered = found[box] = found.pop(box, [])  # a part stands where it ends
        gathered += sources
    for box, sources in found.items():
        found[box] = [x for x in map(owner.get, sources, sources) if x in found and x is not box]
    for part in closed:
        found[part] = list(dict.fromkeys(found[part]))
    if _is_in_order(found):
        return found
    try:
        return {item: found[item] for item in graphlib.TopologicalSorter(found).static_order()}
    except graphlib.CycleError as error:  # some of a block's work was done in another thread
        return contracted(inputs, [part for part in closed if part not in error.args[1]])


def _is_in_order(inputs: Inputs) -> bool:
    seen = set[Item]()
    for item, sources in inputs.items():
        if not seen.issuperset(sources):
            return False
        seen.add(item)
    return True


def with_constants(inputs: Inputs, constants_of: Callable[[Item], Sequence[Item]]) -> Inputs:
    """Return `inputs` with the boxes of plain numbers, each placed before its first user."""
    found: dict[Item, Sequence[Item]] = {}
    for item, sources in inputs.items():
        constants = constants_of(item)
        found |= dict.fromkeys(constants, ())
        found[item] = [*sources, *constants]
    return found


def by_ops(graph: Graph, tree: Tree) -> Cut:
    """Cut a graph into one item for each node, or for each gate with several outputs."""
    gates = _wide_gates(tree)
    return Cut("ops", contracted(graph.inputs, gates) if gates else graph.inputs)


def _wide_gates(tree: Tree) -> list[Part]:
    """Return the gates with several outputs. A gate with one output is an op like any other."""
    return [part for part in tree.of_kind("gate") if len(part.members) > 1]


def by_neurons(network: Network) -> Cut:
    """Cut a graph into neurons, their plain inputs, softmaxes, and the remaining single nodes."""
    parts = list(map(neuron_part, network.units))
    inside = {node for unit in network.units for node in unit.members}
    softmaxes = [part for block, part in network.tree.parts.items() if block.name in SOFTMAXES]
    for part in (*softmaxes, *_wide_gates(network.tree)):
        if inside.isdisjoint(part.members):
            parts.append(part)
            inside.update(part.members)
    parameters = parameters_of(network.units)
    nodes = {x: inputs for x, inputs in network.graph.inputs.items() if x not in parameters}
    constants = cache(_constants)  # a layer's neurons share them

    def constants_of(item: Item) -> list[Item]:
        return constants(*unit.inputs) if (unit := unit_of(item)) else []

    return Cut("neurons", with_constants(contracted(nodes, parts), constants_of))


def _constants(*sample: Value | float) -> list[Item]:
    return [Part("constant", constant=(i, x)) for i, x in enumerate(sample) if isinstance(x, float)]


def with_loss_folded(neurons: Cut) -> Cut:
    """Keep every neuron of a cut, and fold the ops that follow them into one box."""
    before, folds = _split_off_loss(neurons)
    notes = [f"Folded: {fold.operation} of the loss." for fold in folds]
    return Cut("neurons", contracted(neurons.inputs, folds, before), notes)


def by_layers(network: Network, neurons: Cut) -> Cut:
    """Merge a cut by neurons into the inputs, the layers, any ops between layers, and the loss."""

    def stage(item: Item) -> tuple[float, int, str]:
        """Return an item's depth, its layer, and the noun for it."""
        if unit := unit_of(item):
            return unit.depth, unit.layer, "layer"
        made = [node for node in members_of(item) if node.op]
        return (network.depths[made[-1]] + 0.5, 0, "op") if made else (0, 0, "input")

    before, folds = _split_off_loss(neurons)
    stages = [
        Part("layer" if noun == "layer" else "fold", items, operation=counted(len(items), noun))
        for (*_, noun), items in sorted(grouped(before, stage).items())
    ]
    order = (item for part in stages for item in part.children)
    return Cut("layers", contracted(neurons.inputs, stages + folds, order))


def _split_off_loss(neurons: Cut) -> tuple[list[Item], list[Part]]:
    """Return the neurons with the items that feed them, and a fold of the rest if that is long."""
    feeding = ancestors(filter(unit_of, neurons.inputs), neurons.inputs.__getitem__)
    sides = grouped(neurons.inputs, feeding.__contains__)
    loss = Part("fold", sides[False])
    loss.operation = counted(sum(node.op is not None for node in loss.members), "op")
    return sides[True], [loss] if len(loss.children) > _SHORT_LOSS else []
