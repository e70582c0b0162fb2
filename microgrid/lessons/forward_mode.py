"""The worked solution in forward mode: one pass for each input, and then the derivatives."""

from collections.abc import Sequence
from itertools import zip_longest

from microgrid.engine import Value
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import (
    Equations,
    Heading,
    Paragraph,
    Passage,
    Section,
    Table,
    numbered,
)
from microgrid.lessons.forward_pass import preamble
from microgrid.lessons.tangents import Tangents
from microgrid.lessons.update import update_section
from microgrid.lessons.writing import asked
from microgrid.scene.levels import forward_scene
from microgrid.scene.scene import Scene
from microgrid.scene.wrt import cost_of_modes, listed
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Line

MOST_PASSES = 64

_METHOD = (
    "A tangent, written with a dot, is a derivative by the input that the pass starts from. That "
    "input's tangent is 1, and every other input's is 0. Work from the inputs on"
)
_RULE = ": each tangent is local gradient × input's tangent, summed over the step's inputs."


def forward_solution(
    scene: Scene, wrt: Sequence[Value], lr: float | None, blank: bool, digits: int
) -> list[Passage]:
    """Write a solution in forward mode, with a pass for each input in `wrt`."""
    if len(wrt) > MOST_PASSES:
        raise ValueError(
            f"forward mode would take {len(wrt):,} passes, one for each input, and the limit "
            f"is {MOST_PASSES}: choose with wrt, from {listed(scene, wrt)}"
        )
    graph = scene.graph
    if lr is not None and len(graph.outputs) > 1:
        raise ValueError("lr lowers one Value: pick one output, or combine them with mg.sum")
    derivations = [Derivation(forward_scene(scene, source)) for source in wrt]
    first = derivations[0]
    givens = preamble(first)  # before a pass adds its seed to the quantities
    passes = list(map(Tangents, derivations))
    sections: list[Section] = [
        (["Pass for ", x.source.value], pass_of(x, x is passes[0])) for x in passes
    ]
    if len(passes) > 1:
        lines = [
            [asked(x.derivative(y))] for x in passes for y in x.derivation.holding(graph.outputs)
        ]
        sections.append((["Derivatives"], [Equations(lines)]))
    sections[-1][1].append(Paragraph([cost_of_modes(graph)]))
    if lr is not None:
        gradients = (
            (x.source.value, x.derivative(x.derivation.number(graph.root))) for x in passes
        )
        sections.append((["Update"], update_section(gradients, lr, first.names, digits)))
    subject = Term(name=first.root_name) if len(graph.outputs) == 1 else "the outputs"
    kind = "Worksheet" if blank else "Worked solution"
    return [
        Heading([f"{kind} in forward mode: the derivatives of ", subject], 1),
        *givens,
        Paragraph([_METHOD, "." if blank else _RULE]),
        *numbered(sections),
    ]


def pass_of(tangents: Tangents, is_first: bool) -> list[Passage]:
    """Write the working of one pass, and its results.

    At the level of ops it is a table of values beside tangents. Otherwise it is a list of
    equations, and only the first pass has the values.
    """
    stages, results = tangents.derivation.stages, Equations(list(tangents.results()))
    if tangents.derivation.level == "ops":
        rows: list[Sequence[Line]] = []
        for stage in stages:  # a value stands beside its tangent, after any local gradients
            values, dots = stage.value_lines(), list(tangents.lines(stage))
            rows += zip_longest([()] * (len(dots) - len(values)) + values, dots, fillvalue=())
        return [Table([["Value"], ["Tangent"]], rows), results]
    lines: list[Line] = []
    for stage in stages:
        if is_first and not stage.is_stated:
            lines += stage.value_lines()
        if not stage.is_stated or tangents.graph.is_reached(stage.box.members):
            lines += tangents.lines(stage)
    return [Equations(lines), results]
