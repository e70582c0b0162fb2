"""The gradient or tangent that a pass sends along each link and edge of a scene."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from microgrid.engine import Value
from microgrid.scene.graph import Graph, Mode, shares_through
from microgrid.scene.scene import Box, Edge


def send(
    graph: Graph, boxes: Sequence[Box], derivatives: Mapping[Value, float], mode: Mode = "reverse"
) -> None:
    """Fill in each link's flow, and what its receiver held before it.

    In reverse, `derivatives` are the gradients of the nodes that the pass reaches, and each flows
    from a link's target to its source. Forward they are the tangents, and flow the other way.
    """
    links = [(box, link) for box in reversed(boxes) for link in box.links]
    held = defaultdict[Value | None, float](float)
    shares: dict[Box, dict[Value, float]] = {}
    for box, link in links if mode == "reverse" else reversed(links):
        ends = link.target, link.source
        sender, receiver = ends if mode == "reverse" else ends[::-1]
        if link.local is None and mode == "reverse":
            if box not in shares:
                shares[box] = shares_through(_linked_members(graph, box), graph.edges, derivatives)
            link.flow = shares[box].get(link.source, 0.0)
        elif link.flat or link.local is None or sender is None or sender not in derivatives:
            link.flow = 0.0
        else:
            link.flow = derivatives[sender] * link.local
        link.before = held[receiver]
        held[receiver] = link.after
        if link.edge and link.edge.source.node is link.source:
            link.edge.flow = link.flow


def _linked_members(graph: Graph, box: Box) -> list[Value]:
    """Return the box's nodes that directly use a link's source. In a large fold they are few."""
    sources = {link.source for link in box.links}
    return [node for node in box.members if not sources.isdisjoint(graph.inputs[node])]


def share_out(graph: Graph, edges: Sequence[Edge], grads: Mapping[Value, float]) -> None:
    """Set each edge's `shares`: the gradient that it sends back to each tensor of its source.

    Also set `has_other_uses` on the boxes whose tensors have uses that no edge shows.
    """
    shown = Counter[Value]()
    for target, into in groupby(edges, key=lambda edge: edge.target):
        if not (from_tensors := [edge for edge in into if edge.source.tensors]):
            continue
        shares = shares_through(target.members, graph.edges, grads)
        used = Counter(x for node in target.members for x in graph.inputs[node])
        shown.update(used)
        for edge in from_tensors:
            taken = used.keys() & edge.source.outputs
            flows = {x: shares.get(x, 0.0) for x in taken}
            if edge.flow is not None:  # one of an op's two uses of a number
                flows = dict.fromkeys(taken, edge.flow)
            tensors = (x for x in edge.source.tensors if not taken.isdisjoint(x.places))
            edge.shares = {tensor: tensor.read(flows) for tensor in tensors}
    for box in {edge.source for edge in edges}:
        nodes = (x for tensor in box.tensors for x in tensor.places)
        box.has_other_uses = any(graph.uses[x] > shown[x] for x in nodes)
