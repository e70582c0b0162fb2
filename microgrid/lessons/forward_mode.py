"""The worked solution in forward mode: one pass for each input, and then the derivatives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from microgrid.engine import Value
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage, Table
from microgrid.lessons.forward_pass import preamble
from microgrid.lessons.tangents import OUTSIDE, SEED, Tangents
from microgrid.lessons.update import update_section
from microgrid.lessons.writing import Equation, blanked, given
from microgrid.scene.levels import forward_scene
from microgrid.scene.scene import Scene
from microgrid.scene.wrt import cost_of_modes, listed
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.writer import Line

MOST_PASSES = 64

_METHOD = (
    "A tangent, written with a dot, is a derivative by the input that the pass starts from. That "
    "input's tangent is 1, and every other input's is 0. Work from the inputs on"
)
_RULE = ": each tangent is local gradient × input's tangent, summed over the step's inputs."


class ForwardSolution:
    """The writer of a solution in forward mode, with a pass for each input in `wrt`."""

    def __init__(
        self, scene: Scene, wrt: Sequence[Value], lr: float | None, blank: bool, digits: int
    ) -> None:
        if len(wrt) > MOST_PASSES:
            raise ValueError(
                f"forward mode would take {len(wrt):,} passes, one for each input, and the limit "
                f"is {MOST_PASSES}: choose with wrt, from {listed(scene, wrt)}"
            )
        if lr is not None and len(scene.graph.outputs) > 1:
            raise ValueError("lr lowers one Value: pick one output, or combine them with mg.sum")
        self.graph, self.lr, self.blank, self.digits = scene.graph, lr, blank, digits
        self.derivations = [Derivation(forward_scene(scene, source)) for source in wrt]

    def passages(self) -> list[Passage]:
        first = self.derivations[0]
        subject = Term(name=first.root_name) if len(self.graph.outputs) == 1 else "the outputs"
        kind = "Worksheet" if self.blank else "Worked solution"
        passages = [
            Heading([f"{kind} in forward mode: the derivatives of ", subject], 1),
            *preamble(first),
            Paragraph([_METHOD + ("." if self.blank else _RULE)]),
        ]
        sections: list[tuple[Line, list[Passage]]] = []
        results: list[Line] = []
        for derivation in self.derivations:
            tangents = Tangents(derivation)
            found = [blanked(line) if self.blank else line for line in tangents.results()]
            body = [*self._pass(tangents), Equations(found)]
            sections.append((["Pass for ", tangents.source.value], body))
            results += map(_number_only, found)
        cost = Paragraph([cost_of_modes(self.graph)])
        if len(sections) > 1:
            sections.append((["Derivatives"], [Equations(results), cost]))
        else:
            sections[0][1].append(cost)
        if self.lr is not None:
            rate = given(self.lr, first.names.unique("η"))
            gradients = (self._gradient(Tangents(x)) for x in self.derivations)
            sections.append((["Update"], update_section(gradients, rate, self.digits, self.blank)))
        for number, (title, body) in enumerate(sections, 1):
            passages += [Heading([f"{number}. ", *title]), *body]
        return passages

    def _pass(self, tangents: Tangents) -> Iterator[Passage]:
        """Yield the working of one forward-mode pass.

        At the level of ops it is a table of values beside tangents, and otherwise a list of
        equations.
        """
        derivation = tangents.derivation
        pairs = [
            (stage.value_lines(), list(map(self._or_blank, tangents.lines(stage))))
            for stage in derivation.stages
        ]
        if derivation.scene.level == "ops":
            rows: list[Sequence[Line]] = []
            for values, dots in pairs:
                padding: list[Line] = [[]] * (len(dots) - len(values))
                rows += zip([*padding, *values], [*dots, *[[]] * len(values)])
            yield Table(["Value", "Tangent"], rows)
            return
        lines: list[Line] = []
        for stage, (values, dots) in zip(derivation.stages, pairs):
            box = stage.box
            is_stated = box.kind in ("input", "constant")
            if derivation is self.derivations[0] and not is_stated:
                lines += values
            if not is_stated or derivation.graph.is_reached(box.members):
                lines += dots
        yield Equations(lines)

    def _or_blank(self, line: Line) -> Line:
        """Return the line, with its answer blanked if this is a worksheet.

        Lines that give a starting tangent, or a local gradient with no formula, stay filled in.
        """
        left = line[0].left if isinstance(line[0], Equation) else None
        is_local = left is not None and left.quantity == "local"
        is_told = is_local or any(x in (SEED, OUTSIDE) for x in line if isinstance(x, str))
        return blanked(line) if self.blank and not is_told else line

    def _gradient(self, tangents: Tangents) -> tuple[Term, Term]:
        """Return the input that a pass starts from, and the output's derivative by that input."""
        x, root = tangents.source, tangents.derivation.number(self.graph.root)
        return x.value, replace(root.grad, name=Partial(root.name, x.name))


def _number_only(line: Line) -> Line:
    return [replace(x, formula=None) if isinstance(x, Equation) else x for x in line]
