"""The scene of a model by itself: its shape and its parameters."""

from collections.abc import Mapping
from typing import Any

from microgrid.nn import MLP, Layer, Module, Neuron
from microgrid.operation import checking_only
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut, by_layers, by_neurons
from microgrid.scene.extent import readable
from microgrid.scene.graph import Graph
from microgrid.scene.inference.folds import Folding
from microgrid.scene.levels import MOST_ON_A_SCREEN, check_cut, check_detail
from microgrid.scene.presenters import present
from microgrid.scene.scene import Detail, Number, Scene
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
    network = structure.network

    def assemble(cut: Cut) -> Scene:
        scene = present(Assembly(cut, structure, worked=False))
        _forget_the_pass(scene, stored)
        scene.notes = [f"{counted(len(model.parameters()), 'parameter')}.", *cut.notes]
        return scene

    neurons = by_neurons(network)
    if detail == "neurons":
        check_cut(neurons)
        return assemble(neurons)
    small = detail == "auto" and len(neurons.inputs) <= MOST_ON_A_SCREEN
    if small and readable(scene := assemble(neurons)):
        return scene
    layers = by_layers(network, neurons)
    scene = assemble(layers)
    return scene if readable(scene) else assemble(next(Folding(layers, structure.labels).ends()))


def _forget_the_pass(scene: Scene, stored: bool) -> None:
    """Remove from the scene every number and flag that depends on the input.

    The parameters stay, and with `stored` so do their gradients.
    """

    def lasts(number: Number) -> bool:
        return number.kind == "parameter" or (stored and number.of_parameter)

    for owner in scene.elements:
        owner.numbers = list(filter(lasts, owner.numbers))
    for box in scene.boxes:
        box.flag = ""
        box.unit_flags.clear()
    scene.legend = {kind: scene.legend[kind] for kind in ("parameter", "grad")}
