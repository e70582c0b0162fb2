"""The worked solution in reverse mode, section by section."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from microgrid import ops
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage, Section, numbered
from microgrid.lessons.forward_pass import forward_pass, preamble, stating
from microgrid.lessons.local_gradients import formulas_across, if_it_equals
from microgrid.lessons.paths import check_by_paths
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.update import update_section
from microgrid.lessons.writing import Equation, asked, worked
from microgrid.scene.scene import Box
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.term import Partial, Term, chained, is_exactly
from microgrid.symbolic.writer import Line

MOST_INPUTS = 5_000  # single numbers, in `wrt`

_CHAIN_RULE = (
    " Each gradient is upstream gradient × local gradient, "
    "summed over the places where the quantity is used."
)


class ReverseSolution:
    """The writer of a solution in reverse mode, for the gradients of `wrt`."""

    def __init__(
        self,
        derivation: Derivation,
        wrt: Sequence[Value] | None,
        lr: float | None,
        blank: bool,
        digits: int,
    ) -> None:
        self.derivation, self.lr, self.blank, self.digits = derivation, lr, blank, digits
        self.root = derivation.number(derivation.graph.root)
        self.has_neurons = any(x.box.kind in ("neuron", "layer") for x in derivation.stages)
        nodes = wrt or self._default_wrt()
        self.wrt, self.needed = derivation.holding(nodes), dependents(derivation.graph.order, nodes)
        if wrt and sum(not x.shape for x in self.wrt) > MOST_INPUTS:
            raise ValueError(
                f"wrt lists {len(wrt):,} Values: give from 1 to {MOST_INPUTS:,}, or leave it out"
            )
        # A network's inputs are data, unless they were asked for.
        self._boxes_are_data = self.has_neurons and not wrt

    def _default_wrt(self) -> list[Value]:
        """Choose what to solve for: a network's parameters, or each input with a box or name."""
        derivation, labels = self.derivation, self.derivation.names.labels
        boxes = derivation.scene.boxes
        if derivation.parameters:
            return [node for x in derivation.parameters for node in x.places]
        if derivation.level == "blocks":
            return [node for box in boxes if box.kind == "input" for node in box.members]
        leaves, known = derivation.graph.leaves, derivation.quantities
        if self.has_neurons:
            is_typed = not any(unit.recorded for box in boxes for unit in box.units)
            data = {box.node for box in boxes if not (is_typed and box.named)}
            return [x for x in leaves if x in known and x not in data]
        return [x for x in leaves if x in known or labels[x]]

    def title(self, kind: str) -> Heading:
        """Write the title of this kind of solution, or else of its worksheet."""
        kind = "Worksheet" if self.blank else kind
        return Heading([f"{kind}: the gradient of ", self.root.value], 1)

    def passages(self) -> list[Passage]:
        title = self.title("Worked solution")
        return [title, *preamble(self.derivation), *numbered(self.sections())]

    def sections(self) -> list[Section]:
        """Write the sections that have something to say, starting with the forward pass."""
        sections = {
            "Forward pass": forward_pass(self.derivation, self.digits),
            "Local gradients": self._local_gradients(),
            "Backward pass": self._backward(),
            "Gradients": self._gradients(),
            "Update": self._update(),
        }
        return [([title], body) for title, parts in sections.items() if (body := list(parts))]

    def is_needed(self, x: Quantity) -> bool:
        """Check whether a quantity lies on a path from one of `wrt` to the output."""
        return not self.needed.isdisjoint(x.places)

    def lines_back(self, lines_of: Callable[[Quantity], list[Line]]) -> list[Line]:
        """List `lines_of(x)` for each needed x, from the output back, with each box's δ."""
        lines: list[Line] = []
        for stage in reversed(self.derivation.stages):
            quantities = stage.quantities if stage.box.tensors else reversed(stage.quantities)
            if needed := list(filter(self.is_needed, quantities)):
                found = [line for x in needed if x is not self.root for line in lines_of(x)]
                lines += stage.with_delta(found)
        return lines

    def _local_gradients(self) -> Iterator[Passage]:
        lines = [
            line
            for stage in self.derivation.stages
            for use in stage.uses
            if self.is_needed(use.source) and not self._is_said_later(use)
            for line in use.local_lines()
        ]
        if lines:
            yield Paragraph(
                ["Differentiate each step by each of its own inputs, and put the numbers in."]
            )
            yield Equations(lines)

    def _is_said_later(self, use: Use) -> bool:
        """Check whether a local gradient is a constant that the backward pass will state anyway."""
        formula = use.formula
        is_constant = formula is not None and formula.is_constant and not formula.reasons
        is_whole = use.product.name == use.source.grad.name
        return self.derivation.level == "blocks" and is_constant and is_whole

    def _backward(self) -> Iterator[Passage]:
        yield Paragraph(["Work from the output back.", "" if self.blank else _CHAIN_RULE])
        if self.has_neurons:
            by_z = Term(name=Partial(self.root.name, "z"))
            yield Paragraph(["For a neuron, ", Equation(Term(name="δ"), by_z), "."])
        if self.blank:
            yield from stating("Write ", self._meanings_of_deltas())
        last = {x for x in self.wrt if not _has_delta(x.box)}
        lines = self.lines_back(
            lambda x: [] if x in last or _is_hidden_activation(x) else self._chain_rule(x)
        )
        yield Equations([[worked(self.root.grad)], *lines] if self.root.box else lines)
        if not self.blank and (deltas := list(self._output_deltas())):
            yield Paragraph(["Put together, the steps down to an output's δ are one formula."])
            yield Equations(deltas)

    def _meanings_of_deltas(self) -> Iterator[Equation]:
        """Yield δ = ∂L/∂z for each box that ends in an activation, as a worksheet needs."""
        for box in self.derivation.scene.boxes:
            if (formula := box.formula) and formula.delta and formula.last is not None:
                by_z = Partial(self.root.name, str(formula.steps[-1].symbol.name))
                yield Equation(formula.delta.symbol, Term(name=by_z))

    def _output_deltas(self) -> Iterator[Line]:
        """Yield each output neuron's δ as one formula, such as the textbook's ŷ(1 − ŷ)(ŷ − y).

        Yield nothing unless the loss is made of single ops that have formulas.
        """
        derivation, graph = self.derivation, self.derivation.graph
        neurons = (x.quantities for x in derivation.stages if x.box.kind == "neuron")
        outputs = {a.of: (z, a) for z, a in neurons if not _is_hidden_activation(a)}
        after = dependents(graph.order, outputs) - outputs.keys()  # type: ignore[arg-type]
        loss = [box for box in derivation.scene.boxes if box.node in after]
        if any(box.kind != "op" for box in loss):
            return
        _, formulas = formulas_across(graph, [x.members[0] for x in loss], derivation.term)
        for z, a in outputs.values():
            slope = z.uses[0].local_formula
            upstream = if_it_equals(a.grad.number, formulas.get(a.of))  # type: ignore[arg-type]
            if slope is None or upstream is None:
                continue
            if self.is_needed(z) and not z.why_stopped:
                yield [worked(z.grad, _times_slope(slope, upstream))]

    def _gradients(self) -> Iterator[Passage]:
        if not self.wrt:
            return
        if self.has_neurons and not self.blank:
            rule = "A weight's gradient is its neuron's δ times its input, and a bias's is δ."
            yield Paragraph([rule])
        lines: list[Line] = []
        for x in self.wrt:
            lines += [[asked(x.grad)]] if _has_delta(x.box) else self._chain_rule(x)
        yield Equations(lines)
        if not self.blank and self.derivation.level == "ops":
            yield from check_by_paths(self.derivation, self.wrt, self.digits)

    def _update(self) -> Iterator[Passage]:
        trained = (x for x in self.wrt if x.is_leaf or not (x.shape or self.derivation.is_inside))
        gradients = [(x.value, x.grad) for x in trained if not (x.box and self._boxes_are_data)]
        if self.lr is not None and gradients:
            yield from update_section(gradients, self.lr, self.derivation.names, self.digits)

    def _chain_rule(self, x: Quantity) -> list[Line]:
        """Write the lines that work out one quantity's gradient."""
        if not x.uses:
            is_outside = x.box and self.derivation.is_inside
            return [[worked(x.grad), ", from outside"] if is_outside else [asked(x.grad)]]
        a, slope = x.uses[0].target, x.uses[0].local
        if a and _is_hidden_activation(a) and slope is not None:
            # δ = f′(z) × Σ δw, with no stop at a
            return [[asked(x.grad, _times_slope(slope, signed_sum(a.shares)))]]
        return x.by_chain_rule()


def _has_delta(box: Box | None) -> bool:
    """Check whether a box has a δ, so that the backward pass must work out its gradient."""
    return bool(box and box.formula and box.formula.delta)


def _times_slope(slope: Term, upstream: Term) -> Term:
    factors = [x for x in (slope, upstream) if not is_exactly(x, 1)]
    return chained(ops.mul, factors or [slope])


def _is_hidden_activation(x: Quantity) -> bool:
    """Check whether x is the output a of neurons that feed only other neurons.

    A solution then goes straight to their δ. Neurons with a learnt slope do not count.
    """
    is_output = x.box and x.box.kind in ("neuron", "layer") and len(x.inputs) == 1
    if not is_output or any(use.stopped for use in x.inputs + x.uses):
        return False
    return bool(x.uses) and all(use.has_rule and not use.origin for use in x.uses)
