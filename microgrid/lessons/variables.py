"""A number that a person would name, and its uses: the terms of the chain rule.

A *use* is one of the scene's links, with its local gradient as a term and as a formula.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.writing import worked
from microgrid.scene.scene import Box, Link
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.tidy import added, written
from microgrid.symbolic.writer import Line, Maths


@dataclass(eq=False)
class Variable:
    node: Value
    value: Term
    grad: Term
    box: Box | None = None  # None for a parameter, or an entry of a vector
    definition: Term | None = None
    inputs: list[Use] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)  # in the order of the backward pass

    @property
    def name(self) -> str:
        return str(self.value.name)

    @property
    def remark(self) -> str:
        """What to add to a definition that would otherwise seem to do nothing."""
        return ", the branch that where chose" if self.node.op is ops.chosen else ""

    @property
    def why_stopped(self) -> str:
        """What to add to a gradient that leaves out a path."""
        reasons = dict.fromkeys(use.stopped for use in self.uses_in_order if use.stopped)
        return f", as {' and '.join(reasons)}" if reasons else ""

    @property
    def is_root(self) -> bool:
        return self.grad.name == Partial(self.name, self.name)

    @property
    def has_one_path(self) -> bool:
        return len(self.uses) == 1 and not self.other_uses

    @property
    def uses_in_order(self) -> list[Use]:
        return sorted(self.uses, key=lambda use: use.target.node.serial if use.target else 0)

    @cached_property
    def other_uses(self) -> float:
        """The part of the gradient that comes from uses that the scene does not show."""
        flows = [use.link.flow for use in self.uses]
        rest = self.grad.number - sum(flows)
        return rest if flows and abs(rest) > 1e-9 * sum(map(abs, flows)) else 0.0

    @property
    def sum_of_paths(self) -> Term:
        """The gradient, by the chain rule."""
        terms = [use.product for use in self.uses_in_order]
        if self.other_uses:
            terms.append(Term(self.other_uses, "other uses", "grad"))
        return added(terms) if terms else with_numbers(self.grad)


@dataclass(eq=False)
class Use:
    link: Link
    source: Variable
    target: Variable | None = None  # None, like `local`, into a box that gives out a vector
    local: Term | None = None
    formula: Term | None = None  # of the local gradient
    origin: str = ""  # of the local gradient, to be said if it has no formula
    rule: Term | None = None  # for the whole flow, where the target's formula is one of arrays
    jacobian: list[Term] = field(default_factory=list)  # by output, where the rule uses one

    @property
    def has_line(self) -> bool:
        """Whether the local gradient is worked out on a line of its own."""
        return self.local is not None and not self.evident and self.rule is None

    @property
    def evident(self) -> bool:
        """Whether the local gradient is a neuron's weight or input, or 1, and needs no line."""
        return self.local is not None and not self.origin

    @property
    def stopped(self) -> str:
        """Why the flow is 0, where upstream gradient × local gradient would be NaN."""
        if self.target is None or self.local is None or self.link.flow != 0:
            return ""
        if not math.isnan(self.target.grad.number * self.local.number):
            return ""
        if self.link.flat:
            return f"{self.target.name} is flat here and passes no gradient"
        return f"no gradient reaches {self.target.name}"

    @property
    def product(self) -> Term:
        """Upstream gradient × local gradient."""
        if self.rule is not None:
            return self.rule
        if self.target is None or self.local is None or self.stopped:
            return Term(self.link.flow, quantity="grad")
        if self.local.is_constant:
            return self.target.grad
        if self.target.is_root:  # ∂f/∂x = ∂f/∂f × ∂f/∂x would read as a circle
            return self.local
        return written(ops.mul, self.target.grad, self.local)

    def local_lines(self) -> list[Line]:
        if self.has_line:
            return [self.local_line()]
        return [[worked(x), ", by backpropagation inside it"] for x in self.jacobian]

    def local_line(self) -> Line:
        """The local gradient as a formula, then with numbers, and why that formula applies."""
        assert self.local is not None
        line: list[str | Maths] = [worked(self.local, self.formula)]
        if self.formula is None:
            return [*line, f", {self.origin}"]
        for i, reason in enumerate(self.formula.reasons):
            line += [" and " if i else ", since ", reason]
        return line
