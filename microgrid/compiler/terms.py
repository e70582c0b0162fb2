"""Terms: the operations of the generated code, simplified and shared as they are made.

Every simplification is exact. In particular 0 × x stays, since it is NaN where x is infinite.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from microgrid import ops
from microgrid.core.custom import FloatsOnlyError
from microgrid.core.operation import Op, checking_only
from microgrid.symbolic import symbols
from microgrid.symbolic.symbols import Symbol

# The ops that Python spells with an operator. Any other op of the table is either a function of
# `math` or is written in terms of the rest.
OPERATORS = {
    ops.add: "+",
    ops.sub: "-",
    ops.mul: "*",
    ops.div: "/",
    ops.power: "**",
    ops.neg: "-",
    symbols.less: "<",
    symbols.less_equal: "<=",
    symbols.greater: ">",
    symbols.greater_equal: ">=",
    symbols.equal: "==",
    symbols.not_equal: "!=",
    symbols.both: "&",
    symbols.either: "|",
}
_CAN_OVERFLOW = {ops.exp, ops.expm1, ops.power}  # Python raises where the engine gives inf


def is_library_function(op: Op) -> bool:
    return op.array is not None and getattr(op.value, "__module__", "") in ("math", "builtins")


class Term(Symbol):
    """One operation on earlier terms and constants, or (with no op) a number from outside."""

    __slots__ = ("builder", "index", "op", "operands")

    def __init__(self, builder: Builder, op: Op | None = None, operands: Sequence[Any] = ()):
        self.builder = builder
        self.op = op
        self.operands = operands
        self.index = len(builder.terms)
        builder.terms.append(self)

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Any:
        builder = next(x for x in operands if isinstance(x, Term)).builder
        return builder.apply(op, operands)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        branches = []
        for branch, taken in ((if_true, True), (if_false, False)):
            with self.builder.only_where([(self, taken)] if callable(branch) else []):
                branches.append(branch() if callable(branch) else branch)
        return symbols.select(self, *branches)


class Builder:
    """Makes terms in an order in which they can be computed."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.fallible: list[Any] = []  # results that are not finite if the engine would raise
        self.opaque: set[Op] = set()  # users' functions that can only be called on floats
        self._known: dict[tuple[Any, ...], Term] = {}
        self._rules: dict[tuple[Op, int], Op] = {}
        self._guards: list[tuple[Any, bool]] = []

    @contextmanager
    def only_where(self, guards: Sequence[tuple[Any, bool]]) -> Iterator[None]:
        """Within this, ops count only where each condition has the given truth."""
        outer, self._guards = self._guards, [*self._guards, *guards]
        try:
            yield
        finally:
            self._guards = outer

    def apply(self, op: Op, operands: Sequence[Any]) -> Any:
        operands = _with_right_types(op, operands)
        simpler = _SIMPLIFIED[op](*operands) if op in _SIMPLIFIED else None
        if simpler is not None:
            return simpler
        if op in OPERATORS or op is symbols.select or is_library_function(op):
            return self._primitive(op, operands)
        try:
            return op.value(*operands)
        except FloatsOnlyError:
            self.opaque.add(op)
            return self._primitive(op, operands)

    def evaluate(self, op: Op, operands: Sequence[Any]) -> Any:
        """Like calling the op, except that a domain error in a constant waits for the run."""
        if any(isinstance(x, Term) for x in operands):
            return self.apply(op, operands)
        with checking_only(False):
            constant = float(op.evaluate(*operands))
        if op.domain and not math.isfinite(constant):
            self.fallible.append(constant)
        return constant

    def local_grads(self, op: Op, output: Any, operands: Sequence[Any]) -> Sequence[Any]:
        try:
            with checking_only(False):
                return op.local_grads(output, *operands)
        except FloatsOnlyError:
            rules = [self._rule(op, i) for i in range(len(operands))]
            return [self._primitive(rule, [output, *operands]) for rule in rules]

    def _rule(self, op: Op, position: int) -> Op:
        """One local gradient of an op, as a function for the generated code to call."""
        if (op, position) not in self._rules:
            rule = Op(
                f"local gradient {position} of {op.name}",
                lambda *numbers: op.partials(*numbers)[position],
                partials=tuple,  # never differentiated
                domain=op.domain,
            )
            self._rules[op, position] = rule
            self.opaque.add(rule)
        return self._rules[op, position]

    def _primitive(self, op: Op, operands: Sequence[Any]) -> Term:
        risky = _risky_operands(op, operands)
        if self._guards:
            exposed = (0,) if op in _CAN_OVERFLOW else risky
            operands = [self._harmless(x) if i in exposed else x for i, x in enumerate(operands)]
        key = [x.index if isinstance(x, Term) else repr(x) for x in operands]
        if op is ops.add or op is ops.mul:
            key.sort(key=str)
        term = self._known.get((op, *key))
        if term is None:
            term = self._known[op, *key] = Term(self, op, operands)
            if risky:
                self.fallible.append(term)
            if risky and op is ops.power:
                self.fallible += operands  # C's pow can lose a NaN
        return term

    def _harmless(self, x: Any) -> Any:
        """Straight-line code computes both branches, so the one not taken is fed a 1."""
        for condition, taken in self._guards:
            x = symbols.select(condition, *((x, 1.0) if taken else (1.0, x)))
        return x


def _risky_operands(op: Op, operands: Sequence[Any]) -> Sequence[int]:
    """The positions of the operands that could put this op outside its domain."""
    if not op.domain:
        return ()
    last = operands[-1]
    if op is ops.div:
        return () if isinstance(last, float) and last != 0 else (1,)
    if op is ops.power:
        return () if isinstance(last, float) and last.is_integer() and last > 0 else (0,)
    return range(len(operands))


def is_condition(x: Any) -> bool:
    return isinstance(x, Term) and x.op in symbols.CONDITIONS


def as_number(x: Any) -> Any:
    """A condition as 1.0 or 0.0, since NumPy's arithmetic on bools is not Python's."""
    if isinstance(x, Term):
        return symbols.select(x, 1.0, 0.0) if is_condition(x) else x
    return float(x)


def count_conditions(op: Op) -> int:
    """How many of an op's first operands are conditions."""
    return 1 if op is symbols.select else 2 if op in (symbols.both, symbols.either) else 0


def _with_right_types(op: Op, operands: Sequence[Any]) -> list[Any]:
    conditions = count_conditions(op)
    return [x if is_condition(x) else x != 0 for x in operands[:conditions]] + [
        as_number(x) for x in operands[conditions:]
    ]


def _is(x: Any, constant: float) -> bool:
    return isinstance(x, float) and x == constant


def _negated(x: Any) -> Any:
    """y, if x is −y."""
    return x.operands[0] if isinstance(x, Term) and x.op is ops.neg else None


def _sum(a: Any, b: Any) -> Any:
    for this, other in ((b, a), (a, b)):
        if _is(this, 0):
            return other
        if _negated(this) is not None:
            return other - _negated(this)
    return None


def _product(a: Any, b: Any) -> Any:
    for this, other in ((b, a), (a, b)):
        if _is(this, 1):
            return other
        if _is(this, -1):
            return -other
    return None


def _junction(decisive: bool) -> Callable[[Any, Any], Any]:
    def simplify(a: Any, b: Any) -> Any:
        for this, other in ((b, a), (a, b)):
            if isinstance(this, bool):
                return decisive if this is decisive else other
        return None

    return simplify


# Each rule gives something simpler, or None.
_SIMPLIFIED: dict[Op, Callable[..., Any]] = {
    ops.add: _sum,
    ops.mul: _product,
    ops.sub: lambda a, b: a if _is(b, 0) else None,
    ops.div: lambda a, b: a if _is(b, 1) else None,
    ops.power: lambda x, n: x if _is(n, 1) else None,
    ops.neg: _negated,
    ops.absolute: lambda x: None if _negated(x) is None else abs(_negated(x)),
    symbols.both: _junction(False),
    symbols.either: _junction(True),
    symbols.select: lambda c, a, b: (a if c else b) if isinstance(c, bool) else None,
}
