"""Checking whether a choice of numbers makes a problem fit to be worked by hand."""

import math
from collections import defaultdict
from enum import StrEnum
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

MOST_NODES = 2_000

_LEAST, _MOST = 1e-3, 1e4  # the sizes of the values and gradients that are pleasant to work with
_DRIFT = 0.05  # the share of an answer that rounding may cost, as in follow.js
_NUDGE = 1e-7
_NOISE = 1e-12  # what rounding leaves of a number that is 0 on paper


class Flaw(StrEnum):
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
        self.order = order = topological_order(problem.output(self.leaves))
        if len(order) > MOST_NODES:
            raise ValueError(f"{len(order):,} nodes are too many to work by hand")
        self.asked = [x for name in problem.wrt for x in nodes_of(self.leaves[name]).flat]
        grads, self.needed = defaultdict(float, backpropagate(order)), dependents(order, self.asked)
        on_the_way = [x for x in order if x.op and x in self.needed]
        self.gradients = np.array([grads[x] for x in self.asked])
        self.zeros = abs(self.gradients) < _NOISE
        self.numbers = [x.data for x in order if x.op] + [grads[x] for x in on_the_way + self.asked]
        if not all(map(math.isfinite, self.numbers)):
            raise DomainError(f"{problem.reading} has a value or a gradient that is not finite")
        # A gradient that stops counts once, however many nodes lie behind that place.
        live = {x for x in order if abs(grads[x]) >= _NOISE}
        stops = {x for node in live for x in node.inputs}.intersection(on_the_way) - live
        is_unwieldy = any(x and not _LEAST <= abs(x) <= _MOST for x in self.numbers)
        self.awkwardness = Awkwardness(is_unwieldy, self.zeros.sum() + len(stops))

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
        values, slopes = {node: node.data for node in self.order}, {}
        with checking_only(False):
            for node in self.order:
                if node.op:
                    xs = [values[x] if isinstance(x, Value) else x for x in node.operands]
                    values[node] = y = rounded(node.op(*xs), DIGITS)
                    slopes[node] = [rounded(x, DIGITS) for x in slopes_by_hand(node.op, y, xs)]
        grads, root = backpropagate(self.order, lambda x: x.edges(slopes.get(x))), self.order[-1]
        found = [values[root], *(grads.get(x, 0.0) for x in self.asked)]
        pairs = zip(found, [root.data, *self.gradients])
        return all(abs(x - key) <= _DRIFT * abs(key) or abs(key) < _NOISE for x, key in pairs)

    def has_op_at_kink(self) -> bool:
        """Whether an asked gradient passes through a kink of an op, such as ReLU's at 0."""

        def output(**asked: Any) -> Any:
            return self.problem.output(self.leaves | asked)

        asked = {name: self.leaves[name].data for name in self.problem.wrt}
        with np.errstate(all="ignore"):
            return bool(Examination(Function(output, asked, ())).behind_kink)

    def _moved(self, step: float) -> Point:
        """Return the point with each randomly drawn number moved by about `step`."""
        entries, indices = self.problem.entries, self.problem.indices
        moves = [not (name in indices or isinstance(x, float)) for name, x in entries]
        # No small whole numbers combine these to 0, so the move does not run along a kink.
        direction = np.sin(np.arange(1, len(moves) + 1))
        return tuple((self.point + step * direction * moves).tolist())

    def _is_like(self, other: "Trial") -> bool:
        """Whether another trial has the same ops, and nearly the same values and gradients."""
        if [x.op for x in self.order] != [x.op for x in other.order]:
            return False
        here, there = self._with_local_gradients(), other._with_local_gradients()
        return len(here) == len(there) and np.allclose(here, there, rtol=1e-3, atol=1e-3)

    def _with_local_gradients(self) -> list[float]:
        """List the trial's numbers, and the local gradients on the paths to the asked inputs."""
        pairs = (pair for node in self.order for pair in zip(node.inputs, node.local_grads))
        return self.numbers + [local for x, local in pairs if x in self.needed]
