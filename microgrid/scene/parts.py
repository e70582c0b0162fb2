"""Which nodes share a box, at each level of detail."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal

from microgrid.engine import Value
from microgrid.scene.neurons import Network, Site
from microgrid.scene.record import Record
from microgrid.scene.scene import Level
from microgrid.symbolic.text import counted, subscript

_SHORT_LOSS = 6  # ops; a loss no longer than this stays open beside the layers


@dataclass(eq=False, slots=True)
class Cluster:
    """Anything that gets a box and is not a single node."""

    kind: Literal["constant", "neuron", "layer", "group"]
    members: list[Value]
    name: str = ""
    operation: str = ""
    holds: Sequence[str] = ()
    sites: Sequence[Site] = ()
    constants: Sequence[float] = ()
    position: int | None = None  # of a constant, among a neuron's inputs


Part = Value | Cluster
Block = tuple[Part, list[Part]]  # a new part, and the old ones that it replaces


@dataclass
class Partition:
    """A graph of parts. The nodes in no part are parameters, which neurons and layers show."""

    level: Level
    inputs: Mapping[Any, Sequence[Part]]  # for each part, in topological order
    notes: list[str] = field(default_factory=list)


def gather(parts: Iterable[Part], kind: Literal["layer", "group"] = "group") -> Cluster:
    """One cluster with all that the parts hold."""
    members, sites, constants = [], list[Site](), list[float]()
    for part in parts:
        if isinstance(part, Value):
            members.append(part)
        else:
            members += part.members
            sites += part.sites
            constants += part.constants
    members.sort(key=attrgetter("serial"))
    return Cluster(kind, members, sites=sites, constants=constants)


def merged(inputs: Mapping[Any, Sequence[Part]], blocks: Iterable[Block]) -> dict[Part, list[Part]]:
    """The graph of the new parts, which must come in topological order."""
    owner: dict[Part, Part] = {}
    graph = {}
    for new, olds in blocks:
        sources: dict[Part, None] = {}
        for old in olds:
            owner[old] = new
            for x in inputs[old]:
                sources[owner[x]] = None
        graph[new] = [x for x in sources if x is not new]
    return graph


def by_ops(record: Record) -> Partition:
    return Partition("ops", record.inputs)


def by_neurons(network: Network) -> Partition:
    """A part for each neuron, for each other op, and for each plain number that a neuron takes."""
    ends = {site.members[-1]: site for site in network.sites}
    inside = {node for site in network.sites for node in site.members[:-1]} | network.parameters
    owner: dict[Value, Part] = {}
    graph: dict[Part, Sequence[Part]] = {}
    samples: dict[tuple[Any, ...], list[Part]] = {}  # the neurons of a layer take the same inputs

    def part_of(x: Value | float, position: int) -> Part:
        if isinstance(x, Value):
            return owner[x]
        name = "x" + subscript(position)
        constant = Cluster("constant", [], name, constants=[float(x)], position=position)
        graph[constant] = ()
        return constant

    for node, inputs in network.record.inputs.items():
        if site := ends.get(node):
            sample = tuple(site.inputs)
            if sample not in samples:
                samples[sample] = [part_of(x, i) for i, x in enumerate(sample)]
            others = (x for member in site.members[1:] for x in network.record.inputs[member])
            sources = samples[sample] + [owner[x] for x in others if x not in inside]
            owner[node] = Cluster("neuron", site.members, sites=[site])
            graph[owner[node]] = sources
        elif node not in inside:
            owner[node] = node
            graph[node] = [owner[x] for x in inputs if x not in inside]
    return Partition("neurons", graph)


def with_loss_folded(neurons: Partition) -> Partition:
    """Every neuron, and one group for all that comes after them."""
    before, loss = _split_off_loss(neurons)
    blocks = [(part, [part]) for part in before] + loss
    notes = [
        f"Folded: {part.operation} of the loss." for part, _ in loss if isinstance(part, Cluster)
    ]
    return Partition("neurons", merged(neurons.inputs, blocks), notes)


def by_layers(network: Network, neurons: Partition) -> Partition:
    """The inputs, each depth's neurons, any ops between two depths, and the loss."""
    before, loss = _split_off_loss(neurons)
    stages: dict[float, list[Part]] = defaultdict(list)
    for part in before:
        if isinstance(part, Cluster):
            stages[part.sites[0].depth if part.sites else 0].append(part)
        else:
            stages[network.depths[part] + 0.5 * bool(part.op)].append(part)
    blocks: list[Block] = []
    for depth, parts in sorted(stages.items()):
        cluster = gather(parts, "layer" if depth and depth % 1 == 0 else "group")
        if cluster.kind == "layer":
            cluster.name = f"layer {depth:.0f}"
        else:
            cluster.operation = counted(len(parts), "op" if depth else "input")
        blocks.append((cluster, parts))
    return Partition("layers", merged(neurons.inputs, blocks + loss))


def _split_off_loss(neurons: Partition) -> tuple[list[Part], list[Block]]:
    """The neurons with all that feeds them, and the rest: as one group, unless it is short."""
    feeding: set[Part] = set()
    for part, inputs in reversed(list(neurons.inputs.items())):
        if part in feeding or isinstance(part, Cluster):
            feeding.add(part)
            feeding.update(inputs)
    before = [part for part in neurons.inputs if part in feeding]
    loss = [part for part in neurons.inputs if part not in feeding]
    if len(loss) <= _SHORT_LOSS:
        return before, [(node, [node]) for node in loss]
    cluster = gather(loss)
    cluster.operation = counted(sum(bool(node.op) for node in loss), "op")
    return before, [(cluster, loss)]
