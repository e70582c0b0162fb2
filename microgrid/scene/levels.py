"""`View`: choosing how much of a graph to show."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut, by_layers, by_neurons, by_ops, with_loss_folded
from microgrid.scene.extent import readable
from microgrid.scene.graph import Graph
from microgrid.scene.inference.folds import Folder
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.presenters import present
from microgrid.scene.scene import Detail, Scene
from microgrid.scene.tree import Part, Tree
from microgrid.symbolic.text import counted

MOST_BOXES = 2_000  # at a level that was asked for by name
MOST_EDGES = 4_000
MOST_WEIGHTS = 1_000
MOST_ON_A_SCREEN = 200  # boxes; not worth building a larger scene to find that it does not fit
_LONGEST_TERM = 60  # boxes
_MOST_WORKED = 300  # nodes left unfolded: a player scrolls and a page turns
_DEEP = 10  # neurons; a deeper network with only one or two in a layer is drawn as a chain


class View:
    """A graph with its structure and its labels, from which scenes are cut.

    >>> from microgrid import variables
    >>> a, b = variables(a=2, b=3)
    >>> scene = View(Graph(a * b + 1)).scene()
    >>> [(box.name, box.operation, box.value, box.grad) for box in scene.boxes[1:]]
    [('b', '', 3.0, 2.0), ('v₁', 'a × b', 6.0, 1.0), ('out', '(·) + 1', 7.0, 1.0)]
    """

    def __init__(self, graph: Graph, names: Mapping[str, Any] | None = None) -> None:
        self.graph, self.tree, self.labels = graph, Tree(graph), Labels(graph, names)
        self.network = Network(graph, self.tree)

    def scene(self, detail: Detail = "auto", worked: bool = False) -> Scene:
        """A `worked` scene is one that equations will refer to.

        "ops" never folds. "neurons" and "layers" fold the repeats of a batch or a chain where the
        whole would not fit a screen. "auto" takes the finest of them all that fits.
        """
        check_detail(detail)
        has_neurons = bool(self.network.units)
        if (
            worked
            and detail == "auto"
            and not has_neurons
            and len(self.graph.order) <= _MOST_WORKED
        ):
            detail = "ops"
        if detail in ("neurons", "layers") and not has_neurons:
            raise ValueError(
                f'detail="{detail}" needs neurons, and this graph has none. Build them with mg.nn '
                'or mg.dot, or use detail="auto"'
            )
        for cut, last_resort in self._cuts(detail):
            if last_resort:
                check_size(cut)
            if last_resort or len(cut.inputs) <= MOST_ON_A_SCREEN:
                scene = self.present(cut, worked)
                if last_resort or readable(scene):
                    break
        scene.notes = self._notes(scene, cut, say_level=detail == "auto" and not worked)
        return scene

    def present(self, cut: Cut, worked: bool = False) -> Scene:
        return present(Assembly(cut, self.network, self.labels, worked))

    def _cuts(self, detail: Detail) -> Iterator[tuple[Cut, bool]]:
        """From fine to coarse, each with whether to take it even if it does not fit."""
        network, units = self.network, self.network.units
        cut = by_ops(self.graph, self.tree)
        if detail == "ops" or (detail == "auto" and len(units) <= 1):
            yield cut, detail == "ops"
        if units:
            cut = by_neurons(network)
            depth = max(unit.depth for unit in units)
            is_chain = depth > _DEEP and len(units) <= 2 * depth
            if detail != "layers":
                yield cut, False
                most = MOST_BOXES if detail == "neurons" else _LONGEST_TERM
                if network.repeats and (sample := Folder(cut, self.labels).first_term(most)):
                    yield sample, detail == "neurons"
                if not is_chain and (detail == "neurons" or len(units) <= MOST_ON_A_SCREEN):
                    yield with_loss_folded(cut), detail == "neurons"
            if detail == "layers" or not is_chain:
                cut = by_layers(network, cut)
                yield cut, False
        folder = Folder(cut, self.labels)
        if not units and (term := folder.first_term(_LONGEST_TERM)):
            yield term, False
        yield from ((ends, False) for ends in folder.ends())
        yield folder.least(), True

    def _notes(self, scene: Scene, cut: Cut, say_level: bool) -> list[str]:
        sentences, size = cut.notes, len(self.graph.order)
        if say_level and (scene.level != "ops" or sentences):
            level = "" if scene.level == "ops" else f", shown as {scene.level}"
            sentences = [f"{counted(size, 'node')}{level}.", *sentences]
        notes = [" ".join(sentences)] if sentences else []
        blocks = {
            box.node.block for box in scene.boxes if box.kind == "op" and box.node is not None
        }
        if any(block and block.name in ("softmax", "cross_entropy") for block in blocks):
            notes += [
                "Softmax subtracts the largest score from each, so that exp cannot overflow.",
                "Any shift gives the same result, so it counts as a constant.",
            ]
        if any(edge.weight and edge.weight.shared for edge in scene.edges):
            notes.append("A shared parameter's gradient is the sum over all its uses.")
        if any(edge.local is None and edge.numbers for edge in scene.edges):
            notes.append(
                "An edge into a fold shows the part of the gradient that comes back along it."
            )
        return notes


def check_detail(detail: Detail) -> None:
    if detail not in get_args(Detail):
        raise ValueError(f'detail must be "auto", "ops", "neurons" or "layers", not {detail!r}')


def check_size(cut: Cut) -> None:
    """Refuse what Graphviz would take too long over."""
    units = (item.unit for item in cut.inputs if isinstance(item, Part) and item.unit)
    sizes = {
        "boxes": (len(cut.inputs), MOST_BOXES),
        "edges": (sum(map(len, cut.inputs.values())), MOST_EDGES),
        "weights": (sum(len(unit.weights) for unit in units), MOST_WEIGHTS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(
                f'detail="{cut.level}" would show {size:,} {what}, and the limit is '
                f'{limit:,}. Use detail="auto" to fold the graph'
            )
