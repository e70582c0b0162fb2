"""`build_scene`: choosing how much of a graph to show."""

from collections.abc import Iterator
from typing import get_args

from microgrid import ops
from microgrid.scene.boxes import Assembly
from microgrid.scene.extent import readable
from microgrid.scene.folding import Folder
from microgrid.scene.naming import Names
from microgrid.scene.neurons import Network
from microgrid.scene.parts import Partition, by_layers, by_neurons, by_ops, with_loss_folded
from microgrid.scene.record import Record
from microgrid.scene.scene import Detail, Scene
from microgrid.symbolic.text import counted

MOST_BOXES = 2_000  # at a level that was asked for by name
MOST_EDGES = 4_000
MOST_WEIGHTS = 1_000
MOST_ON_A_SCREEN = 200  # boxes; not worth building a larger scene to find that it does not fit
_LONGEST_TERM = 60  # boxes
_MOST_WORKED = 300  # nodes left unfolded: a player scrolls and a page turns
_DEEP = 10  # neurons; a deeper network with only one or two in a layer is drawn as a chain


def build_scene(
    record: Record, names: Names, detail: Detail = "auto", *, worked: bool = False
) -> Scene:
    """What a view shows. A `worked` scene is one that equations will refer to.

    "ops" never folds. "neurons" and "layers" fold the repeats of a batch or a chain where the
    whole would not fit a screen. "auto" takes the finest of them all that fits.

    >>> from microgrid import variables
    >>> a, b = variables(a=2, b=3)
    >>> record = Record(a * b + 1)
    >>> scene = build_scene(record, Names(record))
    >>> [(box.name, box.operation, box.value, box.grad) for box in scene.boxes[1:]]
    [('b', '', 3.0, 2.0), ('v₁', 'a × b', 6.0, 1.0), ('out', '(·) + 1', 7.0, 1.0)]
    """
    check_detail(detail)
    network = Network(record)
    if worked and detail == "auto" and not network.sites and len(record.order) <= _MOST_WORKED:
        detail = "ops"
    if detail in ("neurons", "layers") and not network.sites:
        raise ValueError(
            f'detail="{detail}" needs neurons, and this graph has none. Build them with mg.nn or '
            'mg.dot, or use detail="auto"'
        )
    for partition, last_resort in _choices(detail, network, names):
        if last_resort:
            check_size(partition)
        if last_resort or len(partition.inputs) <= MOST_ON_A_SCREEN:
            scene = Assembly(partition, network, names).scene(worked)
            if last_resort or readable(scene):
                break
    scene.notes = _notes(scene, partition, record, say_level=detail == "auto" and not worked)
    return scene


def _choices(detail: Detail, network: Network, names: Names) -> Iterator[tuple[Partition, bool]]:
    """Partitions from fine to coarse, each with whether to take it even if it does not fit."""
    partition = by_ops(network.record)
    if detail == "ops" or (detail == "auto" and len(network.sites) <= 1):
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


def _notes(scene: Scene, partition: Partition, record: Record, say_level: bool) -> list[str]:
    sentences, size = partition.notes, len(record.order)
    if say_level and (scene.level != "ops" or sentences):
        level = "" if scene.level == "ops" else f", shown as {scene.level}"
        sentences = [f"{counted(size, 'node')}{level}.", *sentences]
        sentences += ['detail="ops" shows them all.'] * (size <= MOST_ON_A_SCREEN)
    notes = [" ".join(sentences)] if sentences else []
    if _shows_softmax_shift(scene):
        notes.append("Softmax subtracts the largest score from each, so that exp cannot overflow.")
        notes.append("Any shift gives the same result, so it counts as a constant.")
    if any(edge.weight and edge.weight.shared for edge in scene.edges):
        notes.append("A shared parameter's gradient is the sum over all its uses.")
    if any(edge.local is None and edge.numbers for edge in scene.edges):
        notes.append("An edge into a fold shows the part of the gradient that comes back along it.")
    return notes


def _shows_softmax_shift(scene: Scene) -> bool:
    """Whether the scene has Σ exp(s − c), where the constant c is the largest of the scores s."""
    shown = {box.node for box in scene.boxes if box.kind == "op"}
    for total in (node for node in shown if node is not None and node.op is ops.total):
        shifted = [x.inputs[0] for x in total.inputs if x.op is ops.exp]
        shifts = {x.operands[1] if x.op is ops.sub and x in shown else None for x in shifted}
        if [type(c) for c in shifts] == [float] and max(x.output for x in shifted) == 0:
            return True
    return False
