"""The `mode` and `wrt` arguments: which way a view differentiates, and by which inputs."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, get_args

import numpy as np

from microgrid.engine import Value
from microgrid.scene.graph import Graph, Mode
from microgrid.scene.levels import forward_scene
from microgrid.scene.scene import Scene
from microgrid.symbolic.text import counted, index_text, typeset

_MOST_SUGGESTED = 12

Wrt = Value | np.ndarray | str | Iterable[Value | np.ndarray | str] | None


def check_mode(mode: Mode) -> None:
    if mode not in get_args(Mode):
        raise ValueError(f'mode must be "reverse" or "forward", not {mode!r}')


def one_pass(scene: Scene, mode: Mode, wrt: Wrt) -> Scene:
    """Return the scene unchanged in reverse mode, or its forward-mode copy for the input `wrt`.

    Raise ValueError if reverse mode is given `wrt`, or forward mode has several inputs.
    """
    check_mode(mode)
    if mode == "reverse":
        if wrt is not None:
            raise ValueError(
                'a backward pass gives every gradient: leave wrt out, or add mode="forward"'
            )
        return scene
    if scene.graph.stored:
        raise ValueError('.grad holds no tangents: leave out grads="stored", or mode="forward"')
    source, *others = found = sources(scene, wrt)
    if others:
        raise ValueError(
            f"a forward pass starts from one input: choose it with wrt, from {listed(scene, found)}"
        )
    return forward_scene(scene, source)


def sources(scene: Scene, wrt: Wrt) -> list[Value]:
    """Return the inputs that forward-mode passes start from: those in `wrt`, if it is given.

    The default is the parameters in a scene of neurons or layers, and otherwise every input.
    """
    if wrt is not None:
        return chosen(scene, wrt)
    leaves = scene.graph.leaves
    if scene.level not in ("neurons", "layers"):
        return leaves
    data = {node for box in scene.boxes if box.kind != "layer" for node in box.outputs}
    return [node for node in leaves if node not in data] or leaves


def listed(scene: Scene, nodes: Sequence[Value]) -> str:
    """List the names of the first few nodes, for an error message."""
    names = ", ".join(repr(scene.names[node]) for node in nodes[:_MOST_SUGGESTED])
    rest = len(nodes) - _MOST_SUGGESTED
    return f"{names} and {rest:,} more" if rest > 0 else names


def passes_needed(graph: Graph) -> str:
    """Say how many passes each mode needs to find all of a graph's derivatives."""
    inputs, outputs = len(graph.leaves), len(graph.outputs)
    passes = "1 pass" if inputs == 1 else f"{inputs:,} passes"
    return (
        f"{counted(inputs, 'input')} and {counted(outputs, 'output')}: all derivatives take "
        f"{passes} in forward mode, and {outputs:,} in reverse mode."
    )


def cost_of_modes(graph: Graph) -> str:
    """Explain what one pass gives in each mode, and how many passes this graph needs."""
    return (
        "A forward pass differentiates every output by one input, and a backward pass one output "
        f"by every input. This graph has {passes_needed(graph)}"
    )


def chosen(scene: Scene, wrt: Any) -> list[Value]:
    """Return the nodes that `wrt` stands for, each once, and refuse any that the graph lacks."""
    wrt = scene.counterpart(wrt)
    is_single = isinstance(wrt, str | np.ndarray) or not isinstance(wrt, Iterable)
    given = [wrt] if is_single else list(map(scene.counterpart, wrt))
    if not given:
        raise ValueError("wrt lists 0 Values: give at least one, or leave it out")
    by_name = _by_name(scene) if any(isinstance(x, str) for x in given) else {}
    nodes: list[Value] = []
    for x in given:
        if isinstance(x, str):
            entries = by_name.get(typeset(x)) or by_name.get(_spelt(x), [])
        else:
            entries = _entries(x)
        used = [node for node in entries if node in scene.graph.inputs]
        if not used:
            raise ValueError(
                f"wrt has {x!r:.200}, and {scene.names[scene.graph.root]} was not made from it: "
                "check the name, or leave it out"
            )
        nodes += used
    return list(dict.fromkeys(nodes))


def _entries(x: Any) -> list[Value]:
    entries: list[Any] = x.ravel().tolist() if isinstance(x, np.ndarray) else [x]
    if not all(isinstance(entry, Value) for entry in entries):
        raise TypeError(
            f"wrt takes Values, Arrays or their names, such as model.parameters(), not {x!r:.60}"
        )
    return entries


def _spelt(name: str) -> str:
    """Spell the name of an entry as `_by_name` does: α[0][1] for alpha[0, 1]."""
    array, bracket, index = name.partition("[")
    return typeset(array) + bracket + re.sub(", ?", "][", index)


def _by_name(scene: Scene) -> dict[str, list[Value]]:
    """Return the nodes behind each name that `wrt` may use."""
    names, labels = scene.names, scene.names.labels
    nodes = [
        *labels.explicit,
        *filter(names.has_own_name, scene.graph.leaves),
        *(box.node for box in scene.boxes if box.node is not None),
        *(box.units[0].z for box in scene.boxes if box.kind == "neuron"),
    ]
    found = {} if scene.level == "ops" else names.layer_parameters()
    found |= {names[node]: [node] for node in nodes}
    for tensor in dict.fromkeys(chain(labels.tensors.values(), *(x.tensors for x in scene.boxes))):
        found[name := names.of_tensor(tensor)] = list(tensor.places)
        for node, place in tensor.places.items() if tensor.whole is None else ():
            found[names[node]] = found[name + index_text(place, names.start)] = [node]
    return found
