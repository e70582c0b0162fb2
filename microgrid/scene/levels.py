"""`build_scene`: choosing how much of a graph to show."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args

from microgrid.bridges import translate
from microgrid.core.collection import without_collection
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import (
    LIMITS,
    SOFTMAXES,
    Cut,
    by_layers,
    by_neurons,
    by_ops,
    with_loss_folded,
)
from microgrid.scene.extent import readable
from microgrid.scene.graph import Graph, Outputs
from microgrid.scene.inference.folds import Folding
from microgrid.scene.opening import opened_scene
from microgrid.scene.presenters import present
from microgrid.scene.scene import Detail, Scene
from microgrid.scene.structure import Structure
from microgrid.symbolic.text import counted

_MOST_ON_A_SCREEN = 200  # boxes; not worth building a larger scene to find that it does not fit
_MOST_BESIDE_NAMES = 25  # boxes; among more, the few that the user named are hard to find
_LONGEST_TERM = 60  # boxes
_MOST_WORKED = 300  # nodes left unfolded: a player scrolls and a page turns
_DEEP = 10  # neurons; a deeper network with only one or two in a layer is drawn as a chain

Open = str | Iterable[str]


@without_collection()  # the collector would search a large graph often and in vain
def build_scene(
    outputs: Outputs,
    detail: Detail = "auto",
    names: Mapping[str, Any] | None = None,
    open: Open = (),
    start: int = 0,
    stored: bool | None = False,
    worked: bool = False,
    on_paper: bool = False,
) -> Scene:
    """Build the boxes and edges that a view shows of a graph, at the chosen level of detail.

    A `worked` scene is one that equations will refer to, so every box shows a name.

    "ops" never folds. "neurons" and "layers" fold the repeats of a batch or a chain where the whole
    would not fit a screen. "auto" shows the user's own structure, or else the finest that fits.
    A scene `on_paper` is written out and not drawn, so it has room to open more boxes.
    With `stored` None, the gradients are those in `.grad` if a learner's engine put them there.

    >>> from microgrid import variables
    >>> a, b = variables(a=2, b=3)
    >>> [(x.name, x.operation, x.value, x.grad) for x in build_scene(a * b + 1).boxes[1:]]
    [('b', '', 3.0, 2.0), ('v₁', 'a × b', 6.0, 1.0), ('out', '(·) + 1', 7.0, 1.0)]
    """
    check_detail(detail)
    opened = _as_names(open, detail)
    wants_blocks = detail == "blocks" or bool(opened)
    translation = translate(outputs)
    if isinstance(names, Mapping):
        names = {name: translation.counterpart(thing) for name, thing in list(names.items())}
    if stored and not translation.can_show_stored:
        raise ValueError('this engine keeps its .grad to itself: leave out grads="stored"')
    shows_stored = translation.has_own_gradients if stored is None else stored

    def structure_with(open_gates: bool) -> Structure:
        graph = Graph(translation.outputs, shows_stored, open_gates)
        graph.marks = {node: flag for node, (flag, _) in translation.marks.items()}
        return Structure(graph, names, start)

    structure = structure_with(open_gates=wants_blocks)
    if wants_blocks or not (scene := _scene_of_nodes(structure, detail, worked)):
        if not wants_blocks and structure.tree.of_kind("gate"):
            structure = structure_with(open_gates=True)
        scene = opened_scene(structure, opened, on_paper)
    scene.notes += [note.format(scene.names[x]) for x, (_, note) in translation.marks.items()]
    scene.counterpart = translation.counterpart
    return scene


def forward_scene(scene: Scene, source: Value) -> Scene:
    """Return a scene from `build_scene` in forward mode, with the tangents from `source`."""
    assert scene.seeded is not None
    return scene.seeded(source)


def _scene_of_nodes(structure: Structure, detail: Detail, worked: bool) -> Scene | None:
    """Return the most detailed scene of ops, neurons or layers that `detail` allows and that fits.

    Return None if `detail` is "auto" and the graph is better shown as blocks.
    """
    if detail in ("neurons", "layers") and not structure.network.units:
        raise ValueError(
            f'detail="{detail}" needs neurons, and this graph has none. Build them with mg.nn, '
            'or use detail="auto"'
        )
    if detail == "auto" and _is_written_in_blocks(structure):
        return None
    chosen = first_that_fits(_cuts(structure, detail, worked), structure, worked)
    if chosen is None:
        return None
    cut, scene = chosen
    sentences = cut.notes
    if detail == "auto" and not worked and (cut.level != "ops" or sentences):
        level = "" if cut.level == "ops" else f", shown as {cut.level}"
        sentences = [f"{counted(structure.graph.size, 'node')}{level}.", *sentences]

    def finished(scene: Scene) -> Scene:
        if sentences:
            scene.notes.insert(0, " ".join(sentences))
        scene.seeded = lambda x: finished(present(Assembly(cut, structure.seeded(x), worked)))
        return scene

    return finished(scene)


def first_that_fits(
    cuts: Iterable[tuple[Cut, bool]],
    structure: Structure,
    worked: bool,
    show: Callable[[Assembly], Scene] = present,
) -> tuple[Cut, Scene] | None:
    """Return the first cut that is readable or is a last resort, with its scene, or else None."""
    for cut, last_resort in cuts:
        if last_resort:
            cut.check_size(f'detail="{cut.level}"')
            return cut, show(Assembly(cut, structure, worked))
        # Judged without made-up names, so that a figure and its key come to the same level.
        is_small = len(cut.inputs) <= _MOST_ON_A_SCREEN
        if is_small and readable(scene := show(Assembly(cut, structure, worked=False))):
            return cut, show(Assembly(cut, structure, worked)) if worked else scene
    return None


def _is_written_in_blocks(structure: Structure) -> bool:
    """Check whether the user wrote in arrays or recorded lines, not in ops or neurons."""
    network, names = structure.network, {(x.kind, x.name) for x in structure.tree.parts}
    if any(kind == "array" and name != "softmax" for kind, name in names):
        return True
    if any(len(structure.graph.leaving(x.members)) > 1 for x in structure.tree.of_kind("gate")):
        return True  # only among blocks does it have a Jacobian
    if network.is_recurrent and any(kind == "layer" for kind, _ in names):
        return True
    if network.is_deliberate and len(network.units) > 1 and not network.is_recurrent:
        return False
    return any(kind == "line" or name in SOFTMAXES for kind, name in names)


def _cuts(structure: Structure, detail: Detail, worked: bool) -> Iterator[tuple[Cut, bool]]:
    """Yield the cuts to try, from fine to coarse, each with whether to take it even if too large.

    They stop before the folded cuts if those would hide what the user named.
    """
    graph, network, labels = structure.graph, structure.network, structure.labels
    units = network.units if detail != "auto" or network.is_deliberate else []
    cut = by_ops(graph, structure.tree)
    has_names = any(x.op and x is not graph.root for x in (*labels.scalars, *labels.tensors))
    prefers_blocks = detail == "auto" and (has_names or len(graph.outputs) > 1)
    never_folds = worked and not units and len(graph.order) <= _MOST_WORKED
    drowns_names = has_names and len(cut.inputs) > _MOST_BESIDE_NAMES
    if detail == "ops" or (detail == "auto" and len(units) <= 1 and not drowns_names):
        yield cut, detail == "ops" or (never_folds and not prefers_blocks)
    if prefers_blocks and network.is_recurrent:
        return
    if units:
        cut = by_neurons(network)
        depth = max(unit.depth for unit in units)
        is_chain = depth > _DEEP and len(units) <= 2 * depth
        if detail != "layers":
            yield cut, False
            most = LIMITS["boxes"] if detail == "neurons" else _LONGEST_TERM
            repeats = len(network.uses) < len(units)
            if repeats and (sample := Folding(cut, structure).first_term(most)):
                yield sample, detail == "neurons"
            if not is_chain and (detail == "neurons" or len(units) <= _MOST_ON_A_SCREEN):
                yield with_loss_folded(cut), detail == "neurons"
        if detail == "layers" or not is_chain:
            cut = by_layers(network, cut)
            yield cut, False
    if prefers_blocks:
        return
    folding = Folding(cut, structure)
    if not units and (term := folding.first_term(_LONGEST_TERM)):
        yield term, False
    yield from ((ends, False) for ends in folding.ends())
    yield folding.least(), True


def _as_names(open: Open, detail: Detail) -> list[str]:
    """Check the `open` argument, and return it as a list of names."""
    names = list(open) if isinstance(open, Iterable) and not isinstance(open, str) else [open]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'open takes the names of boxes, as in open=["h"], not {open!r:.60}')
    if names and detail not in ("auto", "blocks"):
        raise ValueError(f'open works on blocks: leave out detail="{detail}"')
    return names


def check_detail(detail: Detail) -> None:
    if detail not in get_args(Detail):
        raise ValueError(
            f'detail must be "auto", "ops", "blocks", "neurons" or "layers", not {detail!r}'
        )
