"""What a derivation is made of: quantities, and their uses, which are the chain rule's terms.

Reverse mode groups the uses by their source, and forward mode by their target.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.engine import Value
from microgrid.lessons.writing import Equation, asked, since, worked
from microgrid.scene.scene import Box, Edge
from microgrid.scene.tensors import Tensor
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.term import Partial, Term, added, written
from microgrid.symbolic.writer import Line


@dataclass(eq=False)
class Quantity:
    """A number, a vector or a matrix that a person would name."""

    of: Value | Tensor
    value: Term
    grad: Term  # in forward mode, its tangent
    box: Box | None = None  # None for a parameter, or an entry of an array
    definition: Term | None = None
    remark: str = ""  # words that follow the definition, or take its place
    inputs: list[Use] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)  # in the order of the backward pass
    uses_in_order: list[Use] = field(default_factory=list)  # of the forward pass

    @property
    def name(self) -> str:
        return str(self.value.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def places(self) -> dict[Value, tuple[int, ...]]:
        """The index of each of the quantity's nodes.

        Entries that are plain numbers are left out.
        """
        return {self.of: ()} if isinstance(self.of, Value) else self.of.places

    @property
    def is_leaf(self) -> bool:
        return all(node.op is None for node in self.places)

    @property
    def is_root(self) -> bool:
        return self.grad.name == Partial(self.name, self.name)

    @cached_property
    def other_uses(self) -> Term | None:
        """The part of the gradient from uses that the scene does not show, or else None.

        The quantity must have a use that it does show.
        """
        with np.errstate(all="ignore"):
            rest = self.grad.number - self.uses[-1].after
            size = np.max(sum(abs(use.flow.number) for use in self.uses))
            matters = np.any(abs(rest) > 1e-9 * size)
        return Term(rest, "other uses", "grad") if matters else None

    @property
    def why_stopped(self) -> str:
        """A clause that says why the gradient leaves out a path, or "" if it leaves out none."""
        reasons = dict.fromkeys(use.stopped for use in self.uses_in_order if use.stopped)
        return f", as {' and '.join(reasons)}" if reasons else ""

    @property
    def value_line(self) -> Line:
        return [worked(self.value, self.definition), self.remark]

    @property
    def shares(self) -> list[Term]:
        """The formulas that add up to the gradient: one for each use, and any other uses."""
        terms = [use.product for use in self.uses_in_order]
        return terms if self.other_uses is None else [*terms, self.other_uses]

    def by_chain_rule(self) -> list[Line]:
        """Return the lines that work out the gradient from its uses.

        A use with no rule first gets a line that states its share.
        """
        uses, terms, lines = self.uses_in_order, self.shares, []
        for i, use in enumerate(uses):
            if not use.has_rule:
                if len(terms) == 1:
                    return [use.stated_as(self.grad)]
                name = self.grad.name._replace(which=f"use {i + 1}")  # type: ignore[union-attr]
                terms[i] = replace(use.flow, name=name)
                lines.append(use.stated_as(terms[i]))
        formula, flows = signed_sum(terms), [use.flow for use in uses] + terms[len(uses) :]
        if formula.name == self.grad.name:
            return [[asked(self.grad), ", its local gradient"]]
        numbers = added(flows) if self.shape and len(flows) > 1 else None
        equation = Equation(self.grad, formula, self.grad, numbers=numbers, is_asked=True)
        return [*lines, [equation, self.why_stopped, *_skip_connection(uses)]]


@dataclass(eq=False)
class Use:
    """One term of the chain rule: the gradient that goes back from `target` to its input `source`.

    That `flow` is upstream gradient × `local`, or for arrays it is given by a `rule`.
    """

    source: Quantity
    target: Quantity | None  # None if its box gives out several
    flow: Term
    edge: Edge | None = None
    local: Term | None = None  # the local gradient, or a Jacobian
    formula: Term | None = None  # of `local`
    origin: str = ""  # where `local` comes from, in words; empty if it gets no line of its own
    rule: Term | None = None
    position: int = 0  # of the source, among the operands of one op
    flat: bool = False  # whether it lets no gradient through, not even an infinite one
    entries: list[Use] = field(default_factory=list)  # the uses of an array's single entries
    before: Any = 0.0  # what the source's gradient held until then

    @property
    def after(self) -> Any:
        """What the source's gradient holds once this use has been added."""
        return self.before + self.flow.number

    @property
    def is_last(self) -> bool:
        return self is self.source.uses[-1]

    @property
    def has_rule(self) -> bool:
        return self.rule is not None or self.local is not None

    def stated_as(self, share: Term) -> Line:
        """Return a line that states the share of a use with no rule, and where it comes from."""
        assert self.edge
        return [worked(share), ", by backpropagation inside ", Term(name=self.edge.target.name)]

    @property
    def stopped(self) -> str:
        """The reason why the flow is 0 although upstream × local gradient is NaN, or else ""."""
        y = self.target
        if not (y and self.rule is None and self.cancels(y.grad)):
            return ""
        if self.flat:
            return f"{y.name} is flat here and passes no gradient"
        return f"no gradient reaches {y.name}"

    def cancels(self, derivative: Term) -> bool:
        """Check whether the flow is 0 although the local gradient × `derivative` is NaN."""
        if self.local is None or self.source.shape:
            return False
        return self.flow.number == 0 and math.isnan(derivative.number * self.local.number)

    @property
    def local_formula(self) -> Term | None:
        """The local gradient in terms of values, such as 2·x, or None if it has no such formula."""
        return self.formula if self.origin else self.local

    @property
    def product(self) -> Term:
        """The flow as a formula, such as ∂L/∂z × ∂z/∂w."""
        return self.product_by(self.local)

    def product_by(self, local: Term | None) -> Term:
        """Return the gradient that this use sends back as a formula: upstream gradient × `local`.

        A factor of 1 is dropped. An array's own `rule` comes first, and with neither it is a
        number.
        """
        if self.rule is not None:
            return self.rule
        if not self.target or local is None or self.stopped:
            return self.flow
        if self.local is not None and self.local.is_constant:
            return self.target.grad
        if self.target.is_root:  # ∂f/∂x = ∂f/∂f × ∂f/∂x would read as a circle
            return local
        return written(ops.mul, self.target.grad, local)

    def local_lines(self) -> list[Line]:
        """Return a line that works out the local gradient, or says where its number comes from.

        The list is empty if the local gradient gets no line of its own.
        """
        if self.local is None or not self.origin:
            return []
        if self.formula is None:  # a learner could not find it, so even a worksheet gives it
            return [[worked(self.local), f", {self.origin}"]]
        return [[asked(self.local, self.formula), *since(self.formula.reasons)]]


def _skip_connection(uses: list[Use]) -> Line:
    """Return the clause ", as the addition hands δ on unchanged" for a residual connection.

    That is an array with two uses, one of which passes its gradient straight back. Else it is [].
    """
    rules = [use.rule for use in uses if use.rule is not None and use.rule.op is None]
    if len(uses) == 2 and len(rules) == 1 and rules[0].shape and rules[0].quantity == "grad":
        return [", as the addition hands ", rules[0], " on unchanged"]
    return []
