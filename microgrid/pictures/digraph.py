"""A scene as DOT: its nodes and edges, and the hints that guide their layout."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import TYPE_CHECKING

from microgrid.pictures.block_layout.fitting import best_layout
from microgrid.pictures.block_layout.placing import Layout
from microgrid.pictures.labels import FONT, POINTS, label
from microgrid.pictures.painter import Painter
from microgrid.pictures.style import CLUSTER_FILL, FINISHED, LINE, RULE, Frame, Style
from microgrid.scene.extent import columns, crowded, skips
from microgrid.scene.scene import Scene

if TYPE_CHECKING:
    import graphviz

_SIDES = {"LR": ("e", "w"), "RL": ("w", "e"), "TB": ("s", "n"), "BT": ("n", "s")}  # out, in
_MANY_EDGES = 400


def to_dot(
    scene: Scene,
    style: Style,
    frame: Frame = FINISHED,
    layout: Layout | None = None,
) -> graphviz.Digraph:
    """Build the DOT graph of one frame. Each box, edge and number has its id from the scene.

    An earlier `layout` can be given, so that nothing moves between frames. A graph whose
    places are fixed says so by `layout=nop2`.
    """
    import graphviz

    painter, direction = Painter(scene, style, frame), style.direction or "LR"
    if painter.plan and not layout:
        layout = best_layout(painter, painter.plan)
    if layout:
        painter.fit_to(layout.fit)
    placed = layout.positions if layout else {}
    font = {"fontname": FONT, "fontsize": str(POINTS)}
    graph = graphviz.Digraph(
        graph_attr=font
        | {
            "rankdir": direction,
            "bgcolor": "white",
            "pad": "0.12",
            "ranksep": "0.3",
            "nodesep": "0.16",
        },
        node_attr=font | {"shape": "box", "margin": "0.06,0.04", "width": "0.62", "height": "0.3"},
        edge_attr=font | {"color": LINE, "arrowsize": "0.65"},
    )

    def node(name: str, **look: str) -> None:
        graph.node(name, id=name, **look | placed.get(name, {}))

    def line(name: str, source: str, target: str, **look: str) -> None:
        graph.edge(source, target, id=name, **look | placed.get(name, {}))

    if len(scene.edges) > _MANY_EDGES:  # settle for a rougher layout, in a fraction of the time
        graph.attr(nslimit="2", mclimit="0.1", splines="line")
    for name in placed:
        if name.startswith("cluster"):
            node(name, label="", style="rounded,filled", fillcolor=CLUSTER_FILL, color=RULE)
    for box in scene.boxes:
        node(box.id, **painter.box(box))
    for edge in scene.edges:
        source, look = edge.source.id, painter.line(edge)
        if edge in painter.far_edges:
            source = f"{edge.id}-source"
            node(source, **painter.repeated_source(edge))
        elif painter.far_edges and not edge.weight:
            look["weight"] = "4"  # so that a long chain runs straight, past repeated sources
        if edge.weight:
            # Labels beside crossing edges are a puzzle. A tag that the edge runs through is not.
            tag = f"{edge.id}-tag"
            node(tag, label=label([painter.tag(edge, edge.weight)]), shape="plain")
            look["tailport"], head = _SIDES[direction]
            line(
                f"{edge.id}-lead", source, tag, **look, arrowhead="none", headport=head, minlen="4"
            )
            source, look["weight"] = tag, "20"
        elif lines := painter.edge_lines(edge):
            look["label"] = label(lines)
            graph.graph_attr["ranksep"] = "0.12"  # a label makes a gap by itself
        line(edge.id, source, edge.target.id, **look)
    if crowded(scene):
        graph.attr(ranksep="0.6")
    if layout:  # the footer is a node then, to cover the part of the picture behind it
        graph.attr(outputorder="edgesfirst", layout="nop2")
        graph.node_attr["fixedsize"] = "shape"
        node("footer", label=label(painter.footer()), style="filled", color="white")
    else:
        graph.attr(label=label(painter.footer()))
        _line_up(graph, scene)
    return graph


def _line_up(graph: graphviz.Digraph, scene: Scene) -> None:
    """Add invisible edges that keep each layer's neurons, inputs and weights in order."""
    column = columns(scene)
    rows: dict[float, dict[str, None]] = defaultdict(dict)
    for edge in scene.edges:
        if edge.weight:
            rows[column[edge.target]][edge.target.id] = None
            rows[column[edge.target] + 0.5][f"{edge.id}-tag"] = None
            if edge.source.kind != "neuron":
                rows[column[edge.source] + 0.25][edge.source.id] = None
    if rows and not skips(scene):
        graph.attr(splines="line")  # none has a box in its way
    for names in rows.values():
        with graph.subgraph(graph_attr={"rank": "same"}) as row:
            for first, second in pairwise(names):
                row.edge(first, second, style="invis", minlen="0")
