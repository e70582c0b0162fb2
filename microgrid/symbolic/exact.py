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
    if op not in _RULES:
        return None
    simpler = _RULES[op](*operands)
    return _RULES[op](*reversed(operands)) if simpler is None and op in _COMMUTATIVE else simpler


def _is_negated(x: Any) -> bool:
    return isinstance(x, Term) and x.op is ops.neg


def _sum(a: Any, b: Any) -> Any:
    if _is_negated(b):
        return a - b.operands[0]
    return a if is_exactly(b, 0) else None


def _product(a: Any, b: Any) -> Any:
    if is_exactly(b, -1):
        return -a
    return a if is_exactly(b, 1) else None


_COMMUTATIVE = {ops.add, ops.mul, symbols.both, symbols.either}  # their rules are tried both ways
_RULES: dict[Op, Callable[..., Any]] = {
    ops.add: _sum,
    ops.mul: _product,
    ops.sub: lambda a, b: a if is_exactly(b, 0) else None,
    ops.div: lambda a, b: a if is_exactly(b, 1) else None,
    ops.power: lambda x, n: x if is_exactly(n, 1) else None,
    ops.neg: lambda x: x.operands[0] if _is_negated(x) else None,
    ops.absolute: lambda x: abs(x.operands[0]) if _is_negated(x) else None,
    symbols.both: lambda a, b: (b and a) if isinstance(b, bool) else None,
    symbols.either: lambda a, b: (b or a) if isinstance(b, bool) else None,
    symbols.select: lambda c, a, b: (a if c else b) if isinstance(c, bool) else None,
}
