"""Checking whether a choice of numbers makes a problem fit to be worked by hand."""

from collections import defaultdict
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from microgrid.checking.examination import Examination
from microgrid.checking.function import Function
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value, backpropagate, topological_order
from microgrid.operation import DomainError, checking_only
from microgrid.sheets.problems import DIGITS, Point, Problem, nodes_of
from microgrid.symbolic.rounding import slopes_by_hand
from microgrid.symbolic.text import rounded

BY_HAND = (1e-3, 1e4)  # the sizes of the values and gradients that are pleasant to work with
MOST_NODES = 2_000

_DRIFT = 0.05  # the share of an answer that rounding may cost, as in follow.js
_NUDGE = 1e-7
_NOISE = 1e-12  # what rounding leaves of a number that is 0 on paper


class Flaw(Enum):
    """A reason to reject a choice of numbers. Its value is the wording for an error message."""

    DOMAIN = "are outside a domain"
    KINK = "are on a kink"
    ZERO = "make a gradient 0"
    ROUNDING = "cannot be worked to the key at three digits"
    SIZE = "give numbers too large or small to work by hand"


class Awkwardness(NamedTuple):
    """How unpleasant a choice of numbers is, in ways that some formulas cannot avoid.

    Less is better. For example, the smaller input of a max always has a zero gradient.
    """

    is_unwieldy: bool
    zeros: int  # among the gradients, of the inputs and on the way to them


class Trial:
    """A problem's forward and backward pass at one choice of numbers, run to judge them.

    Outside an op's domain, making one raises DomainError.
    """

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.point, self.leaves = problem, point, problem.leaves(point)
        order = topological_order(problem.output(self.leaves))
        if len(order) > MOST_NODES:
            raise ValueError(f"{len(order):,} nodes are too many to work by hand")
        asked = [x for name in problem.wrt for x in nodes_of(self.leaves[name]).flat]
        grads, needed = backpropagate(order), dependents(order, asked)
        self.order, self.needed, self.asked = order, needed, asked
        self.gradients = np.array([grads.get(x, 0.0) for x in asked])
        on_the_way = [grads.get(x, 0.0) for x in order if x.op and x in needed]
        self.zeros = abs(self.gradients) < _NOISE
        self.numbers = np.array([*(x.data for x in order if x.op), *on_the_way, *self.gradients])
        # A gradient that stops counts once, however many nodes lie behind that place.
        live = {x for x in order if abs(grads.get(x, 0.0)) >= _NOISE}
        stops = {x for node in live for x in node.inputs if x.op and x in needed} - live
        self._zeros_on_the_way = len(stops)
        if not np.isfinite(self.numbers).all():
            raise DomainError(f"{problem.reading} has a value or a gradient that is not finite")

    @property
    def awkwardness(self) -> Awkwardness:
        """Whether any number is too large or small to work with, and how many gradients are 0."""
        sizes = abs(self.numbers[self.numbers != 0])
        is_unwieldy = ((sizes < BY_HAND[0]) | (sizes > BY_HAND[1])).any()
        return Awkwardness(bool(is_unwieldy), int(self.zeros.sum()) + self._zeros_on_the_way)

    def flaw(self) -> Flaw | None:
        """Return the reason why these numbers are unfit for an exam, or None if they are fit.

        The numbers are nudged both ways. That finds a tie between cases, and a kink that rounding
        misses, as in 0.1 × 3 − 0.3. It also tells a gradient that is 0 by accident from that of a
        flat op, which stays 0.
        """
        if self.zeros.all():
            return Flaw.ZERO
        try:
            beside = [Trial(self.problem, self._moved(step)) for step in (_NUDGE, -_NUDGE)]
        except DomainError:
            return Flaw.DOMAIN
        if not all(map(self._is_like, beside)):
            return Flaw.KINK
        if any((self.zeros & ~x.zeros).any() for x in beside):
            return Flaw.ZERO
        if not self._survives_rounding():
            return Flaw.ROUNDING
        return Flaw.KINK if self.has_op_at_kink() else None

    def _survives_rounding(self) -> bool:
        """Whether someone who writes each number to three digits ends near the key."""
        values = {node: node.data for node in self.order}
        slopes = defaultdict[Value, list[tuple[Value, float]]](list)
        with checking_only(False):
            for node in self.order:
                if node.op is None:
                    continue
                xs = [values[x] if isinstance(x, Value) else x for x in node.operands]
                values[node] = y = rounded(node.op(*xs), DIGITS)
                for x, slope in zip(node.operands, slopes_by_hand(node.op, y, xs)):
                    if isinstance(x, Value):
                        slopes[node].append((x, rounded(slope, DIGITS)))
        grads = backpropagate(self.order, slopes.__getitem__)
        found = np.array([values[self.order[-1]], *(grads.get(x, 0.0) for x in self.asked)])
        key = np.array([self.order[-1].data, *self.gradients])
        return bool(((abs(found - key) <= _DRIFT * abs(key)) | (abs(key) < _NOISE)).all())

    def has_op_at_kink(self) -> bool:
        """Whether an asked gradient passes through a kink of an op, such as ReLU's at 0."""

        def output(**asked: Any) -> Any:
            return self.problem.output(self.leaves | asked)

        asked = {name: self.leaves[name].data for name in self.problem.wrt}
        with np.errstate(all="ignore"):
            return bool(Examination(Function(output, asked, ())).behind_kink)

    def _moved(self, step: float) -> Point:
        """Return the point with each randomly drawn number moved by about `step`."""
        inputs = self.problem.inputs
        moves = [not x.is_index and not isinstance(e, float) for x in inputs for e in x.entries]
        # No small whole numbers combine these to 0, so the move does not run along a kink.
        direction = np.sin(np.arange(1, len(moves) + 1))
        return tuple((self.point + step * direction * moves).tolist())

    def _is_like(self, other: "Trial") -> bool:
        """Whether another trial has the same ops, and nearly the same values and gradients."""
        if [x.op for x in self.order] != [x.op for x in other.order]:
            return False
        here, there = ([*trial.numbers, *trial._local_gradients()] for trial in (self, other))
        return len(here) == len(there) and np.allclose(here, there, rtol=1e-3, atol=1e-3)

    def _local_gradients(self) -> list[float]:
        """List the local gradients on the paths to the inputs that are asked about."""
        pairs = (pair for node in self.order for pair in zip(node.inputs, node.local_grads))
        return [local for x, local in pairs if x in self.needed]
