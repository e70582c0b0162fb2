"""What a node keeps of the forward pass, and how it is stored.

Operands sit in two fixed slots, since a tuple for each node would double the garbage collector's
work. Each has its node (None for a constant) and the number it had when the op ran:

    op           _a             _b
    −x           x              None
    x × y        x              y
    sum          (x₀, x₁, …)    None
    dot          (*w, bias)     (*x, 1)
"""

from collections.abc import Sequence
from typing import Any, Self

from microgrid.core.operation import Op, Operand
from microgrid.core.tracing import refuse_under_compile
from microgrid.ops import dot_operands


class Node(Operand):
    __slots__ = ("_a", "_a_data", "_b", "_b_data", "_data", "_output", "op")

    op: Op | None  # None for a leaf
    _a: Any
    _b: Any
    _a_data: Any
    _b_data: Any
    _data: float
    _output: float

    @property
    def inputs(self) -> tuple[Self, ...]:
        """The Values that the op was given. One that is used twice is listed twice."""
        return tuple([x for x in self._flatten(self._a, self._b) if x is not None])

    @property
    def local_grads(self) -> tuple[float, ...]:
        """∂output/∂input for each of `inputs`."""
        pairs = zip(self._flatten(self._a, self._b), self.partials, strict=True)
        return tuple([local for x, local in pairs if x is not None])

    @property
    def operands(self) -> tuple[Self | float, ...]:
        """All that the op was given: its inputs, and its constants as plain numbers."""
        a, b = self._a, self._b
        if type(a) is not tuple and self._b_data is not None:
            return self._a_data if a is None else a, self._b_data if b is None else b
        pairs = zip(self._flatten(a, b), self.operand_data)
        return tuple([number if x is None else x for x, number in pairs])

    @property
    def partials(self) -> Sequence[float]:
        """∂output/∂operand for each of `operands`."""
        refuse_under_compile("Reading a local gradient")
        return self.op.local_grads(self._output, *self.operand_data) if self.op else ()

    @property
    def operand_data(self) -> tuple[float, ...]:
        """The number that each operand had when the op ran."""
        return self._flatten(self._a_data, self._b_data)

    @property
    def inputs_as_used(self) -> dict[Self, float]:
        """The number that each input had when the op ran."""
        used = dict(zip(self._flatten(self._a, self._b), self.operand_data))
        used.pop(None, None)
        return used

    @property
    def output(self) -> float:
        """The number that the op gave, whatever has been written to `data` since."""
        refuse_under_compile("Reading .output")
        return self._data if self.op is None else self._output

    def _flatten(self, a: Any, b: Any) -> tuple[Any, ...]:
        if type(a) is tuple:
            return a if b is None else dot_operands(a, b)
        if self._b_data is not None:
            return a, b
        return () if a is None else (a,)
