"""Cuts through the tree: which parts stay closed, as one box each, at each level of detail."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.scene.neurons import Network
from microgrid.scene.scene import Level
from microgrid.scene.tree import Item, Part, Tree, members_of, unit_of
from microgrid.symbolic.text import counted

SOFTMAXES = ("cross_entropy", "softmax")  # the blocks whose ops say less than their one rule does
_SHORT_LOSS = 6  # ops; a loss no longer than this stays open beside the layers

Inputs = Mapping[Item, Sequence[Item]]  # of each item, in topological order
Merge = tuple[Item, list[Item]]  # a new item, and the old ones that it stands for


@dataclass
class Cut:
    """The graph at one level of detail, with an item for each box.

    A node that is in no item is a parameter, which its neuron or layer shows.
    """

    level: Level
    inputs: Inputs
    notes: list[str] = field(default_factory=list)


def contracted(
    nodes: Mapping[Value, Sequence[Value]], parts: Sequence[Part], hidden: Container[Value] = ()
) -> Inputs:
    """Contract each part to one item, and return each item's inputs in topological order.

    `nodes` maps each node to its inputs. The `hidden` nodes are left out, and a part that would
    make a cycle stays open.
    """
    owner: dict[Value, Item] = {node: part for part in parts for node in part.members}
    inputs: dict[Item, list[Item]] = {}
    for node, sources in nodes.items():
        if node not in hidden:
            item = owner.get(node, node)
            found = inputs[item] = inputs.pop(item, [])  # a part stands where it ends
            found += [owner.get(x, x) for x in sources if x not in hidden]
    for part in parts:
        inputs[part] = [x for x in dict.fromkeys(inputs[part]) if x is not part]
    if _is_in_order(inputs):
        return inputs
    try:
        return {item: inputs[item] for item in graphlib.TopologicalSorter(inputs).static_order()}
    except graphlib.CycleError as error:  # some of a block's work was done in another thread
        torn = set(error.args[1])
        return contracted(nodes, [part for part in parts if part not in torn], hidden)


def _is_in_order(inputs: Inputs) -> bool:
    seen = set[Item]()
    for item, sources in inputs.items():
        if not seen.issuperset(sources):
            return False
        seen.add(item)
    return True


def merged(inputs: Inputs, merges: Iterable[Merge]) -> Inputs:
    """Merge groups of items, and return a dict of each new item's inputs.

    `merges` has (new item, the old items it replaces), in topological order.
    """
    owner: dict[Item, Item] = {}
    graph = {}
    for new, olds in merges:
        owner.update(dict.fromkeys(olds, new))
        sources = {owner[x]: None for old in olds for x in inputs[old]}
        graph[new] = [x for x in sources if x is not new]
    return graph


def by_ops(graph: Graph, tree: Tree) -> Cut:
    """Cut a graph into one item for each node, or for each gate with several outputs."""
    gates = _wide_gates(tree)
    return Cut("ops", contracted(graph.inputs, gates) if gates else dict(graph.inputs.items()))


def _wide_gates(tree: Tree) -> list[Part]:
    """Return the gates with several outputs. A gate with one output is an op like any other."""
    return [part for part in tree.of_kind("gate") if len(part.members) > 1]


def by_neurons(network: Network) -> Cut:
    """Cut a graph into neurons, their plain inputs, softmaxes, and the remaining single nodes."""
    parts = [Part("neuron", list(unit.members), unit=unit) for unit in network.units]
    inside = {node for unit in network.units for node in unit.members}
    softmaxes = [x for x in network.tree.parts.values() if x.block and x.block.name in SOFTMAXES]
    for part in (*softmaxes, *_wide_gates(network.tree)):
        if inside.isdisjoint(part.members):
            parts.append(part)
            inside.update(part.members)
    inputs: dict[Item, Sequence[Item]] = {}
    constants: dict[tuple[Value | float, ...], list[Item]] = {}  # a layer's neurons share them
    for item, sources in contracted(network.graph.inputs, parts, network.parameters).items():
        if unit := unit_of(item):
            sample = tuple(unit.inputs)
            if sample not in constants:
                constants[sample] = _constants(sample)
                inputs |= dict.fromkeys(constants[sample], ())
            sources = [*constants[sample], *sources]
        inputs[item] = sources
    return Cut("neurons", inputs)


def _constants(sample: Sequence[Value | float]) -> list[Item]:
    return [Part("constant", constant=(i, x)) for i, x in enumerate(sample) if isinstance(x, float)]


def with_loss_folded(neurons: Cut) -> Cut:
    """Keep every neuron of a cut, and fold the ops that follow them into one box."""
    before, loss = _split_off_loss(neurons)
    folds = [item for item, _ in loss if isinstance(item, Part) and item.kind == "fold"]
    notes = [f"Folded: {fold.operation} of the loss." for fold in folds]
    merges: list[Merge] = [(item, [item]) for item in before]
    return Cut("neurons", merged(neurons.inputs, merges + loss), notes)


def by_layers(network: Network, neurons: Cut) -> Cut:
    """Merge a cut by neurons into the inputs, the layers, any ops between layers, and the loss."""
    before, loss = _split_off_loss(neurons)
    inputs: list[Item] = []
    stages = defaultdict[tuple[float, int | None], list[Item]](list)  # by depth and by layer
    for item in before:
        if unit := unit_of(item):
            stages[unit.depth, unit.layer].append(item)
        elif neurons.inputs[item] or (isinstance(item, Value) and item.op):
            stages[network.depths[members_of(item)[-1]] + 0.5, None].append(item)
        else:
            inputs.append(item)
    merges: list[Merge] = [(Part("fold", inputs, operation=counted(len(inputs), "input")), inputs)]
    for (_, layer), items in sorted(stages.items()):
        if layer is None:
            merges.append((Part("fold", items, operation=counted(len(items), "op")), items))
        else:
            merges.append((Part("layer", items), items))
    return Cut("layers", merged(neurons.inputs, [x for x in merges + loss if x[1]]))


def _split_off_loss(neurons: Cut) -> tuple[list[Item], list[Merge]]:
    """Split a cut into (the neurons and the items that feed them, the loss after them).

    The loss is a list of merges: one fold of all its items, or each by itself if they are few.
    """
    feeding: set[Item] = set()
    for item, inputs in reversed(list(neurons.inputs.items())):
        if item in feeding or unit_of(item):
            feeding.add(item)
            feeding.update(inputs)
    before = [item for item in neurons.inputs if item in feeding]
    loss = [item for item in neurons.inputs if item not in feeding]
    if len(loss) <= _SHORT_LOSS:
        return before, [(item, [item]) for item in loss]
    fold = Part("fold", loss)
    fold.operation = counted(sum(node.op is not None for node in fold.members), "op")
    return before, [(fold, loss)]
