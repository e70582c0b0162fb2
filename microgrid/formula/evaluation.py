"""Run a formula's program on numbers, Values, or arrays of either."""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from microgrid import functions, operation, ops
from microgrid.arrays import Array, as_array
from microgrid.engine import Value
from microgrid.formula.errors import FormulaError, two_ways
from microgrid.formula.functions import (
    COMPOSITES,
    matrix_product,
    outer_product,
    shape_text,
    transpose,
)
from microgrid.formula.names import label
from microgrid.formula.program import Program
from microgrid.formula.tree import Series, Syntax
from microgrid.operation import DomainError, Op

MOST_TERMS = 1_000_000  # of all the sums in one call

# The == of two Values asks whether they are one node, so equality is put in terms of order.
CONDITIONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    ">": operator.gt,
    "≤": operator.le,
    "≥": operator.ge,
    "=": lambda a, b: (a <= b) & (a >= b),
    "≠": lambda a, b: (a < b) | (a > b),
    "and": operator.and_,
    "or": operator.or_,
}
# The missing "otherwise" branch of cases. Choosing it raises a DomainError.
_uncovered = Op(
    "cases",
    lambda x: math.sqrt(-1.0),
    lambda y, x: (0.0,),
    array=lambda x: x * math.nan,
    domain="none of the cases holds",
)
# The branches of an indicator. From a partial, unlike a lambda, `where` makes a Value in a graph.
_ONE_AND_ZERO = functools.partial(float, 1), functools.partial(float, 0)


def evaluate(program: Program, given: Mapping[str, Any]) -> Any:
    """Run a program on the given inputs, which are keyed by `names.key`, and return its result."""
    run = _Run(program, given)
    for target, _, tree, _ in program.statements:
        for bound, (array, axis, origin) in program.lengths.items():
            if array in run.slots:  # a missing axis is left for the sum to report
                shape = np.shape(run.slots[array])
                run.slots[bound] = (shape[axis] if shape[axis:] else 1) - 1.0 + origin
        result = run.value(tree)
        if target and run.in_graph:
            result = run.slots[tree] = _named(result, label(target.text))
    return float(result) if type(result) is np.float64 else result


def _as_array(numbers: Any) -> Any:
    """Convert to an Array if any entry is a Value, and otherwise to a NumPy array.

    Integers and booleans become floats.
    """
    if isinstance(numbers, Array):
        return numbers
    array = np.asarray(numbers)
    if array.dtype == object and any(isinstance(x, Value) for x in array.flat):
        return as_array(array)
    return array.astype(float) if array.dtype.kind in "biu" else array


def _whole(number: Any) -> int:
    """Return an index or a bound as an int. Raise ValueError if it is not a whole number."""
    plain = number.data if isinstance(number, Value) else number
    if np.ndim(plain) or not float(plain).is_integer():
        raise ValueError("an index or a bound is one whole number")
    return int(plain)


def _ndim(x: Any) -> int:
    """Return the number of axes of an array, or 0 for anything else. Faster than `np.ndim`."""
    return x.ndim if isinstance(x, np.ndarray) else 0


class _Run:
    """One evaluation of a program. Each kind of tree but "op" is run by the method of that name."""

    def __init__(self, program: Program, given: Mapping[str, Any]) -> None:
        self.program, self.slots = program, program.constants.copy()
        self.in_graph = False  # whether any input is a Value
        self.rows: set[Hashable] = set()  # the slots that hold row vectors, such as xᵀ
        self.origins: dict[Hashable, int] = {}  # for each sum: 1 if it starts at 1, otherwise 0
        self.terms = 0
        for key, argument in given.items():
            if isinstance(argument, (list, tuple, np.ndarray)):
                argument = _as_array(argument)
            self.in_graph |= isinstance(argument, (Value, Array))
            self.slots[key] = argument

    def value(self, root: Syntax) -> Any:
        """Run the steps of a statement or an inner tree, and return its value."""
        slots = self.slots
        for tree in root.steps:
            operands = [slots[x.slot] for x in tree.parts]
            try:
                if tree.kind == "op":
                    slots[tree] = result = tree.detail(*operands)
                else:
                    slots[tree] = result = getattr(self, tree.kind)(tree, *operands)
            except FormulaError:
                raise
            except DomainError as error:
                vars(error).setdefault("span", (tree.source, tree.start, tree.end))
                raise
            except (ValueError, IndexError) as error:
                raise tree.error(str(error)) from None
            if isinstance(result, np.ndarray) and result.ndim == 1 and self._gives_row(tree):
                self.rows.add(tree)
        return slots[root.slot]

    def _gives_row(self, tree: Syntax) -> bool:
        """Whether the vector that a tree gives is a row, and not a column."""
        has_row = any(x.slot in self.rows for x in tree.parts + tree.inner)
        if tree.kind == "transpose" and tree.detail != ".T":  # which leaves a vector as it is
            return not has_row
        return has_row and not (tree.kind == "product" and _ndim(self.slots[tree.operands[0]]) > 1)

    def product(self, tree: Syntax, a: Any, b: Any) -> Any:
        """Multiply a and b: entry by entry, as matrices, or as a column times a row."""
        sign = tree.detail
        if sign in ("*", "⊙") or not (_ndim(a) and _ndim(b)):
            return ops.mul(a, b)
        (left, right), of_vectors = tree.parts, a.ndim == b.ndim == 1
        if sign == "×":
            if of_vectors:
                return ops.mul(a, b)
            raise ValueError(two_ways(f"{left}·{right}", f"{left} ⊙ {right}"))
        if of_vectors and right.slot in self.rows:
            if left.slot in self.rows:
                raise ValueError("two rows have no matrix product: transpose only one of them")
            return outer_product(a, b)
        return matrix_product(a, b)

    def transpose(self, tree: Syntax, x: Any, *exponent: Any) -> Any:
        """Return the transpose of x, or x to the power T if a variable T is passed as `exponent`.

        Raise ValueError for x^T where an array has a T to go with it, or a number has none.
        """
        base = tree.parts[0]
        if exponent and _ndim(x):
            raise ValueError(two_ways(f"{base}^\\top for the transpose", f"({base}^T) for a power"))
        if tree.detail == "^T" and not _ndim(x):
            raise ValueError(
                f"{base} is one number, so it has no transpose: for a power, give T a value"
            )
        return ops.power(x, *exponent) if exponent else transpose(x)

    def inverse(self, tree: Syntax, x: Any, exponent: float) -> Any:
        """Return x to the power −1. A square matrix is refused, as its inverse may be meant."""
        if _ndim(x) == 2 and x.shape[0] == x.shape[1]:
            raise ValueError(
                "this could be a matrix's inverse, which is not supported. "
                f"For each entry's reciprocal, write 1/{tree.parts[0]}"
            )
        return ops.power(x, exponent)

    def exponential(self, tree: Syntax, e: float, exponent: Any) -> Any:
        return ops.exp(exponent)

    def call(self, tree: Syntax, *operands: Any) -> Any:
        """Call one of the array functions in `COMPOSITES`."""
        name, options = tree.detail
        return COMPOSITES[name](*operands, **options)

    def vector(self, tree: Syntax, *entries: Any) -> Any:
        """Stack numbers into a vector, or vectors into a matrix."""
        if len(set(map(np.shape, entries))) > 1:
            raise ValueError("the rows of a matrix must be of one length")
        return _as_array([np.asarray(x) if _ndim(x) else x for x in entries])

    def slice(self, tree: Syntax, *ends: Any) -> Any:
        """Build a slice from whichever of start, stop and step were written."""
        written = map(_whole, ends)
        return slice(*(next(written) if is_written else None for is_written in tree.detail))

    def index(self, tree: Syntax, array: Any, *indices: Any) -> Any:
        """Index an array with square brackets, which count from 0."""
        name = tree.parts[0]
        if not _ndim(array):
            raise ValueError(
                f"{name} is one number, so it has no entries: give it a vector, "
                f"or write {name}*[…] for a product"
            )
        try:
            return array[tuple(x if isinstance(x, slice) else _whole(x) for x in indices)]
        except IndexError:
            problem = f"{name} has {shape_text(array.shape)} entries, which [ ] counts from 0"
            raise ValueError(problem) from None

    def entry(self, tree: Syntax, array: Any, *indices: Any) -> Any:
        """Index an array with subscripts, which count from 0 or 1 as the formula's sums do."""
        if len(indices) > _ndim(array):
            raise ValueError(
                "this has more subscripts than its array has axes: give a vector for one subscript "
                "and a matrix for two, or give the whole name a value"
            )
        places = []
        origins: Iterable[Any] = map(self.origins.get, tree.operands[1:], tree.detail)
        for index, first, count in zip(map(_whole, indices), origins, array.shape):
            if not first <= index < first + count:
                raise ValueError(
                    f"there is no entry {index}: the {count} entries count from {first}"
                )
            places.append(index - first)
        return array[tuple(places)]

    def member(self, tree: Syntax, counter: float, *members: Any) -> Any:
        """Return the one of w1, w2, … that w_i stands for at this value of the counter."""
        wanted = f"{tree.detail}{int(counter)}"
        for name, value in zip(tree.parts[1:], members):
            if name.key == wanted:
                return value
        raise ValueError(f"the sum reaches {wanted}, which has no value")

    def condition(self, tree: Syntax, a: Any, b: Any) -> Any:
        return CONDITIONS[tree.detail](a, b)

    def indicator(self, tree: Syntax, a: Any, b: Any) -> Any:
        """Return 1 where a condition holds, and 0 elsewhere."""
        return self._where(self.condition(tree, a, b), *_ONE_AND_ZERO)

    def cases(self, tree: Syntax, condition: Any) -> Any:
        """Evaluate the branch that the condition chooses, or choose entry by entry for arrays."""
        branches = [functools.partial(self.value, x) for x in tree.inner]
        if len(branches) == 1:
            nowhere = np.zeros(condition.shape) if _ndim(condition) else 0.0
            branches.append(functools.partial(_uncovered, nowhere))
        return self._where(condition, *branches)

    def _where(self, condition: Any, *branches: Callable[[], Any]) -> Any:
        """Return the result of the branch that a condition chooses, as a node if in a graph."""
        result = (functions if self.in_graph else operation).where(condition, *branches)
        return float(result) if type(result) is int else result

    def series(self, tree: Syntax) -> Any:
        """Return the value of a ∑ or ∏: its term, added or multiplied over the counter's range."""
        series, (term, *bounds), terms = tree.detail, tree.inner, []
        start, stop = self._range(series, [_whole(self.value(x)) for x in bounds])
        self.origins[series] = int(start == 1)
        self.terms += max(stop - start, 0)
        if self.terms > MOST_TERMS:
            raise ValueError(f"a formula's sums can have {MOST_TERMS:,} terms")
        for count in range(start, stop):
            self.slots[series] = float(count)
            terms.append(self.value(term))
        if not series.is_product:
            return ops.total(*terms)
        return functools.reduce(ops.mul, terms) if len(terms) > 1 else ops.mul(1.0, *terms or [1.0])

    def _range(self, series: Series, bounds: list[int]) -> tuple[int, int]:
        """Return the start and stop of a sum's counter, from its bounds or its arrays' lengths."""
        letter, lengths = series.letter, set()
        for slot, axis, is_subscript in series.axes:
            if axis >= _ndim(array := self.slots[slot]):
                kind = "matrix" if axis else "vector"
                raise ValueError(f"what {letter} is an index of must be a {kind}")
            if is_subscript or not bounds:
                lengths.add(array.shape[axis])
        sizes = " and ".join(map(str, sorted(lengths)))
        if len(lengths) > 1:
            raise ValueError(f"{letter} runs along arrays of {sizes} entries")
        if not (bounds or lengths):
            raise ValueError(f"nothing says how far {letter} goes: write ∑_{{{letter}=1}}^{{3}}")
        first, last = bounds or (0, max(lengths) - 1)
        if lengths and (first not in (0, 1) or lengths != {last - first + 1}):
            raise ValueError(
                f"{letter} goes from {first} to {last}, and there are {sizes} entries. "
                f"To take only some, write x[{letter}], which counts from 0"
            )
        if series.is_subscript and first > 1:
            raise ValueError(
                f"{letter} starts at {first}, which does not say whether entries count from 0 "
                f"or 1. Write x[{letter}], which counts from 0"
            )
        return first, last + 1


def _named(result: Any, label: str) -> Any:
    """Return a statement's result as a Value or an Array with this label.

    A result that is no float, array or Value is returned unchanged.
    """
    if isinstance(result, float):
        return Value(result, label)
    if isinstance(result, np.ndarray):
        return as_array(result).named(label)
    return result.named(label) if isinstance(result, Value) else result
