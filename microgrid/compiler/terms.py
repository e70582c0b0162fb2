"""Building the symbolic terms of generated code, simplifying and sharing them on the way."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

from microgrid import ops
from microgrid.custom_ops import FloatsOnlyError
from microgrid.operation import Op, checking_only
from microgrid.symbolic import exact, symbols
from microgrid.symbolic.python import OPERATORS
from microgrid.symbolic.term import Term

Choice = tuple[Term | float, bool]  # a condition, and the truth that takes a branch

# Python raises where the engine gives inf.
_CAN_OVERFLOW = {ops.exp, ops.expm1, ops.power, ops.sinh, ops.cosh}


def is_library_function(op: Op) -> bool:
    """Return whether an op is a function of `math` or a builtin, and has a NumPy counterpart."""
    return op.array is not None and getattr(op.value, "__module__", "") in ("math", "builtins")


def is_primitive(op: Op) -> bool:
    """Return whether generated code can write an op directly, as an operator or a library call."""
    return op in OPERATORS or op is symbols.select or is_library_function(op)


class Builder:
    """Builds the terms of generated code from ops, numbered in an order that can be computed."""

    def __init__(self) -> None:
        self.count = 0  # of the terms so far
        self.unknowns: list[Term] = []
        self.fallible: list[Any] = []  # results that are not finite if the engine would raise
        self._known: dict[tuple[Any, ...], Term] = {}
        self._constants: dict[str, Term] = {}  # by their text, which tells −0 from 0
        self._within: list[Choice] = []  # the branches that the next op is inside

    def unknown(self) -> Term:
        """Return a new term for an input, whose number the code is given when it runs."""
        self.unknowns.append(term := Term(index=self.count))
        self.count += 1
        return term

    def apply(self, op: Op, operands: Sequence[Any]) -> Any:
        """Return the term for an op, simplified and expanded into primitive ops."""
        operands = _with_right_types(op, operands)
        simpler = exact.simplified(op, operands)
        if simpler is not None:
            return simpler
        if not is_primitive(op):
            with contextlib.suppress(FloatsOnlyError):
                return op.value(*operands)
        return self._primitive(op, operands)

    def choose(self, condition: Term, if_true: Any, if_false: Any) -> Any:
        """Return the term for `where`. A branch that is a function cannot fail unless chosen."""
        return symbols.select(
            condition,
            self._branch(if_true, (condition, True)),
            self._branch(if_false, (condition, False)),
        )

    def _branch(self, given: Any, choice: Choice) -> Any:
        """Return one branch of a `where`. If it is a function, call it with its ops guarded."""
        self._within.append(choice)
        try:
            return given() if callable(given) else given
        finally:
            self._within.pop()

    def evaluate(self, op: Op, operands: Sequence[Any]) -> Any:
        """Apply an op to terms or constants. A constant's domain error waits until run time."""
        if any(isinstance(x, Term) for x in operands):
            return self.apply(op, operands)
        with checking_only(False):
            constant = float(op.evaluate(*operands))
        if op.domain and not math.isfinite(constant):
            self.fallible.append(constant)
        return constant

    def local_grads(self, op: Op, output: Any, operands: Sequence[Any]) -> Sequence[Any]:
        """Return the terms for an op's local gradients, one for each operand."""
        try:
            with checking_only(False):
                return op.local_grads(output, *operands)
        except FloatsOnlyError:
            rules = [_rule(op, i) for i in range(len(operands))]
            return [self._primitive(rule, [output, *operands]) for rule in rules]

    def _primitive(self, op: Op, operands: Sequence[Any]) -> Term:
        """Return the term for a primitive op, reusing an equal term if there is one."""
        risky = _risky_operands(op, operands)
        if self._within:
            exposed = (0,) if op in _CAN_OVERFLOW else risky
            operands = [self._guarded(op, x) if i in exposed else x for i, x in enumerate(operands)]
        terms = tuple([x if isinstance(x, Term) else self._constant(x) for x in operands])
        key = (op, *[x.index for x in terms])
        term = self._known.get(key)
        if term is None:
            term = self._known[key] = Term(op=op, operands=terms, index=self.count)
            self.count += 1
            if risky:
                self.fallible.append(term)
            if risky and op is ops.power:
                self.fallible += operands  # C's pow can lose a NaN
        return term

    def _constant(self, number: float) -> Term:
        return self._constants.setdefault(
            repr(number), Term(number, index=-1 - len(self._constants))
        )

    def _guarded(self, op: Op, x: Any) -> Any:
        """Return the operand `x`, made to turn into a safe number where its branch is not taken.

        Straight-line code computes both branches of a `where`, and the unused one must not leave
        the domain of `op`.
        """
        safe = safe_operand(op)
        for condition, taken in self._within:
            x = symbols.select(condition, *((x, safe) if taken else (safe, x)))
        return x


@functools.lru_cache
def _rule(op: Op, position: int) -> Op:
    """Return an op that computes one local gradient of a user's op that takes only floats."""
    return Op(
        f"local gradient {position} of {op.name}",
        lambda *numbers: op.partials(*numbers)[position],
        partials=tuple,  # never differentiated
        domain=op.domain,
    )


def can_fail(op: Op) -> bool:
    """Return whether an op can raise in generated Python, by a domain error or by overflow."""
    return bool(op.domain) or op in _CAN_OVERFLOW


def safe_operand(op: Op) -> float:
    """Return a number that is in the op's domain, and at which its slope is finite."""
    return 0.0 if op in (ops.arctanh, ops.arcsin, ops.arccos) else 2.0


def _risky_operands(op: Op, operands: Sequence[Any]) -> Sequence[int]:
    """Return the positions of the operands that could put an op outside its domain."""
    if not op.domain:
        return ()
    last = operands[-1]
    if op in (ops.div, ops.mod, ops.floor_divide):
        return () if isinstance(last, float) and last != 0 else (1,)
    if op is ops.power:
        return () if isinstance(last, float) and last.is_integer() and last > 0 else (0,)
    return range(len(operands))


def _is_condition(x: Any) -> bool:
    return isinstance(x, Term) and x.op in symbols.CONDITIONS


def as_number(x: Any) -> Any:
    """Return a condition as a term for 1.0 or 0.0, another term as it is, or a number as a float.

    NumPy and Python add bools differently, so generated code does no arithmetic on conditions.
    """
    if isinstance(x, Term):
        return symbols.select(x, 1.0, 0.0) if _is_condition(x) else x
    return float(x)


def _with_right_types(op: Op, operands: Sequence[Any]) -> list[Any]:
    """Convert each operand to a condition or to a number, whichever the op expects there."""
    conditions = 1 if op is symbols.select else 2 if op in (symbols.both, symbols.either) else 0
    truths = [x if _is_condition(x) else x != 0 for x in operands[:conditions]]
    return [*truths, *map(as_number, operands[conditions:])]
