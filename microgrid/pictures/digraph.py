"""A scene as DOT: its nodes and edges, and the hints that guide their layout."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

from microgrid.pictures.block_layout.compactness import FULL_DETAIL, Fit
from microgrid.pictures.block_layout.fitting import best_layout
from microgrid.pictures.labels import FONT, POINTS, label
from microgrid.pictures.painter import Attributes, Painter
from microgrid.pictures.style import FINISHED, LINE, Frame, Style
from microgrid.scene.extent import columns, crowded, skips
from microgrid.scene.scene import Scene

if TYPE_CHECKING:
    import graphviz

Positions = Mapping[str, Mapping[str, str]]  # DOT attributes that fix each node and edge, by id

_SIDES = {"LR": ("e", "w"), "RL": ("w", "e"), "TB": ("s", "n"), "BT": ("n", "s")}  # out, in
_MANY_EDGES = 400


def to_dot(
    scene: Scene,
    style: Style,
    frame: Frame = FINISHED,
    positions: Positions | None = None,
    fit: Fit = FULL_DETAIL,
) -> graphviz.Digraph:
    """Build the DOT graph of one frame. Each box, edge and number has its id from the scene.

    `positions` and `fit` reuse an earlier layout, so that nothing moves between frames.
    """
    import graphviz

    painter = Painter(scene, style, frame, fit)
    if painter.plan and not positions:
        layout = best_layout(painter, painter.plan)
        positions, fit = layout.positions, layout.fit
        painter = painter.fitted(fit)
    placed, direction = positions or {}, style.direction or "LR"
    font = {"fontname": FONT, "fontsize": str(POINTS)}
    graph = graphviz.Digraph(
        graph_attr=font | {"rankdir": direction, "bgcolor": "white", "pad": "0.12"},
        node_attr=font | {"shape": "box", "margin": "0.06,0.04", "width": "0.62", "height": "0.3"},
        edge_attr=font | {"color": LINE, "arrowsize": "0.65"},
    )
    graph.attr(ranksep=_column_gap(scene, painter), nodesep="0.16")

    def node(name: str, look: Attributes) -> None:
        graph.node(name, id=name, **look | dict(placed.get(name, {})))

    def line(name: str, source: str, target: str, look: Attributes) -> None:
        graph.edge(source, target, id=name, **look | dict(placed.get(name, {})))

    if len(scene.edges) > _MANY_EDGES:  # settle for a rougher layout, in a fraction of the time
        graph.attr(nslimit="2", mclimit="0.1", splines="line")
    for name in placed:
        if name.startswith("cluster"):
            node(name, painter.cluster())
    for box in scene.boxes:
        node(box.id, painter.box(box))
    for edge in scene.edges:
        source = edge.source.id
        if edge in painter.far_edges:
            source = f"{edge.id}-source"
            node(source, painter.repeated_source(edge))
        if edge.weight:
            # Labels beside crossing edges are a puzzle. A tag that the edge runs through is not.
            tag = f"{edge.id}-tag"
            node(tag, painter.tag(edge))
            tail, head = _SIDES[direction]
            lead = {"arrowhead": "none", "tailport": tail, "headport": head, "minlen": "4"}
            line(f"{edge.id}-lead", source, tag, painter.line(edge) | lead)
            arrow = {"tailport": tail, "weight": "20"}
            line(edge.id, tag, edge.target.id, painter.line(edge) | arrow)
        else:
            look = painter.line(edge) | painter.edge_label(edge)
            if painter.far_edges and edge not in painter.far_edges:
                look["weight"] = "4"  # so that a long chain runs straight, past repeated sources
            line(edge.id, source, edge.target.id, look)
    if positions:  # the footer is a node then, to cover the part of the picture behind it
        graph.attr(outputorder="edgesfirst", layout="nop2")
        node("footer", {"label": label(painter.footer()), "style": "filled", "color": "white"})
    else:
        graph.attr(label=label(painter.footer()))
        _line_up(graph, scene)
    return graph


def _column_gap(scene: Scene, painter: Painter) -> str:
    """Choose the gap between columns, in inches: wide for crossing edges, narrow for labels."""
    if crowded(scene):
        return "0.6"
    if any(not edge.weight and painter.edge_label(edge) for edge in scene.edges):
        return "0.12"
    return "0.3"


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
