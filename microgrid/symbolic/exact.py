"""Simplifications that change no result, and so are safe in generated code.

In particular 0 × x stays, since it is NaN where x is infinite.
"""

from collections.abc import Callable, Sequence
from typing import Any

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term, is_exactly


def simplified(op: Op, operands: Sequence[Any]) -> Any:
    """Return a simpler equivalent of `op` on these terms and numbers, or None if there is none."""
    return _RULES[op](*operands) if op in _RULES else None


def _negated(x: Any) -> Term | None:
    """Return y if x is the term −y, and otherwise None."""
    return x.operands[0] if isinstance(x, Term) and x.op is ops.neg else None


def _sum(a: Any, b: Any) -> Any:
    for this, other in ((b, a), (a, b)):
        if is_exactly(this, 0):
            return other
        if (subtracted := _negated(this)) is not None:
            return other - subtracted
    return None


def _product(a: Any, b: Any) -> Any:
    for this, other in ((b, a), (a, b)):
        if is_exactly(this, 1):
            return other
        if is_exactly(this, -1):
            return -other
    return None


def _absolute(x: Any) -> Any:
    inside = _negated(x)
    return None if inside is None else abs(inside)


def _junction(decisive: bool) -> Callable[[Any, Any], Any]:
    """Build the rule for "and" (which False decides) or "or" (which True decides)."""

    def simplify(a: Any, b: Any) -> Any:
        for this, other in ((b, a), (a, b)):
            if isinstance(this, bool):
                return decisive if this is decisive else other
        return None

    return simplify


_RULES: dict[Op, Callable[..., Any]] = {
    ops.add: _sum,
    ops.mul: _product,
    ops.sub: lambda a, b: a if is_exactly(b, 0) else None,
    ops.div: lambda a, b: a if is_exactly(b, 1) else None,
    ops.power: lambda x, n: x if is_exactly(n, 1) else None,
    ops.neg: _negated,
    ops.absolute: _absolute,
    symbols.both: _junction(False),
    symbols.either: _junction(True),
    symbols.select: lambda c, a, b: (a if c else b) if isinstance(c, bool) else None,
}
