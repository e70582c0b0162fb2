"""The gradient or tangent that a pass sends along each link and edge of a scene."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.scene.scene import Box, Edge


def send(graph: Graph, boxes: Sequence[Box]) -> None:
    """Fill in each link's flow, and what its receiver held before it.

    A gradient flows from a link's target to its source, and a tangent the other way.
    """
    links = [link for box in reversed(boxes) for link in box.links]
    is_reverse, held = graph.mode == "reverse", defaultdict[Value | None, float](float)
    for link in links if is_reverse else reversed(links):
        sender, receiver = (link.target, link.source) if is_reverse else (link.source, link.target)
        if link.local is not None and not link.flat and sender in graph.derivatives:
            link.flow = graph.derivatives[sender] * link.local
        link.before = held[receiver]
        held[receiver] = link.after
        if link.edge and link.edge.source.node is link.source:
            link.edge.flow = link.flow


def share_out(graph: Graph, edges: Sequence[Edge]) -> None:
    """Set each edge's `shares`: the gradient that it sends back to each tensor of its source.

    Also set `has_other_uses` on the boxes whose tensors have uses that no edge shows.
    """
    shown = Counter[Value]()
    from_tensors = (edge for edge in edges if edge.source.tensors)
    for target, into in groupby(from_tensors, key=lambda edge: edge.target):
        shares = graph.sent_back(target.members)
        used = Counter(x for node in target.members for x in graph.inputs[node])
        shown.update(used)
        for edge in into:
            taken = used.keys() & edge.source.outputs
            # An edge that has a flow may be one of an op's two uses of a number.
            flows = {x: shares.get(x, 0.0) if edge.flow is None else edge.flow for x in taken}
            tensors = (x for x in edge.source.tensors if not taken.isdisjoint(x.places))
            edge.shares = {tensor: tensor.read(flows) for tensor in tensors}
    for box in {edge.source for edge in edges}:
        box.has_other_uses = any(graph.uses[x] > shown[x] for y in box.tensors for x in y.places)
