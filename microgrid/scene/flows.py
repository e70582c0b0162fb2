"""What a pass sends along each link of a scene: for the picture, the steps and the solution."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from microgrid.engine import Value
from microgrid.scene.scene import Box

Mode = Literal["reverse", "forward"]


def send(boxes: Sequence[Box], derivatives: Mapping[Value, float], mode: Mode = "reverse") -> None:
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
                shares[box] = shares_through(box.members, derivatives)
            link.flow = shares[box].get(link.source, 0.0)
        elif link.flat or link.local is None or sender is None or sender not in derivatives:
            link.flow = 0.0
        else:
            link.flow = derivatives[sender] * link.local
        link.before = held[receiver]
        held[receiver] = link.after
        if link.edge and link.edge.source.node is link.source:
            link.edge.flow = link.flow


def shares_through(members: Sequence[Value], grads: Mapping[Value, float]) -> dict[Value, float]:
    """The part of each input's gradient that comes back from these nodes."""
    shares = defaultdict[Value, float](float)
    for node in members:
        if node in grads:
            for x, local in node.edges():
                shares[x] += grads[node] * local
    return shares
