"""The terms of the generated code, simplified and shared as they are made."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    return op.array is not None and getattr(op.value, "__module__", "") in ("math", "builtins")


def _is_primitive(op: Op) -> bool:
    return op in OPERATORS or op is symbols.select or is_library_function(op)


def is_opaque(term: Term) -> bool:
    """Whether it calls a function of the user's, which takes only floats."""
    return term.op is not None and not _is_primitive(term.op)


class Builder:
    """The rules for code. They make terms in an order in which they can be computed."""

    def __init__(self) -> None:
        self.count = 0  # of the terms so far
        self.fallible: list[Any] = []  # results that are not finite if the engine would raise
        self._known: dict[tuple[Any, ...], Term] = {}
        self._constants: dict[str, Term] = {}  # by their text, which tells −0 from 0
        self._rules: dict[tuple[Op, int], Op] = {}
        self._within: list[Choice] = []  # the branches that the next op is inside

    def unknown(self) -> Term:
        """A number that the code is given when it runs."""
        self.count += 1
        return Term(index=self.count - 1)

    @contextmanager
    def _only_where(self, choices: Sequence[Choice]) -> Iterator[None]:
        """Within this, ops count only where each condition has the given truth."""
        outer = self._within
        self._within = [*outer, *choices]
        try:
            yield
        finally:
            self._within = outer

    def apply(self, op: Op, operands: Sequence[Any]) -> Any:
        operands = _with_right_types(op, operands)
        simpler = exact.simplified(op, operands)
        if simpler is not None:
            return simpler
        if _is_primitive(op):
            return self._primitive(op, operands)
        try:
            return op.value(*operands)
        except FloatsOnlyError:
            return self._primitive(op, operands)

    def choose(self, condition: Term, if_true: Any, if_false: Any) -> Any:
        branches = []
        for branch, taken in ((if_true, True), (if_false, False)):
            with self._only_where([(condition, taken)] if callable(branch) else []):
                branches.append(branch() if callable(branch) else branch)
        return symbols.select(condition, *branches)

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
        return self._rules[op, position]

    def _primitive(self, op: Op, operands: Sequence[Any]) -> Term:
        risky = _risky_operands(op, operands)
        if self._within:
            exposed = (0,) if op in _CAN_OVERFLOW else risky
            operands = [self._guarded(op, x) if i in exposed else x for i, x in enumerate(operands)]
        terms = tuple([x if isinstance(x, Term) else self._constant(x) for x in operands])
        indices = [x.index for x in terms]
        if op is ops.add or op is ops.mul:
            indices.sort()
        key = (op, *indices)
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
        text = repr(number)
        if text not in self._constants:
            self._constants[text] = Term(number, index=-1 - len(self._constants))
        return self._constants[text]

    def _guarded(self, op: Op, x: Any) -> Any:
        """Straight-line code computes both branches, so the one not taken is fed a safe number."""
        safe = safe_operand(op)
        for condition, taken in self._within:
            x = symbols.select(condition, *((x, safe) if taken else (safe, x)))
        return x


def can_fail(op: Op) -> bool:
    return bool(op.domain) or op in _CAN_OVERFLOW


def safe_operand(op: Op) -> float:
    """A number in the op's domain, where its slope is finite too."""
    return 0.0 if op in (ops.arctanh, ops.arcsin, ops.arccos) else 2.0


def _risky_operands(op: Op, operands: Sequence[Any]) -> Sequence[int]:
    """The positions of the operands that could put this op outside its domain."""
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
    """A condition as 1.0 or 0.0, since NumPy's arithmetic on bools is not Python's."""
    if isinstance(x, Term):
        return symbols.select(x, 1.0, 0.0) if _is_condition(x) else x
    return float(x)


def _with_right_types(op: Op, operands: Sequence[Any]) -> list[Any]:
    conditions = 1 if op is symbols.select else 2 if op in (symbols.both, symbols.either) else 0
    truths = [x if _is_condition(x) else x != 0 for x in operands[:conditions]]
    return [*truths, *map(as_number, operands[conditions:])]
