"""Find gradient that bypasses the graph.

A number taken out with `.data` or `.detach()` comes back as a constant. If a constant differs when
an input moves, the gradient that should have flowed through it was dropped.
"""

import functools
import math
from typing import NamedTuple

from microgrid.checking.differences import ROUNDING, TOLERANCE, usual_step
from microgrid.checking.subject import Subject, unevenly
from microgrid.core.recording import Recording
from microgrid.engine import Value, backpropagate


class Leak(NamedTuple):
    amount: float = 0.0  # the gradient that was dropped
    node: Value | None = None  # the op whose constant dropped the most; None for the result itself
    comparable: bool = True  # False if `fn` does something else as soon as the input moves


class Constant(NamedTuple):
    node: Value | None
    position: int
    number: float


class LeakFinder:
    def __init__(self, subject: Subject, base: Recording, grads: dict[Value, float]) -> None:
        self.subject, self.base, self.grads = subject, base, grads
        self.ops, self.constants = self._outline(base)
        # Most functions drop nothing, and moving all the inputs at once shows that.
        places = unevenly({leaf: usual_step(leaf.data) for leaf in subject.names})
        self.sealed = self._constants_at(places) == [constant.number for constant in self.constants]

    def find(self, leaf: Value) -> Leak:
        if self.sealed:
            return Leak()
        step = usual_step(leaf.data)
        ahead, behind = self._measure(leaf, step), self._measure(leaf, -step / 3)
        if ahead and behind:
            # A true slope is the same at both steps. A constant that jumps marks a kink instead.
            return ahead if math.isclose(ahead.amount, behind.amount, rel_tol=0.01) else Leak()
        return ahead or behind or Leak(comparable=False)

    def _constants_at(self, places: dict[Value, float]) -> list[float] | None:
        """The constants with some inputs moved, or None if that makes it another graph."""
        try:
            with self.subject.moved(places) as moved:
                ops, constants = self._outline(moved)
        except Exception:  # the step left the domain
            return None
        same = ops == self.ops and len(constants) == len(self.constants)
        return [constant.number for constant in constants] if same else None

    def _measure(self, leaf: Value, step: float) -> Leak | None:
        numbers = self._constants_at({leaf: leaf.data + step})
        if numbers is None:
            return None
        parts, rounding = [], 0.0
        for old, number in zip(self.constants, numbers, strict=True):
            if number != old.number:
                flow = self._local_gradient(old) * (number - old.number) / step
                node = self.base.root if old.node is None else old.node
                parts.append(Leak(self.grads[node] * flow, old.node))
                rounding += 100 * ROUNDING * self._uncancelled[node] * abs(flow)
        total = sum(part.amount for part in parts)
        # Parts may cancel by design, as when a softmax subtracts its largest score.
        size = sum(abs(part.amount) for part in parts) + abs(self.grads.get(leaf, 0.0))
        if not abs(total) > TOLERANCE * size + rounding:
            return Leak()
        return Leak(total, max(parts, key=lambda part: abs(part.amount)).node)

    def _local_gradient(self, constant: Constant) -> float:
        return 1.0 if constant.node is None else constant.node.partials[constant.position]

    @functools.cached_property
    def _uncancelled(self) -> dict[Value, float]:
        """Each gradient if no path cancelled another: the size that its rounding follows."""
        return backpropagate(self.base.order, lambda x: zip(x.inputs, map(abs, x.local_grads)))

    def _outline(self, call: Recording) -> tuple[list[str], list[Constant]]:
        """The ops of a call, and every number that entered them from outside the graph."""

        def is_constant(x: Value | float) -> bool:
            return not isinstance(x, Value) or (x.op is None and x not in self.subject.names)

        nodes = call.made
        constants = [
            Constant(node, position, number)
            for node in nodes
            for position, (x, number) in enumerate(zip(node.operands, node.operand_data))
            if is_constant(x)
        ]
        if is_constant(call.root):
            constants.append(Constant(None, 0, call.root.data))
        return [node.op.name for node in nodes if node.op], constants
