"""The scene of a model by itself: its shape and its parameters."""

from collections.abc import Iterator, Mapping
from typing import Any

from microgrid.nn import MLP, Layer, Module, Neuron
from microgrid.operation import checking_only
from microgrid.scene.cuts import Cut, by_layers, by_neurons
from microgrid.scene.graph import Graph
from microgrid.scene.inference.folds import Folding
from microgrid.scene.levels import check_detail, first_that_fits
from microgrid.scene.presenters import present
from microgrid.scene.scene import Detail, Scene
from microgrid.scene.structure import Structure
from microgrid.symbolic.text import counted


def build_architecture(
    model: Module, detail: Detail, names: Mapping[str, Any] | None, start: int, stored: bool
) -> Scene:
    """Build the scene of a model by itself, with its neurons or layers and its parameters.

    The model runs on zeros to give a graph, and the numbers that depend on that input are dropped.
    """
    check_detail(detail)
    if detail in ("ops", "blocks") or not isinstance(model, Neuron | Layer | MLP):
        raise ValueError(
            "a Neuron, Layer or MLP can be drawn by itself, by neurons or layers. For anything "
            "else, call the model on a sample and draw its output"
        )
    layer = model.layers[0] if isinstance(model, MLP) else model
    neuron = layer.neurons[0] if isinstance(layer, Layer) else layer
    with checking_only(False):  # zero may be outside the domain of a user's activation
        outputs = model([0.0] * len(neuron.w))
    structure = Structure(Graph(outputs, stored=True), names, start)

    def cuts() -> Iterator[tuple[Cut, bool]]:
        neurons = by_neurons(structure.network)
        if detail != "layers":
            yield neurons, detail == "neurons"
        yield (layers := by_layers(structure.network, neurons)), False
        yield next(Folding(layers, structure).ends()), True

    chosen = first_that_fits(cuts(), structure, False, lambda x: _without_pass(present(x), stored))
    assert chosen is not None
    cut, scene = chosen
    scene.notes = [f"{counted(len(model.parameters()), 'parameter')}.", *cut.notes]
    return scene


def _without_pass(scene: Scene, stored: bool) -> Scene:
    """Remove from the scene every number and flag that depends on the input, and return it.

    The parameters stay, and with `stored` so do their gradients.
    """
    for owner in scene.elements:
        owner.numbers = [
            x for x in owner.numbers if x.kind == "parameter" or (stored and x.of_parameter)
        ]
    for box in scene.boxes:
        box.flag = ""
        box.unit_flags.clear()
    scene.legend = {kind: scene.legend[kind] for kind in ("parameter", "grad")}
    return scene
