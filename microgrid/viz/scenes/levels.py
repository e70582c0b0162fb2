"""`build_scene`: choosing how much of a graph to show."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

from microgrid.engine import Value
from microgrid.viz.scenes.boxes import Assembly
from microgrid.viz.scenes.extent import readable
from microgrid.viz.scenes.folding import Folder
from microgrid.viz.scenes.naming import Names
from microgrid.viz.scenes.neurons import Network
from microgrid.viz.scenes.parts import Partition, by_layers, by_neurons, by_ops, with_loss_folded
from microgrid.viz.scenes.record import Record
from microgrid.viz.scenes.scene import Detail, Scene
from microgrid.viz.text import counted

MOST_BOXES = 2_000  # at a level that was asked for by name
MOST_EDGES = 4_000
MOST_WEIGHTS = 1_000
MOST_ON_A_SCREEN = 200  # boxes; not worth building a larger scene to find that it does not fit
_LONGEST_TERM = 60  # boxes
_FEW_WEIGHTS = 8  # with more, the edges of a network cross too often to follow op by op
_DEEP = 10  # neurons; a deeper network with only one or two in a layer is drawn as a chain


def build_scene(
    root: Value,
    detail: Detail = "auto",
    names: Mapping[str, Any] | None = None,
    *,
    stored: bool = False,
) -> Scene:
    """What a view of `root` shows. `stored` takes the gradients from `.grad`.

    "ops" never folds. "neurons" and "layers" fold the repeats of a batch or a chain where the
    whole would not fit a screen. "auto" takes the finest of them all that fits.

    >>> from microgrid import variables
    >>> a, b = variables(a=2, b=3)
    >>> scene = build_scene(a * b + 1)
    >>> [(box.name, box.operation, box.value, box.grad) for box in scene.boxes[1:]]
    [('b', '', 3.0, 2.0), ('v₁', 'a × b', 6.0, 1.0), ('out', '(·) + 1', 7.0, 1.0)]
    """
    if not isinstance(root, Value):
        hint = "combine several with mg.sum" if isinstance(root, list | tuple) else "the output"
        raise TypeError(f"expected one Value ({hint}), got {type(root).__name__} {root!r:.60}")
    check_detail(detail)
    record = Record(root, stored)
    network, namer = Network(record), Names(record, names)
    if detail in ("neurons", "layers") and not network.sites:
        raise ValueError(
            f'detail="{detail}" needs neurons, and this graph has none. Build them with mg.nn or '
            'mg.dot, or use detail="auto"'
        )
    for partition, last_resort in _choices(detail, network, namer):
        if last_resort:
            check_size(partition)
        if last_resort or len(partition.inputs) <= MOST_ON_A_SCREEN:
            scene = Assembly(partition, network, namer).scene()
            if last_resort or readable(scene):
                break
    scene.notes = _notes(scene, partition, detail, record)
    return scene


def _choices(detail: Detail, network: Network, names: Names) -> Iterator[tuple[Partition, bool]]:
    """Partitions from fine to coarse, each with whether to take it even if it does not fit."""
    partition = by_ops(network.record)
    tangled = len(network.sites) > 1 and sum(len(s.weights) for s in network.sites) > _FEW_WEIGHTS
    if detail == "ops" or (detail == "auto" and not tangled):
        yield partition, detail == "ops"
    if network.sites:
        partition = by_neurons(network)
        depth = max(site.depth for site in network.sites)
        is_chain = depth > _DEEP and len(network.sites) <= 2 * depth
        if detail != "layers":
            yield partition, False
            most = MOST_BOXES if detail == "neurons" else _LONGEST_TERM
            sample = Folder(partition, names.given).first_term(most) if network.repeats else None
            if sample:
                yield sample, detail == "neurons"
            if not is_chain and (detail == "neurons" or len(network.sites) <= MOST_ON_A_SCREEN):
                yield with_loss_folded(partition), detail == "neurons"
        if detail == "layers" or not is_chain:
            partition = by_layers(network, partition)
            yield partition, False
    folder = Folder(partition, names.given)
    if not network.sites and (term := folder.first_term(_LONGEST_TERM)):
        yield term, False
    yield from ((ends, False) for ends in folder.ends())
    yield folder.least(), True


def check_detail(detail: Detail) -> None:
    if detail not in get_args(Detail):
        raise ValueError(f'detail must be "auto", "ops", "neurons" or "layers", not {detail!r}')


def check_size(partition: Partition) -> None:
    """Refuse what Graphviz would take too long over."""
    graph = partition.inputs
    weights = (x for part, x in graph.items() if getattr(part, "kind", "") == "neuron")
    sizes = {
        "boxes": (len(graph), MOST_BOXES),
        "edges": (sum(map(len, graph.values())), MOST_EDGES),
        "weights": (sum(map(len, weights)), MOST_WEIGHTS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(
                f'detail="{partition.level}" would show {size:,} {what}, and the limit is '
                f'{limit:,}. Use detail="auto" to fold the graph'
            )


def _notes(scene: Scene, partition: Partition, detail: Detail, record: Record) -> list[str]:
    notes = []
    if detail == "auto" and (scene.level != "ops" or partition.notes):
        size = counted(len(record.order), "node")
        notes.append(f"{size}{'' if scene.level == 'ops' else f', shown as {scene.level}'}.")
    notes += partition.notes
    if notes and detail == "auto" and len(record.order) <= MOST_ON_A_SCREEN:
        notes.append('detail="ops" shows them all.')
    notes = [" ".join(notes)] if notes else []
    if any(edge.weight and edge.weight.shared for edge in scene.edges):
        notes.append("A shared parameter's gradient is the sum over all its uses.")
    if any(edge.local is None and edge.numbers for edge in scene.edges):
        notes.append("An edge into a fold shows the part of the gradient that comes back along it.")
    return notes
